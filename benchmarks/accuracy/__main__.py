"""Rebuilds the tables of docs/accuracy.md and benchmarks/accuracy/README.md."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.accuracy import airports, degraded, four_points, wide, windows, world
from benchmarks.accuracy.runner import BenchmarkRunner
from benchmarks.tables import publish_table

PARTS = {
    "world": world.build_tables,
    "wide": wide.build_tables,
    "windows": windows.build_tables,
    "weather-models": airports.build_weather_model_tables,
    "site": airports.build_site_tables,
    "degraded": degraded.build_tables,
    "four-points": four_points.build_tables,
}
MANUAL_TABLES = ("risk level", "world wind", "world chances", "wide wind", "weather models")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, required=True, help="holds data/ and tools/")
    parser.add_argument("--work", type=Path, required=True, help="keeps the models; empty it to train again")
    parser.add_argument("--only", choices=PARTS, action="append")
    parser.add_argument("--jobs", type=int, default=2, help="how many commands run at once")
    arguments = parser.parse_args()
    runner = BenchmarkRunner(arguments.shared.resolve(), arguments.work.resolve(), arguments.jobs)
    runner.work_directory.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for part in arguments.only or PARTS:
            for name, table in PARTS[part](runner, pool):
                page = "docs/accuracy.md" if name in MANUAL_TABLES else "benchmarks/accuracy/README.md"
                publish_table(page, name, table)


if __name__ == "__main__":
    main()
