"""The web process's CPU time for one request to each route and page of `windvane serve`."""

import ctypes
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import median

import httpx
from filelock import FileLock

from benchmarks.performance.comparison import format_ratios, measure_interleaved
from benchmarks.performance.databases import (
    FLIGHT_COUNT,
    add_watched_schedule,
    build_schedule,
    connect,
    create_template,
    open_data_directory,
    sample_airports,
)
from tests.ports import find_free_port
from windvane.demo.server import SimulatedSources
from windvane.domain.times import HOUR, format_time, utc_now

MAX_QUERIED_AIRPORTS, BRIEFING_FLIGHT_COUNT = 100, 500
# Each sample is the mean of as many requests as fit in `SAMPLE_S`, and at least one.
SAMPLE_S, MIN_SAMPLE_COUNT, MIN_DURATION_S = 0.02, 3, 1.2
# No route reads these, and they are a third of the database. `gfs` and `ifs` are the release's.
JOB_TABLES = ("prepared", "cycles", "gfs", "ifs")
# These are also measured with every airport changed before each request.
UNCACHED_ROUTES = (
    "GET /forecast/LPMA?eta={eta}&max_crosswind_kt=15",
    "GET /forecast?icao={icaos}&eta={eta}",
    "GET /airport/LPMA",
    "POST /briefing",
    "GET /flights",
    "GET /schedule",
)
ROUTES = (
    "GET /forecast/LPMA",
    "GET /forecast/LPMA?issued_before={past_time}",
    "GET /forecast/LPMA?format=csv",
    "GET /forecast?icao={icaos}",
    "GET /forecast/LPMA/grid",
    "GET /forecast/LPMA/aloft",
    "GET /verification/LPMA",
    "GET /airports",
    "GET /readyz",
    "GET /metrics",
    "GET /",
    "GET /?eta={eta}",
    *UNCACHED_ROUTES,
)


class Server:
    def __init__(self, pid, client, database, icaos, now):
        self._client, self._database, self._now, self._request_count = client, database, now, 0
        self._icaos = ",".join(icaos[:MAX_QUERIED_AIRPORTS])
        self._schedule = build_schedule(icaos[:MAX_QUERIED_AIRPORTS], now, BRIEFING_FLIGHT_COUNT)
        # The process's CPU clock counts nanoseconds, where psutil counts ticks of 10 ms.
        self._cpu_clock = ctypes.c_int()
        ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(self._cpu_clock))

    def get_cpu_s(self):
        return time.clock_gettime(self._cpu_clock.value)

    def wait_until_idle(self, interval_s=0.05):
        """Wait for the end of background work, such as the scan for corruption that `/readyz` starts."""
        previous_cpu_s = 0
        while (cpu_s := self.get_cpu_s()) - previous_cpu_s > interval_s / 50:
            previous_cpu_s = cpu_s
            time.sleep(interval_s)

    def send_request(self, route):
        """Request `route`. The minute of the ETA changes each time, as it does between flights."""
        self._request_count += 1
        method, path = route.format(
            eta=f"{self._now + 5 * HOUR:%Y-%m-%dT%H}:{self._request_count % 60:02d}Z",
            past_time=format_time(self._now - 5 * HOUR),
            icaos=self._icaos,
        ).split()
        content = self._schedule if method == "POST" else None
        return self._client.request(method, path, content=content).raise_for_status()

    def measure_request_ms(self, route, *, after_change):
        deadline, count = time.monotonic() + SAMPLE_S, 0
        start_s = self.get_cpu_s()
        while not count or time.monotonic() < deadline:
            if after_change:
                self._database.execute("UPDATE airports SET revision = revision + 1")
            self.send_request(route)
            count += 1
        return 1000 * (self.get_cpu_s() - start_s) / count


@contextmanager
def run_server(version, template, now, airport_count, sources):
    """Start `windvane serve` as a standby replica, so that no job competes with it or changes its data."""
    with open_data_directory(version, template, now, airport_count, omitted_tables=JOB_TABLES) as settings:
        settings = add_watched_schedule(settings, now) | {"aloft": 1}
        settings["ifs_mirrors"], port = sources.mirror_settings["ifs_mirrors"], find_free_port()
        with version.open_jobs(settings, now) as run_jobs:
            run_jobs(now, "schedule", "airports")
        with (
            FileLock(settings["data_dir"] / "windvane.sqlite3.jobs.lock", thread_local=False),
            version.start_command(["serve", "--port", port], settings, stderr=subprocess.DEVNULL) as process,
            connect(settings["data_dir"]) as database,
            httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120) as client,
        ):
            try:
                server = Server(process.pid, client, database, settings["airports"], now)
                while not is_ready(client):
                    if process.poll() is not None:
                        raise SystemExit(f"`windvane serve` of version {version.name!r} exited.")
                    time.sleep(0.2)
                check_flights(server, "GET /flights", FLIGHT_COUNT)
                check_flights(server, "POST /briefing", BRIEFING_FLIGHT_COUNT)
                server.wait_until_idle()
                yield server
            finally:
                process.terminate()


def is_ready(client):
    """Return whether the server listens. Raise if it does, but has no forecast."""
    try:
        return client.get("/readyz").raise_for_status().is_success
    except httpx.ConnectError:
        return False


def check_flights(server, route, flight_count):
    """Exit unless `route` gives the wind for `flight_count` flights, so that no error is timed."""
    response = server.send_request(route).json()
    if sum(flight["destination"]["wind"] is not None for flight in response["flights"]) != flight_count:
        raise SystemExit(f"{route} does not brief {flight_count} flights: {str(response)[:1000]}")


def measure_route(servers, route, *, after_change):
    """Return each server's median CPU milliseconds for one request."""
    for server in servers:
        if not after_change:
            server.send_request(route)
        server.wait_until_idle()
    measure = partial(Server.measure_request_ms, route=route, after_change=after_change)
    return tuple(map(median, measure_interleaved(measure, servers, MIN_SAMPLE_COUNT, MIN_DURATION_S)))


def measure_routes(versions, now, airport_count):
    """Return each version's CPU milliseconds, by row name."""
    template = create_template(versions[0], now)
    with ExitStack() as stack, ThreadPoolExecutor() as executor:
        sources = stack.enter_context(SimulatedSources(sample_airports(1), utc_now))
        contexts = [run_server(version, template, now, airport_count, sources) for version in versions]
        servers = list(executor.map(stack.enter_context, contexts))
        return {
            f"`{re.sub('{.*?}', '…', route).removeprefix('GET ')}`{suffix}": measure_route(
                servers, route, after_change=bool(suffix)
            )
            for routes, suffix in ((ROUTES, ""), (UNCACHED_ROUTES, ", changed"))
            for route in routes
        }


def build_table(versions, now, airport_counts):
    columns = {f"{count:,}": measure_routes(versions, now, count) for count in airport_counts}
    largest = f"{max(airport_counts):,}"
    return format_ratios("Request", f"CPU ms at {largest}", columns, largest)
