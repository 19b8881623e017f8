"""Wind units, and conversions between vectors and speed and direction. Angles are in degrees."""

import numpy as np
from numpy.typing import ArrayLike

from windvane.domain.records import Floats

MS_PER_KT = 1852 / 3600
MS_PER_UNIT = {"kt": MS_PER_KT, "ms": 1.0, "kmh": 1 / 3.6, "mph": 0.44704}
METRES_PER_FT = 0.3048


def to_knots(speed_ms: ArrayLike) -> Floats:
    speed_kt: Floats = np.asarray(speed_ms, dtype=float) / MS_PER_KT
    return speed_kt


def to_whole_knots(speed_ms: ArrayLike) -> Floats:
    """Convert to knots and round halves up, as a METAR does."""
    speed_kt: Floats = np.floor(to_knots(speed_ms) + 0.5)
    return speed_kt


def compute_speed(uv: Floats) -> Floats:
    """Return the magnitude of `uv`, whose last axis is the eastward and the northward component."""
    speed: Floats = np.hypot(uv[..., 0], uv[..., 1])
    return speed


def compute_direction(uv: Floats) -> Floats:
    """Return the direction that the wind comes from, clockwise from north: atan2(-u, -v)."""
    direction: Floats = np.degrees(np.arctan2(-uv[..., 0], -uv[..., 1])) % 360
    return direction


def compute_vector(speed: ArrayLike, direction_deg: ArrayLike) -> Floats:
    """Return the eastward and northward components, on the last axis, of a wind from `direction_deg`."""
    angle = np.radians(direction_deg)
    return -np.stack([np.multiply(speed, np.sin(angle)), np.multiply(speed, np.cos(angle))], axis=-1)


def compute_angle_diff(from_deg: ArrayLike, to_deg: ArrayLike) -> Floats:
    """Return `to_deg - from_deg`, wrapped to -180..180. Clockwise (veering) is positive."""
    turn_deg: Floats = (np.asarray(to_deg, dtype=float) - np.asarray(from_deg) + 180) % 360 - 180
    return turn_deg


def round_direction(direction_deg: ArrayLike) -> Floats:
    """Round to the nearest 10° in 10..360, with halves up, as ICAO codes a direction."""
    tens = np.floor(np.asarray(direction_deg, dtype=float) / 10 + 0.5)
    coded_deg: Floats = ((tens - 1) % 36 + 1) * 10
    return coded_deg
