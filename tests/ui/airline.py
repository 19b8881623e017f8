"""A fictional airline's twenty airports and its schedule, with each kind of weather that a page shows."""

import os

import httpx
import numpy as np

from tests.api.harness import RUNWAYS, ApiHarness
from tests.aviation.factories import NOW
from tests.service.instance import wait_until
from windvane.alerts.notifier import Notifier
from windvane.aviation.shear import LevelWinds
from windvane.domain.records import ModelForecast
from windvane.domain.times import HOUR, to_epoch_h
from windvane.domain.wind import METRES_PER_FT, MS_PER_KT, compute_vector
from windvane.jobs.schedule import ScheduleJob
from windvane.storage.cycles import save_aloft
from windvane.storage.schedule import ServedAirports
from windvane.storage.transactions import Transactions

LOW_RISK_AIRPORTS = [
    *("LPPT", "LPPR", "LPFR", "LEMD", "LEBL", "LFPG", "EGLL", "EGKK"),
    *("EIDW", "EHAM", "EBBR", "EDDM", "LSZH", "LOWW", "LIRF"),
]
# A calm, late data, no forecast, Madeira's own limits, and last of all a gale over parallel runways.
AIRPORTS = [*LOW_RISK_AIRPORTS, "LPPS", "EICK", "EKCH", "LPMA", "EDDF"]
FRANKFURT = {
    "07L": 69.6,
    "07C": 69.6,
    "07R": 69.6,
    "25L": 249.6,
    "25C": 249.6,
    "25R": 249.6,
    "18": 180,
    "36": 360,
}
EAST_WEST = {"09": 90, "27": 270}
A320 = {
    "max_wind_kt": 50,
    "landing": {
        "dry": {"crosswind_kt": 33, "gust_crosswind_kt": 38, "tailwind_kt": 10},
        "wet": {"crosswind_kt": 12, "tailwind_kt": 5},
    },
    "takeoff": {"dry": {"crosswind_kt": 33, "tailwind_kt": 10}},
}
# From 11Z. The wind is lightest from 18Z to 20Z.
MADEIRA = [(360, 6), (360, 14), (360, 20, 31), (None, 4), *[(320, 17)] * 3, *[(360, 3)] * 3, *[(20, 14)] * 38]
MADEIRA_TAF = (
    "0410/0516 01014KT 9999 FEW020 PROB30 TEMPO 0413/0416 36020G32KT BECMG 0418/0420 36005KT "
    "TEMPO 0500/0506 4000 -SHRA"
)
SCHEDULE = """flight,origin,etd,destination,eta,alternates,aircraft,condition
WV1,LPPT,2026-03-04T11:00Z,LPPR,2026-03-04T12:00Z,,A320,
WV2,LPPT,2026-03-04T11:30Z,LPMA,2026-03-04T13:00Z,EDDF LPPS,A320,wet
WV3,,,LPPT,2026-03-08T09:00Z,,A320,
WV4,,,LPPT,soon,,A320,
"""


class ScheduleHarness(ApiHarness):
    def __init__(self, data_dir, **settings):
        self.schedule_file = data_dir / "flights.csv"
        super().__init__(data_dir, aircraft={"A320": A320}, flights_url=str(self.schedule_file), **settings)

    def run_jobs(self, schedule=SCHEDULE, *, evaluates_risks=True):
        """Write `schedule`, and run the jobs that read it, record each change of risk and send alerts."""
        self.schedule_file.write_text(schedule)
        os.utime(self.schedule_file, (0, 0))
        transactions, live = Transactions(self.engine), self.live
        with httpx.Client(trust_env=False) as http:
            dependencies = http, transactions, live, ServedAirports(self.engine, live), lambda: self.now
            schedule_job = ScheduleJob(*dependencies)
            for _ in range(2):  # a removal must be read twice
                schedule_job.run()
            if evaluates_risks:
                Notifier(*dependencies).run()
                wait_until(self._has_tried_each_receiver)
        return self

    def _has_tried_each_receiver(self):
        alerts = self.get("/alerts").json()["alerts"]
        waiting = {alert["receiver"] for alert in alerts if alert["status"] == "waiting"}
        return waiting <= {alert["receiver"] for alert in alerts if alert["problem"]}


class AirlineHarness(ScheduleHarness):
    def __init__(self, data_dir, airports=AIRPORTS, **settings):
        super().__init__(
            data_dir,
            runways=dict.fromkeys(airports, EAST_WEST) | RUNWAYS | {"EDDF": FRANKFURT},
            airports=airports,
            aloft=True,
            **settings,
        )
        for icao in set(LOW_RISK_AIRPORTS) & set(airports):
            self.add_metar("27008KT", icao=icao).issue(*[(270, 8)] * 48, icao=icao, spread=0.1)
        self.add_metar("00000KT", icao="LPPS").issue(*[(None, 0)] * 48, icao="LPPS")
        for minutes_ago, wind in (90, "35012G24KT"), (60, "36011KT"), (30, "VRB03KT"), (0, "01007KT"):
            self.add_metar(wind, minutes_ago)
        ifs = {
            "further_models": {
                "ifs": ModelForecast(NOW - 10 * HOUR, 0.5, np.tile(compute_vector(6, 350), (48, 1)))
            }
        }
        self.add_taf_text(MADEIRA_TAF).issue(*MADEIRA, spread=0.1, **ifs).write(
            save_aloft, {"LPMA": _make_level_winds()}
        )
        if "EDDF" in airports:
            self.add_metar("35031G43KT", icao="EDDF").issue(*[(350, 31, 45)] * 48, icao="EDDF", spread=0.1)
        if "EICK" in airports:
            self.issue(*[(270, 8)] * 20, icao="EICK", spread=0.1, cycle=NOW - 16 * HOUR)


def _make_level_winds():
    """Return winds 1,000 and 2,000 ft above Madeira's runway. At 13Z they are 360° at 32 kt and 35 kt."""
    hours = to_epoch_h(NOW) + np.arange(0, 51, 3)
    levels = [
        [
            [*compute_vector(kt * MS_PER_KT, 360), (192 + ft) * METRES_PER_FT]
            for kt, ft in ((32, 1000), (35 + step, 2000))
        ]
        for step in range(-1, len(hours) - 1)
    ]
    return LevelWinds(
        to_epoch_h(NOW) - 4, np.array([975, 950]), hours, np.array(levels), np.zeros((len(hours), 3))
    )
