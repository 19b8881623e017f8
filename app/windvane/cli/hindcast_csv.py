"""Runs a hindcast on the user's files and writes it as CSV."""

import logging
from collections import Counter
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

import numpy as np

from windvane.aviation.exceedance import Exceedance
from windvane.aviation.limits import AppliedLimit, UnusableLimitError, apply_limit, get_limits
from windvane.aviation.runways import get_variation
from windvane.briefing.csv_export import (
    EncodedColumn,
    encode_header,
    encode_labels,
    encode_numbers,
    encode_rows,
    encode_times,
    list_headers,
)
from windvane.briefing.risk import RISK_RANK
from windvane.domain.airports import Airport
from windvane.domain.atomic_file import open_atomic
from windvane.domain.errors import WindvaneError
from windvane.domain.records import MEDIAN, P10, P90, VARIABLE, Integers, ReportSeries
from windvane.domain.times import DAY, DEFAULT_HOURS, ISSUED_HOURS, format_time, from_epoch_h
from windvane.domain.wind import compute_direction, compute_speed, round_direction, to_knots
from windvane.features.bulletins import Bulletins
from windvane.forecast.pipeline import ForecastBatch
from windvane.inference.registry import ModelRegistry
from windvane.readers.model_table import read_further_model, read_model_table
from windvane.readers.reports import read_reports
from windvane.readers.tafs import read_tafs
from windvane.settings.schema import Settings
from windvane.verification.hindcast import count_usable_cores, iter_hindcast_batches
from windvane.verification.risk import HindcastRisk

logger = logging.getLogger(__name__)


def write_hindcast(
    settings: Settings,
    icao: str,
    gfs: Path,
    observations: Path,
    start: datetime,
    out: Path,
    *,
    model_files: Mapping[str, Path] | None = None,
    taf: Path | None = None,
    hours: int = DEFAULT_HOURS,
    cores: int | None = None,
) -> int:
    """Write the hindcast to `out` atomically, and return the number of forecasts."""
    airport = settings.find_airport(icao)
    steps, model_files = read_model_table(gfs, airport), model_files or {}
    further = dict(read_further_model(name, path, airport) for name, path in model_files.items())
    metars = read_reports(observations, [airport.icao], start)[airport.icao]
    tafs = read_tafs(taf, [airport.icao], start)[airport.icao] if taf else []
    first_time = start - DAY
    reports = ReportSeries.from_reports(metars)
    bulletins = Bulletins(airport.icao, tafs, (metar for metar in metars if metar.time >= first_time))
    if out.exists() and any(map(out.samefile, filter(None, (gfs, observations, taf, *model_files.values())))):
        raise WindvaneError(f"--out would overwrite {out}, which is an input: choose another name.")
    if out.exists() and not out.is_file():
        raise WindvaneError(f"--out must name a file, and {out} is not one.")
    models = ModelRegistry(settings.data_dir).get_models(airport.icao)
    limits, cores = _apply_limits(settings, airport, start), cores or count_usable_cores()
    has_cycles = len(np.unique(steps.cycle_epoch_h)) > 1
    risk = HindcastRisk(airport, metars, reports, tafs, has_cycles=has_cycles) if taf and limits else None
    batches = iter_hindcast_batches(
        models,
        airport,
        steps,
        reports,
        start,
        further_models=further,
        bulletins=bulletins,
        # The window of the last ETA has one hour more.
        hours=min(hours + 1, ISSUED_HOURS) if risk else hours,
        cores=cores,
    )
    count, model_counts = 0, Counter[str]()
    with open_atomic(out) as file:
        for batch in batches:
            if not len(rows := np.flatnonzero(batch.hours.horizon_h <= hours)):
                continue
            columns = _encode_columns(batch, rows, limits, risk)
            headers = list_headers("hindcast", columns)
            if not count:
                file.write(encode_header(headers))
            file.write(encode_rows(columns[header] for header in headers))
            issue_count = len(np.unique(batch.issue_index[rows]))
            count += issue_count
            model_counts.update(dict.fromkeys(batch.further_models, issue_count))
        if not count:
            raise WindvaneError(
                f"{gfs} has no two steps 3 h apart that reach past --start: "
                f"it ends at {format_time(from_epoch_h(steps.valid_epoch_h.max()))}."
            )
    for name, path in model_files.items():
        if missing_count := count - model_counts[name]:
            logger.warning(
                "%s does not cover %d of the forecasts, which are made without it.", path, missing_count
            )
    return count


