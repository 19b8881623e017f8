"""Decides which changes of one subject's risk are notified, so that a fluctuating one sends one alert."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from windvane.alerts.monitor import FLIGHT_GRACE_PERIOD, SubjectRisk
from windvane.briefing.risk import RISK_RANK, build_risk
from windvane.briefing.schemas import RiskLevel
from windvane.briefing.schemas.flights import AirportRisk
from windvane.domain.times import HOUR

RiskEvent = Literal["risk.raised", "risk.cleared", "risk.unknown"]

THUNDERSTORM_HORIZON = 3 * HOUR
# Between two messages that only add flights or airports to an earlier one.
MIN_UPDATE_INTERVAL = HOUR
_COVERED_FROM, _COVERED_UNTIL = 2 * HOUR, 45 * HOUR


class DebouncePolicy(NamedTuple):
    """Thresholds, chosen on training airports with `python -m benchmarks.alerts --choose`."""

    clear_at_once_below: float = 0.02
    """A low risk with a probability under this is cleared immediately."""
    clear_after: timedelta = 3 * HOUR
    """With a higher probability, the risk must stay low for this long."""
    repeat_after: timedelta = 6 * HOUR
    """A risk that returns to its level is alerted again if it was below it for this long."""


DEFAULT_POLICY = DebouncePolicy()


class Member(NamedTuple):
    """A subject that a grouped message has named. It is stored as an array, in this order."""

    level: RiskLevel = "low"
    """As of the latest message."""
    has_no_alternate: bool = False
    aircraft: str = ""
    time: datetime | None = None


@dataclass(frozen=True, slots=True)
class NotificationState:
    """The latest alert of one subject, episode or fault to one receiver, until its all-clear."""

    level: RiskLevel
    time: datetime
    icao: str
    probability: float | None
    levels: dict[str, RiskLevel] = field(default_factory=dict)
    """By airport: the highest level that raises no new alert."""
    below_since: datetime | None = None
    resolved_since: datetime | None = None
    hazards: dict[str, datetime | None] | None = None
    """Those that raise no new alert, and since when each is absent. None in a state of release 0.2.0."""
    members: dict[str, Member] = field(default_factory=dict)
    ended_flights: dict[str, datetime] = field(default_factory=dict)
    """By aircraft type, the latest time of a member that ceased to be watched while at risk."""

    def is_update_due(self, now: datetime) -> bool:
        """Return whether `MIN_UPDATE_INTERVAL` has elapsed, or the clock has been set back."""
        return not self.time <= now < self.time + MIN_UPDATE_INTERVAL

    def reset_levels(self) -> "NotificationState":
        """Return a state in which any risk is alerted again, and the all-clear is still due."""
        return replace(self, levels=dict.fromkeys(self.levels, "low"))


class Exposure(NamedTuple):
    """One airport of one subject."""

    subject: SubjectRisk
    airport_index: int
    subject_id: str = ""

    @property
    def airport(self) -> AirportRisk:
        return self.subject.airports[self.airport_index]

    @property
    def hazards(self) -> frozenset[str]:
        return self.subject.get_hazards(self.airport_index)

    def is_upcoming(self, now: datetime) -> bool:
        """Return whether the flight has yet to leave or land here. It is always true of an airport."""
        return now < (self.airport["time"] or now) + FLIGHT_GRACE_PERIOD

    def get_alert_level(self, now: datetime) -> RiskLevel:
        """Return the level, not counting a thunderstorm unless a flight is within `THUNDERSTORM_HORIZON`."""
        risk, time = self.airport["risk"], self.airport["time"]
        if risk["level"] != "watch" or (time and time - now <= THUNDERSTORM_HORIZON):
            return risk["level"]
        return build_risk(reason for reason in risk["reasons"] if reason["code"] != "thunderstorm")["level"]

    def is_covered(self, now: datetime) -> bool:
        """Return whether a fresh forecast alone is expected to cover the window around the time."""
        return not self.subject.flight or _COVERED_FROM < (self.airport["time"] or now) - now < _COVERED_UNTIL

    def is_resolved(self) -> bool:
        """Return whether the airport is low, or merely has no limits."""
        return all(reason["code"] == "no_limits" for reason in self.airport["risk"]["reasons"])


class Decision(NamedTuple):
    state: NotificationState | None
    event: RiskEvent | None = None
    exposure: Exposure | None = None
    """What `event` concerns."""
    new_hazards: Collection[str] = ()
    """Those that caused `event`, if the level had been alerted before."""


def debounce_risk(
    state: NotificationState | None,
    subject: SubjectRisk,
    min_level: RiskLevel,
    now: datetime,
    policy: DebouncePolicy = DEFAULT_POLICY,
) -> Decision:
    """Return the next notification state for `subject`, and the event to send, if any."""
    state = state and _drop_departed_airports(state, subject)
    exposures = [
        (item := Exposure(subject, index), item.get_alert_level(now))
        for index in range(len(subject.airports))
    ]
    level = find_highest_level(level for _, level in exposures)
    at_risk = [item for item, level in exposures if RISK_RANK[level] >= RISK_RANK[min_level]]
    hazards = [f"{item.airport['icao']} {hazard}" for item in at_risk for hazard in item.hazards]
    state = state and drop_expired_levels(state, hazards, now, policy)
    notified, known = (state.levels, state.hazards or {}) if state else ({}, {})
    at_level = [item.airport["icao"] for item, item_level in exposures if item_level == level]
    for item in at_risk:
        icao = item.airport["icao"]
        has_risen = icao in at_level and RISK_RANK[level] > RISK_RANK[notified.get(icao, "low")]
        new_hazards = [hazard for hazard in item.hazards if state and f"{icao} {hazard}" not in known]
        if (has_risen or new_hazards) and item.is_upcoming(now):
            levels = notified | dict.fromkeys(at_level, level)
            hazard_states = known | dict.fromkeys(hazards)
            state = NotificationState(
                level, now, icao, item.airport["p_exceeded"], levels, hazards=hazard_states
            )
            return Decision(state, "risk.raised", item, () if has_risen else new_hazards)
    if not state:
        return Decision(None)
    is_resolved = RISK_RANK[subject.risk["level"]] < RISK_RANK["watch"] and all(
        item.is_resolved() for item, _ in exposures if item.airport["icao"] in (state.icao, *state.levels)
    )
    state = advance_timers(state, level, now, is_resolved=is_resolved)
    if is_clear_due(state, [item for item, _ in exposures], now, policy):
        item = next(item for item, _ in exposures if item.airport["icao"] == state.icao)
        return Decision(None, "risk.cleared" if subject.risk["level"] == "low" else "risk.unknown", item)
    return Decision(state)


def find_highest_level(levels: Iterable[RiskLevel]) -> RiskLevel:
    return max(levels, key=RISK_RANK.__getitem__, default="low")


def drop_expired_levels(
    state: NotificationState, hazards: Collection[str], now: datetime, policy: DebouncePolicy
) -> NotificationState:
    """Return `state` without the levels and hazards that have been absent for `policy.repeat_after`."""
    known: Mapping[str, datetime | None] = dict.fromkeys(hazards) if state.hazards is None else state.hazards
    unexpired = {
        hazard: None if hazard in hazards else since or now
        for hazard, since in known.items()
        if not since or now - since < policy.repeat_after
    }
    if unexpired != state.hazards:
        state = replace(state, hazards=unexpired)
    if state.below_since and now - state.below_since >= policy.repeat_after:
        # One level at a time: a `watch` that has lasted throughout must not be alerted again.
        lowered: dict[str, RiskLevel] = {
            icao: "watch" if previous == "high" else "low" for icao, previous in state.levels.items()
        }
        state = replace(state, levels=lowered, below_since=None)
    return state


def advance_timers(
    state: NotificationState, level: RiskLevel, now: datetime, *, is_resolved: bool
) -> NotificationState:
    """Return `state` with the times since which the risk is below the notified level, and resolved."""
    is_below = any(RISK_RANK[level] < RISK_RANK[other] for other in state.levels.values())
    below_since = min(state.below_since or now, now) if is_below else None
    resolved_since = min(state.resolved_since or now, now) if is_resolved else None
    if (below_since, resolved_since) == (state.below_since, state.resolved_since):
        return state
    return replace(state, below_since=below_since, resolved_since=resolved_since)


def is_clear_due(
    state: NotificationState, exposures: Collection[Exposure], now: datetime, policy: DebouncePolicy
) -> bool:
    """Return whether the risk has been resolved for long enough, or `exposures` are calm."""
    if not state.resolved_since or now - state.resolved_since >= policy.clear_after:
        return bool(state.resolved_since)
    probabilities = [value for item in exposures if (value := item.airport["p_exceeded"]) is not None]
    return max(probabilities, default=1) < policy.clear_at_once_below and not any(
        item.subject.has_recent_exceedance(item.airport_index) for item in exposures
    )


def _drop_departed_airports(state: NotificationState, subject: SubjectRisk) -> NotificationState | None:
    """Restrict `state` to the airports that still count, which an origin does not once the flight has left.

    That causes no all-clear: the wind may be holding the flight. A reroute does, for the new destination.
    """
    icaos = [airport["icao"] for airport in subject.airports]
    levels = {icao: level for icao, level in state.levels.items() if icao in icaos}
    if state.icao in icaos:
        return state if levels == state.levels else replace(state, levels=levels)
    for icao, level in levels.items():
        alerted_level: RiskLevel = "high" if level == "high" else "watch"
        return replace(state, level=alerted_level, icao=icao, probability=None, levels=levels)
    if subject.flight and state.icao != subject.flight.origin:
        return replace(state, icao=subject.flight.destination, probability=None, levels={})
    return None
