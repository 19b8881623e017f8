import csv
from collections import defaultdict

import airportsdata
import pytest

from windvane.domain.airport_directory import (
    MAX_POSITION_ERROR_KM,
    UnknownAirportError,
    compute_distance_km,
    find_airport,
    search_airports,
)
from windvane.domain.airports import AirportDescription


def find_position(code, description=None):
    airport = find_airport(code, description)
    return airport.latitude, airport.longitude


@pytest.mark.parametrize(
    ("code", "position"),
    [("EBBR", (50.90, 4.49)), ("bru", (50.90, 4.49)), ("ELLX", (49.63, 6.21)), ("ZPPP", (25.11, 102.94))],
)
def test_find_airport_corrects_wrong_position(code, position):
    assert find_position(code) == pytest.approx(position, abs=0.01)


def test_configured_position_overrides_directory():
    assert find_position("EBBR", AirportDescription(latitude=50.54, longitude=4.29)) == (50.54, 4.29)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("qqq", "QQQ is not a known IATA code"),
        ("QQQQ", "not a known airport"),
        ("Madeira", "or an IATA code"),
    ],
)
def test_find_airport_rejects_unknown_code(code, message):
    with pytest.raises(UnknownAirportError, match=message):
        find_airport(code)


def read_thresholds(runways):
    thresholds = defaultdict(list)
    for row in csv.DictReader(runways.read_text("utf-8").splitlines()):
        for end in ("le", "he"):
            if row[f"{end}_latitude_deg"] and row[f"{end}_longitude_deg"]:
                position = float(row[f"{end}_latitude_deg"]), float(row[f"{end}_longitude_deg"])
                thresholds[row["airport_ident"]].append(position)
    return dict(thresholds)


def test_reporting_airports_are_near_their_runways(real_data):
    """If a new `airportsdata` fails this, run `benchmarks.airport_positions`."""
    stations = csv.reader((real_data / "reports/awc.worldwide.2022-10-23.csv").read_text().splitlines()[6:])
    thresholds = read_thresholds(real_data / "runways/runways.csv")
    icaos = {row[1] for row in stations} & thresholds.keys() & airportsdata.load().keys()
    misplaced = {
        icao
        for icao in icaos
        if min(compute_distance_km(find_position(icao), end) for end in thresholds[icao])
        > MAX_POSITION_ERROR_KM
    }
    assert len(icaos) > 3000
    assert misplaced <= {"OIBH"}  # the two lists give this code to two airports


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((text, ["LPMA"]) for text in ("lpma", " FNC", "Madeira", "madei", "Funchal")),
        ("porto", ["LPPS", "LPPR"]),
        ("Porto Santo", ["LPPS"]),
        ("Zürich", ["LSZH"]),
        ("faro", ["LPFR"]),
        *((text, []) for text in ("MAD", "made", "SAN", "EGLL", "?")),
    ],
)
def test_search_matches_code_name_or_city(text, expected):
    airports = map(find_airport, ("LPMA", "LPPS", "LPPR", "LSZH", "LPFR", "LESO"))
    assert [airport.icao for airport in search_airports(text, airports)] == expected
