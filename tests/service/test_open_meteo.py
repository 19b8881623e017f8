"""Open-Meteo, from a loopback server to the forecast, in the real service."""

import json
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pytest

from tests.service.faulty_sources import FaultySources, StreamedResponse
from tests.service.harness import START, open_harness
from windvane.cli.check import run_checks
from windvane.demo.server import Response
from windvane.demo.weather import simulate_point_winds_ms
from windvane.domain.airport_directory import find_airport
from windvane.domain.times import DAY, HOUR, floor_time, parse_time, to_epoch_h
from windvane.domain.weather_models import describe_point_model, find_cell
from windvane.settings.schema import Settings
from windvane.sources import open_meteo
from windvane.sources.http import get_host
from windvane.storage.cycles import read_steps

AIRPORTS = {icao: find_airport(icao) for icao in ("LPMA", "LPPT")}
# The regional model covers Lisbon, and not Madeira.
ICON, UKMO, REGIONAL = MODELS = ("icon_seamless", "ukmo_seamless", "dmi_harmonie_arome_europe")
KEY = "k3y-0f-the-plan"
NO_DATA = Response(400, b'{"error":true,"reason":"No data is available for this location"}')


def open_service(directory):
    return open_harness(
        directory, [*AIRPORTS.values()], airports=[*AIRPORTS], open_meteo_models=MODELS, open_meteo_key=KEY
    )


def run_jobs(harness, *names):
    jobs = {job.name: job for job in harness.jobs}
    for name in names:
        jobs[name].run(harness.store, harness.clock)


def start(harness, history_days=30):
    harness.start(open_meteo_url=harness.sources.open_meteo_url, history_days=history_days)


@pytest.fixture(scope="module")
def shared_harness(tmp_path_factory):
    with open_service(tmp_path_factory.mktemp("open_meteo")) as harness:
        start(harness, history_days=1)
        run_jobs(harness, "open_meteo")
        yield harness


@pytest.fixture
def harness(shared_harness):
    """Return the service at the start of a cycle that it has not fetched."""
    shared_harness.sources.fault = None
    shared_harness.clock.now = floor_time(shared_harness.clock(), 3 * HOUR) + 3 * HOUR
    shared_harness.sources.requests.clear()
    return shared_harness


def list_queries(harness):
    targets = (urlsplit(request.target) for request in harness.sources.requests)
    return [dict(parse_qsl(target.query)) for target in targets if target.path == "/v1/forecast"]


def read_stored_steps(harness, name=ICON, icao="LPPT"):
    cell, now = find_cell(AIRPORTS[icao].latitude, AIRPORTS[icao].longitude), harness.clock()
    with harness.store.begin_read() as connection:
        return read_steps(connection, icao, cell, now - 99 * DAY, now, describe_point_model(name))


def has_current_cycle(harness, *key):
    return to_epoch_h(harness.clock()) // 3 * 3 in read_stored_steps(harness, *key).cycle_epoch_h


def list_used_models(harness, icao):
    return [model["name"] for model in harness.get_forecast(icao)["weather_models"]]


def on_open_meteo(fault, model=""):
    return lambda request: fault(request) if f"models={model}" in request.target else None


def edit_lisbon(change):
    """Return a fault that applies `change` to the last position's object and its hours."""

    def fault(request):
        document = json.loads(request.build_response().body)
        entry = document[-1] if isinstance(document, list) else document
        change(entry, entry["hourly"])
        return Response(200, json.dumps(document).encode())

    return fault


def fill_column(column, value):
    return edit_lisbon(lambda _, hourly: hourly.update({column: [value] * len(hourly["time"])}))


