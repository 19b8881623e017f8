"""Training cases for the station model: the service's features, with the verifying report.

A case is a row of float16 values, and a shard is a file of one station's cases in random order.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from windvane.aviation.wind_coding import has_direction
from windvane.domain.airports import Airport
from windvane.domain.records import Floats, GridWinds, Integers, ReportSeries
from windvane.domain.times import ISSUED_HOURS
from windvane.domain.wind import MS_PER_KT, compute_speed, compute_vector
from windvane.features.feature_set import BIN_COUNT
from windvane.features.gusts import MIN_EXCESS_MS
from windvane.features.timeline import build_timeline, get_direction_bin, get_history_start_h
from windvane.forecast.climatology import MAX_HISTORY_DAYS, update_climatology
from windvane.forecast.matching import find_nearest_reports
from windvane.inference.bundle import Tensor
from windvane.inference.station_inputs import build_station_inputs, describe_capped_tensors, get_valid_hours
from windvane_training.datasets import augmentation

INPUTS = describe_capped_tensors()
"""Every current feature: the inputs of a new generic model. Tuning uses those on its bundle's card."""
_LABELS = ("is_imitated", "true_speed_ms", "true_class", "true_gust_excess_ms", "true_gust_known")

BLOCK_H = 12
ON_THE_HOUR_FRACTION = 0.4
HOURS_PER_ISSUE = 12
# The first hours change fastest with the horizon, and matter most.
_HORIZON_WEIGHTS = 1 / (np.arange(ISSUED_HOURS) + 2)

MIN_GALE_MS, MAX_GALE_MS = 10, 60
_GALE_SUFFIX = ".gales.npy"


