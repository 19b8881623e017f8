"""Replays past data: a forecast at every whole hour, each from what was available by then."""

import os
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import date, datetime
from functools import cache
from itertools import chain, islice
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from windvane.domain.airports import Airport
from windvane.domain.errors import WindvaneError
from windvane.domain.records import DailySums, Forecast, GridWinds, Integers, ReportSeries
from windvane.domain.subprocesses import WorkerDiedError, WorkerProcess
from windvane.domain.times import DAY, DEFAULT_HOURS, EPOCH, HOUR, STEP_HOURS, from_epoch_h
from windvane.domain.weather_models import GFS, WeatherModel
from windvane.features.bulletins import Bulletins
from windvane.features.timeline import get_history_start_h
from windvane.forecast import calibration, pipeline
from windvane.forecast.blending import compute_availability
from windvane.forecast.calibration import NO_CORRECTION, compute_calibration_sums
from windvane.forecast.climatology import update_climatology
from windvane.forecast.hourly_series import HourlySeries, merge_cycles, select_newest_rows
from windvane.forecast.matching import ForecastHours, match_hours
from windvane.forecast.pipeline import HISTORY_SPAN, ForecastBatch, InputBatch, predict_batches
from windvane.inference.registry import ModelPair, load_models
from windvane.inference.stft import interpolate_hourly_winds, predict_hourly_winds

RawDay = list[pipeline.RawBatch | None]
LOOKAHEAD_H = 4 * 24  # from the start of a day to the last hour that its forecasts may read
# Starting a worker takes as long as about 30 days do. More workers would wait for the calibration.
MIN_DAYS_PER_WORKER, MAX_WORKERS = 50, 3
DAYS_PER_CHUNK = 8  # the station model computes the features of several days together
_MAX_PENDING_CHUNKS_PER_WORKER = 2
_load_cached_models = cache(load_models)


