"""Builds the alerts: Standard Webhooks bodies, each with a title and a text to read on a phone."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from windvane.alerts.changes import CAUSE_DESCRIPTIONS, RiskChange
from windvane.alerts.debounce import Decision, Exposure, NotificationState, RiskEvent
from windvane.alerts.episodes import EpisodeDecision, find_risk_period
from windvane.alerts.faults import Fault, FaultCause
from windvane.alerts.monitor import AIRPORT_HORIZON_H, GALE, NO_ALTERNATE
from windvane.briefing.formatting import format_day_time, format_percent, join_names
from windvane.briefing.schemas import Reason, Risk, RiskLevel
from windvane.briefing.schemas.flights import AirportRisk
from windvane.domain.times import format_time

AlertType = RiskEvent | Literal["service.late", "service.recovered", "test"]
Alert = dict[str, Any]
"""`type`, `timestamp` and `data`."""
RESOLVING_TYPES = "risk.cleared", "service.recovered"

# The most severe ones, as many as fit on a phone's screen.
MAX_REASONS_IN_TEXT = 2
# Of a list of flights, this many are given with their times.
MAX_TIMES_IN_TEXT = 5
# It leaves room for the rest within the 2,000 characters of a Discord message.
MAX_LIST_LENGTH = 1200
_TITLE_PREFIXES: dict[RiskEvent, str] = {"risk.cleared": "All clear", "risk.unknown": "Wind risk now unknown"}
_HAZARD_SENTENCES = {GALE: "New: a gale.", NO_ALTERNATE: "New: no good alternate is left."}
# By cause: what follows "Windvane is late", and the sentence that ends the fault.
_FAULT_TEXTS: dict[FaultCause, tuple[str, str]] = {
    "forecast": ("", "the forecasts are fresh again"),
    "clock": (": its clock is wrong", "the clock is right again"),
    "reports": (": reports have stopped", "no watched airport lacks reports"),
    "tafs": (": TAFs have stopped", "TAFs can be fetched again"),
    "schedule": (": the schedule cannot be read", "the schedule can be read again"),
    "no_flights": (": the schedule has run out of flights", "the schedule has flights again"),
}


class MessageContext(NamedTuple):
    public_url: str
    now: datetime


class _Comparison(NamedTuple):
    """How a risk differs from what was said or seen before."""

    previous_level: RiskLevel | None
    previous_probability: float | None
    causes: Sequence[str]
    lines: list[str]


def build_risk_alert(
    decision: Decision, change: RiskChange | None, notified: NotificationState | None, context: MessageContext
) -> Alert:
    """Build the alert of one subject. A rise is compared with `change`, and an end with `notified`."""
    event, exposure = decision.event, decision.exposure
    assert event
    assert exposure
    subject, airport = exposure.subject, exposure.airport
    comparison = _compare_risk(decision, airport, change, notified)
    alternates = subject.briefing.response["alternates"] if subject.briefing else []
    is_landing_at_risk = event == "risk.raised" and subject.is_destination(airport)
    alternate = alternates[0] if alternates and is_landing_at_risk else None
    lines = list(_describe_risk(subject.risk, airport, comparison, context.now))
    if event == "risk.raised" and not subject.flight:
        lines.insert(1, _describe_period([exposure], context.now))
    if alternate:
        probability = alternate["p_exceeded"]
        suffix = "" if probability is None else f", chance {format_percent(probability)}"
        lines.append(f"Best alternate: {alternate['icao']}, risk {alternate['risk']['level']}{suffix}.")
    return _build_alert(
        event,
        context,
        f"{_format_prefix(event, subject.risk)}: {_describe_subject(exposure)}",
        [*lines, *_describe_reasons(subject.risk["reasons"], decision.new_hazards)],
        "/schedule" if subject.flight else f"/airport/{airport['icao']}",
        flight=subject.flight.flight if subject.flight else None,
        time=airport["time"] and format_time(airport["time"]),
        best_alternate=alternate and {key: alternate[key] for key in ("icao", "risk", "p_exceeded")},
        **_list_risk_fields(subject.risk, airport, comparison),
    )


def build_episode_alert(
    episode: EpisodeDecision,
    change: RiskChange | None,
    notified: NotificationState | None,
    context: MessageContext,
) -> Alert:
    """Build a chat's message for one airport. With a single subject, it is that subject's alert."""
    (decision, listed, joined_count), now = episode, context.now
    event, exposure = decision.event, decision.exposure
    assert event
    assert exposure
    airport, risk = exposure.airport, exposure.airport["risk"]
    # The risk of a flight may be that of its other airport, which has an episode of its own.
    has_ended_flights = event != "risk.raised" and notified and notified.ended_flights
    if len(listed) == 1 and not has_ended_flights and exposure.subject.risk["level"] == risk["level"]:
        return build_risk_alert(decision, change, notified, context)
    flights = sorted(
        (item for item in listed if item.subject.flight), key=lambda item: item.airport["time"] or now
    )
    comparison = _compare_risk(decision, airport, change if listed else None, notified)
    if joined_count:
        comparison = _Comparison(None, None, (), [f"New or higher since the last message: {joined_count}."])
    lines, subject = list(_describe_risk(risk, airport, comparison, now)), airport["icao"]
    if event == "risk.raised":
        subject += f", {len(flights)} flight{'s' * (len(flights) != 1)}"
        lines.insert(1, _describe_period(listed, now))
        lines += [*_describe_reasons(risk["reasons"], decision.new_hazards), *_describe_flights(flights)]
    else:
        lines += [
            *_describe_reasons(risk["reasons"], ()),
            f"No watched flight is at risk at {subject} any more.",
        ]
    return _build_alert(
        event,
        context,
        f"{_format_prefix(event, risk)}: {subject}",
        lines,
        f"/schedule?icao={airport['icao']}" if flights else f"/airport/{airport['icao']}",
        time=None,
        flights=list(dict.fromkeys(map(_get_flight_name, flights))),
        **_list_risk_fields(risk, airport, comparison),
    )


def build_fault_alert(faults: Sequence[Fault], flight_names: Sequence[str], context: MessageContext) -> Alert:
    """Build the notice of `faults`, which have one cause. `flight_names` are the flights that they affect."""
    cause, items = faults[0].cause, sorted({fault.item for fault in faults if fault.item})
    lines = [
        f"{fault.item}: {fault.message}".removeprefix(": ")
        for fault in faults[: 3 if cause == "flights" else 1]
    ]
    if cause == "flights":
        title = f"Wind risk unknown: {items[0] if len(items) == 1 else f'{len(items)} flights'}"
        lines = [
            f"These flights cannot be judged: {_format_list(items)}.",
            *lines,
            "This is not an all-clear.",
        ]
        risk = Risk(level="unknown", reasons=[])
        return _build_alert("risk.unknown", context, title, lines, "/schedule", risk=risk, flights=items)
    if len(items) > 1:
        lines.append(f"Airports: {_format_list(items)}.")
    if flight_names:
        lines.append(f"Flights: {_format_list(flight_names)}.")
    lines.append("Until it recovers, alerts may be missing.")
    title = f"Windvane is late{_FAULT_TEXTS[cause][0]}"
    return _build_alert(
        "service.late", context, title, lines, cause=cause, airports=items, flights=flight_names
    )


def build_recovery_alert(cause: FaultCause, context: MessageContext) -> Alert:
    lines = [f"At {format_day_time(context.now)} {_FAULT_TEXTS[cause][1]}. This is not an all-clear."]
    return _build_alert("service.recovered", context, "Windvane has recovered", lines, cause=cause)


def build_gap_alert(levels: Mapping[str, RiskLevel], context: MessageContext, *, has_fault: bool) -> Alert:
    """Build the summary after a gap. `levels` has each airport at which a risk is not known to be low."""
    lines = ["Windvane was not running, or has been restored from a backup, so messages may be missing."]
    if not (levels or has_fault):
        lines.append(f"At {format_day_time(context.now)} no watched flight or airport is at risk.")
        risk = Risk(level="low", reasons=[])
        title = "All clear: every watched flight and airport"
        return _build_alert("risk.cleared", context, title, lines, risk=risk, cause="gap")
    for level in ("high", "watch", "unknown"):
        if icaos := sorted(icao for icao in levels if levels[icao] == level):
            lines.append(f"At {format_day_time(context.now)} the risk is {level} at {_format_list(icaos)}.")
    if has_fault:
        lines.append("Windvane cannot judge everything at present, so this is not an all-clear.")
    else:
        lines.append("Any earlier alert for another airport has ended.")
    title = "Windvane is running again"
    return _build_alert("service.recovered", context, title, lines, cause="gap", airports=sorted(levels))


def build_store_alert(problem: str | None, context: MessageContext) -> Alert:
    """Build the notice that the store cannot be written, or that it can again if `problem` is None."""
    if problem:
        lines = [problem, "Until it recovers, alerts may be missing, and no all-clear is sent."]
        return _build_alert("service.late", context, "Windvane is late", lines, cause="store")
    lines = [f"At {format_day_time(context.now)} the store can be written again. This is not an all-clear."]
    return _build_alert("service.recovered", context, "Windvane has recovered", lines, cause="store")


def build_test_alert(public_url: str, now: datetime) -> Alert:
    lines = ["Wind alerts will arrive here."]
    return _build_alert("test", MessageContext(public_url, now), "Test from Windvane", lines)


def _build_alert(
    alert_type: AlertType,
    context: MessageContext,
    title: str,
    lines: list[str],
    path: str = "",
    **fields: object,
) -> Alert:
    """Build an alert's payload, with `lines` as its text, a link to `path`, and `fields` in its data."""
    link = context.public_url + path if context.public_url else None
    texts = {"title": title, "text": "\n".join(lines), "link": link}
    data = dict.fromkeys(("flight", "icao", "risk", "previous_level")) | fields | texts
    return {"type": alert_type, "timestamp": format_time(context.now), "data": data}


