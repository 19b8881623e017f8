import csv
import gzip
import time
from datetime import UTC, datetime

import pytest

from tests.sources.stub_server import Response, run_stub_server
from windvane.domain.wind import MS_PER_KT
from windvane.sources.aviation_weather import AviationWeather
from windvane.sources.http import FailureKind, SourceError, open_client

NOON = int(datetime(2026, 3, 4, 12, tzinfo=UTC).timestamp())


def make_entry(icao, minutes=0, wind="01014G25KT"):
    raw = f"METAR {icao} 0412{minutes:02d}Z {wind} 9999"
    return {"icaoId": icao, "obsTime": NOON + 60 * minutes, "reportTime": "2026-03-04T13:00Z", "rawOb": raw}


def call_client(handle_request, method, *arguments):
    with run_stub_server(handle_request) as (url, requests), open_client(trust_env=False) as http:
        return getattr(AviationWeather(http, f"{url}/api/data/", 0), method)(*arguments), requests


def make_feed(reports_each):
    def handle_request(request):
        icaos = request.query["ids"][0].split(",")
        return Response(
            [make_entry(icao, minute) for minute in reversed(range(reports_each)) for icao in icaos][:400]
        )

    return handle_request


def test_report_has_its_observation_time_and_text():
    [report], [request] = call_client(make_feed(1), "fetch_reports", ["LPMA"], 1.5)
    assert (request.path, request.query) == (
        "/api/data/metar",
        {"ids": ["LPMA"], "format": ["json"], "hours": ["1.5"]},
    )
    assert (report.time.timestamp(), report.raw) == (NOON, "METAR LPMA 041200Z 01014G25KT 9999")
    assert (report.direction_deg_true, report.speed_ms, report.gust_ms) == (
        10,
        14 * MS_PER_KT,
        25 * MS_PER_KT,
    )


def test_five_thousand_airports_fit_the_rate_limit_of_one_minute():
    icaos = [f"{chr(65 + n // 1000)}{n % 1000:03d}" for n in range(5000)]
    reports, requests = call_client(make_feed(3), "fetch_reports", icaos, 1.5)
    assert len(set(reports)) == len(reports) == 15_000
    assert len(requests) == 60


def test_truncated_response_is_refetched_in_halves():
    reports, requests = call_client(make_feed(20), "fetch_reports", [f"K{n:03d}" for n in range(50)], 1.5)
    assert len(set(reports)) == len(reports) == 1000
    assert len(requests) == 7


def test_reports_and_tafs_share_one_rate_limit(monkeypatch):
    waits = []
    with run_stub_server(lambda _: Response(status=204)) as (url, _), open_client(trust_env=False) as http:
        monkeypatch.setattr(time, "sleep", waits.append)
        monkeypatch.setattr("windvane.sources.http.time.monotonic", lambda: 1000.0)
        client = AviationWeather(http, url)
        assert client.fetch_reports(["LPMA"], 1.5) == client.fetch_tafs(["LPMA"]) == []
    assert waits[-1] > 60 / 100


def test_malformed_entries_are_dropped_individually(caplog):
    good = make_entry("LPMA")
    changes = [{"obsTime": None}, {"obsTime": "soon"}, {"obsTime": 1e30}, {"rawOb": None, "wspd": -4}]
    unusual = make_entry("LPMA", 30, "VRB02KT\x1b[2J\ud800") | {"wdir": [], "wspd": "calm"}
    entries = [None, 7, [], {}, *(good | change for change in changes), make_entry("EGLL"), unusual, good]
    reports, _ = call_client(lambda _: Response(entries), "fetch_reports", ["LPMA"], 1.5)
    assert [round(report.speed_ms / MS_PER_KT) for report in reports] == [14, 2]
    assert reports[1].raw.isprintable()
    assert "8 of 11 entries" in caplog.text


def test_bad_response_does_not_affect_other_batches():
    def handle_request(request):
        return Response("<html>") if "K000" in request.query["ids"][0] else make_feed(1)(request)

    reports, _ = call_client(handle_request, "fetch_reports", [f"K{n:03d}" for n in range(100)], 1.5)
    assert len(reports) == 16


@pytest.mark.parametrize("call", [("fetch_reports", ["LPMA"], 1.5), ("fetch_tafs", ["LPMA"])])
@pytest.mark.parametrize(
    ("response", "kind"),
    [
        (Response(status=429), FailureKind.THROTTLED),
        (Response({"status": "error"}), FailureKind.BAD_RESPONSE),
        (Response("<html>"), FailureKind.BAD_RESPONSE),
        (Response([{"renamed": "LPMA"}]), FailureKind.BAD_RESPONSE),
        (Response([make_entry("LPMA")], is_truncated=True), FailureKind.BAD_RESPONSE),
    ],
)
def test_failure_raises_instead_of_returning_no_entries(call, response, kind):
    with pytest.raises(SourceError) as failure:
        call_client(lambda _: response, *call)
    assert failure.value.kind is kind


def test_taf_falls_back_to_the_decoded_groups():
    hours = {"timeFrom": NOON, "timeTo": NOON + 7200}
    groups = [
        hours | {"fcstChange": None, "wdir": 360, "wspd": 14, "wgst": 25},
        hours | {"fcstChange": "BECMG", "timeBec": NOON + 3600, "wdir": "VRB", "wspd": 3, "wgst": None},
        hours | {"fcstChange": "TEMPO", "probability": 30, "wdir": None, "wspd": None},
    ]
    good = {"icaoId": "LPMA", "issueTime": "2026-03-04T11:00:00.000Z", "rawTAF": "TAF LPMA", "fcsts": groups}
    good |= {"validTimeFrom": NOON, "validTimeTo": NOON + 86_400}
    [taf], _ = call_client(lambda _: Response([good | {"issueTime": None}, good]), "fetch_tafs", ["LPMA"])
    assert taf.issued_at == datetime(2026, 3, 4, 11, tzinfo=UTC)
    assert [(g.change, g.probability_pct, g.direction_deg_true, g.speed_ms) for g in taf.groups] == [
        (None, None, 360, 14 * MS_PER_KT),
        ("BECMG", None, None, 3 * MS_PER_KT),
        ("TEMPO", 30, None, None),
    ]
    assert taf.groups[1].becoming_until == datetime(2026, 3, 4, 13, tzinfo=UTC)


def test_recorded_responses_are_parsed(real_data):
    def handle_request(request):
        return Response((real_data / f"reports/awc.{request.path.split('/')[-1]}.json").read_bytes())

    [report], _ = call_client(handle_request, "fetch_reports", ["KLAX"], 1.5)
    [taf], _ = call_client(handle_request, "fetch_tafs", ["KJFK"])
    assert (f"{report.time:%d%H%M}", report.direction_deg_true) == ("291353", 90)
    assert [group.change for group in taf.groups] == [None, "TEMPO", "FM", "PROB", "FM"]


def test_recorded_bulk_file_is_parsed(real_data):
    body = (real_data / "reports/awc.worldwide.2022-10-23.csv").read_bytes()
    icaos = [row[1] for row in csv.reader(body.decode().splitlines()[6:])]
    reports, [request] = call_client(
        lambda _: Response(gzip.compress(body, 1)), "fetch_latest_reports", icaos
    )
    assert request.path == "/data/cache/metars.cache.csv.gz"
    assert len(reports) == len(icaos) - body.count(b"AUTO NIL,") == 4846
