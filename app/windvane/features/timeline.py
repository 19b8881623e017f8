"""One airport's grid wind and reports in half-hour slots, from 30 days before a day to two days after."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from windvane.aviation.wind_coding import has_direction
from windvane.domain.airports import Airport
from windvane.domain.records import VARIABLE, Climatology, Floats, GridWinds, Integers, ReportSeries
from windvane.domain.sun import compute_season_angle, compute_solar_angle, compute_sun_height
from windvane.domain.times import ISSUED_HOURS
from windvane.domain.weather_models import find_cell

Winds = NDArray[np.complexfloating[Any, Any]]
Flags = NDArray[np.bool_]

SLOT_S, SLOTS_PER_HOUR, SLOTS_PER_DAY = 1800, 2, 48
HISTORY_DAYS = 30
PAST_SLOTS = HISTORY_DAYS * SLOTS_PER_DAY
PAST = np.s_[..., :PAST_SLOTS]  # indexes any array whose last axis is the slot
# The history, the day, the horizons of its last issue, and the hours that features read beyond those.
SLOT_COUNT = PAST_SLOTS + (24 + ISSUED_HOURS + 7) * SLOTS_PER_HOUR
MAX_GAP_H = 12  # three consecutive missing steps
EXPOSURE_PRIOR_MS = 80  # the weight of an exposure of 1: about half a day of reports
GRID_CAP_MS = 14  # few training cases have a stronger grid wind
REPORTS_PER_CASE = 8  # errors persist for hours, so this many reports are one independent sample
BILINEAR_PRIOR = 0.5
_WEIGHT_LATTICE = np.array([shares for shares in product(range(5), repeat=4) if sum(shares) == 4]) / 4
SLOT_OF_DAY = np.arange(SLOT_COUNT) % SLOTS_PER_DAY
_BIN_OF_TENS = np.roll(np.arange(VARIABLE), 1)


@dataclass(frozen=True, slots=True)
class Timeline:
    """Arrays of `SLOT_COUNT` values. The day of issue starts at index `PAST_SLOTS`."""

    icao: str
    first_slot: int  # in half hours since 1970
    grid: Winds
    """Multiplied by `exposure` to match the mean of the reports. Beyond its ends, the nearest value."""
    exposure: float
    has_grid: Flags
    hours_from_grid: Floats  # positive inside an interpolated gap
    has_report: Flags
    """A slot has the newest report of the half hour that it ends. Without one, the next four fields are 0."""
    report_age_h: Floats
    speed_ms: Floats
    heading: Winds  # a unit vector, or 0 for a report with no direction to score
    gust_excess_ms: Floats
    day_phase: Winds
    year_phase: complex  # on the day of issue
    sun_height: Floats
    climatology: Climatology | None  # of the reports before the first slot

    @property
    def is_paired(self) -> Flags:
        """Whether each slot has both a grid wind and a report."""
        return self.has_grid & self.has_report

    def get_slot(self, epoch_s: Integers) -> Integers:
        """Return the index of the first slot at or after each time."""
        return _get_epoch_slot(epoch_s) - self.first_slot

    def get_position(self, epoch_s: Integers) -> Floats:
        """Return times as fractional slots. A whole number is the end of that slot."""
        return (epoch_s - self.first_slot * SLOT_S) / SLOT_S


def compute_gale_factor(grid: Winds) -> Floats:
    """Return the ratio of each speed of `grid` to `GRID_CAP_MS`, at least 1."""
    factor: Floats = np.maximum(np.abs(grid) / np.float32(GRID_CAP_MS), 1)
    return factor


def to_complex_winds(uv_ms: Floats) -> Winds:
    """Convert (u, v) to complex numbers whose angle is the direction that the wind comes from."""
    return -uv_ms[..., 1] - 1j * uv_ms[..., 0]


def to_complex(real: Floats, imaginary: Floats) -> Winds:
    """Return `real + 1j * imaginary`, without the complex arithmetic."""
    winds = np.empty(real.shape, np.complex64)
    winds.real, winds.imag = real, imaginary
    return winds


def normalize(winds: Winds) -> Winds:
    """Return unit vectors, and 0 for a calm."""
    return winds * (1 / (np.abs(winds) + np.float32(1e-6)))


def get_direction_bin(winds: Winds) -> Integers:
    """Return each wind's index into `DIRECTIONS_DEG`."""
    bins: Integers = _BIN_OF_TENS.take(np.rint(np.angle(winds) * (VARIABLE / math.tau)).astype(np.int64))
    return bins


def get_direction_class(winds: Winds) -> Integers:
    """Return each wind's direction bin, or `VARIABLE` for a zero vector."""
    return np.where(winds == 0, VARIABLE, get_direction_bin(winds))


def get_history_start_h(day_epoch_h: int) -> int:
    """Return the first hour, since 1970, of the `HISTORY_DAYS` before `day_epoch_h`."""
    return day_epoch_h - HISTORY_DAYS * 24


