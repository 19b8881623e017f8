import numpy as np
import pytest

from windvane.domain.airport_directory import find_airport
from windvane.domain.records import GridWinds, ReportSeries
from windvane.features.gusts import ICAO_RULE, fit_gust_model
from windvane.features.timeline import build_timeline, compute_gale_factor
from windvane.features.timeline_stack import TimelineStack


def test_past_storm_does_not_shrink_the_gust_rule():
    day_h, airport = 24 * 20_000, find_airport("EHAM")
    hours = np.arange(day_h - 240, day_h)
    speed_ms = np.where(hours < day_h - 200, 22.0, 5.0)
    series = GridWinds(
        hours * 0, hours, np.broadcast_to(speed_ms[:, None, None] * [0, -1], (len(hours), 4, 2))
    )
    gust_ms = np.where(speed_ms > 20, speed_ms + 5.2, np.nan)
    timeline = build_timeline(
        airport, day_h, series, ReportSeries(hours * 3600, speed_ms, hours * 0 + 360.0, gust_ms)
    )
    assert compute_gale_factor(timeline.grid).max() > 1.5
    (rule,) = fit_gust_model(TimelineStack([timeline], is_capped=True)).rules
    assert rule.excess_ms == pytest.approx(ICAO_RULE.excess_ms)
