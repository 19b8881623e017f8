import pytest

from tests.aviation.factories import NOW, make_forecast
from windvane.briefing.airport import brief_airport
from windvane.briefing.forecast_response import build_forecast_response
from windvane.briefing.operation import Operation
from windvane.briefing.state import AirportState
from windvane.briefing.status import RequestTime
from windvane.domain.airports import Airport, Limit
from windvane.domain.records import ReportSeries
from windvane.domain.times import HOUR
from windvane.domain.wind import MS_PER_KT

EASING = [(360, 30), (360, 20), (360, 10), (360, 10)]


def make_outlook(winds, hours_ago=(1, 0.5, 0), issued_at=NOW, now=None):
    """Return the outlook of a 25 kt limit that every report exceeds."""
    reports = ReportSeries.from_rows(
        ((issued_at - ago * HOUR).timestamp(), (30 + ago) * MS_PER_KT, 360, None) for ago in hours_ago
    )
    forecast, limits = (
        make_forecast(*winds, issued_at=issued_at, spread=0.1),
        (Limit(name="wind", max_wind_kt=25),),
    )
    state = AirportState(Airport("XXXX", "Made", 0, 0), limits, (), forecast, None, reports)
    briefing = brief_airport(state, RequestTime(now or issued_at), Operation())
    return build_forecast_response(briefing)["outlook"][0]


def test_over_since_stops_at_long_report_gap():
    outlook = make_outlook(EASING, hours_ago=(6, 2, 1, 0))
    assert (outlook["over_since"], outlook["over_since_at_least"]) == (NOW - 2 * HOUR, True)


def test_outlook_late_in_hour_uses_following_hour():
    assert make_outlook(EASING)["p_inside_within_1h"] < 0.4
    assert make_outlook(EASING, issued_at=NOW + 0.9 * HOUR)["p_inside_within_1h"] > 0.7


def test_outlook_of_older_forecast_starts_at_current_hour():
    late = make_outlook([(360, 30), *EASING], now=NOW + 1.1 * HOUR)
    assert late["p_inside_within_2h"] == make_outlook(EASING)["p_inside_within_2h"]


@pytest.mark.parametrize("hours", [1, 2])
def test_outlook_of_expiring_forecast_has_both_probabilities(hours):
    last = make_outlook(EASING[:hours])
    assert 0 < last["p_inside_within_1h"] < last["p_inside_within_2h"] < 1
    assert last["best_window"] is None
