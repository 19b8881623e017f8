"""`windvane serve` ingests a cycle for many airports under load. Wall time: use an idle machine."""

import re
import signal
import subprocess
import time
from contextlib import suppress

import psutil

from benchmarks.performance.comparison import format_ratios
from benchmarks.performance.databases import connect, create_template, open_data_directory, sample_airports
from tests.ports import find_free_port
from windvane.demo.server import Response, SimulatedSources
from windvane.domain.times import utc_now
from windvane.domain.weather_models import GFS

# With fewer, the cycle is over before wrk has a useful sample.
MIN_AIRPORTS = 100
RANDOM_AIRPORT_SCRIPT = """codes = {%s}
request = function() return wrk.format(nil, "/forecast/" .. codes[math.random(#codes)]) end"""
STORED_QUERY = "SELECT count(*) FROM {} icao = 'LPMA' AND cycle = ?"
SERVED_QUERY = "SELECT count(*) FROM airports JOIN forecasts USING (icao, issued_at) WHERE cycle = ?"
REISSUED_QUERY = "SELECT count(*) FROM airports WHERE issued_at >= ?"


class GatedSources(SimulatedSources):
    """Simulated sources that publish only the GFS cycles before `end_cycle`."""

    end_cycle = None

    def build_response(self, target, byte_range):
        if (match := re.search(r"gfs\.(\d{8}/\d\d)", target)) and match[1] >= f"{self.end_cycle:%Y%m%d/%H}":
            return Response(404)
        return super().build_response(target, byte_range)


class ServiceMonitor:
    def __init__(self, pid, database):
        self.process, self.database, self.peak_mb = psutil.Process(pid), database, 0

    def wait_for_rows(self, query, time_parameter, row_count):
        """Poll until `query` counts `row_count` rows, tracking the peak memory, and return the seconds."""
        start_s = time.monotonic()
        while self.database.execute(query, [int(time_parameter.timestamp())]).fetchone()[0] < row_count:
            if self.process.status() == psutil.STATUS_ZOMBIE:
                raise SystemExit("`windvane serve` exited.")
            with suppress(psutil.NoSuchProcess):
                processes = [self.process, *self.process.children(recursive=True)]
                memory_mb = sum(process.memory_full_info().pss for process in processes) / 1e6
                self.peak_mb = max(self.peak_mb, memory_mb)
            time.sleep(0.1 + row_count / 10_000)
        return time.monotonic() - start_s

    def get_jobs_cpu_s(self):
        return sum(sum(child.cpu_times()[:2]) for child in self.process.children())


def build_table(versions, now, airport_counts):
    template, columns = create_template(versions[0], now), {}
    for count in [count for count in airport_counts if count >= MIN_AIRPORTS] or airport_counts:
        release, current = (measure_cycle(version, template, now, count) for version in versions)
        columns[f"{count:,}"] = {name: (release[name], current[name]) for name in release}
    largest = f"{max(airport_counts):,}"
    return format_ratios("Measure", f"At {largest}", columns, largest)


def measure_cycle(version, template, now, airport_count):
    """Start the service, publish a GFS cycle while wrk sends requests, and return the results by row name."""
    port = find_free_port()
    cycle = next(cycle for cycle in GFS.list_due_cycles(now) if GFS.get_arrival_time(cycle) <= now)
    with (
        open_data_directory(version, template, now, airport_count, before_cycle=cycle) as settings,
        GatedSources(sample_airports(airport_count), utc_now) as sources,
        connect(settings["data_dir"]) as database,
    ):
        script_path = version.work_directory / "load.lua"
        script_path.write_text(RANDOM_AIRPORT_SCRIPT % str(settings["airports"])[1:-1])
        wrk_command = ["wrk", "-t1", "-c16", "-d1h", "--timeout", "60s", "--latency", "-s", script_path]
        sources.end_cycle, start_time = cycle, utc_now()
        # The report feed stays disabled, so that no new report makes an airport due meanwhile.
        settings |= sources.mirror_settings
        settings |= {"poll_seconds": 10}
        with version.start_command(["serve", "--port", port], settings, stderr=subprocess.DEVNULL) as service:
            try:
                monitor = ServiceMonitor(service.pid, database)
                startup_s = monitor.wait_for_rows(REISSUED_QUERY, start_time, airport_count)
                sources.end_cycle += GFS.cycle_interval
                has_gfs_table = database.execute("PRAGMA table_info(gfs)").fetchall()  # as b7f7a10 has
                source = "gfs WHERE" if has_gfs_table else "cycles WHERE model = 'gfs' AND"
                monitor.wait_for_rows(STORED_QUERY.format(source), cycle, 1)
                wrk_command.append(f"http://127.0.0.1:{port}")
                with subprocess.Popen(wrk_command, stdout=subprocess.PIPE, text=True) as wrk:
                    try:
                        initial_cpu_s = monitor.get_jobs_cpu_s()
                        cycle_s = monitor.wait_for_rows(SERVED_QUERY, cycle, airport_count)
                        cpu_s = monitor.get_jobs_cpu_s() - initial_cpu_s
                        time.sleep(max(0, 1 - cycle_s))  # wrk needs a second to report on few airports
                    finally:
                        wrk.send_signal(signal.SIGINT)
                    request_rate, p99_ms = parse_wrk_output(wrk.communicate()[0])
            finally:
                service.terminate()
    return {
        "From the start to all reissued, s": startup_s,
        "From a cycle stored to all served, s": cycle_s,
        "The jobs' CPU time meanwhile, s": cpu_s,
        "Peak memory, MB": monitor.peak_mb,
        "99th percentile of the requests meanwhile, ms": p99_ms,
        "Requests a second meanwhile (more is better)": request_rate,
    }


def parse_wrk_output(output):
    """Return the requests per second and the 99th percentile of the latency in milliseconds."""
    if "Non-2xx" in output or "Socket errors" in output:
        raise SystemExit(f"Requests failed:\n{output}")
    latency, unit = re.search(r"99%\s+([\d.]+)(\w+)", output).groups()
    request_rate = float(re.search(r"Requests/sec:\s+([\d.]+)", output)[1])
    return request_rate, float(latency) * {"us": 1e-3, "ms": 1, "s": 1e3}[unit]
