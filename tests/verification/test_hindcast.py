"""The live service and `windvane hindcast`, on the same GFS and reports."""

import csv
import sys

import numpy as np
import psutil
import pytest
from typer.testing import CliRunner

from tests.forecast.factories import LPMA, make_gfs_cycles, make_reports, write_gfs, write_reports
from tests.service.harness import START, open_harness
from windvane.briefing.csv_export import encode_labels, encode_numbers, encode_rows
from windvane.cli import app
from windvane.demo.server import Response
from windvane.demo.weather import simulate_steps
from windvane.domain.errors import WindvaneError
from windvane.domain.records import concatenate_records
from windvane.domain.times import DAY, HOUR, format_time
from windvane.domain.weather_models import GFS, IFS, find_cell

FIRST_CYCLE = START - 4 * DAY - 4 * HOUR
MISSED_CYCLE = START + 2 * HOUR
HOURS = 16
# The response rounds to a tenth, the CSV to a hundredth, and GRIB to 0.01 m/s.
TOLERANCES = {"speed_p10_kt": 0.12, "speed_p90_kt": 0.12, "p_direction_within_20deg": 0.008}


def invoke_hindcast(directory, *options):
    files = [
        "--gfs",
        directory / "gfs.csv",
        "--observations",
        directory / "reports.csv",
        "--out",
        directory / "out.csv",
    ]
    return CliRunner().invoke(
        app, ["hindcast", "lpma", *map(str, files), "--start", format_time(START), *options]
    )


def run_and_read_rows(directory, *options):
    result = invoke_hindcast(directory, *options)
    assert result.exit_code == 0, result.exception
    with (directory / "out.csv").open() as file:
        return list(csv.DictReader(file))


def write_cycles(path, model):
    cells = {"LPMA": find_cell(LPMA.latitude, LPMA.longitude)}
    times = [FIRST_CYCLE + number * model.cycle_interval for number in range(24)]
    steps = concatenate_records(
        [
            simulate_steps(model, cycle, model.leads_h, cells)["LPMA"]
            for cycle in times
            if (model, cycle) != (GFS, MISSED_CYCLE)
        ]
    )
    return write_gfs(path, steps)


def test_hindcast_matches_live_forecast(tmp_path):
    live = {}
    with open_harness(tmp_path, history_days=4) as harness:
        harness.start(ifs_mirrors=harness.sources.ifs_mirrors)
        harness.sources.fault = lambda request: (
            f"gfs.{MISSED_CYCLE:%Y%m%d/%H}" in request.target and Response(404)
        )
        for hour in range(HOURS):
            harness.run(hours_later=min(hour, 1))
            forecast = harness.web.get("/forecast/LPMA?hours=48").json()
            assert forecast["ifs_cycle"]
            live |= {(forecast["issued_at"], item["valid_time"]): item for item in forecast["hours"]}

    write_cycles(tmp_path / "gfs.csv", GFS)
    write_reports(tmp_path / "reports.csv", make_reports(8, start=START - 4 * DAY - HOUR))
    rows = run_and_read_rows(tmp_path, "--hours", "48", "--ifs", str(write_cycles(tmp_path / "ifs.csv", IFS)))
    replayed = {(row["issue_time"], row["valid_time"]): row for row in rows}

    assert len(live) == 48 * HOURS
    for times, hour in live.items():
        for name, tolerance in TOLERANCES.items():
            assert float(replayed[times][name]) == pytest.approx(hour[name], abs=tolerance), (times, name)
    # These are quantized, so GRIB's rounding occasionally changes one by a step.
    for name in ("speed_kt", "direction_deg_true"):
        assert np.mean([hour[name] in (None, float(replayed[at][name])) for at, hour in live.items()]) > 0.97


@pytest.fixture
def long_files(tmp_path, monkeypatch):
    """Input files that are long enough to start worker processes."""
    write_gfs(tmp_path / "gfs.csv", make_gfs_cycles(16, start=FIRST_CYCLE))
    write_reports(tmp_path / "reports.csv", make_reports(16, start=FIRST_CYCLE))
    monkeypatch.setattr("windvane.verification.hindcast.MIN_DAYS_PER_WORKER", 1)
    return tmp_path


