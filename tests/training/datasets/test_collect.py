import os
import re
import ssl
import subprocess
import sys
from dataclasses import astuple, replace
from datetime import UTC, datetime
from http.server import ThreadingHTTPServer

import numpy as np
import pytest
import trustme
from filelock import FileLock

from tests.sources.grib.shared_decoder import get_shared_decoder
from tests.sources.stub_server import Response, run_stub_server
from tests.training.datasets.archives import KEY, FakeArchives, build_archive_urls
from tests.training.datasets.factories import compute_expected_wind, open_era5
from windvane.demo.server import SimulatedSources
from windvane.demo.weather import simulate_gfs_wind_ms
from windvane.domain.airport_directory import find_airport
from windvane.domain.times import DAY, from_epoch_h
from windvane.domain.weather_models import find_cell
from windvane.settings.schema import Settings
from windvane.sources.http import RateLimiter
from windvane_training.datasets.collect import download
from windvane_training.datasets.collect.holdings import Box
from windvane_training.datasets.collect.run import CollectionError, collect_history, collect_levels
from windvane_training.datasets.site import load_site

AIRPORTS = LPMA, LPPS = [find_airport("LPMA"), find_airport("LPPS")]
# A day from NCAR and a day from AWS, in two months.
START, END = datetime(2020, 12, 31, tzinfo=UTC), datetime(2021, 1, 2, tzinfo=UTC)
NOW = END + 30 * DAY
COLLECTOR_SCRIPT = f"""
import datetime
from windvane.settings.loading import load_settings
from windvane_training.datasets.collect.run import collect_history
settings = load_settings()
collect_history(settings, settings.list_served_airports(), {START!r}, {END!r})
"""


def replace_with(body=b"", status=200):
    return lambda _: Response(body, status)


def truncate_response(response):
    return replace(response, is_truncated=True)


def return_unchanged(response):
    return response


@pytest.fixture(autouse=True)
def share_collection_decoder(monkeypatch):
    monkeypatch.setattr("windvane_training.datasets.collect.run.GribDecoder", get_shared_decoder)


class Collector:
    def __init__(self, archives, base, requests, data_dir):
        self.archives, self.requests, self.messages = archives, requests, []
        self.options = build_archive_urls(base) | {"data_dir": data_dir, "cds_key": KEY}

    def enable_only(self, *names):
        self.options |= {name: "" for name in build_archive_urls("") if name not in names}

    def run(self, airports=AIRPORTS, start=START, end=END, now=NOW):
        self.requests.clear()
        collect_history(Settings(**self.options), airports, start, end, now, self.messages.append)
        return self.load_site()

    def load_site(self, airport=LPMA):
        return load_site(Settings(**self.options), airport)

    def list_requests(self, pattern):
        return [r.path for r in self.requests if re.search(pattern, r.path) and r.method != "HEAD"]


@pytest.fixture
def collector(tmp_path, monkeypatch):
    monkeypatch.setattr(download, "INITIAL_BACKOFF_S", 0.001)
    monkeypatch.setattr(RateLimiter, "wait", lambda _: None)
    with SimulatedSources(AIRPORTS, lambda: NOW) as sources:
        archives = FakeArchives(sources)
        with run_stub_server(archives) as (base, requests):
            yield Collector(archives, base, requests, tmp_path / "data")


def get_arrays(site):
    return astuple(site.gfs), astuple(site.era5), astuple(site.reports)


def test_airports_share_one_download_that_is_estimated_first_and_not_repeated(collector):
    collector.run()
    assert collector.messages[0].startswith("Downloading may take")
    assert "GFS from AWS: 16 to fetch, about 32.0 MB" in collector.messages[3]
    assert [len(collector.list_requests(p)) for p in (r"aws.*\d$", "ncar", "execution", "asos")] == [
        16,
        16,
        2,
        1,
    ]
    for airport in AIRPORTS:
        site = collector.load_site(airport)
        north, east = np.transpose(find_cell(airport.latitude, airport.longitude).points)
        steps = zip(site.gfs.cycle_epoch_h, site.gfs.valid_epoch_h - site.gfs.cycle_epoch_h, strict=True)
        gfs = np.array(
            [simulate_gfs_wind_ms(north, east, from_epoch_h(cycle), lead) for cycle, lead in steps]
        )
        assert (len(site.gfs), len(site.era5), len(site.reports)) == (32, 48, 96)
        assert site.gfs.uv_ms == pytest.approx(gfs, abs=0.02)
        assert (
            pytest.approx(np.array(compute_expected_wind(site.era5.epoch_h[5], north, east)))
            == site.era5.uv_ms[5].T
        )

    collector.run([LPPS])
    assert (collector.requests, collector.messages[-1]) == ([], "There is nothing to download.")
    collector.run(end=END + DAY)
    assert (len(collector.list_requests(r"aws.*\d$")), collector.archives.jobs[-1]["inputs"]["day"]) == (
        16,
        ["02"],
    )


