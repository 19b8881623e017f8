"""Briefs a schedule: each flight's origin at its ETD, and its destination and alternates at its ETA."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import NamedTuple

from windvane.briefing.airport import Briefing, brief_airport
from windvane.briefing.formatting import format_day_time
from windvane.briefing.operation import Operation, resolve_flight_operation, resolve_operation
from windvane.briefing.query import DEFAULT_QUERY, ForecastQuery
from windvane.briefing.risk import RISK_RANK, build_risk, rank_risk
from windvane.briefing.schemas import ProblemError, Reason, RiskLevel
from windvane.briefing.schemas.flights import AirportRisk, FlightReply, FlightsReply, RowProblem
from windvane.briefing.state import AirportState
from windvane.briefing.status import RequestTime
from windvane.domain.airports import Aircraft, Phase
from windvane.domain.flights import MAX_FLIGHTS, Flight
from windvane.domain.schedule import LONG_HOLD, BadRow, Schedule
from windvane.domain.times import to_epoch_h

States = Mapping[str, AirportState | str]
"""By ICAO code. A string is the reason why the airport has no forecast."""
AssessedAirport = tuple[AirportRisk, Briefing | None]
"""An airport's part of a response, and the briefing behind it if there is one."""


_Memo = dict[tuple[Operation, datetime], AssessedAirport]


class FlightBriefing(NamedTuple):
    flight: Flight
    response: FlightReply
    counted_airports: list[AssessedAirport]
    """Those that decide the flight's risk: the destination and, until the flight has left, the origin."""


def list_airport_codes(flights: Iterable[Flight]) -> list[str]:
    """Return the distinct destinations, alternates and origins of `flights`."""
    codes = (code for flight in flights for code in (flight.destination, *flight.alternates, flight.origin))
    return list(dict.fromkeys(filter(None, codes)))


def brief_flights(
    flights: Iterable[Flight],
    states: States,
    request_time: RequestTime,
    aircraft_types: Mapping[str, Aircraft],
    query: ForecastQuery = DEFAULT_QUERY,
    *,
    use_memo: bool = False,
    min_level_for_alternates: RiskLevel = "low",
) -> list[FlightBriefing]:
    """Brief each flight, and sort them by descending risk.

    `query` adds its limits to every flight, and its aircraft and condition to those without one. With
    `use_memo`, each state keeps its assessments for the next call, and no `Briefing` is returned. Alternates
    are left out of a flight whose destination is below `min_level_for_alternates`.
    """

    @cache
    def get_operation(
        phase: Phase, aircraft: str | None, is_missing: bool, condition: str | None, runway: str | None
    ) -> Operation:
        return resolve_flight_operation(
            query, aircraft_types, phase, aircraft, condition, runway, needs_aircraft=is_missing
        )

    @cache
    def get_memo(state: AirportState) -> _Memo:
        """Return the cache of the assessments of `state`, which outlives this call only with `use_memo`."""
        return _get_state_memo(state, request_time) if use_memo else {}

    def assess_airport(icao: str, time: datetime | None, operation: Operation) -> AssessedAirport:
        """Return the risk of `operation` at `icao` around `time`, and its briefing unless `use_memo`."""
        state = states.get(icao) or f"{icao} is not a known airport."
        if isinstance(state, str):
            return build_unknown_risk(icao, time, Reason(code="stale", message=state)), None
        if time is None:
            reason = Reason(code="window_incomplete", message="The schedule gives no ETD.")
            return build_unknown_risk(icao, time, reason), None
        memo = get_memo(state)
        if not (assessed := memo.get(key := (operation, time))):
            briefing = brief_airport(state, request_time, operation, time)
            # A briefing in its own state's memo would be a reference cycle.
            assessed = memo[key] = build_airport_risk(icao, briefing), None if use_memo else briefing
        return assessed

    def brief_flight(flight: Flight) -> FlightBriefing:
        """Assess the flight's origin and destination, and its alternates if the risk calls for them."""
        aircraft, origin = (flight.aircraft, flight.is_aircraft_missing), None
        if flight.origin:
            takeoff = get_operation("takeoff", *aircraft, flight.origin_condition, flight.origin_runway)
            origin = assess_airport(flight.origin, flight.etd, takeoff)
        landing = get_operation("landing", *aircraft, flight.condition, flight.runway)
        destination, alternates = assess_airport(flight.destination, flight.eta, landing), []
        if RISK_RANK[destination[0]["risk"]["level"]] >= RISK_RANK[min_level_for_alternates]:
            landing = get_operation("landing", *aircraft, flight.condition, None)
            alternates = [assess_airport(icao, flight.eta, landing)[0] for icao in flight.alternates]
        return _combine_airports(flight, destination, origin, alternates)

    if query.aircraft:
        resolve_operation(query, aircraft_types)  # An invalid query raises; an invalid row does not.
    return _sort_briefings(map(brief_flight, flights))


