"""Fits each weather model's weight at one airport, from the reports of the last 30 days.

The prior gives independent models equal weights, shares one weight among copies, and gives none to a model
that is unrelated to the reports. A ridge regression of the reports on the models' departures from the prior
mean then corrects it, first for the wind vector and from there for the speed.
Errors that the station model removes, such as diurnal ones, count against no model.

Winds are complex (model, hour) arrays of u + iv, and `hours` are relative to the day's midnight.
"""

from hashlib import sha256
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from windvane.domain.records import Floats, Integers, ReportSeries
from windvane.features.timeline import Winds

DECAY_TIME_DAYS = 20
HOURS_PER_CASE = 6  # errors persist, so this many hours are one independent sample
# The precision of the prior, in hours of reports whose residual is as large as the models' departures.
PRIOR_HOURS = 30
MIN_SHARE_OF_PRIOR = 0.2  # a model that has skill keeps some weight, so that its strong winds still count
# Two models are copies if their mean squared difference is under about this share of their mean square.
COPY_DIFFERENCE = 0.01
# A model loses its prior weight as its explained variance falls through these shares of the best model's,
# and the log likelihood ratio between the two rises through these values.
UNSKILLED_SHARES, UNSKILLED_EVIDENCE = (0.2, 0.5), (2, 6)
MAX_CACHED_FITS = 10_000  # of under 1 kB each. The arguments change only with a cycle or with the day
_MIN_PRIOR = 1e-4
_ANGLES = np.outer([1, 2], np.arange(24) * np.pi / 12)
_DIURNAL_TERMS = np.vstack([np.ones(24), np.cos(_ANGLES), np.sin(_ANGLES)]).astype(np.float32)


class ModelWeights(NamedTuple):
    """Each sums to 1 over the models. The best model for the speed need not be the best for the direction."""

    vector: Floats
    speed: Floats


def compute_independence(winds: Winds, presence: Floats) -> Floats:
    """Return 1 / (the number of copies) of each model, comparing each pair in the hours that both have.

    This is the independence weight of Sanderson, Knutti and Caldwell (2015). `winds` is 0 where absent.
    """
    is_present = (presence > 0).astype(np.float32)
    power = (winds * winds.conj()).real @ is_present.T
    power = power + power.T + 1e-3
    difference = np.maximum(1 - 2 * (winds @ winds.conj().T).real / power, 0)
    similarity = np.exp(-((difference / COPY_DIFFERENCE) ** 2))
    np.fill_diagonal(similarity, 1)
    independence: Floats = 1 / similarity.sum(axis=1)
    return independence


def _hash_arguments(
    winds: Winds, presence: Floats, prior: Floats, hours: Integers, truth: ReportSeries
) -> bytes:
    """Return the cache key for a call of `fit_model_weights`."""
    arrays = winds, presence, prior, hours, truth.speed_ms, truth.direction_deg_true
    return sha256(b"".join(array.tobytes() for array in arrays)).digest()


