"""Adds an airport's days to its climatology, a week at a time, once they are more than 30 days old."""

import numpy as np

from windvane.domain.airports import Airport
from windvane.domain.records import Climatology, GridWinds, ReportSeries
from windvane.domain.weather_models import find_cell
from windvane.features.climatology_sums import accumulate_climatologies, build_unscaled_regression
from windvane.features.gusts import fit_gust_model
from windvane.features.timeline import HISTORY_DAYS, MAX_GAP_H, build_timeline, get_history_start_h
from windvane.features.timeline_stack import TimelineStack
from windvane.forecast.quality_control import filter_reports_with_grid

WEEK_H = 7 * 24
MAX_HISTORY_DAYS = 52 * 7  # of a new climatology
_STRIDE_H = HISTORY_DAYS * 24 // WEEK_H * WEEK_H
_NO_GRID = GridWinds(np.zeros(1, np.int64), np.zeros(1, np.int64), np.zeros((1, 4, 2), np.float32))


def get_missing_span_h(climatology: Climatology | None, day_epoch_h: int) -> tuple[int, int] | None:
    """Return the hours of history that `update_climatology` reads on that day, or None if it reads none."""
    ends_h = _get_stride_ends_h(climatology, day_epoch_h)
    return (get_history_start_h(ends_h[0]), ends_h[-1] + MAX_GAP_H) if ends_h else None


def update_climatology(
    sums: Climatology | None, airport: Airport, day_epoch_h: int, series: GridWinds, reports: ReportSeries
) -> Climatology | None:
    """Return `sums` plus the whole weeks before the history of `day_epoch_h`; None if none has a report."""
    cell = find_cell(airport.latitude, airport.longitude)
    for until_h in _get_stride_ends_h(sums, day_epoch_h):
        start_h = get_history_start_h(until_h)
        if len(selected := reports[slice(*reports.epoch_s.searchsorted([start_h * 3600, until_h * 3600]))]):
            grid = (
                series[slice(*series.valid_epoch_h.searchsorted([start_h, until_h + MAX_GAP_H]))] or _NO_GRID
            )
            selected = filter_reports_with_grid(cell, grid, selected)
            stack = TimelineStack([build_timeline(airport, until_h, grid, selected)], is_capped=True)
            (sums,) = accumulate_climatologies(
                [sums], stack, build_unscaled_regression(stack), fit_gust_model(stack)
            )
    return sums


def _get_stride_ends_h(climatology: Climatology | None, day_epoch_h: int) -> range:
    """Return the end hours, oldest first, of the chunks of history that `climatology` lacks."""
    end_h = get_history_start_h(day_epoch_h) // WEEK_H * WEEK_H
    start_h = max(end_h - MAX_HISTORY_DAYS * 24, climatology.until_epoch_h if climatology else 0)
    return range(end_h, start_h, -_STRIDE_H)[::-1]
