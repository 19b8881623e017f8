"""The weather models: their cycles, steps, sources and grid. To add a GRIB model, extend `GRIB_MODELS`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache, lru_cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from windvane.domain.times import DAY, HOUR, STEP_HOURS, floor_time

GFS_SPACING_DEG = 0.25

NCEP, ECMWF = 7, 98  # WMO's numbers of the originating centres

IndexFormat = Literal["wgrib2", "ecmwf"]

# A cycle may be published this long before its typical arrival time.
EARLY_ARRIVAL_MARGIN = timedelta(minutes=10)
# An older cycle is downloaded only as history.
MAX_CYCLE_AGE = 36 * HOUR


@dataclass(frozen=True, slots=True, kw_only=True)
class WeatherModel:
    name: str
    """Its key in responses and in the database."""
    label: str
    step_h: int = STEP_HOURS
    """The hours between its steps. Hourly steps need no STF-T."""
    leads_h: tuple[int, ...]
    """The steps that cover every issued hour, even after one missed cycle."""
    history_leads_h: tuple[int, ...]
    """The steps of a past cycle that a live service would have used until the next one arrived."""
    delays: tuple[timedelta, ...]
    """The publication delay of each cycle of the day, starting with 00Z."""

    @property
    def cycle_interval(self) -> timedelta:
        return DAY / len(self.delays)

    @property
    def max_age(self) -> timedelta:
        """The age at which a cycle is late: two later ones should have arrived, and 12 h have passed."""
        return max(2 * self.cycle_interval, 12 * HOUR) + max(self.delays)

    def get_delay(self, cycle_epoch_h: int) -> timedelta:
        """Return how long after its start the cycle is expected to be published."""
        return self.delays[cycle_epoch_h % 24 * len(self.delays) // 24]

    def get_arrival_time(self, cycle: datetime) -> datetime:
        """Return when `cycle` is expected to be published."""
        return cycle + self.get_delay(cycle.hour)

    def list_due_cycles(self, now: datetime, max_age: timedelta = MAX_CYCLE_AGE) -> list[datetime]:
        """Return the cycles that may be published by `now` and are at most `max_age` old, newest first."""
        last = floor_time(now, self.cycle_interval)
        count = (max_age - (now - last)) // self.cycle_interval + 1
        cycles = (last - age * self.cycle_interval for age in range(count))
        return [cycle for cycle in cycles if self.get_arrival_time(cycle) - EARLY_ARRIVAL_MARGIN <= now]


@dataclass(frozen=True, slots=True, kw_only=True)
class GribModel(WeatherModel):
    """A model whose mirrors have a GRIB file with an index for each step, on GFS's grid.

    It gets the settings `NAME_mirrors` and `NAME_layouts`, and the jobs `NAME` and `NAME_history`.
    """

    mirrors: tuple[str, ...]
    """Base URLs, in the order in which they are tried."""
    layouts: tuple[str, ...]
    """Path templates for a step's file on a mirror, most likely first."""
    index_format: IndexFormat
    max_connections: int
    """Concurrent connections to one mirror."""
    centre: int
    processes: Sequence[int]
    """With `centre`, the generating process numbers that identify its messages."""
    mars_class: str | None = None
    """ECMWF's class, where that tells it from other data of the same centre and process."""


