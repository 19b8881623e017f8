"""The first guess, a daily ridge regression of the reports on the grid wind, and its direct features."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from windvane.domain.records import Floats, Integers
from windvane.features.feature_set import FeatureSet
from windvane.features.timeline import (
    PAST,
    PAST_SLOTS,
    SLOT_COUNT,
    SLOTS_PER_HOUR,
    Winds,
    normalize,
    to_complex,
)
from windvane.features.timeline_stack import TimelineStack

DECAY_TIME_H = 40 * 24  # anemometers are moved and seasons change, so older reports get less weight
RECENCY_WEIGHTS = np.exp(np.arange(-PAST_SLOTS, 0, dtype=np.float32) / (DECAY_TIME_H * SLOTS_PER_HOUR))
RIDGE_PENALTY = 4
_TARGET_COUNT = 5


@dataclass(frozen=True, slots=True)
class FirstGuess:
    """Arrays of (timeline, slot). With no history, the first guess is the grid wind."""

    smooth_grid: Winds  # six-hour vector mean
    smooth_grid_ms: Floats  # six-hour mean speed
    speed_ms: Floats
    wind: Winds
    heading: Winds  # the expected unit vector: the steadier the direction, the nearer its modulus is to 1


class FirstGuessRegression:
    """Regresses the reports' differences from the grid wind on that wind and the time of day."""

    def __init__(self, stack: TimelineStack, grid: Winds) -> None:
        """Take `grid` as the stack's grid wind, on any scale."""
        grid_ms = np.abs(grid)
        self._smooth, self._smooth_ms = smooth, smooth_ms = _smooth_slots(grid), _smooth_slots(grid_ms)
        self.wind, self.speed_ms = (grid + smooth) * 0.5, (grid_ms + smooth_ms) / 2
        self._heading = self.wind * (1 / (np.abs(self.wind) + 2))
        wind_error = stack.speed_ms * stack.heading - self.wind
        heading_error = stack.heading - self._heading
        targets = [stack.speed_ms - self.speed_ms, wind_error.real, wind_error.imag]
        targets += [heading_error.real, heading_error.imag]
        predictors = _build_predictors(stack, grid - smooth, grid_ms - smooth_ms, smooth, smooth_ms)
        self._table = np.array([*predictors, *targets]).swapaxes(0, 1)

    def compute_normal_equations(self, weights: Floats) -> Floats:
        """Return (timeline, predictor, predictors and then targets) sums of products over the past slots."""
        weighted = (table[PAST] * root for table, root in zip(self._table, np.sqrt(weights), strict=True))
        # A symmetric product takes half the time.
        return np.array([(past @ past.T)[:-_TARGET_COUNT] for past in weighted])

    def predict(self, normal_equations: Floats) -> FirstGuess:
        """Solve the ridge regression, and return the grid wind of every slot corrected by it."""
        gram, moments = normal_equations[..., :-_TARGET_COUNT], normal_equations[..., -_TARGET_COUNT:]
        coefficients = np.linalg.solve(gram + RIDGE_PENALTY * np.eye(gram.shape[-1]), moments)
        errors = coefficients.mT.astype(np.float32) @ self._table[:, :-_TARGET_COUNT]
        speed_ms, wind_north, wind_east, heading_north, heading_east = errors.swapaxes(0, 1)
        return FirstGuess(
            smooth_grid=self._smooth,
            smooth_grid_ms=self._smooth_ms,
            speed_ms=np.maximum(self.speed_ms + speed_ms, 0.2),
            wind=self.wind + to_complex(wind_north, wind_east),
            heading=self._heading + to_complex(heading_north, heading_east),
        )


def fit_first_guess(stack: TimelineStack) -> FirstGuess:
    """Fit the grid wind to the past reports, weighted by recency, and return the corrected wind."""
    regression = FirstGuessRegression(stack, stack.grid)
    return regression.predict(regression.compute_normal_equations(RECENCY_WEIGHTS * stack.is_paired[PAST]))


def _pad_slots(values: NDArray[Any], count: int) -> NDArray[Any]:
    """Return `values` with the first and the last slot repeated `count` times."""
    return np.concatenate([values[:, :1].repeat(count, 1), values, values[:, -1:].repeat(count, 1)], axis=1)


def _shift_hours(values: NDArray[Any], *shifts_h: int) -> list[NDArray[Any]]:
    """Return, for each of `shifts_h`, the value that many hours after each slot."""
    margin = max(map(abs, shifts_h)) * SLOTS_PER_HOUR
    padded = _pad_slots(values, margin)
    return [padded[:, margin + hours * SLOTS_PER_HOUR :][:, :SLOT_COUNT] for hours in shifts_h]


def _smooth_slots(values: NDArray[Any]) -> NDArray[Any]:
    """Return the trapezoidal mean of 13 slots, by pairwise sums, which are faster than a convolution."""
    padded = _pad_slots(values, 6)
    pairs = padded[:, :-1] + padded[:, 1:]
    twos = pairs[:, :-1] + pairs[:, 1:]
    fours = twos[:, :-2] + twos[:, 2:]
    mean: NDArray[Any] = (fours[:, :-8] + fours[:, 4:-4] + fours[:, 8:]) * (1 / 24)
    return mean


