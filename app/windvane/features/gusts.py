"""The airport's gust coding rule and gustiness, from reports alone, so days with no grid wind count.

The peak's excess over the mean is modelled as log-logistic about a typical share of the mean. A report with
no gust is a censored sample: its excess was too small to code. Gustiness is the log ratio of the airport's
excess to the typical one, fitted to both kinds of report by Fisher scoring.
"""

from dataclasses import dataclass

import numpy as np

from windvane.domain.records import VARIABLE, Floats, Integers
from windvane.domain.wind import MS_PER_KT
from windvane.features.diurnal import sum_by_time_of_day
from windvane.features.feature_set import FeatureSet, build_blur_matrix
from windvane.features.timeline import PAST, SLOTS_PER_DAY, Flags, Timeline
from windvane.features.timeline_stack import TimelineStack, multiply_rows, sum_by_class

MIN_EXCESS_MS = 0.5 * MS_PER_KT  # a smaller excess rounds to no gust
EXCESS_SHARE, CALM_EXCESS_MS = 0.33, 0.7
EXCESS_WIDTH = 0.17
_PRIOR_PRECISION = 1.0  # in units of Fisher information; a coded gust contributes 1/3
_DIRECTION_BLUR = build_blur_matrix(20) * 5


@dataclass(frozen=True, slots=True)
class GustRule:
    """The minimum excess and the minimum peak that are coded, each half a knot below the whole number."""

    excess_ms: float
    peak_ms: float

    def get_min_excess_ms(self, speed_ms: Floats) -> Floats:
        """Return how far a gust must exceed the mean `speed_ms` to be coded under this rule."""
        min_excess_ms: Floats = np.maximum(self.peak_ms - speed_ms, np.float32(self.excess_ms))
        return min_excess_ms


ICAO_RULE = GustRule(9.5 * MS_PER_KT, 9.5 * MS_PER_KT)
# Canada's rule. US stations code by the lull as well as the peak, which is assumed to be equivalent.
SMALL_GUST_RULE = GustRule(4.5 * MS_PER_KT, 14.5 * MS_PER_KT)
SMALL_GUST_REGIONS = ("C", "K", "PA", "PF", "PG", "PH", "PO", "PP", "TI", "TJ")


@dataclass(frozen=True, slots=True)
class GustModel:
    """The arrays are (timeline, 1), except for `scores`."""

    rules: list[GustRule]
    gustiness: Floats
    gust_count: Integers
    mean_excess_ms: Floats
    scores: Floats  # (2, timeline, slot): each report's score and Fisher information at `gustiness`


def get_regional_gust_rule(icao: str) -> GustRule:
    """Return the default rule for coding gusts in the region of `icao`."""
    return SMALL_GUST_RULE if icao.startswith(SMALL_GUST_REGIONS) else ICAO_RULE


def compute_typical_excess_ms(speed_ms: Floats) -> Floats:
    """Return how far the gust typically exceeds the mean `speed_ms`."""
    return EXCESS_SHARE * speed_ms + CALM_EXCESS_MS


def estimate_gust_anomaly(score_sums: Floats, baseline: Floats | float = 0, *, axis: int = 0) -> Floats:
    """Return the gustiness above `baseline`, in units of `EXCESS_WIDTH`, from sums of `GustModel.scores`.

    `axis` of `score_sums` has the score and the information.
    """
    score, information = np.unstack(score_sums, axis=axis)
    anomaly: Floats = (score - information * baseline) / (information + _PRIOR_PRECISION)
    return anomaly


