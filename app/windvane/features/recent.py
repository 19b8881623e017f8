"""Features of the last three days' reports: the current wind, and the recent errors of the first guess."""

import math

import numpy as np

from windvane.domain.records import Floats, Integers
from windvane.features.analogs import (
    OutcomeColumn,
    build_analog_spaces,
    compute_kernel,
    summarize_outcomes,
    tabulate_outcomes,
)
from windvane.features.feature_set import FeatureSet, compute_rose, encode_one_hot
from windvane.features.first_guess import FirstGuess
from windvane.features.gusts import MIN_EXCESS_MS, GustModel, estimate_gust_anomaly
from windvane.features.timeline import SLOTS_PER_HOUR, Flags, normalize
from windvane.features.timeline_stack import TimelineStack

WINDOW_H = 72
_ROUNDING_H = 0.5 / 3600
DECAY_TIMES_H = {"last": 0.1, "1h": 1, "3h": 3, "8h": 8, "24h": 24}
ANALOG_DECAY_TIMES_H = {"same_wind": 10, "same_time": 36}
GUST_DECAY_TIMES_H = {"2h": 2, "12h": 12}


class RecentReports:
    """The `slots` in the `WINDOW_H` before any issue. The arrays are (timeline, issue, slot)."""

    def __init__(self, stack: TimelineStack, now: Floats) -> None:
        """Take the issue times `now` as (issue, 1) fractional slots."""
        self.slots = slots = slice(int(now.min()) - WINDOW_H * SLOTS_PER_HOUR, math.ceil(now.max()) + 1)
        slot_age_h = ((now - np.arange(slots.start, slots.stop)) / SLOTS_PER_HOUR).astype(np.float32)
        age_h: Floats = slot_age_h + stack.report_age_h[:, None, slots]
        has_report = stack.has_report[:, None, slots]
        self.is_known: Flags = (age_h > -_ROUNDING_H) & (slot_age_h <= WINDOW_H) & has_report
        self.age_h = np.where(self.is_known, age_h, np.float32(WINDOW_H + 1))

    def compute_weights(self, decay_time_h: float) -> Floats:
        """Return weights that decay exponentially with a report's age, and are 0 if it is not yet known."""
        weights: Floats = np.where(self.is_known, np.exp(-self.age_h / decay_time_h), 0)
        return weights


def compute_recent_analog_features(
    stack: TimelineStack,
    guess: FirstGuess,
    outcomes: Floats,
    recent: RecentReports,
    hours: Integers,
    hour_index: Integers,
) -> FeatureSet:
    """Return analog features of the recent reports at the (issue, hour) slots `hours[hour_index]`."""
    features, table = FeatureSet(), tabulate_outcomes(stack, outcomes, recent.slots)
    has_gusts = np.sign(recent.is_known @ table[..., [OutcomeColumn.GUSTS]])
    slots = np.append(hours, np.arange(recent.slots.start, recent.slots.stop))
    for name, space in build_analog_spaces(stack, guess, slots, ANALOG_DECAY_TIMES_H).items():
        kernel = compute_kernel(space[..., : len(hours)], space[..., len(hours) :])
        weights = np.sqrt(kernel, out=kernel).take(hour_index, axis=1)
        weights *= recent.compute_weights(ANALOG_DECAY_TIMES_H[name])[:, :, None]
        sums = (weights.reshape(len(table), hour_index.size, -1) @ table).reshape(*weights.shape[:-1], -1)
        features.scalars.update(summarize_outcomes(f"lately_{name}", sums, has_gusts))
        features.roses[f"lately_{name}"] = compute_rose(sums[..., OutcomeColumn.DIRECTIONS :])
    return features


def compute_recent_gust_features(stack: TimelineStack, gusts: GustModel, recent: RecentReports) -> FeatureSet:
    """Return the recent reports' gust anomaly and share of coded gusts, for each decay time."""
    is_coded = stack.gust_excess_ms[:, recent.slots] >= MIN_EXCESS_MS
    columns, scalars = np.array([*gusts.scores[..., recent.slots], is_coded]), {}
    for name, decay_time_h in GUST_DECAY_TIMES_H.items():
        weights = recent.compute_weights(decay_time_h)
        sums = weights @ columns[..., None]
        score_sums, gust_count = sums[:-1], sums[-1]
        scalars[f"gustier_in_{name}"] = 2 * estimate_gust_anomaly(score_sums)
        scalars[f"gust_share_in_{name}"] = 3 * gust_count / (weights.sum(axis=-1, keepdims=True) + 0.5)
    return FeatureSet(scalars=scalars)