def _build_predictors(
    stack: TimelineStack, anomaly: Winds, anomaly_ms: Floats, smooth: Winds, smooth_ms: Floats
) -> list[Floats]:
    """Return the predictors, from the smoothed grid wind and the grid wind's `anomaly` from it.

    A scale acts as a prior: a small one needs more reports to matter.
    """
    day, (sun_before,) = stack.day_phase, _shift_hours(stack.sun_height, -1)
    before, after = _shift_hours(smooth, -2, 2)
    early_ms, before_ms, after_ms, late_ms = _shift_hours(smooth_ms, -4, -2, 2, 4)
    heading, strength = smooth * (1 / (np.abs(smooth) + 1)), smooth_ms / 5
    calmness, half_day = np.exp(-smooth_ms / 3), day * day
    scalars: list[Floats] = [
        np.full_like(strength, 2),
        2 * strength,
        anomaly_ms * 0.7,
        (after_ms - before_ms) * 0.3,
        (late_ms + early_ms - 2 * smooth_ms) * 0.2,
        calmness,
        np.maximum(sun_before, 0),
    ]
    harmonic, calm_day = strength * heading * heading, calmness * day
    vectors = [
        smooth * 0.2,
        anomaly * 0.25,
        (after - before) * 0.12,
        0.5 * heading,
        0.5 * harmonic,
        0.3 * harmonic * heading,
        day,
        0.6 * half_day,
        0.3 * half_day * day,
        0.3 * half_day * half_day,
        0.4 * strength * day,
        calm_day,
        0.5 * calm_day * day,
        0.3 * heading * day,
        0.3 * heading * day.conj(),
    ]
    return [*scalars, *(term.real for term in vectors), *(term.imag for term in vectors)]


def compute_weather_features(
    stack: TimelineStack, guess: FirstGuess, position: Floats, targets: Integers
) -> FeatureSet:
    """Return grid wind and sun features for issues at `position` and the (issue, hour) slots `targets`."""

    def shift(hours: int) -> Integers:
        """Return the slots that are `hours` after `targets`."""
        return targets + hours * SLOTS_PER_HOUR

    grid, grid_ms, sun = stack.grid, stack.grid_ms, stack.sun_height
    day, smooth = stack.day_phase[:, targets], guess.smooth_grid
    now, horizon_h = np.rint(position).astype(np.int64), np.maximum(targets - position, 1) / SLOTS_PER_HOUR
    scalars = {
        "ahead": np.log(horizon_h) - 1.5,
        "hours_from_grid": stack.hours_from_grid[:, targets] / 2,
        "sun": 2 * sun[:, targets],
        "sun_3h_before": 2 * sun[:, shift(-3)],
        "sun_now": 2 * sun[:, now],
        "solar_time_cos": day.real,
        "solar_time_sin": day.imag,
        "grid_steadiness": 4 * (1 - np.abs(smooth[:, targets]) / (guess.smooth_grid_ms[:, targets] + 0.1)),
        "grid_turning": np.abs(normalize(smooth[:, shift(2)]) - normalize(smooth[:, shift(-2)])),
        "grid_change_since_now": np.abs(smooth[:, targets] - smooth[:, now]) / 3,
        "grid_turn_since_now": np.abs(normalize(smooth[:, targets]) - normalize(smooth[:, now])),
        "grid_speed_now": np.sqrt(grid_ms[:, now]) - 2,
        "guess_turn_since_now": np.abs(guess.heading[:, targets] - guess.heading[:, now]),
        "guess_speed_change": (guess.speed_ms[:, targets] - guess.speed_ms[:, now]) / 2,
    }
    for hours in (-6, -3, -1, 1, 3, 6):
        scalars[f"grid_speed_{hours:+}h"] = (grid_ms[:, shift(hours)] - grid_ms[:, targets]) / 1.5
    for hours in (-2, 2):
        scalars[f"guess_speed_{hours:+}h"] = guess.speed_ms[:, shift(hours)] - guess.speed_ms[:, targets]
    return FeatureSet(
        scalars=scalars,
        speeds={
            "guess": guess.speed_ms[:, targets],
            "grid": grid_ms[:, targets],
            "smooth_grid": guess.smooth_grid_ms[:, targets],
        },
        winds={
            "grid": grid[:, targets],
            "smooth_grid_before": smooth[:, shift(-2)],
            "smooth_grid_after": smooth[:, shift(2)],
            "guess": guess.wind[:, targets],
            "guess_heading": 4 * guess.heading[:, targets],
        },
        site={
            "grid": grid[:, targets] / 4,
            "grid_lean": grid[:, targets] / (grid_ms[:, targets] + 1),
            "grid_3h_before": grid[:, shift(-3)] / 4,
            "grid_3h_after": grid[:, shift(3)] / 4,
            "smooth_grid_6h_before": smooth[:, shift(-6)] / 4,
            "grid_now": grid[:, now] / 4,
            "day": day,
            "half_day": day**2,
            "quarter_day": day**4,
            "year": np.array([timeline.year_phase for timeline in stack.timelines])[:, None, None],
        },
    )
