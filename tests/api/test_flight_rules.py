"""The rules for one row, and real exports, through `POST /briefing`. It is Wednesday 4 March, 10:00Z."""

import json
from pathlib import Path

import pytest

from tests.api.harness import get_risk
from tests.api.schedules import ScheduleHarness, list_problems, summarize

CASES = Path(__file__).parents[3] / "shared" / "cases"


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    """Madeira is over its limits, and over the JET's for a take-off."""
    return ScheduleHarness(tmp_path_factory.mktemp("rules")).set_winds(LPMA=(320, 24, 38))


def build_table(**cells):
    cells = {"flight": "XY1", "origin": "OPO", "destination": "LIS", "aircraft": "JET"} | cells
    return f"{','.join(cells)}\n{','.join(cells.values())}\n"


NIGHT, MORNING = {"std": "2330", "sta": "0110"}, {"std": "0900", "sta": "1040"}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (NIGHT | {"date": "2026-03-04", "etd": "0015", "eta": "0155"}, "05T00:15 05T01:55 scheduled"),
        (NIGHT | {"date": "2026-03-04", "eta": "0155"}, "05T00:15 05T01:55 scheduled"),
        ({"date": "2026-03-05", "std": "0010", "sta": "0150", "etd": "2355"}, "04T23:55 05T01:35 scheduled"),
        (MORNING | {"etd": "1500"}, "04T15:00 04T16:40 scheduled"),
        (MORNING | {"etd": "1500", "eta": "1040"}, "04T15:00 04T16:40 scheduled"),
        ({"std": "0500", "sta": "0640", "etd": "1500"}, "04T15:00 04T16:40 scheduled"),
        ({"std": "0500", "etd": "1500", "eta": "1640"}, "04T15:00 04T16:40 scheduled"),
        ({"sta": "0640", "etd": "1500", "eta": "1640"}, "04T15:00 04T16:40 scheduled"),
        (MORNING | {"date": "2026-03-04", "etd": "1000+1"}, "05T10:00 05T11:40 scheduled"),
        (NIGHT | {"sta": "0110+1", "eta": "0155+1"}, "05T00:15 05T01:55 scheduled"),
        (NIGHT | {"days": "11"}, "07T23:30 08T01:10 scheduled"),
        (NIGHT | {"weekday": "Sat"}, "07T23:30 08T01:10 scheduled"),
        (MORNING | {"status": "Cancelled - weather"}, "04T09:00 04T10:40 cancelled"),
        (MORNING | {"diversion": "No"}, "04T09:00 04T10:40 departed"),
        (MORNING | {"etd": "0559"}, "05T05:59 05T07:39 scheduled"),
        ({"std": "1100", "sta": "1240", "etd": "0300", "status": "DELAYED"}, "05T03:00 05T04:40 scheduled"),
        (MORNING, "04T09:00 04T10:40 departed"),
        ({"std": "0901", "sta": "1040"}, "04T09:01 04T10:40 scheduled"),
        (MORNING | {"status": "Boarding"}, "04T10:00 04T11:40 scheduled"),
        ({"std": "0500", "sta": "0640", "status": "DELAYED"}, "04T10:00 04T11:40 scheduled"),
        (MORNING | {"status": "DELAYED", "atd": "0950"}, "04T09:50 04T11:30 departed"),
        ({"std": "0500", "sta": "0640", "ata": "0650"}, "04T05:10 04T06:50 arrived"),
        ({"std": "1200", "sta": "1340", "ata": "1240"}, "04T12:00 04T12:40 scheduled"),
        (NIGHT | {"days": "67"}, "07T23:30 08T01:10 scheduled"),
        ({"std": "0030", "sta": "0210", "days": "6", "timezone": "+02:00"}, "06T22:30 07T00:10 scheduled"),
    ],
)
def test_row_gives_expected_times_and_status(api, cells, expected):
    response = api.post(build_table(**cells))
    assert (summarize(response, "etd", "eta", "flight_status"), list_problems(response)) == ([expected], [])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ({}, "low"),
        ({"status": "DELAYED"}, "high"),
        ({"status": "DLEAYED"}, "high"),
        ({"status": "Scheduled / Delayed"}, "high"),
        ({"status": "Estimated 15:00"}, "high"),
        ({"status": "Rescheduled"}, "high"),
        ({"status": "DELAYED", "atd": "0955"}, "low"),
        ({"status": "departed"}, "low"),
    ],
)
def test_origin_counts_until_flight_has_left(api, cells, expected):
    assert summarize(api.post(build_table(origin="FNC", **MORNING, **cells)), "level") == [expected]


