"""Groups the risks at one airport into an episode, so that a chat gets one message for all its flights."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import takewhile
from typing import NamedTuple

from windvane.alerts.debounce import (
    DEFAULT_POLICY,
    Decision,
    Exposure,
    Member,
    NotificationState,
    advance_timers,
    drop_expired_levels,
    find_highest_level,
    is_clear_due,
)
from windvane.alerts.monitor import GALE, NO_ALTERNATE, SubjectRisk
from windvane.aviation.exceedance import MIN_P_WATCH
from windvane.briefing.airport import Briefing
from windvane.briefing.risk import RISK_RANK, rank_risk
from windvane.briefing.schemas import RiskLevel
from windvane.briefing.state import ReportedWind

AssessLanding = Callable[[str, str, datetime, datetime], SubjectRisk]
"""See `RiskMonitor.assess_landing`."""


class EpisodeDecision(NamedTuple):
    decision: Decision
    listed: Sequence[Exposure] = ()
    """Those that the message is about."""
    joined_count: int = 0
    """How many of them an earlier message did not name at their level, if that caused this one."""


def advance_episode(
    state: NotificationState | None,
    exposures: Sequence[Exposure],
    min_level: RiskLevel,
    now: datetime,
    assess_landing: AssessLanding,
) -> EpisodeDecision:
    """Return the next state of the episode of `exposures`, which are at one airport, and any event."""
    levels = [(item, item.get_alert_level(now)) for item in exposures]
    at_risk = [
        (item, level)
        for item, level in levels
        if RISK_RANK[level] >= RISK_RANK[min_level] and item.is_upcoming(now)
    ]
    if state:
        hazards = {hazard for item, _ in at_risk for hazard in item.hazards}
        state = drop_expired_levels(_update_members(state, exposures), hazards, now, DEFAULT_POLICY)
    if at_risk and (raised := _raise_episode(state, at_risk, now)):
        return raised
    if not state:
        return EpisodeDecision(Decision(None))
    members = [item for item in exposures if item.subject_id in state.members]
    is_resolved = all(item.is_resolved() for item in members) and all(
        RISK_RANK[item.airport["risk"]["level"]] < RISK_RANK["watch"] for item in exposures
    )
    # A flight that has landed or been cancelled says nothing of the wind that it was alerted for.
    landings = [
        Exposure(assess_landing(state.icao, aircraft, max(now, time), now), 0)
        for aircraft, time in (state.ended_flights.items() if is_resolved else ())
    ]
    is_resolved = is_resolved and not any(map(_is_at_risk_or_stale, landings))
    state = advance_timers(
        state, find_highest_level(level for _, level in levels), now, is_resolved=is_resolved
    )
    if not (judged := members or landings):
        return EpisodeDecision(Decision(state if exposures and not is_resolved else None))
    if is_clear_due(state, [*members, *landings], now, DEFAULT_POLICY):
        worst = max(judged, key=lambda item: RISK_RANK[item.airport["risk"]["level"]])
        is_low = worst.airport["risk"]["level"] == "low"
        return EpisodeDecision(Decision(None, "risk.cleared" if is_low else "risk.unknown", worst), members)
    return EpisodeDecision(Decision(state))


def _raise_episode(
    state: NotificationState | None, at_risk: Sequence[tuple[Exposure, RiskLevel]], now: datetime
) -> EpisodeDecision | None:
    """Return the decision to alert, if the episode opens, rises, passes a further limit or has grown."""
    worst, level = max(
        at_risk, key=lambda pair: rank_risk(pair[0].airport["risk"], pair[0].airport["p_exceeded"])
    )
    icao = worst.airport["icao"]
    members, known = (state.members, state.hazards or {}) if state else ({}, {})
    current = {item.subject_id: _build_member(item, item_level) for item, item_level in at_risk}
    # The limits of a flight that joins do not indicate a stronger wind, so they wait for the next update.
    new_hazards = {
        hazard: item
        for item, _ in at_risk
        for hazard in item.hazards
        if hazard not in known and (hazard == GALE or not item.subject.flight or item.subject_id in members)
    }
    joined_count = 0
    if not state or RISK_RANK[level] > RISK_RANK[state.levels.get(icao, "low")]:
        new_hazards = {}
    elif new_hazards:
        worst = next((item for item in new_hazards.values() if item.get_alert_level(now) == level), worst)
    else:
        joined_count = sum(_has_worsened(members.get(key, Member()), new) for key, new in current.items())
        if not (joined_count and state.is_update_due(now)):
            return None
    raised = NotificationState(
        level,
        now,
        icao,
        worst.airport["p_exceeded"],
        {icao: level},
        hazards=known | {hazard: None for item, _ in at_risk for hazard in item.hazards},
        members={key: member._replace(level="low") for key, member in members.items()} | current,
        ended_flights=state.ended_flights if state else {},
    )
    decision = Decision(raised, "risk.raised", worst, list(new_hazards))
    return EpisodeDecision(decision, [item for item, _ in at_risk], joined_count)


def _build_member(exposure: Exposure, level: RiskLevel) -> Member:
    """Build an episode's record of one exposure at `level`."""
    aircraft = exposure.subject.flight and exposure.subject.flight.aircraft
    return Member(level, NO_ALTERNATE in exposure.hazards, aircraft or "", exposure.airport["time"])


