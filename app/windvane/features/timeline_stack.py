"""Several timelines in one set of arrays, since one is too small to amortize the cost of NumPy's calls.

A timeline's features must not depend on the others in its stack, even by rounding. So no sum runs over slots
that another timeline selects, and no matrix product has the timelines as its rows: see `multiply_rows`.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from windvane.domain.records import Floats, Integers
from windvane.features.timeline import Flags, Timeline, Winds, compute_gale_factor, get_direction_class


class TimelineStack:
    """The arrays of `timelines`, as (timeline, slot). They may be of different airports and days."""

    def __init__(self, timelines: Sequence[Timeline], *, is_capped: bool) -> None:
        """With `is_capped`, divide every speed by the gale factor, by which the network scales its output.

        All gales then give the network the same input, so a stronger one cannot give a weaker forecast.
        """
        self.timelines = timelines
        self.grid: Winds = np.array([timeline.grid for timeline in timelines])
        self.has_grid: Flags = np.array([timeline.has_grid for timeline in timelines])
        self.hours_from_grid: Floats = np.array([timeline.hours_from_grid for timeline in timelines])
        self.has_report: Flags = np.array([timeline.has_report for timeline in timelines])
        self.report_age_h: Floats = np.array([timeline.report_age_h for timeline in timelines])
        self.speed_ms: Floats = np.array([timeline.speed_ms for timeline in timelines])
        self.heading: Winds = np.array([timeline.heading for timeline in timelines])
        self.gust_excess_ms: Floats = np.array([timeline.gust_excess_ms for timeline in timelines])
        self.day_phase: Winds = np.array([timeline.day_phase for timeline in timelines])
        self.sun_height: Floats = np.array([timeline.sun_height for timeline in timelines])
        self.is_paired = self.has_grid & self.has_report
        if is_capped:
            factor = compute_gale_factor(self.grid)
            divisor = np.where(self.has_grid, factor, 1)
            self.grid *= 1 / factor
            self.speed_ms /= divisor
            self.gust_excess_ms /= divisor
        self.grid_ms: Floats = np.abs(self.grid)

    @cached_property
    def direction_class(self) -> Integers:
        return get_direction_class(self.heading)


def multiply_rows(rows: NDArray[Any], matrix: NDArray[Any]) -> Floats:
    """Return `rows @ matrix`, a row at a time. BLAS rounds a lone row differently from one of many."""
    product: Floats = (rows[..., None, :] @ matrix)[..., 0, :]
    return product


def sum_by_class(classes: Integers, weights: Floats, class_count: int) -> Floats:
    """Return the sums of `weights` by `classes`. The last axis is the slot, and then the class."""
    sums = np.zeros((*weights.shape[:-1], class_count), np.float32)
    starts = np.arange(0, sums.size, class_count).reshape(*weights.shape[:-1], 1)
    np.add.at(sums.ravel(), (starts + classes).ravel(), weights.ravel())
    return sums


def sum_by_group_and_class(groups: Integers, classes: Integers, weights: Floats, class_count: int) -> Floats:
    """Return `sum_by_class` as (timeline, group, class). `groups` is by slot, and ends with its maximum."""
    sums = sum_by_class(groups * class_count + classes, weights, (groups[-1] + 1) * class_count)
    return sums.reshape(len(sums), -1, class_count)
