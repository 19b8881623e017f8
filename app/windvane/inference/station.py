"""Runs the station model, and derives the quoted direction and gusts from its output."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from windvane.aviation.exceedance import PeakDistribution
from windvane.aviation.wind_coding import is_hit
from windvane.compat.arrays_v1 import convert_v1_distribution
from windvane.compat.station_v1 import V1_OUTPUT_SHAPES, V1_STRONGEST_MS
from windvane.domain import records
from windvane.domain.records import (
    DIRECTIONS_DEG,
    MEDIAN,
    P90,
    SPEED_LEVELS,
    VARIABLE,
    ConvectiveGusts,
    Distribution,
    Floats,
    Integers,
)
from windvane.domain.wind import MS_PER_KT, to_whole_knots
from windvane.features.timeline import Flags, Timeline
from windvane.inference.bundle import Bundle, Card, Tensor
from windvane.inference.station_inputs import build_stacked_inputs

BATCH_SIZE = 600
# A larger stack is no faster, since it exceeds the CPU cache. The inputs of a row take 4 kB.
MAX_STACK_TIMELINES, MAX_STACK_ROWS = 10, 5000
MAX_HIT_PROBABILITY = 0.995
_LEVEL_NAMES = tuple(f"{level:.0%}" for level in SPEED_LEVELS)
# A card must match these exactly, the units' text included.
OUTPUTS = (
    Tensor(name="p_direction", shape=(VARIABLE + 1,), unit="chance, from 10° to 360°, then variable"),
    Tensor(name="speed_ms", shape=SPEED_LEVELS.shape, columns=_LEVEL_NAMES, unit="m/s"),
    Tensor(name="p_gust_by_direction", shape=(VARIABLE + 1,), unit="chance, as p_direction"),
    Tensor(name="speed_by_direction_ms", shape=(VARIABLE + 1,), unit="m/s, as p_direction"),
    Tensor(name="gust_lift_ms", shape=(), unit="m/s"),
    Tensor(name="coded_excess_ms", shape=(), unit="m/s"),
    Tensor(name="spread", shape=(4,), unit="1"),
)
_HIT_WINDOWS = is_hit(DIRECTIONS_DEG[:, None], DIRECTIONS_DEG).astype(np.float32)
_LOG_ODDS_P90 = float(np.log(9))
_SEARCH_STEPS, _FINE_SEARCH_STEPS = (np.linspace(0, 1, count, dtype=np.float32) for count in (12, 32))
_MIN_QUOTED_CONVECTIVE_P = 0.005  # a smaller one moves the quoted gusts by less than their rounding


class StationOutput(NamedTuple):
    """The fields of a `Distribution` that exist before calibration. It has no quoted gusts."""

    p_direction: Floats
    direction_deg_true: Floats
    p_direction_within_20deg: Floats
    speed_ms: Floats
    p_gust_by_direction: Floats
    speed_by_direction_ms: Floats
    gust_lift_ms: Floats
    coded_excess_ms: Floats
    spread: Floats

    @classmethod
    def from_distribution(cls, distribution: Distribution) -> Self:
        return cls(*(getattr(distribution, name) for name in cls._fields))


class StationRequest(NamedTuple):
    """The hours to predict from one timeline."""

    timeline: Timeline
    issued_epoch_s: Integers
    valid_epoch_h: Integers  # (issue, hour)
    is_needed: Flags  # (issue, hour): the output has a row for each that is set


def is_version_1(card: Card) -> bool:
    """Return whether `card` has the outputs of the first release's station model."""
    return {tensor.name: tensor.shape for tensor in card.outputs} == V1_OUTPUT_SHAPES