def fit_gust_model(stack: TimelineStack) -> GustModel:
    """Fit each airport's gust coding rule and its gustiness to the past reports of `stack`."""
    speed_ms, excess_ms = stack.speed_ms, stack.gust_excess_ms
    is_coded = excess_ms >= MIN_EXCESS_MS
    gust_count = is_coded[PAST].sum(axis=1, keepdims=True)
    rules = list(map(_infer_gust_rule, stack.timelines, is_coded))

    # The odds that the excess is below the reported one, and that it is below the coding threshold.
    threshold_ms = np.array(list(map(GustRule.get_min_excess_ms, rules, speed_ms)))
    ratios = np.array([np.where(is_coded, excess_ms, threshold_ms), threshold_ms])
    odds = np.exp(np.log(ratios / compute_typical_excess_ms(speed_ms)) / EXCESS_WIDTH)  # a power is slower
    coded, reported = is_coded.astype(np.float32), stack.has_report.astype(np.float32)
    score_slope, max_information = coded + reported, reported / 3

    def compute_scores(shift: Floats) -> tuple[Floats, Floats]:
        """Return each report's score and Fisher information for the gustiness `shift`."""
        p_above, p_coded = 1 / (1 + odds * np.exp(-shift))
        p_none = 1 - p_coded
        return coded - score_slope * p_above, max_information * (1 - p_none * p_none * p_none)

    shift = np.zeros(gust_count.shape, np.float32)
    for _ in range(3):
        score, information = (terms[PAST].sum(axis=1, keepdims=True) for terms in compute_scores(shift))
        shift += ((score - _PRIOR_PRECISION * shift) / (information + _PRIOR_PRECISION)).clip(-2, 2)
    # A history with no gust at all may come from a file that omits them, so it is weak evidence.
    shift = np.where(gust_count, shift, np.maximum(shift, -1))
    scores = np.array(compute_scores(shift)) * np.logical_or.accumulate(is_coded | (gust_count > 0), axis=1)
    prior_ms = np.array([[rule.excess_ms + 1] for rule in rules])
    mean_excess_ms = ((coded * excess_ms)[PAST].sum(axis=1, keepdims=True) + 3 * prior_ms) / (gust_count + 3)
    return GustModel(rules, shift * EXCESS_WIDTH, gust_count, mean_excess_ms, scores)


def _infer_gust_rule(timeline: Timeline, is_coded: Flags) -> GustRule:
    """Infer the coding thresholds from a low quantile of the coded gusts, which one outlier cannot move."""
    default, slots = get_regional_gust_rule(timeline.icao), np.flatnonzero(is_coded[PAST])
    # The rule applies to the reported knots, so it is inferred from uncapped speeds.
    excess_ms = timeline.gust_excess_ms[slots]
    peak_ms = timeline.speed_ms[slots] + excess_ms
    rank = 1 + len(excess_ms) // 16
    if len(excess_ms) <= rank:
        return default
    low_ms, low_peak_ms = (np.partition(ms, rank)[rank] - MIN_EXCESS_MS for ms in (excess_ms, peak_ms))
    # It takes many large gusts to show that small ones are not coded.
    weight = 1 if low_ms < default.excess_ms else len(excess_ms) / (len(excess_ms) + 8)
    threshold_ms = default.excess_ms + weight * (min(low_ms, ICAO_RULE.excess_ms) - default.excess_ms)
    return GustRule(max(float(threshold_ms), MIN_EXCESS_MS), min(float(low_peak_ms), SMALL_GUST_RULE.peak_ms))


def compute_gust_features(stack: TimelineStack, gusts: GustModel, hours: Integers) -> FeatureSet:
    """Return the coding rule and the gustiness, overall and by time and direction, at the slots `hours`."""
    scores = gusts.scores[PAST]
    by_direction = sum_by_class(stack.direction_class[PAST], scores, VARIABLE + 1)
    _, information = scores
    scalars = {
        "least_gust_excess": np.array([[rule.excess_ms / 3] for rule in gusts.rules]),
        "least_gust": np.array([[rule.peak_ms / 5] for rule in gusts.rules]),
        "gustiness": gusts.gustiness / EXCESS_WIDTH / 2,
        "gust_support": np.log1p(gusts.gust_count) / 3,
        "gust_information": np.log1p(information.sum(axis=1, keepdims=True)) / 2,
        "mean_gust_excess": gusts.mean_excess_ms / 3,
        "variable_gustier": estimate_gust_anomaly(by_direction[..., VARIABLE:]),
        "gustier_at_this_time": estimate_gust_anomaly(sum_by_time_of_day(scores))[:, hours % SLOTS_PER_DAY],
    }
    rose = estimate_gust_anomaly(multiply_rows(by_direction[..., :VARIABLE], _DIRECTION_BLUR))
    return FeatureSet(scalars=scalars, roses={"gustier": rose[:, None]})
