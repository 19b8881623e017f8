"""Wind limits: the defaults, validation, and the maximum mean and gust for each reportable direction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from windvane.aviation.runways import compute_component_factors, group_runway_ends, select_usable_runways
from windvane.domain.airports import Airport, Limit, Override, Phase, Runway, Sector, parse_runway_end
from windvane.domain.errors import WindvaneError
from windvane.domain.records import DIRECTIONS_DEG, VARIABLE, Floats, Integers
from windvane.domain.wind import round_direction

CLASS_DEG = np.append(DIRECTIONS_DEG, np.nan)
# A variable wind up to this, with no gust, is too light for its tailwind alone to make the risk `high`.
MAX_LIGHT_VARIABLE_KT = 9


class UnusableLimitError(WindvaneError):
    """The limit cannot be evaluated. Never treat this as a low probability."""


@dataclass(frozen=True, slots=True, eq=False)
class Ceilings:
    """The maximum whole knots inside a limit, by direction; infinite where there is no maximum.

    A true direction is a 10° bin that can overlap two magnetic bins, so each class has two rows.
    """

    direction_class: Integers
    """The column of `Distribution.p_direction`."""
    weight: Floats
    """The fraction of the class that the row covers."""
    mean_kt: Floats
    gust_kt: Floats

    @property
    def report_max_kt(self) -> Floats:
        """The (mean and gust, class) ceilings for reports, from the magnetic bin with the larger weight."""
        halves = np.reshape([self.mean_kt, self.gust_kt], (2, 2, -1))
        max_kt: Floats = halves[:, int(self.weight[-1] >= self.weight[0])]
        return max_kt


class ReportedWinds(NamedTuple):
    """The winds of METARs or TAF groups, in the form that limits are compared with."""

    direction_class: Integers
    speeds_kt: Floats
    """(mean and peak, wind), in whole knots."""

    @classmethod
    def from_arrays(cls, speed_kt: Floats, direction_deg_true: Floats, gust_kt: Floats) -> Self:
        """Build from arrays in which NaN marks a variable direction, no gust or a missing speed."""
        return cls(classify_direction(direction_deg_true), np.array([speed_kt, np.fmax(gust_kt, speed_kt)]))


def classify_direction(direction_deg_true: Floats) -> Integers:
    """Return each direction's column in `Distribution.p_direction`. NaN gives `VARIABLE`."""
    classes: Integers = np.fmin(round_direction(direction_deg_true) / 10 - 1, VARIABLE).astype(np.int64)
    return classes


@dataclass(frozen=True, eq=False)
class AppliedLimit:
    """A limit evaluated on each eligible runway. One that needs no runway has a single entry."""

    limit: Limit
    runways: tuple[tuple[Runway, ...], ...]
    """The ends of each runway. The end that suits the wind best is used."""
    ceilings: tuple[Ceilings, ...]
    max_kt: Floats
    """(runway, mean and gust, class), for reports."""

    @cached_property
    def runway_names(self) -> list[str | None]:
        return ["/".join(end.name for end in ends) or self.limit.runway for ends in self.runways]

    def is_exceeded_by_runway(self, winds: ReportedWinds) -> NDArray[np.bool_]:
        """Return whether each wind exceeds the limit, as (runway, wind)."""
        is_over = winds.speeds_kt > self.max_kt.take(winds.direction_class, axis=2)
        over: NDArray[np.bool_] = is_over[:, 0] | is_over[:, 1]
        return over

    def is_exceeded(self, winds: ReportedWinds) -> NDArray[np.bool_]:
        """Return whether each wind exceeds the limit on every runway."""
        over: NDArray[np.bool_] = np.logical_and.reduce(self.is_exceeded_by_runway(winds))
        return over