def _apply_limits(settings: Settings, airport: Airport, start: datetime) -> dict[str, AppliedLimit | None]:
    """Return the airport's limits by name, with None for an unusable one. Runways are never downloaded."""
    runways = airport.runways
    if not runways and settings.runways_url and any(limit.needs_runway for limit in get_limits(airport)):
        from windvane.sources.runways import load_runways  # Its HTTP client is slow to import.

        runways = load_runways(None, settings.runways_url, settings.data_dir, [airport])[airport.icao]
    applied: dict[str, AppliedLimit | None] = {}
    for limit in get_limits(airport):
        try:
            applied[limit.name] = apply_limit(limit, runways, get_variation(airport, start))
        except UnusableLimitError as error:
            applied[limit.name] = None
            logger.warning("The column of the limit %r is left empty: %s.", limit.name, error)
    return applied


def _encode_columns(
    batch: ForecastBatch, rows: Integers, limits: Mapping[str, AppliedLimit | None], risk: HindcastRisk | None
) -> dict[str, EncodedColumn]:
    """Return the columns for `rows` of `batch`, by header."""
    hours, distribution = batch.hours, batch.hours.distribution
    is_local = batch.provenance.is_local[batch.issue_index]
    columns = {
        "issue_time": encode_times(hours.issued_epoch_s // 3600),
        "valid_time": encode_times(hours.valid_epoch_h),
        "speed_kt": encode_numbers(to_knots(distribution.speed_ms[:, MEDIAN]), 2),
        "speed_p10_kt": encode_numbers(to_knots(distribution.speed_ms[:, P10]), 2),
        "speed_p90_kt": encode_numbers(to_knots(distribution.speed_ms[:, P90]), 2),
        "direction_deg_true": encode_numbers(distribution.direction_deg_true, 0),
        "p_direction_within_20deg": encode_numbers(distribution.p_direction_within_20deg, 3),
        "p_variable": encode_numbers(distribution.p_direction[:, VARIABLE], 3),
        "gfs_speed_kt": encode_numbers(to_knots(compute_speed(hours.gfs_uv_ms)), 2),
        "gfs_direction_deg_true": encode_numbers(round_direction(compute_direction(hours.gfs_uv_ms)), 0),
        "basis": encode_labels(("generic", "local"), is_local.astype(np.int64)),
        "gust_kt": encode_numbers(to_knots(distribution.gust_ms), 2),
        "p_gust": encode_numbers(distribution.p_gust, 3),
    }
    usable = [applied for applied in limits.values() if applied]
    by_runway = iter(Exceedance(distribution).compute_for_limits(usable) if usable else ())
    windows, risk_columns = risk and risk.build_windows(batch, rows), {}
    for name, applied in limits.items():
        p_by_runway = next(by_runway) if applied else np.full((1, len(batch.issue_index)), np.nan)
        columns[f"p_over_{name}"] = encode_numbers(p_by_runway.min(axis=0), 4)
        if windows:
            ranks, p_any = windows.assess_limit(applied, p_by_runway)
            risk_columns[f"risk_{name}"] = encode_labels(list(RISK_RANK), ranks)
            risk_columns[f"p_any_{name}"] = encode_numbers(p_any, 3)
    return {name: column[rows] for name, column in columns.items()} | risk_columns
