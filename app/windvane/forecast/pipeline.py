"""Issues forecasts. The live service, `forecast` and `hindcast` all go through `predict_batches`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from typing import Any, Generic, NamedTuple

import numpy as np

from windvane.domain.airports import Airport
from windvane.domain.records import (
    Climatology,
    DailySums,
    Floats,
    Forecast,
    GridWinds,
    Integers,
    ModelForecast,
    ReportSeries,
)
from windvane.domain.times import DAY, ISSUED_HOURS, from_epoch_h, to_epoch_h
from windvane.domain.weather_models import GFS, Cell, WeatherModel, find_cell
from windvane.features.bulletins import Bulletins
from windvane.features.timeline import HISTORY_DAYS, Flags, build_timeline
from windvane.forecast.blending import Blend, blend_models, compute_availability
from windvane.forecast.calibration import Correction, calibrate_hours, fit_bundle_correction
from windvane.forecast.climatology import update_climatology
from windvane.forecast.hourly_series import HourlySeries, build_hourly_series, get_current_cycle
from windvane.forecast.matching import ForecastHours, Stage
from windvane.forecast.mixture import Component, inflate_spread, mix_outputs
from windvane.forecast.provenance import Provenance, build_provenance
from windvane.forecast.quality_control import filter_reports_with_grid
from windvane.inference.registry import ModelPair
from windvane.inference.station import StationOutput, StationRequest, is_beyond_training, run_station_model
from windvane.inference.station_inputs import get_valid_hours

# It includes any cycle with hours in the 30 days before the day of issue.
HISTORY_SPAN = (HISTORY_DAYS + 3) * DAY


@dataclass(frozen=True, slots=True)
class ForecastInputs:
    """Everything that one forecast is computed from. The weather models are given as their own steps."""

    airport: Airport
    gfs: GridWinds
    reports: ReportSeries
    sums: Mapping[date, DailySums] = field(default_factory=dict)
    further_models: Mapping[WeatherModel, GridWinds] = field(default_factory=dict)
    bulletins: Bulletins | None = None


@dataclass(frozen=True, slots=True)
class InputBatch:
    """An airport's issue times that share a day, the cycles and the weights, and so most of the work."""

    airport: Airport
    gfs: HourlySeries
    further_models: Mapping[WeatherModel, HourlySeries]
    reports: ReportSeries
    correction: Correction
    issued_epoch_s: Integers
    climatology: Climatology | None = None
    bulletins: Bulletins | None = None


class Scenario(NamedTuple):
    """One weather model's request to the station model, for the rows near its departures from the blend."""

    request: StationRequest
    rows: Integers
    weights: Floats


class PreparedBatch(NamedTuple):
    """A batch's requests to the station model, and their metadata. The arrays have a row for each hour."""

    request: StationRequest
    issue_index: Integers
    valid_epoch_h: Integers
    provenance: Provenance
    further_weights: dict[WeatherModel, float]  # of the models that are blended with GFS
    inflation: Floats | None  # None with GFS alone, like `is_mixed`
    is_mixed: Flags | None
    scenarios: list[Scenario]


@dataclass(frozen=True, slots=True)
class ForecastBatch(Generic[Stage]):
    """A batch's forecasts, concatenated. From `issue_index` on, each array has a row for each of `hours`."""

    icao: str
    models: Mapping[str, str]
    cycle: datetime
    issued_epoch_s: Integers
    provenance: Provenance
    issue_index: Integers  # into `issued_epoch_s` and `provenance`
    hours: ForecastHours[Stage]
    stft_uv_ms: Floats
    further_models: Mapping[str, ModelForecast]
    is_mixed: Flags | None
    is_beyond_training: Flags
    window_weights: Floats | None = None
    outlook_weights: Floats | None = None

    def iter_forecasts(self: "ForecastBatch") -> Iterator[Forecast]:
        """Yield the forecast of each issue time that has any hours."""
        provenance = self.provenance
        for index in np.unique(self.issue_index):
            rows = slice(*self.issue_index.searchsorted([index, index + 1]))
            last_s = _to_optional(provenance.last_report_epoch_s[index])
            yield Forecast(
                icao=self.icao,
                issued_at=datetime.fromtimestamp(self.issued_epoch_s[index], UTC),
                cycle=self.cycle,
                basis="local" if provenance.is_local[index] else "generic",
                models=self.models,
                valid_epoch_h=self.hours.valid_epoch_h[rows],
                gfs_uv_ms=self.hours.gfs_uv_ms[rows],
                stft_uv_ms=self.stft_uv_ms[rows],
                distribution=self.hours.distribution[rows],
                last_report_at=None if last_s is None else datetime.fromtimestamp(last_s, UTC),
                persistence_speed_ms=_to_optional(provenance.persistence_speed_ms[index]),
                persistence_direction_deg_true=_to_optional(provenance.persistence_direction_deg_true[index]),
                reporting_hours=provenance.reporting_hours,
                further_models={
                    name: model._replace(uv_ms=model.uv_ms[rows])
                    for name, model in self.further_models.items()
                },
                is_mixed=None if self.is_mixed is None else self.is_mixed[rows],
                is_beyond_training=self.is_beyond_training[rows],
                window_weights=self.window_weights,
                outlook_weights=self.outlook_weights,
            )


