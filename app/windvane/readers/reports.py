"""Read a user's reports from a table, JSON, or one METAR per line."""

import logging
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from itertools import groupby
from pathlib import Path
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from windvane.aviation.metar import MISSING_WIND, Metar, Wind, normalize_wind, parse_metar, sanitize_text
from windvane.domain.airport_directory import UnknownAirportError, find_airport
from windvane.domain.cells import MISSING_VALUES
from windvane.domain.errors import UserFileError
from windvane.domain.records import Report
from windvane.domain.times import DAY, format_time
from windvane.domain.wind import MS_PER_KT, compute_angle_diff
from windvane.features.gusts import get_regional_gust_rule
from windvane.readers.layouts import REPORTS, normalize_heading
from windvane.readers.table import Table
from windvane.readers.table_parser import NoHeaderError, iter_lines, parse_table, read_content

logger = logging.getLogger(__name__)

# A larger number is a missing-value sentinel. The forecast's quality control handles smaller errors.
MAX_SPEED_MS = 250 * MS_PER_KT
# A METAR codes a wind as variable up to 6 kt, and above that only in a thunderstorm.
MAX_VARIABLE_MS = 6.5 * MS_PER_KT
MAX_ZONE_OFFSET = timedelta(hours=14)
# Undated METARs may be this much later than `reference_time`.
MAX_UNDATED_LEAD = 2 * DAY
MAX_STATION_DISTANCE_DEG = 0.07
REQUIREMENT = "a header with time, and either metar or direction_deg and speed_kt (or speed_ms, _kmh or _mph)"
_TIME_BEFORE_TEXT = re.compile(r"(\d{12}|\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d(?::\d\d)?Z?)?[\s,;]*(.*)")
_TAF = re.compile(r"\s*TAF\b|.{0,25}Z\s+\d{4}/\d{4}\b", re.IGNORECASE)


def read_reports(
    path: Path, icaos: Collection[str], reference_time: datetime | None = None
) -> dict[str, list[Report]]:
    """Read each airport's reports in file order. `reference_time` gives the month of undated METARs."""
    try:
        table = parse_table(read_content(path), str(path), REPORTS.values())
    except NoHeaderError:
        table = _read_metar_lines(path, reference_time)
    if len(table) and not ("metar" in table or ("direction" in table and "speed" in table)):
        raise table.build_column_error(REQUIREMENT)
    by_icao: dict[str, list[Report]] = {}
    for report in _iter_reports(table, icaos):
        reports = by_icao.setdefault(report.icao, [])
        if report.icao in icaos or not report.icao:
            reports.append(report)
    if set(by_icao) == {""}:
        raise UserFileError(f"{path} names no station by its ICAO code: add a column station.")
    if unnamed := by_icao.pop("", []):
        logger.warning("%s: %d rows name no station, and are dropped", path, len(unnamed))
    absent = [icao for icao in icaos if icao not in by_icao]
    if by_icao and len(absent) == len(icaos):
        other_icaos = ", ".join(repr(icao[:12]) for icao in sorted(by_icao)[:5])
        other_icaos += ", ..." if len(by_icao) > 5 else ""
        raise UserFileError(f"{path} has no report from {' or '.join(absent)}, only from {other_icaos}.")
    if absent:
        logger.warning("%s has no report from %s", path, ", ".join(absent))
    return {icao: by_icao.get(icao, []) for icao in icaos}


