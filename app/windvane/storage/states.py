"""Reads the state that an airport's briefing is computed from: as it is now, or as known at a past time."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import Any

import sqlalchemy as sa

from windvane.aviation.limits import get_limits
from windvane.aviation.taf import TAF_LOOKBACK
from windvane.briefing.state import REPORT_LOOKBACK, WEATHER_LOOKBACK, AirportState
from windvane.briefing.status import is_non_reporting
from windvane.domain.airports import Airport, build_runways
from windvane.domain.errors import CorruptDataError
from windvane.domain.records import Report, ReportSeries, Taf
from windvane.domain.times import DAY
from windvane.storage import tables
from windvane.storage.airports import VERSION_COLUMNS, unpack_airport_version
from windvane.storage.serialization import REPORT_COLUMNS, unpack_forecast, unpack_report, unpack_taf
from windvane.storage.tables import EpochSeconds, airports, forecasts, reports, tafs

IS_REQUESTED = airports.c.icao.in_(sa.bindparam("icaos", expanding=True))
IS_CURRENT_FORECAST = (forecasts.c.icao == airports.c.icao) & (forecasts.c.issued_at == airports.c.issued_at)

# Enough for a destination and its usual alternates.
_CODE_PARAMETERS = [f"code{index}" for index in range(4)]
_CORRUPT_TAF_NOTE = "its stored copy is damaged"
_START, _TEXT_START, _NOW, _THEN = (
    sa.bindparam(name, type_=EpochSeconds) for name in ("start", "text_start", "now", "then")
)
_ICAO = sa.bindparam("icao", type_=airports.c.icao.type)
# The clock of the replica that issued the forecast may be ahead of this one.
_LATEST = sa.case((airports.c.issued_at > _NOW, airports.c.issued_at), else_=_NOW)


class AirportQuery:
    """A query on `airports` for a list of ICAO codes.

    SQLAlchemy renders a list parameter again at each execution, so each short length has its own statement.
    """

    def __init__(self, query: sa.Select[*tuple[Any, ...]]) -> None:
        self._for_many = query.where(IS_REQUESTED)
        self._by_count = {
            count: query.where(airports.c.icao.in_(list(map(sa.bindparam, _CODE_PARAMETERS[:count]))))
            for count in range(1, len(_CODE_PARAMETERS) + 1)
        }

    def execute(
        self, connection: sa.Connection, icaos: Sequence[str], **parameters: object
    ) -> sa.CursorResult[*tuple[Any, ...]]:
        if (query := self._by_count.get(len(icaos))) is None:
            return connection.execute(self._for_many, parameters | {"icaos": icaos})
        return connection.execute(query, parameters | dict(zip(_CODE_PARAMETERS, icaos, strict=False)))


def get_series_columns(table: sa.Table) -> list[sa.ColumnElement[Any]]:
    """Return the columns of `table` in the field order of `ReportSeries`."""
    return [
        sa.type_coerce(table.c.time, sa.BigInteger),
        *table.c["speed_ms", "direction_deg_true", "gust_ms"],
    ]


def _get_report_columns(table: sa.Table) -> list[sa.ColumnElement[Any]]:
    """Return the series columns, and then the text of the reports from the parameter `text_start` on."""
    return [*get_series_columns(table), sa.case((table.c.time >= _TEXT_START, table.c.raw))]


def _select_nearest_time(time: sa.Column[datetime], *, after: bool = False) -> sa.ColumnElement[datetime]:
    """Select an airport's last `time` up to now or, with `after`, its first after now."""
    alias = time.table.alias().c
    nearest = sa.select(sa.func.min(alias[time.name]) if after else sa.func.max(alias[time.name]))
    is_on_side = alias[time.name] > _LATEST if after else alias[time.name] <= _LATEST
    return nearest.where(alias.icao == airports.c.icao, is_on_side).correlate(airports).scalar_subquery()


