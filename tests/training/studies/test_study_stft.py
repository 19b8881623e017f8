"""The STF-T paper's study, on simulated GFS, ERA5 and reports."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.training.datasets.factories import make_era5
from windvane.domain.airport_directory import find_airport
from windvane.domain.records import GridWinds
from windvane.domain.wind import compute_vector
from windvane_training.datasets.era5 import Era5Winds
from windvane_training.datasets.site import Site
from windvane_training.studies.stft.dataset import build_site_dataset, read_box_dataset

HOURS = 400_008 + np.arange(24 * 30)
TIMES = pd.to_datetime(HOURS, unit="h")
BOX = [32.75, 32.5], [-17, -16.75]


def test_study_scores_every_fusion_and_learns_a_known_bias(study, tmp_path):
    u, v = compute_vector(8 + 3 * np.sin(HOURS / 9), 20 * np.sin(HOURS / 13)).T
    era5 = make_era5(HOURS, *BOX)
    era5["u10"][:], era5["v10"][:] = u[:, None, None], v[:, None, None]
    era5.to_netcdf(tmp_path / "era5")
    pd.DataFrame({"valid_time": TIMES, "u10_ms": u + 2, "v10_ms": v})[::3].to_csv(tmp_path / "gfs")
    pd.DataFrame({"time": TIMES, "direction_deg": 360, "speed_kt": 15}).to_csv(tmp_path / "observations")
    files = [f"--{name}={tmp_path / name}" for name in ("gfs", "era5", "observations")]
    output = study("stft", "LPMA", *files, "--longest=2", "--seeds=1", "--epochs=1", "--out", tmp_path)
    assert "as in the paper" in output

    scores = json.loads((tmp_path / "scores.json").read_text())
    assert len(scores["runs"]) == 2 * (2 + 5)
    overall = {row["method"]: row["u MAE"] for row in scores["errors"] if row["point"] == "all"}
    assert overall["GFS, at its steps"] == 2
    assert overall["linear interpolation"] == pytest.approx(2, abs=0.05)
    assert max(overall["linear regression"], overall["STF-T"]) < 0.2
    assert (len(scores["errors"]), list(scores["cases"])) == (5 * 4, ["ERA5", "reports"])
    assert (tmp_path / "report.html").read_text("utf-8").count("<img") == 4


def test_each_seed_reinitializes_the_reused_network(tmp_path):
    from windvane_training.studies.stft.sweep import KALMAN, Experiment

    era5 = make_era5(HOURS, *BOX)
    (era5 + np.random.default_rng(0).normal(size=era5["u10"].shape)).to_netcdf(tmp_path / "era5.nc")
    dataset = read_box_dataset([tmp_path / "era5.nc"], max_length=2)
    experiment = Experiment(dataset[:100], dataset[110:150], dataset[160:], seeds=(3, 4, 3), max_epochs=2)
    first, other, repeated = (
        hours for _, hours in experiment.fit_networks(KALMAN, 1, experiment.fit_regression(1))
    )
    assert (np.array_equal(first, repeated), np.array_equal(first, other)) == (True, False)


def test_subsampled_era5_is_scored_only_between_its_steps(tmp_path):
    from windvane_training.studies.stft.report import build_error_table

    make_era5(np.delete(HOURS, 30), *BOX).to_netcdf(tmp_path / "era5.nc")
    dataset = read_box_dataset([tmp_path / "era5.nc"], max_length=4)
    assert not ((dataset.epoch_h[:, 0] <= HOURS[30]) & (HOURS[30] <= dataset.epoch_h[:, -1])).any()
    steps_h = dataset.epoch_h[:, :1] + [0, 3, 6, 9]
    assert dataset.steps_uv_ms[:, :, 0, 0] == pytest.approx(steps_h % 7 + 3.275)
    wrong_between = dataset.hours_uv_ms + np.array([1, 1, 0])[:, None, None]
    assert build_error_table({"biased": wrong_between}, dataset)["u MAE"].tolist() == pytest.approx([1] * 5)


def test_cycles_are_merged_by_shortest_lead():
    cycle, lead = np.repeat([0, 6, 12], 4), np.tile([0, 3, 6, 9], 3)
    gfs = GridWinds(cycle, cycle + lead, np.broadcast_to(lead[:, None, None], (12, 4, 2)))
    site = Site(find_airport("LPMA"), gfs, Era5Winds(np.arange(22), np.zeros((22, 4, 2))), None)
    assert build_site_dataset(site, max_length=8).steps_uv_ms[0, :, 0, 0].tolist() == [0, 3, 6, 3, 6, 3, 6, 9]


def test_direction_error_wraps_at_north_and_rmse_is_the_root_of_mse():
    from windvane_training.studies.stft.report import compute_scores

    scores = compute_scores(compute_vector([5, 9], [355, 100]), compute_vector([2, 5], [5, 70]))
    expected = {"direction MAE": 20, "speed MSE": 12.5, "speed RMSE": 12.5**0.5, "within 20°, %": 50}
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


def test_kalman_filter_reduces_the_noise_of_a_rotating_wind():
    from windvane_training.studies.stft.sweep import apply_kalman_filter

    true = np.tile(compute_vector(10, 25 * np.arange(10)), (200, 1, 4))
    noisy = true + np.random.default_rng(0).normal(0, 0.3, true.shape)
    filtered = apply_kalman_filter(noisy, 0.9 * np.eye(8))
    assert np.abs(filtered - true)[:, 5:].mean() < 0.97 * np.abs(noisy - true)[:, 5:].mean()
