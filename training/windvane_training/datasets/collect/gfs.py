"""Downloads years of GFS from AWS and NCAR. Each step is fetched once for all airports, and saved at once."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from threading import Lock
from typing import Any

import httpx
import netCDF4
import numpy as np

from windvane.domain.records import Floats, GridWinds
from windvane.domain.times import HOUR, as_utc, format_time, from_epoch_h, to_epoch_h
from windvane.domain.weather_models import GFS, GFS_SPACING_DEG, Cell
from windvane.domain.wind import compute_angle_diff
from windvane.readers.model_table import MAX_COMPONENT_MS, SAME_POINT_DEG
from windvane.settings.schema import Settings
from windvane.sources.grib.decoder import GribDecoder
from windvane.sources.http import FailureKind, RateLimiter, SourceError, download
from windvane.sources.mirrors import MirrorClient
from windvane.storage.cycles import read_steps, save_cycle
from windvane.storage.observations import TimeSpan
from windvane.storage.transactions import Transactions
from windvane_training.datasets.collect.download import MAX_ATTEMPTS, Download, Progress
from windvane_training.datasets.collect.holdings import Box, merge_boxes
from windvane_training.datasets.site import is_in_period, merge_steps

NCAR_VARIABLES = [f"{component}-component_of_wind_height_above_ground" for component in "uv"]
HEIGHT_M = 10
NCAR_REQUEST_INTERVAL_S = 0.5
MAX_RESPONSE_BYTES = 5_000_000

# netCDF4 reads past the end of a small file. As numbers, these bytes are NaN.
_PADDING = b"\xff" * 8192
_NETCDF_LOCK = Lock()  # netCDF4 is not thread-safe

NCAR_FROM = datetime(2015, 1, 15, tzinfo=UTC)
AWS_FROM = datetime(2021, 1, 1, tzinfo=UTC)
# Until 2021-03-22 the files were one directory higher.
EARLY_LAYOUT = "gfs.{cycle:%Y%m%d}/{cycle:%H}/gfs.t{cycle:%H}z.pgrb2.0p25.f{lead:03d}"
EARLY_UNTIL = datetime(2021, 3, 23, tzinfo=UTC)
# Archives have gaps. After this many invalid steps in a row, the archive is tested on a known good step.
MAX_CONSECUTIVE_INVALID_STEPS = 12
# If no step has ever succeeded, this many missing ones mean that the archive has moved or is blocked.
MAX_INITIAL_MISSING_STEPS = 100
# Under load, NCAR returns 404 for files that it has.
NCAR_MAX_ATTEMPTS = MAX_ATTEMPTS | {FailureKind.NOT_PUBLISHED: 2}
Step = tuple[int, int]
"""The cycle's `epoch_h`, and the lead."""


class NcarArchive:
    """GFS from 2015 on, cropped by the NetCDF subset service of NCAR's archive (d084001)."""

    def __init__(self, http: httpx.Client, url: str) -> None:
        self._http = http
        self._url = url.rstrip("/")
        self._rate_limiter = RateLimiter(NCAR_REQUEST_INTERVAL_S)

    def fetch(self, cycle: datetime, lead: int, cells: Sequence[Cell]) -> Floats:
        """Download one step's 10 m wind, as (cell, point, component)."""
        url = f"{self._url}/{cycle:%Y/%Y%m%d}/gfs.0p25.{cycle:%Y%m%d%H}.f{lead:03d}.grib2"
        winds: dict[Cell, Floats] = {}
        for box in merge_boxes(map(Box.from_cell, cells)):
            edges = box.expand(GFS_SPACING_DEG)._asdict()  # a point on the very edge may be left out
            self._rate_limiter.wait()
            params = {"var": NCAR_VARIABLES, **edges, "vertCoord": HEIGHT_M, "accept": "netcdf3"}
            body = download(self._http, url, max_bytes=MAX_RESPONSE_BYTES, params=params)
            box_cells = [cell for cell in cells if box.contains(Box.from_cell(cell))]
            winds |= _parse_ncar_response(body, cycle, lead, box_cells)
        return np.stack([winds[cell] for cell in cells])