_NEWEST_REPORT, _NEWEST_TAF = _select_nearest_time(reports.c.time), _select_nearest_time(tafs.c.issued_at)
_SELECT_CURRENT = AirportQuery(
    sa.select(airports.c.icao, airports.c.revision, airports.c.runways, airports.c.report_history_pct)
    .add_columns(*(column for table in (forecasts, reports) for column in table.c if column.name != "icao"))
    .add_columns(
        _select_nearest_time(reports.c.time, after=True).label("next_report_at"),
        _select_nearest_time(tafs.c.issued_at, after=True).label("next_taf_at"),
    )
    .select_from(airports)
    .outerjoin(forecasts, IS_CURRENT_FORECAST)
    .outerjoin(reports, (reports.c.icao == airports.c.icao) & (reports.c.time == _NEWEST_REPORT))
)
_SELECT_LATEST_REPORTS = (
    sa.select(reports)
    .join_from(airports, reports, (reports.c.icao == airports.c.icao) & (reports.c.time == _NEWEST_REPORT))
    .where(IS_REQUESTED)
)
_SELECT_REPORTS = AirportQuery(
    sa.select(*_get_report_columns(reports), airports.c.icao)
    .join_from(airports, reports, reports.c.icao == airports.c.icao)
    .where(reports.c.time.between(_START, _LATEST))
    .order_by(airports.c.icao, reports.c.time)
)
_SELECT_TAFS = AirportQuery(
    sa.select(tafs.c.icao, tafs.c.issued_at, tafs.c.taf)
    .join_from(airports, tafs, tafs.c.icao == airports.c.icao)
    .where(
        tafs.c.issued_at <= _LATEST,
        tafs.c.issued_at >= sa.type_coerce(_NEWEST_TAF, sa.BigInteger) - int(TAF_LOOKBACK.total_seconds()),
    )
    .order_by(airports.c.icao, tafs.c.issued_at)
)


@dataclass(frozen=True, slots=True)
class StoredState:
    revision: int
    state: AirportState | None
    """None if there is no readable forecast."""
    changes_at: datetime | None
    """When the next future-dated report or TAF takes effect."""


def read_states(
    connection: sa.Connection, requested_airports: Sequence[Airport], now: datetime
) -> dict[str, StoredState]:
    """Return the current states by ICAO code, omitting airports that the jobs have not registered."""
    by_icao = {airport.icao: airport for airport in requested_airports}
    icaos = list(by_icao)
    # The revision is read first, so a concurrent write is read again at the next request.
    rows = _SELECT_CURRENT.execute(connection, icaos, now=now).mappings().all()
    with _SELECT_REPORTS.execute(connection, icaos, now=now, **_compute_starts(now)) as result:
        report_rows = result.cursor.fetchall()  # SQLAlchemy's Row objects would double the time
    reports_by_icao = {icao: list(group) for icao, group in groupby(report_rows, itemgetter(-1))}
    tafs_by_icao, states = read_tafs(connection, icaos, now), {}
    for row in rows:
        icao = row["icao"]
        state = _build_state(by_icao[icao], row, reports_by_icao.get(icao, []), tafs_by_icao[icao])
        changes_at = min(filter(None, [row["next_report_at"], row["next_taf_at"]]), default=None)
        states[icao] = StoredState(row["revision"], state, changes_at)
    return states


def read_tafs(connection: sa.Connection, icaos: list[str], now: datetime) -> dict[str, list[Taf]]:
    """Return each airport's newest TAF up to `now`, after the earlier ones that may still be valid."""
    packed_by_icao = read_packed_tafs(connection, icaos, now)
    return {icao: [decode_taf(icao, *row) for row in rows] for icao, rows in packed_by_icao.items()}


def read_packed_tafs(
    connection: sa.Connection, icaos: list[str], now: datetime
) -> dict[str, list[tuple[datetime, bytes]]]:
    """Return the issue time and the stored bytes of each TAF of `read_tafs`."""
    rows_by_icao: dict[str, list[tuple[datetime, bytes]]] = {icao: [] for icao in icaos}
    for icao, issued_at, packed in _SELECT_TAFS.execute(connection, icaos, now=now).all():
        rows_by_icao[icao].append((issued_at, packed))
    return rows_by_icao


def read_latest_reports(connection: sa.Connection, icaos: list[str], now: datetime) -> dict[str, Report]:
    rows = connection.execute(_SELECT_LATEST_REPORTS, {"icaos": icaos, "now": now}).mappings()
    return {row["icao"]: unpack_report(row) for row in rows}


def _compute_starts(time: datetime) -> dict[str, datetime]:
    """Return the query parameters that bound the reports of a state at `time`."""
    return {"start": time - REPORT_LOOKBACK, "text_start": time - WEATHER_LOOKBACK}


def _unpack_reports(rows: Sequence[Sequence[Any]]) -> tuple[ReportSeries, list[tuple[int, str]]]:
    """Return the series and the (epoch seconds, text) pairs in `rows` of `_get_report_columns`."""
    series = ReportSeries.from_rows([row[:4] for row in rows if row[1] is not None])
    return series, [(row[0], row[4]) for row in rows if row[4] is not None]


