"""Analog features: kernel-weighted statistics of the last 30 days' reports under a similar grid wind."""

from collections.abc import Iterable
from enum import IntEnum, auto

import numpy as np

from windvane.domain.records import VARIABLE, Floats, Integers
from windvane.features import feature_set
from windvane.features.feature_set import BIN_COUNT, FeatureSet, compute_rose, encode_one_hot, rotate_counts
from windvane.features.first_guess import RECENCY_WEIGHTS, FirstGuess
from windvane.features.gusts import ICAO_RULE, GustModel, estimate_gust_anomaly
from windvane.features.timeline import PAST, PAST_SLOTS, SLOTS_PER_HOUR, Winds, get_direction_class, normalize
from windvane.features.timeline_stack import (
    TimelineStack,
    multiply_rows,
    sum_by_class,
    sum_by_group_and_class,
)

TYPICAL_EXCESS_SHARE = 0.42  # a gust's excess as a share of the mean, over open land
QUANTILE_LEVELS = {"low": 0.1, "median": 0.5, "high": 0.9}
# Errors are differences of square roots of speeds, whose spread is similar in light and strong wind.
_ERROR_STEP = 0.2
_ERROR_EDGES = np.arange(-1.6, 1.61, _ERROR_STEP, dtype=np.float32)
_PRIOR_CDF, _PRIOR_COUNT = 1 / (1 + np.exp(-_ERROR_EDGES / 0.2)), 4
_HOUR_OF_SLOT = np.arange(PAST_SLOTS) // SLOTS_PER_HOUR
_HOURLY_SPACES = "alike", "same_time", "same_guess"


class OutcomeColumn(IntEnum):
    """The columns of `tabulate_outcomes`, whose weighted sums give every analog statistic."""

    REPORTS = 0
    SPEED = auto()
    GRID_SPEED = auto()
    ERROR = auto()
    ABSOLUTE_ERROR = auto()
    UNDIRECTED = auto()
    ALONG_GRID = auto()
    ALONG_GUESS = auto()
    GUSTS = auto()
    EXPECTED_GUSTS = auto()
    DIRECTIONS = auto()  # the first of 36


def compute_outcomes(stack: TimelineStack, guess: FirstGuess) -> Floats:
    """Return (`OutcomeColumn`, timeline, slot) values without the directions; 0 if a slot is not paired."""
    error_ms = stack.speed_ms - guess.speed_ms
    # A smooth step that approximates a log-normal excess.
    square = np.square(TYPICAL_EXCESS_SHARE * stack.speed_ms / ICAO_RULE.excess_ms)
    gust_odds = square * square * square
    columns = [
        np.ones_like(error_ms),
        stack.speed_ms,
        stack.grid_ms,
        error_ms,
        np.abs(error_ms),
        stack.direction_class == VARIABLE,
        _compute_alignment(stack.heading, stack.grid),
        _compute_alignment(stack.heading, guess.heading),
        stack.gust_excess_ms >= ICAO_RULE.excess_ms,
        gust_odds / (1 + gust_odds),
    ]
    outcomes = np.array(columns)
    outcomes *= stack.is_paired.astype(np.float32)
    return outcomes


def tabulate_outcomes(stack: TimelineStack, outcomes: Floats, slots: slice) -> Floats:
    """Return (timeline, slot, `OutcomeColumn`): `outcomes` at `slots`, and the one-hot directions."""
    classes = np.where(stack.is_paired[:, slots], stack.direction_class[:, slots], VARIABLE)
    return np.concatenate([outcomes[..., slots].transpose(1, 2, 0), encode_one_hot(classes)], axis=-1)


def _compute_alignment(heading: Winds, reference: Winds) -> Floats:
    """Return 1 where the directions agree, falling to near 0 at 45° apart."""
    return np.square(np.square(np.square(np.maximum((heading * normalize(reference).conj()).real, 0))))


def summarize_outcomes(prefix: str, sums: Floats, has_gusts: Floats) -> dict[str, Floats]:
    """Return named means from weighted sums of outcomes, shrunk toward 0 where there are few reports.

    `has_gusts` is 0 for a history with no coded gust, which gives no information on gustiness.
    """
    column = OutcomeColumn
    sums = np.moveaxis(sums[..., : column.DIRECTIONS], -1, 0).copy()
    count = sums[column.REPORTS]
    means = sums / (count + 1)
    directed_count = count - sums[column.UNDIRECTED] + 1
    speed_ratio = (sums[column.SPEED] + 3) / (sums[column.GRID_SPEED] + 3)
    gust_ratio = (sums[column.GUSTS] + 0.5) / (sums[column.EXPECTED_GUSTS] + 0.5)
    return {
        f"{prefix}_support": np.log1p(count) / 3,
        f"{prefix}_speed_ratio": np.log(speed_ratio) * 2,
        f"{prefix}_error": means[column.ERROR],
        f"{prefix}_error_size": means[column.ABSOLUTE_ERROR],
        f"{prefix}_undirected": means[column.UNDIRECTED] * 3,
        f"{prefix}_along_grid": 4 * (sums[column.ALONG_GRID] + 0.5) / directed_count - 2,
        f"{prefix}_along_guess": 4 * (sums[column.ALONG_GUESS] + 0.5) / directed_count - 2,
        f"{prefix}_gustiness": has_gusts * np.log(gust_ratio),
    }


