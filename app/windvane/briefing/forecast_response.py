"""Builds an airport's forecast response from its briefing."""

from datetime import datetime
from functools import lru_cache
from typing import cast

from windvane.briefing.airport import Briefing
from windvane.briefing.assessment import LimitAssessment
from windvane.briefing.hours import HourTable, build_hour_tables
from windvane.briefing.schemas.forecast import (
    ForecastReply,
    LatestReport,
    LimitInForce,
    OfficialTaf,
    RunwayOverride,
    TafText,
    TafWind,
)
from windvane.briefing.state import ReportedWind
from windvane.briefing.window import (
    PreviousCycle,
    build_movement,
    build_outlook,
    build_worst,
    find_best_hours,
)
from windvane.domain.airports import Limit
from windvane.domain.records import Report, Taf
from windvane.domain.weather_models import get_weather_model


def build_forecast_response(
    briefing: Briefing, table: HourTable | None = None, previous_cycle: PreviousCycle | None = None
) -> ForecastReply:
    """Return the response for `briefing`. Pass a cached `table` of the same state to reuse its hours."""
    state, span = briefing.state, briefing.span
    forecast, report = state.forecast, state.latest_report
    best_hours, current_limits = find_best_hours(briefing), briefing.chronological_segments[0].limits
    overrides = (item for item in state.airport.overrides if item.overlaps(span.taf_start, span.taf_end))
    response: ForecastReply = {
        "icao": state.airport.icao,
        "name": state.airport.name,
        "issued_at": forecast.issued_at,
        "gfs_cycle": forecast.cycle,
        "ifs_cycle": ifs.cycle if (ifs := forecast.further_models.get("ifs")) else None,
        "weather_models": [
            {
                "name": name,
                "label": get_weather_model(name).label,
                "cycle": cycle,
                "weight": weight and round(weight, 3),
            }
            for name, (cycle, weight, _) in forecast.weather_models.items()
        ],
        "risk": briefing.risk,
        "status": briefing.status,
        "warnings": list(briefing.iter_warnings()),
        "basis": forecast.basis,
        "models": dict(forecast.models),
        "variation_deg": state.variation_deg,
        "latest_report": _build_latest_report(report, current_limits.usable) if report else None,
        "taf": _build_official_taf(briefing),
        "limits": [_serialize_limit(limit.limit) for limit in briefing.limits],
        "counted_runways": briefing.counted_runways,
        "condition": briefing.runway_state.condition,
        "condition_source": briefing.runway_state.source,
        "overrides": [cast(RunwayOverride, item.model_dump()) for item in overrides],
        "best_window": best_hours.build_window() if best_hours else None,
        "hours": (table or build_hour_tables([state])[0]).build_hours(briefing),
        "outlook": [
            build_outlook(state, span, limit, best_hours) for limit in briefing.align_limits(current_limits)
        ],
    }
    if span.eta:
        response["eta"] = span.eta
        response["window"] = {"start": span.start, "end": span.end}
        response["worst"] = build_worst(briefing, response["hours"])
        response["since_cycle_before"] = build_movement(previous_cycle, briefing) if previous_cycle else None
    return response


@lru_cache(maxsize=10_000)
def _serialize_limit(limit: Limit) -> LimitInForce:
    return cast(LimitInForce, limit.model_dump(mode="json"))


def _build_latest_report(report: Report, limits: list[LimitAssessment]) -> LatestReport:
    """Return the response's `latest_report`, with the names of the `limits` that it is over."""
    wind = ReportedWind.from_values(report.speed_ms, report.direction_deg_true, report.gust_ms)
    return {
        "time": report.time,
        "raw": report.raw,
        "speed_kt": wind.speed_kt,
        "direction_deg_true": wind.direction_deg_true,
        "gust_kt": wind.gust_kt,
        "wind": wind.coded,
        "over_limits": [limit.limit.name for limit in limits if wind.coded and any(limit.reports_over[-1:])],
    }


def _build_official_taf(briefing: Briefing) -> OfficialTaf | None:
    """Return the response's `taf`, with its groups in the briefing's span, or None if there is none."""
    state, span = briefing.state, briefing.span
    if not (selected := span.select_taf(state)):
        return None
    periods = span.list_taf_periods(state)
    other_tafs = {period.taf.issued_at: period.taf for period in periods if period.taf != selected}
    return {
        **_build_taf_text(selected, briefing.now),
        "groups": [_build_taf_wind(briefing, index) for index in span.taf_groups],
        "others": [_build_taf_text(taf, briefing.now) for taf in other_tafs.values()],
    }


def _build_taf_wind(briefing: Briefing, group_index: int) -> TafWind:
    """Return the response's entry for one TAF group, with the names of the limits that it is over."""
    in_force = briefing.state.taf_groups[group_index]
    group = in_force.group
    limits = (
        limit
        for item in briefing.segments
        if group_index in item.span.taf_groups
        for limit in item.limits.usable
    )
    return {
        "change": group.change,
        "probability_pct": group.probability_pct,
        "start": group.start,
        "end": group.end,
        "becoming_until": group.becoming_until,
        "wind": ReportedWind.from_taf_group(group).coded,
        "over_limits": list({limit.limit.name: 0 for limit in limits if limit.taf_groups_over[group_index]}),
        "taf_issued_at": in_force.taf.issued_at,
        "in_force_from": in_force.start,
        "in_force_until": in_force.end,
    }


def _build_taf_text(taf: Taf, now: datetime) -> TafText:
    return {
        "issued_at": taf.issued_at,
        "valid_from": taf.valid_from,
        "valid_to": taf.valid_to,
        "expired": now >= taf.valid_to,
        "raw": taf.raw,
        "withdrawn": taf.withdrawn,
        "unreadable": list(taf.unreadable),
    }
