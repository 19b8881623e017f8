"""The probability that a report exceeds a limit in each hour."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from windvane.aviation.limits import AppliedLimit, Ceilings, stack_limits
from windvane.domain.records import SPREAD_OFFSET_MS, Distribution, Floats, Integers
from windvane.domain.wind import MS_PER_KT

# Relative spread of a coded gust's excess over its mean, unless the gust's own spread is smaller.
_EXCESS_RELATIVE_SPREAD = 0.13
# The gust of a convective report divided by its mean speed, for limits that treat the two differently.
CONVECTIVE_GUST_FACTOR = 1.6
_NO_CEILING_KT = 1000

# The minimum probabilities for the risk levels `high` and `watch`.
MIN_P_HIGH, MIN_P_WATCH = 0.5, 0.1


class PeakDistribution:
    """A two-piece logistic distribution of speed, with one scale below the median and another above."""

    def __init__(self, median_ms: Floats, spread: Floats) -> None:
        """Take `median_ms` as (hour, class), and `spread` as (hour, 2), scaled like `Distribution.spread`."""
        self.median_ms, self._spread = median_ms, spread
        self._per_ms = 1 / (median_ms + SPREAD_OFFSET_MS)
        below, above = 1 / np.maximum(spread.T[..., None], 1e-5)
        self._mean_slope, self._kink = (above + below) / 2, (above - below) / 2

    def select_hours(self, rows: Integers) -> "PeakDistribution":
        return PeakDistribution(self.median_ms[rows], self._spread[rows])

    def compute_upper_quantile(self, log_odds: float) -> Floats:
        """Return the speed below which the report lies with the positive `log_odds`."""
        return self.median_ms + log_odds * self._spread[:, 1:] * (self.median_ms + SPREAD_OFFSET_MS)

    def compute_log_odds_below(self, speed_ms: Floats, classes: slice | Integers = slice(None)) -> Floats:
        """Return the log odds of a report below `speed_ms`, by hour and direction class."""
        offset = (speed_ms - self.median_ms[:, classes]) * self._per_ms[:, classes]
        odds: Floats = offset * self._mean_slope + np.abs(offset) * self._kink
        return odds

    def compute_probability_above(self, speed_ms: Floats, classes: slice | Integers = slice(None)) -> Floats:
        probability: Floats = 1 / (1 + np.exp(np.minimum(self.compute_log_odds_below(speed_ms, classes), 40)))
        return probability


class Exceedance:
    """Computes the probability that a report drawn from `distribution` exceeds a limit."""

    def __init__(self, distribution: Distribution) -> None:
        median_ms, spread = distribution.speed_by_direction_ms, distribution.spread
        self._no_gust = PeakDistribution(median_ms, spread[:, :2])
        self._gust = PeakDistribution(median_ms + distribution.gust_lift_ms[:, None], spread[:, 2:])
        # Stored probabilities have three significant figures, so their sum may differ from 1.
        p_direction = distribution.p_direction / distribution.p_direction.sum(axis=1, keepdims=True)
        self._convective_rows = rows = np.flatnonzero(distribution.p_convective_by_direction.any(axis=1))
        if len(rows):
            self._p_convective = p_direction[rows] * distribution.p_convective_by_direction[rows]
            median_ms, tail_spread = (
                distribution.convective_gust_ms[rows],
                distribution.convective_spread[rows],
            )
            self._convective = PeakDistribution(median_ms[:, None], tail_spread)
            p_direction[rows] -= self._p_convective
        self._p_gusty = p_direction * distribution.p_gust_by_direction
        self._p_no_gust = p_direction - self._p_gusty
        self._excess_ms = distribution.coded_excess_ms[:, None]
        self._excess_spread = np.minimum(2 * spread[:, 3:], _EXCESS_RELATIVE_SPREAD)

    def compute_by_runway(self, applied: AppliedLimit) -> Floats:
        """Return the probability of exceeding `applied`, as (runway, hour). The limit's is the minimum."""
        return self._compute_probabilities(applied.ceilings)

    def compute_for_limits(self, limits: Sequence[AppliedLimit]) -> list[Floats]:
        """Return `compute_by_runway` for each of `limits`, in about the time of one call."""
        probabilities = self.compute_by_runway(stack_limits(tuple(limits)))
        ends = accumulate((len(applied.ceilings) for applied in limits), initial=0)
        return [probabilities[start:end] for start, end in pairwise(ends)]

    def compute_probability(self, ceilings: Ceilings) -> Floats:
        """Return the probability of exceeding `ceilings` in each hour."""
        probability: Floats = self._compute_probabilities((ceilings,))[0]
        return probability

    def _compute_probabilities(self, ceilings: tuple[Ceilings, ...]) -> Floats:
        """Return the probability of exceeding each of `ceilings`, as (ceilings, hour)."""
        classes, weights, pair_index, mean_ms, gust_ms, is_mean_stricter = _deduplicate_ceilings(ceilings)
        p_no_gust = self._no_gust.compute_probability_above(np.minimum(mean_ms, gust_ms)[pair_index], classes)
        gusty_ms = gust_ms
        if is_mean_stricter.any():
            # A report with a gust can exceed either ceiling, so take a soft minimum of the two.
            smoothing_ms = self._excess_spread * self._excess_ms + 1e-3
            by_mean_ms = mean_ms + self._excess_ms
            proximity = np.exp(-np.minimum(np.abs(by_mean_ms - gust_ms) / smoothing_ms, 40))
            soft_min_ms = np.minimum(by_mean_ms, gust_ms) - smoothing_ms * np.log1p(proximity)
            gusty_ms = np.where(is_mean_stricter, soft_min_ms, gust_ms)
        p_gusty = self._gust.compute_probability_above(gusty_ms[..., pair_index], classes)
        by_row = self._p_no_gust[:, classes] * p_no_gust + self._p_gusty[:, classes] * p_gusty
        if len(self._convective_rows):
            convective_ms = np.minimum(np.float32(CONVECTIVE_GUST_FACTOR) * mean_ms, gust_ms)
            p_above = self._convective.compute_probability_above(convective_ms)[:, pair_index]
            by_row[self._convective_rows] += self._p_convective[:, classes] * p_above
        probabilities: Floats = np.minimum(weights @ by_row.T, 1)
        return probabilities


