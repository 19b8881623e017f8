"""Tracks the current risk of each subject: a watched flight or airport."""

import math
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Self

from windvane.briefing.airport import Briefing, brief_airport
from windvane.briefing.flights import FlightBriefing, brief_flights, build_airport_risk, build_unknown_risk
from windvane.briefing.operation import Operation
from windvane.briefing.risk import RISK_RANK, get_reason_level
from windvane.briefing.schemas import ForecastWarning, Reason, Risk
from windvane.briefing.schemas.flights import AirportRisk
from windvane.briefing.state import AirportState
from windvane.briefing.status import RequestTime
from windvane.briefing.watched_schedule import WatchedFlight
from windvane.domain.airports import Aircraft, Airport
from windvane.domain.flights import Flight
from windvane.domain.times import HOUR, to_epoch_h
from windvane.storage.airports import read_revision_states
from windvane.storage.reader import StorageReader
from windvane.storage.state_cache import CachedState, StateCache

AIRPORT_HORIZON_H = 6
"""How many hours ahead a watched airport's risk extends."""
# This long after its ETD or ETA a flight is assumed to have left or landed, and gets no alert.
FLIGHT_GRACE_PERIOD = timedelta(minutes=30)
# The hazards other than a limit, which is identified by its name in double quotes.
GALE, NO_ALTERNATE = "gale", "no alternate"


@dataclass(slots=True)
class SubjectRisk:
    """The current risk of a watched flight or airport."""

    risk: Risk
    airports: Sequence[AirportRisk]
    """Those that contribute to `risk`, the highest risk first."""
    airport_briefings: Sequence[Briefing | None]
    """One for each of `airports`."""
    briefing: FlightBriefing | None = None
    flight: Flight | None = None
    _hazards: dict[int, frozenset[str]] = field(default_factory=dict)

    @classmethod
    def from_flight(cls, briefing: FlightBriefing) -> Self:
        counted = sorted(briefing.counted_airports, key=lambda pair: -RISK_RANK[pair[0]["risk"]["level"]])
        airports, airport_briefings = zip(*counted, strict=True)
        return cls(briefing.response["risk"], airports, airport_briefings, briefing, briefing.flight)

    @classmethod
    def from_airport(cls, briefing: Briefing) -> Self:
        return cls(briefing.risk, [build_airport_risk(briefing.state.airport.icao, briefing)], [briefing])

    def is_destination(self, airport: AirportRisk) -> bool:
        return self.briefing is not None and airport is self.briefing.response["destination"]

    def get_hazards(self, index: int) -> frozenset[str]:
        """Return what makes `airports[index]` high, and `NO_ALTERNATE` if no alternate is left for it."""
        if (hazards := self._hazards.get(index)) is None:
            airport, briefing = self.airports[index], self.airport_briefings[index]
            reasons = [reason for reason in airport["risk"]["reasons"] if get_reason_level(reason) == "high"]
            text = " ".join(reason["message"] for reason in reasons)
            limits = briefing.usable_limits if briefing and reasons else ()
            names = [name for limit in limits if (name := f'"{limit.limit.name}"') in text]
            names += [GALE for reason in reasons if reason["code"] == "gale"]
            alternates = self.briefing.response["alternates"] if self.briefing else ()
            if alternates and self.is_destination(airport) and not any(map(_is_good_alternate, alternates)):
                names.append(NO_ALTERNATE)
            hazards = self._hazards[index] = frozenset(names)
        return hazards

    def has_recent_exceedance(self, index: int) -> bool:
        """Return whether a report within an hour of the latest was over a limit, where reports count."""
        if not ((briefing := self.airport_briefings[index]) and briefing.span.reports):
            return False
        times = briefing.state.report_epoch_s
        return any(
            is_over and time_s >= times[-1] - HOUR.total_seconds()
            for limit in briefing.usable_limits
            for time_s, is_over in zip(times, limit.reports_over, strict=True)
        )


def _is_good_alternate(alternate: AirportRisk) -> bool:
    """Return whether `alternate` has no adverse reason. A late forecast has an alert of its own."""
    reasons = alternate["risk"]["reasons"]
    return not reasons or (
        bool(alternate["wind"]) and all(r["code"] in ("no_limits", "stale") for r in reasons)
    )