def count_direction_offsets(
    stack: TimelineStack, reference: Winds, weights: Floats, groups: Integers
) -> Floats:
    """Return (timeline, group, bin) sums of the past slots' `weights`, by the offset from `reference`."""
    classes = get_direction_class(stack.heading[PAST] * normalize(reference[PAST]).conj())
    return sum_by_group_and_class(groups, classes, weights, BIN_COUNT + 1)[..., :BIN_COUNT]


def count_speed_errors(stack: TimelineStack, guess: FirstGuess, weights: Floats, groups: Integers) -> Floats:
    """Return (timeline, group, bin) sums of the past slots' `weights`, by the error of the speed.

    A bin ends at each of `_ERROR_EDGES`, and the last one has no end. A report is shared between two bins.
    """
    error, last = np.sqrt(stack.speed_ms[PAST]) - np.sqrt(guess.speed_ms[PAST]), len(_ERROR_EDGES)
    position = ((error - _ERROR_EDGES[0]) / _ERROR_STEP + 0.5).clip(0, last)
    lower = np.minimum(np.floor(position), last - 1)
    bins, upper_weights = lower.astype(np.int64), weights * (position - lower)
    return sum_by_group_and_class(
        np.tile(groups, 2),
        np.hstack([bins, bins + 1]),
        np.hstack([weights - upper_weights, upper_weights]),
        last + 1,
    )


def compute_speed_quantiles(error_counts: Floats, guess_ms: Floats) -> dict[str, Floats]:
    """Return speed quantiles by hour from weighted sums of `count_speed_errors`. They capture bimodality."""
    counts = error_counts.cumsum(axis=-1)
    cdf = (counts[..., :-1] + _PRIOR_COUNT * _PRIOR_CDF) / (counts[..., -1:] + _PRIOR_COUNT)
    levels = np.array(list(QUANTILE_LEVELS.values()), np.float32)[:, None, None, None]
    steps = np.einsum("...e->...", ((levels - cdf[..., :-1]) / (np.abs(np.diff(cdf)) + 1e-7)).clip(0, 1))
    quantiles_ms = np.maximum(np.sqrt(guess_ms) + _ERROR_EDGES[0] + _ERROR_STEP * steps, 0) ** 2
    return dict(zip(QUANTILE_LEVELS, quantiles_ms, strict=True))


def build_analog_spaces(
    stack: TimelineStack, guess: FirstGuess, slots: Integers, names: Iterable[str]
) -> dict[str, Floats]:
    """Return the embeddings `names` of `slots`, in which a distance of 1 is the kernel's width."""
    day, heading = stack.day_phase.take(slots, axis=1), guess.heading.take(slots, axis=1)
    grid, smooth, wind = (
        compress_speeds(winds.take(slots, axis=1)) for winds in (stack.grid, guess.smooth_grid, guess.wind)
    )
    root = np.sqrt(guess.speed_ms.take(slots, axis=1))
    spaces: dict[str, list[tuple[float, Winds | Floats]]] = {
        "alike": [(1.7, grid), (2, smooth), (1.8, day)],
        "same_time": [(1, grid), (1, smooth), (3.5, day)],
        "same_wind": [(2.8, grid), (2.8, smooth), (0.6, day)],
        "same_guess": [(2.2, wind), (3.8, heading), (0.9, day), (3, root)],
    }
    return {name: embed_points(*(scale * plane for scale, plane in spaces[name])) for name in names}


def compress_speeds(winds: Winds) -> Winds:
    """Scale speeds to about their square root, so that 1 m/s matters more in light wind than in a gale."""
    compressed: Winds = winds * (1 / np.sqrt(np.abs(winds) + 1))
    return compressed


def embed_points(*planes: Winds | Floats) -> Floats:
    """Return the points of `planes` for `compute_kernel`, with a new axis before the last.

    That axis has 1, minus half the squared norm, and then the real and the imaginary parts.
    """
    parts = [*(plane.real for plane in planes), *(plane.imag for plane in planes if plane.dtype.kind == "c")]
    points = np.ones((2 + len(parts), *parts[0].shape), np.float32)
    points[2:] = parts
    points[1] = -0.5 * np.square(points[2:]).sum(axis=0)
    return points.swapaxes(0, -2)


