"""Probability cells. A stale or incomplete forecast, or a direction without a limit, never shows as low."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from windvane.briefing.formatting import (
    format_limit_values,
    format_percent,
    format_period,
    is_between_sectors,
)
from windvane.briefing.risk import classify_probability
from windvane.briefing.schemas import RiskLevel
from windvane.briefing.schemas.forecast import BestWindow, ForecastReply, LimitChance, LimitInForce
from windvane.ui.form import Form


class Cell(NamedTuple):
    level: RiskLevel
    percent: str
    short_text: str
    """Two characters, for a narrow cell."""
    has_no_limit: bool
    """The forecast direction has no limit, so the probability is that of other directions."""


class LimitRow(NamedTuple):
    limit: LimitInForce
    values: str
    runways: str
    cells: list[Cell]


class LimitSummary(NamedTuple):
    """The probability that decides a limit's risk: of any report in an ETA's window, or of the worst hour."""

    limit: LimitInForce
    values: str
    cell: Cell
    runway: str | None
    by_runway: dict[str, Cell]
    worst_time: datetime
    p_worst_hour: float | None


def build_cell(probability: float | None, reliable: bool, has_no_limit: bool = False) -> Cell:
    """Return the level and text that show `probability`; `low` needs `reliable` and a limit."""
    level, text = classify_probability(probability), format_percent(probability)
    if level == "low" and (has_no_limit or not reliable):
        level = "unknown"
    return Cell(level, text, "?" if probability is None else text.strip(">%"), has_no_limit)


def is_reliable(forecast: ForecastReply, form: Form) -> bool:
    """Return whether a low probability may be shown as low: the status is ok, and no field was rejected."""
    return forecast["status"] == "ok" and not form.errors


def build_worst_cell(limits: Sequence[LimitChance], reliable: bool) -> Cell:
    """Build the cell of the highest probability. It is unknown instead of low if any limit's is missing."""
    probabilities = [limit["p_exceeded"] for limit in limits if limit["p_exceeded"] is not None]
    if len(probabilities) < len(limits) and classify_probability(max(probabilities, default=0)) == "low":
        return build_cell(None, reliable)
    return build_cell(max(probabilities), reliable, all(map(is_between_sectors, limits)))


def format_runways(hours: Sequence[LimitChance]) -> str:
    """Name the runways that a limit's hourly probabilities refer to. Empty if it depends on none."""
    names = dict.fromkeys(hour["runway"] for hour in hours if hour["runway"] and hour["p_exceeded_by_runway"])
    return f"on {' or '.join(names)}" if names else ""


def build_limit_rows(
    forecast: ForecastReply, summaries: Sequence[LimitSummary], reliable: bool
) -> list[LimitRow]:
    """Build a table row for each limit, with a probability cell for each hour."""
    rows = []
    for index, summary in enumerate(summaries):
        hours = [hour["limits"][index] for hour in forecast["hours"]]
        cells = [build_cell(hour["p_exceeded"], reliable, is_between_sectors(hour)) for hour in hours]
        rows.append(LimitRow(summary.limit, summary.values, format_runways(hours), cells))
    return rows


def get_best_window(forecast: ForecastReply) -> BestWindow | None:
    """Return the best three hours, or None if there are none or no risk calls for them."""
    return forecast["best_window"] if forecast["risk"]["level"] in ("high", "watch") else None


def describe_best_window(forecast: ForecastReply) -> str:
    """Return the best three hours in words. The words also say why there are none."""
    if best := get_best_window(forecast):
        period, percent = format_period(best["start"], best["end"]), format_percent(best["p_any_exceeded"])
        text = f"{period}, with a {percent} chance of being over."
        is_likely_over = classify_probability(best["p_any_exceeded"]) == "high"
        return f"None is likely to be inside the limits. The least bad are {text}" if is_likely_over else text
    if any(warning["code"] == "limit_unusable" for warning in forecast["warnings"]):
        return "Not known, since a limit cannot be used."
    if forecast["risk"]["level"] not in ("high", "watch"):
        return "None stands out: nothing here is forecast to be over a limit."
    if len(forecast["hours"]) < 3 and "eta" not in forecast:
        return "None: there are fewer than three hours."
    return "None: there is no three-hour break in the gale, or in the TAF's wind over a limit."


def summarize_limits(forecast: ForecastReply, reliable: bool) -> list[LimitSummary]:
    """Return each limit's probability for the ETA's window, or else for its worst hour."""
    summaries = []
    for index, limit in enumerate(forecast["limits"]):
        hour = max(forecast["hours"], key=lambda hour: hour["limits"][index]["p_exceeded"] or 0)
        worst = hour["limits"][index]
        probability, runway, by_runway = worst["p_exceeded"], worst["runway"], worst["p_exceeded_by_runway"]
        if "worst" in forecast:
            window = forecast["worst"]["limits"][index]
            probability, runway = window["p_any_exceeded"], window["runway"]
            by_runway = window["p_any_exceeded_by_runway"]
        summaries.append(
            LimitSummary(
                limit,
                format_limit_values(limit),
                build_cell(probability, reliable, is_between_sectors(worst)),
                runway,
                {name: build_cell(p, reliable) for name, p in by_runway.items()},
                hour["valid_time"],
                worst["p_exceeded"],
            )
        )
    return summaries
