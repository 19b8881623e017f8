import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.aviation.factories import make_distribution
from windvane.aviation.wind_coding import (
    QuotedWinds,
    encode_reported_wind,
    is_hit,
    list_significant_changes,
    round_to_tenths,
)
from windvane.domain.wind import MS_PER_KT, compute_angle_diff, compute_direction, compute_speed, to_knots


def make_hour_winds(*winds):
    return QuotedWinds.from_distribution(make_distribution(*winds)).split_by_hour()


@pytest.mark.parametrize(
    ("wind", "coded"),
    [
        ((359.6, 10), "36010KT"),
        ((4, 10), "36010KT"),
        ((345, 10), "35010KT"),
        ((200, 0.4), "00000KT"),
        ((200, 0.9), "00000KT"),
        ((200, 2.9), "VRB03KT"),
        ((200, 3), "20003KT"),
        ((None, 17, 31), "VRB17G31KT"),
        ((10, 14.5, 24), "01015G24KT"),
        ((10, 13.48), "01013KT"),
        ((30, 23.6, 33.47), "03024G33KT"),
        ((270, 105, 130), "270P99GP99KT"),
    ],
)
def test_wind_is_coded_as_in_metar(wind, coded):
    assert make_hour_winds(wind)[0].coded == coded


def test_southward_wind_is_coded_as_360():
    uv_ms = np.array([0, -5.0])
    assert make_hour_winds((compute_direction(uv_ms), to_knots(compute_speed(uv_ms))))[0].coded == "36010KT"


def test_gust_is_never_below_mean():
    assert make_hour_winds((240, 17, 12))[0].gust_kt == 17


def test_missing_wind_is_not_coded_as_calm():
    assert encode_reported_wind(None, None, None) is None
    assert [encode_reported_wind(kt * MS_PER_KT, None, None) for kt in (0, 1)] == ["00000KT", "VRB01KT"]


def test_hit_rule_wraps_around_north():
    assert (compute_angle_diff(350, 10), is_hit(350, 10), is_hit(340, 10)) == (20, True, False)


@pytest.mark.parametrize(
    ("before", "after", "reasons"),
    [
        ((330, 10), (30, 5), ["direction"]),
        ((330, 9.9), (30, 5), []),
        ((340, 20), (30, 20), []),
        ((None, 12), (180, 12), []),
        ((10, 6.1), (10, 16.1), ["speed"]),
        ((10, 16), (10, 6.1), []),
        ((10, 15, 17), (10, 15, 27), ["gusts"]),
        ((10, 14, 16), (10, 14, 26), []),
    ],
)
def test_significant_changes_follow_icao_thresholds(before, after, reasons):
    changes = list_significant_changes(*make_hour_winds(before, after))
    assert [reason.split()[0] for reason in changes] == reasons


@given(st.floats(-150, 150))
def test_round_to_tenths_preserves_whole_knot(speed_kt):
    quoted_kt = round_to_tenths(speed_kt)
    assert abs(quoted_kt - speed_kt) < 0.1
    assert int(abs(quoted_kt) + 0.5) == int(abs(speed_kt) + 0.5 + 1e-5)
