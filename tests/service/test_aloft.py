"""Winds aloft, from the mirror or from files to the response."""

import json
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import eccodes
import numpy as np
import pytest
from typer.testing import CliRunner

from tests.service.faulty_sources import StreamedResponse
from tests.service.harness import SIMULATED_AIRPORTS, START, open_harness
from windvane.cli import app
from windvane.demo.mirror import ModelFiles
from windvane.demo.weather import compute_standard_height_m, simulate_gfs_wind_ms, simulate_wind_aloft_ms
from windvane.domain.airport_directory import find_airport
from windvane.domain.times import DAY, HOUR, parse_time
from windvane.domain.weather_models import GFS, find_cell
from windvane.sources.grib.fields import select_levels

LPMA, CYCLE = SIMULATED_AIRPORTS[0], START - 4 * HOUR
KT, FT = 1852 / 3600, 0.3048


@pytest.fixture
def harness(tmp_path):
    with open_harness(tmp_path, aloft=True) as harness:
        yield harness


def forecast_from_files(icaos, paths, *options):
    arguments = ["forecast", *icaos, *(f"--grib={path}" for path in paths), "--aloft", *options]
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def get_vector(wind):
    return np.array([wind["u_ms"], wind["v_ms"]])


def test_each_hour_has_level_winds_and_shear_down_to_the_surface_forecast(harness):
    harness.run()
    response, surface = harness.web.get("/forecast/lpma/aloft").json(), harness.get_forecast()["hours"]
    assert [hour["valid_time"] for hour in response["hours"]] == [hour["valid_time"] for hour in surface]
    assert "microbursts or rotors" in response["note"]

    hour, cell = response["hours"][0], find_cell(LPMA.latitude, LPMA.longitude)  # 11Z, between f003 and f006
    assert (hour["surface"]["source"], hour["surface"]["speed_kt"]) == ("forecast", surface[0]["speed_kt"])
    assert [level["level_hpa"] for level in hour["levels"]] == [1000, 975, 950, 925, 900, 850]
    for level in hour["levels"]:
        at_10m = [simulate_gfs_wind_ms(*np.transpose(cell.points), CYCLE, lead) for lead in (3, 6)]
        f003, f006 = (cell.interpolate(simulate_wind_aloft_ms(uv, level["level_hpa"])) for uv in at_10m)
        assert get_vector(level) == pytest.approx(f003 / 3 + f006 * 2 / 3, abs=0.02)
        above_ft = compute_standard_height_m(level["level_hpa"]) / FT - LPMA.elevation_ft
        assert level["height_above_aerodrome_ft"] == pytest.approx(above_ft, abs=2)

    lowest, second = hour["levels"][:2]
    assert lowest["shear_kt"] == pytest.approx(
        np.hypot(*get_vector(lowest) - get_vector(hour["surface"])) / KT, abs=0.06
    )
    depth_ft = second["height_above_aerodrome_ft"] - lowest["height_above_aerodrome_ft"]
    rate = np.hypot(*get_vector(second) - get_vector(lowest)) / KT / depth_ft * 1000
    assert second["shear_kt_per_1000ft"] == pytest.approx(rate, abs=0.06)

    panel = harness.web.get("/airport/LPMA").text.partition('id="aloft"')[2]
    assert panel.count('width="100%" y=') == 24 * 6  # a layer for each hour and level
    assert f'<th scope="row">{second["height_above_aerodrome_ft"]:,}</th>' in panel

    harness.sources.requests.clear()
    harness.run()
    assert not [request for request in harness.sources.requests if request.byte_range]


def test_hanging_download_delays_no_surface_forecast(harness):
    harness.run()
    jobs, requested, released = {job.name: job for job in harness.jobs}, Event(), Event()

    def fail_level_requests_slowly(request):
        if request.byte_range.startswith("bytes=0-"):  # the levels come first in a file
            requested.set()
            released.wait(60)
            return StreamedResponse(500, [])
        return None

    def ingest_next_cycle():
        harness.clock.now += 6 * HOUR
        for name in ("gfs", "issue"):
            jobs[name].run(harness.store, harness.clock)

    harness.sources.fault = fail_level_requests_slowly
    ingest_next_cycle()
    with ThreadPoolExecutor() as pool:
        hanging = pool.submit(jobs["aloft"].run, harness.store, harness.clock)
        assert requested.wait(60)
        ingest_next_cycle()
        assert (harness.get_gfs_cycle(), hanging.done()) == (CYCLE + 12 * HOUR, False)
        released.set()

    old = harness.web.get("/forecast/LPMA/aloft").json()
    assert (parse_time(old["gfs_cycle"]), old["status"]) == (CYCLE, "late")
    harness.run(hours_later=54)  # past the last step of CYCLE
    assert harness.get_forecast()["status"] == "ok"
    expired = harness.web.get("/forecast/LPMA/aloft")
    assert (expired.status_code, "cannot be had" in expired.json()["detail"]) == (503, True)
    page = harness.web.get("/airport/LPMA")
    assert (page.status_code, "no winds aloft at present" in page.text) == (200, True)


