"""Scores the issued forecasts against later reports. Days are recomputed whole, so nothing counts twice."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta

from sqlalchemy import Connection

from windvane.aviation.limits import AppliedLimit, UnusableLimitError, apply_limit, get_limits
from windvane.aviation.runways import get_variation
from windvane.aviation.taf import TAF_LOOKBACK
from windvane.briefing.state import REPORT_LOOKBACK
from windvane.domain.airports import Airport
from windvane.domain.records import DailySums
from windvane.domain.times import DAY, FORECAST_HOURS, HOUR, SECOND, floor_time
from windvane.forecast.calibration import compute_bundle_sums
from windvane.forecast.matching import match_day
from windvane.jobs.maintenance import FailureHandler
from windvane.storage.daily_sums import (
    count_summed,
    find_pending_sums,
    read_public_runways,
    read_received_reports,
    read_received_tafs,
    read_sums,
    save_sums,
)
from windvane.storage.forecasts import PendingIssue, read_hourly_forecasts
from windvane.storage.observations import read_report_series
from windvane.storage.transactions import Transactions
from windvane.verification.daily_sums import (
    compute_model_sums,
    compute_verification_sums,
    merge_recomputed_sums,
)
from windvane.verification.risk import SCORED_HORIZONS_H, compute_risk_sums

# By then the hour's report has arrived, and the service is otherwise idle.
SCORING_DELAY = timedelta(minutes=40)
# An airport takes about 20 ms, mostly to unpack its forecasts. Beyond this count, they rotate.
MAX_AIRPORTS_PER_HOUR = 100
# The next run comes a second later, so no forecast waits long for scoring.
MAX_AIRPORTS_PER_RUN = 15


class ScoreJob:
    def __init__(self, store: Transactions, airports: Mapping[str, Airport]) -> None:
        self._store, self._airports = store, airports
        self._failures = FailureHandler(store, "scoring the forecasts")

    def run(self, now: datetime) -> None:
        """Update the daily sums of the next few pending airports up to `now`."""
        for pending in self._find_pending(now)[:MAX_AIRPORTS_PER_RUN]:
            try:
                with self._store.begin_read() as connection:
                    sums = _compute_changed_days(
                        connection, pending, self._airports[pending.icao], now.date(), now
                    )
                with self._store.begin_write() as connection:
                    save_sums(connection, {pending: sums}, now)
            except Exception as error:
                self._failures.handle(pending.icao, error, now)

    def _find_pending(self, now: datetime) -> list[PendingIssue]:
        """Return the airports not scored this hour or since a late report. Hour 23 has no quota."""
        icaos = self._airports.keys() - self._failures.get_failed_airports(now)
        since = _get_last_scorable_hour(now) + SCORING_DELAY
        is_last_hour = (since + HOUR).date() > since.date()
        with self._store.begin_read() as connection:
            quota = (
                len(icaos) if is_last_hour else MAX_AIRPORTS_PER_HOUR - count_summed(connection, since, now)
            )
            candidates = find_pending_sums(connection, since, now) if quota > 0 else []
        return [pending for pending in candidates if pending.icao in icaos][:quota]


def score_past_days(
    store: Transactions, batch: Sequence[PendingIssue], airports: Mapping[str, Airport], now: datetime
) -> None:
    """Complete the sums up to yesterday, which calibration needs. Usually that was done at 23:40."""
    today, yesterday = floor_time(now, DAY), (now - DAY).date()
    if not (batch := [pending for pending in batch if (pending.summed_until or today) <= today]):
        return
    with store.begin_read() as connection:
        sums = {
            item: _compute_changed_days(connection, item, airports[item.icao], yesterday, now)
            for item in batch
        }
    with store.begin_write() as connection:
        save_sums(connection, sums, min(now, today + SECOND))


def _get_last_scorable_hour(time: datetime) -> datetime:
    """Return the last whole hour that is at least `SCORING_DELAY` before `time`."""
    return floor_time(time - SCORING_DELAY, HOUR)


def _compute_changed_days(
    connection: Connection, pending: PendingIssue, airport: Airport, last_day: date, now: datetime
) -> dict[date, DailySums]:
    """Return the sums of each day from the first unscored hour through `last_day`."""
    start = floor_time(_get_last_scorable_hour(min(pending.summed_until or now, now)) + HOUR, DAY)
    if start.date() > last_day:
        return {}
    stored, recomputed = read_sums(connection, [airport.icao], start.date())[airport.icao], {}
    while (day := start.date()) <= last_day:
        if sums := _compute_daily_sums(connection, airport, start, now):
            recomputed[day] = merge_recomputed_sums(stored.get(day, sums), sums)
        start += DAY
    return recomputed


def _compute_daily_sums(
    connection: Connection, airport: Airport, start: datetime, now: datetime
) -> DailySums:
    """Return the verification sums, and each bundle's calibration sums, of the day that begins at `start`."""
    icao, day, end = airport.icao, start.date(), min(now, start + DAY)
    if not (forecasts := read_hourly_forecasts(connection, icao, start - FORECAST_HOURS * HOUR, end)):
        return {}
    reports = read_report_series(connection, icao, start - DAY, end)
    cases = match_day(day, forecasts, reports, now)
    tafs = read_received_tafs(connection, icao, start - TAF_LOOKBACK, end)
    limits = list(_iter_usable_limits(connection, airport, start))
    sums = compute_verification_sums(cases, limits, tafs)
    # Only when the day is complete: replaying the briefings each hour would slow the job.
    if limits and _get_last_scorable_hour(now) + HOUR >= start + DAY:
        first_issue = start - (max(SCORED_HORIZONS_H) + 1) * HOUR
        metars = read_received_reports(connection, icao, first_issue - REPORT_LOOKBACK, end)
        recent = [forecast for forecast in forecasts if forecast.issued_at >= first_issue] or forecasts
        sums |= compute_risk_sums(
            start, recent, limits, metars, tafs, are_runways_known=bool(airport.runways)
        )
    sums |= compute_model_sums(cases, forecasts)
    for bundle_name in {forecast.models["station"] for forecast in forecasts}:
        subset = [forecast for forecast in forecasts if forecast.models["station"] == bundle_name]
        bundle_cases = cases if len(subset) == len(forecasts) else match_day(day, subset, reports, now)
        sums |= compute_bundle_sums(bundle_name, bundle_cases)
    return sums


def _iter_usable_limits(connection: Connection, airport: Airport, time: datetime) -> Iterator[AppliedLimit]:
    """Yield each of the airport's limits applied to its runways, skipping the unusable ones."""
    if limits := get_limits(airport):
        runways = airport.runways or read_public_runways(connection, airport.icao)
        for limit in limits:
            with suppress(UnusableLimitError):
                yield apply_limit(limit, runways, get_variation(airport, time))
