"""Blends any number of weather models into one series, and measures their disagreement.

Each is first scaled and rotated to GFS's climate at the airport. Hours with and without it then form one
series, whose remaining bias the station model corrects. Winds are complex here: u + iv.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from windvane.domain.records import Floats, GridWinds, Integers, ReportSeries
from windvane.domain.times import DEFAULT_HOURS, HOUR
from windvane.domain.weather_models import Cell, WeatherModel
from windvane.features.timeline import Flags, Winds, get_history_start_h
from windvane.forecast.hourly_series import get_current_cycle
from windvane.forecast.matching import find_nearest_reports
from windvane.forecast.model_weights import compute_independence, fit_model_weights

# A model's weight rises from none to all as it covers these shares of GFS's hours in the next day.
COVERAGE_RANGE = 0.5, 0.75
FADE_HOURS = 4  # before a cycle expires, and on either side of the hours that a model lacks
# With this much shared history, half of a bias is removed. In less, a mistimed front would look like one.
BIAS_PRIOR_HOURS = 48
# Light winds from different directions cancel, as the reports confirm, but two gales must not give a calm.
# At each of these mean speeds, the blend may be below it by this much.
CANCELLATION_SPEEDS_MS, MAX_CANCELLATION_MS = (3, 5, 8), (2, 0.5, 0)
# The blend represents a model whose wind is within the first distance of its own. Beyond that the model gets
# a distribution of its own, which has all its weight from the second.
MIXING_DISTANCES_MS = 2.5, 3
# Likewise for the stronger of the two winds. From about 6 kt, it can be over a tailwind limit of 5 kt.
MIXING_SPEEDS_MS = 2.5, 2.8
MINOR_WEIGHT = 0.15  # below it, a model must be further away
# Once the departing models have this much weight, the blend no longer represents the others either.
SPLIT_WEIGHTS = 0.2, 0.33
NEGLIGIBLE_WEIGHT = 0.01
MIN_FLAGGED_WEIGHT = 0.25  # of the departing models, for an hour to be marked as a disagreement
MIXING_REACH_H = 6  # the features of an hour read the grid wind this far before and after it
# The prior variance among the models, and its weight.
PRIOR_SPEED_VARIANCE, PRIOR_HEADING_VARIANCE, PRIOR_HOURS = 0.25, 0.0375, 24
# The share of the forecast's variance that is proportional to the disagreement.
SPEED_VARIANCE_SHARE, DIRECTION_VARIANCE_SHARE = 0.05, 0.1
# The minimum is 1, since a narrower blend could be less likely to exceed a limit than every model.
MAX_INFLATION = 2
_TIME_KERNEL = np.array([1, 2, 3, 3, 3, 2, 1]) / 15


@dataclass(frozen=True, slots=True)
class Blend:
    """The arrays have the rows of GFS, and GFS is the first model."""

    winds: GridWinds
    weights: Floats  # by model, in an hour that all of them reach
    inflation: Floats  # (row, 3): the factors for the speed's spread, the direction's spread and the peak
    model_winds: Winds  # (model, point, row), without their bias
    presence: Floats  # (model, row): from 0 where a model is absent to 1
    row_weights: Floats  # (model, row)

    def compute_mixture_weights(self, cell: Cell, rows: Integers, exposure: float) -> tuple[Floats, Flags]:
        """Return the (model, *rows.shape) weight of each model's own distribution, and where they disagree.

        The blend's distribution has the rest. `exposure` is the ratio of reported to grid speeds.
        """
        span = np.arange(rows.min() - MIXING_REACH_H, rows.max() + MIXING_REACH_H + 1)
        point_weights = np.array(cell.weights, np.float32) * exposure
        winds = point_weights @ self.model_winds.take(span, axis=2, mode="clip")
        blended = _as_complex(self.winds.uv_ms).take(span, axis=0, mode="clip") @ point_weights
        weights = self.row_weights.take(span, axis=1, mode="clip")
        distances_ms = np.abs(winds - blended) * np.sqrt(np.minimum(weights / MINOR_WEIGHT, 1))
        shares = np.interp(distances_ms, MIXING_DISTANCES_MS, (0, 1))
        shares *= np.interp(np.maximum(np.abs(winds), np.abs(blended)), MIXING_SPEEDS_MS, (0, 1))
        shares = np.maximum(shares, np.interp((weights * shares).sum(axis=0), SPLIT_WEIGHTS, (0, 1)))
        weights, columns = weights * (weights >= NEGLIGIBLE_WEIGHT), rows - span[0]
        nearby_shares = sliding_window_view(shares, 2 * MIXING_REACH_H + 1, axis=1).max(axis=2)
        is_disputed = (weights * shares).sum(axis=0)[columns] >= MIN_FLAGGED_WEIGHT
        return weights[:, columns] * nearby_shares[:, columns - MIXING_REACH_H], is_disputed

    def build_scenario(self, model_index: int, day_epoch_h: int) -> GridWinds:
        """Return the blend's history, followed from `day_epoch_h` on by one model's wind."""
        uv_ms, rows = self.winds.uv_ms.copy(), slice(self.winds.valid_epoch_h.searchsorted(day_epoch_h), None)
        winds = _as_complex(uv_ms)[rows].T
        winds += (self.model_winds[model_index, :, rows] - winds) * self.presence[model_index, rows]
        return replace(self.winds, uv_ms=uv_ms)


def compute_availability(
    gfs: GridWinds, hours: GridWinds, model: WeatherModel, issued_epoch_h: Integers
) -> Floats:
    """Return, for each issue, a factor for the model's weight: 1 if it is fresh and covers the next day.

    It applies to the history too, since after a blended history the hours without the model would be
    overconfident. It reaches 0 at the model's `max_age`.
    """
    if not len(hours):
        return np.zeros(len(issued_epoch_h))
    span_h = np.array([issued_epoch_h, issued_epoch_h + DEFAULT_HOURS])
    gfs_start, gfs_end = gfs.valid_epoch_h.searchsorted(span_h, "right")
    start, end = hours.valid_epoch_h.searchsorted(span_h, "right")
    coverage: Floats = np.interp((end - start) / np.maximum(gfs_end - gfs_start, 1), COVERAGE_RANGE, (0, 1))
    cycles_h = hours.cycle_epoch_h
    # A table without cycle times is one long cycle, whose age is meaningless.
    if cycles_h[0] == cycles_h[-1] and hours.valid_epoch_h[-1] - cycles_h[0] > model.leads_h[-1]:
        return coverage
    expiry_h = get_current_cycle(hours) + model.max_age / HOUR
    freshness: Floats = np.interp(expiry_h - issued_epoch_h, (0, FADE_HOURS), (0, 1))
    return coverage * freshness


def blend_models(
    cell: Cell, day_epoch_h: int, series: Sequence[GridWinds], availability: Floats, reports: ReportSeries
) -> Blend:
    """Blend `series`, of which GFS's is the first. Only the days before `day_epoch_h` are fitted."""
    gfs, point_weights = series[0], np.array(cell.weights, np.float32)
    hours = gfs.valid_epoch_h - day_epoch_h
    start, today, end = hours.searchsorted([get_history_start_h(0), 0, 3 * 24])
    past = slice(start, today)
    winds, presence = _align_to_gfs(series)
    speeds_ms = np.abs(winds)
    is_present = (presence[:, past] > 0).astype(np.float32)
    ratio = (is_present @ speeds_ms[0, :, past].T + 1) / (speeds_ms[..., past].sum(axis=2) + 1)
    rotation = np.angle(np.vecdot(winds[..., past], winds[0, :, past]) + 1)
    share = 1 - 1 / (1 + (is_present.sum(axis=1, keepdims=True) / BIAS_PRIOR_HOURS) ** 2)
    winds *= (ratio**share * np.exp(1j * rotation * share))[..., None]
    speeds_ms *= (ratio**share)[..., None]

    at_airport = point_weights @ winds
    prior = availability * compute_independence(at_airport[:, start:end], presence[:, start:end])
    truth = find_nearest_reports(reports, gfs.valid_epoch_h[past])
    fitted = fit_model_weights(at_airport[:, past], presence[:, past], prior, hours[past], truth)
    weights = _normalize(np.array(fitted) * availability, axis=1).astype(np.float32)
    vector_weights, speed_weights = _normalize(weights[..., None] * presence, axis=1)

    vector = (winds * vector_weights[:, None]).sum(axis=0)
    vector += np.float32(1e-4) * winds[0]  # breaks the tie between two opposite winds
    vector_ms, speed_ms = np.abs(vector), np.einsum("mpr,mr->pr", speeds_ms, speed_weights)
    cancellation_ms = np.einsum("mpr,mr->pr", speeds_ms, vector_weights) - vector_ms
    cancellation_ms = cancellation_ms.clip(
        0, np.interp(speed_ms, CANCELLATION_SPEEDS_MS, MAX_CANCELLATION_MS)
    )
    speed_ms -= cancellation_ms
    vector *= np.maximum(speed_ms, vector_ms / 2) / (vector_ms + np.float32(1e-9))
    uv_ms = np.ascontiguousarray(vector.T)[..., None].view(np.float32)
    row_weights = (vector_weights + speed_weights) / 2
    spread_factors = _compute_spread_factors(
        at_airport, row_weights, presence[1:].max(axis=0, initial=0), past
    )
    # Only the quoted wind is cancelled. The peak, from which the probabilities come, keeps the mean speed.
    peak_factor = 1 + point_weights @ (cancellation_ms / (np.maximum(speed_ms, 0) + 1))
    inflation = np.transpose([*spread_factors, peak_factor]).clip(1, MAX_INFLATION).astype(np.float32)
    return Blend(replace(gfs, uv_ms=uv_ms), weights.mean(axis=0), inflation, winds, presence, row_weights)


