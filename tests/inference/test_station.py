"""The shipped station model in gales and at gusty airports. Simulated weather measures no skill."""

from dataclasses import replace

import numpy as np
import pytest

from tests.aviation.test_exceedance import make_uniform_ceilings
from tests.forecast.factories import LPMA, START, make_gfs_cycles, make_reports
from windvane.aviation.exceedance import Exceedance
from windvane.domain import weather_models
from windvane.domain.records import MEDIAN, VARIABLE, ReportSeries
from windvane.domain.times import DAY, HOUR, to_epoch_h
from windvane.domain.wind import MS_PER_KT, compute_angle_diff, compute_vector, to_whole_knots
from windvane.features.feature_set import FeatureSet
from windvane.features.gusts import fit_gust_model
from windvane.features.timeline import build_timeline
from windvane.features.timeline_stack import TimelineStack
from windvane.forecast.calibration import NO_CORRECTION
from windvane.forecast.climatology import update_climatology
from windvane.forecast.hourly_series import build_hourly_series, merge_cycles
from windvane.forecast.pipeline import (
    ForecastInputs,
    InputBatch,
    calibrate_batches,
    issue_forecasts,
    predict_batches,
)
from windvane.inference import station_inputs as inputs
from windvane.inference.bundle import Tensor
from windvane.inference.registry import load_shipped_models
from windvane.inference.stft import interpolate_hourly_winds

NOW = START + 11 * DAY + 10 * HOUR
NOW_H = to_epoch_h(NOW)
GFS = make_gfs_cycles(12)[make_gfs_cycles(12).cycle_epoch_h <= NOW_H - 4]
REPORTS = make_reports(12)[make_reports(12).epoch_s <= NOW.timestamp()]


def issue_many(*cases):
    return issue_forecasts(load_shipped_models(), [ForecastInputs(*item) for item in cases], NOW)


def add_gusts(series, share, min_excess_kt):
    """Return `series` with peaks about `share` above the mean, coded from `min_excess_kt`."""
    excess_ms = series.speed_ms * share * np.random.default_rng(0).lognormal(0, 0.25, len(series))
    gust_ms = to_whole_knots(series.speed_ms + excess_ms) * MS_PER_KT
    return replace(series, gust_ms=np.where(excess_ms >= (min_excess_kt - 0.5) * MS_PER_KT, gust_ms, np.nan))


def make_timeline(airport, series, grid=GFS, climatology=None):
    return build_timeline(
        airport, NOW_H - 10, merge_cycles(interpolate_hourly_winds(grid)), series, climatology
    )


def fit_gust_rule(icao, series):
    stack = TimelineStack([make_timeline(replace(LPMA, icao=icao), series)], is_capped=False)
    return fit_gust_model(stack).rules[0]


@pytest.mark.parametrize("series", [REPORTS, REPORTS[:0]])
@pytest.mark.parametrize("direction_deg", [20, 110, 200])
@pytest.mark.parametrize("since_h", [0, 7])
def test_stronger_gale_never_lowers_speed_or_probability(series, direction_deg, since_h):
    def make_gale(speed_kt):
        ahead = (GFS.valid_epoch_h > NOW_H - since_h)[:, None, None]
        return replace(
            GFS, uv_ms=np.where(ahead, compute_vector(speed_kt * MS_PER_KT, direction_deg), GFS.uv_ms)
        )

    forecasts = issue_many(*((LPMA, make_gale(speed_kt), series) for speed_kt in range(35, 130, 10)))
    for get_value in (
        lambda d: d.speed_ms[:, MEDIAN],
        lambda d: d.gust_p90_ms,
        *(
            lambda d, kt=kt: Exceedance(d).compute_probability(make_uniform_ceilings(kt, kt))
            for kt in (15, 25, 50, 90)
        ),
    ):
        assert np.diff([get_value(f.distribution) for f in forecasts], axis=0).min() > -5e-4
    # Hours of light reports under the model's gale count against it, so then only storm force is required.
    min_speed_kt = 48 if since_h and len(series) else 60
    assert forecasts[-1].distribution.speed_ms[12, MEDIAN] > min_speed_kt * MS_PER_KT
    assert forecasts[-1].is_beyond_training[3:].all()
    assert not issue_many((LPMA, GFS, series))[0].is_beyond_training.any()


@pytest.mark.parametrize(
    ("icao", "min_excess_kt", "expected_kt"),
    [("LPMA", None, 10), ("KJFK", None, 5), ("CYVR", None, 5), ("LPMA", 4, 4), ("KJFK", 10, 10)],
)
def test_gust_rule_defaults_to_region_and_follows_reports(icao, min_excess_kt, expected_kt):
    series = add_gusts(REPORTS, 0.7, min_excess_kt) if min_excess_kt else ReportSeries.from_rows([])
    assert fit_gust_rule(icao, series).excess_ms / MS_PER_KT == pytest.approx(expected_kt - 0.5, abs=0.6)


def test_single_small_gust_does_not_change_rule():
    series = add_gusts(REPORTS, 0.7, 10)
    series.gust_ms[5] = series.speed_ms[5] + 3 * MS_PER_KT
    assert fit_gust_rule("LPMA", series).excess_ms > 9 * MS_PER_KT


def test_gusts_follow_airport_history_and_are_consistent_within_row():
    histories = add_gusts(REPORTS, 0.4, 10), add_gusts(REPORTS, 0.4, 3), add_gusts(REPORTS, 1.1, 10)
    typical, small, gusty = (
        f.distribution for f in issue_many(*((LPMA, GFS, series) for series in histories))
    )
    assert min(small.p_gust.mean(), gusty.p_gust.mean()) > max(0.4, 3 * typical.p_gust.mean())
    assert small.coded_excess_ms.mean() < 7 * MS_PER_KT < 10 * MS_PER_KT < gusty.coded_excess_ms.mean()
    for d in typical, small, gusty:
        excess_kt = (d.gust_ms - d.speed_ms[:, MEDIAN]) / MS_PER_KT
        assert np.where(d.p_gust >= 0.5, excess_kt > 0.99, excess_kt == 0).all()


