"""Invalidation of the state cache and the response cache."""

from datetime import timedelta

import numpy as np

from tests.api.harness import get_warning_codes
from tests.aviation.factories import NOW
from windvane.api.response_cache import ResponseCache
from windvane.domain.times import HOUR, format_time
from windvane.storage.daily_sums import save_sums
from windvane.storage.forecasts import PendingIssue
from windvane.storage.health import record_job_problem
from windvane.storage.states import decode_taf


def test_previous_cycle_change_follows_new_forecasts_and_cycles(api):
    def issue_and_get_change(speed_kt, cycle_h):
        api.now += HOUR / 6
        forecast = api.issue(*[(10, speed_kt)] * 9, cycle=NOW + cycle_h * HOUR).get_forecast(eta="1500Z")
        previous = forecast["since_cycle_before"]
        return previous and (previous["gfs_cycle"], previous["hours"][0]["speed_change_kt"])

    first, second = (format_time(NOW + cycle_h * HOUR) for cycle_h in (-10, -4))
    assert [
        issue_and_get_change(10, -10),
        issue_and_get_change(12, -4),
        issue_and_get_change(15, -4),
        issue_and_get_change(11, 0),
    ] == [
        None,
        (first, 2),
        (first, 5),
        (second, -4),
    ]


def test_verification_follows_new_sums(api):
    for cases in 1, 2:
        api.write(
            save_sums, {PendingIssue("LPMA", 0, None): {NOW.date(): {"cases": np.full(48, cases)}}}, NOW
        )
        assert api.get("/verification/LPMA").json()["horizons"][0]["windvane"]["cases"] == cases


def test_multi_airport_etag_follows_forecasts_and_problems(api):
    def get_etag(codes="LPMA,LPPS"):
        return api.get(f"/forecast?icao={codes}").headers["ETag"]

    api.issue()
    etags = [get_etag(), get_etag("LPMA,EGLL")]
    assert get_etag() == etags[0]
    for speed_kt in 5, 6:
        api.issue((10, speed_kt), icao="LPPS")
        etags.append(get_etag())
    assert len(set(etags)) == 4


def test_leading_taf_is_not_in_others_after_reload(api):
    api.issue().add_taf()
    assert api.get_forecast(hours=6)["taf"]["others"] == []
    decode_taf.cache_clear()
    assert api.add_report(10, 5).get_forecast(hours=6)["taf"]["others"] == []


def test_response_cache_evicts_least_recently_used_beyond_max_bytes(api):
    size = len(api.issue().issue(icao="LPPS").get("/forecast/LPMA").content)
    cache, icaos = ResponseCache(api.app.state.queries, size), ["LPMA", "LPPS"]
    for icao in icaos:
        cache.load_forecast(icao)
    api.now += timedelta(milliseconds=1)
    assert [bool(cache.get_validated_forecast(icao)) for icao in icaos] == [False, True]


def test_clock_problem_reaches_cached_forecasts_without_new_revision(api):
    def get_codes():
        forecasts = api.get("/forecast?icao=LPMA,LPPS").json()["forecasts"]
        return list(map(get_warning_codes, [api.get_forecast(), api.get_forecast(hours=3), *forecasts]))

    api.issue().issue(icao="LPPS")
    assert ["clock_wrong" in codes for codes in get_codes()] == [False] * 4
    api.write(lambda connection: record_job_problem(connection, "clock", "It is 3 h ahead.", failed=True))
    assert ["clock_wrong" in codes for codes in get_codes()] == [True] * 4
