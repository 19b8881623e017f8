"""Removes typing errors and stuck anemometers from the reports that forecasts and scores use.

Each report is checked against earlier ones only, so a hindcast drops exactly what the live service dropped.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from windvane.domain.records import Floats, GridWinds, ReportSeries
from windvane.domain.weather_models import Cell
from windvane.domain.wind import MS_PER_KT, compute_speed

# A jump may be a squall or a typing error. A consistent gust confirms it, and so does the next report.
MAX_JUMP_MS, MAX_JUMP_FACTOR, MAX_JUMP_INTERVAL_S = 25 * MS_PER_KT, 1.5, 3 * 3600
MAX_UNCONFIRMED_MS = 60 * MS_PER_KT
MIN_STUCK_REPORTS, MIN_STUCK_S = 6, 6 * 3600
# A valley can be calm all night and half the day, but not under a fresh grid wind.
LIGHT_MS, FRESH_MS, MIN_STUCK_LIGHT_S = 3.5 * MS_PER_KT, 12 * MS_PER_KT, 24 * 3600


def filter_reports(reports: ReportSeries, grid_ms: Floats | float = 0) -> ReportSeries:
    """Drop implausible reports and gusts. `grid_ms` is the grid speed at each report, if it is known."""
    valid = reports[~(_is_mistyped(reports) | _is_stuck(reports, grid_ms))]
    previous_gust_ms = np.append(np.nan, valid.gust_ms)[:-1]
    max_gust_ms = np.fmax(2 * valid.speed_ms + MAX_JUMP_MS, MAX_JUMP_FACTOR * previous_gust_ms)
    return replace(valid, gust_ms=np.where(valid.gust_ms <= max_gust_ms, valid.gust_ms, np.nan))


def filter_reports_with_grid(cell: Cell, series: GridWinds, reports: ReportSeries) -> ReportSeries:
    """Call `filter_reports` with the grid speeds of `series`, which has each hour once."""
    grid_ms = compute_speed(cell.interpolate(series.uv_ms))
    return filter_reports(reports, np.interp(reports.epoch_s / 3600, series.valid_epoch_h, grid_ms, left=0))


def _is_mistyped(reports: ReportSeries) -> NDArray[np.bool_]:
    """Flag each speed that is implausibly high, given the previous report, and that no gust confirms."""
    speed_ms, max_speed_ms = reports.speed_ms, np.full(len(reports), MAX_UNCONFIRMED_MS)
    has_previous = np.diff(reports.epoch_s) <= MAX_JUMP_INTERVAL_S
    np.copyto(max_speed_ms[1:], MAX_JUMP_FACTOR * speed_ms[:-1] + MAX_JUMP_MS, where=has_previous)
    return (speed_ms > max_speed_ms) & ~(reports.gust_ms <= 2 * speed_ms)


def _is_stuck(reports: ReportSeries, grid_ms: Floats | float) -> NDArray[np.bool_]:
    """Flag each report that has repeated the same wind for so long that the sensor seems stuck."""
    speed_ms, direction_deg = reports.speed_ms, np.fmax(reports.direction_deg_true, 0)
    rows = np.arange(len(reports))
    changes = rows.copy()
    changes[1:] *= (speed_ms[1:] != speed_ms[:-1]) | (direction_deg[1:] != direction_deg[:-1])
    run_start = np.maximum.accumulate(changes)
    min_duration_s = np.where((speed_ms < LIGHT_MS) & (grid_ms < FRESH_MS), MIN_STUCK_LIGHT_S, MIN_STUCK_S)
    is_long: NDArray[np.bool_] = reports.epoch_s - reports.epoch_s[run_start] >= min_duration_s
    return is_long & (rows - run_start >= MIN_STUCK_REPORTS)
