"""Stores reports and TAFs, and the time spans for which reports have been fetched."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import datetime
from operator import attrgetter
from typing import Any

import sqlalchemy as sa

from windvane.domain.errors import CorruptDataError
from windvane.domain.records import Report, ReportSeries, Taf
from windvane.storage.airports import mark_inputs_changed
from windvane.storage.input_cache import CLIMATOLOGY_PART, PAST_DAYS_PART, invalidate_input_cache
from windvane.storage.serialization import pack_report, pack_taf, unpack_report, unpack_taf
from windvane.storage.states import get_series_columns
from windvane.storage.tables import airports, replaced_reports, replaced_tafs, report_spans, reports, tafs
from windvane.storage.transactions import upsert

TimeSpan = tuple[datetime, datetime]

_SELECT_SERIES = (
    sa.select(*get_series_columns(reports))
    .where(
        reports.c.icao == sa.bindparam("icao"),
        reports.c.time.between(sa.bindparam("start"), sa.bindparam("end")),
    )
    .where(reports.c.speed_ms.is_not(None))
    .order_by(reports.c.time)
)
_REWIND_SUMMED_UNTIL = (
    sa.update(airports)
    .where(airports.c.icao == sa.bindparam("code"), airports.c.summed_until > sa.bindparam("time"))
    .values(summed_until=sa.bindparam("time"))
)
_SELECT_ISSUED_BEFORE_TAF = sa.select(airports.c.icao).where(
    sa.exists().where(
        tafs.c.icao == airports.c.icao,
        tafs.c.issued_at > airports.c.issued_at,
        tafs.c.issued_at <= sa.bindparam("now"),
    )
)


def save_reports(
    connection: sa.Connection, new_reports: Iterable[Report], now: datetime | None = None
) -> int:
    """Save reports received at `now`, and return how many were new or changed.

    A report replaces one of the same time unless that outranks it. A repeat keeps its first `received_at`.
    """
    incoming = {(report.icao, report.time): report for report in sorted(new_reports, key=attrgetter("rank"))}
    replaced = []
    for row in _read_existing_rows(connection, reports.c.time, incoming):
        stored, report = unpack_report(row), incoming[row["icao"], row["time"]]
        if stored.rank > report.rank or _normalize_report(stored) == _normalize_report(report):
            del incoming[stored.icao, stored.time]
        elif now:
            replaced.append({**row, "replaced_at": now})
    if not incoming:
        return 0
    rows = [pack_report(incoming[key]) | {"received_at": now} for key in sorted(incoming)]
    _save_replaced_rows(connection, replaced_reports, replaced)
    upsert(connection, reports, rows)
    oldest = {row["icao"]: row["time"] for row in reversed(rows)}
    connection.execute(_REWIND_SUMMED_UNTIL, [{"code": icao, "time": time} for icao, time in oldest.items()])
    invalidate_input_cache(connection, [PAST_DAYS_PART, CLIMATOLOGY_PART], oldest)
    mark_inputs_changed(connection, oldest)
    return len(rows)


def _save_replaced_rows(connection: sa.Connection, table: sa.Table, rows: list[dict[str, Any]]) -> None:
    """Insert the replaced `rows` into the history `table`, keeping any that it already has.

    Of two replaced in the same second, only the first was ever in force.
    """
    upsert(connection, table, rows, overwrite=False)


def _normalize_report(report: Report) -> tuple[object, ...]:
    """Return a report's content without the formatting in which the feed and the archive differ."""
    tokens = [token for token in re.findall(r"[^\s,=]+", report.raw) if token not in ("METAR", "SPECI")]
    return tokens, report.speed_ms, report.direction_deg_true, report.gust_ms


def _read_existing_rows(
    connection: sa.Connection, time: sa.Column[datetime], keys: Collection[tuple[str, datetime]]
) -> list[sa.RowMapping]:
    """Return the rows of `time`'s table whose (ICAO code, time) is in `keys`."""
    if not keys:
        return []
    icaos, times = zip(*keys, strict=True)
    query = sa.select(time.table).where(
        time.table.c.icao.in_(set(icaos)), time.between(min(times), max(times))
    )
    return [row for row in connection.execute(query).mappings() if (row["icao"], row[time.name]) in keys]


