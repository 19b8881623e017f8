"""Loads runways from OurAirports' `runways.csv`."""

import csv
import hashlib
import io
import logging
import math
import re
import time
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from operator import itemgetter
from pathlib import Path

import httpx

from windvane.aviation.runways import HEADING_AGREEMENT_DEG, estimate_true_heading, get_variation
from windvane.domain.airport_directory import KM_PER_DEGREE, Position, compute_distance_km
from windvane.domain.airports import Airport, Runway, parse_runway_end
from windvane.domain.atomic_file import write_atomic
from windvane.domain.errors import WindvaneError
from windvane.domain.times import utc_now
from windvane.domain.wind import compute_angle_diff
from windvane.sources.http import BadResponseError, SourceError, download_required

logger = logging.getLogger(__name__)

CACHE_MAX_AGE_S = 7 * 86_400
MAX_FILE_BYTES = 50_000_000
# The file keeps even closed airports, so a new copy with less than this fraction of them is truncated.
MIN_AIRPORT_FRACTION = 0.99
END_COLUMNS = ("ident", "latitude_deg", "longitude_deg", "heading_degt")
COLUMNS = ["airport_ident", "closed", *(f"{end}_{name}" for end in ("le", "he") for name in END_COLUMNS)]

EARTH_RADIUS_M, ECCENTRICITY_SQUARED = 6_378_137, 0.00669438
# Thresholds closer or further apart than this are a helipad's, or mistyped.
LENGTHS_M = (150, 8000)
SAME_AIRPORT_WITHIN_KM = 1.5
# Runways this far away are those of another airport that has had the same code.
ELSEWHERE_BEYOND_KM = 100
# Beside a runway of twice its length, a strip shorter than this is no alternative in a crosswind.
STRIP_FT = 4000
FT_PER_KM = 3280.84

# The surface is free text. These are the beginnings of its words; a runway that is partly unpaved is unpaved.
_UNPAVED = re.compile(
    r"\b(?:TURF|GR(?!V?D\b|OOV)|GV|GA[ZS]|DIRT|EARTH|ERDE|SOIL|SOD|SOFT|SAN|CLA|COR|LAT|LOAM|ICE|SNO|WAT|TER|PI[CÇ]"
    r"|CALICHE|CRUSHED|OIL|SILT|UNP|UNS|NOT PAVED|NAT|HARDCORE|HERBE)|^[GS]$"
)
_PAVED = re.compile(r"\b(?:AS[PFH]|CON|PEM|BIT|BET|CEM|PAV|TAR|MAC|SEAL|PER\b|COP\b|BRI|HARD$)")

Rows = dict[str, list[list[str]]]
"""The cells of the open runways, by airport. Few of them are needed, so they are decoded later."""


class RunwayFileError(WindvaneError):
    pass


@dataclass(frozen=True, slots=True)
class _RunwayRow:
    """One row of the file. A number that it does not give is NaN."""

    ends: tuple[str, str]
    thresholds: tuple[Position, Position]
    headings_deg: tuple[float, float]
    length_ft: float
    surface: str

    @property
    def middle(self) -> Position:
        """The position halfway between the two thresholds."""
        (low_lat, low_lon), (high_lat, high_lon) = self.thresholds
        return (low_lat + high_lat) / 2, (low_lon + high_lon) / 2


def load_runways(
    http: httpx.Client | None, location: str, data_dir: Path, airports: Sequence[Airport]
) -> dict[str, tuple[Runway, ...]]:
    """Return each airport's runway ends: the operator's list if there is one, else the file's.

    `location` is a URL or a path. If `http` is None, a URL yields only the cached copy.
    """
    if "://" in location:
        listed = _load_from_url(http, location, data_dir, {airport.icao for airport in airports})
    else:
        listed = _read_file(Path(location))
    runways = {}
    for airport, rows in zip(airports, _match_rows_to_airports(airports, listed), strict=True):
        ends = {end.name: end for row in _drop_short_strips(rows) for end in _iter_runway_ends(row, airport)}
        runways[airport.icao] = airport.runways or tuple(sorted(ends.values()))
    return runways


