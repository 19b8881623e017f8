"""The risk level of many ETAs at once, each with one limit, for the hindcast and for verification.

It gives the level of `brief_airport` without its sentences. The two share their predicates on a wind, but
each combines them itself. The tests compare the two, so a new reason for a risk must be added here too.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from windvane.aviation.exceedance import MIN_P_HIGH, MIN_P_WATCH, Exceedance
from windvane.aviation.limits import (
    AppliedLimit,
    ReportedWinds,
    allow_light_variable_wind,
)
from windvane.aviation.metar import is_wind_malformed
from windvane.aviation.runways import find_main_directions
from windvane.aviation.taf import (
    TAF_LOOKBACK,
    TafInForce,
    is_prevailing,
    iter_groups_in_force,
    iter_weather_in_force,
    resolve_tafs_in_force,
)
from windvane.aviation.weather import STORM, find_storm
from windvane.aviation.wind_coding import QuotedWinds, is_gale
from windvane.aviation.windows import (
    Covariates,
    compute_convective_share,
    compute_report_cadences,
    compute_window_probabilities,
)
from windvane.briefing.limits import find_sector_maxima, is_above_maxima, is_direction_covered
from windvane.briefing.risk import REASON_LEVELS, RISK_RANK
from windvane.briefing.schemas import ReasonCode
from windvane.briefing.span import REPORT_VALIDITY
from windvane.briefing.state import REPORT_LOOKBACK, SNOW_DURATION
from windvane.briefing.wind_rules import is_forecast_as_light, is_reported_as_light
from windvane.domain.records import Distribution, Floats, Integers, Report, ReportSeries, Taf
from windvane.domain.wind import to_whole_knots
from windvane.features.timeline import Flags

_VALIDITY_S = REPORT_VALIDITY.total_seconds()
_WINDOW_OFFSETS_H = np.arange(-1, 2)[:, None]


class Issues(NamedTuple):
    """What the service knew at each issue time. Every field is by issue."""

    epoch_s: Integers
    is_stale: Flags
    window_weights: Floats
    """(weight, issue)"""
    report_counts: Integers
    """How many of the reports with a wind had arrived."""
    latest_reports: Sequence[Report | None]
    """With or without a wind."""
    taf_counts: Integers
    """How many of the TAFs had arrived."""


class _WindFlags(NamedTuple):
    """The array form of `wind_rules.WindCheck`."""

    is_over: Flags
    """Or a gale."""
    is_variable_over: Flags
    is_doubtful: Flags
    """It has no limit in its direction, or is inside the limit only on a secondary runway."""


class EtaWindows:
    """The windows of ETAs on whole hours, each as briefed at its forecast's issue time."""

    def __init__(
        self,
        issues: Issues,
        issue_index: Integers,
        valid_epoch_h: Integers,
        distribution: Distribution,
        eta_rows: Integers,
        reports: ReportSeries,
        tafs: Sequence[Taf],
        *,
        are_runways_known: bool,
    ) -> None:
        """Take forecast rows in order of issue and time, of which `eta_rows` are the ETAs.

        `reports` and `tafs` are in order of arrival.
        """
        self._distribution, self._winds = distribution, QuotedWinds.from_distribution(distribution)
        self._are_runways_known = are_runways_known
        issue, eta_h = issue_index[eta_rows], valid_epoch_h[eta_rows]
        keys = (issue_index << 32) + valid_epoch_h
        # The axes are (hour of the window, ETA), since NumPy is slow to reduce a short last axis.
        window_keys = keys[eta_rows] + _WINDOW_OFFSETS_H
        self._rows = keys.searchsorted(window_keys).clip(max=len(keys) - 1)
        self._has_row = keys[self._rows] == window_keys
        self._hour_counts, self._weights = self._has_row.sum(axis=0), issues.window_weights[:, issue]

        firsts = reports.epoch_s.searchsorted(issues.epoch_s - int(REPORT_LOOKBACK.total_seconds()))
        cadences = compute_report_cadences(reports.epoch_s, firsts, np.maximum(issues.report_counts, firsts))
        p_convective = (distribution.p_convective[self._rows] * self._has_row).sum(axis=0, dtype=float)
        convective = compute_convective_share(p_convective / self._hour_counts)
        self._covariates = Covariates(cadences[0][issue], cadences[1][issue], convective)

        # Wind 0 stands for no report, so that a count of reports is the index of the latest.
        eta_s, self._latest = eta_h * 3600, issues.report_counts[issue]
        age_s = eta_s - np.append(0, reports.epoch_s)[self._latest]
        self._is_current, self._is_recent = age_s <= _VALIDITY_S, age_s <= 2 * _VALIDITY_S
        self._before_window = np.minimum(reports.epoch_s.searchsorted(eta_s - 3600), self._latest)

        table = np.array([*_iter_taf_entries(issues, tafs)], float).reshape(-1, 8).T
        counts, start_s, end_s, fixed_ranks, is_main, *taf_winds = table
        entries, etas = np.divmod(
            np.flatnonzero(counts[:, None] == issues.taf_counts[issue].astype(float)), len(issue)
        )
        overlaps = (start_s[entries] <= eta_s[etas] + 3600) & (end_s[entries] > eta_s[etas] - 3600)
        self._taf_etas, self._taf_entries = etas[overlaps], entries[overlaps]
        self._taf_offset, self._is_main = 1 + len(reports), is_main[self._taf_entries] == 1
        reported = [reports.speed_ms, reports.direction_deg_true, reports.gust_ms]
        speed_ms, direction_deg, gust_ms = np.hstack([np.full((3, 1), np.nan), reported, taf_winds])
        speed_kt, gust_kt = to_whole_knots(speed_ms), to_whole_knots(gust_ms)
        self._reported = ReportedWinds.from_arrays(speed_kt, direction_deg, gust_kt)
        self._is_light = is_reported_as_light(np.isnan(direction_deg), speed_kt, ~(gust_kt > 0))
        self._reported_gales = is_gale(*self._reported.speeds_kt)
        self._forecast_gales = is_gale(self._winds.speed_kt, self._winds.gust_kt)

        is_partly_past = eta_h - 1 == issues.epoch_s[issue] // 3600
        has_first_hour = np.where(is_partly_past, age_s <= 3600 + _VALIDITY_S, self._has_row[0])
        storm_s, malformed_s = np.array([*map(_find_report_times, issues.latest_reports)])[issue].T
        self._common_ranks = _rank_reasons(
            ("gale", self._is_any_hour(self._forecast_gales)),
            ("thunderstorm", eta_s - storm_s <= _VALIDITY_S),
            ("stale", issues.is_stale[issue]),
            ("window_incomplete", ~(has_first_hour & self._has_row[-1])),
            ("report_unreadable", malformed_s >= eta_s - 3600 - _VALIDITY_S),
        )
        np.maximum.at(self._common_ranks, self._taf_etas, fixed_ranks[self._taf_entries].astype(np.int64))

    @cached_property
    def exceedance(self) -> Exceedance:
        return Exceedance(self._distribution)

    def assess_limit(self, applied: AppliedLimit | None, p_by_runway: Floats) -> tuple[Integers, Floats]:
        """Return each ETA's `RISK_RANK` and window probability. `applied` is None if it is unusable."""
        if applied is None:
            none = np.zeros_like(self._is_light)
            ranks = self._rank_winds(_WindFlags(self._reported_gales, none, none))
            return np.maximum(ranks, _get_rank("limit_unusable")), np.full(len(ranks), np.nan)
        p_by_runway = p_by_runway.round(3)
        p_any_by_runway = self._compute_window_probabilities(p_by_runway)
        p_any = p_any_by_runway.min(axis=0)
        is_likely = p_any >= MIN_P_HIGH
        if (relaxed := allow_light_variable_wind(applied)) is not applied and is_likely.any():
            is_likely &= ~self._is_due_to_light_variable_wind(relaxed)
        has_secondary = len(p_by_runway) > 1 and not self._are_runways_known
        directions = find_main_directions(applied.runways) if has_secondary else []
        quoted_kt = np.floor(np.array([self._winds.speed_kt, self._winds.gust_kt]) + 0.5)
        quoted = ReportedWinds(self._winds.direction_class, quoted_kt)
        ranks = _rank_reasons(
            ("likely_over", is_likely),
            ("may_be_over", p_any >= MIN_P_WATCH),
            ("no_limit_in_direction", self._is_any_hour(_is_unlimited(applied, quoted))),
            ("rests_on_one_runway", _is_over_on_main_only(p_any_by_runway >= MIN_P_HIGH, directions)),
            (
                "rests_on_one_runway",
                self._is_any_hour(_is_over_on_main_only(p_by_runway >= MIN_P_HIGH, directions)),
            ),
        )
        is_over_by_runway = applied.is_exceeded_by_runway(self._reported)
        is_over = is_over_by_runway.all(axis=0)
        is_variable_over = is_over & self._is_light & ~relaxed.is_exceeded(self._reported)
        flags = _WindFlags(
            is_over & ~is_variable_over | self._reported_gales,
            is_variable_over,
            _is_unlimited(applied, self._reported) | _is_over_on_main_only(is_over_by_runway, directions),
        )
        return np.maximum(ranks, self._rank_winds(flags)), p_any

    def find_taf_warnings(self, applied: AppliedLimit) -> Flags:
        """Return whether any TAF group in each window is over `applied`."""
        is_over = applied.is_exceeded(self._reported)[self._taf_offset + self._taf_entries]
        return self._is_any_taf_entry(is_over)

    @property
    def has_taf(self) -> Flags:
        """Whether a prevailing TAF group is in each ETA's window."""
        return self._is_any_taf_entry(self._is_main)

    def _is_any_taf_entry(self, flags: Flags) -> Flags:
        """Return, for each ETA, whether any of its TAF entries is set in `flags`."""
        return np.bincount(self._taf_etas[flags], minlength=len(self._latest)) > 0

    def _is_any_hour(self, flags: Flags) -> Flags:
        """Return, for each ETA, whether any forecast hour of its window is set in `flags`."""
        is_any: Flags = np.logical_or.reduce(flags[self._rows] & self._has_row)
        return is_any

    def _compute_window_probabilities(self, p_by_runway: Floats) -> Floats:
        """Combine the hourly `p_by_runway` into each window's probability, as (runway, ETA)."""
        p_hourly, weights = (p_by_runway.take(self._rows, axis=1) * self._has_row).mT, list(self._weights)
        return compute_window_probabilities(p_hourly, self._covariates, weights, self._hour_counts).round(3)

    def _is_due_to_light_variable_wind(self, relaxed: AppliedLimit) -> Flags:
        """Flag each ETA that is likely over the limit only if light variable winds count as tailwinds."""
        p_by_runway = self.exceedance.compute_by_runway(relaxed).round(3)
        counts = p_by_runway.min(axis=0) >= MIN_P_WATCH
        is_light = is_forecast_as_light(
            relaxed, ~self._winds.has_direction, np.floor(self._winds.gust_kt + 0.5)
        )
        is_unlikely: Flags = self._compute_window_probabilities(p_by_runway).min(axis=0) < MIN_P_HIGH
        return is_unlikely | self._is_any_hour(counts) & ~self._is_any_hour(counts & ~is_light)

    def _rank_winds(self, winds: _WindFlags) -> Integers:
        """Return the rank from the reports, the TAF groups, and the reasons that need no limit."""
        latest, entries = self._latest, self._taf_offset + self._taf_entries
        was_over = winds.is_over | winds.is_variable_over
        over_counts = np.cumsum(was_over)
        ranks = _rank_reasons(
            ("report_over", self._is_current & winds.is_over[latest]),
            ("no_limit_in_direction", self._is_current & winds.is_doubtful[latest]),
            ("report_was_over", self._is_recent & was_over[latest]),
            ("report_was_over", over_counts[latest] > over_counts[self._before_window]),
            ("taf_over", self._is_any_taf_entry(self._is_main & winds.is_over[entries])),
            ("taf_may_be_over", self._is_any_taf_entry((was_over | winds.is_doubtful)[entries])),
        )
        return np.maximum(ranks, self._common_ranks)


