"""Plans one receiver's alerts in one evaluation, from the risks, the faults and its states."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import get_args

from windvane.alerts import messages
from windvane.alerts.changes import RiskChange
from windvane.alerts.debounce import (
    Decision,
    Exposure,
    Member,
    NotificationState,
    debounce_risk,
)
from windvane.alerts.episodes import advance_episode, merge_into_episodes
from windvane.alerts.faults import FaultCause, update_fault_state
from windvane.alerts.gaps import Gap
from windvane.alerts.messages import Alert
from windvane.alerts.scope import Evaluation, ReceiverScope
from windvane.briefing.risk import RISK_RANK
from windvane.briefing.schemas import RiskLevel
from windvane.domain.times import DAY, format_time
from windvane.settings.schema import ReceiverSettings

SERVICE_SUBJECT = "the service"
GAP_SUBJECT = f"{SERVICE_SUBJECT}: gap"
# Release 0.2.0 had one cause, whose subject is a stored name.
FAULT_SUBJECTS: dict[FaultCause, str] = {
    cause: SERVICE_SUBJECT if cause == "forecast" else f"{SERVICE_SUBJECT}: {cause}"
    for cause in get_args(FaultCause)
}
# Beyond the ETA of any alerted flight, so that one which returns to the schedule is not alerted twice.
NOTIFICATION_RETENTION = 4 * DAY


@dataclass
class ReceiverPlanner:
    """Updates `states` in place, and fills `alerts` and `blocked`. All three are keyed by subject."""

    settings: ReceiverSettings
    states: dict[str, NotificationState]
    waiting: Mapping[str, Alert]
    partly_sent: Mapping[str, Alert]
    """The alerts that are retried for some targets of the URL."""
    evaluation: Evaluation
    alerts: dict[str, Alert | None] = field(default_factory=dict)
    """In the order of delivery. None withdraws the waiting alert."""
    blocked: set[str] = field(default_factory=set)
    """The all-clears that must wait, since the risk is not known to be low."""

    def __post_init__(self) -> None:
        self._now, self._is_chat = self.evaluation.context.now, not self.settings.webhook
        self._scope = ReceiverScope(self.settings, self.evaluation, self.states, self.waiting)

    def plan_alerts(self, gap: Gap | None) -> None:
        """Plan all alerts. A recovery comes first and a fault last, so that the last message is a warning."""
        self._plan_faults(list(FAULT_SUBJECTS))
        self._plan_risks()
        if gap and gap.is_over:
            self._plan_gap_summary(is_restored=gap.is_restored)
        else:
            self._update_pending_summary()
        # Until a gap is over, a low risk rests on the inputs from before it.
        is_outdated = bool(gap and not gap.is_over)
        self.blocked = {
            key
            for key, alert in self._iter_pending_all_clears()
            if is_outdated or not self._is_known_low(key, alert)
        }
        for key in [key for key in FAULT_SUBJECTS.values() if key in self.states and key in self.alerts]:
            self.alerts[key] = self.alerts.pop(key)

    def plan_clock_fault(self) -> None:
        """Plan only the notice of a wrong clock, and block the waiting all-clears."""
        self._plan_faults(["clock"])
        self.blocked = {key for key, _ in self._iter_pending_all_clears()}

    def reset_levels(self, before: datetime) -> None:
        """Have the risks and faults that were alerted earlier than `before` alerted again."""
        self.states |= {
            key: state.reset_levels() for key, state in self.states.items() if state.time < before
        }

    def _plan_risks(self) -> None:
        """Withdraw the waiting alerts that are no longer true, and add those of the current risks."""
        if self._is_chat:
            self._merge_flight_states()
        for key, alert in self.waiting.items():
            if not key.startswith(SERVICE_SUBJECT) and _is_overtaken(
                alert, *self._scope.get_current_risk(key)
            ):
                self._withdraw_alert(key, alert)
        planned = list(self._iter_episode_alerts() if self._is_chat else self._iter_subject_alerts())
        planned.sort(key=lambda pair: _rank_by_urgency(pair[1]))
        is_late = any(key in self.states for key in FAULT_SUBJECTS.values())
        for key, alert in planned:
            if is_late and alert["type"] == "risk.cleared":
                alert["data"]["text"] += (
                    "\nAn earlier notice that Windvane cannot judge everything still applies."
                )
            self.alerts.pop(key, None)
            self.alerts[key] = alert

    def _iter_pending_all_clears(self) -> Iterator[tuple[str, Alert]]:
        for key, alert in {**self.partly_sent, **self.waiting, **self.alerts}.items():
            if alert and alert["type"] == "risk.cleared":
                yield key, alert

    def _plan_faults(self, causes: Sequence[FaultCause]) -> None:
        """Add a `service.late` or a `service.recovered` for each of `causes` that needs one."""
        context, lasting = self.evaluation.context, self.evaluation.lasting_faults
        for cause in causes:
            state = self.states.get(key := FAULT_SUBJECTS[cause])
            faults = [
                fault
                for fault in self.evaluation.faults
                if fault.cause == cause and self._scope.is_affected(fault)
            ]
            if faults and (result := update_fault_state(state, faults, lasting, self._now)):
                self.states[key], is_due = result
                if is_due:
                    faults.sort(key=lambda fault: (fault not in lasting, fault.item))
                    self.alerts[key] = messages.build_fault_alert(
                        faults, self._scope.list_affected_flights(faults), context
                    )
            elif state and not faults and self._scope.can_recover(cause):
                del self.states[key]
                self.alerts[key] = (
                    None if cause == "flights" else messages.build_recovery_alert(cause, context)
                )

    def _update_pending_summary(self) -> None:
        """Rebuild a waiting summary that is no longer true, or end the retries of a partly sent one."""
        if not (summary := self.waiting.get(GAP_SUBJECT) or self.partly_sent.get(GAP_SUBJECT)):
            return
        is_raised = any(alert and alert["type"] == "risk.raised" for alert in self.alerts.values())
        if is_raised or (summary["type"] == "risk.cleared" and not self._is_known_low(GAP_SUBJECT, summary)):
            self.alerts[GAP_SUBJECT] = None
            if GAP_SUBJECT in self.waiting:
                self._plan_gap_summary(is_restored=False)

    def _has_fault(self) -> bool:
        """Return whether any current fault affects this receiver."""
        return any(map(self._scope.is_affected, self.evaluation.faults))

    def _plan_gap_summary(self, *, is_restored: bool) -> None:
        """Add the summary, which ends the alerts that were sent in a gap and so are not in `states`."""
        levels = self._scope.find_uncleared_levels()
        summary = messages.build_gap_alert(levels, self.evaluation.context, has_fault=self._has_fault())
        if not self._is_chat:  # a program expects an airport in each alert of a risk
            summary["type"], summary["data"]["risk"] = "service.recovered", None
        self.alerts.pop(GAP_SUBJECT, None)
        self.alerts = {GAP_SUBJECT: summary, **self.alerts}
        for key, subject in self._scope.subjects.items() if is_restored and not self._is_chat else ():
            if subject.risk["level"] == "low" and key not in self.states and not self.alerts.get(key):
                decision = Decision(None, "risk.cleared", Exposure(subject, 0))
                self.alerts[key] = messages.build_risk_alert(decision, None, None, self.evaluation.context)

    def list_open_subjects(self) -> list[str]:
        """Return the subjects whose latest alert is in force."""
        return [
            key
            for key in self.states
            if self._is_chat or key in self._scope.subjects or key.startswith(SERVICE_SUBJECT)
        ]

    def _iter_subject_alerts(self) -> Iterator[tuple[str, Alert]]:
        """Update the state of each subject, and yield a webhook's alerts by subject."""
        min_level = self.settings.level
        for key, subject in self._scope.subjects.items():
            if (previous := self.states.get(key)) or RISK_RANK[subject.risk["level"]] >= RISK_RANK[min_level]:
                decision = debounce_risk(previous, subject, min_level, self._now)
                self._set_state(key, decision.state)
                if decision.event:
                    yield (
                        key,
                        messages.build_risk_alert(
                            decision, self._get_change(key), previous, self.evaluation.context
                        ),
                    )
        for key in self._list_risk_keys() - self._scope.subjects.keys():
            state = self.states[key]
            if key == state.icao or self._is_expired(state):
                del self.states[key]

    def _iter_episode_alerts(self) -> Iterator[tuple[str, Alert]]:
        """Update the episode of each airport, and yield a chat's alerts by airport."""
        monitor = self.evaluation.monitor
        for icao in sorted({*self._scope.episode_exposures, *self._list_risk_keys()}):
            previous, exposures = self.states.get(icao), self._scope.episode_exposures.get(icao, [])
            if icao not in monitor.warnings and not exposures:  # it is no longer served
                self._set_state(icao, previous if previous and not self._is_expired(previous) else None)
                continue
            episode = advance_episode(
                previous, exposures, self.settings.level, self._now, monitor.assess_landing
            )
            self._set_state(icao, episode.decision.state)
            if exposure := episode.decision.exposure:
                change = self._get_change(exposure.subject_id)
                yield icao, messages.build_episode_alert(episode, change, previous, self.evaluation.context)

    def _merge_flight_states(self) -> None:
        """Merge into episodes the states of release 0.2.0, or of a receiver that was a webhook."""
        keys = [
            key
            for key in self._list_risk_keys()
            if not (self.states[key].members or self.states[key].ended_flights)
        ]
        if keys:
            subjects = self._scope.subjects
            self.states |= merge_into_episodes({key: self.states.pop(key) for key in sorted(keys)}, subjects)

    def _is_known_low(self, key: str, all_clear: Alert) -> bool:
        """Return whether the pending `all_clear` of the subject `key` is still true."""
        if key == GAP_SUBJECT:
            return not (self._scope.find_uncleared_levels() or self._has_fault())
        if all_clear["data"]["icao"] in self.evaluation.faulty_airports:
            return False
        # An episode has been cleared regardless of the flights that it never named.
        return (self._is_chat and key == all_clear["data"]["icao"]) or self._scope.get_current_risk(key)[
            0
        ] == "low"

    def _withdraw_alert(self, key: str, alert: Alert) -> None:
        """Cancel the pending `alert` of `key`, and reset the levels that count as notified.

        It may have arrived, so the next risk is sent, and so is an all-clear.
        """
        self.alerts[key], data = None, alert["data"]
        state = self.states.get(state_key := data["icao"] if self._is_chat else key)
        if state:
            self.states[state_key] = state.reset_levels()
        elif data["previous_level"]:
            members = {
                item.subject_id: Member()
                for item in self._scope.episode_exposures.get(key, ())
                if self._is_chat
            }
            level, probability = data["previous_level"], data["previous_p_exceeded"]
            self.states[state_key] = NotificationState(
                level, self._now, data["icao"], probability, members=members
            )

    def _is_expired(self, state: NotificationState) -> bool:
        """Return whether the time of `state` is at least `NOTIFICATION_RETENTION` ago."""
        return self.evaluation.confirmed_time >= state.time + NOTIFICATION_RETENTION

    def _list_risk_keys(self) -> set[str]:
        """Return the keys of `states`, except those of service faults."""
        return {key for key in self.states if not key.startswith(SERVICE_SUBJECT)}

    def _get_change(self, subject_id: str) -> RiskChange | None:
        """Return the latest change of the subject's risk, if any."""
        return state.last_change if (state := self.evaluation.risk_states.get(subject_id)) else None

    def _set_state(self, key: str, state: NotificationState | None) -> None:
        """Store `state` under `key`, or delete the entry if `state` is None."""
        if state:
            self.states[key] = state
        else:
            self.states.pop(key, None)


def _rank_by_urgency(alert: Alert) -> tuple[int, str]:
    """Return a sort key that puts the highest level first, and then the earliest time."""
    return -RISK_RANK[alert["data"]["risk"]["level"]], alert["data"]["time"] or ""


def _is_overtaken(alert: Alert, level: RiskLevel | None, exposures: Sequence[Exposure]) -> bool:
    """Return whether a waiting alert is obsolete. If the risk has become unknown, it is still the latest."""
    if level in (None, "unknown"):
        return level is None
    data = alert["data"]
    times = [item.airport["time"] and format_time(item.airport["time"]) for item in exposures]
    is_held = any(item.subject.flight and item.subject.flight.held_since for item in exposures)
    is_rescheduled = bool(data["flight"] and exposures and not is_held and data["time"] not in times)
    is_still_over = alert["type"] != "risk.raised" and level == "low"
    return is_rescheduled or (level != data["risk"]["level"] and not is_still_over)
