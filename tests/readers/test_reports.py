import json
from datetime import UTC, datetime

import pytest

from windvane.domain.errors import UserFileError
from windvane.domain.records import ReportSeries
from windvane.domain.wind import MS_PER_KT
from windvane.readers.reports import read_reports

GUSTY, VARIABLE = "KJFK 312351Z 36014G25KT 10SM", "KJFK 010051Z VRB04KT 10SM"
EXPECTED = [("2026-03-31 23:51", 360, 14, 25), ("2026-04-01 00:51", None, 4, None)]
ENTRIES = [
    {"icaoId": "KJFK", "obsTime": 1775001060, "reportTime": "2026-04-01T00:00:00Z", "rawOb": GUSTY},
    {"icaoId": "KJFK", "obsTime": 1775004660, "wdir": "VRB", "wspd": 4},
]
LAYOUTS = {
    "columns": "time,direction_deg,speed_kt,gust_kt\n2026-03-31T23:51Z,360,14,25\n2026-04-01T00:51Z,,4,\n",
    "north as 0": "time,direction,speed_kt,gust_kt\n2026-03-31T23:51Z,0,14,25\n2026-04-01T00:51Z,VRB,4,0\n",
    "variable as 0": "time,wdir,wspd,wgst\n2026-03-31T23:51Z,360,14,25\n2026-04-01T00:51Z,0,4,\n",
    "m/s": "date;time;direction;speed_ms;gust_ms\n31.03.2026;23:51;360;7,2;12,86\n01.04.2026;0:51;;2,06;\n",
    "IEM": "#DEBUG: Format Typ -> tdf\nstation\tvalid\tdrct\tsknt\tgust\n"
    "JFK\t2026-03-31 23:51\t360.00\t14.00\t25.00\nLGA\t2026-03-31 23:51\t10.00\t3.00\tM\n"
    "JFK\t2026-04-01 00:51\tM\t4.00\tM\n",
    "IEM in local time": "station,valid,metar\n"
    f"JFK,2026-03-31 19:51,{GUSTY}\nJFK,2026-03-31 20:51,{VARIABLE}\n",
    "cache file": "No errors\n2 results\nraw_text,station_id,observation_time,sky_cover,sky_cover\n"
    f"{GUSTY},KJFK,2026-03-31T23:51:00Z,,\n{VARIABLE},KJFK,2026-04-01T00:51:00Z,,\n",
    "JSON": json.dumps(ENTRIES, indent=1),
    "wrapped JSON": json.dumps({"meta": {}, "data": ENTRIES}),
    "JSON lines": "\n".join(
        json.dumps({"date": "2026-04-01", "kind": kind, "raw": raw})
        for kind, raw in [("METAR", GUSTY), ("TAF", "KJFK 312330Z 0100/0206 18005KT"), ("METAR", VARIABLE)]
    ),
    "Meteostat": "time,temp,dwpt,rhum,prcp,snow,wdir,wspd,wpgt,pres,tsun,coco\n"
    "2026-03-31 23:51:00,5,1,70,,,360.0,25.9,46.3,1010,,3\n2026-04-01 00:51:00,5,1,70,,,,7.4,,1010,,3\n",
    "km/h": "Time;Wind direction (°);Wind speed (km/h);Gust\n"
    "2026-03-31T23:51Z;360;25,9;46,3\n2026-04-01T00:51Z;;7,4;\n",
    "a zone in the title": "Time zone: America/New_York\ntime,direction_deg,speed_kt,gust_kt\n"
    "2026-03-31 19:51,360,14,25\n2026-03-31 20:51,,4,\n",
    "a zone in a column": "time,direction_deg,speed_kt,gust_kt,timezone\n"
    "2026-03-31 19:51,360,14,25,America/New_York\n2026-03-31 20:51,,4,,America/New_York\n",
    "columns beside a garbled wind and a missing gust": "time,metar,direction_deg,speed_kt,gust_kt\n"
    "2026-03-31T23:51Z,KJFK 312351Z 36014KT,360,14,25\n2026-04-01T00:51Z,KJFK 010051Z VRBO4KT,,4,\n",
    "IEM in a zone": "#DEBUG: Time Zone     -> America/New_York\nstation,valid,drct,sknt,gust\n"
    "JFK,2026-03-31 19:51,360.00,14.00,25.00\nJFK,2026-03-31 20:51,M,4.00,M\n",
    "IEM's minutes": "station,station_name,valid(America/Chicago),sknt,drct,gust_sknt,gust_drct\n"
    "JFK,NEW YORK,2026-03-31 18:51,14,360,25,350\nJFK,NEW YORK,2026-03-31 19:51,4,M,M,M\n",
    "Ogimet": f"KJFK,2026,03,31,23,51,METAR {GUSTY}=\nKJFK,2026,04,01,00,51,METAR {VARIABLE}=\n",
    "ISD": '"STATION","DATE","LATITUDE","LONGITUDE","REPORT_TYPE","WND","OC1"\n'
    '"74486094789","2026-03-31T23:51:00","40.639","-73.764","FM-15","360,5,N,0072,5","0129,5"\n'
    '"72503014732","2026-03-31T23:51:00","40.779","-73.880","FM-15","270,5,N,0062,5",""\n'
    '"74486094789","2026-04-01T00:51:00","40.639","-73.764","FM-15","999,9,V,0021,5",""\n'
    '"74486094789","2026-04-01T01:51:00","40.639","-73.764","FM-15","270,5,N,0621,7",""\n'
    '"74486094789","2026-04-01T04:59:00","40.639","-73.764","SOD  ","999,9,9,9999,9","9999,9"\n',
    "GHCNh": "Station_ID|Year|Month|Day|Hour|Minute|wind_direction|wind_speed|wind_speed_Quality_Code|"
    "wind_speed_Source_Code|wind_gust\nUSW00094789|2026|3|31|23|51|360|7.2|5|343|12.9\n"
    "USW00094789|2026|4|1|0|51|999|2.1|5|343|\nUSW00094789|2026|4|1|1|51|10|62.1|3|343|\n",
    "bare": f"METAR {GUSTY}=\n\nSPECI {VARIABLE}=\n",
    "dated lines": f"202603312351 METAR {GUSTY}=\n2026/04/01 00:51\n{VARIABLE}\n",
}
LAYOUTS |= {
    "Ogimet's header": "ICAOIND,YEAR,MONTH,DAY,HOUR,MIN,REPORT\n" + LAYOUTS["Ogimet"],
    "Ogimet in Spanish": "ESTACION,ANO,MES,DIA,HORA,MINUTO,PARTE\n" + LAYOUTS["Ogimet"],
    "GHCNh by year": "STATION|DATE|LATITUDE|LONGITUDE|wind_direction|wind_speed|wind_speed_Quality_Code|REM\n"
    f"USW00094789|2026-03-31T23:51:00|40.64|-73.76|360|7.2|5|MET10503/31/26 18:51:02 METAR {GUSTY}\n"
    "USW00094789|2026-04-01T00:51:00|40.64|-73.76|999|2.1|5|SYN08074486 32966\n",
}


