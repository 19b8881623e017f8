"""Runs the study's experiments, tabulates their results, and installs its Bi-LSTM."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from windvane.domain.errors import WindvaneError
from windvane.domain.records import Floats
from windvane.inference.bundle import load_bundle
from windvane.inference.profile import WIND, Profiles, predict_next_hour
from windvane.inference.registry import ALOFT_SCOPE, SHIPPED_DIRECTORY, install_bundles
from windvane_training.datasets.profiles import PAPER_VARIABLES, compute_mae_ms, get_persistence, get_truth
from windvane_training.evaluation.scoring import compute_error_metrics
from windvane_training.export.profile import export_profile
from windvane_training.models.fitting import SEED
from windvane_training.studies.periods import build_period_table, split_by_time
from windvane_training.studies.profile.models import NETWORKS, Experiment, Network, Scaling, forecast_arima

PAST_WIND = "past wind"
SHUFFLES = 3
MAX_IMPORTANCE_CASES = 2000

PERSISTENCE, BI_LSTM, SHIPPED_BI_LSTM = "Persistence", "Bi-LSTM", "Shipped Bi-LSTM"
# On a pressure level, geopotential is the proxy for pressure.
TRADITIONAL = ("z", "r", "t")
METRICS = ("MAE", "RMSE", "MAX")


def compute_permutation_importance(network: Network, test: Profiles) -> pd.DataFrame:
    """Rank the variables by the rise in MAE when each is shuffled across cases. u and v count as one."""
    rng = np.random.default_rng(SEED)
    cases = test[rng.permutation(len(test))[:MAX_IMPORTANCE_CASES]]
    groups: dict[str, list[str]] = {}
    for name in network.variables:
        groups.setdefault(PAST_WIND if name in WIND else name, []).append(name)

    def compute_shuffled_mae(names: list[str]) -> float:
        """Return the network's MAE with the variables `names` shuffled across the cases."""
        donors = cases[rng.permutation(len(cases))]
        shuffled = replace(cases, fields={**cases.fields, **{name: donors.fields[name] for name in names}})
        return compute_mae_ms(network.forecast(shuffled), cases)

    maes_ms = {
        group: [compute_shuffled_mae(names) for _ in range(SHUFFLES)] for group, names in groups.items()
    }
    errors = pd.DataFrame(maes_ms)
    rise = errors.mean() - compute_mae_ms(network.forecast(cases), cases)
    fraction = rise.clip(lower=0) / rise.clip(lower=0).sum()
    table = pd.DataFrame({"rise in MAE, m/s": rise, "deviation": errors.std(), "share": fraction})
    return table.rename_axis("variable").sort_values("rise in MAE, m/s", ascending=False)


def install_bi_lstm(network: Network, experiment: Experiment, source: str, data_dir: Path) -> Path:
    """Install `network` for `windvane aloft` if it beats persistence, and return its directory."""
    test, scaling = experiment.test, experiment.scaling
    if not compute_mae_ms(network.forecast(test), test) < compute_mae_ms(get_persistence(test), test):
        raise WindvaneError("The Bi-LSTM is not installed: in the test period it does not beat persistence.")
    with TemporaryDirectory() as scratch:
        bundle = export_profile(
            scaling.wrap_network(network.model),
            Path(scratch),
            scaling.bundle_columns,
            test,
            levels_hpa=scaling.level_hpa.tolist(),
            trained_on=f"{', '.join(scaling.variables)} from {source}",
        )
        return install_bundles(data_dir, ALOFT_SCOPE, [bundle])


@dataclass(frozen=True, slots=True)
class StudyResults:
    experiment: Experiment
    bi_lstm: Network
    periods: pd.DataFrame
    errors: pd.DataFrame
    errors_by_level: pd.DataFrame
    variable_sets: pd.DataFrame
    variable_sets_by_level: pd.DataFrame
    importance: Mapping[str, pd.DataFrame]

    @property
    def available_variables(self) -> list[str]:
        return [name for name in PAPER_VARIABLES if name in self.bi_lstm.variables]

    @property
    def missing_variables(self) -> list[str]:
        return [name for name in PAPER_VARIABLES if name not in self.available_variables]


def run_experiments(
    cases: Profiles, max_epochs: int, validation_from: datetime | None, test_from: datetime | None, units: int
) -> StudyResults:
    """Fit and score the paper's models and the baselines on `cases`, and rank the variables."""
    periods = split_by_time(cases.epoch_h, validation_from, test_from)
    training, validation, test = (cases[rows] for rows in periods)
    variables = [name for name in PAPER_VARIABLES if name in cases.fields]
    scaling = Scaling.fit(training, [*WIND, *variables])
    experiment = Experiment(training, validation, test, scaling, max_epochs, units)

    forecasts = {PERSISTENCE: get_persistence(test), "ARIMA": forecast_arima(training, test)}
    forecasts |= experiment.forecast_point_wise()
    networks = {name: experiment.fit_network(name, scaling.variables) for name in NETWORKS}
    forecasts |= {name: network.forecast(test) for name, network in networks.items()}
    forecasts[SHIPPED_BI_LSTM] = predict_next_hour(load_bundle(SHIPPED_DIRECTORY / "aloft"), test)

    importance = {"with past wind": compute_permutation_importance(networks[BI_LSTM], test)}
    if variables:
        without_wind = experiment.fit_network(BI_LSTM, variables)
        importance["without past wind"] = compute_permutation_importance(without_wind, test)
    by_set = _forecast_variable_sets(experiment, variables, forecasts[BI_LSTM])
    return StudyResults(
        experiment,
        networks[BI_LSTM],
        build_period_table(cases.epoch_h, periods),
        *_build_error_tables(forecasts, test, "model"),
        *_build_error_tables(by_set, test, "inputs"),
        importance,
    )


def _forecast_variable_sets(experiment: Experiment, variables: list[str], full: Floats) -> dict[str, Floats]:
    """Forecast with the Bi-LSTM on all variables (`full`), the traditional three, and the wind alone."""
    forecasts = {", ".join(["wind", *variables]): full}
    for names in ([name for name in variables if name in TRADITIONAL], []):
        if (label := ", ".join(["wind", *names])) not in forecasts:
            forecasts[label] = experiment.fit_network(BI_LSTM, [*WIND, *names]).forecast(experiment.test)
    return forecasts


def _build_error_tables(
    forecasts: Mapping[str, Floats], test: Profiles, key: str
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Tabulate the errors overall, and by level and component."""
    errors = {name: uv_ms - get_truth(test) for name, uv_ms in forecasts.items()}
    overall = [{key: name, **compute_error_metrics(error, METRICS)} for name, error in errors.items()]
    by_level = {
        (round(hpa), component, name): compute_error_metrics(error[:, level, axis], METRICS)
        for level, hpa in enumerate(test.level_hpa.tolist())
        for axis, component in enumerate(WIND)
        for name, error in errors.items()
    }
    level_table = pd.DataFrame(by_level).T.rename_axis(["level_hpa", "component", key])
    return pd.DataFrame(overall).set_index(key), level_table
