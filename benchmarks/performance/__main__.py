"""Time the current code beside the last release, and rebuild the tables of docs/performance.md."""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.performance import commands, jobs, peers, routes, scale
from benchmarks.performance.versions import prepare_versions
from benchmarks.tables import publish_table
from windvane.domain.times import utc_now

PARTS = ("routes", "jobs", "commands", "disk", "scale", "peers")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the directory of real GRIB and reports")
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS, help="`scale` needs wrk")
    parser.add_argument(
        "--airports",
        type=int,
        nargs="+",
        default=[2, 200, 5000],
        metavar="COUNT",
        help=f"by default 2 200 5000. `jobs` omits counts above {jobs.MAX_AIRPORTS}, and `scale` those below "
        f"{scale.MIN_AIRPORTS}, unless no other is given",
    )
    parser.add_argument("--rounds", type=int, default=1, help="minimum runs of each job and command")
    parser.add_argument("--print-only", action="store_true", help="leave the docs unchanged")
    return parser.parse_args()


def build_table(part, versions, now, arguments):
    data_directory, counts = arguments.data.resolve(), sorted(arguments.airports)
    match part:
        case "routes":
            return routes.build_table(versions, now, counts)
        case "jobs":
            return jobs.build_table(versions, now, counts, arguments.rounds)
        case "commands":
            return commands.build_table(versions, data_directory, arguments.rounds)
        case "disk":
            return jobs.build_disk_table(versions, now)
        case "scale":
            return scale.build_table(versions, now, counts)
        case "peers":
            return peers.build_table(data_directory)


def main():
    arguments = parse_arguments()
    with TemporaryDirectory() as directory:
        versions, now = prepare_versions(Path(directory)), utc_now()
        for part in arguments.only:
            start_s = time.monotonic()
            text = build_table(part, versions, now, arguments)
            if arguments.print_only:
                print(f"\n{text}")
            else:
                publish_table("docs/performance.md", part, text)
            print(f"`{part}` took {time.monotonic() - start_s:.0f} s.", flush=True)


if __name__ == "__main__":
    main()
