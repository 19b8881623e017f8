import csv
import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from metar.Metar import Metar

from windvane.aviation.metar import parse_metar, parse_wind
from windvane.domain.wind import MS_PER_KT


def parse_in_knots(text):
    speed, direction, gust = parse_metar(text).wind
    return direction, speed and round(speed / MS_PER_KT, 1), gust and round(gust / MS_PER_KT, 1)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("01014G25KT 9999", (10, 14, 25)),
        ("VRB06KT 9999", (None, 6, None)),
        ("00000KT 9999", (None, 0, None)),
        ("AUTO /////KT 9999", (None, None, None)),
        ("///26KT 9999", (None, 26, None)),
        ("///26G40KT 9999", (None, 26, 40)),
        ("270//KT 9999 18025KT", (None, None, None)),
        ("AUTO /////KT 9999 BKN030 05/M02 Q1010 BLU 18025KT", (None, None, None)),
        ("AUTO 9999 Q1010 BLU+BLU+ 18025KT", (None, None, None)),
        ("AUTO 9999 Q1010 BLACKYLO1 18025KT", (None, None, None)),
        ("21008KT 9999 Q1010 WHT 18025KT", (210, 8, None)),
        ("NIL", (None, None, None)),
        ("99012KT", (None, None, None)),
        ("34002MPS 9999 Q1013 R02/190054", (340, 3.9, None)),
        ("24004KT 210V270 2500 100NW", (240, 4, None)),
        ("270105G130KT", (270, 105, 130)),
        ("27020KMH", (270, 10.8, None)),
        ("360P99KT", (360, 100, None)),
        ("240112KT", (240, 112, None)),
        ("24017G12KT", (240, 17, None)),
        ("00005KT", (360, 5, None)),
        ("E15006KT", (150, 6, None)),
        ("9999 Q1013 RMK 24010KT", (None, None, None)),
        ("/////KT 9999 TEMPO 24030G45KT", (None, None, None)),
        ("9999 BECMG 24010KT", (None, None, None)),
        ("01005KT 9999 BECMG 24010KT RMK RWY05 36020KT", (10, 5, None)),
    ],
)
def test_parse_metar_decodes_wind(body, expected):
    assert parse_in_knots(f"METAR LPMA 041000Z {body}=") == expected


@pytest.mark.parametrize(
    ("text", "corrected"),
    [
        ("METAR COR LPMA 041000Z 01005KT", True),
        ("COR LPMA 041000Z 01005KT", True),
        ("KTPA 041000Z COR 01005KT", True),
        ("SPECI CYHI 041000Z CCA 01005KT", True),
        ("SCOR 041000Z 01005KT RMK COR 1005", False),
    ],
)
def test_parse_metar_detects_correction(text, corrected):
    assert parse_metar(text).corrected is corrected


@pytest.mark.parametrize("text", ["", "TAF LPMA 041100Z 0412/0512 01010KT", "LPMA 041100Z 0412/0512 01010KT"])
def test_parse_metar_rejects_taf_and_empty_text(text):
    assert parse_metar(text) is None


def test_parse_wind_accepts_exactly_one_group():
    assert parse_wind("27035G55KT") == parse_metar("LPMA 041000Z 27035G55KT").wind
    assert [parse_wind(group) for group in ("37010KT", "27035", "9999", "27035KT 9999")] == [None] * 4


def test_resolve_time_skips_months_without_that_day():
    metar = parse_metar("LPMA 312350Z 01005KT")
    assert metar.resolve_time(datetime(2026, 3, 1, tzinfo=UTC)) == datetime(2026, 1, 31, 23, 50, tzinfo=UTC)
    assert metar.resolve_time(datetime(2026, 1, 1, tzinfo=UTC)) == datetime(2025, 12, 31, 23, 50, tzinfo=UTC)


@given(
    st.lists(st.from_regex(r"([0-9/]{3}|VRB)P?[0-9/]{1,4}(G\d{1,3})?(KT|MPS)", fullmatch=True) | st.text())
)
def test_arbitrary_text_gives_valid_wind_or_none(groups):
    speed, direction, gust = parse_metar(f"LPMA 041000Z X {' '.join(groups)}").wind
    assert direction is None or (speed > 0 and 0 < direction <= 360)
    assert gust is None or gust > speed


def test_worldwide_reports_match_aviationweather_decoding(real_data):
    lines = (real_data / "reports/awc.worldwide.2022-10-23.csv").read_text().splitlines()
    rows, north_as_000 = list(csv.DictReader(lines[5:])), 0
    for row in rows:
        direction, *speeds = parse_in_knots(row["raw_text"])
        # The service rounds metres a second to whole knots, and writes 0 for calm and for variable wind.
        reference = [float(row[key]) if row[key] else None for key in ("wind_speed_kt", "wind_gust_kt")]
        if " ///0" in row["raw_text"] and direction is None and not any(reference):
            continue  # it drops a speed that has no direction
        assert speeds == pytest.approx(reference, abs=0.5), row["raw_text"]
        if direction == 360 and row["wind_dir_degrees"] == "0":
            north_as_000 += 1
            assert " 000" in row["raw_text"]
        else:
            assert direction == (float(row["wind_dir_degrees"] or 0) or None), row["raw_text"]
    assert (len(rows), north_as_000) == (4855, 6)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_unusual_reports_match_metar_package(real_data):
    entries = map(json.loads, (real_data / "reports/metar-taf.jsonl").read_text().splitlines())
    texts = [e["raw"].strip(" =") for e in entries if e["kind"] == "METAR" and "NIL" not in e["raw"]]
    compared = 0
    for text in texts:
        reference = Metar(text, month=1, year=2020, strict=False)
        if reference.wind_speed:
            speeds = [speed and speed.value("MPS") for speed in (reference.wind_speed, reference.wind_gust)]
            wind = parse_metar(text).wind
            assert [wind.speed_ms, wind.gust_ms] == pytest.approx(speeds, abs=0.01), text
            assert wind.direction_deg_true == ((reference.wind_dir and reference.wind_dir.value()) or None), (
                text
            )
            compared += 1
    assert compared > 450
