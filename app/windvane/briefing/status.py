"""The freshness of a forecast. It depends on the current time, so it is never stored."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from windvane.briefing.formatting import format_day_time
from windvane.briefing.schemas import ForecastWarning, Status, WarningCode
from windvane.domain.times import HOUR

CYCLE_LATE_AFTER = 11 * HOUR
ISSUE_LATE_AFTER = timedelta(minutes=90)
REPORTS_MISSING_AFTER = 2 * HOUR
# The clocks of two replicas may differ by this much without a warning.
MAX_CLOCK_SKEW = timedelta(minutes=5)
_LATE_CODES: set[WarningCode] = {"clock_wrong", "gfs_late", "issue_late"}


class RequestTime(NamedTuple):
    """The time that a briefing is for."""

    now: datetime
    clock_problem: str | None = None
    store_problem: str | None = None
    """Why the jobs cannot write, so that newer reports may be missing."""

    def clamp_to(self, issued_at: datetime) -> "RequestTime":
        """Advance `now` to `issued_at` if it is earlier, and flag a skew above `MAX_CLOCK_SKEW`."""
        if issued_at - self.now <= MAX_CLOCK_SKEW:
            return self if issued_at <= self.now else self._replace(now=issued_at)
        problem = (
            f"A clock is wrong: this server says {format_day_time(self.now)}, "
            f"but the forecast was issued at {format_day_time(issued_at)}."
        )
        return self._replace(now=issued_at, clock_problem=self.clock_problem or problem)


@dataclass(frozen=True, slots=True)
class Freshness:
    issued_at: datetime
    cycle: datetime
    last_report_at: datetime | None
    reporting_hours: frozenset[int]
    """UTC hours at which the airport reports. Empty if they are not known."""
    sends_no_reports: bool = False

    def list_warnings(self, request_time: RequestTime) -> list[ForecastWarning]:
        """Return the warnings on a wrong clock, a late cycle or issue, and missing reports."""
        request_time = request_time.clamp_to(self.issued_at)
        warnings = list_cycle_warnings(self.cycle, request_time)
        if request_time.now - self.issued_at > ISSUE_LATE_AFTER:
            message = f"The forecast has not been renewed since {format_day_time(self.issued_at)}."
            warnings.append(ForecastWarning(code="issue_late", message=message))
        if self.sends_no_reports:
            message = "This airport sends no reports, so the forecast is not corrected for it."
            warnings.append(ForecastWarning(code="no_reports", message=message))
        elif self._is_report_overdue(request_time.now):
            since = f" since {format_day_time(self.last_report_at)}" if self.last_report_at else ""
            message = f"The forecast has had no usable report{since}, so it is less sure than usual."
            warnings.append(ForecastWarning(code="reports_missing", message=message))
        return warnings

    def _is_report_overdue(self, now: datetime) -> bool:
        """Return whether a report is overdue. A gap that lies outside `reporting_hours` does not count."""
        if self.last_report_at is None:
            return True
        report_age = now - self.last_report_at
        if report_age <= REPORTS_MISSING_AFTER:
            return False
        due_hours = range(min((report_age - REPORTS_MISSING_AFTER) // HOUR, 24) + 1)
        return not self.reporting_hours or any((now.hour - h) % 24 in self.reporting_hours for h in due_hours)


def is_non_reporting(report_history_pct: int | None, *, has_reports: bool) -> bool:
    """Return whether the airport sends no reports, which is known only after a complete backfill."""
    return report_history_pct == 100 and not has_reports


def list_cycle_warnings(cycle: datetime, request_time: RequestTime) -> list[ForecastWarning]:
    """Return the warnings on a wrong clock, a failing store and a late GFS cycle."""
    warnings = []
    if request_time.clock_problem:
        warnings.append(ForecastWarning(code="clock_wrong", message=request_time.clock_problem))
    if request_time.store_problem:
        message = f"{request_time.store_problem} New reports and forecasts are missing."
        warnings.append(ForecastWarning(code="issue_late", message=message))
    if request_time.now - cycle > CYCLE_LATE_AFTER:
        message = f"GFS is late: the newest run that the service has is from {format_day_time(cycle)}."
        warnings.append(ForecastWarning(code="gfs_late", message=message))
    return warnings


def derive_status(freshness_warnings: list[ForecastWarning]) -> Status:
    """Return `ok` without warnings, `late` if any is in `_LATE_CODES`, and else `degraded`."""
    if not freshness_warnings:
        return "ok"
    return "late" if any(warning["code"] in _LATE_CODES for warning in freshness_warnings) else "degraded"
