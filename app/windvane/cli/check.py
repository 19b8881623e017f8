"""`windvane check`: tests the database, the bundles, each source, the receivers and the clock.

The optional checks import their modules themselves, so that the command starts sooner.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import httpx
import orjson
from sqlalchemy.exc import DBAPIError

from windvane.domain.airports import Airport
from windvane.domain.errors import StorageError, WindvaneError
from windvane.domain.times import DAY, format_time, utc_now
from windvane.domain.weather_models import find_cell
from windvane.inference.bundle import BundleError
from windvane.inference.registry import ModelRegistry
from windvane.jobs.clock import ClockMonitor
from windvane.settings.schema import Settings
from windvane.sources.aviation_weather import AviationWeather
from windvane.sources.grib.decoder import GribDecoder
from windvane.sources.http import FailureKind, SourceError, download_required, get_host, open_client
from windvane.sources.metar_archive import MetarArchive
from windvane.sources.mirrors import MirrorClient
from windvane.sources.open_meteo import OpenMeteoClient
from windvane.sources.runways import load_runways
from windvane.storage.database import describe_database_error, get_database_url, open_database
from windvane.storage.health import find_corruption, is_deleted_but_in_use, record_job_success
from windvane.storage.reader import StorageReader
from windvane.storage.tables import sources

# Enough to tell a dead feed from a silent airport.
MAX_SAMPLED_AIRPORTS = 20
_ADVICE = {
    FailureKind.NOT_PUBLISHED: "Check {setting} and this machine's clock.",
    FailureKind.THROTTLED: "Wait an hour, and see what else asks it from this address.",
    FailureKind.BAD_RESPONSE: "Check {setting}, and whether a proxy changes the replies.",
    FailureKind.UNREACHABLE: "Check {setting}, HTTPS_PROXY, and that the firewall allows the host.",
}


class CheckResult(NamedTuple):
    status: Literal["ok", "off", "FAILED"]
    subject: str
    detail: str


def run_checks(settings: Settings, now: datetime, *, send_test_alert: bool = False) -> Iterator[CheckResult]:
    """Check the database, the bundles, each source and the clock, and yield each result."""
    airports = settings.list_served_airports()
    icaos = [airport.icao for airport in airports]
    yield _run_check("Store", partial(_check_database, settings, icaos))
    yield _run_check("Bundles", partial(_check_bundles, settings, icaos))
    if not settings.gfs_mirrors:
        detail = "None can be made without GFS, except from files with --grib: set WINDVANE_GFS_MIRRORS."
        yield CheckResult("FAILED", "Forecasts", detail)
    with open_client(trust_env=True) as http, GribDecoder() as decoder:
        clock = ClockMonitor(http, settings.list_source_urls(), utc_now)
        for model in settings.list_grib_models():
            for mirror in model.mirrors or [""]:
                client = MirrorClient(replace(model, mirrors=(mirror,)), http, decoder)
                check = partial(_check_mirror, client, airports[0], now)
                yield _run_source_check(model.label, f"{model.name.upper()}_MIRRORS", mirror, check)
        open_meteo = OpenMeteoClient(http, settings.open_meteo_url, settings.open_meteo_key, utc_now)
        for name in (model.name for model in settings.list_point_models()):
            check = partial(_check_point_model, open_meteo, name, airports[:MAX_SAMPLED_AIRPORTS])
            yield _run_source_check(name, "OPEN_METEO_URL", settings.open_meteo_url, check)
        feed, sample = AviationWeather(http, settings.metar_url), icaos[:MAX_SAMPLED_AIRPORTS]
        archive = MetarArchive(http, archive_url := settings.metar_archive_url)

        def check_feed() -> str:
            return f"{len(feed.fetch_reports(sample, 3))} in the last 3 h."

        def check_archive() -> str:
            return f"{len(archive.fetch_reports(sample, now - DAY, now))} in the last day."

        yield _run_source_check("Reports", "METAR_URL", settings.metar_url, check_feed)
        yield _run_source_check("Past reports", "METAR_ARCHIVE_URL", archive_url, check_archive)
        check = partial(_check_runways, http, settings)
        yield _run_source_check("Runways", "RUNWAYS_URL", settings.runways_url, check)
        if url := settings.flights_url:
            yield _run_source_check(
                "Schedule", "FLIGHTS_URL", url, partial(_check_schedule, http, settings, now)
            )
        if send_test_alert:
            yield from _send_test_alerts(http, settings, now)
    yield _check_clock(clock)


def _run_source_check(subject: str, setting: str, location: str, check: Callable[[], str]) -> CheckResult:
    """Run `check` on the source at `location`, or report the source as off if that is empty."""
    if not location:
        return CheckResult("off", subject, f"WINDVANE_{setting} is empty.")
    source = get_host(location) if "://" in location else location
    return _run_check(f"{subject} from {source}", check, f"WINDVANE_{setting}")


def _run_check(subject: str, check: Callable[[], str], setting: str = "") -> CheckResult:
    """Run `check`, which returns the detail of a success, and turn its error into a failed result."""
    try:
        return CheckResult("ok", subject, check())
    except SourceError as error:
        return CheckResult("FAILED", subject, f"{error} {_ADVICE[error.kind].format(setting=setting)}")
    except DBAPIError as error:
        return CheckResult("FAILED", subject, f"{describe_database_error(error)}.")
    except (WindvaneError, OSError) as error:
        return CheckResult("FAILED", subject, str(error))


def _check_database(settings: Settings, icaos: Sequence[str]) -> str:
    """Describe the database and its newest forecast, or raise if it is corrupt or cannot be written."""
    url = get_database_url(settings)
    if url.drivername == "sqlite" and is_deleted_but_in_use(Path(url.database or "")):
        raise StorageError(
            f"{url.database} has been deleted while the service runs: restore a backup, and restart it."
        )
    engine = open_database(settings)
    if corruption := find_corruption(engine):
        raise StorageError(corruption)
    if problem := StorageReader(engine).get_write_problem():
        raise StorageError(problem)
    with engine.begin() as connection:
        record_job_success(connection, "check", utc_now())
        connection.execute(sources.delete().where(sources.c.name == "check"))
    summaries = StorageReader(engine).read_summaries(icaos).values()
    issued = [summary.issued_at for summary in summaries if summary.issued_at]
    state = f"The newest forecast is from {format_time(max(issued))}." if issued else "No forecast yet."
    return f"{engine.url.set(query={})}. {state}"


def _check_schedule(http: httpx.Client, settings: Settings, now: datetime) -> str:
    """Fetch the schedule and report its count of upcoming flights, or raise if it has a bad row."""
    from windvane.briefing.schedule_merge import merge_schedule
    from windvane.briefing.watched_schedule import WatchedSchedule
    from windvane.jobs.schedule import fetch_schedule
    from windvane.readers.schedule import parse_schedule

    content, source = fetch_schedule(http, settings.flights_url)
    parsed = parse_schedule(content, source, now, default_zone=settings.flights_time_zone)
    schedule = merge_schedule(WatchedSchedule(), parsed, settings, now)
    detail = f"Flights still to come: {len(schedule.get_upcoming_ids(now))}."
    if problems := schedule.bad_rows:
        first = f"The first is in row {problems[0].row}: {problems[0].message}"
        raise WindvaneError(f"{detail} Problems: {len(problems)}. {first}")
    return detail


def _send_test_alerts(http: httpx.Client, settings: Settings, now: datetime) -> Iterator[CheckResult]:
    """Send a heartbeat, if configured, and a test alert to each receiver, and yield each result."""
    from windvane.alerts.messages import build_test_alert
    from windvane.alerts.outbox import generate_alert_id
    from windvane.alerts.receivers import Receiver, build_receivers
    from windvane.alerts.transport import Envelope, send_alert
    from windvane.jobs.watchdog import MAX_HEARTBEAT_RESPONSE_BYTES

    def send(receiver: Receiver) -> str:
        body = orjson.dumps(build_test_alert(settings.public_url, now))
        send_alert(http, receiver.settings, Envelope(generate_alert_id(), "test", body))
        return "It has taken the test alert."

    def send_heartbeat() -> str:
        download_required(http, heartbeat_url, max_bytes=MAX_HEARTBEAT_RESPONSE_BYTES)
        return "It has taken a heartbeat."

    if heartbeat_url := settings.heartbeat_url.get_secret_value():
        yield _run_check(f"Heartbeat to {get_host(heartbeat_url)}", send_heartbeat, "heartbeat_url")
    if not settings.alerts:
        advice = "Add an [[alerts]] table to the file that WINDVANE_CONFIG names."
        yield CheckResult("FAILED", "Alerts", advice)
    for receiver in build_receivers(settings.alerts).values():
        yield _run_check(receiver.name, partial(send, receiver))


def _check_clock(clock: ClockMonitor) -> CheckResult:
    """Return whether the system clock agrees with the sources' times, as a check result."""
    if problem := clock.get_problem():
        return CheckResult("FAILED", "Clock", problem)
    if clock.is_confirmed():
        return CheckResult("ok", "Clock", "It agrees with the sources.")
    return CheckResult("off", "Clock", "The sources gave no time, or do not agree.")


