"""Fetches a cycle from the mirrors: only the byte ranges that are needed, and all steps or none."""

import dataclasses
import logging
import re
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

import httpx
import numpy as np
import pydantic
from numpy.typing import NDArray

from windvane.domain.times import Clock, format_time, utc_now
from windvane.domain.weather_models import GRIB_MODELS, Cell, GribModel, IndexFormat, WeatherModel
from windvane.sources.grib.decoder import MAX_MESSAGE_BYTES, GribDecoder, stack_cell_points
from windvane.sources.grib.fields import WIND_10M, Field, GribError, Values
from windvane.sources.http import (
    BadResponseError,
    FailureKind,
    RateLimiter,
    SourceError,
    download,
    download_range,
    get_host,
)

logger = logging.getLogger(__name__)

MAX_INDEX_BYTES = 1_000_000
# NOMADS blocks an address that makes over 120 requests a minute, and asks for a minute between retries.
RATE_LIMITERS = {"nomads.ncep.noaa.gov": RateLimiter(60 / 100)}
THROTTLED_BACKOFF = timedelta(minutes=1)
# A mirror that hangs costs a full timeout whenever it is tried first, so it is tried last for this long.
UNREACHABLE_BACKOFF = timedelta(minutes=30)
# record:offset:d=cycle:name:level:time:
WGRIB2_LINE = re.compile(r"^[\d.]+:(\d{1,15}):d=\d+:([^:\n]*):([^:\n]*):([^:\n]*)", re.MULTILINE | re.ASCII)

FieldOffsets = dict[Field, tuple[int, int]]
"""The first and last byte of each field's message."""


class ByteRange(NamedTuple):
    first: int
    last: int
    fields: tuple[Field, ...]


class _EcmwfLine(pydantic.BaseModel, strict=True):
    param: str
    levtype: str
    offset: int = pydantic.Field(alias="_offset", ge=0, lt=10**15)
    length: int = pydantic.Field(alias="_length", gt=0)


def get_index_url(grib_url: str, index_format: IndexFormat) -> str:
    return f"{grib_url}.idx" if index_format == "wgrib2" else f"{grib_url.removesuffix('.grib2')}.index"


def find_ranges(index: bytes, fields: Sequence[Field], index_format: IndexFormat) -> list[ByteRange]:
    """Return the byte ranges that hold `fields`. Adjacent messages share a range."""
    if not index:
        raise GribError("has an empty index")
    offsets = (_parse_wgrib2_index if index_format == "wgrib2" else _parse_ecmwf_index)(index, fields)
    if missing := [field for field in fields if field not in offsets]:
        raise GribError(f"has an index without {missing[0]}")
    ranges: list[ByteRange] = []
    for field in sorted(fields, key=offsets.__getitem__):
        first, last = offsets[field]
        last = min(last, first + MAX_MESSAGE_BYTES - 1)
        if ranges and first <= ranges[-1].last + 1:
            ranges[-1] = ByteRange(ranges[-1].first, last, (*ranges[-1].fields, field))
        else:
            ranges.append(ByteRange(first, last, (field,)))
    return ranges


def _parse_wgrib2_index(index: bytes, fields: Sequence[Field]) -> FieldOffsets:
    """Return the first and last byte of each of `fields` that a wgrib2 index lists."""
    if not (lines := WGRIB2_LINE.findall(index.decode("latin-1"))):
        raise GribError("has an index that cannot be read")
    # A time such as "0-3 hour ave fcst" marks a statistic over a period.
    offsets = {(name, level): int(offset) for offset, name, level, time in lines if "-" not in time}
    starts = {int(offset) for offset, *_ in lines}
    # The index gives no lengths, so the end of the last message is not known.
    ranges = {}
    for field in fields:
        if (first := offsets.get((field.name, field.level))) is not None:
            end = min((start for start in starts if start > first), default=first + MAX_MESSAGE_BYTES)
            ranges[field] = first, end - 1
    return ranges


