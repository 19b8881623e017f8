"""The risk model: it adjusts the station model's distribution to the TAF and to the latest report's weather.

A small hidden layer predicts how far to trust each part of the TAF. The TAF's winds then enter through
formulas that grow with them, so a wind beyond the training range still raises the probability.
"""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from windvane.domain.records import MEDIAN, P10, P90, SPEED_LEVELS, VARIABLE
from windvane.domain.wind import MS_PER_KT
from windvane.inference.risk import BULLETINS, INPUTS, STATION_PREFIX
from windvane_training.models.station_network import COMPASS, Tensors

WIDTH = 24
_OFFSET_MS = 1.5  # keeps ratios of speeds finite in a calm
# The share of convective gusts that come from any direction, whatever the forecast and the TAF say.
MIN_ISOTROPIC_SHARE = 0.3
MAX_CONVECTIVE_P = 0.8
# The hidden layer sees no stronger TEMPO. With so few cases, it could learn that a stronger one is safer.
MAX_LEARNED_PEAK_MS = 18
MIN_ODDS_SLOPE = 0.2  # of a convective gust's log odds, per m/s by which the TAF exceeds the forecast
# A main wind far above the forecast is too rare to learn from. These make it count for more than a TEMPO.
_MAIN_ODDS_SLOPE, _MAIN_SIZE_SLOPE = 0.15, 0.25
_IS_MEDIAN = (np.arange(len(SPEED_LEVELS)) == MEDIAN).astype(np.float32)
_IS_VARIABLE = (np.arange(VARIABLE + 1) == VARIABLE).astype(np.float32)
_CLASS_COMPASS = np.pad(COMPASS, ((0, 0), (0, 1)))
_HEAD_SIZES = {
    "spread": 4,
    "convective_spread": 2,
    **dict.fromkeys(("speed_weight", "speed", "band", "aligned_speed", "gust", "aligned_gust"), 1),
    **dict.fromkeys(("narrow", "broad", "variable", "lift_weight", "lift"), 1),
    **dict.fromkeys(("odds", "odds_slope", "size", "size_slope", "isotropic", "along_taf", "sharpness"), 1),
}


class RiskNetwork(keras.Model):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="risk")
        self.hidden = layers.Dense(WIDTH, activation="silu")
        self.heads = layers.Dense(sum(_HEAD_SIZES.values()), kernel_initializer="zeros")
        self({tensor.name: np.ones((1, *tensor.shape), np.float32) for tensor in INPUTS})

    def call(self, inputs: Tensors) -> Tensors:
        """Return the station model's outputs adjusted to the bulletins, with convective gusts added."""
        base = {name.removeprefix(STATION_PREFIX): values for name, values in inputs.items()}
        columns = ops.split(inputs[BULLETINS.name], len(BULLETINS.columns), axis=-1)
        terms = _derive_terms(base, dict(zip(BULLETINS.columns, columns, strict=True)))
        ends = np.cumsum(list(_HEAD_SIZES.values()))[:-1].tolist()
        outputs = self.heads(self.hidden(terms["facts"]))
        head = dict(zip(_HEAD_SIZES, ops.split(outputs, ends, axis=-1), strict=True))
        return _add_convective_gusts(_adjust_distribution(base, terms, head), terms, head)


