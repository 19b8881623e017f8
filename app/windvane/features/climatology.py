"""Features from about a year of reports, since 30 days contain few gales and not every wind direction."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from windvane.domain.records import Climatology, Floats, Integers
from windvane.features import climatology_sums, feature_set
from windvane.features.analogs import compress_speeds, compute_kernel, embed_points
from windvane.features.climatology_sums import DECAY_WEIGHTS, TIME_BINS, DirectionColumn, GridWindColumn
from windvane.features.diurnal import build_time_kernel
from windvane.features.feature_set import BIN_COUNT, SHARP_BLUR, FeatureSet, compute_rose, rotate_counts
from windvane.features.first_guess import FirstGuess, FirstGuessRegression
from windvane.features.gusts import EXCESS_WIDTH, GustModel, compute_typical_excess_ms, estimate_gust_anomaly
from windvane.features.timeline import PAST, SLOTS_PER_DAY, Winds
from windvane.features.timeline_stack import TimelineStack, multiply_rows

# A larger difference from the climatology indicates a new anemometer. Seasons alone seldom cause one.
MAX_SPEED_RATIO, MAX_ROTATION_DEG, MIN_PAIR_COUNT = 1.4, 11, 300
_RECENT_WEIGHTS = DECAY_WEIGHTS**16  # a decay time of about twelve days
_TIME_KERNEL = build_time_kernel((np.arange(TIME_BINS) + 0.5) * 24 / TIME_BINS - 0.25, 1.5)
_SPEEDS_MS = np.arange(climatology_sums.SPEED_BINS, dtype=np.float32) + 0.5
_SPEED_KERNEL = np.exp(-0.5 * np.minimum((_SPEEDS_MS[:, None] - _SPEEDS_MS) ** 2 / 1.2**2, 40))
_CELL_SPACES = "alike", "same_time", "same_side"
_GUST_BLUR = feature_set.build_blur_matrix(15) * 4


def compute_climatology_features(
    stack: TimelineStack, guess: FirstGuess, gusts: GustModel, hours: Integers
) -> FeatureSet:
    """Return features at the slots `hours`, from the climatology and the last 30 days together."""
    grid = climatology_sums.build_unscaled_regression(stack)
    sums = climatology_sums.accumulate_climatologies(_select_climatologies(stack, grid), stack, grid, gusts)
    by_direction = np.array([item.by_direction for item in sums])
    gust_sums = by_direction.sum(axis=(1, 2))[:, None, DirectionColumn.GUST_SCORE :]
    gustiness = estimate_gust_anomaly(gust_sums, axis=-1)
    long_guess = grid.predict(np.array([item.normal_equations for item in sums]))
    guess_ms = long_guess.speed_ms[:, hours]
    return (
        _compute_guess_features(stack, guess, long_guess, sums, hours)
        | _compute_cell_features(sums, grid, stack.day_phase, guess_ms, gustiness, hours)
        | _compute_direction_features(by_direction, gustiness, hours)
        | _compute_coding_features(np.array([item.by_speed for item in sums]), gusts, gustiness, guess_ms)
    )


def _count_pairs(climatology: Climatology) -> float:
    """Return the decayed count of the reports that had a grid wind."""
    return float(climatology.by_grid_wind[:, GridWindColumn.REPORTS].sum())


def _select_climatologies(stack: TimelineStack, grid: FirstGuessRegression) -> list[Climatology | None]:
    """Return each timeline's climatology, or None if the airport seems to have a new anemometer.

    It does if the last 30 days are much stronger than, or rotated from, the climatology's prediction.
    Weaker reports may come from a failing anemometer, so they are no reason to discard the climatology.
    """
    selected = [timeline.climatology for timeline in stack.timelines]
    if not (placeholder := next(filter(None, selected), None)):
        return selected
    expected = grid.predict(np.array([(sums or placeholder).normal_equations for sums in selected]))
    for index, sums in enumerate(selected):
        slots = np.flatnonzero(stack.is_paired[index][PAST])
        if sums and min(len(slots), _count_pairs(sums)) >= MIN_PAIR_COUNT:
            speed_ratio = stack.speed_ms[index][slots].sum() / expected.speed_ms[index][slots].sum()
            # An expected heading is short where the direction is unsteady, so a rotation counts less there.
            agreement = np.vdot(expected.heading[index][slots], stack.heading[index][slots]) / len(slots)
            rotation_deg = abs(agreement) * np.angle(agreement, deg=True)
            if speed_ratio > MAX_SPEED_RATIO or abs(rotation_deg) > MAX_ROTATION_DEG:
                selected[index] = None
    return selected


def _compute_guess_features(
    stack: TimelineStack,
    guess: FirstGuess,
    long_guess: FirstGuess,
    climatologies: Sequence[Climatology],
    hours: Integers,
) -> FeatureSet:
    """Return the climatology's first guess, and its recent fit, since an anemometer may have been moved."""
    is_paired, speed_ms, heading = stack.is_paired[PAST], stack.speed_ms[PAST], stack.heading[PAST]
    weights = is_paired * _RECENT_WEIGHTS
    weights /= weights.sum(axis=1, keepdims=True) + 6
    ratio = (np.vecdot(weights, speed_ms) + 0.05) / (np.vecdot(weights, long_guess.speed_ms[PAST]) + 0.05)
    speed_misfit = np.abs(speed_ms - long_guess.speed_ms[PAST]) - np.abs(speed_ms - guess.speed_ms[PAST])
    heading_misfit = np.abs(heading - long_guess.heading[PAST]) - np.abs(heading - guess.heading[PAST])
    pair_count = np.array(list(map(_count_pairs, climatologies)))
    constants = {
        "long_level": 8 * np.log(ratio),
        "long_speed_misfit": 8 * np.vecdot(weights, speed_misfit),
        "long_heading_misfit": 20 * np.vecdot(weights, heading_misfit),
        "long_pairs": np.log1p(pair_count / 100) / 2,
        "long_earlier_share": 3 - 3 * (np.vecdot(DECAY_WEIGHTS, is_paired) + 1) / (pair_count + 1),
    }
    guess_ms = long_guess.speed_ms[:, hours]
    return FeatureSet(
        scalars={name: values[:, None] for name, values in constants.items()},
        speeds={"long_guess": guess_ms, "long_levelled": ratio[:, None] * guess_ms},
        winds={
            "long_guess": long_guess.wind[:, hours],
            "long_guess_heading": 4 * long_guess.heading[:, hours],
        },
    )


