"""The read-only queries of the web process, each on a connection of its own."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import Any, Literal, NamedTuple

from sqlalchemy import Engine, Row, Select, bindparam, exists, select

from windvane.aviation.shear import LevelWinds
from windvane.domain.errors import CorruptDataError
from windvane.domain.records import DailySums, Forecast, GridWinds
from windvane.storage.cycles import read_aloft
from windvane.storage.daily_sums import read_packed_sums
from windvane.storage.health import WATCHDOG_JOB, WRITE_PROBLEM_PREFIX, JobStatus, probe_write
from windvane.storage.serialization import unpack_forecast, unpack_grid, unpack_hours_of_day, unpack_sums
from windvane.storage.states import IS_CURRENT_FORECAST, IS_REQUESTED
from windvane.storage.tables import airports, forecasts, grids, reports, sources

WRITE_PROBE_INTERVAL_S = 1


class AirportSummary(NamedTuple):
    """An airport's state without its forecast's arrays."""

    icao: str
    issued_at: datetime | None
    cycle: datetime | None
    last_valid_time: datetime | None
    basis: Literal["local", "generic"] | None
    last_report_at: datetime | None
    gfs_history_pct: int | None
    """The backfill's progress. None when it is disabled or has not started."""
    report_history_pct: int | None
    has_reports: bool
    reporting_hours: frozenset[int]


_LATER, _EARLIER = forecasts.alias(), forecasts.alias()
_PREVIOUS_CYCLE_ISSUE_TIME = (
    select(_EARLIER.c.issued_at)
    .where(_EARLIER.c.icao == _LATER.c.icao, _EARLIER.c.issued_at < _LATER.c.issued_at)
    .where(_EARLIER.c.cycle < _LATER.c.cycle)
    .order_by(_EARLIER.c.issued_at.desc())
    .limit(1)
    .scalar_subquery()
)
_SELECT_PREVIOUS = (
    select(forecasts)
    .join_from(_LATER, forecasts, forecasts.c.icao == _LATER.c.icao)
    .where(forecasts.c.issued_at == _PREVIOUS_CYCLE_ISSUE_TIME)
    .where(_LATER.c.icao.in_(bindparam("icaos", expanding=True)), _LATER.c.issued_at == bindparam("at"))
)
_SELECT_SUMMARIES = (
    select(airports.c.icao, airports.c.issued_at)
    .add_columns(*forecasts.c["cycle", "last_valid_time", "basis", "last_report_at"])
    .add_columns(airports.c.gfs_history_pct, airports.c.report_history_pct)
    .add_columns(exists().where(reports.c.icao == airports.c.icao), forecasts.c.reporting_hours)
    .outerjoin_from(airports, forecasts, IS_CURRENT_FORECAST)
    .where(IS_REQUESTED)
)
_SELECT_SUMMARIES_AND_CLOCK = _SELECT_SUMMARIES.add_columns(
    *sources.c["succeeded_at", "failures", "problem"]
).outerjoin(sources, sources.c.name == "clock")
_SELECT_GRID = select(grids.c.steps, grids.c.hourly).where(grids.c.icao == bindparam("icao"))
_SELECT_JOB_STATUSES = select(sources.c.name, sources.c.succeeded_at, sources.c.failures, sources.c.problem)


class StorageReader:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.is_local = engine.name == "sqlite"
        self._write_problem: str | None = None
        self._next_probe_s = 0.0

    def get_write_problem(self) -> str | None:
        """Return why the jobs cannot write, as of at most `WRITE_PROBE_INTERVAL_S` ago."""
        if time.monotonic() >= self._next_probe_s:
            self._next_probe_s = time.monotonic() + WRITE_PROBE_INTERVAL_S
            status = self.read_job_statuses().get(WATCHDOG_JOB)
            saved_problem = (status and status.problem) or ""
            is_write_problem = saved_problem.startswith(WRITE_PROBLEM_PREFIX)
            self._write_problem = saved_problem if is_write_problem else probe_write(self.engine)
        return self._write_problem

    def read_previous_cycle_forecasts(self, later_forecasts: Iterable[Forecast]) -> dict[str, Forecast]:
        """Return, by airport, the last forecast that was issued from an earlier cycle."""
        icaos_by_time, previous = defaultdict(list), {}
        for forecast in later_forecasts:
            icaos_by_time[forecast.issued_at].append(forecast.icao)
        with self.engine.connect() as connection:
            for issued_at, icaos in icaos_by_time.items():
                for row in connection.execute(_SELECT_PREVIOUS, {"icaos": icaos, "at": issued_at}).mappings():
                    with suppress(CorruptDataError):  # it is optional in the response
                        previous[row["icao"]] = unpack_forecast(row)
        return previous

    def read_grid(self, icao: str) -> tuple[GridWinds, GridWinds] | None:
        """Return the steps of the current cycle, and STF-T's hourly winds."""
        for steps, hourly in self._fetch_rows(_SELECT_GRID, icao=icao):
            return unpack_grid([steps]), unpack_grid([hourly])
        return None

    def read_aloft(self, icao: str) -> LevelWinds | None:
        with self.engine.connect() as connection:
            return read_aloft(connection, icao)

    def iter_daily_sums(self, icaos: Collection[str], first_day: date) -> Iterator[DailySums]:
        """Unpack the sums lazily: those of thousands of airports would take hundreds of MB."""
        with self.engine.connect() as connection:
            return (unpack_sums(packed) for *_, packed in read_packed_sums(connection, icaos, first_day))

    def read_packed_sums(self, icao: str, first_day: date) -> tuple[tuple[date, bytes], ...]:
        with self.engine.connect() as connection:
            return tuple((day, packed) for _, day, packed in read_packed_sums(connection, [icao], first_day))

    def read_summaries(self, icaos: Collection[str]) -> dict[str, AirportSummary]:
        return _index_summaries(self._fetch_rows(_SELECT_SUMMARIES, icaos=list(icaos)))

    def read_summaries_and_clock(
        self, icaos: Collection[str]
    ) -> tuple[dict[str, AirportSummary], dict[str, JobStatus]]:
        """Return the summaries and the clock job's status from a single query."""
        rows = self._fetch_rows(_SELECT_SUMMARIES_AND_CLOCK, icaos=list(icaos))
        return _index_summaries(rows), {"clock": JobStatus(*rows[0][-3:])} if rows else {}

    def read_job_statuses(self) -> dict[str, JobStatus]:
        return {name: JobStatus(*state) for name, *state in self._fetch_rows(_SELECT_JOB_STATUSES)}

    def _fetch_rows(
        self, query: Select[*tuple[Any, ...]], **parameters: object
    ) -> Sequence[Row[*tuple[Any, ...]]]:
        with self.engine.connect() as connection:
            return connection.execute(query, parameters).all()


def _index_summaries(rows: Iterable[Sequence[Any]]) -> dict[str, AirportSummary]:
    """Convert the `rows` of the summary query to summaries, by ICAO code."""
    last = len(AirportSummary._fields) - 1
    return {row[0]: AirportSummary._make((*row[:last], unpack_hours_of_day(row[last] or 0))) for row in rows}