def _derive_terms(base: Tensors, features: Tensors) -> Tensors:
    """Return `features` with the comparisons of the TAF and the forecast, and the hidden layer's input."""

    def average_directions(values: Any) -> Any:
        """Return the mean of `values` over the direction classes, weighted by their probabilities."""
        return ops.sum(base["p_direction"] * values, axis=-1, keepdims=True)

    def compute_log_ratio(taf_ms: Any, forecast_ms: Any) -> Any:
        """Return the log ratio of `taf_ms` to `forecast_ms`, both offset from zero."""
        return ops.log((taf_ms + _OFFSET_MS) / (forecast_ms + _OFFSET_MS))

    def compute_cosines(prefix: str) -> Any:
        """Project the direction feature `prefix` on each direction class."""
        return ops.concatenate([features[f"{prefix}_north"], features[f"{prefix}_east"]], -1) @ _CLASS_COMPASS

    low_ms, below_ms, rounded_ms, above_ms, high_ms = (
        base["speed_ms"][:, level : level + 1] for level in (P10, MEDIAN - 1, MEDIAN, MEDIAN + 1, P90)
    )
    # The median is a whole knot. Its neighbours show where it lay before the rounding.
    rounding_ms = ops.clip((below_ms + above_ms) / 2 - rounded_ms, -MS_PER_KT / 2, MS_PER_KT / 2)
    median_ms, p_gust = rounded_ms + rounding_ms, average_directions(base["p_gust_by_direction"])
    peak_ms = average_directions(base["speed_by_direction_ms"]) + p_gust * base["gust_lift_ms"][:, None]
    has_taf, weight = features["taf_in_force"], features["taf_temporary_weight"]
    cosines, max_learned_ms = compute_cosines("taf"), ops.maximum(peak_ms, MAX_LEARNED_PEAK_MS)
    speed_ratio = has_taf * compute_log_ratio(features["taf_speed_ms"], median_ms)
    peak_ratio = has_taf * compute_log_ratio(features["taf_peak_ms"], peak_ms)
    temporary_ratio, nearby_ratio = (
        ops.relu(compute_log_ratio(ops.minimum(features[name], max_learned_ms), peak_ms))
        for name in ("taf_temporary_peak_ms", "taf_nearby_peak_ms")
    )
    strongest_ms = ops.maximum(features["taf_peak_ms"], features["taf_temporary_peak_ms"])
    gust_ratio = compute_log_ratio(features["taf_peak_ms"], features["taf_speed_ms"])
    facts = [
        *(features[f"taf_{name}"] for name in ("in_force", "is_detailed", "cumulonimbus", "showers")),
        *(2 * features[f"taf_{name}"] for name in ("storm", "temporary_storm", "nearby_storm")),
        *(3 * features[f"report_{name}"] for name in ("storm", "cumulonimbus", "showers")),
        features["taf_precipitation"],
        ops.log(features["horizon_h"] + 1) - 2,
        has_taf * (ops.log(features["taf_lead_h"] + 1) - 2),
        *(2 * ratio for ratio in (speed_ratio, peak_ratio, gust_ratio, nearby_ratio, temporary_ratio)),
        weight,
        has_taf * average_directions(cosines),
        has_taf - ops.square(features["taf_north"]) - ops.square(features["taf_east"]),
        ops.sqrt(median_ms + 0.1) - 2,
        (high_ms - low_ms) / (median_ms + _OFFSET_MS) - 0.7,
        2 * p_gust,
        ops.sqrt(ops.minimum(strongest_ms, max_learned_ms) + 0.1) / 2 - 1,
    ]
    return {
        **features,
        "facts": ops.clip(ops.concatenate(facts, axis=-1), -3, 3),
        "rounding_ms": rounding_ms,
        "median_ms": median_ms,
        "peak_ms": peak_ms,
        "strongest_ms": strongest_ms,
        "speed_ratio": speed_ratio,
        "gust_ratio": gust_ratio,
        "kernel": ops.exp(6 * (cosines - 1)),
        "cosines": cosines,
        "strongest_cosines": ops.where(
            strongest_ms > features["taf_peak_ms"], compute_cosines("taf_temporary"), cosines
        ),
    }


