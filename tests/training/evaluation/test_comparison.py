from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.forecast.factories import LPMA, START, make_gfs_cycles, make_reports
from windvane.domain.times import DAY
from windvane.domain.weather_models import GFS, IFS
from windvane.forecast.hourly_series import merge_cycles
from windvane.inference.registry import load_shipped_models
from windvane.verification.hindcast import run_hindcast
from windvane_training.datasets.augmentation import imitate_second_model
from windvane_training.datasets.site import Site, list_report_days, split_holdout
from windvane_training.evaluation.comparison import IN_USE, NEW, Gain, compare_models, compare_on_reports
from windvane_training.evaluation.scoring import add_errors
from windvane_training.evaluation.site_report import format_verdict

HOURS = np.arange(60 * 24)


def draw_noise(seed):
    """Return noise that is constant within each day, like weather and forecast errors."""
    return np.random.default_rng(seed).normal(size=len(HOURS) // 24).repeat(24)


def make_forecast(signal):
    winds = {"speed_ms": 9 + 2 * signal, "direction_deg": 180 + 40 * signal}
    truth = {"true_speed_ms": 9 + 2 * draw_noise(0), "true_direction_deg": 180 + 40 * draw_noise(0)}
    return add_errors(pd.DataFrame({"valid_epoch_h": HOURS, **winds, **truth}))


@pytest.mark.parametrize(
    ("new", "in_use", "beats_in_use", "is_promoted"),
    [
        (draw_noise(0) + 0.3 * draw_noise(1), draw_noise(0) + 0.6 * draw_noise(2), True, True),
        (draw_noise(0) + 0.6 * draw_noise(1), draw_noise(0) + 0.3 * draw_noise(2), False, False),
        (draw_noise(0) + 0.57 * draw_noise(1), draw_noise(0) + 0.6 * draw_noise(1)[::-1], False, False),
        (draw_noise(0) + 0.599 * draw_noise(1), draw_noise(0) + 0.6 * draw_noise(1), False, False),
        (0.1 * draw_noise(1), draw_noise(2), True, False),
    ],
    ids=["better", "worse", "gain not significant", "gain below minimum", "no skill, less variance"],
)
def test_only_a_significant_gain_in_skill_is_promoted(new, in_use, beats_in_use, is_promoted):
    comparison = compare_models("reports", START, {NEW: make_forecast(new), IN_USE: make_forecast(in_use)})
    assert (comparison.over_in_use.is_significant, comparison.should_promote) == (beats_in_use, is_promoted)
    assert comparison.over_in_use.low <= comparison.over_in_use.mean <= comparison.over_in_use.high


def test_holdout_is_separated_from_training_by_a_gap():
    site = Site(LPMA, make_gfs_cycles(12), None, make_reports(12))
    split = split_holdout(site, list_report_days(site))
    last_s = max(split.training.reports.epoch_s.max(), 3600 * split.training.gfs.valid_epoch_h.max())
    assert split.holdout_start == START + 8 * DAY
    assert last_s < (split.holdout_start - DAY).timestamp()


@pytest.fixture(scope="module")
def site():
    return Site(LPMA, make_gfs_cycles(14, leads=GFS.history_leads_h), None, make_reports(14))


def test_bundle_with_the_same_winds_and_a_worse_risk_is_not_promoted(site, monkeypatch):
    monkeypatch.setattr(Gain, "is_significant", True)
    shipped = load_shipped_models()
    overconfident, card = replace(shipped), shipped.get_risk().card
    weights = (card.window_weights[0] + 4, *card.window_weights[1:])
    vars(overconfident)["fitted_risk"] = replace(
        shipped.get_risk(), card=card.model_copy(update={"window_weights": weights})
    )
    comparison = compare_on_reports(overconfident, shipped, site, START + 4 * DAY)
    assert comparison.further_gains["the wind with a second model"] == 0
    assert list(comparison.losses) == ["the risk", "the risk with a second model"]
    assert not comparison.should_promote
    assert "on the risk" in format_verdict(comparison)
    assert replace(comparison, further_gains={"the risk": 0}).should_promote


def test_imitated_second_model_is_blended(site):
    second = imitate_second_model(np.random.default_rng(0), merge_cycles(site.gfs), site.reports)
    forecasts = run_hindcast(
        load_shipped_models(), LPMA, site.gfs, site.reports, START + 9 * DAY, further_models={IFS: second}
    )
    assert next(forecasts).further_models["ifs"].weight > 0.2
