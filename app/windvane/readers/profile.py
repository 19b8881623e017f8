"""Read the last five hours of a wind profile, from ERA5 or from a table."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from windvane.aviation.shear import compute_standard_pressure_hpa
from windvane.domain.airport_directory import Position
from windvane.domain.errors import UserFileError
from windvane.domain.records import Floats
from windvane.domain.times import format_time
from windvane.domain.wind import compute_angle_diff
from windvane.inference.profile import PAST_HOURS, Profiles
from windvane.readers.era5 import is_era5_file, read_era5
from windvane.readers.layouts import PROFILE, build_aliases
from windvane.readers.model_table import extract_winds
from windvane.readers.table_parser import read_table

GREENWICH = (51.5, 0.0)
MAX_LEVELS = 500
# An instrument's clock may drift by this much from one hour to the next.
TIME_TOLERANCE_S = 60
MAX_DISTANCE_DEG = 0.5
# A larger number is a missing-value sentinel.
MAX_SPEED_MS, MAX_PRESSURE_HPA, MAX_HEIGHT_M = 150, 1100, 30_000


@dataclass(frozen=True, slots=True)
class ProfileRows:
    epoch_s: Floats
    level_hpa: Floats
    height_m: Floats | None
    fields: Mapping[str, Floats]
    """By ERA5's short name and in its units. NaN where there is no value."""
    position: Position | None


@dataclass(frozen=True, slots=True)
class RecentProfile:
    hours: Profiles
    height_m: Floats | None
    """The height of each level, if the file has heights instead of pressures."""
    has_position: bool
    """If False, `GREENWICH` is assumed."""


def read_recent_profile(
    path: Path, variables: Collection[str], position: Position | None = None
) -> RecentProfile:
    """Read the newest time and the four hours before it. From a grid, use `position` or else the centre."""
    rows = _read_era5(path, variables, position) if is_era5_file(path) else _read_table(path, variables)
    epoch_s = _select_last_hours(rows, path)
    at_hour = _match_hours(rows.epoch_s, epoch_s)
    has_wind = at_hour.any(axis=1) & np.isfinite(rows.fields["u"])
    level_keys, first = np.unique(-rows.level_hpa[has_wind], return_index=True)
    if not 0 < len(level_keys) <= MAX_LEVELS:
        raise UserFileError(f"{path} needs a wind on 1 to {MAX_LEVELS} levels, and has {len(level_keys):,}.")
    height_m = None if rows.height_m is None else rows.height_m[has_wind][first]
    levels, unit = (-level_keys, "hPa") if height_m is None else (height_m, "m")

    row, hour = np.nonzero(at_hour & np.isin(-rows.level_hpa, level_keys)[:, None])
    cells = hour, np.searchsorted(level_keys, -rows.level_hpa[row])
    fields = {}
    for name, values in rows.fields.items():
        minimum, maximum = np.full((2, PAST_HOURS, len(level_keys)), np.nan)
        np.fmin.at(minimum, cells, values[row])
        np.fmax.at(maximum, cells, values[row])
        for fault, faulty in (("no usable", ~np.isfinite(maximum)), ("more than one", maximum > minimum)):
            for hour_index, level in np.argwhere(faulty)[:1]:
                time = _format_epoch_s(epoch_s[hour_index])
                raise UserFileError(f"{path} has {fault} {name} at {levels[level]:g} {unit} for {time}.")
        fields[name] = maximum[None]
    latitude, longitude = np.array([rows.position or position or GREENWICH]).T
    hours = Profiles(epoch_s[None] / 3600, -level_keys, latitude, longitude, fields)
    return RecentProfile(hours, height_m, has_position=bool(rows.position or position))