@lru_cache(maxsize=10_000)
def apply_limit(
    limit: Limit,
    runways: tuple[Runway, ...],
    variation_deg: float,
    phase: Phase = "landing",
    min_runway_ft: float | None = None,
    overrides: tuple[Override, ...] = (),
) -> AppliedLimit:
    """Compute the ceilings of `limit` on each eligible runway, or raise `UnusableLimitError`."""
    _validate_thresholds(limit)
    phase = limit.phase if limit.phase and limit.phase != "ground" else phase
    runway_ends = _select_runways(limit, runways, phase, min_runway_ft, overrides)
    ceilings = tuple(compute_ceilings(limit, ends, variation_deg) for ends in runway_ends)
    max_kt = np.array([entry.report_max_kt for entry in ceilings])
    return AppliedLimit(limit, tuple(runway_ends), ceilings, max_kt)


@lru_cache(maxsize=10_000)
def allow_light_variable_wind(applied: AppliedLimit) -> AppliedLimit:
    """Return `applied` with a tailwind limit that allows a variable wind of `MAX_LIGHT_VARIABLE_KT`."""
    if applied.limit.tailwind_kt is None or applied.limit.tailwind_kt >= MAX_LIGHT_VARIABLE_KT:
        return applied
    # A variable wind's ceilings depend on neither the runway nor the variation.
    limit = applied.limit.model_copy(update={"tailwind_kt": MAX_LIGHT_VARIABLE_KT})
    relaxed = compute_ceilings(limit, applied.runways[0], 0)
    is_variable = relaxed.direction_class == VARIABLE
    ceilings = tuple(
        replace(
            entry,
            mean_kt=np.where(is_variable, relaxed.mean_kt, entry.mean_kt),
            gust_kt=np.where(is_variable, relaxed.gust_kt, entry.gust_kt),
        )
        for entry in applied.ceilings
    )
    return replace(applied, ceilings=ceilings, max_kt=np.array([entry.report_max_kt for entry in ceilings]))


@lru_cache(maxsize=10_000)
def combine_limits(limits: tuple[AppliedLimit, ...]) -> AppliedLimit | None:
    """Return a limit that is exceeded when any of `limits` is, on each runway that all of them allow.

    Return None if they have no such runway, or if one of them is already as strict.
    """
    base = max(limits, key=lambda applied: len(applied.runways))
    with_choice = [applied for applied in limits if len(applied.runways) > 1]
    runways = tuple(ends for ends in base.runways if all(ends in other.runways for other in with_choice))
    ceilings = tuple(
        _combine_ceilings(
            [item.ceilings[item.runways.index(ends) if item in with_choice else 0] for item in limits]
        )
        for ends in runways
    )
    max_kt = np.array([entry.report_max_kt for entry in ceilings])
    if not runways or any(np.array_equal(max_kt, applied.max_kt) for applied in limits):
        return None
    return AppliedLimit(base.limit, runways, ceilings, max_kt)


@lru_cache(maxsize=10_000)
def stack_limits(limits: tuple[AppliedLimit, ...]) -> AppliedLimit:
    """Return the runways of all `limits`, in order, as one applied limit. Its `limit` is the first one's."""
    runways = tuple(ends for applied in limits for ends in applied.runways)
    ceilings = tuple(entry for applied in limits for entry in applied.ceilings)
    return AppliedLimit(limits[0].limit, runways, ceilings, np.concatenate([item.max_kt for item in limits]))


def _combine_ceilings(entries: Sequence[Ceilings]) -> Ceilings:
    """Return the ceilings that are the minimum of `entries`.

    One whose bins are not split has only its first row for each class.
    """
    speeds_kt = (np.reshape([entry.mean_kt, entry.gust_kt], (2, 2, -1)) for entry in entries)
    halves = [kt if entry.weight[-1] else kt[:, [0, 0]] for entry, kt in zip(entries, speeds_kt, strict=True)]
    mean_kt, gust_kt = np.min(halves, axis=0).reshape(2, -1)
    return replace(max(entries, key=lambda entry: entry.weight[-1]), mean_kt=mean_kt, gust_kt=gust_kt)


