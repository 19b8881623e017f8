"""The `/verification` response, built from an airport's daily sums."""

from collections.abc import Mapping
from datetime import date
from itertools import pairwise
from typing import Literal

import numpy as np

from windvane.aviation.exceedance import MIN_P_HIGH, MIN_P_WATCH
from windvane.aviation.limits import get_limits
from windvane.aviation.wind_coding import TARGET_HIT_RATE
from windvane.domain.airports import Airport, Limit
from windvane.domain.records import DailySums, Floats
from windvane.domain.times import DEFAULT_HOURS, FORECAST_HOURS
from windvane.domain.weather_models import GFS
from windvane.verification import scores
from windvane.verification.daily_sums import BANDS_H, MODEL_PREFIX, PROBABILITY_EDGES, get_limit_prefix
from windvane.verification.risk import RISK_PREFIX, SCORED_HORIZONS_H
from windvane.verification.schemas import (
    BandScores,
    Comparison,
    GustScores,
    LimitScores,
    Reliability,
    RiskScores,
    TafScores,
    Verification,
    WarningScores,
    WeatherModelScores,
)
from windvane.verification.scores import Verdict, compute_mean

_LEVELS: tuple[Literal["high", "watch"], ...] = ("high", "watch")
_VERDICT_PHRASES = {
    "better": "Better than the TAF at",
    "worse": "Worse than the TAF at",
    "no_clear_difference": "No clear difference in",
    "too_few_cases": "Too few cases yet for",
}


class BandSums:
    """One band's sums by name and day. A name that no day has gives zeros."""

    def __init__(self, rows: Mapping[str, int], sums: Floats) -> None:
        self._rows, self._sums = rows, sums  # `sums` is (name, day), with a last row of zeros
        self._totals: list[float] = sums.sum(axis=1).tolist()

    def list_names(self) -> list[str]:
        return list(self._rows)

    def get_daily(self, name: str) -> Floats:
        """Return each day's value of the sum `name`, or zeros if it is absent."""
        values: Floats = self._sums[self._rows.get(name, -1)]
        return values

    def get_total(self, name: str) -> float:
        """Return the sum `name` over all days, or 0 if it is absent."""
        return self._totals[self._rows.get(name, -1)]

    def compare(self, name: str, *, is_count: bool = False, higher_is_better: bool = False) -> Comparison:
        """Compare Windvane's score `name` with the TAF's, as a mean unless `is_count`."""
        cases, windvane, taf = (self.get_total(f"{name}_{suffix}") for suffix in ("pairs", "own", "taf"))
        differences = self.get_daily(f"{name}_own") - self.get_daily(f"{name}_taf")
        differences = differences[self.get_daily(f"{name}_pairs") > 0]
        return {
            "cases": round(cases),
            "days": len(differences),
            "windvane": round(windvane) if is_count and cases else compute_mean(windvane, cases),
            "taf": round(taf) if is_count and cases else compute_mean(taf, cases),
            "verdict": scores.compute_verdict(differences if higher_is_better else -differences),
        }


def build_verification(airport: Airport, days: Mapping[date, DailySums]) -> Verification:
    """Compute the airport's scores from its daily sums: by band, horizon, weather model and limit."""
    scored = {day: days[day] for day in sorted(days) if days[day]["cases"].any()}
    sums, limits, bands = list(scored.values()), get_limits(airport), list[BandScores]()
    winds = scores.score_horizons(sums, (*BANDS_H, *((h, h) for h in range(1, FORECAST_HOURS + 1))))
    band_sums = _split_by_band(sums)
    for wind, band in zip(winds, band_sums, strict=False):
        limit_scores = [_score_limit(band, limit) for limit in limits]
        taf = _score_taf(band, limit_scores)
        bands.append({**wind, "gusts": _score_gusts(band), "taf": taf, "limits": limit_scores})
    return {
        "icao": airport.icao,
        "first_day": min(scored, default=None),
        "last_day": max(scored, default=None),
        "desired_share": TARGET_HIT_RATE,
        "bands": bands,
        "horizons": winds[len(BANDS_H) :],
        "weather_models": _score_weather_models(band_sums),
        "risk_levels": [
            _score_risk(band, limit, horizon_h)
            for limit in limits
            for horizon_h, band in zip(SCORED_HORIZONS_H, band_sums, strict=False)  # one in each band
        ],
    }