class _CeilingRows(NamedTuple):
    direction_class: Integers
    weights: Floats
    """(ceilings, row)"""
    pair_index: Integers
    """Each row's index into the fields below. Many directions share a pair of ceilings."""
    mean_ms: Floats
    gust_ms: Floats
    is_mean_stricter: NDArray[np.bool_]
    """The limit has a lower ceiling for the mean than for the gust, in some direction."""


@lru_cache(maxsize=2000)
def _deduplicate_ceilings(all_ceilings: tuple[Ceilings, ...]) -> _CeilingRows:
    """Return the distinct finite rows of `all_ceilings`, with each one's weight in each of them.

    A speed exceeds a ceiling in whole knots from half a knot above.
    """
    weights: dict[tuple[float, ...], Floats] = defaultdict(lambda: np.zeros(len(all_ceilings)))
    for index, ceilings in enumerate(all_ceilings):
        mean_kt, gust_kt = np.minimum([ceilings.mean_kt, ceilings.gust_kt], _NO_CEILING_KT)
        is_limited = (np.minimum(mean_kt, gust_kt) < _NO_CEILING_KT) & (ceilings.weight > 0)
        is_mean_stricter = (mean_kt < gust_kt)[is_limited].any().item()
        rows = np.array([ceilings.direction_class, mean_kt, gust_kt, ceilings.weight]).T
        for *row, weight in rows[is_limited].tolist():
            weights[*row, is_mean_stricter][index] += weight
    pairs: dict[tuple[float, ...], int] = {}
    pair_index = np.array([pairs.setdefault(key[1:], len(pairs)) for key in weights], np.int64)
    classes = np.array([key[0] for key in weights], np.int64)
    *max_kt, is_mean_stricter = np.reshape(list(pairs), (-1, 3)).T
    mean_ms, gust_ms = ((np.array(max_kt) + 0.5) * MS_PER_KT).astype(np.float32)
    by_ceilings = np.reshape(list(weights.values()), (-1, len(all_ceilings))).T
    return _CeilingRows(classes, by_ceilings, pair_index, mean_ms, gust_ms, is_mean_stricter > 0)
