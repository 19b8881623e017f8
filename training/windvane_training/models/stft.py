"""STF-T, after Alves et al. (2025): its layers, the generic and the site network, and their fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from windvane.domain.records import Floats
from windvane.domain.wind import compute_speed
from windvane.inference.stft import CONTEXT, HOURS, INPUTS, STEPS, interpolate_steps
from windvane_training.datasets.stft_cases import StftCases
from windvane_training.models.fitting import Batch, compile_with_adam, fit_with_early_stopping, set_seed

SPEED_WEIGHT = 3

KerasTensor = Any
Fusion = Callable[[KerasTensor], KerasTensor]
# Below these, a wind's direction is ill defined, and a change is noise.
LIGHT_WIND_MS = 0.2
SMALL_CHANGE_MS = 0.1


@dataclass(frozen=True, slots=True)
class Widths:
    fusion: int
    lstm: int
    dense: int


# The service reruns 30 days of windows for every airport at each issue, so the shipped network is small.
GENERIC_WIDTHS = Widths(fusion=16, lstm=8, dense=8)
SITE_WIDTHS = Widths(fusion=64, lstm=16, dense=16)


def build_convolution(width: int) -> Fusion:
    """Return STF-T's Conv1D fusion layer, with `width` filters."""
    fusion: Fusion = layers.Conv1D(width, 3, padding="same", activation="relu")
    return fusion


def apply_stft_layers(
    series: KerasTensor, fusion: Fusion, widths: Widths, hours: int, *, unroll: bool = True
) -> KerasTensor:
    """Apply STF-T's fusion and Bi-LSTM layers, which map (step, feature) to (hour, point, component).

    The output is initially zero.
    """
    levels = [series, fusion(series)]
    for _ in range(2):
        states = layers.Bidirectional(layers.LSTM(widths.lstm, return_sequences=True, unroll=unroll))
        levels.append(layers.Dense(widths.dense, activation="relu")(states(levels[-1])))
    flat = layers.Flatten()(layers.Concatenate()(levels))
    shape = (hours, *HOURS.shape[1:])
    return layers.Reshape(shape)(layers.Dense(int(np.prod(shape)), kernel_initializer="zeros")(flat))


def build_generic_network() -> keras.Model:
    """Build a network that corrects linear interpolation at T+1 and T+2, at any location.

    Each point's inputs are rotated to its own wind and scaled by that wind's change. So the correction
    rotates with the wind and grows with the change, even where the four points differ widely.
    """
    inputs = _build_inputs()
    steps, has_step = inputs[STEPS.name], _build_step_mask(inputs[CONTEXT.name])
    u, v = steps[..., 0], steps[..., 1]
    mean_u, mean_v = _compute_window_mean(u), _compute_window_mean(v)
    mean_speed = _compute_norm(mean_u, mean_v, LIGHT_WIND_MS)
    east, north = mean_u / mean_speed, mean_v / mean_speed
    squared_changes = ops.square(u[:, 1:] - u[:, :-1]) + ops.square(v[:, 1:] - v[:, :-1])
    change = ops.sqrt(ops.mean(squared_changes, axis=1, keepdims=True) + SMALL_CHANGE_MS**2)

    along, across, speed = u * east + v * north, v * east - u * north, _compute_norm(u, v, LIGHT_WIND_MS)
    off_u, off_v = (part - ops.mean(part, axis=2, keepdims=True) for part in (u, v))
    spread = _compute_norm(off_u, off_v, SMALL_CHANGE_MS)
    features = [
        (along - _compute_window_mean(along)) / change,
        across / change,
        (speed - _compute_window_mean(speed)) / change,
        (spread - _compute_window_mean(spread)) / (_compute_window_mean(spread) + change / 4),
        change / (speed + change),
    ]
    series = ops.concatenate([*features, ops.ones_like(has_step)], axis=-1) * has_step
    learned = apply_stft_layers(series, build_convolution(GENERIC_WIDTHS.fusion), GENERIC_WIDTHS, hours=2)

    forward, left = learned[..., 0] * change / 4, learned[..., 1] * change / 4
    correction = ops.stack([forward * east - left * north, forward * north + left * east], axis=-1)
    hours = interpolate_steps(steps) + ops.pad(correction, [(0, 0), (0, 1), (0, 0), (0, 0)])
    return keras.Model(inputs, {HOURS.name: hours}, name="generic_stft")


