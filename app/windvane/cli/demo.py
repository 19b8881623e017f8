"""`windvane demo`: the real service on simulated sources, started with a week of past forecasts."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from windvane.aviation.taf import parse_taf
from windvane.cli.server import configure_logging, run_service
from windvane.cli.wiring import open_service_jobs
from windvane.demo import feeds as airline
from windvane.demo.server import SimulatedSources
from windvane.demo.weather import simulate_steps
from windvane.domain.airport_directory import find_airport
from windvane.domain.airports import Airport
from windvane.domain.records import Taf
from windvane.domain.times import DAY, HOUR, Clock, floor_time, parse_time, utc_now
from windvane.domain.weather_models import find_cell
from windvane.settings.loading import LiveSettings
from windvane.settings.schema import ReceiverSettings, Settings
from windvane.storage.cycles import save_cycle
from windvane.storage.database import open_database
from windvane.storage.observations import save_tafs
from windvane.storage.schedule import SCHEDULE_JOB
from windvane.storage.transactions import Transactions

logger = logging.getLogger(__name__)

HISTORY_DAYS = 7
# Not every hour, so that the demo starts soon. A verdict beside the TAF needs cases on seven days.
REPLAYED_HOURS_AGO = (*range(156, 24, -24), *range(24, 0, -4), 1, 0)
# Early enough for the first screen to know the changes of its last hour.
SCHEDULE_READ_HOURS_AGO = 1


@dataclass
class _ReplayClock:
    """The sources share it with the replayed jobs, which would otherwise take their clock for wrong."""

    real_clock: Clock
    replayed_time: datetime | None = None

    def __call__(self) -> datetime:
        return self.replayed_time or self.real_clock()


def serve_demo(host: str, port: int) -> None:
    """Run the service on simulated weather until interrupted."""
    configure_logging("text", logging.WARNING)
    with open_demo_settings(utc_now) as settings:
        configure_logging(settings.log_format)
        logger.info("The weather is simulated. Open http://%s:%d/", host, port)
        run_service(LiveSettings(settings), host, port, simulated=True)


@contextmanager
def open_demo_settings(clock: Clock) -> Iterator[Settings]:
    """Start the simulated sources, and yield settings that use them and a replayed data directory."""
    clock = _ReplayClock(clock)
    with (
        TemporaryDirectory(prefix="windvane-demo-") as directory,
        SimulatedSources([find_airport(icao) for icao in airline.AIRPORTS], clock) as sources,
    ):
        # Unlike `Settings()`, this reads no environment variable, so it cannot reach the real database.
        settings = Settings.model_construct(
            airports=airline.AIRPORTS,
            aircraft={airline.AIRCRAFT_TYPE: airline.AIRCRAFT},
            flights_url=sources.flights_url,
            data_dir=Path(directory),
            alerts=(
                ReceiverSettings.model_validate(
                    {
                        "name": "demo-desk",
                        "webhook": f"{sources.url}/alerts",
                        "secret": airline.WEBHOOK_SECRET,
                    }
                ),
            ),
            aloft=True,
            history_days=HISTORY_DAYS,
            open_meteo_url=sources.open_meteo_url,
            open_meteo_models=airline.OPEN_METEO_MODELS,
            **sources.settings,
        ).model_copy(update=sources.mirror_settings)
        _replay_recent_days(settings, clock)
        yield settings


def _replay_recent_days(settings: Settings, clock: _ReplayClock) -> None:
    """Issue forecasts from simulated weather as if the service had been up for the last week.

    The reports can be fetched at once: a forecast reads none from after its own time.
    The cycles are saved directly: downloading them from the simulated mirrors would double the start time.
    So are the TAFs, of which the feed gives only the newest.
    """
    store, airports, end = Transactions(open_database(settings)), settings.list_served_airports(), clock()
    cells = {airport.icao: find_cell(airport.latitude, airport.longitude) for airport in airports}
    pending = [
        (model, cycle)
        for model in settings.list_grib_models()
        for cycle in model.list_due_cycles(end, settings.history_days * DAY + model.cycle_interval)
    ]

    with open_service_jobs(LiveSettings(settings), store, clock, simulated=True) as job_list:
        jobs = {job.name: job for job in job_list}
        for name in ("report_history", "reports", "runways"):
            jobs[name].run(store, clock)
        for hours_ago in REPLAYED_HOURS_AGO:
            now = clock.replayed_time = floor_time(end, HOUR) - hours_ago * HOUR
            arrived = [(model, cycle) for model, cycle in pending if model.get_arrival_time(cycle) <= now]
            pending = [item for item in pending if item not in arrived]
            with store.begin_write() as connection:
                save_tafs(connection, [_simulate_taf(airport, now) for airport in airports], now)
                for model, cycle in arrived:
                    is_past = model.get_arrival_time(cycle + model.cycle_interval) <= now
                    leads_h = model.history_leads_h if is_past else model.leads_h
                    steps = simulate_steps(model, cycle, leads_h, cells)
                    save_cycle(connection, steps, cells, "", model)
            jobs["open_meteo"].run(store, clock)
            jobs["issue"].run(store, clock)
            if hours_ago <= SCHEDULE_READ_HOURS_AGO:
                jobs[SCHEDULE_JOB].run(store, clock)
    clock.replayed_time = None
    store.engine.dispose()


def _simulate_taf(airport: Airport, now: datetime) -> Taf:
    entry = airline.build_taf_entry(airport, now)
    return parse_taf(airport.icao, parse_time(str(entry["issueTime"])), str(entry["rawTAF"]))
