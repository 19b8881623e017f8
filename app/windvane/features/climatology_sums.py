"""The exponentially decaying sums of an airport's `Climatology`.

Reports are summed by grid wind and time of day, by reported direction and time of day, and by reported speed.
The grid wind is not scaled by the exposure here, so the sums of any months can be added.
"""

from collections.abc import Iterable, Sequence
from enum import IntEnum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from windvane.domain.records import Climatology, Floats, Integers
from windvane.features.analogs import compress_speeds
from windvane.features.feature_set import BIN_COUNT
from windvane.features.first_guess import FirstGuessRegression
from windvane.features.gusts import EXCESS_WIDTH, MIN_EXCESS_MS, GustModel
from windvane.features.timeline import PAST, PAST_SLOTS, SLOT_COUNT, SLOTS_PER_HOUR, Flags, get_direction_bin
from windvane.features.timeline_stack import TimelineStack

DECAY_TIME_H = 200 * 24
DECAY_WEIGHTS = np.exp(np.arange(-PAST_SLOTS, 0, dtype=np.float32) / (DECAY_TIME_H * SLOTS_PER_HOUR))
TIME_BINS, SPEED_BINS = 8, 25
_TIME_BIN_OF_SLOT = np.arange(PAST_SLOTS) * TIME_BINS // (24 * SLOTS_PER_HOUR) % TIME_BINS
_SECTOR_COUNT, _SPEED_EDGES_MS = 18, np.array([2, 4, 7], np.float32)
_CELL_COUNT = TIME_BINS * _SECTOR_COUNT * (len(_SPEED_EDGES_MS) + 1)


class GridWindColumn(IntEnum):
    """The columns of `by_grid_wind`, whose rows are cells. Errors are those of the speed's square root."""

    REPORTS = 0
    GRID_NORTH = auto()
    GRID_EAST = auto()
    DAY_COS = auto()
    DAY_SIN = auto()
    SPEED = auto()
    GRID_SPEED = auto()
    PEAK = auto()
    ERROR = auto()
    SQUARED_ERROR = auto()
    UNDIRECTED = auto()
    GUST_SCORE = auto()
    GUST_INFORMATION = auto()
    DIRECTIONS = 13  # the first of 36
    OFFSETS = DIRECTIONS + BIN_COUNT  # the first of 36 offsets from the grid wind's direction


class DirectionColumn(IntEnum):
    """The last axis of `by_direction`, which is (time bin, direction class, column)."""

    REPORTS = 0
    SPEED = auto()
    STRONG = auto()
    PAIRED_SPEED = auto()
    GRID_SPEED = auto()
    GUST_SCORE = auto()
    GUST_INFORMATION = auto()


class SpeedColumn(IntEnum):
    """The columns of `by_speed`, which has a row for each whole m/s."""

    REPORTS = 0
    GUSTS = auto()
    GUST_EXCESS = auto()


def build_unscaled_regression(stack: TimelineStack) -> FirstGuessRegression:
    """Build the first guess regression on the grid winds divided by each timeline's exposure."""
    factors = np.array([[1 / timeline.exposure] for timeline in stack.timelines], np.float32)
    return FirstGuessRegression(stack, stack.grid * factors)


