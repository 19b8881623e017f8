"""Runs the service's jobs on a simulated clock, as a script under either version's code.

Each line of standard input is a JSON `[time, job names]`. The response is a line with their CPU seconds.
"""

import json
import logging
import sys
import time
from datetime import datetime
from importlib.util import find_spec
from unittest.mock import patch

import psutil

if find_spec("windvane.live_settings"):  # b7f7a10
    from windvane.live_settings import LiveSettings
    from windvane.service.jobs import open_service_jobs
    from windvane.store.database import open_store as open_database
    from windvane.store.transactions import Transactions

    from windvane.sources.http import Pace as RateLimiter
else:
    from windvane.cli.wiring import open_service_jobs
    from windvane.settings.loading import LiveSettings
    from windvane.sources.http import RateLimiter
    from windvane.storage.database import open_database
    from windvane.storage.transactions import Transactions

# These report a problem while their newest cycle is due but not yet published.
CYCLE_JOBS = ("gfs", "ifs", "aloft")


def get_cpu_s():
    """Return the CPU time of this process and of its GRIB decoders."""
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


def main():
    logging.disable()
    now, live = datetime.fromisoformat(sys.argv[1]), LiveSettings.load()
    store = Transactions(open_database(live.current))

    def get_time():
        return now

    with patch.object(RateLimiter, "wait"), open_service_jobs(live, store, get_time, simulated=True) as jobs:
        jobs_by_name = {job.name: job for job in jobs}
        for time_text, names in map(json.loads, sys.stdin):
            now, start_s = datetime.fromisoformat(time_text), get_cpu_s()
            for name in names:
                jobs_by_name[name].run(store, get_time)
                if name not in CYCLE_JOBS and (problem := jobs_by_name[name].last_problem):
                    raise SystemExit(f"Job {name!r} failed: {problem}")
            print(get_cpu_s() - start_s, flush=True)
    store.engine.dispose()


if __name__ == "__main__":
    main()
