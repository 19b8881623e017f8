"""Simulates trade winds with passing waves. A given position and time always give the same wind."""

import random
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from windvane.domain.airports import Airport
from windvane.domain.records import Floats, GridWinds, Integers
from windvane.domain.times import EPOCH, HOUR, to_epoch_h
from windvane.domain.weather_models import GFS, Cell, WeatherModel
from windvane.domain.wind import compute_direction, compute_speed, compute_vector, round_direction, to_knots

TRADE_WIND_MS = compute_vector(4.6, 15)
# Period in hours, amplitude of u and of v in m/s.
WAVES = np.array([(197, 2.2, 2.4), (83, 1.8, 1.9), (29, 0.9, 1.5)])
# A model's error at 24 h. It grows with the square root of the lead.
GFS_ERROR_MS, OTHER_ERROR_MS = 1.0, 0.8
# Latitude, longitude and a wind that stays there, so that the demo shows every risk whenever it starts.
STANDING_WINDS = np.array(
    [
        (51.84, -8.49, *compute_vector(26.0, 230)),  # a gale at Cork
        (41.24, -8.68, *compute_vector(9.4, 270)),  # a fresh wind across the runway at Porto
        (52.31, 4.76, *compute_vector(6.0, 220)),  # Amsterdam
        (38.77, -9.13, *compute_vector(3.5, 10)),  # Lisbon
    ]
)
STANDING_WITHIN_DEG = 0.5
# The fraction of the waves' amplitude that remains in a standing wind.
STANDING_WAVE_FRACTION = 0.15


class ReportedWind(NamedTuple):
    direction_deg_true: int | None
    """None when the wind is variable, and 0 when it is calm."""
    speed_kt: int
    gust_kt: int | None

    def __str__(self) -> str:
        direction = "VRB" if self.direction_deg_true is None else f"{self.direction_deg_true:03d}"
        return f"{direction}{self.speed_kt:02d}{f'G{self.gust_kt:02d}' if self.gust_kt else ''}KT"


def simulate_model_wind_ms(
    name: str, latitude: ArrayLike, longitude: ArrayLike, cycle: datetime, lead: int
) -> Floats:
    """Return the 10 m wind of the model `name` as (..., component). Each cycle has an independent error."""
    cycle_h = to_epoch_h(cycle)
    size_ms, seed = (GFS_ERROR_MS, cycle_h) if name == GFS.name else (OTHER_ERROR_MS, f"{name} {cycle_h}")
    error_ms = _simulate_error_ms(size_ms, seed, longitude, lead)
    return _simulate_true_wind_ms(latitude, longitude, cycle_h + lead) + error_ms


simulate_gfs_wind_ms = partial(simulate_model_wind_ms, GFS.name)


def simulate_steps(
    model: WeatherModel, cycle: datetime, leads_h: Sequence[int], cells: Mapping[str, Cell]
) -> dict[str, GridWinds]:
    """Return the simulated 10 m winds of one cycle at each airport's grid cell, by ICAO code."""
    latitudes, longitudes = np.moveaxis(np.array([cell.points for cell in cells.values()]), -1, 0)
    by_lead = [simulate_model_wind_ms(model.name, latitudes, longitudes, cycle, lead) for lead in leads_h]
    cycle_epoch_h = np.full(len(leads_h), to_epoch_h(cycle))
    return {
        icao: GridWinds(cycle_epoch_h, cycle_epoch_h + leads_h, uv_ms)
        for icao, uv_ms in zip(cells, np.stack(by_lead, axis=1), strict=True)
    }


def simulate_point_winds_ms(
    name: str, latitude: float, longitude: float, cycle_h: int, valid_h: Integers
) -> Floats:
    """Return a point model's (hour, component) wind. Hours before `cycle_h` have a short lead's error."""
    leads_h = np.maximum(valid_h - cycle_h, valid_h % 3)
    error_ms = _simulate_error_ms(OTHER_ERROR_MS, f"{name} {cycle_h}", longitude, leads_h)
    return _simulate_true_wind_ms(latitude, longitude, valid_h[:, None]) + error_ms


