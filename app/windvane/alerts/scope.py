"""Selects the part of an evaluation that concerns one receiver: its flights, airports and faults."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from windvane.alerts.changes import RiskState
from windvane.alerts.debounce import Exposure, NotificationState, find_highest_level
from windvane.alerts.faults import AIRPORT_CAUSES, Fault, FaultCause
from windvane.alerts.messages import MessageContext
from windvane.alerts.monitor import RiskMonitor, SubjectRisk
from windvane.alerts.routing import matches_flight, matches_flight_name
from windvane.briefing.risk import RISK_RANK
from windvane.briefing.schemas import RiskLevel
from windvane.domain.times import HOUR
from windvane.settings.schema import ReceiverSettings


@dataclass(frozen=True)
class Evaluation:
    """The inputs of one evaluation that are the same for every receiver."""

    monitor: RiskMonitor
    risk_states: Mapping[str, RiskState]
    faults: Sequence[Fault]
    lasting_faults: Set[Fault]
    flapping_faults: Collection[Fault]
    type_names: Mapping[str, str]
    context: MessageContext
    confirmed_time: datetime
    """The current time, or an earlier one while the clock may have jumped ahead."""

    @cached_property
    def faulty_airports(self) -> set[str]:
        return {fault.item for fault in self.faults if fault.cause in AIRPORT_CAUSES}

    @property
    def is_clock_wrong(self) -> bool:
        return any(fault.cause == "clock" for fault in self.faults)


class ReceiverScope:
    """A read-only view of `evaluation` through the filters in `settings`."""

    def __init__(
        self,
        settings: ReceiverSettings,
        evaluation: Evaluation,
        states: Mapping[str, NotificationState],
        waiting_keys: Collection[str],
    ) -> None:
        self.settings, self.evaluation, self._now = settings, evaluation, evaluation.context.now
        self._alerted_keys = {*states, *(key for state in states.values() for key in state.members)}
        self._open_keys = {*states, *waiting_keys, *(state.icao for state in states.values())}
        self._open_keys |= {icao for state in states.values() for icao in state.levels}

    @cached_property
    def subjects(self) -> dict[str, SubjectRisk]:
        """The receiver's airports, and its flights that are within the horizon or have been alerted."""
        settings, type_names = self.settings, self.evaluation.type_names
        horizon = self._now + settings.horizon_hours * HOUR
        is_filtered = settings.flights is not True or settings.flight_airports or settings.aircraft
        return {
            key: subject
            for key, subject in self.evaluation.monitor.risks.items()
            if (
                (min(flight.etd or flight.eta, flight.eta) <= horizon or key in self._alerted_keys)
                and (not is_filtered or matches_flight(settings, flight, type_names))
                if (flight := subject.flight)
                else key in settings.airports
            )
        }

    @cached_property
    def exposures(self) -> dict[str, list[Exposure]]:
        """The exposures of `subjects`, by airport."""
        return self._group_by_airport(None)

    @cached_property
    def episode_exposures(self) -> dict[str, list[Exposure]]:
        """The exposures at each airport with an episode, a waiting alert, or a risk that may open one."""
        icaos = {
            airport["icao"]
            for subject in self.subjects.values()
            if RISK_RANK[subject.risk["level"]] >= RISK_RANK[self.settings.level]
            for airport in subject.airports
            if RISK_RANK[airport["risk"]["level"]] >= RISK_RANK[self.settings.level]
        }
        return self._group_by_airport(icaos | self._open_keys)

    def _group_by_airport(self, icaos: Set[str] | None) -> dict[str, list[Exposure]]:
        """Return the exposures of `subjects` by airport, at `icaos` only unless that is None."""
        grouped = defaultdict(list)
        for key, subject in self.subjects.items():
            for index, airport in enumerate(subject.airports):
                if icaos is None or airport["icao"] in icaos:
                    grouped[airport["icao"]].append(Exposure(subject, index, key))
        return dict(grouped)

    def get_current_risk(self, key: str) -> tuple[RiskLevel | None, list[Exposure]]:
        """Return the level of the subject or episode `key`, or None if it is not watched, and its parts."""
        subject = self.subjects.get(key)
        if not self.settings.webhook and key in self.evaluation.monitor.warnings:
            exposures = self.episode_exposures.get(key, [])
            levels = (item.get_alert_level(self._now) for item in exposures if item.is_upcoming(self._now))
            return find_highest_level(levels), exposures
        exposures = [Exposure(subject, index) for index in range(len(subject.airports))] if subject else []
        return subject.risk["level"] if subject else None, exposures

    def is_affected(self, fault: Fault) -> bool:
        """Return whether `fault` concerns a flight or an airport of this receiver."""
        if fault.cause == "flights":
            return (
                fault.subject_id in self.subjects
                if fault.subject_id
                else matches_flight_name(self.settings, fault.item)
            )
        if fault.cause == "forecast":
            return fault.item in self.exposures or fault.item in self._alternates
        if fault.cause in AIRPORT_CAUSES:
            return fault.item in self.exposures
        return fault.cause == "clock" or self.settings.flights is not False

    @cached_property
    def _alternates(self) -> set[str]:
        """The ICAO codes of the alternates of the receiver's flights."""
        return {
            icao for subject in self.subjects.values() if subject.flight for icao in subject.flight.alternates
        }

    def can_recover(self, cause: FaultCause) -> bool:
        """Return whether the absence of faults of `cause` shows that they have ended."""
        is_flapping = any(
            fault.cause == cause and self.is_affected(fault) for fault in self.evaluation.flapping_faults
        )
        return not is_flapping and (cause not in AIRPORT_CAUSES or bool(self.subjects))

    def list_affected_flights(self, faults: Sequence[Fault]) -> list[str]:
        """Return the names of the flights at the airports of `faults`, by ETA."""
        exposures = (
            item
            for fault in faults
            if fault.cause in AIRPORT_CAUSES
            for item in self.exposures.get(fault.item, ())
        )
        flights = sorted(
            (item.subject.flight for item in exposures if item.subject.flight), key=lambda flight: flight.eta
        )
        return list(dict.fromkeys(flight.flight for flight in flights))

    def find_uncleared_levels(self) -> dict[str, RiskLevel]:
        """Return the level of each airport at which a risk is not known to be low."""
        levels: dict[str, RiskLevel] = {}
        for icao, exposures in self.exposures.items():
            if icao in self.evaluation.faulty_airports or not all(map(self._is_clear, exposures)):
                levels[icao] = find_highest_level(
                    ["unknown", *(item.airport["risk"]["level"] for item in exposures)]
                )
        return levels

    def _is_clear(self, exposure: Exposure) -> bool:
        """Return whether `exposure` is low, or unknown only because no forecast can cover its time."""
        codes = {reason["code"] for reason in exposure.airport["risk"]["reasons"]}
        return not codes or (codes == {"window_incomplete"} and not exposure.is_covered(self._now))
