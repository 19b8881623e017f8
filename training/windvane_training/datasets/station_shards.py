"""Writes the shards of training cases for the stations of a generic model, or for one airport."""

from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from numpy.random import Generator

from windvane.domain.records import Floats, GridWinds, ReportSeries
from windvane.domain.times import STEP_HOURS
from windvane.domain.wind import compute_speed
from windvane.features.timeline import to_complex_winds
from windvane.forecast.hourly_series import merge_cycles
from windvane.forecast.matching import find_nearest_reports
from windvane.forecast.quality_control import filter_reports
from windvane.inference.bundle import Bundle, Tensor, load_bundle
from windvane.inference.stft import predict_hourly_winds
from windvane.verification.hindcast import count_usable_cores
from windvane_training.datasets import station_cases
from windvane_training.datasets.augmentation import from_complex_winds, remove_sawtooth, to_complex_reports
from windvane_training.datasets.site import Site, Station
from windvane_training.datasets.station_cases import AugmentationRates, StationRecord, write_shard

MIN_IMITATION_STEPS = 240
SMOOTHING_WIDTHS_H = (2, 6, 18)

# The block count grows sublinearly with a record's length, because it is still one location.
BLOCK_COUNT_EXPONENT = 0.78
DRAWS, IMITATED_DRAWS = 1.3, 0.3
DEFAULT_RATES = AugmentationRates(augmented=0.35, recoded=0.2, error_reduced=0.15)
# Buoys and lighthouses give a gust with every report, which no METAR does.
ALWAYS_GUSTY_RATES = AugmentationRates(augmented=0.6, recoded=0.85, error_reduced=0.15)
# Without augmentation, a tuned network would not adapt after the anemometer is moved.
SITE_RATES = AugmentationRates(augmented=0.4, recoded=0.1, error_reduced=0.15)
SITE_DRAWS = 3
GALE_BLOCKS, SITE_GALE_BLOCKS = 10, 200
MAX_SPEED_QUANTILE = 0.9999
AIRPORT_EXPOSURES = 0.85, 1.4
_load_cached_bundle = cache(load_bundle)


