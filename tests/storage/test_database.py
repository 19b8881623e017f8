import multiprocessing
import sqlite3
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tests.aviation import factories as made
from tests.ports import find_free_port
from windvane.domain.airport_directory import find_airport
from windvane.domain.errors import StorageError
from windvane.domain.records import GridWinds, Report, Taf, TafGroup
from windvane.domain.times import DAY, HOUR, parse_time, to_epoch_h
from windvane.domain.weather_models import GFS, find_cell
from windvane.settings.schema import Settings
from windvane.storage.airports import register_airports, save_backfill_progress
from windvane.storage.cycles import find_missing_cycles, find_newest_complete_cycles, read_steps, save_cycle
from windvane.storage.database import open_database
from windvane.storage.forecasts import (
    Issue,
    delete_forecasts_before,
    find_pending_issues,
    read_hourly_forecasts,
    save_issues,
)
from windvane.storage.health import find_corruption
from windvane.storage.observations import (
    find_unfetched_spans,
    read_report_series,
    record_fetched_span,
    save_reports,
    save_tafs,
)
from windvane.storage.reader import StorageReader
from windvane.storage.serialization import pack_forecast
from windvane.storage.states import read_state_at, read_states
from windvane.storage.tables import metadata

CYCLE = parse_time("2026-03-04T06:00")
NOW = CYCLE + 4 * HOUR
LPMA = find_airport("LPMA")
CELLS = {"LPMA": find_cell(32.69, -16.77), "LPPS": find_cell(33.07, -16.35)}


@pytest.fixture
def engine(database_url, tmp_path):
    engine = open_database(Settings(database_url=database_url, data_dir=tmp_path))
    with engine.begin() as connection:
        register_airports(connection, CELLS)
    yield engine
    engine.dispose()


@pytest.fixture
def connection(engine):
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        yield connection


def make_steps(cycle=CYCLE, leads=GFS.leads_h):
    start = np.full(len(leads), to_epoch_h(cycle))
    return GridWinds(
        start, start + leads, np.random.default_rng(0).normal(size=(len(leads), 4, 2)).astype("f4")
    )


def make_stored_forecast(issued_at=NOW, cycle=CYCLE):
    return made.make_forecast(
        issued_at=issued_at, cycle=cycle, spread=0.1, reporting_hours=frozenset({0, 7, 23})
    )


def save_forecast(connection, issued):
    due = {due.icao: due for due in find_pending_issues(connection, issued.issued_at)}
    save_issues(
        connection, [Issue(issued, make_steps(), make_steps(), due["LPMA"].inputs_revision if due else 0)]
    )


def make_report(time, speed_ms, **options):
    return Report("LPMA", time, speed_ms, 10.0, None, **options)


def test_migrations_match_the_table_definitions(connection):
    assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_concurrent_replicas_all_open_a_new_database(create_postgres_database, tmp_path):
    settings = Settings(database_url=create_postgres_database(), data_dir=tmp_path)
    with ProcessPoolExecutor(3, multiprocessing.get_context("fork")) as replicas:
        assert list(replicas.map(count_sources, [settings] * 3)) == [0, 0, 0]


def count_sources(settings):
    return len(StorageReader(open_database(settings)).read_job_statuses())


def test_database_of_a_newer_release_is_rejected(connection, database_url, tmp_path):
    connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(StorageError, match="newer Windvane"):
        open_database(Settings(database_url=database_url, data_dir=tmp_path))


@pytest.mark.parametrize(
    "url", ["postgresql://me:hunter2@127.0.0.1:{port}/x", "mysql://me:hunter2@x/y", "hunter2"]
)
def test_connection_error_omits_the_password(url, tmp_path):
    with pytest.raises(StorageError, match=r"store|WINDVANE_DATABASE_URL") as raised:
        open_database(Settings(database_url=url.format(port=find_free_port()), data_dir=tmp_path))
    assert "hunter2" not in str(raised.value)


def test_forecast_round_trips(connection):
    issued = make_stored_forecast()
    save_forecast(connection, issued)
    stored = read_states(connection, [LPMA], NOW)["LPMA"].state.forecast
    assert pack_forecast(stored) == pack_forecast(issued)
    assert (stored.issued_at, stored.reporting_hours) == (NOW, {0, 7, 23})


def test_past_state_holds_only_what_was_known_then(connection):
    for time in (NOW, NOW + HOUR):
        save_forecast(connection, make_stored_forecast(time))
        save_reports(connection, [make_report(time, 5.0)])
        group = TafGroup(None, None, time, time + DAY, None, 5.0, 10.0, None)
        save_tafs(connection, [Taf("LPMA", time, time, time + DAY, "TAF", (group,))])
    past_state = read_state_at(connection, LPMA, NOW + HOUR / 2)
    assert (
        past_state.forecast.issued_at
        == past_state.latest_report.time
        == past_state.tafs[-1].groups[0].start
        == NOW
    )
    assert read_state_at(connection, LPMA, NOW - HOUR) is None


def test_past_state_has_the_taf_from_before_its_correction(connection):
    save_forecast(connection, make_stored_forecast())
    for hours, raw in [(0, "TAF first"), (1, "TAF COR passing"), (1, "TAF COR second"), (2, "TAF COR third")]:
        save_tafs(connection, [Taf("LPMA", NOW, NOW, NOW + DAY, raw, ())], NOW + hours * HOUR)
    known_texts = [
        [taf.raw for taf in read_state_at(connection, LPMA, NOW + h * HOUR).tafs] for h in (0.5, 1, 2)
    ]
    assert known_texts == [["TAF first"], ["TAF COR second"], ["TAF COR third"]]
    delete_forecasts_before(connection, "LPMA", NOW + 9 * DAY)
    assert connection.execute(metadata.tables["replaced_tafs"].select()).all() == []


