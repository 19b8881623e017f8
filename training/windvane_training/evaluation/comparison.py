"""Compares a new pair of bundles with the pair in use, on a holdout period."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

import numpy as np
import pandas as pd
import xarray as xr
from scores.processing import block_bootstrap

from windvane.domain.errors import WindvaneError
from windvane.domain.records import GridWinds
from windvane.domain.weather_models import IFS, WeatherModel, find_cell
from windvane.domain.wind import compute_direction, compute_speed
from windvane.forecast.hourly_series import merge_cycles
from windvane.inference.registry import ModelPair
from windvane.inference.stft import interpolate_hourly_winds, predict_hourly_winds
from windvane.verification.hindcast import iter_hindcast_batches
from windvane_training.datasets.augmentation import imitate_second_model
from windvane_training.datasets.site import Site
from windvane_training.evaluation import scoring
from windvane_training.evaluation.scoring import GFS, add_errors, build_baselines

NEW, IN_USE, CLIMATE = "new", "in use", "the usual wind"
ERROR_COLUMNS = ["speed_error_ms", "direction_error_deg"]
# Errors are correlated over days, so the bootstrap resamples blocks.
BLOCK_DAYS = 3
RESAMPLE_COUNT = 2000
# So nine resamples in ten must show a gain.
CONFIDENCE = 0.8
# Direction errors are capped here: larger ones are mostly noise, which would mask a real gain.
MAX_DIRECTION_ERROR_DEG = 40
# A smaller gain does not justify a change of model, however significant it is.
MIN_GAIN = 0.01


@dataclass(frozen=True, slots=True)
class Gain:
    """The relative reduction in error, averaged over speed and direction, and its confidence interval."""

    mean: float
    low: float
    high: float

    @property
    def is_significant(self) -> bool:
        """Whether the interval is above zero and the mean is at least `MIN_GAIN`."""
        return self.low > 0 and self.mean >= MIN_GAIN

    def __str__(self) -> str:
        return f"{self.mean:+.1%} ({CONFIDENCE:.0%} interval {self.low:+.1%} to {self.high:+.1%})"


@dataclass(frozen=True)
class ModelComparison:
    truth: str
    start: datetime
    forecasters: dict[str, pd.DataFrame]
    """The same cases in each."""
    over_in_use: Gain
    over_climate: Gain
    """Guards against unrelated GFS and truth files, on which a model gains by ignoring GFS."""
    further_gains: Mapping[str, float] = field(default_factory=dict)
    """The relative gain over the pair in use in each further test, by its description. None may be a loss."""

    @property
    def losses(self) -> dict[str, float]:
        """The further tests on which the new models are worse, with their negative gains."""
        return {test: gain for test, gain in self.further_gains.items() if gain < 0}

    @property
    def should_promote(self) -> bool:
        return self.over_in_use.is_significant and self.over_climate.is_significant and not self.losses


def compare_on_reports(new: ModelPair, in_use: ModelPair, site: Site, start: datetime) -> ModelComparison:
    """Compare the wind and the risk, with GFS alone and then blended with an imitated second model."""
    pairs = {NEW: new, IN_USE: in_use}
    cases, risk_gain = _verify_pairs(pairs, site, start, {})
    comparison = compare_models("reports", start, cases | build_baselines(cases[NEW]))
    second = imitate_second_model(np.random.default_rng(0), merge_cycles(site.gfs), site.reports)
    blended, blended_risk_gain = _verify_pairs(pairs, site, start, {IFS: second})
    further_gains = {
        "the risk": risk_gain,
        "the wind with a second model": estimate_gain(blended[NEW], blended[IN_USE]).mean,
        "the risk with a second model": blended_risk_gain,
    }
    return replace(comparison, further_gains=further_gains)


def _verify_pairs(
    pairs: Mapping[str, ModelPair], site: Site, start: datetime, further: Mapping[WeatherModel, GridWinds]
) -> tuple[dict[str, pd.DataFrame], float]:
    """Return each pair's verified winds, and the relative reduction of the risk's loss by `NEW`."""
    cases, losses = {}, {}
    for name, pair in pairs.items():
        batches = list(
            iter_hindcast_batches(pair, site.airport, site.gfs, site.reports, start, further_models=further)
        )
        cases[name] = scoring.verify_forecasts(
            (item for batch in batches for item in batch.iter_forecasts()), site.reports
        )
        losses[name] = scoring.compute_risk_log_loss(pair, batches, site.reports)
    return cases, 1 - losses[NEW] / losses[IN_USE] if losses[IN_USE] else 0


def compare_on_era5(new: ModelPair, in_use: ModelPair, site: Site, start: datetime) -> ModelComparison:
    """Compare the hourly winds of both STF-Ts and of linear interpolation with ERA5, from `start` on."""
    holdout = site.select_period(start, None)
    tracks = {
        NEW: predict_hourly_winds(new.stft, [holdout.gfs])[0],
        IN_USE: predict_hourly_winds(in_use.stft, [holdout.gfs])[0],
        GFS: interpolate_hourly_winds(holdout.gfs),
    }
    cases = {name: _verify_against_era5(merge_cycles(hours), holdout) for name, hours in tracks.items()}
    return compare_models("ERA5", start, cases)


def estimate_gain(new: pd.DataFrame, old: pd.DataFrame) -> Gain:
    """Estimate the gain of `new` over `old`, two tables of the same cases, with a block bootstrap."""
    day = (new.valid_epoch_h // 24).rename("day")
    caps = [np.inf, MAX_DIRECTION_ERROR_DEG]
    sums = [cases[ERROR_COLUMNS].clip(upper=caps, axis=1).groupby(day).sum() for cases in (new, old)]
    daily = xr.DataArray(sums, dims=["by", "day", "error"])
    daily = daily.isel(error=(daily[1].sum("day") > 0).to_numpy())
    np.random.seed(0)  # noqa: NPY002 (`scores` draws from NumPy's global generator)
    resampled = block_bootstrap(
        daily, blocks={"day": BLOCK_DAYS}, n_iteration=RESAMPLE_COUNT, exclude_dims=[["by", "error"]]
    )

    def compute_gain(errors: xr.DataArray) -> xr.DataArray:
        """Return the relative reduction of the summed errors, averaged over the kinds of error."""
        sums = errors.sum("day")
        return (1 - sums.isel(by=0) / sums.isel(by=1)).mean("error")

    low, high = np.quantile(compute_gain(resampled), [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return Gain(float(compute_gain(daily)), float(low), float(high))


def compare_models(truth: str, start: datetime, forecasters: dict[str, pd.DataFrame]) -> ModelComparison:
    """Estimate the gain of `forecasters[NEW]` over `forecasters[IN_USE]` and over one constant wind."""
    new = forecasters[NEW]
    if (days := (new.valid_epoch_h // 24).nunique()) < 3 * BLOCK_DAYS:
        raise WindvaneError(f"Only {days} days from {start:%Y-%m-%d} have GFS and {truth}: too few to score.")
    angle = np.radians(new.true_direction_deg)
    mean_deg = np.degrees(np.arctan2(np.sin(angle).mean(), np.cos(angle).mean()))
    forecasters[CLIMATE] = scoring.replace_forecast(new, new.true_speed_ms.median(), mean_deg)
    over_in_use, over_climate = (estimate_gain(new, forecasters[name]) for name in (IN_USE, CLIMATE))
    return ModelComparison(truth, start, forecasters, over_in_use, over_climate)


def _verify_against_era5(hours: GridWinds, site: Site) -> pd.DataFrame:
    """Tabulate the speed and direction of `hours` at the airport, with their errors against ERA5."""
    assert site.era5
    cell = find_cell(site.airport.latitude, site.airport.longitude)
    valid_h, rows, true_rows = np.intersect1d(hours.valid_epoch_h, site.era5.epoch_h, return_indices=True)
    uv_ms, true_uv_ms = cell.interpolate(hours.uv_ms[rows]), cell.interpolate(site.era5.uv_ms[true_rows])
    columns = {
        "valid_epoch_h": valid_h,
        "speed_ms": compute_speed(uv_ms),
        "direction_deg": compute_direction(uv_ms),
        "true_speed_ms": compute_speed(true_uv_ms),
        "true_direction_deg": compute_direction(true_uv_ms),
    }
    return add_errors(pd.DataFrame(columns))
