"""Looks up airports by code or name in `airportsdata`, whose wrong positions it corrects."""

import math
import re
import unicodedata
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import airportsdata

from windvane.domain.airports import Airport, AirportDescription
from windvane.domain.errors import WindvaneError
from windvane.domain.wind import compute_angle_diff

POSITION_CORRECTIONS_PATH = Path(__file__).with_name("airport_places.csv")
MAX_POSITION_ERROR_KM = 5
# Two codes with positions this close belong to the same airport.
SAME_AIRPORT_KM = 2
KM_PER_DEGREE = 111.2

Position = tuple[float, float]  # latitude, longitude


class UnknownAirportError(WindvaneError):
    pass


class _DirectoryEntry(NamedTuple):
    name: str
    position: Position
    elevation_ft: float
    iata: str
    time_zone: str
    city: str


def compute_distance_km(start: Position, end: Position) -> float:
    """Return the equirectangular distance, which is accurate for nearby positions."""
    east = compute_angle_diff(start[1], end[1]) * math.cos(math.radians(start[0]))
    return KM_PER_DEGREE * math.hypot(end[0] - start[0], east)


@cache
def _load_directory() -> dict[str, _DirectoryEntry]:
    """Load `airportsdata` and correct its wrong positions, except those that it has changed since."""
    directory = {
        icao: _DirectoryEntry(
            row["name"], (row["lat"], row["lon"]), row["elevation"], row["iata"], row["tz"], row["city"]
        )
        for icao, row in airportsdata.load().items()
    }
    for icao, *degrees in (line.split(",") for line in POSITION_CORRECTIONS_PATH.read_text().splitlines()):
        if entry := directory.get(icao):
            wrong_latitude, wrong_longitude, latitude, longitude = map(float, degrees)
            if compute_distance_km(entry.position, (wrong_latitude, wrong_longitude)) < 1:
                directory[icao] = entry._replace(position=(latitude, longitude))
    return directory


@cache
def _load_iata_index() -> dict[str, str]:
    return {entry.iata: icao for icao, entry in _load_directory().items() if entry.iata}


def to_icao(code: str) -> str:
    """Return the ICAO code for an IATA `code`. Any other text is returned in upper case."""
    code = code.strip().upper()
    return _load_iata_index().get(code, code) if len(code) == 3 else code


def get_time_zone_name(icao: str) -> str | None:
    """Return the airport's IANA time zone, or None if the directory lacks the airport."""
    return entry.time_zone if (entry := _load_directory().get(icao)) else None


def search_airports(text: str, airports: Iterable[Airport]) -> list[Airport]:
    """Return the `airports` whose ICAO code, IATA code, name or city is `text`, ignoring case and accents.

    A word of up to four letters must match whole, and an IATA code is no name: MAD must not find Madeira.
    """
    icao, words, airports = to_icao(text), _split_words(text), list(airports)
    by_code = [airport for airport in airports if airport.icao == icao]
    if by_code or not words or icao != text.strip().upper():
        return by_code

    def is_match(airport: Airport) -> bool:
        entry = _load_directory().get(airport.icao)
        names = _split_words(f"{airport.name} {entry.city if entry else ''}")
        return all(
            word in names or (len(word) > 4 and any(name.startswith(word) for name in names))
            for word in words
        )

    return list(filter(is_match, airports))


def _split_words(text: str) -> list[str]:
    """Split `text` into case-folded words without accents."""
    return re.findall(r"\w+", re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text)).casefold())


def can_be_same_airport(icao: str, other_icao: str) -> bool:
    """Return whether `other_icao` may be a former or new code of `icao`: no distant airport has it."""
    first, second = _load_directory().get(icao), _load_directory().get(other_icao)
    return not (first and second) or compute_distance_km(first.position, second.position) <= SAME_AIRPORT_KM


def find_airport(code: str, description: AirportDescription | None = None) -> Airport:
    """Look up an ICAO or IATA `code`. Fields of `description` override those of the directory."""
    icao = to_icao(code)
    if re.fullmatch("[A-Z]{3}", icao):
        raise UnknownAirportError(
            f"{icao} is not a known IATA code. Check it, or use the airport's ICAO code, like LPMA."
        )
    if not re.fullmatch("[A-Z0-9]{4}", icao):
        raise UnknownAirportError(
            f"{code!r} is not an ICAO code (four characters, like LPMA) or an IATA code (three, like FNC)."
        )
    name, position, elevation_ft, *_ = _load_directory().get(icao) or (icao, (), None, "")
    listed_position = dict(zip(("latitude", "longitude"), position, strict=False))
    fields: dict[str, Any] = {"name": name, "elevation_ft": elevation_ft, **listed_position}
    fields |= {key: value for key, value in description or () if value is not None}
    if "latitude" not in fields or "longitude" not in fields:
        raise UnknownAirportError(
            f"{icao} is not a known airport: check the code, or give its latitude and longitude "
            f"under [airport.{icao}] in the settings file."
        )
    for key, degrees in listed_position.items():
        if abs(degrees) > 0.25 and abs(fields[key] + degrees) < 0.1:
            raise UnknownAirportError(f"{icao} lies at {key} {degrees:.2f}: south and west are negative.")
    return Airport(icao, **fields)
