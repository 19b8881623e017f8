import json

import eccodes
import numpy as np
import pytest
from typer.testing import CliRunner

from tests.api.harness import ApiHarness, get_warning_codes
from tests.aviation.factories import NOW
from windvane.cli import app
from windvane.demo.mirror import ModelFiles
from windvane.demo.server import SimulatedSources
from windvane.domain.airport_directory import find_airport
from windvane.domain.times import HOUR, format_time, parse_time
from windvane.domain.weather_models import GFS
from windvane.domain.wind import compute_angle_diff

MARCH = "gfs/regional/gfs.20260304.t06z.0p25.f000-240.uv10.madeira-iberia.grib2"
AT = ["--at", format_time(NOW)]


@pytest.fixture(autouse=True)
def data_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("WINDVANE_DATA_DIR", str(tmp_path))


@pytest.fixture
def sources(monkeypatch):
    with SimulatedSources([find_airport("LPMA")], lambda: NOW) as running:
        running.requests, original = [], running.build_response
        running.build_response = lambda target, byte_range: (
            running.requests.append(target) or original(target, byte_range)
        )
        for name, value in running.settings.items():
            monkeypatch.setenv(
                f"WINDVANE_{name.upper()}", value if isinstance(value, str) else ",".join(value)
            )
        yield running


@pytest.fixture
def gribs(tmp_path):
    """Return `--grib` arguments for the simulated steps f003 to f012 of the 06Z cycle."""
    files, arguments = ModelFiles(GFS, [find_airport("LPMA")]), []
    for lead in 3, 6, 9, 12:
        (path := tmp_path / f"f{lead}").write_bytes(files.read(NOW - 4 * HOUR, lead, 0, files.size_bytes - 1))
        arguments += ["--grib", path]
    return arguments