def accumulate_climatologies(
    previous: Sequence[Climatology | None], stack: TimelineStack, grid: FirstGuessRegression, gusts: GustModel
) -> list[Climatology]:
    """Return each of `previous` plus the past slots that it lacks. `grid` is the unscaled regression."""
    first_slots = np.array([timeline.first_slot for timeline in stack.timelines])
    summed_slots = np.array([sums.until_epoch_h * SLOTS_PER_HOUR if sums else 0 for sums in previous])
    is_new = stack.has_report[PAST] & (np.arange(PAST_SLOTS) >= (summed_slots - first_slots)[:, None])
    tables = _sum_reports(stack, grid, gusts, is_new)
    normal_equations = grid.compute_normal_equations(DECAY_WEIGHTS * (is_new & stack.has_grid[PAST]))
    ends_h, climatologies = ((first_slots + PAST_SLOTS) // SLOTS_PER_HOUR).tolist(), []
    for old, until_h, *arrays in zip(previous, ends_h, *tables, normal_equations, strict=True):
        if old:
            decay = np.float32(np.exp((old.until_epoch_h - until_h) / DECAY_TIME_H))
            old_arrays = old.by_grid_wind, old.by_direction, old.by_speed, old.normal_equations
            for array, old_array in zip(arrays, old_arrays, strict=True):
                array += decay * old_array
        climatologies.append(Climatology(until_h, *arrays))
    return climatologies


def _sum_reports(
    stack: TimelineStack, grid: FirstGuessRegression, gusts: GustModel, is_new: Flags
) -> tuple[Floats, Floats, Floats]:
    """Return each timeline's `by_grid_wind`, `by_direction` and `by_speed` of the past slots `is_new`."""
    timelines, slots = np.nonzero(is_new)
    weights, flat = DECAY_WEIGHTS[slots], timelines * SLOT_COUNT + slots

    def sum_by_row(
        rows: Integers, shape: tuple[int, int], weights: Floats, columns: Iterable[tuple[Any, NDArray[Any]]]
    ) -> Floats:
        """Return a table of `shape` for each timeline, from each report's row and (column, value) pairs."""
        table = np.zeros((len(is_new), *shape), np.float32)
        starts = (timelines * shape[0] + rows) * shape[1]
        for column, values in columns:
            np.add.at(table.ravel(), starts + column, values * weights)
        return table

    speed_ms, excess_ms = stack.speed_ms.take(flat), stack.gust_excess_ms.take(flat)
    heading, classes = stack.heading.take(flat), stack.direction_class.take(flat)
    day, has_grid = stack.day_phase.take(flat), stack.has_grid.take(flat)
    wind, grid_ms = grid.wind.take(flat), grid.speed_ms.take(flat)
    score, information = (values.take(flat) for values in gusts.scores)
    gust_terms = [score + information * (gusts.gustiness / EXCESS_WIDTH).take(timelines), information]
    ones, peak_ms, is_directed = np.ones_like(weights), speed_ms + excess_ms, classes < BIN_COUNT
    time_bin = _TIME_BIN_OF_SLOT[slots]

    sector = get_direction_bin(wind) * _SECTOR_COUNT // BIN_COUNT
    cells = (_SPEED_EDGES_MS.searchsorted(np.abs(wind)) * _SECTOR_COUNT + sector) * TIME_BINS + time_bin
    compressed, error = compress_speeds(wind), np.sqrt(speed_ms) - np.sqrt(grid_ms)
    values = [ones, compressed.real, compressed.imag, day.real, day.imag, speed_ms, grid_ms, peak_ms]
    values += [error, error * error, ~is_directed, *gust_terms]
    # A report with no direction adds 0, to a column that is in bounds.
    direction_columns = GridWindColumn.DIRECTIONS + classes
    offset_columns = GridWindColumn.OFFSETS + get_direction_bin(heading * wind.conj())
    columns = [*enumerate(values), (direction_columns, is_directed), (offset_columns, is_directed)]
    by_grid_wind = sum_by_row(
        cells, (_CELL_COUNT, GridWindColumn.OFFSETS + BIN_COUNT), weights * has_grid, columns
    )

    strong = np.square(np.square(peak_ms) / 100)
    values = [ones, speed_ms, strong, speed_ms * has_grid, grid_ms * has_grid, *gust_terms]
    rows, shape = time_bin * (BIN_COUNT + 1) + classes, (TIME_BINS * (BIN_COUNT + 1), len(DirectionColumn))
    by_direction = sum_by_row(rows, shape, weights, enumerate(values))

    # `information` is zero where the history may omit its gusts.
    values, rows = [information > 0, excess_ms >= MIN_EXCESS_MS, excess_ms], speed_ms.astype(np.int64)
    by_speed = sum_by_row(
        rows.clip(max=SPEED_BINS - 1), (SPEED_BINS, len(SpeedColumn)), weights, enumerate(values)
    )
    return by_grid_wind, by_direction.reshape(len(is_new), TIME_BINS, BIN_COUNT + 1, -1), by_speed
