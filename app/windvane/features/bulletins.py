"""The risk model's features: the TAF's winds and weather in each hour, and the latest report's weather.

A feature is identified by its name on a card, and never changes its meaning.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from operator import attrgetter
from typing import Self

import numpy as np

from windvane.aviation.taf import (
    GroupInForce,
    TafInForce,
    is_prevailing,
    iter_groups_in_force,
    iter_weather_in_force,
)
from windvane.aviation.weather import parse_metar_weather
from windvane.domain.records import Floats, Integers, Report, Taf, Weather
from windvane.features.gusts import SMALL_GUST_REGIONS

# From the hour of issue: the longest validity, its lead, and a last hour that stays empty.
TAF_HOURS = 40
REPORT_DECAY_TIME_H, MAX_REPORT_GAP_H = 2, 6
# A TEMPO group holds for less than half of its period, so it counts as PROB50.
_TEMPO_PCT = 50
_STORM = Weather.THUNDERSTORM | Weather.SQUALL
_REPORT_FLAGS = {"storm": _STORM, "cumulonimbus": Weather.CUMULONIMBUS, "showers": Weather.SHOWERS}
_CONVECTIVE_CODE = re.compile("TS|SQ|FC|CB|SH")


class TafColumn(IntEnum):
    """The TAF's features, which cards name in lower case after "taf_". A heading is 0 for VRB."""

    IN_FORCE = 0
    SPEED_MS = auto()
    PEAK_MS = auto()
    NORTH = auto()
    EAST = auto()
    # Of the strongest TEMPO or PROB wind. A weight is the share of the hour times the group's likelihood.
    TEMPORARY_WEIGHT = auto()
    TEMPORARY_PEAK_MS = auto()
    TEMPORARY_NORTH = auto()
    TEMPORARY_EAST = auto()
    STORM = auto()
    TEMPORARY_STORM = auto()
    CUMULONIMBUS = auto()
    SHOWERS = auto()
    PRECIPITATION = auto()
    # The timing of a TAF is uncertain, so these also cover the hours around.
    NEARBY_STORM = auto()
    NEARBY_PEAK_MS = auto()
    LEAD_H = auto()


FEATURE_NAMES = (
    *(f"taf_{column.name.lower()}" for column in TafColumn),
    *(f"report_{name}" for name in _REPORT_FLAGS),
    "taf_is_detailed",
    "horizon_h",
)


