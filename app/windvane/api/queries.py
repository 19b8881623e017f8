"""The query layer: builds responses from the database, for the API, the pages and the terminal."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from windvane.briefing.airport import Briefing, OutsideForecastError, brief_for_query
from windvane.briefing.flights import (
    FlightBriefing,
    brief_flights,
    build_flights_response,
    list_airport_codes,
)
from windvane.briefing.forecast_response import build_forecast_response
from windvane.briefing.formatting import format_day_time
from windvane.briefing.operation import Operation, resolve_operation
from windvane.briefing.query import DEFAULT_QUERY, ForecastQuery
from windvane.briefing.schemas import Problem, ProblemError, mark_simulated
from windvane.briefing.schemas.flights import FlightsReply
from windvane.briefing.schemas.forecast import ForecastReply, ForecastsReply
from windvane.briefing.schemas.winds import AloftReply, GridReply
from windvane.briefing.state import AirportState
from windvane.briefing.status import RequestTime
from windvane.briefing.winds import build_aloft_response, build_grid_response
from windvane.domain.airport_directory import get_time_zone_name, to_icao
from windvane.domain.airports import Aircraft, Airport
from windvane.domain.flights import Flight
from windvane.domain.schedule import Schedule
from windvane.domain.times import DEFAULT_HOURS, Clock, from_epoch_h
from windvane.settings.loading import LiveSettings
from windvane.storage.airports import read_aircraft_types_at
from windvane.storage.health import get_clock_problem
from windvane.storage.reader import StorageReader
from windvane.storage.schedule import ServedAirports
from windvane.storage.state_cache import CachedState, StateCache, load_hour_tables

OperationResolver = Callable[[ForecastQuery, Mapping[str, Aircraft]], Operation]


class AirportBriefing(NamedTuple):
    cached: CachedState
    briefing: Briefing


class ForecastQueries:
    """Read-only queries. They raise `ProblemError`, or `QueryError` for an invalid parameter."""

    def __init__(
        self, reader: StorageReader, live: LiveSettings, clock: Clock, *, simulated: bool = False
    ) -> None:
        self.reader, self.live, self.clock, self.simulated = reader, live, clock, simulated
        self.has_aloft = live.current.aloft
        self.served_airports = ServedAirports(reader.engine, live)
        self.state_cache = StateCache(reader)
        self._airport_index: tuple[object, dict[str, Airport]] = None, {}

    @property
    def airports(self) -> dict[str, Airport]:
        """The served airports by ICAO code."""
        if self._airport_index[0] is not (airports := self.served_airports.get_airports()):
            self._airport_index = airports, {airport.icao: airport for airport in airports}
        return self._airport_index[1]

    def find_airport(self, code: str) -> Airport:
        """Return the served airport with this ICAO or IATA code, or raise a 404 problem."""
        if airport := self.airports.get(code.upper()) or self.airports.get(to_icao(code)):
            return airport
        detail = f"{code[:12]!r} is not served here: see /airports, or add it to WINDVANE_AIRPORTS."
        raise ProblemError(404, detail, code[:12].upper())

    def find_airports(self, codes: Sequence[str]) -> list[Airport | ProblemError]:
        """Return the served airport, or the 404 problem, for each code."""
        results: list[Airport | ProblemError] = []
        for code in codes:
            try:
                results.append(self.find_airport(code))
            except ProblemError as error:
                results.append(error)
        return results

    def get_forecast(self, code: str, query: ForecastQuery = DEFAULT_QUERY) -> ForecastReply:
        """Brief the airport `code` for `query`, and return the forecast response."""
        return self.build_response(self.brief_airport(code, query))

    def get_forecasts(self, codes: Sequence[str], query: ForecastQuery = DEFAULT_QUERY) -> ForecastsReply:
        """Return the forecast response of each of `codes`, and a problem for each that has none."""
        briefings, problems = self.brief_airports(codes, query)
        load_hour_tables(result.cached for result in briefings)
        forecasts = list(map(self.build_response, briefings))
        return mark_simulated(ForecastsReply(forecasts=forecasts, problems=problems), self.simulated)

    def get_flights(self, schedule: Schedule, query: ForecastQuery = DEFAULT_QUERY) -> FlightsReply:
        """Return the risk of each flight in `schedule`."""
        now = min(self.clock(), query.issued_before or self.clock())
        flights = schedule.list_flights(now, None if query.aircraft else self.live.current.default_aircraft)
        response = build_flights_response(self.brief_flights(flights, query), schedule, now)
        return mark_simulated(response, self.simulated)

    def brief_flights(
        self, flights: Sequence[Flight], query: ForecastQuery, *, is_watched: bool = False
    ) -> list[FlightBriefing]:
        """Brief `flights`. Every known airport of the watched schedule is served, or was at its time."""
        codes, served = list_airport_codes(flights), self.airports
        airports = [served[code] for code in codes if code in served]
        if is_watched and query.issued_before and query.issued_before <= self.clock():
            # `read_state_at` takes the other fields from the stored version.
            airports += [Airport(code, code, 0, 0) for code in codes if code not in served and len(code) == 4]
        cached, time = self._load_states(airports, query)
        states: dict[str, AirportState | str] = {code: entry.state for code, entry in cached.items()}
        for code in (code for code in codes if code not in cached):
            is_served = code in served or (is_watched and get_time_zone_name(code))
            states[code] = f"{code} {'has no forecast at present' if is_served else 'is not served here'}."
        # The memo is bounded only while the same flights are asked for, with the same limits.
        has_options = any(
            getattr(query, name) is not None for name in ForecastQuery.model_fields.keys() - {"hours"}
        )
        types = self._get_aircraft_types(query, time)
        return brief_flights(flights, states, time, types, query, use_memo=is_watched and not has_options)

    def get_grid(self, code: str) -> GridReply:
        """Return the GFS and STF-T winds at the airport's four grid points."""
        airport = self.find_airport(code)
        _, time = self.state_cache.read_revisions([airport.icao], self.clock())
        grid = self.reader.read_grid(airport.icao)
        if not grid or from_epoch_h(grid[0].valid_epoch_h[-1]) <= time.now:
            raise self.build_unavailable_error(airport.icao)
        return mark_simulated(build_grid_response(airport, *grid, time), self.simulated)

    def get_aloft(self, code: str, hours: int = DEFAULT_HOURS) -> AloftReply:
        """Return the airport's winds aloft for the next `hours`."""
        airport = self.find_airport(code)
        if not self.has_aloft:
            raise ProblemError(404, "Winds aloft are switched off: set WINDVANE_ALOFT=true.", airport.icao)
        if steps := self.reader.read_aloft(airport.icao):
            states, time = self._load_states([airport], DEFAULT_QUERY)
            forecast = states[airport.icao].state.forecast if states else None
            response = build_aloft_response(airport, steps, forecast, time, hours)
            if response["hours"]:
                return mark_simulated(response, self.simulated)
        status = self.reader.read_job_statuses().get("aloft")
        cause = (status and status.problem) or "They are fetched after each cycle's surface wind."
        raise ProblemError(503, f"{airport.icao} has no winds aloft at present. {cause}", airport.icao)

    def brief_airport(
        self, code: str, query: ForecastQuery, resolve: OperationResolver | None = None
    ) -> AirportBriefing:
        """Brief one airport. `resolve` replaces the usual way to build the operation from `query`."""
        airport = self.find_airport(code)
        states, time = self._load_states([airport], query)
        operation = (
            resolve(query, self._get_aircraft_types(query, time))
            if resolve
            else self._resolve_operation(query, time)
        )
        return self.brief_state(airport.icao, states, time, operation, query)

    def brief_airports(
        self, codes: Sequence[str], query: ForecastQuery
    ) -> tuple[list[AirportBriefing], list[Problem]]:
        """Brief each airport, and collect the failures. `query.runway` applies to the first airport only."""
        airports = self.find_airports(codes)
        states, time = self._load_states([item for item in airports if isinstance(item, Airport)], query)
        destination_operation = self._resolve_operation(query, time)
        alternate_operation = destination_operation.drop_runway()
        briefings, problems = [], []
        for index, airport in enumerate(airports):
            operation = alternate_operation if index else destination_operation
            try:
                if isinstance(airport, ProblemError):
                    raise airport
                briefings.append(self.brief_state(airport.icao, states, time, operation, query))
            except ProblemError as error:
                problems.append(error.problem)
        return briefings, problems

    def brief_state(
        self,
        icao: str,
        states: Mapping[str, CachedState],
        time: RequestTime,
        operation: Operation,
        query: ForecastQuery = DEFAULT_QUERY,
    ) -> AirportBriefing:
        """Brief `states[icao]`, or raise a problem if it is missing or lacks the requested hours."""
        cached, now = states.get(icao), time.now
        if not cached or cached.state.valid_times[-1] <= now:
            if query.issued_before == now:
                detail = f"No forecast that is still kept was in force at {format_day_time(now)} {now.year}."
                raise ProblemError(404, detail, icao)
            raise self.build_unavailable_error(icao, cached.state.valid_times[-1] if cached else None)
        try:
            return AirportBriefing(cached, brief_for_query(cached.state, time, operation, query))
        except OutsideForecastError as error:
            raise ProblemError(422, str(error), icao) from None

    def build_response(self, result: AirportBriefing) -> ForecastReply:
        cached, briefing = result
        load_hour_tables([cached])
        response = build_forecast_response(briefing, cached.hour_table, cached.previous_cycle)
        return mark_simulated(response, self.simulated)

    def build_unavailable_error(
        self, icao: str | None = None, expired_at: datetime | None = None
    ) -> ProblemError:
        """Return the 503 problem that explains why `icao`, or every airport, has no forecast."""
        statuses = self.reader.read_job_statuses()
        job_problems = [statuses[job].problem for job in ("gfs", "issue") if job in statuses]
        summary = f"{icao} has no forecast at present." if icao else "No airport has a forecast at present."
        if expired_at:
            summary = f"The last forecast for {icao} ran out at {format_day_time(expired_at)}."
        cause = " ".join(filter(None, [get_clock_problem(statuses, self.clock()), *job_problems]))
        if not self.live.current.gfs_mirrors and not cause:
            cause = "The service is waiting for a GFS cycle, but WINDVANE_GFS_MIRRORS is empty."
        cause = cause or "The service is waiting for a GFS cycle."
        return ProblemError(503, f"{summary} {cause} If this lasts, run `windvane check`.", icao)

    def _load_states(
        self, airports: Sequence[Airport], query: ForecastQuery
    ) -> tuple[dict[str, CachedState], RequestTime]:
        """Return the airports' states and their time: now, or `query.issued_before` if that is past."""
        now = self.clock()
        if query.issued_before and query.issued_before <= now:
            time = RequestTime(query.issued_before)
            states = self.state_cache.read_states_at(airports, time.now)
        else:
            states, time = self.state_cache.load_states(airports, now)
        if query.eta:
            self.state_cache.load_previous_cycles(states.values())
        return states, time

    def _get_aircraft_types(self, query: ForecastQuery, time: RequestTime) -> Mapping[str, Aircraft]:
        """Return the current aircraft types, or the stored ones of that time if `query` is for the past."""
        if query.issued_before != time.now:
            return self.live.current.aircraft
        with self.reader.engine.connect() as connection:
            return read_aircraft_types_at(connection, time.now)

    def _resolve_operation(self, query: ForecastQuery, time: RequestTime) -> Operation:
        return resolve_operation(query, self._get_aircraft_types(query, time) if query.aircraft else {})
