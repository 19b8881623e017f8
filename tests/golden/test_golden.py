"""Golden values of `windvane forecast` on GRIB and METAR files of self-contained simulated weather.

After an intended change of the forecast, run `python -m tests.golden.test_golden` and review the diff.
"""

import json
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import eccodes
import numpy as np
import pytest
from typer.testing import CliRunner

from tests.upgrade.releases import install_released_bundles
from windvane.cli import app

NOW = datetime(2026, 3, 4, 10, tzinfo=UTC)
HOUR = timedelta(hours=1)
HISTORY_DAYS = 8
SHIPPED_VALUES_PATH = Path(__file__).with_name("shipped.json")
# Written by the first release. Never regenerate it.
RELEASE_VALUES_PATH, RELEASE_COMMIT = Path(__file__).with_name("release.json"), "fa88417"
# Another processor may round the last digit the other way.
TOLERANCES = {"kt": 0.11, "probability": 0.003, "deg": 0}


def compute_wind_ms(time):
    hours = (time - NOW) / HOUR
    return 2.5 * np.sin(hours / 13) - 1, 3.5 * np.cos(hours / 17 + 2) - 5.5


def encode_grib_message(name, cycle, lead, value):
    handle = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
    header = {
        "centre": 7,
        "generatingProcessIdentifier": 96,
        "shortName": name,
        "dataDate": int(f"{cycle:%Y%m%d}"),
        "dataTime": cycle.hour * 100,
        "step": lead,
        "Ni": 2,
        "Nj": 2,
        "latitudeOfFirstGridPointInDegrees": 32.75,
        "latitudeOfLastGridPointInDegrees": 32.5,
        "longitudeOfFirstGridPointInDegrees": 343,
        "longitudeOfLastGridPointInDegrees": 343.25,
        "iDirectionIncrementInDegrees": 0.25,
        "jDirectionIncrementInDegrees": 0.25,
        "bitsPerValue": 16,
    }
    for key, header_value in header.items():
        eccodes.codes_set(handle, key, header_value)
    eccodes.codes_set_values(handle, value * np.array([0.5, 1.0, 0.7, 1.2]))
    message = eccodes.codes_get_message(handle)
    eccodes.codes_release(handle)
    return message


def generate_grib_messages():
    for age in range(4 * HISTORY_DAYS):
        cycle = NOW - (4 + 6 * age) * HOUR
        for lead in range(3, 13 if age else 43, 3):
            for name, value in zip(("10u", "10v"), compute_wind_ms(cycle + lead * HOUR), strict=True):
                yield encode_grib_message(name, cycle, lead, value)


def generate_metars():
    generator = random.Random(1)
    for step in range(-48 * HISTORY_DAYS, 1):
        time = NOW + step * HOUR / 2
        breeze_ms = 2 * max(0, np.sin(np.radians(15 * (time.hour + time.minute / 60 - 9))))
        u, v = (component + 3 * generator.random() - 1.5 for component in compute_wind_ms(time))
        speed_kt = round(2.1 * np.hypot(u - breeze_ms, v))
        direction = round(np.degrees(np.arctan2(breeze_ms - u, -v)) / 10) % 36 * 10 or 360
        peak_kt = round(speed_kt * (1.3 + 0.5 * generator.random()))
        gust = f"G{peak_kt}" if peak_kt >= speed_kt + 10 else ""
        yield f"METAR LPMA {time:%d%H%M}Z {direction:03d}{speed_kt:02d}{gust}KT 9999 FEW020 17/11 Q1021"


def run_forecast(directory):
    (directory / "gfs.grib2").write_bytes(b"".join(generate_grib_messages()))
    (directory / "metars.txt").write_text("\n".join(generate_metars()))
    files = ["--grib", str(directory / "gfs.grib2"), "--observations", str(directory / "metars.txt")]
    result = CliRunner().invoke(
        app,
        ["forecast", "LPMA", *files, "--at", NOW.isoformat(), "--json"],
        env={"WINDVANE_DATA_DIR": str(directory), "WINDVANE_RUNWAYS_URL": ""},
        catch_exceptions=False,
    )
    (response,) = json.loads(result.stdout)
    hours = response["hours"]
    return {
        "kt": {
            name: [hour[name] for hour in hours]
            for name in ("speed_kt", "speed_p10_kt", "speed_p90_kt", "gust_kt", "gust_p90_kt")
        }
        | {name: [hour[name]["speed_kt"] for hour in hours] for name in ("gfs", "stft")},
        "deg": {"direction_deg_true": [hour["direction_deg_true"] for hour in hours]},
        "probability": {
            name: [hour[name] for hour in hours] for name in ("p_variable", "p_direction_within_20deg")
        }
        | {"landing 05": [hour["limits"][0]["p_exceeded"] for hour in hours]},
    }


def test_forecast_matches_golden_values(tmp_path):
    actual, expected = run_forecast(tmp_path), json.loads(SHIPPED_VALUES_PATH.read_text())
    for unit, tolerance in TOLERANCES.items():
        for name, values in expected[unit].items():
            assert actual[unit][name] == pytest.approx(values, abs=tolerance), name


def test_fa88417_bundles_reproduce_its_golden_values(tmp_path):
    install_released_bundles(RELEASE_COMMIT, tmp_path)
    actual, expected = run_forecast(tmp_path), json.loads(RELEASE_VALUES_PATH.read_text())
    assert actual["deg"] == expected["deg"]
    for name in ("speed_kt", "speed_p10_kt", "speed_p90_kt"):
        assert actual["kt"][name] == pytest.approx(expected["kt"][name], abs=TOLERANCES["kt"]), name
    for name, tolerance in ("p_variable", 0.003), ("p_direction_within_20deg", 0.003), ("landing 05", 0.04):
        assert actual["probability"][name] == pytest.approx(expected["probability"][name], abs=tolerance), (
            name
        )


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        SHIPPED_VALUES_PATH.write_text(
            json.dumps(run_forecast(Path(temporary_directory))).replace("], ", "],\n ") + "\n"
        )
