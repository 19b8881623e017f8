"""Fetches past reports from the Iowa Environmental Mesonet's `asos.py`."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

import httpx

from windvane.domain.records import Report
from windvane.domain.times import format_time, parse_time
from windvane.sources.http import BadResponseError, RateLimiter, download_required
from windvane.sources.report_entries import parse_report_entries

# The service allows one request a second.
REQUEST_INTERVAL_S = 2.0
ROUTINE_AND_SPECIAL = ["3", "4"]
# Ten days of 100 airports are about 6 MB.
MAX_RESPONSE_BYTES = 50_000_000
# It sends about 1,000 rows at a time. A shorter response that reaches the end of the span is complete.
MIN_CHUNK_ROWS = 900
REPORT_INTERVAL = timedelta(minutes=30)


class MetarArchive:
    def __init__(self, http: httpx.Client, url: str, request_interval_s: float = REQUEST_INTERVAL_S) -> None:
        self._http = http
        self._url = url
        self._rate_limiter = RateLimiter(request_interval_s)

    def fetch_reports(self, icaos: Sequence[str], start: datetime, end: datetime) -> list[Report]:
        """Fetch the reports from `start` up to but not including `end`.

        When the service fails mid-response, it stops at the end of a row, so the response looks complete.
        Rows ascend in time, so the request is repeated from the last row's time until no later row arrives.
        """
        if not icaos or start >= end:  # the service would answer for every station, or for a whole day
            return []
        rows = newest = self._fetch_rows(icaos, start, end) or self._fetch_rows(icaos, start, end)
        since = start
        while newest and (last := _find_last_time(newest, since, end)) > since:
            if len(newest) < MIN_CHUNK_ROWS and end - last <= REPORT_INTERVAL:
                break
            since, newest = last, self._fetch_rows(icaos, last, end)
            if not newest:  # not even the row that it has just sent
                raise BadResponseError("The report archive's response was cut short.")
            rows += newest
        distinct = {tuple(row.values()): row for row in rows}
        reports = parse_report_entries(list(distinct.values()), icaos, "The report archive")
        return [report for report in reports if start <= report.time < end]

    def _fetch_rows(self, icaos: Sequence[str], start: datetime, end: datetime) -> list[dict[str, str]]:
        """Download the archive's CSV for `icaos`, and return its rows by column name, unless truncated."""
        params = {
            "station": list(icaos),
            "data": ["drct", "sknt", "gust", "metar"],
            "sts": format_time(start),
            "ets": format_time(end),
            "tz": "UTC",
            "format": "onlycomma",
            "report_type": ROUTINE_AND_SPECIAL,
        }
        self._rate_limiter.wait()
        body = download_required(self._http, self._url, max_bytes=MAX_RESPONSE_BYTES, params=params)
        text = body.decode(errors="replace")
        # The service quotes nothing, so a quotation mark is a typing error in a report.
        lines = [line for line in text.replace('"', " ").split("\n") if line.strip() and line[0] != "#"]
        names, *cells = [line.strip().split(",") for line in lines] or [[]]
        if not ({"station", "valid"} <= set(names) and {"metar", "sknt"} & set(names)):
            raise BadResponseError("The report archive's response is not a table of reports.")
        if not text.endswith("\n") or (cells and len(cells[-1]) < len(names)):
            raise BadResponseError("The report archive's response was cut short.")
        rows = [dict(zip(names, row, strict=False)) for row in cells]
        for row in rows:
            if len(row["station"]) == 3:  # the service drops the K of an American code
                row["station"] = f"K{row['station']}"
        return rows


def _find_last_time(rows: Iterable[Mapping[str, str]], start: datetime, end: datetime) -> datetime:
    """Return the time of the newest row from `start` to before `end`, or else `start`."""
    for text in sorted({row.get("valid", "") for row in rows}, reverse=True):
        with suppress(ValueError):
            if start <= (time := parse_time(text)) < end:
                return time
    return start
