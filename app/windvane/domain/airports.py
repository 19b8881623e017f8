"""Airports, runways, limits and aircraft types as the settings describe them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, TypeAdapter, model_validator

from windvane.domain.times import as_utc
from windvane.domain.wind import compute_angle_diff

DRY = "dry"
CONDITIONS = (DRY, "wet", "contaminated")
"""The runway conditions that the weather gives, the strictest last. Operators may name others."""


Degrees = Annotated[float, Field(ge=0, le=360)]
Knots = Annotated[float, Field(ge=0, le=200)]
Feet = Annotated[float, Field(ge=0, le=30_000)]
Phase = Literal["landing", "takeoff"]
LimitPhase = Literal["landing", "takeoff", "ground"]


class _SettingsTable(BaseModel):
    """A table of the settings file. An unknown key is an error: it may be a mistyped limit."""

    model_config = {"frozen": True, "extra": "forbid"}


class Sector(_SettingsTable):
    """The directions clockwise from `from_deg` to `to_deg`, inclusive, and their maximum speeds."""

    from_deg: Degrees
    to_deg: Degrees
    mean_kt: Knots | None = None
    gust_kt: Knots | None = None


class RunwayLimits(_SettingsTable):
    crosswind_kt: Knots | None = None
    gust_crosswind_kt: Knots | None = None
    """If None, `crosswind_kt` applies to gusts too."""
    tailwind_kt: Knots | None = None

    @property
    def needs_runway(self) -> bool:
        return (self.crosswind_kt, self.gust_crosswind_kt, self.tailwind_kt) != (None, None, None)


class Limit(RunwayLimits):
    name: str
    verified: bool = True
    source: str | None = None
    north: Literal["magnetic", "true"] = "magnetic"
    sectors: tuple[Sector, ...] = ()
    max_wind_kt: Knots | None = None
    runway: str | None = None
    phase: LimitPhase | None = None
    """A `ground` limit counts for the airport, and never for a flight."""


def _normalize_conditions(limits_by_condition: dict[str, RunwayLimits]) -> dict[str, RunwayLimits]:
    """Return the limits by lower-case condition, and reject a repeated condition or one without limits."""
    conditions = {condition.strip().lower(): limits for condition, limits in limits_by_condition.items()}
    if len(conditions) < len(limits_by_condition):
        raise ValueError("a runway condition is given twice")
    if empty_conditions := [condition for condition, limits in conditions.items() if not limits.needs_runway]:
        raise ValueError(f"{empty_conditions[0]} has no crosswind_kt, gust_crosswind_kt or tailwind_kt")
    return conditions


Alias = Annotated[str, Field(coerce_numbers_to_str=True), AfterValidator(lambda name: name.strip().upper())]


class Aircraft(_SettingsTable):
    """An `[aircraft.TYPE]` table."""

    aliases: tuple[Alias, ...] = ()
    min_runway_ft: Feet | None = None
    max_wind_kt: Knots | None = None
    landing: Annotated[dict[str, RunwayLimits], AfterValidator(_normalize_conditions)] = {}
    takeoff: Annotated[dict[str, RunwayLimits], AfterValidator(_normalize_conditions)] = {}

    @model_validator(mode="after")
    def _require_limit(self) -> Self:
        """Reject an aircraft type that has no wind limit."""
        if self.max_wind_kt is None and not self.landing and not self.takeoff:
            raise ValueError("it has no wind limit: give max_wind_kt, landing or takeoff")
        return self

    def get_limits(self, phase: Phase) -> dict[str, RunwayLimits]:
        return self.landing if phase == "landing" else self.takeoff


class Runway(NamedTuple):
    """One runway end. Unknown values are None."""

    name: str
    heading_deg_true: float
    length_ft: float | None = None
    is_paved: bool | None = None
    use: Phase | Literal["both"] = "both"


_OTHER_SIDE = str.maketrans("LRNSEW", "RLSNWE")


def parse_runway_end(text: str) -> tuple[str, int | None] | None:
    """Return the canonical name and its number's magnetic heading, or None if `text` is no runway end."""
    if not (name := re.fullmatch(r"(\d\d?)([A-GI-Z]{0,2})|[NSEW]{1,3}", text.strip().upper())):
        return None
    return (f"{int(name[1]):02d}{name[2]}", 10 * int(name[1])) if name[1] else (name[0], None)


def get_opposite_end(name: str) -> str:
    """Return the canonical name of the other end of runway end `name`, such as 25L for 07R."""
    side = name.lstrip("0123456789")
    number = name.removesuffix(side)
    return (number and f"{(int(number) + 17) % 36 + 1:02d}") + side.translate(_OTHER_SIDE)


def build_runways(descriptions: Mapping[str, Any]) -> tuple[Runway, ...]:
    """Build sorted runway ends from a mapping of name to true heading, or to a table of fields."""
    ends = (
        Runway(name, end) if isinstance(end, int | float) else Runway(name, **dict(end))
        for name, end in descriptions.items()
    )
    return tuple(sorted(ends))