def test_three_models_are_used_where_they_cover_with_a_month_of_history(tmp_path):
    with open_service(tmp_path) as harness:
        start(harness)
        run_jobs(harness, "gfs", "reports", "open_meteo", "issue", "open_meteo")
        assert list_used_models(harness, "LPPT") == ["gfs", *MODELS]
        assert list_used_models(harness, "LPMA") == ["gfs", ICON, UKMO]
        assert harness.get_job_problem("open_meteo") is None
        assert 'source_success_age_seconds{source="open_meteo"}' in harness.web.get("/metrics").text
        queries = [(query["models"], query["past_days"], query["apikey"]) for query in list_queries(harness)]
        assert queries == [(name, "30", KEY) for name in MODELS]

        first_steps, cycle_h, lisbon = read_stored_steps(harness), to_epoch_h(START) - 1, AIRPORTS["LPPT"]
        assert np.unique(first_steps.valid_epoch_h).tolist() == [*range(cycle_h - 720, cycle_h + 67)]
        position = round(lisbon.latitude, 4), round(lisbon.longitude, 4)
        expected_ms = simulate_point_winds_ms(ICON, *position, cycle_h, first_steps.valid_epoch_h)
        np.testing.assert_allclose(first_steps.uv_ms, expected_ms[:, None].repeat(4, axis=1), atol=0.15)

        # A restart fetches no stored cycle again. An outage is filled only beyond the stored forecast.
        start(harness)
        harness.sources.requests.clear()
        run_jobs(harness, "open_meteo")
        assert [query["models"] for query in list_queries(harness)] == [REGIONAL]
        harness.clock.now += 3 * DAY
        run_jobs(harness, "open_meteo")
        steps = read_stored_steps(harness)
        np.testing.assert_array_equal(steps.uv_ms[: len(first_steps)], first_steps.uv_ms)
        assert (np.unique(steps.cycle_epoch_h[len(first_steps) :]) - cycle_h).tolist() == [66, 69, 72]


