"""Runs a collection: prints its estimated cost, and then downloads from each source in turn."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import partial
from itertools import chain
from math import ceil
from pathlib import Path

import httpx
from filelock import FileLock, Timeout

from windvane.domain.airports import Airport
from windvane.domain.errors import WindvaneError
from windvane.domain.records import Report
from windvane.domain.times import DAY, floor_time, utc_now
from windvane.domain.weather_models import find_cell
from windvane.jobs.ingest_reports import CHUNK_AIRPORTS, CHUNK_DURATION, ReportBackfill
from windvane.settings.schema import Settings
from windvane.sources.grib.decoder import GribDecoder
from windvane.sources.http import SourceError, open_client
from windvane.sources.metar_archive import MetarArchive
from windvane.storage.airports import register_airports
from windvane.storage.database import open_database
from windvane.storage.observations import TimeSpan, find_unfetched_spans
from windvane.storage.transactions import Transactions
from windvane_training.datasets.collect import cds, holdings
from windvane_training.datasets.collect.download import Download, Echo, Progress, format_duration
from windvane_training.datasets.collect.gfs import plan_gfs_downloads
from windvane_training.datasets.site import read_stored_steps

REPORT_BYTES_PER_DAY = 48 * 110
REPORT_REQUEST_S = 3

DEFAULT_PERIOD = 730 * DAY
# A day's last cycle and reports are in the archives by this time on the next.
ARCHIVES_LAG = DAY / 8


class _RetryingArchive(MetarArchive):
    def __init__(self, http: httpx.Client, url: str, progress: Progress) -> None:
        super().__init__(http, url)
        self._progress = progress

    def fetch_reports(self, icaos: Sequence[str], start: datetime, end: datetime) -> list[Report]:
        reports = self._progress.call_with_retry(partial(super().fetch_reports, icaos, start, end))
        self._progress.count_request()
        return reports


def _plan_report_download(
    http: httpx.Client, url: str, store: Transactions, icaos: Sequence[str], days: TimeSpan
) -> Download:
    """Plan the missing reports from IEM, to be fetched by the service's own backfill job."""
    with store.begin_read() as connection:
        unfetched = find_unfetched_spans(connection, icaos, days)
    request_count, size_bytes = 0, 0.0
    for (start, end), airport_count in Counter(chain.from_iterable(unfetched.values())).items():
        request_count += ceil((end - start) / CHUNK_DURATION) * ceil(airport_count / CHUNK_AIRPORTS)
        size_bytes += (end - start) / DAY * airport_count * REPORT_BYTES_PER_DAY

    def run(progress: Progress) -> None:
        """Backfill the reports of `days` from the archive, with retries."""
        ReportBackfill(_RetryingArchive(http, url, progress), store, icaos, utc_now).backfill(days)

    return Download("Reports from IEM", request_count, size_bytes, request_count * REPORT_REQUEST_S, run)


class CollectionError(WindvaneError):
    pass


def collect_history(
    settings: Settings,
    airports: Sequence[Airport],
    start: datetime,
    end: datetime,
    now: datetime | None = None,
    echo: Echo = print,
) -> None:
    """Download what `load_site` lacks from `start` to `end`. It can be interrupted and run again."""
    now = now or utc_now()
    cells = {airport.icao: find_cell(airport.latitude, airport.longitude) for airport in airports}
    days = _round_to_days(start, end, now - ARCHIVES_LAG)
    with ExitStack() as stack:
        stack.enter_context(_lock_collection(settings))
        store = Transactions(open_database(holdings.get_collection_settings(settings)))
        stack.callback(store.engine.dispose)
        with store.begin_write() as connection:
            register_airports(connection, cells)
        with holdings.open_existing_databases(settings) as engines:
            stored = {airport.icao: read_stored_steps(engines, airport) for airport in airports}
        http, decoder = stack.enter_context(open_client(trust_env=True)), stack.enter_context(GribDecoder())

        downloads = []
        if settings.cds_url and not settings.cds_key.get_secret_value().strip():
            echo(f"Continuing without new ERA5. {cds.KEY_INSTRUCTIONS}")
        elif settings.cds_url:
            boxes = [holdings.Box.from_cell(cell) for cell in cells.values()]
            era5_days = _round_to_days(start, end, now - cds.PUBLICATION_LAG)
            downloads.append(cds.plan_download(settings, cds.SURFACE, boxes, era5_days))
        if url := settings.metar_archive_url:
            downloads.append(_plan_report_download(http, url, store, list(cells), days))
        downloads += plan_gfs_downloads(http, decoder, settings, store, cells, stored, days)
        _run_downloads(downloads, echo)


def collect_levels(
    settings: Settings,
    box: holdings.Box,
    start: datetime,
    end: datetime,
    now: datetime | None = None,
    echo: Echo = print,
) -> list[Path]:
    """Download ERA5 on pressure levels, and return the files, which may also hold other days."""
    box, days = box.align_to_grid(), _round_to_days(start, end, (now or utc_now()) - cds.PUBLICATION_LAG)
    with _lock_collection(settings):
        download = cds.plan_download(settings, cds.LEVELS, [box], days)
        if download.request_count and not settings.cds_url:
            raise CollectionError("ERA5 cannot be collected while WINDVANE_CDS_URL is empty.")
        if download.request_count and not settings.cds_key.get_secret_value().strip():
            raise CollectionError(cds.KEY_INSTRUCTIONS)
        _run_downloads([download], echo)
    files = holdings.list_era5_files(settings, cds.LEVELS.directory, box)
    start_day, end_day = (time.date() for time in days)
    return [path for path, file in files.items() if file.first < end_day and file.last >= start_day]


def _round_to_days(start: datetime, end: datetime, published_until: datetime) -> TimeSpan:
    """Expand the period to whole days, and cut it at the last day complete by `published_until`."""
    first = floor_time(start, DAY)
    last = min(floor_time(end - DAY.resolution, DAY) + DAY, floor_time(published_until, DAY))
    return first, max(first, last)


@contextmanager
def _lock_collection(settings: Settings) -> Iterator[None]:
    """Hold the collection's lock: two processes would fetch everything twice, at twice the allowed rate."""
    directory = holdings.get_collection_directory(settings)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with FileLock(directory / "lock", timeout=0):
            yield
    except Timeout:
        raise CollectionError(f"Another collection is running in {directory}: wait for it to end.") from None
    except OSError as error:
        raise CollectionError(f"Cannot write the downloads to {directory}: {error.strerror}.") from None


def _run_downloads(downloads: Sequence[Download], echo: Echo) -> None:
    """Print the estimates, run every download even if one fails, and then raise for any failures."""
    if not (downloads := [download for download in downloads if download.request_count]):
        echo("There is nothing to download.")
        return
    total = format_duration(sum(download.duration_s for download in downloads))
    echo(f"Downloading may take {total}. It is safe to stop: the same command resumes it.")
    for download in downloads:
        echo(f"  {download}")
    failures = []
    for download in downloads:
        progress = Progress(download.name, download.request_count, echo)
        try:
            with progress:
                download.run(progress)
        except SourceError as error:
            failures.append(f"{download.name}: {error}")
            progress.log(f"failed. {error}")
        else:
            progress.log("done.")
    if failures:
        raise CollectionError(f"{' '.join(failures)} Progress is saved: run the command again to resume.")
