"""The hours that a briefing covers, and the reports and TAFs that apply to them."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import lru_cache
from math import inf
from typing import NamedTuple, Self

from windvane.aviation.taf import TafInForce
from windvane.briefing.formatting import format_day_time
from windvane.briefing.schemas import ForecastWarning
from windvane.briefing.state import AirportState
from windvane.domain.flights import Window
from windvane.domain.records import Taf
from windvane.domain.times import HOUR, floor_time

# The latest report counts in full this close to the ETA, and as one that was over up to twice as long before.
REPORT_VALIDITY = 2 * HOUR
_REPORT_VALIDITY_S = REPORT_VALIDITY.total_seconds()


class BriefingSpan(NamedTuple):
    eta: datetime | None
    start: datetime
    end: datetime
    """Both inclusive: the ETA's window, or else the current hour and the last requested hour."""
    next_hour: datetime
    hours: int
    """The requested number of hours. With an ETA, it applies only to the search for the best window."""
    rows: range
    """Forecast rows of the future hours. May be empty."""
    reports: range
    """Indices into the state's reports: the latest if it is recent, and any in the window's past part."""
    is_report_current: bool
    """The latest report is within `REPORT_VALIDITY` of the ETA, or else of `start`."""
    is_report_recent: bool
    """It is current, or up to twice as old."""
    taf_start: datetime
    taf_end: datetime
    """A TAF group counts if it overlaps these: the ETA ±1 h, or else `start` and `end`."""
    taf_groups: list[int]
    """Indices into the state's TAF groups."""

    @classmethod
    def from_state(cls, state: AirportState, now: datetime, eta: datetime | None, hours: int) -> Self:
        """Select the window around `eta`, or else the next `hours` after `now`."""
        next_hour = _compute_next_hour(now)
        start, end, taf_start, taf_end, start_s, end_s, time_s = _compute_times(next_hour, eta, hours)
        epoch_s = state.report_epoch_s
        age_s = time_s - epoch_s[-1] if epoch_s else inf
        is_current = abs(age_s) <= _REPORT_VALIDITY_S
        return cls(
            eta,
            start,
            end,
            next_hour,
            hours,
            state.find_rows(max(start, next_hour), end),
            _select_reports(epoch_s, start_s, end_s) if eta else select_latest_report(state, start),
            is_current,
            is_current or 0 < age_s <= 2 * _REPORT_VALIDITY_S,
            taf_start,
            taf_end,
            state.find_taf_groups(taf_start, taf_end),
        )

    def select_rows(self, state: AirportState, rows: range) -> Self:
        """Return the part of a span without an ETA that has `rows`. Only the first part has the reports."""
        part = self
        if rows.start > self.rows.start:
            start = state.valid_times[rows.start]
            part = self._replace(
                taf_start=start, reports=range(0), is_report_current=False, is_report_recent=False
            )
        if rows.stop < self.rows.stop:
            part = part._replace(taf_end=state.valid_times[rows.stop] - timedelta.resolution)
        return part._replace(rows=rows, taf_groups=state.find_taf_groups(part.taf_start, part.taf_end))

    def list_taf_periods(self, state: AirportState) -> list[TafInForce]:
        return [
            item for item in state.taf_periods if item.start <= self.taf_end and item.end > self.taf_start
        ]

    def has_gap_before(self, end: datetime) -> bool:
        """Return whether `rows` omits a future hour of this span, up to and including `end`."""
        return len(self.rows) <= (end - max(self.start, self.next_hour)) // HOUR

    def select_taf(self, state: AirportState) -> Taf | None:
        """Return the TAF in force at the ETA, or else the newest. NIL is skipped while another holds."""
        periods = self.list_taf_periods(state)
        for period in periods:
            if self.eta and period.start <= self.eta < period.end:
                return period.taf
        tafs = [taf for taf in state.tafs if taf.is_cancelled or not taf.withdrawn] if periods else state.tafs
        return tafs[-1] if tafs else None

    def iter_warnings(self, state: AirportState) -> Iterator[ForecastWarning]:
        """Yield the warnings on the TAFs, and on the parts of an ETA's window that are not forecast."""
        yield from self._iter_taf_warnings(state)
        if not (self.eta and self.rows):
            return
        first, last = state.valid_times[self.rows[0]], state.valid_times[-1]
        if self.start < self.next_hour:
            message = (
                f"The window is partly past. Its figures are for the hours from {format_day_time(first)}, "
                "and the risk counts the reports before that."
            )
            yield ForecastWarning(code="window_partly_past", message=message)
        if self.end > last:
            message = f"The window runs beyond the forecast: its figures stop at {format_day_time(last)}."
            yield ForecastWarning(code="window_beyond_forecast", message=message)
        if self.has_gap_before(min(self.end, last)):
            message = "GFS lacks some hours of the window, so they are left out."
            yield ForecastWarning(code="window_has_gap", message=message)

    def _iter_taf_warnings(self, state: AirportState) -> Iterator[ForecastWarning]:
        """Yield a warning for each withdrawn or partly unreadable TAF, and if the TAF misses the ETA."""
        if not (selected := self.select_taf(state)):
            return
        tafs = selected, *(period.taf for period in self.list_taf_periods(state))
        for taf in {taf.issued_at: taf for taf in tafs}.values():
            if taf.withdrawn:
                message = f"The TAF was cancelled or not issued, as of {format_day_time(taf.issued_at)}."
                yield ForecastWarning(code="taf_withdrawn", message=message)
            elif taf.unreadable:
                yield ForecastWarning(code="taf_unreadable", message=describe_unreadable_taf(taf))
        if (
            (eta := self.eta)
            and not selected.withdrawn
            and not selected.valid_from <= eta < selected.valid_to
        ):
            message = f"The TAF starts at {format_day_time(selected.valid_from)}, after the ETA."
            if ends := [period.end for period in state.taf_periods if period.end <= eta]:
                message = f"The TAF ends at {format_day_time(max(ends))}, before the ETA."
            yield ForecastWarning(code="taf_misses_eta", message=message)


