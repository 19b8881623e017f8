"""Solar time, the season and the height of the sun."""

import math

import numpy as np

from windvane.domain.records import Floats

HOURS_IN_YEAR = 8765.82
AXIAL_TILT_RAD = math.radians(23.44)
SOLSTICE_H = -240  # the December solstice is ten days before the start of the year


def compute_solar_angle(epoch_h: Floats, longitude: float) -> Floats:
    """Return the solar time of day in radians, 0 at noon."""
    hour_of_day = epoch_h - 24 * np.floor(epoch_h / 24)  # the % operator is several times slower
    angle: Floats = np.radians(hour_of_day * 15 + longitude - 180)
    return angle


def compute_season_angle(epoch_h: Floats) -> Floats:
    """Return the time of year in radians, 0 at the December solstice."""
    years = (epoch_h - SOLSTICE_H) / HOURS_IN_YEAR
    angle: Floats = 2 * np.pi * (years - np.floor(years))
    return angle


def compute_sun_height(epoch_h: Floats, latitude: float, longitude: float) -> Floats:
    """Return the sine of the sun's elevation, to a few degrees. It drives mixing and thermal breezes."""
    season, solar = (
        angle.astype(np.float32)
        for angle in (compute_season_angle(epoch_h), compute_solar_angle(epoch_h, longitude))
    )
    declination, latitude_rad = -AXIAL_TILT_RAD * np.cos(season), math.radians(latitude)
    diurnal_term = math.cos(latitude_rad) * np.cos(declination) * np.cos(solar)
    height: Floats = math.sin(latitude_rad) * np.sin(declination) + diurnal_term
    return height
