"""Guards the shipped bundle's skill, on a month of real files at three of its training airports.

After a rebuild that gains skill, raise `EXPECTED_SKILL` to the values that `pytest -s` prints.
"""

import gzip

import numpy as np
import pandas as pd
from typer.testing import CliRunner

from windvane.cli import app

AIRPORTS = {"KORD": "taf", "KDEN": "taf", "TNCM": "tropics"}
FIRST_DAY, START, END = "2026-03-24", "2026-04-12", "2026-05-12"
EXPECTED_SKILL = {"speed": 0.407, "direction": 0.159, "wind_25": 0.383}
MAX_LOSS, MAX_ERROR_DEG = 0.03, 40


def run_hindcast(world, icao, directory):
    """Return the forecasts for 1 to 6 h ahead, each beside the report nearest to its hour."""
    arguments = ["hindcast", icao, f"--start={START}", "--hours=6", f"--out={directory / 'out.csv'}"]
    settings = directory / "windvane.toml"
    settings.write_text(f'[airport.{icao}]\nlimits = [{{ name = "wind_25", max_wind_kt = 25 }}]')
    for option, kind in ("gfs", "gfs"), ("observations", "metar"), ("taf", "taf"):
        if (source := world / AIRPORTS[icao] / f"{icao}.{kind}.csv.gz").exists():
            header, *rows = gzip.decompress(source.read_bytes()).decode().splitlines()
            (directory / kind).write_text(
                "\n".join([header, *(row for row in rows if FIRST_DAY <= row < END)])
            )
            arguments.append(f"--{option}={directory / kind}")
    CliRunner().invoke(app, arguments, env={"WINDVANE_CONFIG": str(settings)}, catch_exceptions=False)
    hours = pd.read_csv(directory / "out.csv", parse_dates=["valid_time"])
    reports = pd.read_csv(directory / "metar", parse_dates=["time"], index_col="time").add_prefix("true_")
    truth = reports.reindex(hours.valid_time, method="nearest", tolerance=pd.Timedelta("20min"))
    return hours.join(truth.reset_index(drop=True)).dropna(subset="true_speed_kt").assign(icao=icao)


def compute_skill(cases):
    """Return the share of the raw model's errors, and of the base rate's Brier score, that is removed."""

    def sum_errors(direction_deg):
        """Sum the capped errors. A count of misses varies by 3% between two equally good fits."""
        error_deg = np.abs((direction_deg - cases.true_direction_deg + 180) % 360 - 180)
        return error_deg[cases.true_speed_kt >= 3].clip(upper=MAX_ERROR_DEG).sum()

    speed_error, gfs_error = (
        (cases[name] - cases.true_speed_kt).abs().sum() for name in ("speed_kt", "gfs_speed_kt")
    )
    is_over = (np.fmax(cases.true_speed_kt, cases.true_gust_kt) > 25).astype(float)
    base_rate = is_over.groupby(cases.icao).transform("mean")
    return {
        "speed": 1 - speed_error / gfs_error,
        "direction": 1 - sum_errors(cases.direction_deg_true) / sum_errors(cases.gfs_direction_deg_true),
        "wind_25": 1 - np.square(cases.p_over_wind_25 - is_over).sum() / np.square(base_rate - is_over).sum(),
    }


def test_shipped_bundle_keeps_its_skill(real_data, tmp_path):
    skill = compute_skill(
        pd.concat([run_hindcast(real_data / "world", icao, tmp_path) for icao in AIRPORTS], ignore_index=True)
    )
    print(skill)
    assert [
        name for name, expected in EXPECTED_SKILL.items() if not skill[name] >= (1 - MAX_LOSS) * expected
    ] == []