def _has_worsened(old: Member, new: Member) -> bool:
    """Return whether the level has risen or the last good alternate has been lost."""
    return RISK_RANK[new.level] > RISK_RANK[old.level] or new.has_no_alternate > old.has_no_alternate


def _update_members(state: NotificationState, exposures: Sequence[Exposure]) -> NotificationState:
    """Move the members that are no longer among `exposures` to `ended_flights`."""
    subject_ids = {item.subject_id for item in exposures}
    if state.members.keys() <= subject_ids:
        return state
    ended = dict(state.ended_flights)
    for subject_id, member in state.members.items():
        if subject_id not in subject_ids and member.time:
            ended[member.aircraft] = max(member.time, ended.get(member.aircraft, member.time))
    members = {key: member for key, member in state.members.items() if key in subject_ids}
    return replace(state, members=members, ended_flights=ended)


def _is_at_risk_or_stale(exposure: Exposure) -> bool:
    risk = exposure.airport["risk"]
    is_stale = any(reason["code"] == "stale" for reason in risk["reasons"])
    return is_stale or RISK_RANK[risk["level"]] >= RISK_RANK["watch"]


def merge_into_episodes(
    states: Mapping[str, NotificationState], subjects: Mapping[str, SubjectRisk]
) -> dict[str, NotificationState]:
    """Return the episodes, by airport, that continue the `states` of a receiver that had one per subject."""
    episodes: dict[str, NotificationState] = {}
    for subject_id, state in states.items():
        subject = subjects.get(subject_id)
        for index, airport in enumerate(subject.airports if subject else ()):
            if subject and (icao := airport["icao"]) in (state.icao, *state.levels):
                level, merged = state.levels.get(icao, "low"), episodes.get(icao)
                members = (merged.members if merged else {}) | {
                    subject_id: _build_member(Exposure(subject, index), level)
                }
                base = merged if merged and RISK_RANK[merged.levels[icao]] >= RISK_RANK[level] else state
                levels = {icao: base.levels.get(icao, "low")}
                episodes[icao] = replace(base, icao=icao, levels=levels, hazards=None, members=members)
    return episodes


def find_risk_period(exposures: Sequence[Exposure], now: datetime) -> tuple[datetime, datetime]:
    """Return the first and the last time at risk: of the flights, and of the wind at a watched airport."""
    times = [time for item in exposures if (time := item.airport["time"])]
    for item in exposures:
        if not item.subject.flight and (briefing := item.subject.airport_briefings[0]):
            times += (max(now, time) for time in _iter_times_at_risk(briefing))
    return min(times, default=now), max(times, default=now)


def _iter_times_at_risk(briefing: Briefing) -> Iterator[datetime]:
    """Yield the times in the span of `briefing` that are at risk, and any that follow without a break."""
    state, span, limits = briefing.state, briefing.span, briefing.usable_limits
    if any(limit.reports_over[index] for limit in limits for index in span.reports):
        yield briefing.now
    for index in span.taf_groups:
        in_force = state.taf_groups[index]
        if (
            any(limit.taf_groups_over[index] for limit in limits)
            or ReportedWind.from_taf_group(in_force.group).is_gale
        ):
            yield from (in_force.start, in_force.end)

    def is_at_risk(row: int) -> bool:
        return state.forecast_gales[row] or any(limit.p_exceeded[row] >= MIN_P_WATCH for limit in limits)

    later_rows = takewhile(is_at_risk, range(span.rows[-1], len(state.valid_times))) if span.rows else ()
    yield from (state.valid_times[row] for row in (*filter(is_at_risk, span.rows), *later_rows))