def run_station_model(bundle: Bundle, requests: Sequence[StationRequest]) -> list[StationOutput]:
    """Return the output for each of `requests`. Those with the same times of day are computed together."""
    indices_by_slots, outputs = defaultdict(list), dict[int, StationOutput]()
    slots = [
        (r.timeline.get_position(r.issued_epoch_s), r.timeline.get_slot(r.valid_epoch_h * 3600))
        for r in requests
    ]
    for index, (now, targets) in enumerate(slots):
        indices_by_slots[now.tobytes(), targets.tobytes()].append(index)
    for indices in indices_by_slots.values():
        now, targets = slots[indices[0]]
        size = max(min(MAX_STACK_TIMELINES, MAX_STACK_ROWS // targets.size), 1)
        for start in range(0, len(indices), size):
            chunk = indices[start : start + size]
            results = _run_stack(bundle, [requests[index] for index in chunk], now, targets)
            outputs.update(zip(chunk, results, strict=True))
    return [outputs[index] for index in range(len(requests))]


def _run_stack(
    bundle: Bundle, requests: Sequence[StationRequest], now: Floats, targets: Integers
) -> list[StationOutput]:
    """Return the output for each of `requests`, which share the arguments of `build_stacked_inputs`."""
    inputs = build_stacked_inputs(bundle.card.inputs, [item.timeline for item in requests], now, targets)
    is_needed = np.array([item.is_needed.ravel() for item in requests])
    if not is_needed.all():
        inputs = {name: values.compress(is_needed.ravel(), axis=0) for name, values in inputs.items()}
    arrays = bundle.run_in_batches(inputs, BATCH_SIZE)
    if is_version_1(bundle.card):
        quoted = _quote_direction(arrays["p_direction"])
        output = StationOutput.from_distribution(convert_v1_distribution(**arrays, **quoted))
    else:
        output = build_station_output(**arrays)
    ends = np.cumsum([0, *is_needed.sum(axis=1)])
    return [StationOutput(*(values[start:end] for values in output)) for start, end in pairwise(ends)]


def build_station_output(*, speed_ms: Floats, **arrays: Floats) -> StationOutput:
    """Return the arrays of `OUTPUTS` with the quoted direction and median speed."""
    return StationOutput(
        **arrays, **_quote_direction(arrays["p_direction"]), speed_ms=_round_median(speed_ms)
    )


def _quote_direction(p_direction: Floats) -> dict[str, Floats]:
    """Return the centre of the most probable ±20° window, and its probability."""
    best_bins = np.argmax(p_direction[:, :VARIABLE] @ _HIT_WINDOWS, axis=-1)
    direction_deg = DIRECTIONS_DEG[best_bins].astype(np.float32)
    p_hit = compute_hit_probability(p_direction, direction_deg)
    return {"direction_deg_true": direction_deg, "p_direction_within_20deg": p_hit}


def compute_hit_probability(p_direction: Floats, direction_deg: Floats) -> Floats:
    """Return the probability that a report with a direction is within 20° of `direction_deg`."""
    p_bins = p_direction[..., :VARIABLE] + 1e-9
    windows = _HIT_WINDOWS.take(np.searchsorted(DIRECTIONS_DEG, direction_deg), axis=0)
    p_hit: Floats = np.einsum("...d,...d->...", p_bins, windows) / np.einsum("...d->...", p_bins)
    return p_hit.clip(max=MAX_HIT_PROBABILITY)


def build_distribution(
    output: StationOutput, corrections: Floats, convective: ConvectiveGusts | None = None
) -> Distribution:
    """Derive the quoted gusts from `output`, to which `corrections` have already been applied."""
    p_ordinary = output.p_direction
    if convective:
        p_ordinary = p_ordinary * (1 - convective.p_convective_by_direction)
        p_ordinary /= (ordinary_total := p_ordinary.sum(axis=1))[:, None]
    p_gusty, medians_ms = p_ordinary * output.p_gust_by_direction, output.speed_by_direction_ms
    p_gust, (mean_spread, gust_spread) = np.minimum(p_gusty.sum(axis=1), 1), np.hsplit(output.spread, 2)
    mean, mean_p90_ms = _merge_directions(p_ordinary - p_gusty, medians_ms, mean_spread)
    gust, gust_p90_ms = _merge_directions(p_gusty, medians_ms + output.gust_lift_ms[:, None], gust_spread)

    # The mixture's 90th percentile lies between those of its two components.
    grid_ms = mean_p90_ms[:, None] + np.abs(gust_p90_ms - mean_p90_ms)[:, None] * _SEARCH_STEPS
    p_above = mean.compute_probability_above(grid_ms)
    p_above += p_gust[:, None] * (gust.compute_probability_above(grid_ms) - p_above)
    p90_ms, coded_ms = _find_crossing(grid_ms, p_above, 0.1), gust.median_ms.flatten()
    if convective:
        p_convective = np.maximum(1 - ordinary_total, 0)
        p_gust = p_gust * (1 - p_convective)
        if len(rows := np.flatnonzero(p_convective > _MIN_QUOTED_CONVECTIVE_P)):
            tail = PeakDistribution(convective.convective_gust_ms[:, None], convective.convective_spread)
            weights = np.array([1 - p_convective - p_gust, p_gust, p_convective])[:, rows]
            parts = [part.select_hours(rows) for part in (mean, gust, tail)]
            p90_ms[rows], coded_ms[rows] = _find_mixture_peaks(parts, weights)
        p_gust = np.minimum(p_gust + p_convective, 1)

    median_ms = output.speed_ms[:, MEDIAN]
    coded_ms = np.maximum(coded_ms, median_ms + np.maximum(output.coded_excess_ms, MS_PER_KT))
    gust_ms = np.where(p_gust >= 0.5, coded_ms, median_ms)
    p90_ms = np.maximum(p90_ms, np.maximum(gust_ms, output.speed_ms[:, P90]))
    arrays = output._asdict() | (convective or ConvectiveGusts.build_empty(len(p_gust)))._asdict()
    return Distribution(**arrays, p_gust=p_gust, gust_ms=gust_ms, gust_p90_ms=p90_ms, corrections=corrections)


def _find_crossing(grid_ms: Floats, p_above: Floats, level: float) -> Floats:
    """Return where each row of `p_above`, which falls along the even `grid_ms`, reaches `level`."""
    fraction = ((p_above[:, :-1] - level) / (np.abs(np.diff(p_above)) + 1e-7)).clip(0, 1).mean(axis=1)
    speed_ms: Floats = grid_ms[:, 0] + fraction * (grid_ms[:, -1] - grid_ms[:, 0])
    return speed_ms


def _find_mixture_peaks(parts: Sequence[PeakDistribution], weights: Floats) -> tuple[Floats, Floats]:
    """Return the 90th percentile of the peak and the median coded gust. Only the first part has no gust."""
    low_ms = np.minimum.reduce([part.median_ms for part in parts])
    high_ms = np.maximum.reduce([part.compute_upper_quantile(_LOG_ODDS_P90) for part in parts])
    grid_ms = low_ms + (high_ms - low_ms) * _FINE_SEARCH_STEPS
    p_uncoded, *p_coded = (
        weight[:, None] * part.compute_probability_above(grid_ms)
        for weight, part in zip(weights, parts, strict=True)
    )
    p_above = np.sum(p_coded, axis=0)
    p90_ms = _find_crossing(grid_ms, p_uncoded + p_above, 0.1)
    return p90_ms, _find_crossing(grid_ms, p_above / weights[1:].sum(axis=0)[:, None], 0.5)


def is_beyond_training(bundle: Bundle, output: StationOutput) -> Flags:
    """Return, for each row, whether the median speed exceeds nearly all of the training reports."""
    return output.speed_ms[:, MEDIAN] > (bundle.card.strongest_ms or V1_STRONGEST_MS)


def _round_median(speed_ms: Floats) -> Floats:
    """Round the median to whole knots, as reports are, and keep the other quantiles in order."""
    median_ms = (to_whole_knots(speed_ms[:, [MEDIAN]]) * MS_PER_KT).astype(np.float32)
    below, above = speed_ms[:, :MEDIAN], speed_ms[:, MEDIAN + 1 :]
    return np.hstack([np.minimum(below, median_ms), median_ms, np.maximum(above, median_ms)])


def _merge_directions(weights: Floats, medians_ms: Floats, spread: Floats) -> tuple[PeakDistribution, Floats]:
    """Return one distribution with the mean and variance of the mixture over directions, and its p90."""
    weights = weights + 1e-12
    total, weighted = weights.sum(axis=1), weights * medians_ms
    median_ms = weighted.sum(axis=1) / total
    variance = np.maximum(np.einsum("hc,hc->h", weighted, medians_ms) / total - median_ms**2, 0)
    base_ms = median_ms + records.SPREAD_OFFSET_MS
    # A logistic distribution's variance is π²/3 times the square of its scale.
    spread = np.sqrt(spread**2 + (0.304 * variance / base_ms**2)[:, None])
    _, upper_spread = spread.T
    return PeakDistribution(median_ms[:, None], spread), median_ms + _LOG_ODDS_P90 * upper_spread * base_ms
