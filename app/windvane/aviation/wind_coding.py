"""ICAO Annex 3 on winds: rounding and coding, significant changes, and the ±20° hit rule."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import repeat
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from windvane.domain.records import MEDIAN, VARIABLE, Distribution, Floats, Integers
from windvane.domain.wind import MS_PER_KT, compute_angle_diff, round_direction, to_knots, to_whole_knots

TOLERANCE_DEG, TOLERANCE_KT = 20, 5
TARGET_HIT_RATE = 0.8
MIN_DIRECTIONAL_KT = 3


CALM_THRESHOLD_KT = 1
MIN_P_VARIABLE = 0.5
MIN_P_GUST = 0.5
GALE_KT, GALE_GUST_KT = 34, 43
# Conversion from m/s can leave an exact half knot slightly too small.
_EPSILON_KT = 1e-5

DIRECTION_CHANGE_DEG, DIRECTION_CHANGE_MIN_KT = 60, 10
SPEED_CHANGE_KT = 10
GUST_CHANGE_KT, GUST_CHANGE_MIN_KT = 10, 15
# Tolerance for the floating-point difference of two speeds in tenths.
_HALF_TENTH_KT = 0.05


class HourWind(NamedTuple):
    """One hour's rounded wind."""

    speed_kt: float
    gust_kt: float
    """Never less than the speed."""
    direction_deg_true: float | None
    """None for a calm or variable wind."""
    coded: str

    @staticmethod
    @lru_cache(maxsize=10_000)
    def from_report(speed_ms: float, direction_deg: float | None, gust_ms: float | None) -> "HourWind":
        speed_kt, gust_kt = to_whole_knots([speed_ms, max(speed_ms, gust_ms or 0)]).tolist()
        is_directional = has_direction(np.array(speed_ms), np.array(direction_deg, float))
        coded = encode_reported_wind(speed_ms, direction_deg, gust_ms) or ""
        return HourWind(speed_kt, gust_kt, direction_deg if is_directional else None, coded)


@dataclass(frozen=True, slots=True)
class QuotedWinds:
    """Rounded winds by hour. Every rule reads these, so that no response contradicts its own numbers."""

    speed_kt: Floats
    gust_kt: Floats
    is_gusty: NDArray[np.bool_]
    """The gust is coded."""
    direction_deg_true: Floats
    """The most likely direction, even of a calm or variable wind."""
    is_calm: NDArray[np.bool_]
    has_direction: NDArray[np.bool_]
    """Neither calm nor variable."""

    @classmethod
    def from_distribution(cls, distribution: Distribution) -> Self:
        """Derive each hour's rounded median wind and gust, and whether it is gusty, calm or variable."""
        speeds_ms = [distribution.speed_ms[:, MEDIAN], distribution.gust_ms]
        speed_kt, gust_kt = round_to_tenths(to_knots(speeds_ms))
        is_variable = distribution.p_direction[:, VARIABLE] >= MIN_P_VARIABLE
        return cls(
            speed_kt=speed_kt,
            gust_kt=np.maximum(gust_kt, speed_kt),
            is_gusty=distribution.p_gust >= MIN_P_GUST,
            direction_deg_true=round_direction(distribution.direction_deg_true),
            is_calm=speed_kt < CALM_THRESHOLD_KT,
            has_direction=(speed_kt >= MIN_DIRECTIONAL_KT) & ~is_variable,
        )

    @property
    def direction_class(self) -> Integers:
        """Each hour's coded direction, as a column of `Distribution.p_direction`."""
        return np.where(self.has_direction, self.direction_deg_true / 10 - 1, VARIABLE).astype(np.int64)

    def split_by_hour(self) -> list[HourWind]:
        """Return each hour's speed, gust and direction as responses give them, with its METAR wind group."""
        speeds_kt = np.array([self.speed_kt * ~self.is_calm, self.gust_kt * self.is_gusty]) + 0.5
        speed_kt, gust_kt = speeds_kt.astype(int).tolist()
        coded_deg = (self.direction_deg_true * self.has_direction).astype(int).tolist()
        direction_deg = [degrees or None for degrees in coded_deg]
        coded = map(_encode_wind_cached, speed_kt, direction_deg, gust_kt)
        hours = zip(self.speed_kt.tolist(), self.gust_kt.tolist(), direction_deg, coded, strict=True)
        return list(map(tuple.__new__, repeat(HourWind), hours))  # a third of the constructor's time