FAULTS = {
    "429": (lambda _: Response(429, b'{"error":true,"reason":"Limit exceeded"}'), "asked too often"),
    "outage": (lambda _: Response(503), "out of service"),
    "cut": (lambda request: StreamedResponse(200, [request.build_response().body[:900]]), "cut short"),
    "refused": (lambda _: Response(400, b'{"error":true,"reason":"Bad %b"}' % KEY.encode()), "'Bad ***'"),
    "no positions": (lambda _: Response(200, b"[]"), "sent 0 positions"),
    "nulls": (fill_column("wind_speed_10m", None), "no longer has icon_seamless at LPPT"),
    "speed": (fill_column("wind_speed_10m", 9999), "impossible speed"),
    "zeros": (fill_column("wind_speed_10m", 0), "no wind for over a day"),
    "direction": (fill_column("wind_direction_10m", -5), "impossible direction"),
    "times": (fill_column("time", 3600), "not consecutive"),
    "short column": (edit_lisbon(lambda _, hourly: hourly["time"].pop()), "unknown structure"),
    "unit": (edit_lisbon(lambda entry, _: entry["hourly_units"].update(wind_speed_10m="km/h")), "not in m/s"),
    "position": (edit_lisbon(lambda entry, _: entry.update(latitude=32.7)), "another position"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_faulty_response_is_not_stored_and_is_fetched_again(harness, name, caplog):
    fault, cause = FAULTS[name]
    harness.sources.fault = on_open_meteo(fault, ICON)
    run_jobs(harness, "open_meteo")
    assert cause in harness.get_job_problem("open_meteo")
    assert KEY not in harness.get_job_problem("open_meteo") + caplog.text
    assert not has_current_cycle(harness)
    assert has_current_cycle(harness, UKMO) == (name != "429")

    harness.sources.fault = None
    harness.clock.now += HOUR / 60
    run_jobs(harness, "open_meteo")
    assert harness.get_job_problem("open_meteo") is None
    assert all(has_current_cycle(harness, model) for model in MODELS)


def test_null_hours_are_left_out_and_a_nan_position_is_accepted(harness):
    def remove_hours(entry, hourly):
        first = hourly["time"].index(harness.clock().timestamp())
        hourly["wind_speed_10m"][first + 5] = None
        hourly["wind_direction_10m"][first + 9 :] = [None] * (len(hourly["time"]) - first - 9)
        entry["latitude"] = "nan"

    def fault(request):
        return Response(200, edit_lisbon(remove_hours)(request).body.replace(b' "nan"', b"-nan"))

    harness.sources.fault = on_open_meteo(fault, ICON)
    run_jobs(harness, "open_meteo")
    leads_h = read_stored_steps(harness).valid_epoch_h[-8:] - to_epoch_h(harness.clock())
    assert leads_h.tolist() == [0, 1, 2, 3, 4, 6, 7, 8]


def test_request_that_is_refused_for_one_uncovered_position_is_split(harness):
    harness.sources.fault = on_open_meteo(
        lambda request: "latitude=32" in request.target and NO_DATA, REGIONAL
    )
    run_jobs(harness, "open_meteo")
    assert (has_current_cycle(harness, REGIONAL), harness.get_job_problem("open_meteo")) == (True, None)


def test_lasting_fault_is_retried_ever_less_often(harness):
    harness.sources.fault = on_open_meteo(lambda _: Response(500), ICON)
    for _ in range(60):
        run_jobs(harness, "open_meteo")
        harness.clock.now += HOUR / 60
    assert [query["models"] for query in list_queries(harness)].count(
        ICON
    ) == 7  # after 0, 1, 2, 4 ... 32 min


def test_outage_costs_one_request_per_model_and_run(harness, monkeypatch):
    monkeypatch.setattr("windvane.jobs.ingest_open_meteo.MAX_AIRPORTS_PER_REQUEST", 1)
    harness.sources.fault = on_open_meteo(FAULTS["outage"][0])
    run_jobs(harness, "open_meteo")
    assert [query["models"] for query in list_queries(harness)] == [*MODELS]
    harness.sources.fault = None
    run_jobs(harness, "open_meteo")
    assert all(has_current_cycle(harness, model) for model in MODELS)


def test_call_limit_is_never_exceeded(harness, monkeypatch):
    monkeypatch.setitem(open_meteo.CALL_LIMITS, get_host(harness.sources.url), {HOUR / 60: 5})
    run_jobs(harness, "open_meteo")
    assert len(list_queries(harness)) == 2
    assert "allows 5 calls in 1 min" in harness.get_job_problem("open_meteo")
    harness.clock.now += HOUR / 60
    run_jobs(harness, "open_meteo")
    assert (len(list_queries(harness)), harness.get_job_problem("open_meteo")) == (3, None)


def test_hanging_server_delays_no_forecast_and_late_models_drop_out(harness):
    requested, released = Event(), Event()

    def wait_for_release(request):
        requested.set()
        released.wait(60)

    harness.sources.fault = on_open_meteo(wait_for_release)
    with ThreadPoolExecutor() as pool:
        hanging = pool.submit(run_jobs, harness, "open_meteo")
        try:
            assert requested.wait(60)
            for hours, expected_models in (0, ["gfs", *MODELS]), (36, ["gfs"]):
                harness.clock.now += hours * HOUR
                run_jobs(harness, "gfs", "reports", "issue")
                forecast = harness.get_forecast("LPPT")
                assert (forecast["status"], parse_time(forecast["issued_at"])) == ("ok", harness.clock())
                assert (list_used_models(harness, "LPPT"), hanging.done()) == (expected_models, False)
        finally:
            released.set()


def test_check_tries_each_model(tmp_path):
    with FaultySources([*AIRPORTS.values()], lambda: START) as sources:
        sources.fault = on_open_meteo(FAULTS["refused"][0], UKMO)
        source = {
            "open_meteo_url": sources.open_meteo_url,
            "open_meteo_key": KEY,
            "open_meteo_models": MODELS,
        }
        results = run_checks(Settings(data_dir=tmp_path, airports=[*AIRPORTS], **source), START)
        icon, ukmo, regional = (result for result in results if result.subject.startswith(MODELS))
    assert (icon.status, ukmo.status, regional.detail) == ("ok", "FAILED", "It does not cover LPMA.")
    assert "'Bad ***'" in ukmo.detail


def test_source_is_off_by_default_and_names_are_validated(monkeypatch):
    monkeypatch.delenv("WINDVANE_OPEN_METEO_URL")
    assert [model.name for model in Settings().list_weather_models()] == ["gfs"]
    assert Settings(open_meteo_models="ICON_seamless, icon_seamless").open_meteo_models == (ICON,)
    for name in "ifs", "icon seamless":
        with pytest.raises(ValueError, match="not the name of a model at Open-Meteo"):
            Settings(open_meteo_models=name)
