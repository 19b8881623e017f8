"""The daily sums of verification, from which any set of days can be pooled into scores.

The names are a stored format, so a name never changes its meaning. A day may lack any of them.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from hashlib import blake2s
from itertools import accumulate, pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic_core import to_json

from windvane.aviation.exceedance import MIN_P_HIGH, MIN_P_WATCH, Exceedance
from windvane.aviation.limits import AppliedLimit, ReportedWinds
from windvane.aviation.taf import GroupInForce, is_prevailing, iter_groups_in_force, resolve_tafs_in_force
from windvane.aviation.wind_coding import TARGET_HIT_RATE, TOLERANCE_KT, QuotedWinds, has_direction, is_hit
from windvane.domain.airports import Limit
from windvane.domain.records import MEDIAN, DailySums, Floats, Forecast, ReportSeries, Taf
from windvane.domain.times import DEFAULT_HOURS, FORECAST_HOURS, from_epoch_h
from windvane.domain.wind import compute_direction, compute_speed, to_whole_knots
from windvane.features.timeline import Flags
from windvane.forecast.matching import Cases

Terms = Mapping[str, ArrayLike]
BANDS_H = ((1, 3), (4, 6), (7, DEFAULT_HOURS), (DEFAULT_HOURS + 1, FORECAST_HOURS))
MODEL_PREFIX = "model-"  # and then a weather model's name and a slash
PROBABILITY_EDGES = (0, 0.02, MIN_P_WATCH, 0.3, MIN_P_HIGH, 0.7, 0.9, 1)


class ReceivedTaf(NamedTuple):
    taf: Taf
    known_epoch_s: int  # the later of its issue and its receipt


class TafCases(NamedTuple):
    """The TAF for each case, as far as it was known when the case's forecast was issued."""

    has_taf: Flags
    speeds_kt: Floats
    """(mean and peak, case) of the prevailing wind, which changes in the middle of a BECMG period."""
    direction_deg: Floats  # NaN for VRB and calm; without a TAF, the speeds are NaN too
    group_winds: ReportedWinds
    group_prevails: Flags
    is_in_force: Flags  # (case, group)

    @classmethod
    def from_cases(cls, cases: Cases, tafs: Sequence[ReceivedTaf]) -> Self:
        """Find the TAF groups and the prevailing wind for each case, from the TAFs known at its issue."""
        tafs = sorted(tafs, key=lambda item: item.known_epoch_s)
        known_counts = np.searchsorted([item.known_epoch_s for item in tafs], cases.issued_epoch_s, "right")
        valid_s = cases.valid_epoch_h[:, None] * 3600
        rows: list[tuple[float | None, ...]] = [(None,) * 8]  # for the cases that no group covers
        for count in np.unique(known_counts).tolist():
            first = from_epoch_h(cases.valid_epoch_h[known_counts == count].min())
            known = [item.taf for item in tafs[:count] if item.taf.valid_to > first or item.taf.is_cancelled]
            groups = iter_groups_in_force([item for item in resolve_tafs_in_force(known) if item.end > first])
            # It would be unfair to score a TAF without a part that could not be parsed.
            readable = (
                item for item in groups if item.group.speed_ms is not None and not item.taf.unreadable
            )
            rows += [(count, *_to_row(item)) for item in readable]
        counts, start_s, end_s, change_s, prevails, speed_ms, deg, gust_ms = np.array(rows, float).T
        is_in_force = (known_counts[:, None] == counts) & (start_s <= valid_s) & (valid_s < end_s)
        # The newest prevailing wind whose change is complete, or else any that is in force.
        rank = (is_in_force & (prevails == 1)) * np.where(change_s <= valid_s, np.arange(len(rows)) + 1, 1)
        best = rank.argmax(axis=1)
        winds = ReportedWinds.from_arrays(to_whole_knots(speed_ms), deg, to_whole_knots(gust_ms))
        return cls(best > 0, winds.speeds_kt[:, best], deg[best], winds, prevails == 1, is_in_force)


def _to_row(item: GroupInForce) -> tuple[float | None, ...]:
    """Return the start, the end, the middle of the change, whether it prevails, and the wind of a group."""
    group = item.group
    change_s = (group.start.timestamp() + (group.becoming_until or group.start).timestamp()) / 2
    times_s = item.start.timestamp(), item.end.timestamp(), change_s
    return *times_s, is_prevailing(group), group.speed_ms, group.direction_deg_true, group.gust_ms