def test_past_state_identifies_a_non_reporting_airport(connection):
    save_forecast(connection, make_stored_forecast())
    assert not read_state_at(connection, LPMA, NOW).sends_no_reports
    save_backfill_progress(connection, "report_history_pct", {"LPMA": 100})
    assert read_state_at(connection, LPMA, NOW).sends_no_reports
    save_reports(connection, [make_report(NOW, 5.0)], NOW)
    assert not read_state_at(connection, LPMA, NOW).sends_no_reports


def test_airport_is_pending_after_new_inputs_each_hour_and_when_the_clock_goes_back(connection):
    def list_pending(now):
        return [pending.icao for pending in find_pending_issues(connection, now)]

    save_cycle(
        connection, {"LPPS": make_steps(leads=GFS.history_leads_h), "LPMA": make_steps()}, CELLS, "v16"
    )
    assert list_pending(NOW) == ["LPMA"], "part of a cycle is never published"
    save_forecast(connection, make_stored_forecast())
    assert list_pending(NOW + HOUR / 2) == []
    assert list_pending(NOW + HOUR) == list_pending(NOW - HOUR) == ["LPMA"]
    assert list_pending(CYCLE + GFS.leads_h[-1] * HOUR) == []
    save_reports(connection, [make_report(NOW, 5.0)])
    assert list_pending(NOW) == ["LPMA"]


def test_moved_airport_uses_no_data_of_its_old_cell(connection, engine):
    save_cycle(connection, {"LPMA": make_steps()}, CELLS, "v16")
    save_forecast(connection, make_stored_forecast())
    moved = find_cell(40, 0)
    register_airports(connection, {"LPMA": moved})
    assert read_states(connection, [LPMA], NOW)["LPMA"].state is None
    assert StorageReader(engine).read_grid("LPMA") is None
    assert find_newest_complete_cycles(connection, NOW) == {}
    assert len(read_steps(connection, "LPMA", moved, CYCLE, NOW)) == 0


def test_missing_cycles_are_found_per_airport(connection):
    before = CYCLE - 6 * HOUR
    save_cycle(connection, {"LPMA": make_steps(), "LPPS": make_steps()}, CELLS, "v16")
    save_cycle(connection, {"LPMA": make_steps(before, GFS.history_leads_h)}, CELLS, "v16")
    assert find_missing_cycles(connection, before, find_newest_complete_cycles(connection, NOW)) == {
        before: ["LPPS"]
    }


def test_only_a_correction_replaces_a_correction(connection):
    save_reports(
        connection, [make_report(NOW, 9.0, corrected=True), make_report(NOW, 5.0), make_report(CYCLE, 1.0)]
    )
    save_reports(
        connection, [make_report(NOW, 6.0), make_report(CYCLE, 2.0), make_report(CYCLE + HOUR, None)]
    )
    assert read_report_series(connection, "LPMA", CYCLE, NOW).speed_ms.tolist() == [2.0, 9.0]


def test_replaced_report_is_not_reported_as_corruption(connection, engine):
    for speed_ms in (5.0, 6.0):
        save_reports(connection, [make_report(NOW, speed_ms)], NOW)
    assert len(connection.execute(metadata.tables["replaced_reports"].select()).all()) == 1
    assert find_corruption(engine) is None


def test_fetched_spans_merge_and_leave_gaps(connection):
    def make_span(start, end):
        return CYCLE + start * HOUR, CYCLE + end * HOUR

    for span in [make_span(-5, 1), make_span(3, 4), make_span(5, 6), make_span(4, 5.5)]:
        record_fetched_span(connection, ["LPMA"], span)
    assert find_unfetched_spans(connection, CELLS, make_span(0, 9)) == {
        "LPMA": [make_span(1, 3), make_span(6, 9)],
        "LPPS": [make_span(0, 9)],
    }


def test_hourly_forecasts_are_the_first_of_each_hour_until_deleted(connection):
    for hours in (0, 0.5, 1.25, 1.75):
        save_forecast(connection, make_stored_forecast(NOW + hours * HOUR))
    assert [f.issued_at for f in read_hourly_forecasts(connection, "LPMA", NOW, NOW + DAY)] == [
        NOW,
        NOW + 1.25 * HOUR,
    ]
    delete_forecasts_before(connection, "LPMA", NOW + HOUR)
    assert len(read_hourly_forecasts(connection, "LPMA", NOW, NOW + DAY)) == 1


def test_previous_cycle_forecast_is_that_cycles_last(connection, engine):
    newest = make_stored_forecast(NOW + 6 * HOUR, CYCLE + 6 * HOUR)
    for issued in (make_stored_forecast(), make_stored_forecast(NOW + 5 * HOUR), newest):
        save_forecast(connection, issued)
    assert StorageReader(engine).read_previous_cycle_forecasts([newest])["LPMA"].issued_at == NOW + 5 * HOUR


def test_old_sqlite_version_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.31.1")
    with pytest.raises(StorageError, match=r"SQLite 3\.31\.1, and Windvane needs 3\.35"):
        open_database(Settings(data_dir=tmp_path))
