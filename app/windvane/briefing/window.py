"""Summaries of several hours: each limit's outlook, the worst values, and the change since the last cycle."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from math import inf
from operator import itemgetter
from typing import NamedTuple, cast

from windvane.aviation.taf import is_prevailing
from windvane.aviation.wind_coding import QuotedWinds, compute_veer_deg
from windvane.aviation.windows import compute_outlook_probabilities
from windvane.briefing.airport import Briefing
from windvane.briefing.assessment import LimitAssessment
from windvane.briefing.limits import LimitSet, UnusableLimit, assess_any_limit, assess_limits
from windvane.briefing.operation import Operation
from windvane.briefing.runway_state import RunwayState, RunwayStates, split_rows
from windvane.briefing.schemas.forecast import (
    BestWindow,
    Hour,
    MovedHour,
    Movement,
    Outlook,
    RunwayWind,
    Worst,
    WorstOfLimit,
    WorstOnRunway,
)
from windvane.briefing.span import BriefingSpan, select_latest_report
from windvane.briefing.state import AirportState
from windvane.briefing.wind_rules import check_wind, is_forecast_unlimited
from windvane.domain.records import Forecast
from windvane.domain.times import HOUR

# Across a longer gap between reports, the wind may have been inside the limit.
MAX_REPORT_GAP_S = 3 * 3600
_SPEEDS = itemgetter("speed_kt", "speed_p90_kt", "gust_kt", "gust_p90_kt")
_COMPONENTS = itemgetter("crosswind_kt", "gust_crosswind_kt", "headwind_kt", "gust_headwind_kt")


class BestHours(NamedTuple):
    start: datetime
    end: datetime
    p_any_by_limit: dict[str, float]
    p_any: float
    """That a report is over any of the limits."""

    def build_window(self, limit_name: str | None = None) -> BestWindow:
        """Return the window with the probability of one limit, or else that of any."""
        p_any = self.p_any if limit_name is None else self.p_any_by_limit.get(limit_name, 0.0)
        return {"start": self.start, "end": self.end, "p_any_exceeded": p_any}


def build_outlook(
    state: AirportState,
    span: BriefingSpan,
    limit: LimitAssessment | UnusableLimit,
    best_hours: BestHours | None,
) -> Outlook:
    """Return since when `limit` has been exceeded, how soon that may end, and its chance in `best_hours`."""
    over_since = within_1h = within_2h = None
    is_lower_bound = False
    latest = select_latest_report(state, span.next_hour)
    if isinstance(limit, LimitAssessment) and any(limit.reports_over[index] for index in latest):
        over_since, is_lower_bound = _find_exceedance_start(state, limit)
        within_1h, within_2h = _compute_inside_probabilities(state, span.next_hour, limit)
    return {
        "name": limit.limit.name,
        "over_since": over_since,
        "over_since_at_least": is_lower_bound,
        "p_inside_within_1h": within_1h,
        "p_inside_within_2h": within_2h,
        "best_window": best_hours.build_window(limit.limit.name) if best_hours else None,
    }


def _find_exceedance_start(state: AirportState, limit: LimitAssessment) -> tuple[datetime, bool]:
    """Return when the latest run of reports over `limit` starts, and whether it may have started earlier."""
    times = state.report_epoch_s
    for first in range(len(times) - 1, 0, -1):
        has_gap = times[first] - times[first - 1] > MAX_REPORT_GAP_S
        if has_gap or not limit.reports_over[first - 1]:
            return state.get_report_time(first), has_gap
    return state.get_report_time(0), True


def _compute_inside_probabilities(
    state: AirportState, next_hour: datetime, limit: LimitAssessment
) -> tuple[float, float] | tuple[None, None]:
    """Return the probabilities that a report is inside `limit` within 1 h and within 2 h."""
    if not (rows := state.find_rows(next_hour, next_hour + 2 * HOUR)):
        return None, None
    # Measured from the issue time, so that the response is constant until the next report or hour.
    hour_fraction = min(max(1 - (next_hour - state.forecast.issued_at) / HOUR, 0), 1)
    p_hourly = [limit.p_exceeded[min(rows.start + offset, rows[-1])] for offset in range(3)]
    covariates, weights = limit.window_model.compute_covariates(rows), limit.window_model.outlook_weights
    within_1h, within_2h = compute_outlook_probabilities(p_hourly, hour_fraction, covariates, weights)
    return round(float(within_1h), 3), round(float(within_2h), 3)


def find_best_hours(briefing: Briefing) -> BestHours | None:
    """Return the three consecutive hours least likely to be over any limit, among the requested hours.

    With an ETA, the search runs at least to its window. Return None if a limit is unusable, or there is none.
    """
    state, span, operation = briefing.state, briefing.span, briefing.operation
    if not briefing.limits or len(briefing.usable_limits) < len(briefing.limits):
        return None
    rows = state.find_rows(span.next_hour, max(span.end, span.next_hour + (span.hours - 1) * HOUR))
    if (key := (operation, rows)) not in state.memo:
        state.memo[key] = best_hours = _search_best_hours(state, operation, rows)
        return best_hours
    return cast(BestHours | None, state.memo.get(key))


def _search_best_hours(state: AirportState, operation: Operation, rows: range) -> BestHours | None:
    """Return the three consecutive `rows` with the lowest total cost, or None if none can be used."""
    runs: Iterable[tuple[range, RunwayStates]] = [(rows, (RunwayState(),))]
    if operation.types or state.airport.overrides:
        runs = split_rows(state, operation, rows)
    costs, limit_sets = [0.0] * rows.stop, []
    for run, runway_states in runs:
        for runway_state in runway_states:
            limits = assess_limits(state, operation, runway_state, runway_state.overrides)
            limit_sets.append((run, limits))
            run_costs = _compute_hour_costs(state, limits, run, is_temporary=runway_state.is_temporary)
            costs[run.start : run.stop] = map(max, costs[run.start : run.stop], run_costs)
    hours_h = state.valid_epoch_h
    totals = [
        (round(total, 3), row)
        for row in rows[:-2]
        if (total := costs[row] + costs[row + 1] + costs[row + 2]) < inf
        and hours_h[row + 2] - hours_h[row] == 2
    ]
    if not totals:
        return None
    best, p_any_by_limit = range(first := min(totals)[1], first + 3), dict[str, float]()
    in_window = [limits for run, limits in limit_sets if run.start < best.stop and best.start < run.stop]
    for limit in (limit for limits in in_window for limit in limits.usable):
        p_any = limit.compute_span_probability(best).p_any
        p_any_by_limit[limit.limit.name] = max(p_any, p_any_by_limit.get(limit.limit.name, 0))
    assessments = (limit for limits in in_window for limit in assess_any_limit(state, limits))
    p_any = max(limit.compute_span_probability(best).p_any for limit in assessments)
    return BestHours(state.valid_times[best[0]], state.valid_times[best[-1]], p_any_by_limit, p_any)


def _compute_hour_costs(
    state: AirportState, limits: LimitSet, rows: range, *, is_temporary: bool
) -> list[float]:
    """Return each row's probability of being over any of `limits`, or infinity for an hour to avoid."""
    if not rows or not limits.usable or len(limits.usable) < len(limits.assessments):
        return [inf] * len(rows)
    assessments = assess_any_limit(state, limits)
    by_row = zip(*(limit.p_exceeded[rows.start : rows.stop] for limit in assessments), strict=True)
    costs = [inf if state.forecast_gales[row] else max(p) for row, p in zip(rows, by_row, strict=True)]
    for row in rows if limits.sector_max_kt else ():
        if is_forecast_unlimited(state, limits, row):  # its probability is near 0, but it is not safe
            costs[row - rows.start] += 1
    times = state.valid_times
    for index in () if is_temporary else state.find_taf_groups(times[rows[0]], times[rows[-1]]):
        in_force, check = state.taf_groups[index], check_wind(state, limits, len(state.reports) + index)
        if check and (check.over or check.is_gale) and is_prevailing(in_force.group):
            for row in rows:
                if in_force.start <= times[row] < in_force.end:
                    costs[row - rows.start] = inf
    return costs