def _iter_reports(table: Table, icaos: Collection[str]) -> Iterator[Report]:
    """Yield a report for each valid row of `table`, from its METAR text and its wind columns."""
    metar_cells = table.cells.get("metar", ())
    texts = ["" if cell.lower() in MISSING_VALUES else sanitize_text(cell) for cell in metar_cells]
    metars = [parse_metar(text) if text else None for text in texts] or [None] * len(table)
    has_text = np.array([metar is not None for metar in metars], dtype=bool)
    epoch_s = table.parse_epoch_s()
    if has_text.any() and table.resolve_zone():  # the text disambiguates the repeated hour at the end of DST
        epoch_s = np.where(np.isnan(epoch_s) & has_text, table.parse_epoch_s(ignore_zone=True), epoch_s)
    winds, faults = _decode_winds(table) if "speed" in table else ([MISSING_WIND] * len(table), {})
    is_taf = np.array([_TAF.match(text) is not None for text in texts] or False)
    faults = {name: faulty & ~has_text for name, faulty in (faults or {"metar": ~is_taf}).items()}
    usable = table.select_valid_rows({"time": np.isnan(epoch_s)} | faults) & ~is_taf
    flagged = _find_flagged_values(table, usable)
    usable &= ~flagged["speed"]
    dates_only = not (epoch_s[usable] % 86_400).any() and not any(
        ":" in cell or (cell.isdigit() and len(cell) > 8) for cell in table.get_time_cells()
    )
    if dates_only and usable.any() and not has_text.any():
        raise UserFileError(f"{table.source} has dates but no time of day: write it like 2026-03-04T10:00Z.")

    stations = table.get_cells("station")
    codes = _resolve_stations(table, icaos, {metar.icao for metar in metars if metar})
    has_peaks = normalize_heading(table.get_heading("gust")).startswith(
        (*table.layout.peak_headings.split(),)
    )
    is_partial = (flagged["direction"] | flagged["gust"]).data
    rows = zip(usable.data, stations, epoch_s.data, texts or [""] * len(table), metars, winds, strict=True)
    for row, (is_usable, station, seconds, text, metar, wind) in enumerate(rows):
        # NOAA's daily summaries have no wind, and are not reports.
        if not is_usable or (not metar and wind is MISSING_WIND and "speed_flag" in table):
            continue
        icao, time = codes[station], datetime.fromtimestamp(seconds, UTC)
        if metar:
            icao, time = (
                (len(station) == 4 and icao) or metar.icao,
                _resolve_report_time(metar, time, dates_only),
            )
        coded = _apply_gust_rule(wind, icao) if has_peaks else wind
        speed, direction, gust = metar.reconcile_wind(coded) if metar else coded
        if is_partial[row]:
            direction, gust = (
                None if flagged["direction"][row] else direction,
                None if flagged["gust"][row] else gust,
            )
        yield Report(icao, time, speed, direction, gust, text, bool(metar and metar.corrected))


def _find_flagged_values(table: Table, usable: NDArray[np.bool_]) -> dict[str, NDArray[np.bool_]]:
    """Return, by column, the rows whose value failed a check or came from a model, and log their count."""
    flagged = {}
    for column, outcome in ("speed", "are dropped"), ("direction", "lose it"), ("gust", "lose it"):
        flagged[column] = np.zeros(len(table), bool)
        if (flag := f"{column}_flag") in table:
            has_flag = np.array([cell.lower() not in MISSING_VALUES for cell in table.cells[flag]], bool)
            flagged[column] = usable & has_flag & ~flagged["speed"]
        if count := int(flagged[column].sum()):
            row = int(flagged[column].argmax())
            first = (
                f"line {table.line_numbers[row]} has {table.cells[flag][row]!r} in {table.get_heading(flag)}"
            )
            problem = f"{count:,} of {len(table):,} rows have an erroneous or modelled {column} ({first})"
            if column == "speed" and count == usable.sum():
                raise UserFileError(f"{table.source}: {problem}.")
            logger.warning("%s: %s, and %s", table.source, problem, outcome)
    return flagged


def _apply_gust_rule(wind: Wind, icao: str) -> Wind:
    """Return `wind`, whose gust is a period's peak, without it unless the airport's METAR would code it."""
    rule, speed_ms, peak_ms = get_regional_gust_rule(icao), wind.speed_ms or 0, wind.gust_ms or 0
    is_coded = peak_ms >= rule.peak_ms and peak_ms - speed_ms >= rule.excess_ms
    return wind if is_coded else wind._replace(gust_ms=None)


