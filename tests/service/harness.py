"""The real jobs, database and API in one process, with loopback sources and a fake clock."""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from unittest.mock import patch

import numpy as np
import pytest
from fastapi.testclient import TestClient
from sqlalchemy import select

from tests.service.faulty_sources import FaultySources
from tests.sources.grib.shared_decoder import get_shared_decoder
from tests.storage.template import open_test_database
from windvane.api.app import create_app
from windvane.cli.wiring import open_service_jobs
from windvane.demo.weather import simulate_gfs_wind_ms
from windvane.domain.airport_directory import find_airport
from windvane.domain.times import HOUR, parse_time
from windvane.domain.weather_models import GFS
from windvane.settings.loading import LiveSettings
from windvane.settings.schema import Settings
from windvane.sources.http import RateLimiter
from windvane.storage import tables
from windvane.storage.reader import StorageReader
from windvane.storage.transactions import Transactions
from windvane.ui.routes import register_pages

START = datetime(2026, 3, 4, 10, tzinfo=UTC)
SIMULATED_AIRPORTS = [find_airport(icao) for icao in ("LPMA", "LPPS")]


@dataclass
class FakeClock:
    now: datetime = START

    def __call__(self):
        return self.now


class ServiceHarness:
    def __init__(self, settings, sources, clock):
        self.settings, self.sources, self.clock = settings, sources, clock
        self.running = ExitStack()

    def start(self, **changes):
        """Start or restart the service, with `changes` applied to its settings."""
        self.running.close()
        self.settings = self.settings.model_copy(update=changes)
        self.store = Transactions(open_test_database(self.settings))
        self.running.callback(self.store.engine.dispose)
        self.reader = StorageReader(self.store.engine)
        self.live = LiveSettings(self.settings)
        self.jobs = self.running.enter_context(open_service_jobs(self.live, self.store, self.clock))
        app = create_app(self.reader, self.live, self.clock)
        register_pages(app)
        self.web = TestClient(app)

    def run(self, hours_later=0):
        """Advance the clock, and run each job once."""
        self.clock.now += hours_later * HOUR
        for job in self.jobs:
            job.run(self.store, self.clock)

    def get_forecast(self, icao="LPMA"):
        response = self.web.get(f"/forecast/{icao}")
        assert response.status_code == 200, response.text
        return response.json()

    def get_gfs_cycle(self):
        return parse_time(self.get_forecast()["gfs_cycle"])

    def read_reports(self, icao, start, end):
        columns = tables.reports.c
        query = select(tables.reports).where(columns.icao == icao, columns.time.between(start, end))
        with self.store.begin_read() as connection:
            return connection.execute(query.order_by(columns.time)).all()

    def get_job_problem(self, job):
        return self.reader.read_job_statuses()[job].problem


@contextmanager
def open_harness(data_directory, simulated=SIMULATED_AIRPORTS, **settings):
    clock = FakeClock()
    with (
        FaultySources(simulated, clock) as sources,
        patch.object(RateLimiter, "wait", lambda _: None),
        patch("windvane.cli.wiring.GribDecoder", get_shared_decoder),
    ):
        values = {
            "airports": ["LPMA"],
            "data_dir": data_directory,
            "history_days": 0,
            **sources.settings,
            **settings,
        }
        harness = ServiceHarness(Settings(**values), sources, clock)
        with harness.running:
            harness.start()
            yield harness


def assert_grid_matches_simulation(grid, cycle):
    """Compare a `/grid` response with the simulated winds, which covers every step in between."""
    for point in grid["points"]:
        leads = [(parse_time(step["valid_time"]) - cycle) // HOUR for step in point["gfs"]]
        true_ms = [simulate_gfs_wind_ms(point["latitude"], point["longitude"], cycle, lead) for lead in leads]
        assert leads == list(GFS.leads_h)
        served_ms = [(step["u_ms"], step["v_ms"]) for step in point["gfs"]]
        assert np.array(served_ms) == pytest.approx(np.array(true_ms), abs=0.011)
