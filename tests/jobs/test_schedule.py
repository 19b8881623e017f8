import pytest

from tests.alerts.harness import AIRPORTS, HEADER, write_settled_file
from tests.service.harness import SIMULATED_AIRPORTS, open_harness
from tests.sources.stub_server import Response, run_stub_server

ROWS = "XY1,FNC,041130Z,,PXO\nXY2,LIS,2026-03-04T14:30Z,JET,OPO\n"


@pytest.fixture
def harness(tmp_path):
    with open_harness(
        tmp_path, flights_url=write_settled_file(tmp_path / "flights.csv", HEADER + ROWS), poll_seconds=0.001
    ) as harness:
        harness.schedule = tmp_path / "flights.csv"
        poll_schedule(harness)
        yield harness


def poll_schedule(harness, text=None, hours_later=0):
    """Save `text` as the schedule, run the jobs, and return the listed flights and problems."""
    if text is not None:
        write_settled_file(harness.schedule, text)
    harness.jobs = [job for job in harness.jobs if job.name in ("schedule", "airports", "alerts")]
    harness.run(hours_later)
    body = harness.web.get("/flights").json()
    times = sorted(f"{item['flight']} {item['destination']['time'][8:16]}" for item in body["flights"])
    return times, " ".join(problem["detail"] for problem in body["problems"])


BOTH = ["XY1 04T11:30", "XY2 04T14:30"]


def list_served_airports(harness):
    return [airport["icao"] for airport in harness.web.get("/airports").json()["airports"]]


def test_airports_are_served_until_a_week_after_their_last_flight(harness):
    assert poll_schedule(harness, HEADER + ROWS + "XY3,LPQZ,041200Z,,\n")[0] == [*BOTH, "XY3 04T12:00"]
    assert list_served_airports(harness) == ["LPMA", "LPPR", "LPPS", "LPPT"]
    poll_schedule(harness, HEADER + "XY1,FNC,111130Z,,\n", hours_later=7 * 24)
    assert list_served_airports(harness) == ["LPMA", "LPPR", "LPPS", "LPPT"]
    poll_schedule(harness, HEADER + "XY1,FNC,131130Z,,\n", hours_later=2 * 24)
    assert list_served_airports(harness) == ["LPMA"]


def test_invalid_schedule_keeps_last_valid_one(harness, caplog):
    complete = HEADER + ROWS
    truncations = [
        complete[:end] for end in range(len(complete) - 1) if not complete[:end].rstrip().endswith("PXO")
    ]
    for text in [
        *truncations,
        "<html>Sign in</html>",
        '[{"flight": "XY1", "dest',
        "[]",
        HEADER + "XY1,FNC,soon,,\n",
    ]:
        times, problems = poll_schedule(harness, text)
        assert times == BOTH, text
        assert problems.startswith("The schedule cannot be used, so the last good one stays in force."), text
    harness.schedule.unlink()
    harness.start()
    assert poll_schedule(harness)[0] == BOTH
    assert "There is no file" in caplog.text
    assert "windvane_schedule_refused 1.0" in harness.web.get("/metrics").text
    assert poll_schedule(harness, complete) == (BOTH, "")
    assert "windvane_schedule_refused 0.0" in harness.web.get("/metrics").text


def test_flight_is_removed_after_two_reads_but_not_for_a_typo(harness):
    times, problems = poll_schedule(harness, HEADER + ROWS.replace("14:30Z", "14:3OZ"))
    assert (times, "is not a time" in problems) == (BOTH, True)
    assert poll_schedule(harness, HEADER + ROWS.splitlines(keepends=True)[0])[0] == BOTH
    assert poll_schedule(harness) == (BOTH[:1], "")


def test_url_password_is_never_shown(harness, caplog):
    responses = [Response("no table"), Response(status=401), Response(HEADER + ROWS, is_truncated=True)]
    with run_stub_server(lambda request: responses.pop()) as (url, requests):
        harness.start(flights_url=url.replace("//", "//ops:s3cret@") + "/f.csv?key=s3cret")
        for _ in range(3):
            times, problems = poll_schedule(harness)
            assert (times, url[7:] in problems) == (BOTH, True)
            assert "s3cret" not in problems + caplog.text
    assert requests[0].headers["Authorization"].startswith("Basic ")
    harness.start(flights_url="")
    assert poll_schedule(harness) == ([], "No schedule is watched: give flights_url in the settings.")
    assert list_served_airports(harness) == ["LPMA"]


def test_airports_added_later_share_one_backfill_a_day(tmp_path):
    path = tmp_path / "flights.csv"
    with open_harness(
        tmp_path,
        AIRPORTS + SIMULATED_AIRPORTS[1:],
        history_days=2,
        poll_seconds=0.001,
        flights_url=write_settled_file(path, HEADER + "XY1,FNC,091200Z,,\n"),
    ) as harness:
        harness.jobs = [
            job for job in harness.jobs if job.name in ("schedule", "airports", "gfs", "gfs_history")
        ]

        def list_backfilled_airports(alternates, hours_later=0):
            write_settled_file(path, f"{HEADER}XY1,FNC,091200Z,,{alternates}\n")
            harness.run(hours_later)
            airports = harness.web.get("/airports").json()["airports"]
            return [item["icao"] for item in airports if item["gfs_history_pct"] == 100]

        assert list_backfilled_airports("") == ["LPMA"]
        assert list_backfilled_airports("PXO") == ["LPMA", "LPPS"]
        assert list_backfilled_airports("PXO LIS AMS") == ["LPMA", "LPPS"]
        assert len(list_backfilled_airports("PXO LIS AMS", hours_later=24)) == 4
