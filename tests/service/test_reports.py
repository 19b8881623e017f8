"""Reports and TAFs, from the sources' faults to the API."""

import gzip
import json
from datetime import timedelta
from urllib.parse import parse_qs, urlsplit

import pytest
from sqlalchemy import select

from tests.service.faults import on_feed, truncate_archive
from tests.service.harness import START, open_harness
from windvane.demo import feeds
from windvane.demo.server import Response
from windvane.domain.times import DAY, HOUR, format_time
from windvane.jobs.ingest_reports import BULK_MIN_AIRPORTS, FeedPoller
from windvane.sources.aviation_weather import AviationWeather
from windvane.sources.http import open_client
from windvane.storage import tables
from windvane.storage.serialization import unpack_taf

MINUTE = timedelta(minutes=1)


@pytest.fixture(scope="module")
def shared_harness(tmp_path_factory):
    with open_harness(tmp_path_factory.mktemp("reports"), ifs_mirrors=(), aloft=False) as harness:
        yield harness


@pytest.fixture
def harness(shared_harness):
    shared_harness.sources.fault = None
    shared_harness.run(hours_later=0.5)
    return shared_harness


@pytest.fixture
def collector(tmp_path):
    """Yield a service that collects reports and their history, and issues no forecasts."""
    with open_harness(tmp_path, history_days=10, gfs_mirrors=(), ifs_mirrors=()) as harness:
        yield harness


def make_fault(path, entries):
    return lambda request: request.target.startswith(path) and Response(200, json.dumps(entries).encode())


def make_metar_entry(time, text):
    return {"icaoId": "LPMA", "obsTime": int(time.timestamp()), "rawOb": f"METAR LPMA {time:%d%H%M}Z {text}"}


def read_rows(harness, table):
    with harness.store.begin_read() as connection:
        return connection.execute(select(table).order_by(*table.primary_key)).all()


