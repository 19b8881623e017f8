"""Freshness, errors, and that no cache hides either."""

import subprocess
import sys
from datetime import timedelta

import pytest
from sqlalchemy import event, text

from tests.api.harness import ApiHarness, get_risk, get_warning_codes
from tests.aviation.factories import NOW
from windvane.domain.times import HOUR
from windvane.storage.airports import save_backfill_progress
from windvane.storage.health import record_job_problem

TICK = timedelta(milliseconds=50)


@pytest.mark.parametrize(
    ("changes", "status", "cause"),
    [
        ({"cycle": NOW - 10.5 * HOUR}, "late", "gfs_late"),
        ({"issued_at": NOW - HOUR}, "late", "issue_late"),
        ({"last_report_at": NOW - 1.5 * HOUR}, "degraded", "reports_missing"),
    ],
)
def test_status_changes_at_threshold_despite_caches(api, changes, status, cause):
    api.issue(**changes).now = NOW + HOUR / 2
    etag = {"If-None-Match": api.get("/forecast/LPMA").headers["ETag"]}
    assert api.get("/forecast/LPMA", headers=etag).status_code == 304
    assert api.get_forecast()["status"] == "ok"
    api.now += TICK
    response = api.get("/forecast/LPMA", headers=etag)
    assert (
        response.json()["status"],
        get_warning_codes(response.json()),
        response.headers["Cache-Control"],
    ) == (
        status,
        [cause],
        "no-cache",
    )
    assert [item["status"] for item in api.get("/airports").json()["airports"]] == [status, "unavailable"]


def test_airport_closed_overnight_is_not_degraded(api):
    api.issue(last_report_at=NOW - 12.5 * HOUR, reporting_hours=frozenset(range(11, 22)))
    assert api.get_forecast()["status"] == "ok"


def test_forecast_without_new_data_turns_late_then_unavailable(api):
    api.add_taf(hours=12).issue()
    observed = []
    for hours in (1 - TICK / HOUR, 1, 2, 12, 24):
        api.now = NOW + hours * HOUR
        response = api.get_forecast()
        observed.append(
            (
                response["hours"][0]["valid_time"][11:13],
                len(response["hours"]),
                response["status"],
                response["taf"]["expired"],
            )
        )
    assert observed == [
        ("11", 24, "ok", False),
        ("12", 24, "ok", False),
        ("13", 23, "late", False),
        ("23", 13, "late", True),
        ("11", 1, "late", True),
    ]
    assert api.get("/readyz").status_code == 200

    api.now += HOUR
    api.write(lambda connection: record_job_problem(connection, "gfs", "No mirror answers.", failed=True))
    for path in "/forecast/LPMA", "/readyz":
        response = api.get(path)
        assert (response.status_code, response.headers["Retry-After"]) == (503, "60")
        assert "No mirror answers." in response.json()["detail"]
    assert api.get("/healthz").status_code == 200


def test_database_is_queried_at_most_every_250ms_and_absence_is_not_cached(api):
    assert api.get("/forecast/LPMA").status_code == 503
    api.issue((10, 5)).get_forecast()
    api.issue((20, 6))
    queries = []
    event.listen(api.engine, "before_cursor_execute", lambda *query: queries.append(query))
    api.now += 4 * TICK
    assert (api.get_forecast()["hours"][0]["wind"], queries) == ("01005KT", [])
    api.now += TICK
    assert api.get_forecast()["hours"][0]["wind"] == "02006KT"


def test_replica_with_small_clock_skew_is_ready(api):
    api.issue((20, 6), issued_at=NOW + timedelta(seconds=10))
    assert (api.get_forecast()["status"], api.get("/readyz").status_code) == ("ok", 200)


def test_clock_set_back_gives_warning_and_no_past_hours(api):
    api.issue(issued_at=NOW - 20 * HOUR, cycle=NOW - 24 * HOUR).add_metar("36012KT").issue().get_forecast()
    api.now -= 20 * HOUR
    response = api.get_forecast()
    assert (response["status"], get_warning_codes(response), get_risk(response)) == (
        "late",
        ["clock_wrong"],
        ("unknown", ["stale"]),
    )
    assert (response["hours"][0]["valid_time"], response["latest_report"]["wind"]) == (
        "2026-03-04T11:00:00Z",
        "36012KT",
    )
    assert api.get("/airports").json()["airports"][0]["status"] == "late"


@pytest.mark.parametrize(
    "changes",
    [
        {"last_report_at": None},
        {"last_report_at": None, "reporting_hours": frozenset()},
        {"last_report_at": None, "reporting_hours": frozenset({12})},
        {"last_report_at": NOW - 3 * HOUR, "reporting_hours": frozenset()},
        {"last_report_at": NOW - 20 * HOUR, "reporting_hours": frozenset(range(11, 22))},
    ],
)
def test_missing_reports_in_reporting_hours_are_degraded(api, changes):
    response = api.issue(**changes).get_forecast()
    assert (response["status"], get_warning_codes(response), get_risk(response)) == (
        "degraded",
        ["reports_missing"],
        ("unknown", ["stale"]),
    )