def test_collection_resumed_after_kills_and_faults_equals_an_uninterrupted_one(collector, tmp_path):
    missing = {"20210101/06/.*f009": [replace_with(status=404)] * 99}
    collector.archives.faults = dict(missing)
    collector.run()
    clean = [get_arrays(collector.load_site(airport)) for airport in AIRPORTS]
    assert any("1 steps failed" in line and "T06:00:00Z f009" in line for line in collector.messages)

    def kill(_):
        process.kill()
        return Response(status=500)

    collector.options["data_dir"] = tmp_path / "interrupted"
    collector.archives.jobs.clear()
    collector.requests.clear()
    environment = os.environ | {f"WINDVANE_{name.upper()}": str(v) for name, v in collector.options.items()}
    queued = replace_with({"status": "accepted"})
    for faults in ({"jobs/1$": [queued, kill]}, {r"aws.*\d$": [return_unchanged] * 9 + [kill]}):
        collector.archives.faults = missing | faults
        process = subprocess.Popen([sys.executable, "-c", COLLECTOR_SCRIPT], env=environment)
        assert process.wait(120) < 0
    assert [len(collector.list_requests(p)) for p in ("execution", "cache", "asos")] == [2, 2, 1]
    stored_count = len(collector.load_site().gfs)
    assert 6 <= stored_count <= 9

    collector.archives.faults = missing | {
        "ncar": [replace_with(status=429), truncate_response, replace_with(status=503)]
    }
    collector.run()
    np.testing.assert_equal([get_arrays(collector.load_site(airport)) for airport in AIRPORTS], clean)
    assert len(collector.list_requests(r"aws.*\d$")) == 15 - stored_count
    assert not collector.list_requests("cds|asos")


def test_throttled_and_truncated_responses_are_retried(collector):
    busy = [replace_with(status=429), replace_with(status=503)]
    collector.archives.faults = {
        "asos": [*busy, lambda response: Response(response.body[:-20])],
        r"aws.*\d$": [*busy, truncate_response],
        "execution": busy[:1],
        "cache": [truncate_response],
    }
    site = collector.run(start=END - DAY)
    assert (len(site.gfs), len(site.era5), len(site.reports)) == (16, 24, 48)
    assert not any(collector.archives.faults.values())