def _embed_cells(winds: Winds, times: Winds) -> list[Floats]:
    """Return the embeddings `_CELL_SPACES` of compressed grid winds and phases of the day."""
    speeds = np.abs(winds)
    return [
        embed_points(2.8 * winds, 1.6 * times),
        embed_points(1.3 * winds, 3 * times),
        embed_points(6 * winds / (speeds + 0.5), 0.5 * times, 1.5 * speeds),
    ]


def _sum_similar_cells(climatologies: Sequence[Climatology], wind: Winds, day_phase: Winds) -> Floats:
    """Return (timeline, space, hour, `GridWindColumn`) sums of the cells, weighted by their similarity."""
    column = GridWindColumn
    tables = [item.by_grid_wind[item.by_grid_wind[:, column.REPORTS] > 0] for item in climatologies]
    cells = np.concatenate([table[:, : column.SPEED] for table in tables])
    centres = cells[:, column.GRID_NORTH :] / cells[:, column.REPORTS, None]
    spaces = list(
        zip(
            _embed_cells(compress_speeds(wind), day_phase),
            _embed_cells(*centres.view(np.complex64).T),
            strict=True,
        )
    )
    spans = pairwise(accumulate(map(len, tables), initial=0))
    return np.array(
        [
            [
                compute_kernel(targets[index], candidates[:, start:end]) @ table
                for targets, candidates in spaces
            ]
            for index, (table, (start, end)) in enumerate(zip(tables, spans, strict=True))
        ]
    )


def _compute_cell_features(
    climatologies: Sequence[Climatology],
    grid: FirstGuessRegression,
    day_phase: Winds,
    guess_ms: Floats,
    gustiness: Floats,
    hours: Integers,
) -> FeatureSet:
    """Return analog features with the grid wind cells as analogs, shrunk to `guess_ms` where they are few."""
    column, wind, grid_ms = GridWindColumn, grid.wind.take(hours, axis=1), grid.speed_ms[:, hours]
    sums = _sum_similar_cells(climatologies, wind, day_phase.take(hours, axis=1)).swapaxes(0, 1)
    count, error, speed_ms = sums[..., column.REPORTS], sums[..., column.ERROR], sums[..., column.SPEED]
    variance = np.maximum(sums[..., column.SQUARED_ERROR] - error * error / (count + 1e-3), 0)
    means = {
        "support": np.log1p(count) / 3,
        "spread": 10 * np.sqrt((variance + 0.4) / (count + 3)) - 3.5,
        "undirected": 3 * sums[..., column.UNDIRECTED] / (count + 1),
        "gust_factor": 6 * np.log((sums[..., column.PEAK] + 15) / (speed_ms + 15)),
        "gustier": estimate_gust_anomaly(
            sums[..., column.GUST_SCORE : column.DIRECTIONS], gustiness, axis=-1
        ),
    }
    root = (count * np.sqrt(grid_ms) + error + 3 * np.sqrt(guess_ms)) / (count + 3)
    general_ms, time_ms, _ = np.square(np.maximum(root, 0))
    *_, side_ms = (speed_ms + 3 * guess_ms) / (sums[..., column.GRID_SPEED] + 3 * grid_ms + 1e-3) * grid_ms
    general_sums, time_sums, side_sums = sums
    return FeatureSet(
        scalars={
            f"long_{name}_{key}": means[key][row] for row, name in enumerate(_CELL_SPACES) for key in means
        },
        speeds={"long_alike": general_ms, "long_same_time": time_ms, "long_same_side": side_ms},
        roses={
            "long_alike": compute_rose(general_sums[..., column.DIRECTIONS : column.OFFSETS], SHARP_BLUR),
            "long_same_time": compute_rose(time_sums[..., column.DIRECTIONS : column.OFFSETS]),
            "long_turn": compute_rose(rotate_counts(side_sums[..., column.OFFSETS :], wind), SHARP_BLUR),
        },
    )


