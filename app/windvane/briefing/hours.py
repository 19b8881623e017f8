"""Builds a forecast's hours: the quoted wind, its change, the runway components and the limits.

To add an hourly field, declare it in `schemas.forecast.Hour` and fill it here. A scalar gets a CSV column.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import isnan
from typing import Literal

from windvane.aviation.exceedance import MIN_P_HIGH
from windvane.aviation.runways import to_magnetic
from windvane.aviation.wind_coding import (
    TARGET_HIT_RATE,
    HourWind,
    compute_veer_deg,
    list_significant_changes,
)
from windvane.briefing.airport import Briefing
from windvane.briefing.assessment import LimitAssessment
from windvane.briefing.hour_columns import GridColumns, HourColumns, compute_hour_columns
from windvane.briefing.limits import UnusableLimit
from windvane.briefing.reasons import Segment
from windvane.briefing.runway_state import resolve_runway_states
from windvane.briefing.schemas.forecast import GridWind, Hour, LimitChance, RunwayWind
from windvane.briefing.span import REPORT_VALIDITY
from windvane.briefing.state import AirportState
from windvane.domain.airports import DRY, Runway
from windvane.domain.records import DIRECTIONS_DEG

_CROSSWIND_SIDES: dict[float, Literal["left", "right"] | None] = {-1: "left", 0: None, 1: "right"}


class HourTable:
    """The hourly values of one forecast that are the same for every query, rounded as they are quoted."""

    def __init__(self, state: AirportState, columns: HourColumns) -> None:
        self._state, self._base_hours = state, dict[int, Hour]()
        self._scalars, self._components, (self._stft, *model_winds) = columns
        self._model_winds = dict(zip(["gfs", *state.forecast.further_models], model_winds, strict=True))

    def build_hours(self, briefing: Briefing) -> list[Hour]:
        """Return the hours of `briefing`, with its runways and limits."""
        hours = []
        for segment in briefing.chronological_segments:
            hours += self._build_segment_hours(briefing, segment)
        operation, state = briefing.operation, self._state
        # Without a type or an override, a change of condition starts no segment.
        if state.precipitation_periods and not (
            briefing.span.eta or operation.types or state.airport.overrides
        ):
            for hour in hours:
                time = hour["valid_time"]
                strictest = resolve_runway_states(state, operation, time, time)[-1]
                hour["condition"], hour["condition_source"] = strictest.condition, strictest.source
        return hours

    def _build_segment_hours(self, briefing: Briefing, segment: Segment) -> list[Hour]:
        """Return the response's hours for `segment`, with its runway, condition and limits filled in."""
        rows, usable_limits, hours = segment.span.rows, segment.limits.usable, []
        limits, (condition, source, *_) = briefing.align_limits(segment.limits), segment.runway_state
        for row, (runway, into_wind) in zip(rows, self._select_runways(briefing, segment), strict=True):
            if row not in self._base_hours:
                self._base_hours[row] = self._build_base_hour(row)
            hour = self._base_hours[row].copy()
            if usable_limits and hour["significant_change"] is not None:
                crossings = filter(None, [_describe_limit_crossing(limit, row) for limit in usable_limits])
                hour["change_reasons"] = reasons = [*hour["change_reasons"], *crossings]
                hour["significant_change"] = bool(reasons)
            hour["runway"], hour["runway_into_wind"] = runway, into_wind
            hour["condition"], hour["condition_source"] = condition, source
            hour["limits"] = [_build_hour_limit(limit, row) for limit in limits]
            hours.append(hour)
        return hours

    def _build_base_hour(self, row: int) -> Hour:
        """Return the hour at `row`, with placeholders for the fields that depend on the query."""
        state, scalars = self._state, self._scalars[row].tolist()
        p10_kt, p90_kt, gust_p90_kt, speed_ms, p_variable, p_hit, p_gust, true_deg = scalars
        wind, previous_wind = state.hour_winds[row], _get_previous_wind(state, row)
        veer_deg = compute_veer_deg(previous_wind, wind) if previous_wind else None
        reasons = list_significant_changes(previous_wind, wind) if previous_wind else []
        all_winds = {name: _build_grid_wind(columns, row) for name, columns in self._model_winds.items()}
        models = {name: wind for name, wind in all_winds.items() if not isnan(wind["speed_kt"])}
        is_mixed = state.forecast.is_mixed
        return {
            "valid_time": state.valid_times[row],
            "wind": wind.coded,
            "speed_kt": wind.speed_kt,
            "speed_ms": speed_ms,
            "speed_p10_kt": p10_kt,
            "speed_p90_kt": p90_kt,
            "gust_kt": wind.gust_kt,
            "gust_p90_kt": max(gust_p90_kt, wind.gust_kt),
            "p_gust": p_gust,
            "gale": state.forecast_gales[row],
            "direction_deg_true": int(true_deg) or None,
            "direction_deg_magnetic": _map_magnetic_directions(state.variation_deg).get(true_deg),
            "p_variable": p_variable,
            "p_direction_within_20deg": p_hit,
            "direction_within_20deg": None if wind.direction_deg_true is None else p_hit >= TARGET_HIT_RATE,
            "direction_change_deg": veer_deg and abs(veer_deg),
            "significant_change": bool(reasons) if previous_wind else None,
            "change_reasons": reasons,
            "stft": _build_grid_wind(self._stft, row),
            "gfs": all_winds["gfs"],
            "ifs": models.get("ifs"),
            "weather_models": models,
            "weather_models_disagree": is_mixed is not None and bool(is_mixed[row]),
            "runways": list(map(_build_runway_wind, state.runways, self._components[row].tolist())),
            "runway": None,
            "runway_into_wind": None,
            "condition": DRY,
            "condition_source": "default",
            "limits": [],
        }

    def _select_runways(self, briefing: Briefing, segment: Segment) -> list[tuple[str | None, str | None]]:
        """Return each hour's `runway` and `runway_into_wind`.

        `runway` is an end of the runway that the probability is for. The query's limits take precedence.
        """
        state, operation, overrides = briefing.state, briefing.operation, segment.runway_state.overrides
        names = [end.name for end in state.runways]
        indices = {end: index for index, end in enumerate(state.runways)}
        requested_ends = [indices[end] for end in operation.filter_runways(state.runways, overrides)]
        usable_ends = requested_ends
        if operation.runway:
            usable_ends = [
                indices[end] for end in operation.drop_runway().filter_runways(state.runways, overrides)
            ]
        deciding = None
        for assessment in segment.limits.usable:
            if assessment.limit.needs_runway and operation.runway in (None, assessment.limit.runway):
                deciding = assessment
        limit_ends = [[indices[end] for end in ends] for ends in deciding.applied.runways] if deciding else []
        selected: list[tuple[str | None, str | None]] = []
        rows = segment.span.rows
        for row, headwinds_kt in zip(
            rows, self._components[rows.start : rows.stop, :, 0].tolist(), strict=True
        ):
            ends = limit_ends[deciding.best_runway[row]] if deciding else requested_ends
            get_headwind = headwinds_kt.__getitem__
            has_direction = usable_ends and state.hour_winds[row].direction_deg_true
            into_wind = names[max(usable_ends, key=get_headwind)] if has_direction else None
            selected.append((names[max(ends, key=get_headwind)] if ends else None, into_wind))
        return selected


