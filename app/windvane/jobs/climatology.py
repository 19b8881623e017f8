"""Updates the airports' climatologies between issues. No forecast waits for one.

A new release or STF-T discards them all. Each is then rebuilt from all the stored reports and GFS cycles,
which are never pruned, and its airport's forecast is reissued.
"""

import time
from collections import deque
from collections.abc import Mapping
from datetime import datetime, timedelta

from sqlalchemy import Connection

from windvane.domain.airports import Airport
from windvane.domain.records import Climatology
from windvane.domain.times import DAY, EPOCH, floor_time, from_epoch_h, to_epoch_h
from windvane.domain.weather_models import GFS, find_cell
from windvane.features.timeline import HISTORY_DAYS
from windvane.forecast.climatology import MAX_HISTORY_DAYS, get_missing_span_h, update_climatology
from windvane.forecast.hourly_series import build_hourly_series
from windvane.forecast.pipeline import HISTORY_SPAN
from windvane.inference.registry import ModelPair, ModelRegistry
from windvane.jobs.issue_inputs import InputReader
from windvane.jobs.maintenance import FailureHandler
from windvane.storage.airports import mark_inputs_changed
from windvane.storage.cycles import read_steps
from windvane.storage.input_cache import (
    CLIMATOLOGY_PART,
    build_cache_key,
    list_input_cache,
    read_inputs_revisions,
    save_input_cache,
)
from windvane.storage.observations import find_oldest_report_time, read_report_series
from windvane.storage.transactions import Transactions

# Each backfilled chunk of old history invalidates a climatology, so it is rebuilt at most this often.
SCAN_INTERVAL = timedelta(minutes=5)
MIN_AIRPORTS_PER_RUN = 4
# A run that issued nothing goes on for this long, which is the most that it can delay the next issue.
IDLE_RUN_S = 2
_YEAR = MAX_HISTORY_DAYS * DAY
_CYCLE_LOOKBACK = HISTORY_SPAN - HISTORY_DAYS * DAY


class ClimatologyJob:
    def __init__(self, registry: ModelRegistry, store: Transactions, airports: Mapping[str, Airport]) -> None:
        self._registry, self._store, self._airports = registry, store, airports
        self._failures = FailureHandler(store, "updating the climatology")
        self._queue: deque[Airport] = deque()
        self._rebuilt_icaos: list[str] = []
        self._scanned_at = EPOCH

    def run(self, now: datetime, *, is_idle: bool) -> None:
        """Update the next climatologies that are missing or out of date."""
        deadline_s = time.monotonic() + IDLE_RUN_S * is_idle
        if not self._queue and abs(now - self._scanned_at) >= SCAN_INTERVAL:
            with self._store.begin_read() as connection:
                cached = list_input_cache(connection, CLIMATOLOGY_PART, now)
            self._scanned_at, until = now, _get_missing_span(None, now)[1]
            for icao, airport in self._airports.items():
                key = build_cache_key(airport, self._registry.get_models(icao), CLIMATOLOGY_PART)
                if cached.get(icao) != (key, until):
                    self._queue.append(airport)
        count = 0
        while self._queue and (count < MIN_AIRPORTS_PER_RUN or time.monotonic() < deadline_s):
            airport, count = self._queue.popleft(), count + 1
            try:
                self._update_airport(airport, now)
            except Exception as error:
                self._failures.handle(airport.icao, error, now)
        # If every run caused a reissue, none would be idle.
        if self._rebuilt_icaos and (is_idle or not self._queue):
            with self._store.begin_write() as connection:
                mark_inputs_changed(connection, self._rebuilt_icaos, changes_responses=False)
            self._rebuilt_icaos = []

    def _update_airport(self, airport: Airport, now: datetime, *, may_retry: bool = True) -> None:
        """Save the airport's updated climatology, or an empty entry if it has no report old enough."""
        models = self._registry.get_models(airport.icao)
        with self._store.begin_read() as connection:
            revisions = read_inputs_revisions(connection, [airport.icao])
            reader = InputReader(connection, models, [airport], now)
            climatology = previous = reader.get_climatology(airport)
            oldest = now if previous else find_oldest_report_time(connection, airport.icao) or now
            for year in range((now - oldest) // _YEAR, -1, -1):
                climatology = _add_history(connection, models, airport, climatology, now - year * _YEAR)
        contents = {"record": climatology} if climatology else {}
        reader.put_entry(airport, CLIMATOLOGY_PART, _get_missing_span(None, now)[1], **contents)
        with self._store.begin_write() as connection:
            is_saved = read_inputs_revisions(connection, [airport.icao]) == revisions
            save_input_cache(connection, reader.cache_updates, revisions)
        if not is_saved and may_retry:  # a report or a cycle arrived meanwhile
            self._update_airport(airport, now, may_retry=False)
        elif is_saved and climatology and not previous:
            self._rebuilt_icaos.append(airport.icao)


def _add_history(
    connection: Connection,
    models: ModelPair,
    airport: Airport,
    climatology: Climatology | None,
    now: datetime,
) -> Climatology | None:
    """Return `climatology` as of `now`, with at most `_YEAR` of stored history added."""
    start, end = _get_missing_span(climatology, now)
    if not len(reports := read_report_series(connection, airport.icao, start, end)):
        return climatology
    cell, day_h = find_cell(airport.latitude, airport.longitude), to_epoch_h(floor_time(now, DAY))
    steps = read_steps(connection, airport.icao, cell, start - _CYCLE_LOOKBACK, end)
    ((series, _),) = build_hourly_series(models.stft, [steps], GFS)
    return update_climatology(climatology, airport, day_h, series.stft, reports)


def _get_missing_span(climatology: Climatology | None, now: datetime) -> tuple[datetime, datetime]:
    """Return the time span that `climatology` lacks, which is empty if it is up to date."""
    start_h, end_h = get_missing_span_h(climatology, to_epoch_h(floor_time(now, DAY))) or (0, 0)
    return from_epoch_h(start_h), from_epoch_h(end_h)