def _as_complex(uv_ms: Floats) -> Winds:
    """Return u + iv, as a view if `uv_ms` is contiguous float32."""
    return np.ascontiguousarray(uv_ms, np.float32).view(np.complex64)[..., 0]


def _normalize(weights: Floats, axis: int) -> Floats:
    """Scale `weights` to sum to 1 along `axis`."""
    normalized: Floats = weights / weights.sum(axis=axis, keepdims=True)
    return normalized


def _align_to_gfs(series: Sequence[GridWinds]) -> tuple[Winds, Floats]:
    """Return the (model, point, row) winds on GFS's rows, with 0 where absent, and each model's presence."""
    valid_h = series[0].valid_epoch_h
    winds = np.empty((len(series), 4, len(valid_h)), np.complex64)
    presence = np.ones((len(series), len(valid_h)), np.float32)
    for index, hours in enumerate(series):
        rows = hours.valid_epoch_h.searchsorted(valid_h)
        winds[index] = _as_complex(hours.uv_ms).take(rows, axis=0, mode="clip").T
        if len(gaps := np.flatnonzero(hours.valid_epoch_h.take(rows, mode="clip") != valid_h)):
            winds[index, :, gaps], all_rows = 0, np.arange(len(valid_h))
            nearest_gaps = gaps[(gaps[1:] + gaps[:-1]).searchsorted(2 * all_rows)]
            presence[index] = np.minimum(np.abs(all_rows - nearest_gaps) / FADE_HOURS, 1)
    return winds, presence


