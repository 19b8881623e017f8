"""STF-T's cases: windows of 3-hourly steps, each with its three target hours."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from windvane.domain.errors import WindvaneError
from windvane.domain.records import Floats, GridWinds, Integers, concatenate_records
from windvane.domain.times import STEP_HOURS
from windvane.inference.stft import CONTEXT, STEPS, build_windows
from windvane_training.datasets.era5 import Era5Winds, read_era5_box

# ERA5 is discontinuous before these hours, where its assimilation windows meet. GFS is not.
JUMP_HOURS_UTC = (10, 22)


@dataclass(frozen=True, slots=True)
class StftCases:
    valid_epoch_h: Integers
    """(case, hour)."""
    steps_uv_ms: Floats
    has_context: Floats
    hours_uv_ms: Floats

    def __len__(self) -> int:
        return len(self.valid_epoch_h)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def inputs(self) -> dict[str, Floats]:
        return {STEPS.name: self.steps_uv_ms, CONTEXT.name: self.has_context}


def read_sea(data: Path, sea: str) -> Era5Winds:
    """Read the 2 by 2 box named `sea` from the directory `data`."""
    directory = data / "era5" / "wind10m"
    if not (paths := sorted(directory.glob(f"{sea}.*.nc"))):
        raise WindvaneError(f"There is no {sea}.*.nc in {directory}.")
    return read_era5_box(paths)[0]


def subsample_era5(era5: Era5Winds, first_hour_utc: int = 0) -> GridWinds:
    """Return every third hour of `era5` as one long cycle."""
    steps = era5[era5.epoch_h % STEP_HOURS == first_hour_utc]
    return GridWinds(np.full(len(steps), era5.epoch_h[0]), steps.epoch_h, steps.uv_ms)


def build_stft_cases(steps: GridWinds, truth: Era5Winds) -> StftCases:
    """Pair each window of `steps` with its three hours of `truth`, and drop the incomplete ones."""
    windows = build_windows(steps)
    rows = np.searchsorted(truth.epoch_h, windows.valid_epoch_h).clip(max=len(truth) - 1)
    inputs = windows.inputs
    cases = StftCases(windows.valid_epoch_h, inputs[STEPS.name], inputs[CONTEXT.name], truth.uv_ms[rows])
    return cases[(truth.epoch_h[rows] == windows.valid_epoch_h).all(axis=1)]


def build_continuous_cases(era5: Era5Winds) -> StftCases:
    """Build a case from every hour of `era5`, except those that span one of `JUMP_HOURS_UTC`."""
    phases = [build_stft_cases(subsample_era5(era5, hour), era5) for hour in range(STEP_HOURS)]
    cases = concatenate_records(phases)
    return cases[np.flatnonzero(~np.isin(cases.valid_epoch_h % 24, JUMP_HOURS_UTC).any(axis=1))]


def mask_context(cases: StftCases, rng: Generator, fraction: float = 0.15) -> StftCases:
    """Mask a random `fraction` of the context steps, which are missing at the ends of a cycle."""
    has_context = cases.has_context * (rng.random(cases.has_context.shape) >= fraction)
    steps = cases.steps_uv_ms.copy()
    steps[:, ::3] = np.where(has_context[..., None, None], steps[:, ::3], steps[:, 1:3])
    return StftCases(cases.valid_epoch_h, steps, has_context, cases.hours_uv_ms)


def augment_cases(cases: StftCases, rng: Generator) -> StftCases:
    """Transform open-sea cases at random, so that they represent any grid cell.

    Half keep their own four points. The others blend in or take points from other cases, each rotated
    and rescaled as in complex terrain, or repeat one point, as a single-point record does.
    """
    count = len(cases)
    series = np.concatenate([cases.steps_uv_ms, cases.hours_uv_ms], axis=1).astype(np.float32)
    wind = series.view(np.complex64)[..., 0]  # (case, time, point), so that a product rotates and rescales
    kind = rng.choice(["original", "blended", "mixed", "one point"], count, p=[0.5, 0.25, 0.15, 0.1])

    points = rng.permuted(np.tile(np.arange(4), (count, 1)), axis=1)
    points[kind == "one point"] = 0
    wind = np.take_along_axis(wind, points[:, None], axis=2)
    donors = wind[rng.integers(count, size=(count, 4)), :, np.arange(4)].transpose(0, 2, 1)
    fraction = np.select([kind == "blended", kind == "mixed"], [rng.uniform(0, 0.5, count), 1])[:, None, None]
    wind = (1 - fraction) * wind + fraction * donors * _draw_rotation_and_scale(rng, (count, 1, 4))
    wind *= _draw_rotation_and_scale(rng, (count, 1, 1))
    wind = np.where(rng.random((count, 1, 1)) < 0.5, wind.conj(), wind)  # the other hemisphere

    series = np.stack([wind.real, wind.imag], axis=-1, dtype=np.float32)
    changed = StftCases(cases.valid_epoch_h, series[:, :4], cases.has_context, series[:, 4:])
    return mask_context(changed, rng)


def _draw_rotation_and_scale(rng: Generator, shape: tuple[int, ...]) -> NDArray[np.complex128]:
    """Draw complex factors that rotate by a random angle and scale by 0.4 to 1.4."""
    return np.exp(rng.uniform(np.log(0.4), np.log(1.4), shape) + 2j * np.pi * rng.random(shape))
