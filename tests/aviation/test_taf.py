import csv
import json
import re
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from windvane.aviation.taf import parse_taf
from windvane.aviation.weather import parse_metar_weather
from windvane.domain.times import DAY, HOUR, parse_time
from windvane.domain.wind import MS_PER_KT
from windvane.storage.serialization import pack_taf, unpack_taf

ISSUED = datetime(2026, 2, 28, 11, tzinfo=UTC)
OPENING = "TAF LPMA 281100Z 2812/0118 36010KT 9999 FEW020"


def read(text):
    return parse_taf("LPMA", ISSUED, text)


def summarize(group):
    speeds = (speed and round(speed / MS_PER_KT) for speed in (group.speed_ms, group.gust_ms))
    period = f"{group.start:%d%H}/{group.end:%d%H}"
    return group.change, group.probability_pct, period, group.direction_deg_true, *speeds


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("TEMPO 2814/2824 27035G55KT", ("TEMPO", None, "2814/0100", 270, 35, 55)),
        ("TEMPO 2814/2818 27015G25MPS", ("TEMPO", None, "2814/2818", 270, 29, 49)),
        ("TEMPO 2814/2818 VRB25G45KT TSRA", ("TEMPO", None, "2814/2818", None, 25, 45)),
        ("TEMPO 2814/2818 27080GP99KT", ("TEMPO", None, "2814/2818", 270, 80, 100)),
        ("TEMPO 2814/2818 27035G55 KT", ("TEMPO", None, "2814/2818", 270, 35, 55)),
        ("TEMPO 2814/2818 27035G55", ("TEMPO", None, "2814/2818", 270, 35, 55)),
        ("TEMPO 2814/2818 27035KR 6000", ("TEMPO", None, "2814/2818", 270, 35, None)),
        ("TEMPO 2814/2818 27015MS", ("TEMPO", None, "2814/2818", 270, 29, None)),
        ("TEMPO 2814/2818 27035MPH", ("TEMPO", None, "2814/2818", 270, 35, None)),
        ("PROB30 BECMG 2814/2816 27005KT", ("PROB", 30, "2814/0118", 270, 5, None)),
        (
            "TEMPO 2814/2818 27035KT= LPPS 2812/0118 01005KT BECMG 2813/2814 VRB02KT",
            ("TEMPO", None, "2814/2818", 270, 35, None),
        ),
        ("TEMP0 2814/2818 27035KT", ("TEMPO", None, "2814/2818", 270, 35, None)),
        ("TX30/2816ZBECMG 0102/010427035KT9999", ("BECMG", None, "0102/0118", 270, 35, None)),
        ("BECM0102/0104 27035KT", ("BECMG", None, "0102/0118", 270, 35, None)),
        ("2814/2818 PROB30 27035KT", ("PROB", 30, "2814/2818", 270, 35, None)),
        ("QNH2990INS WND 20028G44KT AFT 2819 TX24/2821Z", ("BECMG", None, "2819/0118", 200, 28, 44)),
        ("PROB30  TEMPO\n 0102/0106 27035KT", ("TEMPO", 30, "0102/0106", 270, 35, None)),
        ("PROB40 0102/0106 27035KT=", ("PROB", 40, "0102/0106", 270, 35, None)),
        ("INTER 0102/0106 27035KT", ("TEMPO", None, "0102/0106", 270, 35, None)),
        ("PROB30 INTER 0102/0106 27035KT", ("TEMPO", 30, "0102/0106", 270, 35, None)),
        ("BECMG 0102/0104 270P99KT", ("BECMG", None, "0102/0118", 270, 100, None)),
        ("FM010200 00000KT WS020/05065KT RMK WIND 1200FT 27050KT", ("FM", None, "0102/0118", None, 0, None)),
        ("TEMPO 2814/2818 4000 RA TX20/2815Z 620109", ("TEMPO", None, "2814/2818", None, None, None)),
    ],
)
def test_parse_taf_reads_each_change_type(change, expected):
    taf = read(f"{OPENING} {change}")
    assert (summarize(taf.groups[1]), len(taf.groups), taf.unreadable) == (expected, 2, ())


@pytest.mark.parametrize("weather", ["4000TSRA", "TSRA, BKN010", "TSRABKN010"])
def test_glued_weather_is_read(weather):
    assert read(f"{OPENING} TEMPO 2814/2818 {weather}").groups[1].weather == parse_metar_weather("TSRA")


def test_wind_without_unit_and_with_an_odd_direction_is_flagged():
    assert read(f"{OPENING} BECMG 2814/2816 25538").unreadable == ("BECMG 2814/2816 25538",)


