"""Builds the jobs, and injects their sources, database and clock."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NoReturn

from sqlalchemy.exc import DBAPIError

from windvane.alerts.notifier import Notifier
from windvane.domain.airports import Aircraft, Airport
from windvane.domain.errors import StorageError
from windvane.domain.times import Clock
from windvane.domain.weather_models import Cell, find_cell
from windvane.inference.registry import ModelRegistry
from windvane.jobs.clock import ClockMonitor
from windvane.jobs.ingest_models import BackfillQuota, CycleIngester, ingest_winds_aloft
from windvane.jobs.ingest_open_meteo import OpenMeteoIngester
from windvane.jobs.ingest_reports import FeedPoller, ReportBackfill
from windvane.jobs.issue import IssueJob
from windvane.jobs.maintenance import prune_alerts, prune_forecasts, reload_bundles, update_runways
from windvane.jobs.schedule import ScheduleJob
from windvane.jobs.scheduler import Job, run_scheduler
from windvane.jobs.watchdog import Watchdog
from windvane.settings.loading import LiveSettings
from windvane.settings.schema import Settings
from windvane.sources.aviation_weather import AviationWeather
from windvane.sources.grib.decoder import GribDecoder
from windvane.sources.http import open_client
from windvane.sources.metar_archive import MetarArchive
from windvane.sources.mirrors import MirrorClient
from windvane.sources.open_meteo import OpenMeteoClient
from windvane.storage.airports import mark_inputs_changed, register_airports, save_settings
from windvane.storage.database import REQUEST_TIMEOUT_S, connect, describe_database_error
from windvane.storage.schedule import SCHEDULE_JOB, ServedAirports
from windvane.storage.transactions import Transactions, acquire_leadership, raise_if_paused

logger = logging.getLogger(__name__)

HOURLY_S = 3600
# For the jobs that cost about one query when idle.
FAST_INTERVAL_S = 1
CLOCK_INTERVAL_S = 5
POLLS_PER_TAF_POLL = 5


def run_jobs_as_leader(live: LiveSettings, clock: Clock, *, simulated: bool) -> NoReturn:
    """Acquire the leader lock, and run the service's jobs until an error, such as losing it, is raised."""

    def check_lock() -> None:
        """Raise if the jobs are paused or the leader lock has been lost."""
        raise_if_paused(live.current.data_dir)
        lock.check()

    try:
        raise_if_paused(live.current.data_dir)
        with acquire_leadership(connect(live.current, REQUEST_TIMEOUT_S)) as lock:
            check_lock()
            live.refresh()
            store = Transactions(connect(live.current), lock.check_write)
            with open_service_jobs(live, store, clock, simulated=simulated) as jobs:
                logger.info("This instance runs the jobs")
                run_scheduler(jobs, store, clock, check_lock)
    except DBAPIError as error:
        raise StorageError(f"The store failed: {describe_database_error(error)}.") from None


@contextmanager
def open_forecast_jobs(
    settings: Settings,
    served: Sequence[Airport],
    store: Transactions,
    clock: Clock,
    *,
    simulated: bool = False,
) -> Iterator[list[Job]]:
    """Yield the jobs that produce forecasts, in an order that suits running them sequentially."""
    with ExitStack() as stack:
        yield _ForecastJobs(stack, settings, served, store, clock, simulated).jobs


@contextmanager
def open_service_jobs(
    live: LiveSettings, store: Transactions, clock: Clock, *, simulated: bool = False
) -> Iterator[list[Job]]:
    """Yield all the jobs of a running service, which follow changes of the settings and the schedule."""
    with ExitStack() as stack:
        served, poll_s = ServedAirports(store.engine, live), live.current.poll_seconds
        forecasts = _ForecastJobs(stack, live.current, served.get_airports(), store, clock, simulated)
        schedule = Job(SCHEDULE_JOB, ScheduleJob(forecasts.http, store, live, served, clock).run, poll_s)
        alerts = Notifier(forecasts.http, store, live, served, clock)

        def apply_settings() -> bool:
            """Reload the settings, and return whether the served airports or the aircraft types changed."""
            if live.refresh():
                schedule.wake()
            return forecasts.set_airports(served.get_airports(), live.current.aircraft)

        alerts_job = Job("alerts", alerts.run, min(FAST_INTERVAL_S, poll_s))
        jobs = [
            schedule,
            Job("airports", apply_settings, min(FAST_INTERVAL_S, poll_s)),
            *forecasts.jobs,
            Job("alerts_pruning", partial(prune_alerts, store, live.current.keep_days, clock), HOURLY_S),
        ]
        watchdog = Watchdog(alerts, alerts_job, jobs, forecasts.http, store, live, clock)
        yield [*jobs, alerts_job, *watchdog.jobs]


