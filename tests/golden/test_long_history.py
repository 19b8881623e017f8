"""Golden values of forecasts that use IFS, calibration and a climatology, from simulated weather.

They use the bundles of b7f7a10, so that they guard the code whatever is shipped.
After an intended change of the forecast, run `python -m tests.golden.test_long_history` and review the diff.
"""

import csv
import json
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from typer.testing import CliRunner

from tests.upgrade.releases import install_released_bundles, restore_b7f7a10, serve_release
from windvane.cli import app
from windvane.demo.server import Response

GOLDEN_PATH = Path(__file__).with_name("long_history.json")
END = datetime(2026, 3, 4, 10, tzinfo=UTC)
HOUR = timedelta(hours=1)
HISTORY_DAYS, HINDCAST_DAYS = 100, 12
HOUR_FIELDS = (
    *("speed_kt", "speed_p10_kt", "speed_p90_kt", "gust_kt", "gust_p90_kt", "direction_deg_true"),
    *("p_gust", "p_variable", "p_direction_within_20deg"),
)


def compute_wind_ms(hours):
    """Return the true wind as u + iv, `hours` after `END`. It ranges from calm to a near gale."""
    return 4.5 * np.sin(hours / 13) - 1 + 1j * (5 * np.cos(hours / 17 + 2) - 5.5)


def write_model_table(path, bias, error_period_h):
    rows = ["valid_time,u10_ms,v10_ms"]
    for hours in range(-24 * HISTORY_DAYS - 1, 27, 3):
        wind_ms = bias * compute_wind_ms(hours) + 1.5 * np.exp(1j * hours / error_period_h)
        rows.append(f"{(END + hours * HOUR).isoformat()},{wind_ms.real:.2f},{wind_ms.imag:.2f}")
    path.write_text("\n".join(rows))
    return path


def write_reports(path):
    generator, rows = random.Random(1), ["time,direction_deg,speed_kt,gust_kt"]
    for hours in np.arange(-24 * HISTORY_DAYS, 0.5, 0.5):
        noise_ms = complex(4 * generator.random() - 2, 4 * generator.random() - 2)
        wind_ms = compute_wind_ms(hours) - 2 * max(0, np.sin(hours * np.pi / 12)) + noise_ms
        speed_kt = round(2.1 * abs(wind_ms))
        direction_deg = round(np.degrees(np.arctan2(-wind_ms.real, -wind_ms.imag)) / 10) % 36 * 10 or 360
        peak_kt = round(speed_kt * (1.2 + 0.5 * generator.random()))
        gust_kt = peak_kt if peak_kt >= speed_kt + 10 else ""
        rows.append(f"{(END + hours * HOUR).isoformat()},{direction_deg},{speed_kt},{gust_kt}")
    path.write_text("\n".join(rows))
    return path


def run_hindcast(directory):
    """Return the numeric columns of the hindcast's forecasts at `END` and three days before."""
    install_released_bundles("b7f7a10", directory)
    options = {
        "--gfs": write_model_table(directory / "gfs.csv", 1, 5),
        "--ifs": write_model_table(directory / "ifs.csv", 0.85 * np.exp(0.2j), -7),
        "--observations": write_reports(directory / "reports.csv"),
        "--start": (END - 24 * HINDCAST_DAYS * HOUR).isoformat(),
        "--cores": 1,
        "--out": directory / "hindcast.csv",
    }
    arguments = ["hindcast", "LPMA", *(f"{name}={value}" for name, value in options.items())]
    result = CliRunner().invoke(app, arguments, env={"WINDVANE_DATA_DIR": str(directory)})
    assert result.exit_code == 0, result.output
    with options["--out"].open() as file:
        issue_times = END - 72 * HOUR, END
        rows = [
            row for row in csv.DictReader(file) if datetime.fromisoformat(row["issue_time"]) in issue_times
        ]
    columns = [name for name in rows[0] if name.startswith("p_") or name.endswith(("_kt", "_deg_true"))]
    return {f"hindcast {name}": [float(row[name]) for row in rows] for name in columns}


def run_service(directory):
    """Return the forecasts from the stored history of b7f7a10, on a day that extends the climatology.

    The sources are unavailable, so that the values do not depend on the demo's weather.
    """
    release, values = restore_b7f7a10(directory, f"sqlite:///{directory / 'golden.sqlite3'}"), {}
    install_released_bundles("b7f7a10", directory)
    with serve_release(release, with_ifs=True, alerts=[]) as harness:
        harness.sources.fault = lambda request: Response(status=404)
        # No forecast waits for its climatology, so the second of each two runs is compared.
        for hours_later in 0, 1:
            harness.run(hours_later)
        for icao in "LPMA", "LPPT":
            outlook = harness.web.get(f"/forecast/{icao}?max_wind_kt=13").json()["outlook"][-1]
            values[f"{icao} outlook"] = [outlook["p_inside_within_1h"], outlook["p_inside_within_2h"]]
        for hours_later in 1, 1:
            harness.run(hours_later)
        for icao in "LPMA", "LPPT":
            hours = harness.web.get(f"/forecast/{icao}?hours=36").json()["hours"]
            values |= {f"{icao} {name}": [hour[name] for hour in hours] for name in HOUR_FIELDS}
            values[f"{icao} ifs speed_kt"] = [hour["ifs"]["speed_kt"] for hour in hours]
        for eta in "0200Z", "0440Z", "1815Z":
            forecast = harness.web.get(f"/forecast/LPMA?eta={eta}&max_crosswind_kt=10").json()
            values |= select_window_values(forecast, f"LPMA eta={eta}")
    return values


def select_window_values(forecast, prefix):
    worst = forecast["worst"]
    values = {f"{prefix} {name}": [worst[name]] for name in ("speed_p90_kt", "gust_p90_kt")}
    for items, names in (
        (worst["runways"], ("crosswind_kt", "gust_crosswind_kt", "tailwind_kt")),
        (worst["limits"], ("p_exceeded", "p_any_exceeded")),
    ):
        values |= {f"{prefix} {name}": [item[name] for item in items] for name in names}
    return values


def get_tolerance(name):
    """Return one unit of the last digit, since another processor may round the other way."""
    if name.endswith("_kt"):
        return 0.011 if name.startswith("hindcast") else 0.11
    return 0.0011


@pytest.mark.parametrize("compute_values", [run_hindcast, run_service])
def test_forecast_matches_golden_values(compute_values, tmp_path):
    actual = compute_values(tmp_path)
    for name, expected in json.loads(GOLDEN_PATH.read_text())[compute_values.__name__].items():
        assert actual[name] == pytest.approx(expected, abs=get_tolerance(name)), name


if __name__ == "__main__":
    golden_values = {}
    for compute_values in run_service, run_hindcast:
        with TemporaryDirectory() as temporary_directory:
            golden_values[compute_values.__name__] = compute_values(Path(temporary_directory))
    GOLDEN_PATH.write_text(json.dumps(golden_values).replace("], ", "],\n ") + "\n")
