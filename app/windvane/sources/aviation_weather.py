"""Fetches the newest METARs and TAFs from aviationweather.gov's data API and its bulk file."""

import csv
import gzip
import io
import json
import logging
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import dropwhile
from typing import Annotated, Any
from urllib.parse import urljoin

import httpx
from pydantic import BaseModel, ConfigDict, Field, OnErrorOmit, TypeAdapter
from pydantic.alias_generators import to_camel

from windvane.aviation.taf import parse_taf
from windvane.domain.records import Report, Taf, TafGroup
from windvane.domain.times import format_time
from windvane.sources.http import BadResponseError, FailureKind, RateLimiter, SourceError, download_required
from windvane.sources.report_entries import NONE_IF_INVALID, DecodedWind, Text, Time, parse_report_entries

logger = logging.getLogger(__name__)

# The service allows 100 requests a minute, and silently truncates a response at 400 entries.
REQUEST_INTERVAL_S = 0.65
MAX_ENTRIES = 400
MAX_RESPONSE_BYTES = 10_000_000
# Most stations report once or twice an hour, and some three times. A batch that overflows is halved.
REPORTS_PER_HOUR = 2.5
MAX_AIRPORTS_PER_REQUEST = 250
# Relative to the API's URL, which ends in /api/data/.
BULK_FILE = "../../data/cache/metars.cache.csv.gz"

TimeOrNone = Annotated[Time | None, NONE_IF_INVALID]


class _TafGroupEntry(DecodedWind):
    model_config = ConfigDict(alias_generator=to_camel)

    time_from: Time
    time_to: Time
    time_bec: Time | None = None
    fcst_change: Annotated[str, Field(pattern=r"^[A-Z0-9 ]{0,16}$")] | None = None
    probability: Annotated[int, Field(ge=0, le=100)] | None = None

    def as_record(self) -> TafGroup:
        """Convert the feed's entry to a `TafGroup`."""
        times = self.time_from, self.time_to, self.time_bec
        return TafGroup(self.fcst_change or None, self.probability, *times, *self.to_wind())


class _TafEntry(BaseModel):
    """Requires only a station, a time and a text, since dropping a TAF leaves the previous one in force."""

    model_config = ConfigDict(alias_generator=to_camel)

    icao_id: str
    raw: Annotated[Text, Field(alias="rawTAF")]
    issue_time: TimeOrNone = None
    bulletin_time: TimeOrNone = None
    valid_time_from: TimeOrNone = None
    valid_time_to: TimeOrNone = None
    fcsts: Annotated[list[OnErrorOmit[_TafGroupEntry]] | None, NONE_IF_INVALID] = None

    def as_record(self) -> Taf | None:
        """Parse the TAF's text. The feed's decoded groups are used only if the text yields no group."""
        if not (issued_at := self.issue_time or self.bulletin_time):
            return None
        start, end = self.valid_time_from, self.valid_time_to
        validity = (start, end) if start and end and start < end else None
        taf = parse_taf(self.icao_id, issued_at, self.raw, validity)
        if taf.groups or taf.withdrawn:
            return taf
        return replace(taf, groups=tuple(group.as_record() for group in self.fcsts or ()))


_TAF_ENTRIES = TypeAdapter(list[OnErrorOmit[_TafEntry]])


