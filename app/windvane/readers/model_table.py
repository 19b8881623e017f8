"""Read a user's table of a weather model's 10 m wind, at one point or at the four around an airport."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from windvane.domain.airport_directory import Position
from windvane.domain.airports import Airport
from windvane.domain.errors import UserFileError
from windvane.domain.records import Floats, GridWinds, Integers
from windvane.domain.times import STEP_HOURS
from windvane.domain.weather_models import GFS, GRIB_MODELS, WeatherModel, find_cell
from windvane.domain.wind import compute_angle_diff, compute_vector
from windvane.readers.layouts import MODEL_WINDS
from windvane.readers.table import Table
from windvane.readers.table_parser import read_table

logger = logging.getLogger(__name__)

MAX_COMPONENT_MS = 120
SAME_POINT_DEG = 0.01
# From a single point to the airport: the spacing of the coarsest GFS archive in common use.
MAX_DISTANCE_DEG = 0.5
OTHER_POINT = -1
HEIGHT_M = 10
# A table without cycles is available at every issue, so its one cycle must arrive before its first row.
IMPLIED_CYCLE_LEAD_H = 12


def read_model_table(path: Path, airport: Airport) -> GridWinds:
    """Read GFS's 3-hourly steps at `airport` from the table at `path`.

    A single point is used for all four, and no cycle column means one cycle.
    """
    return _extract_steps(read_table(path, MODEL_WINDS.values()), path, airport, STEP_HOURS)


def read_further_model(name: str, path: Path, airport: Airport) -> tuple[WeatherModel, GridWinds]:
    """Read the 3-hourly or hourly table of the model `name`, and return the model and its steps.

    An unknown model's cycles arrive when GFS's do.
    """
    table = read_table(path, MODEL_WINDS.values())
    times_s = np.unique(table.parse_epoch_s())
    times_s = times_s[times_s % 3600 == 0]
    step_h = 1 if 2 * np.count_nonzero(np.diff(times_s) == 3600) >= len(times_s) > 0 else STEP_HOURS
    known = next((model for model in GRIB_MODELS if model.name == name), GFS)
    # The implied cycle of a table without cycles outlasts these leads, and so never expires.
    leads_h = known.leads_h if "cycle" in table else (0,)
    model = replace(known, name=name, label=name, step_h=step_h, leads_h=leads_h)
    return model, _extract_steps(table, path, airport, step_h)


def _extract_steps(table: Table, path: Path, airport: Airport, step_h: int) -> GridWinds:
    """Validate `table`, and return its 10 m winds every `step_h` hours at the airport's grid points."""
    if ("latitude" in table) != ("longitude" in table):
        raise UserFileError(f"{path} needs both latitude and longitude, or neither.")
    uv, wind_faults = extract_winds(table, "u10_ms", "v10_ms", MAX_COMPONENT_MS)
    valid_h = table.parse_epoch_s() / 3600
    cycle_h = table.parse_epoch_s("cycle") / 3600 if "cycle" in table else np.full(len(table), -np.inf)
    positions = table.parse_positions()
    faults = {"time": np.isnan(valid_h), "cycle": ~(cycle_h <= valid_h) | (cycle_h != np.floor(cycle_h))}
    if "latitude" in table:
        is_invalid = ~(np.abs(positions) <= (90, 360))
        faults |= {"latitude": is_invalid[:, 0], "longitude": is_invalid[:, 1]}
    rows = table.select_valid_rows(faults | wind_faults)
    if "height" in table and not (rows := rows & (table.parse_numbers("height") == HEIGHT_M)).any():
        raise UserFileError(f"{path} has no wind at {HEIGHT_M} m above the ground.")
    if off_step_count := int((rows & (valid_h % step_h != 0)).sum()):
        logger.warning(
            "%s: %d rows lie between the %d-hourly steps, and are not used", path, off_step_count, step_h
        )
        rows &= valid_h % step_h == 0
    if not rows.any():
        raise UserFileError(f"{path} has no wind at 00, 03, 06 ... 21 UTC, the times of the model's steps.")
    if "cycle" not in table:
        cycle_h[:] = valid_h[rows].min() - IMPLIED_CYCLE_LEAD_H

    point = np.zeros(rows.sum(), np.int64)
    if "latitude" in table:
        point = _match_grid_points(positions[rows], airport, path)
    keys = np.stack([cycle_h[rows], valid_h[rows]], axis=-1).astype(np.int64)
    is_in_cell = point != OTHER_POINT
    return _collect_complete_steps(table, keys[is_in_cell], point[is_in_cell], uv[rows][is_in_cell])


