"""One flight to Lisbon, where the simulated wind is light unless a test injects a strong one."""

import json
import os
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta

from standardwebhooks import Webhook

from tests.sources.stub_server import Response, run_stub_server
from windvane.domain.airport_directory import find_airport

SECRET = "whsec_" + "c2VjcmV0" * 4
AIRPORTS = [find_airport(icao) for icao in ("LPMA", "LPPT", "EHAM")]
HEADER = "flight,destination,eta,aircraft,alternates\n"
FLIGHT = "XY123,LIS,2026-03-04T11:30Z,JET,AMS\n"
AIRCRAFT = {"JET": {"max_wind_kt": 30}}
LISBON_LIMITS = {"LPPT": {"limits": [{"name": "local", "max_wind_kt": 30}]}}
# Over the limit, and below gale force.
OVER_LIMIT_WIND = "01022G33KT"


def run_jobs(harness, hours_later=0, names=None, *, prune=False):
    """Advance the clock, run each job or those in `names` once, and wait for the deliveries."""
    harness.clock.now += timedelta(hours=hours_later)
    for job in harness.jobs:
        if job.name in names if names else prune or "pruning" not in job.name:
            job.run(harness.store, harness.clock)
            for thread in threading.enumerate():
                if thread.name == "delivery":
                    thread.join()


def write_settled_file(path, text):
    """Write `text` with an old modification time, so that the schedule job does not wait for it."""
    (new := path.with_suffix(".new")).write_text(text)
    os.utime(new, (time.time() - 5,) * 2)
    return str(new.replace(path))


def inject_exceedance(sources, *times):
    """Make Lisbon's reports at `times` exceed the limit, but not gale force."""
    over = {int(item.timestamp()): item for item in times}

    def inject(request):
        if request.target.startswith("/feed/metar") and (response := request.build_response()).body:
            entries = json.loads(response.body)
            for entry in entries:
                if entry["icaoId"] == "LPPT" and (at := over.get(entry["obsTime"])):
                    raw = f"METAR LPPT {at:%d%H%M}Z 01022G35KT 9999 FEW020 18/12 Q1020"
                    entry |= {"wdir": 10, "wspd": 22, "wgst": 35, "rawOb": raw}
            return replace(response, body=json.dumps(entries).encode())
        return None

    sources.fault = inject


class FakeReceiver:
    def __init__(self):
        self.respond = lambda request: Response(status=204)

    @property
    def alerts(self):
        """The alerts with verified signatures, one per id."""
        verify = Webhook(SECRET).verify
        return list(
            {
                request.headers["webhook-id"]: verify(request.body, dict(request.headers))
                for request in self.requests[:]
            }.values()
        )

    @property
    def types(self):
        return [alert["type"] for alert in self.alerts]

    def build_settings(self, **overrides):
        return {"webhook": f"{self.url}/hook?token=t0ken", "secret": SECRET, **overrides}


@contextmanager
def run_receiver():
    receiver = FakeReceiver()
    with run_stub_server(lambda request: receiver.respond(request)) as (receiver.url, receiver.requests):
        yield receiver
