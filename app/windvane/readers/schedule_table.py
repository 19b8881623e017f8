"""Reads a schedule's table: the synonyms of its headings, and its rows as cells by column."""

import re
from collections.abc import Iterator
from unicodedata import normalize

from windvane.domain.flights import MAX_FLIGHTS
from windvane.domain.schedule import (
    BadRow,
)
from windvane.readers import schedule_cells
from windvane.readers.layouts import ZONE_COLUMN, Layout, build_aliases
from windvane.readers.schedule_cells import parse_airport, sanitize_name
from windvane.readers.schedule_times import (
    Row,
)
from windvane.readers.table import Table
from windvane.readers.table_parser import SEPARATORS, BadLineError, parse_table

MAX_BAD_LINES = 10
# Not "M" or "NA", which may be a name.
EMPTY_VALUES = {"", "-", "--", "—", "n/a", "#n/a", "nan", "nat", "null", "none", "nil", "--:--", "----"}

_ALTERNATE = "alternates alternate altn alt alts alternate_airport alternate_airports alt_airport"
_CONDITION = "condition conditions runway_condition rwy_condition rwy_cond cond surface runway_state"
_DEPARTURE, _ARRIVAL = "origin orig departure dep dpt from", "destination dest arrival arr to"
_AIRPORT = {"icao|iata|airport|station|apt|code|airport_code|icao_code|iata_code": 1}
UTC_SUFFIXES, LOCAL_SUFFIXES = "utc|z|gmt|zulu", "local|lt|local_time|loc|lcl|l"
_IN_ZONE = {f"{UTC_SUFFIXES}||{LOCAL_SUFFIXES}": 1}
_ZONE, _RUNWAY = {"time_zone|tz|zone|utc_offset": 1}, {"runway|rwy": 1}
SCHEDULE = Layout(
    {
        "flight": build_aliases("flight flt callsign", {"|number|no|nr|num|id|iata|icao": 1}),
        "airline": build_aliases("airline carrier", {"|code|iata|icao": 1}),
        "destination": build_aliases("destination dest ades to")
        | build_aliases(f"{_ARRIVAL} ades", _AIRPORT),
        "origin": build_aliases("origin orig adep from") | build_aliases(f"{_DEPARTURE} adep", _AIRPORT),
        # These hold either airports or times.
        "arrival": build_aliases("arrival arr arrives", _IN_ZONE),
        "departure": build_aliases("departure dep dpt departs", _IN_ZONE),
        "eta": build_aliases("eta estimated_arrival est_arr eta_time arrival_time arr_time", _IN_ZONE),
        "etd": build_aliases(
            "etd estimated_departure est_dep etd_time departure_time dep_time dpt_time", _IN_ZONE
        ),
        "sta": build_aliases(
            "sta scheduled_arrival scheduled_arrival_time sched_arr sched_arr_time", _IN_ZONE
        ),
        "std": build_aliases(
            "std scheduled_departure scheduled_departure_time sched_dep sched_dep_time", _IN_ZONE
        ),
        "ata": build_aliases("ata actual_arrival actual_arrival_time act_arr aldt", _IN_ZONE),
        "atd": build_aliases("atd actual_departure actual_departure_time act_dep atot", _IN_ZONE),
        "date": build_aliases("date flight_date fl_date dof", _IN_ZONE),
        **{part: build_aliases(part, {f"|{UTC_SUFFIXES}|of_month": 1}) for part in ("year", "month", "day")},
        "sta_date": build_aliases("sta_date arrival_date arr_date", _IN_ZONE),
        "std_date": build_aliases("std_date departure_date dep_date", _IN_ZONE),
        "eta_date": build_aliases("eta_date", _IN_ZONE),
        "etd_date": build_aliases("etd_date", _IN_ZONE),
        "zone": ZONE_COLUMN
        | build_aliases("time_mode utc_lt lt_utc utc_local local_utc time_basis time_type time_reference"),
        "arrival_zone": build_aliases(f"{_ARRIVAL} eta sta", _ZONE),
        "departure_zone": build_aliases(f"{_DEPARTURE} etd std", _ZONE),
        "days": build_aliases(
            "days weekdays weekday days_of_week day_of_week days_of_operation operating_days dow "
            "frequency freq"
        ),
        "active": build_aliases("active is_active enabled"),
        "status": build_aliases("status flight_status flt_status state"),
        "diverted_to": build_aliases("diverted_to divert_to diversion div_to diversion_airport div_airport"),
        "aircraft": build_aliases(
            "aircraft_type ac_type acft_type aircraft acft ac equipment type subfleet subfleets"
        ),
        "condition": build_aliases(_CONDITION) | build_aliases(_ARRIVAL, {"condition|cond|rwy_cond": 1}),
        "origin_condition": build_aliases(f"{_DEPARTURE} takeoff", {_CONDITION.replace(" ", "|"): 1}),
        "runway": build_aliases("runway rwy") | build_aliases(f"{_ARRIVAL} landing ldg", _RUNWAY),
        "origin_runway": build_aliases("origin orig departure dep dpt takeoff", _RUNWAY),
        "alternates": build_aliases(_ALTERNATE),
        **{f"alternate {n}": build_aliases(_ALTERNATE, {str(n): 1}) for n in range(1, 5)},
    },
    required=("flight", "destination|arrival", "eta|sta|arrival"),
    similar_pattern=r"(?!.*(reg|registration|gate|terminal|stand|name|city)$)"
    r"(.*(alt(?!itude)|dest|orig|arriv|depart|aircraft|airplane|acft|cond|date|runway|rwy|diver|offset|zone"
    r"|status|cancel|delay(m\w*)?$)|ctot|new(time|e)|revised|valid(from|to|until)|effective"
    r"|[aes]t[ad](?!t|nd)|air[a-z]{2,4}t$)",
)


