"""Write `b7f7a10.tar.xz`: both databases and a site's bundles, with the release's responses and alerts.

The weather is simulated. The script runs on the code of b7f7a10, never on the current code:

    mkdir /tmp/release && git archive b7f7a10 | tar -x -C /tmp/release && cd /tmp/release
    uv run --all-extras env PYTHONPATH=. OPENBLAS_NUM_THREADS=1 python PATH/TO/write_b7f7a10.py
"""

import json
import logging
import os
import subprocess
import tarfile
import tempfile
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import patch

from tests.alerts.airline import SECRET, report_over, save
from tests.forecasting.made import cycles, reports, write_gfs, write_reports
from tests.service.rig import rig_in
from tests.sources.scripted import Reply, scripted_server
from tests.store.postgres import postgres_server
from typer.testing import CliRunner
from windvane.airport_directory import find_airport
from windvane.weather_models import GFS
from windvane_training.evaluation.trial import Gain

from windvane.settings import Settings
from windvane_training.cli import app as training_app

# A Friday: the next midnight adds a week to the climatology.
END = datetime(2026, 3, 6, 22, tzinfo=UTC)
HOUR, MINUTE = timedelta(hours=1), timedelta(minutes=1)
AIRPORTS = [find_airport("LPMA"), find_airport("LPPT")]
# A receiver is identified by its URL, so these have no port. A proxy on loopback answers for the host.
RECEIVERS = [
    {"webhook": "http://receiver.invalid/webhook-up", "secret": SECRET, "airports": ["LPPT"]},
    {"webhook": "http://receiver.invalid/webhook-down", "secret": SECRET, "airports": ["LPPT"]},
    {"notify": "json://receiver.invalid/chat-up"},
    {"notify": "json://receiver.invalid/chat-down"},
]
SCHEDULE = """flight,destination,eta,aircraft,alternates
XY1,LIS,2026-03-06T19:00Z,JET,
XY2,LIS,2026-03-06T23:45Z,JET,FNC
XY3,LIS,2026-03-07T09:00Z,JET,
XY4,LIS,soon,JET,
"""
PATHS = [
    *(f"/forecast/{icao}" for icao in ("LPMA", "LPPT")),
    "/forecast/LPMA?issued_before=2026-03-04T10:30Z&hours=6",
    "/forecast/LPPT?issued_before=2026-03-05T10:30Z&hours=6&aircraft=JET",
    "/forecast/LPPT?issued_before=2026-03-06T17:30Z&hours=6&aircraft=JET",
    "/forecast/LPMA/grid",
    "/forecast/LPMA/aloft",
    *(f"/verification/{icao}" for icao in ("LPMA", "LPPT")),
    "/flights",
    "/alerts?since=2026-03-01T00:00Z",
]


def build_settings(max_wind_kt):
    return {
        "airports": ["LPMA", "LPPT"],
        "airport": {"LPPT": {"limits": [{"name": f"wind {max_wind_kt}", "max_wind_kt": max_wind_kt}]}},
        "aircraft": {"JET": {"max_wind_kt": max_wind_kt + 1}},
        "alerts": RECEIVERS,
        "history_days": 42,
        "aloft": True,
    }


def train_site_bundles(data_directory):
    """Run `windvane-train airport` on three months, too few for a clear gain, so any gain is accepted."""
    start = datetime(2025, 10, 1, tzinfo=UTC)
    gfs = write_gfs(data_directory / "gfs.csv", cycles(92, start=start, leads=GFS.history_leads_h))
    observations = write_reports(data_directory / "reports.csv", reports(92, start=start))
    with patch.object(Gain, "is_clear", property(lambda gain: gain.mean > 0)):
        arguments = ["airport", "LPMA", "--gfs", str(gfs), "--observations", str(observations)]
        result = CliRunner().invoke(training_app, arguments, env={"WINDVANE_DATA_DIR": str(data_directory)})
    logging.root.handlers.clear()  # the command's handler writes to a stream that is now closed
    assert "Installed" in result.output, result.output


def run_at(harness, now):
    harness.clock.now = now
    for _ in range(2):
        harness.run()
        for thread in threading.enumerate():
            if thread.name == "delivery":
                thread.join()


def run_service(data_directory, database_url):
    """Run the release until `END`, and return what it then serves."""
    schedule_path = save(data_directory / "flights.csv", SCHEDULE)
    with rig_in(data_directory, AIRPORTS, database_url=database_url, **build_settings(28)) as harness:
        harness.start(ifs_mirrors=harness.sources.ifs_mirrors, alerts=())
        for hours_before_end in 60, 54, 48, 42, 36, 30, 24, 18, 12:
            run_at(harness, END - hours_before_end * HOUR)
        harness.clock.now += MINUTE
        changed = Settings(**build_settings(30))
        harness.start(
            flights_url=schedule_path, **{name: getattr(changed, name) for name in build_settings(30)}
        )
        report_over(harness.sources, END - 5 * HOUR, END)
        for hours_before_end in 6, 5, 4, 3.5, 1, 0:
            run_at(harness, END - hours_before_end * HOUR)
        return {path: harness.web.get(path).raise_for_status().json() for path in PATHS}


def dump_postgresql(url):
    command = [*Path("/usr/lib/postgresql").glob("*/bin/pg_dump"), "pg_dump"][0]
    dump = subprocess.check_output([command, "--no-owner", "--rows-per-insert=1000", url], text=True)
    return "".join(line for line in dump.splitlines(keepends=True) if not line.startswith("\\"))


def write_archive(directory):
    def respond(request):
        return Reply(status=503 if request.path.endswith("down") else 200)

    train_site_bundles(directory)
    with scripted_server(respond) as (proxy_url, _), postgres_server() as create_database:
        os.environ |= {"http_proxy": proxy_url, "no_proxy": "127.0.0.1"}
        responses = {"sqlite": run_service(directory, "")}
        responses["postgresql"] = run_service(directory, url := create_database())
        (directory / "postgresql.sql").write_text(dump_postgresql(url))
    manifest = {"now": END.isoformat(), "settings": build_settings(30), "responses": responses}
    (directory / "manifest.json").write_text(json.dumps(manifest))
    with tarfile.open(Path(__file__).with_name("b7f7a10.tar.xz"), "w:xz") as archive:
        for name in ("models", "windvane.sqlite3", "postgresql.sql", "flights.csv", "manifest.json"):
            archive.add(
                directory / name, name, filter=lambda entry: entry.replace(uname="", gname="", deep=False)
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_archive(Path(temporary_directory))
