"""Reads ERA5's 10 m wind at four grid points: those around an airport, or those of a 2 by 2 box."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from windvane.domain.airports import Airport
from windvane.domain.errors import UserFileError
from windvane.domain.records import Floats, Integers
from windvane.domain.weather_models import GFS_SPACING_DEG, find_cell
from windvane.readers.era5 import read_era5, read_fields

logger = logging.getLogger(__name__)

COMPONENTS = ("u10", "v10")
# A little over the diagonal of a cell.
MAX_DISTANCE_DEG = 1.5 * GFS_SPACING_DEG


@dataclass(frozen=True, slots=True)
class Era5Winds:
    """The hours, oldest first, that have a 10 m wind at all four points."""

    epoch_h: Integers
    uv_ms: Floats
    """(hour, point, component), as in `GridWinds`."""

    def __len__(self) -> int:
        return len(self.epoch_h)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        return type(self)(self.epoch_h[rows], self.uv_ms[rows])


class ComponentGrid(NamedTuple):
    """One component in one file."""

    name: str
    epoch_h: Integers
    latitude: Floats
    longitude: Floats
    values: Floats

    @classmethod
    def from_field(cls, field: Any) -> Self:
        return cls(field.name, field.time.data, field.latitude.data, field.longitude.data, field.values)


def read_era5_box(paths: Sequence[Path]) -> tuple[Era5Winds, list[tuple[float, float]]]:
    """Read files of 2 by 2 points, and return the winds and the points' coordinates."""
    era5 = read_era5(paths, COMPONENTS)
    if (shape := era5.fields["u10"].shape[1:]) != (2, 2):
        raise UserFileError(f"{paths[0]} has {shape[-2]} by {shape[-1]} points, not 2 by 2: name an airport.")
    uv_ms = np.stack([era5.fields[name] for name in COMPONENTS], axis=-1).reshape(len(era5.epoch_h), 4, 2)
    points = [(float(north), float(east)) for north in era5.latitude for east in era5.longitude]
    return Era5Winds(era5.epoch_h, uv_ms)[np.flatnonzero(np.isfinite(uv_ms).all(axis=(1, 2)))], points


def read_era5_winds(paths: Sequence[Path], airport: Airport) -> Era5Winds:
    """Interpolate ERA5 to the airport's GFS points. A point outside every file takes the nearest wind."""
    points = find_cell(airport.latitude, airport.longitude).points
    grids = [grid for path in paths for grid in _read_nearby_grids(path, airport)]
    epoch_h = np.unique(np.concatenate([grid.epoch_h for grid in grids]))
    uv = np.full((len(epoch_h), len(points), 2), np.nan, dtype=np.float32)
    for index, point in enumerate(points):
        for grid in sorted(grids, key=lambda grid: -_compute_distance_deg(grid, *point)):
            wind = _interpolate_grid(grid, *point)
            rows = np.searchsorted(epoch_h, grid.epoch_h)[np.isfinite(wind)]
            uv[rows, index, COMPONENTS.index(grid.name)] = wind[np.isfinite(wind)]
    distances_deg = [min(_compute_distance_deg(grid, *point) for grid in grids) for point in points]
    if outside_count := sum(distance_deg > 0.01 for distance_deg in distances_deg):
        message = "%d of %s's four points lie outside the ERA5 files, and take the nearest wind"
        logger.warning(message, outside_count, airport.icao)
    winds = Era5Winds(epoch_h, uv)[np.isfinite(uv.sum(axis=(1, 2)))]
    if not len(winds):
        raise UserFileError(f"No hour has both u10 and v10 in {', '.join(map(str, paths[:3]))}.")
    if missing := int(np.ptp(epoch_h)) + 1 - len(winds):
        logger.warning("ERA5 for %s has %d hours, and lacks %d in gaps", airport.icao, len(winds), missing)
    return winds


def _read_nearby_grids(path: Path, airport: Airport) -> list[ComponentGrid]:
    """Read the grids in `path` within `MAX_DISTANCE_DEG` of the airport, and raise if there are none."""
    grids = [ComponentGrid.from_field(field) for field in read_fields(path, COMPONENTS)]
    position = airport.latitude, airport.longitude
    nearby = [grid for grid in grids if _compute_distance_deg(grid, *position) <= MAX_DISTANCE_DEG]
    if not nearby:
        latitude, longitude = grids[0].latitude, grids[0].longitude
        raise UserFileError(
            f"{path} is not for {airport.icao} ({airport.latitude:.2f}, {airport.longitude:.2f}): it covers "
            f"latitudes {latitude[-1]:g} to {latitude[0]:g}, "
            f"longitudes {longitude[0]:g} to {longitude[-1]:g}."
        )
    return nearby


def _wrap_longitude(grid: ComponentGrid, longitude: float) -> float:
    """Shift `longitude` by a multiple of 360° into the range that `grid` uses."""
    centre = float(grid.longitude.mean())
    return centre + (longitude - centre + 180) % 360 - 180


def _compute_distance_deg(grid: ComponentGrid, latitude: float, longitude: float) -> float:
    """Return the distance from a point to the edge of `grid`, or 0 if it is inside."""
    longitude = _wrap_longitude(grid, longitude)
    north = max(0, latitude - grid.latitude[0], grid.latitude[-1] - latitude)
    east = max(0, longitude - grid.longitude[-1], grid.longitude[0] - longitude)
    return float(np.hypot(north, east))


def _interpolate_grid(grid: ComponentGrid, latitude: float, longitude: float) -> Floats:
    """Interpolate bilinearly to a point, with constant extrapolation beyond the edges."""
    row = np.interp(-latitude, -grid.latitude, np.arange(len(grid.latitude)))
    column = np.interp(_wrap_longitude(grid, longitude), grid.longitude, np.arange(len(grid.longitude)))
    rows, columns = (slice(int(index), int(np.ceil(index)) + 1) for index in (row, column))
    corners = grid.values[..., rows, columns].reshape(len(grid.epoch_h), -1, columns.stop - columns.start)
    down, right = (np.array([1 - index % 1, index % 1]) for index in (row, column))
    wind: Floats = corners @ right[: corners.shape[2]] @ down[: corners.shape[1]]
    return wind
