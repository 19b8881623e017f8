"""The landing or take-off that a query or a flight describes, which selects the limits that apply."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import inf
from typing import NamedTuple

from windvane.aviation.limits import find_runway
from windvane.aviation.runways import select_usable_runways
from windvane.briefing.formatting import join_names
from windvane.briefing.query import ForecastQuery, QueryError
from windvane.domain.airports import CONDITIONS, DRY, Aircraft, Limit, Override, Phase, Runway, RunwayLimits

QUERY_LIMIT_NAME = "aircraft"
_NEEDS_TYPE = "A runway condition needs an aircraft type. Choose one too."


class TypeLimits(NamedTuple):
    """An aircraft type's limits for one phase."""

    name: str
    phase: Phase
    by_condition: tuple[tuple[str, RunwayLimits], ...]
    max_wind_kt: float | None
    min_runway_ft: float | None


@dataclass(frozen=True)
class Operation:
    """A landing or take-off, with the query's limits. Without a phase, all the airport's limits apply."""

    limits: tuple[Limit, ...] = ()
    phase: Phase | None = None
    runway: str | None = None
    min_runway_ft: float | None = None
    types: tuple[TypeLimits, ...] = ()
    """The aircraft's type, or every type if it is not known."""
    condition: str | None = None
    """The runway condition of the request."""
    scheduled_condition: str | None = None
    unknown_aircraft: str | None = None
    """The reason why the aircraft's type is not known."""
    unknown: tuple[tuple[str, str], ...] = ()
    """(name, cause) of each requested limit that the settings do not define."""

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """Cached, since each briefing looks up its operation, and hashing a `Limit` is slow."""
        return hash((self.limits, self.phase, self.runway, self.types, self.scheduled_condition))

    def drop_runway(self) -> "Operation":
        """Return this operation on the best runway instead of the requested one."""
        if self.runway is None:
            return self
        limits = tuple(limit.model_copy(update={"runway": None}) for limit in self.limits)
        return replace(self, limits=limits, runway=None)

    def filter_runways(
        self, runways: tuple[Runway, ...], overrides: tuple[Override, ...] = (), phase: Phase = "landing"
    ) -> tuple[Runway, ...]:
        """Return the requested runway end, or else the usable ones. `phase` is used if this has none."""
        if self.runway and (requested := find_runway(self.runway, runways)):
            return (requested,)
        return select_usable_runways(runways, self.phase or phase, self.min_runway_ft, overrides)

    def is_subject_to(
        self, limit: Limit, runways: tuple[Runway, ...], overrides: tuple[Override, ...]
    ) -> bool:
        """Return whether an airport's `limit` is for this phase and for a usable runway."""
        if limit.phase == "ground":
            return not (self.phase or self.runway)
        if self.phase and limit.phase not in (None, self.phase):
            return False
        if limit.runway is None or not (end := find_runway(limit.runway, runways)):
            return True
        if not (self.phase or self.runway):
            phases: tuple[Phase, ...] = (limit.phase,) if limit.phase else ("landing", "takeoff")
            return any(all(item.is_open(end.name, phase) for item in overrides) for phase in phases)
        usable = self.filter_runways(runways, overrides)
        return end in usable or not usable


def resolve_operation(query: ForecastQuery, aircraft_types: Mapping[str, Aircraft]) -> Operation:
    """Build the operation of `query`, or raise `QueryError` for an unknown aircraft type or condition."""
    if not query.aircraft:
        if query.condition not in (None, DRY):
            raise QueryError(condition=_NEEDS_TYPE)
        return _intern_operation(_build_operation(query, query.phase, query.runway, {}))
    name, aircraft = find_aircraft(query.aircraft, aircraft_types)
    phase = query.phase or "landing"
    if cause := _describe_missing_phase(name, aircraft, phase):
        raise QueryError(phase=cause)
    listed = list(aircraft.landing | aircraft.takeoff)
    if listed and query.condition not in (None, *CONDITIONS, *listed):
        message = f"The settings give {name} no limits for {query.condition!r}: it has {join_names(listed)}."
        raise QueryError(condition=message)
    return _intern_operation(_build_operation(query, phase, query.runway, {name: aircraft}))


def resolve_flight_operation(
    query: ForecastQuery,
    aircraft_types: Mapping[str, Aircraft],
    phase: Phase,
    aircraft: str | None,
    condition: str | None = None,
    runway: str | None = None,
    *,
    needs_aircraft: bool = False,
) -> Operation:
    """Build a flight's operation from the cells of its row. A cell that is not understood never raises.

    An unknown `aircraft`, or none if `needs_aircraft`, is held against every type. `query.aircraft` is the
    default for `aircraft`.
    """
    aircraft, condition = aircraft or query.aircraft, (condition or "").strip().lower() or None
    types: Mapping[str, Aircraft] = {}
    unknown_aircraft = cause = None
    if aircraft:
        try:
            name, settings = find_aircraft(aircraft, aircraft_types)
            types, cause = {name: settings}, _describe_missing_phase(name, settings, phase)
        except QueryError as error:
            types, unknown_aircraft = aircraft_types, error.by_parameter["aircraft"]
    elif needs_aircraft:
        types, unknown_aircraft = aircraft_types, "The schedule gives no aircraft type."
    elif (stated := query.condition or condition or DRY) != DRY:
        name, cause = f"{stated} runway", _NEEDS_TYPE
    if unknown_aircraft and types:
        unknown_aircraft += " The flight is held against the limits of every type."
    operation = replace(
        _build_operation(query, phase, runway, types, is_type_known=not unknown_aircraft),
        scheduled_condition=condition,
        unknown_aircraft=unknown_aircraft,
        unknown=((name, cause),) if cause else (),
    )
    return _intern_operation(operation)


