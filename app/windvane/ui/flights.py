"""A flight as one row of the schedule page, with its links to the airports' pages."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from itertools import groupby
from typing import NamedTuple
from urllib.parse import quote

from windvane.api.queries import ForecastQueries
from windvane.briefing.formatting import format_percent
from windvane.briefing.operation import Operation, resolve_flight_operation, resolve_operation
from windvane.briefing.query import DEFAULT_QUERY, ForecastQuery
from windvane.briefing.risk import rank_risk
from windvane.briefing.schemas import ReasonCode, RiskLevel
from windvane.briefing.schemas.flights import AirportRisk, FlightReply
from windvane.domain.airports import Aircraft
from windvane.domain.flights import CLOSED_STATUSES, Flight
from windvane.ui.form import COMMON_PARAMETERS, LIMIT_PARAMETERS, Form, encode_query_string, format_url_time

# What a row's link tells an airport's page: the flight's name, whether it is from a pasted schedule, whether
# its type is missing, its condition in the schedule, and the query string of the list to return to.
LINK_PARAMETERS = "flight", "pasted", "untyped", "scheduled", "list"
MIN_DELAY = timedelta(minutes=5)
REASON_LABELS: Mapping[ReasonCode, str] = {
    "likely_over": "likely over",
    "may_be_over": "may be over",
    "report_over": "METAR over",
    "report_was_over": "METAR was over",
    "taf_over": "TAF over",
    "taf_may_be_over": "TAF at times over",
    "taf_may_be_gale": "TAF gale at times",
    "taf_cancelled": "TAF cancelled",
    "taf_unreadable": "TAF unreadable",
    "report_unreadable": "METAR unreadable",
    "rests_on_one_runway": "one runway only",
    "aircraft_unknown": "type unknown",
    "limit_unusable": "limit unusable",
    "condition_not_listed": "no limit for the condition",
    "no_limit_in_direction": "strong, outside the sectors",
    "stale": "no current data",
    "window_incomplete": "time not covered",
}
"""Short forms for a row. A code that is not listed reads well without its underscores."""


class Leg(NamedTuple):
    icao: str
    url: str | None
    """None if the airport has no page."""
    level: str
    """Empty if the airport no longer counts."""
    time: str
    day: str
    """Empty for today."""


class FlightRow(NamedTuple):
    id: str
    flight: FlightReply
    level: RiskLevel
    url: str | None
    """That of the airport that causes the risk."""
    origin: Leg | None
    destination: Leg
    alternates: list[Leg]
    status: str
    cause: AirportRisk
    probability: str
    labels: list[str]


class RowBuilder:
    def __init__(self, form: Form, served: Mapping[str, object], *, is_pasted: bool) -> None:
        self._form, self._served, self._today = form, served, form.now.date()
        shared = {name: form.values.get(name) for name in LIMIT_PARAMETERS}
        shared |= {"list": form.build_url()[1:], "pasted": "1" if is_pasted else None}
        self._shared_query = encode_query_string(shared).replace("?", "&").rstrip("&")

    def build_row(self, flight: FlightReply) -> FlightRow:
        """Build the schedule table's row for `flight`, with its legs, level, status and reason labels."""
        form, counted = self._form, list_counted_airports(flight)
        cause = find_cause(flight)
        level, origin = form.adjust_level(flight["risk"]["level"]), flight["origin"]
        origin_leg = self._build_leg(flight, origin, is_counted=len(counted) > 1) if origin else None
        destination_leg = self._build_leg(flight, flight["destination"], is_counted=is_active(flight))
        p_exceeded = cause["p_exceeded"]
        labels = _list_labels([cause, *(airport for airport in counted if airport is not cause)])
        if flight["flight_status"] == "diverted" and not flight["diverted_from"]:
            labels.append("diverted to an unknown airport")
        return FlightRow(
            id=quote(
                f"{flight['flight']}-{destination_leg.icao}-{destination_leg.day}{destination_leg.time}"
            ),
            flight=flight,
            level=level,
            url=origin_leg.url if origin_leg and cause is origin else destination_leg.url,
            origin=origin_leg,
            destination=destination_leg,
            alternates=[self._build_leg(flight, airport) for airport in flight["alternates"]],
            status=format_status(flight),
            cause=cause,
            # Beside "unknown", a small probability would read as low.
            probability="" if p_exceeded is None or level == "unknown" else format_percent(p_exceeded),
            labels=labels,
        )

    def _build_leg(self, flight: FlightReply, airport: AirportRisk, *, is_counted: bool = True) -> Leg:
        """Build the cell for one airport of `flight`: its code, link and time, and its level if counted."""
        icao, time = airport["icao"], airport["time"]
        return Leg(
            icao,
            self._build_url(flight, airport) if icao in self._served else None,
            self._form.adjust_level(airport["risk"]["level"]) if is_counted else "",
            f"{time.hour:02d}:{time.minute:02d}" if time else "",
            f"{time.day} {time:%b}" if time and time.date() != self._today else "",
        )

    def _build_url(self, flight: FlightReply, airport: AirportRisk) -> str:
        """Return the relative URL at which `airport`'s page shows the same risk as the flight's row."""
        aircraft, source = flight["aircraft"] or self._form.query.aircraft, airport["condition_source"]
        is_untyped = not aircraft and any(
            item["code"] == "aircraft_unknown" for item in airport["risk"]["reasons"]
        )
        parameters = {
            "flight": flight["flight"],
            "eta": airport["time"] and format_url_time(airport["time"]),
            "phase": "takeoff" if airport is flight["origin"] else "landing",
            "aircraft": aircraft,
            "untyped": "1" if is_untyped else None,
            # The page finds a condition from an override or the weather by itself.
            "condition": airport["condition"] if source == "request" else None,
            "scheduled": airport["condition"] if source == "schedule" else None,
            "runway": airport["runway"],
        }
        return f"airport/{airport['icao']}{encode_query_string(parameters)}{self._shared_query}"