@pytest.mark.parametrize(
    ("texts", "winner"),
    [
        (["NIL", "35034KT"], "35034KT"),
        (["/////KT", "35034KT"], "35034KT"),
        (["CCA 35014KT", "CCB 35034KT"], "CCB 35034KT"),
        (["35014KT", "COR 35034KT"], "COR 35034KT"),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("polls", [1, 2])
def test_highest_ranked_report_of_a_time_is_served(harness, texts, winner, order, polls):
    entries = [make_metar_entry(harness.clock() + MINUTE, text) for text in texts[::order]]
    harness.clock.now += MINUTE
    for listed in [entries] if polls == 1 else [entries[:1], entries[1:]]:
        harness.sources.fault = make_fault("/feed/metar", listed)
        harness.run()
    assert harness.get_forecast()["latest_report"]["raw"].endswith(f"Z {winner}")
    harness.clock.now -= MINUTE


def test_future_dated_report_applies_from_its_time_despite_a_feed_failure(harness):
    time = harness.clock() + 3 * MINUTE
    harness.sources.fault = make_fault(
        "/feed/metar", [make_metar_entry(time, "35014KT"), make_metar_entry(time + HOUR, "35044KT")]
    )
    harness.run()
    harness.sources.fault = on_feed(lambda _: Response(503))
    harness.run(hours_later=0.05)
    assert harness.get_forecast()["latest_report"]["raw"].endswith("35014KT")
    assert harness.reader.read_summaries(["LPMA"])["LPMA"].last_report_at == time
    assert not harness.read_reports("LPMA", time + MINUTE, time + DAY)


def test_replaced_report_is_stored_with_its_receipt_and_replacement_times(collector):
    harness, first = collector, make_metar_entry(START, "35014KT")
    for entry in (
        first,
        first | {"rawOb": first["rawOb"].removeprefix("METAR ")},
        make_metar_entry(START, "COR 35034KT"),
    ):
        harness.start(metar_archive_url="")
        harness.sources.fault = make_fault("/feed/metar", [entry])
        harness.run(hours_later=0.1)
    [stored], [replaced] = read_rows(harness, tables.reports), read_rows(harness, tables.replaced_reports)
    assert (replaced.raw, replaced.received_at) == (first["rawOb"], START + 6 * MINUTE)
    assert replaced.replaced_at == stored.received_at == START + 18 * MINUTE


@pytest.mark.parametrize("stalled_hours", [0.75, 4])
def test_archive_fills_the_gap_of_a_stalled_feed(collector, stalled_hours):
    harness = collector
    harness.run()
    frozen = feeds.build_metar_entries(harness.settings.list_served_airports(), START - 1.5 * HOUR, START)

    def serve_stalled_feed(request):
        if not request.target.startswith("/feed/metar"):
            return None
        resumed = (START + stalled_hours * HOUR).timestamp()
        entries = [entry for entry in json.loads(request.build_response().body) if entry["obsTime"] > resumed]
        return Response(200, json.dumps(entries + frozen).encode())

    harness.sources.fault = serve_stalled_feed
    for _ in range(14):
        harness.run(hours_later=0.5)
    assert len(harness.read_reports("LPMA", START, harness.clock())) == 15


def test_healthy_feed_causes_no_archive_request(collector):
    collector.run()
    collector.sources.requests.clear()
    for _ in range(8):
        collector.run(hours_later=0.5)
    assert not any("asos" in request.target for request in collector.sources.requests)


def test_truncated_archive_response_is_resumed(collector):
    collector.sources.fault = truncate_archive(100)
    collector.run()
    assert len(collector.read_reports("LPMA", START - 10 * DAY, START - 2 * HOUR)) == 477


def test_empty_archive_response_is_retried(tmp_path):
    with open_harness(tmp_path, history_days=12, gfs_mirrors=(), ifs_mirrors=()) as harness:
        harness.sources.fault = lambda request: (
            "asos" in request.target and Response(200, b"station,valid,metar\n")
        )
        harness.run()
        harness.run()
        harness.sources.fault = None
        harness.run(hours_later=1)
        assert len(harness.read_reports("LPMA", START - 11 * DAY, START)) == 11 * 48 + 1


def make_taf_entry(issued, text):
    return {
        "icaoId": "LPMA",
        "issueTime": format_time(issued),
        "rawTAF": f"TAF AMD LPMA {issued:%d%H%M}Z {text}",
    }


@pytest.mark.parametrize(
    ("text", "decoded"),
    [
        ("{} CNL", {"fcsts": []}),
        ("CNL", {"fcsts": None, "validTimeFrom": None, "validTimeTo": None}),
        ("{0} 36010KT TEMPO {0} 47035KT", {"fcsts": [{"timeFrom": None, "wdir": 470, "wspd": 35}]}),
    ],
)
def test_amended_taf_always_replaces_the_previous_one(harness, text, decoded):
    now = harness.clock()
    entry = make_taf_entry(now, text.format(f"{now:%d%H}/{now + DAY:%d%H}")) | decoded
    harness.sources.fault = make_fault("/feed/taf", [entry])
    harness.run()
    served = harness.get_forecast()["taf"]
    assert (served["raw"], served["withdrawn"]) == (entry["rawTAF"], "KT" not in text)
    assert [part[-7:] for part in served["unreadable"]] == ["47035KT"] * ("KT" in text)


def test_taf_dated_in_the_future_is_dropped(harness):
    issued = harness.clock() + 2 * HOUR
    entry = make_taf_entry(issued, f"{issued:%d%H}/{issued + DAY:%d%H} 36077KT")
    harness.sources.fault = make_fault("/feed/taf", [entry])
    harness.run()
    harness.sources.fault = make_fault("/feed/taf", [])
    harness.run(hours_later=2)
    assert "36077KT" not in str(harness.get_forecast()["taf"])


def test_taf_wind_that_the_feed_did_not_decode_raises_the_risk(harness):
    now = harness.clock()
    text = "{0} 36003MPS PROB30 INTER {0} VRB25G35MPS".format(f"{now:%d%H}/{now + DAY:%d%H}")
    harness.sources.fault = make_fault("/feed/taf", [make_taf_entry(now, text) | {"fcsts": []}])
    harness.run()
    risk = harness.web.get("/forecast/LPMA?max_wind_kt=60").json()["risk"]
    assert "taf_may_be_over" in [reason["code"] for reason in risk["reasons"]]


def test_future_dated_taf_is_stored_at_once_with_the_winds_of_its_text(collector):
    entry = make_taf_entry(START + 3 * MINUTE, "0410/0510 36005MPS PROB30 INTER 0412/0415 VRB15G25MPS")
    decoded = [{"timeFrom": START.timestamp(), "timeTo": START.timestamp() + 86_400, "wdir": 360, "wspd": 5}]
    collector.sources.fault = make_fault("/feed/taf", [entry | {"fcsts": decoded}])
    collector.run()
    collector.start()
    collector.run(hours_later=0.1)
    [row] = read_rows(collector, tables.tafs)
    assert [(group.speed_ms, group.gust_ms) for group in unpack_taf(row.taf).groups] == [(5, None), (15, 25)]
    assert row.received_at == START


def test_first_start_fetches_the_taf_in_force_and_the_newest(collector):
    collector.run(hours_later=1.5)
    collector.run(hours_later=0.1)
    assert [unpack_taf(row.taf).valid_from.hour for row in read_rows(collector, tables.tafs)] == [6, 12]
    assert sum("date=" in request.target for request in collector.sources.requests) == 1


class TestHundredsOfAirports:
    @pytest.fixture
    def poll(self, collector):
        """Every airport reports at each half hour. X000 also sends two specials a minute apart."""
        icaos = [f"X{number:03d}" for number in range(BULK_MIN_AIRPORTS)]
        self.bulk_file = self.make_bulk_response

        def list_entries(icao, hours):
            times = [START + minutes * MINUTE for minutes in (30, *(3, 2) * (icao == "X000"), 0, -30)]
            return [
                {"icaoId": icao, "obsTime": time.timestamp(), "rawOb": f"{icao} {time:%d%H%M}Z 27012KT"}
                for time in times
                if timedelta() <= collector.clock() - time <= hours * HOUR
            ]

        def serve_feed(request):
            query = parse_qs(urlsplit(request.target).query)
            if "ids" not in query:
                return self.bulk_file([list_entries(icao, 1.5)[0] for icao in icaos])
            matches = [
                e for icao in query["ids"][0].split(",") for e in list_entries(icao, float(query["hours"][0]))
            ]
            return Response(200, json.dumps(matches).encode())

        def run_poll(minutes_later):
            collector.clock.now += minutes_later * MINUTE
            collector.sources.requests.clear()
            jobs.poll_reports()
            return len(collector.sources.requests)

        collector.sources.fault = serve_feed
        with open_client(trust_env=False) as http:
            feed = AviationWeather(http, collector.settings.metar_url)
            jobs = FeedPoller(feed, collector.store, icaos, collector.clock)
            run_poll(0)
            yield run_poll

    @staticmethod
    def make_bulk_response(entries):
        lines = [f"{entry['rawOb']},{entry['icaoId']},{entry['obsTime']}" for entry in entries]
        return Response(
            200, gzip.compress("\n".join(["raw_text,station_id,observation_time", *lines]).encode())
        )

    def test_bulk_file_reduces_requests_and_loses_no_report(self, collector, poll):
        assert [poll(5) for _ in range(6)] == [2] * 6
        assert len(read_rows(collector, tables.reports)) == 3 * BULK_MIN_AIRPORTS + 2

    @pytest.mark.parametrize("fault", ["missing", "cut", "stalled"])
    def test_api_replaces_a_faulty_bulk_file(self, collector, poll, fault):
        poll(29)
        old = self.make_bulk_response([{"rawOb": "X001 041000Z 27012KT", "icaoId": "X001", "obsTime": START}])
        self.bulk_file = lambda _: {
            "missing": Response(404),
            "cut": Response(200, old.body[:-9]),
            "stalled": old,
        }[fault]
        poll(1)
        assert len(read_rows(collector, tables.reports)) == 3 * BULK_MIN_AIRPORTS + 2


def test_demo_serves_the_bulk_file(collector):
    with open_client(trust_env=False) as http:
        feed = AviationWeather(http, collector.settings.metar_url)
        assert (
            set(feed.fetch_latest_reports(["LPMA", "LPPS"]))
            == set(feed.fetch_reports(["LPMA", "LPPS"], 0.1))
            != set()
        )