def _parse_ecmwf_index(index: bytes, fields: Sequence[Field]) -> FieldOffsets:
    """Locate surface fields in an ECMWF index, whose `param` is ecCodes' short name."""
    fields_by_param, offsets = {field.eccodes_keys[0]: field for field in fields}, {}
    if not index.lstrip().startswith(b"{"):
        raise GribError("has an index that cannot be read")
    for text in index.splitlines():
        # A new kind of line, for another field, must not stop the service.
        if any(f'"{param}"'.encode() in text for param in fields_by_param):
            try:
                line = _EcmwfLine.model_validate_json(text)
            except pydantic.ValidationError:
                raise GribError("has an index that cannot be read") from None
            if line.levtype == "sfc" and line.param in fields_by_param:
                offsets[fields_by_param[line.param]] = line.offset, line.offset + line.length - 1
    return offsets


@dataclass(frozen=True, slots=True)
class FetchResult:
    values: Values
    """(cell, lead, point, field)."""
    mirror: str
    """The host that completed the cycle."""
    layout: str
    size_bytes: int


@dataclass(frozen=True, slots=True)
class _Attempt:
    """A request in one path layout, and its steps so far. Mirrors may be mixed, but never layouts."""

    cycle: datetime
    leads: Sequence[int]
    fields: Sequence[Field]
    points: NDArray[np.float64]
    layout: str
    steps: dict[int, Values] = dataclasses.field(default_factory=dict)
    sizes_bytes: list[int] = dataclasses.field(default_factory=list)