def _compare_risk(
    decision: Decision, airport: AirportRisk, change: RiskChange | None, notified: NotificationState | None
) -> _Comparison:
    """Return the earlier level and probability that an alert cites, and the causes of the change."""
    if decision.new_hazards:
        lines = [
            _HAZARD_SENTENCES.get(name, f"New: the limit {name} is passed.") for name in decision.new_hazards
        ]
        return _Comparison(None, None, (), sorted(lines))
    causes = change.causes if change else ()
    lines = [f"Why: {join_names([CAUSE_DESCRIPTIONS[cause] for cause in causes])}."] if change else []
    if decision.event != "risk.raised" and notified:
        probability = notified.probability if notified.icao == airport["icao"] else None
        return _Comparison(notified.level, probability, causes, lines)
    if change:
        return _Comparison(change.previous_level, change.previous_probability, causes, lines)
    is_raised = decision.event == "risk.raised"
    return _Comparison(None, None, (), ["It has been so since Windvane began to watch it."] * is_raised)


def _list_risk_fields(risk: Risk, airport: AirportRisk, comparison: _Comparison) -> dict[str, Any]:
    """Return the data fields of a risk alert: the airport, the current and earlier risk, the causes."""
    return {
        "icao": airport["icao"],
        "risk": risk,
        "previous_level": comparison.previous_level,
        "p_exceeded": airport["p_exceeded"],
        "previous_p_exceeded": comparison.previous_probability,
        "causes": list(comparison.causes),
    }