@pytest.mark.parametrize(("other_day", "expected"), [("04", "high"), ("01", "low")])
def test_empty_atd_holds_flight_only_among_recent_ones(api, other_day, expected):
    rows = f"XY1,FNC,LIS,JET,040900,041040,\nXY2,OPO,LIS,JET,{other_day}0600,{other_day}0700,0605"
    response = api.post(f"flight,origin,destination,aircraft,std,sta,atd\n{rows}")
    assert f"XY1 {expected}" in summarize(response, "flight", "level")


def test_hold_of_12_hours_is_a_problem(api):
    response = api.post(build_table(std="032200", sta="2340", status="delayed"))
    assert summarize(response, "etd") == ["04T10:00"]
    assert [(name, "has not left" in text) for name, text in list_problems(response)] == [("XY1", True)]


def test_diverted_flight_is_judged_at_its_new_airport(api):
    (flight,) = api.post(build_table(**MORNING, runway="20", alternates="FNC OPO", diverted_to="FNC"))[
        "flights"
    ]
    assert (flight["destination"]["icao"], flight["diverted_from"]) == ("LPMA", "LPPT")
    assert (flight["flight_status"], flight["risk"]["level"]) == ("diverted", "high")
    assert [airport["icao"] for airport in flight["alternates"]] == ["LPPR"]
    assert summarize(api.post(build_table(**MORNING, status="diverted")), "level") == ["unknown"]
    assert summarize(api.post(build_table(**MORNING, status="Diverted to FNC")), "level") == ["high"]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (build_table(**MORNING, status="Delayed to 1500"), "refers to a new time"),
        (build_table(**MORNING, date="2026-03-05", status="ARR"), "over 3 h before"),
        (build_table(**MORNING, date="2026-03-04", atd="2026-03-03 0905"), "from 12 h before"),
        (build_table(**MORNING, ata="0905"), "too soon"),
        (build_table(std="1200", sta="1500+1"), "within 20 h"),
        (build_table(**MORNING, delay="360"), "'delay' is not used"),
        ("All times CET\n" + build_table(**MORNING), "not a known zone"),
        ("flight,to,eta,Time Mode\nA,MUC,1600,LT\nB,MUC,1600,", "no time zone"),
    ],
)
def test_doubtful_time_or_status_is_a_problem(api, table, cause):
    response = api.post(table)
    assert [cause in text for _, text in list_problems(response)] == [True]
    assert "arrived" not in summarize(response, "flight_status")


def test_closed_flights_come_last_and_inactive_rows_are_not_listed(api):
    rows = "A,FNC,1100,CANCELLED,1\nB,FNC,0940,LANDED,1\nC,FNC,1200,,0\nD,LIS,1300,,1\nE,FNC,1400,,"
    response = api.post(f"flight,destination,eta,status,active\n{rows}", aircraft="JET")
    assert summarize(response, "flight")[:2] == ["E", "D"]
    assert sorted(summarize(response, "flight", "flight_status")[2:]) == ["A cancelled", "B arrived"]