class CycleArchive:
    """All the hours of one weather model, and the time at which each cycle normally arrives."""

    def __init__(self, models: ModelPair, steps: GridWinds, model: WeatherModel) -> None:
        self._model, self.stft, self._linear = model, steps, steps
        if model.step_h > 1:
            (self.stft,) = predict_hourly_winds(models.get_stft(model), [steps])
            self._linear = interpolate_hourly_winds(steps)
        self._cycles_h = np.unique(self.stft.cycle_epoch_h)
        delays_h = [-(-model.get_delay(cycle_h) // HOUR) for cycle_h in self._cycles_h.tolist()]
        self.arrivals_h = self._cycles_h + np.array(delays_h, np.int64)
        self._time_order = np.argsort(self.stft.valid_epoch_h, kind="stable")
        self._valid_h = self.stft.valid_epoch_h[self._time_order]

    def get_series(self, epoch_h: int, day_h: int) -> HourlySeries:
        """Return the series around the day `day_h`, from the cycles that have arrived by `epoch_h`."""
        stft, span_h = self.stft, [day_h - HISTORY_SPAN // HOUR, day_h + LOOKAHEAD_H]
        rows = self._time_order[slice(*self._valid_h.searchsorted(span_h))]
        if len(pending_h := self._cycles_h[self.arrivals_h > epoch_h]):
            rows = rows[stft.cycle_epoch_h[rows] < pending_h[0]]
        rows = rows[select_newest_rows(stft.cycle_epoch_h[rows], stft.valid_epoch_h[rows], self._model)]
        return HourlySeries(stft[rows], self._linear[rows])


def run_hindcast(
    models: ModelPair,
    airport: Airport,
    gfs: GridWinds,
    reports: ReportSeries,
    start: datetime,
    **options: Any,
) -> Iterator[Forecast]:
    """Yield the individual forecasts of `iter_hindcast_batches`, which takes the `options`."""
    for batch in iter_hindcast_batches(models, airport, gfs, reports, start, **options):
        yield from batch.iter_forecasts()


def iter_hindcast_batches(
    models: ModelPair,
    airport: Airport,
    gfs: GridWinds,
    reports: ReportSeries,
    start: datetime,
    *,
    further_models: Mapping[WeatherModel, GridWinds] | None = None,
    hours: int = DEFAULT_HOURS,
    bulletins: Bulletins | None = None,
    cores: int = 1,
) -> Iterator[ForecastBatch]:
    """Yield calibrated forecasts for every hour from `start` until `gfs` ends, the same for any `cores`."""
    gfs_archive = CycleArchive(models, gfs, GFS)
    further = {model: CycleArchive(models, steps, model) for model, steps in (further_models or {}).items()}
    if not len(valid_h := gfs_archive.stft.valid_epoch_h):
        return
    first_h = max(-((EPOCH - start) // HOUR), gfs_archive.arrivals_h[0], valid_h.min() - STEP_HOURS)
    issues_h = np.arange(first_h, valid_h.max())
    days = _split_runs(issues_h, issues_h // 24)
    inputs = _iter_daily_inputs(airport, gfs_archive, further, reports, days)
    chunks = iter(lambda: list(islice(inputs, DAYS_PER_CHUNK)), [])
    if (worker_count := min(cores, MAX_WORKERS, len(days) // MIN_DAYS_PER_WORKER)) > 1:
        outputs = predict_in_workers(models, chunks, hours, worker_count)
    else:
        outputs = (_predict_days(models, chunk, hours) for chunk in chunks)
    yield from _calibrate_days(
        models, zip(days, chain.from_iterable(outputs), strict=True), reports, bulletins
    )


def _iter_daily_inputs(
    airport: Airport,
    gfs: CycleArchive,
    further: Mapping[WeatherModel, CycleArchive],
    reports: ReportSeries,
    days: list[Integers],
) -> Iterator[list[InputBatch]]:
    """Yield each day's issue times as batches, split wherever a cycle arrives or a weight changes."""
    climatology, merged_gfs = None, merge_cycles(gfs.stft)
    for issues_h in days:
        day_h, batches = int(issues_h[0]) // 24 * 24, []
        climatology = update_climatology(climatology, airport, day_h, merged_gfs, reports)
        history = _select_reports(reports, get_history_start_h(day_h), day_h + 24)
        arrived = [archive.arrivals_h.searchsorted(issues_h, "right") for archive in (gfs, *further.values())]
        for group_h in _split_runs(issues_h, np.array(arrived)):
            base = gfs.get_series(group_h[0], day_h)
            series = {model: archive.get_series(group_h[0], day_h) for model, archive in further.items()}
            factors = [
                compute_availability(base.stft, series[model].stft, model, group_h) for model in series
            ]
            for issued_s in _split_runs(group_h * 3600, np.reshape(factors, (-1, len(group_h)))):
                batches.append(
                    InputBatch(airport, base, series, history, NO_CORRECTION, issued_s, climatology)
                )
        yield batches


def _predict_days(models: ModelPair, days: list[list[InputBatch]], hours: int) -> list[RawDay]:
    """Return `predict_batches` of each of `days`."""
    outputs = iter(predict_batches(models, list(chain.from_iterable(days)), hours))
    return [list(islice(outputs, len(batches))) for batches in days]


def _calibrate_days(
    models: ModelPair,
    days: Iterable[tuple[Integers, RawDay]],
    reports: ReportSeries,
    bulletins: Bulletins | None,
) -> Iterator[ForecastBatch]:
    """Calibrate each day from the days before it. This is the only step that cannot run in parallel."""
    sums: dict[date, DailySums] = {}
    unscored: list[ForecastHours] = []
    for issues_h, raw_batches in days:
        day_h = int(issues_h[0]) // 24 * 24
        day = from_epoch_h(day_h)
        if unscored:
            yesterday, truth = (day - DAY).date(), _select_reports(reports, day_h - 48, day_h)
            sums[yesterday] = compute_calibration_sums(match_hours(yesterday, unscored, truth, day))
        sums = {past: sums[past] for past in sums if (day.date() - past).days <= calibration.CALIBRATION_DAYS}
        correction = calibration.fit_correction(sums, day.date())
        batches = pipeline.calibrate_batches(
            models, [(raw, correction, bulletins) for raw in raw_batches if raw]
        )
        unscored = [hours for hours in unscored if hours.valid_epoch_h.max() >= day_h]
        unscored += [batch.hours for batch in batches]
        yield from batches


def _select_reports(reports: ReportSeries, start_h: int, end_h: int) -> ReportSeries:
    return reports[slice(*reports.epoch_s.searchsorted([start_h * 3600, end_h * 3600]))]


def _split_runs(values: Integers, keys: NDArray[Any]) -> list[Integers]:
    """Split `values` wherever `keys`, or any row of it, changes."""
    has_changed = np.diff(np.atleast_2d(keys)).any(axis=0)
    return np.split(values, np.flatnonzero(has_changed) + 1) if len(values) else []


def count_usable_cores() -> int:
    """Return the size of the CPU affinity set, since a container may be confined to a few cores."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def predict_in_workers(
    models: ModelPair, chunks: Iterable[list[list[InputBatch]]], hours: int, worker_count: int
) -> Iterator[list[RawDay]]:
    """Yield `_predict_days` of each chunk, in order. Only a few are pending, so memory is bounded."""
    pending, idle_workers = deque[Future[list[RawDay]]](), SimpleQueue[WorkerProcess]()

    def call_worker(days: list[list[InputBatch]]) -> Any:
        """Predict `days` in an idle worker process, and raise `WindvaneError` if that has died."""
        worker = idle_workers.get()
        try:
            # `call` would restart a dead worker, which would then outlive a cancelled hindcast.
            if worker.is_running():
                with suppress(WorkerDiedError):
                    return worker.call(models.stft.directory.parent, days, hours)
            raise WindvaneError("A worker process of the hindcast died. If memory is short, use --cores 1.")
        finally:
            idle_workers.put(worker)

    with ThreadPoolExecutor(worker_count) as pool, ExitStack() as stack:
        for _ in range(worker_count):
            worker = stack.enter_context(WorkerProcess(f"{__name__}:_load_and_predict"))
            worker.start()
            idle_workers.put(worker)
        for days in chunks:
            pending.append(pool.submit(call_worker, days))
            if len(pending) > _MAX_PENDING_CHUNKS_PER_WORKER * worker_count:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _load_and_predict(directory: Path, days: list[list[InputBatch]], hours: int) -> list[RawDay]:
    """Run `_predict_days` in a worker process, with the models in `directory`."""
    return _predict_days(_load_cached_models(directory, days[0][0].airport.icao), days, hours)
