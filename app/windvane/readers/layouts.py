"""The supported table layouts: their column headings, units and time zones."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from windvane.domain.wind import METRES_PER_FT, MS_PER_UNIT

Headings = Mapping[str, float | None]
"""A column's normalized headings, preferred first, each with its factor to our unit (None if unstated)."""


@dataclass(frozen=True, slots=True)
class Layout:
    columns: Mapping[str, Headings]
    required: tuple[str, ...]
    """Columns that the header must have; `a|b` means either."""
    similar_pattern: str = "(?!)"
    """Matches normalized headings that resemble a supported one. Such a column is reported if unused."""
    markers: str = ""
    """Space-separated normalized headings, any of which identifies this layout."""
    value_patterns: Mapping[str, str] = field(default_factory=dict)
    """By column, a pattern whose group captures the value within a cell. An empty group means no value."""
    preamble: "Layout | None" = None
    """A small table above the header, whose columns apply to the rows of the same `location`."""
    peak_headings: str = ""
    """Space-separated prefixes of the gust headings that hold every period's peak, coded as a gust or not."""
    headerless: tuple[str, str] | None = None
    """A pattern for a row, and the header that such rows would have."""

    def extend(self, markers: str, columns: Mapping[str, Headings], **changes: Any) -> "Layout":
        """Return a variant that `markers` identify, with the aliases and columns in `columns` added."""
        merged = {name: {**self.columns.get(name, {}), **aliases} for name, aliases in columns.items()}
        return replace(self, markers=markers, columns={**self.columns, **merged}, **changes)


def normalize_heading(heading: str) -> str:
    """Reduce `Speed (kt)`, `speed-kt` and `SpeedKt` to `speedkt`, and IEM's `valid(UTC)` to `valid`."""
    return re.sub(r"\[unit=|(?<=^valid) ?\(.*|[^a-z0-9]", "", heading.strip().lower())


def build_aliases(names: str, units: Mapping[str, float | None] | None = None) -> dict[str, float | None]:
    """Map each combination of the space-separated `names` and the `units` spellings to its factor."""
    return {
        normalize_heading(name) + normalize_heading(spelling): factor
        for name in names.split()
        for spellings, factor in (units or {"": 1}).items()
        for spelling in spellings.split("|")
    }


KT, MS, KMH, MPH = (MS_PER_UNIT[unit] for unit in ("kt", "ms", "kmh", "mph"))
SPEEDS = {"kt|kts|kn|knots": KT, "ms|ms1|mps": MS, "kmh|kph": KMH, "mph": MPH}
DEGREES = {"deg|deg_true|degrees|true|": 1}
HEIGHTS = {"m|m_agl|agl_m": 1, "ft|ft_agl|agl_ft": METRES_PER_FT}
IN_UTC = {"|utc|z|gmt|zulu": 1}
ZONE_COLUMN = build_aliases("time_zone tz zone utc_offset")

_POSITION = {
    "latitude": build_aliases("latitude lat", {"|deg|degrees_north": 1}),
    "longitude": build_aliases("longitude lon", {"|deg|degrees_east": 1}),
}
_TIME_AND_POSITION = _POSITION | {
    "time": build_aliases("valid_time time valid obsTime observation_time timestamp datetime date", IN_UTC),
    "date": build_aliases("date", IN_UTC),
    "year": build_aliases("year ano"),
    "month": build_aliases("month mes"),
    "day": build_aliases("day dia"),
    "minute": build_aliases("minute min minuto"),
    "hour": build_aliases("hour hora", IN_UTC),
}
_DIRECTION = build_aliases("direction wind_direction wind_dir drct wdir dir", DEGREES)
_SPEED = build_aliases("speed wind_speed wspd ws", SPEEDS)
_GUST_WITHOUT_UNIT = build_aliases("gust wind_gust", {"": None})

