"""Keeps the database sound: repairs corruption, prunes, and reloads bundles and runways."""

import logging
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta

import httpx
from sqlalchemy.exc import SQLAlchemyError

from windvane.alerts.outbox import delete_old_alerts
from windvane.domain.airports import Airport
from windvane.domain.times import DAY, EPOCH, Clock
from windvane.inference.registry import ModelRegistry
from windvane.settings.schema import Settings
from windvane.sources.runways import load_runways
from windvane.storage.airports import mark_inputs_changed, save_runways
from windvane.storage.cycles import delete_corrupt_cycles, find_newest_complete_cycles
from windvane.storage.daily_sums import delete_corrupt_sums
from windvane.storage.forecasts import (
    PendingIssue,
    delete_corrupt_forecasts,
    delete_forecasts_after,
    delete_forecasts_before,
)
from windvane.storage.input_cache import clear_input_cache
from windvane.storage.schedule_history import delete_old_versions
from windvane.storage.transactions import Transactions

logger = logging.getLogger(__name__)

RETRY_DELAY = timedelta(minutes=5)
# A forecast dated less far ahead than this is kept: two good clocks can differ a little.
MAX_ISSUE_TIME_AHEAD = timedelta(minutes=15)


def delete_misdated_forecasts(store: Transactions, issues: Iterable[PendingIssue], now: datetime) -> bool:
    """Delete the forecasts dated after `now`, which must be confirmed, and return whether there were any."""
    if icaos := [issue.icao for issue in issues if (issue.issued_at or now) > now + MAX_ISSUE_TIME_AHEAD]:
        logger.warning("The clock was ahead: deleting the future-dated forecasts of %d airports", len(icaos))
        with store.begin_write() as connection:
            delete_forecasts_after(connection, icaos, now)
    return bool(icaos)


class FailureHandler:
    """Handles the errors that `activity` raises for single airports."""

    def __init__(self, store: Transactions, activity: str) -> None:
        self._store, self._activity = store, activity
        self._failed_at: dict[str, datetime] = {}

    def handle(self, icao: str, error: Exception, now: datetime) -> bool:
        """Delete the airport's corrupt rows and return True, or log `error` if there are none.

        A database error concerns every airport, so it is raised again.
        """
        if isinstance(error, SQLAlchemyError):
            raise error
        if self._delete_corrupt_rows(icao):
            return True
        logger.error("%s: %s failed", icao, self._activity, exc_info=error)
        self._failed_at[icao] = now
        return False

    def get_failed_airports(self, now: datetime) -> set[str]:
        """Return the airports with an unrepaired error in the last `RETRY_DELAY`."""
        return {icao for icao, start in self._failed_at.items() if start <= now < start + RETRY_DELAY}

    def _delete_corrupt_rows(self, icao: str) -> int:
        """Return the count of deleted rows. Cycles are then fetched again, and sums and caches recomputed."""
        try:
            with self._store.begin_write() as connection:
                count = clear_input_cache(connection, icao)
                count += delete_corrupt_cycles(connection, icao)
                count += delete_corrupt_forecasts(connection, icao) + delete_corrupt_sums(connection, icao)
                if count:
                    logger.error("%s: deleted %d corrupt rows from the database", icao, count)
                    mark_inputs_changed(connection, [icao])
        except SQLAlchemyError:
            raise
        except Exception:  # not corruption: the transaction is rolled back, and the caller logs its own error
            return 0
        return count


def reload_bundles(registry: ModelRegistry, store: Transactions, icaos: Collection[str]) -> bool:
    """Load any changed bundles, mark the forecasts for reissue, and return whether there were any."""
    if has_changed := registry.refresh():
        with store.begin_write() as connection:
            mark_inputs_changed(connection, icaos)
    return has_changed


def update_runways(
    http: httpx.Client, store: Transactions, airports: Sequence[Airport], settings: Settings, clock: Clock
) -> bool:
    """Load the runways of `airports` from `runways_url`, and save them."""
    runways = load_runways(http, settings.runways_url, settings.data_dir, airports)
    with store.begin_write() as connection:
        save_runways(connection, runways, clock())
    return True


def find_retention_cutoff(store: Transactions, keep_days: int, clock: Clock) -> tuple[datetime, list[str]]:
    """Return the time `keep_days` before the newest cycle, and the airports that have a cycle.

    A clock that jumps ahead cannot advance it.
    """
    with store.begin_read() as connection:
        newest_cycles = find_newest_complete_cycles(connection, clock())
    return max(newest_cycles.values(), default=EPOCH) - keep_days * DAY, list(newest_cycles)


def prune_forecasts(store: Transactions, keep_days: int, clock: Clock) -> bool:
    """Delete the old forecasts, and the versions of the schedule that only they could brief."""
    cutoff, icaos = find_retention_cutoff(store, keep_days, clock)
    for icao in icaos:
        with store.begin_write() as connection:
            delete_forecasts_before(connection, icao, cutoff)
    with store.begin_write() as connection:
        delete_old_versions(connection, cutoff)
    return True


def prune_alerts(store: Transactions, keep_days: int, clock: Clock) -> bool:
    """Delete the alerts from before the retention cutoff, and return whether any were deleted."""
    cutoff, _ = find_retention_cutoff(store, keep_days, clock)
    with store.begin_write() as connection:
        return bool(delete_old_alerts(connection, cutoff))