@pytest.fixture
def read(tmp_path):
    def read(text, icaos=("KJFK",), reference_time=datetime(2026, 4, 2, tzinfo=UTC)):
        (tmp_path / "reports").write_text(text)
        return read_reports(tmp_path / "reports", icaos, reference_time)

    return read


def summarize(report):
    speeds = (speed and round(speed / MS_PER_KT, 1) for speed in (report.speed_ms, report.gust_ms))
    return f"{report.time:%Y-%m-%d %H:%M}", report.direction_deg_true, *speeds


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_same_reports(read, layout, caplog):
    reports = read(LAYOUTS[layout])["KJFK"]
    # Metres a second and km/h come rounded to a tenth.
    assert [summarize(report) for report in reports] == [
        pytest.approx(expected, abs=0.11) for expected in EXPECTED
    ]
    is_flagged = layout in ("ISD", "GHCNh")
    assert ["have an erroneous or modelled speed" in text for text in caplog.messages] == [True] * is_flagged
    assert {report.icao for report in reports} == {"KJFK"}


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("340,4,KJFK 010000Z 34002MPS", (340, 3.9, None)),
        ("0,0,KJFK 010000Z /////KT", (None, None, None)),
        ("240,30,KJFK 010000Z 10SM TEMPO 24030KT", (None, None, None)),
        ("240,112,KJFK 010000Z 240112KT", (240, 112, None)),
        ("240,12,KJFK 010000Z 240112KT", (240, 12, None)),
        ("320,28,KJFK 010000Z 32028G44 10SM", (320, 28, None)),
        (",,KJFK 010000Z ///26KT", (None, 26, None)),
        ("180,25,KJFK 010000Z AUTO /////KT 9999 Q1010 BLU 18025KT", (None, None, None)),
        ("240,0,", (None, 0, None)),
        (",,", (None, None, None)),
    ],
)
def test_metar_text_is_reconciled_with_columns(read, row, expected):
    [report] = read(f"time,direction_deg,speed_kt,metar\n2026-04-01T00:00Z,{row}\n")["KJFK"]
    assert summarize(report)[1:] == expected
    assert report.raw == row.split(",")[2]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("time,temp,wdir,wspd,wpgt\n{},5,270.0,22.2,40.8", (270, 12, 22)),
        ("time,direction_deg,speed_kt,gust_kt,metar\n{},320,28,44,KJFK 010000Z 32028G44", (320, 28, 44)),
        ("time,direction_deg,speed_kt\n2026-03-31T23:00Z,360,20\n{},0,20", (360, 20, None)),
        ("time,wdir,wspd,wgst\n2026-03-31T23:00Z,360,20,\n{},0,20,", (360, 20, None)),
        ("valid,drct,sped,gust\n{},90,23,30", (90, 20, 30)),
    ],
)
def test_units_and_north_follow_layout(read, text, expected):
    assert summarize(read(text.format("2026-04-01T00:00Z") + "\n")["KJFK"][-1])[1:] == expected


