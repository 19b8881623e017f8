"""Compares the forecast, the reports and the TAFs with one limit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from math import inf
from typing import NamedTuple

import numpy as np

from windvane.aviation.limits import (
    AppliedLimit,
    allow_light_variable_wind,
    stack_limits,
)
from windvane.aviation.runways import find_main_directions
from windvane.aviation.windows import WindowModel, compute_window_probability
from windvane.briefing.state import AirportState
from windvane.domain.airports import Limit


class SpanProbability(NamedTuple):
    """A limit's probability of exceedance over a range of forecast rows."""

    worst_row: int
    p_worst_hour: float
    p_any: float
    """That any report is over the limit on `runway`."""
    runway: int
    """Index of the runway that is best for the range as a whole."""
    p_any_by_runway: list[float]


@dataclass(frozen=True, eq=False)
class LimitAssessment:
    """One limit at one airport. The lists are indexed by forecast row, report or TAF group."""

    applied: AppliedLimit
    p_by_runway: list[list[float]]
    """(runway, row), to three decimals, as they are quoted."""
    best_runway: list[int]
    p_exceeded: list[float]
    """On the best runway of each hour."""
    direction_class: list[int]
    winds_over: list[bool]
    """The reports, and then the TAF groups."""
    report_count: int
    window_model: WindowModel
    is_over_by_runway: list[list[bool]]
    """(the reports and then the TAF groups, runway). Empty if there is a single runway."""
    _span_cache: dict[range, SpanProbability] = field(default_factory=dict)

    @property
    def limit(self) -> Limit:
        return self.applied.limit

    @property
    def runway_names(self) -> list[str | None]:
        return self.applied.runway_names

    @cached_property
    def reports_over(self) -> list[bool]:
        """Whether each report is over the limit."""
        return self.winds_over[: self.report_count]

    @cached_property
    def taf_groups_over(self) -> list[bool]:
        """Whether each TAF group's wind is over the limit."""
        return self.winds_over[self.report_count :]

    @cached_property
    def p_by_row(self) -> list[Sequence[float]]:
        """The probability of exceedance, as (row, runway)."""
        return list(zip(*self.p_by_runway, strict=True))

    def get_max_speeds_kt(self, row: int) -> tuple[int | None, ...]:
        """Return the highest mean and gust allowed from the forecast direction; None means unlimited."""
        return _compute_max_speeds(self.applied)[self.best_runway[row]][self.direction_class[row]]

    def map_to_runways(self, probabilities: Sequence[float]) -> dict[str, float]:
        """Key `probabilities` by runway name. The result is empty for a limit that needs no runway."""
        if not self.limit.needs_runway:
            return {}
        return {name: p for name, p in zip(self.runway_names, probabilities, strict=True) if name}

    @property
    def main_directions(self) -> list[list[int]]:
        return find_main_directions(self.applied.runways)

    def is_over_on_main_only(self, wind_index: int) -> bool:
        """Return whether a wind is over the limit on the main runways, and inside it on a secondary one."""
        is_over = self.is_over_by_runway[wind_index]
        if not any(is_over) or all(is_over):
            return False
        return any(all(is_over[index] for index in direction) for direction in self.main_directions)

    def compute_span_probability(self, rows: range) -> SpanProbability:
        """Return the probability of exceedance in the worst of `rows`, and in any of them."""
        if rows not in self._span_cache:
            worst = max(rows, key=self.p_exceeded.__getitem__)
            p_hourly = (p[rows.start : rows.stop] for p in self.p_by_runway)
            covariates, weights = self.window_model.compute_covariates(rows), self.window_model.window_weights
            p_any = [round(compute_window_probability(p, covariates, weights), 3) for p in p_hourly]
            if p_any[best := self.best_runway[worst]] > min(p_any):
                best = p_any.index(min(p_any))
            self._span_cache[rows] = SpanProbability(worst, self.p_exceeded[worst], p_any[best], best, p_any)
        return self._span_cache[rows]


@lru_cache(maxsize=1000)
def _compute_max_speeds(applied: AppliedLimit) -> list[list[tuple[int | None, ...]]]:
    """Return (mean, gust) in whole knots, by runway and direction class."""
    return [
        [tuple(None if kt == inf else int(kt) for kt in pair) for pair in by_class]
        for by_class in applied.max_kt.swapaxes(1, 2).tolist()
    ]


def assess_without_light_variable_wind(state: AirportState, limit: LimitAssessment) -> LimitAssessment:
    """Assess `limit` as if no light variable wind were a tailwind. Return `limit` if that is the same."""
    relaxed = allow_light_variable_wind(limit.applied)
    return limit if relaxed is limit.applied else assess_applied(state, [relaxed])[0]


def assess_applied(state: AirportState, limits: list[AppliedLimit]) -> list[LimitAssessment]:
    """Return the assessment of each of `limits`. The operations at an airport share them."""
    assessments = {applied: state.memo.get(applied) for applied in limits}
    if missing := tuple(applied for applied, assessment in assessments.items() if not assessment):
        for computed in _iter_assessments(state, missing):
            assessments[computed.applied] = state.memo[computed.applied] = computed
    return [assessment for applied in limits if (assessment := assessments[applied])]


def _iter_assessments(state: AirportState, limits: tuple[AppliedLimit, ...]) -> Iterator[LimitAssessment]:
    """Assess `limits`. Their runways are stacked, since NumPy's overhead per call would dominate."""
    stacked, direction_class, end = stack_limits(limits), state.direction_class.tolist(), 0
    p_exceeded = state.exceedance.compute_by_runway(stacked).round(3)
    is_over = stacked.is_exceeded_by_runway(state.reported_winds)
    p_lists, over_lists = p_exceeded.tolist(), is_over.tolist()
    for applied in limits:
        rows = slice(end, end := end + len(applied.runways))
        p_lowest, winds_over, is_over_by_runway = p_lists[rows.start], over_lists[rows.start], []
        best_runway = [0] * len(p_lowest)
        if len(applied.runways) > 1:
            # Among runways with equal probability, the best allows the highest gust from that direction.
            max_gust_kt = applied.max_kt[:, 1, state.direction_class]
            best_runway = (p_exceeded[rows] - 1e-7 * np.minimum(max_gust_kt, 999)).argmin(axis=0).tolist()
            p_lowest, winds_over = p_exceeded[rows].min(axis=0).tolist(), is_over[rows].all(axis=0).tolist()
            is_over_by_runway = is_over[rows].T.tolist()
        yield LimitAssessment(
            applied,
            p_lists[rows],
            best_runway=best_runway,
            p_exceeded=p_lowest,
            direction_class=direction_class,
            winds_over=winds_over,
            report_count=len(state.reports),
            window_model=state.window_model,
            is_over_by_runway=is_over_by_runway,
        )
