"""Checks the system clock against the times in the sources' responses."""

import statistics
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from email.utils import parsedate_to_datetime
from threading import Lock

import httpx

from windvane.domain.times import Clock, as_utc
from windvane.sources.http import FailureKind, SourceError, download, get_host
from windvane.storage.health import CLOCK_TOLERANCE, describe_clock_skew

_TOLERANCE_S = CLOCK_TOLERANCE.total_seconds()
# A mirror is requested only every six hours, so its sample must last that long.
_MAX_SAMPLE_AGE_S = 7 * 3600
_PROBE_INTERVAL_S = 300
_QUORUM = 3


class ClockMonitor:
    """Compares `clock` with the sources' Date headers. Only a strict majority of hosts decides."""

    def __init__(self, http: httpx.Client, source_urls: Iterable[str], clock: Clock) -> None:
        self._http, self._clock = http, clock
        self._urls = {get_host(url): url for url in source_urls}
        # By host: how far `clock` is ahead of it, and the monotonic time of that sample.
        self._samples: dict[str, tuple[float, float]] = {}
        self._monotonic_origin_s = clock().timestamp() - time.monotonic()
        self._next_probe_s = 0.0
        self._lock = Lock()
        http.event_hooks["response"].append(self._record_sample)

    def check(self) -> bool:
        """Return whether the clock is confirmed to be right, and raise if it is known to be wrong."""
        if self.get_problem():
            self._probe_other_hosts()
        if problem := self.get_problem():
            raise SourceError(FailureKind.BAD_RESPONSE, problem)
        return self.is_confirmed()

    def is_confirmed(self) -> bool:
        """Return whether a majority of the sampled hosts agree with the clock."""
        skews_s = self._get_skews_s().values()
        return 2 * sum(abs(skew_s) <= _TOLERANCE_S for skew_s in skews_s) > len(skews_s)

    def get_problem(self) -> str | None:
        """Describe the clock's skew, if a majority of hosts report one of the same sign."""
        skews_s = self._get_skews_s()
        for sign in (1, -1):
            excessive = {host: skew_s for host, skew_s in skews_s.items() if sign * skew_s > _TOLERANCE_S}
            if 2 * len(excessive) > len(skews_s):
                skew = timedelta(seconds=statistics.median(excessive.values()))
                return describe_clock_skew(skew, f"the time at {' and '.join(sorted(excessive))}")
        return None

    def _record_sample(self, response: httpx.Response) -> None:
        """Record the clock's skew from the Date header of `response`, if it is from a source's host."""
        if (host := get_host(response.request.url)) in self._urls:
            with suppress(KeyError, ValueError, OverflowError):  # a missing or malformed header
                date = as_utc(parsedate_to_datetime(response.headers["Date"]))
                host_time_s = date.timestamp() + int(response.headers.get("Age", 0))  # time spent in a cache
                with self._lock:
                    self._samples[host] = self._read_clock_s() - host_time_s, time.monotonic()

    def _get_skews_s(self) -> dict[str, float]:
        """Return how far the clock is ahead of each recently sampled host."""
        with self._lock:
            self._read_clock_s()
            oldest_s = time.monotonic() - _MAX_SAMPLE_AGE_S
            return {host: skew_s for host, (skew_s, time_s) in self._samples.items() if time_s > oldest_s}

    def _read_clock_s(self) -> float:
        """Return the clock's time, shifting the samples if it jumped back.

        A jump ahead drops them, since it may be a suspension of the machine.
        """
        now_s = self._clock().timestamp()
        jump_s = now_s - time.monotonic() - self._monotonic_origin_s
        self._monotonic_origin_s += jump_s
        if abs(jump_s) > _TOLERANCE_S:
            shifted = {host: (skew_s + jump_s, time_s) for host, (skew_s, time_s) in self._samples.items()}
            self._samples, self._next_probe_s = shifted if jump_s < 0 else {}, 0
        return now_s

    def _probe_other_hosts(self) -> None:
        """Sample the hosts that may not be requested for hours, in case the sampled one is wrong."""
        if time.monotonic() < self._next_probe_s:
            return
        self._next_probe_s = time.monotonic() + _PROBE_INTERVAL_S
        for host, url in self._urls.items():
            if host not in (sampled := self._get_skews_s()) and len(sampled) < _QUORUM and self.get_problem():
                with suppress(SourceError):
                    download(self._http, url, max_bytes=0)