def _format_prefix(event: RiskEvent, risk: Risk) -> str:
    """Return the start of an alert's title, such as "HIGH wind risk"."""
    return _TITLE_PREFIXES.get(event) or f"{risk['level'].upper()} wind risk"


def _describe_risk(risk: Risk, airport: AirportRisk, comparison: _Comparison, now: datetime) -> Iterator[str]:
    """Yield an alert's lines on the level, why it changed, the probability and the forecast wind."""
    previous_level, previous_probability, _, lines = comparison
    suffix = f" It was {previous_level}." if previous_level else ""
    yield f"At {format_day_time(now)} the risk is {risk['level']}.{suffix}"
    yield from lines
    if (probability := airport["p_exceeded"]) is not None:
        suffix = "" if previous_probability is None else f", was {format_percent(previous_probability)}"
        yield f"Forecast chance of being over a limit: {format_percent(probability)}{suffix}."
    if airport["wind"]:
        yield f"Forecast wind: {airport['wind']}."


def _describe_reasons(reasons: Sequence[Reason], new_hazards: Collection[str]) -> Iterator[str]:
    """Yield the messages of the most severe `reasons`, those that name one of `new_hazards` first."""
    messages = [reason["message"] for reason in reasons]
    messages.sort(key=lambda message: not any(hazard in message for hazard in new_hazards))
    yield from messages[:MAX_REASONS_IN_TEXT]
    if (omitted_count := len(messages) - MAX_REASONS_IN_TEXT) > 0:
        yield f"More reasons: {omitted_count}."


