"""Runways: true and magnetic headings, which are usable, and the wind components on them.

METARs and forecasts use true north. Towers, runway numbers and most airports' limits use magnetic north.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, lru_cache
from threading import Lock

import numpy as np
from numpy.typing import ArrayLike
from pygeomag import GeoMag

from windvane.domain.airports import Airport, Override, Phase, Runway, get_opposite_end, parse_runway_end
from windvane.domain.records import Floats
from windvane.domain.wind import compute_angle_diff, round_direction

HEADING_AGREEMENT_DEG = 5
# A runway's number is rounded to 10° and rarely repainted. These cover 97% of true headings, and nearly all.
TYPICAL_NUMBER_ERROR_DEG, MAX_NUMBER_ERROR_DEG = 10, 20
# Without `min_runway_ft`, a runway is usable if it has this length, or this fraction of the longest.
SUFFICIENT_LENGTH_FT, MIN_FRACTION_OF_LONGEST = 6000, 0.75
PARALLEL_TOLERANCE_DEG = 15


_MAGNETIC_MODEL = GeoMag()
_MAGNETIC_MODEL_LOCK = Lock()  # `calculate` mutates the model's arrays


def get_variation(airport: Airport, time: datetime) -> float:
    """Return the variation in degrees east: the configured one, else the World Magnetic Model's."""
    if airport.variation_deg is not None:
        return airport.variation_deg
    return _compute_variation(airport.latitude, airport.longitude, time.year)


def to_magnetic(direction_deg_true: ArrayLike, variation_deg: float) -> Floats:
    """Convert to a magnetic direction rounded to 10°, as a tower reports it."""
    return round_direction(compute_angle_diff(variation_deg, direction_deg_true))


@cache
def _compute_variation(latitude: float, longitude: float, year: int) -> float:
    """Evaluate the model at mid-year, clamped to its five-year span: the field drifts about 0.1° a year."""
    with _MAGNETIC_MODEL_LOCK:
        first, last = _MAGNETIC_MODEL.life_span
        model_year = min(max(year + 0.5, first), last)
        return round(float(_MAGNETIC_MODEL.calculate(latitude, longitude, 0, model_year).d), 1)


def estimate_true_heading(
    name: str, measured_deg: float, listed_deg: float, variation_deg: float
) -> float | None:
    """Return the true heading of runway end `name`, or None if no source is credible.

    Each of three sources can be wrong or NaN: the bearing between the thresholds (`measured_deg`), the
    published heading (`listed_deg`), and the runway's number plus the variation.
    """
    _, number_deg = parse_runway_end(name) or (name, None)
    if number_deg is None:
        return next(filter(math.isfinite, (measured_deg, listed_deg)), None)
    # Near the magnetic poles, runways are numbered from true north and marked T.
    variation_deg = 0 if name.endswith("T") else variation_deg

    def compute_error(heading_deg: float) -> float:
        return _compute_gap_deg(heading_deg, number_deg + variation_deg)

    if compute_error(measured_deg) > 180 - MAX_NUMBER_ERROR_DEG:  # the two ends were swapped
        measured_deg += 180
    if compute_error(listed_deg) > 180 - MAX_NUMBER_ERROR_DEG:
        listed_deg += 180
    converted_deg = listed_deg + variation_deg  # in case the listed heading is magnetic
    gap_deg = min(_compute_gap_deg(measured_deg, listed_deg), _compute_gap_deg(measured_deg, converted_deg))
    if gap_deg <= HEADING_AGREEMENT_DEG or compute_error(measured_deg) <= TYPICAL_NUMBER_ERROR_DEG:
        return measured_deg
    if compute_error(listed_deg) > TYPICAL_NUMBER_ERROR_DEG >= compute_error(converted_deg):
        listed_deg = converted_deg
    credible = [deg for deg in (measured_deg, listed_deg) if compute_error(deg) <= MAX_NUMBER_ERROR_DEG]
    return min(credible, key=compute_error, default=None)