RawBatch = ForecastBatch[StationOutput]


def issue_forecasts(
    models: ModelPair, inputs: Sequence[ForecastInputs], issued_at: datetime
) -> list[Forecast | None]:
    """Return a forecast for each of `inputs`, or None where GFS has no hour after `issued_at`."""
    gfs_series = build_hourly_series(models.stft, [item.gfs for item in inputs], GFS)
    day_h, issued_s = to_epoch_h(issued_at) // 24 * 24, np.array([issued_at.timestamp()], np.int64)
    batches = []
    for item, (gfs, _) in zip(inputs, gfs_series, strict=True):
        further = {
            model: build_hourly_series(models.get_stft(model), [steps], model)[0][0]
            for model, steps in item.further_models.items()
        }
        correction = fit_bundle_correction(models.station.card.name, item.sums, issued_at.date())
        climatology = update_climatology(None, item.airport, day_h, gfs.stft, item.reports)
        batches.append(
            InputBatch(
                item.airport, gfs, further, item.reports, correction, issued_s, climatology, item.bulletins
            )
        )
    return [next(batch.iter_forecasts()) if batch else None for batch in forecast_batches(models, batches)]


def forecast_batches(models: ModelPair, batches: Sequence[InputBatch]) -> list[ForecastBatch | None]:
    """Return each batch's calibrated forecasts, or None where GFS has no hour after the issue times."""
    pairs = list(zip(predict_batches(models, batches, ISSUED_HOURS), batches, strict=True))
    covered = [(raw, batch.correction, batch.bulletins) for raw, batch in pairs if raw]
    calibrated = iter(calibrate_batches(models, covered))
    return [next(calibrated) if raw else None for raw, _ in pairs]


def predict_batches(models: ModelPair, batches: Sequence[InputBatch], hours: int) -> list[RawBatch | None]:
    """Return what `forecast_batches` does for the first `hours`, without the bulletins and the correction."""
    prepared_batches = [_prepare_batch(batch, hours) for batch in batches]
    requests = []
    for item in filter(None, prepared_batches):
        requests += [item.request, *(scenario.request for scenario in item.scenarios)]
    outputs = iter(run_station_model(models.station, requests))
    return [
        _finish_batch(models, batch, prepared, outputs) if prepared else None
        for batch, prepared in zip(batches, prepared_batches, strict=True)
    ]


def calibrate_batches(
    models: ModelPair, batches: Sequence[tuple[RawBatch, Correction, Bulletins | None]]
) -> list[ForecastBatch]:
    """Adjust each raw batch to the TAF and the reported weather, and then to the airport's own record."""
    distributions = calibrate_hours(models, [(raw.hours, fit, bulletins) for raw, fit, bulletins in batches])
    window = outlook = None
    if risk := models.fitted_risk:
        window, outlook = (
            np.array(w, np.float32) for w in (risk.card.window_weights, risk.card.outlook_weights)
        )
    # `replace` cannot change a type parameter.
    raw_batches: list[ForecastBatch[Any]] = [raw for raw, _, _ in batches]
    return [
        replace(
            raw, hours=replace(raw.hours, distribution=final), window_weights=window, outlook_weights=outlook
        )
        for raw, final in zip(raw_batches, distributions, strict=True)
    ]