def compute_persistence_features(
    stack: TimelineStack, guess: FirstGuess, recent: RecentReports, now: Floats, targets: Integers
) -> FeatureSet:
    """Return exponentially weighted means of the recent reports and of the first guess's errors.

    The weights decay from the newest report, whose age is a separate feature.
    """
    slots, min_age_h = recent.slots, recent.age_h.min(axis=-1, keepdims=True)
    speed_ms, heading, is_paired = (
        stack.speed_ms[:, slots],
        stack.heading[:, slots],
        stack.is_paired[:, slots],
    )
    error_ms = is_paired * (speed_ms - guess.speed_ms[:, slots])
    series = {
        "speed": speed_ms,
        "error": error_ms,
        "absolute_error": np.abs(error_ms),
        "undirected": heading == 0,
        "gust_excess": stack.gust_excess_ms[:, slots],
        "heading": heading,
        "wind_error": is_paired * (speed_ms * heading - guess.wind[:, slots]),
        "rotation": is_paired * heading * normalize(guess.heading[:, slots]).conj(),
    }
    decay_times_h = np.array(list(DECAY_TIMES_H.values()), np.float32)[:, None, None, None]
    stacked = recent.is_known * np.exp(np.maximum((min_age_h - recent.age_h) / decay_times_h, -20))
    totals = stacked.sum(axis=-1, keepdims=True)
    parts = np.stack(list(series.values()), axis=-1).view(np.float32)  # a real product is faster
    means = (stacked @ parts / (totals + np.float32(1e-6))).view(np.complex64)
    weights, counts = (dict(zip(DECAY_TIMES_H, values, strict=True)) for values in (stacked, totals))
    gap_h = np.maximum(min_age_h + (targets - now) / SLOTS_PER_HOUR, 0.5)
    scalars = {
        "report_gap": np.log(gap_h) - 1.5,
        "report_nearness": 3 * np.exp(-gap_h / 2),
        "has_reports": min_age_h <= WINDOW_H + 0.5,
        "last_is_paired": weights["last"] @ is_paired[..., None] > 0.5,
        "reports_in_8h": np.log1p(counts["8h"]) / 2,
    }
    rose = compute_rose(weights["1h"] @ encode_one_hot(stack.direction_class[:, slots]))
    guess_ms, speeds, winds, site = guess.speed_ms[:, targets], {}, {}, {}
    for name, table in zip(DECAY_TIMES_H, means, strict=True):
        mean = dict(zip(series, table.transpose(2, 0, 1)[..., None], strict=True))
        scalars[f"{name}_error_size"] = mean["absolute_error"].real
        scalars[f"{name}_undirected"] = mean["undirected"].real
        scalars[f"{name}_gust_excess"] = mean["gust_excess"].real / 3
        scalars[f"{name}_steadiness"] = np.abs(mean["heading"])
        scalars[f"{name}_as_guessed"] = mean["rotation"].real
        speeds[f"guess_plus_{name}_error"] = np.maximum(guess_ms + mean["error"].real, 0)
        if name in ("last", "1h"):
            speeds[name] = np.where(counts["last"] > 0, mean["speed"].real, guess_ms)
            winds[name], site[name] = 4 * mean["heading"], mean["speed"].real * mean["heading"] / 4
        if name in ("1h", "8h"):
            winds[f"guess_plus_{name}_error"] = guess.wind[:, targets] + mean["wind_error"]
        if name in ("1h", "3h"):
            winds[f"guess_turned_as_in_{name}"] = 4 * mean["rotation"] * normalize(guess.heading[:, targets])
    return FeatureSet(scalars, speeds, winds, {"last_hours": rose[:, :, None]}, site)
