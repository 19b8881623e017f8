"""The template context of the schedule page. Every flight that it does not list is counted."""

from collections import Counter
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple, cast

from windvane.api.queries import ForecastQueries
from windvane.api.schemas import WatchedFlightsReply
from windvane.api.watched_flights import DEFAULT_CHANGES_PERIOD, brief_watched_flights
from windvane.briefing.csv_export import encode_flights_csv
from windvane.briefing.flight_query import FlightsQuery
from windvane.briefing.query import ForecastQuery, QueryError
from windvane.briefing.schemas.flights import FlightReply, FlightsReply
from windvane.domain.flights import CLOSED_STATUSES
from windvane.domain.schedule import Schedule
from windvane.domain.times import DEFAULT_HOURS, HOUR
from windvane.ui.events import AT_RISK, build_overview, group_exposures
from windvane.ui.flights import RowBuilder, sort_flights
from windvane.ui.form import COMMON_PARAMETERS, Field, Form
from windvane.ui.notifications import summarize_open_alerts
from windvane.ui.search import describe_unserved_airport, resolve_airports

# One airline's day is one page, and prints whole. A longer schedule has pages that stay under 300 kB.
MAX_UNPAGED_ROWS, PAGE_SIZE = 300, 150
FOLD_LABELS = {"arrived": "landed or past", "cancelled": "cancelled", "beyond": "beyond the forecast"}
PARAMETERS = *COMMON_PARAMETERS, "event", "show", "page"
PASTED_FILTERS = {
    "flight": Field("Flight", "all"),
    "icao": Field("Airport", "code or name"),
    "hours": Field("ETA within", options={"": "any"} | {str(h): f"{h} h" for h in (3, 6, 12, 24, 48)}),
    "level": Field(
        "Risk", options={"": "any", "high": "high", "watch": "watch or more", "unknown": "not low"}
    ),
}
WATCHED_FILTERS = PASTED_FILTERS | {"changed_since": Field("Changes since", "e.g. 0600Z")}


class Changes(NamedTuple):
    since: datetime
    kinds: dict[str, str]
    """"new", "rerouted" or "risk", by flight id."""
    messages: dict[str, str]
    """For a new or rerouted flight, by its id."""
    removed: list[str] | None
    """A message for each flight. None if the schedule of `since` is not known."""

    def count_kind(self, kind: str) -> int:
        return sum(value == kind for value in self.kinds.values())


class Selection(NamedTuple):
    flights: list[FlightReply]
    folded_counts: Counter[str]
    filtered_out: list[FlightReply]


class ScheduleView:
    """A briefed schedule, and the part of it that the form selects."""

    def __init__(
        self, queries: ForecastQueries, form: Form, filters: FlightsQuery, response: FlightsReply
    ) -> None:
        self._queries, self._form, self._response = queries, form, response
        self._is_pasted = "changes" not in response
        self._exposures = group_exposures(response["flights"])
        self._changes = None
        if not self._is_pasted:
            since = filters.changed_since or form.now - DEFAULT_CHANGES_PERIOD
            self._changes = _collect_changes(cast(WatchedFlightsReply, response), since)
        self.selection = self._select_flights(filters)

    def build_context(self) -> dict[str, Any]:
        """Return the template variables of the schedule page: its overview, changes and one page of rows."""
        queries, form, flights = self._queries, self._form, self.selection.flights
        page = form.get_page(len(flights), PAGE_SIZE if len(flights) > MAX_UNPAGED_ROWS else MAX_UNPAGED_ROWS)
        builder = RowBuilder(form, queries.airports, is_pasted=self._is_pasted)
        unfolded = (flight for flight in self._response["flights"] if not get_fold(flight, form.now))
        return {
            "response": self._response,
            "level_counts": Counter(form.adjust_level(flight["risk"]["level"]) for flight in unfolded),
            "overview": build_overview(queries, form, self._exposures),
            "changes": self._changes,
            "open_alerts": None if self._is_pasted else summarize_open_alerts(queries, form),
            "selection": self.selection,
            "page": page,
            "rows": [builder.build_row(flight) for flight in flights[page.rows]],
            "fold_labels": FOLD_LABELS,
        }

    def encode_csv(self) -> bytes:
        """Encode the selected flights as CSV."""
        response = self._response.copy()
        response["flights"] = self.selection.flights
        return encode_flights_csv(response)

    def _select_flights(self, filters: FlightsQuery) -> Selection:
        """Divide the flights into those that are listed, folded away, and excluded by `filters`.

        A search by flight and a list of changes fold nothing.
        """
        now, event, show = self._form.now, self._form.values.get("event"), self._form.values.get("show")
        event_ids = {id(exposure.flight) for exposure in self._exposures.get(event or "", ())}
        changed_ids = self._changes.kinds if self._changes else {}
        selection = Selection([], Counter(), [])
        for flight in self._response["flights"]:
            fold = get_fold(flight, now)
            if (
                not filters.matches(flight, now)
                or (event and id(flight) not in event_ids)
                or (show == "changed" and flight.get("id") not in changed_ids)
                or (show in FOLD_LABELS and fold != show)
            ):
                selection.filtered_out.append(flight)
            elif fold and not (show or filters.flight):
                selection.folded_counts[fold] += 1
            else:
                selection.flights.append(flight)
        return selection._replace(flights=sort_flights(selection.flights))