def _get_state_memo(state: AirportState, request_time: RequestTime) -> _Memo:
    """Return the assessments of `state` that still hold. The clock sets only the hour and the staleness."""
    inputs = to_epoch_h(request_time.now), state.freshness.list_warnings(request_time)
    entry: tuple[object, _Memo] | None = state.memo.get("flights")
    if not entry or entry[0] != inputs or len(entry[1]) > 2 * MAX_FLIGHTS:
        entry = state.memo["flights"] = inputs, {}
    return entry[1]


def _sort_briefings(briefings: Iterable[FlightBriefing]) -> list[FlightBriefing]:
    """Sort by descending risk and then by ETA, with the arrived and cancelled flights last."""
    by_eta = sorted(briefings, key=lambda item: item.flight.eta)
    return sorted(
        by_eta, key=lambda item: (item.flight.is_active, rank_risk(item.response["risk"])), reverse=True
    )


def build_flights_response(
    briefings: Sequence[FlightBriefing], schedule: Schedule, now: datetime
) -> FlightsReply:
    problems = [*schedule.list_problems(), *list_long_holds((item.flight for item in briefings), now)]
    return {"flights": [item.response for item in briefings], "problems": [*map(build_row_problem, problems)]}


def build_row_problem(bad_row: BadRow, status: int = 422) -> RowProblem:
    return RowProblem(**ProblemError(status, bad_row.message).problem, row=bad_row.row, flight=bad_row.flight)


def list_long_holds(flights: Iterable[Flight], now: datetime) -> list[BadRow]:
    """Return a problem for each flight that has been held for `LONG_HOLD`: its row may be out of date."""
    advice = "and the schedule says that it has not left. Give its ETD, its ATD or its status."
    return [
        BadRow(None, flight.flight, f"This flight was due at {format_day_time(flight.held_since)}, {advice}")
        for flight in flights
        if flight.held_since and now - flight.held_since >= LONG_HOLD
    ]


def build_airport_risk(icao: str, briefing: Briefing) -> AirportRisk:
    """Summarize `briefing`, with the wind of the future hour nearest to its ETA if it has one."""
    state, eta, wind = briefing.state, briefing.span.eta, None
    if eta and briefing.span.rows:
        rows, times = briefing.span.rows, state.valid_times
        row = bisect_left(times, eta, rows.start, rows.stop - 1)
        is_previous_nearer = row > rows.start and eta - times[row - 1] <= times[row] - eta
        wind = state.hour_winds[row - is_previous_nearer].coded
    return {
        "icao": icao,
        "time": eta,
        "risk": briefing.risk,
        "p_exceeded": briefing.probability,
        "wind": wind,
        "runway": briefing.operation.runway,
        "condition": briefing.runway_state.condition,
        "condition_source": briefing.runway_state.source,
        "condition_note": briefing.condition_note,
    }


def build_unknown_risk(icao: str, time: datetime | None, reason: Reason) -> AirportRisk:
    """Return the risk of an airport that cannot be briefed for `reason`."""
    risk = build_risk([reason])
    return AirportRisk(
        icao=icao,
        time=time,
        risk=risk,
        p_exceeded=None,
        wind=None,
        runway=None,
        condition=None,
        condition_source=None,
        condition_note=None,
    )


def _combine_airports(
    flight: Flight,
    destination: AssessedAirport,
    origin: AssessedAirport | None,
    alternates: list[AirportRisk],
) -> FlightBriefing:
    """Build a flight's briefing, whose risk is that of its destination and, until it has left, origin."""
    counted = [destination, origin] if origin and not flight.has_left else [destination]
    reasons: list[Reason] = [
        {"code": reason["code"], "message": f"{airport['icao']}: {reason['message']}"}
        for airport, _ in counted
        for reason in airport["risk"]["reasons"]
    ]
    if flight.status == "diverted" and not flight.diverted_from:
        message = "The flight is diverted, but the schedule does not say where: give diverted_to."
        reasons.append({"code": "window_incomplete", "message": message})
    if len(alternates) > 1:
        alternates.sort(key=lambda item: rank_risk(item["risk"], item["p_exceeded"], is_alternate=True))
    response: FlightReply = {
        "flight": flight.flight,
        "aircraft": flight.aircraft,
        "condition": flight.condition,
        "risk": build_risk(reasons),
        "destination": destination[0],
        "alternates": alternates,
        "origin": origin[0] if origin else None,
        "has_left": flight.has_left,
        "flight_status": flight.status,
        "diverted_from": flight.diverted_from,
        "std": flight.std or flight.etd,
        "sta": flight.sta or flight.eta,
    }
    return FlightBriefing(flight, response, counted)