def _compute_spread_factors(winds: Winds, weights: Floats, presence: Floats, past: slice) -> list[Floats]:
    """Return the factors for the speed and the direction, which are 1 in a row with a typical disagreement.

    `presence` is that of any model but GFS, without which the factors are 1 too.
    """
    speeds_ms = np.abs(winds)
    headings, mean_ms = winds * (1 / (speeds_ms + 1)), (weights * speeds_ms).sum(axis=0)
    speed_variance = (weights * (speeds_ms - mean_ms) ** 2).sum(axis=0) * 6 / (mean_ms + 2)
    heading_variance = (weights * np.abs(headings - (weights * headings).sum(axis=0)) ** 2).sum(axis=0)
    columns = []
    for variance, prior, share in (
        (speed_variance, PRIOR_SPEED_VARIANCE, SPEED_VARIANCE_SHARE),
        (heading_variance, PRIOR_HEADING_VARIANCE, DIRECTION_VARIANCE_SHARE),
    ):
        typical = (variance[past].sum() + prior * PRIOR_HOURS) / (presence[past].sum() + PRIOR_HOURS)
        smooth = np.convolve(
            variance.take(np.arange(-3, len(variance) + 3), mode="clip"), _TIME_KERNEL, "valid"
        )
        columns.append(np.sqrt(1 + share * presence * (smooth / typical - 1)))
    return columns