def build_watched_view(queries: ForecastQueries, form: Form) -> ScheduleView:
    """Brief the watched schedule, and return its view with the form's filters."""
    filters = _parse_filters(queries, form)

    def brief_all_flights(query: ForecastQuery) -> WatchedFlightsReply:
        unfiltered = FlightsQuery.model_construct(**dict(query), changed_since=filters.changed_since)
        return brief_watched_flights(queries, unfiltered)

    return ScheduleView(queries, form, filters, cast(FlightsReply, form.run_query(brief_all_flights)))


def build_pasted_view(queries: ForecastQueries, form: Form, schedule: Schedule) -> ScheduleView:
    """Brief the pasted `schedule`, and return its view with the form's filters."""
    response = form.run_query(partial(queries.get_flights, schedule))
    return ScheduleView(queries, form, _parse_filters(queries, form), response)


def _parse_filters(queries: ForecastQueries, form: Form) -> FlightsQuery:
    """Parse the form's filters, in which an airport may be given by name."""

    def parse(values: dict[str, str]) -> FlightsQuery:
        """Parse `values`, with airport names resolved and flight names matched as substrings."""
        if "icao" in values:
            icaos = resolve_airports(queries, values["icao"])
            if names := [icao for icao in icaos if len(icao) > 4]:
                raise QueryError(icao=describe_unserved_airport(names[0]))
            values["icao"] = ",".join(icaos)
        if "flight" in values and "*" not in values["flight"]:
            values["flight"] = ",".join(f"*{name}*" for name in values["flight"].split(",") if name.strip())
        return FlightsQuery.parse({name: text for name, text in values.items() if text})

    return form.parse_filters(parse)


def get_fold(flight: FlightReply, now: datetime) -> str | None:
    """Return the key in `FOLD_LABELS` under which `flight` is folded. A flight at risk never is."""
    status, destination = flight["flight_status"], flight["destination"]
    if status in CLOSED_STATUSES:
        return status
    if flight["risk"]["level"] in AT_RISK or not (eta := destination["time"]):
        return None
    if eta + HOUR < now:
        return "arrived"
    if destination["wind"] is None and eta > now + DEFAULT_HOURS * HOUR:
        codes = {reason["code"] for reason in flight["risk"]["reasons"]}
        return "beyond" if "window_incomplete" in codes and "stale" not in codes else None
    return None


def _collect_changes(response: WatchedFlightsReply, since: datetime) -> Changes:
    """Return the flights whose risk or schedule entry has changed since `since`, and the removed ones."""
    kinds = {
        flight["id"]: "risk"
        for flight in response["flights"]
        if flight["last_change"] and flight["last_change"]["time"] >= since
    }
    if (changes := response["changes"]) is None:
        return Changes(since, kinds, {}, None)
    listed_ids = {flight["id"] for flight in response["flights"]}
    listed = [change for change in changes if change["kind"] != "removed" and change["id"] in listed_ids]
    kinds |= {change["id"]: change["kind"] for change in listed}
    removed = [change["message"] for change in changes if change["kind"] == "removed"]
    return Changes(since, kinds, {change["id"]: change["message"] for change in listed}, removed)