def run_command(*arguments, command="forecast"):
    result = CliRunner().invoke(app, [command, *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


def test_forecast_from_fresh_database_matches_api_without_download(tmp_path, sources):
    api = ApiHarness(tmp_path).add_report(10, 15, "METAR \x1b[2J[bold]").add_taf().issue()
    options = ["--eta", "1430Z", "--max-crosswind-kt", "7"]
    assert run_command("lpma", *AT, *options, "--json") == [api.get_forecast(eta="1430Z", max_crosswind_kt=7)]
    table = run_command("LPMA", *AT, *options)
    assert all(
        expected_text in table
        for expected_text in ("36012KT", "UNVERIFIED", "Second-hand", "[2J[bold]", "PROB30 TEMPO")
    )
    assert ("\x1b" in table, sources.requests) == (False, [])


def test_forecast_with_late_database_runs_jobs_on_temporary_one(tmp_path, sources, gribs):
    api = ApiHarness(tmp_path).issue(issued_at=NOW - 3 * HOUR)
    (response,) = run_command("LPMA", *AT, "--json")
    assert (response["status"], response["warnings"], len(response["hours"])) == ("ok", [], 24)
    assert (response["latest_report"]["time"], api.get_forecast()["status"]) == (format_time(NOW), "late")

    sources.requests.clear()
    (from_files,) = run_command("LPMA", *gribs, "--json")
    assert ([end["runway"] for end in from_files["hours"][0]["runways"]], sources.requests) == (
        ["05", "23"],
        [],
    )


def test_forecast_from_files_uses_no_network_and_no_future_report(tmp_path, sources, gribs):
    (reports := tmp_path / "reports.txt").write_text(
        "LPMA 040930Z 18025KT\nLPMA 041000Z 18026KT\nLPMA 041030Z 09005KT"
    )
    (alone,), (with_reports,) = (
        run_command("LPMA", *gribs, *AT, *more, "--json") for more in ([], ["--observations", reports])
    )
    assert [hour["valid_time"] for hour in alone["hours"]] == [
        format_time(NOW + h * HOUR) for h in range(1, 9)
    ]
    assert (get_warning_codes(alone), sources.requests) == (["reports_missing", "runways_missing"], [])
    assert with_reports["latest_report"]["speed_kt"] == 26
    assert with_reports["hours"][0]["wind"] != alone["hours"][0]["wind"]


def test_taf_file_changes_the_forecast_only_from_its_issue_time(tmp_path, gribs):
    def run_with_taf(issued):
        text = f"issued,taf\n{format_time(issued)},TAF LPMA 0410/0510 27035G55KT TSRA BKN020CB"
        (path := tmp_path / "tafs.csv").write_text(text)
        return run_command("LPMA", *gribs, *AT, "--taf", path, "--json")[0]

    (alone,), current = run_command("LPMA", *gribs, *AT, "--json"), run_with_taf(NOW)
    assert run_with_taf(NOW + HOUR / 60) == alone
    assert current["risk"]["level"] == "high"
    assert current["hours"][2]["gust_p90_kt"] > alone["hours"][2]["gust_p90_kt"] + 5


def test_mistyped_report_does_not_change_forecast(tmp_path, gribs):
    reports, hours = tmp_path / "reports.txt", []
    for last in "", "LPMA 041000Z 240112KT":
        reports.write_text(f"LPMA 040900Z 24012KT\nLPMA 040930Z 24012KT\n{last}")
        (response,) = run_command("LPMA", *gribs, *AT, "--observations", reports, "--json")
        hours.append([(hour["speed_kt"], hour["gust_kt"], hour["limits"]) for hour in response["hours"]])
    assert (response["latest_report"]["speed_kt"], hours[1]) == (112, hours[0])


@pytest.mark.parametrize(
    ("wind", "doubt", "warning"),
    [
        ("35034KT", "wind", "report_not_used"),
        ("35010G46KT", "gust", "gust_not_used"),
        ("35025G48KT", None, None),
    ],
)
def test_rejected_report_still_counts_for_risk(tmp_path, gribs, wind, doubt, warning):
    (reports := tmp_path / "reports.txt").write_text(f"LPMA 040900Z 28005KT\nLPMA 041000Z {wind}")
    arguments = ["FNC", *gribs, "--observations", reports, "--at", "2026-03-04T10:05Z", "--eta", "1030Z"]
    (response,), table = run_command(*arguments, "--json"), run_command(*arguments)
    assert (response["risk"]["level"], response["latest_report"]["over_limits"][0]) == ("high", "landing 05")
    assert [code for code in get_warning_codes(response) if code.endswith("not_used")] == [warning] * bool(
        warning
    )
    assert ("Risk: HIGH" in table, f"{wind} at 10:00Z, is over" in table) == (True, True)
    assert (f"That {doubt} is in doubt" in table) is bool(doubt)


def test_briefing_matches_api_and_works_from_files(tmp_path, gribs):
    api = ApiHarness(tmp_path).add_metar("34022KT").issue()
    (schedule := tmp_path / "flights.csv").write_text(
        "Flight;Destination;ETA\nA1;FNC;1100Z\nA2;XXXX;1100Z\nA3;FNC;"
    )
    assert run_command(schedule, *AT, "--json", command="briefing") == (
        api.client.post("/briefing", content=schedule.read_bytes()).json()
    )
    table = run_command(schedule, *gribs, *AT, "--max-wind-kt", "1", command="briefing")
    assert all(
        expected_text in table
        for expected_text in ("HIGH", "XXXX is not a known airport", "Not briefed, A3, row 4")
    )


def test_issued_before_reads_past_forecast_from_database(tmp_path):
    api = ApiHarness(tmp_path).issue()
    then, api.now = api.get_forecast(), NOW + HOUR
    api.issue((200, 5))
    assert (
        run_command("LPMA", "--issued-before", format_time(NOW), "--json")
        == run_command("LPMA", *AT, "--json")
        == [then]
    )


@pytest.mark.parametrize("step_h", [1, 3])
def test_model_file_is_blended_with_gribs(tmp_path, gribs, step_h):
    rows = [f"{format_time(NOW + hour * HOUR)},0,{-10 - hour % 3}" for hour in range(-7, 12, step_h)]
    (path := tmp_path / "icon.csv").write_text("\n".join(["valid_time,u10_ms,v10_ms", *rows]))
    (response,) = run_command("LPMA", *gribs, "--at", format_time(NOW), "--model", f"ICON={path}", "--json")
    assert [(model["name"], model["weight"]) for model in response["weather_models"]] == [
        ("gfs", 0.5),
        ("icon", 0.5),
    ]
    speeds_kt = [hour["weather_models"]["icon"]["speed_kt"] for hour in response["hours"][:3]]
    assert speeds_kt == ([21.4, 23.3, 19.4] if step_h == 1 else [23.3] * 3)


def test_invalid_arguments_raise_specific_errors(gribs):
    for arguments, expected_text in [
        (["XXXX"], "not a known airport"),
        (["LPMA"], "give --grib"),
        (["LPMA", "--eta", "soon"], "such as 1430Z"),
        (["LPMA", "--grid", "--eta", "1430Z"], "--grid"),
        (["LPMA", *gribs[:2]], "needs two steps"),
        (["LPMA", *gribs, "--model", "icon.csv"], "NAME=FILE"),
        (["LPMA", *gribs, "--model", "a=1.csv", "--model", "A=2.csv"], "already in use"),
        (["LPMA", *gribs, "--model", "gfs=1.csv"], "already in use"),
        (["LPMA", "LPPS", *gribs, "--model", "a=1.csv"], "for one airport"),
        (["LPMA", "--model", "a=1.csv"], "needs GFS from a file"),
        (["LPMA", "--taf", "tafs.csv"], "--taf needs GFS from a file"),
        (["LPMA", *gribs, "--at", "2026-03-01T00:00"], "before the files' first cycle"),
    ]:
        with pytest.raises(ValueError, match=expected_text):
            run_command(*arguments)


def test_real_cycle_gives_24_hours(real_data):
    rows = [
        line.split()
        for line in run_command("LPMA", "--grib", real_data / MARCH).splitlines()
        if line.endswith("KT ")
    ]
    assert [row[1] for row in rows] == [f"{(7 + hour) % 24:02d}Z" for hour in range(24)]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("20210604*f000", [-0.246, -1.585, -0.186, -5.365, 0.934, -0.225, -5.376, -6.595]),
        ("20210604*f003", [-1.505, -1.418, -0.505, -5.928, 2.595, 4.062, -1.075, -6.508]),
        ("20260304", [-0.681, -3.592, 1.819, -9.372, 0.839, -0.502, 0.449, -7.692]),
        ("20260422", [0.418, 1.035, 1.028, -1.125, -1.612, 0.285, -4.212, -0.845]),
    ],
)
def test_grid_matches_known_values_at_madeira(real_data, name, expected):
    (path,) = real_data.glob(f"gfs/*/gfs.{name}*")
    (response,) = run_command("LPMA", "--grib", path, "--grid", "--json")
    assert [point["gfs"][0][part] for point in response["points"] for part in ("u_ms", "v_ms")] == expected


