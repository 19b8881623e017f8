"""The Bi-LSTM paper's study, on simulated ERA5 with all 14 variables."""

import json
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from typer.testing import CliRunner

from windvane.cli import app
from windvane.inference.profile import WIND, predict_next_hour
from windvane.inference.registry import load_profile_bundle
from windvane.readers.era5 import read_era5
from windvane_training.datasets.profiles import (
    PAPER_VARIABLES,
    build_profile_cases,
    compute_mae_ms,
    get_persistence,
)
from windvane_training.studies.periods import split_by_time

LEVELS = (950, 900)


def write_era5(path, hours, missing=(), **overrides):
    """Write ERA5 in which ozone and temperature alone determine u and v an hour later."""
    rng, shape = np.random.default_rng(0), (hours, len(LEVELS), 1, 1)
    noise = {name: rng.normal(size=shape) for name in (*WIND, *PAPER_VARIABLES)}
    fields = noise | {"o3": 1e-7 + 1e-8 * noise["o3"], "t": 280 + 5 * noise["t"]}
    fields |= {
        part: 3 * np.roll(noise[cause], 1, 0) + noise[part] / 5 for part, cause in (("u", "o3"), ("v", "t"))
    }
    axes = {
        "valid_time": (400_000 + np.arange(hours)).astype("datetime64[h]").astype("datetime64[ns]"),
        "pressure_level": np.array(LEVELS, dtype=float),
        "latitude": [50.0],
        "longitude": [10.0],
    }
    xr.Dataset({name: (list(axes), values) for name, values in (fields | overrides).items()}, axes).drop_vars(
        missing
    ).to_netcdf(path)
    return path


def test_study_runs_every_model_and_lists_missing_variables(study, tmp_path):
    path = write_era5(tmp_path / "era5.nc", 60, missing=["pv"], cswc=np.zeros((60, 2, 1, 1)))
    options = [path, "--level", 950, "--level", 900, "--epochs", 1, "--units", 8, "--out", tmp_path]
    assert "It lacks: potential vorticity (pv)." in study("aloft", *options)

    scores = json.loads((tmp_path / "scores.json").read_text())
    errors = {row["model"]: row for row in scores["errors_ms"]}
    assert (len(errors), len(scores["errors_by_level_ms"])) == (9 + 2, 11 * 2 * 2)
    assert all(0 < row["MAE"] <= row["RMSE"] <= row["MAX"] for row in errors.values())
    cases = build_profile_cases(read_era5([path]), LEVELS)
    test = cases[split_by_time(cases.epoch_h).test]
    assert errors["Persistence"]["MAE"] == pytest.approx(
        compute_mae_ms(get_persistence(test), test), abs=1e-4
    )
    assert [row["inputs"] for row in scores["variable_sets_ms"]][1:] == ["wind, z, r, t", "wind"]
    assert [len(rows) for rows in scores["importance"].values()] == [14, 13]
    assert (tmp_path / "report.html").read_text("utf-8").count("<img") == 3

    with pytest.raises(ValueError, match="no level at 1000, 975, 925, 875 hPa, only at 950, 900"):
        study("aloft", path, "--out", tmp_path)
    with pytest.raises(ValueError, match="WINDVANE_CDS_URL is empty"):
        study("aloft", "--around", -1.3, 36.8, "--since=2015-05-31", "--until=2015-06-02", "--out", tmp_path)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    from windvane_training.studies.profile.models import Experiment, Scaling

    path = write_era5(tmp_path_factory.mktemp("simulated") / "era5.nc", 3000)
    cases = build_profile_cases(read_era5([path]), LEVELS)
    training, validation, test = (cases[rows] for rows in split_by_time(cases.epoch_h))
    scaling = Scaling.fit(training, [*WIND, *PAPER_VARIABLES])
    experiment = Experiment(training, validation, test, scaling, max_epochs=12, units=32)
    return path, experiment, experiment.fit_network("Bi-LSTM", scaling.variables)


def test_importance_ranks_the_two_causal_variables_first(trained):
    from windvane_training.studies.profile.experiments import PAST_WIND, compute_permutation_importance

    _, experiment, network = trained
    fraction = compute_permutation_importance(network, experiment.test[:150])["share"]
    assert set(fraction.index) == {PAST_WIND, *PAPER_VARIABLES}
    assert set(fraction.index[:2]) == {"o3", "t"}
    assert fraction.iloc[1] > 10 * fraction.iloc[2]


def test_installed_bi_lstm_replaces_the_shipped_bundle(trained, tmp_path, monkeypatch):
    from windvane_training.studies.profile.experiments import install_bi_lstm

    path, experiment, network = trained
    install_bi_lstm(network, experiment, "simulated ERA5", tmp_path)
    test = experiment.test
    assert np.allclose(
        predict_next_hour(load_profile_bundle(tmp_path), test), network.forecast(test), atol=0.01
    )

    monkeypatch.setenv("WINDVANE_DATA_DIR", str(tmp_path))
    output = json.loads(CliRunner().invoke(app, ["aloft", str(path), "--json"]).stdout)
    assert (output["trained_on"].endswith("simulated ERA5"), len(output["levels"])) == (True, 2)


def test_bi_lstm_that_does_not_beat_persistence_is_not_installed(trained, tmp_path):
    from windvane_training.studies.profile.experiments import install_bi_lstm

    _, experiment, network = trained
    steady = experiment.test[np.arange(50)]
    for name in WIND:
        steady.fields[name][:, -1] = steady.fields[name][:, -2]
    with pytest.raises(ValueError, match="does not beat persistence"):
        install_bi_lstm(network, replace(experiment, test=steady), "simulated ERA5", tmp_path)


def test_arima_error_on_an_arima_process_equals_its_noise(tmp_path):
    from scipy.signal import lfilter

    from windvane_training.studies.profile.models import forecast_arima

    noise = np.random.default_rng(1).normal(0, 0.1, (2, 600, 2, 1, 1))
    u, v = lfilter([1], [1, -0.9, 0.5], noise, axis=1).cumsum(axis=1)
    cases = build_profile_cases(read_era5([write_era5(tmp_path / "era5.nc", 600, u=u, v=v)]), LEVELS)
    with_gap, test = cases[np.r_[:200, 300:400]], cases[405:]
    assert compute_mae_ms(forecast_arima(with_gap, test), test) == pytest.approx(
        np.abs(noise[:, 410:]).mean(), rel=0.02
    )


def test_network_parameter_counts_match_the_paper():
    """The second output's parameters are subtracted. Table 2 counts 4 inputs, and Tables 3 and 4 count 16."""
    from windvane_training.studies.profile.models import build_paper_network

    assert build_paper_network("LSTM", 4).count_params() - 33 == 129_953
    assert build_paper_network("GRU", 4).count_params() - 33 == 98_145
    assert build_paper_network("Bi-LSTM", 16).count_params() - 17 == 167_553
    assert [layer.count_params() for layer in build_paper_network("CNN-LSTM", 16).layers[1:8:2]] == [
        640,
        0,
        590_336,
        49_408,
    ]


def test_rebuilt_profile_bundle_beats_persistence_on_its_card(real_data, tmp_path):
    from windvane_training.export.profile import build_profile_bundle

    (scores,) = build_profile_bundle(real_data, tmp_path, members=1, steps=150).card.scores.values()
    assert scores["Bi-LSTM"] < 0.9 * scores["persistence"]
