"""`windvane aloft`, with the shipped Bi-LSTM."""

import json
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from windvane.cli import app
from windvane.inference.bundle import load_bundle
from windvane.inference.profile import WIND, predict_next_hour
from windvane.inference.registry import SHIPPED_DIRECTORY
from windvane.readers.era5 import read_era5
from windvane_training.datasets.profiles import (
    PAPER_LEVELS_HPA,
    build_profile_cases,
    compute_mae_ms,
    get_persistence,
    select_years,
)


def run_aloft(*arguments):
    return CliRunner().invoke(app, ["aloft", *map(str, arguments)], catch_exceptions=False).stdout


def test_aloft_extrapolates_rising_wind_and_lists_notes(tmp_path):
    lines = [f"2026-03-04T0{h}:00Z,{hpa},{5 + h},-3" for h in range(5) for hpa in (950, 925, 100)]
    (path := tmp_path / "profile.csv").write_text("\n".join(["time,level_hpa,u_ms,v_ms", *lines, ""]))
    response = json.loads(run_aloft(path, "--json"))
    assert response["valid_time"] == "2026-03-04T05:00:00Z"
    assert [level["level_hpa"] for level in response["levels"]] == [950, 925]
    assert all(9.2 < level["u_ms"] < 10.5 and abs(level["v_ms"] + 3) < 0.6 for level in response["levels"])
    position_note, level_note = response["notes"]
    assert ("--airport" in position_note, "1 of the file's 3 levels" in level_note) == (True, True)

    text = run_aloft(path, "--airport", "lpma")
    assert ("Portugal" in text, "925 hPa" in text, "--airport" in text) == (True, True, False)


@pytest.fixture(scope="module")
def portugal(real_data):
    era5 = read_era5([real_data / "era5/levels/portugal.2002-2010.nc"], WIND)
    return select_years(build_profile_cases(era5, PAPER_LEVELS_HPA), 2009, 2010)


def test_shipped_profile_model_meets_target_on_test_years(portugal):
    assert compute_mae_ms(get_persistence(portugal), portugal) == pytest.approx(0.433, abs=0.001)
    assert (
        compute_mae_ms(predict_next_hour(load_bundle(SHIPPED_DIRECTORY / "aloft"), portugal), portugal)
        <= 0.28
    )


def test_southern_hemisphere_forecast_mirrors_northern(portugal):
    north, bundle = portugal[::100], load_bundle(SHIPPED_DIRECTORY / "aloft")
    south = replace(north, latitude=-north.latitude, fields={"u": north.fields["u"], "v": -north.fields["v"]})
    assert np.allclose(
        predict_next_hour(bundle, south), predict_next_hour(bundle, north) * [1, -1], atol=1e-4
    )
