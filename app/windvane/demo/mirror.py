"""Generates the simulated mirrors' GRIB2 files, without loading ecCodes into the web process."""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache, partial
from string import Formatter
from struct import pack
from typing import NamedTuple

import numpy as np

from windvane.demo.weather import compute_standard_height_m, simulate_model_wind_ms, simulate_wind_aloft_ms
from windvane.domain.airports import Airport
from windvane.domain.records import Floats
from windvane.domain.times import EPOCH, floor_time, parse_time
from windvane.domain.weather_models import GFS_SPACING_DEG, GribModel, find_cell
from windvane.domain.wind import METRES_PER_FT
from windvane.sources.mirrors import get_index_url

# Category and number, decimal places kept, and the lowest value that can be stored.
PARAMETERS = {"UGRD": (2, 2, 2, -300), "VGRD": (2, 3, 2, -300), "HGT": (3, 5, 0, -1000)}
# By the end of a level's name: the type of surface, and what its number is multiplied by.
SURFACES = {"surface": (1, 0), "mb": (100, 100), "m above ground": (103, 1)}
WIND = ("UGRD", "VGRD")
LEVELS_HPA = {f"{level} mb": level for level in (850, 900, 925, 950, 975, 1000)}
U_10M, V_10M = ((name, "10 m above ground") for name in WIND)
GROUND = ("HGT", "surface")
# A file's messages, by index format. As in ECMWF's real files, u and v are not neighbours.
ECMWF_PARAMS = {V_10M: "10v", GROUND: "orog", U_10M: "10u"}
RECORDS = {
    "wgrib2": (*((name, level) for level in LEVELS_HPA for name in ("HGT", *WIND)), GROUND, U_10M, V_10M),
    "ecmwf": tuple(ECMWF_PARAMS),
}


class Corner(NamedTuple):
    north_deg: float
    west_deg: float


def encode_grib(
    model: GribModel, name: str, level: str, cycle: datetime, lead: int, corner: Corner, values: Floats
) -> bytes:
    """Encode `values`, north to south and then west to east. Only their shape decides the length."""
    category, number, decimals, lowest = PARAMETERS[name]
    centre, process = model.centre, model.processes[0]
    time_fields = (cycle.year, cycle.month, cycle.day, cycle.hour, 0, 0)
    packed = np.rint((values - lowest) * 10**decimals).astype(">u2")
    sections = {
        1: pack(">HHBBBH5BBB", centre, 0, 2, 1, 1, *time_fields, 0, 1),
        3: _encode_grid_section(corner, *values.shape),
        4: pack(">HH5BHBBI", 0, 0, category, number, 2, 0, process, 0, 0, 1, lead) + _encode_surfaces(level),
        5: pack(">IHfHHBB", values.size, 0, lowest * 10**decimals, 0, decimals, 16, 0),
        6: b"\xff",
        7: packed.tobytes(),
    }
    body = b"".join(pack(">IB", 5 + len(content), key) + content for key, content in sections.items())
    return b"GRIB" + pack(">HBBQ", 0, 0, 2, len(body) + 20) + body + b"7777"


def _encode_grid_section(corner: Corner, rows: int, columns: int) -> bytes:
    """Encode the body of a GRIB2 grid definition section for a regular latitude-longitude grid."""
    south_deg = corner.north_deg - (rows - 1) * GFS_SPACING_DEG
    east_deg = corner.west_deg + (columns - 1) * GFS_SPACING_DEG
    first = _encode_angle(corner.north_deg) + _encode_angle(corner.west_deg % 360)
    last = _encode_angle(south_deg) + _encode_angle(east_deg % 360)
    earth_and_size = pack(">BIBBHB15xII8x", 0, rows * columns, 0, 0, 0, 6, columns, rows)
    return earth_and_size + first + b"\x30" + last + 2 * _encode_angle(GFS_SPACING_DEG) + b"\0"


def _encode_angle(degrees: float) -> bytes:
    """Encode an angle in microdegrees, with the sign in the first bit."""
    return pack(">I", round(abs(degrees) * 1e6) | (degrees < 0) << 31)


def _encode_surfaces(level: str) -> bytes:
    """Encode an index file's `level`, such as "10 m above ground", as GRIB2's two fixed surfaces."""
    number, _, unit = level.partition(" ") if level[0].isdigit() else ("0", "", level)
    kind, factor = SURFACES[unit]
    return pack(">BBIBBI", kind, 0, int(number) * factor, 255, 0, 0)