def _score_risk(band: BandSums, limit: Limit, horizon_h: int) -> RiskScores:
    """Return how well the risk levels for `limit` matched the reports: false lows, highs and Brier score."""
    prefix = RISK_PREFIX + get_limit_prefix(limit)
    windows, over, false_lows, highs = (
        band.get_total(prefix + name) for name in ("windows", "over", "false_low", "high")
    )
    return {
        "name": limit.name,
        "horizon_h": horizon_h,
        "windows": round(windows),
        "windows_over": round(over),
        "false_lows": round(false_lows),
        "share_false_low": compute_mean(false_lows, over),
        "share_not_low": compute_mean(band.get_total(f"{prefix}not_low"), windows),
        "highs": round(highs),
        "share_of_highs_right": compute_mean(band.get_total(f"{prefix}high_right"), highs),
        "brier_score": compute_mean(band.get_total(f"{prefix}squared_error"), windows, digits=4),
        "share_missed": band.compare(f"{prefix}missed"),
        "share_warned": band.compare(f"{prefix}warned"),
    }


def _score_weather_models(bands: list[BandSums]) -> list[WeatherModelScores]:
    """Return the scores of every model that has any, GFS's first."""
    bands = [band for band, (_, last_h) in zip(bands, BANDS_H, strict=True) if last_h <= DEFAULT_HOURS]
    keys = [key.removeprefix(MODEL_PREFIX) for key in bands[0].list_names() if key.startswith(MODEL_PREFIX)]
    results = list[WeatherModelScores]()
    for name in sorted({key.partition("/")[0] for key in keys}, key=lambda name: (name != GFS.name, name)):
        totals = {
            key: sum(band.get_total(f"{MODEL_PREFIX}{name}/{key}") for band in bands)
            for key in (*scores.SCORE_SUMS, "weight", "weighted_cases")
        }
        weight = compute_mean(totals["weight"], totals["weighted_cases"])
        results.append({"name": name, "weight": weight, **scores.build_scores(totals, "")})
    return results


def _split_by_band(days: list[DailySums]) -> list[BandSums]:
    """Total the per-horizon sums of `days` within each band of `BANDS_H`."""
    rows = {name: row for row, name in enumerate({name for day in days for name in day})}
    horizons_h = np.arange(1, FORECAST_HOURS + 1)
    in_band = np.array([(first <= horizons_h) & (horizons_h <= last) for first, last in BANDS_H], float)
    sums = np.zeros((len(BANDS_H), len(rows) + 1, len(days)))
    for index, day in enumerate(days):
        by_horizon = np.array(list(day.values())).T
        sums[:, [rows[name] for name in day], index] = in_band[:, : len(by_horizon)] @ by_horizon
    return [BandSums(rows, band_sums) for band_sums in sums]


def _score_gusts(band: BandSums) -> GustScores:
    """Return the band's gust hits, misses, false alarms and mean error."""
    reported, hits = round(band.get_total("gusts_reported")), round(band.get_total("gust_hits"))
    return {
        "cases": round(band.get_total("gust_cases")),
        "reported": reported,
        "expected": round(band.get_total("gusts_expected"), 1),
        "hits": hits,
        "misses": reported - hits,
        "false_alarms": round(band.get_total("gusts_coded")) - hits,
        "mae_kt": compute_mean(band.get_total("gust_error_kt"), reported),
    }


