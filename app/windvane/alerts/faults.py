"""Finds what keeps the service from judging its subjects, and decides when a receiver is told of it."""

import statistics
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import Literal, NamedTuple

from windvane.alerts.debounce import Exposure, Member, NotificationState
from windvane.alerts.monitor import RiskMonitor
from windvane.briefing.formatting import format_day_time
from windvane.briefing.state import AirportState
from windvane.briefing.status import REPORTS_MISSING_AFTER, derive_status
from windvane.domain.schedule import BadRow
from windvane.settings.schema import Settings
from windvane.storage.health import JobStatus
from windvane.storage.schedule import SCHEDULE_JOB, StoredSchedule

FaultCause = Literal["clock", "forecast", "reports", "tafs", "schedule", "no_flights", "flights"]
AIRPORT_CAUSES = "forecast", "reports", "tafs"

# A fault must last this long to be alerted: a service that has just started is late until its downloads end.
MIN_LATE_POLLS, MIN_LATE_S = 3, 5
FIRST_FORECAST_TIMEOUT_S = 1800
# A feed may fail for this many polls of a minute: half the usual interval between reports.
FEED_TIMEOUT_POLLS = 15
# A routine report may be this late. With the fault's timeout, that is under an hour.
MAX_REPORT_DELAY_S = 45 * 60
MIN_REPORT_INTERVAL_S = 30 * 60
# A fault that returns within this time is flapping, and must then be absent for as long to have recovered.
FLAPPING_PERIOD = timedelta(hours=1)


class Fault(NamedTuple):
    cause: FaultCause
    item: str
    """An ICAO code, a flight's name, or empty for a fault of the whole service."""
    message: str
    timeout_s: float = 0
    """How long it must last to be alerted, if that is longer than usual."""
    subject_id: str = ""


@dataclass
class FaultTimer:
    """Measures how long each fault has lasted, by the service's clock and by the monotonic one."""

    poll_s: float

    def __post_init__(self) -> None:
        self._starts: dict[tuple[str, str], tuple[datetime, float]] = {}
        self._pending: list[Fault] = []
        self._last_seen: dict[tuple[str, str], datetime] = {}
        self._lasting_keys: set[tuple[str, str]] = set()
        self.flapping: dict[tuple[str, str], Fault] = {}
        """By cause and item. They need not be present now."""

    @property
    def min_timeout_s(self) -> float:
        return max(MIN_LATE_S, MIN_LATE_POLLS * self.poll_s)

    def update(self, faults: Collection[Fault], now: datetime) -> set[Fault]:
        """Replace the current faults with `faults`, and return those that have outlasted their timeout."""
        start = now, time.monotonic()
        self._starts = {fault[:2]: self._starts.get(fault[:2], start) for fault in faults}
        lasting = {fault for fault in faults if self._has_lasted(fault, now)}
        self._pending = [fault for fault in faults if fault not in lasting]
        self._update_flapping({fault[:2]: fault for fault in lasting}, now)
        return lasting

    def _update_flapping(self, lasting: Mapping[tuple[str, str], Fault], now: datetime) -> None:
        """Record in `flapping` the `lasting` faults that have returned within `FLAPPING_PERIOD`."""
        recent = {key: seen for key, seen in self._last_seen.items() if abs(now - seen) < FLAPPING_PERIOD}
        returned = {key: lasting[key] for key in recent.keys() & lasting.keys() - self._lasting_keys}
        self.flapping = {key: fault for key, fault in self.flapping.items() if key in recent} | returned
        self._last_seen, self._lasting_keys = recent | dict.fromkeys(lasting, now), set(lasting)

    def has_expired(self, now: datetime) -> bool:
        """Return whether a fault has outlasted its timeout since the last `update`."""
        return any(self._has_lasted(fault, now) for fault in self._pending)

    def has_elapsed(self, start: tuple[datetime, float], now: datetime, timeout_s: float = 0) -> bool:
        """Return whether the timeout has elapsed since `start`: a wall-clock and a monotonic time."""
        elapsed_s = max((now - start[0]) / timedelta(seconds=1), time.monotonic() - start[1])
        return elapsed_s > max(timeout_s, self.min_timeout_s)

    def _has_lasted(self, fault: Fault, now: datetime) -> bool:
        """Return whether `fault` has outlasted its timeout."""
        return self.has_elapsed(self._starts[fault[:2]], now, fault.timeout_s)


def list_input_jobs(settings: Settings) -> list[str]:
    """Return the names of the enabled jobs among those that fetch reports, TAFs and the schedule."""
    urls = {"reports": settings.metar_url, "tafs": settings.metar_url, SCHEDULE_JOB: settings.flights_url}
    return [name for name, url in urls.items() if url]


def select_job_problems(settings: Settings, statuses: Mapping[str, JobStatus]) -> dict[str, str]:
    """Return the problem of each input job whose latest run failed."""
    names = list_input_jobs(settings)
    return {name: status.problem for name, status in statuses.items() if status.problem and name in names}


