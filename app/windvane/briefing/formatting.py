"""Formats times, winds, limits and probabilities for the pages, the terminal and the alerts."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta

from windvane.briefing.schemas.forecast import (
    BestWindow,
    Hour,
    LatestReport,
    LimitChance,
    LimitInForce,
    LimitSector,
    MovedHour,
    Outlook,
    RunwayOverride,
    RunwayWind,
    TafWind,
    Worst,
    WorstOnRunway,
)

_DAY_NAMES = {-1: "yesterday", 0: "today", 1: "tomorrow"}
_TAF_CHANGE = re.compile(r" (?=FM\d{6}|BECMG|PROB\d\d|RMK)|(?<!PROB\d\d) (?=TEMPO|INTER)")


def format_day_time(time: datetime) -> str:
    """Format `time` like "4 Mar 10:00Z"."""
    return f"{time.day} {time:%b %H:%M}Z"


def format_percent(p: float | None) -> str:
    """Format probability `p`, rounded down. No forecast is certain, so it is never 0% or 100%."""
    if p is None:
        return "unknown"
    return "<1%" if p < 0.01 else ">99%" if p > 0.99 else f"{int(p * 100 + 1e-6)}%"


def format_taf_label(change: str | None, probability_pct: int | None) -> str:
    """Return the change indicator of a TAF group, such as "PROB30 TEMPO"."""
    prefix = f"PROB{probability_pct}" if probability_pct else None
    return " ".join(filter(None, [prefix, None if prefix and change == "PROB" else change]))


def join_names(names: Sequence[str]) -> str:
    """Join `names` in the form "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def format_limit_names(names: Sequence[str]) -> str:
    return f"the limit{'s' * (len(names) > 1)} " + join_names([f'"{name}"' for name in names])


def format_relative_day(time: datetime, now: datetime) -> str:
    """Return "yesterday", "today" or "tomorrow" by UTC date, or else an empty string."""
    return _DAY_NAMES.get((time.date() - now.date()).days, "")


