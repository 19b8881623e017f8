import shutil
import sys

import pytest
from sqlalchemy import event, func, select

from tests.service.faulty_sources import StreamedResponse
from tests.service.harness import START, assert_grid_matches_simulation, open_harness
from tests.service.instance import wait_until
from windvane.cli.check import run_checks
from windvane.demo.server import Response
from windvane.domain.times import DAY, HOUR, format_time, parse_time
from windvane.domain.weather_models import GFS
from windvane.storage import tables


@pytest.fixture
def harness(tmp_path):
    with open_harness(tmp_path) as harness:
        harness.run()
        yield harness


def count_rows(harness, table):
    with harness.store.begin_read() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def wait_for_status(harness, status):
    """Wait for `status`: the API reads the clock's and the store's problems only once a second."""
    wait_until(
        lambda: harness.get_forecast()["status"] == status, lambda: str(harness.get_forecast()["warnings"])
    )


def test_full_disk_makes_forecast_late_until_space_returns(harness):
    harness.start(history_days=1)

    def limit_page_count(connection, *_):
        connection.execute("PRAGMA max_page_count = 1")  # SQLite then allows only what it has

    event.listen(harness.store.engine, "checkout", limit_page_count)
    for _ in range(3):
        harness.run(hours_later=3)
    assert "disk is full" in harness.get_job_problem("issue")
    assert harness.get_forecast()["status"] == "late"
    assert parse_time(harness.get_forecast()["hours"][0]["valid_time"]) > harness.clock()

    event.remove(harness.store.engine, "checkout", limit_page_count)
    harness.store.engine.dispose()
    harness.run()
    wait_for_status(harness, "ok")
    assert harness.get_gfs_cycle() == GFS.list_due_cycles(harness.clock())[0]
    assert len(harness.read_reports("LPMA", START, harness.clock())) == 19


@pytest.mark.parametrize("jump", [400 * DAY, -400 * DAY, -3 * HOUR])
def test_temporary_clock_jump_loses_no_forecast(harness, jump):
    before, issued = harness.get_forecast(), count_rows(harness, tables.forecasts)
    harness.sources._clock = lambda: START
    harness.clock.now = START + jump
    for _ in range(2):
        response = harness.web.get("/forecast/LPMA")
        assert response.status_code == 503 or response.json()["status"] == "late"
        harness.run()
    harness.clock.now = START
    harness.run()
    assert count_rows(harness, tables.forecasts) >= issued
    wait_for_status(harness, "ok")
    assert [hour["valid_time"] for hour in harness.get_forecast()["hours"]] == [
        h["valid_time"] for h in before["hours"]
    ]


def read_forecast_rows(harness):
    with harness.store.begin_read() as connection:
        return connection.execute(select(tables.forecasts).order_by(tables.forecasts.c.issued_at)).all()


def assert_clock_warning(harness, skew):
    wait_until(lambda: f"clock is {skew}" in str(harness.get_forecast()["warnings"]))
    assert harness.get_forecast()["status"] == "late"


@pytest.mark.parametrize("at_start", [False, True])
def test_clock_set_back_is_reported_and_forecasts_are_unchanged(harness, at_start):
    for hours in (4, 18):
        harness.run(hours)
    true_time, before = harness.clock(), read_forecast_rows(harness)
    harness.sources._clock = lambda: true_time
    harness.clock.now -= 20 * HOUR
    if at_start:
        harness.start()
    for _ in range(2):
        assert_clock_warning(harness, "20 h behind")
        harness.run()
    assert read_forecast_rows(harness) == before

    harness.clock.now = true_time = true_time + HOUR
    harness.run()
    wait_for_status(harness, "ok")
    assert read_forecast_rows(harness)[:-1] == before


def test_slow_clock_backdates_no_forecast(harness):
    before = read_forecast_rows(harness)
    harness.sources._clock = lambda: START + 22 * HOUR
    harness.clock.now += 2 * HOUR
    harness.start()
    harness.run()
    assert_clock_warning(harness, "20 h behind")
    assert read_forecast_rows(harness) == before


def test_clock_ahead_during_source_outage_recovers(harness):
    harness.sources.fault = lambda _: StreamedResponse(503, [])
    harness.run(hours_later=5)
    assert read_forecast_rows(harness)[-1].issued_at == START + 5 * HOUR
    harness.sources.fault, harness.clock.now = None, START + HOUR
    harness.run()
    wait_for_status(harness, "ok")
    assert [row.issued_at for row in read_forecast_rows(harness)] == [START, START + HOUR]


def assert_probes_report(harness, expected):
    wait_until(lambda: harness.web.get("/readyz").status_code == 503)
    for path in ("/readyz", "/airports"):
        response = harness.web.get(path)
        assert (response.status_code, expected in response.text) == (503, True)
    store = next(run_checks(harness.settings, harness.clock()))
    assert (store.status, expected in store.detail) == ("FAILED", True)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows a deleted file that is in use")
