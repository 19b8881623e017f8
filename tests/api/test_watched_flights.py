"""The watched schedule from one version to the next. It starts on Wednesday 4 March, 10:00Z."""

import random
from datetime import UTC, datetime

import pytest
from sqlalchemy import func, select

from tests.api.schedules import ScheduleHarness, list_problems, summarize
from windvane.briefing.risk import RISK_RANK
from windvane.domain.times import DAY, HOUR, format_time
from windvane.storage import schedule_history, tables
from windvane.storage.health import record_job_problem, record_job_success

DAILY = "flight,origin,destination,aircraft,std,sta,etd,status\nXY1,FNC,LIS,JET,1200,1340,"
HEADER = "flight,date,origin,destination,std,sta,aircraft,condition,runway,status,diverted_to,alternates"
OTHER_ROW = "ZZ9,2026-03-04,LIS,MUC,1500,1800,JET,,,,,"
ROW = "XY1,2026-03-04,MUC,OPO,1100,1400,JET,wet,,,,LIS"


@pytest.fixture
def api(tmp_path):
    return ScheduleHarness(tmp_path)


def watch_row(api, row):
    return api.watch(f"{HEADER}\n{row}\n{OTHER_ROW}")


def test_row_without_date_is_watched_every_day(api):
    api.set_winds(LPMA=(320, 24, 38)).watch("flight,destination,eta,aircraft\nXY123,FNC,1430Z,JET")
    ids = set()
    for hours, day in (6, 4), (1, 5), (24, 6), (72, 9):
        response = api.advance(hours).watch()
        assert (summarize(response, "eta", "level"), response["problems"]) == ([f"0{day}T14:30 high"], [])
        ids.add(response["flights"][0]["id"])
    assert len(ids) == 4


def test_local_row_keeps_its_time_of_day_when_clocks_change(tmp_path):
    api = ScheduleHarness(tmp_path, flights_time_zone="local")
    api.now = datetime(2026, 3, 27, 10, tzinfo=UTC)
    assert summarize(api.watch("flight,to,eta,days\nXY1,MUC,0030,67"), "eta") == ["27T23:30"]
    for hours, eta in (24, "28T23:30"), (24, "03T22:30"):
        api.now += hours * HOUR
        assert summarize(api.get_flights(), "eta") == [eta]


def test_title_in_utc_overrides_the_local_default(tmp_path):
    api = ScheduleHarness(tmp_path, flights_time_zone="local")
    assert summarize(api.watch("Schedule (UTC)\nflight,to,eta\nXY1,MUC,1600"), "eta") == ["04T16:00"]


def test_progress_belongs_to_the_occurrence_in_which_it_was_read(api):
    for hours, cells, expected in [
        (0, ",CANCELLED", "04T12:00 cancelled"),
        (7, ",CANCELLED", "05T12:00 scheduled"),
        (16, "1500,CANCELLED", "05T15:00 scheduled"),
        (7, "1500,LANDED", "05T15:00 arrived"),
        (19, "1500,LANDED", "06T12:00 scheduled"),
        (0.5, "1500,BOARDING", "06T12:00 scheduled"),
        (3, "1500,BOARDING", "06T14:30 scheduled"),
        (0, "1500,DEPARTED", "06T12:00 departed"),
    ]:
        api.now += hours * HOUR
        assert summarize(api.watch(DAILY + cells), "etd", "flight_status") == [expected], cells


