"""Stores issued forecasts, and finds the airports that need a new one."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import BigInteger, Connection, bindparam, delete, func, or_, select, type_coerce, update

from windvane.aviation.taf import TAF_LOOKBACK
from windvane.domain.records import Forecast, GridWinds
from windvane.domain.times import DAY, HOUR, floor_time
from windvane.storage.airports import update_airports
from windvane.storage.array_codec import is_corrupt
from windvane.storage.cycles import GFS_LAST_VALID_TIME
from windvane.storage.serialization import pack_forecast, pack_grid, unpack_forecast
from windvane.storage.tables import EpochSeconds, airports, forecasts, grids, replaced_tafs, tafs
from windvane.storage.transactions import upsert

SELECT_PENDING = select(*airports.c["icao", "inputs_revision", "summed_until", "issued_at"])
_OF_AIRPORT = forecasts.c.icao == bindparam("icao")
_FIRST_OF_EACH_HOUR = (
    select(func.min(forecasts.c.issued_at))
    .where(_OF_AIRPORT, forecasts.c.issued_at >= bindparam("start"), forecasts.c.issued_at < bindparam("end"))
    .group_by(type_coerce(forecasts.c.issued_at, BigInteger) // 3600)
    .correlate(None)
)
_SELECT_HOURLY = (
    select(forecasts)
    .where(_OF_AIRPORT, forecasts.c.issued_at.in_(_FIRST_OF_EACH_HOUR))
    .order_by(forecasts.c.issued_at)
)
_SELECT_SUMMED_UNTIL = select(airports.c.summed_until).where(airports.c.icao == bindparam("icao"))
_SELECT_OLDEST = select(func.min(forecasts.c.issued_at)).where(_OF_AIRPORT)
_ENDED_BEFORE = bindparam("ended_before", type_=EpochSeconds)
_DELETE_FORECASTS = delete(forecasts).where(
    _OF_AIRPORT,
    forecasts.c.issued_at < bindparam("before"),
    or_(_ENDED_BEFORE.is_(None), forecasts.c.last_valid_time < _ENDED_BEFORE),
)
_DELETE_TAFS = [
    delete(table).where(table.c.icao == bindparam("icao"), table.c.issued_at < bindparam("before"))
    for table in (tafs, replaced_tafs)
]


@dataclass(frozen=True, slots=True)
class PendingIssue:
    """An airport's state before its inputs are read, so that a concurrent input is not missed."""

    icao: str
    inputs_revision: int
    summed_until: datetime | None
    issued_at: datetime | None = None


@dataclass(frozen=True, slots=True)
class Issue:
    forecast: Forecast
    steps: GridWinds
    hourly: GridWinds
    inputs_revision: int


def find_pending_issues(connection: Connection, now: datetime) -> list[PendingIssue]:
    """Return the airports with new inputs or no forecast this hour, whose GFS reaches a future hour."""
    hour = floor_time(now, HOUR)
    is_outdated = or_(
        airports.c.issued_at.is_(None),
        ~airports.c.issued_at.between(hour, now),
        airports.c.issued_inputs_revision != airports.c.inputs_revision,
    )
    query = SELECT_PENDING.where(is_outdated, hour < GFS_LAST_VALID_TIME).order_by(airports.c.issued_at)
    return [PendingIssue(*row) for row in connection.execute(query, {"now": now})]


def save_issues(connection: Connection, issues: Sequence[Issue]) -> None:
    """Save each issued forecast with its grid winds, and make it the airport's current one."""
    grid_rows, airport_values = [], {}
    for issue in issues:
        icao, issued_at = issue.forecast.icao, issue.forecast.issued_at
        grid_rows.append({"icao": icao, "steps": pack_grid(issue.steps), "hourly": pack_grid(issue.hourly)})
        airport_values[icao] = {"issued_at": issued_at, "issued_inputs_revision": issue.inputs_revision}
    upsert(connection, forecasts, [pack_forecast(issue.forecast) for issue in issues])
    upsert(connection, grids, grid_rows)
    update_airports(connection, airport_values)


def read_hourly_forecasts(
    connection: Connection, icao: str, start: datetime, end: datetime
) -> list[Forecast]:
    """Return the first forecast of each clock hour, so that an hour with many reports counts once."""
    rows = connection.execute(_SELECT_HOURLY, {"icao": icao, "start": start, "end": end})
    return [unpack_forecast(row) for row in rows.mappings()]


def delete_forecasts_before(connection: Connection, icao: str, before: datetime) -> None:
    """Delete old forecasts and TAFs. A forecast stays until the day of its last hour has been summed."""
    summed_until = connection.scalar(_SELECT_SUMMED_UNTIL, {"icao": icao})
    ended_before = floor_time(summed_until - HOUR, DAY) if summed_until else None
    connection.execute(_DELETE_FORECASTS, {"icao": icao, "before": before, "ended_before": ended_before})
    # A forecast is scored beside the TAFs that were in force when it was issued.
    oldest = connection.scalar(_SELECT_OLDEST, {"icao": icao})
    needed_from = min(before, oldest - TAF_LOOKBACK) if oldest else before
    for statement in _DELETE_TAFS:
        connection.execute(statement, {"icao": icao, "before": needed_from})


def delete_forecasts_after(connection: Connection, icaos: Collection[str], now: datetime) -> None:
    """Delete the forecasts issued after `now`, by a clock that was ahead."""
    connection.execute(delete(forecasts).where(forecasts.c.icao.in_(icaos), forecasts.c.issued_at > now))
    _reset_current_forecast(connection, icaos)


def delete_corrupt_forecasts(connection: Connection, icao: str) -> int:
    """Delete the unreadable forecasts, and return their count."""
    is_of_airport = forecasts.c.icao == icao
    rows = connection.execute(select(forecasts).where(is_of_airport)).mappings()
    if issue_times := [row["issued_at"] for row in rows if is_corrupt(unpack_forecast, row)]:
        connection.execute(delete(forecasts).where(is_of_airport, forecasts.c.issued_at.in_(issue_times)))
        _reset_current_forecast(connection, [icao])
    return len(issue_times)


def _reset_current_forecast(connection: Connection, icaos: Collection[str]) -> None:
    """Make each airport's newest remaining forecast the current one, and mark it as outdated."""
    newest = select(func.max(forecasts.c.issued_at)).where(forecasts.c.icao == airports.c.icao)
    statement = update(airports).where(airports.c.icao.in_(icaos)).values(revision=airports.c.revision + 1)
    connection.execute(statement.values(issued_at=newest.scalar_subquery(), issued_inputs_revision=-1))