def _prepare_batch(batch: InputBatch, hours: int) -> PreparedBatch | None:
    """Filter the reports, blend the weather models and build the timelines for the hours that GFS covers."""
    airport, issued_s, series = batch.airport, batch.issued_epoch_s, batch.gfs.stft
    if not len(series):
        return None
    cell, day_h = find_cell(airport.latitude, airport.longitude), int(issued_s[0]) // 86_400 * 24
    span_s = [(day_h - HISTORY_DAYS * 24) * 3600, issued_s[-1]]
    reports = batch.reports[slice(*np.searchsorted(batch.reports.epoch_s, span_s, side="right"))]
    reports = filter_reports_with_grid(cell, series, reports)
    blend, further_weights = _blend_available_models(batch, cell, day_h, reports)
    series = blend.winds if blend else series
    timeline = build_timeline(airport, day_h, series, reports, batch.climatology)
    valid_h = get_valid_hours(issued_s, hours)
    is_covered = timeline.has_grid[timeline.get_slot(valid_h * 3600)]
    if not is_covered.any():
        return None
    inflation, is_mixed, scenarios = None, None, []
    if blend:
        series_rows = series.valid_epoch_h.searchsorted(valid_h).clip(max=len(series) - 1)
        weights, is_disputed = blend.compute_mixture_weights(cell, series_rows, timeline.exposure)
        weights *= is_covered
        inflation, is_mixed = blend.inflation[series_rows[is_covered]], is_disputed[is_covered]
        for index in np.flatnonzero(weights.any(axis=(1, 2))).tolist():
            model_timeline = build_timeline(
                airport, day_h, blend.build_scenario(index, day_h), reports, batch.climatology
            )
            departs = weights[index] > 0
            rows = np.flatnonzero(departs[is_covered])
            request = StationRequest(model_timeline, issued_s, valid_h, departs)
            scenarios.append(Scenario(request, rows, weights[index][departs]))
    request = StationRequest(timeline, issued_s, valid_h, is_covered)
    provenance = build_provenance(timeline, reports, issued_s)
    issue_index, _ = np.nonzero(is_covered)
    return PreparedBatch(
        request, issue_index, valid_h[is_covered], provenance, further_weights, inflation, is_mixed, scenarios
    )


def _blend_available_models(
    batch: InputBatch, cell: Cell, day_epoch_h: int, reports: ReportSeries
) -> tuple[Blend | None, dict[WeatherModel, float]]:
    """Return the blend and the weights of its further models, or None and no weights for GFS alone."""
    gfs, issued_h = batch.gfs.stft, batch.issued_epoch_s[:1] // 3600
    available = {
        model: factor
        for model, series in batch.further_models.items()
        if (factor := compute_availability(gfs, series.stft, model, issued_h).item())
    }
    if not available:
        return None, {}
    all_series = [gfs, *(batch.further_models[model].stft for model in available)]
    blend = blend_models(cell, day_epoch_h, all_series, np.array([1, *available.values()]), reports)
    return blend, dict(zip(available, blend.weights[1:].astype(float).round(3).tolist(), strict=True))


def _finish_batch(
    models: ModelPair, batch: InputBatch, prepared: PreparedBatch, outputs: Iterator[StationOutput]
) -> RawBatch:
    """Combine the next `outputs`, the blend's and each scenario's, with the weather models' own winds."""
    cell, output = find_cell(batch.airport.latitude, batch.airport.longitude), next(outputs)
    valid_h, index, provenance = prepared.valid_epoch_h, prepared.issue_index, prepared.provenance
    if prepared.inflation is not None:
        components = [Component(rows, weights, next(outputs)) for _, rows, weights in prepared.scenarios]
        output = mix_outputs(inflate_spread(output, prepared.inflation), components)
    further_models = {}
    for model, weight in prepared.further_weights.items():
        series = batch.further_models[model]
        uv_ms = _interpolate_to_airport(series.linear, cell, valid_h)
        further_models[model.name] = ModelForecast(
            from_epoch_h(get_current_cycle(series.stft)), weight, uv_ms
        )
    return ForecastBatch(
        icao=batch.airport.icao,
        models={"stft": models.stft.card.name, "station": models.station.card.name},
        cycle=from_epoch_h(get_current_cycle(batch.gfs.stft)),
        issued_epoch_s=batch.issued_epoch_s,
        provenance=provenance,
        issue_index=index,
        hours=ForecastHours(
            issued_epoch_s=batch.issued_epoch_s[index],
            valid_epoch_h=valid_h,
            distribution=output,
            gfs_uv_ms=_interpolate_to_airport(batch.gfs.linear, cell, valid_h),
            persistence_speed_ms=provenance.persistence_speed_ms[index],
            persistence_direction_deg_true=provenance.persistence_direction_deg_true[index],
        ),
        stft_uv_ms=_interpolate_to_airport(batch.gfs.stft, cell, valid_h),
        further_models=further_models,
        is_mixed=prepared.is_mixed,
        is_beyond_training=is_beyond_training(models.station, output),
    )


def _interpolate_to_airport(series: GridWinds, cell: Cell, valid_h: Integers) -> Floats:
    """Return the (hour, component) wind, interpolated across missing steps and NaN beyond the series."""
    series = series[max(series.valid_epoch_h.searchsorted(valid_h[0]) - 1, 0) :]
    uv_ms = cell.interpolate(series.uv_ms).T
    return np.array(
        [np.interp(valid_h, series.valid_epoch_h, c, np.nan, np.nan) for c in uv_ms], np.float32
    ).T


def _to_optional(value: float) -> float | None:
    """Return `value` as a float, or None if it is NaN."""
    return None if np.isnan(value) else float(value)