def resolve_linked_operation(
    values: Mapping[str, str], query: ForecastQuery, types: Mapping[str, Aircraft]
) -> Operation:
    """Build the operation as the schedule does if `values` come from a flight's link, and else as usual."""
    if "flight" not in values:
        return resolve_operation(query, types)
    cells = query.aircraft, values.get("scheduled"), query.runway
    return resolve_flight_operation(
        query, types, query.phase or "landing", *cells, needs_aircraft="untyped" in values
    )


def find_watched_flight(queries: ForecastQueries, form: Form, icao: str) -> FlightReply | None:
    """Brief the watched flight that the link names, the one nearest to its time, with the form's limits."""
    if "flight" not in form.values or "pasted" in form.values or form.is_past:
        return None
    listed = queries.served_airports.get_schedule().watched.list_flights(form.now)
    flights = [entry.flight for entry in listed if entry.flight.flight == form.values["flight"]]

    def get_offset(flight: Flight) -> timedelta:
        """Return how far the flight's time at `icao` is from the page's time."""
        time = flight.etd if flight.origin == icao and flight.etd else flight.eta
        return abs(time - (form.eta or form.now))

    if not flights:
        return None
    flight = min(flights, key=get_offset)
    # The link repeats the flight's own type, which as a query would be rejected if the settings lack it.
    names = {*COMMON_PARAMETERS} - ({"aircraft"} if flight.aircraft else set())

    def brief_flight(query: ForecastQuery) -> FlightReply:
        limits = DEFAULT_QUERY.model_copy(update={name: getattr(query, name) for name in names})
        return queries.brief_flights([flight], limits)[0].response

    return form.run_query(brief_flight)


def is_active(flight: FlightReply) -> bool:
    return flight["flight_status"] not in CLOSED_STATUSES


def list_counted_airports(flight: FlightReply) -> list[AirportRisk]:
    """Return the destination and, until the flight has left, the origin."""
    origin = flight["origin"]
    return [flight["destination"], origin] if origin and not flight["has_left"] else [flight["destination"]]


def find_cause(flight: FlightReply) -> AirportRisk:
    """Return the counted airport with the highest risk; the destination if they are equal."""
    return max(list_counted_airports(flight), key=lambda airport: rank_risk(airport["risk"]))


def sort_flights(flights: Iterable[FlightReply]) -> list[FlightReply]:
    """Reorder `flights` of equal risk by the time at which the risk arises, which may be the ETD."""
    groups = groupby(flights, lambda flight: (is_active(flight), rank_risk(flight["risk"])))
    return [
        flight
        for _, group in groups
        for flight in sorted(group, key=lambda flight: find_cause(flight)["time"] or flight["sta"])
    ]


def format_status(flight: FlightReply) -> str:
    """Return the status or, for a flight that has not left, its delay. Empty if it is on schedule."""
    status, eta, scheduled = flight["flight_status"], flight["destination"]["time"], flight["sta"]
    if status == "scheduled":
        return _format_delay(eta, scheduled) if eta else ""
    return f"diverted from {flight['diverted_from']}" if flight["diverted_from"] else status


def _format_delay(eta: datetime, scheduled: datetime) -> str:
    hours, minutes = divmod((eta - scheduled) // timedelta(minutes=1), 60)
    return f"delayed {hours}:{minutes:02d}" if eta - scheduled >= MIN_DELAY else ""


def _list_labels(airports: list[AirportRisk]) -> list[str]:
    """Return a label for each reason. The first label of each airport starts with its code."""
    labels = []
    for airport in airports:
        codes = dict.fromkeys(reason["code"] for reason in airport["risk"]["reasons"])
        for index, code in enumerate(sorted(codes, key=lambda code: code != "gale")):
            label = REASON_LABELS.get(code) or code.replace("_", " ")
            labels.append(label if index else f"{airport['icao']} {label}")
    return labels
