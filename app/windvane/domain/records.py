"""The records that the packages exchange. Speeds are in m/s, and directions are from true north."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from enum import IntFlag
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from windvane.domain.times import UtcTime

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

ArrayRecord = TypeVar("ArrayRecord", bound="DataclassInstance")
Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.int64]

DIRECTIONS_DEG = np.arange(10, 361, 10)
VARIABLE = len(DIRECTIONS_DEG)
"""The class after the 36 directions: the report is VRB or calm, or under 3 kt."""
SPEED_LEVELS = np.array([0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97, 0.99])
P10, MEDIAN, P90 = (SPEED_LEVELS.tolist().index(level) for level in (0.1, 0.5, 0.9))
SPREAD_OFFSET_MS = 2
CORRECTIONS = ("band", "gust_odds", "strong_mean", "gust_size", "convective_odds")


@dataclass(frozen=True, slots=True)
class Report:
    """The wind of one METAR or SPECI."""

    icao: str
    time: datetime
    speed_ms: float | None
    """None when the wind is missing, and 0 when it is calm."""
    direction_deg_true: float | None
    """None when the wind is calm, variable or missing."""
    gust_ms: float | None
    raw: str = ""
    corrected: bool = False
    """A correction (COR) takes precedence over any other report of the same time."""

    @property
    def rank(self) -> tuple[bool, str, bool]:
        """The precedence among reports of the same time: NIL is lowest, and CCB supersedes CCA."""
        has_wind = self.speed_ms is not None
        letter = re.search(r" CC([A-Z]) ", self.raw[:40]) if self.corrected else None
        correction = letter[1] if letter else "A" * self.corrected
        return has_wind or " NIL" not in self.raw[:40], correction, has_wind


@dataclass(frozen=True, slots=True)
class ReportSeries:
    """One airport's reports that give a speed: oldest first, one for each time, NaN for None."""

    epoch_s: Integers
    speed_ms: Floats
    direction_deg_true: Floats
    gust_ms: Floats

    @classmethod
    def from_rows(cls, rows: Iterable[Iterable[float | None]]) -> Self:
        """Build a series from rows of (epoch_s, speed_ms, direction_deg_true, gust_ms)."""
        values = np.fromiter(chain.from_iterable(rows), float)
        epoch_s, speed, direction, gust = values.reshape(-1, 4).T.copy()
        return cls(epoch_s.astype(np.int64), speed, direction, gust)

    @classmethod
    def from_reports(cls, reports: Iterable[Report]) -> Self:
        """Build a series with the highest-ranked report of each time. On a tie, the last one wins."""
        ranked = sorted(reports, key=lambda report: (report.time, report.rank))
        return cls.from_rows(
            (report.time.timestamp(), report.speed_ms, report.direction_deg_true, report.gust_ms)
            for report in {report.time: report for report in ranked}.values()
            if report.speed_ms is not None
        )

    def __len__(self) -> int:
        return len(self.epoch_s)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        return type(self)(*(getattr(self, name)[rows] for name in self.__slots__))


class Weather(IntFlag):
    """The weather of a report or a TAF group that bears on the wind or the runway. The values are stored."""

    NONE = 0
    THUNDERSTORM = 1
    """At the airport or in its vicinity, like `SHOWERS`."""
    SQUALL = 2
    """Or a funnel cloud."""
    SHOWERS = 4
    CUMULONIMBUS = 8
    PRECIPITATION = 16
    """Of any kind, at the airport."""
    SNOW_OR_ICE = 32
    """Snow, ice pellets, hail or freezing precipitation."""


@dataclass(frozen=True, slots=True)
class TafGroup:
    change: str | None
    """FM, BECMG, TEMPO or PROB; None for the opening group."""
    probability_pct: int | None
    start: UtcTime
    end: UtcTime
    becoming_until: UtcTime | None
    speed_ms: float | None
    """None if the group has no wind."""
    direction_deg_true: float | None
    gust_ms: float | None
    weather: Weather = Weather.NONE
    """For BECMG, it includes the earlier weather that the group does not change."""


@dataclass(frozen=True, slots=True)
class Taf:
    icao: str
    issued_at: UtcTime
    valid_from: UtcTime
    valid_to: UtcTime
    raw: str
    groups: tuple[TafGroup, ...] = field(hash=False)
    withdrawn: bool = False
    """CNL or NIL: it has no forecast."""
    unreadable: tuple[str, ...] = ()
    """The parts of `raw` whose wind or times could not be parsed with certainty."""
    is_cancelled: bool = False
    """CNL, which ends the earlier TAFs. NIL does not."""


@dataclass(frozen=True, slots=True)
class GridWinds:
    """The 10 m wind at one airport's four points, sorted by cycle and then by valid time.

    Rows are a model's 3-hourly steps, or STF-T's hourly output. A source without cycles counts as one cycle.
    """

    cycle_epoch_h: Integers
    valid_epoch_h: Integers
    uv_ms: Floats
    """(row, point, component)."""

    def __len__(self) -> int:
        return len(self.valid_epoch_h)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        if isinstance(rows, slice):
            return type(self)(self.cycle_epoch_h[rows], self.valid_epoch_h[rows], self.uv_ms[rows])
        indices = np.arange(len(self))[rows]  # `take` copies rows several times faster than indexing
        return type(self)(
            self.cycle_epoch_h[indices], self.valid_epoch_h[indices], self.uv_ms.take(indices, 0)
        )


