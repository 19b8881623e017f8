"""Widens the station model's output where the weather models differ, and mixes it where they disagree.

A mixture is stored in the same form as any other distribution. Its direction probabilities are exact. Given
the direction, its speed is again a two-piece logistic, widened on the side where a component lies.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from windvane.domain.records import SPEED_LEVELS, SPREAD_OFFSET_MS, VARIABLE, Floats, Integers
from windvane.forecast.calibration import scale_speed_spread
from windvane.inference.station import StationOutput, build_station_output, compute_hit_probability

# From the components' semivariance to the square of a logistic scale. Equal variances would give 0.61, with
# which a distant component that has a third of the weight would keep under half of its probability.
SEMIVARIANCE_FACTOR = 1.0
# Beyond these the distribution function is flat, and so has no inverse.
_INNER_LEVELS = SPEED_LEVELS.clip(SPEED_LEVELS[0] + 1e-4, SPEED_LEVELS[-1] - 1e-4)


class Component(NamedTuple):
    """One weather model's own distribution, in the hours in which it departs from the blend."""

    rows: Integers
    weights: Floats
    output: StationOutput


def inflate_spread(output: StationOutput, inflation: Floats) -> StationOutput:
    """Apply the factors of `Blend.inflation`. A Gaussian to the power 1 / f² is f times as wide."""
    speed_factor, direction_factor, peak_factor = inflation.T
    p_direction = output.p_direction.copy()
    p_bins = p_direction[:, :VARIABLE]
    widened = p_bins ** (1 / direction_factor[:, None] ** 2)
    p_bins[:] = widened * (p_bins.sum(axis=1) / (widened.sum(axis=1) + 1e-12))[:, None]
    p_hit = compute_hit_probability(p_direction, output.direction_deg_true)
    output = output._replace(
        p_direction=p_direction,
        p_direction_within_20deg=p_hit,
        speed_by_direction_ms=output.speed_by_direction_ms * peak_factor[:, None],
    )
    return scale_speed_spread(output, speed_factor)


def mix_outputs(blended: StationOutput, components: Sequence[Component]) -> StationOutput:
    """Return `blended` with `components` mixed into their rows. It keeps the weight that they leave."""
    if not components:
        return blended
    rows = np.unique(np.concatenate([component.rows for component in components]))
    stacked = StationOutput(*(values[None, rows].repeat(1 + len(components), axis=0) for values in blended))
    weights = np.zeros((1 + len(components), len(rows)), np.float32)
    for index, component in enumerate(components, 1):
        columns = rows.searchsorted(component.rows)
        weights[index, columns] = component.weights
        for values, component_values in zip(stacked, component.output, strict=True):
            values[index, columns] = component_values
    weights[0] = np.maximum(1 - weights.sum(axis=0), 0)
    output = StationOutput(*(values.copy() for values in blended))
    for values, mixed_values in zip(output, _fit_mixture(stacked, weights), strict=True):
        values[rows] = mixed_values
    return output


def _fit_mixture(stacked: StationOutput, weights: Floats) -> StationOutput:
    """Return the mixture of `stacked`, whose fields have the axes of `weights` first: (component, row)."""
    mass = weights[..., None] * (stacked.p_direction + 1e-9)
    p_gust = stacked.p_gust_by_direction.clip(1e-6, 1 - 1e-6)
    gust_mass, mean_mass = mass * p_gust, mass * (1 - p_gust)
    means_ms = stacked.speed_by_direction_ms
    gusts_ms = means_ms + stacked.gust_lift_ms[..., None]
    mean_ms = (mean_mass * means_ms).sum(axis=0) / mean_mass.sum(axis=0)
    lift_ms = (gust_mass * (gusts_ms - mean_ms)).sum(axis=(0, 2)) / gust_mass.sum(axis=(0, 2))
    lift_ms = np.maximum(lift_ms, stacked.gust_lift_ms.min(axis=0))
    gust_weights = gust_mass.sum(axis=2)
    spreads = (
        *_fit_spreads(mean_mass, means_ms, stacked.spread[..., :2], mean_ms),
        *_fit_spreads(gust_mass, gusts_ms, stacked.spread[..., 2:], mean_ms + lift_ms[:, None]),
    )
    return build_station_output(
        p_direction=mass.sum(axis=0),
        speed_ms=_mix_quantiles(stacked.speed_ms, weights),
        p_gust_by_direction=gust_mass.sum(axis=0) / mass.sum(axis=0),
        speed_by_direction_ms=mean_ms,
        gust_lift_ms=lift_ms,
        coded_excess_ms=(gust_weights * stacked.coded_excess_ms).sum(axis=0) / gust_weights.sum(axis=0),
        spread=np.transpose(spreads),
    )


def _fit_spreads(mass: Floats, medians_ms: Floats, spreads: Floats, median_ms: Floats) -> list[Floats]:
    """Return each row's spreads below and above `median_ms` (row, class), which all its classes share.

    The classes with a strong wind count most, since those are the ones that can exceed a limit.
    """
    base_ms, offsets_ms = median_ms + SPREAD_OFFSET_MS, medians_ms - median_ms
    total = (mass * base_ms**2).sum(axis=(0, 2))
    component_weights = (mass * (medians_ms + SPREAD_OFFSET_MS) ** 2).sum(axis=2)
    within = (component_weights[..., None] * spreads**2).sum(axis=0).T
    between = [(mass * np.maximum(sign * offsets_ms, 0) ** 2).sum(axis=(0, 2)) for sign in (-1, 1)]
    return list(np.sqrt((within + SEMIVARIANCE_FACTOR * np.array(between)) / total))


def _mix_quantiles(quantiles_ms: Floats, weights: Floats) -> Floats:
    """Return the mixture's (row, level) quantiles, with each component linear between its own."""
    knots_ms = np.sort(np.concatenate(quantiles_ms, axis=1), axis=1)
    widths_ms = np.diff(quantiles_ms) + 1e-4
    fractions = ((knots_ms[..., None] - quantiles_ms[:, :, None, :-1]) / widths_ms[:, :, None]).clip(0, 1)
    levels = np.einsum("crk,cr->rk", fractions @ np.diff(SPEED_LEVELS), weights) + SPEED_LEVELS[0]
    mixed_ms = [np.interp(_INNER_LEVELS, *pair) for pair in zip(levels, knots_ms, strict=True)]
    return np.array(mixed_ms, np.float32)
