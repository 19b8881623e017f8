import json
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from windvane.domain.errors import UserFileError
from windvane.domain.flights import MAX_FLIGHTS, MAX_SCHEDULE_BYTES, Flight
from windvane.domain.schedule import EVERY_DAY
from windvane.readers.schedule import parse_schedule
from windvane.readers.schedule_cells import parse_airport, parse_status, parse_weekdays
from windvane.readers.table_parser import TooLargeError

NOW = datetime(2026, 3, 4, 12, tzinfo=UTC)


def make_time(day, hour, minute=0):
    return datetime(2026, 3, day, hour, minute, tzinfo=UTC)


FLIGHTS = (
    Flight(
        "TP1685", "LPMA", make_time(4, 14, 30), "A320", "wet", ("LPPS", "GCLP"), "LPPT", make_time(4, 12, 45)
    ),
    Flight("U28713", "LPPS", make_time(5, 0, 30), is_aircraft_missing=True),
)
CLEAN_CSV = (
    "flight,destination,eta,aircraft,condition,alternates,origin,etd\n"
    "TP1685,LPMA,2026-03-04T14:30Z,A320,wet,LPPS GCLP,LPPT,2026-03-04T12:45Z\n"
    "U28713,LPPS,2026-03-05T00:30Z,,,,,\n"
)
RECORDS = [
    {"flight": "TP1685", "destination": "FNC", "eta": "1430Z", "aircraft": "A320", "condition": "wet"}
    | {"alternates": ["PXO", "LPA"], "origin": "LIS", "etd": "1245Z"},
    {"Flight": "U28713", "Destination": "lpps", "ETA": "0030Z", "aircraft": None},
]


class Parsed(NamedTuple):
    flights: tuple
    bad_rows: list


def parse(content):
    schedule = parse_schedule(content.encode() if isinstance(content, str) else content, "flights.csv", NOW)
    return Parsed(
        tuple(replace(item, sta=None, std=None) for item in schedule.list_flights(NOW)),
        schedule.list_problems(),
    )


@pytest.mark.parametrize(
    "content",
    [
        CLEAN_CSV,
        CLEAN_CSV.replace(",,,,,\n", ""),
        CLEAN_CSV.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        ("Voos de março\n\n" + CLEAN_CSV.replace(",", ";").replace("LPPS GCLP", "pxo, lpa")).encode("cp1252"),
        CLEAN_CSV.replace("LPPS GCLP", "LPPS/GCLP").replace(",,,,,", ",-,N/A,NIL,,"),
        "Date;Flight No.;A/C Type;From;To;STD (UTC);STA (UTC);ETA;Altn 1;Altn 2;Rwy cond;A/C reg;Gate\n"
        "04/03/2026;TP1685;A320;LIS;FNC;12:45;14:50;14:30;PXO;LPA;wet;CS-TNA;4\n"
        "05/03/2026;U28713;;;PXO;;0:30;;;;;;\n",
        CLEAN_CSV.replace("LPMA", "\uff26\uff2e\uff23").replace("LPPT", "LIS."),
        json.dumps(RECORDS),
        json.dumps({"flights": RECORDS}),
    ],
)
def test_encoding_and_format_do_not_change_schedule(content):
    assert parse(content) == (FLIGHTS, [])