@dataclass(frozen=True, slots=True)
class Climatology:
    """Fixed-size sums over an airport's reports before `until_epoch_h`. See `features.climatology_sums`."""

    until_epoch_h: int
    by_grid_wind: Floats
    by_direction: Floats
    by_speed: Floats
    normal_equations: Floats


class ConvectiveGusts(NamedTuple):
    """The fields of a `Distribution` that give its heavy tail, for storms and for a TAF's strong winds."""

    p_convective_by_direction: Floats
    convective_gust_ms: Floats
    convective_spread: Floats

    @classmethod
    def build_empty(cls, hour_count: int) -> Self:
        return cls(*(np.zeros((hour_count, *shape), np.float32) for shape in ((VARIABLE + 1,), (), (2,))))


@dataclass(frozen=True, slots=True)
class Distribution:
    """The predicted distribution of a METAR's wind. The first axis of every field is the hour."""

    p_direction: Floats
    """(hour, 37): the probabilities of `DIRECTIONS_DEG` and of `VARIABLE`, which sum to 1."""
    direction_deg_true: Floats
    """The centre of the most probable ±20° window."""
    p_direction_within_20deg: Floats
    """The calibrated probability of a hit, given a report that can be scored."""
    speed_ms: Floats
    """(hour, `SPEED_LEVELS`): quantiles of the mean speed, whatever the direction."""
    p_gust: Floats
    """The probability that the report codes a gust."""
    gust_ms: Floats
    """The quoted gust: the median coded gust where `p_gust` is 0.5 or more, and else the median mean."""
    gust_p90_ms: Floats
    """The 90th percentile of the reported peak, which is the gust or else the mean."""

    # Given the direction, the peak is the mean of a report with no gust, or the gust of one with.
    # `aviation.exceedance` reads these.
    p_gust_by_direction: Floats
    """(hour, 37)."""
    speed_by_direction_ms: Floats
    """(hour, 37): the median of a report with no gust."""
    gust_lift_ms: Floats
    """The median coded gust minus `speed_by_direction_ms`."""
    coded_excess_ms: Floats
    """The typical excess of a coded gust over the mean speed of the same report."""
    spread: Floats
    """(hour, 4): logistic scales below and above the median, without a gust and then with one.

    Each is a fraction of its median plus `SPREAD_OFFSET_MS`.
    """
    p_convective_by_direction: Floats
    """(hour, 37): that the report is a convective gust. The five fields above describe the other reports."""
    convective_gust_ms: Floats
    """The median convective gust, from any direction."""
    convective_spread: Floats
    """(hour, 2), like `spread`."""
    corrections: Floats
    """(hour, `CORRECTIONS`): the corrections that `forecast.calibration` applied."""

    @property
    def p_convective(self) -> Floats:
        probability: Floats = np.einsum("hc,hc->h", self.p_direction, self.p_convective_by_direction)
        return probability

    def __getitem__(self, hours: slice | NDArray[Any]) -> Self:
        return type(self)(*(getattr(self, name)[hours] for name in self.__slots__))


class ModelForecast(NamedTuple):
    """One weather model's part in a forecast."""

    cycle: datetime
    weight: float | None
    """Its share of the blend in an hour that every model reaches. None if a release did not store it."""
    uv_ms: Floats
    """(hour, component): its wind at the airport, interpolated linearly. NaN where it does not reach."""


@dataclass(frozen=True, slots=True)
class Forecast:
    """One airport's forecast, as issued."""

    icao: str
    issued_at: datetime
    cycle: datetime
    basis: Literal["local", "generic"]
    models: Mapping[str, str]
    """The name of the bundle that ran each stage, `stft` and `station`."""
    valid_epoch_h: Integers
    gfs_uv_ms: Floats
    """(hour, component): GFS at the airport, interpolated linearly."""
    stft_uv_ms: Floats
    distribution: Distribution
    last_report_at: datetime | None
    """The time of the newest usable report."""
    persistence_speed_ms: float | None
    """The newest usable speed and direction of the last 3 h: the baseline that verification shows."""
    persistence_direction_deg_true: float | None
    reporting_hours: frozenset[int]
    """The UTC hours at whose start this airport normally has a recent report."""
    further_models: Mapping[str, ModelForecast] = field(default_factory=dict)
    """The weather models that were blended with GFS, by name."""
    is_mixed: NDArray[np.bool_] | None = None
    """By hour: the weather models disagree, so the distribution is a mixture. None with GFS alone."""
    is_beyond_training: NDArray[np.bool_] | None = None
    """By hour: the wind is stronger than those that the station model was trained on."""
    window_weights: Floats | None = None
    outlook_weights: Floats | None = None
    """The bundle's weights for `aviation.windows`. None if it is from a release that stored none."""

    @property
    def weather_models(self) -> dict[str, ModelForecast]:
        """Every weather model that was used, by name. GFS is first, and has the rest of the weight."""
        weights = [model.weight for model in self.further_models.values()]
        weight = None if None in weights else max(1.0 - sum(filter(None, weights)), 0)
        return {"gfs": ModelForecast(self.cycle, weight, self.gfs_uv_ms), **self.further_models}


DailySums = dict[str, Floats]
"""One airport's sums over one day, by name. Each array is by horizon, from 1 h. A missing name is zero."""


def concatenate_records(records: Sequence[ArrayRecord]) -> ArrayRecord:
    """Concatenate dataclasses of arrays, field by field."""
    names = [array_field.name for array_field in fields(records[0])]
    return type(records[0])(
        *(np.concatenate([getattr(record, name) for record in records]) for name in names)
    )