def _load_from_url(http: httpx.Client | None, url: str, data_dir: Path, icaos: set[str]) -> Rows:
    """Return the rows of the cached copy, refreshed if it is old and the download is complete."""
    cache_path = data_dir / f"runways-{hashlib.sha256(url.encode()).hexdigest()[:8]}.csv"
    try:
        cached = _read_file(cache_path)
    except RunwayFileError:
        cached = {}
    if http is None or (cached and time.time() - cache_path.stat().st_mtime < CACHE_MAX_AGE_S):
        return cached
    try:
        body = download_required(http, url, max_bytes=MAX_FILE_BYTES)
        listed = _parse_csv(body, "The runway file")
        drops_served_airport = len(listed) < len(cached) and not icaos.isdisjoint(
            cached.keys() - listed.keys()
        )
        if drops_served_airport or len(listed) < MIN_AIRPORT_FRACTION * len(cached):
            raise RunwayFileError(
                f"It lists {len(listed):,} airports, and the old copy {len(cached):,}. "
                f"If that is right, delete {cache_path}."
            )
    except (SourceError, RunwayFileError) as error:
        if not cached:
            raise error if isinstance(error, SourceError) else BadResponseError(str(error)) from None
        logger.warning("The runway file could not be renewed, so the old copy is used: %s", error)
        return cached
    write_atomic(cache_path, body)
    return listed


def _read_file(path: Path) -> Rows:
    """Read and parse the runway file at `path`, or raise `RunwayFileError`."""
    try:
        with path.open("rb") as file:
            body = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise RunwayFileError(f"The runway file {path} cannot be read: {error.strerror}.") from None
    if len(body) > MAX_FILE_BYTES:
        raise RunwayFileError(f"The runway file {path} is longer than {MAX_FILE_BYTES:,} bytes.")
    return _parse_csv(body, str(path))


def _parse_csv(body: bytes, source: str) -> Rows:
    """Group the file's open runways by airport, allowing for a copy that a spreadsheet has saved."""
    encoding = "utf-16" if body[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    text = body.decode(encoding, "replace")
    if header := re.search(r"(?im)^.*airport_ident", text[:5000]):  # a title may precede it
        text = text[header.start() :]
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=max(",;\t", key=text[:200].count))
    listed: Rows = defaultdict(list)
    try:
        names = [name.strip().lower() for name in next(reader, [])]
        if missing := [name for name in COLUMNS if name not in names]:
            raise RunwayFileError(f"{source} is not OurAirports' runways.csv: it has no column {missing[0]}.")
        # A missing optional column is read from an empty cell after the row's last.
        indices = [names.index(name) if name in names else -1 for name in (*COLUMNS, "length_ft", "surface")]
        select_cells, width = itemgetter(*indices), max(indices) + 1
        for row in reader:
            if len(row) < width:
                if not "".join(row).strip():
                    continue
                raise RunwayFileError(f"{source} is cut short in line {reader.line_num}.")
            code, closed, *cells = select_cells([*row, ""])
            if not code:
                continue
            open_rows = listed[code.strip().upper()]  # an airport with only closed runways is still listed
            if closed.strip().lower() not in ("1", "1.0", "1,0", "true", "yes"):
                open_rows.append(cells)
    except csv.Error as error:
        raise RunwayFileError(f"{source} cannot be read in line {reader.line_num}: {error}.") from None
    if not listed:
        raise RunwayFileError(f"{source} lists no runway.")
    return dict(listed)


def _parse_row(cells: Sequence[str]) -> _RunwayRow:
    """Parse a runway's cells, and take its length from the thresholds if none is listed."""
    low, high, (length_ft, surface) = cells[:4], cells[4:8], cells[8:]
    low_lat, low_lon, low_deg = (_parse_number(text, 360) for text in low[1:])
    high_lat, high_lon, high_deg = (_parse_number(text, 360) for text in high[1:])
    thresholds = (low_lat, low_lon), (high_lat, high_lon)
    length_ft = re.sub(r"(?<=\d)[\s,.'](?=\d{3}\b)", "", length_ft)  # a thousands separator
    length = _parse_number(length_ft, 30_000)
    if not length > 0 and math.isfinite(_compute_bearing_deg(*thresholds)):
        length = round(compute_distance_km(*thresholds) * FT_PER_KM)
    return _RunwayRow((low[0], high[0]), thresholds, (low_deg, high_deg), length, surface)