def test_non_reporting_airport_gets_no_reports_warning(api):
    api.issue(last_report_at=None).write(save_backfill_progress, "report_history_pct", {"LPMA": 100})
    listed = api.get("/airports").json()["airports"][0]
    assert get_warning_codes(api.get_forecast()) == get_warning_codes(listed) == ["no_reports"]
    api.add_metar("36012KT", minutes_ago=31 * 24 * 60)
    assert get_warning_codes(api.get_forecast())[0] == "reports_missing"


def test_routes_reject_unknown_parameters_except_cache_buster(api):
    api.issue()
    for route, methods in api.get("/openapi.json").json()["paths"].items():
        path = route.replace("{icao}", "LPMA") + ("?icao=LPMA&" if route == "/forecast" else "?")
        for method in methods:
            for name in "xwind", "max_gust_kt":
                response = api.client.request(method, f"{path}{name}=15")
                assert (response.status_code, f"{name!r} is not a parameter" in response.text) == (
                    422,
                    True,
                ), path
            assert "not a parameter" not in api.client.request(method, f"{path}_=1").text


def test_errors_are_problem_responses_with_advice(api):
    api.issue()
    for path, status, expected_text in [
        ("/forecast/EGLL", 404, "WINDVANE_AIRPORTS"),
        ("/verification/x", 404, "/airports"),
        ("/nothing", 404, "/docs"),
        ("/forecast/LPPS/grid", 503, "waiting for a GFS cycle"),
        ("/forecast/LPMA?eta=soon", 422, "eta: 'soon' is not a time such as 1430Z"),
        ("/forecast/LPMA?issued_before=0001-01-01", 422, "issued_before"),
        ("/forecast/LPMA?max_crosswind_kt=nan", 422, "max_crosswind_kt"),
        ("/forecast/LPMA?max_tailwind_kt=-1", 422, "max_tailwind_kt"),
        ("/forecast/LPMA?max_crosswind=15", 422, "did you mean max_crosswind_kt?"),
        ("/forecast/LPMA?max_crosswind_kt=15&max_crosswind_kt=30", 422, "more than once"),
        ("/forecast/LPMA?runway=05/23", 422, "runway: Give one runway end"),
        ("/forecast/LPMA?hours=49", 422, "from 1 to 48"),
        ("/forecast/LPMA?max_wind_kt=1,000", 422, "max_wind_kt"),
        ("/forecast/LPMA?aircraft=B738", 422, "no aircraft types"),
        ("/forecast/LPMA?condition=wet", 422, "needs an aircraft type"),
        ("/forecast/LPMA?format=xml", 422, "'json' or 'csv'"),
        ("/forecast", 422, "icao"),
        ("/forecast?icao=,", 422, "LPMA,LPPS"),
        ("/forecast?icao=" + ",".join(f"X{n:03d}" for n in range(101)), 422, "may name 100 airports"),
    ]:
        response = api.get(path)
        assert (response.status_code, response.json()["status"]) == (status, status), path
        assert response.headers["Content-Type"] == "application/problem+json"
        assert expected_text in response.json()["detail"]


def test_unreadable_database_gives_503(api):
    api.write(lambda connection: connection.execute(text("DROP TABLE forecasts")))
    assert [api.get(path).status_code for path in ("/forecast/LPMA", "/readyz", "/healthz")] == [
        503,
        503,
        200,
    ]


@pytest.mark.parametrize("simulated", [True, False])
def test_only_demo_responses_are_marked_simulated(tmp_path, simulated):
    api = ApiHarness(tmp_path, simulated=simulated).issue()
    forecasts = ["/LPMA", "/LPMA?eta=1430Z", "/LPMA?format=csv", "/LPMA/grid", "/LPPS", "/EGLL", "?icao=LPPS"]
    other_paths = [
        "verification/LPMA",
        "airports",
        "healthz",
        "readyz",
        "metrics",
        "docs",
        "",
        "airport/LPMA",
        "airport/x",
    ]
    for path in [f"/forecast{rest}" for rest in forecasts] + [f"/{rest}" for rest in other_paths]:
        assert ("simulated" in api.get(path).text) is simulated, path


def test_web_process_imports_neither_onnxruntime_nor_eccodes():
    script = "import sys, windvane.cli.server; print({'onnxruntime', 'eccodes'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_unused_report_gives_warning(api):
    api.add_report(240, 112).issue(last_report_at=NOW - HOUR)
    assert (api.get_forecast()["status"], get_warning_codes(api.get_forecast())) == (
        "ok",
        ["report_not_used"],
    )
    assert get_warning_codes(api.issue(last_report_at=NOW).get_forecast()) == []
