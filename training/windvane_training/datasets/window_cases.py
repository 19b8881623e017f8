"""Hindcasts beside the reports, as cases for the window's and the outlook's probabilities.

Only the times of the routine reports decide whether a case counts, never a wind or a special report.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from windvane.aviation.exceedance import Exceedance
from windvane.aviation.limits import AppliedLimit, ReportedWinds, apply_limit
from windvane.aviation.windows import (
    Covariates,
    compute_convective_share,
    compute_outlook_probabilities,
    compute_report_cadence,
    compute_window_probabilities,
)
from windvane.briefing.state import REPORT_LOOKBACK
from windvane.domain.airports import Limit, Runway
from windvane.domain.records import Floats, Integers, ReportSeries, concatenate_records
from windvane.domain.times import DAY, FORECAST_HOURS, from_epoch_h
from windvane.domain.wind import to_whole_knots
from windvane.features.bulletins import Bulletins
from windvane.features.timeline import Flags
from windvane.forecast.pipeline import ForecastBatch
from windvane.forecast.quality_control import filter_reports
from windvane.inference.bundle import load_bundle
from windvane.inference.registry import ModelPair
from windvane.verification.hindcast import iter_hindcast_batches
from windvane_training.datasets.site import DEFAULT_HEADING_DEG, Site, Station

# The two lower limits give a fit more cases.
FITTED_LIMITS = (
    Limit(name="wind_25", max_wind_kt=25),
    Limit(name="wind_35", max_wind_kt=35),
    Limit(name="cross_15", crosswind_kt=15),
    Limit(name="wind_20", max_wind_kt=20),
    Limit(name="cross_12", crosswind_kt=12),
)
SPIN_UP = 5 * DAY  # the history of a replay's first forecast
# The first hours of the windows. With the longest window, they need this many hours of each forecast.
FIRST_HORIZONS_H, WINDOW_LENGTHS_H, REPLAYED_HOURS = (1, 5, 11), (3, 4), 14
OUTLOOK_HOURS = 3
# Most windows are very unlikely, and say little of the weights. Below this, they are drawn in proportion.
ALWAYS_DRAWN_P, MAX_FITTED_WINDOWS = 0.1, 60_000
# A minute of the hour that has this share of an airport's reports is a routine one.
MIN_ROUTINE_FRACTION = 0.15


class Replay(NamedTuple):
    """One airport's hourly forecasts. The arrays end in (issue, horizon), with NaN where there is none."""

    issued_epoch_h: Integers
    p_over: Floats  # by limit first
    p_convective: Floats
    reports: ReportSeries
    is_over: Flags  # (limit, report)
    cadence: Floats  # (issue, 2)


@dataclass(frozen=True)
class WindowCases:
    issued_epoch_h: Integers
    first_epoch_h: Integers
    p_hourly: Floats
    covariates: Floats
    is_over: Flags

    def __getitem__(self, rows: Flags | Integers) -> Self:
        return type(self)(*(values[rows] for values in vars(self).values()))

    def compute_probabilities(self, weights: Sequence[float]) -> Floats:
        """Return each window's probability of an exceedance under `weights`."""
        return compute_window_probabilities(self.p_hourly, Covariates(*self.covariates.T), weights)


@dataclass(frozen=True)
class OutlookCases:
    issued_epoch_h: Integers
    p_hourly: Floats
    covariates: Floats
    is_inside: Flags  # (case, within 1 h and within 2 h)

    def compute_probabilities(self, weights: Sequence[float]) -> Floats:
        """Return each case's probabilities of being back inside the limit within 1 h and 2 h."""
        covariates = Covariates(*self.covariates.T)
        return np.transpose(compute_outlook_probabilities(list(self.p_hourly.T), 0, covariates, weights))


def find_exceedances(limit: AppliedLimit, reports: ReportSeries) -> Flags:
    """Flag the `reports` that exceed `limit`."""
    speed_kt, gust_kt = to_whole_knots(reports.speed_ms), to_whole_knots(reports.gust_ms)
    return limit.is_exceeded(ReportedWinds.from_arrays(speed_kt, reports.direction_deg_true, gust_kt))


def build_fitted_limits(runway_heading_deg_true: float = DEFAULT_HEADING_DEG) -> list[AppliedLimit]:
    """Apply `FITTED_LIMITS` to one runway end with the given heading."""
    runways = (Runway("09", runway_heading_deg_true),)
    return [apply_limit(limit, runways, 0) for limit in FITTED_LIMITS]


def load_model_pair(directories: tuple[Path, Path]) -> ModelPair:
    """Load STF-T and the station model in a worker process, to which a bundle cannot be sent."""
    return ModelPair(*map(load_bundle, directories))


def get_replay_start(site: Site) -> datetime:
    """Return when a hindcast of `site` starts: `SPIN_UP` after its first GFS step."""
    return from_epoch_h(site.gfs.valid_epoch_h.min()) + SPIN_UP


def replay_station(directories: tuple[Path, Path], station: Station) -> Replay:
    """Return `replay_site` for the whole record of `station`, with its bulletins."""
    site, tafs, reports = station.read_with_bulletins()
    bulletins, models = Bulletins(site.airport.icao, tafs, reports), load_model_pair(directories)
    return replay_site(models, site, get_replay_start(site), bulletins, station.runway_heading_deg_true)