class AviationWeather:
    def __init__(self, http: httpx.Client, url: str, request_interval_s: float = REQUEST_INTERVAL_S) -> None:
        self._http = http
        self._url = url.rstrip("/")
        self._rate_limiter = RateLimiter(request_interval_s)

    def fetch_reports(self, icaos: Sequence[str], hours: float) -> list[Report]:
        """Fetch the reports of the last `hours`, oldest first."""
        airports_that_fit = int(MAX_ENTRIES / (REPORTS_PER_HOUR * hours + 1))
        batch_size = min(MAX_AIRPORTS_PER_REQUEST, max(1, airports_that_fit))
        entries = self._fetch_in_batches("metar", icaos, batch_size, {"hours": f"{hours:g}"})
        # The feed lists the newest first, and of two equal reports the later one in a list wins.
        return parse_report_entries(entries[::-1], icaos, "The METAR feed")

    def fetch_latest_reports(self, icaos: Sequence[str]) -> list[Report]:
        """Fetch each station's newest report from the bulk file."""
        text = _decompress_bulk_file(self._download(urljoin(f"{self._url}/", BULK_FILE)))
        # Some versions of the file have a few lines above the header.
        lines = dropwhile(lambda line: "station_id" not in line, text.splitlines())
        requested = set(icaos)
        try:
            rows = [row for row in csv.DictReader(lines) if row.get("station_id") in requested]
        except csv.Error:
            rows = []
        if not rows:
            raise BadResponseError("The bulk file of reports has none of these airports.")
        return parse_report_entries(rows, icaos, "The bulk file of reports")

    def fetch_tafs(self, icaos: Sequence[str], issued_by: datetime | None = None) -> list[Taf]:
        """Fetch each airport's newest TAF, as of `issued_by` or else now."""
        options = {"time": "issue", "date": format_time(issued_by)} if issued_by else {}
        entries = self._fetch_in_batches("taf", icaos, MAX_AIRPORTS_PER_REQUEST, options)
        tafs = [taf for entry in _TAF_ENTRIES.validate_python(entries) if (taf := entry.as_record())]
        if entries and not tafs:
            raise BadResponseError("The TAF feed has no entry that can be read as a TAF.")
        if len(tafs) < len(entries):
            logger.warning("The TAF feed: %d malformed entries are dropped", len(entries) - len(tafs))
        requested = set(icaos)
        return [taf for taf in reversed(tafs) if taf.icao in requested]

    def _fetch_in_batches(
        self, product: str, icaos: Sequence[str], batch_size: int, options: Mapping[str, str]
    ) -> list[Any]:
        """Fetch the entries of `icaos`, skipping up to two batches with a bad response, but never all."""
        entries, failures = [], []
        batches = [icaos[first : first + batch_size] for first in range(0, len(icaos), batch_size)]
        for batch in batches:
            try:
                entries += self._fetch_batch(product, batch, options)
            except SourceError as error:
                failures.append(error)
                if error.kind is not FailureKind.BAD_RESPONSE or len(failures) == min(3, len(batches)):
                    raise
                logger.warning("No %s for %s to %s: %s", product.upper(), batch[0], batch[-1], error)
        return entries

    def _fetch_batch(self, product: str, icaos: Sequence[str], options: Mapping[str, str]) -> list[Any]:
        """Fetch the entries of `icaos`, halving the batch while the response is truncated."""
        entries = self._fetch_json_list(product, {"ids": ",".join(icaos), "format": "json", **options})
        if len(entries) < MAX_ENTRIES:
            return entries
        if len(icaos) == 1:
            logger.warning("%s fills a response of the feed: its oldest entries may be missing", icaos[0])
            return entries
        halves = icaos[: len(icaos) // 2], icaos[len(icaos) // 2 :]
        return [entry for half in halves for entry in self._fetch_batch(product, half, options)]

    def _fetch_json_list(self, product: str, params: Mapping[str, str]) -> list[Any]:
        body = self._download(f"{self._url}/{product}", params)
        try:
            entries = json.loads(body or b"[]")
        except (ValueError, RecursionError):
            entries = None
        if not isinstance(entries, list):
            raise BadResponseError(f"The {product.upper()} feed's response is not a JSON list.")
        return entries

    def _download(self, url: str, params: Mapping[str, str] | None = None) -> bytes:
        """Wait for the rate limiter, and return the body at `url`."""
        self._rate_limiter.wait()
        return download_required(self._http, url, max_bytes=MAX_RESPONSE_BYTES, params=params)


def _decompress_bulk_file(body: bytes) -> str:
    try:
        data = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_RESPONSE_BYTES + 1)
    except (OSError, EOFError, zlib.error):
        raise BadResponseError("The bulk file of reports is cut short or is not gzip.") from None
    if len(data) > MAX_RESPONSE_BYTES:
        raise BadResponseError(f"The bulk file of reports holds over {MAX_RESPONSE_BYTES:,} bytes.")
    return data.decode(errors="replace")