def parse_schedule_table(content: bytes, source: str) -> Table:
    """Parse the table, skipping a line with a stray quotation mark so that later flights are still read."""
    skipped_lines: dict[int, str] = {}
    while True:
        try:
            table = parse_table(content, source, [SCHEDULE], MAX_FLIGHTS, is_hand_typed=True)
        except BadLineError as error:
            if len(skipped_lines) == MAX_BAD_LINES or error.line in skipped_lines:
                raise
            lines = content.splitlines()
            skipped_lines[error.line] = "has a quotation mark out of place, or a cell that is too long"
            content = b"\n".join([*lines[: error.line - 1], b"", *lines[error.line :]])
        else:
            table.skipped_lines |= skipped_lines
            _assign_dual_columns(table)
            return table


def _assign_dual_columns(table: Table) -> None:
    """Rename the columns `arrival` and `departure` to those of an airport or a time, by their content."""
    indices = dict(table.column_indices)
    for name, airport, times in ("arrival", "destination", "sta eta"), ("departure", "origin", "std etd"):
        if name in table:
            column = table.cells.pop(name)
            has_times = 2 * sum(bool(re.search(r"\d\d", cell)) for cell in column) > sum(map(bool, column))
            free = [entry for entry in (times.split() if has_times else [airport]) if entry not in table]
            for target in free[:1]:
                table.cells[target], indices[target] = column, indices[name]
    table.column_indices = indices


def iter_rows(table: Table) -> Iterator[tuple[int, Row]]:
    """Yield each row's line and non-empty cells, with its airports resolved and its split cells joined."""
    for line, *values in zip(table.line_numbers, *table.cells.values(), strict=True):
        named_cells = zip(table.cells, values, strict=True)
        row = {
            name: normalize("NFKC", cell) for name, cell in named_cells if cell.lower() not in EMPTY_VALUES
        }
        row |= {name: parse_airport(row[name]) for name in ("origin", "destination") if name in row}
        if row.get("flight", "").isdigit() and re.fullmatch(r"\w{2,3}", row.get("airline", "")):
            row["flight"] = row["airline"] + row["flight"]
        if (day := row.get("day", "")) and "date" not in row:
            if day[:2].upper() in schedule_cells.WEEKDAYS and not re.search(r"\d", day):
                row.setdefault("days", day)
            elif "month" in table:
                month = row.get("month", "?")
                row["date"] = f"{row['year']}-{month}-{day}" if "year" in row else f"{day}.{month}"
            else:
                row["date"] = day if len(day) > 1 else f"{day}?"  # A single digit may be a weekday.
        yield line, row


def iter_skipped_rows(table: Table, content: bytes) -> Iterator[BadRow]:
    """Yield the lines that the table parser skipped, each with the cell in the position of `flight`."""
    lines = content.splitlines() if table.skipped_lines and table.header_line else []
    for line, reason in table.skipped_lines.items():
        text = b"".join(lines[line - 1 : line])[:2000].decode(errors="replace")
        names = re.split(f"[{SEPARATORS}]", text)[table.column_indices.get("flight", 0) :]
        name = next(filter(None, (cell.strip('#" ') for cell in names)), None)
        is_commented_out = text.startswith("#")  # Its last good row must not be watched.
        yield BadRow(line, sanitize_name(name), f"This row {reason}.", "#" if is_commented_out else text)
