"""Matches forecast hours to the reports that verify them, for both calibration and verification."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import UTC, date, datetime, time
from itertools import islice, repeat
from typing import Generic

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import TypeVar

from windvane.domain import records
from windvane.domain.records import DailySums, Distribution, Floats, Forecast, Integers, ReportSeries
from windvane.domain.times import FORECAST_HOURS, to_epoch_h
from windvane.forecast.quality_control import filter_reports

Stage = TypeVar("Stage", default=Distribution)  # `StationOutput` before calibration
MATCH_TOLERANCE_S = 20 * 60
_DAYS_PER_CHUNK = 100


@dataclass(frozen=True, slots=True)
class ForecastHours(Generic[Stage]):
    """The hours of one airport's forecasts, concatenated. Every array has a row for each."""

    issued_epoch_s: Integers
    valid_epoch_h: Integers
    distribution: Stage
    gfs_uv_ms: Floats
    persistence_speed_ms: Floats
    persistence_direction_deg_true: Floats

    @property
    def horizon_h(self) -> Integers:
        return self.valid_epoch_h - self.issued_epoch_s // 3600


@dataclass(frozen=True, slots=True)
class Cases(ForecastHours[Distribution]):
    """The forecast hours of one day that have a report."""

    truth: ReportSeries

    def sum_by_horizon(self, terms: Mapping[str, ArrayLike]) -> DailySums:
        """Sum each of the per-case `terms` by forecast horizon."""
        index = self.horizon_h - 1
        return {
            name: np.bincount(index, np.asarray(values, float), FORECAST_HOURS).astype(float)
            for name, values in terms.items()
        }


def find_nearest_reports(reports: ReportSeries, epoch_h: Integers) -> ReportSeries:
    """Return the report nearest to each hour (the later in a tie), with NaN if none is within 20 minutes."""
    if not len(reports):
        return ReportSeries.from_rows([(0, None, None, None)])[np.zeros_like(epoch_h)]
    twice_midpoints = reports.epoch_s[1:] + reports.epoch_s[:-1]
    nearest = reports[twice_midpoints.searchsorted(epoch_h * np.int64(7200), side="right")]
    mask = np.where(np.abs(nearest.epoch_s - epoch_h * np.int64(3600)) <= MATCH_TOLERANCE_S, 1, np.nan)
    winds = nearest.speed_ms, nearest.direction_deg_true, nearest.gust_ms
    return ReportSeries(nearest.epoch_s, *(values * mask for values in winds))


def match_day(day: date, forecasts: Sequence[Forecast], reports: ReportSeries, now: datetime) -> Cases:
    """Return the cases of `day` up to `now`. For quality control, `reports` should start a day earlier."""
    lengths = [len(forecast.valid_epoch_h) for forecast in forecasts]
    persistence = [(f.persistence_speed_ms, f.persistence_direction_deg_true) for f in forecasts]
    hours = ForecastHours(
        np.repeat([int(forecast.issued_at.timestamp()) for forecast in forecasts], lengths),
        np.concatenate([forecast.valid_epoch_h for forecast in forecasts]),
        records.concatenate_records([forecast.distribution for forecast in forecasts]),
        np.concatenate([forecast.gfs_uv_ms for forecast in forecasts]),
        *np.repeat(np.array(persistence, dtype=float).T, lengths, axis=1),
    )
    return match_hours(day, [hours], reports, now)


def match_hours(day: date, batches: Sequence[ForecastHours], reports: ReportSeries, now: datetime) -> Cases:
    """Return the rows of `batches` that are valid on `day`, up to `now`, and have a report."""
    first_h = to_epoch_h(datetime.combine(day, time(), UTC))
    truth = find_nearest_reports(filter_reports(reports), first_h + np.arange(24))
    has_truth = np.isfinite(truth.speed_ms) & (first_h + np.arange(24) <= to_epoch_h(now))
    selections = []
    for hours in batches:
        hour = hours.valid_epoch_h - first_h
        is_in_day = (hour >= 0) & (hour < 24) & (hours.horizon_h <= FORECAST_HOURS)
        selections.append((hours, np.flatnonzero(is_in_day & has_truth.take(hour, mode="clip"))))
    arrays = {
        field.name: np.concatenate([getattr(hours, field.name)[rows] for hours, rows in selections])
        for field in fields(ForecastHours)
        if field.name != "distribution"
    }
    parts = [hours.distribution[rows] for hours, rows in selections]
    distribution = records.concatenate_records(parts) if len(parts) > 1 else parts[0]
    return Cases(**arrays, distribution=distribution, truth=truth[arrays["valid_epoch_h"] - first_h])


def sum_days(days: Iterable[DailySums], weights: Iterable[float] | None = None) -> DailySums:
    """Return the weighted sum of `days`, whose names and lengths may differ. A missing name gives zeros."""
    sums: DailySums = defaultdict(lambda: np.zeros(FORECAST_HOURS))
    weighted_days = zip(days, repeat(1.0) if weights is None else weights, strict=False)
    while chunk := list(islice(weighted_days, _DAYS_PER_CHUNK)):
        # Days with the same layout are added as whole tables, which is many times faster.
        groups = defaultdict(list)
        for day, weight in chunk:
            if day:
                groups[tuple(day), len(next(iter(day.values())))].append((day, weight))
        for (names, length), group in groups.items():
            tables = np.concatenate([by_horizon for day, _ in group for by_horizon in day.values()])
            table = np.array([weight for _, weight in group]) @ tables.reshape(len(group), -1)
            for name, by_horizon in zip(names, table.reshape(-1, length)[:, :FORECAST_HOURS], strict=True):
                sums[name][:length] += by_horizon
    return sums