def test_prevailing_wind_ends_at_next_prevailing_wind():
    taf = read(f"{OPENING} BECMG 2814/2816 BKN010 BECMG 2820/2822 27020KT FM010600 09005KT")
    assert [summarize(group)[2] for group in taf.groups] == [
        "2812/2820",
        "2814/2820",
        "2820/0106",
        "0106/0118",
    ]
    assert taf.groups[2].becoming_until == ISSUED + 11 * HOUR


@pytest.mark.parametrize(
    "part",
    [
        "TEMPO 2814/2818 27O35G55KT",
        "TEMPO 2814/2818 47035KT",
        "TEMPO 2814/2818 27035K7",
        "PROB40 3000 TSRA",
        "TEMPO 2814/2818 27035",
        "TEMPO 2818/2814 27035KT",
        "TEMPO 1514/1518 27035KT",
        "TEMPO 28142818 27035KT",
        "FM28140 27035KT",
        "FM281400 9999 FEW020",
    ],
)
def test_malformed_group_is_listed_and_others_are_kept(part):
    taf = read(f"{OPENING} {part} PROB30 0102/0106 18020KT")
    assert (taf.unreadable, [group.direction_deg_true for group in taf.groups]) == ((part,), [360, 180])


@pytest.mark.parametrize(
    ("text", "hours"),
    [
        ("TAF AMD LPMA 281100Z 2806/0106 CNL=", (-5, 19)),
        ("TAF LPMA 281100Z NIL=", (0, 30)),
        ("TAF AMD LPMA 281100Z 2811/2823 FCST CNCLD DUE NO OBS", (0, 12)),
    ],
)
def test_cancelled_and_nil_tafs_are_withdrawn(text, hours):
    taf = read(text)
    assert (taf.withdrawn, taf.groups, taf.unreadable, taf.raw) == (True, (), (), text)
    assert [taf.valid_from, taf.valid_to] == [ISSUED + hour * HOUR for hour in hours]


@pytest.mark.parametrize(
    ("text", "expected", "unreadable"),
    [
        (f"PART 1 OF 2 {OPENING}", [], ()),
        (f"{OPENING} PART 2 OF 2 TAF LPMA 281100Z 2812/0118 TEMPO 2814/2818 27035KT", ["2814/2818"], ()),
        (f"{OPENING} TAF LPPS 281100Z 2812/0118 01015KT BECMG 2814/2816 VRB03KT", [], ()),
        (f"{OPENING}= LPPS 281100Z 2812/0118 01015KT BECMG 2814/2816 VRB03KT", [], ()),
        (f"TAF LPPS 281100Z 2812/0118 01015KT RMK NONE {OPENING}", [], ()),
        (f"{OPENING} 2000FT WIND 27045KT BECMG 2814/2816 30050KT QNH MNM 1005 MAX 1014", [], ()),
        (f"{OPENING} AMD NOT SKED 2814/2818", [], ()),
        (f"{OPENING} PROB40 2812/2814 4000 SN 2814/2818 30030G45KT", ["2812/2814", "2814/2818"], ()),
        (f"{OPENING} 2814/2818 27035KT", ["2814/2818"], ("2814/2818 27035KT",)),
        (
            f"{OPENING} BECMG 2814/2815 NSW WND 32008KT LATER",
            ["2814/0118"],
            ("BECMG 2814/2815 NSW WND 32008KT LATER",),
        ),
        (f"{OPENING} RMK 27035KT", [], ("RMK 27035KT",)),
    ],
)
def test_irregular_text_never_ends_the_opening_wind(text, expected, unreadable):
    taf = read(text)
    assert summarize(taf.groups[0]) == (None, None, "2812/0118", 360, 10, None)
    assert ([summarize(group)[2] for group in taf.groups[1:]], taf.unreadable) == (expected, unreadable)


def test_wind_remark_ends_the_prevailing_wind_at_its_own_time():
    taf = read(f"{OPENING} BECMG 2814/2815 9999 NSW WND 32008KT AFT 0102")
    assert [summarize(group)[2:4] for group in taf.groups[::2]] == [("2812/0102", 360), ("0102/0118", 320)]


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ("+TSRAGR BKN010CB", "THUNDERSTORM|CUMULONIMBUS|PRECIPITATION|SNOW_OR_ICE"),
        ("VCTS VCSH", "THUNDERSTORM|SHOWERS"),
        ("SQ BR/-SHRA", "SQUALL|SHOWERS|PRECIPITATION"),
        ("-FZDZ", "PRECIPITATION|SNOW_OR_ICE"),
        ("RETSRA FZFG", "PRECIPITATION"),
        ("BLDU FEW020TCU RMK TSRA", "NONE"),
    ],
)
def test_taf_and_metar_weather_are_decoded(groups, expected):
    metar = f"METAR FZRA 281100Z 36010KT 9999 {groups} 17/11 Q1021 TEMPO SN"
    assert read(f"{OPENING} {groups}").groups[0].weather.name == parse_metar_weather(metar).name == expected


