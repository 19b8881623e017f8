"""The diurnal cycle, from 30 days of reports alone, which often reach further back than the grid wind."""

import numpy as np

from windvane.domain.records import Floats, Integers
from windvane.features.feature_set import BIN_COUNT, MEDIUM_BLUR, FeatureSet, compute_rose
from windvane.features.first_guess import RECENCY_WEIGHTS, FirstGuess
from windvane.features.timeline import (
    HISTORY_DAYS,
    PAST,
    SLOT_OF_DAY,
    SLOTS_PER_DAY,
    SLOTS_PER_HOUR,
    to_complex,
)
from windvane.features.timeline_stack import (
    TimelineStack,
    multiply_rows,
    sum_by_class,
    sum_by_group_and_class,
)

_PRIOR_COUNT = 6  # the weight of the monthly mean at each time of day, in reports
_PRIOR_MEANS = np.array([1, 3.5, 1.75, 0.2, 0, 0], np.float32)[:, None, None]  # with the weight of one report


def build_time_kernel(centres_h: Floats, width_h: float, max_square: float = np.inf) -> Floats:
    """Return the (slot of the day, centre) Gaussian kernel on the 24-hour circle."""
    distance_h = (np.arange(SLOTS_PER_DAY)[:, None] / SLOTS_PER_HOUR - centres_h + 12) % 24 - 12
    kernel: Floats = np.exp(-0.5 * np.minimum((distance_h / width_h) ** 2, max_square)).astype(np.float32)
    return kernel


_TIME_KERNEL = build_time_kernel(np.arange(SLOTS_PER_DAY) / SLOTS_PER_HOUR, 1.2, max_square=40)


def sum_by_time_of_day(values: Floats) -> Floats:
    """Sum the past slots, which are the last axis, by slot of the day, and smooth over the time of day."""
    sums = values.reshape(*values.shape[:-1], HISTORY_DAYS, SLOTS_PER_DAY).sum(axis=-2)
    return multiply_rows(sums, _TIME_KERNEL.T)


def compute_diurnal_features(
    stack: TimelineStack, guess: FirstGuess, now: Floats, targets: Integers
) -> FeatureSet:
    """Return the typical wind at the times of day of the fractional slots `now` and the slots `targets`."""
    weights = RECENCY_WEIGHTS * stack.has_report[PAST]
    speed_ms, heading, classes = stack.speed_ms[PAST], stack.heading[PAST], stack.direction_class[PAST]
    wind = speed_ms * heading
    columns = np.array(
        [np.ones_like(weights), speed_ms, np.sqrt(speed_ms), classes == BIN_COUNT, wind.real, wind.imag]
    )
    columns *= weights
    totals, sums = columns.sum(axis=-1, keepdims=True), sum_by_time_of_day(columns)
    (total_count, *_), (count, *_) = totals, sums
    monthly = (totals + _PRIOR_MEANS) / (total_count + 1)
    _, monthly_ms, *_ = monthly
    _, mean_ms, mean_root, undirected, north, east = (sums + _PRIOR_COUNT * monthly) / (count + _PRIOR_COUNT)
    mean_wind = to_complex(north, east)
    breeze = mean_wind - mean_wind.mean(axis=1, keepdims=True)
    log_ratio = np.log((mean_ms + 0.3) / (mean_ms.mean(axis=1, keepdims=True) + 0.3))

    counts = sum_by_group_and_class(SLOT_OF_DAY[PAST], classes, weights, BIN_COUNT + 1)[..., :BIN_COUNT]
    bin_counts = counts.sum(axis=1)
    bin_sums_ms = sum_by_class(classes, weights * speed_ms, BIN_COUNT + 1)[:, :BIN_COUNT]
    blurred_ms, blurred_counts = multiply_rows(np.array([bin_sums_ms, bin_counts]), MEDIUM_BLUR)
    bin_mean_ms = (blurred_ms + 3 * monthly_ms) / (blurred_counts + 3)

    valid, issued = targets % SLOTS_PER_DAY, np.rint(now).astype(np.int64) % SLOTS_PER_DAY
    day_grid_ms = sum(guess.smooth_grid_ms[:, targets + h * SLOTS_PER_HOUR] for h in (-12, -6, 0, 4)) / 4
    return FeatureSet(
        scalars={
            "usual_support": (np.log1p(count) / 3)[:, valid],
            "usual_speed": (np.sqrt(monthly_ms) - 1.5)[:, None],
            "usual_spread": (4 * np.sqrt(np.maximum(mean_ms - mean_root**2, 0)) - 2)[:, valid],
            "usual_undirected": 3 * undirected[:, valid],
            "usual_swing": 3 * log_ratio[:, valid],
            "usual_swing_now": 3 * log_ratio[:, issued],
            "usual_breeze": np.abs(breeze)[:, valid],
            "usual_change": np.abs(breeze[:, valid] - breeze[:, issued]),
        },
        speeds={"usual": mean_ms[:, valid], "day_grid_with_swing": day_grid_ms * np.exp(log_ratio)[:, valid]},
        winds={"grid_with_breeze": guess.smooth_grid[:, targets] + breeze[:, valid]},
        roses={
            "usual_at_this_time": compute_rose(_TIME_KERNEL @ counts).take(valid, axis=1),
            "usual": compute_rose(bin_counts)[:, None, None],
            "usual_strength": 2 * np.log((bin_mean_ms + 0.3) / (monthly_ms + 0.3))[:, None, None],
        },
    )