class _ForecastJobs:
    """Owns what outlives a change of airports: the connections, the decoders and the networks."""

    def __init__(
        self,
        stack: ExitStack,
        settings: Settings,
        served: Sequence[Airport],
        store: Transactions,
        clock: Clock,
        simulated: bool,
    ) -> None:
        self._settings, self._store, self._clock = settings, store, clock
        self.http = http = stack.enter_context(open_client(trust_env=not simulated))
        self._clock_monitor = ClockMonitor(http, settings.list_source_urls(), clock)
        self._registry = ModelRegistry(settings.data_dir)
        self._feed = AviationWeather(http, settings.metar_url)
        self._archive = MetarArchive(http, settings.metar_archive_url)
        self._open_meteo = OpenMeteoClient(http, settings.open_meteo_url, settings.open_meteo_key, clock)
        # One decoder per client, so that none blocks another. Its process starts at the first message.
        grib_models = settings.list_grib_models()
        self._clients = [
            MirrorClient(model, http, stack.enter_context(GribDecoder()), clock)
            for model in grib_models
            if model.mirrors
        ]
        self._aloft = MirrorClient(grib_models[0], http, stack.enter_context(GribDecoder()), clock)
        self._quotas = {client.model.name: BackfillQuota() for client in self._clients}
        self._served: Sequence[Airport] = ()
        self._save_served_airports(served, settings.aircraft)
        self.jobs = self._build_jobs(served)

    def set_airports(self, served: Sequence[Airport], types: Mapping[str, Aircraft]) -> bool:
        """Switch the jobs to `served`, and return whether it or `types` changed.

        A run in progress finishes with its previous airports, so no download is lost.
        """
        previous = self._served
        if (served, types) == (previous, self._types):
            return False
        self._save_served_airports(served, types)
        if served != previous:
            for job, rebuilt in zip(self.jobs, self._build_jobs(served), strict=True):
                job.work = rebuilt.work
                job.wake()
            logger.info("Airports: %d", len(served))
        return True

    def _save_served_airports(self, served: Sequence[Airport], types: Mapping[str, Aircraft]) -> None:
        """Save the served airports and aircraft types, and request forecasts for the changed airports."""
        with self._store.begin_write() as connection:
            register_airports(connection, _find_cells(served))
            save_settings(connection, served, types, self._clock())
            # At startup every airport is new, as it must be: the bundles may have changed meanwhile.
            mark_inputs_changed(connection, [airport.icao for airport in set(served) - set(self._served)])
        self._served, self._types = served, types

    def _build_jobs(self, served: Sequence[Airport]) -> list[Job]:
        """Build the enabled ingestion, forecast and maintenance jobs for the `served` airports."""
        settings, store, clock = self._settings, self._store, self._clock
        airports = {airport.icao: airport for airport in served}
        icaos, cells = list(airports), _find_cells(served)
        poll_s, days, jobs = settings.poll_seconds, settings.history_days, []
        for client in self._clients:
            cycles = CycleIngester(client, store, cells, days, clock, self._quotas[client.model.name])
            jobs.append(Job(client.model.name, cycles.ingest_newest, poll_s))
            if days:
                jobs.append(Job(f"{client.model.name}_history", cycles.backfill, poll_s))
        if point_models := settings.list_point_models():
            points = OpenMeteoIngester(self._open_meteo, store, point_models, airports, days, clock)
            # Its cycles are dated by this machine's clock.
            jobs.append(
                Job("open_meteo", lambda: not self._clock_monitor.get_problem() and points.run(), poll_s)
            )
        if settings.metar_url:
            feed = FeedPoller(self._feed, store, icaos, clock)
            jobs.append(Job("reports", feed.poll_reports, poll_s))
            jobs.append(Job("tafs", feed.poll_tafs, POLLS_PER_TAF_POLL * poll_s))
        if settings.metar_archive_url and days:
            history = ReportBackfill(self._archive, store, icaos, clock)
            jobs.append(Job("report_history", partial(history.backfill_recent_days, days), poll_s))
        if settings.runways_url:
            load = partial(update_runways, self.http, store, served, settings, clock)
            jobs.append(Job("runways", load, HOURLY_S))
        monitor, further_models = self._clock_monitor, settings.list_weather_models()[1:]
        issuer = IssueJob(self._registry, store, airports, clock, monitor.is_confirmed, further_models)
        jobs += [
            Job("clock", monitor.check, min(CLOCK_INTERVAL_S, poll_s)),
            Job("bundles", partial(reload_bundles, self._registry, store, icaos), poll_s),
            # A forecast with a wrong issue time would corrupt the verification.
            Job("issue", lambda: not monitor.get_problem() and issuer.run(), FAST_INTERVAL_S),
            Job("pruning", partial(prune_forecasts, store, settings.keep_days, clock), HOURLY_S),
        ]
        if settings.gfs_mirrors and settings.aloft:
            ingest = partial(ingest_winds_aloft, self._aloft, store, airports, clock)
            jobs.append(Job("aloft", ingest, poll_s))
        return jobs


def _find_cells(served: Sequence[Airport]) -> dict[str, Cell]:
    """Return the grid cell of each airport, by ICAO code."""
    return {airport.icao: find_cell(airport.latitude, airport.longitude) for airport in served}
