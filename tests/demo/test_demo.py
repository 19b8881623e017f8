from datetime import UTC, datetime

import eccodes
import numpy as np
import pytest

from windvane.demo.server import SimulatedSources
from windvane.demo.weather import simulate_gfs_wind_ms, simulate_model_wind_ms, simulate_reported_wind
from windvane.domain.airport_directory import find_airport
from windvane.domain.records import ReportSeries
from windvane.domain.times import DAY, HOUR, floor_time
from windvane.domain.wind import compute_speed, to_knots
from windvane.sources.aviation_weather import AviationWeather
from windvane.sources.http import download, open_client
from windvane.sources.metar_archive import MetarArchive

NOW = datetime(2026, 3, 4, 9, 50, tzinfo=UTC)
LPMA = find_airport("LPMA")


@pytest.fixture(scope="module")
def sources():
    with SimulatedSources([LPMA, find_airport("KJFK"), find_airport("SBGL")], lambda: NOW) as running:
        yield running


@pytest.fixture(scope="module")
def http():
    with open_client(trust_env=False) as client:
        yield client


def test_eccodes_finds_the_simulated_wind_in_the_mirrors_file(sources, http):
    url = f"{sources.url}/gfs/gfs.20260304/06/atmos/gfs.t06z.pgrb2.0p25.f003"
    lines = download(http, f"{url}.idx", max_bytes=10_000).splitlines()
    content = download(http, url, max_bytes=10_000_000)
    handle = eccodes.codes_new_from_message(content[int(lines[-1].split(b":")[1]) :])
    (nearest,) = eccodes.codes_grib_find_nearest(handle, 32.75, 343.25)
    assert (eccodes.codes_get(handle, "shortName"), eccodes.codes_get(handle, "step")) == ("10v", 3)
    assert nearest.value == pytest.approx(
        simulate_gfs_wind_ms(32.75, -16.75, NOW.replace(hour=6), 3)[1], abs=0.006
    )


def test_feed_and_archive_agree_and_have_no_future_reports(sources, http):
    icaos = ["LPMA", "KJFK"]
    feed_reports = AviationWeather(http, sources.settings["metar_url"]).fetch_reports(icaos, 6)
    archive_reports = MetarArchive(http, sources.settings["metar_archive_url"]).fetch_reports(
        icaos, NOW - 6 * HOUR, NOW + DAY
    )
    winds = [
        {(r.icao, r.time, r.speed_ms, r.direction_deg_true, r.gust_ms) for r in rs}
        for rs in (feed_reports, archive_reports)
    ]
    assert winds[0] == winds[1]
    assert len(winds[0]) == 24


def test_reports_correlate_with_gfs_and_sometimes_exceed_madeiras_limit(sources, http):
    archive = MetarArchive(http, sources.settings["metar_archive_url"])
    start = floor_time(NOW, DAY) - 30 * DAY
    daily = (reports := ReportSeries.from_reports(archive.fetch_reports(["LPMA"], start, start + 30 * DAY)))[
        ::48
    ]
    gfs_ms = [
        compute_speed(simulate_gfs_wind_ms(LPMA.latitude, LPMA.longitude, start + (n - 0.25) * DAY, 6))
        for n in range(30)
    ]
    assert 0.6 < np.corrcoef(gfs_ms, daily.speed_ms)[0, 1] < 0.99
    northerly = (reports.direction_deg_true >= 300) | (reports.direction_deg_true <= 10)
    assert 0.02 < np.mean(northerly & (to_knots(reports.speed_ms) > 15.5)) < 0.3
    assert 0.02 < np.isfinite(reports.gust_ms).mean() < 0.3


def test_cork_always_has_a_gale_and_lisbon_light_wind():
    times = [NOW + n * 37 * HOUR for n in range(200)]
    cork, lisbon = (
        [simulate_reported_wind(find_airport(icao), time) for time in times] for icao in ("EICK", "LPPT")
    )
    assert all(wind.speed_kt >= 34 or (wind.gust_kt or 0) >= 43 for wind in cork)
    assert all(wind.speed_kt < 15 for wind in lisbon)


def test_ifs_errors_are_independent_of_gfs_errors():
    cycles = [floor_time(NOW, DAY) + n * 6 * HOUR for n in range(100)]
    gfs, ifs = (
        [
            simulate_model_wind_ms(name, 32.75, -16.75, cycle, 24)[0]
            - simulate_model_wind_ms(name, 32.75, -16.75, cycle + DAY, 0)[0]
            for cycle in cycles
        ]
        for name in ("gfs", "ifs")
    )
    assert min(np.std(gfs), np.std(ifs)) > 0.4
    assert abs(np.corrcoef(gfs, ifs)[0, 1]) < 0.3