@lru_cache(maxsize=10_000)
def _intern_operation(operation: Operation) -> Operation:
    """Return the first instance that equals `operation`, so that a lookup by it compares no fields."""
    return operation


def _build_operation(
    query: ForecastQuery,
    phase: Phase | None,
    runway: str | None,
    aircraft_types: Mapping[str, Aircraft],
    *,
    is_type_known: bool = True,
) -> Operation:
    """Build an operation from the limits in `query` and those of `aircraft_types` for `phase`."""
    speeds = {
        "crosswind_kt": query.max_crosswind_kt,
        "tailwind_kt": query.max_tailwind_kt,
        "max_wind_kt": query.max_wind_kt,
    }
    has_limit = any(speed_kt is not None for speed_kt in speeds.values())
    limits = (Limit(name=QUERY_LIMIT_NAME, runway=runway, **speeds),) if has_limit else ()
    types, type_phase = [], phase or "landing"
    for name, aircraft in aircraft_types.items():
        conditions = tuple(aircraft.get_limits(type_phase).items())
        length_ft = max(query.min_runway_ft or 0, aircraft.min_runway_ft or 0) or query.min_runway_ft
        if conditions or aircraft.max_wind_kt is not None:
            types.append(TypeLimits(name, type_phase, conditions, aircraft.max_wind_kt, length_ft))
    min_runway_ft = types[0].min_runway_ft if types and is_type_known else query.min_runway_ft
    return Operation(limits, phase, runway, min_runway_ft, tuple(types), query.condition)


def find_aircraft(text: str, aircraft_types: Mapping[str, Aircraft]) -> tuple[str, Aircraft]:
    """Return the type whose name or alias is `text`, ignoring case, or raise `QueryError`."""
    for name, aircraft in aircraft_types.items():
        if text.strip().upper() in (name.upper(), *aircraft.aliases):
            return name, aircraft
    choices = join_names(list(aircraft_types)) or "no aircraft types"
    raise QueryError(aircraft=f"{text!r} is not a known type. The settings have {choices}.")


def _describe_missing_phase(name: str, aircraft: Aircraft, phase: Phase) -> str | None:
    """Return a message if `aircraft` has runway limits only for the other phase, else None."""
    is_missing = (aircraft.landing or aircraft.takeoff) and not aircraft.get_limits(phase)
    return f"The settings give {name} no limits for {phase}." if is_missing else None


@lru_cache(maxsize=10_000)
def select_type_limit(aircraft: TypeLimits, condition: str) -> tuple[Limit, str | None]:
    """Return the limit of `aircraft` for `condition`, and a note if it does not list that condition.

    The strictest condition is then used. A component that a condition omits has the dry runway's limit.
    """
    listed, used, note = dict(aircraft.by_condition), condition, None
    if condition not in listed and (listed or condition not in CONDITIONS[:2]):
        note = f"The settings give {aircraft.name} no {aircraft.phase} limits for {condition!r}."
        if listed:
            used = min(listed, key=lambda name: _list_max_components(listed[name]))
            note += f" Its strictest, {used!r}, are used."
    speeds, dry = dict(listed.get(used, RunwayLimits())), listed.get(DRY, RunwayLimits())
    if speeds["crosswind_kt"] is None and speeds["gust_crosswind_kt"] is None:
        speeds |= {"crosswind_kt": dry.crosswind_kt, "gust_crosswind_kt": dry.gust_crosswind_kt}
    if speeds["tailwind_kt"] is None:
        speeds["tailwind_kt"] = dry.tailwind_kt
    source = f"{aircraft.name}, {aircraft.phase}, {used} runway"
    return Limit(name=aircraft.name, source=source, max_wind_kt=aircraft.max_wind_kt, **speeds), note


def _list_max_components(limits: RunwayLimits) -> list[float]:
    """Return the maximum crosswind, gust crosswind and tailwind, in knots."""
    gust_kt = limits.crosswind_kt if limits.gust_crosswind_kt is None else limits.gust_crosswind_kt
    mean_kt = gust_kt if limits.crosswind_kt is None else limits.crosswind_kt
    return [inf if kt is None else kt for kt in (mean_kt, gust_kt, limits.tailwind_kt)]
