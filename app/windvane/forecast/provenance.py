"""What a forecast records of the reports that it was made from."""

from typing import NamedTuple

import numpy as np

from windvane.domain.records import Floats, Integers, ReportSeries
from windvane.features.timeline import HISTORY_DAYS, SLOTS_PER_HOUR, Flags, Timeline

MIN_LOCAL_HOURS = 72
MAX_PERSISTENCE_AGE_S = 3 * 3600
# An hour of the day is not a reporting hour if it had a report on at most this share of at least these days.
MAX_SILENT_SHARE, MIN_SILENT_DAYS = 0.2, 14


class Provenance(NamedTuple):
    """What forecasts record of their reports. The arrays are by issue, with NaN for an unknown value."""

    is_local: Flags
    last_report_epoch_s: Floats
    persistence_speed_ms: Floats
    persistence_direction_deg_true: Floats
    reporting_hours: frozenset[int]


def build_provenance(timeline: Timeline, reports: ReportSeries, issued_s: Integers) -> Provenance:
    """Return, by issue, whether local history suffices and the latest report, and the reporting hours."""
    paired_hours = np.cumsum(_reduce_to_hours(timeline.is_paired))[
        timeline.get_slot(issued_s) // SLOTS_PER_HOUR
    ]
    directed = reports[np.isfinite(reports.direction_deg_true)]

    def get_latest(epoch_s: Integers, values: Floats | Integers, max_age_s: float) -> Floats:
        """Return the latest of `values` at each issue time, or NaN if none is within `max_age_s`."""
        if not len(epoch_s):
            return np.full(len(issued_s), np.nan)
        last = epoch_s.searchsorted(issued_s, "right") - 1
        return np.where((last >= 0) & (issued_s - epoch_s[last] <= max_age_s), values[last], np.nan)

    return Provenance(
        paired_hours >= MIN_LOCAL_HOURS,
        get_latest(reports.epoch_s, reports.epoch_s, np.inf),
        get_latest(reports.epoch_s, reports.speed_ms, MAX_PERSISTENCE_AGE_S),
        get_latest(directed.epoch_s, directed.direction_deg_true, MAX_PERSISTENCE_AGE_S),
        frozenset(_find_reporting_hours(timeline) or range(24)),
    )


def _reduce_to_hours(flags: Flags) -> Flags:
    """Return, for each whole hour, whether either slot of the hour that it ends is flagged."""
    hourly: Flags = (flags | np.append(False, flags[:-1]))[::SLOTS_PER_HOUR]
    return hourly


def _find_reporting_hours(timeline: Timeline) -> list[int]:
    """Return the UTC hours that normally have a report, or none if too few days have any report."""
    days = _reduce_to_hours(timeline.has_report)[: HISTORY_DAYS * 24].reshape(-1, 24)
    days = days[days.any(axis=1)]
    return (
        np.flatnonzero(days.mean(axis=0) > MAX_SILENT_SHARE).tolist() if len(days) >= MIN_SILENT_DAYS else []
    )
