"""An airline's simulated week on the real service: light winds, except where a test sets one."""

import json
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

from tests.alerts.harness import run_jobs, run_receiver, write_settled_file
from tests.service.harness import START, open_harness
from windvane.demo.server import Response
from windvane.domain.airport_directory import find_airport
from windvane.domain.times import HOUR, to_epoch_h
from windvane.domain.wind import compute_vector
from windvane.settings.schema import ReceiverSettings

AIRPORTS = [find_airport(icao) for icao in ("LPPT", "LPPR", "EHAM")]
AIRCRAFT = {"JET": {"max_wind_kt": 30}, "PROP": {"max_wind_kt": 25}}
HEADER = "flight,destination,eta,aircraft,alternates"
LIGHT_WIND_MS = compute_vector(3, 10)
KNOT_MS = 1852 / 3600


def to_time(hours):
    return START + hours * HOUR


def format_row(flight, destination, eta_h, aircraft="JET", alternates=""):
    return f"{flight},{destination},{to_time(eta_h):%Y-%m-%dT%H:%MZ},{aircraft},{alternates}"


class WeekHarness:
    """Times are hours after `START`. `service` is the `ServiceHarness`, with `web`, `clock` and `sources`."""

    def __init__(self, directory, chat, webhook):
        self.schedule_path, self.chat, self.webhook = directory / "flights.csv", chat, webhook
        self.fault = None
        """Takes a request to a source, and returns a response or None."""
        self.service = None
        self._winds, self._reports, self._tafs = [], [], {}

    @property
    def hours(self):
        return (self.service.clock() - START) / HOUR

    def set_wind(self, icao, start_h, end_h, speed_kt, direction_deg=10):
        """Set a wind that the reports have, and that the model runs fetched from now on forecast."""
        self._winds.append(
            (find_airport(icao), start_h, end_h, compute_vector(speed_kt * KNOT_MS, direction_deg))
        )

    def set_reports(self, icao, start_h, end_h, text):
        """Replace the reports' wind group with `text`, such as `01022G35KT +RA`. No model forecasts it."""
        self._reports.append((icao, start_h, end_h, text))

    def set_taf(self, icao, text):
        """Issue a TAF for 30 hours, with `text` after its period. Without this, an airport has no TAF."""
        now = self.service.clock()
        self._tafs[icao] = {
            "icaoId": icao,
            "issueTime": f"{now:%Y-%m-%dT%H:%M:%SZ}",
            "rawTAF": f"TAF {icao} {now:%d%H%M}Z {now:%d%H}/{now + 30 * HOUR:%d%H} {text}",
        }

    def write_schedule(self, *rows, header=HEADER):
        """Replace the schedule. It is polled once here, since a removal counts only at the second poll."""
        write_settled_file(self.schedule_path, "\n".join([header, *rows, ""]))
        if self.service:
            self.step(only=["schedule"])

    def build_chat_settings(self, path="chat", **overrides):
        return {"notify": f"{self.chat.url.replace('http', 'json')}/{path}", **overrides}

    def set_receivers(self, *receivers):
        """Restart the service with these `[[alerts]]` tables."""
        self.service.start(alerts=tuple(ReceiverSettings(**settings) for settings in receivers))

    def step(self, hours=0, only=None, *, prune=False):
        """Advance the clock, and run each job or those named in `only` once."""
        run_jobs(self.service, hours, only, prune=prune)
        self.service.sources.requests.clear()

    @contextmanager
    def shift_clock(self, skew):
        """Make the service's clock wrong by `skew`, while the sources keep the true time."""
        clock = self.service.clock
        clock.now += skew
        with patch.object(self.service.sources, "_clock", lambda: clock.now - skew):
            yield
        clock.now -= skew

    def get(self, path, **parameters):
        return self.service.web.get(path, params=parameters).raise_for_status().json()

    def pop_chat_messages(self):
        """Return the (path, title, text) of each message since the last call."""
        requests, self.chat.requests[:] = self.chat.requests[:], []
        bodies = [(request.path, json.loads(request.body)) for request in requests]
        return [
            SimpleNamespace(path=path[1:], title=body["title"], text=body["message"]) for path, body in bodies
        ]

    def pop_webhooks(self):
        alerts, self.webhook.requests[:] = self.webhook.alerts, []
        return alerts

    def simulate_wind_ms(self, latitude, longitude, epoch_h):
        latitude, longitude = np.broadcast_arrays(latitude, longitude)
        wind_ms = np.full((*latitude.shape, 2), LIGHT_WIND_MS)
        for airport, start_h, end_h, vector_ms in self._winds:
            if start_h <= epoch_h - to_epoch_h(START) <= end_h:
                wind_ms[np.hypot(latitude - airport.latitude, longitude - airport.longitude) < 1] = vector_ms
        return wind_ms

    def respond(self, request):
        if response := self.fault and self.fault(request):
            return response
        if request.target.startswith("/feed/taf"):
            return Response(200, json.dumps(list(self._tafs.values())).encode())
        if request.target.startswith("/feed/metar") and (response := request.build_response()).body:
            entries = [self._edit_report(entry) for entry in json.loads(response.body)]
            return replace(response, body=json.dumps([entry for entry in entries if entry]).encode())
        return None

    def _edit_report(self, entry):
        hours = (entry["obsTime"] - START.timestamp()) / 3600
        for icao, start_h, end_h, text in reversed(self._reports):
            if icao == entry["icaoId"] and start_h <= hours <= end_h:
                groups = entry["rawOb"].split()
                raw = " ".join([*groups[:3], text or "", *groups[4:]])
                return text and {key: entry[key] for key in ("icaoId", "obsTime", "metarType")} | {
                    "rawOb": raw
                }
        return entry


@contextmanager
def open_week(directory, *rows, header=HEADER, **settings):
    """Yield a service that watches `rows` for a chat named `desk` and a webhook named `ops`. No job has run.

    `set_reports` with the text None withholds the reports.
    """
    with run_receiver() as chat, run_receiver() as webhook:
        week = WeekHarness(directory, chat, webhook)
        week.write_schedule(*rows, header=header)
        defaults = {
            "airports": [airport.icao for airport in AIRPORTS],
            "aircraft": AIRCRAFT,
            "flights_url": str(week.schedule_path),
            "alerts": [week.build_chat_settings(name="desk"), webhook.build_settings(name="ops")],
            "poll_seconds": 0.001,
        }
        with (
            patch("windvane.demo.weather._simulate_true_wind_ms", week.simulate_wind_ms),
            open_harness(directory, AIRPORTS, **defaults | settings) as week.service,
        ):
            week.service.sources.fault = week.respond
            yield week
