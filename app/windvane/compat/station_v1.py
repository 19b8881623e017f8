"""The inputs and outputs of station bundles that were trained with the first release."""

import numpy as np

from windvane.domain.records import SPEED_LEVELS, Floats, Integers
from windvane.features import analogs
from windvane.features.feature_set import BROAD_BLUR, MEDIUM_BLUR, FeatureSet, compute_rose, rotate_counts
from windvane.features.first_guess import RECENCY_WEIGHTS, FirstGuess
from windvane.features.timeline import PAST, PAST_SLOTS, Winds
from windvane.features.timeline_stack import TimelineStack

V1_OUTPUT_SHAPES = {
    "p_direction": (37,),
    "speed_ms": SPEED_LEVELS.shape,
    "speed_scale_ms": (37,),
    "speed_shape": SPEED_LEVELS.shape,
    "gust_excess_ms": (7,),
}
V1_STRONGEST_MS = 17  # its cards lack `strongest_ms`; it was trained on five airports with mild winds


def compute_v1_analog_features(
    stack: TimelineStack, guess: FirstGuess, outcomes: Floats, hours: Integers
) -> FeatureSet:
    """Return the first release's analog features at the slots `hours`. It did not pool reports by hour."""
    column, table = analogs.OutcomeColumn, analogs.tabulate_outcomes(stack, outcomes, slice(PAST_SLOTS))
    weighted, weights = table * RECENCY_WEIGHTS[:, None], RECENCY_WEIGHTS * stack.is_paired[PAST]
    totals, guess_ms, slots = (
        weighted.sum(axis=1, keepdims=True),
        guess.speed_ms[:, hours],
        np.arange(PAST_SLOTS),
    )
    has_gusts, names = np.sign(totals[..., column.GUSTS]), ("alike", "same_time", "same_wind", "same_guess")
    targets, candidates = (analogs.build_analog_spaces(stack, guess, item, names) for item in (hours, slots))
    kernels = {name: analogs.compute_kernel(targets[name], candidates[name]) for name in names}
    sums = {name: kernel @ weighted for name, kernel in kernels.items()}
    wide_kernel = np.sqrt(kernels["same_guess"])

    def compute_offset_rose(kernel: Floats, reference: Winds) -> Floats:
        offsets = analogs.count_direction_offsets(stack, reference, weights, slots)
        return compute_rose(rotate_counts(kernel @ offsets, reference[:, hours]))

    scalars, speeds, roses = analogs.summarize_outcomes("month", totals, has_gusts), {}, {}
    scalars["month_speed"] = np.sqrt(totals[..., column.SPEED] / (totals[..., column.REPORTS] + 1)) - 1.5
    for name in sums:
        scalars |= analogs.summarize_outcomes(name, sums[name], has_gusts)
        speeds[name] = np.maximum(guess_ms + scalars[f"{name}_error"], 0)
        roses[name] = compute_rose(sums[name][..., column.DIRECTIONS :])
    speeds["rescaled_grid"] = stack.grid_ms[:, hours] * np.exp(scalars["alike_speed_ratio"] / 2)
    kernel = kernels["alike"] + kernels["same_guess"] + wide_kernel / 8
    speeds |= analogs.compute_speed_quantiles(
        kernel @ analogs.count_speed_errors(stack, guess, weights, slots), guess_ms
    )
    by_direction = table[..., [column.SPEED, column.ERROR]].mT @ weighted[..., column.DIRECTIONS :]
    speed_ms, error_ms = np.split(by_direction @ MEDIUM_BLUR, 2, axis=1)
    roses |= {
        "broad": compute_rose(np.sum(list(sums.values()), axis=0)[..., column.DIRECTIONS :], BROAD_BLUR),
        "turn_from_grid": compute_offset_rose(np.sqrt(kernels["alike"]), stack.grid + guess.smooth_grid),
        "turn_from_guess": compute_offset_rose(wide_kernel, guess.heading),
        "month": compute_rose(totals[..., column.DIRECTIONS :]),
        "speed_gain": 3 * error_ms / (speed_ms - error_ms + 10),
    }
    return FeatureSet(scalars=scalars, speeds=speeds, roses=roses)
