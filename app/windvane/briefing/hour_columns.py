"""Rounds a forecast's hourly values as they are quoted.

Any number of forecasts are rounded together, since NumPy's overhead per call exceeds its work on one.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, islice, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from windvane.aviation.limits import CLASS_DEG
from windvane.aviation.runways import compute_component_factors
from windvane.aviation.wind_coding import CALM_THRESHOLD_KT, round_to_tenths
from windvane.briefing.state import AirportState
from windvane.domain.airports import Runway
from windvane.domain.records import MEDIAN, P10, P90, VARIABLE, Floats
from windvane.domain.wind import compute_direction, compute_speed, round_direction, to_knots

GridColumns = tuple[list[float], list[int]]
"""A weather model's speeds and directions, by row."""


class HourColumns(NamedTuple):
    scalars: Floats
    """(row, value): the speed's P10 and P90 and the gust's P90 in knots, the speed in m/s, the probabilities
    of a variable wind, of a hit and of a gust, and the true direction, which is 0 for a calm."""
    components: Floats
    """(row, runway end, component of a `RunwayWind`)."""
    grid_winds: list[GridColumns]
    """STF-T's, and then those of `Forecast.weather_models`."""


def compute_hour_columns(states: Sequence[AirportState]) -> Iterator[HourColumns]:
    """Yield the columns of each of `states`, which must not be empty."""
    values = np.concatenate(list(map(_select_values, states)), axis=1)
    speeds_kt = to_knots(values[:5])
    median_ms, _, _, _, _, p_variable, _, _, direction_deg, is_calm = values
    scalars = np.array(
        [
            *round_to_tenths(speeds_kt[2:]),
            _round_decimals(median_ms, 1),
            _round_decimals(p_variable, 3),
            # Rounded down, so that a displayed 0.8 always has its flag, and a displayed 0.5 its coded gust.
            *np.floor(values[6:8] * 1000 + 1e-4) / 1000,
            np.where(is_calm, 0, direction_deg),
        ]
    ).T
    rows = _list_slices([len(state.valid_epoch_h) for state in states])
    components = _compute_runway_components(states, rows, *speeds_kt[:2])
    grid_winds = _iter_grid_winds(states)
    for state, state_rows, state_components in zip(states, rows, components, strict=True):
        model_winds = list(islice(grid_winds, 2 + len(state.forecast.further_models)))
        # A view would keep the arrays of all `states` in memory.
        yield HourColumns(scalars[state_rows].copy(), state_components.copy(), model_winds)


def _select_values(state: AirportState) -> Floats:
    """Return the hourly values that `compute_hour_columns` rounds, as (value, row)."""
    distribution = state.forecast.distribution
    speed_ms = distribution.speed_ms
    speeds_ms = speed_ms[:, MEDIAN], distribution.gust_ms, speed_ms[:, P10], speed_ms[:, P90]
    probabilities = (
        distribution.p_direction[:, VARIABLE],
        distribution.p_direction_within_20deg,
        distribution.p_gust,
    )
    direction = state.winds.direction_deg_true, state.winds.is_calm
    return np.array([*speeds_ms, distribution.gust_p90_ms, *probabilities, *direction], float)


def _list_slices(lengths: list[int]) -> list[slice]:
    """Return the slice of each part in a concatenation of parts with `lengths`."""
    return [slice(start, end) for start, end in pairwise(accumulate(lengths, initial=0))]


@lru_cache(maxsize=2000)
def _compute_class_factors(runways: tuple[Runway, ...]) -> Floats:
    """Return the components of a `RunwayWind` for a unit wind, as (direction class, end, component)."""
    factors = compute_component_factors(CLASS_DEG, [end.heading_deg_true for end in runways])
    return np.stack([factors.head, factors.cross, factors.side, factors.head, factors.cross], axis=-1)


def _compute_runway_components(
    states: Sequence[AirportState], rows: list[slice], mean_kt: Floats, gust_kt: Floats
) -> list[Floats]:
    """Return `HourColumns.components` of each state, whose speeds are at its `rows`."""
    speeds_kt = np.ones((len(mean_kt), 1, 5))
    speeds_kt.T[:2], speeds_kt.T[3:] = mean_kt, np.maximum(gust_kt, mean_kt)
    parts = [
        _compute_class_factors(state.runways).take(state.direction_class, axis=0) * speeds_kt[state_rows]
        for state, state_rows in zip(states, rows, strict=True)
    ]
    rounded = round_to_tenths(np.concatenate(parts, axis=None))
    slices = _list_slices([part.size for part in parts])
    return [rounded[span].reshape(part.shape) for part, span in zip(parts, slices, strict=True)]


def _iter_grid_winds(states: Sequence[AirportState]) -> Iterator[GridColumns]:
    """Yield the items of `HourColumns.grid_winds` of each state in turn."""
    parts = []
    for forecast in (state.forecast for state in states):
        parts += [forecast.stft_uv_ms, forecast.gfs_uv_ms]
        parts += [model.uv_ms for model in forecast.further_models.values()]
    speeds_kt, directions_deg = compute_speed_and_direction(np.concatenate(parts))
    for span in _list_slices(list(map(len, parts))):
        yield speeds_kt[span], directions_deg[span]


def _round_decimals(values: ArrayLike, decimals: int) -> Floats:
    """Round like `np.round`, which is slower, and with no negative zero."""
    scale = 10.0**decimals
    rounded: Floats = np.rint(np.asarray(values, dtype=float) * scale) / scale + 0.0
    return rounded


def round_to_list(values: ArrayLike, decimals: int = 1) -> Any:
    """Round `values` and return nested lists, with no negative zero."""
    return _round_decimals(values, decimals).tolist()


def compute_speed_and_direction(uv_ms: Floats) -> tuple[Any, Any]:
    """Return the quoted speeds in knots and true directions as nested lists. A calm has direction 0."""
    speed_kt = round_to_tenths(to_knots(compute_speed(uv_ms)))
    direction_deg = np.where(speed_kt >= CALM_THRESHOLD_KT, round_direction(compute_direction(uv_ms)), 0)
    return speed_kt.tolist(), direction_deg.astype(int).tolist()