def _check_bundles(settings: Settings, icaos: Sequence[str]) -> str:
    """Load the models of `icaos` and return their names, or raise `BundleError` if any fails to load."""
    registry = ModelRegistry(settings.data_dir)
    pairs = {registry.get_models(icao) for icao in icaos}
    if registry.load_errors:
        advice = "Run windvane-train rollback, or train again."
        raise BundleError(" ".join([*registry.load_errors.values(), advice]))
    return "; ".join(sorted(f"{pair.stft.card.name} with {pair.station.card.name}" for pair in pairs)) + "."


def _check_mirror(client: MirrorClient, airport: Airport, now: datetime) -> str:
    """Download one step of the newest due cycle or, if that is not published yet, of the previous one."""
    newest, previous = client.model.list_due_cycles(now)[:2]
    cells = [find_cell(airport.latitude, airport.longitude)]
    try:
        client.fetch_cycle(newest, client.model.leads_h[-1:], cells)
    except SourceError as error:
        if error.kind is not FailureKind.NOT_PUBLISHED:
            raise
        client.fetch_cycle(newest := previous, client.model.leads_h[-1:], cells)
    return f"It has the cycle of {format_time(newest)}."


def _check_point_model(client: OpenMeteoClient, name: str, airports: Sequence[Airport]) -> str:
    """Fetch the Open-Meteo model `name`, and report which of `airports` it does not cover."""
    uncovered = []
    for airport, winds in zip(airports, client.fetch_winds(name, airports, 0), strict=True):
        if isinstance(winds, SourceError):
            raise winds
        if not len(winds.valid_epoch_h):
            uncovered.append(airport.icao)
    return f"It does not cover {', '.join(uncovered)}." if uncovered else "It has the wind."


def _check_runways(http: httpx.Client, settings: Settings) -> str:
    """Load the runways, and report which served airports have no known heading."""
    headings = load_runways(http, settings.runways_url, settings.data_dir, settings.list_served_airports())
    if missing := [icao for icao, ends in headings.items() if not ends]:
        icaos = ", ".join(missing[:MAX_SAMPLED_AIRPORTS])
        return f"No heading is known at {icaos}: give `runways` in the settings file."
    return "Every airport has its headings."