def compute_verification_sums(
    cases: Cases, limits: Sequence[AppliedLimit] = (), tafs: Sequence[ReceivedTaf] = ()
) -> DailySums:
    """Return a day's sums: of the mean wind by horizon, and of gusts, the TAF and `limits` by band."""
    forecast, truth = cases.distribution, cases.truth
    quoted, taf = QuotedWinds.from_distribution(forecast), TafCases.from_cases(cases, tafs)
    errors = compute_wind_errors("", forecast.speed_ms[:, MEDIAN], forecast.direction_deg_true, truth)
    for prefix, speed_ms, direction_deg in (
        ("gfs_", compute_speed(cases.gfs_uv_ms), compute_direction(cases.gfs_uv_ms)),
        ("persistence_", cases.persistence_speed_ms, cases.persistence_direction_deg_true),
    ):
        errors |= compute_wind_errors(prefix, speed_ms, direction_deg, truth)
    is_confident = quoted.has_direction & (forecast.p_direction_within_20deg >= TARGET_HIT_RATE)
    errors["flags_raised"] = is_confident * errors["directed_cases"]
    errors["flags_right"] = is_confident * errors["within_20deg"]
    speed_kt, gust_kt = to_whole_knots(truth.speed_ms), to_whole_knots(truth.gust_ms)
    reported = ReportedWinds.from_arrays(speed_kt, truth.direction_deg_true, gust_kt)
    terms, exceedance = _compute_quoted_terms(cases, quoted, reported, taf), Exceedance(forecast)
    for applied in limits:
        p_over = exceedance.compute_by_runway(applied).min(axis=0).round(3)
        limit_terms = _compute_limit_terms(applied, p_over, reported, taf)
        terms |= {get_limit_prefix(applied.limit) + name: values for name, values in limit_terms.items()}
    return cases.sum_by_horizon(errors) | _sum_by_band(cases, terms)


def compute_model_sums(cases: Cases, forecasts: Sequence[Forecast]) -> DailySums:
    """Return each weather model's own errors and its weight, by band. `cases` are hours of `forecasts`."""
    lengths = [len(forecast.valid_epoch_h) for forecast in forecasts]
    issued_s = np.repeat([int(forecast.issued_at.timestamp()) for forecast in forecasts], lengths)
    valid_h = np.concatenate([forecast.valid_epoch_h for forecast in forecasts])
    # An issue time and a valid hour fit into one sorted key.
    rows = ((issued_s << 24) + valid_h).searchsorted((cases.issued_epoch_s << 24) + cases.valid_epoch_h)
    tables: dict[str, Floats] = defaultdict(lambda: np.full((len(valid_h), 3), np.nan))
    for forecast, (start, end) in zip(forecasts, pairwise(accumulate(lengths, initial=0)), strict=True):
        for name, model in forecast.weather_models.items():
            tables[name][start:end, :2], tables[name][start:end, 2] = model.uv_ms, model.weight
    terms: dict[str, ArrayLike] = {}
    for name, table in tables.items():
        prefix, uv_ms, weights = f"{MODEL_PREFIX}{name}/", table[rows, :2], table[rows, 2]
        terms |= compute_wind_errors(prefix, compute_speed(uv_ms), compute_direction(uv_ms), cases.truth)
        terms |= {f"{prefix}weight": np.nan_to_num(weights), f"{prefix}weighted_cases": np.isfinite(weights)}
    return _sum_by_band(cases, terms)


def compute_wind_errors(
    prefix: str, speed_ms: Floats, direction_deg: Floats, truth: ReportSeries
) -> dict[str, Floats]:
    """Return each case's speed and direction error terms, with `prefix` before their names."""
    error_ms = np.abs(speed_ms - truth.speed_ms)
    is_directed = has_direction(truth.speed_ms, truth.direction_deg_true) & np.isfinite(direction_deg)
    terms = {
        "cases": np.isfinite(error_ms),
        "speed_error_ms": np.nan_to_num(error_ms),
        "within_5kt": np.abs(to_whole_knots(speed_ms) - to_whole_knots(truth.speed_ms)) <= TOLERANCE_KT,
        "directed_cases": is_directed,
        "within_20deg": is_directed & is_hit(direction_deg, truth.direction_deg_true),
    }
    return {prefix + name: values for name, values in terms.items()}


# From each field of `Limit` and `Sector` to the name that is hashed into stored keys, in the hashed order.
_HASHED_KEYS = {
    name: name
    for name in "crosswind_kt gust_crosswind_kt tailwind_kt north sectors max_wind_kt runway phase "  # noqa: SIM905
    "from_deg to_deg mean_kt gust_kt".split()
}


@lru_cache(maxsize=10_000)
def get_limit_prefix(limit: Limit) -> str:
    """Return the prefix of a limit's sums: a hash of its thresholds, so renaming it keeps its scores."""
    values = limit.model_dump(mode="json", exclude={"name", "verified", "source"}, exclude_defaults=True)
    if "sectors" in values:
        values["sectors"] = [_to_hashed_keys(sector) for sector in values["sectors"]]
    return f"limit-{blake2s(to_json(_to_hashed_keys(values)), digest_size=5).hexdigest()}/"


