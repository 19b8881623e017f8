from datetime import UTC, datetime

import pytest

from tests.sources.stub_server import Response, run_stub_server
from windvane.sources.http import FailureKind, SourceError, open_client
from windvane.sources.metar_archive import MetarArchive

START, END = datetime(2026, 3, 4, tzinfo=UTC), datetime(2026, 3, 5, tzinfo=UTC)
HEADER = "station,valid,drct,sknt,gust,metar\n"
BODY = (
    f"{HEADER}JFK,2026-03-04 00:51,M,4.00,M,KJFK 040051Z VRB04KT 10SM\n"
    'LPMA,2026-03-04 01:00,M,M,M,"LPMA 040100Z /////KT\n'
    "LPMA,2026-03-04 01:30,360.00,14.00,25.00,LPMA 040130Z 36014G25KT\n"
)


def fetch_reports(response, start=START, end=END):
    with run_stub_server(lambda _: response) as (url, requests), open_client(trust_env=False) as http:
        return MetarArchive(http, url, 0).fetch_reports(["KJFK", "LPMA"], start, end), requests


def test_stations_share_one_request_and_regain_their_k_prefix():
    reports, [request, *_] = fetch_reports(Response(BODY))
    assert [(r.icao, r.direction_deg_true, r.speed_ms is None) for r in reports] == [
        ("KJFK", None, False),
        ("LPMA", None, True),
        ("LPMA", 360, False),
    ]
    assert request.query["station"] == ["KJFK", "LPMA"]
    assert request.query["sts"] + request.query["ets"] == ["2026-03-04T00:00:00Z", "2026-03-05T00:00:00Z"]


def test_header_alone_means_no_reports():
    assert fetch_reports(Response(HEADER))[0] == []


def test_empty_span_is_not_requested():
    assert fetch_reports(Response(BODY), START, START) == ([], [])


@pytest.mark.parametrize(
    ("response", "kind"),
    [
        (Response(BODY[:-12]), FailureKind.BAD_RESPONSE),
        (Response(BODY, is_truncated=True), FailureKind.BAD_RESPONSE),
        (Response(BODY + "ERROR: query timed out\n"), FailureKind.BAD_RESPONSE),
        (Response(""), FailureKind.BAD_RESPONSE),
        (Response("<html>\n"), FailureKind.BAD_RESPONSE),
        (Response("station,valid,tmpf\nJFK,2026-03-04 00:51,40\n"), FailureKind.BAD_RESPONSE),
        (Response("slow down", 429), FailureKind.THROTTLED),
        (Response("ERROR: server over capacity", 503), FailureKind.UNREACHABLE),
    ],
)
def test_truncated_or_invalid_body_is_a_failure(response, kind):
    with pytest.raises(SourceError) as failure:
        fetch_reports(response)
    assert failure.value.kind is kind


def make_table(station, codes):
    """Return an hourly report for each of `codes`, with that code in its text."""
    rows = (
        f"{station},2026-03-04 {h:02d}:00,M,M,M,{code} 04{h:02d}00Z 27010KT\n" for h, code in enumerate(codes)
    )
    return HEADER + "".join(rows)


@pytest.mark.parametrize(
    ("icao", "codes", "expected_count"),
    [
        ("SPJC", ["SPIM"] * 4, 4),
        ("SPJC", ["SPIM"] * 3 + ["SPJC"], 4),
        ("LPMA", ["LPMA", "LPMX", "LPMA"], 2),
        ("LPMA", ["LPPS"] * 4, 0),
    ],
)
def test_former_code_is_accepted_but_another_airports_is_not(icao, codes, expected_count):
    with (
        run_stub_server(lambda _: Response(make_table(icao, codes))) as (url, _),
        open_client(trust_env=False) as http,
    ):
        assert [report.icao for report in MetarArchive(http, url, 0).fetch_reports([icao], START, END)] == [
            icao
        ] * expected_count


def test_response_is_incomplete_while_the_remainder_is_unavailable():
    responses = iter([make_table("LPMA", ["LPMA"] * 3), HEADER])
    with (
        run_stub_server(lambda _: Response(next(responses))) as (url, _),
        open_client(trust_env=False) as http,
        pytest.raises(SourceError, match="cut short"),
    ):
        MetarArchive(http, url, 0).fetch_reports(["LPMA"], START, END)