@pytest.mark.parametrize(
    ("date", "etd", "eta", "expected"),
    [
        ("", "", "051430Z", (None, make_time(5, 14, 30))),
        ("", "", "930", (None, make_time(5, 9, 30))),
        ("", "", "2:30 PM", (None, make_time(4, 14, 30))),
        ("", "", "15:30+01:00", (None, make_time(4, 14, 30))),
        ("", "", "2026-03-04 09:30-05:00", (None, make_time(4, 14, 30))),
        ("", "", "03/05/2026 14:30", (None, make_time(5, 14, 30))),
        ("", "", "5 Mar 2026 1430Z", (None, make_time(5, 14, 30))),
        ("", "0900Z", "1430Z", (make_time(4, 9), make_time(4, 14, 30))),
        ("", "2300", "2026-03-06T01:00Z", (make_time(5, 23), make_time(6, 1))),
        ("", "2026-03-05T23:00Z", "0100", (make_time(5, 23), make_time(6, 1))),
        ("2026-03-05", "2300", "0100", (make_time(5, 23), make_time(6, 1))),
        ("2026-03-05", "", "0100+1", (None, make_time(6, 1))),
        ("46086", "", "14:30", (None, make_time(5, 14, 30))),
        ("05MAR26", "", "2400Z", (None, make_time(6, 0))),
        ("2026-03-05 00:00:00", "", "00:30+01:00", (None, make_time(4, 23, 30))),
    ],
)
def test_etd_and_eta_formats_are_resolved(date, etd, eta, expected):
    schedule = parse(f"flight,destination,date,etd,eta\nX1,LPMA,{date},{etd},{eta}\n")
    assert [(flight.etd, flight.eta) for flight in schedule.flights] == [expected], schedule.bad_rows


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("X1,LPMA,soon", "ETA 'soon' is not a time"),
        ("X1,LPMA,2026-03-05", "is not a time"),
        ("X1,LPQZ,1430L", "the zone of 'LPQZ' is not known"),
        ("X1,LPMA,14", "may be an hour"),
        ("X1,LPMA,2026-03-29 01:30 LT", "the clocks change"),
        ("X1,LPMA,1430Z", "no date, but other rows"),
        ("X1,LPMA,2430Z", "is not a time"),
        ("X1,LPMA,07/08/2026 14:30", "day or the month first"),
        ("X1,,1430Z", "no destination"),
        (",LPMA,", "no flight or eta"),
        ("X1,LPMA,1430Z,,,,LPPT,later", "ETD 'later'"),
        ("X1,LPMA,2026-03-04T14:30Z,,,,LPPT,2026-03-04T15:30Z", "not within 20 h after the ETD"),
        ("X1,LPMA,1430Z,A320,wet,LPPS,GCLP,LPPT,1245Z", "has 9 cells, not 8"),
        ('X1,"LPMA,1430Z', "quotation mark"),
        ("#X1,LPMA,1430Z", "starts with #"),
    ],
)
def test_bad_row_is_reported_and_other_flights_are_kept(row, cause):
    schedule = parse(CLEAN_CSV.replace("\nU28713", f"\n{row}\nU28713"))
    assert schedule.flights == FLIGHTS
    [bad] = schedule.bad_rows
    assert bad.row == 3
    assert cause in bad.message


def test_date_order_applies_to_entire_schedule():
    schedule = parse("flight,to,eta\nX1,FNC,03/04/2026 10:00\nX2,FNC,25/03/2026 10:00\n")
    assert [f"{flight.eta:%d %b}" for flight in schedule.flights] == ["03 Apr", "25 Mar"]
    assert not parse("flight,to,eta\nX1,FNC,03/04/2026 10:00\nX2,FNC,04/03/2026 10:00\n").flights


def test_invalid_json_entry_is_bad_row():
    schedule = parse(json.dumps([RECORDS[0], "TP1", {"flight": "X1"}, RECORDS[1]]))
    assert schedule.flights == FLIGHTS
    assert [(bad.row, bad.flight) for bad in schedule.bad_rows] == [(2, None), (3, "X1")]


def test_unknown_airport_aircraft_and_condition_are_preserved():
    [flight] = parse("flight,destination,eta,aircraft,condition\nX1,Funchal,1430Z,Zeppelin,icy\n").flights
    assert (flight.destination, flight.aircraft, flight.condition) == ("FUNCHAL", "Zeppelin", "icy")


@pytest.mark.parametrize("heading", ["Alternat", "ETD planned", "Aircarft", "Takeoff alternate"])
def test_unused_similar_column_is_reported(heading):
    schedule = parse(f"flight,destination,eta,{heading}\nX1,LPMA,1430Z,x\n")
    assert len(schedule.flights) == 1
    assert [repr(heading) in bad.message for bad in schedule.bad_rows] == [True]


@pytest.mark.parametrize(
    "content",
    [
        "All times local\nflight,to,eta\nX1,LPQZ,1430\nX2,FNC,1430Z",
        "flight,to,eta,tz\nX1,FNC,1430,CET\nX2,FNC,1430,UTC",
    ],
)
def test_time_in_unknown_zone_is_not_read_as_utc(content):
    schedule = parse(content)
    assert ([entry.flight for entry in schedule.flights], [entry.flight for entry in schedule.bad_rows]) == (
        ["X2"],
        ["X1"],
    )


@pytest.mark.parametrize(
    ("content", "error", "cause"),
    [
        ("", UserFileError, "is empty"),
        ("flight,destination,ETA (CET)\nX1,LPMA,1430\n", UserFileError, r"named eta.*ETA \(CET\)"),
        ('[{"flight": "X1"', UserFileError, "not valid JSON"),
        (CLEAN_CSV + "X1,LPMA,1430Z\n" * (MAX_FLIGHTS - 1), TooLargeError, "2,000 rows"),
        (json.dumps(RECORDS[1:] * (MAX_FLIGHTS + 1)), TooLargeError, "2,000 rows"),
        (CLEAN_CSV + " " * MAX_SCHEDULE_BYTES, TooLargeError, "2 MB"),
    ],
    ids=["empty", "no eta", "cut", "rows", "records", "bytes"],
)
def test_invalid_schedule_error_names_cause(content, error, cause):
    with pytest.raises(error, match=cause):
        parse(content)


