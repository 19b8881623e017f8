"""The station model. All directions are scored by the same weights, so it has no preferred direction.

A bundle's `weights.npz` depends on the order in which `Core` creates its layers, and on that of the heads.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from windvane.domain.records import DIRECTIONS_DEG, MEDIAN, SPEED_LEVELS, SPREAD_OFFSET_MS
from windvane.features import gusts
from windvane.features.feature_set import BIN_COUNT
from windvane.inference.bundle import Tensor

Tensors = Mapping[str, Any]
Columns = Mapping[str, Sequence[str]]
"""The feature names of each input tensor."""

WIDTH = 96  # a wider network fits the training stations better, and held-out ones worse
# Each channel is a sum of the direction maps, with weights that the network predicts for the hour.
CHANNELS = 6

_BLEND_PRIOR = {"hourly_median": 2.5, "hourly_low": -2, "hourly_high": -2}
_GUST_FEATURES = ("least_gust_excess", "gustiness", "least_gust")
COMPASS = np.array([np.cos(np.radians(DIRECTIONS_DEG)), np.sin(np.radians(DIRECTIONS_DEG))], np.float32)
_LEVEL_LOG_ODDS = np.log(SPEED_LEVELS / (1 - SPEED_LEVELS))
# Accumulates positive steps outward from the median, so that quantiles never cross.
_OUTWARD = (
    np.diff(_LEVEL_LOG_ODDS)[:, None]
    * (
        np.less.outer(*[np.arange(len(SPEED_LEVELS))] * 2)[:-1] * 1.0
        - (np.arange(len(SPEED_LEVELS) - 1) < MEDIAN)[:, None]
    )
).astype(np.float32)
# These follow the head "blend", which has an output for each speed feature.
_HEAD_SIZES = {
    "steps": len(SPEED_LEVELS) - 1,
    "spread": 4,
    **dict.fromkeys(("correction", "scale", "variable", "variable_gain", "variable_gust"), 1),
    **dict.fromkeys(("gust", "gust_slope", "lift", "excess"), 1),
}


def _create_zero_dense(units: int, **options: Any) -> layers.Dense:
    """Create a dense layer whose kernel is initialized to zero."""
    return layers.Dense(units, kernel_initializer="zeros", **options)


class Core(layers.Layer):  # type: ignore[misc]
    """The layers that all airports share. Speeds are those of the capped timeline."""

    def __init__(self, columns: Columns) -> None:
        super().__init__()
        speeds, wind_count = columns["capped_speeds"], len(columns["capped_winds"])
        self.map_count = len(columns["capped_roses"]) + wind_count
        self.blend_prior = np.array([_BLEND_PRIOR.get(name, 0) for name in speeds], np.float32)
        self.first, self.second, self.third = (layers.Dense(WIDTH, activation="silu") for _ in range(3))
        self.narrow = layers.Dense(WIDTH // 2, activation="silu")
        bias = np.zeros((CHANNELS, self.map_count), np.float32)
        bias[0], bias[1:4] = 0.5, np.random.default_rng(0).normal(0, 0.7, (3, self.map_count))
        self.mixing = _create_zero_dense(bias.size, bias_initializer=lambda *_, **__: bias.ravel())
        self.shifts = _create_zero_dense(3 + 3 + wind_count)
        self.heads = _create_zero_dense(len(speeds) + sum(_HEAD_SIZES.values()))
        # Absorbs the systematic difference between imitated and real grid winds.
        self.imitated = self.add_weight(shape=(WIDTH,), initializer="zeros")

    def call(self, inputs: Tensors, shared: Tensors, site: Tensors) -> Tensors:
        """Map the features to the parameters of the direction, speed and gust distributions."""
        hidden = self.first(shared["facts"])
        if "is_imitated" in inputs:
            hidden += inputs["is_imitated"][:, None] * self.imitated
        hidden += site.get("hidden", 0)
        hidden += self.second(hidden)

        narrow, maps = self.narrow(hidden), shared["maps"]
        channels = ops.matmul(ops.reshape(self.mixing(narrow) / 4, (-1, CHANNELS, self.map_count)), maps)
        shift, gate, attraction = ops.split(self.shifts(narrow), [3, 6], axis=-1)
        nonlinear = ops.matmul(gate[:, None], ops.relu(channels[:, 1:4] + shift[..., None]))[:, 0]
        attraction = ops.matmul(attraction[:, None], shared["headings"])[:, 0] @ COMPASS
        direction_log_p = ops.log_softmax(channels[:, 0] + nonlinear + attraction + site.get("score", 0))
        expected = ops.matmul(maps, ops.exp(direction_log_p)[..., None])[..., 0]
        hidden += self.third(ops.concatenate([hidden, expected], axis=-1))

        ends = np.cumsum([len(self.blend_prior), *_HEAD_SIZES.values()])[:-1].tolist()
        head = dict(zip(["blend", *_HEAD_SIZES], ops.split(self.heads(hidden), ends, axis=-1), strict=True))
        blend, spread = ops.softmax(head["blend"] + self.blend_prior), shared["spread"]
        blended = ops.sum(blend * inputs["capped_speeds"], axis=-1, keepdims=True)
        median = blended + spread * head["correction"]
        typical = ops.stop_gradient(ops.relu(median)) + 0.3
        gains = ops.concatenate([(channels[:, 4] + head["scale"]) / 3, head["variable_gain"] - 0.5], axis=-1)
        by_direction = typical * ops.exp(ops.clip(gains, -4, 2))

        # The gust starts from the airport's own rule and gustiness, as `features.gusts` has fitted them.
        min_excess = ops.maximum(3 * shared["least_gust_excess"], 0.25)
        gustiness = ops.exp(2 * gusts.EXCESS_WIDTH * shared["gustiness"])
        typical_excess = (gusts.EXCESS_SHARE * typical + gusts.CALM_EXCESS_MS) * gustiness
        threshold = ops.maximum(min_excess, 5 * shared["least_gust"] - typical)
        gust_log_odds = (
            3.5 * ops.log(typical_excess / threshold)
            + head["gust"]
            + (1.5 + head["gust_slope"]) * ops.stop_gradient(gains)
            + ops.concatenate([channels[:, 5], head["variable_gust"]], axis=-1)
        )
        excess = min_excess + (0.5 + ops.relu(typical_excess - min_excess)) * ops.exp(head["excess"] / 2)
        return {
            "direction_log_p": direction_log_p,
            "variable_log_odds": head["variable"] - 1.5 * ops.log(typical),
            "speed_ms": median + spread * (ops.softplus(head["steps"] + 0.5) @ _OUTWARD),
            "speed_by_direction_ms": by_direction,
            "gust_log_odds": gust_log_odds,
            "gust_lift_ms": ops.stop_gradient(excess) + 2 * spread * ops.softplus(head["lift"]),
            "coded_excess_ms": excess,
            "spread": 0.01 + ops.softplus(head["spread"] + 0.5) * spread / (typical + SPREAD_OFFSET_MS),
        }


class SiteLayers(layers.Layer):  # type: ignore[misc]
    """The layers for one airport, which learn its dependence on direction, time of day and season."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = [layers.Dense(96, activation="silu") for _ in range(2)]
        self.hidden = _create_zero_dense(WIDTH)
        self.score = _create_zero_dense(BIN_COUNT)

    def call(self, site_features: Any, facts: Any) -> Tensors:
        """Return the site's additive terms for the core's hidden layer and its direction scores."""
        hidden = ops.concatenate(
            [ops.reshape(site_features, (-1, 2 * site_features.shape[1])), facts / 3], axis=-1
        )
        for layer in self.layers:
            hidden = layer(hidden)
        return {"hidden": self.hidden(hidden), "score": self.score(hidden)}


