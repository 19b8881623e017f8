"""Selects the limits of an operation in a runway state, and assesses each one that is usable."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any

from windvane.aviation.limits import (
    AppliedLimit,
    UnusableLimitError,
    apply_limit,
    combine_limits,
    find_runway,
    raise_if_unknown_runway,
)
from windvane.briefing.assessment import LimitAssessment, assess_applied
from windvane.briefing.operation import QUERY_LIMIT_NAME, Operation, select_type_limit
from windvane.briefing.runway_state import RunwayState
from windvane.briefing.schemas import ReasonCode
from windvane.briefing.state import AirportState
from windvane.domain.airports import CONDITIONS, Limit, Override, Runway

# Per airport state: far more than the aircraft types and runway conditions of one airline.
_MAX_MEMO_SIZE = 500


@dataclass(frozen=True, slots=True)
class UnusableLimit:
    """A limit whose probability cannot be computed. It must never read as a low probability."""

    limit: Limit
    cause: str

    @property
    def message(self) -> str:
        return f'No chance can be given for the limit "{self.limit.name}": {self.cause.rstrip(".")}.'


Assessments = tuple[LimitAssessment | UnusableLimit, ...]


@dataclass(frozen=True, eq=False)
class LimitSet:
    """The limits of one operation at one airport, in one runway state."""

    assessments: Assessments
    usable: list[LimitAssessment]
    with_secondary: list[LimitAssessment]
    """Those that may rest on a runway that is not in use: public data omits which are."""
    sector_max_kt: tuple[float, float] | None
    """The largest mean and the largest gust that a sector of the airport states, if it has sectors."""
    condition_note: str | None
    """Names the types that do not list the runway condition."""
    messages: dict[ReasonCode, str]
    """The reasons that hold at any time."""
    memo: dict[Any, Any] = field(default_factory=dict, repr=False)

    def has_same_limits(self, other: "LimitSet") -> bool:
        """Return whether a wind gives the same reasons with `other`, which is for the same operation."""
        return self.usable == other.usable and self.with_secondary == other.with_secondary

    def is_above_sectors(self, speed_kt: float, peak_kt: float) -> bool:
        """Return whether the mean or the peak is above the highest that any sector allows."""
        return self.sector_max_kt is not None and is_above_maxima(self.sector_max_kt, speed_kt, peak_kt)

    def covers_direction(self, direction_class: int) -> bool:
        """Return whether any of the limits bounds the wind from `direction_class`."""
        return any(is_direction_covered(item.applied, direction_class) for item in self.usable)


def is_above_maxima(max_kt: tuple[float, float], speed_kt: Any, peak_kt: Any) -> Any:
    """Return whether the mean or the peak is above `find_sector_maxima`, for floats or arrays."""
    return (speed_kt > max_kt[0]) | (peak_kt > max_kt[1])


def is_direction_covered(applied: AppliedLimit, direction_class: Any) -> Any:
    """Return whether `applied` bounds the wind from a class, or from each. A crosswind limit covers all."""
    return applied.limit.crosswind_kt is not None or applied.max_kt.min(axis=(0, 1))[direction_class] < inf


def assess_limits(
    state: AirportState, operation: Operation, runway_state: RunwayState, lasting: tuple[Override, ...] = ()
) -> LimitSet:
    """Assess the airport's limits that apply to `operation`, then its types' limits, then its own.

    An airport's limit for a runway is left out only by `lasting`, the overrides that cover the whole span.
    """
    key = operation, runway_state.condition if operation.types else None, runway_state.overrides, lasting
    limit_set: LimitSet | None = state.memo.get(key)
    if limit_set is None:
        if len(state.memo) > _MAX_MEMO_SIZE:
            state.memo.clear()
        limit_set = state.memo[key] = _build_limit_set(state, operation, runway_state, lasting)
    return limit_set


def _build_limit_set(
    state: AirportState, operation: Operation, runway_state: RunwayState, lasting: tuple[Override, ...]
) -> LimitSet:
    """Apply and assess the limits of the airport, the aircraft types and the query, without the cache."""
    condition, overrides, min_ft = runway_state.condition, runway_state.overrides, operation.min_runway_ft
    airport_limits = state.limits or ()
    applying = [limit for limit in airport_limits if operation.is_subject_to(limit, state.runways, lasting)]
    limits, notes = [(limit, min_ft) for limit in applying], []
    for aircraft in operation.types:
        limit, note = select_type_limit(aircraft, condition)
        limits.append((limit, aircraft.min_runway_ft))
        notes += [note] if note else []
    limits += [(limit, min_ft) for limit in operation.limits]
    applied = [_apply_limit(state, operation, limit, length_ft, overrides) for limit, length_ft in limits]
    assessed = iter(
        usable := assess_applied(state, [item for item in applied if isinstance(item, AppliedLimit)])
    )
    assessments = (
        *(next(assessed) if isinstance(item, AppliedLimit) else item for item in applied),
        *(UnusableLimit(Limit(name=name), cause) for name, cause in operation.unknown),
        *_check_runway(operation, state.runways, overrides, applied),
    )
    messages = dict(_iter_missing_limit_messages(state, operation, assessments))
    if notes and condition not in CONDITIONS[:2]:
        messages["condition_not_listed"] = " ".join(notes)
    phase = operation.phase or "landing"
    are_runways_known = state.airport.runways or any(item.get_ends_in_use(phase) for item in overrides)
    return LimitSet(
        assessments,
        usable,
        [] if are_runways_known else [item for item in usable if len(item.applied.runways) > 1],
        find_sector_maxima([item for item in airport_limits if item.phase != "ground" or item in applying]),
        " ".join(notes) or None,
        messages,
    )


def _iter_missing_limit_messages(
    state: AirportState, operation: Operation, assessments: Assessments
) -> Iterator[tuple[ReasonCode, str]]:
    """Yield (reason code, message) for an unknown aircraft type, unusable limits, or no limits at all."""
    unusable = [limit.message for limit in assessments if isinstance(limit, UnusableLimit)]
    if state.limits is None:
        unusable.insert(0, "The airport's limits at that time are not known.")
    if operation.unknown_aircraft:
        yield "aircraft_unknown", operation.unknown_aircraft
    if unusable:
        yield "limit_unusable", " ".join(unusable)
    elif not assessments:
        yield "no_limits", "No limits are set for this airport, and none were given."


def find_sector_maxima(limits: Sequence[Limit]) -> tuple[float, float] | None:
    """Return the highest mean and gust in knots among the sectors of `limits`, or None without sectors."""
    if not (sectors := [sector for limit in limits for sector in limit.sectors]):
        return None
    return (
        max((sector.mean_kt for sector in sectors if sector.mean_kt is not None), default=inf),
        max((sector.gust_kt for sector in sectors if sector.gust_kt is not None), default=inf),
    )


def _check_runway(
    operation: Operation,
    runways: tuple[Runway, ...],
    overrides: tuple[Override, ...],
    applied: Sequence[AppliedLimit | UnusableLimit],
) -> list[UnusableLimit]:
    """Return an unusable limit if the operation's runway is unknown, too short or closed for its phase."""
    requested, min_ft = operation.runway and find_runway(operation.runway, runways), operation.min_runway_ft
    phase = operation.phase or "landing"
    try:
        for name in (name for item in overrides for name in item.list_runway_names()):
            if not find_runway(name, runways):
                raise UnusableLimitError(f"an override names runway {name}, which is not known here")
        if not any(isinstance(item, UnusableLimit) for item in applied):  # Otherwise that limit reports it.
            raise_if_unknown_runway(operation.runway, runways)
            if overrides and runways and not operation.filter_runways(runways, overrides):
                raise UnusableLimitError(f"no usable runway here is open for {phase}")
            if min_ft and not operation.filter_runways(runways):
                raise UnusableLimitError(f"no runway here is known to be {min_ft:,.0f} ft long")
        if requested and min_ft and (requested.length_ft or min_ft) < min_ft:
            raise UnusableLimitError(f"runway {requested.name} is shorter than {min_ft:,.0f} ft")
        if requested and (
            (operation.phase and requested.use not in ("both", phase))
            or not all(item.is_open(requested.name, phase) for item in overrides)
        ):
            raise UnusableLimitError(f"runway {requested.name} is not open for {phase}")
    except UnusableLimitError as error:
        return [UnusableLimit(Limit(name=f"{QUERY_LIMIT_NAME} runway", runway=operation.runway), str(error))]
    return []


def _apply_limit(
    state: AirportState,
    operation: Operation,
    limit: Limit,
    min_runway_ft: float | None,
    overrides: tuple[Override, ...],
) -> AppliedLimit | UnusableLimit:
    """Resolve `limit` to maximum speeds on the requested runway, or else on each usable runway."""
    phase, runway = operation.phase or "landing", operation.runway
    if runway and limit.needs_runway and not limit.runway and find_runway(runway, state.runways):
        limit = limit.model_copy(update={"runway": runway})
    try:
        return apply_limit(limit, state.runways, state.variation_deg, phase, min_runway_ft, overrides)
    except UnusableLimitError as error:
        return UnusableLimit(limit, str(error))


def assess_any_limit(state: AirportState, limits: LimitSet) -> list[LimitAssessment]:
    """Return assessments whose highest probability is that of being over any of `limits`."""
    possible = tuple(
        limit.applied for limit in limits.usable if any(limit.p_exceeded) or len(limit.p_by_runway) > 1
    )
    combined = combine_limits(possible) if len(possible) > 1 else None
    return limits.usable + assess_applied(state, [combined]) if combined else limits.usable
