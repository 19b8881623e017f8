"""Error metrics, and tables of verified forecasts with a row for each case."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

import numpy as np
import pandas as pd

from windvane.compat.risk_v2 import RELEASED_WINDOW_WEIGHTS
from windvane.domain.errors import WindvaneError
from windvane.domain.records import MEDIAN, P10, P90, Floats, Forecast, ReportSeries
from windvane.domain.times import to_epoch_h
from windvane.domain.wind import compute_angle_diff, compute_direction, compute_speed, round_direction
from windvane.forecast.matching import find_nearest_reports
from windvane.forecast.pipeline import ForecastBatch
from windvane.forecast.quality_control import filter_reports
from windvane.inference.bundle import Bundle, CardScores
from windvane.inference.registry import ModelPair
from windvane.inference.stft import interpolate_steps, run_windows
from windvane.verification.daily_sums import compute_wind_errors
from windvane.verification.hindcast import run_hindcast
from windvane_training.datasets.site import Site
from windvane_training.datasets.stft_cases import StftCases
from windvane_training.datasets.window_cases import (
    build_fitted_limits,
    build_replay,
    find_exceedances,
    iter_window_cases,
)

LINEAR, STFT = "linear interpolation", "STF-T"

WINDVANE, GFS, PERSISTENCE = "Windvane", "raw GFS", "persistence"
RISK_HORIZON_H = 6
MIN_LIKELIHOOD = 5e-4  # half of the last decimal that a probability is quoted with
METRIC_LABELS = {"speed_error_ms": "Speed MAE, m/s", "within_20deg_pct": "Within 20°, %"}


def compute_speed_mae_ms(hours_uv_ms: Floats, cases: StftCases) -> float:
    """Return the speed MAE at T+1 and T+2, the hours between two steps."""
    return float(np.abs(compute_speed(hours_uv_ms) - compute_speed(cases.hours_uv_ms))[:, :2].mean())


def score_interpolation(bundle: Bundle, cases: StftCases) -> dict[str, float]:
    """Return the speed MAE between steps for the STF-T in `bundle` and for linear interpolation."""
    forecasts = {LINEAR: interpolate_steps(cases.steps_uv_ms), STFT: run_windows(bundle, cases.inputs)}
    return {name: round(compute_speed_mae_ms(hours, cases), 4) for name, hours in forecasts.items()}


def verify_hindcast(pair: ModelPair, site: Site, start: datetime) -> pd.DataFrame:
    """Run a hindcast of `site` from `start`, and tabulate its errors against the reports."""
    return verify_forecasts(run_hindcast(pair, site.airport, site.gfs, site.reports, start), site.reports)


def verify_forecasts(forecasts: Iterable[Forecast], reports: ReportSeries) -> pd.DataFrame:
    """Tabulate the forecast hours that have a report, with their errors by the rules of `/verification`."""
    issues = [_extract_columns(forecast) for forecast in forecasts]
    if not issues:
        raise WindvaneError("GFS has no two steps 3 h apart in the period to be scored.")
    cases = pd.DataFrame({name: np.concatenate([issue[name] for issue in issues]) for name in issues[0]})
    truth = find_nearest_reports(filter_reports(reports), cases.valid_epoch_h.to_numpy())
    cases = cases.assign(
        true_speed_ms=truth.speed_ms, true_direction_deg=truth.direction_deg_true, true_gust_ms=truth.gust_ms
    )
    return add_errors(cases[cases.true_speed_ms.notna()])


def compute_risk_log_loss(pair: ModelPair, batches: Sequence[ForecastBatch], reports: ReportSeries) -> float:
    """Return the summed log loss of the probabilities that `batches` give for single hours and for windows.

    The limits are on the wind, and on the crosswind of two perpendicular runways. A log loss is severe on a
    false `low`. The hours count too, since an airport with gaps in its reports has few complete windows.
    """
    limits = [
        *build_fitted_limits(90),
        *(item for item in build_fitted_limits(180) if item.limit.needs_runway),
    ]
    replay = build_replay(batches, limits, filter_reports(reports))
    weights = pair.fitted_risk.card.window_weights if pair.fitted_risk else RELEASED_WINDOW_WEIGHTS
    outcomes = [
        (cases.compute_probabilities(weights), cases.is_over) for cases in iter_window_cases(replay, 3)
    ]
    truth = find_nearest_reports(replay.reports, replay.issued_epoch_h + RISK_HORIZON_H)
    for limit, p_over in zip(limits, replay.p_over[..., RISK_HORIZON_H - 1], strict=True):
        rows = np.isfinite(p_over + truth.speed_ms)
        outcomes.append((p_over[rows], find_exceedances(limit, truth[rows])))
    return float(
        sum(-np.log(np.where(is_over, p, 1 - p).clip(MIN_LIKELIHOOD)).sum() for p, is_over in outcomes)
    )


def add_errors(cases: pd.DataFrame) -> pd.DataFrame:
    """Add the error columns as the service computes them. Direction errors are NaN where not scored."""
    speed_ms, direction_deg = cases.true_speed_ms.to_numpy(), cases.true_direction_deg.to_numpy()
    truth = ReportSeries(cases.valid_epoch_h.to_numpy() * 3600, speed_ms, direction_deg, speed_ms * np.nan)
    errors = compute_wind_errors("", cases.speed_ms.to_numpy(), cases.direction_deg.to_numpy(), truth)
    direction_mask = np.where(errors["directed_cases"], 1, np.nan)
    direction_error_deg = np.abs(compute_angle_diff(round_direction(cases.direction_deg), direction_deg))
    return cases.assign(
        speed_error_ms=np.where(errors["cases"], errors["speed_error_ms"], np.nan),
        direction_error_deg=direction_mask * direction_error_deg,
        within_20deg_pct=direction_mask * 100 * errors["within_20deg"],
    )


def replace_forecast(cases: pd.DataFrame, speed_ms: object, direction_deg: object) -> pd.DataFrame:
    """Return `cases` with a deterministic forecast substituted, and the errors recomputed."""
    deterministic = cases.drop(columns=["p_hit", "speed_p10_ms", "speed_p90_ms"], errors="ignore")
    return add_errors(deterministic.assign(speed_ms=speed_ms, direction_deg=direction_deg))  # type: ignore[arg-type]


def build_baselines(cases: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return `cases` with raw GFS and with persistence as the forecast, where it has their columns."""
    return {
        name: replace_forecast(cases, cases[f"{prefix}_speed_ms"], cases[f"{prefix}_direction_deg"])
        for name, prefix in ((GFS, "gfs"), (PERSISTENCE, "persistence"))
        if f"{prefix}_speed_ms" in cases
    }