def compute_standard_height_m(level_hpa: int) -> float:
    return float(44_331 * (1 - (level_hpa / 1013.25) ** 0.190263))


def simulate_wind_aloft_ms(wind_10m_ms: Floats, level_hpa: int) -> Floats:
    """Return the wind at `level_hpa`, which strengthens and veers with height."""
    fraction = np.tanh(compute_standard_height_m(level_hpa) / 600)
    return compute_vector(
        compute_speed(wind_10m_ms) * (1 + 0.7 * fraction), compute_direction(wind_10m_ms) + 30 * fraction
    )


def simulate_reported_wind(airport: Airport, time: datetime) -> ReportedWind:
    """Return the reported wind: turned by the site, sped up from some directions, plus a daytime breeze."""
    site_random, noise = random.Random(airport.icao), random.Random(f"{airport.icao} {time.timestamp()}")
    epoch_h = (time - EPOCH) / HOUR
    open_ms = _simulate_true_wind_ms(airport.latitude, airport.longitude, epoch_h)
    exposure = site_random.uniform(0.85, 1.0) + 0.15 * np.cos(
        np.radians(compute_direction(open_ms) - site_random.uniform(0, 60))
    )
    daylight = max(0, np.sin(np.radians(15 * (epoch_h % 24 - 8) + airport.longitude)))
    wind_ms = (
        compute_vector(
            compute_speed(open_ms) * exposure, compute_direction(open_ms) + site_random.uniform(-25, 25)
        )
        + compute_vector(1.5 * daylight, site_random.uniform(0, 360))
        + np.array([noise.gauss(0, 0.75), noise.gauss(0, 0.75)])
    )
    speed_kt = round(float(to_knots(compute_speed(wind_ms))))
    if speed_kt < 3:
        return ReportedWind(None if speed_kt else 0, speed_kt, None)
    peak_kt = round(speed_kt * noise.gauss(1.5, 0.18))
    direction_deg = int(round_direction(compute_direction(wind_ms)))
    return ReportedWind(direction_deg, speed_kt, peak_kt if peak_kt >= speed_kt + 10 else None)


def _simulate_error_ms(
    at_24_h_ms: float, seed: int | str, longitude: ArrayLike, lead: int | Integers
) -> Floats:
    """Return a seeded forecast error vector that grows with the square root of `lead`."""
    phase = random.Random(seed).uniform(0, 360)
    return compute_vector(at_24_h_ms * np.sqrt(lead / 24), phase + 9 * lead + 20 * np.asarray(longitude))


def _simulate_true_wind_ms(latitude: ArrayLike, longitude: ArrayLike, epoch_h: float | Integers) -> Floats:
    """Return the error-free wind as (..., component): travelling waves on a trade or a standing wind."""
    latitude, longitude = np.asarray(latitude)[..., None], np.asarray(longitude)[..., None]
    period_h, east_ms, north_ms = WAVES.T
    phase = 2 * np.pi * (epoch_h - 3 * longitude + 2 * latitude) / period_h
    waves_ms = np.stack([np.sin(1.3 * phase) @ east_ms, np.cos(phase) @ north_ms], axis=-1)
    away_deg = np.hypot(latitude - STANDING_WINDS[:, 0], longitude - STANDING_WINDS[:, 1])
    weights = np.maximum(0, np.minimum(1, 2 - away_deg / STANDING_WITHIN_DEG))
    standing = weights.sum(axis=-1, keepdims=True)
    wind_ms: Floats = (
        (1 - standing) * (TRADE_WIND_MS + waves_ms)
        + weights @ STANDING_WINDS[:, 2:]
        + standing * STANDING_WAVE_FRACTION * waves_ms
    )
    return wind_ms
