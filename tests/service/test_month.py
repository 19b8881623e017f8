import gc
import os
import random
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from unittest.mock import patch

import psutil
from sqlalchemy import select

from tests.service.faults import FEED_FAULTS, MIRROR_FAULTS, limit_to_model, truncate_archive
from tests.service.faulty_sources import EndlessHeaders
from tests.service.harness import START, assert_grid_matches_simulation, open_harness
from windvane.cli.server import MALLOC_ENVIRONMENT
from windvane.demo.server import Response
from windvane.domain.times import DAY, HOUR, parse_time
from windvane.domain.weather_models import GFS, IFS
from windvane.sources import http
from windvane.storage.tables import cycles

NEVER_PUBLISHED = START.replace(day=11, hour=12)
# Fewer steps make the month quicker. The faults touch that of 21 h.
LEADS_H = {GFS: GFS.leads_h[:7], IFS: (6, 9, 12, 21)}


class SkippingTime:
    """Replaces `time` in the HTTP client, so that endless headers reach the timeout at once."""

    skipped_s = 0

    def monotonic(self):
        return time.monotonic() + self.skipped_s

    def send_endless_headers(self, request):
        self.skipped_s += http.BASE_TIMEOUT_S
        return EndlessHeaders()


def shuffle_faults(rng, fake_time):
    """Return each fault once, in random order. A mirror fault affects GFS, IFS or both."""
    on_mirrors = [
        rng.choice([fault, fault, limit_to_model(GFS, fault), limit_to_model(IFS, fault)])
        for fault, _ in MIRROR_FAULTS.values()
    ]
    faults = [*on_mirrors, *FEED_FAULTS.values(), truncate_archive(3), fake_time.send_endless_headers]
    return rng.sample(faults, len(faults))


def measure_footprint():
    """Return the resident megabytes, thread count and file descriptor count."""
    gc.collect()
    processes = [
        psutil.Process(),
        *(p for p in psutil.Process().children() if "grib" in str(p.cmdline())),
    ]
    megabytes = sum(process.memory_info().rss for process in processes) / 1e6
    return megabytes, threading.active_count(), sum(process.num_fds() for process in processes)


def test_month_of_random_faults_ingests_every_available_cycle(tmp_path):
    """Run in a fresh process, like the jobs, so that its memory use is the month's alone."""
    with patch.dict(os.environ, MALLOC_ENVIRONMENT), ProcessPoolExecutor(1, get_context("spawn")) as process:
        process.submit(simulate_month, tmp_path).result()


def simulate_month(tmp_path):
    rng, fault, footprints = random.Random(0), None, []
    http.time = fake_time = SkippingTime()
    faults = shuffle_faults(rng, fake_time)
    for model, leads_h in LEADS_H.items():
        object.__setattr__(model, "leads_h", leads_h)
    with open_harness(tmp_path, history_days=5, keep_days=5) as harness:
        harness.start(ifs_mirrors=harness.sources.ifs_mirrors)
        unpublished = f"{NEVER_PUBLISHED:%Y%m%d/%H}"
        harness.sources.fault = lambda request: (
            Response(404) if unpublished in request.target else fault and fault(request)
        )
        harness.run()
        while harness.clock() < START + 30 * DAY:
            if rng.random() < 0.8:
                fault = faults.pop() if faults and rng.random() < 0.55 else None
            harness.run(hours_later=8)
            harness.sources.requests.clear()
            if (response := harness.web.get("/forecast/LPMA")).status_code != 503:
                forecast = response.raise_for_status().json()
                cycle = parse_time(forecast["gfs_cycle"])
                assert (forecast["status"] == "late") == (harness.clock() - cycle > 11 * HOUR)
                assert parse_time(forecast["hours"][0]["valid_time"]) > harness.clock()
                assert_grid_matches_simulation(harness.web.get("/forecast/LPMA/grid").json(), cycle)
            if (harness.clock() - START) / DAY in (10, 30):
                footprints.append(measure_footprint())
        fault = None
        for _ in range(2):
            harness.run(hours_later=6)

        assert not faults
        for model in (GFS, IFS):
            query = select(cycles.c.cycle).filter_by(model=model.name).where(cycles.c.cycle >= START)
            with harness.store.begin_read() as connection:
                stored = set(connection.scalars(query))
            assert stored == set(model.list_due_cycles(harness.clock(), harness.clock() - START)) - {
                NEVER_PUBLISHED
            }
        assert (
            len(harness.read_reports("LPMA", START, harness.clock()))
            == 2 * (harness.clock() - START) // HOUR + 1
        )
    growth = [late - early for early, late in zip(*footprints, strict=True)]
    # Connections come and go, each with a thread in the simulated sources and a file at either end.
    assert all(increase <= limit for increase, limit in zip(growth, (20, 4, 8), strict=True)), footprints
