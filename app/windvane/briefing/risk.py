"""The risk levels, the level of each reason, and the order of risks. See `docs/limits.md`."""

from collections.abc import Iterable

from windvane.aviation.exceedance import MIN_P_HIGH, MIN_P_WATCH
from windvane.briefing.schemas import Reason, ReasonCode, Risk, RiskLevel

RISK_RANK: dict[RiskLevel, int] = {"low": 0, "unknown": 1, "watch": 2, "high": 3}
# In the order in which an airport's reasons are listed.
REASON_LEVELS: dict[ReasonCode, RiskLevel] = {
    "report_over": "high",
    "likely_over": "high",
    "taf_over": "high",
    "gale": "high",
    "report_was_over": "watch",
    "may_be_over": "watch",
    "taf_may_be_over": "watch",
    "taf_may_be_gale": "watch",
    "variable_tailwind": "watch",
    "no_limit_in_direction": "watch",
    "rests_on_one_runway": "watch",
    "thunderstorm": "watch",
    "aircraft_unknown": "unknown",
    "limit_unusable": "unknown",
    "no_limits": "unknown",
    "condition_not_listed": "unknown",
    "stale": "unknown",
    "window_incomplete": "unknown",
    "report_unreadable": "unknown",
    "taf_cancelled": "unknown",
    "taf_unreadable": "unknown",
}
_REASON_RANKS = {code: RISK_RANK[level] for code, level in REASON_LEVELS.items()}
_ALTERNATE_RANK: dict[RiskLevel, int] = {"low": 0, "watch": 1, "unknown": 2, "high": 3}


def get_reason_level(reason: Reason) -> RiskLevel:
    return REASON_LEVELS[reason["code"]]


def build_risk(reasons: Iterable[Reason]) -> Risk:
    """Sort `reasons` by descending level, and return the highest level with them; `low` if there are none."""
    ordered = sorted(reasons, key=lambda reason: -_REASON_RANKS[reason["code"]])
    return {"level": REASON_LEVELS[ordered[0]["code"]] if ordered else "low", "reasons": ordered}


def rank_risk(
    risk: Risk, probability: float | None = None, *, is_alternate: bool = False
) -> tuple[int, bool, float]:
    """Return the sort key of every list of risks. A larger key is worse.

    The order is `low`, `unknown`, `watch`, `high`, a gale, and then by `probability`. An alternate that is
    `unknown` is worse than one that is `watch`, unless that also lacks information.
    """
    level, reasons = risk["level"], risk["reasons"]
    if probability is None:
        probability = float(is_alternate or level == "unknown")
    if level == "high":
        return RISK_RANK[level], any(reason["code"] == "gale" for reason in reasons), probability
    if is_alternate and level == "watch" and get_reason_level(reasons[-1]) == "unknown":
        return _ALTERNATE_RANK["unknown"], True, probability
    return (_ALTERNATE_RANK if is_alternate else RISK_RANK)[level], False, probability


def classify_probability(probability: float | None) -> RiskLevel:
    """Return the risk level for a probability of exceedance, and `unknown` for None."""
    if probability is None:
        return "unknown"
    return "high" if probability >= MIN_P_HIGH else "watch" if probability >= MIN_P_WATCH else "low"