def _parse_ncar_response(body: bytes, cycle: datetime, lead: int, cells: list[Cell]) -> dict[Cell, Floats]:
    """Extract and validate the winds of `cells`. Under load, NCAR has sent another request's response."""
    try:
        with _NETCDF_LOCK, netCDF4.Dataset("response", memory=body + _PADDING) as dataset:
            dimensions = dataset[NCAR_VARIABLES[0]].dimensions[-4:]
            time, height, latitude, longitude = (dataset[name] for name in dimensions)
            cycles = {_decode_time(dataset[name]) for name in dataset.variables if name.startswith("reftime")}
            if _decode_time(time) != cycle + lead * HOUR or cycles - {cycle}:
                raise ValueError(f"it is not for cycle {format_time(cycle)} and lead {lead}")
            level = height[:].tolist().index(HEIGHT_M)
            masked = np.ma.stack([dataset[name][..., level, :, :] for name in NCAR_VARIABLES], axis=-1)
            uv: Floats = masked.filled(np.nan).reshape(latitude.size, longitude.size, 2)
            winds = {cell: uv[_find_point_indices(cell, latitude[:], longitude[:])] for cell in cells}
    except (OSError, RuntimeError, ValueError, LookupError, AttributeError) as error:
        raise SourceError(FailureKind.BAD_RESPONSE, f"NCAR's response is invalid: {error}.") from None
    if not (np.abs(list(winds.values())) <= MAX_COMPONENT_MS).all():
        raise SourceError(FailureKind.BAD_RESPONSE, "NCAR's response has a missing or impossible wind.")
    return winds


def _decode_time(variable: Any) -> datetime:
    """Return the value of a scalar NetCDF time variable, in UTC."""
    time: Any = netCDF4.num2date(variable[...].item(), variable.units, "proleptic_gregorian", False, True)
    return as_utc(time)


def _find_point_indices(cell: Cell, latitudes: Floats, longitudes: Floats) -> tuple[list[int], list[int]]:
    """Return the row and column indices of the points of `cell`, or raise `ValueError` if one is absent."""
    rows = [np.abs(latitudes - latitude) < SAME_POINT_DEG for latitude, _ in cell.points]
    columns = [np.abs(compute_angle_diff(longitudes, east)) < SAME_POINT_DEG for _, east in cell.points]
    if not all(matches.any() for matches in rows + columns):
        raise ValueError(f"it lacks the grid points {cell.points}")
    return [int(row.argmax()) for row in rows], [int(column.argmax()) for column in columns]


@dataclass(frozen=True, slots=True)
class _Archive:
    name: str
    fetch: Callable[[datetime, int, Sequence[Cell]], Floats]
    concurrency: int
    bytes_per_step: float
    seconds_per_step: float
    attempts: Mapping[FailureKind, int]


def plan_gfs_downloads(
    http: httpx.Client,
    decoder: GribDecoder,
    settings: Settings,
    store: Transactions,
    cells: Mapping[str, Cell],
    stored: Mapping[str, GridWinds],
    days: TimeSpan,
) -> list[Download]:
    """Plan the missing steps from AWS, and those before 2021 from NCAR. With AWS disabled, NCAR gets all."""
    start, end = days
    aws_from = AWS_FROM if settings.gfs_archive_url else end
    spans = []
    if settings.gfs_archive_url:
        spans.append((_create_aws_archive(http, decoder, settings), (max(start, aws_from), end)))
    if settings.ncar_url:
        box_count = len(merge_boxes(map(Box.from_cell, cells.values())))
        fetch = NcarArchive(http, settings.ncar_url).fetch
        ncar = _Archive("NCAR", fetch, 2, 5000 * box_count, 1.0 * box_count, NCAR_MAX_ATTEMPTS)
        spans.append((ncar, (max(start, NCAR_FROM), min(end, aws_from))))
    return [_plan_archive_download(archive, store, cells, stored, span) for archive, span in spans]


def _create_aws_archive(http: httpx.Client, decoder: GribDecoder, settings: Settings) -> _Archive:
    """Return the GFS archive on AWS: its fetch function, concurrency and cost per step."""

    def fetch(cycle: datetime, lead: int, cells: Sequence[Cell]) -> Floats:
        """Download one step's 10 m wind, as (cell, point, component)."""
        layouts = [EARLY_LAYOUT] * (cycle < EARLY_UNTIL) + list(settings.gfs_layouts)
        model = replace(GFS, mirrors=(settings.gfs_archive_url,), layouts=tuple(layouts))
        client = MirrorClient(model, http, decoder)
        return client.fetch_cycle(cycle, [lead], cells).values[:, 0]

    return _Archive("AWS", fetch, 4, 2e6, 0.32, MAX_ATTEMPTS)  # 2 MB at 50 Mbit/s