def extract_winds(table: Table, u: str, v: str, max_ms: float) -> tuple[Floats, dict[str, NDArray[np.bool_]]]:
    """Return (row, component) winds from u and v or speed and direction, and each column's invalid rows."""
    if u in table and v in table:
        uv = np.stack([table.parse_numbers(u), table.parse_numbers(v)], axis=-1)
        faulty = ~(np.abs(uv) <= max_ms)
        return np.where(faulty, np.nan, uv), {u: faulty[:, 0], v: faulty[:, 1]}
    if "speed" not in table or "direction" not in table:
        names = " and ".join(f"{name.removesuffix('_ms')}_ms" for name in (u, v))
        raise table.build_column_error(f"the columns {names}, or a speed with its unit and a direction_deg")
    speed, direction = table.parse_numbers("speed"), table.parse_numbers("direction")
    direction[speed == 0] = 0
    faults = {"speed": ~((speed >= 0) & (speed <= max_ms)), "direction": ~(np.abs(direction - 180) <= 180)}
    is_invalid = faults["speed"] | faults["direction"]
    return compute_vector(*np.where(is_invalid, np.nan, [speed, direction])), faults


def _match_grid_points(positions: Floats, airport: Airport, path: Path) -> Integers:
    """Return each row's index among the airport's four grid points, or all 0 for a single nearby point."""
    grid_points = find_cell(airport.latitude, airport.longitude).points
    is_at_point = np.stack([_is_within(positions, point, SAME_POINT_DEG) for point in grid_points], axis=-1)
    if is_at_point.any(axis=0).all():
        return np.where(is_at_point.any(axis=1), is_at_point.argmax(axis=1), OTHER_POINT)
    is_near = _is_within(positions[:1], (airport.latitude, airport.longitude), MAX_DISTANCE_DEG).all()
    if is_near and _is_within(positions, positions[0], SAME_POINT_DEG).all():
        return np.zeros(len(positions), dtype=np.int64)
    (north, west), *_, (south, east) = grid_points
    raise UserFileError(
        f"{path} is not for {airport.icao}: it starts at ({positions[0, 0]:g}, {positions[0, 1]:g}), and "
        f"needs the four points at latitudes {north:g} and {south:g}, longitudes {west:g} and {east:g}, "
        "or one point near them."
    )


def _is_within(positions: Floats, point: Position, tolerance_deg: float) -> NDArray[np.bool_]:
    """Flag the `positions` within `tolerance_deg` of `point` in both latitude and longitude."""
    north_deg, east_deg = positions[:, 0] - point[0], compute_angle_diff(positions[:, 1], point[1])
    is_within: NDArray[np.bool_] = np.maximum(np.abs(north_deg), np.abs(east_deg)) <= tolerance_deg
    return is_within


def _collect_complete_steps(table: Table, keys: Integers, point: Integers, uv: Floats) -> GridWinds:
    """Return the winds of the (cycle, valid time) `keys` with exactly one distinct wind at every point."""
    steps, step = np.unique(keys, axis=0, return_inverse=True)
    winds = np.full((len(steps), point.max() + 1, 2), np.nan)
    winds[step, point] = uv
    if repeat_count := len(uv) - int(np.isfinite(winds[..., 0]).sum()):
        logger.warning("%s: %d rows repeat a step", table.source, repeat_count)
    conflicting = np.unique(step[(winds[step, point] != uv).any(axis=-1)])
    if 2 * len(conflicting) > len(steps):
        advice = "tell them apart with columns cycle, latitude and longitude"
        raise UserFileError(f"{table.source} gives different winds for the same time: {advice}.")
    winds[conflicting] = np.nan
    is_complete = np.isfinite(winds).all(axis=(1, 2))
    if not is_complete.any():
        raise UserFileError(f"{table.source} has no step with a wind at all four points.")
    if drop_count := (~is_complete).sum():
        logger.warning("%s: %d steps lack a point or disagree, and are dropped", table.source, drop_count)
    uv_ms = np.broadcast_to(winds[is_complete], (is_complete.sum(), 4, 2)).astype(np.float32, order="C")
    return GridWinds(steps[is_complete, 0], steps[is_complete, 1], uv_ms)
