"""Fits STF-T with each of the paper's five kinds of fusion, at every input length (its Fig. 3)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import keras
import numpy as np
import pandas as pd
from keras import layers
from sklearn.linear_model import LinearRegression

from windvane.domain.records import Floats
from windvane.inference.stft import interpolate_steps
from windvane_training.models import fitting
from windvane_training.models.stft import Fusion, KerasTensor, Widths, apply_stft_layers, build_convolution
from windvane_training.studies.stft.dataset import StudyDataset

FEATURE_COUNT = 8  # u and v at four points
# The paper's BiLSTM has four units for each feature. The other two widths are those of its authors' code.
WIDTHS = Widths(fusion=64, lstm=4 * FEATURE_COUNT, dense=FEATURE_COUNT // 2)
NONE, KALMAN, DENSE, EACH_STEP, CONV = FUSIONS = (
    "none",
    "extended Kalman filter",
    "dense",
    "time-distributed dense",
    "Conv1D",
)

# The variance of a step's error, as a fraction of the variance of its change.
MEASUREMENT_NOISE_RATIO = 0.1
# The turn rate, in radians per step: its variance, and its autocorrelation over one step.
TURN_VARIANCE, TURN_MEMORY = 0.05, 0.7
QUARTER_TURN = np.kron(np.eye(FEATURE_COUNT // 2), [[0.0, -1.0], [1.0, 0.0]])
LINEAR, REGRESSION, STFT = "linear interpolation", "linear regression", "STF-T"
PAPER_LENGTH = 2


def build_paper_network(kind: str, length: int) -> keras.Model:
    """Build STF-T with fusion `kind`. For the Kalman filter, its features follow the raw ones."""
    inputs = keras.Input((length, 2 * FEATURE_COUNT if kind == KALMAN else FEATURE_COUNT))
    fusions: dict[str, Fusion] = {
        NONE: lambda series: series,
        KALMAN: lambda _: inputs[:, :, FEATURE_COUNT:],
        DENSE: _apply_dense_fusion,
        EACH_STEP: layers.Dense(WIDTHS.fusion, "relu"),
        CONV: build_convolution(WIDTHS.fusion),
    }
    hours = apply_stft_layers(inputs[:, :, :FEATURE_COUNT], fusions[kind], WIDTHS, hours=3, unroll=False)
    return keras.Model(inputs, hours, name=f"{kind.replace(' ', '_')}_{length}")


def _apply_dense_fusion(series: KerasTensor) -> KerasTensor:
    """Mix all steps and features with one dense layer, and return (step, fused feature)."""
    length = series.shape[1]
    fused = layers.Dense(length * WIDTHS.fusion, "relu")(layers.Flatten()(series))
    return layers.Reshape((length, WIDTHS.fusion))(fused)


def apply_kalman_filter(series: Floats, change_covariance: Floats) -> Floats:
    """Filter (case, step, feature) causally with an extended Kalman filter (the paper's equations 4 to 8).

    The paper gives no dynamics. Here the state is the wind at the four points and a common turn rate. The
    process noise is the covariance of a step's change, which couples the points.
    """
    measurement_noise = np.diag(MEASUREMENT_NOISE_RATIO * np.diag(change_covariance) + 1e-6)
    process_noise = _append_turn_variance(change_covariance, TURN_VARIANCE * (1 - TURN_MEMORY**2))
    state = np.pad(series[:, 0], [(0, 0), (0, 1)]).astype(float)
    covariance = _append_turn_variance(measurement_noise, TURN_VARIANCE)
    filtered = series.copy()
    for step in range(1, series.shape[1]):
        state, jacobian = _predict_state(state)
        covariance = jacobian @ covariance @ jacobian.mT + process_noise
        gain = np.linalg.solve(
            covariance[:, :FEATURE_COUNT, :FEATURE_COUNT] + measurement_noise, covariance[:, :FEATURE_COUNT]
        ).mT
        state += (gain @ (series[:, step] - state[:, :FEATURE_COUNT])[..., None])[..., 0]
        covariance -= gain @ covariance[:, :FEATURE_COUNT]
        filtered[:, step] = state[:, :FEATURE_COUNT]
    return filtered


def _predict_state(state: Floats) -> tuple[Floats, Floats]:
    """Advance `state` by one step, and return it with the Jacobian."""
    turn = state[:, FEATURE_COUNT, None, None]
    jacobian = np.zeros((len(state), FEATURE_COUNT + 1, FEATURE_COUNT + 1))
    jacobian[:, :FEATURE_COUNT, :FEATURE_COUNT] = (
        np.cos(turn) * np.eye(FEATURE_COUNT) + np.sin(turn) * QUARTER_TURN
    )
    jacobian[:, FEATURE_COUNT, FEATURE_COUNT] = TURN_MEMORY
    predicted = (jacobian @ state[..., None])[..., 0]
    jacobian[:, :FEATURE_COUNT, FEATURE_COUNT] = predicted[:, :FEATURE_COUNT] @ QUARTER_TURN.T
    return predicted, jacobian


def _append_turn_variance(covariance: Floats, variance: float) -> Floats:
    """Extend `covariance` by one independent state, the turn, with `variance`."""
    padded = np.pad(covariance, (0, 1))
    padded[FEATURE_COUNT, FEATURE_COUNT] = variance
    return padded


@dataclass(frozen=True, slots=True)
class SweepResults:
    runs: pd.DataFrame
    """The MAE of u and v, by method, length and seed."""
    forecasts: dict[str, Floats]
    """For the test period: the baselines, and the paper's final model from the seed best in validation."""


@dataclass(frozen=True, slots=True)
class Experiment:
    training: StudyDataset
    validation: StudyDataset
    test: StudyDataset
    seeds: Sequence[int]
    max_epochs: int

    def run_sweep(self, max_length: int) -> SweepResults:
        """Fit and score every fusion method and seed at each input length up to `max_length`."""
        forecasts = {LINEAR: interpolate_steps(self.test.steps_uv_ms[:, [0, -2, -1]])}  # uses only T and T+3
        runs = []
        for length in range(1, max_length + 1):
            regressed = self.fit_regression(length)
            losses, hours = {}, {(LINEAR, 0): forecasts[LINEAR], (REGRESSION, 0): regressed[-1]}
            for kind in FUSIONS:
                for seed, fit in zip(self.seeds, self.fit_networks(kind, length, regressed), strict=True):
                    losses[kind, seed], hours[kind, seed] = fit
            runs += [(name, length, seed, self._compute_mae_ms(hours[name, seed])) for name, seed in hours]
            if length == PAPER_LENGTH:
                best_seed = min(self.seeds, key=lambda seed: losses[CONV, seed])
                forecasts |= {REGRESSION: regressed[-1], STFT: hours[CONV, best_seed]}
        table = pd.DataFrame(runs, columns=["method", "length", "seed", "mae_ms"])
        return SweepResults(table.set_index(["method", "length", "seed"]), forecasts)

    @property
    def _datasets(self) -> tuple[StudyDataset, StudyDataset, StudyDataset]:
        return self.training, self.validation, self.test

    def fit_regression(self, length: int) -> list[Floats]:
        """Fit least squares on the networks' inputs, and return its forecast for each period."""
        flat = [part.get_series(length).reshape(len(part), -1).astype(float) for part in self._datasets]
        model = LinearRegression().fit(flat[0], self.training.hours_uv_ms.reshape(len(self.training), -1))
        return [model.predict(steps).reshape(-1, 3, 4, 2).astype(np.float32) for steps in flat]

    def _build_inputs(self, kind: str, length: int) -> list[Floats]:
        """Return each period's standardized input series, with the filtered one appended for `KALMAN`."""
        series = [part.get_series(length) for part in self._datasets]
        if kind == KALMAN:
            covariance = np.cov(np.diff(self.training.get_series(2), axis=1)[:, 0].T)
            series = [np.concatenate([raw, apply_kalman_filter(raw, covariance)], axis=-1) for raw in series]
        mean, deviation = series[0].mean(axis=(0, 1)), series[0].std(axis=(0, 1)) + 1e-3
        return [(values - mean) / deviation for values in series]

    def fit_networks(self, kind: str, length: int, regressed: list[Floats]) -> Iterator[tuple[float, Floats]]:
        """Yield each seed's validation loss and test forecast.

        The network learns the residual of `regressed`. Its last layer is linear in the raw inputs, so this
        only initializes that layer at the least-squares solution, which saves most of the epochs.
        """
        *inputs, test_inputs = self._build_inputs(kind, length)
        residuals = [part.hours_uv_ms - uv_ms for part, uv_ms in zip(self._datasets, regressed, strict=True)]
        keras.backend.clear_session()
        network = build_paper_network(kind, length)
        fitting.compile_with_adam(network, "mse", len(self.training), self.max_epochs)
        network.optimizer.build(network.trainable_variables)
        for seed in self.seeds:  # reuse the network: tracing it takes as long as several epochs
            fitting.set_seed(seed)
            network.set_weights(build_paper_network(kind, length).get_weights())
            for variable in network.optimizer.variables:
                variable.assign(np.zeros(variable.shape))
            training, validation = zip(inputs, residuals[:2], strict=True)
            loss = fitting.fit_with_early_stopping(network, training, validation, self.max_epochs)
            yield loss, regressed[-1] + fitting.predict_eagerly(network, test_inputs)

    def _compute_mae_ms(self, hours_uv_ms: Floats) -> float:
        """Return the mean absolute error of u and v in the scored hours of the test period."""
        return float(np.abs(hours_uv_ms - self.test.hours_uv_ms)[:, self.test.scored_hours].mean())
