"""The study's report and scores, with the paper's figures: correlation, ACF and PACF, and importance."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from statsmodels.tsa.stattools import acf, levinson_durbin

from windvane.inference.profile import PAST_HOURS, WIND, Profiles
from windvane_training.datasets.profiles import PAPER_VARIABLES, build_hourly_series
from windvane_training.evaluation.plots import create_grid, create_panels
from windvane_training.evaluation.report import Plot, Section, Table, write_study
from windvane_training.studies.profile.experiments import BI_LSTM, PERSISTENCE, SHIPPED_BI_LSTM, StudyResults

MAX_LAG_H = 24
MAX_SCATTER_POINTS = 3000


def compute_correlations(cases: Profiles, variables: Sequence[str]) -> pd.DataFrame:
    """Compute Spearman's correlation between each variable and the wind an hour later, on each level."""
    rows = {}
    for level, hpa in enumerate(cases.level_hpa):
        newest = pd.DataFrame({name: cases.fields[name][:, PAST_HOURS - 1, level] for name in variables})
        for part in WIND:
            table = newest.assign(later=cases.fields[part][:, PAST_HOURS, level]).astype(float).rank(pct=True)
            rows[round(float(hpa)), part] = table.corr()["later"].drop("later")
    return pd.DataFrame(rows).T.rename_axis(["level_hpa", "component"])