class RiskMonitor:
    """Holds the current risk of each subject, keyed by flight id or ICAO code."""

    def __init__(self, reader: StorageReader, reissue_timeout_s: float) -> None:
        self.risks: dict[str, SubjectRisk] = {}
        self.warnings: dict[str, list[ForecastWarning] | None] = {}
        """On the freshness of each monitored airport. None if it has no forecast."""
        self.is_reissue_pending = False
        self._reader, self._reissue_timeout_s = reader, reissue_timeout_s
        self._cache = StateCache(reader, max_airports=math.inf)
        self._airports: Mapping[str, Airport] = {}
        self._entries: dict[str, CachedState] = {}
        self._outdated_since_s: dict[str, float] = {}
        self._airport_inputs: dict[str, object] = {}
        self._states: dict[str, AirportState | str] = {}
        self._aircraft_types: Mapping[str, Aircraft] = {}

    def refresh_states(self, airports: Mapping[str, Airport], now: datetime) -> bool:
        """Load the current states of `airports`, and return whether any has changed.

        A state is retained while its reissue is pending, so that an alert gives the new probability.
        """
        if unwatched := self._airports.keys() - airports.keys():
            self._cache.evict(unwatched)
        with self._reader.engine.connect() as connection:
            rows = read_revision_states(connection) if airports else ()
        revisions, retained, outdated_since_s, now_s = {}, {}, {}, time.monotonic()
        for icao, revision, is_outdated in rows:
            revisions[icao], entry = revision, self._entries.get(icao)
            if is_outdated and entry and entry.state.airport == airports.get(icao):
                since_s = self._outdated_since_s.get(icao)
                if since_s is None and entry.is_valid(airports[icao], revision, now):
                    continue
                outdated_since_s[icao] = since_s = since_s or now_s
                if now_s - since_s < self._reissue_timeout_s:
                    retained[icao] = entry
        to_read = [airport for icao, airport in airports.items() if icao not in retained]
        previous, self._entries = self._entries, retained | self._cache.get_states(to_read, revisions, now)
        self._airports, self._outdated_since_s, self.is_reissue_pending = (
            airports,
            outdated_since_s,
            bool(retained),
        )
        return self._entries != previous

    def get_state(self, icao: str) -> AirportState | None:
        return entry.state if (entry := self._entries.get(icao)) else None

    def update_warnings(self, request_time: RequestTime) -> None:
        """Recompute `warnings` for `request_time`."""
        entries = self._entries
        self.warnings = {
            icao: entries[icao].state.freshness.list_warnings(request_time) if icao in entries else None
            for icao in self._airports
        }

    def update_risks(
        self,
        flights: Sequence[WatchedFlight],
        icaos: Collection[str],
        aircraft_types: Mapping[str, Aircraft],
        request_time: RequestTime,
    ) -> list[str]:
        """Brief again the subjects whose inputs have changed, and return them. `warnings` must be current."""
        self._states = states = {
            icao: self.get_state(icao) or f"{icao} has no forecast at present." for icao in self._airports
        }
        now = request_time.now
        inputs: dict[str, object] = {
            icao: (state, self.warnings[icao], to_epoch_h(now)) for icao, state in states.items()
        }
        old_inputs = self._airport_inputs if aircraft_types == self._aircraft_types else {}
        changed_icaos = {icao for icao in {*inputs, *old_inputs} if inputs.get(icao) != old_inputs.get(icao)}

        risks: dict[str, SubjectRisk] = {}
        outdated: dict[str, Flight] = {}
        for key, flight in flights:
            risk = self.risks.get(key)
            codes = flight.destination, flight.origin, *flight.alternates
            if risk and changed_icaos.isdisjoint(codes) and (risk.flight is flight or risk.flight == flight):
                risks[key] = risk
            else:
                outdated[key] = flight
        briefings = brief_flights(
            outdated.values(), states, request_time, aircraft_types, min_level_for_alternates="watch"
        )
        by_identity = {id(briefing.flight): briefing for briefing in briefings}
        risks |= {key: SubjectRisk.from_flight(by_identity[id(flight)]) for key, flight in outdated.items()}
        outdated_icaos = [icao for icao in icaos if icao in changed_icaos or icao not in self.risks]
        risks |= {icao: self.risks[icao] for icao in icaos if icao in self.risks}
        risks |= {icao: self._assess_airport(icao, request_time) for icao in outdated_icaos}
        self.risks, self._airport_inputs, self._aircraft_types = risks, inputs, aircraft_types
        return [*outdated, *outdated_icaos]

    def assess_landing(self, icao: str, aircraft: str, eta: datetime, now: datetime) -> SubjectRisk:
        """Return the risk of a landing that is not in the schedule. `aircraft` may be empty."""
        flight = Flight("", icao, eta, aircraft or None)
        (briefing,) = brief_flights([flight], self._states, RequestTime(now), self._aircraft_types)
        return SubjectRisk.from_flight(briefing)

    def _assess_airport(self, icao: str, request_time: RequestTime) -> SubjectRisk:
        """Return the risk of a watched airport in the next `AIRPORT_HORIZON_H`; unknown without a state."""
        if isinstance(state := self._states.get(icao, f"{icao} is not a known airport."), str):
            airport = build_unknown_risk(icao, None, Reason(code="stale", message=state))
            return SubjectRisk(airport["risk"], [airport], [None])
        return SubjectRisk.from_airport(
            brief_airport(state, request_time, Operation(), hours=AIRPORT_HORIZON_H)
        )