@dataclass(frozen=True, slots=True)
class ComponentFactors:
    """The components of a unit wind, each as (wind, runway end)."""

    head: Floats
    """Negative for a tailwind."""
    cross: Floats
    """Never negative."""
    side: Floats
    """1 from the right, -1 from the left, and 0 when along the runway or not known."""


def compute_component_factors(direction_deg_true: ArrayLike, heading_deg_true: ArrayLike) -> ComponentFactors:
    """Return the headwind, crosswind and side of a unit wind from each direction on each heading.

    NaN (variable) is the worst case: full crosswind and tailwind.
    """
    angle = np.radians(np.subtract.outer(direction_deg_true, heading_deg_true))
    is_variable = np.isnan(angle)
    from_right = np.sin(angle).round(12)
    return ComponentFactors(
        head=np.where(is_variable, -1, np.cos(angle).round(12)),
        cross=np.where(is_variable, 1, np.abs(from_right)),
        side=np.where(is_variable, 0, np.sign(from_right)),
    )


@lru_cache(maxsize=10_000)
def select_usable_runways(
    runways: tuple[Runway, ...],
    phase: Phase = "landing",
    min_runway_ft: float | None = None,
    overrides: tuple[Override, ...] = (),
) -> tuple[Runway, ...]:
    """Return the ends open for `phase`, without short ones, and without unpaved ones if any is paved.

    The ends that `overrides` put in use need only have `min_runway_ft`. A closure makes no strip usable.
    """
    ends = [end for end in runways if end.use in ("both", phase)]
    ends = [end for end in ends if end.is_paved] or ends
    if any(item.get_ends_in_use(phase) for item in overrides):
        ends, min_runway_ft = list(runways), min_runway_ft or 0
    elif min_runway_ft is None:
        longest_ft = max((end.length_ft or 0 for end in ends), default=0)
        min_runway_ft = min(SUFFICIENT_LENGTH_FT, MIN_FRACTION_OF_LONGEST * longest_ft)
    ends = [end for end in ends if all(item.is_open(end.name, phase) for item in overrides)]
    return tuple(end for end in ends if end.length_ft is None or end.length_ft >= min_runway_ft)


def group_runway_ends(ends: Sequence[Runway]) -> list[tuple[Runway, ...]]:
    """Pair opposite ends, as in 07R/25L. An end whose opposite is not listed forms its own group."""
    unpaired, runways = list(ends), list[tuple[Runway, ...]]()
    while unpaired:
        end = unpaired.pop(0)
        side = get_opposite_end(end.name).lstrip("0123456789")
        gaps_deg = {
            other: _compute_gap_deg(other.heading_deg_true, end.heading_deg_true + 180)
            for other in unpaired
            if other.name.lstrip("0123456789") == side
        }
        opposite = min(gaps_deg, key=gaps_deg.__getitem__, default=None)
        if opposite and gaps_deg[opposite] <= PARALLEL_TOLERANCE_DEG:
            unpaired.remove(opposite)
            runways.append((end, opposite))
        else:
            runways.append((end,))
    return runways


@lru_cache(maxsize=10_000)
def find_main_directions(runways: tuple[tuple[Runway, ...], ...]) -> list[list[int]]:
    """Return the indices into `runways` of the direction with the most parallels, and then the longest.

    If directions tie, each is returned, since any of them may be the one in use.
    """
    ends = [ends[0] for ends in runways]
    ranks = {}
    for end in ends:
        parallels = tuple(index for index, other in enumerate(ends) if are_parallel(end, other))
        ranks[parallels] = len(parallels), max(ends[index].length_ft or 0 for index in parallels)
    return [list(parallels) for parallels, rank in ranks.items() if rank == max(ranks.values())]


def are_parallel(first: Runway, second: Runway) -> bool:
    return _compute_gap_deg(first.heading_deg_true, second.heading_deg_true, 180) <= PARALLEL_TOLERANCE_DEG


def _compute_gap_deg(first_deg: float, second_deg: float, period_deg: float = 360) -> float:
    """Return the absolute difference between two angles, modulo `period_deg`."""
    return abs((first_deg - second_deg + period_deg / 2) % period_deg - period_deg / 2)