def build_hour_tables(states: Sequence[AirportState]) -> list[HourTable]:
    return list(map(HourTable, states, compute_hour_columns(states)))


def _build_grid_wind(columns: GridColumns, row: int) -> GridWind:
    """Return the speed and direction at `row` of `columns` as a response's wind."""
    speeds_kt, directions_deg = columns
    return {"speed_kt": speeds_kt[row], "direction_deg_true": directions_deg[row] or None}


@lru_cache(maxsize=2000)
def _map_magnetic_directions(variation_deg: float) -> dict[float, int]:
    """Return the magnetic direction of each reportable true direction."""
    magnetic_deg = to_magnetic(DIRECTIONS_DEG, variation_deg).astype(int)
    return dict(zip(DIRECTIONS_DEG.tolist(), magnetic_deg.tolist(), strict=True))


def _build_runway_wind(end: Runway, components: list[float]) -> RunwayWind:
    headwind_kt, crosswind_kt, side, gust_headwind_kt, gust_crosswind_kt = components
    return {
        "runway": end.name,
        "heading_deg_true": end.heading_deg_true,
        "headwind_kt": headwind_kt,
        "crosswind_kt": crosswind_kt,
        "crosswind_from": _CROSSWIND_SIDES[side],
        "gust_headwind_kt": gust_headwind_kt,
        "gust_crosswind_kt": gust_crosswind_kt,
    }


def _get_previous_wind(state: AirportState, row: int) -> HourWind | None:
    """Return the wind of the hour before `row`, or for row 0 that of the latest report.

    The report counts only if the forecast used it, so that a typing error is not a change of wind.
    """
    if row:
        is_consecutive = state.valid_epoch_h[row] - state.valid_epoch_h[row - 1] == 1
        return state.hour_winds[row - 1] if is_consecutive else None
    report = state.latest_report
    if report is None or report.speed_ms is None or report.time != state.forecast.last_report_at:
        return None
    if state.valid_times[0] - report.time > REPORT_VALIDITY:
        return None
    return HourWind.from_report(report.speed_ms, report.direction_deg_true, report.gust_ms)


def _describe_limit_crossing(assessment: LimitAssessment, row: int) -> str | None:
    """Return a change reason if the probability of exceedance crosses `MIN_P_HIGH` at `row`."""
    is_over = assessment.p_exceeded[row] >= MIN_P_HIGH
    was_over = assessment.p_exceeded[row - 1] >= MIN_P_HIGH if row else any(assessment.reports_over[-1:])
    if is_over == was_over:
        return None
    crossing = "reaches" if is_over else "falls below"
    reason = f"chance of exceeding {assessment.limit.name} {crossing} {MIN_P_HIGH:.0%}"
    return f"{reason}, though the latest report is over it" if was_over and not row else reason


def _build_hour_limit(assessment: LimitAssessment | UnusableLimit, row: int) -> LimitChance:
    """Return one limit's entry in the hour at `row`: its probability, maximum speeds and best runway."""
    limit = assessment.limit
    if isinstance(assessment, UnusableLimit):
        probability, mean_kt, gust_kt, runway, by_runway = None, None, None, limit.runway, {}
    else:
        probability, (mean_kt, gust_kt) = assessment.p_exceeded[row], assessment.get_max_speeds_kt(row)
        runway = assessment.runway_names[assessment.best_runway[row]]
        by_runway = assessment.map_to_runways(assessment.p_by_row[row])
    return {
        "name": limit.name,
        "verified": limit.verified,
        "p_exceeded": probability,
        "max_mean_kt": mean_kt,
        "max_gust_kt": gust_kt,
        "runway": runway,
        "p_exceeded_by_runway": by_runway,
    }