def iter_airport_faults(
    monitor: RiskMonitor, job_problems: Mapping[str, str], poll_s: float, now: datetime
) -> Iterator[Fault]:
    """Yield the faults of each airport, from its freshness and the problems of the feed's jobs."""
    feed_timeout_s = FEED_TIMEOUT_POLLS * min(poll_s, 60)
    for icao, airport_warnings in monitor.warnings.items():
        messages = {warning["code"]: warning["message"] for warning in airport_warnings or ()}
        if airport_warnings is None:
            yield Fault(
                "forecast", icao, "There has been no forecast for half an hour.", FIRST_FORECAST_TIMEOUT_S
            )
        elif derive_status(airport_warnings) == "late":
            yield Fault("forecast", icao, airport_warnings[0]["message"])
        if problem := job_problems.get("reports"):
            yield Fault("reports", icao, f"No reports can be fetched. {problem}", feed_timeout_s)
        elif problem := job_problems.get("tafs"):
            yield Fault("tafs", icao, f"No TAFs can be fetched. {problem}", feed_timeout_s)
        if "reports_missing" in messages and "reports" not in job_problems:
            # A forecast that is not renewed uses no new report, whether or not they still arrive.
            timeout_s = float("inf") if "issue_late" in messages else 0
            yield Fault("reports", icao, messages["reports_missing"], timeout_s)
        elif "reports" not in job_problems and (
            message := _describe_overdue_report(monitor.get_state(icao), now)
        ):
            yield Fault("reports", icao, message)


def _describe_overdue_report(state: AirportState | None, now: datetime) -> str | None:
    """Describe a routine report that is `MAX_REPORT_DELAY_S` late, until `reports_missing` applies."""
    if not (state and (times_s := state.report_epoch_s)):
        return None
    age_s, reporting_hours = now.timestamp() - times_s[-1], state.forecast.reporting_hours
    if not MIN_REPORT_INTERVAL_S + MAX_REPORT_DELAY_S < age_s <= REPORTS_MISSING_AFTER.total_seconds():
        return None
    intervals_s = [later - earlier for earlier, later in pairwise(times_s)]
    is_overdue = intervals_s and age_s > statistics.median_high(intervals_s) + MAX_REPORT_DELAY_S
    if not is_overdue or (reporting_hours and now.hour not in reporting_hours):
        return None
    return f"There has been no report since {format_day_time(datetime.fromtimestamp(times_s[-1], UTC))}."


def iter_schedule_faults(
    schedule: StoredSchedule, job_problems: Mapping[str, str], now: datetime
) -> Iterator[Fault]:
    """Yield a fault if the schedule cannot be read, and one if it has no upcoming flight."""
    if problem := job_problems.get(SCHEDULE_JOB):
        yield Fault("schedule", "", problem)
    if schedule.digest and not schedule.watched.get_upcoming_ids(now):
        yield Fault("no_flights", "", "The schedule has no flight that is still to come.")


def iter_flight_faults(monitor: RiskMonitor, bad_rows: Iterable[BadRow], now: datetime) -> Iterator[Fault]:
    """Yield a fault for each flight that cannot be judged, or is not watched since its row is bad."""
    for subject_id, subject in monitor.risks.items():
        if subject.risk["level"] == "unknown" and subject.flight:
            exposures = (Exposure(subject, index) for index in range(len(subject.airports)))
            if message := next(
                (text for item in exposures for text in _iter_unknown_reasons(item, monitor, now)), None
            ):
                yield Fault("flights", subject.flight.flight, message, subject_id=subject_id)
    if named_rows := [row for row in bad_rows if row.flight]:
        watched = {subject.flight.flight for subject in monitor.risks.values() if subject.flight}
        yield from (
            Fault("flights", row.flight or "", row.message) for row in named_rows if row.flight not in watched
        )


def _iter_unknown_reasons(exposure: Exposure, monitor: RiskMonitor, now: datetime) -> Iterator[str]:
    """Yield the reasons for `unknown`, except for an airport without limits and those of another fault."""
    icao, briefing = exposure.airport["icao"], exposure.subject.airport_briefings[exposure.airport_index]
    for reason in exposure.airport["risk"]["reasons"]:
        match reason["code"]:
            case "stale":
                is_fault = briefing.state.sends_no_reports if briefing else icao not in monitor.warnings
            case "window_incomplete":
                is_fault = exposure.is_covered(now) and not monitor.warnings.get(icao)
            case code:
                is_fault = code != "no_limits"
        if is_fault:
            yield f"{icao}: {reason['message']}"


def update_fault_state(
    state: NotificationState | None, faults: Collection[Fault], lasting: Collection[Fault], now: datetime
) -> tuple[NotificationState, bool] | None:
    """Return the next state for the non-empty `faults` of one cause, and whether to send an alert.

    A further airport or flight is alerted at most hourly, so that an earlier one cannot mask it.
    """
    items = dict.fromkeys((fault.item for fault in faults), Member())
    if state and state.hazards is None:  # release 0.2.0 did not store which airports it had named
        state = replace(state, hazards={}, members=items)
    is_new = any(fault in lasting and not (state and fault.item in state.members) for fault in faults)
    is_reset = state and "low" in state.levels.values() and any(fault in lasting for fault in faults)
    if is_reset or (is_new and (not state or state.is_update_due(now))):
        return NotificationState("unknown", now, "", None, {"": "unknown"}, hazards={}, members=items), True
    if state and not state.members.keys() <= items.keys():
        state = replace(state, members={item: Member() for item in state.members if item in items})
    return (state, False) if state else None