def compute_ceilings(limit: Limit, ends: Sequence[Runway], variation_deg: float) -> Ceilings:
    """Compute the ceilings on one runway. Bins are split, since rounding twice could shift one by 10°."""
    tens, upper_weight = divmod((-variation_deg if limit.north == "magnetic" else 0) / 10, 1)
    below_deg = round_direction(CLASS_DEG + 10 * tens)
    in_sectors = _compute_sector_ceilings(limit.sectors, np.append(below_deg, below_deg + 10))
    on_runway = np.tile(_compute_runway_ceilings(limit, ends), 2)
    weight = np.repeat([1 - upper_weight, upper_weight], VARIABLE + 1)
    mean_kt, gust_kt = np.minimum(np.minimum(in_sectors, on_runway), _floor_limit(limit.max_wind_kt))
    return Ceilings(np.tile(np.arange(VARIABLE + 1), 2), weight, mean_kt, gust_kt)


def validate_limits(airport: Airport, *, has_runway_source: bool) -> None:
    """Raise `UnusableLimitError` for a configured limit that could never be monitored."""
    names = [limit.name for limit in airport.limits or ()]
    for limit in airport.limits or ():
        try:
            if names.count(limit.name) > 1:
                raise UnusableLimitError("another has the same name")
            _validate_thresholds(limit)
            if airport.runways or not has_runway_source:
                apply_limit(limit, airport.runways, 0)
        except UnusableLimitError as error:
            raise UnusableLimitError(
                f"The limit {limit.name!r} of {airport.icao} in the settings cannot be used: {error}."
            ) from None


def _validate_thresholds(limit: Limit) -> None:
    """Raise `UnusableLimitError` if `limit` has no threshold, or a sector that no report can exceed."""
    if not limit.sectors and not limit.needs_runway and limit.max_wind_kt is None:
        raise UnusableLimitError("it has no sectors, crosswind_kt, tailwind_kt or max_wind_kt")
    for sector in limit.sectors:
        name = f"its sector {sector.from_deg:03.0f}-{sector.to_deg:03.0f}"
        if sector.mean_kt is None and sector.gust_kt is None:
            raise UnusableLimitError(f"{name} has no mean_kt or gust_kt")
        if -sector.from_deg % 10 > compute_sector_width_deg(sector.from_deg, sector.to_deg):
            raise UnusableLimitError(f"{name} holds no multiple of 10°, so no reported wind can lie in it")


def compute_sector_width_deg(from_deg: float, to_deg: float) -> float:
    """Return the clockwise width. 0 to 360 is the full circle."""
    width = to_deg - from_deg
    return width if width >= 0 else width + 360


def _compute_sector_ceilings(sectors: tuple[Sector, ...], direction_deg: Floats) -> Floats:
    """Return the ceilings as (mean and gust, direction). A variable wind (NaN) is in every sector."""
    ceilings = np.full((2, len(direction_deg)), np.inf)
    for sector in sectors:
        width_deg = compute_sector_width_deg(sector.from_deg, sector.to_deg)
        is_outside = (direction_deg - sector.from_deg) % 360 > width_deg
        max_kt = [[_floor_limit(kt)] for kt in (sector.mean_kt, sector.gust_kt)]
        ceilings = np.where(is_outside, ceilings, np.minimum(ceilings, max_kt))
    return ceilings


def _floor_limit(max_kt: float | None) -> float:
    """Round `max_kt` down to whole knots, and return infinity for None."""
    return np.inf if max_kt is None else max_kt // 1


def _compute_runway_ceilings(limit: Limit, ends: Sequence[Runway]) -> Floats:
    """Return the ceilings as (mean and gust, class), on the best of `ends` for each direction."""
    if not limit.needs_runway:
        return np.full((2, VARIABLE + 1), np.inf)
    factors = compute_component_factors(CLASS_DEG, [end.heading_deg_true for end in ends])
    gust_crosswind_kt = limit.crosswind_kt if limit.gust_crosswind_kt is None else limit.gust_crosswind_kt
    by_tailwind = _compute_max_speed(limit.tailwind_kt, -factors.head)
    by_crosswind = [_compute_max_speed(kt, factors.cross) for kt in (limit.crosswind_kt, gust_crosswind_kt)]
    best: Floats = np.minimum(by_crosswind, by_tailwind).max(axis=-1)
    return best


