"""Replays the risk levels of past ETAs from what was known at each issue time, and scores them."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from math import isnan
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from windvane.aviation.limits import AppliedLimit, ReportedWinds
from windvane.briefing.eta_levels import EtaWindows, Issues
from windvane.briefing.risk import RISK_RANK
from windvane.briefing.state import REPORT_LOOKBACK
from windvane.briefing.status import Freshness, RequestTime
from windvane.compat.risk_v2 import RELEASED_WINDOW_WEIGHTS
from windvane.domain.airports import Airport
from windvane.domain.records import (
    DailySums,
    Floats,
    Forecast,
    Integers,
    Report,
    ReportSeries,
    Taf,
    concatenate_records,
)
from windvane.domain.times import FORECAST_HOURS, to_epoch_h
from windvane.domain.wind import to_whole_knots
from windvane.features.timeline import Flags
from windvane.verification.daily_sums import ReceivedTaf, build_pair, get_limit_prefix

if TYPE_CHECKING:  # the pipeline loads onnxruntime, which the web process must not
    from windvane.forecast.pipeline import ForecastBatch

SCORED_HORIZONS_H = (2, 6, 12)
RISK_PREFIX = "risk-"  # and then a limit's prefix
MIN_WINDOW_REPORTS = 2


class ReceivedReport(NamedTuple):
    report: Report
    known_epoch_s: int  # the later of its time and its receipt


class HindcastRisk:
    """An airport's reports and TAFs, each of which counts as known from its own time."""

    def __init__(
        self,
        airport: Airport,
        metars: Iterable[Report],
        reports: ReportSeries,
        tafs: Iterable[Taf],
        *,
        has_cycles: bool,
    ) -> None:
        """Take `reports` as the series of `metars`. Without `has_cycles`, GFS is never late."""
        self._are_runways_known, self._has_cycles, self._reports = bool(airport.runways), has_cycles, reports
        self._metars = [None, *sorted(metars, key=attrgetter("time", "rank"))]
        self._metar_epoch_s = np.array([metar.time.timestamp() for metar in self._metars if metar], np.int64)
        self._tafs = sorted(tafs, key=attrgetter("issued_at"))
        self._taf_epoch_s = np.array([taf.issued_at.timestamp() for taf in self._tafs], np.int64)

    def build_windows(self, batch: "ForecastBatch", eta_rows: Integers) -> EtaWindows:
        """Build the ETA windows at `eta_rows` of `batch`, with the reports and TAFs known at each issue."""
        issued_s, provenance, is_stale = batch.issued_epoch_s, batch.provenance, []
        for epoch_s, report_s in zip(issued_s.tolist(), provenance.last_report_epoch_s.tolist(), strict=True):
            now = datetime.fromtimestamp(epoch_s, UTC)
            last_report_at = None if isnan(report_s) else datetime.fromtimestamp(report_s, UTC)
            cycle = batch.cycle if self._has_cycles else now
            is_stale.append(_is_stale(Freshness(now, cycle, last_report_at, provenance.reporting_hours)))
        span_s = [issued_s[0] - int(REPORT_LOOKBACK.total_seconds()), issued_s[-1] + 1]
        reports = self._reports[slice(*self._reports.epoch_s.searchsorted(span_s))]
        issues = Issues(
            issued_s,
            np.array(is_stale),
            np.tile(_get_window_weights(batch.window_weights)[:, None], len(issued_s)),
            reports.epoch_s.searchsorted(issued_s, "right"),
            [self._metars[count] for count in self._metar_epoch_s.searchsorted(issued_s, "right")],
            self._taf_epoch_s.searchsorted(issued_s, "right"),
        )
        valid_h, distribution = batch.hours.valid_epoch_h, batch.hours.distribution
        return EtaWindows(
            issues,
            batch.issue_index,
            valid_h,
            distribution,
            eta_rows,
            reports,
            self._tafs,
            are_runways_known=self._are_runways_known,
        )


