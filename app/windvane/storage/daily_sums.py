"""Stores each airport's daily sums, the input of verification and calibration."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time

from sqlalchemy import Connection, Row, bindparam, delete, func, select, update

from windvane.domain.airports import Runway, build_runways
from windvane.domain.errors import CorruptDataError
from windvane.domain.records import DailySums
from windvane.storage.array_codec import is_corrupt
from windvane.storage.forecasts import SELECT_PENDING, PendingIssue
from windvane.storage.input_cache import PAST_DAYS_PART, invalidate_input_cache
from windvane.storage.serialization import pack_sums, unpack_report, unpack_sums, unpack_taf
from windvane.storage.tables import airports, daily_sums, reports, tafs
from windvane.storage.transactions import upsert
from windvane.verification.daily_sums import ReceivedTaf
from windvane.verification.risk import ReceivedReport

_SELECT_SUMS = (
    select(daily_sums.c.icao, daily_sums.c.day, daily_sums.c.sums)
    .where(daily_sums.c.icao.in_(bindparam("icaos", expanding=True)))
    .where(daily_sums.c.day >= bindparam("first_day"))
    .order_by(daily_sums.c.icao, daily_sums.c.day)
)
_SELECT_RUNWAYS = select(airports.c.runways).where(airports.c.icao == bindparam("icao"))
_SELECT_TAFS = select(tafs.c.taf, tafs.c.issued_at, tafs.c.received_at).where(
    tafs.c.icao == bindparam("icao"), tafs.c.issued_at.between(bindparam("start"), bindparam("end"))
)


def find_pending_sums(connection: Connection, since: datetime, now: datetime) -> list[PendingIssue]:
    """Return the airports that have not been summed since `since`, the most overdue first."""
    query = SELECT_PENDING.where(airports.c.issued_at <= now, ~airports.c.summed_until.between(since, now))
    return [PendingIssue(*row) for row in connection.execute(query.order_by(airports.c.summed_until))]


def count_summed(connection: Connection, since: datetime, now: datetime) -> int:
    """Count the airports that have been summed between `since` and `now`."""
    return connection.scalar(select(func.count()).where(airports.c.summed_until.between(since, now))) or 0


def read_public_runways(connection: Connection, icao: str) -> tuple[Runway, ...]:
    """Return the airport's stored runways from the public runway file."""
    return build_runways(connection.scalar(_SELECT_RUNWAYS, {"icao": icao}) or {})


def read_received_reports(
    connection: Connection, icao: str, start: datetime, end: datetime
) -> list[ReceivedReport]:
    """Return the reports from `start` to `end`, oldest first. A correction counts from its own receipt."""
    query = select(reports).where(reports.c.icao == icao, reports.c.time.between(start, end))
    return [
        ReceivedReport(unpack_report(row), int(max(row["time"], row["received_at"] or start).timestamp()))
        for row in connection.execute(query.order_by(reports.c.time)).mappings()
    ]


def read_received_tafs(
    connection: Connection, icao: str, start: datetime, end: datetime
) -> list[ReceivedTaf]:
    """Return the TAFs issued from `start` to `end`. A corrupt one is skipped, and so not scored."""
    received, rows = [], connection.execute(_SELECT_TAFS, {"icao": icao, "start": start, "end": end})
    for packed, issued_at, received_at in rows:
        with suppress(CorruptDataError):
            known_at = max(issued_at, received_at or issued_at)
            received.append(ReceivedTaf(unpack_taf(packed), int(known_at.timestamp())))
    return received


def read_sums(
    connection: Connection, icaos: Collection[str], first_day: date, prefix: str = ""
) -> dict[str, dict[date, DailySums]]:
    """Return each airport's daily sums whose names start with `prefix`, by day from `first_day` on."""
    sums: dict[str, dict[date, DailySums]] = {icao: {} for icao in icaos}
    for icao, day, packed in read_packed_sums(connection, icaos, first_day):
        sums[icao][day] = unpack_sums(packed, prefix)
    return sums


def read_packed_sums(
    connection: Connection, icaos: Collection[str], first_day: date
) -> Sequence[Row[str, date, bytes]]:
    """Return (ICAO code, day, packed sums) rows from `first_day` on."""
    return connection.execute(_SELECT_SUMS, {"icaos": list(icaos), "first_day": first_day}).all()


def save_sums(
    connection: Connection, sums: Mapping[PendingIssue, Mapping[date, DailySums]], until: datetime
) -> None:
    """Save the sums, and advance `summed_until` unless the airport's inputs have changed meanwhile."""
    rows = [
        {"icao": pending.icao, "day": day, "sums": pack_sums(day_sums)}
        for pending, days in sums.items()
        for day, day_sums in days.items()
    ]
    upsert(connection, daily_sums, rows)
    changed_from = {pending.icao: _to_midnight(min(days)) for pending, days in sums.items() if days}
    invalidate_input_cache(connection, [PAST_DAYS_PART], changed_from)
    is_unchanged = (airports.c.icao == bindparam("code")) & (
        airports.c.inputs_revision == bindparam("expected")
    )
    connection.execute(
        update(airports).where(is_unchanged).values(summed_until=until),
        [{"code": pending.icao, "expected": pending.inputs_revision} for pending in sums],
    )


def delete_corrupt_sums(connection: Connection, icao: str) -> int:
    """Delete the unreadable days, so that they are summed again, and return their count."""
    rows = connection.execute(select(daily_sums).where(daily_sums.c.icao == icao)).all()
    if days := [row.day for row in rows if is_corrupt(unpack_sums, row.sums)]:
        connection.execute(delete(daily_sums).where(daily_sums.c.icao == icao, daily_sums.c.day.in_(days)))
        since = _to_midnight(min(days))
        is_summed_later = (airports.c.icao == icao) & (airports.c.summed_until > since)
        connection.execute(update(airports).where(is_summed_later).values(summed_until=since))
    return len(days)


def _to_midnight(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)