def _score_limit(band: BandSums, limit: Limit) -> LimitScores:
    """Return the band's Brier score, reliability table and warning counts for `limit`."""
    prefix, edges = get_limit_prefix(limit), PROBABILITY_EDGES[:-1]
    cases, over, expected = (
        [band.get_total(f"{prefix}{name}_{edge}") for edge in edges] for name in ("cases", "over", "p")
    )

    def score_warnings(level: str, from_p: float) -> WarningScores:
        """Count the hits, misses and false alarms of warnings from the probability `from_p`."""
        first = edges.index(from_p)
        return {
            "hits": round(sum(over[first:])),
            "misses": round(sum(over[:first])),
            "false_alarms": round(sum(cases[first:]) - sum(over[first:])),
            "taf": {
                "misses": band.compare(f"{prefix}{level}_misses", is_count=True),
                "false_alarms": band.compare(f"{prefix}{level}_false_alarms", is_count=True),
            },
        }

    return {
        "name": limit.name,
        "cases": round(sum(cases)),
        "over": round(sum(over)),
        "days_over": int(np.count_nonzero(sum(band.get_daily(f"{prefix}over_{edge}") for edge in edges))),
        "expected": round(sum(expected), 1),
        "brier_score": compute_mean(band.get_total(f"{prefix}squared_error"), sum(cases), digits=4),
        "high": score_warnings("high", MIN_P_HIGH),
        "watch": score_warnings("watch", MIN_P_WATCH),
        "reliability": [
            Reliability(
                from_p=low,
                to_p=high,
                cases=round(n),
                mean_p=compute_mean(p, n),
                share_over=compute_mean(k, n),
            )
            for (low, high), n, k, p in zip(pairwise(PROBABILITY_EDGES), cases, over, expected, strict=True)
        ],
    }


def _score_taf(band: BandSums, limits: list[LimitScores]) -> TafScores:
    """Compare the band's speed, direction and gust scores with the TAF's, and summarize the verdicts."""
    speed, gust = band.compare("speed"), band.compare("gust")
    direction = band.compare("direction", higher_is_better=True)
    return {
        "cases": speed["cases"],
        "summary": _summarize_verdicts({"speed": speed, "direction": direction, "gusts": gust}, limits),
        "speed_mae_kt": speed,
        "share_within_20deg": direction,
        "gust_mae_kt": gust,
    }


def _summarize_verdicts(winds: Mapping[str, Comparison], limits: list[LimitScores]) -> str:
    """Return sentences that group the wind scores and the limits by their verdict against the TAF."""
    if (days := winds["speed"]["days"]) < scores.MIN_VERDICT_DAYS:
        return (
            f"Too few cases yet: a verdict needs {scores.MIN_VERDICT_DAYS} days with a TAF, and has {days}."
        )
    verdicts = {name: comparison["verdict"] for name, comparison in winds.items()}
    for limit in limits:
        verdicts |= _select_limit_verdicts(limit)
    return " ".join(
        f"{phrase} {' and '.join(filter(None, [', '.join(names[:-1]), names[-1]]))}."
        for verdict, phrase in _VERDICT_PHRASES.items()
        if (names := [name for name in verdicts if verdicts[name] == verdict])
    )


def _select_limit_verdicts(limit: LimitScores) -> dict[str, Verdict]:
    """Return the limit's significant verdicts, or else one verdict for the whole limit."""
    name, verdicts = f'"{limit["name"]}"', dict[str, Verdict]()
    for level in _LEVELS:
        verdicts[f"misses of {name} ({level})"] = limit[level]["taf"]["misses"]["verdict"]
        verdicts[f"false alarms of {name} ({level})"] = limit[level]["taf"]["false_alarms"]["verdict"]
    clear = {key: verdicts[key] for key in verdicts if verdicts[key] in ("better", "worse")}
    unclear: Verdict = "too_few_cases" if "too_few_cases" in verdicts.values() else "no_clear_difference"
    return clear or {f"the limit {name}": unclear}
