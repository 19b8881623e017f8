"""Defines the GRIB fields that can be requested, the pressure levels for an airport, and the results."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from windvane.aviation.shear import LevelWinds, compute_standard_pressure_hpa
from windvane.domain.errors import WindvaneError
from windvane.domain.times import to_epoch_h
from windvane.domain.weather_models import find_cell
from windvane.domain.wind import METRES_PER_FT

if TYPE_CHECKING:  # pydantic would slow the start of the decoder's process
    from windvane.domain.airports import Airport

Values = NDArray[np.float32]


class GribError(WindvaneError):
    """Its message follows the name of a file, as in "wind.grib2 is cut short"."""


class OutsideGridError(GribError):
    def __init__(self, message: str, cell: int) -> None:
        super().__init__(message, cell)
        self.cell = cell

    def __str__(self) -> str:
        return str(self.args[0])


@dataclass(frozen=True, slots=True)
class Field:
    name: str
    level: str
    """Both as a mirror's index spells them."""
    eccodes_keys: tuple[str, str, int]
    """`shortName`, `typeOfLevel` and `level`."""
    valid_range: tuple[float, float]
    """Anywhere on Earth. GRIB has no checksum, but corrupt packed values fall far outside this range."""

    def __str__(self) -> str:
        return f"{'height' if self.name == 'HGT' else 'wind'} ({self.name}) at {self.level}"


class DecodedField(NamedTuple):
    field: Field
    cycle: datetime
    lead: int
    values: Values
    """(cell, point)."""
    model: str
    """The `name` of a `GribModel`, or else a phrase to follow "is from", such as "a model of Offenbach"."""


WIND_10M = (
    Field("UGRD", "10 m above ground", ("10u", "heightAboveGround", 10), (-100, 100)),
    Field("VGRD", "10 m above ground", ("10v", "heightAboveGround", 10), (-100, 100)),
)
SURFACE_HEIGHT = Field("HGT", "surface", ("orog", "surface", 0), (-500, 9000))
LEVELS_HPA = np.array([1000, 975, 950, 925, 900, 850, 800, 750, 700, 650, 600, 550, 500])
DEFAULT_TOP_HPA = 850
MIN_DEPTH_M = 800


def get_level_fields(level_hpa: int) -> tuple[Field, Field, Field]:
    """Return the fields of u, v and geopotential height in metres, on a tropospheric level."""
    level = f"{level_hpa} mb"
    return (
        Field("UGRD", level, ("u", "isobaricInhPa", level_hpa), (-150, 150)),
        Field("VGRD", level, ("v", "isobaricInhPa", level_hpa), (-150, 150)),
        Field("HGT", level, ("gh", "isobaricInhPa", level_hpa), (-1500, 18_000)),
    )


def select_levels(airport: "Airport") -> list[int]:
    """Return the levels up to 850 hPa, or higher where that is not 800 m above the aerodrome."""
    top_hpa = compute_standard_pressure_hpa((airport.elevation_ft or 0) * METRES_PER_FT + MIN_DEPTH_M)
    count = 1 + int((min(float(top_hpa), DEFAULT_TOP_HPA) < LEVELS_HPA).sum())
    return list(map(int, LEVELS_HPA[:count]))


def select_level_fields(airports: Sequence["Airport"]) -> list[Field]:
    """Return the GRIB fields of all the pressure levels that any of `airports` needs."""
    levels_hpa = max(map(select_levels, airports), key=len)
    return [field for level_hpa in levels_hpa for field in get_level_fields(level_hpa)]


def build_level_winds(
    airports: Sequence["Airport"], cycle: datetime, leads: Sequence[int], values: Values
) -> dict[str, LevelWinds]:
    """Interpolate `values` (airport, lead, point, field) to each airport's winds aloft.

    The fields are u, v and height: for the surface, and then for each level.
    """
    winds, cycle_h = {}, to_epoch_h(cycle)
    for airport, at_points in zip(airports, values, strict=True):
        cell, levels_hpa = find_cell(airport.latitude, airport.longitude), np.array(select_levels(airport))
        column = cell.interpolate(at_points).reshape(len(leads), -1, 3)
        surface, levels = column[:, 0], column[:, 1 : 1 + len(levels_hpa)]
        winds[airport.icao] = LevelWinds(cycle_h, levels_hpa, cycle_h + np.array(leads), levels, surface)
    return winds