def replay_site(
    models: ModelPair,
    site: Site,
    start: datetime,
    bulletins: Bulletins | None = None,
    runway_heading_deg_true: float = DEFAULT_HEADING_DEG,
) -> Replay:
    """Run a hindcast from `start`, and tabulate it for `FITTED_LIMITS`."""
    batches = iter_hindcast_batches(
        models, site.airport, site.gfs, site.reports, start, bulletins=bulletins, hours=REPLAYED_HOURS
    )
    return build_replay(batches, build_fitted_limits(runway_heading_deg_true), filter_reports(site.reports))


def build_replay(
    batches: Iterable[ForecastBatch], limits: Sequence[AppliedLimit], reports: ReportSeries
) -> Replay:
    """Tabulate `batches`, whose forecasts were issued on the hour, up to `REPLAYED_HOURS`."""
    issued, tables = [np.empty(0, np.int64)], [np.empty((len(limits) + 1, 0, REPLAYED_HOURS))]
    for batch in batches:
        distribution = batch.hours.distribution
        p_over = [p.min(axis=0).round(3) for p in Exceedance(distribution).compute_for_limits(limits)]
        table = np.full((len(limits) + 1, len(batch.issued_epoch_s), FORECAST_HOURS), np.nan)
        table[:, batch.issue_index, batch.hours.horizon_h - 1] = [*p_over, distribution.p_convective]
        issued.append(batch.issued_epoch_s)
        tables.append(table[..., :REPLAYED_HOURS].copy())
    issued_s, table, times = np.concatenate(issued), np.hstack(tables), reports.epoch_s.tolist()
    spans = reports.epoch_s.searchsorted([issued_s - REPORT_LOOKBACK.total_seconds() - 1, issued_s], "right")
    cadence = np.reshape([compute_report_cadence(times[start:end]) for start, end in spans.T], (-1, 2))
    is_over = np.array([find_exceedances(limit, reports) for limit in limits])
    return Replay(issued_s // 3600, table[:-1], table[-1], reports, is_over, cadence)


def iter_window_cases(replay: Replay, length_h: int) -> Iterator[WindowCases]:
    """Yield, by horizon and limit, the windows of `length_h` whole hours that lack no routine report."""
    for horizon_h in FIRST_HORIZONS_H:
        columns, first_h = slice(horizon_h - 1, horizon_h - 1 + length_h), replay.issued_epoch_h + horizon_h
        covariates = _compute_covariates(replay, columns)
        rows = np.isfinite(covariates).all(axis=1) & _is_complete(replay.reports, first_h, length_h - 1)
        span_s = [first_h[rows] * 3600 - 1, (first_h[rows] + length_h - 1) * 3600]
        start, end = replay.reports.epoch_s.searchsorted(span_s, "right")
        for p_over, is_over in zip(replay.p_over, replay.is_over, strict=True):
            count = np.append(0, is_over.cumsum())
            times_h = replay.issued_epoch_h[rows], first_h[rows]
            yield WindowCases(*times_h, p_over[rows, columns], covariates[rows], count[end] > count[start])


def draw_window_cases(replays: Sequence[Replay], length_h: int) -> WindowCases:
    """Draw up to `MAX_FITTED_WINDOWS`, by their hourly probabilities, which as inputs add no bias."""
    rng, parts = np.random.default_rng(0), []
    for replay in replays:
        for cases in iter_window_cases(replay, length_h):
            parts.append(cases[cases.p_hourly.max(axis=1) > ALWAYS_DRAWN_P * rng.random(len(cases.is_over))])
    cases = concatenate_records(parts)
    return cases[rng.permutation(len(cases.is_over))[:MAX_FITTED_WINDOWS]]


def iter_outlook_cases(replay: Replay) -> Iterator[OutlookCases]:
    """Yield, by limit, the issues whose latest report is over it and at most an hour old."""
    issued_h, covariates = replay.issued_epoch_h, _compute_covariates(replay, slice(OUTLOOK_HOURS))
    is_usable = np.isfinite(covariates).all(axis=1) & _is_complete(replay.reports, issued_h - 1, 3)
    ends = replay.reports.epoch_s.searchsorted((issued_h[is_usable, None] + np.arange(3)) * 3600, "right")
    for p_over, is_over in zip(replay.p_over, replay.is_over, strict=True):
        was_over = is_over[ends[:, 0] - 1]
        rows, count = np.flatnonzero(is_usable)[was_over], np.append(0, (~is_over).cumsum())[ends[was_over]]
        is_inside = count[:, 1:] > count[:, :1]
        yield OutlookCases(issued_h[rows], p_over[rows, :OUTLOOK_HOURS], covariates[rows], is_inside)


def _compute_covariates(replay: Replay, columns: slice) -> Floats:
    """Return each issue's report cadence, and its convective share in the hours `columns`."""
    convective = compute_convective_share(replay.p_convective[:, columns].mean(axis=1))
    return np.column_stack([replay.cadence, convective])


def _is_complete(reports: ReportSeries, start_h: Integers, hour_count: int) -> Flags:
    """Return whether each of the `hour_count` hours after `start_h` has a routine report."""
    minutes = reports.epoch_s // 60 % 60
    is_routine = (np.bincount(minutes) >= MIN_ROUTINE_FRACTION * len(minutes))[minutes]
    ends_h = start_h[:, None] + 1 + np.arange(hour_count)
    return np.asarray(np.isin(ends_h, -(-reports.epoch_s[is_routine] // 3600)).all(axis=1))