def _select_last_hours(rows: ProfileRows, path: Path) -> Floats:
    """Return the newest `PAST_HOURS` hourly times, or raise `UserFileError` if any is missing."""
    requirement = f"the next hour needs the last {PAST_HOURS}, one hour apart"
    if not len(rows.epoch_s):
        raise UserFileError(f"{path} has no rows: {requirement}.")
    epoch_s: Floats = rows.epoch_s.max() - 3600.0 * np.arange(PAST_HOURS)[::-1]
    if (count := int((np.ptp(rows.epoch_s) + TIME_TOLERANCE_S) // 3600) + 1) < PAST_HOURS:
        raise UserFileError(f"{path} has too few hours, only {count}: {requirement}.")
    if len(gaps := epoch_s[~_match_hours(rows.epoch_s, epoch_s).any(axis=0)]):
        raise UserFileError(f"{path} has a gap at {', '.join(map(_format_epoch_s, gaps))}: {requirement}.")
    return epoch_s


def _match_hours(row_epoch_s: Floats, epoch_s: Floats) -> np.ndarray:
    """Return a (row, hour) mask of the rows nearest to each hour and within `TIME_TOLERANCE_S`."""
    error_s = np.abs(row_epoch_s[:, None] - epoch_s + 0.25)  # a tie goes to the earlier row
    is_match: np.ndarray = (error_s == error_s.min(axis=0)) & (error_s <= TIME_TOLERANCE_S + 0.25)
    return is_match


def _read_table(path: Path, variables: Collection[str]) -> ProfileRows:
    """Read a table with one row per time and level. Variables other than u and v use ERA5's short names."""
    extra = {name: build_aliases(name) for name in variables if name not in ("u", "v")}
    layout = replace(PROFILE, columns={**PROFILE.columns, **extra}, required=(*PROFILE.required, *extra))
    table = read_table(path, [layout])
    if (column := "level" if "level" in table else "height") not in table:
        raise table.build_column_error("a column level_hpa, level_pa, height_m or height_ft")
    uv_ms, wind_faults = extract_winds(table, "u", "v", MAX_SPEED_MS)
    # 1,000 would be read as 1. Beside a level such as 975.000, three digits are decimals.
    cells = dict(zip(table.get_cells(column), table.line_numbers, strict=True))
    ambiguous = [cell for cell in cells if re.fullmatch(r"[1-9]\d?[.,]\d{3}", cell)]
    if ambiguous and not any(re.fullmatch(r"\d{3,}[.,]\d{3}", cell) for cell in cells):
        location = f"{path}, line {cells[ambiguous[0]]}: the level {ambiguous[0]!r}"
        raise UserFileError(f"{location} may have a thousands separator; write 1000.")
    epoch_s, level = table.parse_epoch_s(), table.parse_numbers(column)
    minimum, maximum = (1, MAX_PRESSURE_HPA) if column == "level" else (0, MAX_HEIGHT_M)
    faults = {"time": np.isnan(epoch_s), column: ~((level >= minimum) & (level <= maximum))}
    faults |= {name: np.isinf(table.parse_numbers(name)) for name in wind_faults}
    rows = table.select_valid_rows(faults)
    fields = {"u": uv_ms[rows, 0], "v": uv_ms[rows, 1]}
    fields |= {name: table.parse_numbers(name)[rows] for name in extra}
    positions = table.parse_positions()
    position = next(map(tuple, positions[(np.abs(positions) <= (90, 360)).all(axis=1)][-1:].tolist()), None)
    height_m = level[rows] if column == "height" else None
    level_hpa = level[rows] if height_m is None else compute_standard_pressure_hpa(height_m).round(2)
    return ProfileRows(epoch_s[rows], level_hpa, height_m, fields, position)


def _read_era5(path: Path, variables: Collection[str], position: Position | None) -> ProfileRows:
    """Read the profile at the ERA5 grid point nearest to `position`, or to the centre of the area."""
    era5 = read_era5([path], variables)
    if era5.level_hpa is None:
        raise UserFileError(f"{path} has no pressure levels.")
    latitude, longitude = position or (era5.latitude.mean(), era5.longitude.mean())
    north, east = np.abs(era5.latitude - latitude), np.abs(compute_angle_diff(era5.longitude, longitude))
    if position and max(north.min(), east.min()) > MAX_DISTANCE_DEG:
        raise UserFileError(f"{path} has no point near {latitude:.2f}, {longitude:.2f}.")
    row, column = north.argmin(), east.argmin()
    epoch_s, level_hpa = np.meshgrid(3600.0 * era5.epoch_h, era5.level_hpa, indexing="ij")
    fields = {name: values[..., row, column].ravel() for name, values in era5.fields.items()}
    point = float(era5.latitude[row]), float(era5.longitude[column])
    return ProfileRows(epoch_s.ravel(), level_hpa.ravel(), None, fields, point)


def _format_epoch_s(epoch_s: float) -> str:
    return format_time(datetime.fromtimestamp(epoch_s, UTC))
