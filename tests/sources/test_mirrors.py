from dataclasses import replace
from datetime import timedelta
from threading import current_thread

import numpy as np
import pytest

from tests.service.faulty_sources import EndlessHeaders, FaultySources
from tests.sources.grib.factories import CYCLE
from windvane.demo.server import Response
from windvane.demo.weather import (
    compute_standard_height_m,
    simulate_gfs_wind_ms,
    simulate_model_wind_ms,
    simulate_wind_aloft_ms,
)
from windvane.domain.airport_directory import find_airport
from windvane.domain.times import HOUR
from windvane.domain.weather_models import GFS, IFS, find_cell
from windvane.settings.schema import Settings
from windvane.sources import http as downloads
from windvane.sources import mirrors as client_module
from windvane.sources.grib.decoder import GribDecoder, stack_cell_points
from windvane.sources.grib.fields import SURFACE_HEIGHT, get_level_fields
from windvane.sources.http import FailureKind, SourceError, get_host, open_client
from windvane.sources.mirrors import MirrorClient

AIRPORTS = [find_airport(code) for code in ("LPMA", "EGLC")]
CELLS = [find_cell(airport.latitude, airport.longitude) for airport in AIRPORTS]
LEADS = (3, 6, 9, 12)
EXPECTED = np.stack(
    [simulate_gfs_wind_ms(*np.moveaxis(stack_cell_points(CELLS), -1, 0), CYCLE, n) for n in LEADS], axis=1
)


@pytest.fixture(scope="module")
def http_and_decoder():
    with open_client(trust_env=False) as http, GribDecoder() as decoder:
        yield http, decoder


@pytest.fixture
def now():
    return [CYCLE + 4 * HOUR]


@pytest.fixture
def mirrors(now):
    with FaultySources(AIRPORTS, lambda: now[0]) as first, FaultySources(AIRPORTS, lambda: now[0]) as second:
        yield first, second


@pytest.fixture
def client(http_and_decoder, mirrors, now):
    model = replace(GFS, mirrors=tuple(f"{mirror.url}/gfs" for mirror in mirrors))
    return MirrorClient(model, *http_and_decoder, lambda: now[0])


def make_missing_step_fault(lead):
    return lambda request: Response(404) if f".f{lead:03d}" in request.target else None


def test_one_index_and_one_range_per_step_serve_all_airports(client, mirrors):
    result = client.fetch_cycle(CYCLE, LEADS, CELLS)
    np.testing.assert_allclose(result.values, EXPECTED, atol=0.006)
    assert [len(mirror.requests) for mirror in mirrors] == [2 * len(LEADS), 0]
    assert (result.mirror, result.layout) == (get_host(mirrors[0].url), Settings().gfs_layouts[0])


def test_pressure_levels_come_in_the_requested_order(client):
    values = client.fetch_cycle(CYCLE, LEADS, CELLS, [SURFACE_HEIGHT, *get_level_fields(925)]).values
    np.testing.assert_allclose(values[0, ..., 0], AIRPORTS[0].elevation_ft * 0.3048, atol=0.5)
    np.testing.assert_allclose(values[..., 1:3], simulate_wind_aloft_ms(EXPECTED, 925), atol=0.006)
    np.testing.assert_allclose(values[..., 3], compute_standard_height_m(925), atol=0.5)


def test_second_mirror_supplies_the_missing_steps(client, mirrors):
    mirrors[0].fault, mirrors[1].fault = make_missing_step_fault(6), make_missing_step_fault(12)
    np.testing.assert_allclose(client.fetch_cycle(CYCLE, LEADS, CELLS).values, EXPECTED, atol=0.006)


def test_polling_an_incomplete_cycle_repeats_no_download(client, mirrors):
    for mirror in mirrors:
        mirror.fault = make_missing_step_fault(6)
    for _ in range(2):
        mirrors[0].requests.clear()
        with pytest.raises(SourceError, match="not there yet"):
            client.fetch_cycle(CYCLE, LEADS, CELLS)
    assert [request.byte_range for request in mirrors[0].requests] == ["", ""]