def describe_unreadable_taf(taf: Taf) -> str:
    return f"A part of the TAF could not be read, so read it yourself: {'; '.join(taf.unreadable)}"


def select_latest_report(state: AirportState, first_hour: datetime) -> range:
    """Return the latest report's index as a range, which is empty if it is too old for `first_hour`."""
    count = len(state.report_epoch_s)
    is_recent = count > 0 and state.report_epoch_s[-1] >= (first_hour - REPORT_VALIDITY).timestamp()
    return range(count - is_recent, count)


@lru_cache(maxsize=16)
def _compute_next_hour(now: datetime) -> datetime:
    return floor_time(now, HOUR) + HOUR


@lru_cache(maxsize=10_000)
def _compute_times(
    next_hour: datetime, eta: datetime | None, hours: int
) -> tuple[datetime, datetime, datetime, datetime, float, float, float]:
    """Return a span's bounds and TAF bounds, and then its start, end and ETA (or start) in epoch seconds."""
    window = Window.from_eta(eta) if eta else Window(next_hour - HOUR, next_hour + (hours - 1) * HOUR)
    start, end = window.start, window.end
    taf_start, taf_end = (eta - HOUR, eta + HOUR) if eta else (start, end)
    return start, end, taf_start, taf_end, start.timestamp(), end.timestamp(), (eta or start).timestamp()


def _select_reports(epoch_s: list[int], start_s: float, end_s: float) -> range:
    """Return the indices of the reports in a window, or else of the last one that is valid at its start."""
    if not epoch_s or epoch_s[-1] < start_s - _REPORT_VALIDITY_S:
        return range(0)
    inside, recent = bisect_left(epoch_s, start_s), bisect_left(epoch_s, start_s - _REPORT_VALIDITY_S)
    end = bisect_right(epoch_s, end_s)
    return range(min(inside, max(recent, end - 1)), end)