def test_maximum_and_empty_schedules_are_accepted():
    assert len(parse(CLEAN_CSV + "X1,LPMA,041430Z\n" * (MAX_FLIGHTS - 2)).flights) == MAX_FLIGHTS
    assert parse("[]") == parse("flight,destination,eta\n") == ((), [])


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.text("0123456789:+-/ZT. aé#", max_size=17), max_size=6), max_size=5))
def test_every_row_becomes_flight_or_bad_row(rows):
    lines = ["flight,destination,eta,etd,date,sta", "OK,FNC,051200Z", *(f"X,{','.join(row)}" for row in rows)]
    schedule = parse_schedule("\n".join(lines).encode(), "flights.csv", NOW)
    assert len(schedule.list_flights(NOW)) + len(schedule.bad_rows) == len(rows) + 1


def test_importing_readers_does_not_load_xarray():
    modules = "windvane.readers.schedule, windvane.readers.reports, windvane.readers.profile"
    check = f"import sys, {modules}; sys.exit(bool({{'xarray', 'pandas', 'cfgrib'}} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("flight,destination,etd,eta\nA,PXO,1400,1355", "not within 20 h"),
        ("Times in CET\nflight,destination,eta\nA,PXO,1400", "not in UTC"),
        ("flight,destination,eta,etd,time mode\nA,PXO,1400,1200,LT", "has no origin"),
        ("flight,destination,sta,eta\nA,PXO,2026-03-04T14:00Z,2025-03-04T14:00Z", "to 3 days after"),
    ],
)
def test_ambiguous_time_gives_bad_row(content, cause):
    schedule = parse(content)
    assert (schedule.flights, [cause in bad.message for bad in schedule.bad_rows]) == ((), [True])


def test_eta_delay_shifts_missing_etd():
    (flight,) = parse(
        "All times in UTC\nflight,destination,std,sta,eta,surface\nA,PXO,0800,0830,1330,wet"
    ).flights
    assert (flight.etd, flight.eta, flight.condition) == (make_time(4, 13), make_time(4, 13, 30), "wet")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["67", "0000067", ".....67", "6-7", "Sat, Sun", "0000011", "X12345", "-----67"], (6, 7)),
        (["1...5..", "15", "1,5", "1---5--", "Mo/Fr"], (1, 5)),
        (["12345", "1-5", "Mon-Fri", "12345--"], (1, 2, 3, 4, 5)),
        (["1-3-5--", "1_3_5__"], (1, 3, 5)),
        (["daily", "1234567"], EVERY_DAY),
    ],
)
def test_weekday_spellings_are_equivalent(cells, expected):
    assert set(map(parse_weekdays, cells)) == {expected}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["On time", "SCHEDULED", "Estimated 14:30", "active"], None),
        (["DELAYED", "Delayed to 1500Z", "Boarding", "Gate closed", "Not departed"], "held"),
        (["Departed 09:05", "en-route", "AIRBORNE"], "departed"),
        (["Landed at 10:32", "ARR", "Diverted, landed"], "arrived"),
        (["Canceled", "CNL"], "cancelled"),
        (["not cancelled", "DLEAYED", "7"], "unreadable"),
    ],
)
def test_status_spellings_are_equivalent(cells, expected):
    assert set(map(parse_status, cells)) == {expected}


def test_airport_code_is_found_only_where_it_is_unambiguous():
    assert set(map(parse_airport, ["Faro (FAO)", "FAO - Faro", "FAO/LPFR", "LPFR (Faro)", "fao"])) == {"LPFR"}
    assert list(map(parse_airport, ["LOS ANGELES", "Faro (FAO/LPMA)"])) == ["LOS ANGELES", "FARO (FAO/LPMA)"]


@pytest.mark.parametrize("written", ["5 March", "05MAR", "March 5, 2026", "2026-03-05", "05.03.2026"])
def test_future_date_in_title_is_a_problem_for_rows_without_a_date(written):
    def list_messages(title, day=None):
        content = f'"{title}"\nflight,destination,eta\nXY1,FNC,1430Z'.encode()
        return [problem.message for problem in parse_schedule(content, "f.csv", NOW, day).list_problems()]

    (message,) = list_messages(f"Flights for {written}")
    assert repr(written) in message
    assert not list_messages(f"Flights for {written}", make_time(5, 0).date())
    assert not list_messages(f"Printed on {written.replace('5', '4')}")
