"""The station model's loss, and its fit on a fixed schedule to cases that need not fit in memory.

The loss consists of proper scores. Strong winds get more weight through the log score of exceeding high
thresholds, which is proper too. Weighting the cases by their outcome would bias every probability high.
"""

import logging
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from windvane.domain.errors import WindvaneError
from windvane.domain.records import MEDIAN, SPEED_LEVELS, SPREAD_OFFSET_MS, Floats
from windvane.domain.wind import MS_PER_KT
from windvane.features.feature_set import BIN_COUNT, build_blur_matrix
from windvane.inference.bundle import Tensor
from windvane_training.datasets.station_cases import is_gale_shard, unpack_rows
from windvane_training.models.fitting import SEED
from windvane_training.models.station_network import StationNetwork, Tensors

_LEVELS = SPEED_LEVELS.astype(np.float32)
_LEVEL_WEIGHTS = (1 + 6 * (np.arange(len(_LEVELS)) == MEDIAN)).astype(np.float32) / 17
_LOG_ODDS = np.log(_LEVELS / (1 - _LEVELS))
_BY_SIDE = np.array([np.minimum(_LOG_ODDS, 0), np.maximum(_LOG_ODDS, 0)])
# A row for each class; that of variable wind is empty.
_SOFT_LABELS = np.vstack([build_blur_matrix(4), np.zeros(BIN_COUNT, np.float32)])
_THRESHOLDS_MS = np.array([10.5, 15.5, 20.5, 25.5, 30.5, 35.5, 45.5], np.float32) * np.float32(MS_PER_KT)
_THRESHOLD_WEIGHTS = np.array([0.2, 0.6, 1, 1.5, 1.5, 1.5, 1], np.float32)
_MIN_LOG_INCREASE = 0.02
_LOW_TO_HIGH = np.array([[-2.5, 0, 0], [0, 0, 2.5]], np.float32)

logger = logging.getLogger(__name__)
BATCH_SIZE = 512
WEIGHT_DECAY = 0.3
GALE_PAIRS, GALE_WEIGHT = 16, 3
CASES_IN_MEMORY = 200_000


def compute_station_loss(parameters: Tensors, cases: Tensors) -> Any:
    """Return the batch's mean weighted loss for the direction, a variable wind, the speed and the peak."""
    one_hot = ops.one_hot(ops.cast(cases["true_class"], "int32"), BIN_COUNT + 1)
    direction = -ops.sum(one_hot @ _SOFT_LABELS * parameters["direction_log_p"], axis=-1)
    is_variable = one_hot[:, BIN_COUNT:]
    variable = ops.binary_crossentropy(is_variable, parameters["variable_log_odds"], from_logits=True)
    speed = compute_pinball_loss(parameters["speed_ms"], cases["true_speed_ms"][:, None])
    peak = cases["true_gust_known"] * _compute_peak_loss(parameters, cases, one_hot)
    return ops.mean(direction + 0.5 * variable[:, 0] + 4 * speed + peak)


def compute_gale_loss(weaker: Tensors, stronger: Tensors) -> Any:
    """Return a hinge loss that is zero if every speed of `stronger` is slightly above that of `weaker`."""
    log_increase = ops.log(_compute_speeds_ms(stronger) + 1) - ops.log(_compute_speeds_ms(weaker) + 1)
    return ops.mean(ops.relu(_MIN_LOG_INCREASE - log_increase))


def _compute_speeds_ms(parameters: Tensors) -> Any:
    """Return three quantiles of the mean speed, and a low, a median and a high peak."""
    p_direction = ops.exp(parameters["direction_log_p"])
    mean_ms, p_gust = (
        ops.sum(p_direction * values[:, :BIN_COUNT], axis=-1, keepdims=True)
        for values in (parameters["speed_by_direction_ms"], ops.sigmoid(parameters["gust_log_odds"]))
    )
    peak_ms = mean_ms + p_gust * parameters["gust_lift_ms"]
    spread = (1 - p_gust) * parameters["spread"][:, :2] + p_gust * parameters["spread"][:, 2:]
    peaks_ms = peak_ms + (peak_ms + SPREAD_OFFSET_MS) * (spread @ _LOW_TO_HIGH)
    return ops.relu(ops.concatenate([parameters["speed_ms"][:, 2::3], peaks_ms], axis=-1))


def compute_pinball_loss(quantiles: Any, truth: Any) -> Any:
    error = truth - quantiles
    return ops.sum(_LEVEL_WEIGHTS * ops.maximum(_LEVELS * error, (_LEVELS - 1) * error), axis=-1)


