"""The risk rules that compare the reports, the TAF and the forecast with the limits."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from windvane.aviation.exceedance import MIN_P_HIGH, MIN_P_WATCH
from windvane.aviation.limits import MAX_LIGHT_VARIABLE_KT, AppliedLimit
from windvane.aviation.taf import GroupInForce, is_prevailing
from windvane.briefing.assessment import LimitAssessment, assess_without_light_variable_wind
from windvane.briefing.formatting import (
    format_day_time,
    format_limit_names,
    format_percent,
    format_taf_label,
    round_knots,
)
from windvane.briefing.limits import LimitSet
from windvane.briefing.schemas import ReasonCode
from windvane.briefing.span import BriefingSpan
from windvane.briefing.state import AirportState, ReportedWind

Messages = dict[ReasonCode, str]
"""The message of each reason that applies."""

_UNLIMITED = "is stronger than any sector allows, and there is no limit in this direction."


class WindCheck(NamedTuple):
    """The result of comparing the wind of a report or a TAF group with a set of limits."""

    subject: str
    """The start of a sentence on the wind."""
    over: list[str]
    """The names of the limits that it is over, without those of `variable_over`."""
    variable_over: list[str]
    """The limits that it is over only as a light variable wind from behind."""
    is_gale: bool
    messages: Messages
    """The reasons that are the same for a report and for any TAF group."""


def is_reported_as_light(is_variable: Any, speed_kt: Any, has_no_gust: Any) -> Any:
    """Return whether a report's or a TAF group's wind is light and variable, for scalars or arrays."""
    return is_variable & (speed_kt <= MAX_LIGHT_VARIABLE_KT) & has_no_gust


def is_forecast_as_light(relaxed: AppliedLimit, is_variable: Any, gust_kt: Any) -> Any:
    """Return whether a quoted wind is light, variable and inside `relaxed`, for scalars or arrays."""
    return is_variable & (gust_kt <= min(MAX_LIGHT_VARIABLE_KT, relaxed.max_kt[..., -1].min()))


def check_winds(state: AirportState, span: BriefingSpan, limits: LimitSet) -> tuple[Messages, float | None]:
    """Return the reasons that the winds of `span` give, and the highest deciding probability of `limits`."""
    messages: Messages = {}
    if span.reports or span.is_report_recent:
        _check_reports(messages, state, span, limits)
    probability = _check_forecast(messages, state, span, limits) if span.rows else None
    if span.taf_groups:
        _check_taf(messages, state, span, limits)
    return messages, probability


def _append_sentence(messages: Messages, code: ReasonCode, sentence: str) -> None:
    """Append `sentence` to the message of reason `code`, which is created if absent."""
    messages[code] = f"{messages[code]} {sentence}" if code in messages else sentence


def _check_reports(messages: Messages, state: AirportState, span: BriefingSpan, limits: LimitSet) -> None:
    """Add to `messages` the reasons from the latest report, or else from an earlier one in `span`."""
    latest = len(state.report_epoch_s) - 1
    if span.is_report_current and (check := check_wind(state, limits, latest)):
        caveat = _describe_rejection(state, latest)
        if check.over:
            messages["report_over"] = f"{check.subject} is over {format_limit_names(check.over)}.{caveat}"
        if check.is_gale:
            note = _describe_missing_limit(limits, state.reported_winds.direction_class[latest])
            messages["gale"] = f"{check.subject} is a gale{note}.{caveat}"
        messages |= check.messages
        if check.over or check.is_gale:
            return
    earlier = [index for index in span.reports if index < latest]
    if span.is_report_recent and not span.is_report_current:
        earlier.append(latest)
    for index in reversed(earlier):
        if (check := check_wind(state, limits, index)) and (
            check.over or check.variable_over or check.is_gale
        ):
            names = check.over + check.variable_over
            excess = f"over {format_limit_names(names)}" if names else "a gale"
            messages["report_was_over"] = f"{check.subject} was {excess}.{_describe_rejection(state, index)}"
            return


def _describe_rejection(state: AirportState, index: int) -> str:
    """Return a caveat if report `index` is the latest and failed quality control, else an empty string."""
    if index < len(state.reports) - 1 or not state.rejected_part:
        return ""
    return f" That {state.rejected_part} is in doubt until another report confirms it, but it counts."


def _check_taf(messages: Messages, state: AirportState, span: BriefingSpan, limits: LimitSet) -> None:
    """Add each reason for the first group that causes it, and for each that is over a further limit."""
    offset, has_gale = len(state.report_epoch_s), False
    named: set[tuple[ReasonCode, str]] = set()
    for index in span.taf_groups:
        if not (check := check_wind(state, limits, offset + index)):
            continue
        is_main = is_prevailing(state.taf_groups[index].group)
        code: ReasonCode = "taf_over" if is_main else "taf_may_be_over"
        if further := {(code, name) for name in check.over} - named:
            named |= further
            _append_sentence(messages, code, f"{check.subject} is over {format_limit_names(check.over)}.")
        if check.is_gale and is_main and not has_gale:
            has_gale = True
            _append_sentence(messages, "gale", f"{check.subject} is a gale.")
        elif check.is_gale and not (is_main or check.over):
            messages.setdefault("taf_may_be_gale", f"{check.subject} is a gale.")
        for code, message in check.messages.items():
            messages.setdefault(code, message)


def check_wind(state: AirportState, limits: LimitSet, index: int) -> WindCheck | None:
    """Compare wind `index` of `state.reported_winds` with `limits`. Return None if it gives no reason."""
    if index not in limits.memo:
        limits.memo[index] = _compare_wind(state, limits, index)
    check: WindCheck | None = limits.memo[index]
    return check


def _compare_wind(state: AirportState, limits: LimitSet, index: int) -> WindCheck | None:
    """Return how the report or TAF wind `index` breaks `limits`, or None if it gives no reason."""
    report_count = len(state.report_epoch_s)
    in_force = state.taf_groups[index - report_count] if index >= report_count else None
    wind = ReportedWind.from_taf_group(in_force.group) if in_force else state.get_reported_wind(index)
    if wind.speed_kt is None:
        return None
    over, variable_over = list[str](), list[str]()
    is_light = is_reported_as_light(wind.direction_deg_true is None, wind.speed_kt, not wind.gust_kt)
    for limit in limits.usable:
        if limit.winds_over[index]:
            is_tailwind = is_light and not assess_without_light_variable_wind(state, limit).winds_over[index]
            (variable_over if is_tailwind else over).append(limit.limit.name)
    is_unlimited = (
        not wind.is_gale
        and limits.is_above_sectors(wind.speed_kt, wind.gust_kt or wind.speed_kt)
        and not limits.covers_direction(state.reported_winds.direction_class[index])
    )
    secondary = next((limit for limit in limits.with_secondary if limit.is_over_on_main_only(index)), None)
    if not (over or variable_over or wind.is_gale or is_unlimited or secondary):
        return None
    subject = describe_taf_group(in_force, wind.coded) if in_force else _describe_report(state, index)
    messages: Messages = {}
    if variable_over:
        messages["variable_tailwind"] = _describe_variable_tailwind(subject, variable_over)
    if is_unlimited:
        messages["no_limit_in_direction"] = f"{subject} {_UNLIMITED}"
    if secondary:
        best = secondary.is_over_by_runway[index].index(False)
        evidence = f"{subject} is over it on the main runway."
        messages["rests_on_one_runway"] = _describe_secondary_runway(secondary, best, evidence)
    return WindCheck(subject, over, variable_over, wind.is_gale, messages)


def _describe_report(state: AirportState, index: int) -> str:
    """Return the subject of a sentence about report `index`, with its wind and time."""
    subject = "The latest report" if index == len(state.reports) - 1 else "A report in the window"
    return f"{subject}, {state.get_reported_wind(index).coded} at {state.get_report_time(index):%H:%M}Z,"


def describe_taf_group(in_force: GroupInForce, content: str | None, main_label: str = "wind") -> str:
    """Return the subject of a sentence about a TAF group, with its label, `content` and period."""
    group, start, end = in_force.group, format_day_time(in_force.start), format_day_time(in_force.end)
    label = main_label if is_prevailing(group) else format_taf_label(group.change, group.probability_pct)
    return f"The TAF's {label} {content}, from {start} to {end},"


def _describe_variable_tailwind(subject: str, names: Sequence[str]) -> str:
    return f"{subject} is light and variable. From behind, it would be over {format_limit_names(names)}."


def _describe_secondary_runway(limit: LimitAssessment, best: int, evidence: str) -> str:
    """Return the message that only the secondary runway `best` is inside `limit`, with `evidence`."""
    return (
        f"Only runway {limit.runway_names[best]}, a secondary one, is inside "
        f"{format_limit_names([limit.limit.name])}. {evidence} Check that this runway can be used."
    )


def _describe_missing_limit(limits: LimitSet, direction_class: int) -> str:
    """Return a clause if there are `limits` but none covers `direction_class`, else an empty string."""
    is_unlimited = limits.usable and not limits.covers_direction(direction_class)
    return ", and there is no limit in this direction" if is_unlimited else ""


def get_deciding_probability(limit: LimitAssessment, span: BriefingSpan) -> float:
    """Return the probability for any report in an ETA's window, or without an ETA for the worst hour."""
    if span.eta:
        return limit.compute_span_probability(span.rows).p_any
    return max(limit.p_exceeded[span.rows.start : span.rows.stop])


