"""Validates the entries of the feed, its bulk file and the archive, and converts them to reports."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    Field,
    OnErrorOmit,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from windvane.aviation.metar import MISSING_WIND, Metar, Wind, normalize_wind, parse_metar, sanitize_text
from windvane.domain.airport_directory import can_be_same_airport
from windvane.domain.records import Report
from windvane.domain.times import HOUR, as_utc
from windvane.domain.wind import MS_PER_KT
from windvane.sources.http import BadResponseError

logger = logging.getLogger(__name__)

# A source may file a report under the nearest hour. Further from that, the text is an old one sent again.
MAX_TIME_DIFFERENCE = HOUR
# Among an airport's own reports, fewer than this under another code are strays and not a change of code.
MIN_REPORTS_OF_NEW_CODE = 3


def _validate_or_none(value: object, validate: ValidatorFunctionWrapHandler) -> Any:
    """Return the validated `value`, or None if it is invalid."""
    try:
        return validate(value)
    except ValidationError:
        return None


def _validate_time(time: datetime) -> datetime:
    """Return `time` in UTC, or raise `ValueError` if its year is implausible."""
    if not 1900 < time.year < 3000:
        raise ValueError(f"year {time.year} is out of range")
    return as_utc(time)


Time = Annotated[datetime, AfterValidator(_validate_time)]
Text = Annotated[str, BeforeValidator(lambda text: sanitize_text(text) if isinstance(text, str) else "")]
NONE_IF_INVALID = WrapValidator(_validate_or_none)
Knots = Annotated[Annotated[float, Field(ge=0, le=250)] | None, NONE_IF_INVALID]
Direction = Annotated[Annotated[float, Field(ge=0, le=360)] | Literal["VRB"] | None, NONE_IF_INVALID]


def _make_aliased_field(*names: str, **options: Any) -> Any:
    """Return a pydantic field that is read from any of the keys `names`."""
    return Field(validation_alias=AliasChoices(*names), **options)


class DecodedWind(BaseModel):
    """A source's decoded wind. Each field has its alias in the feed, the bulk file and the archive."""

    direction_deg: Direction = _make_aliased_field("wdir", "wind_dir_degrees", "drct", default=None)
    speed_kt: Knots = _make_aliased_field("wspd", "wind_speed_kt", "sknt", default=None)
    gust_kt: Knots = _make_aliased_field("wgst", "wind_gust_kt", "gust", default=None)

    def to_wind(self) -> Wind:
        """Convert to m/s. These sources write north as 360, and a variable wind as VRB or 0."""
        if self.speed_kt is None:
            return MISSING_WIND
        direction_deg = None if self.direction_deg == "VRB" else self.direction_deg or None
        gust_ms = self.gust_kt and self.gust_kt * MS_PER_KT
        return normalize_wind(self.speed_kt * MS_PER_KT, direction_deg, gust_ms)


class _Entry(DecodedWind):
    icao: str = _make_aliased_field("icaoId", "station_id", "station")
    time: Time = _make_aliased_field("obsTime", "observation_time", "valid")
    text: Text = _make_aliased_field("rawOb", "raw_text", "metar", default="")


_ENTRIES = TypeAdapter(list[OnErrorOmit[_Entry]])


def parse_report_entries(records: Sequence[object], icaos: Collection[str], source: str) -> list[Report]:
    """Return the valid reports of `icaos`, oldest first. Reports of the same time keep their order."""
    parsed = [(entry, parse_metar(entry.text)) for entry in _ENTRIES.validate_python(records)]
    parsed = [(entry, metar) for entry, metar in parsed if metar or entry.speed_kt is not None]
    if records and not parsed:
        raise BadResponseError(f"{source} has no entry that can be read as a report.")
    requested = set(icaos)
    code_counts = Counter((entry.icao, metar.icao) for entry, metar in parsed if metar)
    reports, dropped_count = [], len(records) - len(parsed)
    for entry, metar in parsed:
        if entry.icao not in requested or (metar and _is_nil(entry, metar)):
            continue
        time = _get_observation_time(entry, metar) if metar else entry.time
        if not time or (metar and not _is_same_station(entry.icao, metar.icao, code_counts)):
            dropped_count += 1
            continue
        wind = metar.reconcile_wind(entry.to_wind()) if metar else entry.to_wind()
        reports.append(Report(entry.icao, time, *wind, entry.text, bool(metar and metar.corrected)))
    if dropped_count:
        message = "%s: %d of %d entries are dropped: malformed, or with the text of another time or station"
        logger.warning(message, source, dropped_count, len(records))
    return sorted(reports, key=lambda report: report.time)


def _is_nil(entry: _Entry, metar: Metar) -> bool:
    """Return whether the entry only states that there is no report, which must not hide the previous one."""
    return metar.wind.speed_ms is None and "NIL" in entry.text.replace("=", " ").split()[:6]


def _get_observation_time(entry: _Entry, metar: Metar) -> datetime | None:
    """Return the time in the report's text, or None if it is too far from the entry's."""
    time = metar.resolve_time(entry.time + MAX_TIME_DIFFERENCE)
    return time if time and entry.time - time <= MAX_TIME_DIFFERENCE else None


def _is_same_station(filed_under: str, text_icao: str, code_counts: Counter[tuple[str, str]]) -> bool:
    """Return whether a text with `text_icao` belongs to the airport that it is filed under.

    An airport's whole history is filed under one code, but each text has the code of its day.
    """
    if text_icao == filed_under:
        return True
    is_stray = (
        code_counts[filed_under, filed_under]
        and code_counts[filed_under, text_icao] < MIN_REPORTS_OF_NEW_CODE
    )
    return not is_stray and can_be_same_airport(filed_under, text_icao)
