"""Merges a weather model's cycles into one hourly series."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from windvane.domain.records import GridWinds, Integers, concatenate_records
from windvane.domain.times import STEP_HOURS
from windvane.domain.weather_models import GFS, WeatherModel
from windvane.features.timeline import get_history_start_h
from windvane.inference.bundle import Bundle
from windvane.inference.stft import Windows, build_windows, predict_from_windows

MIN_COMPLETE_LEAD_H = 42  # the last lead that the first release stored


@dataclass(frozen=True, slots=True)
class HourlySeries:
    """Each hour once, in order, from STF-T and from linear interpolation. Both end at the same hour.

    For an hourly model, both are its own hours.
    """

    stft: GridWinds
    linear: GridWinds

    def merge(self, later: Self, model: WeatherModel) -> Self:
        """Return the series that these cycles and those of `later` give together."""
        pairs = [self.stft, later.stft], [self.linear, later.linear]
        return type(self)(*(merge_cycles(concatenate_records(pair), model) for pair in pairs))

    def trim_to_day(self, day_epoch_h: int) -> Self:
        """Return a compact copy with all that the day's forecasts read. `linear` is only displayed."""
        start_h = get_history_start_h(day_epoch_h)
        return type(self)(_copy_since(self.stft, start_h), _copy_since(self.linear, day_epoch_h))


def build_hourly_series(
    bundle: Bundle, steps: Sequence[GridWinds], model: WeatherModel
) -> list[tuple[HourlySeries, GridWinds]]:
    """Return, for each airport's `steps`, the merged series and all of STF-T's hours of the current cycle."""
    if model.step_h == 1:
        pairs = [(hours, merge_cycles(hours, model)) for hours in steps]
        return [(HourlySeries(merged, merged), _select_current_cycle(hours)) for hours, merged in pairs]
    airport_windows, results = [drop_superseded_windows(build_windows(item), model) for item in steps], []
    for windows, hours in zip(airport_windows, predict_from_windows(bundle, airport_windows), strict=True):
        rows = select_newest_rows(hours.cycle_epoch_h, hours.valid_epoch_h, model)
        results.append((HourlySeries(hours[rows], windows.linear_hours[rows]), _select_current_cycle(hours)))
    return results


def _select_current_cycle(hours: GridWinds) -> GridWinds:
    return hours[hours.cycle_epoch_h == get_current_cycle(hours)] if hours else hours


def get_current_cycle(winds: GridWinds) -> int:
    """Return the newest complete cycle. A partial one does not displace a cycle that reaches further."""
    reach_h = np.minimum(winds.valid_epoch_h, winds.cycle_epoch_h + MIN_COMPLETE_LEAD_H)
    return int(winds.cycle_epoch_h[reach_h == reach_h.max()].max())


def merge_cycles(hours: GridWinds, model: WeatherModel = GFS) -> GridWinds:
    """Return each valid hour once, in order, from the newest cycle that arrived before it, if any did."""
    return hours[select_newest_rows(hours.cycle_epoch_h, hours.valid_epoch_h, model)]


def select_newest_rows(cycle_epoch_h: Integers, valid_epoch_h: Integers, model: WeatherModel) -> Integers:
    """Return the indices of the rows that `merge_cycles` keeps."""
    is_live = valid_epoch_h - cycle_epoch_h >= _get_first_live_lead_h(model)
    order = np.argsort(2 * valid_epoch_h + is_live, kind="stable")
    sorted_h, is_last = valid_epoch_h[order], np.ones(len(order), bool)
    is_last[:-1] = sorted_h[1:] != sorted_h[:-1]
    return order[is_last]


def drop_superseded_windows(windows: Windows, model: WeatherModel = GFS) -> Windows:
    """Drop the windows whose hours `merge_cycles` would all take from the next cycle, to save time."""
    if not len(windows.rows):
        return windows
    cycle_h, start_h = windows.first_steps.cycle_epoch_h, windows.first_steps.valid_epoch_h
    ends = np.flatnonzero(np.diff(cycle_h, append=np.inf))
    counts = np.diff(ends, prepend=-1)
    from_h = np.maximum(cycle_h[ends] + _get_first_live_lead_h(model), start_h[ends - counts + 1])
    has_gap = start_h[ends] - start_h[ends - counts + 1] != STEP_HOURS * (counts - 1)
    until_h = np.where(has_gap, 0, start_h[ends] + STEP_HOURS)
    next_from_h, next_until_h = (np.append(hour[1:], 0).repeat(counts) for hour in (from_h, until_h))
    is_superseded = (start_h + 1 >= next_from_h) & (start_h + STEP_HOURS <= next_until_h)
    is_current = cycle_h == get_current_cycle(windows.steps)
    return Windows(windows.steps, windows.rows[~is_superseded | is_current])


def _get_first_live_lead_h(model: WeatherModel) -> int:
    """Return the first lead that is still in the future when its cycle arrives."""
    return model.history_leads_h[0] + 1


def _copy_since(hours: GridWinds, epoch_h: int) -> GridWinds:
    """Copy the rows from `epoch_h` on, and one before them for interpolation across a gap."""
    rows = hours[max(int(hours.valid_epoch_h.searchsorted(epoch_h)) - 1, 0) :]
    return GridWinds(
        rows.cycle_epoch_h.astype(np.int32), rows.valid_epoch_h.astype(np.int32), rows.uv_ms.copy()
    )