class MirrorClient:
    def __init__(
        self, model: GribModel, http: httpx.Client, decoder: GribDecoder, clock: Clock = utc_now
    ) -> None:
        self.model = model
        self._http = http
        self._decoder = decoder
        self._mirrors = [mirror.rstrip("/") for mirror in model.mirrors]
        self._clock = clock
        self._throttled: dict[str, tuple[datetime, SourceError]] = {}
        self._unreachable_at: dict[str, datetime] = {}
        self._failed_steps: deque[tuple[datetime, int]] = deque(maxlen=64)

    def fetch_cycle(
        self, cycle: datetime, leads: Sequence[int], cells: Sequence[Cell], fields: Sequence[Field] = WIND_10M
    ) -> FetchResult:
        """Fetch `fields` at all `leads` for `cells`, trying each mirror in turn, or raise `SourceError`."""
        started_s, points, failures = time.monotonic(), stack_cell_points(cells), []
        attempts = [_Attempt(cycle, leads, fields, points, layout) for layout in self.model.layouts]
        for mirror in sorted(self._mirrors, key=self._was_recently_unreachable):
            try:
                attempt = self._fetch_any_layout(mirror, attempts)
            except SourceError as error:
                failures.append(error)
                continue
            values = np.stack([attempt.steps[lead] for lead in leads], axis=1)
            result = FetchResult(values, get_host(mirror), attempt.layout, sum(attempt.sizes_bytes))
            _log_fetch(self.model, result, cycle, time.monotonic() - started_s, failures)
            return result
        kind = min(failures, key=_get_priority).kind if failures else FailureKind.UNREACHABLE
        causes = " ".join(map(str, failures)) or f"WINDVANE_{self.model.name.upper()}_MIRRORS is empty."
        state = "is not there yet" if kind is FailureKind.NOT_PUBLISHED else "cannot be had"
        raise SourceError(kind, f"{self.model.label} {format_time(cycle)} {state}. {causes}")

    def _was_recently_unreachable(self, mirror: str) -> bool:
        since = self._unreachable_at.get(mirror)
        return since is not None and since <= self._clock() < since + UNREACHABLE_BACKOFF

    def _fetch_any_layout(self, mirror: str, attempts: Sequence[_Attempt]) -> _Attempt:
        """Return the first of `attempts` that `mirror` can complete."""
        if throttled := self._throttled.get(mirror):
            since, last_error = throttled
            if since <= self._clock() < since + THROTTLED_BACKOFF:
                raise SourceError(last_error.kind, str(last_error))
        failures = []
        for attempt in attempts:
            try:
                self._fetch_missing_steps(mirror, attempt)
            except SourceError as error:
                if error.kind is FailureKind.THROTTLED:
                    self._throttled[mirror] = self._clock(), SourceError(error.kind, str(error))
                if error.kind is FailureKind.UNREACHABLE:
                    self._unreachable_at[mirror] = self._clock()
                if error.kind in (FailureKind.THROTTLED, FailureKind.UNREACHABLE):
                    raise
                failures.append(error)
            else:
                return attempt
        raise min(failures, key=_get_priority)

    def _fetch_missing_steps(self, mirror: str, attempt: _Attempt) -> None:
        """Fetch the steps that `attempt` lacks. The likeliest to fail goes first, to keep polling cheap."""
        latest_first = sorted(set(attempt.leads) - attempt.steps.keys(), reverse=True)
        failed = [lead for cycle, lead in self._failed_steps.copy() if cycle == attempt.cycle]
        probe_lead = min(set(failed) & set(latest_first), default=latest_first[0])
        self._fetch_step(mirror, attempt, probe_lead)
        with ThreadPoolExecutor(self.model.max_connections) as pool:
            other_leads = [lead for lead in latest_first if lead != probe_lead]
            # The first failure cancels the steps that have not begun.
            list(pool.map(lambda lead: self._fetch_step(mirror, attempt, lead), other_leads))

    def _fetch_step(self, mirror: str, attempt: _Attempt, lead: int) -> None:
        """Download the fields of step `lead` from `mirror`, and store them in `attempt.steps`."""
        url = f"{mirror}/{attempt.layout.format(cycle=attempt.cycle, lead=lead)}"
        index_format = self.model.index_format
        try:
            _wait_for_rate_limit(url)
            index = download(self._http, get_index_url(url, index_format), max_bytes=MAX_INDEX_BYTES)
            attempt.sizes_bytes.append(len(index))
            values: dict[Field, Values] = {}
            for byte_range in find_ranges(index, attempt.fields, index_format):
                values |= self._fetch_range(url, byte_range, attempt, lead)
            attempt.steps[lead] = np.stack([values[field] for field in attempt.fields], axis=-1)
        except GribError as error:
            raise BadResponseError(f"f{lead:03d} on {get_host(url)} {error}.") from None
        finally:
            if lead not in attempt.steps and (attempt.cycle, lead) not in self._failed_steps.copy():
                self._failed_steps.append((attempt.cycle, lead))

    def _fetch_range(
        self, url: str, byte_range: ByteRange, attempt: _Attempt, lead: int
    ) -> dict[Field, Values]:
        """Download and decode the fields in `byte_range`, and check their model, cycle and lead."""
        _wait_for_rate_limit(url)
        content = download_range(self._http, url, byte_range.first, byte_range.last)
        attempt.sizes_bytes.append(len(content))
        if not content.startswith(b"GRIB"):
            raise GribError("has no GRIB where its index points, so the index may be stale")
        values = {}
        for decoded in self._decoder.decode(content, byte_range.fields, attempt.points):
            if decoded.model != self.model.name:
                labels = {model.name: model.label for model in GRIB_MODELS}
                raise GribError(
                    f"is from {labels.get(decoded.model, decoded.model)}, not from {self.model.label}"
                )
            if (decoded.cycle, decoded.lead) != (attempt.cycle, lead):
                raise GribError(f"holds f{decoded.lead:03d} of {format_time(decoded.cycle)} instead")
            values[decoded.field] = decoded.values
            if len(values) == len(byte_range.fields):
                return values
        missing_field = next(field for field in byte_range.fields if field not in values)
        raise GribError(f"has no {missing_field} where its index points")


def _get_priority(error: SourceError) -> int:
    """Rank errors for reporting, lowest first. One from a mirror that responds is the more informative."""
    return list(FailureKind).index(error.kind)


def _wait_for_rate_limit(url: str) -> None:
    if rate_limiter := RATE_LIMITERS.get(get_host(url)):
        rate_limiter.wait()


def _log_fetch(
    model: WeatherModel,
    result: FetchResult,
    cycle: datetime,
    elapsed_s: float,
    failures: Sequence[SourceError],
) -> None:
    """Log the size and duration of a cycle's download, and a warning for each mirror that failed."""
    for error in failures:
        if error.kind is not FailureKind.NOT_PUBLISHED:
            logger.warning("A mirror of %s failed, and another was used. %s", model.label, error)
    _, steps, _, fields = result.values.shape
    logger.info(
        "%s %s: %d fields at %d steps, %.2f MB from %s in %.1f s",
        *(model.label, format_time(cycle), fields, steps, result.size_bytes / 1e6, result.mirror, elapsed_s),
    )