def _build_state(
    airport: Airport, row: sa.RowMapping, report_rows: Sequence[Sequence[Any]], airport_tafs: list[Taf]
) -> AirportState | None:
    """Assemble an airport's state from its `row`, or return None if it has no readable forecast."""
    with suppress(CorruptDataError):  # the next issue replaces it
        if row["hours"]:
            series, report_texts = _unpack_reports(report_rows)
            return AirportState(
                airport,
                get_limits(airport),
                build_runways(row["runways"] or {}),
                unpack_forecast(row),
                unpack_report(row) if row["time"] else None,
                series,
                tuple(airport_tafs),
                is_non_reporting(row["report_history_pct"], has_reports=bool(row["time"])),
                report_texts,
            )
    return None


@lru_cache(maxsize=5000)
def decode_taf(icao: str, issued_at: datetime, packed: bytes) -> Taf:
    """Unpack a TAF. A corrupt one counts as unreadable, until it is superseded or fetched again."""
    try:
        return unpack_taf(packed)
    except CorruptDataError:
        return Taf(icao, issued_at, issued_at, issued_at + DAY, "", (), unreadable=(_CORRUPT_TAF_NOTE,))


def _select_known_rows(
    table: sa.Table, time: str, *columns: sa.ColumnElement[Any]
) -> sa.Select[*tuple[Any, ...]]:
    """Select from the rows that had been received by `then`, and not yet replaced."""
    was_received = table.c.received_at.is_(None) | (table.c.received_at <= _THEN)
    query = sa.select(*columns).where(table.c.icao == _ICAO, table.c[time] <= _THEN, was_received)
    return query.where(table.c.replaced_at > _THEN) if "replaced_at" in table.c else query


_REPORT_TABLES, _TAF_TABLES = (reports, tables.replaced_reports), (tafs, tables.replaced_tafs)
_SELECT_PAST_FORECAST = (
    sa.select(forecasts, airports.c.runways, airports.c.report_history_pct, *VERSION_COLUMNS)
    .join_from(forecasts, airports, forecasts.c.icao == airports.c.icao)
    .where(forecasts.c.icao == _ICAO, forecasts.c.issued_at <= _THEN)
    .order_by(forecasts.c.issued_at.desc())
    .limit(1)
)
_SELECT_PAST_REPORTS = sa.union_all(
    *(_select_known_rows(table, "time", *table.c[*REPORT_COLUMNS.values()]) for table in _REPORT_TABLES)
)
_SELECT_PAST_REPORT = _SELECT_PAST_REPORTS.order_by(sa.desc("time")).limit(1)
_SELECT_PAST_SERIES = sa.union_all(
    *(
        _select_known_rows(table, "time", *_get_report_columns(table)).where(table.c.time >= _START)
        for table in _REPORT_TABLES
    )
)
_SELECT_PAST_TAFS = sa.union_all(
    *(_select_known_rows(table, "issued_at", table.c.issued_at, table.c.taf) for table in _TAF_TABLES)
).order_by(sa.desc("issued_at"))


def read_state_at(connection: sa.Connection, airport: Airport, time: datetime) -> AirportState | None:
    """Return the state from what was issued and received by `time`, with that time's limits and runways."""
    parameters = {"icao": airport.icao, "then": time}
    if not (row := connection.execute(_SELECT_PAST_FORECAST, parameters).mappings().first()):
        return None
    if row["past_settings"]:
        past_airport, runways = unpack_airport_version(row["past_settings"], row["past_runways"])
    else:
        past_airport, runways = replace(airport, limits=None), build_runways(row["runways"] or {})
    latest = connection.execute(_SELECT_PAST_REPORT, parameters).mappings().first()
    with connection.execute(_SELECT_PAST_SERIES, parameters | _compute_starts(time)) as result:
        by_time = {report[0]: report for report in result.cursor.fetchall()}
    series, report_texts = _unpack_reports([by_time[epoch_s] for epoch_s in sorted(by_time)])
    return AirportState(
        past_airport,
        past_airport.limits,
        runways,
        unpack_forecast(row),
        unpack_report(latest) if latest else None,
        series,
        _read_tafs_at(connection, airport.icao, time),
        is_non_reporting(row["report_history_pct"], has_reports=bool(latest)),
        report_texts,
    )


def _read_tafs_at(connection: sa.Connection, icao: str, time: datetime) -> tuple[Taf, ...]:
    """Return the newest TAF known at `time`, after the earlier ones that may still have been valid."""
    known_tafs: list[Taf] = []
    with connection.execute(_SELECT_PAST_TAFS, {"icao": icao, "then": time}) as newest_first:
        for issued_at, packed in newest_first:
            if known_tafs and known_tafs[0].issued_at - issued_at > TAF_LOOKBACK:
                break
            known_tafs.append(decode_taf(icao, issued_at, packed))
    return tuple(reversed(known_tafs))
