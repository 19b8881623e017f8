"""Polls the feed for new reports and TAFs, and backfills the gaps in its reports from the archive."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from math import ceil

from sqlalchemy import Connection

from windvane.domain.records import Report, Taf
from windvane.domain.times import DAY, EPOCH, HOUR, Clock, floor_time, format_time
from windvane.sources.aviation_weather import AviationWeather
from windvane.sources.http import SourceError
from windvane.sources.metar_archive import MetarArchive
from windvane.storage.airports import mark_inputs_changed, save_backfill_progress
from windvane.storage.observations import (
    TimeSpan,
    delete_fetched_spans_after,
    find_unfetched_spans,
    has_reports,
    record_fetched_span,
    save_reports,
    save_tafs,
)
from windvane.storage.transactions import Transactions

logger = logging.getLogger(__name__)

MINUTE = timedelta(minutes=1)
# Reports can reach the feed an hour late.
OVERLAP_HOURS = 1.5
# After a gap, at most this much is requested from the feed, and the rest from the archive.
CATCH_UP_HOURS = 24
CATCH_UP_AIRPORT_HOURS = 8000
# Some stations send a report or a TAF before its time. Further ahead than this, its date is wrong.
MAX_AHEAD = 15 * MINUTE
# From this many airports on, the newest reports come from the bulk file.
BULK_MIN_AIRPORTS = 200
BULK_MAX_LAG = 5 * MINUTE
# The file omits a report that is superseded between polls, so each airport is also queried this often.
ROTATION_INTERVAL = 30 * MINUTE
# Routine reports come every 20, 30 or 60 minutes, within this tolerance.
ROUTINE_TOLERANCE = 5 * MINUTE
# After a longer gap between polls, the feed's newest TAF may not be the only new one.
MAX_TAF_POLL_GAP = 30 * MINUTE

# The archive lags the feed, so the absence of a more recent report from it means nothing.
ARCHIVE_LAG = HOUR
# It can stall, so the hours after its last report are retried until they are this old.
ARCHIVE_FINAL_AGE = DAY
ARCHIVE_RETRY_DELAY = 6 * HOUR
# A chunk bounds the memory in use, and what is downloaded again after a restart.
CHUNK_DURATION = 10 * DAY
CHUNK_AIRPORTS = 100

Chunk = tuple[TimeSpan, tuple[str, ...]]


@dataclass
class ReportBackfill:
    archive: MetarArchive
    store: Transactions
    icaos: Sequence[str]
    clock: Clock

    def __post_init__(self) -> None:
        self._not_before: dict[Chunk, datetime] = {}
        self._empty_chunks: set[tuple[datetime, tuple[str, ...]]] = set()

    def backfill_recent_days(self, days: int) -> bool:
        """Download the unfetched reports of the last `days`, and return whether any span was unfetched."""
        with self.store.begin_write() as connection:
            delete_fetched_spans_after(connection, self.clock())
        end = self._get_archive_end()
        return self.backfill((end - days * DAY, end), confirm_empty=True)

    def backfill(self, window: TimeSpan, *, confirm_empty: bool = False) -> bool:
        """Download the unfetched parts of `window`, and return whether there were any.

        With `confirm_empty`, an empty response for airports that report must be repeated an hour later.
        """
        length, archive_end = window[1] - window[0], self._get_archive_end()
        with self.store.begin_read() as connection:
            gaps = find_unfetched_spans(connection, self.icaos, window)
        gaps = {icao: _expand_to_hours(spans, window) for icao, spans in gaps.items()}
        remaining = {icao: sum((end - start for start, end in gaps[icao]), timedelta()) for icao in gaps}

        def save_progress(connection: Connection, icaos: Sequence[str]) -> None:
            percentages = {icao: 100 * (length - remaining[icao]) // length for icao in icaos}
            save_backfill_progress(connection, "report_history_pct", percentages)

        with self.store.begin_write() as connection:
            save_progress(connection, self.icaos)
        self._not_before = {chunk: time for chunk, time in self._not_before.items() if time > archive_end}
        chunks = [chunk for chunk in _split_into_chunks(gaps) if chunk not in self._not_before]
        for count, ((start, stop), group) in enumerate(chunks, start=1):
            reports = self.archive.fetch_reports(group, start, stop)
            end = self._get_covered_end(((start, stop), group), reports, confirm_empty=confirm_empty)
            if end == start and not reports:
                continue
            remaining |= {icao: remaining[icao] - (end - start) for icao in group}
            with self.store.begin_write() as connection:
                save_reports(connection, reports, self.clock())
                record_fetched_span(connection, group, (start, end))
                save_progress(connection, group)
            progress = f"chunk {count} of {len(chunks)}"
            logger.info("Report history: %d reports since %s, %s", len(reports), format_time(start), progress)
        return bool(chunks)

    def _get_covered_end(self, chunk: Chunk, reports: Sequence[Report], *, confirm_empty: bool) -> datetime:
        """Return the time up to which `reports` is taken as complete, and schedule a retry of the rest."""
        ((start, stop), group), archive_end = chunk, self._get_archive_end()
        newest = reports[-1].time if reports else start
        if reports and stop - newest <= HOUR:
            return stop
        if stop > archive_end - ARCHIVE_FINAL_AGE:
            self._not_before[chunk] = min(stop + ARCHIVE_FINAL_AGE, archive_end + ARCHIVE_RETRY_DELAY)
            return newest
        if confirm_empty and not reports and (stop, group) not in self._empty_chunks:
            with self.store.begin_read() as connection:
                if has_reports(connection, group):  # a failure before the first row looks like no reports
                    self._empty_chunks.add((stop, group))
                    self._not_before[chunk] = archive_end + HOUR
                    return start
        return stop

    def _get_archive_end(self) -> datetime:
        """Return the latest hour that the archive is expected to have."""
        return floor_time(self.clock(), HOUR) - ARCHIVE_LAG


def _expand_to_hours(gaps: Sequence[TimeSpan], window: TimeSpan) -> list[TimeSpan]:
    """Widen `gaps` to whole hours, so that airports that report at different minutes share a request."""
    widened: list[TimeSpan] = []
    for first, last in gaps:
        start = max(floor_time(first, HOUR), window[0])
        end = min(floor_time(last - timedelta.resolution, HOUR) + HOUR, window[1])
        if widened and start <= widened[-1][1]:
            start = widened.pop()[0]
        widened.append((start, end))
    return widened


def _split_into_chunks(gaps: Mapping[str, Sequence[TimeSpan]]) -> list[Chunk]:
    """Split `gaps` into chunks, newest first. Airports with the same gap share a chunk."""
    icaos_by_span = defaultdict(list)
    for icao, spans in gaps.items():
        for start, end in spans:
            while end > start:
                icaos_by_span[max(start, end - CHUNK_DURATION), end].append(icao)
                end -= CHUNK_DURATION
    return [
        (span, tuple(icaos[first : first + CHUNK_AIRPORTS]))
        for span, icaos in sorted(icaos_by_span.items(), reverse=True)
        for first in range(0, len(icaos), CHUNK_AIRPORTS)
    ]


@dataclass
class FeedPoller:
    feed: AviationWeather
    store: Transactions
    icaos: Sequence[str]
    clock: Clock

    def __post_init__(self) -> None:
        self._polled_at = EPOCH
        self._queried_at = dict.fromkeys(self.icaos, EPOCH)
        self._half_hourly: set[str] = set()
        self._newest_api_times: dict[str, datetime] = {}
        self._last_reports: set[Report] = set()
        self._future_reports: set[Report] = set()
        self._bulk_problem: str | None = None
        self._tafs_polled_at = EPOCH
        self._future_tafs: dict[str, Taf] = {}
        """By airport, a TAF that is not valid yet, and whose predecessor is still to be fetched."""

    def poll_reports(self) -> bool:
        """Fetch and save the latest reports, using the bulk file when there are many airports."""
        now = self.clock()
        self._release_future_reports(now)
        bulk_reports = self._ingest_bulk_file() if len(self.icaos) >= BULK_MIN_AIRPORTS else []
        selected = self._select_next_airports(now) if bulk_reports else self.icaos
        api_reports = self._ingest_from_api(selected)
        if bulk_reports and api_reports and api_reports[-1].time - bulk_reports[-1].time > BULK_MAX_LAG:
            api_reports += self._ingest_from_api(sorted(set(self.icaos) - set(selected)))
        self._polled_at, self._last_reports = now, {*bulk_reports, *api_reports}
        return True

    def poll_tafs(self) -> bool:
        """Fetch and save each airport's TAFs, dropping those that are dated in the future."""
        tafs = self.feed.fetch_tafs(self.icaos)
        now = self.clock()
        if misdated := sorted({taf.icao for taf in tafs if taf.issued_at > now + MAX_AHEAD}):
            logger.warning("TAFs dated in the future are dropped: %s", ", ".join(misdated))
            with suppress(SourceError):  # as the feed's newest, they hide the TAFs in force
                tafs += self.feed.fetch_tafs(misdated, now)
            tafs = [taf for taf in tafs if taf.issued_at <= now + MAX_AHEAD]
        with self.store.begin_write() as connection:
            save_tafs(connection, tafs, now)
        if now - self._tafs_polled_at > MAX_TAF_POLL_GAP:
            self._future_tafs = {taf.icao: taf for taf in tafs}
        self._tafs_polled_at = now
        self._ingest_current_tafs(now)
        return True

    def _ingest_current_tafs(self, now: datetime) -> None:
        """Ingest the predecessors of future TAFs: the feed gives only the newest, which may begin in 2 h."""
        self._future_tafs = {icao: taf for icao, taf in self._future_tafs.items() if taf.valid_from > now}
        by_issue = defaultdict(list)
        for icao, taf in self._future_tafs.items():
            by_issue[taf.issued_at].append(icao)
        for issued_at, icaos in by_issue.items():
            tafs = self.feed.fetch_tafs(icaos, issued_at - MINUTE)
            earlier = [taf for taf in tafs if taf.issued_at < issued_at]
            with self.store.begin_write() as connection:
                save_tafs(connection, earlier, now)
            for icao in icaos:
                del self._future_tafs[icao]
            self._future_tafs |= {taf.icao: taf for taf in earlier}

    def _ingest_bulk_file(self) -> list[Report]:
        """Fetch, save and return the reports in the bulk file, or none if it is unavailable."""
        try:
            reports = self.feed.fetch_latest_reports(self.icaos)
        except SourceError as error:
            if str(error) != self._bulk_problem:
                logger.warning("The bulk file is unavailable, so each airport is queried: %s", error)
            self._bulk_problem = str(error)
            return []
        self._bulk_problem = None
        return self._save_reports(reports)

    def _select_next_airports(self, now: datetime) -> list[str]:
        """Return the least recently queried airports, enough to cover all in `ROTATION_INTERVAL`."""
        fraction = min(1, abs(now - self._polled_at) / ROTATION_INTERVAL)
        return list(self._queried_at)[: ceil(fraction * len(self.icaos))]

    def _ingest_from_api(self, icaos: Sequence[str]) -> list[Report]:
        """Fetch, save and return the reports of `icaos`, reaching back to their last query if possible."""
        if not icaos:
            return []
        now = self.clock()
        missed_hours = max(0, (now - min(self._queried_at[icao] for icao in icaos)) // HOUR)
        max_hours = min(CATCH_UP_HOURS, CATCH_UP_AIRPORT_HOURS // len(icaos))
        hours = max(OVERLAP_HOURS, min(OVERLAP_HOURS + missed_hours, max_hours))
        reports = self._save_reports(self.feed.fetch_reports(icaos, hours))
        self._record_contiguous_spans(report for report in reports if report.time <= now)
        for icao in icaos:  # to the back of the queue
            del self._queried_at[icao]
            self._queried_at[icao] = now
        return reports

    def _save_reports(self, fetched: Iterable[Report]) -> list[Report]:
        """Save the reports that are new since the last poll, and return all that have a plausible time."""
        now = self.clock()
        reports = [report for report in fetched if report.time <= now + MAX_AHEAD]
        # Reports of one time are saved together, so that the same one wins at every poll.
        changed = {(report.icao, report.time) for report in reports if report not in self._last_reports}
        unsaved = [report for report in reports if (report.icao, report.time) in changed]
        with self.store.begin_write() as connection:
            count = save_reports(connection, unsaved, now)
        self._future_reports |= {report for report in reports if report.time > now}
        if count:
            logger.info("New reports: %d", count)
        return reports

    def _release_future_reports(self, now: datetime) -> None:
        """Mark for reissue the airports whose early report has become current: no forecast has read it."""
        if due := {report for report in self._future_reports if report.time <= now}:
            with self.store.begin_write() as connection:
                mark_inputs_changed(connection, {report.icao for report in due})
            self._future_reports -= due

    def _record_contiguous_spans(self, reports: Iterable[Report]) -> None:
        """Mark the spans with every routine report as fetched. The rest is left to the archive."""
        times = defaultdict(set)
        for report in reports:
            times[report.icao].add(report.time)
        icaos_by_span = defaultdict(list)
        for icao, airport_times in times.items():
            ordered = sorted(airport_times | {self._newest_api_times.get(icao, max(airport_times))})
            self._newest_api_times[icao] = ordered[-1]
            gaps = {later - earlier for earlier, later in pairwise(ordered)}
            if gaps & {20 * MINUTE, 30 * MINUTE}:
                self._half_hourly.add(icao)
            interval = 30 * MINUTE if icao in self._half_hourly else HOUR
            for span in _iter_contiguous_spans(ordered, interval + ROUTINE_TOLERANCE):
                icaos_by_span[span].append(icao)
        with self.store.begin_write() as connection:
            for span, icaos in icaos_by_span.items():
                record_fetched_span(connection, icaos, span)


def _iter_contiguous_spans(times: Sequence[datetime], max_gap: timedelta) -> Iterator[TimeSpan]:
    """Yield the spans of the sorted `times` that contain no gap over `max_gap`."""
    start = times[0]
    for time, next_time in zip(times, [*times[1:], None], strict=True):
        if next_time is None or next_time - time > max_gap:
            if time > start:
                yield start, time
            start = next_time or time