def serialize_runways(runways: tuple[Runway, ...]) -> dict[str, dict[str, Any]]:
    """Return `runways` as a `runways` table: each end's fields, by name."""
    return {name: dict(zip(Runway._fields[1:], rest, strict=True)) for name, *rest in runways}


class RunwayDescription(_SettingsTable):
    heading_deg_true: Degrees
    length_ft: Feet | None = None
    use: Phase | Literal["both"] = "both"


_ENDS = TypeAdapter(dict[str, RunwayDescription])


def _validate_runways(value: object) -> object:
    """Parse a `runways` table. Reject swapped ends, which would turn every headwind into a tailwind."""
    if not isinstance(value, dict):
        return value
    tables = {key: end if isinstance(end, dict) else {"heading_deg_true": end} for key, end in value.items()}
    ends = {}
    for text, description in _ENDS.validate_python(tables).items():
        if not (end := parse_runway_end(text)):
            raise ValueError(f"{text!r} is not one runway end, like 05 or 23L")
        (name, numbered_deg), heading = end, description.heading_deg_true
        if numbered_deg is not None and abs(compute_angle_diff(numbered_deg, heading)) > 90:
            raise ValueError(f"runway {name} cannot have a heading of {heading:g}°")
        ends[name] = description
    return build_runways(ends)


def _normalize_ends(texts: tuple[str, ...]) -> tuple[str, ...]:
    """Return the canonical names of runway ends. `07R/25L` gives both."""
    ends = {name: parse_runway_end(name) for text in texts for name in text.split("/")}
    if invalid := [name for name, end in ends.items() if not end]:
        raise ValueError(f"{invalid[0]!r} is not a runway end, like 05 or 23L")
    return tuple(end[0] for end in ends.values() if end)


RunwayEnds = Annotated[tuple[Alias, ...], AfterValidator(_normalize_ends)]
UtcTime = Annotated[datetime, AfterValidator(as_utc)]


class Override(_SettingsTable):
    """An `[[airport.ICAO.overrides]]` table: the state of the runways from `start` until `end`."""

    start: UtcTime | None = None
    end: UtcTime | None = None
    closed_runways: RunwayEnds = ()
    landing_runways: RunwayEnds = ()
    takeoff_runways: RunwayEnds = ()
    condition: (
        Annotated[str, Field(min_length=1), AfterValidator(lambda text: text.strip().lower())] | None
    ) = None

    @model_validator(mode="after")
    def _validate_content(self) -> Self:
        """Reject an override that does not end after its start, or that changes nothing."""
        if self.start and self.end and self.end <= self.start:
            raise ValueError("end must be after start")
        if not (self.condition or self.list_runway_names()):
            raise ValueError(
                "it changes nothing: give closed_runways, landing_runways, takeoff_runways or condition"
            )
        return self

    def covers(self, start: datetime, end: datetime) -> bool:
        """Return whether the override is in force for the whole of `start` to `end`."""
        return (not self.start or self.start <= start) and (not self.end or (start < self.end >= end))

    def overlaps(self, start: datetime, end: datetime) -> bool:
        """Return whether the override is in force at any time from `start` to `end`."""
        return (not self.start or self.start <= end) and (not self.end or start < self.end)

    def list_runway_names(self) -> tuple[str, ...]:
        return self.closed_runways + self.landing_runways + self.takeoff_runways

    def get_ends_in_use(self, phase: Phase) -> tuple[str, ...]:
        return self.landing_runways if phase == "landing" else self.takeoff_runways

    def is_open(self, end_name: str, phase: Phase) -> bool:
        """Return whether an end may be used. Closing one closes its opposite, unless that is in use."""
        if end_name in self.closed_runways:
            return False
        if ends_in_use := self.get_ends_in_use(phase):
            return end_name in ends_in_use
        return get_opposite_end(end_name) not in self.closed_runways


class AirportDescription(_SettingsTable):
    """An `[airport.ICAO]` table."""

    name: str | None = None
    latitude: Annotated[float, Field(ge=-90, le=90)] | None = None
    longitude: Annotated[float, Field(ge=-180, le=360)] | None = None
    elevation_ft: float | None = None
    variation_deg: Annotated[float, Field(ge=-180, le=180)] | None = None
    runways: Annotated[tuple[Runway, ...], BeforeValidator(_validate_runways)] = ()
    limits: tuple[Limit, ...] | None = None
    overrides: tuple[Override, ...] = ()


@dataclass(frozen=True, slots=True)
class Airport:
    icao: str
    name: str
    latitude: float
    longitude: float
    elevation_ft: float | None = None
    variation_deg: float | None = None
    """East is positive. If None, the World Magnetic Model is used."""
    runways: tuple[Runway, ...] = ()
    """The complete list from the settings. If empty, the public runway file is used."""
    limits: tuple[Limit, ...] | None = None
    """From the settings. `aviation.limits.get_limits` adds the defaults."""
    overrides: tuple[Override, ...] = ()
