"""A parsed user table: its columns as numbers and times, and the selection of valid rows."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from zoneinfo import available_timezones

import numpy as np
from numpy.typing import NDArray

from windvane.domain.cells import (
    CLOCK,
    EXPLICIT_ZONE,
    UTC_ZONE,
    join_date_and_time,
    parse_epoch_s,
    parse_numbers,
    to_utc,
)
from windvane.domain.errors import UserFileError
from windvane.domain.records import Floats
from windvane.readers.layouts import Layout, normalize_heading

logger = logging.getLogger(__name__)

# A few typos are dropped. A larger fraction indicates an unsupported format, and dropping only the rows
# that use it, such as those with a minus sign, would bias the rest.
MAX_UNPARSABLE_FRACTION = 0.1
_ZONE_IN_TITLE = re.compile(
    r"time ?zone[\s\",;]*(?:->|:|=)[\s\",;]*([\w/+:-]+)"
    r"|\btimes?\W+(?:are )?in ((?-i:[A-Z]{1,4}[TZC]\b[+\d:-]*)|\w+/\w+)"
    r"|\b(local)\W+time|\btimes?\b.{0,12}\b(local|LT)\b",
    re.IGNORECASE,
)
_ZONE_OFFSETS_S = np.arange(-12 * 4, 14 * 4 + 1) * 900
_ZONE_IN_HEADING = re.compile(r"^valid ?\(([\w/+-]+)", re.IGNORECASE)


@dataclass(slots=True)
class Table:
    source: str
    layout: Layout
    header: Sequence[str]
    column_indices: Mapping[str, int]
    """The index in `header` of each of the layout's columns."""
    header_line: int = 0
    title: str = ""
    """The lines above the header."""
    cells: dict[str, Sequence[str]] = field(default_factory=dict)
    line_numbers: Sequence[int] = ()
    """The line number of each row."""
    skipped_lines: dict[int, str] = field(default_factory=dict)
    """The reason for skipping each line that is not a row, by line number."""
    overlong_lines: set[int] = field(default_factory=set)
    """The rows with more cells than the header, whose further cells are empty."""

    def __len__(self) -> int:
        return len(self.line_numbers)

    def __contains__(self, column: str) -> bool:
        return column in self.cells

    def get_heading(self, column: str) -> str:
        """Return the file's own heading for `column`, or `column` itself if the table lacks it."""
        index = self.column_indices.get(column)
        return column if index is None else self.header[index].strip()[:60]

    def list_unused_headings(self) -> list[str]:
        """Return the unused headings that resemble one of the layout's."""
        used, pattern = self.column_indices.values(), self.layout.similar_pattern
        headings = (name for index, name in enumerate(self.header) if index not in used)
        return [name.strip()[:60] for name in headings if re.match(pattern, normalize_heading(name))][:9]

    def get_cells(self, column: str) -> Sequence[str]:
        return self.cells[column] if column in self else [""] * len(self)

    def get_unit_factor(self, column: str) -> float | None:
        """Return the factor from the unit in the heading of `column` to ours, or None if it is unknown."""
        return self.layout.columns.get(column, {}).get(normalize_heading(self.get_heading(column)))

    def parse_numbers(self, column: str, default_factor: float | None = None) -> Floats:
        """Parse `column` into our unit, with NaN for a missing value and infinity for a non-numeric cell."""
        values = parse_numbers(self.cells[column]) if column in self else np.full(len(self), np.nan)
        return values * (self.get_unit_factor(column) or default_factor or 1)

    def parse_positions(self) -> Floats:
        """Parse each row's latitude and longitude, as (row, 2)."""
        return np.stack([self.parse_numbers("latitude"), self.parse_numbers("longitude")], axis=-1)

    def get_time_cells(self, column: str = "time") -> Sequence[str]:
        """Return the cells of `column`, joined with any separate date, hour and minute columns."""
        times = self.get_cells(column)
        if column == "time" and "date" in self and any(map(CLOCK.fullmatch, times[:10])):
            return list(map(join_date_and_time, self.get_cells("date"), times))
        if column != "time" or "hour" not in self or any(re.search(r":|\d{9}|T\d", t) for t in times[:10]):
            return times
        if "time" not in self:
            times = list(map("{}-{:0>2}-{:0>2}".format, *map(self._get_integers, ("year", "month", "day"))))
        clocks = zip(times, self._get_integers("hour"), self._get_integers("minute"), strict=True)
        return [join_date_and_time(d, f"{h:0>2}:{m:0>2}" if 0 < len(h) < 3 else h) for d, h, m in clocks]

    def _get_integers(self, column: str) -> list[str]:
        """Return the cells of `column` without the ".0" that pandas adds to whole numbers."""
        return [cell.removesuffix(".0") for cell in self.get_cells(column)]

    def parse_epoch_s(self, column: str = "time", *, ignore_zone: bool = False) -> Floats:
        """Parse `column` into UTC seconds since 1970, with NaN where a cell is not a time."""
        cells = self.get_time_cells(column)
        for row in np.flatnonzero(np.isinf(epoch_s := parse_epoch_s(cells)))[:1]:
            cause = "may have the day or the month first; write it like 2026-03-04T10:00Z"
            raise UserFileError(f"{self.source}, line {self.line_numbers[row]}: {cells[row][:40]!r} {cause}.")
        if ignore_zone:
            return epoch_s
        if "utc_offset_s" in self:
            utc_s = to_utc(epoch_s, cells, offset_s := self._parse_utc_offsets_s())
            # Open-Meteo drops a zone's minutes when it selects the hours: India's 06:00 has the wind of 01Z.
            return utc_s if (utc_s % 3600 == 0).any() else utc_s + np.fmod(offset_s, 3600)
        return to_utc(epoch_s, cells, zone) if (zone := self.resolve_zone()) else epoch_s

    def _parse_utc_offsets_s(self) -> Floats:
        """Parse each row's UTC offset, in seconds.

        One that no zone has, such as a spreadsheet's 3,600, raises.
        """
        offset_s = self.parse_numbers("utc_offset_s")
        for row in np.flatnonzero(~np.isin(offset_s, _ZONE_OFFSETS_S))[:1]:
            cell = self.cells["utc_offset_s"][row][:40]
            raise UserFileError(f"{self.source} has {cell!r} as utc_offset_seconds: write it like 3600.")
        return offset_s

    def find_title_zone(self) -> str | None:
        """Return the time zone as written in the title, or in IEM's `valid(America/New_York)`."""
        match = _ZONE_IN_TITLE.search(self.title) or _ZONE_IN_HEADING.search(self.get_heading("time"))
        return match[match.lastindex or 0] if match else None

    def resolve_zone(self) -> str | None:
        """Return the table's IANA time zone, or None if it is UTC or every time has an offset."""
        stated = {*self.cells.get("zone", ()), self.find_title_zone() or ""}
        names = {name for name in stated if not UTC_ZONE.fullmatch(name)}
        if not names or all(map(EXPLICIT_ZONE.search, self.get_time_cells())):
            return None
        zones = [zone for zone in available_timezones() if {zone.upper()} == set(map(str.upper, names))]
        if not zones:
            raise UserFileError(
                f"{self.source} is in the time zone {max(names)[:40]!r}, which is not known or not alone: "
                "name one like Europe/Lisbon, or give each time its offset."
            )
        return zones[0]

    def select_valid_rows(self, faults: Mapping[str, NDArray[np.bool_]]) -> NDArray[np.bool_]:
        """Return a mask of the rows in none of the `faults` masks. Log dropped rows; raise if too many."""
        if unused := self.list_unused_headings():
            logger.warning("%s: these columns look like wind, but are not used: %r", self.source, unused)
        for line, reason in islice(self.skipped_lines.items(), 1):
            problem = f"{len(self.skipped_lines):,} lines are not rows of the table (line {line} {reason})"
            if len(self.skipped_lines) > len(self):
                raise UserFileError(f"{self.source}: {problem}.")
            logger.warning("%s: %s, and are dropped", self.source, problem)
        is_valid = np.ones(len(self), dtype=bool)
        for column, faulty in faults.items():
            if count := int((faulty := faulty & is_valid).sum()):
                row, cells = int(faulty.argmax()), self.get_time_cells(column)
                first = f"line {self.line_numbers[row]} has {cells[row][:40]!r}"
                heading = self.get_heading(column)
                problem = f"{count:,} of {len(self):,} rows have no usable {heading} ({first})"
                values = parse_numbers([cells[row] for row in np.flatnonzero(faulty).data])
                if count == len(self) or np.isinf(values).sum() > max(3, MAX_UNPARSABLE_FRACTION * len(self)):
                    raise UserFileError(f"{self.source}: {problem}.")
                logger.warning("%s: %s, and are dropped", self.source, problem)
            is_valid &= ~faulty
        return is_valid

    def build_column_error(self, requirement: str) -> UserFileError:
        """Build the error for a missing column. A unit is never guessed: knots could pass for m/s."""
        headings = self.list_unused_headings()[:4]
        causes = (f" The unit or meaning of the column {name!r} is unknown." for name in headings)
        return UserFileError(f"{self.source} needs {requirement}.{''.join(causes)}")