class StationNetwork(keras.Model):  # type: ignore[misc]
    def __init__(self, inputs: Sequence[Tensor], *, has_site_layers: bool = False) -> None:
        super().__init__(name="station")
        self.columns = {tensor.name: tensor.columns for tensor in inputs}
        self.core = Core(self.columns)
        self.site = SiteLayers() if has_site_layers else None
        self({tensor.name: np.ones((1, *tensor.shape), np.float32) for tensor in inputs})

    def interpolate_weights(self, initial: "StationNetwork", fraction: float) -> None:
        """Keep only `fraction` of the change in the weights since `initial`."""
        for weight, initial_weight in zip(self.core.weights, initial.core.weights, strict=True):
            weight.assign(initial_weight + fraction * (weight - initial_weight))
        if self.site:  # its output layers were initialized to zero
            for weight in self.site.hidden.weights + self.site.score.weights:
                weight.assign(fraction * weight)

    def compute_parameters(self, inputs: Tensors) -> Tensors:
        """Return the parameters of the distribution, with the speeds scaled back to before the cap."""
        shared = _compute_shared_features(inputs, self.columns)
        site = self.site(inputs["capped_place"], shared["facts"]) if self.site else {}
        capped, factor = self.core(inputs, shared, site), inputs["gale_factor"]
        parameters = {
            name: values * factor if name.endswith("_ms") else values for name, values in capped.items()
        }
        return parameters | {"gust_log_odds": capped["gust_log_odds"] + 3 * ops.log(factor)}

    def call(self, inputs: Tensors) -> Tensors:
        """Return the output tensors: the distribution's parameters as probabilities and speeds."""
        parameters = self.compute_parameters(inputs)
        p_variable = ops.sigmoid(parameters["variable_log_odds"])
        p_directed = (1 - p_variable) * ops.exp(parameters["direction_log_p"])
        return {
            "p_direction": ops.concatenate([p_directed, p_variable], -1),
            "speed_ms": ops.relu(parameters["speed_ms"]),
            "p_gust_by_direction": ops.sigmoid(parameters["gust_log_odds"]),
            "speed_by_direction_ms": parameters["speed_by_direction_ms"],
            "gust_lift_ms": parameters["gust_lift_ms"][:, 0],
            "coded_excess_ms": parameters["coded_excess_ms"][:, 0],
            "spread": parameters["spread"],
        }