def test_meteostat_values_from_models_are_dropped_and_counted(read, caplog):
    header = "year,month,day,hour,wdir,wdir_source,wspd,wspd_source,wpgt,wpgt_source\n"
    rows = [
        "2026,4,1,0,270,metar,22.2,metar,55.6,dwd_poi\n",
        "2026.0,4.0,1.0,1.0,270,isd_lite,22.2,isd_lite,55.6,dwd_mosmix\n",
        "2026,4,1,2,270,metno_forecast,22.2,metar,,\n",
        "2026,4,1,3,270,dwd_mosmix,22.2,dwd_mosmix,55.6,dwd_mosmix\n",
        "2026,4,1,4,270,metno_forecast,22.2,metno_forecast,,\n",
    ]
    reports = read(header + "".join(rows))["KJFK"]
    assert [summarize(report)[1:] for report in reports] == [(270, 12, 30), (270, 12, None), (None, 12, None)]
    assert (
        "2 of 5 rows have an erroneous or modelled speed (line 5 has 'mosmix' in wspd_source)" in caplog.text
    )
    with pytest.raises(UserFileError, match="2 of 2 rows"):
        read(header + "".join(rows[3:]))


@pytest.mark.parametrize(
    ("header", "per_kt"), [("time,wdir,wspd,wpgt", 1.852), ("valid,drct,sknt,gust_sknt", 1)]
)
@pytest.mark.parametrize(
    ("icao", "gusts_kt"), [("LPMA", [None, None, None, None, 22]), ("KJFK", [None, None, 17, 21, 22])]
)
def test_peak_is_a_gust_only_by_the_airports_coding_rule(read, header, per_kt, icao, gusts_kt):
    winds_kt = [(8, 14), (12, 16), (12, 17), (12, 21), (12, 22)]
    rows = [f"2026-04-01T0{n}:00Z,270,{s * per_kt:.1f},{p * per_kt:.1f}" for n, (s, p) in enumerate(winds_kt)]
    assert [summarize(report)[3] for report in read("\n".join([header, *rows]), [icao])[icao]] == gusts_kt


@pytest.mark.parametrize("text", ["", "METAR KJFK 010100Z 270121KT"])
def test_ghcnh_values_that_failed_a_check_are_dropped(read, text):
    failed, passed = [*"LoFUDdWKCTShVwNEpH37", "SK"], ["", *"01459APIMR", "9-Missing", "NA", "NaN"]
    rows = [
        f"2026-04-01T01:{n:02d}:00|270|62.1|{flag}|{text.replace('0100Z', f'01{n:02d}Z')}"
        for n, flag in enumerate(failed + passed)
    ]
    reports = read("\n".join(["DATE|wind_direction|wind_speed|wind_speed_Quality_Code|REM", *rows]))["KJFK"]
    assert [report.time.minute for report in reports] == [*range(len(failed), len(rows))]


def test_unused_wind_like_column_is_logged(read, caplog):
    read("time,direction_deg,speed_kt,Peak gust (Bft)\n2026-04-01T00:00Z,10,5,7\n")
    assert "not used: ['Peak gust (Bft)']" in caplog.text