def compute_risk_sums(
    day_start: datetime,
    forecasts: Sequence[Forecast],
    limits: Sequence[AppliedLimit],
    metars: Sequence[ReceivedReport],
    tafs: Sequence[ReceivedTaf],
    *,
    are_runways_known: bool,
) -> DailySums:
    """Return the sums of each limit's risk level, for the windows that end in the day from `day_start`.

    A window is over if any report within 1 h of its ETA is. `forecasts` and `metars` are oldest first.
    """
    reports = ReportSeries.from_reports(item.report for item in metars)
    lengths = [len(forecast.valid_epoch_h) for forecast in forecasts]
    issues = _build_issues(forecasts, metars, tafs := sorted(tafs, key=attrgetter("known_epoch_s")))
    issue_index = np.repeat(np.arange(len(forecasts)), lengths)
    valid_h = np.concatenate([forecast.valid_epoch_h for forecast in forecasts])
    horizon_h = valid_h - issues.epoch_s[issue_index] // 3600
    firsts = reports.epoch_s.searchsorted((valid_h - 1) * 3600)
    ends = reports.epoch_s.searchsorted((valid_h + 1) * 3600, "right")
    is_in_day = (valid_h + 1 - to_epoch_h(day_start)) // 24 == 0
    is_eta = is_in_day & np.isin(horizon_h, SCORED_HORIZONS_H) & (ends - firsts >= MIN_WINDOW_REPORTS)
    if not is_eta.any():
        return {}
    rows = np.flatnonzero(np.convolve(is_eta, np.ones(3))[1:-1])  # the ETAs and the hours next to them
    parts = np.split(rows, np.flatnonzero(np.diff(issue_index[rows])) + 1)
    offsets = np.cumsum([0, *lengths])
    distribution = concatenate_records(
        [forecasts[index := issue_index[part[0]]].distribution[part - offsets[index]] for part in parts]
    )
    windows = EtaWindows(
        issues,
        issue_index[rows],
        valid_h[rows],
        distribution,
        np.flatnonzero(is_eta[rows]),
        reports,
        [item.taf for item in tafs],
        are_runways_known=are_runways_known,
    )
    speed_kt, gust_kt = to_whole_knots(reports.speed_ms), to_whole_knots(reports.gust_ms)
    reported, sums = ReportedWinds.from_arrays(speed_kt, reports.direction_deg_true, gust_kt), {}
    for applied, p_by_runway in zip(limits, windows.exceedance.compute_for_limits(limits), strict=True):
        over_counts = np.append(0, np.cumsum(applied.is_exceeded(reported)))
        is_over = over_counts[ends[is_eta]] > over_counts[firsts[is_eta]]
        prefix = RISK_PREFIX + get_limit_prefix(applied.limit)
        for name, values in _compute_risk_terms(windows, applied, p_by_runway, is_over).items():
            by_horizon = np.bincount(horizon_h[is_eta] - 1, np.asarray(values, float), FORECAST_HOURS)
            if by_horizon.any():
                sums[prefix + name] = by_horizon.astype(float)
    return sums


def _compute_risk_terms(
    windows: EtaWindows, applied: AppliedLimit, p_by_runway: Floats, is_over: Flags
) -> dict[str, ArrayLike]:
    """Return each window's terms of the risk scores, given whether it `is_over` the limit."""
    ranks, p_any = windows.assess_limit(applied, p_by_runway)
    is_low, is_high = ranks == RISK_RANK["low"], ranks == RISK_RANK["high"]
    has_taf, taf_warns = windows.has_taf, windows.find_taf_warnings(applied)
    return {
        "windows": np.ones(len(ranks)),
        "over": is_over,
        "not_low": ~is_low,
        "false_low": is_low & is_over,
        "high": is_high,
        "high_right": is_high & is_over,
        "squared_error": (p_any - is_over) ** 2,
        **build_pair("missed", has_taf & is_over, is_low, ~taf_warns),
        **build_pair("warned", has_taf, ~is_low, taf_warns),
    }


def _build_issues(
    forecasts: Sequence[Forecast], metars: Sequence[ReceivedReport], tafs: Sequence[ReceivedTaf]
) -> Issues:
    """Tabulate each forecast's issue time, staleness and weights, and the reports and TAFs known then."""
    issued_s = np.array([forecast.issued_at.timestamp() for forecast in forecasts], np.int64)

    def count_known(items: Sequence[ReceivedReport | ReceivedTaf]) -> Integers:
        """Count `items` up to the last that had arrived by each issue time."""
        known_s = np.array([item.known_epoch_s for item in items], np.int64)
        return np.minimum.accumulate(known_s[::-1])[::-1].searchsorted(issued_s, "right")

    freshness = (Freshness(f.issued_at, f.cycle, f.last_report_at, f.reporting_hours) for f in forecasts)
    return Issues(
        issued_s,
        np.array(list(map(_is_stale, freshness))),
        np.transpose([_get_window_weights(forecast.window_weights) for forecast in forecasts]),
        count_known([item for item in metars if item.report.speed_ms is not None]),
        [metars[count - 1].report if count else None for count in count_known(metars)],
        count_known(tafs),
    )


def _is_stale(freshness: Freshness) -> bool:
    """Return whether a forecast had a freshness warning at the time of its issue."""
    return bool(freshness.list_warnings(RequestTime(freshness.issued_at)))


def _get_window_weights(stored: Floats | None) -> Floats:
    """Return the `stored` window weights, or the released ones if there are none."""
    return np.array(RELEASED_WINDOW_WEIGHTS if stored is None else stored, float)
