"""An airport's position and runways, as the API serves them."""

import json

import pytest
from typer.testing import CliRunner

from tests.service.harness import START, assert_grid_matches_simulation, open_harness
from windvane.cli import app
from windvane.demo.mirror import ModelFiles
from windvane.demo.weather import simulate_gfs_wind_ms
from windvane.domain.airport_directory import find_airport
from windvane.domain.airports import AirportDescription
from windvane.domain.times import HOUR
from windvane.domain.weather_models import GFS
from windvane.domain.wind import compute_speed, to_knots

HEADER = (
    "airport_ident,closed,le_ident,le_latitude_deg,le_longitude_deg,le_heading_degT,"
    "he_ident,he_latitude_deg,he_longitude_deg,he_heading_degT\n"
)
QUIET = {"ifs_mirrors": (), "aloft": False}


def test_gfs_stored_for_a_wrong_position_is_not_used_after_its_correction(tmp_path):
    wrong = AirportDescription(latitude=50.54, longitude=4.29)
    simulated = [find_airport("EBBR"), find_airport("XBBR", wrong)]
    with open_harness(tmp_path, simulated, airports=["EBBR"], airport={"EBBR": wrong}, **QUIET) as harness:
        harness.run()
        assert harness.web.get("/forecast/EBBR/grid").json()["points"][0]["latitude"] == 50.75
        harness.start(airport={})
        assert harness.web.get("/forecast/EBBR").status_code == 503
        harness.run()
        grid = harness.web.get("/forecast/EBBR/grid").json()
        assert (grid["points"][0]["latitude"], grid["points"][0]["longitude"]) == (51, 4.25)
        assert_grid_matches_simulation(grid, harness.clock().replace(hour=6))


def test_served_headings_are_corrected_or_overridden(tmp_path):
    """Made-up rows with the faults of the public file: a magnetic heading, and a mistyped threshold."""
    rows = [
        "FALE,0,06,,,61,24,,,241",
        "CYIV,0,12,53.86,-94.65,123,30,53.85,-94.65,303",
        "EHAM,0,09,,,87,27,,,267",
    ]
    (path := tmp_path / "runways.csv").write_text(HEADER + "\n".join(rows))
    icaos, descriptions = ["FALE", "CYIV", "EHAM"], {"EHAM": {"runways": {"06": 58, "24": 238}}}
    simulated = [*map(find_airport, icaos)]
    with open_harness(
        tmp_path, simulated, airports=icaos, airport=descriptions, runways_url=str(path), **QUIET
    ) as harness:
        harness.run()
        served = [
            {
                end["runway"]: end["heading_deg_true"]
                for end in harness.get_forecast(icao)["hours"][0]["runways"]
            }
            for icao in icaos
        ]
    assert served == [
        pytest.approx({"06": 34, "24": 214}, abs=1.5),
        {"12": 123, "30": 303},
        {"06": 58, "24": 238},
    ]


def test_forecast_command_uses_the_airports_position(tmp_path):
    files, arguments = (
        ModelFiles(GFS, [find_airport("XBRU", AirportDescription(latitude=50.9, longitude=4.49))]),
        [],
    )
    for lead in 3, 6, 9, 12:
        (path := tmp_path / f"f{lead}").write_bytes(
            files.read(START - 4 * HOUR, lead, 0, files.size_bytes - 1)
        )
        arguments += ["--grib", str(path)]
    result = CliRunner().invoke(app, ["forecast", "BRU", *arguments, "--json"], catch_exceptions=False)
    [response] = json.loads(result.stdout)
    [noon] = [hour["gfs"] for hour in response["hours"] if "T12:" in hour["valid_time"]]
    simulated_kt = to_knots(compute_speed(simulate_gfs_wind_ms(50.9, 4.49, START - 4 * HOUR, 6)))
    assert (response["icao"], noon["speed_kt"]) == ("EBBR", pytest.approx(simulated_kt, abs=0.1))
