"""Parse the weather groups of METARs and TAFs (WMO code table 4678)."""

import re
from functools import lru_cache

from windvane.domain.records import Report, Weather

STORM = Weather.THUNDERSTORM | Weather.SQUALL
_STORM_CODE = re.compile("TS|SQ|FC")  # a quick test before parsing
_CODES = "RE|VC|MI|PR|BC|DR|BL|SH|TS|FZ|DZ|RA|SN|SG|IC|PL|GR|GS|UP|BR|FG|FU|VA|DU|SA|HZ|PY|PO|SQ|FC|SS|DS"
_WEATHER_GROUP = re.compile(rf"(?<![^\s/])[+-]?((?:{_CODES})+)(?![^\s/=])")
_CUMULONIMBUS = re.compile(r"[\d/]CB\b")
_NO_WEATHER = re.compile(r"\b(?:NSW|CAVOK)\b")
_CLOUD = re.compile(r"\b(?:FEW|SCT|BKN|OVC|VV|NSC|SKC|CAVOK)")
_METAR_TIME = re.compile(r"\s\d{6}Z?\b")
# A trend, a remark, or a military colour state, which a forecast follows.
_END_OF_OBSERVATION = re.compile(
    r"\s(?:(?:RMK|TEMPO|BECMG|NOSIG|INTER|FCST|PROB\d\d|FM\d{4,6})\b|BLACK|BLU|WHT|GRN|YLO|AMB|RED)"
)
_FROZEN_CODES = frozenset({"SN", "SG", "PL", "GR", "GS"})
_PRECIPITATION_CODES = _FROZEN_CODES | {"DZ", "RA", "IC", "UP", "SH"}


def parse_weather(text: str) -> Weather:
    """Return the weather in `text`: upper-case groups with no heading, such as `4000 +TSRA BKN010CB`."""
    weather = Weather.CUMULONIMBUS if "CB" in text and _CUMULONIMBUS.search(text) else Weather.NONE
    for group in _WEATHER_GROUP.findall(text):
        weather |= _decode_group(group)
    return weather


def parse_metar_weather(raw: str) -> Weather:
    """Return the weather that a METAR observes, without that of its trend and remarks."""
    text = raw.upper()
    start = time.end() if (time := _METAR_TIME.search(text, 0, 40)) else 0
    end = _END_OF_OBSERVATION.search(text, start)
    return parse_weather(text[start : end.start() if end else None])


def find_storm(report: Report) -> Weather | None:
    """Return the weather of `report`, if it has a thunderstorm or a squall."""
    weather = parse_metar_weather(report.raw) if _STORM_CODE.search(report.raw.upper()) else None
    return weather if weather and weather & STORM else None


def may_have_precipitation(text: str) -> bool:
    """Return False if no group of `text` has precipitation. It is far faster than parsing each report."""
    return any(map(text.upper().__contains__, _PRECIPITATION_CODES))


def update_weather(previous: Weather, text: str) -> Weather:
    """Return the weather after the BECMG group `text`. Weather or cloud that it omits stays `previous`."""
    weather = parse_weather(text)
    if not (_WEATHER_GROUP.search(text) or _NO_WEATHER.search(text)):
        weather |= previous & ~Weather.CUMULONIMBUS
    if not _CLOUD.search(text):
        weather |= previous & Weather.CUMULONIMBUS
    return weather


@lru_cache(maxsize=1024)
def _decode_group(group: str) -> Weather:
    """Decode one weather group, such as `+TSRA`, into `Weather` flags.

    Recent weather (RE) counts only as precipitation, and that in the vicinity never.
    """
    codes = {group[index : index + 2] for index in range(0, len(group), 2)}
    is_current = "RE" not in codes
    precipitation = set() if "VC" in codes else codes & _PRECIPITATION_CODES
    flags = {
        Weather.THUNDERSTORM: is_current and "TS" in codes,
        Weather.SQUALL: is_current and codes & {"SQ", "FC"},
        Weather.SHOWERS: is_current and "SH" in codes,
        Weather.PRECIPITATION: precipitation,
        Weather.SNOW_OR_ICE: precipitation and ("FZ" in codes or codes & _FROZEN_CODES),
    }
    return Weather(sum(flag for flag, is_present in flags.items() if is_present))