def _compute_direction_features(table: Floats, gustiness: Floats, hours: Integers) -> FeatureSet:
    """Return features from each timeline's `by_direction`. Only the exposure needs a grid wind."""
    column, time_kernel = DirectionColumn, _TIME_KERNEL[hours % SLOTS_PER_DAY]
    by_class = table.sum(axis=1).transpose(2, 0, 1).copy()
    count, speed_ms, strong, paired_ms, grid_ms, _, information = by_class.sum(axis=-1, keepdims=True)
    mean_ms, exposure = (speed_ms + 3.5) / (count + 1), (paired_ms + 10) / (grid_ms + 10)
    by_bin = by_class[..., :BIN_COUNT]
    bin_count, bin_ms, _, bin_paired_ms, bin_grid_ms, *_ = multiply_rows(by_bin, feature_set.MEDIUM_BLUR)
    gusts_by_time = time_kernel @ table[..., column.GUST_SCORE :].sum(axis=2)
    counts_by_time = time_kernel @ table[..., :BIN_COUNT, column.REPORTS].copy()
    scalars = {
        "long_reports": np.log1p(count / 100) / 2,
        "long_gustiness": gustiness / 2,
        "long_gust_information": np.log1p(information) / 2,
        "long_strong": np.log((strong + 1) / (count + 10)) / 2 + 1,
        "long_gustier_at_this_time": estimate_gust_anomaly(gusts_by_time, gustiness, axis=-1),
    }
    constants = {
        "long_strong": compute_rose(by_bin[column.STRONG], SHARP_BLUR),
        "long_strength": 2 * np.log((bin_ms + 3 * mean_ms) / (bin_count + 3) / mean_ms),
        "long_exposure": 3 * np.log((bin_paired_ms + 10) / (bin_grid_ms * exposure + 10)),
        "long_gustier": estimate_gust_anomaly(
            multiply_rows(by_bin[column.GUST_SCORE :], _GUST_BLUR), gustiness
        ),
    }
    roses = {"long_at_this_time": compute_rose(counts_by_time, SHARP_BLUR)}
    return FeatureSet(
        scalars=scalars, roses=roses | {name: rose[:, None] for name, rose in constants.items()}
    )


def _compute_coding_features(
    table: Floats, gusts: GustModel, gustiness: Floats, guess_ms: Floats
) -> FeatureSet:
    """Return how the coded gusts in `by_speed` differ from the gust model's, at `guess_ms` and above it."""
    typical_ms = compute_typical_excess_ms(_SPEEDS_MS) * np.exp(gustiness * EXCESS_WIDTH)
    threshold_ms = np.array([rule.get_min_excess_ms(_SPEEDS_MS) for rule in gusts.rules])
    p_coded = 1 / (1 + np.minimum(threshold_ms / typical_ms, 20) ** (1 / EXCESS_WIDTH))
    coded_ms = np.maximum(typical_ms, threshold_ms) + 0.5
    count, coded, excess_ms = table.transpose(2, 0, 1)
    sums = np.array(
        [coded, count - coded, count * p_coded, count * (1 - p_coded), excess_ms, coded * coded_ms]
    )
    coded, uncoded, model_coded, model_uncoded, excess_ms, model_excess_ms = multiply_rows(
        sums, _SPEED_KERNEL
    )
    by_speed = {
        "share": 3 * (coded + p_coded) / (coded + uncoded + 1),
        "odds": np.log((coded + 2) / (model_coded + 2) * (model_uncoded + 2) / (uncoded + 2)),
        "size": 8 * np.log((excess_ms + 20) / (model_excess_ms + 20)),
    }
    speeds_ms = np.array([guess_ms, 1.2 * guess_ms + 1.5])
    position = (speeds_ms - _SPEEDS_MS[0]).clip(0, len(_SPEEDS_MS) - 1)
    lower = np.minimum(np.floor(position), len(_SPEEDS_MS) - 2)
    flat, scalars = lower.astype(np.int64) + len(_SPEEDS_MS) * np.arange(len(table))[:, None], {}
    for name, curve in by_speed.items():
        below, above = curve.take(flat), curve.take(flat + 1)
        scalars[f"long_gust_{name}"], scalars[f"long_gust_{name}_if_stronger"] = below + (
            position - lower
        ) * (above - below)
    return FeatureSet(scalars=scalars)
