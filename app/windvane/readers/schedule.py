"""Parse an airline's schedule from CSV or JSON. An invalid row becomes a `BadRow`, and affects no other."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime

from windvane.domain import cells
from windvane.domain.errors import UserFileError, WindvaneError
from windvane.domain.flight_times import LOCAL, MONTHS, may_be_hour, parse_date
from windvane.domain.flights import ETA_LOOKBACK, MAX_SCHEDULE_BYTES, Flight
from windvane.domain.schedule import (
    EVERY_DAY,
    MAX_EARLINESS,
    NO_PROGRESS,
    RECENT_ATD,
    BadRow,
    Recurrence,
    Schedule,
    ScheduleRow,
    StatedStatus,
    find_latest_atd,
)
from windvane.readers import schedule_cells
from windvane.readers.layouts import normalize_heading
from windvane.readers.schedule_cells import sanitize_name
from windvane.readers.schedule_table import (
    EMPTY_VALUES,
    LOCAL_SUFFIXES,
    UTC_SUFFIXES,
    iter_rows,
    iter_skipped_rows,
    parse_schedule_table,
)
from windvane.readers.schedule_times import (
    DATE_COLUMNS,
    TIME_COLUMNS,
    ZONE_COLUMNS,
    Row,
    RowTimes,
    TimeReader,
)
from windvane.readers.table import Table
from windvane.readers.table_parser import as_utf8

MAX_ALTERNATES_LENGTH = 1000
# A zone in brackets, after "times", or at the end of a line. One after a time is only that of the printout.
_TITLE_ZONE = r"LT|LCL|local|Z|zulu|(?:UTC|GMT)(?: ?[+-][\d:]+)?|(?-i:[CE]ES?T|BST|[ECP][SD]T)"
_ZONE_IN_TITLE = re.compile(
    rf"(?<!:\d\d )[(\[]({_TITLE_ZONE})[)\]]|(?<!:\d\d )\b({_TITLE_ZONE})(?<!\bZ)[\s\",;]*$"
    rf"|\btimes\W+(?:are )?(?:in )?({_TITLE_ZONE}|(?-i:[A-Z]{{1,2}}[ESD]T))\b"
    r"|\b((?:Africa|America|Asia|Atlantic|Australia|Europe|Indian|Pacific)/\w+)",
    re.IGNORECASE | re.MULTILINE,
)
_MONTH = f"(?:{'|'.join(MONTHS)})[A-Z]*"
_DATE_IN_TITLE = re.compile(
    rf"(?i)\b(?:\d{{1,4}}[./-]\d\d?[./-]\d{{1,4}}|(?:\d\d?[ -]?{_MONTH}|{_MONTH} \d\d?\b)(?:,?[ -]?\d{{4}})?)"
)
_NEW_TIME_IN_STATUS = re.compile(
    r"(?i)^(re(scheduled|timed)|new time|(est|exp|del|dly)\D*\d\d?[:.]?\d\d(?! ?m))"
)
_UNDATED_FAULT = "This row has no date, but other rows have one."


def parse_schedule(
    content: bytes, source: str, now: datetime, day: date | None = None, default_zone: str = ""
) -> Schedule:
    """Parse the schedule file `content` into its flights and its bad rows.

    Raise `UserFileError` if nothing is readable, and `TooLargeError` above the limits.

    `day` is that of rows without a date, and `default_zone` that of times whose zone the file does not state.
    """
    content = as_utf8(content, source, MAX_SCHEDULE_BYTES)
    table = parse_schedule_table(content, source)
    reader, bad_rows, inactive_count = _build_time_reader(table, now, default_zone), [], 0
    parsed: list[tuple[Row, ScheduleRow, RowTimes]] = []
    for line, row in iter_rows(table):
        try:
            if not schedule_cells.parse_active(row.get("active", "1")):
                inactive_count += 1
            else:
                parsed.append((row, *_parse_row(row, line, reader, day)))
        except WindvaneError as error:
            bad_rows.append(
                BadRow(line, sanitize_name(row.get("flight")), str(error), " ".join(row.values()))
            )
    rows = _date_rows(parsed, reader, bad_rows)
    bad_rows += iter_skipped_rows(table, content)
    if not rows:
        bad_rows = _merge_repeated_causes(bad_rows)
    elif not day and not any(times.day for _, _, times in parsed):
        bad_rows += _iter_title_problems(table.title, now)
    for heading in table.list_unused_headings():
        message = f"The column {heading!r} is not used: /docs lists the columns of POST /briefing."
        bad_rows.append(BadRow(max(1, table.header_line), None, message))
    has_types = any(row.plan.aircraft for row in rows)
    for index, entry in enumerate(rows):
        if has_types and not entry.plan.aircraft:
            rows[index] = replace(entry, plan=replace(entry.plan, is_aircraft_missing=True))
        if entry.line in table.overlong_lines:
            rows[index] = replace(rows[index], has_extra_cells=True)
    return Schedule(tuple(rows), tuple(sorted(bad_rows, key=lambda bad: bad.row or 0)), inactive_count)


def _build_time_reader(table: Table, now: datetime, default_zone: str) -> TimeReader:
    """Build a reader for the times of `table`, with its date order and default time zones inferred."""
    times = [cell for name in TIME_COLUMNS if name in table for cell in table.cells[name] if cell]
    dates = [cell for name in (*DATE_COLUMNS, "day") if name in table for cell in table.cells[name]]
    heading_zones = {
        name: LOCAL if match[2] else "UTC"
        for name in (*TIME_COLUMNS, "date")
        if (heading := normalize_heading(table.get_heading(name)))
        and (
            match := re.search(
                rf"({UTC_SUFFIXES})$|({LOCAL_SUFFIXES.removesuffix('|l')}|(?<=[aes]t[ad])l)$", heading
            )
        )
    }
    in_title = [match[match.lastindex or 0] for match in _ZONE_IN_TITLE.finditer(table.title)]
    in_title.sort(key=lambda zone: bool(cells.UTC_ZONE.fullmatch(zone)))
    title_zone = table.find_title_zone() or next(iter(in_title), "")
    zone_cells = (cell for name in ZONE_COLUMNS if name in table for cell in table.cells[name])
    # A column that is marked as local leaves no doubt about an unmarked one.
    time_zones = {zone for name, zone in heading_zones.items() if name != "date" or zone == LOCAL}
    is_local = time_zones == {LOCAL}
    return TimeReader(
        now,
        cells.is_day_first([*times, *dates], now),
        title_zone or (LOCAL if is_local else default_zone),
        heading_zones,
        has_dropped_zeros=any(
            re.fullmatch(r"\d{2,4}(\.0)?", cell) and not may_be_hour(cell) for cell in times
        ),
        has_local_rows=any(
            cell.lower() not in (*EMPTY_VALUES, "u") and not cells.UTC_ZONE.fullmatch(cell)
            for cell in zone_cells
        ),
    )


def _parse_row(row: Row, line: int, reader: TimeReader, day: date | None) -> tuple[ScheduleRow, RowTimes]:
    """Parse one row of the schedule into a flight with its times and progress.

    If it has no date, it repeats, and its plan is for the day of reading.
    """
    missing = [name for name in ("flight", "destination") if name not in row]
    if missing := missing + ["eta"] * ("eta" not in row and "sta" not in row):
        raise UserFileError(f"This row has no {' or '.join(missing)}.")
    times = reader.read_times(row, row.get("origin"), row["destination"], day)
    runways = {
        name: schedule_cells.parse_runway(row[name]) for name in ("runway", "origin_runway") if name in row
    }
    alternates = ";".join([row[name] for name in row if name.startswith("alternate")])
    plan = Flight(
        flight=sanitize_name(row["flight"]) or "",
        destination=row["destination"],
        eta=times.sta,
        aircraft=sanitize_name(row.get("aircraft")),
        condition=sanitize_name(row.get("condition")),
        alternates=schedule_cells.parse_alternates(alternates[:MAX_ALTERNATES_LENGTH]),
        origin=row.get("origin"),
        etd=times.std,
        # An invalid runway is kept, so that the flight is `unknown` and not judged on the best runway.
        runway=runways.get("runway") or sanitize_name(row.get("runway")),
        origin_runway=runways.get("origin_runway") or sanitize_name(row.get("origin_runway")),
        origin_condition=sanitize_name(row.get("origin_condition")),
    )
    progress, status_fault = times.progress, None
    if "status" in row or "diverted_to" in row:
        status, status_fault = _read_status(row, times, reader.now)
        diverted_to = schedule_cells.parse_diversion(row.get("diverted_to", ""), row.get("status", ""))
        progress = progress._replace(status=status, diverted_to=diverted_to)
    faults = [
        f"The {name} {row[name][:40]!r} is not one runway end, such as 05 or 23L."
        for name, end in runways.items()
        if not end
    ]
    if status_fault:
        faults.append(f"The status {row['status'][:40]!r} {status_fault}, so the flight may not have left.")
    recurrence = None
    if not times.day or ("days" in row and day and times.day == day):
        weekdays = schedule_cells.parse_weekdays(row["days"]) if "days" in row else EVERY_DAY
        recurrence = Recurrence(weekdays, times.departure_zone, times.arrival_zone)
    return ScheduleRow(plan, progress, recurrence, faults=tuple(faults), line=line), times


def _read_status(row: Row, times: RowTimes, now: datetime) -> tuple[StatedStatus | None, str | None]:
    """Return the status of `row`, or `unreadable` and the reason why it cannot be relied on."""
    status = schedule_cells.parse_status(cell) if (cell := row.get("status", "")) else None
    if status == "unreadable":
        return status, "is not known"
    has_estimate = not row.keys().isdisjoint(("etd", "eta", "atd", "ata"))
    if status in (None, "held") and not has_estimate and _NEW_TIME_IN_STATUS.search(cell):
        return "unreadable", "refers to a new time, but the row has no ETD or ETA"
    is_early = times.day and times.progress == NO_PROGRESS and (times.std or times.sta) > now + MAX_EARLINESS
    if status in ("departed", "arrived") and is_early:
        return "unreadable", "comes over 3 h before the scheduled time"
    return status, None


def _date_rows(
    parsed: Sequence[tuple[Row, ScheduleRow, RowTimes]], reader: TimeReader, bad_rows: list[BadRow]
) -> list[ScheduleRow]:
    """Give each row without a date its day. One that is ambiguous is appended to `bad_rows`."""
    days, rows, unanchored = {times.day for _, _, times in parsed if times.day}, [], []
    for row, entry, times in parsed:
        if times.day and entry.recurrence:  # It has weekdays, and the request has a date.
            if times.day.isoweekday() in entry.recurrence.weekdays:
                rows.append(replace(entry, recurrence=None))
        elif times.day or not days or "days" in row:
            unanchored += [len(rows)] * (not times.is_anchored)
            rows.append(entry)
        elif len(days) == 1:
            try:
                dated, _ = _parse_row(row, entry.line, reader, day := min(days))
            except WindvaneError as error:
                bad_rows.append(BadRow(entry.line, entry.plan.flight, str(error)))
            else:
                fault = f"{_UNDATED_FAULT} It is taken to be on their day, {day}: give its date."
                rows.append(replace(dated, recurrence=None, faults=(*dated.faults, fault)))
        else:
            message = f"{_UNDATED_FAULT} They are on several days, so give its date."
            bad_rows.append(BadRow(entry.line, entry.plan.flight, message))
    # The rows with an ATD come first: they decide whether an empty one means that a flight is held.
    for has_atd in (True, False):
        latest_atd = None if has_atd else find_latest_atd(rows)
        awaits_atd = latest_atd is not None and latest_atd >= reader.now - RECENT_ATD
        for index in unanchored:
            if ((entry := rows[index]).progress.atd is not None) == has_atd:
                rows[index] = entry.shift_days(
                    entry.select_day(reader.now, ETA_LOOKBACK, awaits_atd=awaits_atd)
                )
    return rows


def _iter_title_problems(title: str, now: datetime) -> Iterator[BadRow]:
    """Yield a problem if the first date in `title` is in the future. An earlier one may date the printout."""
    with suppress(ValueError):
        match = _DATE_IN_TITLE.search(title)
        if match and parse_date(match[0], now, cells.is_day_first([match[0]], now)) > now.date():
            message = f"The title says {match[0]!r}, but rows without a date are not read for that day."
            yield BadRow(1, None, f"{message} Give them a date column, or choose the date.")


def _merge_repeated_causes(bad_rows: list[BadRow]) -> list[BadRow]:
    """Return the first row of each cause, with the count of the rows that share it."""
    causes = [re.sub(r"'.*'|\d+", "", bad_row.message) for bad_row in bad_rows]
    counts, first_rows = Counter(causes), dict(reversed([*zip(causes, bad_rows, strict=True)]))
    return [
        replace(bad_row, message=f"{bad_row.message} {counts[cause]:,} rows have this fault.")
        if counts[cause] > 1
        else bad_row
        for cause, bad_row in first_rows.items()
    ]
