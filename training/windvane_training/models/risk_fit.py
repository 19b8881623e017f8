"""The risk model's loss and fit, and the fit of the window's and the outlook's weights.

As for the station model, every term is a proper score, and no case is weighted by its outcome.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops
from scipy.optimize import minimize

from windvane.domain.records import SPREAD_OFFSET_MS, VARIABLE, Floats
from windvane.domain.wind import MS_PER_KT
from windvane.inference.risk import INPUTS
from windvane_training.datasets.window_cases import OutlookCases, WindowCases
from windvane_training.models.fitting import SEED
from windvane_training.models.risk_network import RiskNetwork
from windvane_training.models.station_fit import compute_pinball_loss
from windvane_training.models.station_network import Tensors

logger = logging.getLogger(__name__)

BATCH_SIZE, EPOCHS, LEARNING_RATE, WEIGHT_DECAY = 1024, 5, 1e-2, 0.1
_THRESHOLDS_MS = np.array([15.5, 20.5, 25.5, 30.5, 35.5, 45.5], np.float32) * np.float32(MS_PER_KT)
_THRESHOLD_WEIGHTS = np.array([0.5, 1, 2, 2, 2, 1], np.float32)
_BIN_EDGES_MS = np.array([-0.5, 0.5], np.float32)


def compute_risk_loss(outputs: Tensors, cases: Tensors) -> Any:
    """Return each case's loss for the direction, the mean speed, and the peak given the direction."""
    one_hot = ops.one_hot(ops.cast(cases["true_class"], "int32"), VARIABLE + 1)
    p_class, mean_ms, p_gust, p_convective = (
        ops.sum(one_hot * outputs[name], axis=-1, keepdims=True)
        for name in (
            "p_direction",
            "speed_by_direction_ms",
            "p_gust_by_direction",
            "p_convective_by_direction",
        )
    )
    speed_ms, excess_ms = cases["true_speed_ms"][:, None], cases["true_gust_excess_ms"][:, None]
    peak_ms = speed_ms + excess_ms
    edges_ms = ops.concatenate([peak_ms + _BIN_EDGES_MS, ops.zeros_like(peak_ms) + _THRESHOLDS_MS], axis=-1)

    def compute_exceedance(median_ms: Any, spread: Any) -> Any:
        """Return the probability of exceeding each of `edges_ms`, for a two-piece logistic distribution."""
        offset = (edges_ms - median_ms) / (median_ms + SPREAD_OFFSET_MS)
        return ops.sigmoid(-offset / ops.where(offset > 0, spread[:, 1:], spread[:, :1]))

    gust_ms, convective_ms = (
        mean_ms + outputs["gust_lift_ms"][:, None],
        outputs["convective_gust_ms"][:, None],
    )
    uncoded = (1 - p_convective) * (1 - p_gust) * compute_exceedance(mean_ms, outputs["spread"][:, :2])
    coded = (1 - p_convective) * p_gust * compute_exceedance(gust_ms, outputs["spread"][:, 2:])
    coded += p_convective * compute_exceedance(convective_ms, outputs["convective_spread"])
    p_edges, p_over = ops.where(excess_ms > 0, coded, uncoded), (coded + uncoded)[:, 2:]
    likelihood = ops.where(peak_ms > _THRESHOLDS_MS, p_over, 1 - p_over)
    return (
        4 * compute_pinball_loss(outputs["speed_ms"], speed_ms)
        - ops.log(p_class[:, 0] + 1e-6)
        - ops.log(ops.relu(p_edges[:, 0] - p_edges[:, 1]) + 1e-6)
        - ops.sum(_THRESHOLD_WEIGHTS * ops.log(ops.relu(likelihood) + 1e-5), axis=-1)
    )


def fit_risk_network(network: RiskNetwork, cases: Mapping[str, Floats]) -> None:
    """Fit `network` to `cases`, which has its input tensors and the labels."""
    count = len(cases["true_class"])
    steps = EPOCHS * count // BATCH_SIZE + 2
    schedule = keras.optimizers.schedules.CosineDecay(LEARNING_RATE, steps)
    optimizer = keras.optimizers.AdamW(schedule, weight_decay=WEIGHT_DECAY, global_clipnorm=1)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    optimizer.build(weights := network.trainable_variables)

    @tf.function(autograph=False)  # type: ignore[untyped-decorator]
    def run_step(batch: Tensors) -> Any:
        """Take one optimizer step on `batch`, and return its loss."""
        with tf.GradientTape() as tape:
            loss = ops.mean(compute_risk_loss(network({t.name: batch[t.name] for t in INPUTS}), batch))
        optimizer.apply(tape.gradient(loss, weights), weights)
        return loss

    batches = np.random.default_rng(SEED).integers(count, size=(steps, BATCH_SIZE))
    losses = [run_step({name: values[rows] for name, values in cases.items()}).numpy() for rows in batches]
    if not np.isfinite(loss := np.mean(losses[-100:])):
        raise FloatingPointError(f"The risk model's loss is {loss}.")
    logger.info("Risk model: loss %.3f on %d cases", loss, count)


def fit_window_weights(
    cases_by_length: Sequence[WindowCases], prior: Sequence[float], precision: float
) -> tuple[float, ...]:
    """Fit the weights of `compute_window_probability` to the cases, shrunk toward `prior`."""

    def predict(weights: Sequence[float]) -> Floats:
        """Return the probabilities of all the windows under `weights`."""
        return np.concatenate([cases.compute_probabilities(weights) for cases in cases_by_length])

    happened = np.concatenate([cases.is_over for cases in cases_by_length])
    # More reports or convection never lower the scale, and the worst hour is never counted negatively.
    bounds = [(-2, 2), (0, 2), (-2, 0), (0, 2), *[(-2, 2)] * 4, (0, 1)]
    return _minimize_log_loss(predict, happened, prior, precision, bounds)


def fit_outlook_weights(cases: OutlookCases, prior: Sequence[float], precision: float) -> tuple[float, ...]:
    """Fit the weights of `compute_outlook_probabilities` to `cases`, shrunk toward `prior`."""
    # The bounds keep each probability monotonic in the hourly probabilities and in the number of reports.
    bounds = [(-3, 3), (0, 3), (-3, 3), (-3, 3), (-3, 0)] * 2
    return _minimize_log_loss(cases.compute_probabilities, cases.is_inside, prior, precision, bounds)


def _minimize_log_loss(
    predict: Callable[[Sequence[float]], Floats],
    happened: Any,
    prior: Sequence[float],
    precision: float,
    bounds: Sequence[tuple[float, float]],
) -> tuple[float, ...]:
    """Return the weights within `bounds` that minimize the log loss plus a penalty for leaving `prior`."""

    def compute_loss(weights: Floats) -> float:
        p = predict(weights.tolist()).clip(1e-4, 1 - 1e-4)
        penalty = precision * np.square(weights - prior).sum() / 2
        return float(penalty - np.log(np.where(happened, p, 1 - p)).sum()) / (len(happened) + 1)

    return tuple(minimize(compute_loss, prior, bounds=bounds, method="SLSQP", tol=1e-7).x.round(3).tolist())