def round_to_tenths(speed_kt: ArrayLike) -> Floats:
    """Round to one decimal, but never up to a half: 13.48 gives 13.4, which still rounds to 13."""
    speed_kt = np.asarray(speed_kt, dtype=float)
    magnitude_kt = np.abs(speed_kt)
    below_half_kt = np.floor(magnitude_kt + (0.5 + _EPSILON_KT)) + 0.4
    quoted_kt: Floats = (
        np.copysign(np.rint(10 * np.minimum(magnitude_kt, below_half_kt)) / 10, speed_kt) + 0.0
    )
    return quoted_kt


def is_gale(speed_kt: Any, gust_kt: Any) -> Any:
    """Return whether the mean or the gust, rounded to whole knots, reaches gale force. Takes arrays too."""
    return (speed_kt >= GALE_KT - 0.5) | (gust_kt >= GALE_GUST_KT - 0.5)


def encode_reported_wind(
    speed_ms: float | None, direction_deg: float | None, gust_ms: float | None
) -> str | None:
    """Return the wind group of a METAR or TAF group, or None if `speed_ms` is None."""
    if speed_ms is None:
        return None
    speed_kt = float(round_to_tenths(speed_ms / MS_PER_KT))
    return encode_wind(speed_kt, direction_deg, gust_ms and gust_ms / MS_PER_KT)


def encode_wind(speed_kt: float, direction_deg: float | None, gust_kt: float | None = None) -> str:
    """Return a wind group such as `01014G25KT`. `direction_deg` is a multiple of 10, or None for VRB."""
    if speed_kt < CALM_THRESHOLD_KT:
        return "00000KT"
    direction = "VRB" if direction_deg is None else f"{int(direction_deg):03d}"
    gust = f"G{_encode_speed(gust_kt)}" if gust_kt else ""
    return f"{direction}{_encode_speed(speed_kt)}{gust}KT"


_encode_wind_cached = lru_cache(maxsize=20_000)(encode_wind)
_compute_angle_diff_cached = lru_cache(maxsize=2000)(compute_angle_diff)


def _encode_speed(speed_kt: float) -> str:
    """Return a speed as two digits of whole knots, or P99 from 100 kt."""
    rounded_kt = int(speed_kt + 0.5)
    return f"{rounded_kt:02d}" if rounded_kt < 100 else "P99"


def compute_veer_deg(before: HourWind, after: HourWind) -> int | None:
    """Return the change of direction, from -180 to 180, or None if either wind is calm or variable."""
    if before.direction_deg_true is None or after.direction_deg_true is None:
        return None
    return int(_compute_angle_diff_cached(before.direction_deg_true, after.direction_deg_true))


def list_significant_changes(before: HourWind, after: HourWind) -> list[str]:
    """Describe each of ICAO's criteria for a significant change (Appendix 5) that two winds meet."""
    max_speed_kt, speed_change_kt = max(before.speed_kt, after.speed_kt), after.speed_kt - before.speed_kt
    excess_change_kt = after.gust_kt - before.gust_kt - speed_change_kt
    veer_deg = compute_veer_deg(before, after) or 0
    reasons = []
    if max_speed_kt >= DIRECTION_CHANGE_MIN_KT and abs(veer_deg) >= DIRECTION_CHANGE_DEG:
        reasons.append(f"direction changes by {DIRECTION_CHANGE_DEG} degrees or more")
    if abs(speed_change_kt) + _HALF_TENTH_KT >= SPEED_CHANGE_KT:
        reasons.append(f"speed changes by {SPEED_CHANGE_KT} kt or more")
    if max_speed_kt >= GUST_CHANGE_MIN_KT and abs(excess_change_kt) + _HALF_TENTH_KT >= GUST_CHANGE_KT:
        reasons.append(f"gusts change by {GUST_CHANGE_KT} kt or more")
    return reasons


def has_direction(speed_ms: ArrayLike, direction_deg: ArrayLike) -> NDArray[np.bool_]:
    """Return whether a report's direction can be scored: it is not NaN, and the speed is 3 kt or more."""
    mask: NDArray[np.bool_] = (to_whole_knots(speed_ms) >= MIN_DIRECTIONAL_KT) & np.isfinite(direction_deg)
    return mask


def is_hit(forecast_deg: ArrayLike, observed_deg: ArrayLike) -> NDArray[np.bool_]:
    """Return whether the forecast, rounded to 10° as issued, is within 20° of the report (Attachment B)."""
    return np.abs(compute_angle_diff(round_direction(forecast_deg), observed_deg)) <= TOLERANCE_DEG
