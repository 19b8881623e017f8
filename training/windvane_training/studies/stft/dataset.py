"""The study's cases: sequences of 3-hourly steps that end at T+3, with ERA5 at T+1, T+2 and T+3."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from windvane.domain.errors import WindvaneError
from windvane.domain.records import Floats, GridWinds, Integers, ReportSeries
from windvane.domain.times import STEP_HOURS
from windvane.domain.weather_models import find_cell
from windvane_training.datasets.era5 import Era5Winds, read_era5_box
from windvane_training.datasets.site import Site, find_rows_in_period
from windvane_training.datasets.stft_cases import build_stft_cases, subsample_era5

Point = tuple[float, float]


@dataclass(frozen=True, slots=True)
class StudyDataset:
    points: Sequence[Point]
    is_gfs: bool
    """If not, the steps are ERA5's own."""
    epoch_h: Integers
    """(case, hour): the first step's hour, and then the three target hours."""
    steps_uv_ms: Floats
    """(case, step, point, component)"""
    hours_uv_ms: Floats
    """(case, hour, point, component)"""
    nearest_point: int = 0
    reports: ReportSeries | None = None

    def __len__(self) -> int:
        return len(self.epoch_h)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        return replace(
            self,
            epoch_h=self.epoch_h[rows],
            steps_uv_ms=self.steps_uv_ms[rows],
            hours_uv_ms=self.hours_uv_ms[rows],
        )

    @property
    def valid_epoch_h(self) -> Integers:
        return self.epoch_h[:, 1:]

    @property
    def scored_hours(self) -> slice:
        """The target hours to score. With ERA5 as input, T+3 is an input, and is excluded."""
        return slice(None if self.is_gfs else -1)

    @property
    def point_names(self) -> list[str]:
        return [f"{latitude:g}, {longitude:g}" for latitude, longitude in self.points]

    def get_series(self, length: int) -> Floats:
        """Return the last `length` steps as (case, step, feature)."""
        return self.steps_uv_ms[:, -length:].reshape(len(self), length, -1)

    def select_period(self, start: datetime | None, end: datetime | None) -> Self:
        return self[find_rows_in_period(self.epoch_h, start, end)]


def build_site_dataset(site: Site, max_length: int) -> StudyDataset:
    """Build the study's cases from the site's GFS, or else subsampled ERA5, with ERA5 as the truth."""
    if not site.era5:
        raise WindvaneError(f"There is no ERA5 for {site.airport.icao}: give --era5 or set WINDVANE_CDS_KEY.")
    cell, is_gfs = find_cell(site.airport.latitude, site.airport.longitude), len(site.gfs) > 0
    steps = _merge_cycles(site.gfs) if is_gfs else subsample_era5(site.era5)
    sequences = _build_sequences(steps, site.era5, max_length)
    return StudyDataset(cell.points, is_gfs, *sequences, int(np.argmax(cell.weights)), site.reports)


def read_box_dataset(paths: Sequence[Path], max_length: int) -> StudyDataset:
    """Build the study's cases from ERA5 files of 2 by 2 points, with every third hour as the input."""
    era5, points = read_era5_box(paths)
    return StudyDataset(points, False, *_build_sequences(subsample_era5(era5), era5, max_length))


def _merge_cycles(gfs: GridWinds) -> GridWinds:
    """Keep each valid time's shortest forecast, as the paper joins f003 and f006 of every cycle."""
    lead = gfs.valid_epoch_h - gfs.cycle_epoch_h
    ranked = gfs[np.lexsort((lead, lead == 0))]
    steps = ranked[np.unique(ranked.valid_epoch_h, return_index=True)[1]]
    return replace(steps, cycle_epoch_h=np.zeros_like(steps.cycle_epoch_h))


def _build_sequences(steps: GridWinds, truth: Era5Winds, max_length: int) -> tuple[Integers, Floats, Floats]:
    """Return hours, steps and targets of the cases with `max_length` steps, which all lengths share."""
    cases = build_stft_cases(steps, truth)
    steps_h = cases.valid_epoch_h[:, -1:] - STEP_HOURS * np.arange(max(2, max_length))[::-1]
    rows = np.searchsorted(steps.valid_epoch_h, steps_h)
    is_complete = (steps.valid_epoch_h[rows] == steps_h).all(axis=1)
    epoch_h = np.c_[steps_h[:, 0], cases.valid_epoch_h]
    return epoch_h[is_complete], steps.uv_ms[rows[is_complete]], cases.hours_uv_ms[is_complete]
