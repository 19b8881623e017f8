"""The API with the real schedule job, an airline's types and runways, and weather that a test sets."""

from tests.alerts.harness import write_settled_file
from tests.api.harness import ApiHarness
from windvane.domain.times import HOUR, floor_time
from windvane.jobs.schedule import ScheduleError, ScheduleJob
from windvane.storage.health import record_job_problem, record_job_success
from windvane.storage.schedule import SCHEDULE_JOB, ServedAirports
from windvane.storage.transactions import Transactions

RUNWAYS = {
    "LPMA": {"05": 44.7, "23": 224.7},
    "LPPR": {"17": 169, "35": 349},
    "LPPT": {"02": 23, "20": 203},
    "EDDM": {"08": 83, "26": 263},
}
TYPES = {
    "JET": {
        "landing": {
            "dry": {"crosswind_kt": 33, "gust_crosswind_kt": 38, "tailwind_kt": 10},
            "wet": {"crosswind_kt": 25, "tailwind_kt": 5},
        },
        "takeoff": {
            "dry": {"crosswind_kt": 29, "tailwind_kt": 10},
            "contaminated": {"crosswind_kt": 16},
        },
    },
    "PROP": {"landing": {"dry": {"crosswind_kt": 20}}, "takeoff": {"dry": {"crosswind_kt": 20}}},
}
CALM = (20, 3)


class ScheduleHarness(ApiHarness):
    def __init__(self, data_dir, **settings):
        self.path, self.winds = data_dir / "flights.csv", dict.fromkeys(RUNWAYS, CALM)
        settings = {"aircraft": TYPES, "flights_url": str(self.path)} | settings
        super().__init__(data_dir, airports=list(RUNWAYS), runways=RUNWAYS, **settings)
        served = ServedAirports(self.engine, self.live)
        self.job = ScheduleJob(None, Transactions(self.engine), self.live, served, lambda: self.now)
        self.set_winds()

    def set_winds(self, **winds):
        """Report and forecast (direction, speed[, gust]) at each named airport, or again at all."""
        self.winds |= winds
        for icao, wind in (winds or self.winds).items():
            coded = f"{wind[0]:03d}{wind[1]:02d}{''.join(f'G{gust}' for gust in wind[2:])}KT"
            self.add_metar(coded, icao=icao, corrected=True)
            self.issue(*[wind] * 49, icao=icao, cycle=floor_time(self.now, HOUR) - 4 * HOUR)
        return self

    def advance(self, hours):
        self.now += hours * HOUR
        return self.set_winds()

    def watch(self, text=None):
        """Save `text` as the schedule, poll it twice, which a removal needs, and return `/flights`."""
        if text is not None:
            write_settled_file(self.path, f"{text}\n")
        for _ in range(2):
            try:
                self.job.run()
                self.write(record_job_success, SCHEDULE_JOB, self.now)
            except ScheduleError as error:
                with self.engine.begin() as connection:
                    record_job_problem(connection, SCHEDULE_JOB, str(error), failed=True)
        return self.get_flights()

    def get_flights(self, **query):
        response = self.get("/flights", params=query)
        assert response.status_code == 200, response.text
        return response.json()

    def post(self, content, **query):
        response = self.client.post("/briefing", content=content, params=query)
        assert response.status_code == 200, response.text
        return response.json()


def format_time(airport):
    """Return an airport's time as day, hour and minute: 04T14:30."""
    return airport and airport["time"][8:16]


def summarize(response, *names):
    """Return the named fields of each flight in `response`, joined by spaces."""
    return [
        " ".join(str(fields[name]) for name in names)
        for flight in response["flights"]
        for fields in [
            flight
            | {"level": flight["risk"]["level"], "icao": flight["destination"]["icao"]}
            | {"eta": format_time(flight["destination"]), "etd": format_time(flight["origin"])}
        ]
    ]


def list_problems(response):
    return [(problem["flight"], problem["detail"]) for problem in response["problems"]]
