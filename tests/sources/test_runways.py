import os
from dataclasses import replace

import pytest

from tests.sources.stub_server import Response, run_stub_server
from windvane.domain.airport_directory import find_airport
from windvane.domain.airports import Airport, Runway
from windvane.sources.http import SourceError, open_client
from windvane.sources.runways import load_runways

AIRPORT = Airport("XAAA", "A field", 0.005, 0.005, variation_deg=0)
HEADER = (
    "airport_ident,closed,le_ident,le_latitude_deg,le_longitude_deg,le_heading_degT,"
    "he_ident,he_latitude_deg,he_longitude_deg,he_heading_degT\n"
)
EASTWARDS = "XAAA,0,08,0,0,80,26,0,0.02,260\n"


def get_headings(runways):
    return {end.name: end.heading_deg_true for end in runways}


@pytest.fixture(scope="module")
def http():
    with open_client(trust_env=False) as client:
        yield client


@pytest.fixture
def load_headings(http, tmp_path):
    def load_headings(rows, airport=AIRPORT):
        (tmp_path / "runways.csv").write_text(HEADER + rows)
        return get_headings(
            load_runways(http, str(tmp_path / "runways.csv"), tmp_path, [airport])[airport.icao]
        )

    return load_headings


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (EASTWARDS, {"08": 90, "26": 270}),
        ("XAAA,0,8L,,,80,26R,,,\n", {"08L": 80, "26R": 260}),
        ("XAAA,0,08,0,0.02,80,26,0,0,260\n", {"08": 90, "26": 270}),  # thresholds swapped
        ("XAAA,0,08,0,0,80,26,0.02,0,260\n", {"08": 80, "26": 260}),  # a threshold mistyped
        ("XAAA,0,08,,,8,26,,,188\n", {}),
        ("XAAA,0,08,0,0,80,26,0,0,260\n", {"08": 80, "26": 260}),  # one threshold given twice
        ("XAAA,0,08,,,,26,,,\n", {}),
        ("XAAA,0,08,,,0,26,,,0\n", {}),
        ("XAAA,0,08,,,80,26,,,230\n", {}),
        ("XAAA,0,09H,,,90,27H,,,270\n", {}),
        ("XAAA,0,H1,0,0,90,,,,\n", {}),
        (EASTWARDS.replace("XAAA,0", "XAAA,1"), {}),
        (EASTWARDS.replace("XAAA", "XOLD"), {"08": 90, "26": 270}),
        ("XFAR,0,08,0.1,0,80,26,0.1,0.02,260\n", {}),
    ],
)
def test_headings_are_resolved_from_thresholds_and_columns(load_headings, row, expected):
    assert load_headings(row) == expected


@pytest.mark.parametrize(
    ("row", "heading"),
    [
        ("XAAA,0,06,,,61,24,,,241\n", 34),  # the column is magnetic
        ("XAAA,0,06,,,36,24,,,216\n", 36),
        ("XAAA,0,10,0,0,117,28,0,0.02,297\n", 90),  # the magnetic column bears out the thresholds
        ("XAAA,0,06T,,,61,24T,,,241\n", 61),
        ("XAAA,0,09,0,0,90,27,0,0.02,270\n", 90),  # two witnesses against the number
    ],
)
def test_headings_are_true_where_the_variation_is_large(load_headings, row, heading):
    assert list(load_headings(row, replace(AIRPORT, variation_deg=-27)).values()) == [heading, heading + 180]


def test_operators_runways_replace_those_of_the_file(load_headings):
    assert load_headings(EASTWARDS, replace(AIRPORT, runways=(Runway("08", 88.5),))) == {"08": 88.5}


def test_missing_length_is_measured_between_the_thresholds(http, tmp_path):
    (path := tmp_path / "runways.csv").write_text(HEADER + EASTWARDS)
    assert load_runways(http, str(path), tmp_path, [AIRPORT])["XAAA"][0].length_ft == pytest.approx(
        7300, abs=10
    )


def test_length_and_surface_are_parsed(http, tmp_path):
    surfaces = {
        True: ["ASP", "Asphalt", "ASPH-G", "asfalt", "CONC-GRVD", "PEM", "Bitumen", "Grooved concrete"],
        False: ["GRS", "TURF-G", "Grass", "ASPH-TURF", "GRVL", "Unpaved", "WATER", "Piçarra", "CRUSHED ROCK"],
        None: ["", "UNK", "X"],
    }
    for is_paved, spellings in surfaces.items():
        for surface in spellings:
            (path := tmp_path / "runways.csv").write_text(
                f"length_ft,surface,{HEADER}9800,{surface},{EASTWARDS}"
            )
            first, _ = load_runways(http, str(path), tmp_path, [AIRPORT])["XAAA"]
            assert first == Runway("08", 90, 9800, is_paved), surface