def test_disabled_aloft_fetches_nothing_and_names_its_setting(tmp_path):
    with open_harness(tmp_path) as harness:
        response = harness.web.get("/forecast/LPMA/aloft")
        assert "aloft" not in [job.name for job in harness.jobs]
    assert (response.status_code, "WINDVANE_ALOFT" in response.json()["detail"]) == (404, True)


def test_high_airport_gets_higher_levels():
    assert [select_levels(find_airport(icao))[-1] for icao in ("LPMA", "LEMD", "KDEN", "SLLP")] == [
        850,
        850,
        750,
        500,
    ]


def test_three_hourly_files_give_every_hour_and_the_surface_forecast(tmp_path):
    files, path = ModelFiles(GFS, [LPMA]), tmp_path / "two-steps.grib2"
    path.write_bytes(b"".join(files.read(CYCLE, lead, 0, files.size_bytes - 1) for lead in (3, 6)))
    (response,) = json.loads(forecast_from_files(["LPMA"], [path], "--json"))
    assert [hour["surface"]["source"] for hour in response["hours"]] == [
        "gfs",
        "forecast",
        "forecast",
        "forecast",
    ]
    with pytest.raises(ValueError, match="no step in the 24 h from 2026-03-05"):
        forecast_from_files(["LPMA"], [path], f"--at={CYCLE + DAY}")


def read_with_eccodes(path, airports):
    """Return the values at ecCodes' nearest points, weighted bilinearly."""
    values = {}
    with path.open("rb") as file:
        while message := eccodes.codes_grib_new_from_file(file):
            kind, level = (eccodes.codes_get(message, key) for key in ("typeOfLevel", "level"))
            is_low_level = kind == "isobaricInhPa" and level >= 850
            name = (is_low_level or kind == "surface") and eccodes.codes_get(message, "shortName")
            if name == "orog" or (name in ("u", "v", "gh") and is_low_level):
                for airport in airports:
                    values[airport.icao, name, level] = sum(
                        p.value
                        * (1 - 4 * abs(p.lat - airport.latitude))
                        * (1 - 4 * abs(p.lon - airport.longitude))
                        for p in eccodes.codes_grib_find_nearest(
                            message, airport.latitude, airport.longitude, npoints=4
                        )
                    )
            eccodes.codes_release(message)
    return values


def test_real_files_match_eccodes_and_omit_levels_below_ground(real_data):
    paths, airports = (
        sorted(real_data.glob("gfs/regional/*.poland.grib2")),
        [*map(find_airport, ("EPWA", "EPKK"))],
    )
    direct, omitted_count = [read_with_eccodes(path, airports) for path in paths], 0
    for airport, response in zip(
        airports, json.loads(forecast_from_files(["EPWA", "EPKK"], paths, "--json")), strict=True
    ):
        times = [hour["valid_time"] for hour in response["hours"]]
        assert times == ["2020-08-04T12:00:00Z", "2020-08-04T18:00:00Z", "2020-08-05T00:00:00Z"]
        for hour, read in zip(response["hours"], direct, strict=True):
            ground_m = max(airport.elevation_ft * FT, read[airport.icao, "orog", 0])
            above = [
                hpa for hpa in (1000, 975, 950, 925, 900, 850) if read[airport.icao, "gh", hpa] > ground_m
            ]
            assert [level["level_hpa"] for level in hour["levels"]] == above
            omitted_count += 6 - len(above)
            for level in hour["levels"]:
                u, v, height_m = (read[airport.icao, name, level["level_hpa"]] for name in ("u", "v", "gh"))
                assert get_vector(level) == pytest.approx([u, v], abs=0.001)
                assert level["height_above_aerodrome_ft"] == pytest.approx(
                    height_m / FT - airport.elevation_ft, abs=0.51
                )
    assert omitted_count == 6


def test_one_step_suffices_and_surface_files_are_rejected(real_data):
    text = forecast_from_files(["EPWA"], real_data.glob("gfs/regional/*.f012.all.poland.grib2"))
    assert [line.split()[-3:] for line in text.splitlines() if "1000 hPa" in line] == [["76", "34009KT", "–"]]
    with pytest.raises(ValueError, match="no low pressure level"):
        forecast_from_files(["LPMA"], real_data.glob("gfs/regional/gfs.20260422*"))
