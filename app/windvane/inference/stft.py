"""STF-T, which downscales a weather model's 3-hourly steps to hours, and its baseline, linear interpolation.

A window is two steps of one cycle, T and T+3. It gives the hours T+1 to T+3, and may read one more step on
each side. The first step of a run of windows is passed through unchanged.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from windvane.domain.records import Floats, GridWinds, Integers
from windvane.domain.times import STEP_HOURS
from windvane.inference.bundle import Bundle, Tensor

STEPS = Tensor(name="steps_uv_ms", shape=(4, 4, 2), columns=("T-3", "T", "T+3", "T+6"), unit="m/s")
"""(step, point, component). A step that the cycle lacks repeats its neighbour."""
CONTEXT = Tensor(name="has_context", shape=(2,), columns=("T-3", "T+6"), unit="0 or 1")
HOURS = Tensor(name="hours_uv_ms", shape=(3, 4, 2), columns=("T+1", "T+2", "T+3"), unit="m/s")
INPUTS, OUTPUTS = (STEPS, CONTEXT), (HOURS,)

HOURS_AFTER = np.arange(1, STEP_HOURS + 1)
LATER_STEP_WEIGHT = (HOURS_AFTER / STEP_HOURS).astype(np.float32)[:, None, None]
BATCH_SIZE = 2048


@dataclass(frozen=True)
class Windows:
    steps: GridWinds
    rows: Integers  # (window, step): the indices of `STEPS` in `steps`

    @cached_property
    def first_steps(self) -> GridWinds:
        """The step at which each window's interpolated interval starts."""
        return self.steps[self.rows[:, STEPS.columns.index("T")]]

    @property
    def inputs(self) -> dict[str, Floats]:
        """STF-T's input tensors for all windows, by name."""
        has_context = self.rows[:, ::2] != self.rows[:, 1::2]
        return {
            STEPS.name: self.steps.uv_ms.take(self.rows, axis=0),
            CONTEXT.name: has_context.astype(np.float32),
        }

    @property
    def valid_epoch_h(self) -> Integers:
        return self.first_steps.valid_epoch_h[:, None] + HOURS_AFTER

    @property
    def linear_hours(self) -> GridWinds:
        """The linear interpolation, with the same rows as STF-T's output."""
        return self.to_hourly_winds(interpolate_steps(self.steps.uv_ms.take(self.rows, axis=0)))

    def to_hourly_winds(self, hours_uv_ms: Floats) -> GridWinds:
        """Concatenate the (window, hour, point, component) winds into one series."""
        first, (before, start, *_) = self.first_steps, self.rows.T
        is_included = np.ones((len(first), 1 + STEP_HOURS), dtype=bool)
        is_included[:, 0] = before == start
        cycle_h = first.cycle_epoch_h.repeat(1 + STEP_HOURS)
        valid_h = first.valid_epoch_h[:, None] + np.arange(1 + STEP_HOURS)
        uv_ms = np.concatenate([first.uv_ms[:, None], hours_uv_ms], axis=1, dtype=np.float32)
        return GridWinds(cycle_h, valid_h.ravel(), uv_ms.reshape(-1, *uv_ms.shape[2:]))[is_included.ravel()]


def build_windows(steps: GridWinds) -> Windows:
    """Build a window for each pair of consecutive steps of a cycle, with the steps on either side."""
    has_next = np.zeros(len(steps), dtype=bool)  # the last is False, and so serves as row -1 too
    has_next[:-1] = (np.diff(steps.valid_epoch_h) == STEP_HOURS) & (np.diff(steps.cycle_epoch_h) == 0)
    first = np.flatnonzero(has_next)
    rows = [first - has_next[first - 1], first, first + 1, first + 1 + has_next[first + 1]]
    return Windows(steps, np.stack(rows, axis=1))


def predict_hourly_winds(bundle: Bundle, series: Sequence[GridWinds]) -> list[GridWinds]:
    """Return STF-T's hours of every cycle, for each of `series`."""
    return predict_from_windows(bundle, [build_windows(steps) for steps in series])


def predict_from_windows(bundle: Bundle, windows: Sequence[Windows]) -> list[GridWinds]:
    """Run STF-T on all the airports' `windows` together, and return each airport's hours."""
    if not windows:
        return []
    inputs = [item.inputs for item in windows]
    hours = run_windows(bundle, {name: np.concatenate([item[name] for item in inputs]) for name in inputs[0]})
    chunks = np.split(hours, np.cumsum([len(item.rows) for item in windows])[:-1])
    return [item.to_hourly_winds(chunk) for item, chunk in zip(windows, chunks, strict=True)]


def interpolate_hourly_winds(steps: GridWinds) -> GridWinds:
    """Interpolate `steps` linearly to hours."""
    return build_windows(steps).linear_hours


def run_windows(bundle: Bundle, inputs: dict[str, Floats]) -> Floats:
    """Run STF-T on `inputs` in batches, and return its hourly winds."""
    return bundle.run_in_batches(inputs, BATCH_SIZE)[HOURS.name]


def interpolate_steps(steps_uv_ms: Floats) -> Floats:
    """Interpolate linearly from `STEPS` to `HOURS`. It also accepts Keras tensors."""
    return steps_uv_ms[:, 1:2] * (1 - LATER_STEP_WEIGHT) + steps_uv_ms[:, 2:3] * LATER_STEP_WEIGHT
