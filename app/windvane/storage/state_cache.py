"""In-memory cache of airport states, used by the web process and by the risk monitor.

Invalidation: an entry is valid while the airport's revision and settings are unchanged, and the clock is
between the time of the read and the time of the next future-dated report or TAF.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import datetime
from threading import Lock

from cachetools import LRUCache
from sqlalchemy import Connection, select

from windvane.briefing.hours import HourTable, build_hour_tables
from windvane.briefing.state import AirportState
from windvane.briefing.status import RequestTime
from windvane.briefing.window import PreviousCycle
from windvane.domain.airports import Airport
from windvane.storage import tables
from windvane.storage.health import JobStatus, get_clock_problem
from windvane.storage.reader import StorageReader
from windvane.storage.states import AirportQuery, read_state_at, read_states

# About 100 MB.
MAX_CACHED_AIRPORTS = 500

_SELECT_REVISIONS = AirportQuery(
    select(
        *tables.airports.c["icao", "revision"], *tables.sources.c["succeeded_at", "failures", "problem"]
    ).outerjoin_from(tables.airports, tables.sources, tables.sources.c.name == "clock")
)


@dataclass(eq=False)
class CachedState:
    state: AirportState
    read_at: datetime
    revision: int | None = None
    changes_at: datetime | None = None
    previous_cycle: PreviousCycle | None = None
    is_previous_cycle_loaded: bool = False
    hour_table: HourTable | None = None

    def is_valid(self, airport: Airport, revision: int | None, now: datetime) -> bool:
        """Return whether the entry is unexpired at `now`, and has this `airport` and `revision`."""
        is_unexpired = self.read_at <= now and (self.changes_at is None or now < self.changes_at)
        return is_unexpired and self.revision == revision and self.state.airport == airport

    def inherit_previous_cycle(self, replaced: "CachedState") -> None:
        """Reuse the previous cycle of `replaced` if both forecasts are from the same cycle."""
        if replaced.previous_cycle and replaced.state.forecast.cycle == self.state.forecast.cycle:
            self.previous_cycle, self.is_previous_cycle_loaded = replaced.previous_cycle, True


def load_hour_tables(entries: Iterable[CachedState]) -> None:
    """Set `hour_table` on the entries that have none. Many are built faster together."""
    if missing := [entry for entry in entries if not entry.hour_table]:
        for entry, table in zip(missing, build_hour_tables([entry.state for entry in missing]), strict=True):
            entry.hour_table = table


class StateCache:
    """LRU cache of states by ICAO code. An airport without a forecast is neither returned nor cached."""

    def __init__(self, reader: StorageReader, max_airports: float = MAX_CACHED_AIRPORTS) -> None:
        self._reader = reader
        self._entries = LRUCache[str, CachedState](max_airports)
        self._lock = Lock()

    def read_revisions(self, icaos: list[str], now: datetime) -> tuple[dict[str, int], RequestTime]:
        """Return each airport's revision, and `now` with the clock's and the store's problem."""
        with self._reader.engine.connect() as connection:
            revisions, clock_problem = _read_revisions(connection, icaos, now)
        return revisions, RequestTime(now, clock_problem, self._reader.get_write_problem())

    def load_states(
        self, airports: Sequence[Airport], now: datetime
    ) -> tuple[dict[str, CachedState], RequestTime]:
        """Return the results of `get_states` and the time of `read_revisions`, using one connection."""
        with self._reader.engine.connect() as connection:
            revisions, clock_problem = _read_revisions(connection, [item.icao for item in airports], now)
            states = self.get_states(airports, revisions, now, connection=connection)
        return states, RequestTime(now, clock_problem, self._reader.get_write_problem())

    def get_states(
        self,
        airports: Sequence[Airport],
        revisions: Mapping[str, int],
        now: datetime,
        *,
        admit: bool = True,
        connection: Connection | None = None,
    ) -> dict[str, CachedState]:
        """Return the current state of each airport, reading those that have no valid entry.

        A valid entry is returned as the same object. With `admit=False`, entries are only replaced.
        """
        with self._lock:
            cached = {
                airport.icao: entry for airport in airports if (entry := self._entries.get(airport.icao))
            }
        states = {
            airport.icao: entry
            for airport in airports
            if (entry := cached.get(airport.icao))
            and entry.is_valid(airport, revisions.get(airport.icao), now)
        }
        if missing := [airport for airport in airports if airport.icao not in states]:
            with nullcontext(connection) if connection else self._reader.engine.connect() as opened:
                stored_states = read_states(opened, missing, now)
            for icao, stored in stored_states.items():
                if stored.state:
                    states[icao] = CachedState(stored.state, now, stored.revision, stored.changes_at)
                    if icao in cached:
                        states[icao].inherit_previous_cycle(cached[icao])
                    if admit or icao in cached:
                        with self._lock:
                            self._entries[icao] = states[icao]
        return states

    def evict(self, icaos: Iterable[str]) -> None:
        with self._lock:
            for icao in icaos:
                self._entries.pop(icao, None)

    def load_previous_cycles(self, entries: Iterable[CachedState]) -> None:
        """Set `previous_cycle` on the entries for which it has not been read. Only an ETA query needs it."""
        if unloaded := [entry for entry in entries if not entry.is_previous_cycle_loaded]:
            forecasts = self._reader.read_previous_cycle_forecasts(entry.state.forecast for entry in unloaded)
            for entry in unloaded:
                if forecast := forecasts.get(entry.state.forecast.icao):
                    entry.previous_cycle = PreviousCycle(forecast)
                entry.is_previous_cycle_loaded = True

    def read_states_at(self, airports: Sequence[Airport], time: datetime) -> dict[str, CachedState]:
        """Read each airport's state as it was known at `time`, bypassing the cache."""
        with self._reader.engine.connect() as connection:
            states = {airport.icao: read_state_at(connection, airport, time) for airport in airports}
        return {icao: CachedState(state, time) for icao, state in states.items() if state}


def _read_revisions(
    connection: Connection, icaos: list[str], now: datetime
) -> tuple[dict[str, int], str | None]:
    """Return each airport's revision, and why `now` cannot be trusted, if so."""
    with _SELECT_REVISIONS.execute(connection, icaos) as result:
        first = result.fetchone()
        # The other rows repeat the clock's columns, so they need no type conversion.
        rows = [first, *result.cursor.fetchall()] if first else []
    statuses = {"clock": JobStatus(*first[2:])} if first else {}
    return {row[0]: row[1] for row in rows}, get_clock_problem(statuses, now)
