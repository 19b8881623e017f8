import numpy as np
import pytest

from windvane.domain.records import ReportSeries
from windvane.domain.wind import MS_PER_KT, to_whole_knots
from windvane.forecast.quality_control import filter_reports


def filter_speeds_kt(speeds_kt, direction=lambda n: 10 + n % 3 * 10):
    series = ReportSeries.from_rows(
        (1800 * n, kt * MS_PER_KT, direction(n), None) for n, kt in enumerate(speeds_kt)
    )
    return to_whole_knots(filter_reports(series).speed_ms).tolist()


@pytest.mark.parametrize(
    ("speeds_kt", "expected_kt"),
    [
        ([12, 112, 12], [12, 12]),
        ([112, 12], [12]),
        ([10, 45, 48], [10, 48]),
        ([40, 60, 85, 105], [40, 60, 85, 105]),
    ],
    ids=[
        "a typing error",
        "a typing error with nothing before it",
        "a squall, once confirmed",
        "a hurricane",
    ],
)
def test_unconfirmed_jump_is_dropped(speeds_kt, expected_kt):
    assert filter_speeds_kt(speeds_kt) == expected_kt


def test_stuck_anemometer_is_dropped_sooner_than_calm():
    assert len(filter_speeds_kt([14] * 60, lambda _: 240)) == 12
    assert len(filter_speeds_kt([0] * 60, lambda _: None)) == 48
    assert len(filter_speeds_kt([14] * 60)) == 60


def test_mistyped_gust_is_dropped_and_its_mean_retained():
    filtered = filter_reports(ReportSeries.from_rows([(0, 6, 240, 12), (1800, 6, 250, 110)]))
    assert np.array_equal(filtered.gust_ms, [12, np.nan], equal_nan=True)


def test_squall_with_gust_is_accepted_and_extreme_gust_needs_confirmation():
    rows = [(0, 2, 240, None), (600, 17, 360, 23), (1200, 6, 350, 37), (1800, 6, 340, 36)]
    assert len(filter_reports(ReportSeries.from_rows(rows))) == 4
    filtered = filter_reports(ReportSeries.from_rows([rows[0], *rows[2:]]))
    assert np.array_equal(filtered.gust_ms, [np.nan, np.nan, 36], equal_nan=True)