@pytest.mark.parametrize(
    ("icao", "metar", "cells", "expected"),
    [
        ("LPPR", "26020G30KT", {"destination": "OPO"}, "low"),
        ("LPPR", "26020G30KT +RA", {"destination": "OPO"}, "high"),
        ("LPPR", "26020G30KT +RA", {"destination": "OPO", "condition": "dry"}, "high"),
        ("LPPR", "26020G30KT", {"destination": "OPO", "condition": "wet"}, "high"),
        ("EDDM", "35020KT", {"origin": "MUC"}, "low"),
        ("EDDM", "35020KT +SN", {"origin": "MUC", "condition": "dry"}, "high"),
        ("EDDM", "35020KT", {"origin": "MUC", "origin_condition": "contaminated"}, "high"),
        ("LPPR", "35012KT", {"destination": "OPO"}, "low"),
        ("LPPR", "35012KT", {"destination": "OPO", "runway": "17"}, "high"),
        ("LPPR", "35012KT", {"origin_runway": "RWY 17"}, "high"),
        ("LPPR", "35012KT", {"runway": "2", "alternates": "OPO"}, "low"),
        ("LPPR", "35012KT", {"destination": "OPO", "runway": "1?"}, "unknown"),
        ("LPPR", "26025KT", {"destination": "OPO", "aircraft": "B738"}, "high"),
    ],
)
def test_each_end_has_its_own_runway_and_condition(tmp_path, icao, metar, cells, expected):
    api = ScheduleHarness(tmp_path).add_metar(metar, icao=icao, corrected=True)
    table = build_table(
        **{"origin": "LIS" if "destination" in cells else "OPO", "std": "1015", "sta": "1130"} | cells
    )
    assert summarize(api.post(table), "level") == [expected]


@pytest.mark.parametrize(
    ("settings", "wind", "level"),
    [({}, (260, 25), "high"), ({}, (260, 5), "unknown"), ({"default_aircraft": "jet"}, (260, 25), "low")],
)
def test_empty_type_is_held_against_every_type_without_a_default(tmp_path, settings, wind, level):
    api = ScheduleHarness(tmp_path, **settings).set_winds(LPPR=wind)
    blank, _ = api.post("flight,destination,eta,aircraft\nA,OPO,1200,\nB,OPO,1300,JET")["flights"]
    assert (get_risk(blank)[0], "aircraft_unknown" in get_risk(blank)[1]) == (level, not settings)


@pytest.mark.parametrize(
    "table",
    [
        "Flights of 4 March (LT)\nflight,from,to,std,sta\nXY1,LIS,MUC,1200,1600",
        "Schedule (UTC+1)\nflight,from,to,std,sta\nXY1,LIS,MUC,1300,1600",
        "Times: Europe/Berlin\nflight,from,to,std,sta\nXY1,LIS,MUC,1300,1600",
        "Schedule LCL\nflight,from,to,std,sta\nXY1,LIS,MUC,1200,1600",
        "Printed at 10:45 CET\nflight,from,to,std,sta\nXY1,LIS,MUC,1200,1500",
        "flight,from,to,Date (local),std,sta\nXY1,LIS,MUC,2026-03-04,1200,1600",
        "flight,from,to,std,sta,eta\nXY1,LIS,MUC,1200L,1600L,1600",
        "All times local\nflight,from,to,std,sta\nXY1,LIS,MUC,1200,1600",
        "flight,from,to,std,sta,Time Mode\nXY1,LIS,MUC,1200,1600,LT",
        "flight,from,to,std,sta,UTC/LT\nXY1,LIS,MUC,1200,1600,L",
        "flight,from,to,std,sta,UTC/LT\nXY1,LIS,MUC,1200,1500,UTC",
        "flight,from,to,std,sta,arrival_timezone\nXY1,LIS,MUC,1200,1600,Europe/Berlin",
        "flight,from,to,STD (local),STA (local)\nXY1,LIS,MUC,1200,1600",
        "flight,from,to,std,sta\nXY1,LIS,MUC,1200L,1600 LT",
        "Time zone: UTC+1\nflight,from,to,std,sta\nXY1,LIS,MUC,1300,1600",
        "flight,from,to,std,sta,timezone\nXY1,LIS,MUC,1200Z,16:00+01:00,Europe/Berlin",
        "flight,from,to,Departure,Arrival\nXY1,LIS,MUC,4 Mar 12:00Z,04MAR 1500",
        "flight,Departure,Arrival,std,sta\nXY1,Lisbon (LIS/LPPT),MUC,04/1200Z,2026-03-04 1500",
        "flight,from,to,date,std,sta\nXY1,LIS,MUC,04-Mar,1200,1500",
        "year,month,day,flight,from,to,std,sta\n2026,3,4,XY1,LIS,MUC,1200,1500",
    ],
)
def test_zones_and_spellings_give_the_same_times(api, table):
    response = api.post(table)
    assert (summarize(response, "icao", "etd", "eta"), list_problems(response)) == (
        ["EDDM 04T12:00 04T15:00"],
        [],
    )