def format_age(time: datetime, now: datetime) -> str:
    minutes = max(0, (now - time) // timedelta(minutes=1))
    return f"{minutes} min ago" if minutes < 120 else f"{minutes // 60} h ago"


def format_period(start: datetime, end: datetime) -> str:
    end_text = f"{end:%H:%M}Z" if end.date() == start.date() else format_day_time(end)
    return f"{format_day_time(start)} to {end_text}"


def round_knots(speed_kt: float) -> int:
    """Round the magnitude of `speed_kt` with halves going up, as in the coded wind."""
    return int(abs(speed_kt) + 0.5)


def format_direction_confidence(hour: Hour) -> str:
    """Return "high" or "low" with the probability of a direction within 20°, or a dash."""
    if hour["direction_within_20deg"] is None:
        return "–"
    confidence = "high" if hour["direction_within_20deg"] else "low"
    return f"{confidence}, {format_percent(hour['p_direction_within_20deg'])}"


def format_reported_wind(report: LatestReport) -> str:
    return report["wind"] or "wind missing"


def get_selected_runway(hour: Hour) -> RunwayWind | None:
    """Return the wind components on the hour's `runway`, or None if it has none."""
    return next((end for end in hour["runways"] if end["runway"] == hour["runway"]), None)


def format_speeds(mean_kt: float, gust_kt: float) -> str:
    """Return whole knots such as "15G25", or the mean alone if the gust is no higher."""
    mean, gust = round_knots(mean_kt), round_knots(gust_kt)
    return f"{mean}G{gust}" if gust > mean else str(mean)


def format_headwind(wind: RunwayWind) -> str:
    side = "tail" if wind["gust_headwind_kt"] < 0 else "head"
    return f"{format_speeds(wind['headwind_kt'], wind['gust_headwind_kt'])} {side}"


def format_crosswind(wind: RunwayWind) -> str:
    speeds = format_speeds(wind["crosswind_kt"], wind["gust_crosswind_kt"])
    return f"{speeds} {wind['crosswind_from']}" if wind["crosswind_from"] else speeds


def is_between_sectors(limit: LimitChance) -> bool:
    """Return whether no sector covers the wind. Runway limits are excluded: a headwind is unlimited too."""
    is_by_sector = limit["p_exceeded"] is not None and not limit["p_exceeded_by_runway"]
    return is_by_sector and limit["max_mean_kt"] is None and limit["max_gust_kt"] is None


def format_best_window(best: BestWindow) -> str:
    period, p_over = format_period(best["start"], best["end"]), format_percent(best["p_any_exceeded"])
    return f"The best three hours are {period} ({p_over} chance of being over)."


def format_override(override: RunwayOverride) -> str:
    """Describe an override, such as "from 9 Jan 06:00Z: closed 07R, 25L; runway wet"."""
    times = {"from": override["start"], "until": override["end"]}
    period = " ".join(f"{word} {format_day_time(time)}" for word, time in times.items() if time)
    changes = {
        "closed": ", ".join(override["closed_runways"]),
        "landing on": ", ".join(override["landing_runways"]),
        "take-off from": ", ".join(override["takeoff_runways"]),
        "runway": override["condition"],
    }
    return f"{period or 'at all times'}: " + "; ".join(
        f"{name} {text}" for name, text in changes.items() if text
    )


def format_exceedance(outlook: Outlook) -> str:
    """Describe since when the limit has been exceeded and how soon that may end; empty if it is not."""
    if not outlook["over_since"]:
        return ""
    return (
        f"Over the limit since {'at least ' * outlook['over_since_at_least']}"
        f"{format_day_time(outlook['over_since'])}. "
        "The chance of a report inside the limit is "
        f"{format_percent(outlook['p_inside_within_1h'])} within 1 h, "
        f"and {format_percent(outlook['p_inside_within_2h'])} within 2 h."
    )


def group_exceedances(outlooks: list[Outlook]) -> dict[str, list[str]]:
    """Map each distinct `format_exceedance` text to the names of its limits."""
    names: dict[str, list[str]] = {}
    for outlook in outlooks:
        if outlook["over_since"]:
            names.setdefault(format_exceedance(outlook), []).append(outlook["name"])
    return names


def format_worst_wind(worst: Worst) -> str:
    """Describe the highest hourly wind of `worst` and its 90th percentile."""
    likely = f"{format_speeds(worst['speed_kt'], worst['gust_kt'])} kt"
    high = f"{format_speeds(worst['speed_p90_kt'], worst['gust_p90_kt'])} kt"
    return f"highest hour {likely} (90th percentile {high})"


def format_worst_components(end: WorstOnRunway) -> str:
    """Describe the highest crosswind and tailwind on the runway `end`."""
    cross = f"crosswind {format_speeds(end['crosswind_kt'], end['gust_crosswind_kt'])} kt"
    tail = f"tailwind {format_speeds(end['tailwind_kt'], end['gust_tailwind_kt'])} kt"
    return f"{cross}, {tail if round_knots(end['gust_tailwind_kt']) else 'no tailwind'}"


def _format_sector(sector: LimitSector, north: str) -> str:
    return f"{sector['from_deg']:03.0f}–{sector['to_deg']:03.0f}°{north[0].upper()}"


def format_limit_rules(limit: LimitInForce) -> list[str]:
    """Return a phrase for each sector and each maximum speed of `limit`."""
    rules = []
    for sector in limit["sectors"]:
        max_kt = {"mean": sector["mean_kt"], "gust": sector["gust_kt"]}
        speeds = ", ".join(f"{name} {kt:g} kt" for name, kt in max_kt.items() if kt is not None)
        rules.append(f"{_format_sector(sector, limit['north'])} {speeds}")
    if limit["max_wind_kt"] is not None:
        rules.append(f"wind {limit['max_wind_kt']:g} kt from any direction")
    end = f"runway {limit['runway']}" if limit["runway"] else "the best runway"
    components = {
        "crosswind": limit["crosswind_kt"],
        "crosswind in gusts": limit["gust_crosswind_kt"],
        "tailwind": limit["tailwind_kt"],
    }
    return rules + [f"{name} {kt:g} kt on {end}" for name, kt in components.items() if kt is not None]


def format_limit_values(limit: LimitInForce) -> str:
    """Return the maximum speeds of `limit` in one short line."""
    parts = [
        f"{_format_sector(sector, limit['north'])} {format_max_speeds(sector['mean_kt'], sector['gust_kt'])}"
        for sector in limit["sectors"]
    ]
    components = {
        "cross": format_max_speeds(limit["crosswind_kt"], limit["gust_crosswind_kt"]),
        "tail": format_max_speeds(limit["tailwind_kt"], None),
        "wind": format_max_speeds(limit["max_wind_kt"], None),
    }
    parts += [f"{name} {speeds}" for name, speeds in components.items() if speeds]
    return f"{', '.join(parts)} kt" if parts else ""


def format_max_speeds(mean_kt: float | None, gust_kt: float | None) -> str:
    """Format a limit's mean and gust like "15G25", omitting either if it is None."""
    return ("" if mean_kt is None else f"{mean_kt:g}") + ("" if gust_kt is None else f"G{gust_kt:g}")


def split_taf_lines(raw: str) -> list[str]:
    """Split a TAF's text before each change group."""
    return _TAF_CHANGE.split(raw)


def format_taf_group(group: TafWind) -> str:
    change, hours = group["change"], f"{group['start']:%d%H}/{group['becoming_until'] or group['end']:%d%H}"
    if change == "FM":
        change, hours = None, f"FM{group['start']:%d%H%M}"
    label = format_taf_label(change, group["probability_pct"])
    return " ".join(filter(None, [label, hours, group["wind"] or "(no change of wind)"]))


def format_movement(hour: MovedHour) -> str:
    """Describe how an hour's wind has changed since the previous cycle."""
    change_kt, turn_deg = hour["speed_change_kt"], hour["direction_change_deg"]
    rounded_kt = round_knots(change_kt)
    mean = f"{rounded_kt} kt {'higher' if change_kt > 0 else 'lower'}" if rounded_kt else "the same"
    turned = f", turned {turn_deg:+d}°" if turn_deg else ""
    return f"{hour['valid_time']:%H}Z was {hour['wind_before']} (mean now {mean}{turned})"