@dataclass(frozen=True)
class StationRecord:
    airport: Airport
    tracks: Sequence[GridWinds]
    """Variants of the same hours. Each block draws one."""
    reports: ReportSeries
    """After quality control."""
    is_imitated: bool = False
    """Whether the tracks were simulated from the reports."""
    inputs: tuple[Tensor, ...] = INPUTS
    """The features to compute for each case."""

    @property
    def block_starts_h(self) -> Integers:
        """The starts of the blocks that have both a grid wind and a report."""
        report_blocks = self.reports.epoch_s // (3600 * BLOCK_H)
        return BLOCK_H * np.intersect1d(self.tracks[0].valid_epoch_h // BLOCK_H, report_blocks)


@dataclass(frozen=True)
class AugmentationRates:
    """The fraction of blocks to which each transformation is applied."""

    augmented: float
    recoded: float
    error_reduced: float = 0


def unpack_rows(rows: Any, inputs: Sequence[Tensor], reshape: Any = np.reshape) -> dict[str, Any]:
    """Split `rows` into the tensors of `inputs` and the labels, by name."""
    tensors, start = {}, 0
    for name, shape in _get_shapes(inputs).items():
        tensors[name] = reshape(rows[:, start : (start := start + math.prod(shape))], (-1, *shape))
    return tensors


def _get_shapes(inputs: Sequence[Tensor]) -> dict[str, tuple[int, ...]]:
    """Return the shape of each input tensor and each label of one case, by name."""
    return {tensor.name: tensor.shape for tensor in inputs} | dict.fromkeys(_LABELS, ())


def write_shard(path: Path, record: StationRecord, blocks: int, rates: AugmentationRates) -> list[Path]:
    """Write up to `blocks` blocks of augmented cases, and return `[path]`, or `[]` if there is no case."""
    return _write_blocks(path, record, blocks, partial(_draw_block, rates=rates))


def _write_blocks(
    path: Path, record: StationRecord, blocks: int, draw: Callable[[StationRecord, int, Generator], Floats]
) -> list[Path]:
    """Write up to `blocks` blocks of cases, and return `[path]`, or `[]` if the record gives no case."""
    rng = np.random.default_rng(list(path.name.encode()))
    drawn = (draw(record, start_h, rng) for start_h in _draw_block_starts(record, blocks, rng))
    if not (cases := [block for block in drawn if len(block)]):
        return []
    np.save(path, rng.permutation(np.concatenate(cases)))
    return [path]


def _draw_issue_times(rng: Generator, block_h: int) -> Integers:
    """Draw a time in each hour of the block: on the hour, or at any second, as after a report or a TAF."""
    offset_s = rng.integers(3600, size=BLOCK_H) * (rng.random(BLOCK_H) >= ON_THE_HOUR_FRACTION)
    return (block_h + np.arange(BLOCK_H)) * 3600 + offset_s


def _pack_rows(cases: Mapping[str, Any], inputs: Sequence[Tensor], count: int) -> Floats:
    """Invert `unpack_rows`, with zeros for missing labels."""
    columns = [cases.get(name, np.zeros(count)).reshape(count, -1) for name in _get_shapes(inputs)]
    return np.hstack(columns, dtype=np.float32).astype(np.float16)


def _draw_block_starts(record: StationRecord, count: int, rng: Generator) -> list[int]:
    """Draw block starts, oversampling strong grid winds. That wind is an input, so this adds no bias."""
    starts_h, track = record.block_starts_h, record.tracks[0]
    if not len(starts_h):
        return []
    grid_ms = compute_speed(track.uv_ms).mean(axis=1)
    ahead_ms = np.interp(starts_h[:, None] + [6, 12, 18], track.valid_epoch_h, grid_ms).mean(axis=1)
    weights = np.cumsum(1 + np.minimum(ahead_ms / (1.5 * grid_ms.mean() + 0.1), 1.6) ** 3)
    positions = (np.arange(count) + rng.random()) * weights[-1] / count
    return list(starts_h[weights.searchsorted(positions)].tolist())


def _draw_block(record: StationRecord, block_h: int, rng: Generator, rates: AugmentationRates) -> Floats:
    """Augment the record around `block_h`, and return the packed cases of random issues in that block."""
    day_h = block_h // 24 * 24
    start_h = get_history_start_h(day_h) - _draw_extra_history_h(rng)
    end_h = block_h + BLOCK_H + ISSUED_HOURS + 9
    track = record.tracks[int(rng.integers(len(record.tracks)))]
    track = track[slice(*np.searchsorted(track.valid_epoch_h, [start_h, end_h]))]
    reports = record.reports[slice(*np.searchsorted(record.reports.epoch_s, [start_h * 3600, end_h * 3600]))]
    if not len(track) or not len(reports):
        return np.empty(0)
    airport, gusts_known = record.airport, bool(np.isfinite(record.reports.gust_ms).any())
    is_augmented = rng.random() < rates.augmented
    if rng.random() < rates.recoded or is_augmented:
        # A changed wind needs its gust coded again, by the station's own rule or another.
        vary_rule = rng.random() < rates.recoded
        track, changed = (
            augmentation.augment_record(rng, track, reports) if is_augmented else (track, reports)
        )
        airport, reports = augmentation.recode_gusts(rng, airport, reports, changed, gusts_known, vary_rule)
        gusts_known = True
    if not record.is_imitated and rng.random() < rates.error_reduced:
        track = augmentation.reduce_model_error(rng, track, reports)
    track, received = augmentation.simulate_outages(rng, track, reports, block_h, airport.longitude)
    if not len(track):
        return np.empty(0)

    issued_s = _draw_issue_times(rng, block_h)
    climatology = update_climatology(None, airport, day_h, track, received)
    timeline = build_timeline(airport, day_h, track, received, climatology)
    candidate_h = get_valid_hours(issued_s)
    truth = find_nearest_reports(reports, candidate_h)
    # Just before the hour, its report may already be an input.
    has_report = np.isfinite(truth.speed_ms) & (truth.epoch_s > issued_s[:, None])
    can_score = has_report & timeline.has_grid[timeline.get_slot(candidate_h * 3600)]
    draws = np.where(can_score, rng.exponential(size=candidate_h.shape) / _HORIZON_WEIGHTS, np.inf)
    chosen = np.argsort(draws)[:, :HOURS_PER_ISSUE]
    valid_h, is_valid = np.take_along_axis(candidate_h, chosen, 1), np.take_along_axis(can_score, chosen, 1)
    if not is_valid.any():
        return np.empty(0)
    cases: dict[str, Any] = build_station_inputs(record.inputs, timeline, issued_s, valid_h)
    cases |= build_targets(find_nearest_reports(reports, valid_h.ravel()), rng)
    cases["true_gust_known"] = np.full(is_valid.size, gusts_known)
    cases["is_imitated"] = np.full(is_valid.size, record.is_imitated)
    return _pack_rows(cases, record.inputs, is_valid.size)[is_valid.ravel()]


def _draw_extra_history_h(rng: Generator) -> int:
    """Draw the length of the history before the last 30 days. It is zero for a new installation."""
    return 0 if rng.random() < 0.2 else round(24 * MAX_HISTORY_DAYS * rng.random() ** 1.5)


def build_targets(truth: ReportSeries, rng: Generator) -> dict[str, Floats]:
    """Return the labels for the reports `truth`: dithered speed, direction class and gust excess."""
    heading = np.exp(1j * np.radians(np.nan_to_num(truth.direction_deg_true)))
    directed = has_direction(truth.speed_ms, truth.direction_deg_true)
    excess_ms = truth.gust_ms - truth.speed_ms
    return {
        # A report in whole knots stands for any speed within half a knot.
        "true_speed_ms": np.abs(truth.speed_ms + rng.uniform(-0.5, 0.5, len(truth)) * MS_PER_KT),
        "true_class": np.where(directed, get_direction_bin(heading), BIN_COUNT).astype(float),
        "true_gust_excess_ms": np.where(excess_ms >= MIN_EXCESS_MS, excess_ms, 0),
    }


def write_gale_shard(stem: Path, record: StationRecord, blocks: int) -> list[Path]:
    """Write pairs of synthetic gales. They have no label: they only train the output to be monotonic."""
    return _write_blocks(stem.with_name(stem.name + _GALE_SUFFIX), record, blocks, _draw_gale_block)


def is_gale_shard(path: Path) -> bool:
    return path.name.endswith(_GALE_SUFFIX)


def _draw_gale_block(record: StationRecord, block_h: int, rng: Generator) -> Floats:
    """Draw the hours just after a gale's onset, when the grid wind is furthest from the reports."""
    day_h, track = block_h // 24 * 24, record.tracks[0]
    reports = record.reports if rng.random() < 0.8 else record.reports[:0]
    has_climatology = rng.random() < 0.3
    climatology = update_climatology(None, record.airport, day_h, track, reports) if has_climatology else None
    issued_s = _draw_issue_times(rng, block_h)
    valid_h = get_valid_hours(issued_s)[:, [0, 1, 2, 3, 5]]
    onset_h, pair = block_h + rng.uniform(-4, 8), []
    for gale in _draw_gale_pair(rng, track, onset_h):
        timeline = build_timeline(record.airport, day_h, gale, reports, climatology)
        features = build_station_inputs(record.inputs, timeline, issued_s, valid_h)
        pair.append(_pack_rows(features, record.inputs, valid_h.size))
    return np.hstack(pair)[valid_h.ravel() > onset_h + 1]


def _draw_gale_pair(rng: Generator, track: GridWinds, onset_h: float) -> list[GridWinds]:
    """Return `track` ramping up to a gale from `onset_h`, and to a slightly stronger one."""
    ramp = ((track.valid_epoch_h - onset_h) / rng.uniform(1, 4)).clip(0, 1)[:, None, None]
    gale = compute_vector(augmentation.draw_log_uniform(rng, MIN_GALE_MS, MAX_GALE_MS), rng.uniform(0, 360))
    return [
        replace(track, uv_ms=(track.uv_ms * (1 - ramp) + factor * gale * ramp).astype(np.float32))
        for factor in (1, rng.uniform(1.08, 1.3))
    ]