def _get_rank(code: ReasonCode) -> int:
    """Return the `RISK_RANK` of the level that the reason `code` gives."""
    return RISK_RANK[REASON_LEVELS[code]]


def _rank_reasons(*reasons: tuple[ReasonCode, Flags]) -> Integers:
    """Return each ETA's highest `RISK_RANK` among the (code, applies) `reasons`."""
    ranks: Integers = np.maximum.reduce([applies * _get_rank(code) for code, applies in reasons])
    return ranks


def _find_report_times(report: Report | None) -> tuple[float, float]:
    """Return the epoch seconds of `report` if it has a storm, and if its wind is malformed; else 0."""
    if not report:
        return 0, 0
    epoch_s = report.time.timestamp()
    return epoch_s * bool(find_storm(report)), epoch_s * is_wind_malformed(report)


def _iter_taf_entries(issues: Issues, tafs: Sequence[Taf]) -> Iterator[tuple[Any, ...]]:
    """Yield (TAF count, start, end, rank with any limit, is prevailing, wind) for each count of `issues`."""
    for count, issue in zip(*np.unique(issues.taf_counts, return_index=True), strict=True):
        start_s = int(issues.epoch_s[issue]) // 3600 * 3600  # no window starts earlier
        periods = _resolve_known_tafs(tafs, count, start_s)
        current = [item for item in periods if item.end.timestamp() > start_s]
        for item in iter_groups_in_force(current):
            if (group := item.group).speed_ms is not None:
                wind = group.speed_ms, group.direction_deg_true, group.gust_ms
                yield count, item.start.timestamp(), item.end.timestamp(), 0, is_prevailing(group), *wind
        spans: list[tuple[ReasonCode, Any, Any]] = [
            ("thunderstorm", item.start, item.end)
            for item in iter_weather_in_force(current)
            if item.group.weather & STORM
        ]
        for period in periods:
            if period.taf.is_cancelled:
                end = period.end + (period is periods[-1]) * SNOW_DURATION
                spans.append(("taf_cancelled", period.start, end))
            elif period.taf.unreadable:
                spans.append(("taf_unreadable", period.start, period.end))
        for code, start, end in spans:
            yield count, start.timestamp(), end.timestamp(), _get_rank(code), False, None, None, None