def _adjust_distribution(base: Tensors, terms: Tensors, head: Tensors) -> Tensors:
    """Return the station model's outputs moved toward the TAF.

    The mean speed and the direction follow only a detailed TAF, since no other kind is in the training data.
    """
    has_taf, is_detailed, kernel = terms["taf_in_force"], terms["taf_is_detailed"], terms["kernel"]
    weight = ops.sigmoid(head["speed_weight"] - 2)
    log_factor = is_detailed * (weight * ops.clip(terms["speed_ratio"], -0.7, 1.5) + head["speed"] / 10)
    median_ms = ops.relu((terms["median_ms"] + _OFFSET_MS) * ops.exp(log_factor) - _OFFSET_MS)
    offsets_ms = base["speed_ms"] + terms["rounding_ms"] * _IS_MEDIAN - terms["median_ms"]
    speed_ms = ops.relu(median_ms + offsets_ms * ops.exp(is_detailed * head["band"] / 5 + log_factor / 2))

    direction_scores = head["narrow"] * kernel + head["broad"] * terms["cosines"]
    direction_scores += (head["variable"] - 3 * log_factor) * _IS_VARIABLE
    p_direction = (base["p_direction"] + 1e-7) * ops.exp(is_detailed * direction_scores)
    p_gust = ops.clip(base["p_gust_by_direction"], 1e-6, 1 - 1e-6)
    log_odds = has_taf * (head["gust"] + head["aligned_gust"] * kernel) + 4 * log_factor
    gust_odds = p_gust / (1 - p_gust) * ops.exp(log_odds)
    gain = ops.exp(log_factor + is_detailed * head["aligned_speed"] * kernel / 10)
    log_lift = has_taf * (ops.sigmoid(head["lift_weight"] - 2) * terms["gust_ratio"] + head["lift"] / 10)
    return {
        "p_direction": p_direction / ops.sum(p_direction, axis=-1, keepdims=True),
        "speed_ms": ops.where(is_detailed > 0, speed_ms, base["speed_ms"]),
        "p_gust_by_direction": gust_odds / (1 + gust_odds),
        "speed_by_direction_ms": base["speed_by_direction_ms"] * gain,
        "gust_lift_ms": base["gust_lift_ms"] * ops.exp(log_lift + log_factor / 2)[:, 0],
        "spread": base["spread"] * ops.exp(has_taf * head["spread"] / 5),
    }


def _add_convective_gusts(outputs: Tensors, terms: Tensors, head: Tensors) -> Tensors:
    """Mix in the gusts of storms and showers, and any TAF wind far above the forecast."""
    weather = terms["report_storm"] + terms["report_cumulonimbus"] + terms["report_showers"]
    evidence = ops.maximum(terms["taf_in_force"], ops.tanh(2 * weather))
    # Below about 20 kt, the TAF's wind says nothing of a convective gust's size.
    excess_ms = ops.relu(terms["strongest_ms"] - ops.maximum(terms["peak_ms"], 10))
    main_excess_ms = ops.relu(terms["taf_peak_ms"] - ops.maximum(terms["peak_ms"], 10))
    storm = ops.maximum(terms["taf_storm"], terms["taf_temporary_storm"]) + terms["report_storm"]
    odds_slope = MIN_ODDS_SLOPE + ops.sigmoid(head["odds_slope"] - 2) / 5
    log_odds = head["odds"] - 5.5 + 2 * storm + odds_slope * excess_ms
    p_convective = MAX_CONVECTIVE_P * evidence * ops.sigmoid(log_odds + _MAIN_ODDS_SLOPE * main_excess_ms)
    median_ms = 0.7 * terms["peak_ms"] + 8 * ops.exp(head["size"] / 5)
    median_ms += (
        0.4 + 0.6 * ops.sigmoid(head["size_slope"] - 1)
    ) * excess_ms + _MAIN_SIZE_SLOPE * main_excess_ms

    scores = ops.sigmoid(head["sharpness"]) * ops.log(outputs["p_direction"] + 1e-4)
    scores += ops.softplus(head["along_taf"]) * (1 + excess_ms / 5) * terms["strongest_cosines"]
    isotropic = MIN_ISOTROPIC_SHARE + (1 - MIN_ISOTROPIC_SHARE) * ops.sigmoid(head["isotropic"] - 1)
    mass = p_convective * (isotropic / (VARIABLE + 1) + (1 - isotropic) * ops.softmax(scores))
    p_direction = (1 - p_convective) * outputs["p_direction"] + mass
    return {
        **outputs,
        "p_direction": p_direction,
        "p_convective_by_direction": mass / p_direction,
        "convective_gust_ms": median_ms[:, 0],
        "convective_spread": np.array([0.08, 0.15], np.float32)
        * ops.exp(ops.tanh(head["convective_spread"] / 2) / 2),
    }