@pytest.mark.parametrize(("separator", "encoding"), [(";", "utf-8-sig"), ("\t", "utf-16")])
def test_spreadsheet_separators_and_encodings_are_read(http, tmp_path, separator, encoding):
    text = (HEADER + EASTWARDS).replace(",", separator).replace(".", ",").replace("\n", "\r\n")
    (path := tmp_path / "runways.csv").write_text(text, encoding)
    assert get_headings(load_runways(http, str(path), tmp_path, [AIRPORT])["XAAA"]) == {"08": 90, "26": 270}


def test_spreadsheet_title_thousands_and_closed_flag_are_read(http, tmp_path):
    rows = f'Runways\nlength_ft,{HEADER}"9,800",{EASTWARDS} \n,,,,,,,,,,\n9000,XAAA,1.0,15,,,150,33,,,330\n'
    (path := tmp_path / "runways.csv").write_text(rows)
    assert load_runways(http, str(path), tmp_path, [AIRPORT])["XAAA"] == (
        ("08", 90, 9800, None, "both"),
        ("26", 270, 9800, None, "both"),
    )


@pytest.mark.parametrize("retained", [slice(100), slice(-1), slice(100, None)])
def test_truncated_file_never_replaces_the_cached_copy(http, tmp_path, retained):
    rows = [*(f"Y{number:03d},0,08,,,80,26,,,260\n" for number in range(200)), EASTWARDS]
    responses = iter([HEADER + "".join(rows), HEADER + "".join(rows[retained])])
    with run_stub_server(lambda _: Response(next(responses))) as (url, requests):
        good = load_runways(http, url, tmp_path, [AIRPORT])
        os.utime(cache := next(tmp_path.iterdir()), (0, 0))
        assert load_runways(http, url, tmp_path, [AIRPORT]) == good
    assert (len(requests), cache.read_text()) == (2, HEADER + "".join(rows))


@pytest.mark.parametrize(
    "fault", [Response(status=503), Response("<html>"), Response(HEADER), Response(HEADER + EASTWARDS[:12])]
)
def test_cached_copy_is_reused_and_survives_a_fault(http, tmp_path, fault):
    responses = iter(
        [fault, Response(HEADER + EASTWARDS), fault, Response(HEADER + "XAAA,0,09,,,91,27,,,\n")]
    )
    with run_stub_server(lambda _: next(responses)) as (url, requests):

        def load_cached():
            return get_headings(load_runways(http, url, tmp_path, [AIRPORT])["XAAA"])

        with pytest.raises(SourceError):
            load_cached()
        assert load_cached() == load_cached() == {"08": 90, "26": 270}
        assert len(requests) == 2
        os.utime(next(tmp_path.iterdir()), (0, 0))
        assert load_cached() == {"08": 90, "26": 270}
        assert load_cached() == {"09": 91, "27": 271}


def test_real_file_gives_the_known_headings(http, real_data, tmp_path):
    icaos = ["LPMA", "LPPS", "BIKF", "NZWN", "TXKF", "SPJC", "FALE", "CYIV", "NFTF"]
    runways = load_runways(
        http, str(real_data / "runways/runways.csv"), tmp_path, [*map(find_airport, icaos)]
    )
    headings = {icao: get_headings(ends) for icao, ends in runways.items()}
    assert [headings["FALE"]["06"], headings["CYIV"]["12"]] == pytest.approx([34, 123], abs=1.5)
    assert [end[2:4] for end in runways["NFTF"][:2]] == [(8795, True), (4951, False)]
    assert headings["LPMA"] == pytest.approx({"05": 44.7, "23": 224.7}, abs=0.2)
    assert list(headings["LPPS"]) == ["18", "36"]
    assert [headings["BIKF"]["01"], headings["NZWN"]["16"], headings["TXKF"]["12"]] == pytest.approx(
        [0, 182.5, 101.4], abs=0.2
    )
    assert headings["SPJC"]


@pytest.mark.parametrize(
    ("length_ft", "ends"), [(2900, ["08", "26"]), ("", ["08", "26"]), (4500, ["08", "15", "26", "33"])]
)
def test_short_strip_beside_a_long_runway_is_dropped(http, tmp_path, length_ft, ends):
    rows = f"length_ft,{HEADER}9800,{EASTWARDS}{length_ft},XAAA,0,15,,,150,33,,,330\n"
    (path := tmp_path / "runways.csv").write_text(rows)
    assert list(get_headings(load_runways(http, str(path), tmp_path, [AIRPORT])["XAAA"])) == ends
