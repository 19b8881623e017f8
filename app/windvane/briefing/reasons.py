"""Applies the risk rules to each runway state, and adds the reasons that depend on no limit."""

from collections.abc import Sequence
from dataclasses import dataclass

from windvane.aviation.weather import STORM
from windvane.briefing.formatting import format_day_time
from windvane.briefing.limits import LimitSet, assess_limits
from windvane.briefing.operation import Operation
from windvane.briefing.risk import REASON_LEVELS, RISK_RANK
from windvane.briefing.runway_state import (
    RunwayState,
    RunwayStates,
    rank_condition,
    resolve_runway_states,
    split_rows,
)
from windvane.briefing.schemas import ForecastWarning, Reason, ReasonCode, Risk
from windvane.briefing.span import REPORT_VALIDITY, BriefingSpan, describe_unreadable_taf
from windvane.briefing.state import SNOW_DURATION, AirportState
from windvane.briefing.wind_rules import Messages, check_winds, describe_taf_group
from windvane.domain.airports import DRY, Override
from windvane.domain.records import Weather
from windvane.domain.times import to_epoch_h

# What each `high` reason becomes if it needs a condition that only a TEMPO or PROB group gives.
_TEMPORARY_CODES: dict[ReasonCode, ReasonCode] = {
    "report_over": "may_be_over",
    "likely_over": "may_be_over",
    "taf_over": "taf_may_be_over",
}
_REASON_ORDER = {code: index for index, code in enumerate(REASON_LEVELS)}
_SOURCE_NAMES = {"override": "the settings", "schedule": "the schedule", "weather": "the weather"}


@dataclass(slots=True)
class Segment:
    """A part of a briefing's span, assessed for the strictest state that the runways may be in."""

    span: BriefingSpan
    runway_state: RunwayState
    limits: LimitSet
    probability: float | None
    messages: Messages

    @property
    def level_rank(self) -> int:
        """The highest `RISK_RANK` among the segment's reasons, or 0 if it has none."""
        return max([RISK_RANK[REASON_LEVELS[code]] for code in self.messages]) if self.messages else 0


def assess_segments(state: AirportState, operation: Operation, span: BriefingSpan) -> list[Segment]:
    """Assess an ETA's window, or else each run of hours with the same runway states. The worst is first."""
    lasting: tuple[Override, ...] = ()
    if overrides := state.airport.overrides:
        lasting = tuple(item for item in overrides if item.covers(span.taf_start, span.taf_end))
    if span.eta or not (span.rows and (operation.types or overrides)):
        states = resolve_runway_states(state, operation, span.eta or span.next_hour, span.eta or span.end)
        return [_assess_segment(state, operation, span, states, lasting)]
    segments = [
        _assess_segment(state, operation, span.select_rows(state, rows), states, lasting)
        for rows, states in split_rows(state, operation, span.rows)
    ]
    return sorted(segments, key=_rank_segment, reverse=True)


def _rank_segment(segment: Segment) -> tuple[int, float, float]:
    """Return a sort key that grows with the risk level, the runway condition and the probability."""
    return segment.level_rank, rank_condition(segment.runway_state.condition), segment.probability or 0


def _assess_segment(
    state: AirportState,
    operation: Operation,
    span: BriefingSpan,
    states: RunwayStates,
    lasting: tuple[Override, ...],
) -> Segment:
    """Assess `span` for each of `states`, and return the worst with the reasons of them all."""
    segments: list[Segment] = []
    for runway_state in states:
        limits = assess_limits(state, operation, runway_state, lasting)
        # A type often has the same limits in two conditions.
        if not (segments and limits.has_same_limits(segments[-1].limits)):
            messages, probability = check_winds(state, span, limits)
        segments.append(Segment(span, runway_state, limits, probability, messages | limits.messages))
    if len(segments) > 1 and not any(segment.messages for segment in segments):
        return max(segments, key=_rank_segment)
    if len(segments) > 1:
        segments.sort(key=_rank_segment, reverse=True)
    elif not segments[0].messages or states[0].condition == DRY:
        return segments[0]
    merged: Messages = {}
    certain = {code for item in segments if not item.runway_state.is_temporary for code in item.messages}
    for segment in segments:
        if segment.runway_state.is_temporary:  # it adds nothing to a `high` that holds without it
            for code in certain & _TEMPORARY_CODES.keys():
                segment.messages.pop(code, None)
        merged = _apply_condition(operation, segment) | merged
    segments[0].messages = merged
    return segments[0]


