"""The CPU time of the jobs on a simulated clock, and the disk space that a day takes."""

import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from datetime import timedelta

from benchmarks.performance.comparison import format_ratios
from benchmarks.performance.databases import (
    INGEST_JOBS,
    ClockedSources,
    add_watched_schedule,
    connect,
    create_template,
    open_data_directory,
    sample_airports,
)
from windvane.domain.times import DAY, HOUR, floor_time

# A round takes about half a second for each airport. `scale` times issuing for more of them.
MAX_AIRPORTS = 500
# Rounds are repeated for this long, so few airports have more samples.
MIN_DURATION_S = 40
MINUTE = timedelta(minutes=1)
POINT_MODELS = ("icon_seamless", "ukmo_seamless", "meteofrance_seamless", "gem_seamless")
# The simulated sources reject every POST, so delivery stops after one attempt and costs next to nothing.
RECEIVER_SETTINGS = """
[[alerts]]
webhook = "{url}/webhook"
secret = "whsec_c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0"
"""


def list_steps(now):
    """Return the (row name, time, job names) of each step after a restart at `now`, in order."""
    report_time = now + 30 * MINUTE
    hour_time = floor_time(report_time, HOUR) + HOUR
    cycle_time = hour_time + 6 * HOUR
    return [
        ("Issuing after a start", now, ["issue"]),
        ("Reading the schedule", now, ["schedule", "airports"]),
        ("Alerts after a start", now, ["alerts"]),
        ("Alerts a minute later", now + MINUTE, ["alerts"]),
        ("Fetching new reports and TAFs", report_time, ["reports", "tafs"]),
        ("Issuing after new reports", report_time, ["issue"]),
        ("Alerts after new reports", report_time, ["alerts"]),
        ("Issuing on the hour", hour_time, ["issue"]),
        ("Fetching a GFS and an IFS cycle", cycle_time, ["gfs", "ifs"]),
        ("Issuing after new cycles", cycle_time, ["issue"]),
        ("Issuing at midnight, with the day's scoring", floor_time(cycle_time, DAY) + DAY, ["issue"]),
    ]


def measure_round(models_by_version, template, sources, now, airport_count):
    """Yield (row name, version, CPU seconds), with each step run by one version after the other.

    `models_by_version` has the point models that each version also uses. Fetching them is not timed.
    """

    def fetch_point_models(version, run_jobs):
        if models_by_version[version]:
            run_jobs(sources.now, "open_meteo")

    sources.now = now
    with ExitStack() as stack:
        drivers = {}
        for version, point_models in models_by_version.items():
            settings = stack.enter_context(open_data_directory(version, template, now, airport_count))
            settings = add_watched_schedule(settings, now, RECEIVER_SETTINGS.format(url=sources.url))
            settings |= sources.settings | {"runways_url": ""}
            if point_models:
                settings |= {"open_meteo_url": sources.open_meteo_url, "open_meteo_models": point_models}
            with connect(settings["data_dir"]) as database:
                database.execute("DELETE FROM prepared")
            with version.open_jobs(settings, now) as run_jobs:
                fetch_point_models(version, run_jobs)
                yield "Issuing with an empty input cache", version, run_jobs(now, "issue")
            drivers[version] = stack.enter_context(version.open_jobs(settings, now))
        for name, sources.now, job_names in list_steps(now):
            for version, run_jobs in drivers.items():
                yield name, version, run_jobs(sources.now, *job_names)
                if "gfs" in job_names:
                    fetch_point_models(version, run_jobs)


def measure_steps(models_by_version, template, now, airport_count, min_round_count):
    """Return each step's minimum CPU seconds, by row name and version."""
    minima_s, round_count = defaultdict(dict), 0
    deadline = time.monotonic() + MIN_DURATION_S
    with ClockedSources(sample_airports(airport_count), now) as sources:
        while round_count < min_round_count or time.monotonic() < deadline:
            for name, version, cpu_s in measure_round(
                models_by_version, template, sources, now, airport_count
            ):
                minima_s[name][version] = min(cpu_s, minima_s[name].get(version, cpu_s))
            models_by_version, round_count = dict(reversed(models_by_version.items())), round_count + 1
    return minima_s


def build_table(versions, now, airport_counts, round_count):
    """Return the table of the steps. At the largest count, the current version also runs with six models."""
    (release, current), template, columns = versions, create_template(versions[0], now), {}
    with_models = replace(current, work_directory=current.work_directory / "point-models")
    counts = [count for count in airport_counts if count <= MAX_AIRPORTS] or airport_counts
    for count in counts:
        headings, models_by_version = {current: f"{count:,}"}, {release: (), current: ()}
        if count == max(counts):
            headings[with_models] = f"{count:,}, {2 + len(POINT_MODELS)} models"
            models_by_version[with_models] = POINT_MODELS
        minima_s = measure_steps(models_by_version, template, now, count, round_count)
        for version, heading in headings.items():
            columns[heading] = {name: (step[release], step[version]) for name, step in minima_s.items()}
    return format_ratios("Job", f"CPU s at {max(counts):,}", columns, f"{max(counts):,}")


def measure_daily_growth_mb(version, template, now):
    """Return how much one airport's database grows in a day, with the jobs run every ten minutes."""
    with (
        open_data_directory(version, template, now, 1) as settings,
        ClockedSources(sample_airports(1), now) as sources,
        version.open_jobs(settings | sources.settings, now) as run_jobs,
        connect(settings["data_dir"]) as database,
    ):
        size_query = "SELECT sum(pgsize) / 1e6 FROM dbstat"
        (initial_mb,) = database.execute(size_query).fetchone()
        for _ in range(DAY // (10 * MINUTE)):
            sources.now += 10 * MINUTE
            run_jobs(sources.now, *INGEST_JOBS, "issue")
        return database.execute(size_query).fetchone()[0] - initial_mb


def build_disk_table(versions, now):
    template = create_template(versions[0], now)
    growths_mb = [measure_daily_growth_mb(version, template, now) for version in versions]
    return format_ratios("Disk", "MB", {"Ratio": {"An airport, a day": growths_mb}}, "Ratio")
