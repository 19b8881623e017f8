"""Reissues an airport's forecast each hour, and whenever it has a new cycle, report or bundle."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy.exc import SQLAlchemyError

from windvane.domain.airports import Airport
from windvane.domain.errors import WindvaneError
from windvane.domain.times import Clock
from windvane.domain.weather_models import WeatherModel
from windvane.forecast.pipeline import forecast_batches
from windvane.inference.registry import ModelPair, ModelRegistry
from windvane.jobs.climatology import ClimatologyJob
from windvane.jobs.issue_inputs import InputReader
from windvane.jobs.maintenance import FailureHandler, delete_misdated_forecasts
from windvane.jobs.score import ScoreJob, score_past_days
from windvane.storage.forecasts import Issue, PendingIssue, find_pending_issues, save_issues
from windvane.storage.input_cache import save_input_cache
from windvane.storage.transactions import Transactions

logger = logging.getLogger(__name__)

# Large enough to keep the networks busy; small enough to bound memory and to serve the first ones soon.
BATCH_AIRPORTS = 50


@dataclass
class IssueJob:
    registry: ModelRegistry
    store: Transactions
    airports: Mapping[str, Airport]
    clock: Clock
    is_clock_confirmed: Callable[[], bool]
    further_models: Sequence[WeatherModel]
    """The weather models to blend with GFS."""

    def __post_init__(self) -> None:
        self._failures = FailureHandler(self.store, "issuing the forecast")
        self._score_job = ScoreJob(self.store, self.airports)
        self._climatology_job = ClimatologyJob(self.registry, self.store, self.airports)

    def run(self) -> bool:
        """Issue the pending forecasts, and return whether there were any.

        Scoring and climatology then advance by one batch in this thread, so they never compete with it.
        """
        started_s = time.monotonic()
        pending_by_models = defaultdict(list)
        for pending in self._find_pending(self.clock()):
            pending_by_models[self.registry.get_models(pending.icao)].append(pending)
        issue_count = sum(
            self._issue_or_bisect(models, group[start : start + BATCH_AIRPORTS])
            for models, group in pending_by_models.items()
            for start in range(0, len(group), BATCH_AIRPORTS)
        )
        if issue_count:
            logger.info("Forecasts issued: %d, in %.2f s", issue_count, time.monotonic() - started_s)
        self._score_job.run(self.clock().replace(microsecond=0))
        self._climatology_job.run(self.clock(), is_idle=not issue_count)
        if failed := self._failures.get_failed_airports(self.clock()):
            icaos = ", ".join(sorted(failed)[:10])
            raise WindvaneError(f"No forecast could be issued for {icaos}. The log gives the cause.")
        return bool(issue_count)

    def _find_pending(self, now: datetime) -> list[PendingIssue]:
        """Read the pending issues from the database, where neither a crash nor a clock jump loses one."""
        with self.store.begin_read() as connection:
            issues = [issue for issue in find_pending_issues(connection, now) if issue.icao in self.airports]
        if issues and self.is_clock_confirmed() and delete_misdated_forecasts(self.store, issues, now):
            return self._find_pending(now)
        failed = self._failures.get_failed_airports(now)
        return [issue for issue in issues if issue.icao not in failed]

    def _issue_or_bisect(self, models: ModelPair, batch: Sequence[PendingIssue]) -> int:
        """Issue `batch`, halving it after an error so that one airport's data cannot stop the others."""
        try:
            return self._issue(models, batch)
        except SQLAlchemyError:
            raise
        except Exception as error:
            if middle := len(batch) // 2:
                return sum(self._issue_or_bisect(models, half) for half in (batch[:middle], batch[middle:]))
            is_repaired = self._failures.handle(batch[0].icao, error, self.clock())
            return self._issue_or_bisect(models, batch) if is_repaired else 0

    def _issue(self, models: ModelPair, batch: Sequence[PendingIssue]) -> int:
        """Compute and save the forecasts of `batch`, and return their count."""
        now = self.clock().replace(microsecond=0)
        # If the clock was set back, no forecast is dated before an existing one.
        if not (batch := [pending for pending in batch if (pending.issued_at or now) <= now]):
            return 0
        score_past_days(self.store, batch, self.airports, now)
        with self.store.begin_read() as connection:
            reader = InputReader(connection, models, [self.airports[pending.icao] for pending in batch], now)
            inputs = reader.read(self.further_models)
        outputs = forecast_batches(models, [input_batch for input_batch, _ in inputs])
        revisions = {pending.icao: pending.inputs_revision for pending in batch}
        issues = [
            Issue(next(output.iter_forecasts()), gfs.steps_in_force, gfs.hours_in_force, revision)
            for output, (_, gfs), revision in zip(outputs, inputs, revisions.values(), strict=True)
            if output
        ]
        with self.store.begin_write() as connection:
            save_issues(connection, issues)
            save_input_cache(connection, reader.cache_updates, revisions)
        return len(issues)