def build_worst(briefing: Briefing, hours: Sequence[Hour]) -> Worst:
    """Return the maximum of each speed, runway component and probability over `hours`."""
    speed_kt, speed_p90_kt, gust_kt, gust_p90_kt = map(max, zip(*map(_SPEEDS, hours), strict=True))
    return {
        "speed_kt": speed_kt,
        "speed_p90_kt": speed_p90_kt,
        "gust_kt": gust_kt,
        "gust_p90_kt": gust_p90_kt,
        "runways": list(map(_build_worst_on_runway, zip(*[hour["runways"] for hour in hours], strict=True))),
        "limits": [_build_worst_of_limit(limit, briefing.span.rows) for limit in briefing.limits],
    }


def _build_worst_on_runway(winds: Sequence[RunwayWind]) -> WorstOnRunway:
    """Return the highest crosswind and tailwind, mean and gust, among one runway's hourly `winds`."""
    crosswinds, gust_crosswinds, headwinds, gust_headwinds = zip(*map(_COMPONENTS, winds), strict=True)
    return {
        "runway": winds[0]["runway"],
        "crosswind_kt": max(crosswinds),
        "gust_crosswind_kt": max(gust_crosswinds),
        "tailwind_kt": max(0.0, -min(headwinds)),
        "gust_tailwind_kt": max(0.0, -min(gust_headwinds)),
    }