def _compute_peak_loss(parameters: Tensors, cases: Tensors, one_hot: Any) -> Any:
    """Return each case's loss for the peak wind and the gust coding, given the reported direction."""
    mean_ms, log_odds = (
        ops.sum(one_hot * parameters[name], axis=-1, keepdims=True)
        for name in ("speed_by_direction_ms", "gust_log_odds")
    )
    excess_ms = cases["true_gust_excess_ms"][:, None]
    is_coded, peak_ms = ops.cast(excess_ms > 0, "float32"), cases["true_speed_ms"][:, None] + excess_ms
    gust_ms = mean_ms + parameters["gust_lift_ms"]
    mean_scales = parameters["spread"][:, :2] * (mean_ms + SPREAD_OFFSET_MS)
    gust_scales = parameters["spread"][:, 2:] * (gust_ms + SPREAD_OFFSET_MS)

    def compute_exceedance(median_ms: Any, scales_ms: Any) -> Any:
        """Return the probability of exceeding each threshold, for a two-piece logistic distribution."""
        margin_ms = _THRESHOLDS_MS - median_ms
        return ops.sigmoid(-margin_ms / ops.where(margin_ms > 0, scales_ms[:, 1:], scales_ms[:, :1]))

    p_gust = ops.sigmoid(log_odds)
    p_over = (1 - p_gust) * compute_exceedance(mean_ms, mean_scales)
    p_over += p_gust * compute_exceedance(gust_ms, gust_scales)
    likelihood = ops.where(peak_ms > _THRESHOLDS_MS, p_over, 1 - p_over)
    quantiles = ops.where(is_coded > 0, gust_ms + gust_scales @ _BY_SIDE, mean_ms + mean_scales @ _BY_SIDE)
    return (
        compute_pinball_loss(quantiles, peak_ms)
        + ops.binary_crossentropy(is_coded, log_odds, from_logits=True)[:, 0]
        + 0.3 * (is_coded * ops.abs(parameters["coded_excess_ms"] - excess_ms))[:, 0]
        - ops.sum(_THRESHOLD_WEIGHTS * ops.log(likelihood + 1e-5), axis=-1)
    )


def fit_station_network(
    network: StationNetwork, inputs: Sequence[Tensor], shards: list[Path], epochs: float, learning_rate: float
) -> None:
    """Fit `network` to `shards`, whose rows hold the features of `inputs`."""
    if not shards:
        raise WindvaneError("No hour has both GFS and a report, so the station model has no training case.")
    gales = [shard for shard in shards if is_gale_shard(shard)]
    shards = [shard for shard in shards if not is_gale_shard(shard)]
    steps = int(epochs * _count_cases(shards) / BATCH_SIZE) + 2
    schedule = keras.optimizers.schedules.CosineDecay(
        0.0, steps - steps // 20, warmup_target=learning_rate, warmup_steps=steps // 20
    )
    optimizer = keras.optimizers.AdamW(schedule, weight_decay=WEIGHT_DECAY, beta_2=0.99)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    weights = network.trainable_variables
    optimizer.build(weights)

    def run_step(rows: Any, pairs: Any) -> Any:
        """Take one optimizer step on the real `rows` and the gale `pairs`, and return the loss."""
        rows = tf.concat([rows, *tf.split(pairs, 2, axis=1)], 0)
        batch = unpack_rows(tf.cast(rows, tf.float32), inputs, tf.reshape)
        with tf.GradientTape() as tape:
            real, weaker, stronger = _split_batch(network.compute_parameters(batch))
            loss = compute_station_loss(real, _split_batch(batch)[0])
            loss += GALE_WEIGHT * compute_gale_loss(weaker, stronger)
        optimizer.apply(tape.gradient(loss, weights), weights)
        return loss

    compiled = tf.function(run_step, jit_compile=True, autograph=False)
    batches = zip(_generate_batches(shards, BATCH_SIZE), _generate_batches(gales, GALE_PAIRS), strict=True)
    for part, chunk in enumerate(np.array_split(np.arange(steps), 2), start=1):
        loss = np.mean([compiled(*rows).numpy() for rows in islice(batches, len(chunk))])
        if not np.isfinite(loss):
            raise FloatingPointError(f"The station model's loss is {loss}.")
        logger.info("Station model: loss %.3f in half %d", loss, part)


def _split_batch(tensors: Tensors) -> list[Tensors]:
    """Split `tensors` into the real cases, the weaker gales and the stronger gales."""
    parts = {name: tf.split(values, [BATCH_SIZE, GALE_PAIRS, GALE_PAIRS]) for name, values in tensors.items()}
    return [{name: chunk[index] for name, chunk in parts.items()} for index in range(3)]


def _count_cases(shards: Sequence[Path]) -> int:
    return sum(len(np.load(shard, mmap_mode="r")) for shard in shards)


def _generate_batches(shards: Sequence[Path], size: int) -> Iterator[Floats]:
    """Yield batches of `size` rows from `shards`, indefinitely.

    Shards are shuffled, so a slice of each is an unbiased sample.
    """
    rng, parts = np.random.default_rng(SEED), -(-_count_cases(shards) // CASES_IN_MEMORY)
    while True:
        for part in rng.permutation(parts):
            # Each slice is copied, so that only one file is mapped at a time.
            slices = (np.array_split(np.load(s, mmap_mode="r"), parts)[part].copy() for s in shards)
            cases = np.concatenate(list(slices))
            order = np.resize(rng.permutation(len(cases)), (max(len(cases) // size, 1), size))
            yield from (cases[rows] for rows in order)