def build_timeline(
    airport: Airport,
    day_epoch_h: int,
    series: GridWinds,
    reports: ReportSeries,
    climatology: Climatology | None = None,
) -> Timeline:
    """Align `series`, which has each hour once, and the quality-controlled `reports` on a day's slots."""
    first_slot = get_history_start_h(day_epoch_h) * SLOTS_PER_HOUR
    epoch_h = (first_slot + np.arange(SLOT_COUNT)) / SLOTS_PER_HOUR
    points, has_grid, hours_from_grid = _interpolate_to_slots(series, epoch_h)

    slots = _get_epoch_slot(reports.epoch_s) - first_slot
    is_newest = (slots >= 0) & (slots < SLOT_COUNT)
    is_newest[:-1] &= slots[1:] > slots[:-1]
    if not is_newest.all():
        reports, slots = reports[is_newest], slots[is_newest]

    def fill_slots(values: Any, dtype: type = np.float32) -> Any:
        """Return an array over all slots, with `values` at `slots` and 0 elsewhere."""
        filled: NDArray[Any] = np.zeros(SLOT_COUNT, dtype)
        filled[slots] = values
        return filled

    is_directed = has_direction(reports.speed_ms, reports.direction_deg_true)
    heading = is_directed * np.exp(1j * np.radians(np.where(is_directed, reports.direction_deg_true, 0)))
    heading, speed_ms = fill_slots(heading, np.complex64), fill_slots(reports.speed_ms)
    fit_slots = np.flatnonzero((has_grid & (heading != 0))[PAST])
    bilinear = np.array(find_cell(airport.latitude, airport.longitude).weights)
    weights = _fit_point_weights(points.take(fit_slots, 1), (speed_ms * heading)[fit_slots], bilinear)
    grid, has_report = (
        (weights.astype(np.float32) @ points.view(np.float32)).view(np.complex64),
        fill_slots(True, bool),
    )
    paired = np.flatnonzero((has_grid & has_report)[PAST])
    exposure = (speed_ms[paired].sum() + EXPOSURE_PRIOR_MS) / (np.abs(grid[paired]).sum() + EXPOSURE_PRIOR_MS)
    day_phase = np.exp(1j * compute_solar_angle(epoch_h[:SLOTS_PER_DAY], airport.longitude))
    return Timeline(
        icao=airport.icao,
        first_slot=first_slot,
        grid=grid * exposure,
        exposure=float(exposure),
        has_grid=has_grid,
        hours_from_grid=hours_from_grid,
        has_report=has_report,
        report_age_h=fill_slots(((first_slot + slots) * SLOT_S - reports.epoch_s) / 3600),
        speed_ms=speed_ms,
        heading=heading,
        gust_excess_ms=fill_slots(np.fmax(reports.gust_ms - reports.speed_ms, 0)),
        day_phase=day_phase.astype(np.complex64).take(SLOT_OF_DAY),
        year_phase=complex(np.exp(1j * compute_season_angle(epoch_h[PAST_SLOTS]))),
        sun_height=compute_sun_height(epoch_h, airport.latitude, airport.longitude).astype(np.float32),
        climatology=climatology,
    )


def _get_epoch_slot(epoch_s: Integers) -> Integers:
    """Return times as slots since 1970, rounded up."""
    return -(-epoch_s // SLOT_S)


def _interpolate_to_slots(series: GridWinds, epoch_h: Floats) -> tuple[Winds, Flags, Floats]:
    """Return the (point, slot) winds at `epoch_h`, `has_grid` and `hours_from_grid`."""
    valid_h = series.valid_epoch_h.astype(float)
    position = np.interp(epoch_h, valid_h, np.arange(len(series)))
    before, after = np.floor(position).astype(int), np.ceil(position).astype(int)
    share = (position - before).astype(np.float32)
    winds = to_complex(-series.uv_ms.T[1], -series.uv_ms.T[0])
    before_h, after_h = valid_h[before], valid_h[after]
    offset_h = np.minimum(np.abs(epoch_h - before_h), np.abs(after_h - epoch_h))
    is_inside = (epoch_h >= valid_h[0]) & (epoch_h <= valid_h[-1])
    has_grid = is_inside & (after_h - before_h <= MAX_GAP_H)
    return winds.take(before, 1) * (1 - share) + winds.take(after, 1) * share, has_grid, np.floor(offset_h)


def _fit_point_weights(points: Winds, reported: Winds, bilinear: Floats) -> Floats:
    """Return the posterior mean of the four grid points' weights, from (point, report) and (report) winds.

    Beside a mountain, the nearest point may lie in its wake. Each candidate is rotated and scaled to fit, so
    it is scored on the variations that it explains and not on a bias, which the station model removes.
    """
    if not len(reported):
        return bilinear
    candidates = np.vstack([bilinear, _WEIGHT_LATTICE])
    points, reported = points.astype(complex), reported.astype(complex)
    parts = points.view(float)
    power = np.vecdot(candidates @ (parts @ parts.T), candidates)
    explained = np.abs(candidates @ np.vecdot(points, reported)) ** 2 / (power + 1e-6)
    unexplained = np.vdot(reported, reported).real - explained + len(reported) * 0.25
    likelihood = (unexplained.min() / unexplained) ** (len(reported) / REPORTS_PER_CASE)
    prior = np.exp(-np.abs(_WEIGHT_LATTICE - bilinear).sum(axis=1))
    posterior = likelihood * np.append(BILINEAR_PRIOR, (1 - BILINEAR_PRIOR) * prior / prior.sum())
    weights: Floats = posterior @ candidates / posterior.sum()
    return weights
