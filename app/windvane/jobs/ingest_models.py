"""Ingests each new cycle of a weather model and its winds aloft, and backfills past cycles."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import datetime
from threading import Lock

import numpy as np

from windvane.aviation.shear import LevelWinds
from windvane.domain.airports import Airport
from windvane.domain.records import GridWinds
from windvane.domain.times import DAY, EPOCH, HOUR, Clock, floor_time, format_time, to_epoch_h
from windvane.domain.weather_models import GFS, MAX_CYCLE_AGE, Cell, find_cell
from windvane.sources.grib.fields import SURFACE_HEIGHT, WIND_10M, build_level_winds, select_level_fields
from windvane.sources.http import FailureKind, SourceError
from windvane.sources.mirrors import MirrorClient
from windvane.storage.airports import save_backfill_progress
from windvane.storage.cycles import (
    find_missing_cycles,
    find_newest_complete_cycles,
    read_aloft_cycles,
    save_aloft,
    save_cycle,
)
from windvane.storage.transactions import Transactions

logger = logging.getLogger(__name__)

OUTAGE_KINDS = (FailureKind.THROTTLED, FailureKind.UNREACHABLE)


class BackfillQuota:
    """Batches airports that are added later into one backfill a day: it costs as much for one as for all."""

    IMMEDIATE_BACKFILLS = 2
    """The first backfill, and one for the airports that a schedule or a first edit adds."""

    def __init__(self) -> None:
        self._admitted: set[str] = set()
        self._start_times: list[datetime] = []

    def admit(self, icaos: Set[str], incomplete: Set[str], now: datetime) -> Set[str]:
        """Return the airports whose missing cycles may be downloaded now."""
        self._admitted |= icaos - incomplete
        may_start = (
            len(self._start_times) < self.IMMEDIATE_BACKFILLS or abs(now - self._start_times[-1]) >= DAY
        )
        if may_start and incomplete - self._admitted:
            self._admitted |= incomplete
            self._start_times = [*self._start_times[-self.IMMEDIATE_BACKFILLS :], now]
        return self._admitted


@dataclass
class CycleIngester:
    client: MirrorClient
    store: Transactions
    cells: Mapping[str, Cell]
    history_days: int
    clock: Clock
    quota: BackfillQuota

    def __post_init__(self) -> None:
        self._model = self.client.model
        self._newest_lock = Lock()
        self._not_before: dict[datetime, datetime] = {}
        self._last_complete_scan: tuple[datetime, dict[str, datetime]] | None = None

    def ingest_newest(self) -> bool:
        """Ingest the newest complete cycle. No request is made unless a new cycle is due."""
        now, leads_h = self.clock(), self._model.leads_h
        with self.store.begin_read() as connection:
            newest = find_newest_complete_cycles(connection, now, self._model)
            full = find_newest_complete_cycles(connection, now, self._model, min_last_lead_h=leads_h[-1])
        errors: list[SourceError] = []
        with self._newest_lock:
            for cycle in self._model.list_due_cycles(now):
                outdated = [icao for icao in self.cells if newest.get(icao, EPOCH) <= cycle]
                if not (icaos := [icao for icao in outdated if full.get(icao) != cycle]):
                    break
                try:
                    self._ingest_cycle(cycle, leads_h, icaos)
                except SourceError as error:
                    errors.append(error)
                    if error.kind in OUTAGE_KINDS:  # each older cycle would cost another timeout
                        break
                else:
                    return True
        if errors:
            raise min(errors, key=lambda error: error.kind is FailureKind.NOT_PUBLISHED)
        return False

    def backfill(self) -> bool:
        """Ingest the missing past cycles, newest first, pausing while a new cycle is downloaded."""
        now = self.clock()
        first = floor_time(now - self.history_days * DAY, self._model.cycle_interval)
        with self.store.begin_read() as connection:
            newest = find_newest_complete_cycles(connection, now, self._model)
            newest = {icao: newest[icao] for icao in self.cells if newest.get(icao, EPOCH) >= first}
            # Only corruption repair deletes a cycle, so a complete history is scanned once an hour.
            if self._last_complete_scan == (scan_key := (floor_time(now, HOUR), newest)):
                return False
            missing = find_missing_cycles(connection, first, newest, self._model)
        totals = {icao: (cycle - first) // self._model.cycle_interval + 1 for icao, cycle in newest.items()}
        remaining = Counter(icao for icaos in missing.values() for icao in icaos)
        self._save_progress(totals, remaining)
        self._last_complete_scan = None if missing else scan_key
        self._not_before = {cycle: time for cycle, time in self._not_before.items() if time > now}
        admitted = self.quota.admit(newest.keys(), remaining.keys(), now)
        eligible = {cycle for cycle, icaos in missing.items() if not admitted.isdisjoint(icaos)}
        cycles = sorted(eligible - self._not_before.keys(), reverse=True)
        for count, cycle in enumerate(cycles, start=1):
            if self._ingest_past_cycle(cycle, missing[cycle]):
                remaining.subtract(missing[cycle])
                self._save_progress(totals, remaining)
                logger.info("%s history: %d of %d missing cycles done", self._model.label, count, len(cycles))
        return bool(cycles)

    def _ingest_past_cycle(self, cycle: datetime, icaos: Sequence[str]) -> bool:
        """Ingest a past cycle, and return False if the mirrors lack it."""
        with self._newest_lock:
            pass  # waits for a new cycle's download to end
        try:
            self._ingest_cycle(cycle, self._model.history_leads_h, icaos)
        except SourceError as error:
            if error.kind in OUTAGE_KINDS:
                raise
            # One cycle that the mirrors lack must not block the older ones.
            self._not_before[cycle] = self.clock() + self._model.cycle_interval
            logger.warning(
                "%s history: postponing cycle %s. %s", self._model.label, format_time(cycle), error
            )
            return False
        return True

    def _ingest_cycle(self, cycle: datetime, leads_h: Sequence[int], icaos: Sequence[str]) -> None:
        """Download the steps `leads_h` of `cycle` at `icaos`, and save them."""
        fetched = self.client.fetch_cycle(cycle, leads_h, [self.cells[icao] for icao in icaos])
        cycle_epoch_h = np.full(len(leads_h), to_epoch_h(cycle))
        steps = {
            icao: GridWinds(cycle_epoch_h, cycle_epoch_h + leads_h, uv_ms)
            for icao, uv_ms in zip(icaos, fetched.values, strict=True)
        }
        with self.store.begin_write() as connection:
            save_cycle(connection, steps, self.cells, fetched.layout, self._model)

    def _save_progress(self, totals: Mapping[str, int], remaining: Counter[str]) -> None:
        """Save each airport's percentage of backfilled cycles, for GFS only."""
        if self._model.name != GFS.name:  # no forecast waits for another model's history
            return
        percentages = {icao: 100 * (count - remaining[icao]) // count for icao, count in totals.items()}
        with self.store.begin_write() as connection:
            save_backfill_progress(connection, "gfs_history_pct", percentages)


def ingest_winds_aloft(
    client: MirrorClient, store: Transactions, airports: Mapping[str, Airport], clock: Clock
) -> bool:
    """Ingest the winds aloft of the newest stored GFS cycle, so never before its surface download ends."""
    now = clock()
    with store.begin_read() as connection:
        newest, stored = find_newest_complete_cycles(connection, now), read_aloft_cycles(connection)
    pending = {
        icao: cycle
        for icao, cycle in newest.items()
        if icao in airports and stored.get(icao) != cycle and now - cycle <= MAX_CYCLE_AGE
    }
    if not pending:
        return False
    cycle = max(pending.values())
    winds = _fetch_level_winds(client, cycle, [airports[icao] for icao in pending if pending[icao] == cycle])
    with store.begin_write() as connection:
        save_aloft(connection, winds)
    return True


def _fetch_level_winds(
    client: MirrorClient, cycle: datetime, airports: Sequence[Airport]
) -> dict[str, LevelWinds]:
    """Download each airport's winds aloft, omitting the 10 m wind, which the service forecasts itself."""
    cells = [find_cell(airport.latitude, airport.longitude) for airport in airports]
    leads_h = client.model.leads_h
    values = client.fetch_cycle(
        cycle, leads_h, cells, [SURFACE_HEIGHT, *select_level_fields(airports)]
    ).values
    no_wind = np.full((*values.shape[:-1], len(WIND_10M)), np.nan, np.float32)
    return build_level_winds(airports, cycle, leads_h, np.concatenate([no_wind, values], axis=-1))