def _check_forecast(
    messages: Messages, state: AirportState, span: BriefingSpan, limits: LimitSet
) -> float | None:
    """Add the forecast's reasons, and return the highest deciding probability."""
    probabilities = [get_deciding_probability(limit, span) for limit in limits.usable]
    highest = max(probabilities, default=None)
    if highest is not None and highest >= MIN_P_WATCH:
        _check_probabilities(messages, state, span, list(zip(probabilities, limits.usable, strict=True)))
    if any(state.forecast_gales[span.rows.start : span.rows.stop]):
        row = max(
            (row for row in span.rows if state.forecast_gales[row]), key=state.winds.gust_kt.__getitem__
        )
        note = _describe_missing_limit(limits, state.direction_class[row])
        _append_sentence(messages, "gale", f"{_describe_forecast(state, row)} is a gale{note}.")
    for row in span.rows if limits.sector_max_kt else ():
        if is_forecast_unlimited(state, limits, row):
            messages.setdefault("no_limit_in_direction", f"{_describe_forecast(state, row)} {_UNLIMITED}")
            break
    for limit in limits.with_secondary:
        if message := next(_iter_secondary_runway_messages(span, limit), None):
            messages["rests_on_one_runway"] = message
            break
    return highest


def is_forecast_unlimited(state: AirportState, limits: LimitSet, row: int) -> bool:
    """Return whether the forecast at `row`, if no gale, is above and outside every sector."""
    wind = state.hour_winds[row]
    return (
        limits.is_above_sectors(round_knots(wind.speed_kt), round_knots(wind.gust_kt))
        and not state.forecast_gales[row]
        and not limits.covers_direction(state.direction_class[row])
    )