def test_held_daily_flight_does_not_hide_the_next(api):
    api.watch(f"{DAILY},DELAYED")
    api.now += 15 * HOUR
    response = api.watch()
    assert sorted(summarize(response, "etd")) == ["05T01:00", "05T12:00"]
    assert [name for name, _ in list_problems(response)] == ["XY1"]
    api.now += 13 * HOUR
    assert summarize(api.watch(), "etd", "has_left") == ["05T12:00 True"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("OPO", "LPPRR"),
        ("MUC", ""),
        ("JET", "JTE"),
        ("wet", "wte"),
        ("2026", "2025"),
        ("2026", "2062"),
        ("03-04", "03-03"),
        ("2026-03-04,MUC,OPO,1100,1400", "2026-03-04,MUC,OPO,0100,0400"),
        ("1400", "14OO"),
        ("XY1", ""),
        ("XY1", ",XY1"),
        ("XY1", '"XY1'),
        ("OPO", "OPO,"),
        ("wet,,,,LIS", ",wet,,,,"),
    ],
)
def test_mistyped_row_is_watched_as_it_last_was_and_named(api, old, new):
    before = watch_row(api.set_winds(LPPR=(260, 20, 30)), ROW)
    for suffix in ("", "\n"):  # It survives a further version.
        after = api.watch(f"{HEADER}\n{ROW.replace(old, new)}\n{OTHER_ROW}{suffix}")
        assert (after["flights"], summarize(after, "level")[0]) == (before["flights"], "high")
        assert [(name, "last good row" in text) for name, text in list_problems(after)] == [("XY1", True)]
    assert watch_row(api, ROW) == before


@pytest.mark.parametrize(
    ("cells", "emptied", "replaced"),
    [
        ("MUC,OPO,1100,1400,,,wet,,", "wet", "dry"),
        ("MUC,LIS,1100,1400,,,,20,", "20", "02"),
        ("FNC,LIS,0830,1010,,DELAYED,,,", "DELAYED", "DEPARTED"),
        ("FNC,LIS,0830,1010,1500,,,,", "1500", "0840"),
        ("MUC,LIS,0800,1100,,,,,FNC", "FNC", "LIS"),
    ],
)
def test_emptied_cell_holds_for_the_listed_flight_until_it_is_replaced(api, cells, emptied, replaced):
    table = "flight,aircraft,from,to,std,sta,etd,status,condition,runway,diverted_to\nXY1,JET,"
    before = api.set_winds(LPMA=(320, 24, 38), LPPR=(260, 20, 30), LPPT=(20, 14)).watch(table + cells)
    for suffix in ("", "\n"):
        after = api.watch(table + cells.replace(emptied, "") + suffix)
        assert (after["flights"], summarize(after, "level")) == (before["flights"], ["high"])
        assert [(name, "has lost its" in text) for name, text in list_problems(after)] == [("XY1", True)]
    response = api.watch(table + cells.replace(emptied, replaced))
    assert (summarize(response, "level"), response["problems"]) == (["low"], [])


def test_emptied_cell_does_not_hold_for_the_next_day(api):
    table = "flight,to,eta,aircraft,condition\nXY1,OPO,1400,JET,"
    api.set_winds(LPPR=(260, 20, 30)).watch(table + "wet")
    assert summarize(api.watch(table), "level") == ["high"]
    assert summarize(api.advance(7).watch(), "eta", "level") == ["05T14:00 low"]


def test_yesterdays_atd_counts_as_empty_while_other_rows_get_new_ones(api):
    table = "flight,from,to,std,sta,atd\nA,FNC,LIS,0800,0940,0805\nB,OPO,LIS,0900,1000,"
    api.watch(table + "0905")
    api.now += DAY
    assert "A True" in summarize(api.watch(), "flight", "has_left")
    assert "A False" in summarize(api.watch(table + "0910"), "flight", "has_left")


def test_only_row_is_watched_through_a_typo(api):
    api.watch("flight,to,eta\nXY1,FNC,1430")
    response = api.watch("flight,to,eta\nXY1,FNC,14x0")
    assert (summarize(response, "eta"), [name for name, _ in list_problems(response)]) == (
        ["04T14:30"],
        ["XY1"],
    )


@pytest.mark.parametrize("aircraft", ["", "B738"])
def test_blank_or_unknown_type_is_held_against_every_type(api, aircraft):
    table = "flight,to,eta,aircraft\nXY1,OPO,1430,"
    assert summarize(api.set_winds(LPPR=(260, 25)).watch(table + "JET"), "level") == ["low"]
    assert summarize(api.watch(table + aircraft), "level") == ["high"]


