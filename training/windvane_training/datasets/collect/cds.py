"""ERA5 from the Copernicus Climate Data Store, a month at a time, through ECMWF's own client."""

import os
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import requests
from ecmwf.datastores import Client, Remote
from ecmwf.datastores.processing import DownloadError, LinkError, ProcessingFailedError

from windvane.aviation.metar import sanitize_text
from windvane.domain.atomic_file import write_atomic
from windvane.domain.errors import UserFileError
from windvane.domain.times import DAY
from windvane.domain.weather_models import GFS_SPACING_DEG
from windvane.readers.era5 import read_era5
from windvane.settings.schema import Settings
from windvane.sources.http import FailureKind, SourceError, get_host, open_client
from windvane.storage.observations import TimeSpan
from windvane_training.datasets.collect import holdings
from windvane_training.datasets.collect.download import Download, Progress
from windvane_training.datasets.collect.holdings import Box, Era5File, merge_boxes
from windvane_training.datasets.profiles import PAPER_LEVELS_HPA, PAPER_VARIABLES

KEY_INSTRUCTIONS = (
    "ERA5 needs a free key: register at https://cds.climate.copernicus.eu, accept the licence on the "
    "data set's download page, and set WINDVANE_CDS_KEY to the token on your profile page."
)
# ERA5 is published about five days late, at no fixed time.
PUBLICATION_LAG = 7 * DAY
QUEUE_S_PER_REQUEST = 180
MAX_POLL_INTERVAL_S = 30


@dataclass(frozen=True, slots=True)
class Product:
    directory: str
    dataset: str
    variables: Mapping[str, str]
    """The CDS's name for each short name."""
    levels_hpa: tuple[int, ...] = ()
    max_days: int = 31
    """Per request, to stay under the CDS's cost limit."""


SURFACE = Product(
    holdings.SURFACE_DIRECTORY,
    "reanalysis-era5-single-levels",
    {"u10": "10m_u_component_of_wind", "v10": "10m_v_component_of_wind"},
)
LEVELS = Product(
    "era5-levels",
    "reanalysis-era5-pressure-levels",
    {"u": "u_component_of_wind", "v": "v_component_of_wind", **PAPER_VARIABLES},
    levels_hpa=PAPER_LEVELS_HPA[::-1],
    max_days=4,
)


def plan_download(settings: Settings, product: Product, boxes: Sequence[Box], days: TimeSpan) -> Download:
    """Plan the download of the ERA5 files of `product` that the collection lacks."""
    files = list(_list_missing_files(settings, product, boxes, days))
    fields_per_day = 24 * len(product.variables) * max(1, len(product.levels_hpa))
    value_count = sum(fields_per_day * len(file.days) * _count_points(file.box) for file in files)

    def run(progress: Progress) -> None:
        """Request and download each missing file in turn, with retries."""
        client = _create_client(settings)
        for file in files:
            path = holdings.get_collection_directory(settings) / product.directory / file.name
            progress.log(f"waiting for {file.first} to {file.last} in the CDS's queue.")
            progress.call_with_retry(partial(_download_file, client, product, file, path))
            progress.count_request()

    return Download("ERA5 from the CDS", len(files), 4 * value_count, len(files) * QUEUE_S_PER_REQUEST, run)


def _count_points(box: Box) -> float:
    """Return the number of grid points in `box`."""
    return ((box.north - box.south) / GFS_SPACING_DEG + 1) * ((box.east - box.west) / GFS_SPACING_DEG + 1)


def _list_missing_files(
    settings: Settings, product: Product, boxes: Sequence[Box], days: TimeSpan
) -> Iterator[Era5File]:
    """Yield the files to request, newest first. Nearby boxes that lack the same days share a file."""
    start, end = days
    requested_days = {(start + n * DAY).date() for n in range((end - start).days)}
    boxes_by_period = defaultdict(list)
    for box in boxes:
        files = holdings.list_era5_files(settings, product.directory, box)
        stored_days = {day for file in files.values() for day in file.days}
        for run in _group_consecutive_days(sorted(requested_days - stored_days), product.max_days):
            boxes_by_period[run].append(box)
    for (first, last), group in sorted(boxes_by_period.items(), reverse=True):
        yield from (Era5File(box, first, last) for box in merge_boxes(group))


