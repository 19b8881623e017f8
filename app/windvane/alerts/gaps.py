"""Tracks the recovery from a gap in the evaluations: a long downtime, or the restore of a backup."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from windvane.alerts.faults import list_input_jobs
from windvane.alerts.monitor import RiskMonitor
from windvane.alerts.states import RESTORED
from windvane.briefing.status import derive_status
from windvane.settings.schema import Settings
from windvane.storage.health import JobStatus

# A database that is older than this at startup may be a backup, and lack alerts that were sent.
MAX_EVALUATION_GAP = timedelta(minutes=5)


@dataclass
class Gap:
    """Lasts from the start of the jobs until their inputs are current."""

    started_at: datetime
    is_restored: bool
    is_restated: bool = False
    """Whether the current risks have been alerted again."""
    is_over: bool = False

    def has_current_inputs(
        self, settings: Settings, statuses: Mapping[str, JobStatus], monitor: RiskMonitor
    ) -> bool:
        """Return whether each input job has run since `started_at`, and its result is in the forecasts.

        A failure of the TAFs or of the schedule counts as a run, since it is alerted as a fault.
        """
        for name in list_input_jobs(settings):
            if not (status := statuses.get(name)):
                return False
            has_succeeded = status.succeeded_at and status.succeeded_at >= self.started_at
            if not (has_succeeded or (status.problem and name != "reports")):
                return False
        return not monitor.is_reissue_pending


def find_gap(evaluated_at: datetime | None, started_at: datetime) -> Gap | None:
    """Return the gap between the last stored evaluation and the start of the jobs, if it is a long one."""
    if evaluated_at and started_at - evaluated_at > MAX_EVALUATION_GAP:
        return Gap(started_at.replace(microsecond=0), is_restored=evaluated_at == RESTORED)
    return None


def has_fresh_forecast(monitor: RiskMonitor) -> bool:
    """Return whether any monitored airport has a forecast that is not late, or none is monitored."""
    by_airport = monitor.warnings.values()
    return not by_airport or any(
        warnings is not None and derive_status(warnings) != "late" for warnings in by_airport
    )