def _compile_layout(layout: str) -> re.Pattern[str]:
    """Return a pattern for the paths of `layout`, which captures their first day, hour and lead."""
    pattern = "".join(
        re.escape(text) + {"cycle": re.escape(spec or ""), "lead": "%L", None: ""}[field]
        for text, field, spec, _ in Formatter().parse(layout)
    )
    for code, group, digits in ("%Y%m%d", "day", r"\d{8}"), ("%H", "hour", r"\d\d"), ("%L", "lead", r"\d+"):
        pattern = pattern.replace(code, f"(?P<{group}>{digits})", 1).replace(code, digits)
    return re.compile(pattern)


class ModelFiles:
    """One model's files, in its first layout. Their grid spans the airports, and is calm elsewhere."""

    def __init__(self, model: GribModel, airports: Sequence[Airport]) -> None:
        self.model, self.records = model, RECORDS[model.index_format]
        layouts = model.layouts[0], get_index_url(model.layouts[0], model.index_format)
        self._paths = [(layout, _compile_layout(layout)) for layout in layouts]
        cells = [find_cell(airport.latitude, airport.longitude) for airport in airports]
        points = np.array([cell.points for cell in cells]).reshape(-1, 2)
        latitudes, longitudes = points.T
        self._wind_ms = lru_cache(8)(partial(simulate_model_wind_ms, model.name, latitudes, longitudes))
        self._ground_m = np.repeat([(airport.elevation_ft or 0) * METRES_PER_FT for airport in airports], 4)
        self._corner = Corner(float(latitudes.max()), float(longitudes.min()))
        rows, columns = np.rint(np.abs(points - self._corner) / GFS_SPACING_DEG).astype(int).T
        self._grid_indices = rows, columns % round(360 / GFS_SPACING_DEG)
        self._shape = tuple(indices.max() + 1 for indices in self._grid_indices)
        self._message_bytes = len(self._build_message(*GROUND, EPOCH, 0))
        self.size_bytes = len(self.records) * self._message_bytes

    def parse_path(self, path: str) -> tuple[datetime, int, bool] | None:
        """Return the cycle and lead of `path` and whether it is an index, or None if no file has it."""
        for is_index, (layout, pattern) in enumerate(self._paths):
            if match := pattern.fullmatch(path):
                cycle, lead = parse_time(f"{match['day']}T{match['hour']}"), int(match["lead"])
                is_cycle = cycle == floor_time(cycle, self.model.cycle_interval)
                if is_cycle and path == layout.format(cycle=cycle, lead=lead):
                    return cycle, lead, bool(is_index)
        return None

    def build_index(self, cycle: datetime, lead: int) -> bytes:
        """Return the index of a step's GRIB file, in ECMWF's or NOAA's format."""
        size = self._message_bytes
        if self.model.index_format == "ecmwf":
            keys = {"date": f"{cycle:%Y%m%d}", "time": f"{cycle:%H%M}", "step": str(lead), "class": "od"}
            return "".join(
                json.dumps(keys | {"levtype": "sfc", "param": param, "_offset": n * size, "_length": size})
                + "\n"
                for n, param in enumerate(ECMWF_PARAMS.values())
            ).encode()
        step, day_and_hour = f"{lead} hour fcst" if lead else "anl", f"{cycle:%Y%m%d%H}"
        return "".join(
            f"{record + 1}:{record * size}:d={day_and_hour}:{name}:{level}:{step}:\n"
            for record, (name, level) in enumerate(self.records)
        ).encode()

    def read(self, cycle: datetime, lead: int, first: int, last: int) -> bytes:
        """Return bytes `first` to `last` of a step's file, generating only the messages that they touch."""
        start, skipped = divmod(first, self._message_bytes)
        records = self.records[start : last // self._message_bytes + 1]
        messages = b"".join(self._build_message(name, level, cycle, lead) for name, level in records)
        return messages[skipped : skipped + last - first + 1]

    def _build_message(self, name: str, level: str, cycle: datetime, lead: int) -> bytes:
        """Return the GRIB message of one simulated field."""
        grid = np.zeros(self._shape, np.float32)
        grid[self._grid_indices] = self._simulate_values(name, level, cycle, lead)
        return encode_grib(self.model, name, level, cycle, lead, self._corner, grid)

    def _simulate_values(self, name: str, level: str, cycle: datetime, lead: int) -> Floats | float:
        """Return the simulated height or wind component `name` at `level`, at the simulated grid points."""
        if name == "HGT":
            return compute_standard_height_m(LEVELS_HPA[level]) if level in LEVELS_HPA else self._ground_m
        wind_ms = self._wind_ms(cycle, lead)
        if level in LEVELS_HPA:
            wind_ms = simulate_wind_aloft_ms(wind_ms, LEVELS_HPA[level])
        return wind_ms[:, WIND.index(name)]
