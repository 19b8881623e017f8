"""Scores of the mean wind beside raw GFS and persistence, and the significance test for comparisons."""

from collections.abc import Iterable, Mapping
from typing import Literal

import numpy as np
from pydantic import ConfigDict, with_config
from typing_extensions import TypedDict

from windvane.domain.records import DailySums, Floats
from windvane.domain.wind import MS_PER_KT
from windvane.forecast.matching import sum_days
from windvane.verification.daily_sums import BANDS_H

SCORE_SUMS = ("cases", "speed_error_ms", "within_5kt", "directed_cases", "within_20deg")
_SUM_NAMES = [prefix + name for prefix in ("", "gfs_", "persistence_") for name in SCORE_SUMS]
_SUM_NAMES += ["flags_raised", "flags_right"]
CRITICAL_Z = 2.576  # the 1% level, since a response has dozens of verdicts and weather can persist for days
MIN_VERDICT_DAYS = 7  # with fewer, even a gain on every day would not be significant
Verdict = Literal["better", "worse", "no_clear_difference", "too_few_cases"]
with_field_docs = with_config(ConfigDict(use_attribute_docstrings=True))


@with_field_docs
class Scores(TypedDict):
    """A score with no cases is null."""

    cases: int
    speed_mae_kt: float | None
    speed_mae_ms: float | None
    share_within_5kt: float | None
    directed_cases: int
    """The reports of 3 kt or more that give a direction."""
    share_within_20deg: float | None


@with_field_docs
class HorizonScores(TypedDict):
    from_horizon_h: int
    to_horizon_h: int
    windvane: Scores
    gfs: Scores
    """Raw GFS, interpolated linearly."""
    persistence: Scores
    """The newest report at the time of issue, held unchanged. It has no case where there was none in 3 h."""
    flags_raised: int
    share_of_flags_right: float | None
    """How often the direction was within 20° when its chance was given as 0.8 or more."""


def score_horizons(
    days: Iterable[DailySums], spans_h: Iterable[tuple[int, int]] = BANDS_H
) -> list[HorizonScores]:
    """Pool `days`, which may be of several airports, into scores for each (first, last) span of horizons."""
    sums = sum_days({name: day[name] for name in _SUM_NAMES if name in day} for day in days)
    by_horizon, scores = {name: sums[name].tolist() for name in _SUM_NAMES}, list[HorizonScores]()
    for first_h, last_h in spans_h:
        totals = {name: sum(values[first_h - 1 : last_h]) for name, values in by_horizon.items()}
        scores.append(
            HorizonScores(
                from_horizon_h=first_h,
                to_horizon_h=last_h,
                windvane=build_scores(totals, ""),
                gfs=build_scores(totals, "gfs_"),
                persistence=build_scores(totals, "persistence_"),
                flags_raised=int(totals["flags_raised"]),
                share_of_flags_right=compute_mean(totals["flags_right"], totals["flags_raised"]),
            )
        )
    return scores


def build_scores(totals: Mapping[str, float], prefix: str) -> Scores:
    """Return the speed and direction scores from the `totals` whose names start with `prefix`."""
    cases, error_ms, within_5kt, directed, within_20deg = (totals[prefix + name] for name in SCORE_SUMS)
    return {
        "cases": int(cases),
        "speed_mae_kt": compute_mean(error_ms / MS_PER_KT, cases),
        "speed_mae_ms": compute_mean(error_ms, cases),
        "share_within_5kt": compute_mean(within_5kt, cases),
        "directed_cases": int(directed),
        "share_within_20deg": compute_mean(within_20deg, directed),
    }


def compute_mean(total: float, count: float, digits: int = 3) -> float | None:
    """Return `total / count` rounded to `digits`, or None if `count` is 0."""
    return round(total / count, digits) if count else None


def compute_verdict(daily_gains: Floats) -> Verdict:
    """Test whether the gains of consecutive days differ from zero. A day counts once, whatever its hours.

    This is the test of Diebold and Mariano (1995), with the lag-1 autocovariance. The variance is taken about
    zero, as in a sign test, so that a few stormy days cannot decide it.
    """
    if len(daily_gains) < MIN_VERDICT_DAYS:
        return "too_few_cases"
    gain, anomalies = daily_gains.sum(), daily_gains - daily_gains.mean()
    variance = daily_gains @ daily_gains + 2 * max(anomalies[1:] @ anomalies[:-1], 0)
    if abs(gain) <= CRITICAL_Z * np.sqrt(variance):
        return "no_clear_difference"
    return "better" if gain > 0 else "worse"
