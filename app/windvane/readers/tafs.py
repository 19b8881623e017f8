"""Read a user's TAFs from a table with the columns `issued` and `taf`."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from windvane.aviation.taf import MAX_VALIDITY, parse_taf
from windvane.domain.errors import UserFileError
from windvane.domain.records import Taf
from windvane.domain.times import DAY
from windvane.readers.layouts import IN_UTC, ZONE_COLUMN, Layout, build_aliases
from windvane.readers.table_parser import NoHeaderError, parse_table, read_content

REQUIREMENT = "a header with issued and taf"
_LAYOUT = Layout(
    {
        "time": build_aliases("issued issued_at issue_time time", IN_UTC),
        "taf": build_aliases("taf raw_taf raw_text raw"),
        "zone": ZONE_COLUMN,
    },
    required=("time", "taf"),
)
_STATION = re.compile(r"\b([A-Z][A-Z0-9]{3})\s+(?:(?:AMD|COR)\s+)?(?:\d{6}Z|\d{4}/\d{4}|NIL)\b")


def read_tafs(path: Path, icaos: Sequence[str], start: datetime | None = None) -> dict[str, list[Taf]]:
    """Read each airport's TAFs, oldest first, without those that have expired long before `start`."""
    try:
        table = parse_table(read_content(path), str(path), [_LAYOUT])
    except NoHeaderError:
        raise UserFileError(f"{path} needs {REQUIREMENT}.") from None
    epoch_s, texts = table.parse_epoch_s(), table.get_cells("taf")
    is_empty = np.array([not text.strip() for text in texts], bool)
    rows = np.flatnonzero(table.select_valid_rows({"time": np.isnan(epoch_s), "taf": is_empty}))
    if len(rows) and not (epoch_s[rows] % 86_400).any() and ":" not in "".join(table.get_time_cells()):
        raise UserFileError(f"{path} has dates but no time of day: write it like 2026-03-04T10:00Z.")
    first_s = (start - MAX_VALIDITY - DAY).timestamp() if start else -np.inf
    tafs: dict[str, list[Taf]] = {icao: [] for icao in icaos}
    named = set()
    for row in rows[np.argsort(epoch_s[rows], kind="stable")].tolist():
        station = _STATION.search(texts[row].upper())
        if not station and len(icaos) > 1:
            raise UserFileError(f"{path}, line {table.line_numbers[row]}: the TAF names no airport.")
        named.add(icao := station[1] if station else icaos[0])
        if icao in tafs and epoch_s[row] >= first_s:
            tafs[icao].append(parse_taf(icao, datetime.fromtimestamp(epoch_s[row], UTC), texts[row]))
    if named and named.isdisjoint(icaos):
        other_icaos = ", ".join(sorted(named)[:5])
        raise UserFileError(f"{path} has no TAF for {' or '.join(icaos)}, only for {other_icaos}.")
    return tafs
