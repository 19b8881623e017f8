from datetime import timedelta

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis.strategies import floats

from windvane.domain.times import DAY, HOUR, floor_time, parse_time
from windvane.domain.weather_models import GFS, GRIB_MODELS, IFS, find_cell


@given(floats(-90, 90), floats(-180, 360))
@example(51.5, 0)
@example(51.47, -0.1)
@example(-16.7, 179.9)
@example(-16.7, 180)
@example(90, 0)
@example(-90, 0)
def test_cell_weights_reproduce_position(latitude, longitude):
    cell = find_cell(latitude, longitude)
    north, east = cell.interpolate(np.array(cell.points))
    assert (north, (east - longitude + 180) % 360) == pytest.approx((latitude, 180), abs=1e-9)
    assert min(cell.weights) >= 0
    assert (np.abs(cell.points) <= [90, 180]).all()
    assert np.subtract(cell.points, cell.points[0]).tolist() == [[0, 0], [0, 0.25], [-0.25, 0], [-0.25, 0.25]]


MIDNIGHT = parse_time("2026-03-04T00:00Z")
TIMES_OF_DAY = [MIDNIGHT + timedelta(minutes=minutes) for minutes in range(0, 24 * 60, 3)]


def list_arrived_cycles(model, now):
    return [cycle for cycle in model.list_due_cycles(now) if model.get_arrival_time(cycle) <= now]


@pytest.mark.parametrize(
    ("model", "now", "newest", "count"),
    [
        (GFS, "09:29", 0, 5),
        (GFS, "09:30", 6, 6),
        (IFS, "07:23", -6, 4),
        (IFS, "07:24", 0, 5),
        (IFS, "12:16", 0, 4),
        (IFS, "12:17", 6, 5),
    ],
)
def test_cycle_is_due_shortly_before_typical_arrival(model, now, newest, count):
    due = model.list_due_cycles(parse_time(f"2026-03-04T{now}"))
    assert due == [MIDNIGHT + (newest - 6 * age) * HOUR for age in range(count)]


@pytest.mark.parametrize("model", GRIB_MODELS, ids=lambda model: model.name)
def test_leads_cover_issued_hours_after_one_missed_cycle(model):
    first_hours = [
        (floor_time(now, HOUR) + HOUR - list_arrived_cycles(model, now)[0]) // HOUR for now in TIMES_OF_DAY
    ]
    last_hour = max(
        (floor_time(now, HOUR) + 2 * DAY + HOUR - list_arrived_cycles(model, now)[1]) // HOUR
        for now in TIMES_OF_DAY
    )
    assert model.leads_h[0] <= min(first_hours) < model.leads_h[1]
    assert model.leads_h[-2] < last_hour <= model.leads_h[-1]
    assert model.history_leads_h == model.leads_h[: len(model.history_leads_h)]
    assert model.history_leads_h[-2] < max(first_hours) <= model.history_leads_h[-1]
