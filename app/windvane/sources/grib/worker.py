"""The decoder's subprocess, and the service's only user of ecCodes. Importing it sets resource limits."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

import eccodes
import numpy as np
from numpy.typing import NDArray

from windvane.domain.times import HOUR
from windvane.domain.weather_models import ECMWF, GFS_SPACING_DEG, GRIB_MODELS, NCEP
from windvane.sources.grib.fields import DecodedField, Field, GribError, OutsideGridError, Values

TOLERANCE_DEG = 0.002
WESTWARD, NORTHWARD, BY_COLUMN = 0x80, 0x40, 0x20
# A corrupt header can ask for any amount of memory. The globe has 1,038,240 points.
MAX_POINTS = 1_100_000
MAX_MEMORY_BYTES = 1_000_000_000
MISSING = 1e20
CENTRE_NAMES = {NCEP: "NCEP", ECMWF: "ECMWF"}
OTHER_ECMWF_CLASSES = {"ai": "ECMWF's AIFS", "ea": "ERA5"}

GetKey = Callable[..., Any]
Points = NDArray[np.float64]

if sys.platform != "win32":
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
if sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))


@dataclass(frozen=True, slots=True)
class GridHeader:
    """A regular grid. cfgrib's coordinates and ecCodes' nearest-point search are wrong on some across 0°."""

    rows: int
    columns: int
    first: tuple[float, float]
    last: tuple[float, float]
    """Latitude and longitude of the first value stored, and of the last."""
    scanning_mode: int

    def locate(self, points: Points) -> NDArray[np.intp]:
        """Return the (cell, point) indices among the values of `points`, (cell, point, lat and lon)."""
        self._validate()
        indices = self._compute_offsets_deg(points) / GFS_SPACING_DEG
        nearest = np.rint(indices)
        if np.abs(indices - nearest).max(initial=0) * GFS_SPACING_DEG > TOLERANCE_DEG:
            raise GribError("has a grid whose points lie between those of GFS")
        outside = ((nearest < 0) | (nearest >= (self.rows, self.columns))).any(axis=(1, 2))
        if outside.any():
            raise OutsideGridError(f"covers only {self._describe_extent()}", int(outside.argmax()))
        row, column = np.moveaxis(nearest.astype(np.intp), -1, 0)
        positions: NDArray[np.intp] = (
            column * self.rows + row if self.scanning_mode & BY_COLUMN else row * self.columns + column
        )
        return positions

    def _validate(self) -> None:
        """Raise `GribError` unless the scanning mode is supported and the spacing is GFS's."""
        if self.scanning_mode & ~(WESTWARD | NORTHWARD | BY_COLUMN):
            raise GribError(f"has scanning mode {self.scanning_mode}, which Windvane does not read")
        height_deg, width_deg = self._compute_offsets_deg(np.array(self.last))
        row_steps, column_steps = self.rows - 1, self.columns - 1
        errors = height_deg - row_steps * GFS_SPACING_DEG, width_deg - column_steps * GFS_SPACING_DEG % 360
        if max(map(abs, errors)) > TOLERANCE_DEG:
            spacing = f"{height_deg / max(row_steps, 1):.3g}° by {width_deg / max(column_steps, 1):.3g}°"
            raise GribError(f"has a grid of {spacing}, and Windvane needs GFS at {GFS_SPACING_DEG}°")

    def _compute_offsets_deg(self, points: Points) -> Points:
        """Return the latitude and longitude offsets from the first point, in the scanning directions."""
        signs = (1 if self.scanning_mode & NORTHWARD else -1, -1 if self.scanning_mode & WESTWARD else 1)
        degrees: Points = (points - self.first) * signs
        degrees[..., 1] = (degrees[..., 1] + TOLERANCE_DEG) % 360 - TOLERANCE_DEG
        return degrees

    def _describe_extent(self) -> str:
        south, north = sorted((self.first[0], self.last[0]))
        west, east = ((longitude + 180) % 360 - 180 for longitude in (self.first[1], self.last[1]))
        if self.scanning_mode & WESTWARD:
            west, east = east, west
        return f"latitudes {south:g} to {north:g} and longitudes {west:g} to {east:g}"