def read_report_series(connection: sa.Connection, icao: str, start: datetime, end: datetime) -> ReportSeries:
    with connection.execute(_SELECT_SERIES, {"icao": icao, "start": start, "end": end}) as result:
        return ReportSeries.from_rows(result.cursor.fetchall())  # Row objects would double the time


def find_oldest_report_time(connection: sa.Connection, icao: str) -> datetime | None:
    oldest: datetime | None = connection.scalar(sa.select(sa.func.min(reports.c.time)).filter_by(icao=icao))
    return oldest


def has_reports(connection: sa.Connection, icaos: Collection[str]) -> bool:
    return bool(connection.scalar(sa.select(reports.c.icao).where(reports.c.icao.in_(icaos)).limit(1)))


def save_tafs(connection: sa.Connection, new_tafs: Iterable[Taf], now: datetime | None = None) -> None:
    """Save the TAFs `new_tafs`, received at `now`.

    Each replaces one with the same issue time, unless that one outranks it.
    """
    incoming = {(taf.icao, taf.issued_at): taf for taf in sorted(new_tafs, key=_rank_taf)}
    received_at, replaced = dict.fromkeys(incoming, now), []
    for row in _read_existing_rows(connection, tafs.c.issued_at, incoming):
        key = row["icao"], row["issued_at"]
        with suppress(CorruptDataError):
            stored = unpack_taf(row["taf"])
            if stored == incoming[key] or _rank_taf(stored) > _rank_taf(incoming[key]):
                del incoming[key]
            elif stored.raw == incoming[key].raw:  # only the parser's result has changed
                received_at[key] = row["received_at"]
            elif now:
                replaced.append({**row, "replaced_at": now})
    rows = [
        {"icao": taf.icao, "issued_at": taf.issued_at, "taf": pack_taf(taf), "received_at": received_at[key]}
        for key, taf in incoming.items()
    ]
    _save_replaced_rows(connection, replaced_tafs, replaced)
    upsert(connection, tafs, rows)
    # A TAF that came before its issue time counts from then, so a forecast may still lack it.
    early_icaos = connection.scalars(_SELECT_ISSUED_BEFORE_TAF, {"now": now}).all() if now else ()
    mark_inputs_changed(connection, {icao for icao, _ in incoming}.union(early_icaos))


def _rank_taf(taf: Taf) -> tuple[bool, bool]:
    """Return the precedence among TAFs of one issue time: NIL is lowest, and a revision highest."""
    return taf.is_cancelled or not taf.withdrawn, not {"AMD", "COR", "CNL"}.isdisjoint(taf.raw.split()[:6])


def record_fetched_span(connection: sa.Connection, icaos: Collection[str], span: TimeSpan) -> None:
    """Merge `span` with the spans that it touches, so that an airport without gaps has one row."""
    if not icaos:
        return
    start, end = span
    touching = sa.delete(report_spans).where(
        report_spans.c.icao.in_(icaos), report_spans.c.start <= end, report_spans.c.end >= start
    )
    merged = dict.fromkeys(icaos, span)
    for stored in connection.execute(touching.returning(report_spans)).all():
        merged[stored.icao] = (
            min(merged[stored.icao][0], stored.start),
            max(merged[stored.icao][1], stored.end),
        )
    rows = [{"icao": icao, "start": start, "end": end} for icao, (start, end) in merged.items()]
    connection.execute(sa.insert(report_spans), rows)


def delete_fetched_spans_after(connection: sa.Connection, now: datetime) -> None:
    """Cut the spans at `now`: while the clock was ahead, the sources had no data for those hours."""
    connection.execute(sa.delete(report_spans).where(report_spans.c.start >= now))
    connection.execute(sa.update(report_spans).where(report_spans.c.end > now).values(end=now))


def find_unfetched_spans(
    connection: sa.Connection, icaos: Collection[str], window: TimeSpan
) -> dict[str, list[TimeSpan]]:
    """Return each airport's gaps inside `window`, oldest first."""
    start, end = window
    query = sa.select(report_spans).where(report_spans.c.start < end, report_spans.c.end > start)
    edges = {icao: [start] for icao in icaos}
    for span in connection.execute(query.order_by(report_spans.c.start)):
        if span.icao in edges:
            edges[span.icao] += [span.start, span.end]
    gaps = {icao: zip(times[::2], [*times[1::2], end], strict=True) for icao, times in edges.items()}
    return {icao: [(first, last) for first, last in gaps[icao] if first < last] for icao in icaos}
