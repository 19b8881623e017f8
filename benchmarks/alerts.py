"""Replays real reports through the hindcast, the briefing and the debounce, and counts the alerts.

python -m benchmarks.alerts            # Madeira, for docs/alerts.md
python -m benchmarks.alerts --choose   # the choice of debounce policy, on training airports
"""

import argparse
import csv
from bisect import bisect_left, bisect_right
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise, product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.tables import format_table, publish_table
from windvane.alerts.debounce import DEFAULT_POLICY, DebouncePolicy, debounce_risk
from windvane.alerts.monitor import AIRPORT_HORIZON_H, SubjectRisk
from windvane.aviation.limits import get_limits
from windvane.briefing.airport import brief_airport
from windvane.briefing.operation import Operation
from windvane.briefing.state import AirportState
from windvane.briefing.status import RequestTime
from windvane.domain.airports import Airport, Limit, build_runways
from windvane.domain.records import ReportSeries
from windvane.domain.times import DAY, EPOCH, HOUR, parse_time
from windvane.inference.registry import ModelRegistry
from windvane.readers.model_table import read_model_table
from windvane.readers.reports import read_reports
from windvane.verification.hindcast import run_hindcast

WIDE_DIRECTORY = Path(__file__).parents[2] / "shared" / "data" / "wide"
# Reports over the limit with less than this between them are one episode.
EPISODE_GAP = 6 * HOUR
# An all-clear was too early if another alert follows within this.
REVERSED_WITHIN = 3 * HOUR
TRAINING_AIRPORT_COUNT = 12
NO_DEBOUNCE = DebouncePolicy(1.1, timedelta(0), timedelta(0))


@dataclass
class AlertCounts:
    time: timedelta = timedelta(0)
    under_alert: timedelta = timedelta(0)
    events: Counter = field(default_factory=Counter)
    warnings_h: list = field(default_factory=list)
    """For each episode, the hours since the last alert. None if no alert stood when it began."""

    def format_weekly_rate(self, event):
        return f"{self.events[event] / (self.time / (7 * DAY)):.1f}"

    def compute_ratio(self, event_name, total_name):
        return self.events[event_name] / max(1, self.events[total_name])

    @property
    def announced_h(self):
        return [hours for hours in self.warnings_h if hours is not None]


def replay_periods(row, models, limits):
    """Yield each test period's (time, risk) at every hour and report, and its times of exceedance."""
    runways = build_runways({row["runway"]: float(row["heading_deg_true"])})
    airport = Airport(row["icao"], row["icao"], float(row["latitude"]), float(row["longitude"]))
    stem = WIDE_DIRECTORY / row["group"] / row["icao"]
    gfs = read_model_table(Path(f"{stem}.gfs.csv.gz"), airport)
    parsed_reports = read_reports(Path(f"{stem}.metar.csv.gz"), [airport.icao], EPOCH)[airport.icao]
    reports = ReportSeries.from_reports(parsed_reports)
    times = [datetime.fromtimestamp(epoch_s, UTC) for epoch_s in reports.epoch_s.tolist()]
    issued = {
        item.issued_at: item
        for item in run_hindcast(models, airport, gfs, reports, EPOCH, hours=AIRPORT_HORIZON_H)
    }
    for period in row["tested"].split():
        start, end = map(parse_time, period.split("/"))
        risks, exceedance_times = [], []
        for now in sorted(time for time in {*times, *issued} if start <= time < end):
            if not (forecast := issued.get(now.replace(minute=0, second=0))):
                continue
            recent_reports = reports[bisect_left(times, now - DAY) : bisect_right(times, now)]
            # The record names no model runs, so none is late.
            state = AirportState(airport, limits, runways, replace(forecast, cycle=now), None, recent_reports)
            briefing = brief_airport(
                state, RequestTime(now), Operation(phase="landing"), hours=AIRPORT_HORIZON_H
            )
            risks.append((now, SubjectRisk.from_airport(briefing)))
            if (
                len(recent_reports)
                and state.get_report_time(-1) == now
                and any(item.reports_over[-1] for item in briefing.limits)
            ):
                exceedance_times.append(now)
        yield risks, exceedance_times


def count_alerts(counts, risks, exceedance_times, min_level, policy):
    starts = {time for before, time in pairwise([EPOCH, *exceedance_times]) if time - before >= EPISODE_GAP}
    notification, cleared_at, opened_at = None, EPOCH, None
    for (now, risk), (next_time, _) in pairwise([*risks, risks[-1]]):
        if now in starts:
            counts.warnings_h.append((now - notification.time) / HOUR if notification else None)
        before, (notification, event, *_) = (
            notification,
            debounce_risk(notification, risk, min_level, now, policy),
        )
        counts.events[event] += 1
        if notification and not before:
            opened_at = now
            counts.events["opened"] += 1
            counts.events["reversed"] += now - cleared_at <= REVERSED_WITHIN
        elif before and not notification:
            cleared_at = now
            counts.events["closed"] += 1
            counts.events["false alarm"] += bisect_left(exceedance_times, opened_at) == bisect_right(
                exceedance_times, now
            )
        counts.time += next_time - now
        counts.under_alert += (next_time - now) * bool(notification)