def compute_card_scores(forecasters: Mapping[str, pd.DataFrame], period: str) -> CardScores:
    """Return each forecaster's mean of each metric for a bundle's card, labelled with `period`."""
    return {
        f"{metric}, {period}": {
            name: round(float(cases[column].mean()), 3)
            for name, cases in forecasters.items()
            if cases[column].notna().any()
        }
        for column, metric in METRIC_LABELS.items()
    }


def _extract_columns(forecast: Forecast) -> dict[str, Floats]:
    """Return the hourly values of `forecast` and of its baselines, as the columns of a case table."""
    distribution, valid_h = forecast.distribution, forecast.valid_epoch_h
    return {
        "valid_epoch_h": valid_h,
        "horizon_h": valid_h - to_epoch_h(forecast.issued_at),
        "speed_ms": distribution.speed_ms[:, MEDIAN],
        "speed_p10_ms": distribution.speed_ms[:, P10],
        "speed_p90_ms": distribution.speed_ms[:, P90],
        "direction_deg": distribution.direction_deg_true,
        "p_hit": distribution.p_direction_within_20deg,
        "gfs_speed_ms": compute_speed(forecast.gfs_uv_ms),
        "gfs_direction_deg": compute_direction(forecast.gfs_uv_ms),
        "persistence_speed_ms": np.full(len(valid_h), forecast.persistence_speed_ms, float),
        "persistence_direction_deg": np.full(len(valid_h), forecast.persistence_direction_deg_true, float),
    }


def compute_error_metrics(errors: Floats, names: Sequence[str]) -> dict[str, float]:
    """Compute the metrics in `names`. RMSE is the root of MSE, which both papers misprint."""
    absolute = np.abs(errors, dtype=float)
    mse = np.square(absolute).mean()
    metrics = {"MAE": absolute.mean(), "MSE": mse, "RMSE": np.sqrt(mse), "MAX": absolute.max()}
    return {name: float(metrics[name]) for name in names}
