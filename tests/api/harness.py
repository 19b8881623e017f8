"""The real application on a real database, into which a test writes known forecasts, reports and TAFs."""

import socket
import time
from contextlib import contextmanager
from datetime import timedelta
from threading import Thread

import numpy as np
import uvicorn
from fastapi.testclient import TestClient

from tests.aviation.factories import NOW, make_forecast
from tests.storage.template import open_test_database
from windvane.api.app import create_app
from windvane.aviation.metar import parse_metar
from windvane.aviation.taf import parse_taf
from windvane.domain.airports import build_runways
from windvane.domain.records import GridWinds, Report, Taf, TafGroup
from windvane.domain.times import HOUR, to_epoch_h
from windvane.domain.weather_models import find_cell
from windvane.domain.wind import MS_PER_KT
from windvane.settings.loading import LiveSettings
from windvane.settings.schema import Settings
from windvane.storage.airports import register_airports, save_runways, save_settings
from windvane.storage.forecasts import Issue, save_issues
from windvane.storage.observations import save_reports, save_tafs
from windvane.storage.reader import StorageReader
from windvane.ui.routes import register_pages

RUNWAYS = {"LPMA": {"05": 44.7, "23": 224.7}, "LPPS": {"18": 178.0, "36": 358.0}}


class ApiHarness:
    def __init__(self, data_dir, simulated=False, runways=RUNWAYS, **settings):
        settings = Settings(data_dir=data_dir, **settings)
        self.now, self.engine, airports = NOW, open_test_database(settings), settings.list_served_airports()
        self.write(register_airports, {a.icao: find_cell(a.latitude, a.longitude) for a in airports})
        self.write(
            save_runways, {a.icao: build_runways(runways.get(a.icao, {})) for a in airports}, NOW - 24 * HOUR
        )
        self.write(save_settings, airports, settings.aircraft, NOW - 24 * HOUR)
        self.live = LiveSettings(settings)
        self.app = create_app(StorageReader(self.engine), self.live, lambda: self.now, simulated=simulated)
        register_pages(self.app)
        self.client = TestClient(self.app)
        self.get = self.client.get

    def write(self, save, *arguments):
        """Call `save(connection, *arguments)` in a transaction."""
        with self.engine.begin() as connection:
            save(connection, *arguments)

    def issue(self, *winds, **changes):
        """Store a forecast issued now. The arguments are those of `make_forecast`."""
        forecast = make_forecast(*winds, **{"issued_at": self.now} | changes)
        cycle_h, leads = to_epoch_h(forecast.cycle), np.arange(3, 43)
        hourly = GridWinds(np.full(40, cycle_h), cycle_h + leads, np.arange(320.0).reshape(40, 4, 2) / 10)
        self.write(save_issues, [Issue(forecast, hourly[::3], hourly, 0)])
        return self

    def add_report(self, direction, speed_kt, raw=""):
        speed_ms = speed_kt and speed_kt * MS_PER_KT
        self.write(save_reports, [Report("LPMA", self.now, speed_ms, direction, None, raw)])
        return self

    def add_metar(self, wind, minutes_ago=0, icao="LPMA", corrected=False):
        """Store a METAR that was observed `minutes_ago`, and is received now."""
        time = self.now - timedelta(minutes=minutes_ago)
        raw = f"METAR {icao} {time:%d%H%M}Z {wind} 9999"
        self.write(save_reports, [Report(icao, time, *parse_metar(raw).wind, raw, corrected)], self.now)
        return self

    def add_taf_text(self, text, issued_at=None, icao="LPMA"):
        issued_at = issued_at or self.now
        taf = parse_taf(icao, issued_at, f"TAF {icao} {issued_at:%d%H%M}Z {text}")
        self.write(save_tafs, [taf], self.now)
        return self

    def add_taf(self, raw="TAF LPMA", hours=24):
        end = NOW + hours * HOUR
        groups = (
            TafGroup(None, None, NOW, end, None, 14 * MS_PER_KT, 10, None),
            TafGroup("TEMPO", 30, NOW + 3 * HOUR, NOW + 6 * HOUR, None, 20 * MS_PER_KT, 360, 32 * MS_PER_KT),
        )
        self.write(save_tafs, [Taf("LPMA", NOW - HOUR, NOW, end, raw, groups)])
        return self

    def get_forecast(self, icao="LPMA", **query):
        response = self.get(f"/forecast/{icao}", params=query)
        assert response.status_code == 200, response.text
        return response.json()

    def serve_on_loopback(self):
        return serve_on_loopback(self.app)


@contextmanager
def serve_on_loopback(app):
    """Run `app` in a thread, and yield its URL."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := Thread(target=server.run, args=[[listener]])).start()
        while thread.is_alive() and not server.started:
            time.sleep(0.01)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def get_warning_codes(response):
    return [warning["code"] for warning in response["warnings"]]


def get_risk(response):
    return response["risk"]["level"], [reason["code"] for reason in response["risk"]["reasons"]]


def join_reasons(response):
    return " ".join(reason["message"] for reason in response["risk"]["reasons"])