def test_directional_gustiness_is_learned_without_grid_wind():
    rng, count = np.random.default_rng(0), 900
    direction_deg = 10.0 * rng.integers(1, 37, count)
    epoch_s = int(START.timestamp()) - 1800 * np.arange(count, 0, -1)
    earlier = ReportSeries(epoch_s, rng.integers(10, 18, count) * MS_PER_KT, direction_deg, direction_deg)
    earlier = add_gusts(earlier, np.where(np.abs(compute_angle_diff(direction_deg, 90)) < 50, 1, 0.35), 10)
    later = add_gusts(REPORTS, 0.35, 10)
    series = ReportSeries(
        *(np.append(getattr(earlier, n), getattr(later, n)) for n in ReportSeries.__slots__)
    )
    p_gust = issue_many((LPMA, GFS, series))[0].distribution.p_gust_by_direction[:, :VARIABLE].mean(axis=0)
    assert p_gust[8] > 3 * p_gust[26]


@pytest.mark.parametrize("issue_count", [1, 3])
def test_features_do_not_depend_on_other_timelines_in_stack(issue_count):
    hours = merge_cycles(interpolate_hourly_winds(GFS))
    climatology = update_climatology(None, LPMA, NOW_H - 10 + 40 * 24, hours, REPORTS)
    climatology = replace(climatology, until_epoch_h=NOW_H - 10 - 35 * 24)
    timelines = [
        make_timeline(LPMA, add_gusts(REPORTS, 1.1, 10), climatology=climatology),
        make_timeline(LPMA, REPORTS[:0]),
        make_timeline(replace(LPMA, icao="KJFK", longitude=-74), add_gusts(REPORTS[::3], 0.5, 4)),
        make_timeline(LPMA, REPORTS[-100:], replace(GFS, uv_ms=GFS.uv_ms * 4)),
    ]
    tensors, issued_s = inputs.describe_capped_tensors(), (NOW_H + np.arange(issue_count)) * 3600 + 600
    valid_h = inputs.get_valid_hours(issued_s)
    now, targets = timelines[0].get_position(issued_s), timelines[0].get_slot(valid_h * 3600)
    stacked = inputs.build_stacked_inputs(tensors, timelines, now, targets)
    single = [inputs.build_station_inputs(tensors, timeline, issued_s, valid_h) for timeline in timelines]
    for name, values in stacked.items():
        assert np.isfinite(values).all()
        np.testing.assert_array_equal(values, np.concatenate([item[name] for item in single]))


def test_only_groups_named_by_card_are_computed(monkeypatch):
    timeline, issued_s = (
        make_timeline(LPMA, REPORTS),
        np.array([NOW_H * 3600]),
    )
    tensor = Tensor(name="speeds", shape=(2,), columns=("smooth_grid", "grid"), unit="m/s")
    assert not inputs.find_unknown_features([tensor])
    for group in inputs.FEATURE_GROUPS.keys() - {"weather"}:
        monkeypatch.delitem(inputs.FEATURE_GROUPS, group)
    tensors = inputs.build_station_inputs((tensor,), timeline, issued_s, np.array([[NOW_H + 2]]))
    assert tensors.keys() == {"speeds"}
    assert tensors["speeds"][0, 1] == abs(timeline.grid[timeline.get_slot(issued_s + 7200)])
    assert inputs.find_unknown_features([tensor.model_copy(update={"columns": ("later",)})]) == [
        "speeds/later"
    ]


def test_new_feature_group_extends_new_cards_and_leaves_shipped_model_unchanged(monkeypatch, request):
    def clear_caches():
        inputs._map_features_to_groups.cache_clear()
        inputs._plan_groups.cache_clear()

    expected = issue_many((LPMA, GFS, REPORTS))[0].distribution
    request.addfinalizer(clear_caches)
    monkeypatch.setitem(inputs.FEATURE_GROUPS, "new", lambda c: FeatureSet(scalars={"slot": c.targets}))
    clear_caches()
    tensors = inputs.describe_capped_tensors()
    assert (tensors[0].name, tensors[0].columns[-1]) == ("capped_facts", "slot")
    timeline = make_timeline(LPMA, REPORTS)
    values = inputs.build_station_inputs(tensors, timeline, np.array([NOW_H * 3600]), np.array([[NOW_H + 2]]))
    assert values["capped_facts"][0, -1] == timeline.get_slot((NOW_H + 2) * 3600)
    np.testing.assert_equal(issue_many((LPMA, GFS, REPORTS))[0].distribution.speed_ms, expected.speed_ms)


def test_raw_output_has_no_quoted_gusts_until_calibrated():
    models = load_shipped_models()
    ((series, _),) = build_hourly_series(models.stft, [GFS], weather_models.GFS)
    batch = InputBatch(LPMA, series, {}, add_gusts(REPORTS, 1.1, 10), NO_CORRECTION, np.array([NOW_H * 3600]))
    (raw,) = predict_batches(models, [batch], hours=6)
    assert not any(hasattr(raw.hours.distribution, name) for name in ("p_gust", "gust_ms", "gust_p90_ms"))
    distribution = calibrate_batches(models, [(raw, NO_CORRECTION, None)])[0].hours.distribution
    assert (distribution.gust_p90_ms > distribution.speed_ms[:, MEDIAN]).all()