def test_times_without_leading_zeros_are_read(api):
    response = api.post("flight,to,date,eta\nA,LIS,05-Mar,45\nB,LIS,05-Mar,5\nC,LIS,05-Mar,930")
    assert summarize(response, "eta") == ["05T00:05", "05T00:45", "05T09:30"]


@pytest.mark.parametrize("eta", ["4 Mar 14:30Z", "04MAR 1430", "04/1430Z", "2026-03-04 1430"])
def test_eta_parameter_has_the_schedules_reader(api, eta):
    assert api.get_forecast(eta=eta) == api.get_forecast(eta="1430Z")


def test_offset_that_contradicts_the_zone_is_a_problem(api):
    response = api.post("flight,to,eta,timezone\nXY1,MUC,2026-03-04T15:40:00+00:00,Europe/Berlin")
    assert [(name, "contradicts" in text) for name, text in list_problems(response)] == [("XY1", True)]
    assert not response["flights"]


@pytest.mark.parametrize(
    ("second_day", "query", "expected", "problem_names"),
    [
        ("05", {}, ["C 05T14:00"], ["C"]),
        ("06", {}, [], ["C"]),
        ("06", {"date": "2026-03-05"}, ["C 05T14:00"], []),
    ],
)
def test_row_without_date_among_dated_ones(api, second_day, query, expected, problem_names):
    rows = f"A,LIS,2026-03-05,1200\nB,LIS,2026-03-{second_day},1300\nC,LIS,,1400"
    response = api.post(f"flight,to,date,eta\n{rows}", **query)
    assert [text for text in summarize(response, "flight", "eta") if text[0] == "C"] == expected
    assert [name for name, _ in list_problems(response)] == problem_names


def test_date_parameter_fixes_the_day_and_selects_weekdays(api):
    table = "flight,to,eta,days\nA,LIS,0500,\nB,LIS,1200,3\nC,LIS,1200,4"
    assert sorted(summarize(api.post(table, date="2026-03-04"), "flight", "eta")) == [
        "A 04T05:00",
        "B 04T12:00",
    ]
    assert "date: Give a day" in api.client.post("/briefing?date=soon", content=table).json()["detail"]


def test_cause_is_given_once_when_every_row_fails(api):
    rows = "".join(f"XY{index},LIS,noon {index}\n" for index in range(30))
    ((_, text),) = list_problems(api.post(f"flight,to,eta\n{rows}"))
    assert "is not a time" in text
    assert "30 rows" in text


@pytest.mark.parametrize(
    "record",
    [
        {"flight": {"iata": "XY1"}, "arrival": {"iata": "FNC", "scheduled": "1430Z"}},
        {"number": "XY1", "legs": [{"to": "FNC"}]},
    ],
)
def test_nested_json_is_refused_with_what_is_needed(api, record):
    response = api.client.post("/briefing", content=json.dumps({"data": [record]}))
    assert response.status_code == 422
    assert "flat objects, one for each row, with a text for each of flight, destination, eta" in response.text


@pytest.mark.skipif(not CASES.is_dir(), reason="needs the exports in ../shared/cases")
@pytest.mark.parametrize(
    ("name", "expected", "problem_names"),
    [
        ("false-offset", [], ["ZZ11"]),
        ("named-airport", ["ZZ5 LPMA 22T10:00 22T12:00"], []),
        ("split-date", ["ZZ3 LPMA 22T10:15 22T12:00"], []),
        ("weekdays", ["ZZZ21 LPMA 07T08:00 07T10:00"], []),
        ("zone", ["ZZ10 LEBB None 22T13:40"], []),
    ],
)
def test_real_export_is_read(api, name, expected, problem_names):
    response = api.post((CASES / f"{name}.csv").read_bytes())
    assert summarize(response, "flight", "icao", "etd", "eta") == expected
    assert [name for name, _ in list_problems(response)] == problem_names
