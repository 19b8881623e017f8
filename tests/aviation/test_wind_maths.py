"""Wind vectors and runway components against MetPy, and magnetic variation."""

from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from metpy.calc import wind_components, wind_direction, wind_speed
from metpy.units import units

from windvane.aviation.runways import compute_component_factors, get_variation, to_magnetic
from windvane.domain.airport_directory import find_airport
from windvane.domain.airports import AirportDescription
from windvane.domain.wind import (
    compute_angle_diff,
    compute_direction,
    compute_speed,
    compute_vector,
    round_direction,
    to_knots,
)

DEGREES, SPEEDS = st.floats(0, 360), st.floats(0.01, 80)


def compute_metpy_vector(speed_ms, direction_deg):
    return wind_components(speed_ms * units("m/s"), direction_deg * units.deg)


@given(SPEEDS, DEGREES)
def test_vector_conversions_match_metpy(speed_ms, direction_deg):
    u, v = compute_metpy_vector(speed_ms, direction_deg)
    uv_ms = np.array([u.m, v.m])
    assert compute_vector(speed_ms, direction_deg) == pytest.approx(uv_ms, abs=1e-9)
    assert to_knots(compute_speed(uv_ms)) == pytest.approx(wind_speed(u, v).m_as("knot"))
    assert compute_angle_diff(compute_direction(uv_ms), wind_direction(u, v).m) == pytest.approx(0, abs=1e-6)


@given(SPEEDS, DEGREES, DEGREES)
def test_runway_components_match_metpy_projection(speed_ms, direction_deg, heading_deg):
    wind = np.array([part.m for part in compute_metpy_vector(speed_ms, direction_deg)])
    ahead, right = (
        np.array([part.m for part in compute_metpy_vector(1, (heading_deg + by) % 360)]) for by in (0, 90)
    )
    factors = compute_component_factors([direction_deg], [heading_deg])
    assert factors.head.item() * speed_ms == pytest.approx(wind @ ahead, abs=1e-6)
    assert (factors.cross * factors.side).item() * speed_ms == pytest.approx(wind @ right, abs=1e-6)


@given(st.floats(-720, 720))
def test_round_direction_gives_nearest_ten_from_10_to_360(direction_deg):
    assert round_direction(direction_deg) in range(10, 361, 10)
    assert abs(compute_angle_diff(direction_deg, round_direction(direction_deg))) <= 5 + 1e-9


def test_variation_uses_setting_or_else_model_in_any_year():
    def get_in_year(airport, year):
        return get_variation(airport, datetime(year, 1, 1, tzinfo=UTC))

    assert get_in_year(find_airport("LPMA"), 2027) == pytest.approx(-3.4, abs=0.15)
    assert [get_in_year(find_airport("NZWN"), year) for year in (2013, 2027, 2040)] == pytest.approx(
        [23.3] * 3, abs=0.6
    )
    assert get_in_year(find_airport("LPMA", AirportDescription(variation_deg=-6)), 2027) == -6
    assert to_magnetic([10, 210, 360], 23.3).tolist() == [350, 190, 340]