@pytest.mark.parametrize("order", [1, -1])
def test_repeated_dst_hour_is_resolved_by_row_order(read, order):
    rows = [
        f"JFK,2025-11-02 {clock},10,{n}\n" for n, clock in enumerate(["00:51", "01:51", "01:51", "02:51"])
    ]
    reports = read(
        "#DEBUG: Time Zone -> America/New_York\nstation,valid,drct,sknt\n" + "".join(rows[::order])
    )
    assert [(r.time.hour, summarize(r)[2]) for r in reports["KJFK"][::order]] == [
        (4, 0),
        (5, 1),
        (6, 2),
        (7, 3),
    ]


def test_correction_overrides_later_copy_of_original(read):
    reports = read(f"{GUSTY}\nKJFK 312351Z COR 18010KT\n{GUSTY}\n")["KJFK"]
    assert ReportSeries.from_reports(reports).direction_deg_true.tolist() == [180]


def test_missing_value_sentinels_are_dropped_and_counted(read, caplog):
    reports = read(LAYOUTS["columns"] + "2026-04-01T01:51Z,10,-9999,\n2026-04-01T02:51Z,10,999,\n")["KJFK"]
    assert [summarize(report) for report in reports] == EXPECTED
    assert "2 of 4 rows have no usable speed_kt" in caplog.text


def test_airport_absent_from_file_is_logged(read, caplog):
    by_icao = read(LAYOUTS["IEM"], ["KJFK", "KLGA", "KEWR"])
    assert {icao: len(reports) for icao, reports in by_icao.items()} == {"KJFK": 2, "KLGA": 1, "KEWR": 0}
    assert "no report from KEWR" in caplog.text
    assert read("station,valid,metar\n") == {"KJFK": []}


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (LAYOUTS["IEM"], {"icaos": ["LPMA"]}, "no report from LPMA, only from 'KJFK', 'KLGA'"),
        (LAYOUTS["columns"], {"icaos": ["LPMA", "LPPS"]}, "names no station"),
        (LAYOUTS["bare"], {"reference_time": None}, "in which month"),
        (f"{GUSTY}\n{VARIABLE}\n{GUSTY}\n", {}, "in which month"),
        ("time,direction,speed\n2026-04-01T00:00Z,10,5\n", {}, "speed_kt"),
        ("time,direction_deg,speed_kt\n2026-04-01,10,5\n2026-04-01,20,6\n", {}, "no time of day"),
        ("time,wdir,wspd\n2026-04-01T00:00Z,10,5\n", {}, "column 'wspd' is unknown"),
        (LAYOUTS["ISD"], {"icaos": ["LPMA"]}, "no report from LPMA, only from '72503014732'"),
        (LAYOUTS["IEM in a zone"].replace("America", "Mars"), {}, "zone 'Mars/New_York'"),
        (LAYOUTS["JSON"][:-9], {}, "not valid JSON"),
        ('{"data": 5}', {}, "not a list of objects"),
    ],
)
def test_invalid_file_error_names_cause(read, text, options, cause):
    with pytest.raises(UserFileError, match=cause):
        read(text, **options)


@pytest.mark.parametrize(
    ("name", "icao", "count", "first"),
    [
        ("reports/LPMA.metar.csv", "LPMA", 5301, ("2025-12-22 12:00", None, 6, None)),
        ("reports/iem.KJFK.csv", "KJFK", 11280, ("2019-11-01 00:24", 180, 26, 31)),
        ("reports/awc.metar.json", "KLAX", 1, ("2026-07-29 13:53", 90, 5, None)),
        ("reports/awc.worldwide.2022-10-23.csv", "KUNV", 1, ("2022-10-23 09:53", None, 0, None)),
        ("reports/metar-taf.jsonl", "OIII", 1, ("2014-06-02 13:00", 270, 48, 60)),
        ("airports-2013/LEBL.metar.csv", "LEBL", 51818, ("2011-01-01 00:00", 350, 5, None)),
    ],
)
def test_real_files_give_expected_reports(real_data, name, icao, count, first):
    reports = read_reports(real_data / name, [icao])[icao]
    assert (len(reports), summarize(reports[0])) == (count, first)


@pytest.mark.parametrize(("title", "offset"), [("All times are local\n", "0"), ("", "-5")])
def test_local_times_without_named_zone_are_rejected(tmp_path, title, offset):
    (path := tmp_path / "reports.csv").write_text(
        f"{title}time,direction_deg,speed_kt,utc_offset\n2026-03-04 04:51,270,12,{offset}\n"
    )
    with pytest.raises(UserFileError, match="time zone"):
        read_reports(path, ["KJFK"])
