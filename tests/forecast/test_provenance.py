from dataclasses import replace

import numpy as np
import pytest

from tests.forecast.factories import LPMA, START, make_gfs_cycles, make_reports
from windvane.domain.times import DAY, HOUR
from windvane.forecast.pipeline import ForecastInputs, issue_forecasts
from windvane.inference.registry import load_shipped_models

DAYS = 33
NOW = START + 32 * DAY + 3 * HOUR
REPORTS = make_reports(DAYS)
HOUR_OF_DAY = REPORTS.epoch_s % 86_400 / 3600
AGE_DAYS = (NOW.timestamp() - REPORTS.epoch_s) / 86_400
IS_DAYTIME = (HOUR_OF_DAY >= 6) & (HOUR_OF_DAY <= 21)


def issue_forecast(series):
    gfs = make_gfs_cycles(1, start=NOW - 27 * HOUR)
    return issue_forecasts(load_shipped_models(), [ForecastInputs(LPMA, gfs, series)], NOW)[0]


@pytest.mark.parametrize(
    "mask",
    [
        pytest.param(AGE_DAYS > 99, id="no report ever"),
        pytest.param(AGE_DAYS > 31, id="day 31 of silence"),
        pytest.param(IS_DAYTIME & (AGE_DAYS < 2.5), id="out at the same hours as yesterday"),
        pytest.param(IS_DAYTIME | (AGE_DAYS > 10), id="out for ten nights"),
        pytest.param(IS_DAYTIME & (AGE_DAYS < 13), id="less than two weeks of record"),
        pytest.param(np.arange(len(REPORTS)) % 50 == 0, id="one report a day, at any hour"),
    ],
)
def test_outages_keep_all_reporting_hours(mask):
    assert issue_forecast(REPORTS[mask]).reporting_hours == set(range(24))


@pytest.mark.parametrize("days", [15, 30])
def test_regular_night_closure_removes_reporting_hours(days):
    assert issue_forecast(REPORTS[IS_DAYTIME & (days > AGE_DAYS)]).reporting_hours == set(range(6, 22))


@pytest.mark.parametrize(("variable_h", "persists"), [(2, True), (4, False), (72, False)])
def test_direction_persists_for_three_hours(variable_h, persists):
    forecast = issue_forecast(
        replace(REPORTS, direction_deg_true=np.where(variable_h > 24 * AGE_DAYS, np.nan, 70))
    )
    assert forecast.persistence_speed_ms is not None
    assert forecast.persistence_direction_deg_true == (70 if persists else None)