@pytest.mark.parametrize("is_recreated", [False, True])
def test_deleted_data_directory_is_reported_and_not_recreated(harness, tmp_path, is_recreated):
    shutil.rmtree(tmp_path)
    if is_recreated:
        tmp_path.mkdir()
    assert_probes_report(harness, "deleted")
    harness.run(hours_later=1)
    assert "deleted" in next(job.last_problem for job in harness.jobs if job.name == "issue")
    assert not list(tmp_path.glob("*.sqlite3"))


@pytest.mark.parametrize("table", ["forecasts", "cycles"])
def test_zeroed_database_page_is_reported(harness, tmp_path, table):
    assert harness.web.get("/readyz").status_code == 200
    with harness.store.begin_read() as connection:
        connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").all()
        page = connection.exec_driver_sql(
            "SELECT rootpage FROM sqlite_master WHERE name = ?", (table,)
        ).scalar()
    with (tmp_path / "windvane.sqlite3").open("r+b") as file:
        file.seek(4096 * (page - 1))
        file.write(bytes(4096))
    assert_probes_report(harness, "damaged")


def test_corrupt_taf_is_unreadable_until_fetched_again(harness):
    text = harness.get_forecast()["taf"]["raw"]
    with harness.store.begin_write() as connection:
        connection.execute(tables.tafs.update().values(taf=b"\0"))
    harness.start()
    response = harness.get_forecast()
    assert ("taf_unreadable" in str(response["risk"]), response["taf"]["raw"]) == (True, "")
    harness.run()
    assert harness.get_forecast()["taf"]["raw"] == text


def test_airport_can_be_removed_and_added_again(harness):
    harness.start(airports=("LPMA", "LPPS"), history_days=1)
    harness.run()
    assert_grid_matches_simulation(harness.web.get("/forecast/LPPS/grid").json(), harness.get_gfs_cycle())

    harness.start(airports=("LPPS",))
    harness.run(hours_later=7)
    assert harness.web.get("/forecast/LPMA").status_code == 404

    harness.start(airports=("LPMA", "LPPS"))
    assert harness.get_forecast()["status"] == "late"
    harness.run()
    assert harness.get_forecast()["status"] == "ok"
    assert (
        harness.web.get("/forecast/LPMA", params={"issued_before": format_time(START + HOUR)}).status_code
        == 200
    )
    assert len(harness.read_reports("LPMA", START, harness.clock())) == 15


def test_airport_added_during_download_keeps_the_download(tmp_path):
    with open_harness(tmp_path) as harness:
        jobs = {job.name: job for job in harness.jobs}

        def add_airport(request):
            if request.target.endswith(".f021.idx") and len(harness.live.airports) == 1:
                harness.live.current = harness.settings.model_copy(update={"airports": ("LPMA", "LPPS")})
                harness.live.airports = harness.live.current.list_served_airports()
                jobs["airports"].run(harness.store, harness.clock)

        harness.sources.fault = add_airport
        jobs["gfs"].run(harness.store, harness.clock)
        assert jobs["gfs"].needs_rerun
        assert count_rows(harness, tables.cycles) == 1
        harness.run()
        assert [harness.get_forecast(icao)["status"] for icao in ("LPMA", "LPPS")] == ["ok", "ok"]


def test_interrupted_backfill_resumes_without_refetching(tmp_path):
    with open_harness(tmp_path, history_days=4) as harness:
        harness.sources.fault = lambda request: "gfs.20260302" in request.target and Response(503)
        harness.run()
        (incomplete,) = harness.web.get("/airports").json()["airports"]
        assert 0 < incomplete["gfs_history_pct"] < 100

        harness.sources.fault, harness.sources.requests = None, []
        harness.start()
        harness.run()
        (done,) = harness.web.get("/airports").json()["airports"]
        assert (done["gfs_history_pct"], done["report_history_pct"], done["basis"]) == (100, 100, "local")
        assert not [r for r in harness.sources.requests if "20260303" in r.target or "asos" in r.target]


def test_pruning_deletes_forecasts_and_keeps_inputs(harness):
    harness.start(keep_days=1)
    for _ in range(4):
        harness.run(hours_later=24)
    assert [row.issued_at for row in read_forecast_rows(harness)] == [
        START + days * DAY for days in (2, 3, 4)
    ]
    assert count_rows(harness, tables.cycles) == 5
    assert harness.read_reports("LPMA", START - HOUR, START)


def test_days_skipped_by_wrong_clock_are_backfilled(tmp_path):
    with open_harness(tmp_path, history_days=7, gfs_mirrors=()) as harness:
        harness.sources._clock = lambda: START
        harness.run(hours_later=5 * 24)
        harness.clock.now, harness.sources._clock = START, harness.clock
        harness.run()
        harness.start()
        harness.run(hours_later=3 * 24)
        assert len(harness.read_reports("LPMA", START, harness.clock())) == 3 * 48 + 1