def _group_consecutive_days(days: Sequence[date], max_days: int) -> Iterator[tuple[date, date]]:
    """Yield the first and last day of each consecutive run of at most `max_days` within one month."""
    keyed = ((day.toordinal() - n, day.month, (day.day - 1) // max_days, day) for n, day in enumerate(days))
    for _, group in groupby(keyed, key=lambda row: row[:-1]):
        run = [day for *_, day in group]
        yield run[0], run[-1]


def _create_client(settings: Settings) -> Client:
    """Create a client that does not retry: its default of 500 tries could block silently for 16 hours."""
    url, key = settings.cds_url.rstrip("/"), settings.cds_key.get_secret_value().strip()
    if not (key.isascii() and key.isprintable()):  # the HTTP library would quote the key in its error
        raise SourceError(FailureKind.BAD_RESPONSE, "WINDVANE_CDS_KEY has invalid characters: copy it again.")
    open_client(trust_env=True).close()  # validates SSL_CERT_FILE and the proxy variables
    verify: Any = os.environ.get("SSL_CERT_FILE") or True  # requests ignores this variable
    with warnings.catch_warnings(action="ignore"):  # the client warns of the service's announcements
        return Client(url, key, verify, progress=False, sleep_max=MAX_POLL_INTERVAL_S, maximum_tries=1)


def _download_file(client: Client, product: Product, file: Era5File, path: Path) -> None:
    """Download and validate one file. The job ID is saved, so that a later run keeps its queue position."""
    job_path, partial_path = path.with_suffix(".job"), path.with_suffix(".part")
    try:
        if not (job := _load_submitted_job(client, job_path)):
            job = client.submit(product.dataset, _build_request(product, file))
            write_atomic(job_path, job.request_id.encode())
        job.download(str(partial_path))
        read_era5([partial_path], product.variables)
    except (ProcessingFailedError, UserFileError) as error:
        job_path.unlink()
        raise _classify_error(error, client) from None
    except (requests.RequestException, DownloadError, LinkError, KeyError) as error:
        raise _classify_error(error, client) from None
    partial_path.replace(path)
    job_path.unlink()


def _load_submitted_job(client: Client, job_path: Path) -> Remote | None:
    """Return the job saved in `job_path`, or None if there is none or it has expired (after some days)."""
    if not job_path.exists():
        return None
    try:
        job = client.get_remote(job_path.read_text())
        if job.results_ready:
            job.get_results()
    except requests.HTTPError as error:
        if error.response is None or error.response.status_code not in (400, 404, 410):
            raise
        return None
    return job


def _build_request(product: Product, file: Era5File) -> dict[str, object]:
    """Return the CDS request for the days and the area of `file`."""
    levels = {"pressure_level": list(map(str, product.levels_hpa))} if product.levels_hpa else {}
    return {
        "product_type": ["reanalysis"],
        "variable": list(product.variables.values()),
        **levels,
        "year": [f"{file.first:%Y}"],
        "month": [f"{file.first:%m}"],
        "day": [f"{day:%d}" for day in file.days],
        "time": [f"{hour:02d}:00" for hour in range(24)],
        "area": list(file.box),
        "data_format": "netcdf",
        "download_format": "unarchived",
    }


def _classify_error(error: Exception, client: Client) -> SourceError:
    """Convert a CDS client's `error` to a `SourceError` of the right kind, with the key masked."""
    host, response = get_host(str(client.url)), getattr(error, "response", None)
    status = 0 if response is None else response.status_code
    # An HTTP error's first line is the URL, which may hold a password.
    text = str(error).partition("\n")[2] if status else str(error)
    detail = sanitize_text(text.replace(str(client.key), "***"))[:300].rstrip(".")
    if "CERTIFICATE_VERIFY_FAILED" in str(error):  # NOT_PUBLISHED is never retried
        message = f"The certificate of {host} is not trusted: set SSL_CERT_FILE to its CA's."
        return SourceError(FailureKind.NOT_PUBLISHED, message)
    if status == 429 or "temporarily limited" in detail:  # a full queue is a 400
        return SourceError(FailureKind.THROTTLED, f"{host} is rate limiting the requests.")
    if status >= 500 or isinstance(error, requests.ConnectionError | requests.Timeout | DownloadError):
        return SourceError(FailureKind.UNREACHABLE, f"{host} cannot be reached, or is out of service.")
    if status in (401, 403) and "cost" not in detail:
        message = f"{host} refuses the request ({detail}). {KEY_INSTRUCTIONS}"
        return SourceError(FailureKind.NOT_PUBLISHED, message)
    return SourceError(FailureKind.BAD_RESPONSE, f"{host} did not deliver ({detail or f'HTTP {status}'}).")