def garble_cell(cell, rng):
    """Return `cell` with one typing error."""
    index, char = rng.randrange(len(cell) + 1), rng.choice('QZ#?,;" .é')
    swapped = (
        cell[index + 1 : index + 2] + cell[index : index + 1] if not cell[index:][:2].isdigit() else char
    )
    return rng.choice(
        [
            cell[:index] + char + cell[index:],
            cell[:index] + char + cell[index + 1 :],
            cell[:index] + swapped + cell[index + 2 :],
            "???",
        ]
    )


@pytest.mark.parametrize(
    "row",
    [
        ROW,
        "XY1,2026-03-04,FNC,LIS,0800,0940,JET,dry,02,DELAYED,,OPO",
        "XY1,2026-03-04,MUC,LIS,0800,1100,JET,dry,,DIVERTED,FNC,OPO",
        "XY1,2026-03-04,MUC,LIS,1100,1400,JET,dry,20,On time,,OPO",
    ],
    ids=["condition", "held", "diverted", "runway"],
)
def test_no_typo_blank_cell_or_delay_lowers_a_risk_or_silently_removes_a_flight(api, row):
    api.set_winds(LPMA=(320, 24, 38), LPPR=(260, 20, 30), LPPT=(20, 14))
    rng, cells = random.Random(row), row.split(",")
    edits = [
        *((index, "") for index in range(len(cells))),
        *((index, garble_cell(cell, rng)) for index, cell in enumerate(cells)),
    ]
    rows = [",".join([*cells[:index], cell, *cells[index + 1 :]]) for index, cell in edits]
    for delay in rng.sample(range(100, 900, 100), 3):
        rows.append(",".join([*cells[:4], *(f"{int(time) + delay:04d}" for time in cells[4:6]), *cells[6:]]))
    for edited in rows:
        assert "XY1 high" in summarize(watch_row(api, row), "flight", "level")
        api.now += HOUR / 3600
        watch_row(api, edited)
        response = api.get_flights(changed_since=format_time(api.now))
        levels = {
            item["flight"]: item["risk"]["level"] for item in response["flights"] if item["flight"] != "ZZ9"
        }
        assert all(RISK_RANK[level] > RISK_RANK["low"] for level in levels.values()), edited
        assert "XY1" in (*levels, *(item["flight"] for item in response["problems"] + response["changes"])), (
            edited
        )


def test_cancelled_taf_does_not_lower_a_flights_risk(api):
    api.add_taf_text("0410/0510 26035G50KT 9999", icao="LPPR")
    assert summarize(watch_row(api, ROW), "flight", "level")[0] == "XY1 high"
    api.advance(0.5).add_taf_text("0410/0510 CNL", icao="LPPR")
    assert summarize(api.get_flights(), "flight", "level")[0] == "XY1 unknown"


def test_no_schedule_is_taken_while_the_clock_is_wrong(api):
    api.now += 3 * DAY
    with api.engine.begin() as connection:
        record_job_problem(connection, "clock", "The clock is 72 h ahead.", failed=True)
    response = api.watch(f"{DAILY},CANCELLED")
    assert (response["flights"], "clock is wrong" in list_problems(response)[0][1]) == ([], True)
    api.now -= 3 * DAY
    api.write(record_job_success, "clock", api.now)
    assert summarize(api.watch(), "etd", "flight_status") == ["04T12:00 cancelled"]


def test_rows_read_before_a_wrong_clock_was_noticed_are_dated_again(api):
    api.now += 3 * DAY
    api.watch(f"{DAILY}1500,")
    api.now -= 3 * DAY
    response = api.watch()
    assert summarize(response, "etd") == ["04T15:00"]
    assert api.get_flights(issued_before=format_time(api.now)) == response


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"flight": "xy 1"}, ["XY1"]),
        ({"flight": "XY1*,AB3"}, ["XY1", "AB3", "XY12"]),
        ({"icao": "opo"}, ["AB3", "XY12"]),
        ({"icao": ["FNC", "EDDM"]}, ["XY1", "AB3", "CD4"]),
        ({"hours": 3}, ["XY1", "CD4"]),
        ({"level": "watch"}, ["XY1"]),
        ({"level": "unknown", "icao": "OPO"}, ["AB3"]),
    ],
)
def test_filters_select_flights(api, query, expected):
    rows = "XY1,LIS,FNC,1100,1240,JET,\nXY12,OPO,LIS,1400,1500,JET,\n"
    rows += "AB3,MUC,OPO,1100,1400,,\nCD4,LIS,FNC,1100,1240,JET,CNL"
    api.set_winds(LPMA=(320, 24, 38)).watch(f"flight,from,to,std,sta,aircraft,status\n{rows}")
    assert summarize(api.get_flights(**query), "flight") == expected


