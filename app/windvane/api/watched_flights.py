"""Builds the response on the watched schedule, as it is now or as it was at `issued_before`."""

from collections.abc import Iterator
from datetime import datetime

from sqlalchemy import Connection

from windvane.alerts.changes import CAUSE_DESCRIPTIONS, RiskChange
from windvane.alerts.states import read_last_changes
from windvane.api.queries import ForecastQueries
from windvane.api.schemas import FlightChange, LastChange, WatchedFlightReply, WatchedFlightsReply
from windvane.briefing.flight_query import FlightsQuery
from windvane.briefing.flights import build_row_problem
from windvane.briefing.formatting import format_day_time, join_names
from windvane.briefing.query import ForecastQuery
from windvane.briefing.schemas import mark_simulated
from windvane.briefing.schemas.flights import RowProblem
from windvane.briefing.watched_schedule import ScheduleChange, WatchedSchedule
from windvane.domain.flights import Flight
from windvane.domain.schedule import BadRow
from windvane.domain.times import HOUR
from windvane.storage.schedule import SCHEDULE_JOB
from windvane.storage.schedule_history import (
    ScheduleState,
    ScheduleVersion,
    is_known_at,
    read_changes,
    read_version_at,
)

DEFAULT_CHANGES_PERIOD = HOUR
_NO_FILTERS = FlightsQuery()


def brief_watched_flights(queries: ForecastQueries, query: ForecastQuery) -> WatchedFlightsReply:
    """Return each watched flight's risk and last change. A `FlightsQuery` also filters them."""
    filters, now = query if isinstance(query, FlightsQuery) else _NO_FILTERS, queries.clock()
    past_time = query.issued_before if query.issued_before and query.issued_before <= now else None
    version, now = _read_version(queries, past_time), past_time or now
    watched = version.watched if version else WatchedSchedule()
    listed = watched.list_flights(now)
    briefings = queries.brief_flights([entry.flight for entry in listed], query, is_watched=True)
    with queries.reader.engine.connect() as connection:
        last_changes = read_last_changes(connection, now)
        changes = _read_flight_changes(connection, filters, now)
    ids = {id(entry.flight): entry.id for entry in listed}
    flights = [
        WatchedFlightReply(**item.response, id=key, last_change=_build_last_change(last_changes.get(key)))
        for item in briefings
        if filters.matches(item.response, now) and (key := ids[id(item.flight)])
    ]
    response = WatchedFlightsReply(
        flights=flights,
        problems=[
            *_iter_schedule_problems(version, now),
            *map(build_row_problem, watched.list_problems(now)),
        ],
        changed_at=version.state.changed_at if version else None,
        changes=changes,
    )
    return mark_simulated(response, queries.simulated)


def read_schedule_error(queries: ForecastQueries) -> str | None:
    """Return why the newest watched schedule was rejected, if it was."""
    if not queries.live.current.flights_url:
        return None
    return status.problem if (status := queries.reader.read_job_statuses().get(SCHEDULE_JOB)) else None


def _read_version(queries: ForecastQueries, past_time: datetime | None) -> ScheduleVersion | None:
    """Return the schedule's version at `past_time`, or the current one if that is None."""
    if past_time:
        with queries.reader.engine.connect() as connection:
            return read_version_at(connection, past_time)
    stored, is_watched = queries.served_airports.get_schedule(), bool(queries.live.current.flights_url)
    state = ScheduleState(stored.changed_at, read_schedule_error(queries), is_watched)
    return ScheduleVersion(state, stored.watched)


def _iter_schedule_problems(version: ScheduleVersion | None, now: datetime) -> Iterator[RowProblem]:
    """Yield the fault of the whole schedule, if there is one."""
    if not version:
        status = 404
        message = (
            f"The schedule of {format_day_time(now)} {now.year} is not known: "
            "that is before the oldest version that is kept."
        )
    elif not version.state.is_watched:
        status, message = 404, "No schedule is watched: give flights_url in the settings."
    elif version.state.error or not version.state.changed_at:
        status, message = 503, version.state.error or "The schedule has not been read yet."
    else:
        return
    yield build_row_problem(BadRow(None, None, message), status)


def _read_flight_changes(
    connection: Connection, filters: FlightsQuery, now: datetime
) -> list[FlightChange] | None:
    """Return the schedule's changes that pass `filters`, or None if `changed_since` predates the history."""
    if filters.changed_since and not is_known_at(connection, filters.changed_since):
        return None
    return [
        _build_flight_change(change)
        for change in read_changes(connection, filters.changed_since or now - DEFAULT_CHANGES_PERIOD, now)
        for new, old in [(change.flight, change.previous or change.flight)]
        if filters.matches_route(new.flight, new.origin, new.destination, old.origin, old.destination)
    ]


def _build_flight_change(change: ScheduleChange) -> FlightChange:
    """Return the response's entry for a new, removed, rerouted or diverted flight."""
    flight, previous = change.flight, change.previous
    if previous:
        verb = "diverted" if flight.diverted_from else "rerouted"
        outcome = f"was {verb}: it was {_format_route(previous)}"
    else:
        outcome = "is new" if change.kind == "new" else "was removed"
    return {
        "time": change.time,
        "kind": change.kind,
        "id": change.id,
        "flight": flight.flight,
        "destination": flight.destination,
        "previous_destination": previous.destination if previous else None,
        "eta": flight.eta,
        "message": f"{flight.flight} {_format_route(flight)}, ETA {format_day_time(flight.eta)}, {outcome}.",
    }


def _format_route(flight: Flight) -> str:
    return f"from {flight.origin} to {flight.destination}" if flight.origin else f"to {flight.destination}"


def _build_last_change(change: RiskChange | None) -> LastChange | None:
    if not change:
        return None
    causes = join_names([CAUSE_DESCRIPTIONS[cause] for cause in change.causes])
    return {
        "time": change.time,
        "previous_level": change.previous_level,
        "causes": list(change.causes),
        "message": f"It was {change.previous_level} until {format_day_time(change.time)}. Why: {causes}.",
    }