def _to_hashed_keys(values: Mapping[str, object]) -> dict[str, object]:
    """Return a limit's `values` under the stable names, and in the order, that its hash uses."""
    return {_HASHED_KEYS[name]: values[name] for name in sorted(values, key=list(_HASHED_KEYS).index)}


def merge_recomputed_sums(old: DailySums, new: DailySums) -> DailySums:
    """Return the sums to store for a day that has been recomputed.

    Some of its forecasts may have expired, or a limit may be temporarily out of force.
    """
    if new["cases"].sum() < old["cases"].sum():
        return old
    prefixes = {name.rpartition("/")[0] for name in new}
    return {name: sums for name, sums in old.items() if name.rpartition("/")[0] not in prefixes} | new


def _compute_quoted_terms(
    cases: Cases, quoted: QuotedWinds, reported: ReportedWinds, taf: TafCases
) -> dict[str, ArrayLike]:
    """Return the terms of the quoted gust, and of the quoted wind paired with the TAF's."""
    (mean_kt, peak_kt), (taf_kt, taf_peak_kt) = reported.speeds_kt, taf.speeds_kt
    true_deg, has_gust = cases.truth.direction_deg_true, peak_kt > mean_kt
    # A forecast of VRB has no direction, so it is neither a hit nor a miss.
    is_directed = quoted.has_direction & np.isfinite(taf.direction_deg)
    is_directed &= has_direction(cases.truth.speed_ms, true_deg)
    hits = is_hit(quoted.direction_deg_true, true_deg), is_hit(taf.direction_deg, true_deg)
    # Scoring only the hours with a reported gust would reward a forecaster that always codes one.
    is_gusty, gust_error_kt = (
        has_gust | quoted.is_gusty | (taf_peak_kt > taf_kt),
        abs(quoted.gust_kt - peak_kt),
    )
    return {
        "gust_cases": np.ones(len(peak_kt)),
        "gusts_reported": has_gust,
        "gusts_expected": cases.distribution.p_gust,
        "gusts_coded": quoted.is_gusty,
        "gust_hits": quoted.is_gusty & has_gust,
        "gust_error_kt": has_gust * gust_error_kt,
        **build_pair("speed", taf.has_taf, abs(quoted.speed_kt - mean_kt), abs(taf_kt - mean_kt)),
        **build_pair("gust", taf.has_taf & is_gusty, gust_error_kt, abs(taf_peak_kt - peak_kt)),
        **build_pair("direction", is_directed, *hits),
    }


def _compute_limit_terms(
    limit: AppliedLimit, p_over: Floats, reported: ReportedWinds, taf: TafCases
) -> Terms:
    """Return the terms of the Brier score, the reliability table, and the warnings paired with the TAF's."""
    is_over, is_group_over = limit.is_exceeded(reported), limit.is_exceeded(taf.group_winds)
    terms: dict[str, ArrayLike] = {"squared_error": (p_over - is_over) ** 2}
    bins = np.searchsorted(PROBABILITY_EDGES[1:-1], p_over, side="right")
    for index, edge in enumerate(PROBABILITY_EDGES[:-1]):
        inside = bins == index
        terms |= {f"cases_{edge}": inside, f"over_{edge}": inside & is_over, f"p_{edge}": inside * p_over}
    # As in a briefing, both winds of a BECMG period count as prevailing.
    for level, min_p, groups in (("high", MIN_P_HIGH, taf.group_prevails), ("watch", MIN_P_WATCH, True)):
        warns, taf_warns = p_over >= min_p, taf.is_in_force[:, is_group_over & groups].any(axis=1)
        terms |= build_pair(f"{level}_misses", taf.has_taf & is_over, ~warns, ~taf_warns)
        has_warning = taf.has_taf & (warns | taf_warns)
        terms |= build_pair(f"{level}_false_alarms", has_warning, warns & ~is_over, taf_warns & ~is_over)
    return terms


def build_pair(name: str, mask: Flags, windvane: ArrayLike, taf: ArrayLike) -> dict[str, ArrayLike]:
    """Return the terms of Windvane's score and the TAF's, both on the cases in `mask`."""
    windvane, taf = np.where(mask, windvane, 0), np.where(mask, taf, 0)
    return {f"{name}_pairs": mask, f"{name}_own": windvane, f"{name}_taf": taf}


def _sum_by_band(cases: Cases, terms: Terms) -> DailySums:
    """Sum `terms` by band. To save space, a sum is at its band's first horizon, and zeros are omitted."""
    firsts_h, lasts_h = np.transpose(BANDS_H)
    in_band = (firsts_h <= cases.horizon_h[:, None]) & (cases.horizon_h[:, None] <= lasts_h)
    sums = np.zeros((len(terms), FORECAST_HOURS))
    sums[:, firsts_h - 1] = np.array(list(terms.values()), float) @ in_band
    return {name: row for name, row in zip(terms, sums, strict=True) if np.count_nonzero(row)}