def _build_site_network(typical_speed_ms: float) -> keras.Model:
    """Build a network that corrects all three hours from unrotated u and v, as site bias is directional."""
    inputs = _build_inputs()
    steps, has_step = inputs[STEPS.name], _build_step_mask(inputs[CONTEXT.name])
    u, v = steps[..., 0], steps[..., 1]
    speed = _compute_norm(u, v, LIGHT_WIND_MS)
    scaled = [u / typical_speed_ms, v / typical_speed_ms, speed / typical_speed_ms - 1]
    series = ops.concatenate([*scaled, u / speed, v / speed, has_step], axis=-1)
    learned = apply_stft_layers(series, build_convolution(SITE_WIDTHS.fusion), SITE_WIDTHS, hours=3)
    return keras.Model(inputs, {HOURS.name: interpolate_steps(steps) + learned}, name="site_stft")


def _build_inputs() -> dict[str, KerasTensor]:
    return {tensor.name: keras.Input(tensor.shape, name=tensor.name) for tensor in INPUTS}


def _build_step_mask(has_context: KerasTensor) -> KerasTensor:
    """Return 1 for each step that is present and 0 for a masked context step, as (step, 1)."""
    before, after = has_context[:, :1], has_context[:, 1:]
    return ops.stack([before, ops.ones_like(before), ops.ones_like(after), after], axis=1)


def _compute_window_mean(values: KerasTensor) -> KerasTensor:
    """Return the mean of the two steps between which the hours are interpolated."""
    return (values[:, 1:2] + values[:, 2:3]) / 2


def _compute_norm(u: KerasTensor, v: KerasTensor, floor: float) -> KerasTensor:
    """Return the magnitude of (u, v), smoothed so that it is at least `floor`."""
    return ops.sqrt(u * u + v * v + floor**2)


def fit_generic_network(training: StftCases, validation: StftCases, max_epochs: int) -> keras.Model:
    """Build the STF-T for any location, and fit it with the weighted vector and speed loss."""
    set_seed()
    batches = [(part.inputs, part.hours_uv_ms, _compute_weights(part)) for part in (training, validation)]
    return _fit_network(build_generic_network(), batches, max_epochs, _compute_vector_and_speed_loss)


def fit_site_network(training: StftCases, validation: StftCases, max_epochs: int) -> keras.Model:
    """Build an STF-T for one site, and fit it with the mean squared error."""
    set_seed()
    network = _build_site_network(float(compute_speed(training.steps_uv_ms).mean()) + 1)
    batches = [(part.inputs, part.hours_uv_ms) for part in (training, validation)]
    return _fit_network(network, batches, max_epochs, "mse")


def _fit_network(network: keras.Model, batches: Sequence[Batch], max_epochs: int, loss: Any) -> keras.Model:
    """Fit `network` as the paper does, with Adam, batches of 512 and early stopping, and return it."""
    training, validation = batches
    unwrapped = keras.Model(network.input, network.output[HOURS.name], name=network.name)  # shares weights
    compile_with_adam(unwrapped, loss, len(training[1]), max_epochs, jit_compile=True, steps_per_execution=16)
    fit_with_early_stopping(unwrapped, training, validation, max_epochs)
    return network


def _compute_vector_and_speed_loss(truth: Any, forecast: Any) -> Any:
    """Add the squared speed error to that of u and v, which alone biases an uncertain wind's speed low."""
    true_speed, speed = (ops.sqrt(ops.sum(ops.square(uv), axis=-1) + 1e-4) for uv in (truth, forecast))
    return ops.sum(ops.square(forecast - truth), axis=-1) + SPEED_WEIGHT * ops.square(speed - true_speed)


def _compute_weights(cases: StftCases) -> Floats:
    """Return weights by (case, hour, point) that stop the few hours of a front from dominating the loss."""
    weights: Floats = 1 / (0.1 + compute_speed(cases.hours_uv_ms - interpolate_steps(cases.steps_uv_ms)))
    return weights.astype(np.float32)