def _compute_shared_features(inputs: Tensors, columns: Columns) -> Tensors:
    """Derive the normalized features and direction maps, which have no trainable weights."""

    def select_column(tensor: str, name: str) -> Any:
        index = columns[tensor].index(name)
        return inputs[tensor][:, index : index + 1]

    speeds, winds, roses = (inputs[f"capped_{kind}"] for kind in ("speeds", "winds", "roses"))
    size = ops.sqrt(ops.sum(winds * winds, axis=-1, keepdims=True) + 1e-6)
    headings = winds / (size + 0.01)
    # One product gives each wind's von Mises kernel over the directions, as 2 exp(5 (cos - 1)).
    kernels = ops.exp(ops.reshape(headings, (-1, 2)) @ (5 * COMPASS) + np.float32(np.log(2) - 5))
    low, guess, high = (select_column("capped_speeds", f"hourly_{end}") for end in ("low", "median", "high"))
    spread, consensus = (high - low) / 4 + 0.1, ops.mean(headings, axis=1, keepdims=True)
    facts = [
        inputs["capped_facts"],
        ops.sqrt(guess + 0.01) - 2,
        2 * ops.log(spread) + 0.5,
        0.5 * (speeds - guess) / (spread + 0.1),
        ops.sqrt(size[..., 0]) - 1.5,
        2 * ops.sum(headings * consensus, axis=-1) - 1.5,
        ops.max(roses, axis=-1),
    ]
    return {
        # Clipping prevents extrapolation far outside the training range.
        "facts": ops.clip(ops.concatenate(facts, axis=-1), -6, 6),
        "spread": spread,
        "headings": headings,
        "maps": ops.concatenate([roses, ops.reshape(kernels, (-1, winds.shape[1], BIN_COUNT))], axis=1),
        **{name: select_column("capped_facts", name) for name in _GUST_FEATURES},
    }