def _build_worst_of_limit(assessment: LimitAssessment | UnusableLimit, rows: range) -> WorstOfLimit:
    """Return a limit's probability of exceedance in the worst of `rows`, and in any of them."""
    worst: WorstOfLimit = {
        "name": assessment.limit.name,
        "verified": assessment.limit.verified,
        "p_exceeded": None,
        "p_any_exceeded": None,
        "runway": assessment.limit.runway,
        "p_any_exceeded_by_runway": {},
    }
    if isinstance(assessment, LimitAssessment):
        probability = assessment.compute_span_probability(rows)
        worst["p_exceeded"], worst["p_any_exceeded"] = probability.p_worst_hour, probability.p_any
        worst["runway"] = assessment.runway_names[probability.runway]
        worst["p_any_exceeded_by_runway"] = assessment.map_to_runways(probability.p_any_by_runway)
    return worst


class PreviousCycle:
    """The winds of the last forecast from the previous GFS cycle, by valid epoch hour."""

    def __init__(self, forecast: Forecast) -> None:
        self.cycle, self.issued_at = forecast.cycle, forecast.issued_at
        winds = QuotedWinds.from_distribution(forecast.distribution).split_by_hour()
        self.winds = dict(zip(forecast.valid_epoch_h.tolist(), winds, strict=True))


def build_movement(previous: PreviousCycle, briefing: Briefing) -> Movement | None:
    """Return each hour's change of wind since `previous`, or None if they have no hour in common."""
    state = briefing.state
    hours: list[MovedHour] = [
        {
            "valid_time": state.valid_times[row],
            "wind_before": previous_wind.coded,
            "speed_change_kt": round(state.hour_winds[row].speed_kt - previous_wind.speed_kt, 1) + 0.0,
            "direction_change_deg": compute_veer_deg(previous_wind, state.hour_winds[row]),
        }
        for row in briefing.span.rows
        if (previous_wind := previous.winds.get(state.valid_epoch_h[row]))
    ]
    return {"gfs_cycle": previous.cycle, "issued_at": previous.issued_at, "hours": hours} if hours else None