@dataclass(frozen=True, slots=True)
class TafTable:
    """The features of an airport's TAFs, oldest first, after an empty entry for the times before them."""

    issued_epoch_s: Integers
    values: Floats  # (entry, hour from that of its issue, `TafColumn`)

    @classmethod
    def from_tafs(cls, tafs: Iterable[Taf]) -> Self:
        ordered = sorted(tafs, key=attrgetter("issued_at"))
        issued_epoch_s = np.array([0, *(taf.issued_at.timestamp() for taf in ordered)], np.int64)
        return cls(issued_epoch_s, _tabulate_tafs(ordered, issued_epoch_s // 3600))

    def select_newest(self) -> Self:
        """Return the entries that a forecast reads if it is issued after all the TAFs."""
        return type(self)(self.issued_epoch_s[[0, -1]], self.values[[0, -1]])


class Bulletins:
    """One airport's TAFs and METAR weather. Each forecast reads only those up to its issue time."""

    def __init__(
        self, icao: str, tafs: Iterable[Taf] | TafTable = (), reports: Iterable[Report] = ()
    ) -> None:
        # North American TAFs give each change of wind. Others follow ICAO Annex 3, and omit one under 10 kt.
        self._is_detailed = icao.startswith(SMALL_GUST_REGIONS)
        table = tafs if isinstance(tafs, TafTable) else TafTable.from_tafs(tafs)
        # Each array starts with an empty entry, for the issue times before the first bulletin.
        self._taf_epoch_s, self._taf_table = table.issued_epoch_s, table.values
        observed = sorted(reports, key=attrgetter("time", "corrected"))
        self._report_epoch_s = np.array([0, *(report.time.timestamp() for report in observed)], np.int64)
        weather = [_CONVECTIVE_CODE.search(r.raw) and parse_metar_weather(r.raw) for r in observed]
        self._report_weather = np.array([0, *(flags or 0 for flags in weather)])

    def compute_features(self, issued_epoch_s: Integers, valid_epoch_h: Integers) -> tuple[Integers, Floats]:
        """Return the indices of the rows that have a TAF or convective weather, and their `FEATURE_NAMES`."""
        taf = self._taf_epoch_s.searchsorted(issued_epoch_s, "right") - 1
        hour = np.minimum(valid_epoch_h - self._taf_epoch_s[taf] // 3600, TAF_HOURS - 1)
        report = self._report_epoch_s.searchsorted(issued_epoch_s, "right") - 1
        gap_h = valid_epoch_h - self._report_epoch_s[report] / 3600
        weather = self._report_weather[report] * (gap_h <= MAX_REPORT_GAP_H)
        has_flags = weather[:, None] & np.array(list(_REPORT_FLAGS.values())) > 0
        rows = np.flatnonzero((self._taf_table[taf, hour, TafColumn.IN_FORCE] > 0) | has_flags.any(axis=1))
        taf_features = self._taf_table[taf[rows], hour[rows]]
        columns = [
            *(has_flags[rows].T * np.exp(-gap_h[rows] / REPORT_DECAY_TIME_H)),
            taf_features[:, TafColumn.IN_FORCE] * self._is_detailed,
            valid_epoch_h[rows] - issued_epoch_s[rows] / 3600,
        ]
        return rows, np.hstack([taf_features, np.transpose(columns)], dtype=np.float32)


def _tabulate_tafs(tafs: Sequence[Taf], first_h: Integers) -> Floats:
    """Return (1 + TAF, hour from `first_h`, `TafColumn`). Hours that a TAF omits keep the previous one's."""
    table = np.zeros((len(first_h), TAF_HOURS, len(TafColumn)), np.float32)
    if not tafs:
        return table
    # A quiet TAF lowers a probability, so one that may have lost a group counts as none, and ends the older.
    periods = [[] if taf.unreadable else [TafInForce(taf, taf.valid_from, taf.valid_to)] for taf in tafs]
    cells = table.reshape(-1, len(TafColumn))
    _fill_winds(cells, _expand_to_hours(map(iter_groups_in_force, periods), first_h))
    _fill_weather(cells, _expand_to_hours(map(iter_weather_in_force, periods), first_h))

    column, distance_h = TafColumn, np.abs(np.arange(TAF_HOURS)[:, None] - np.arange(TAF_HOURS))
    storm = np.maximum(table[..., column.STORM], table[..., column.TEMPORARY_STORM])
    table[..., column.NEARBY_STORM] = storm @ (np.maximum(5 - distance_h, 0) / 25).astype(np.float32)
    peak_ms = np.maximum(table[..., column.PEAK_MS], table[..., column.TEMPORARY_PEAK_MS])
    shifted = (peak_ms.take(np.arange(TAF_HOURS) + hours, axis=1, mode="clip") for hours in range(-2, 3))
    table[..., column.NEARBY_PEAK_MS] = np.maximum.reduce(list(shifted))
    table[..., column.LEAD_H] = np.arange(TAF_HOURS)
    table *= table[..., [column.IN_FORCE]]

    for index, (taf, elapsed_h) in enumerate(zip(tafs, np.diff(first_h).tolist(), strict=True), start=1):
        if elapsed_h < TAF_HOURS and not (taf.is_cancelled or taf.unreadable):
            hours = table[index, : TAF_HOURS - elapsed_h]
            np.copyto(hours, table[index - 1, elapsed_h:], where=hours[:, [column.IN_FORCE]] == 0)
    return table


def _expand_to_hours(groups_by_taf: Iterable[Iterable[GroupInForce]], first_h: Integers) -> Floats:
    """Return a column for each group and each hour that it overlaps. An hour spans 30 minutes each way.

    The rows are: cell index, weight, whether it is prevailing, speed, direction, gust and weather.
    """
    values = [
        (
            index,
            in_force.start.timestamp(),
            in_force.end.timestamp(),
            (group := in_force.group).probability_pct or _TEMPO_PCT,
            is_prevailing(group),
            group.speed_ms,
            group.direction_deg_true,
            group.gust_ms,
            group.weather,
        )
        for index, groups in enumerate(groups_by_taf, start=1)
        for in_force in groups
    ]
    table = np.array(values, float).reshape(-1, 9).T
    taf, hours = table[0].astype(np.int64), np.arange(TAF_HOURS - 1)
    start_h, end_h = (table[1:3] / 3600 - first_h[taf])[..., None]
    overlap = np.minimum(end_h, hours + 0.5) - np.maximum(start_h, hours - 0.5)
    row, hour = np.nonzero(overlap > 0)
    weight = overlap[row, hour] * np.minimum(table[3, row] / _TEMPO_PCT, 1)
    return np.vstack([taf[row] * TAF_HOURS + hour, weight, table[4:, row]])


def _fill_winds(cells: Floats, entries: Floats) -> None:
    """Write the mean of each cell's prevailing winds, of which BECMG gives two, and its strongest other."""
    index, weight, is_main, speed_ms, direction_deg, gust_ms, _ = entries[:, np.isfinite(entries[3])]
    cell, peak_ms, angle = index.astype(np.int64), np.fmax(speed_ms, gust_ms), np.radians(direction_deg)
    heading = np.nan_to_num([np.cos(angle), np.sin(angle)])
    total, *sums = (
        np.bincount(cell, weight * is_main * values, len(cells))
        for values in (1, speed_ms, peak_ms, *heading)
    )
    cells[:, TafColumn.IN_FORCE] = total > 0
    cells[:, TafColumn.SPEED_MS : TafColumn.EAST + 1] = np.transpose(sums / np.maximum(total, 1e-6))

    order = np.flatnonzero(is_main == 0)
    order = order[np.lexsort((-weight[order], -peak_ms[order]))]
    strongest = order[np.unique(cell[order], return_index=True)[1]]
    temporary = np.array([weight, peak_ms, *heading])[:, strongest]
    cells[cell[strongest], TafColumn.TEMPORARY_WEIGHT : TafColumn.TEMPORARY_EAST + 1] = temporary.T


def _fill_weather(cells: Floats, entries: Floats) -> None:
    """Write, for each kind of weather, the largest weight of the groups that have it."""
    index, weight, is_main, *_, weather = entries
    cell, flags = index.astype(np.int64), weather.astype(np.int64)
    for column, kinds, factor in (
        (TafColumn.STORM, _STORM, is_main),
        (TafColumn.TEMPORARY_STORM, _STORM, 1 - is_main),
        (TafColumn.CUMULONIMBUS, Weather.CUMULONIMBUS, 1),
        (TafColumn.SHOWERS, Weather.SHOWERS, 1),
        (TafColumn.PRECIPITATION, Weather.PRECIPITATION, 1),
    ):
        np.maximum.at(cells[:, column], cell, (weight * factor * (flags & kinds > 0)).astype(np.float32))
