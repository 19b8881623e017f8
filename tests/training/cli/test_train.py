"""`windvane-train airport`, `rollback` and `bundled`, from files to the running service."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import numpy as np
import pytest
from typer.testing import CliRunner

from tests.forecast.factories import LPMA, make_gfs_cycles, make_reports, write_gfs, write_reports
from tests.service.harness import open_harness
from tests.training.eager import run_eagerly
from windvane.compat.risk_v2 import RELEASED_WINDOW_WEIGHTS
from windvane.domain.airport_directory import find_airport
from windvane.domain.airports import AirportDescription
from windvane.domain.errors import WindvaneError
from windvane.domain.times import DAY, to_epoch_h
from windvane.domain.weather_models import GFS
from windvane.domain.wind import compute_direction, compute_speed, compute_vector
from windvane.inference.registry import ModelRegistry, load_models, load_shipped_models
from windvane.inference.stft import predict_hourly_winds
from windvane_training.cli import app
from windvane_training.datasets import station_shards, window_cases
from windvane_training.datasets.era5 import Era5Winds, read_era5_winds
from windvane_training.datasets.site import Site
from windvane_training.datasets.stft_cases import subsample_era5
from windvane_training.evaluation.comparison import Gain

AT_SEA = find_airport("XSEA", AirportDescription(latitude=55.6, longitude=7.9))
UNTIL = datetime(1998, 1, 1, tzinfo=UTC)


@pytest.fixture
def train(tmp_path, monkeypatch):
    (settings := tmp_path / "windvane.toml").write_text("[airport.XSEA]\nlatitude = 55.6\nlongitude = 7.9")
    monkeypatch.setenv("WINDVANE_CONFIG", str(settings))
    monkeypatch.setenv("WINDVANE_DATA_DIR", str(tmp_path))
    return lambda *arguments: (
        CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output
    )


@pytest.fixture(scope="module")
def north_sea(real_data):
    path = real_data / "era5/wind10m/north-sea.1997-1999.nc"
    return path, read_era5_winds([path], AT_SEA)


def add_directional_bias(steps):
    """Make the wind too strong from the west, too weak from the east, and rotated toward north and south."""
    angle = np.radians(compute_direction(steps.uv_ms))
    biased = compute_vector(
        compute_speed(steps.uv_ms) * (1 - 0.25 * np.sin(angle)), np.degrees(angle) - 15 * np.sin(2 * angle)
    )
    return replace(steps, uv_ms=biased + np.random.default_rng(0).normal(0, 0.5, biased.shape))


def compute_bias_ms(stft, steps, era5):
    """Return the magnitude of the mean error in each sector of 30°, averaged over the sectors."""
    (hours,) = predict_hourly_winds(stft, [steps])
    truth = era5.uv_ms[np.searchsorted(era5.epoch_h, hours.valid_epoch_h)]
    sector = compute_direction(truth) // 30
    return np.mean([compute_speed((hours.uv_ms - truth)[sector == n].mean(axis=0)) for n in range(12)])


def test_airport_removes_a_known_bias_and_the_running_service_loads_the_bundles(
    train, north_sea, tmp_path, monkeypatch
):
    from windvane_training.export import site
    from windvane_training.export.stft import build_site_stft_bundle

    monkeypatch.setattr(site, "build_site_stft_bundle", partial(build_site_stft_bundle, max_epochs=20))
    path, era5 = north_sea
    steps = add_directional_bias(subsample_era5(era5))
    gfs = write_gfs(tmp_path / "gfs.csv", steps, AT_SEA)
    with open_harness(
        tmp_path, [AT_SEA], airports=["XSEA"], airport={"XSEA": {"latitude": 55.6, "longitude": 7.9}}
    ) as harness:
        harness.run()
        shipped = harness.get_forecast("XSEA")
        assert "Installed" in train("airport", "xsea", "--gfs", gfs, "--era5", path, "--until", UNTIL.date())
        harness.run()
        trained = harness.get_forecast("XSEA")
        assert trained["models"]["stft"].startswith("stft-XSEA")
        assert trained["hours"][0]["stft"] != shipped["hours"][0]["stft"]
        train("rollback", "xsea")
        stft = ModelRegistry(tmp_path).get_models("XSEA").stft
        harness.run()
        assert harness.get_forecast("XSEA") == shipped

    (rolled_back,) = (tmp_path / "models/XSEA").iterdir()
    test_steps = steps[steps.valid_epoch_h >= to_epoch_h(UNTIL)]
    assert compute_bias_ms(load_models(rolled_back, "XSEA").stft, test_steps, era5) < 0.2 * compute_bias_ms(
        stft, test_steps, era5
    )


def test_airport_installs_nothing_without_a_gain(train, north_sea, tmp_path, monkeypatch):
    from windvane_training.export import site
    from windvane_training.export.stft import build_site_stft_bundle

    monkeypatch.setattr(site, "build_site_stft_bundle", partial(build_site_stft_bundle, max_epochs=3))
    path, era5 = north_sea
    gfs = write_gfs(tmp_path / "gfs.csv", subsample_era5(era5)[:1000], AT_SEA)
    with run_eagerly():
        assert "Not installed" in train("airport", "XSEA", "--gfs", gfs, "--era5", path)
    assert not (tmp_path / "models").exists()


def drop_last_feature(inputs):
    first, *rest = inputs
    columns = first.columns[:-1]
    return first.model_copy(update={"columns": columns, "shape": (len(columns),)}), *rest


def test_generic_station_model_is_built_and_still_tuned_after_a_feature_is_added(
    train, tmp_path, monkeypatch
):
    """Any gain counts here: 16 days are too few for significance, which `test_comparison` covers."""
    from windvane_training.export import risk, station
    from windvane_training.models import risk_fit

    monkeypatch.setattr(Gain, "is_significant", property(lambda gain: gain.mean > 0))
    monkeypatch.setattr(station_shards, "SITE_DRAWS", 2)
    monkeypatch.setattr(station, "EPOCHS", 1)
    monkeypatch.setattr(station_shards, "create_process_pool", lambda: ThreadPoolExecutor(1))
    monkeypatch.setattr(risk, "create_process_pool", lambda: ThreadPoolExecutor(1))
    monkeypatch.setattr(risk, "SITE_SPAN", 10 * DAY)
    monkeypatch.setattr(risk_fit, "EPOCHS", 1)
    monkeypatch.setattr(window_cases, "SPIN_UP", DAY)
    (directory := tmp_path / "simulated").mkdir()
    rows = ["group,icao,role,latitude,longitude,until", "simulated,LEMD,test,40.5,-3.6,"]
    for airport in map(find_airport, ["LEBL", "LFPG"]):
        write_gfs(
            directory / f"{airport.icao}.gfs.csv",
            make_gfs_cycles(9, airport, leads=GFS.history_leads_h),
            airport,
        )
        write_reports(directory / f"{airport.icao}.metar.csv", make_reports(9, airport))
        tafs = (
            f"2026-02-0{day}T05:00Z,TAF {airport.icao} 0{day}06/0{day + 1}06 24010KT "
            f"TEMPO 0{day}12/0{day}18 VRB20G35KT TSRA"
            for day in range(1, 8)
        )
        (directory / f"{airport.icao}.taf.csv").write_text("\n".join(["issued,taf", *tafs]))
        rows.append(f"simulated,{airport.icao},train,{airport.latitude},{airport.longitude},2026-02-08")
    (station_list := tmp_path / "stations.csv").write_text("\n".join(rows))
    with run_eagerly(), monkeypatch.context() as patch:  # the generic model predates the last scalar feature
        patch.setattr(station, "INPUTS", drop_last_feature(station.INPUTS))
        output = train(
            "bundled",
            "--data",
            tmp_path,
            "--stations",
            station_list,
            "--leave-out",
            "lebl",
            "--out",
            tmp_path,
        )
    assert "(1 in simulated)" in output
    assert "persistence" in output
    generic = ModelRegistry(tmp_path).get_models("LPMA")
    risk_card = generic.fitted_risk.card
    assert "the TAFs of 1 stations" in risk_card.trained_on
    assert risk_card.window_weights != RELEASED_WINDOW_WEIGHTS

    monkeypatch.setattr("windvane_training.export.site.MIN_TRAINING_DAYS", 45)
    gfs = write_gfs(tmp_path / "gfs.csv", make_gfs_cycles(48, leads=GFS.history_leads_h))
    output = train(
        "airport", "LPMA", "--gfs", gfs, "--observations", write_reports(tmp_path / "m.csv", make_reports(48))
    )
    assert re.search(r"Better: against reports from 2026-03-\d\d, the new bundles gain .* interval", output)
    card = ModelRegistry(tmp_path).get_models("LPMA").station.card
    assert (card.icao, card.pairs_with) == ("LPMA", load_shipped_models().stft.card.name)
    assert card.inputs == generic.station.card.inputs != station.INPUTS
    assert card.trained_on.startswith(generic.station.card.name)
    assert ModelRegistry(tmp_path).get_models("LPMA").fitted_risk.card.name == risk_card.name
    (report,) = (tmp_path / "reports").iterdir()
    page = report.read_text()
    assert all(text in page for text in (card.name, generic.station.card.name, "persistence", "Worst misses"))
    assert page.count('src="data:image/png') == page.count("src=") == 4


def test_shipped_weights_reproduce_the_sample_on_their_card():
    from windvane_training.export import station

    bundle = load_shipped_models().station
    inputs = {name: np.float32(values) for name, values in bundle.card.sample_inputs.items()}
    outputs = station.load_station_network(bundle)(inputs)
    for name, expected in bundle.card.sample_outputs.items():
        np.testing.assert_allclose(outputs[name], expected, rtol=1e-4, atol=1e-5)


def test_rollback_does_not_import_tensorflow():
    command = [sys.executable, "-X", "importtime", "-m", "windvane_training", "rollback", "LPMA"]
    stderr = subprocess.run(command, capture_output=True, text=True).stderr
    assert "No bundles are installed for LPMA" in stderr
    assert not re.search(r"\b(tensorflow|keras)\b", stderr)


def test_era5_alone_does_not_replace_a_tuned_station_model(tmp_path):
    from windvane_training.export.site import train_candidate

    shipped, steps = load_shipped_models(), make_gfs_cycles(92, leads=GFS.history_leads_h)
    card = shipped.station.card.model_copy(update={"icao": "LPMA", "pairs_with": shipped.stft.card.name})
    in_use = replace(shipped, station=replace(shipped.station, card=card))
    era5_only = Site(LPMA, steps, Era5Winds(steps.valid_epoch_h, steps.uv_ms), make_reports(1))
    with pytest.raises(WindvaneError, match="Nothing was installed: give the reports too"):
        train_candidate(era5_only, in_use, shipped, tmp_path)


def test_airport_rejects_too_short_a_history(train, tmp_path):
    files = (
        write_gfs(tmp_path / "gfs.csv", make_gfs_cycles(8)),
        write_reports(tmp_path / "reports.csv", make_reports(8)),
    )
    with pytest.raises(ValueError, match="beside reports on 8 days and beside ERA5 on 0"):
        train("airport", "LPMA", "--gfs", files[0], "--observations", files[1])
