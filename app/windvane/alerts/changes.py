"""Detects a change in the risk of a watched flight or airport, and determines its causes."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Literal, NamedTuple
from zlib import crc32

import orjson
from pydantic import BaseModel

from windvane.alerts.monitor import SubjectRisk
from windvane.briefing.airport import Briefing
from windvane.briefing.operation import Operation
from windvane.briefing.risk import RISK_RANK
from windvane.briefing.schemas import RiskLevel
from windvane.domain.flights import Flight

# Increment it when a checksum gets other inputs: those of two versions are not compared.
CHECKSUM_VERSION = 2

Cause = Literal[
    "report", "taf", "model_run", "schedule", "limits", "forecast", "departure", "time", "upgrade"
]
CAUSE_DESCRIPTIONS: dict[Cause, str] = {
    "report": "a new report",
    "taf": "a new TAF",
    "model_run": "a new model run",
    "schedule": "a change in the schedule",
    "limits": "a change in the limits or runways",
    "forecast": "the first forecast",
    "departure": "the time of departure has passed",
    "time": "the passing of time",
    "upgrade": "an upgrade of Windvane",
}


class AirportRiskState(NamedTuple):
    """One airport's contribution to a subject's risk. It is stored as an array, in this order."""

    level: RiskLevel
    probability: float | None
    input_checksums: dict[Cause, int]
    """Empty without a forecast."""


@dataclass(frozen=True, slots=True)
class RiskChange:
    time: datetime
    previous_level: RiskLevel
    previous_probability: float | None
    """At the airport that caused the change."""
    causes: tuple[Cause, ...]


@dataclass(slots=True)
class RiskState:
    """The stored summary of a `SubjectRisk`, against which the next one is compared."""

    level: RiskLevel
    airports: Mapping[str, AirportRiskState]
    """The highest risk first."""
    flight_checksum: int
    last_change: RiskChange | None = None
    checksum_version: int = 1

    def has_same_levels(self, other: "RiskState") -> bool:
        """Return whether only the weather's checksums and the probabilities differ, as after most reports.

        Such a state is not saved. So a change right after a restart lists every input that is newer than
        the previous change among its causes.
        """
        return self._summarize() == other._summarize()

    def _summarize(self) -> object:
        """Return the fields that `has_same_levels` compares."""
        airports = [
            (icao, item.level, item.input_checksums.get("limits")) for icao, item in self.airports.items()
        ]
        return self.level, airports, self.flight_checksum, self.checksum_version


class RiskUpdates(NamedTuple):
    """What must be saved, by subject. A state of None is deleted."""

    states: dict[str, RiskState | None]
    changes: dict[str, RiskChange]


def update_risk_states(
    risk_states: dict[str, RiskState],
    subjects: Mapping[str, SubjectRisk],
    removed_keys: Collection[str],
    now: datetime,
    *,
    has_new_rows: bool,
) -> RiskUpdates:
    """Update `risk_states` in place from the newly briefed `subjects`, and return what must be saved."""
    updates = RiskUpdates(dict.fromkeys(removed_keys), {})
    for key in removed_keys:
        del risk_states[key]
    for key, subject in subjects.items():
        previous, is_new_row = risk_states.get(key), has_new_rows and bool(subject.flight)
        state = risk_states[key] = compute_risk_state(subject, previous, now, is_new_row=is_new_row)
        if state.last_change and state.last_change is not (previous and previous.last_change):
            updates.changes[key] = state.last_change
        if key in updates.changes or not (previous and previous.has_same_levels(state)):
            updates.states[key] = state
    return updates


def compute_risk_state(
    subject: SubjectRisk, previous: RiskState | None, now: datetime, *, is_new_row: bool = False
) -> RiskState:
    """Return the state of `subject`, with its latest change. A new row that is not `low` is a change."""
    airports: dict[str, AirportRiskState] = {}
    for airport, briefing in zip(subject.airports, subject.airport_briefings, strict=True):
        if airport["icao"] not in airports:  # the origin may also be the destination
            checksums = _get_input_checksums(briefing) if briefing else {}
            airports[airport["icao"]] = AirportRiskState(
                airport["risk"]["level"], airport["p_exceeded"], checksums
            )
    flight_checksum = _compute_flight_checksum(subject.flight) if subject.flight else 0
    state = RiskState(subject.risk["level"], airports, flight_checksum, None, CHECKSUM_VERSION)
    if previous:
        state.last_change = _detect_change(previous, state, now) or previous.last_change
    elif is_new_row and state.level != "low":
        state.last_change = RiskChange(now, "unknown", None, ("schedule",))
    return state


def _detect_change(previous: RiskState, current: RiskState, now: datetime) -> RiskChange | None:
    """Return the change, if the level differs or another airport has risen to it."""
    if current.level == previous.level and RISK_RANK[current.level] < RISK_RANK["watch"]:
        return None
    has_risen = RISK_RANK[current.level] >= RISK_RANK[previous.level]
    higher, lower = (current, previous) if has_risen else (previous, current)
    for icao, airport in higher.airports.items():
        counterpart = lower.airports.get(icao)
        if airport.level == higher.level and not (counterpart and counterpart.level == airport.level):
            old = previous.airports.get(icao)
            causes = tuple(_iter_causes(previous, current, icao)) or ("time",)
            return RiskChange(now, previous.level, old.probability if old else None, causes)
    return None


def _iter_causes(previous: RiskState, current: RiskState, icao: str) -> Iterator[Cause]:
    """Yield what changed for `icao` between the two states, such as the schedule or an input."""
    old, new = previous.airports.get(icao), current.airports.get(icao)
    if previous.checksum_version != current.checksum_version:
        yield "upgrade"
    elif previous.flight_checksum != current.flight_checksum or old is None:
        yield "schedule"
    elif new is None:
        yield "departure"
    elif new.input_checksums and not old.input_checksums:
        yield "forecast"
    else:
        yield from (
            cause for cause, value in new.input_checksums.items() if old.input_checksums.get(cause) != value
        )


def _compute_flight_checksum(flight: Flight) -> int:
    """Return a checksum of the cells of the schedule that decide the risk of `flight`."""
    times = flight.held_since or (flight.etd, flight.eta)  # those of a held flight advance with the clock
    destination = flight.destination, flight.condition, flight.runway
    origin = flight.origin, flight.origin_condition, flight.origin_runway
    return _compute_checksum(times, destination, origin, flight.aircraft)


def _get_input_checksums(briefing: Briefing) -> dict[Cause, int]:
    """Return a checksum of each input of the airport that can cause a change of risk."""
    state = briefing.state
    checksums: dict[Cause, int] | None = state.memo.get("input checksums")
    if checksums is None:
        report, forecast = state.latest_report, state.forecast
        runways = [(end.name, end.heading_deg_true, end.length_ft, end.use) for end in state.runways]
        cycles = [forecast.cycle, *(model.cycle for model in forecast.further_models.values())]
        checksums = state.memo["input checksums"] = {
            "report": _compute_checksum(report and (report.time, report.raw), forecast.last_report_at),
            "taf": _compute_checksum(*((taf.issued_at, taf.raw) for taf in state.tafs[-1:])),
            "model_run": _compute_checksum(*cycles),
            "limits": _compute_checksum(state.limits, runways, state.airport.overrides),
        }
    return checksums | {"limits": checksums["limits"] ^ _compute_type_checksum(briefing.operation)}


@lru_cache(maxsize=1000)
def _compute_type_checksum(operation: Operation) -> int:
    """Return a checksum of the names and limits of the aircraft types of `operation`."""
    types = [(item.name, item.by_condition, item.max_wind_kt, item.min_runway_ft) for item in operation.types]
    return _compute_checksum(types)


def _compute_checksum(*values: object) -> int:
    """Return a CRC of `values`. A setting at its default is omitted, so that adding one changes no CRC."""
    return crc32(orjson.dumps(values, _dump_settings))


def _dump_settings(settings: BaseModel) -> object:
    """Return the non-default fields of `settings` as JSON-compatible values."""
    return settings.model_dump(mode="json", exclude_defaults=True)