GFS = GribModel(
    name="gfs",
    label="GFS",
    leads_h=tuple(range(3, 67, 3)),
    history_leads_h=(3, 6, 9, 12),
    delays=(timedelta(hours=3, minutes=40),) * 4,
    mirrors=(
        "https://noaa-gfs-bdp-pds.s3.amazonaws.com/",
        "https://storage.googleapis.com/global-forecast-system/",
        "https://noaagfs.blob.core.windows.net/gfs/",
        "https://nomads.ncep.noaa.gov/pub/data/nccf/com/gfs/prod/",
    ),
    layouts=(
        "gfs.{cycle:%Y%m%d}/{cycle:%H}/atmos/gfs.t{cycle:%H}z.pgrb2.0p25.f{lead:03d}",
        # Expected from GFS v17 on.
        "gfs.{cycle:%Y%m%d}/{cycle:%H}/products/atmos/grib2/0p25/gfs.t{cycle:%H}z.pres_a.0p25.f{lead:03d}.grib2",
    ),
    index_format="wgrib2",
    max_connections=4,
    centre=NCEP,
    processes=(96, 81, 255),  # the forecast, the analysis, and "not given"
)
IFS = GribModel(
    name="ifs",
    label="IFS",
    leads_h=tuple(range(6, 70, 3)),
    history_leads_h=(6, 9, 12, 15),
    delays=(timedelta(hours=7, minutes=34), timedelta(hours=6, minutes=27)) * 2,
    mirrors=(
        "https://storage.googleapis.com/ecmwf-open-data/",
        "https://ecmwf-forecasts.s3.eu-central-1.amazonaws.com/",
        "https://data.ecmwf.int/forecasts/",
    ),
    layouts=(
        "{cycle:%Y%m%d}/{cycle:%H}z/ifs/0p25/oper/{cycle:%Y%m%d%H}0000-{lead}h-oper-fc.grib2",
        # The cycles of 06 and 18Z, before 2026-05-12.
        "{cycle:%Y%m%d}/{cycle:%H}z/ifs/0p25/scda/{cycle:%Y%m%d%H}0000-{lead}h-scda-fc.grib2",
    ),
    index_format="ecmwf",
    # ECMWF's own server has 500 connections for all its users, and its AWS mirror soon returns "SlowDown".
    max_connections=2,
    centre=ECMWF,
    processes=range(100, 256),  # those of AIFS start at 1
    mars_class="od",
)
GRIB_MODELS = (GFS, IFS)


@cache
def describe_point_model(name: str) -> WeatherModel:
    """Describe a model that Open-Meteo serves: hourly, at one point, and with no cycle time.

    Its cycle is therefore the start of the three hours in which it was fetched.
    """
    return WeatherModel(
        name=name,
        label=name,
        step_h=1,
        leads_h=tuple(range(67)),
        history_leads_h=(0, 1, 2, 3),
        delays=(timedelta(),) * 8,
    )


@lru_cache
def get_weather_model(name: str) -> WeatherModel:
    """Return the GRIB model called `name`, or else the point model."""
    return next((model for model in GRIB_MODELS if model.name == name), None) or describe_point_model(name)


@dataclass(frozen=True, slots=True)
class Cell:
    """The four grid points around a position: north-west, north-east, south-west, south-east."""

    points: tuple[tuple[float, float], ...]
    """Latitude, and longitude from -180 to 180."""
    weights: tuple[float, ...]
    """Bilinear interpolation weights for the position."""

    def interpolate(self, values: NDArray[np.floating]) -> NDArray[np.floating]:
        """Interpolate (..., point, component) `values` to the position, giving (..., component)."""
        interpolated: NDArray[np.floating] = np.asarray(self.weights, dtype=values.dtype) @ values
        return interpolated


def find_cell(latitude: float, longitude: float, spacing_deg: float = GFS_SPACING_DEG) -> Cell:
    """Return the grid cell of a position. One on a grid line belongs to the cell north or east of it."""
    longitude = (longitude + 180) % 360 - 180
    south = min(math.floor(latitude / spacing_deg) * spacing_deg, 90 - spacing_deg)
    west = math.floor(longitude / spacing_deg) * spacing_deg
    north, east = south + spacing_deg, west + spacing_deg
    up, right = (latitude - south) / spacing_deg, (longitude - west) / spacing_deg
    return Cell(
        points=((north, west), (north, east), (south, west), (south, east)),
        weights=(up * (1 - right), up * right, (1 - up) * (1 - right), (1 - up) * right),
    )