def _compute_max_speed(max_kt: float | None, factor: Floats) -> Floats:
    """Return the highest whole speed whose component, `factor` times it, rounds to at most `max_kt`."""
    threshold_kt = np.full_like(factor, np.inf)
    np.divide(_floor_limit(max_kt) + 0.5, factor, out=threshold_kt, where=factor > 0)
    return np.ceil(threshold_kt) - 1


def find_runway(text: str, runways: Sequence[Runway]) -> Runway | None:
    name = (parse_runway_end(text) or (text,))[0]
    return next((end for end in runways if end.name == name), None)


def raise_if_unknown_runway(text: str | None, runways: Sequence[Runway]) -> None:
    if text is not None and not find_runway(text, runways):
        hint = f". The runways here are {', '.join(end.name for end in runways)}" if runways else ""
        raise UnusableLimitError(f"the heading of runway {text} is not known{hint}")


def _select_runways(
    limit: Limit,
    runways: tuple[Runway, ...],
    phase: Phase,
    min_runway_ft: float | None,
    overrides: tuple[Override, ...],
) -> list[tuple[Runway, ...]]:
    """Return the ends of each runway on which `limit` may be met."""
    if not limit.needs_runway:
        return [()]
    raise_if_unknown_runway(limit.runway, runways)
    if limit.runway is not None and (named := find_runway(limit.runway, runways)):
        return [(named,)]
    if not runways:
        raise UnusableLimitError("no runway's heading is known")
    if not (usable := select_usable_runways(runways, phase, min_runway_ft, overrides)):
        length = f" and at least {min_runway_ft:,.0f} ft long" if min_runway_ft else ""
        raise UnusableLimitError(f"no runway here is open for {phase}{length}")
    return group_runway_ends(usable)


_LANDING_SOURCE = (
    "Second-hand: OPSGROUP quoting the AIP, about 2017 (ops.group/blog/funchal-airport-winds), "
    "and an ATC simulator's profile. Check against the current AIP Portugal."
)
_TAKE_OFF_SOURCE = "Second-hand: an ATC simulator's profile. Check against the current AIP Portugal."


def _build_default_limit(phase: Phase, runway: str, *rows: tuple[int, int, int, int | None]) -> Limit:
    """Build an unverified limit from sectors given as (from_deg, to_deg, mean_kt, gust_kt)."""
    label, source = ("landing", _LANDING_SOURCE) if phase == "landing" else ("take-off", _TAKE_OFF_SOURCE)
    name = f"{label} {runway}"
    sectors = tuple(Sector(**dict(zip(Sector.model_fields, row, strict=True))) for row in rows)
    return Limit(name=name, phase=phase, runway=runway, verified=False, source=source, sectors=sectors)


# Madeira's crosswind alone does not warn: most reports over these limits have 15 kt across or less.
_NORTHERLY = (300, 10, 15, 25), (20, 40, 20, 30)
_NORTHERLY_TAKE_OFF = (300, 10, 20, None), (20, 40, 25, None)
DEFAULT_LIMITS = {
    "LPMA": (
        _build_default_limit("landing", "05", *_NORTHERLY, (120, 190, 20, 30), (200, 230, 25, None)),
        _build_default_limit("landing", "23", *_NORTHERLY, (120, 190, 15, 25), (200, 230, 25, None)),
        _build_default_limit("takeoff", "05", *_NORTHERLY_TAKE_OFF, (120, 190, 25, None)),
        _build_default_limit("takeoff", "23", *_NORTHERLY_TAKE_OFF, (120, 190, 20, None)),
    )
}


def get_limits(airport: Airport) -> tuple[Limit, ...]:
    """Return the configured limits, and the defaults that have other names. An empty list disables all."""
    if airport.limits == ():
        return ()
    configured, defaults = airport.limits or (), DEFAULT_LIMITS.get(airport.icao, ())
    names = {_normalize_name(limit.name) for limit in configured}
    return (*configured, *(limit for limit in defaults if _normalize_name(limit.name) not in names))


def _normalize_name(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))