def _describe_period(exposures: Sequence[Exposure], now: datetime) -> str:
    """Return a sentence that says when `exposures` are at risk."""
    start, end = map(format_day_time, find_risk_period(exposures, now))
    return f"At risk around {start}." if start == end else f"At risk from {start} to {end}."


def _describe_flights(flights: Sequence[Exposure]) -> Iterator[str]:
    """Yield a line for the `flights` of each level, and one for those without a good alternate."""
    for level in ("high", "watch"):
        if group := [item for item in flights if item.airport["risk"]["level"] == level]:
            names = [
                f"{_get_flight_name(item)} ({_format_flight_time(item)})"
                if index < MAX_TIMES_IN_TEXT
                else _get_flight_name(item)
                for index, item in enumerate(group)
            ]
            max_length = max(MAX_LIST_LENGTH // 6, MAX_LIST_LENGTH * len(group) // len(flights))
            yield f"{level.capitalize()}: {_format_list(names, max_length)}."
    if names := [_get_flight_name(item) for item in flights if NO_ALTERNATE in item.hazards]:
        yield f"No good alternate: {_format_list(names, MAX_LIST_LENGTH // 10)}."


def _format_list(names: Iterable[str], max_length: int = MAX_LIST_LENGTH) -> str:
    """Join as many `names` as fit in `max_length` characters, and count the others."""
    names = list(names)
    count = max(1, sum(length <= max_length for length in accumulate(len(name) + 2 for name in names)))
    return ", ".join(names[:count]) + (f" and {len(names) - count} more" if count < len(names) else "")


def _get_flight_name(exposure: Exposure) -> str:
    return exposure.subject.flight.flight if exposure.subject.flight else ""


def _format_flight_time(exposure: Exposure) -> str:
    label, time = (
        "ETA" if exposure.subject.is_destination(exposure.airport) else "ETD",
        exposure.airport["time"],
    )
    return f"{label} {format_day_time(time) if time else 'not given'}"


def _describe_subject(exposure: Exposure) -> str:
    """Return a label with the flight, airport and time, or with a watched airport and its horizon."""
    icao = exposure.airport["icao"]
    if not exposure.subject.flight:
        return f"{icao}, next {AIRPORT_HORIZON_H} h"
    preposition = "to" if exposure.subject.is_destination(exposure.airport) else "from"
    return f"{_get_flight_name(exposure)} {preposition} {icao}, {_format_flight_time(exposure)}"