def _describe_forecast(state: AirportState, row: int) -> str:
    """Return the subject of a sentence about the forecast at `row`, with its wind and time."""
    return f"The forecast, {state.hour_winds[row].coded} at {format_day_time(state.valid_times[row])},"


def _check_probabilities(
    messages: Messages, state: AirportState, span: BriefingSpan, pairs: list[tuple[float, LimitAssessment]]
) -> None:
    """Add a reason for each (probability, limit). Limits with the same probability share a sentence."""
    grouped: dict[tuple[ReasonCode, str], list[str]] = {}
    for p, limit in sorted(pairs, key=lambda pair: -pair[0]):
        if p < MIN_P_WATCH:
            break
        code: ReasonCode = "likely_over" if p >= MIN_P_HIGH else "may_be_over"
        text = _describe_probability(state, span, limit, p)
        if p >= MIN_P_HIGH and _is_due_to_light_variable_wind(state, span, limit):
            code, text = "variable_tailwind", f"{text}, from a light variable wind that may be a tailwind"
        grouped.setdefault((code, text), []).append(limit.limit.name)
    for (code, text), names in grouped.items():
        _append_sentence(messages, code, f"The chance of being over {format_limit_names(names)}{text}.")


def _is_due_to_light_variable_wind(state: AirportState, span: BriefingSpan, limit: LimitAssessment) -> bool:
    """Return whether `limit` is likely to be exceeded only if light variable winds count as tailwinds."""
    if (relaxed := assess_without_light_variable_wind(state, limit)) is limit:
        return False
    if get_deciding_probability(relaxed, span) < MIN_P_HIGH:
        return True
    # The hours that are quoted as such a wind do not count either.
    winds = [state.hour_winds[row] for row in span.rows if relaxed.p_exceeded[row] >= MIN_P_WATCH]
    return bool(winds) and all(
        is_forecast_as_light(relaxed.applied, wind.direction_deg_true is None, round_knots(wind.gust_kt))
        for wind in winds
    )


def _describe_probability(state: AirportState, span: BriefingSpan, limit: LimitAssessment, p: float) -> str:
    """Return the end of a reason's sentence, such as " on runway 05 is 52% at 4 Mar 11:00Z"."""
    summary = limit.compute_span_probability(span.rows)
    runway = limit.runway_names[summary.runway if span.eta else limit.best_runway[summary.worst_row]]
    location = f" on runway {runway}" if runway and limit.limit.needs_runway else ""
    time = format_day_time(span.eta or state.valid_times[summary.worst_row])
    return f"{location} is {format_percent(p)} {'near' if span.eta else 'at'} {time}"


def _iter_secondary_runway_messages(span: BriefingSpan, limit: LimitAssessment) -> Iterator[str]:
    """Yield a message for the window, and for each hour, that rests on a secondary runway."""
    window = [limit.compute_span_probability(span.rows).p_any_by_runway] if span.eta else []
    for p_by_runway in (*window, *limit.p_by_row[span.rows.start : span.rows.stop]):
        if max(p_by_runway) >= MIN_P_HIGH > (p_best := min(p_by_runway)):
            p_main, main = max(
                min((p_by_runway[index], index) for index in direction) for direction in limit.main_directions
            )
            if p_main >= MIN_P_HIGH:
                evidence = (
                    f"The chance of being over is {format_percent(p_best)} there, "
                    f"and {format_percent(p_main)} on the main runway, {limit.runway_names[main]}."
                )
                yield _describe_secondary_runway(limit, p_by_runway.index(p_best), evidence)