def _find_missing_steps(stored: Mapping[str, GridWinds], span: TimeSpan) -> dict[Step, list[str]]:
    """Map each missing step to its airports, newest first, so that a partial collection is most useful."""
    cycles = range(to_epoch_h(span[0]), to_epoch_h(span[1]), GFS.cycle_interval // HOUR)
    requested = {(cycle, lead) for cycle in cycles for lead in GFS.history_leads_h}
    missing = defaultdict(list)
    for icao, steps in stored.items():
        leads = steps.valid_epoch_h - steps.cycle_epoch_h
        for step in requested.difference(zip(steps.cycle_epoch_h.tolist(), leads.tolist(), strict=True)):
            missing[step].append(icao)
    return dict(sorted(missing.items(), reverse=True))


def _find_stored_step(stored: Mapping[str, GridWinds], span: TimeSpan) -> Step | None:
    """Return the cycle and lead of any stored step in `span`, or None."""
    for steps in stored.values():
        leads = steps.valid_epoch_h - steps.cycle_epoch_h
        for row in np.flatnonzero(is_in_period(3600 * steps.cycle_epoch_h, *span))[:1]:
            return int(steps.cycle_epoch_h[row]), int(leads[row])
    return None


def _plan_archive_download(
    archive: _Archive,
    store: Transactions,
    cells: Mapping[str, Cell],
    stored: Mapping[str, GridWinds],
    span: TimeSpan,
) -> Download:
    """Plan the download from `archive` of the steps in `span` that `stored` lacks."""
    missing = _find_missing_steps(stored, span)
    good_step = _find_stored_step(stored, span)

    def run(progress: Progress) -> None:
        """Download the missing steps concurrently, and report the gaps."""

        def fetch_step(step: Step) -> SourceError | None:
            """Download and save `step` for the airports that lack it, and return any error."""
            step_cells = {icao: cells[icao] for icao in missing[step]}
            return _download_step(archive, store, step, step_cells, progress)

        def probe(step: Step) -> None:
            """Fetch `step` for one cell without saving it, to check that the archive works."""
            fetch = partial(archive.fetch, from_epoch_h(step[0]), step[1], list(cells.values())[:1])
            progress.call_with_retry(fetch, archive.attempts)

        pool = ThreadPoolExecutor(archive.concurrency)
        try:
            _report_gaps(zip(missing, pool.map(fetch_step, missing), strict=True), progress, good_step, probe)
        finally:
            progress.stopping.set()
            pool.shutdown(cancel_futures=True)  # requests in flight are still saved

    count = len(missing)
    size_bytes, duration_s = count * archive.bytes_per_step, count * archive.seconds_per_step
    return Download(f"GFS from {archive.name}", count, size_bytes, duration_s, run)


def _download_step(
    archive: _Archive, store: Transactions, step: Step, cells: Mapping[str, Cell], progress: Progress
) -> SourceError | None:
    """Fetch one step and merge it into its stored cycle. Return the error if the fetch fails."""
    cycle_epoch_h, lead = step
    cycle = from_epoch_h(cycle_epoch_h)
    fetch = partial(archive.fetch, cycle, lead, list(cells.values()))
    try:
        winds = progress.call_with_retry(fetch, archive.attempts)
    except SourceError as error:
        return error
    finally:
        progress.count_request()
    with store.begin_write() as connection:
        steps = {}
        for (icao, cell), uv_ms in zip(cells.items(), winds, strict=True):
            new = GridWinds(np.array([cycle_epoch_h]), np.array([cycle_epoch_h + lead]), uv_ms[None])
            steps[icao] = merge_steps([read_steps(connection, icao, cell, cycle, cycle), new])
        save_cycle(connection, steps, cells, archive.name)
    return None


def _report_gaps(
    outcomes: Iterable[tuple[Step, SourceError | None]],
    progress: Progress,
    good_step: Step | None,
    probe: Callable[[Step], None],
) -> None:
    """Log the steps that are missing or invalid, and raise if the archive itself is failing.

    `good_step` has succeeded before. `probe` fetches a step again, or raises.
    """
    gaps: list[str] = []
    invalid_count = 0
    for (cycle_epoch_h, lead), error in outcomes:
        invalid_count = invalid_count + 1 if error and error.kind is FailureKind.BAD_RESPONSE else 0
        if error is None:
            good_step = cycle_epoch_h, lead
            continue
        if not good_step and len(gaps) == MAX_INITIAL_MISSING_STEPS:
            raise error
        if error.kind in (FailureKind.THROTTLED, FailureKind.UNREACHABLE):
            raise error
        if invalid_count == MAX_CONSECUTIVE_INVALID_STEPS:
            if not good_step:
                raise error
            probe(good_step)
            invalid_count = 0
        gaps.append(f"{format_time(from_epoch_h(cycle_epoch_h))} f{lead:03d}: {error}")
    if gaps:
        progress.log(f"{len(gaps):,} steps failed, and the next run retries them. The newest is {gaps[0]}")