def test_taf_stored_by_an_earlier_parser_is_parsed_again():
    taf = read(f"{OPENING} TSRA BECMG 2814/2816 25038KR")
    stored = json.loads(pack_taf(replace(taf, groups=taf.groups[:1])))
    del stored["parser_version"], stored["is_cancelled"], stored["groups"][0]["weather"]
    assert unpack_taf(json.dumps(stored).encode()) == unpack_taf(pack_taf(taf)) == taf


def test_shared_taf_cases_keep_their_gale(real_data):
    for line in (real_data.parent / "cases/tafs.txt").read_text().splitlines():
        text = line.partition("|")[2]
        taf = parse_taf(text.split("TAF ")[1][:4], datetime(2027, 1, 14, 5, tzinfo=UTC), text)
        gale = max(taf.groups, key=lambda group: group.speed_ms or 0)
        assert (taf.unreadable, gale.speed_ms > 27 * MS_PER_KT) == ((), True), text
        assert gale.end - gale.start >= 5 * HOUR, text


CHANGES = st.tuples(
    st.sampled_from(["TEMPO {}", "INTER {}", "BECMG {}", "PROB30 {}", "PROB40 TEMPO {}", "FM{1}"]),
    st.integers(1, 26),
    st.integers(1, 36),
    st.integers(1, 80),
)


def format_taf(issued, changes):
    parts = [f"TAF LPMA {issued:%d%H%M}Z {issued:%d%H}/{issued + 30 * HOUR:%d%H} 36010KT CAVOK"]
    for form, hour, tens, speed_kt in changes:
        start = issued + hour * HOUR
        opening = form.format(f"{start:%d%H}/{start + 3 * HOUR:%d%H}", f"{start:%d%H%M}")
        parts.append(f"{opening} {tens:02d}0{speed_kt:02d}G{speed_kt + 10}KT 4000 RA")
    return " ".join(parts)


@given(st.integers(0, 800 * 24), st.lists(CHANGES, max_size=6))
def test_generated_taf_round_trips(hours, changes):
    issued = ISSUED + hours * HOUR
    taf = parse_taf("LPMA", issued, format_taf(issued, changes))
    assert not taf.unreadable
    assert [(group.start, *summarize(group)[3:]) for group in taf.groups[1:]] == [
        (issued + hour * HOUR, 10 * tens, speed_kt, speed_kt + 10) for _, hour, tens, speed_kt in changes
    ]


@given(st.lists(CHANGES, min_size=1, max_size=4), st.data())
def test_single_typo_never_drops_wind_silently(changes, data):
    text = format_taf(ISSUED, changes)
    index = data.draw(st.integers(0, len(text) - 1))
    taf = read(text[:index] + data.draw(st.sampled_from(["", " ", "O", "7", "/", "="])) + text[index + 1 :])
    assert taf.unreadable or sum(group.speed_ms is not None for group in taf.groups) == 1 + len(changes)


def read_real_tafs(directory):
    """Yield each TAF's ICAO code, issue time and text."""
    for path in directory.glob("airports-2026/*.taf.csv"):
        for row in csv.DictReader(path.read_text().splitlines()):
            yield path.name[:4], parse_time(row["issued"]), row["taf"]
    for entry in map(json.loads, (directory / "reports/metar-taf.jsonl").read_text().splitlines()):
        if entry["kind"] == "TAF":
            day, hour = map(int, re.search(r" (\d\d)(\d\d)(?:\d\dZ|/)", entry["raw"]).groups())
            near = (parse_time(entry["date"]) + days * DAY for days in range(-15, 16))
            yield entry["icao"], next(time for time in near if time.day == day) + hour * HOUR, entry["raw"]


def test_real_tafs_keep_every_wind(real_data):
    tafs = [parse_taf(*arguments) for arguments in read_real_tafs(real_data)]
    for taf in tafs:
        coded = re.findall(r"(?<!\S)(?:\d{3}|VRB)(\d+)(?:G\d+)?(KT|MPS)", taf.raw)
        speeds_ms = [int(speed) * (MS_PER_KT if unit == "KT" else 1) for speed, unit in coded]
        assert taf.unreadable or speeds_ms == [g.speed_ms for g in taf.groups if g.speed_ms is not None]
    assert (len(tafs), sum(taf.withdrawn for taf in tafs)) == (795, 15)
    assert {taf.icao for taf in tafs if taf.unreadable} == {"LEMD", "OAHR", "MRPV", "RJFK", "SBBV"}