def _resolve_known_tafs(tafs: Sequence[Taf], count: int, start_s: int) -> list[TafInForce]:
    """Return the periods of the newest of the first `count` TAFs, and of those in its `TAF_LOOKBACK`.

    They hold from `start_s` on. For speed, a TAF that a newer one hides from then on is left out.
    """
    selected, cover = list[Taf](), None
    for index in reversed(range(count)):
        if tafs[count - 1].issued_at - (taf := tafs[index]).issued_at > TAF_LOOKBACK:
            break
        is_hidden = cover and taf.issued_at <= cover.issued_at and taf.valid_to <= cover.valid_to
        if taf.is_cancelled or not is_hidden:
            selected.append(taf)
        if not (cover or taf.withdrawn) and taf.valid_from.timestamp() <= start_s < taf.valid_to.timestamp():
            cover = taf
    return resolve_tafs_in_force(selected[::-1])


def _is_unlimited(applied: AppliedLimit, winds: ReportedWinds) -> Flags:
    """Return whether each wind is above every sector of `applied`, from a direction that has no limit."""
    if (max_kt := find_sector_maxima([applied.limit])) is None:
        return np.zeros(len(winds.direction_class), bool)
    is_uncovered = np.logical_not(is_direction_covered(applied, winds.direction_class))
    is_unlimited: Flags = is_above_maxima(max_kt, *winds.speeds_kt) & is_uncovered
    return is_unlimited


def _is_over_on_main_only(is_over_by_runway: Flags, main_directions: list[list[int]]) -> Flags:
    """Flag each wind that is over the limit on all runways of a main direction, but not on every runway."""
    is_over_on_main = np.zeros(is_over_by_runway.shape[1], bool)
    for direction in main_directions:
        is_over_on_main |= is_over_by_runway[direction].all(axis=0) & ~is_over_by_runway.all(axis=0)
    return is_over_on_main