def decode_message(message: bytes, fields: Sequence[Field], points: Points) -> DecodedField | None:
    """Decode the field of `message` at `points`, or return None if it is not one of `fields`."""
    try:
        handle = eccodes.codes_new_from_message(message)
        try:
            return _decode_handle(handle, fields, points)
        finally:
            eccodes.codes_release(handle)
    except GribError:
        raise
    except (eccodes.CodesInternalError, ValueError, OverflowError, MemoryError):
        raise GribError("has a message that cannot be decoded") from None


def _decode_handle(handle: int, fields: Sequence[Field], points: Points) -> DecodedField | None:
    """Decode an ecCodes message at `points`, or return None unless it is an instant one of `fields`."""
    get_key = partial(eccodes.codes_get, handle)
    level_keys = (get_key("typeOfLevel"), get_key("level"))
    if all(field.eccodes_keys[1:] != level_keys for field in fields):
        return None  # without looking up shortName, which takes a third of the time of a message
    identity = (get_key("shortName"), *level_keys)
    field = next((field for field in fields if field.eccodes_keys == identity), None)
    if field is None or get_key("stepType") != "instant":
        return None
    positions = _read_grid_header(get_key).locate(points)
    cycle = _parse_time(get_key("dataDate"), get_key("dataTime"))
    lead, remainder = divmod(_parse_time(get_key("validityDate"), get_key("validityTime")) - cycle, HOUR)
    if remainder or cycle.minute:
        raise GribError("has a step that is not on a whole hour")
    return DecodedField(field, cycle, lead, _read_values(handle, field, positions), _detect_model(handle))


def _detect_model(handle: int) -> str:
    """Identify the weather model that produced the message, for `DecodedField.model`.

    Repacking keeps the centre and process, but may drop ECMWF's class.
    """
    get_key, has_key = partial(eccodes.codes_get, handle), partial(eccodes.codes_is_defined, handle)
    centre, process = get_key("centre", int), get_key("generatingProcessIdentifier", int)
    mars_class = get_key("marsClass") if has_key("marsClass") else None
    is_member = has_key("perturbationNumber") and get_key("perturbationNumber")
    for model in () if is_member else GRIB_MODELS:
        is_same_class = not (mars_class and model.mars_class) or mars_class == model.mars_class
        if centre == model.centre and process in model.processes and is_same_class:
            return model.name
    if centre not in CENTRE_NAMES:
        name = get_key("centreDescription")
        return f"a model of {f'centre {centre}' if name.isdigit() else name}"
    if is_member:
        return f"an ensemble of {CENTRE_NAMES[centre]}"
    if centre == NCEP:
        return f"another model of NCEP (process {process})"
    return OTHER_ECMWF_CLASSES.get(mars_class or "", "another model of ECMWF")


def _parse_time(yyyymmdd: int, hhmm: int) -> datetime:
    return datetime.strptime(f"{yyyymmdd} {hhmm:04d}", "%Y%m%d %H%M").replace(tzinfo=UTC)


def _read_grid_header(get_key: GetKey) -> GridHeader:
    if get_key("gridType") != "regular_ll":
        raise GribError("is not on a regular grid of latitude and longitude")
    first, last = (
        (get_key(f"latitudeOf{end}GridPointInDegrees"), get_key(f"longitudeOf{end}GridPointInDegrees"))
        for end in ("First", "Last")
    )
    return GridHeader(get_key("Nj"), get_key("Ni"), first, last, get_key("scanningMode"))


def _read_values(handle: int, field: Field, positions: NDArray[np.intp]) -> Values:
    """Return the values at `positions`, after checking that the whole field is within its valid range."""
    count = eccodes.codes_get(handle, "Ni") * eccodes.codes_get(handle, "Nj")
    if not eccodes.codes_get_size(handle, "values") == count <= MAX_POINTS:
        raise GribError("has a message whose values do not fit its grid")
    eccodes.codes_set(handle, "missingValue", MISSING)
    all_values = eccodes.codes_get_values(handle)
    values: Values = all_values[positions].astype(np.float32)
    if (values == np.float32(MISSING)).any():
        raise GribError(f"has no value of {field} at a point that is needed")
    if (highest := all_values.max()) == MISSING:
        highest = all_values.max(where=all_values != MISSING, initial=-np.inf)
    minimum, maximum = field.valid_range
    if not minimum < all_values.min() <= highest < maximum:
        raise GribError(f"is damaged: it has impossible values of {field}")
    return values