def _plot_scatter(cases: Profiles, variables: Sequence[str]) -> Figure:
    """Plot u and v against each variable on the highest level."""
    fields = cases[:: 1 + len(cases) // MAX_SCATTER_POINTS].fields
    figure, axes = create_grid(len(variables), 2.4, sharey=True)
    for panel, name in zip(axes, variables, strict=True):
        for part in WIND:
            panel.plot(fields[name][:, 0, -1], fields[part][:, 0, -1], ".", markersize=2, label=part)
        panel.set_xlabel(PAPER_VARIABLES[name].replace("_", " "), fontsize="small")
        panel.locator_params(nbins=4)
    axes[0].set_ylabel("m/s")
    axes[0].legend(markerscale=4)
    return figure


def _plot_autocorrelation(cases: Profiles) -> Figure:
    """Plot the ACF and PACF of u on the highest level, and of its first and second differences."""
    lags = min(MAX_LAG_H, max(1, len(np.unique(cases.epoch_h[:, 0])) // 2))
    figure, axes = create_panels(2, 3, 2.4, sharex=True, sharey=True)
    for order in range(3):
        series = np.diff(build_hourly_series(cases, gap_h=lags)[:, -1, 0], order)
        acf_values = acf(series, nlags=lags, missing="conservative")
        pacf_values = levinson_durbin(acf_values, lags, isacov=True)[2]
        bound = 1.96 / np.sqrt(len(np.unique(cases.epoch_h)))  # nearby points are not independent
        for panel, name, values in zip(
            axes[order::3], ("ACF", "PACF"), (acf_values, pacf_values), strict=True
        ):
            panel.stem(values, markerfmt=".", basefmt="k-")
            panel.axhspan(-bound, bound, alpha=0.2)
            panel.set_title(f"{name}, differences of order {order}", fontsize="medium")
    figure.supxlabel("lag, h", fontsize="medium")
    return figure


def _plot_importance(importance: Mapping[str, pd.DataFrame]) -> Figure:
    figure, axes = create_panels(1, len(importance), 1.2 + 0.22 * max(map(len, importance.values())))
    for panel, (title, table) in zip(axes, importance.items(), strict=True):
        panel.barh(table.index, table["rise in MAE, m/s"], xerr=table["deviation"])
        panel.set(title=title, xlabel="rise in MAE, m/s")
        panel.invert_yaxis()
    return figure


def write_results(results: StudyResults, source: str, directory: Path) -> Path:
    """Write the study's report and scores to `directory`, and return the report's path."""
    correlations = compute_correlations(results.experiment.training, results.bi_lstm.variables)
    sections = [
        _build_data_section(results, source),
        _build_model_section(results),
        _build_variable_section(results),
        _build_correlation_section(results, correlations),
        Section("Each level and component", _build_level_tables(results)),
    ]
    scores = {
        "source": source,
        "most_epochs": results.experiment.max_epochs,
        "variables": results.available_variables,
        "lacking_variables": results.missing_variables,
        "periods": results.periods,
        "errors_ms": results.errors,
        "errors_by_level_ms": results.errors_by_level,
        "variable_sets_ms": results.variable_sets,
        "variable_sets_by_level_ms": results.variable_sets_by_level,
        "importance": results.importance,
        "correlations": correlations,
    }
    return write_study(directory, "The next hour of a wind profile", sections, scores)


def summarize_results(results: StudyResults) -> str:
    """Return the MAE of the best model, the Bi-LSTMs and persistence, as text."""
    mae = results.errors["MAE"]
    best = mae.drop([SHIPPED_BI_LSTM, PERSISTENCE]).idxmin()
    return (
        f"Of the paper's models, {best} has the least MAE, {mae[str(best)]:.3f} m/s. Its Bi-LSTM has "
        f"{mae[BI_LSTM]:.3f}, persistence {mae[PERSISTENCE]:.3f}, the shipped one {mae[SHIPPED_BI_LSTM]:.3f}."
    )


def describe_variables(results: StudyResults) -> str:
    """Return a text that lists which of the paper's variables the record has and lacks."""
    available, missing = (
        ", ".join(f"{PAPER_VARIABLES[name].replace('_', ' ')} ({name})" for name in names) or "none"
        for names in (results.available_variables, results.missing_variables)
    )
    return f"Of the paper's 14 variables the record holds: {available}. It lacks: {missing}."


def _build_data_section(results: StudyResults, source: str) -> Section:
    method = (
        "A case is five hours at one point, and the hour after them. Each variable on each level is scaled "
        "from 0 to 1 by the training period alone. One model serves all levels and both components. Networks "
        f"run for at most {results.experiment.max_epochs} epochs, from one seed, and keep the epoch that "
        "did best in validation. All errors are from the test period."
    )
    return Section(
        "The record", [f"{source}.", describe_variables(results), method, Table("Periods", results.periods)]
    )


def _build_model_section(results: StudyResults) -> Section:
    caveat = (
        "Cubic regression, the forest, boosting and the MLP see only the newest hour. Persistence is not in "
        "the paper. Nor is the shipped Bi-LSTM, which is not trained here, and has seen Portugal to 2007."
    )
    return Section(
        "The models", [summarize_results(results), Table("Error of u and v, m/s", results.errors, 3), caveat]
    )


def _build_variable_section(results: StudyResults) -> Section:
    return Section(
        "Which variables matter",
        [
            "The traditional three are pressure, for which geopotential (z) stands on a pressure level, "
            "relative humidity (r) and temperature (t). Each set has those of its variables that are held.",
            Table("The Bi-LSTM's error by its inputs, m/s", results.variable_sets, 3),
            Plot("Permutation importance in the Bi-LSTM", _plot_importance(results.importance)),
            *(Table(f"Importance {name}", table, 3) for name, table in results.importance.items()),
        ],
    )


def _build_correlation_section(results: StudyResults, correlations: pd.DataFrame) -> Section:
    training = results.experiment.training
    level = f"at {training.level_hpa[-1]:g} hPa"
    plots = [Plot(f"Autocorrelation of u {level}", _plot_autocorrelation(training))]
    if variables := results.available_variables:
        plots.append(Plot(f"Wind against each variable {level}", _plot_scatter(training, variables)))
    table = Table("Rank correlation with the wind an hour later", correlations)
    return Section("Correlation in the training period", [table, *plots])


def _build_level_tables(results: StudyResults) -> list[Table]:
    tables = [
        Table(f"{name} by component and hPa, m/s", values.unstack(["component", "level_hpa"], sort=False))
        for name, values in results.errors_by_level.items()
    ]
    return [*tables, Table("The Bi-LSTM's error by its inputs, m/s", results.variable_sets_by_level, 3)]
