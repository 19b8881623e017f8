"""IFS, from its mirrors to the store, in the real service."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Event
from unittest.mock import patch

import eccodes
import numpy as np
import pytest
from sqlalchemy import update

from tests.service.faults import MIRROR_FAULTS, limit_to_model
from tests.service.harness import START, open_harness
from tests.sources.stub_server import Response, run_stub_server
from windvane.demo.weather import simulate_model_wind_ms
from windvane.domain.airport_directory import find_airport
from windvane.domain.times import DAY, HOUR, from_epoch_h, parse_time
from windvane.domain.weather_models import GFS, IFS, find_cell
from windvane.storage.cycles import find_newest_complete_cycles, read_steps, save_cycle
from windvane.storage.tables import cycles

LPMA = find_airport("LPMA")
CELL = find_cell(LPMA.latitude, LPMA.longitude)
SHIFTS_K = {"10u": 270, "10v": 280}


@pytest.fixture(scope="module")
def shared_harness(tmp_path_factory):
    """Yield a service with only a few steps around the faulty one, to save time."""
    with open_harness(tmp_path_factory.mktemp("ifs")) as harness:
        with patch("windvane.settings.schema.GRIB_MODELS", (GFS, replace(IFS, leads_h=(6, 18, 21, 24)))):
            harness.start(ifs_mirrors=harness.sources.ifs_mirrors, history_days=1)
        harness.run()
        yield harness


@pytest.fixture
def harness(shared_harness):
    shared_harness.sources.fault = None
    return shared_harness


def run_jobs(harness, *names):
    jobs = {job.name: job for job in harness.jobs}
    for name in names:
        jobs[name].run(harness.store, harness.clock)


def read_stored_steps(harness, model=IFS, icao="LPMA", cell=CELL):
    with harness.store.begin_read() as connection:
        return read_steps(connection, icao, cell, harness.clock() - 2 * DAY, harness.clock(), model)


def find_newest_cycle(harness):
    with harness.store.begin_read() as connection:
        return find_newest_complete_cycles(connection, harness.clock(), IFS)["LPMA"]


def assert_matches_simulation(steps):
    true_ms = [
        simulate_model_wind_ms("ifs", *np.transpose(CELL.points), from_epoch_h(cycle_h), valid_h - cycle_h)
        for cycle_h, valid_h in zip(steps.cycle_epoch_h.tolist(), steps.valid_epoch_h.tolist(), strict=True)
    ]
    np.testing.assert_allclose(steps.uv_ms, true_ms, atol=0.006)


def test_newest_cycle_is_complete_and_past_cycles_have_their_first_steps(tmp_path):
    with open_harness(tmp_path, history_days=1) as harness:
        harness.start(ifs_mirrors=harness.sources.ifs_mirrors)
        harness.run()
        steps = read_stored_steps(harness)
        leads = (steps.valid_epoch_h - steps.cycle_epoch_h).tolist()
        assert (find_newest_cycle(harness), leads) == (
            START - 10 * HOUR,
            [*IFS.history_leads_h * 3, *IFS.leads_h],
        )
        assert_matches_simulation(steps)
        assert all(f'"{job}"' in harness.web.get("/metrics").text for job in ("ifs", "ifs_history"))

        harness.clock.now = IFS.get_arrival_time(START - 4 * HOUR) - HOUR / 3
        harness.sources.requests.clear()
        harness.run()
        assert not [request for request in harness.sources.requests if request.target.startswith("/ifs/")]
        harness.clock.now += HOUR / 3
        run_jobs(harness, "ifs", "issue")
        forecast = harness.get_forecast()
        assert [parse_time(forecast[key]) for key in ("issued_at", "ifs_cycle")] == [
            harness.clock(),
            find_newest_cycle(harness),
        ]
        assert find_newest_cycle(harness) == START - 4 * HOUR


def test_moved_files_are_fetched_with_ifs_layouts(tmp_path):
    def serve_moved_files(request):
        is_moved = "/moved/" in request.target
        return request.build_response(request.target.replace("/moved/", "/")) if is_moved else Response(404)

    with open_harness(tmp_path, ifs_layouts=f"moved/{IFS.layouts[0]}") as harness:
        harness.start(ifs_mirrors=harness.sources.ifs_mirrors)
        harness.sources.fault = serve_moved_files
        run_jobs(harness, "ifs")
        assert find_newest_cycle(harness) == START - 10 * HOUR


@pytest.mark.parametrize("name", MIRROR_FAULTS)
def test_faulty_cycle_is_not_stored_until_it_is_valid(harness, name):
    before, (fault, cause) = find_newest_cycle(harness), MIRROR_FAULTS[name]
    harness.sources.fault = limit_to_model(IFS, fault)
    harness.clock.now = IFS.get_arrival_time(before + IFS.cycle_interval)
    run_jobs(harness, "ifs")
    assert cause in harness.get_job_problem("ifs")
    assert find_newest_cycle(harness) == before

    harness.sources.fault = None
    harness.clock.now += HOUR
    run_jobs(harness, "ifs")
    assert (harness.get_job_problem("ifs"), find_newest_cycle(harness)) == (None, before + IFS.cycle_interval)
    assert_matches_simulation(read_stored_steps(harness))


def test_hanging_mirror_delays_no_forecast(harness):
    requested, released = Event(), Event()

    def wait_for_release(request):
        requested.set()
        released.wait(60)

    harness.sources.fault = limit_to_model(IFS, wait_for_release)
    harness.clock.now += 8 * HOUR
    with ThreadPoolExecutor() as pool:
        hanging = pool.submit(run_jobs, harness, "ifs")
        try:
            assert requested.wait(60)
            run_jobs(harness, "gfs", "gfs_history", "reports", "issue")
            assert (harness.get_forecast()["status"], hanging.done()) == ("ok", False)
            assert harness.get_gfs_cycle() == GFS.list_due_cycles(harness.clock() - HOUR / 6)[0]
        finally:
            released.set()


def test_corrupt_stored_cycle_blocks_no_forecast_and_is_refetched(tmp_path):
    with open_harness(tmp_path) as harness:
        harness.start(ifs_mirrors=harness.sources.ifs_mirrors)
        run_jobs(harness, "gfs", "ifs", "reports")
        with harness.store.begin_write() as connection:
            connection.execute(update(cycles).filter_by(model="ifs").values(steps=b"\x02 damaged"))
        run_jobs(harness, "issue")
        assert (harness.get_forecast()["status"], harness.get_forecast()["ifs_cycle"]) == ("ok", None)
        run_jobs(harness, "ifs")
        assert len(read_stored_steps(harness)) == len(IFS.leads_h)


def test_gfs_on_an_ifs_mirror_is_rejected(harness):
    def mark_as_gfs(request):
        response = request.build_response()
        body = bytearray(response.body)
        if request.byte_range:
            body[21:23], body[122] = (7).to_bytes(2), 96
        return replace(response, body=bytes(body))

    harness.sources.fault = limit_to_model(IFS, mark_as_gfs)
    harness.clock.now += 8 * HOUR
    run_jobs(harness, "ifs")
    assert "is from GFS, not from IFS" in harness.get_job_problem("ifs")


def test_cycle_ending_at_f042_is_served_until_refetched_in_full(tmp_path):
    with open_harness(tmp_path) as harness:
        run_jobs(harness, "gfs")
        with harness.store.begin_write() as connection:
            save_cycle(
                connection, {"LPMA": read_stored_steps(harness, GFS)[:14]}, {"LPMA": CELL}, GFS.layouts[0]
            )
        run_jobs(harness, "reports", "issue")
        assert (harness.get_forecast()["status"], harness.get_gfs_cycle()) == ("ok", START - 4 * HOUR)
        run_jobs(harness, "gfs")
        assert len(read_stored_steps(harness, GFS)) == len(GFS.leads_h)


class RealMirror:
    """ECMWF's real index, and its real temperature field relabelled as wind: only the values are shifted."""

    def __init__(self, directory):
        self.index = next(directory.glob("*.index")).read_bytes().replace(b'"ai"', b'"od"')
        self.lines = {line["param"]: line for line in map(json.loads, self.index.splitlines())}
        self.message = next(directory.glob("*.grib2")).read_bytes()
        self.winds = {param: self._make_wind_message(param) for param in SHIFTS_K}

    def _make_wind_message(self, param):
        handle = eccodes.codes_new_from_message(self.message)
        values = eccodes.codes_get_values(handle)
        eccodes.codes_set(handle, "shortName", param)
        eccodes.codes_set_values(handle, values - SHIFTS_K[param])
        message = eccodes.codes_get_message(handle)
        eccodes.codes_release(handle)
        return message

    def __call__(self, request):
        path = r"/(\d{8})/(\d\d)z/ifs/0p25/oper/\1(?:\2)0000-(\d+)h-oper-fc\.(index|grib2)"
        match = re.fullmatch(path, request.path)
        if not match:
            return Response(status=404)
        if match[4] == "index":
            return Response(self.index)
        first, last = map(int, re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers["Range"]).groups())
        (param,) = (
            p
            for p in SHIFTS_K
            if (self.lines[p]["_offset"], self.lines[p]["_length"]) == (first, last - first + 1)
        )
        handle = eccodes.codes_new_from_message(self.winds[param])
        for key, value in {
            "dataDate": int(match[1]),
            "dataTime": 100 * int(match[2]),
            "step": int(match[3]),
        }.items():
            eccodes.codes_set(handle, key, value)
        body = eccodes.codes_get_message(handle).ljust(last - first + 1, b"\0")
        eccodes.codes_release(handle)
        return Response(body, 206, headers={"Content-Range": f"bytes {first}-{last}/136000000"})