@pytest.mark.parametrize(
    ("name", "icao"),
    [("adriatic", "LDSP"), ("biscay", "LEBB"), ("f006.all.poland", "EPWA")],
)
def test_grid_of_real_files_matches_eccodes(real_data, name, icao):
    (path,) = real_data.glob(f"gfs/regional/*{name}.grib2")
    (response,) = run_command(icao, "--grib", path, "--grid", "--json")
    expected = read_eccodes_winds(
        path, [(point["latitude"], point["longitude"]) for point in response["points"]]
    )
    for part in "uv":
        steps = zip(*(point["gfs"] for point in response["points"]), strict=True)
        served = {step[0]["valid_time"]: [vector[f"{part}_ms"] for vector in step] for step in steps}
        assert served.keys() == expected[part].keys()
        np.testing.assert_allclose(
            [served[time] for time in expected[part]], list(expected[part].values()), atol=6e-4
        )


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("uv925", "has no wind"),
        ("constant-field", "has no wind"),
        ("2p50", "grid of 2.5°"),
        ("1p00.f006", "grid of 1°"),
        ("edition1", "grid of 0.5°"),
        ("adriatic", "leaves LPMA outside"),
    ],
)
def test_unusable_real_files_are_rejected_with_cause(real_data, name, cause):
    (path,) = real_data.glob(f"gfs/*/*{name}*")
    with pytest.raises(ValueError, match=cause):
        run_command("LPMA", "--grib", path, "--grid")


def read_eccodes_winds(path, points):
    winds, indices_by_grid = {"u": {}, "v": {}}, {}
    with path.open("rb") as file:
        while message := eccodes.codes_grib_new_from_file(file):
            keys = (
                "parameterCategory",
                "parameterNumber",
                "typeOfFirstFixedSurface",
                "scaledValueOfFirstFixedSurface",
            )
            part = {(2, 2, 103, 10): "u", (2, 3, 103, 10): "v"}.get(
                tuple(eccodes.codes_get_long(message, key) for key in keys)
            )
            if part and (time := eccodes.codes_get(message, "validityTime")) % 300 == 0:
                valid_time = parse_time(f"{eccodes.codes_get(message, 'validityDate')}T{time:04d}")
                if (grid := eccodes.codes_get(message, "md5GridSection")) not in indices_by_grid:
                    north, east = (
                        eccodes.codes_get_array(message, key) for key in ("latitudes", "longitudes")
                    )
                    indices_by_grid[grid] = [
                        np.argmin(np.hypot(north - lat, compute_angle_diff(east, lon))) for lat, lon in points
                    ]
                winds[part][format_time(valid_time)] = eccodes.codes_get_values(message)[
                    indices_by_grid[grid]
                ]
            eccodes.codes_release(message)
    return winds


def test_gap_in_files_is_reported_and_not_interpolated(tmp_path):
    files = ModelFiles(GFS, [find_airport("LPMA")])
    steps = (files.read(NOW - 4 * HOUR, lead, 0, files.size_bytes - 1) for lead in (3, 6, 9, 24, 27))
    (path := tmp_path / "gap.grib2").write_bytes(b"".join(steps))
    (response,) = run_command("LPMA", *AT, "--grib", path, "--json")
    after_gap = next(hour for hour in response["hours"] if parse_time(hour["valid_time"]) > NOW + 5 * HOUR)
    assert (after_gap["significant_change"], after_gap["direction_change_deg"]) == (None, None)
    (window,) = run_command("LPMA", *AT, "--grib", path, "--json", "--eta", format_time(NOW + 5 * HOUR))
    assert (len(window["hours"]), window["warnings"][-1]["code"]) == (2, "window_has_gap")
