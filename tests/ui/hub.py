"""A fictional airline's 300 flights through one hub, which has a gale in the afternoon."""

from datetime import timedelta

from tests.aviation.factories import NOW
from tests.ui.airline import EAST_WEST, ScheduleHarness
from windvane.domain.times import DAY, HOUR, format_time

HUB, SPOKES = "EHAM", ("LPPT", "LPPR", "LEMD", "LEBL", "EGLL", "LPPS")
# From 10Z. It is a gale from 16Z to 21Z.
STORM = [*[(270, 10)] * 4, *[(360, 26, 37)] * 2, *[(350, 36, 50)] * 6, (360, 26, 37), *[(270, 10)] * 36]
OVERRIDE = {"start": NOW, "end": NOW + 8 * HOUR, "condition": "wet", "landing_runways": ["27"]}
LANDED, CANCELLED, BEYOND = range(12), (100, 101, 102), range(295, 300)
DELAYED, UNTYPED, NEW, REROUTED, REMOVED = 50, 250, 260, 261, 300
MINUTE = timedelta(minutes=1)


def build_schedule(*, is_current=True, flight_count=300):
    """Return flights from and to the hub by turns, over 25 h. The earlier version differs in three."""
    rows = ["flight,origin,destination,alternates,aircraft,std,sta,etd,status"]
    for number in range(flight_count) if is_current else {*range(flight_count), REMOVED} - {NEW}:
        spoke = SPOKES[(number // 2 + (number == REROUTED and not is_current)) % len(SPOKES)]
        route = (HUB, spoke, "LPMA") if number % 2 else (spoke, HUB, "LEMD LPPT")
        std = NOW - 3.5 * HOUR + number * 1500 // flight_count * MINUTE + (number in BEYOND) * 3 * DAY
        etd = format_time(std + 45 * MINUTE) if number == DELAYED else ""
        status = "landed" if number in LANDED else "cancelled" if number in CANCELLED else ""
        times = format_time(std), format_time(std + 2 * HOUR), etd
        rows.append(
            ",".join([f"WV{number:03d}", *route, "" if number == UNTYPED else "A320", *times, status])
        )
    return "\n".join(rows) + "\n"


class HubHarness(ScheduleHarness):
    """At 08:00Z all was quiet. At 09:30Z the gale was forecast, and the schedule changed."""

    def __init__(self, data_dir, hub_winds=STORM, **settings):
        airports = [HUB, *SPOKES, "LPMA"]
        super().__init__(
            data_dir,
            runways=dict.fromkeys(airports, EAST_WEST) | {"LPMA": {"05": 44.7, "23": 224.7}},
            airports=airports,
            airport={"LPPR": {"overrides": [OVERRIDE]}},
            **settings,
        )
        for self.now in NOW - 2 * HOUR, NOW - HOUR / 2:
            is_current = self.now > NOW - HOUR
            for icao in airports:
                winds = hub_winds if is_current and icao == HUB else [(270, 8)] * 49
                self.add_metar("27008KT", icao=icao).issue(*winds, icao=icao, spread=0.1)
            if is_current and hub_winds is STORM:
                self.add_taf_text("0410/0516 27008KT 9999 FEW020 TEMPO 0501/0504 TSRA", icao="LEBL")
            self.run_jobs(build_schedule(is_current=is_current))
        self.now = NOW