@pytest.mark.parametrize(
    "query", ["level=red", "icao=LPPTT", "hours=0", "changed_since=soon", "date=2026-03-04"]
)
def test_invalid_filter_is_rejected(api, query):
    response = api.get(f"/flights?{query}")
    assert (response.status_code, query.partition("=")[0] in response.json()["detail"]) == (422, True)


def test_changes_name_new_rerouted_and_removed_flights(api):
    start = format_time(api.now)
    first = api.watch("flight,to,eta\nA,LIS,1400\nB,LIS,1500\nC,LIS,1600")
    api.now += 2 * HOUR
    second = api.watch("flight,to,eta\nA,LIS,1430\nB,OPO,1500\nD,LIS,1700")
    assert summarize(first, "id")[:2] == summarize(second, "id")[:2]
    api.now += 2 * HOUR
    assert [change["message"] for change in api.get_flights(changed_since=start)["changes"]] == [
        "B to LPPR, ETA 4 Mar 15:00Z, was rerouted: it was to LPPT.",
        "C to LPPT, ETA 4 Mar 16:00Z, was removed.",
        "D to LPPT, ETA 4 Mar 17:00Z, is new.",
    ]
    assert api.get_flights()["changes"] == []
    assert api.get_flights(changed_since="2026-03-04T09:00Z")["changes"] is None


def test_issued_before_repeats_each_response_after_the_schedule_has_changed(api):
    responses = {}
    for text in [
        f"{HEADER}\n{ROW}\n{OTHER_ROW}",
        f"{HEADER}\n{ROW.replace('JET', 'PROP')}\n{OTHER_ROW}",
        "<html>Sign in</html>",
        f"{HEADER}\n{ROW.replace('OPO', 'LPPRR')}\n{OTHER_ROW.replace('MUC', 'AMS')}",
        f"{DAILY},DELAYED",
        f"{HEADER}\n{ROW}\n{OTHER_ROW}",
    ]:
        api.advance(0.5).set_winds(LPPR=(260, 10 + 5 * len(responses), 40))
        responses[format_time(api.now)] = api.watch(text)
    api.advance(30)
    assert {time: api.get_flights(issued_before=time) for time in responses} == responses
    unknown = api.get_flights(issued_before="2026-03-04T10:29Z")
    assert (unknown["flights"], "is not known" in list_problems(unknown)[0][1]) == ([], True)


def test_history_grows_with_the_changes_and_is_bounded(api, monkeypatch):
    def count_items():
        with api.engine.connect() as connection:
            return connection.scalar(select(func.count()).select_from(tables.schedule_history))

    rows, times = "".join(f"\nXY{index},LIS,1400" for index in range(50)), []
    for minute in range(10):
        api.now += HOUR / 60
        times.append(format_time(api.now))
        api.watch(f"flight,to,eta\nAB1,LIS,15{minute:02d}{rows}")
    assert count_items() == 50 + 10 * 2
    monkeypatch.setattr(schedule_history, "MAX_PAST_ITEMS", 8)
    api.write(schedule_history.delete_old_versions, api.now - DAY)
    assert count_items() == 52 + 8
    assert [len(api.get_flights(issued_before=time)["flights"]) for time in times] == [0] * 5 + [51] * 5


def test_airports_expire_by_time_unless_a_row_repeats(api):
    api.watch("flight,to,eta,days\nA,AMS,2026-03-04T14:00Z,\nB,FAO,1400,7")
    for days, expected in (8, {"EHAM", "LPFR"}), (2, {"LPFR"}), (30, {"LPFR"}):
        api.now += days * DAY
        api.watch()
        assert {item["icao"] for item in api.get("/airports").json()["airports"]} & {
            "EHAM",
            "LPFR",
        } == expected