def _apply_condition(operation: Operation, segment: Segment) -> Messages:
    """Return the segment's reasons, with the condition named, and at most `watch` if that is temporary."""
    condition, source, is_temporary, _ = segment.runway_state
    if condition == DRY or source not in _SOURCE_NAMES or not operation.types:
        return segment.messages
    origin = "a TEMPO or PROB group" if is_temporary else _SOURCE_NAMES[source]
    messages: Messages = {}
    for code, message in segment.messages.items():
        names_type = any(f'"{aircraft.name}"' in message for aircraft in operation.types)
        if names_type and REASON_LEVELS[code] != "unknown":
            capped_code = _TEMPORARY_CODES.get(code, code) if is_temporary else code
            messages.setdefault(capped_code, f"{message} The runway counts as {condition}, from {origin}.")
        else:
            messages.setdefault(code, message)
    return messages


def assess_risk(
    state: AirportState, span: BriefingSpan, segments: Sequence[Segment], staleness: Sequence[ForecastWarning]
) -> Risk:
    """Return the risk from the reasons of `segments`, the storms and the missing information in `span`."""
    messages: Messages = {}
    for segment in reversed(segments):
        messages |= segment.messages
    if (state.latest_storm or state.taf_timeline.storms) and (message := _describe_storm(state, span)):
        messages["thunderstorm"] = message
    if staleness:
        messages["stale"] = " ".join(warning["message"] for warning in staleness)
    if message := _describe_missing_hours(state, span):
        messages["window_incomplete"] = message
    if (report := state.malformed_report) and report.time >= span.start - REPORT_VALIDITY:
        messages["report_unreadable"] = f"The latest report's wind cannot be read: {report.raw[:60]}"
    for period in state.taf_timeline.doubtful_periods:
        taf = period.taf
        # The cancelled TAF's snow would have counted after its end.
        is_last_cancelled = taf.is_cancelled and period is state.taf_periods[-1]
        if period.start <= span.taf_end and period.end + is_last_cancelled * SNOW_DURATION > span.taf_start:
            if taf.is_cancelled:
                time = format_day_time(taf.issued_at)
                messages["taf_cancelled"] = (
                    f"The TAF was cancelled at {time}, and no new one covers this time."
                )
            else:
                messages.setdefault("taf_unreadable", describe_unreadable_taf(taf))
    if not messages:
        return {"level": "low", "reasons": []}
    codes = sorted(messages, key=_REASON_ORDER.__getitem__)
    reasons: list[Reason] = [{"code": code, "message": messages[code]} for code in codes]
    return {"level": REASON_LEVELS[codes[0]], "reasons": reasons}


def _describe_storm(state: AirportState, span: BriefingSpan) -> str | None:
    """Return a message if the latest report or a TAF group of `span` has a thunderstorm or a squall."""
    sentences = []
    if (storm := state.latest_storm) and abs((span.eta or span.start) - storm[0]) <= REPORT_VALIDITY:
        sentences.append(f"The latest report, at {storm[0]:%H:%M}Z, has a {_get_storm_name(storm[1])}.")
    for in_force in state.taf_timeline.storms:
        if in_force.start <= span.taf_end and in_force.end > span.taf_start:
            subject = describe_taf_group(in_force, _get_storm_name(in_force.group.weather), "forecast of a")
            sentences.append(f"{subject} may bring gusts far above the forecast.")
            break
    return " ".join(sentences) or None


def _get_storm_name(weather: Weather) -> str:
    return "squall" if weather & STORM == Weather.SQUALL else "thunderstorm"


def _describe_missing_hours(state: AirportState, span: BriefingSpan) -> str | None:
    """Return why the forecast and the reports do not cover `span`, or None if they do."""
    if not span.eta:  # The response may end early, but must have no gap.
        hours_h = state.valid_epoch_h[span.rows.start : span.rows.stop]
        has_gap = not hours_h or hours_h[-1] - to_epoch_h(span.start) > len(hours_h)
        return "The forecast lacks some of these hours." if has_gap else None
    if span.end < span.next_hour:
        return "That time has passed."
    if span.end > state.valid_times[-1]:
        return f"The forecast ends at {format_day_time(state.valid_times[-1])}, before the end of the window."
    if span.has_gap_before(span.end):
        return "The forecast lacks some hours of the window."
    if span.start < span.next_hour and not span.reports:
        return "The window is partly past, and there is no report for that part."
    return None