def compute_kernel(targets: Floats, candidates: Floats) -> Floats:
    """Return the (target, candidate) Gaussian kernel between two results of `embed_points`."""
    # With its first two rows swapped, one product gives the three terms of minus half the squared distance.
    exponent = np.concatenate([targets[..., 1::-1, :], targets[..., 2:, :]], axis=-2).mT @ candidates
    # Subnormal numbers would slow every later product. NumPy clips faster with two bounds than with one.
    kernel: Floats = np.exp(exponent.clip(-20, 1, out=exponent), out=exponent)
    return kernel


def compute_analog_features(
    stack: TimelineStack, guess: FirstGuess, outcomes: Floats, gusts: GustModel, hours: Integers
) -> FeatureSet:
    """Return analog features at the slots `hours`. An hour's two reports are pooled, to halve the work."""
    column, classes = OutcomeColumn, stack.direction_class[PAST]
    weights = RECENCY_WEIGHTS * stack.is_paired[PAST]
    weighted = np.concatenate([outcomes[PAST], gusts.scores[PAST]])
    weighted *= weights
    by_hour = (weighted[..., ::2] + weighted[..., 1::2]).transpose(1, 2, 0)
    # The gust scores follow the directions, and overwrite the count of variable winds.
    table = sum_by_group_and_class(
        _HOUR_OF_SLOT, column.DIRECTIONS + classes, weights, len(weighted) + BIN_COUNT
    )
    table[..., : column.DIRECTIONS], table[..., -2:] = np.split(by_hour, [column.DIRECTIONS], axis=-1)
    errors = count_speed_errors(stack, guess, weights, _HOUR_OF_SLOT)
    offsets = count_direction_offsets(stack, guess.heading, weights, _HOUR_OF_SLOT)
    slots = np.append(hours, np.arange(0, PAST_SLOTS, SLOTS_PER_HOUR))
    spaces = zip(*build_analog_spaces(stack, guess, slots, _HOURLY_SPACES).values(), strict=True)
    sums, error_counts, offset_counts = map(
        np.array, zip(*map(_sum_analogs, spaces, table, errors, offsets), strict=True)
    )

    totals = weighted.sum(axis=-1).T[:, None]
    has_gusts = np.sign(totals[..., column.GUSTS])
    means = summarize_outcomes("", sums, has_gusts[:, None])
    means["_gustier"] = estimate_gust_anomaly(sums[..., -2:], axis=-1)
    scalars = {
        f"{name}{key}": means[key][:, index] for index, name in enumerate(_HOURLY_SPACES) for key in means
    }
    scalars |= summarize_outcomes("month", totals, has_gusts)
    guess_ms = guess.speed_ms[:, hours]
    speeds = {name: np.maximum(guess_ms + scalars[f"{name}_error"], 0) for name in _HOURLY_SPACES}
    speeds["rescaled_grid"] = stack.grid_ms[:, hours] * np.exp(scalars["alike_speed_ratio"] / 2)
    speeds |= compute_speed_quantiles(error_counts, guess_ms)

    counts = sums[..., column.DIRECTIONS : -2]
    roses = dict(zip(_HOURLY_SPACES, compute_rose(counts).swapaxes(0, 1), strict=True))
    roses["turn"] = compute_rose(rotate_counts(offset_counts, guess.heading[:, hours]))
    roses["broad"] = compute_rose(counts.sum(axis=1), feature_set.BROAD_BLUR)
    # Wind that is channelled along a valley is stronger than wind across it.
    by_direction = sum_by_class(classes, weighted[[column.SPEED, column.ERROR]], BIN_COUNT + 1)
    speed_ms, error_ms = multiply_rows(by_direction[..., :BIN_COUNT], feature_set.MEDIUM_BLUR)
    roses["speed_gain"] = (3 * error_ms / (np.abs(speed_ms - error_ms) + 10))[:, None]
    return FeatureSet(
        scalars={f"hourly_{name}": values for name, values in scalars.items()},
        speeds={f"hourly_{name}": values for name, values in speeds.items()},
        roses={f"hourly_{name}": values for name, values in roses.items()},
    )


def _sum_analogs(
    spaces: Iterable[Floats], table: Floats, errors: Floats, offsets: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return one timeline's kernel-weighted sums over the past hours. A stack's would exceed the CPU cache.

    The points of each of `_HOURLY_SPACES` are the target hours, followed by the past ones.
    """
    first = np.flatnonzero(table[:, OutcomeColumn.REPORTS]).min(initial=len(table) - 1)
    kernels = [compute_kernel(space[:, : -len(table)], space[:, first - len(table) :]) for space in spaces]
    sums = np.array([kernel @ table[first:] for kernel in kernels])
    kernel, _, guess_kernel = kernels
    kernel += guess_kernel
    wide_kernel = np.sqrt(guess_kernel, out=guess_kernel)
    kernel += wide_kernel / 8
    return sums, kernel @ errors[first:], wide_kernel @ offsets[first:]