def test_output_is_identical_with_several_cores(long_files, monkeypatch):
    expected = run_and_read_rows(long_files, "--cores", "1")
    monkeypatch.delattr("windvane.verification.hindcast.predict_batches")
    assert run_and_read_rows(long_files, "--cores", "2") == expected


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's CPU affinity")
def test_single_core_affinity_starts_no_worker(long_files, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0})
    monkeypatch.delattr("windvane.verification.hindcast.predict_in_workers")
    assert run_and_read_rows(long_files)


def test_killed_workers_raise_error_and_leave_no_output(long_files, monkeypatch):
    existing_children = set(psutil.Process().children())
    monkeypatch.setattr("windvane.verification.hindcast.DAYS_PER_CHUNK", 1)  # so that some are still to come

    def kill_workers_and_encode(columns):
        for worker in set(psutil.Process().children()) - existing_children:
            worker.kill()
        return encode_rows(columns)

    monkeypatch.setattr("windvane.cli.hindcast_csv.encode_rows", kill_workers_and_encode)
    error = invoke_hindcast(long_files, "--cores", "2").exception
    assert isinstance(error, WindvaneError)
    assert "--cores 1" in str(error)
    assert set(psutil.Process().children()) <= existing_children
    assert not (long_files / "out.csv").exists()


def test_csv_has_24_hours_and_probability_for_each_limit(tmp_path, monkeypatch, caplog):
    (config := tmp_path / "settings.toml").write_text(
        """[airport.LPMA]
        limits = [
            { name = "any, at all", max_wind_kt = 0 },
            { name = "wind_12", max_wind_kt = 12 },
            { name = "across", crosswind_kt = 15 },
        ]"""
    )
    monkeypatch.setenv("WINDVANE_CONFIG", str(config))
    monkeypatch.setenv("WINDVANE_RUNWAYS_URL", "")
    noon = START + 2 * HOUR
    steps = [f"{format_time(noon + hour * HOUR)},0,-{4 + hour / 6}" for hour in range(0, 49, 3)]
    (tmp_path / "gfs.csv").write_text("\n".join(["valid_time,u10_ms,v10_ms", *steps]))
    write_reports(tmp_path / "reports.csv", make_reports(1, start=FIRST_CYCLE))
    rows = run_and_read_rows(tmp_path, "--start", format_time(noon))
    first = [row for row in rows if row["issue_time"] == format_time(noon)]
    assert [row["valid_time"] for row in first] == [format_time(noon + hour * HOUR) for hour in range(1, 25)]
    assert "p_over_landing 05" in first[0]
    assert {row["p_over_across"] for row in first} == {""}
    assert "'across' is left empty" in caplog.text
    assert float(first[0]["p_over_wind_12"]) < 0.5 < float(first[-1]["p_over_wind_12"])
    for row in first:
        assert float(row["p_over_any, at all"]) > 0.9
        assert float(row["gust_kt"]) >= float(row["speed_kt"])
    assert 0 <= float(first[0]["p_gust"]) < float(first[-1]["p_gust"]) <= 1


@pytest.mark.parametrize("decimals", [0, 2, 4])
def test_encoded_columns_match_formatted_values(decimals):
    values = np.append(np.random.default_rng(0).uniform(0, 400 / 3**decimals, 500), [0, np.nan])
    lines = (
        encode_rows([encode_numbers(values, decimals), encode_labels(["a", "bcd"], np.arange(502) % 2)])
        .decode()
        .splitlines()
    )
    assert lines == [
        f"{x:.{decimals}f},{'bcd' if n % 2 else 'a'}".replace("nan", "") for n, x in enumerate(values)
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--start", "2030-01-01"], "reach past --start"),
        (["--out", "gfs.csv"], "is an input"),
        (["--ifs", "gfs.csv", "--model", "ifs=gfs.csv"], "already in use"),
    ],
)
def test_failed_hindcast_overwrites_no_file(tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    files = write_gfs(tmp_path / "gfs.csv", make_gfs_cycles(1, start=FIRST_CYCLE)), tmp_path / "out.csv"
    write_reports(tmp_path / "reports.csv", make_reports(1, start=FIRST_CYCLE))
    files[1].write_text("an earlier hindcast")
    before = [file.read_bytes() for file in files]
    assert cause in str(invoke_hindcast(tmp_path, *options).exception)
    assert [file.read_bytes() for file in files] == before