def test_mismatched_or_truncated_ncar_response_is_not_stored(collector):
    collector.enable_only("ncar_url")
    responses = []
    collector.archives.faults = {"ncar": [lambda response: responses.append(response) or response]}
    collector.run(end=START + DAY)
    collector.archives.faults = {
        "00.f003": [lambda _: responses[0]] * 3,
        "06.f003": [lambda response: Response(response.body[: len(response.body) // 2])] * 3,
    }
    assert len(collector.run(start=START + DAY).gfs) == 30
    assert len(collector.run().gfs) == 32
    assert len(collector.requests) == 2


def test_unavailable_source_does_not_block_the_others(collector):
    collector.archives.faults = {"aws": [replace_with(status=503)] * 999}
    with pytest.raises(CollectionError, match=r"GFS from AWS: .*HTTP 503.*run the command again"):
        collector.run()
    assert len(collector.load_site().gfs) == 16


def test_missing_cds_key_prints_instructions_and_skips_only_era5(collector):
    collector.enable_only("cds_url", "metar_archive_url")
    collector.options["cds_key"] = ""
    site = collector.run()
    assert "WINDVANE_CDS_KEY" in collector.messages[0]
    assert (site.era5, len(site.reports), collector.list_requests("cds")) == (None, 96, [])


@pytest.mark.parametrize(
    ("key", "faults", "cause"),
    [
        ("a-wrong-token", {}, "permission denied.*WINDVANE_CDS_KEY"),
        ("a-broken\ntoken", {}, "WINDVANE_CDS_KEY"),
        (
            KEY,
            {"execution": [replace_with({"title": "required licences not accepted"}, 403)]},
            "accept the licence",
        ),
        (KEY, {"cache": [lambda response: Response(response.body[::-1])] * 3}, "did not deliver"),
        (KEY, {"processes": [replace_with("<html>")] * 3}, "did not deliver"),
    ],
)
def test_cds_error_names_the_cause_and_omits_the_key(collector, key, faults, cause):
    collector.enable_only("cds_url")
    collector.options["cds_key"], collector.archives.faults = key, faults
    with pytest.raises(CollectionError, match=cause) as failure:
        collector.run()
    assert not re.search(r"a-(wrong|broken|fake)", f"{failure.value} {collector.messages}")
    assert collector.load_site().era5 is None


@pytest.mark.parametrize(
    "fault", [replace_with({"status": "dismissed"}), replace_with({"title": "job not found"}, 404)]
)
def test_expired_cds_job_is_resubmitted(collector, fault):
    collector.enable_only("cds_url")
    collector.archives.faults = {"jobs/0$": [fault] * 9}
    assert len(collector.run().era5) == 48


def test_unpublished_days_are_not_requested(collector):
    collector.enable_only("cds_url", "metar_archive_url")
    site = collector.run(end=END + 99 * DAY, now=START + 8.5 * DAY)
    assert (len(site.era5), len(site.reports)) == (24, 8 * 48)


def test_history_in_the_service_database_is_not_downloaded(collector, tmp_path):
    collector.enable_only("gfs_archive_url", "metar_archive_url")
    stored = collector.run()
    collector.options["data_dir"] = tmp_path / "data" / "collected"  # a store with the service's tables
    np.testing.assert_equal(astuple(collector.load_site().reports), astuple(stored.reports))
    assert len(collector.run().gfs) == 16
    assert not collector.list_requests("aws")


def test_concurrent_collection_is_rejected(collector):
    with (
        FileLock(collector.options["data_dir"] / "collected/lock"),
        pytest.raises(CollectionError, match="Another"),
    ):
        collector.run()


def test_pressure_level_requests_are_grid_aligned_and_limited_in_days(collector):
    settings, box = Settings(**collector.options), Box(51.61, -0.2, 51.4, 0.1)
    paths = collect_levels(settings, box, START, START + 6 * DAY, NOW, collector.messages.append)
    era5 = open_era5(paths)
    assert dict(era5.sizes) == {"time": 144, "level": 6, "latitude": 3, "longitude": 3}
    assert (len(era5), era5.longitude.values.tolist()) == (16, [-0.25, 0, 0.25])
    assert [len(job["inputs"]["day"]) for job in collector.archives.jobs] == [1, 4, 1]


def test_report_file_overrides_the_collection_and_select_period_filters_both(collector, tmp_path):
    collector.enable_only("cds_url", "metar_archive_url")
    collector.run()
    path = tmp_path / "reports.csv"
    path.write_text("time,direction_deg,speed_kt\n2020-12-31T23:30Z,10,5\n2021-01-01T00:00Z,20,5\n")
    site = load_site(Settings(**collector.options), LPMA, observations=path).select_period(None, START + DAY)
    assert (site.reports.direction_deg_true.tolist(), len(site.era5)) == ([10], 24)
    assert site.select_period(END, None).era5 is None


def test_full_cds_queue_is_retried(collector):
    collector.enable_only("cds_url")
    full = replace_with({"title": "Number queued requests for this dataset is temporarily limited."}, 400)
    collector.archives.faults = {"execution": [full] * 5}
    assert len(collector.run().era5) == 48


def test_download_stops_early_if_every_step_is_missing(collector):
    collector.enable_only("ncar_url")
    collector.archives.faults = {"ncar": [replace_with(status=404)] * 999}
    with pytest.raises(CollectionError, match=r"GFS from NCAR: .*HTTP 404"):
        collector.run(start=START - 50 * DAY)
    assert len(collector.requests) < 400


def test_collecting_earlier_days_keeps_later_days_marked_as_fetched(collector):
    collector.enable_only("metar_archive_url")
    collector.run()
    collector.run(start=START - 5 * DAY, end=START - 3 * DAY)
    collector.run()
    assert collector.requests == []


def test_second_run_skips_permanently_invalid_files(collector):
    collector.enable_only("ncar_url")
    collector.archives.faults = {"f0(03|09)": [replace_with("no NetCDF")] * 999}
    assert len(collector.run().gfs) == 16
    assert len(collector.run(start=START - DAY / 2).gfs) == 24
    assert "24 steps failed" in collector.messages[-2]

    collector.archives.faults = {"ncar": [replace_with("no NetCDF")] * 999}
    with pytest.raises(CollectionError, match="GFS from NCAR: NCAR's response is invalid"):
        collector.run()


def test_ncar_404_is_retried(collector):
    collector.enable_only("ncar_url")
    collector.archives.faults = {"06.f003": [replace_with(status=404)]}
    assert len(collector.run(end=START + DAY).gfs) == 16


def test_cds_with_a_private_ca_requires_ssl_cert_file(collector, tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    def listen_with_tls(server):
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.socket.listen()

    def handle_request(request):
        return collector.archives(replace(request, base=request.base.replace("http:", "https:")))

    monkeypatch.setattr(ThreadingHTTPServer, "server_activate", listen_with_tls)
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    collector.enable_only()
    with run_stub_server(handle_request) as (base, _):
        collector.options["cds_url"] = f"{base.replace('http:', 'https:')}/cds"
        with pytest.raises(CollectionError, match=r"certificate .* not trusted: set SSL_CERT_FILE"):
            collector.run()
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert len(collector.run().era5) == 48