def test_real_ecmwf_grid_and_index_give_correct_points_across_the_antimeridian(tmp_path, real_data):
    mirror = RealMirror(real_data / "ecmwf")
    # Savusavu lies west of 180°, Taveuni just east of it, and the made-up field in the cell that ends on it.
    airports = {
        "airports": ["NFNS", "NFNM", "ZZZZ", "LPMA", "EGLC"],
        "airport": {"ZZZZ": {"name": "Dateline", "latitude": -16.6, "longitude": 179.9}},
    }
    with (
        run_stub_server(mirror) as (url, requests),
        open_harness(tmp_path, ifs_mirrors=[url], **airports) as harness,
    ):
        run_jobs(harness, "ifs")
        assert len(requests) == 3 * len(IFS.leads_h)
        real = eccodes.codes_new_from_message(mirror.message)
        for airport in harness.settings.list_served_airports():
            cell = find_cell(airport.latitude, airport.longitude)
            steps = read_stored_steps(harness, IFS, airport.icao, cell)
            nearest = [eccodes.codes_grib_find_nearest(real, *point)[0] for point in cell.points]
            assert all(point.distance < 0.01 for point in nearest)
            expected = [[point.value - shift for shift in SHIFTS_K.values()] for point in nearest]
            assert len({u for u, _ in expected}) > 2
            np.testing.assert_allclose(steps.uv_ms, [expected] * len(IFS.leads_h), atol=0.02)
        eccodes.codes_release(real)
