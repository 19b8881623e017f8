"""The shipped Bi-LSTM beside its baselines: next-hour MAE of u and v, in Portugal and at Davos."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from lightgbm import LGBMRegressor
from sklearn.linear_model import Ridge

from benchmarks.tables import format_table, publish_table
from windvane.domain.records import Floats
from windvane.inference.bundle import Bundle, load_bundle
from windvane.inference.profile import PAST_HOURS, WIND, Profiles, predict_next_hour
from windvane.inference.registry import SHIPPED_DIRECTORY
from windvane.readers.era5 import read_era5
from windvane_training.datasets.profiles import (
    build_profile_cases,
    compute_mae_ms,
    get_persistence,
    get_truth,
    select_years,
)
from windvane_training.export import profile as recipe
from windvane_training.studies.profile.models import forecast_arima

DAVOS_LEVELS_HPA = (700, 600, 500, 400, 300)


def build_column_features(cases: Profiles) -> Floats:
    """Return the newest wind and the four changes before it, on every level."""
    past = cases.uv_ms[:, :PAST_HOURS]
    return np.concatenate([past[:, -1:], np.diff(past, axis=1)], axis=1).reshape(len(cases), -1)


def predict_baselines(training: Profiles, test: Profiles) -> dict[str, Floats]:
    changes = (get_truth(training) - get_persistence(training)).reshape(len(training), -1)
    training_features, test_features = (
        np.c_[build_column_features(cases), cases.epoch_h[:, -1] % 24] for cases in (training, test)
    )
    trees = LGBMRegressor(objective="l1", n_estimators=300, learning_rate=0.05, n_jobs=1, verbose=-1)
    learned = {
        "Ridge on the column": Ridge().fit(training_features[:, :-1], changes).predict(test_features[:, :-1]),
        "LightGBM on the column and the hour": np.stack(
            [trees.fit(training_features, change).booster_.predict(test_features) for change in changes.T],
            axis=-1,
        ),
    }
    newest = get_persistence(test)
    return {"Persistence": newest, "ARIMA(2,1,0)": forecast_arima(training, test)} | {
        name: newest + change.reshape(newest.shape) for name, change in learned.items()
    }


def build_portugal_table(bundle: Bundle, training: Profiles, test: Profiles) -> str:
    forecasts = predict_baselines(training, test) | {
        "Bi-LSTM": predict_next_hour(bundle, test),
        "Bi-LSTM, the sun's time 12 h wrong": predict_next_hour(
            bundle, replace(test, longitude=test.longitude + 180)
        ),
        "Bi-LSTM, the hemisphere wrong": predict_next_hour(bundle, replace(test, latitude=-test.latitude)),
    }
    rows = [[name, f"{compute_mae_ms(uv_ms, test):.3f}"] for name, uv_ms in forecasts.items()]
    return format_table([f"Portugal, {len(test):,} profiles", "MAE of u and v, m/s"], rows)


def build_davos_table(bundle: Bundle, cases: Profiles) -> str:
    rows = [
        [name, *(f"{error:.3f}" for error in np.abs(uv_ms - get_truth(cases)).mean(axis=(0, 2)))]
        for name, uv_ms in (
            ("Persistence", get_persistence(cases)),
            ("Bi-LSTM", predict_next_hour(bundle, cases)),
        )
    ]
    return format_table(["Davos, never trained on", *(f"{level} hPa" for level in DAVOS_LEVELS_HPA)], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    data = parser.parse_args().data
    bundle, cases = load_bundle(SHIPPED_DIRECTORY / "aloft"), recipe.read_portugal_cases(data)
    periods = select_years(cases, *recipe.TRAINING_YEARS), select_years(cases, *recipe.TEST_YEARS)
    publish_table("model/README.md", "portugal", build_portugal_table(bundle, *periods))
    davos = read_era5([data / "era5" / "levels" / "davos.2020-01.nc"], WIND)
    publish_table(
        "model/README.md", "davos", build_davos_table(bundle, build_profile_cases(davos, DAVOS_LEVELS_HPA))
    )


if __name__ == "__main__":
    main()