@cached(LRUCache(MAX_CACHED_FITS), _hash_arguments, Lock())
def fit_model_weights(
    winds: Winds, presence: Floats, prior: Floats, hours: Integers, truth: ReportSeries
) -> ModelWeights:
    """Return the weights that best explain `truth`. A model is not judged where its `presence` is 0."""
    has_speed, angle = np.isfinite(truth.speed_ms), np.radians(truth.direction_deg_true, dtype=np.float32)
    speed_ms = np.where(has_speed, truth.speed_ms, 0).astype(np.float32)
    reported = np.where(np.isfinite(angle), -speed_ms * (np.sin(angle) + 1j * np.cos(angle)), 0)
    # Every series is multiplied by the square root of its hour's weight, so plain products are weighted sums.
    speed_scale = has_speed * np.exp(hours / (2 * 24 * DECAY_TIME_DAYS), dtype=np.float32)
    scale, diurnal = speed_scale * (reported != 0), _DIURNAL_TERMS.take(hours % 24, axis=1)
    prior = prior * _compute_skill(winds * scale, reported * scale, presence * scale, diurnal * scale)
    prior = np.maximum(prior / prior.sum(), _MIN_PRIOR).astype(np.float32)

    shares, speeds_ms = prior[:, None] * presence, np.abs(winds)
    shares /= shares.sum(axis=0)
    mean = (shares * winds).sum(axis=0)
    # The conjugate lets the terrain channel the wind, and the harmonics let the exposure vary by direction.
    terms = np.concatenate([[mean, mean.conj()], diurnal]) * scale
    vector = _fit_departures(terms, (winds - mean) * presence * scale, reported * scale, prior, scale)
    shares = vector[:, None] * presence
    mean_ms = (shares * speeds_ms).sum(axis=0) / shares.sum(axis=0)
    harmonic = mean * mean / (mean_ms + 1)
    terms = np.concatenate([[mean_ms, mean.real, mean.imag, harmonic.real, harmonic.imag], diurnal])
    departures_ms = (speeds_ms - mean_ms) * presence * speed_scale
    speed = _fit_departures(terms * speed_scale, departures_ms, speed_ms * speed_scale, vector, speed_scale)
    return ModelWeights(vector, speed)


def _solve_least_squares(terms: NDArray[Any], targets: NDArray[Any]) -> NDArray[Any]:
    """Return the (target, term) least-squares coefficients, with a ridge that only keeps them finite."""
    conjugate = terms.conj()
    gram = conjugate @ terms.T + np.eye(len(terms), dtype=np.float32)
    return np.linalg.solve(gram, conjugate @ targets.T).T


def _compute_skill(winds: Winds, reported: Winds, presence: Floats, diurnal: Floats) -> Floats:
    """Return 1 for each model, falling to 0 for one that clearly explains little of what the best does."""
    series = np.concatenate([[reported], winds])
    series -= _solve_least_squares(diurnal, series) @ diurnal
    reported, winds, power = series[0], series[1:] * (presence > 0), np.abs(series) ** 2
    variances = (power[1:] * (presence > 0)).sum(axis=1) * ((presence > 0) @ power[0])
    explained = np.abs(winds @ reported.conj()) ** 2 / (1.001 * variances + 1e-6)
    case_counts = (presence * presence).sum(axis=1) / HOURS_PER_CASE
    best = explained[np.argmax(-case_counts * np.log1p(-explained))]
    evidence = case_counts * (np.log1p(-explained) - np.log1p(-best))
    is_unskilled = np.interp(explained / (best + 1e-6), UNSKILLED_SHARES, (1, 0))
    skill: Floats = 1 - is_unskilled * np.interp(evidence, UNSKILLED_EVIDENCE, (0, 1))
    return skill


def _fit_departures(
    terms: NDArray[Any], departures: NDArray[Any], target: NDArray[Any], prior: Floats, scale: Floats
) -> Floats:
    """Return `prior` plus the ridge coefficients of `departures`. The first of `terms` is the prior mean.

    A model's penalty is inversely proportional to its prior, so splitting it into copies changes nothing.
    """
    series = np.concatenate([[target], departures])
    coefficients = _solve_least_squares(terms, series)
    series -= coefficients @ terms
    residual, departures = series[0], series[1:] * coefficients[0, 0]
    component_count = 2 if np.iscomplexobj(target) else 1
    variance = (np.vdot(residual, residual).real / component_count + 24) / (scale @ scale + 24)
    gram = (departures.conj() @ departures.T).real + np.diag(PRIOR_HOURS * variance / prior)
    change = np.linalg.solve(gram, (departures.conj() @ residual).real)
    weights: Floats = np.maximum(prior + change, MIN_SHARE_OF_PRIOR * prior).astype(np.float32)
    weights /= weights.sum()
    return weights
