"""Cases from ERA5 on pressure levels: five hours at one point, and the hour after them."""

from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from windvane.domain.errors import UserFileError
from windvane.domain.records import Floats
from windvane.domain.times import from_epoch_h
from windvane.domain.wind import compute_direction, compute_speed, compute_vector
from windvane.inference.profile import PAST_HOURS, WIND, Profiles
from windvane.readers.era5 import Era5
from windvane_training.datasets.site import find_rows_in_period

PAPER_LEVELS_HPA = (1000, 975, 950, 925, 900, 875)
PAPER_VARIABLES = {
    "d": "divergence",
    "cc": "fraction_of_cloud_cover",
    "z": "geopotential",
    "o3": "ozone_mass_mixing_ratio",
    "pv": "potential_vorticity",
    "r": "relative_humidity",
    "vo": "vorticity",
    "ciwc": "specific_cloud_ice_water_content",
    "clwc": "specific_cloud_liquid_water_content",
    "q": "specific_humidity",
    "crwc": "specific_rain_water_content",
    "cswc": "specific_snow_water_content",
    "t": "temperature",
    "w": "vertical_velocity",
}
"""The CDS's name for each short name."""


def build_profile_cases(era5: Era5, levels_hpa: Collection[float], max_points: int | None = None) -> Profiles:
    """Build the cases with no gap or missing value, oldest first, at up to `max_points` spaced points."""
    if era5.level_hpa is None or not set(WIND) <= era5.fields.keys():
        raise UserFileError("The files have no u and v on pressure levels.")
    if missing := [f"{level:g}" for level in levels_hpa if level not in era5.level_hpa]:
        available = ", ".join(f"{level:g}" for level in era5.level_hpa)
        raise UserFileError(f"The files have no level at {', '.join(missing)} hPa, only at {available}.")
    levels = np.flatnonzero(np.isin(era5.level_hpa, list(levels_hpa)))
    count = len(era5.latitude) * len(era5.longitude)
    points = np.linspace(0, count - 1, min(count, max_points or count)).round().astype(int)
    starts = np.flatnonzero(era5.epoch_h[PAST_HOURS:] - era5.epoch_h[:-PAST_HOURS] == PAST_HOURS)
    hours = np.repeat(starts, len(points))[:, None] + np.arange(PAST_HOURS + 1)
    row, column = np.divmod(np.tile(points, len(starts)), len(era5.longitude))
    indices = hours[..., None], levels, row[:, None, None], column[:, None, None]
    cases = Profiles(
        era5.epoch_h[hours].astype(float),
        era5.level_hpa[levels],
        era5.latitude[row],
        era5.longitude[column],
        {name: era5.fields[name][indices] for name in (*WIND, *PAPER_VARIABLES) if name in era5.fields},
    )
    return cases[np.all([np.isfinite(values).all(axis=(1, 2)) for values in cases.fields.values()], axis=0)]


def get_truth(cases: Profiles) -> Floats:
    """Return the wind in the target hour, as (case, level, component)."""
    return cases.uv_ms[:, PAST_HOURS]


def get_persistence(cases: Profiles) -> Floats:
    """Return the persistence forecast: the wind of the last past hour, as (case, level, component)."""
    return cases.uv_ms[:, PAST_HOURS - 1]


def compute_mae_ms(forecast_uv_ms: Floats, cases: Profiles) -> float:
    """Return the mean absolute error of u and v against the target hour of `cases`."""
    return float(np.abs(forecast_uv_ms - get_truth(cases)).mean())


def select_period(cases: Profiles, start: datetime | None, end: datetime | None) -> Profiles:
    return cases[find_rows_in_period(cases.epoch_h, start, end)]


def select_years(cases: Profiles, first: int, last: int) -> Profiles:
    return select_period(cases, datetime(first, 1, 1, tzinfo=UTC), datetime(last + 1, 1, 1, tzinfo=UTC))


def build_hourly_series(cases: Profiles, gap_h: int = 2) -> Floats:
    """Concatenate the points' winds as (hour, level, component), with `gap_h` NaNs at every break."""
    ordered = cases[np.lexsort((cases.epoch_h[:, 0], cases.latitude, cases.longitude))]
    steps = np.diff([ordered.epoch_h[:, 0], ordered.latitude, ordered.longitude]).T
    breaks = 1 + np.flatnonzero((steps != (1, 0, 0)).any(axis=1))
    return np.insert(get_persistence(ordered), np.repeat(breaks, gap_h), np.nan, axis=0)


def describe_cases(cases: Profiles) -> str:
    """Return a phrase with the location, levels and dates of `cases`."""
    count = len(set(zip(cases.latitude, cases.longitude, strict=True)))
    first, last = from_epoch_h(cases.epoch_h.min()), from_epoch_h(cases.epoch_h.max())
    location = f"{count} points around {cases.latitude.mean():.2f}, {cases.longitude.mean():.2f}"
    levels = f"{cases.level_hpa[0]:g} to {cases.level_hpa[-1]:g} hPa"
    return f"ERA5 at {location}, from {levels}, between {first:%Y-%m-%d} and {last:%Y-%m-%d}"


def transform_cases(
    cases: Profiles, drift_ms: Floats, turn_deg: Floats, scale: Floats, mirrored: Floats, east_h: Floats
) -> Profiles:
    """Offset, rotate and scale the winds, negate v where `mirrored` is -1, and shift the solar time."""
    uv: Floats = cases.uv_ms + drift_ms[:, None, None]
    direction_deg = compute_direction(uv) + turn_deg[:, None, None]
    uv = compute_vector(compute_speed(uv) * scale[:, None, None], direction_deg)
    fields = {"u": uv[..., 0], "v": uv[..., 1] * mirrored[:, None, None]}
    return replace(cases, fields=fields, longitude=cases.longitude + 15 * east_h)