@pytest.mark.parametrize(
    ("statuses", "kind"),
    [
        ((404, 500), FailureKind.BAD_RESPONSE),
        ((503, 403), FailureKind.NOT_PUBLISHED),
        ((503, 302), FailureKind.THROTTLED),
        ((502, 503), FailureKind.UNREACHABLE),
    ],
)
def test_failure_names_each_mirror(client, mirrors, statuses, kind):
    for mirror, status in zip(mirrors, statuses, strict=True):
        mirror.fault = lambda request, status=status: Response(status)
    with pytest.raises(SourceError) as raised:
        client.fetch_cycle(CYCLE, LEADS, CELLS)
    assert raised.value.kind is kind
    assert all(get_host(mirror.url) in str(raised.value) for mirror in mirrors)


def test_throttling_mirror_is_skipped_for_a_minute(client, mirrors, now):
    mirrors[0].fault = lambda request: Response(302)
    request_counts = []
    for seconds in (0, 59, 2):
        now[0] += timedelta(seconds=seconds)
        assert client.fetch_cycle(CYCLE, LEADS, CELLS).mirror == get_host(mirrors[1].url)
        request_counts.append(len(mirrors[0].requests))
    assert request_counts == [1, 1, 2]


def test_every_request_to_a_limited_host_is_rate_limited(client, mirrors, monkeypatch):
    waits = []

    class CountingRateLimiter:
        def wait(self):
            waits.append(None)

    assert set(client_module.RATE_LIMITERS) <= set(
        map(get_host, Settings.model_fields["gfs_mirrors"].default)
    )
    monkeypatch.setitem(client_module.RATE_LIMITERS, get_host(mirrors[0].url), CountingRateLimiter())
    client.fetch_cycle(CYCLE, LEADS, CELLS)
    assert len(waits) == len(mirrors[0].requests) == 8


def test_hanging_mirror_is_skipped_logged_and_then_tried_last(client, mirrors, now, monkeypatch, caplog):
    def send_endless_headers(request):
        monkeypatch.undo()  # the short deadline is for this exchange alone
        return EndlessHeaders()

    mirrors[0].fault = send_endless_headers
    monkeypatch.setattr(downloads, "BASE_TIMEOUT_S", 1)
    for _ in range(2):
        assert client.fetch_cycle(CYCLE, LEADS, CELLS).mirror == get_host(mirrors[1].url)
    assert f"{get_host(mirrors[0].url)} does not answer in time" in caplog.text
    assert len(mirrors[0].requests) == 1
    mirrors[0].fault = None
    now[0] += HOUR
    assert client.fetch_cycle(CYCLE, LEADS, CELLS).mirror == get_host(mirrors[0].url)


def test_ifs_uses_single_ranges_few_connections_and_either_layout(http_and_decoder, mirrors, now):
    now[0], leads, threads = IFS.get_arrival_time(CYCLE), IFS.leads_h[:6], set()

    def serve_scda_layout(request):
        threads.add(current_thread())
        return (
            Response(404)
            if "oper" in request.target
            else request.build_response(request.target.replace("scda", "oper"))
        )

    mirrors[0].fault = serve_scda_layout
    result = MirrorClient(replace(IFS, mirrors=mirrors[0].ifs_mirrors), *http_and_decoder).fetch_cycle(
        CYCLE, leads, CELLS
    )
    true_ms = [
        simulate_model_wind_ms("ifs", *np.moveaxis(stack_cell_points(CELLS), -1, 0), CYCLE, lead)
        for lead in leads
    ]
    np.testing.assert_allclose(result.values, np.stack(true_ms, axis=1), atol=0.006)
    assert len(mirrors[0].requests) == 1 + 3 * len(leads)
    assert not any("," in request.byte_range for request in mirrors[0].requests)
    assert len(threads) <= 1 + 2  # a refusal ends its connection