def publish_madeira_table(rows, models):
    row = next(row for row in rows if row["icao"] == "LPMA")
    limits = tuple(limit for limit in get_limits(Airport("LPMA", "", 0, 0)) if limit.name == "landing 05")
    periods, columns = list(replay_periods(row, models, limits)), {}
    for min_level, (note, policy) in product(
        ("watch", "high"), {"": DEFAULT_POLICY, ", undamped": NO_DEBOUNCE}.items()
    ):
        counts = columns[f"`{min_level}`{note}"] = AlertCounts()
        for risks, exceedance_times in periods:
            count_alerts(counts, risks, exceedance_times, min_level, policy)
    formatters = {
        "Alerts a week": lambda totals: totals.format_weekly_rate("risk.raised"),
        "All-clears a week": lambda totals: totals.format_weekly_rate("risk.cleared"),
        "Episodes announced": lambda totals: f"{len(totals.announced_h)} of {len(totals.warnings_h)}",
        "Median time from the last alert to the episode": lambda totals: (
            f"{median(totals.announced_h or [0]):.1f} h"
        ),
        "Episodes with 1 h or more of warning": lambda totals: sum(
            hours >= 1 for hours in totals.announced_h
        ),
        "Cleared with no report over the limit": lambda totals: (
            f"{totals.events['false alarm']} of {totals.events['closed']}"
        ),
        "All-clears with a new alert within 3 h": lambda totals: (
            f"{totals.events['reversed']} of {totals.events['closed']}"
        ),
        "Share of the time under an alert": lambda totals: f"{totals.under_alert / totals.time:.0%}",
    }
    table = format_table(
        ["", *columns],
        [[name, *map(format_cell, columns.values())] for name, format_cell in formatters.items()],
    )
    note = f"{counts.time / DAY:.0f} days, with the bundle `{models.station.card.name}`."
    publish_table("docs/alerts.md", "replay", f"{table}\n\n{note}")


def compare_policies(rows, models):
    """Print each policy's counts at the windiest training airports, for 15 kt across the longest runway."""

    def count_strong_winds(row):
        path = WIDE_DIRECTORY / row["group"] / f"{row['icao']}.metar.csv.gz"
        return sum(
            (report.speed_ms or 0) > 9 for report in read_reports(path, [row["icao"]], EPOCH)[row["icao"]]
        )

    tested = next(row["tested"] for row in rows if row["icao"] == "LPMA")
    training = [row for row in rows if (row["group"], row["role"]) == ("network", "train") and row["runway"]]
    chosen = sorted(training, key=count_strong_winds)[-TRAINING_AIRPORT_COUNT:]
    policies = [
        NO_DEBOUNCE,
        *(
            DEFAULT_POLICY._replace(clear_at_once_below=p, clear_after=h * HOUR)
            for p in (0, 0.01, 0.02, 0.05)
            for h in (1, 2, 3, 6)
        ),
        *(DEFAULT_POLICY._replace(repeat_after=h * HOUR) for h in (1, 3, 6, 12, 24)),
    ]
    counts = {policy: AlertCounts() for policy in policies}
    for row in chosen:
        limits = (Limit(name="crosswind", runway=row["runway"], crosswind_kt=15),)
        for (risks, exceedance_times), policy in product(
            replay_periods(row | {"tested": tested}, models, limits), counts
        ):
            count_alerts(counts[policy], risks, exceedance_times, "watch", policy)
    header = [
        "At once below",
        "After, h",
        "Repeat, h",
        "Alerts a week",
        "Reversed",
        "Under alert",
        "Announced",
    ]
    lines = [
        [
            *(
                policy.clear_at_once_below,
                policy.clear_after / HOUR,
                policy.repeat_after / HOUR,
                totals.format_weekly_rate("risk.raised"),
            ),
            *(
                f"{ratio:.1%}"
                for ratio in (totals.compute_ratio("reversed", "closed"), totals.under_alert / totals.time)
            ),
            f"{len(totals.announced_h)} of {len(totals.warnings_h)}",
        ]
        for policy, totals in counts.items()
    ]
    print(*(row["icao"] for row in chosen), models.station.card.name)
    print(format_table(header, lines))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--choose", action="store_true")
    with (WIDE_DIRECTORY / "airports.csv").open() as file, TemporaryDirectory() as empty_directory:
        run = compare_policies if parser.parse_args().choose else publish_madeira_table
        run(list(csv.DictReader(file)), ModelRegistry(Path(empty_directory)).get_models("LPMA"))


if __name__ == "__main__":
    main()
