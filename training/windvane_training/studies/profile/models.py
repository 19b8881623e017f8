"""The paper's models, with the networks as in its Tables 2 to 4.

Each learned model predicts both u and v on all levels, where the paper has one for each component and level.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, Self

import keras
import numpy as np
from keras import layers, ops
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from statsmodels.tsa.arima.model import ARIMA

from windvane.domain.records import Floats
from windvane.inference.profile import OUTPUT, PAST_HOURS, Profiles, build_history, describe_history_tensor
from windvane_training.datasets.profiles import build_hourly_series, get_persistence, get_truth
from windvane_training.models import fitting
from windvane_training.models.fitting import SEED

UNITS = 128
DROPOUT = 0.2  # the paper names no rate

# Enough to estimate two coefficients, and statsmodels' filter is slow.
MAX_ARIMA_HOURS = 20_000
logger = logging.getLogger(__name__)
BATCH_SIZE = 128  # the paper names none


def _build_mlp(columns: int, units: int) -> list[Any]:
    """Return the layers of a multilayer perceptron that reads only the newest hour."""
    newest_hour = [layers.Cropping1D((PAST_HOURS - 1, 0)), layers.Flatten()]
    return [*newest_hour, *(layers.Dense(units // part, "relu") for part in (1, 2, 4)), layers.Dense(2)]


def _build_recurrent(layer_class: Any, columns: int, units: int) -> list[Any]:
    """Return three recurrent layers of `layer_class` with dropout, and the output layer."""
    cells = [layer_class(units // part, return_sequences=part < 4, unroll=True) for part in (1, 2, 4)]
    return [*(layer for cell in cells for layer in (cell, layers.Dropout(DROPOUT))), layers.Dense(2)]


def _build_cnn_lstm(columns: int, units: int) -> list[Any]:
    return [
        layers.Reshape((PAST_HOURS, columns, 1)),
        layers.Conv2D(units // 2, 3, padding="same", activation="relu"),
        layers.MaxPooling2D(strides=1, padding="same"),
        layers.Dropout(DROPOUT),
        layers.Reshape((PAST_HOURS, -1)),
        layers.LSTM(units, return_sequences=True, unroll=True),
        layers.Dropout(DROPOUT),
        layers.LSTM(units // 2, unroll=True),
        layers.Dense(2),
    ]


def _build_bi_lstm(columns: int, units: int) -> list[Any]:
    """Build the Bi-LSTM's layers. Table 4 prints a width of 43, but counts the parameters of 32."""
    dense = [layers.Dense(width, "leaky_relu") for width in (units // 2, units // 4, units // 8, 2)]
    return [layers.Bidirectional(layers.LSTM(units, unroll=True)), *dense]


NETWORKS: dict[str, Callable[[int, int], list[Any]]] = {
    "MLP": _build_mlp,
    "LSTM": partial(_build_recurrent, layers.LSTM),
    "GRU": partial(_build_recurrent, layers.GRU),
    "CNN-LSTM": _build_cnn_lstm,
    "Bi-LSTM": _build_bi_lstm,
}


def build_paper_network(name: str, columns: int, units: int = UNITS) -> keras.Model:
    """Build a network from scaled (hour, column) to scaled u and v. `units` is its first layer's width."""
    return keras.Sequential([keras.Input((PAST_HOURS, columns)), *NETWORKS[name](columns, units)], name=name)


def forecast_arima(training: Profiles, test: Profiles) -> Floats:
    """Forecast with the paper's ARIMA(2,1,0) for each level and component. No difference spans a gap."""
    changes = np.diff(build_hourly_series(training)[:MAX_ARIMA_HOURS], axis=0)
    weights = np.apply_along_axis(_fit_autoregression, 0, changes)
    newest_first = np.diff(test.uv_ms[:, :PAST_HOURS], axis=1)[:, :-3:-1]
    forecast: Floats = get_persistence(test) + (weights * newest_first).sum(axis=1)
    return forecast


def _fit_autoregression(changes: Floats) -> Floats:
    """Fit an AR(2) model to the series `changes`, and return its two coefficients."""
    model = ARIMA(changes.astype(float), order=(2, 0, 0), trend="n", concentrate_scale=True)
    return np.asarray(model.fit(return_params=True))


@dataclass(frozen=True, slots=True)
class Scaling:
    """The paper's min-max scaling (its equation 10) of each variable on each level."""

    variables: tuple[str, ...]
    """u and v come first."""
    level_hpa: Floats
    minimum: Floats
    """(level, variable)"""
    span: Floats

    @classmethod
    def fit(cls, training: Profiles, variables: Sequence[str]) -> Self:
        """Compute the minimum and range of each of `variables` on each level of `training`."""
        values = np.stack([training.fields[name] for name in variables], axis=-1)
        span = np.ptp(values, axis=(0, 1))
        return cls(tuple(variables), training.level_hpa, values.min(axis=(0, 1)), np.where(span, span, 1))

    def scale_inputs(self, cases: Profiles, variables: Sequence[str]) -> Floats:
        """Return the scaled history as (case and level, hour, variable)."""
        columns = [self.variables.index(name) for name in variables]
        history = build_history(cases, variables).reshape(len(cases), -1, PAST_HOURS, len(columns))
        scaled = (history - self.minimum[:, None, columns]) / self.span[:, None, columns]
        return scaled.reshape(-1, PAST_HOURS, len(columns))

    def scale_targets(self, cases: Profiles) -> Floats:
        """Return the target hour's scaled u and v, as (case and level, component)."""
        return ((get_truth(cases) - self.minimum[:, :2]) / self.span[:, :2]).reshape(-1, 2)

    def to_ms(self, outputs: Floats) -> Floats:
        """Unscale `outputs` to (case, level, component)."""
        return outputs.reshape(-1, len(self.level_hpa), 2) * self.span[:, :2] + self.minimum[:, :2]

    @property
    def bundle_columns(self) -> tuple[str, ...]:
        return *self.variables, "level_hpa"

    def wrap_network(self, network: keras.Model) -> keras.Model:
        """Wrap a network on all the variables in the scaling, for export as a bundle."""
        tensor = describe_history_tensor(self.bundle_columns)
        history = keras.Input(tensor.shape, name=tensor.name)
        level_hpa = history[:, :1, -1:]
        minimum, span = (self._interpolate_level(table, level_hpa) for table in (self.minimum, self.span))
        wind = network((history[:, :, :-1] - minimum) / span) * span[:, 0, :2] + minimum[:, 0, :2]
        return keras.Model({tensor.name: history}, {OUTPUT.name: wind})

    def _interpolate_level(self, table: Floats, level_hpa: Any) -> Any:
        """Interpolate the rows of `table` linearly in pressure between the training levels."""
        row = ops.ones_like(level_hpa) * table[0]
        intervals = pairwise(self.level_hpa.tolist())
        for (below, above), step in zip(intervals, np.diff(table, axis=0), strict=True):
            row += ops.clip((level_hpa - below) / (above - below), 0, 1) * step
        return row


@dataclass(frozen=True, slots=True)
class Experiment:
    training: Profiles
    validation: Profiles
    test: Profiles
    scaling: Scaling
    max_epochs: int
    units: int

    def forecast_point_wise(self) -> dict[str, Floats]:
        """Fit the regressors that use only the newest hour, and return their test forecasts."""
        variables, forecasts = self.scaling.variables, {}
        training_inputs = self.scaling.scale_inputs(self.training, variables)[:, -1]
        test_inputs = self.scaling.scale_inputs(self.test, variables)[:, -1]
        for name, model in _build_point_wise_models().items():
            logger.info("Fitting: %s", name)
            model.fit(training_inputs.astype(float), self.scaling.scale_targets(self.training))
            forecasts[name] = self.scaling.to_ms(model.predict(test_inputs))
        return forecasts

    def fit_network(self, name: str, variables: Sequence[str]) -> "Network":
        """Build the paper's network `name` on `variables`, and fit it with early stopping."""
        logger.info("Fitting: %s on %s", name, ", ".join(variables))
        training, validation = (
            (self.scaling.scale_inputs(cases, variables), self.scaling.scale_targets(cases))
            for cases in (self.training, self.validation)
        )
        fitting.set_seed()
        model = build_paper_network(name, len(variables), self.units)
        fitting.compile_with_adam(model, "mse", len(training[1]), self.max_epochs, BATCH_SIZE)
        fitting.fit_with_early_stopping(model, training, validation, self.max_epochs, BATCH_SIZE)
        return Network(model, tuple(variables), self.scaling)


@dataclass(frozen=True, slots=True)
class Network:
    model: keras.Model
    variables: tuple[str, ...]
    scaling: Scaling

    def forecast(self, cases: Profiles) -> Floats:
        """Return the next hour's wind for `cases` in m/s, as (case, level, component)."""
        inputs = self.scaling.scale_inputs(cases, self.variables)
        return self.scaling.to_ms(fitting.predict_eagerly(self.model, inputs))


def _build_point_wise_models() -> dict[str, Any]:
    """Return the unfitted regressors that read only the newest hour, by name."""
    powers = FunctionTransformer(lambda x: np.hstack([x, x**2, x**3]))  # equation 1 has no cross terms
    return {
        "Cubic regression": make_pipeline(powers, LinearRegression()),
        "Random forest": RandomForestRegressor(100, max_depth=10, n_jobs=-1, random_state=SEED),
        "Gradient boosting": MultiOutputRegressor(
            HistGradientBoostingRegressor(early_stopping=False, random_state=SEED)
        ),
    }