_REPORTS = Layout(
    {
        **_TIME_AND_POSITION,
        "zone": ZONE_COLUMN,
        "station": build_aliases("icao station icaoId station_id airport icaoind estacion"),
        "metar": build_aliases("metar rawOb raw_text raw report parte"),
        "direction": _DIRECTION,
        "speed": _SPEED,
        "gust": build_aliases("gust wind_gust gust_speed wgst wpgt", SPEEDS) | _GUST_WITHOUT_UNIT,
    },
    required=("time|year",),
    # Not IEM's extra columns (a second unit, the hour's peak), nor NOAA's and Meteostat's flags.
    similar_pattern=r"(?!peakwind|gustdrct|gustmph|.*(code|type|source|id|chill)$).*(wind|gust|speed|spd|sknt|wgst)",
    peak_headings="wpgt gustsknt",
)
_IEM = {"speed": {"sknt": KT, "sped": MPH}, "gust": {"gust": KT, "gustsknt": KT}}
_OGIMET = r"[^,]{4,5},\d{4}(,\d\d?){4},\D.*", "icao,year,month,day,hour,minute,metar"
_METAR_IN_REMARKS = r".*?((?:METAR|SPECI) .*)|.*"
# A column `NAME_flag` rejects the value of `NAME` wherever its pattern captures any text.
_WIND_COLUMNS = {"direction": "wdir", "speed": "wspd", "gust": "wpgt"}
_FLAGS = [f"{column}_flag" for column in _WIND_COLUMNS]
# WND is direction, quality, type, speed, quality. OC1 is gust, quality. Nines are missing values.
# The qualities 3 and 7 mean "erroneous".
_ISD = {name: build_aliases("wnd") for name in ("direction", "direction_flag", "speed_flag")}
_ISD |= {"speed": {"wnd": MS / 10}, "gust": {"oc1": MS / 10}, "gust_flag": {"oc1": 1}, "metar": {"rem": 1}}
_ISD_PATTERNS = {
    "metar": _METAR_IN_REMARKS,
    "direction": r"(?:999|(\d+)),.*",
    "direction_flag": r"\d+,([37]),.*|.*",
    **dict.fromkeys(["speed", "gust"], r"(?:\d+,\w,\w,)?(?:9999|(\d+)),\w"),
    **dict.fromkeys(["speed_flag", "gust_flag"], r".*,([37])|.*"),
}
_GHCNH = {f"{column}_flag": build_aliases(f"wind_{column}_quality_code") for column in _WIND_COLUMNS}
_GHCNH_MARKERS = "windspeedqualitycode windspeedmeasurementcode"
_GHCNH |= {"speed": {"windspeed": MS}, "metar": build_aliases("remarks rem")}
_GHCNH_PATTERNS = {"direction": r"999(?:\.0*)?|(.*)", "metar": _METAR_IN_REMARKS}
# Table 3 of GHCNh's documentation has a letter for each check that failed, and its sources' own codes.
_GHCNH_PATTERNS |= dict.fromkeys(_FLAGS, r"([37](?:\.0*|-.*)?|[A-Za-z]?[LoFUDdWKCTShVwNEpH][A-Za-z,; ]*)|.*")
_METEOSTAT: dict[str, Headings] = {"speed": {"wspd": KMH}, "gust": {"wpgt": KMH}}
_METEOSTAT |= {f"{column}_flag": build_aliases(f"{name}_source") for column, name in _WIND_COLUMNS.items()}
# Meteostat fills its gaps from models.
_METEOSTAT_PATTERNS = dict.fromkeys(_FLAGS, r"(?i:.*(mosmix|forecast|era5|model).*)|.*")
_AVIATION_WEATHER = {"speed": {"wspd": KT}, "gust": {"wgst": KT}}
REPORTS = {
    "ISD": _REPORTS.extend("wnd", _ISD, value_patterns=_ISD_PATTERNS),
    "GHCNh": _REPORTS.extend(_GHCNH_MARKERS, _GHCNH, value_patterns=_GHCNH_PATTERNS),
    "IEM": _REPORTS.extend("sknt sped gustsknt", _IEM),
    "aviationweather.gov": _REPORTS.extend("wgst icaoid obstime rawob winddirdegrees", _AVIATION_WEATHER),
    "Meteostat": _REPORTS.extend(
        "wpgt dwpt rhum coco wspdsource", _METEOSTAT, value_patterns=_METEOSTAT_PATTERNS
    ),
    "Ogimet": _REPORTS.extend("", {}, headerless=_OGIMET),
    "plain": _REPORTS,
}

_MODEL = Layout(
    {
        **_TIME_AND_POSITION,
        "time": build_aliases("valid_time time date", IN_UTC),
        "cycle": build_aliases("cycle gfs_cycle ifs_cycle reference_time init_time", IN_UTC),
        "u10_ms": build_aliases("u10 u", SPEEDS) | {"u10": MS},
        "v10_ms": build_aliases("v10 v", SPEEDS) | {"v10": MS},
        "speed": build_aliases("wind_speed_10m", SPEEDS),
        "direction": build_aliases("wind_direction_10m", DEGREES),
    },
    required=("time|year",),
    similar_pattern=r"(?!.*gust).*(wind|speed)|[uv]10",
)
_LOCATION = {"location": build_aliases("location_id")}
_OPEN_METEO = Layout({**_POSITION, **_LOCATION, "utc_offset_s": {"utcoffsetseconds": 1}}, ("utc_offset_s",))
_NCAR = {f"{c}10_ms": build_aliases(f"{c}-component_of_wind_height_above_ground", SPEEDS) for c in "uv"}
# NCAR's server appends a number to the level type, which differs between files.
_NCAR_METRES = {f"{number}m": 1 for number in ("", *range(10))}
_NCAR["height"] = build_aliases("vertCoord alt altitude height_above_ground", _NCAR_METRES)
MODEL_WINDS = {
    "Open-Meteo": _MODEL.extend("winddirection10m", _LOCATION, preamble=_OPEN_METEO),
    "NCAR": _MODEL.extend("ucomponentofwindheightabovegroundms", _NCAR),
    "plain": _MODEL,
}

ERA5_POINT = Layout(
    {"time": build_aliases("valid_time time"), "u10": {"u10": 1}, "v10": {"v10": 1}, **_POSITION},
    required=("time", "u10", "v10", "latitude", "longitude"),
)

PROFILE = Layout(
    {
        **_TIME_AND_POSITION,
        "level": build_aliases("level pressure pressure_level", {"hpa|mb|mbar": 1, "pa": 0.01}),
        "height": build_aliases("height level altitude", HEIGHTS),
        "u": build_aliases("u u_wind", SPEEDS),
        "v": build_aliases("v v_wind", SPEEDS),
        "speed": _SPEED,
        "direction": _DIRECTION,
    },
    required=("time|year",),
    similar_pattern=r"level|height|altitude|.*(wind|speed)|[uv](fps|bft)?$",
)
