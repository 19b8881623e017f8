"""The wind on the low pressure levels above an aerodrome, and the shear between them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from windvane.domain.records import Floats, Integers
from windvane.domain.times import STEP_HOURS
from windvane.domain.wind import METRES_PER_FT, compute_speed, to_knots

ANEMOMETER_FT = 10 / METRES_PER_FT
# In a thinner layer, an error of 1 kt in either wind would appear as strong shear.
MIN_LAYER_DEPTH_FT = 150


@dataclass(frozen=True, slots=True)
class LevelWinds:
    """One cycle of GFS, interpolated to an airport. Unknown values are NaN."""

    cycle_epoch_h: int
    level_hpa: Integers
    """From the ground up."""
    valid_epoch_h: Integers
    levels: Floats
    """(hour, level, 3): u and v in m/s, and the height in metres above the sea."""
    surface: Floats
    """(hour, 3): u and v at 10 m, and the height of GFS's own ground."""

    def __getitem__(self, hours: slice | NDArray[Any]) -> Self:
        levels, surface = self.levels[hours], self.surface[hours]
        return replace(self, valid_epoch_h=self.valid_epoch_h[hours], levels=levels, surface=surface)

    def interpolate_hourly(self) -> Self:
        """Interpolate linearly between steps that are at most 3 h apart. Wider gaps are not filled."""
        steps = self.valid_epoch_h
        hours = np.arange(steps[0], steps[-1] + 1)
        before, after = np.searchsorted(steps, hours, "right") - 1, np.searchsorted(steps, hours)
        gap_h = steps[after] - steps[before]
        weight = (hours - steps[before]) / np.maximum(gap_h, 1)
        levels, surface = (
            (values[before].T * (1 - weight) + values[after].T * weight).T
            for values in (self.levels, self.surface)
        )
        return replace(self, valid_epoch_h=hours, levels=levels, surface=surface)[gap_h <= STEP_HOURS]


@dataclass(frozen=True, slots=True)
class Layers:
    """The levels of each hour in turn, from the ground up, each with the layer under it."""

    level_counts: Integers
    """By hour."""
    level_hpa: Integers
    uv_ms: Floats
    height_m: Floats
    above_aerodrome_ft: Floats
    shear_kt: Floats
    """The magnitude of the vector difference between the winds at the layer's top and bottom."""
    shear_kt_per_1000ft: Floats


def compute_layers(winds: LevelWinds, surface_uv_ms: Floats, elevation_ft: float | None) -> Layers:
    """Compute each layer's shear. Omit levels below the aerodrome or GFS's terrain: they are extrapolated.

    `surface_uv_ms` is (hour, component).
    """
    ground_ft = winds.surface[:, 2:] / METRES_PER_FT
    aerodrome_ft = ground_ft if elevation_ft is None else elevation_ft
    values = winds.levels.astype(float)
    height_ft = values[..., 2] / METRES_PER_FT
    is_valid = np.isfinite(values).all(axis=2) & (height_ft > np.fmax(aerodrome_ft, ground_ft))
    hours, levels = is_valid.nonzero()
    uv_ms, above_ft = values[is_valid, :2], (height_ft - aerodrome_ft)[is_valid]
    is_lowest = np.diff(hours, prepend=-1) > 0
    bottom_uv_ms = np.where(is_lowest[:, None], surface_uv_ms[hours], np.roll(uv_ms, 1, axis=0))
    shear_kt = to_knots(compute_speed(uv_ms - bottom_uv_ms))
    depth_ft = above_ft - np.where(is_lowest, ANEMOMETER_FT, np.roll(above_ft, 1))
    rate = 1000 * shear_kt / np.where(depth_ft >= MIN_LAYER_DEPTH_FT, depth_ft, np.nan)
    return Layers(
        is_valid.sum(axis=1), winds.level_hpa[levels], uv_ms, values[is_valid, 2], above_ft, shear_kt, rate
    )


def compute_standard_pressure_hpa(height_m: ArrayLike) -> Floats:
    """Return the pressure at `height_m` in ICAO's standard atmosphere."""
    pressure_hpa: Floats = 1013.25 * (1 - np.asarray(height_m, dtype=float) / 44_330.8) ** 5.25588
    return pressure_hpa
