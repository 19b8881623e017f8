"""In-memory cache of rendered output: JSON bodies, page fragments and metrics.

Invalidation: an entry is valid while the inputs that it was rendered from are unchanged. The inputs of a
default forecast are the airport's settings, its revision, and all that the clock decides in the response.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from datetime import datetime, timedelta
from threading import Lock
from typing import Any, Protocol, TypeVar, cast

from cachetools import LRUCache

from windvane.api.queries import ForecastQueries
from windvane.api.responses import Body
from windvane.briefing.operation import Operation
from windvane.briefing.schemas import ForecastWarning, ProblemError, encode_json
from windvane.briefing.status import Freshness, RequestTime
from windvane.domain.airports import Airport

REVALIDATE_AFTER = timedelta(seconds=0.25)
MAX_BYTES = 256_000_000


class Rendered(Protocol):
    @property
    def content(self) -> Sized: ...


RenderedT = TypeVar("RenderedT", bound=Rendered)


@dataclass(slots=True)
class _Entry:
    output: Any
    inputs: object


@dataclass(slots=True)
class _ForecastEntry(_Entry):
    output: Body
    freshness: Freshness
    staleness: list[ForecastWarning]
    created_at: datetime
    expires_at: datetime
    """When the first hour passes, a TAF expires, or a future-dated report or TAF takes effect."""
    validated_at: datetime

    def is_valid_at(self, time: RequestTime) -> bool:
        """Return whether the entry is unexpired at `time`, and its freshness warnings are unchanged."""
        is_unexpired = self.created_at <= time.now < self.expires_at
        return is_unexpired and self.freshness.list_warnings(time) == self.staleness


class ResponseCache:
    def __init__(self, queries: ForecastQueries, max_bytes: int = MAX_BYTES) -> None:
        self._queries = queries
        self._entries = LRUCache[Hashable, _Entry](max_bytes, lambda entry: len(entry.output.content))
        self._lock = Lock()

    def get_or_render(
        self, key: tuple[Hashable, ...], inputs: object, render: Callable[[], RenderedT]
    ) -> RenderedT:
        """Return the output cached under `key` if it was rendered from equal `inputs`, else `render()`."""
        entry = self._get_entry(key)
        if not entry or entry.inputs != inputs:
            self._set_entry(key, entry := _Entry(render(), inputs))
        return cast(RenderedT, entry.output)

    def get_validated_forecast(self, code: str) -> Body | None:
        """Return the cached default forecast without a query, if validated in the last `REVALIDATE_AFTER`.

        A clock that has stopped or gone back gives None.
        """
        now, entry = self._queries.clock(), self._get_entry(code.upper())
        if (
            isinstance(entry, _ForecastEntry)
            and entry.validated_at < now < entry.validated_at + REVALIDATE_AFTER
            and entry.is_valid_at(RequestTime(now))
        ):
            return entry.output
        return None

    def load_forecast(self, code: str) -> Body:
        """Return the airport's default forecast, validated against the database."""
        airport = self._queries.find_airport(code)
        revisions, time = self._queries.state_cache.read_revisions([airport.icao], self._queries.clock())
        return self._get_or_render_forecast(airport, revisions, time)

    def load_forecasts(self, codes: Sequence[str]) -> Iterator[Body | ProblemError]:
        """Yield each airport's default forecast or problem, validated with one query."""
        airports = self._queries.find_airports(codes)
        icaos = [airport.icao for airport in airports if isinstance(airport, Airport)]
        revisions, time = self._queries.state_cache.read_revisions(icaos, self._queries.clock())
        for airport in airports:
            try:
                if isinstance(airport, ProblemError):
                    raise airport
                yield self._get_or_render_forecast(airport, revisions, time)
            except ProblemError as error:
                yield error

    def _get_or_render_forecast(
        self, airport: Airport, revisions: Mapping[str, int], time: RequestTime
    ) -> Body:
        """Return the airport's cached default forecast if valid, or else render and cache it."""
        entry, inputs, now = self._get_entry(airport.icao), (airport, revisions.get(airport.icao)), time.now
        if isinstance(entry, _ForecastEntry) and entry.inputs == inputs and entry.is_valid_at(time):
            entry.validated_at = now
            return entry.output
        # The body is cached here, so its state need not evict that of another airport.
        states = self._queries.state_cache.get_states([airport], revisions, now, admit=False)
        cached, briefing = result = self._queries.brief_state(airport.icao, states, time, Operation())
        changes = [briefing.span.next_hour, cached.changes_at, *(taf.valid_to for taf in cached.state.tafs)]
        entry = _ForecastEntry(
            output=Body.from_content(encode_json(self._queries.build_response(result))),
            inputs=(airport, cached.revision),
            freshness=cached.state.freshness,
            staleness=briefing.staleness,
            created_at=now,
            expires_at=min(change for change in changes if change and change > now),
            validated_at=now,
        )
        self._set_entry(airport.icao, entry)
        return entry.output

    def _get_entry(self, key: Hashable) -> _Entry | None:
        with self._lock:
            return self._entries.get(key)

    def _set_entry(self, key: Hashable, entry: _Entry) -> None:
        with self._lock:
            self._entries[key] = entry