def _resolve_stations(table: Table, icaos: Collection[str], metar_icaos: set[str]) -> dict[str, str]:
    """Map each value of the station column to its ICAO code, where that can be determined."""
    rows = {station: row for row, station in enumerate(table.get_cells("station"))}
    names = {station: re.sub("[^A-Z0-9]", "", normalize("NFKC", station).upper()) for station in rows}
    numbered = [station for station, name in names.items() if len(name) > 4 and re.search(r"\d\d", name)]
    # IEM drops the K of stations in the contiguous United States.
    codes = {s: "K" * (len(n) == 3) + n if len(n) < 5 or s in numbered else "" for s, n in names.items()}
    (latitude, longitude), has_position = table.parse_positions().T if numbered else np.zeros((2, 0)), False
    for icao in icaos if numbered else ():
        with suppress(UnknownAirportError):
            airport = find_airport(icao)
            east = compute_angle_diff(longitude, airport.longitude) * np.cos(np.radians(airport.latitude))
            distance_deg = np.hypot(latitude - airport.latitude, east)
            is_near = distance_deg < MAX_STATION_DISTANCE_DEG
            codes |= {station: icao for station in numbered if is_near[rows[station]]}
            has_position = bool(np.isfinite(distance_deg).any())
    # A single station without a code is that of the file's METARs, or else the requested one.
    candidates = metar_icaos or icaos
    if len(rows) == len(candidates) == 1 and ("" in rows or numbered) and not has_position:
        return dict(zip(rows, candidates, strict=True))
    return codes


def _resolve_report_time(metar: Metar, stated: datetime, dates_only: bool) -> datetime:
    """Prefer the METAR's exact UTC time to `stated`, which may be local time or the nominal hour."""
    if dates_only:
        return metar.resolve_time(stated + 2 * DAY) or stated
    if (metar.day, metar.hour, metar.minute) == (stated.day, stated.hour, stated.minute):
        return stated
    coded = metar.resolve_time(stated + MAX_ZONE_OFFSET)
    return coded if coded and stated - coded <= MAX_ZONE_OFFSET else stated


def _decode_winds(table: Table) -> tuple[list[Wind], dict[str, NDArray[np.bool_]]]:
    """Return each row's wind from its columns, and each column's mask of invalid rows."""
    speed, direction = table.parse_numbers("speed"), table.parse_numbers("direction")
    gust = table.parse_numbers("gust", default_factor=table.get_unit_factor("speed"))
    is_variable = cache(lambda cell: cell.upper() in ("VRB", "VAR", "VARIABLE", "CALM"))
    direction[np.fromiter(map(is_variable, table.get_cells("direction")), bool)] = np.nan
    if table.layout is REPORTS["aviationweather.gov"]:  # its older files write 0 for a variable wind
        direction[(direction == 0) & (speed < MAX_VARIABLE_MS)] = np.nan
    faults = {
        "speed": (speed < 0) | (speed > MAX_SPEED_MS),
        "direction": (direction < 0) | (direction > 360),
        "gust": np.isinf(gust),
    }
    gust[gust > MAX_SPEED_MS] = np.nan
    speed[np.any(list(faults.values()), axis=0)] = np.nan
    columns = (np.nan_to_num(values, copy=False, nan=-1).data for values in (speed, direction, gust))
    return list(map(_build_wind, *columns)), faults


@lru_cache(maxsize=16_384)
def _build_wind(speed_ms: float, direction_deg: float, gust_ms: float) -> Wind:
    """Build a wind from values that are negative if missing, since NaN cannot be a cache key."""
    direction = None if direction_deg < 0 else direction_deg
    return MISSING_WIND if speed_ms < 0 else normalize_wind(speed_ms, direction, gust_ms)


def _read_metar_lines(path: Path, reference_time: datetime | None) -> Table:
    """Read one METAR per line. Its date and time may precede it, on the same line or the one above."""
    rows, undated, time = [], [], None
    for number, line in enumerate(iter_lines(read_content(path)), start=1):
        parts = _TIME_BEFORE_TEXT.match(line.replace('"', "").strip())
        time, raw = (parts[1] or time, parts[2]) if parts else ("", "")
        if metar := parse_metar(raw):
            if not time:
                undated.append(metar)
                coded = reference_time and metar.resolve_time(reference_time + MAX_UNDATED_LEAD)
                time = format_time(coded) if coded else ""
            rows.append((number, time, raw))
        time = None if raw else time
    if not rows:
        raise UserFileError(f"{path} needs {REQUIREMENT}.")
    by_station = sorted(undated, key=lambda metar: metar.icao)
    days = [day for day, _ in groupby((metar.icao, metar.day) for metar in by_station)]
    if undated and (reference_time is None or len(days) > len(set(days))):
        raise UserFileError(f"{path} does not say in which month each METAR is: give columns time and metar.")
    lines, times, raws = zip(*rows, strict=True)
    cells: dict[str, Sequence[str]] = {"time": times, "metar": raws}
    return Table(str(path), REPORTS["plain"], (), {}, cells=cells, line_numbers=lines)