def simulate_model_steps(real: GridWinds, reports: ReportSeries, rng: Generator) -> GridWinds:
    """Simulate model steps from the reports for the days that `real` lacks, which hold most of the gales.

    It regresses `real` on the smoothed reports and adds residuals from other days, so it has no more skill
    than the model. The result is empty unless both the real and the missing steps cover a month.
    """
    if not len(reports):
        return real[:0]
    steps_h = STEP_HOURS * np.arange(*(reports.epoch_s[[0, -1]] // (3600 * STEP_HOURS)))
    hour = reports.epoch_s // 3600 - steps_h[0] if len(steps_h) else reports.epoch_s[:0]
    _, available, rows = np.intersect1d(steps_h, real.valid_epoch_h, return_indices=True)
    missing = np.flatnonzero(~np.isin(steps_h // 24, real.valid_epoch_h // 24))
    if min(len(available), len(missing)) < MIN_IMITATION_STEPS:
        return real[:0]

    wind = np.nan_to_num(to_complex_reports(reports))
    hourly = [np.bincount(hour, values) for values in (wind.real, wind.imag, np.ones(len(wind)))]
    diurnal = np.exp(2j * np.pi * steps_h / 24)
    terms = [np.ones(len(steps_h)), diurnal, diurnal.conj()]
    for width_h in SMOOTHING_WIDTHS_H:
        kernel = np.exp(-0.5 * (np.arange(-60, 61) / width_h) ** 2)
        north, east, count = (np.convolve(sums, kernel, "same")[steps_h - steps_h[0]] for sums in hourly)
        terms += [(north + 1j * east) / (count + 0.3), (north - 1j * east) / (count + 0.3)]
    design, winds = np.transpose(terms), to_complex_winds(real.uv_ms[rows]).mean(axis=1)
    fitted = design @ np.linalg.lstsq(design[available], winds)[0]

    donors = (np.arange(len(missing)) + rng.integers(len(available))) % len(available)
    growth = np.sqrt((np.abs(fitted[missing]) + 2) / (np.abs(fitted[available][donors]) + 2))
    uv_ms = from_complex_winds(fitted[missing] + (winds - fitted[available])[donors] * growth)
    return GridWinds(np.full(len(missing), steps_h[0]), steps_h[missing], uv_ms[:, None].repeat(4, axis=1))


def write_all_shards(
    stations: Sequence[Station], stft: Bundle, inputs: tuple[Tensor, ...], directory: Path
) -> tuple[list[Path], float]:
    """Write every station's shards, and return them with the `MAX_SPEED_QUANTILE` of the reported speeds."""
    write = partial(_write_station_shards, stft_directory=stft.directory, inputs=inputs, directory=directory)
    with create_process_pool() as pool:
        shards, speeds_ms = zip(*pool.map(write, stations), strict=True)
    strongest_ms = np.quantile(np.concatenate([[0], *speeds_ms]), MAX_SPEED_QUANTILE)
    return list(chain.from_iterable(shards)), round(float(strongest_ms), 1)


def write_site_shards(site: Site, stft: Bundle, inputs: tuple[Tensor, ...], directory: Path) -> list[Path]:
    """Write one airport's augmented and gale training shards to `directory`, and return their paths."""
    track = merge_cycles(predict_hourly_winds(stft, [site.gfs])[0])
    record = StationRecord(site.airport, [track], filter_reports(site.reports), inputs=inputs)
    paths, blocks = [directory / f"{draw}.npy" for draw in range(SITE_DRAWS)], len(record.block_starts_h)
    with create_process_pool() as pool:
        futures = [pool.submit(write_shard, path, record, blocks, SITE_RATES) for path in paths]
        gale_blocks = min(blocks // 8, SITE_GALE_BLOCKS) + 1
        gales = station_cases.write_gale_shard(directory / "site", record, gale_blocks)
        return [shard for future in futures for shard in future.result()] + gales


def create_process_pool() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count_usable_cores(), mp_context=get_context("spawn"))


def _write_station_shards(
    station: Station, stft_directory: Path, inputs: tuple[Tensor, ...], directory: Path
) -> tuple[list[Path], Floats]:
    """Write one station's real, imitated and gale shards, and return them with its reported speeds."""
    site, stft = station.read_site().select_period(None, station.until), _load_cached_bundle(stft_directory)
    stem = directory / f"{station.directory.name}-{station.airport.icao}"
    reports = filter_reports(site.reports)
    is_always_gusty = np.isfinite(reports.gust_ms).sum() > len(reports) / 2
    steps = _normalize_exposure(site.gfs, reports)
    imitated = simulate_model_steps(steps, reports, np.random.default_rng(list(stem.name.encode())))
    shards = []
    for name, draws, versions in (
        ("real", DRAWS, [steps, remove_sawtooth(steps)]),
        ("imitated", IMITATED_DRAWS, [imitated]),
    ):
        tracks = [merge_cycles(hours) for hours in predict_hourly_winds(stft, versions)]
        record = StationRecord(site.airport, tracks, reports, is_imitated=name == "imitated", inputs=inputs)
        blocks = round(draws * len(record.block_starts_h) ** BLOCK_COUNT_EXPONENT)
        rates = ALWAYS_GUSTY_RATES if is_always_gusty else DEFAULT_RATES
        shards += write_shard(stem.with_name(f"{stem.name}.{name}.npy"), record, blocks, rates)
        if name == "real":
            shards += station_cases.write_gale_shard(stem, record, GALE_BLOCKS)
    return shards, reports.speed_ms.astype(np.float32)


def _normalize_exposure(steps: GridWinds, reports: ReportSeries) -> GridWinds:
    """Rescale `steps` so that the ratio of reported to model speed is within `AIRPORT_EXPOSURES`.

    Sheltered stations would otherwise bias the network low at an airport that has no reports yet.
    """
    reported_ms = find_nearest_reports(reports, steps.valid_epoch_h).speed_ms
    if not (paired := np.isfinite(reported_ms)).any():
        return steps
    exposure = (reported_ms[paired].mean() + 0.1) / (compute_speed(steps.uv_ms[paired]).mean() + 0.1)
    return replace(steps, uv_ms=steps.uv_ms * np.float32(exposure / np.clip(exposure, *AIRPORT_EXPOSURES)))