def _parse_number(text: str, max_abs: float) -> float:
    """Parse `text`, or return NaN if it is not a number of at most `max_abs` in magnitude."""
    try:
        number = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-")) if text else math.nan
    except ValueError:
        return math.nan
    return number if abs(number) <= max_abs else math.nan


def _match_rows_to_airports(airports: Sequence[Airport], listed: Rows) -> Iterator[list[_RunwayRow]]:
    """Yield each airport's rows, matched by position if the file lists it under another code."""

    @cache
    def sort_by_latitude() -> list[tuple[float, float, str]]:
        """Return the latitude, longitude and airport code of every runway's midpoint, sorted."""
        middles = ((*_parse_row(cells).middle, code) for code, rows in listed.items() for cells in rows)
        return sorted(middle for middle in middles if math.isfinite(middle[0] + middle[1]))

    for airport in airports:
        position = airport.latitude, airport.longitude
        rows = [_parse_row(cells) for cells in listed.get(airport.icao, ())]
        distances_km = [compute_distance_km(position, row.middle) for row in rows]
        is_elsewhere = rows and all(km > ELSEWHERE_BEYOND_KM for km in distances_km)
        if is_elsewhere or airport.icao not in listed:
            reach_deg = SAME_AIRPORT_WITHIN_KM / KM_PER_DEGREE
            index = sort_by_latitude()
            first, last = (bisect(index, (position[0] + sign * reach_deg,)) for sign in (-1, 1))
            near = [(compute_distance_km(position, (lat, lon)), code) for lat, lon, code in index[first:last]]
            if near and min(near)[0] <= SAME_AIRPORT_WITHIN_KM:
                rows = [_parse_row(cells) for cells in listed[min(near)[1]]]
        yield rows


def _drop_short_strips(rows: Sequence[_RunwayRow]) -> list[_RunwayRow]:
    """Drop the short strips. A runway of unknown length counts as one, unless no length is known."""
    longest_ft = max((row.length_ft for row in rows if row.length_ft > 0), default=0)
    return [row for row in rows if not longest_ft or row.length_ft >= min(STRIP_FT, longest_ft / 2)]


def _iter_runway_ends(row: _RunwayRow, airport: Airport) -> Iterator[Runway]:
    """Yield each end of `row` that has a valid name and a credible true heading."""
    low, high = row.headings_deg
    if abs(compute_angle_diff(low + 180, high)) > HEADING_AGREEMENT_DEG:  # one of them is mistyped
        low = high = math.nan
    listed = (high + 180 if math.isnan(low) else low, low + 180 if math.isnan(high) else high)
    bearing = _compute_bearing_deg(*row.thresholds)
    length_ft = row.length_ft if row.length_ft > 0 else None
    for text, measured_deg, listed_deg in zip(row.ends, (bearing, bearing + 180), listed, strict=True):
        if not (end := parse_runway_end(text)):
            continue  # a helipad
        heading = estimate_true_heading(end[0], measured_deg, listed_deg, get_variation(airport, utc_now()))
        if heading is not None:
            yield Runway(end[0], round(heading % 360, 1) % 360, length_ft, _is_paved(row.surface))


def _is_paved(surface: str) -> bool | None:
    surface = surface.strip().upper()
    return False if _UNPAVED.search(surface) else True if _PAVED.search(surface) else None


def _compute_bearing_deg(start: Position, end: Position) -> float:
    """Return the true bearing on a locally flat WGS 84 ellipsoid, or NaN if the length is implausible."""
    latitude = math.radians((start[0] + end[0]) / 2)
    meridian_ratio = (1 - ECCENTRICITY_SQUARED) / (1 - ECCENTRICITY_SQUARED * math.sin(latitude) ** 2)
    north = math.radians(end[0] - start[0]) * meridian_ratio
    east = math.radians(compute_angle_diff(start[1], end[1])) * math.cos(latitude)
    shortest_m, longest_m = LENGTHS_M
    is_plausible = shortest_m <= math.hypot(east, north) * EARTH_RADIUS_M <= longest_m
    return math.degrees(math.atan2(east, north)) % 360 if is_plausible else math.nan
