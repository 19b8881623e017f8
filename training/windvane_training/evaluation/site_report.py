"""The report of an airport's training run."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from windvane.aviation.wind_coding import encode_wind
from windvane.domain.airports import Airport
from windvane.domain.records import Floats
from windvane.domain.times import format_time, from_epoch_h
from windvane.domain.wind import compute_vector, round_direction, to_knots
from windvane.inference.registry import ModelPair
from windvane_training.evaluation.comparison import BLOCK_DAYS, IN_USE, MIN_GAIN, NEW, ModelComparison
from windvane_training.evaluation.plots import plot_lines, plot_reliability, plot_wind_roses
from windvane_training.evaluation.report import Plot, Section, Table, write_report
from windvane_training.evaluation.scoring import GFS, METRIC_LABELS

LARGEST_ERROR_COUNT = 10


def format_verdict(comparison: ModelComparison) -> str:
    """Return a sentence that says whether the new bundles are installed, and why."""
    period = f"against {comparison.truth} from {comparison.start:%Y-%m-%d}"
    errors = f"{period}, the new bundles gain {comparison.over_in_use}"
    if comparison.should_promote:
        return f"Better: {errors}."
    if comparison.over_in_use.is_significant and comparison.over_climate.is_significant:
        losses = " and ".join(f"{-gain:.1%} on {test}" for test, gain in comparison.losses.items())
        return f"Not installed: {errors}, but lose {losses}."
    if comparison.over_in_use.is_significant:
        return f"Not installed: {errors}, but do no better than one fixed wind. Do the files belong together?"
    return f"Not installed: {errors}, which is not a clear gain of {MIN_GAIN:.0%} or more."


def write_site_report(
    path: Path, airport: Airport, new: ModelPair, in_use: ModelPair, comparison: ModelComparison
) -> None:
    """Write the HTML report that compares the `new` models with those `in_use`."""
    cases = pd.concat(comparison.forecasters, names=["Forecaster", None])
    method = (
        "The gain is the share by which the mean errors of speed and of direction fall. Its interval comes "
        f"from resampling runs of {BLOCK_DAYS} days. Directions are scored on winds of 3 kt or more."
    )
    method += "".join(
        f" The gain on {test} is {gain:+.1%}." for test, gain in comparison.further_gains.items()
    )
    figures = [Plot("By hour of day", _plot_metrics(cases, (cases.valid_epoch_h % 24).rename("Hour, UTC")))]
    if "horizon_h" in cases:
        figures.insert(0, Plot("By horizon", _plot_metrics(cases, cases.horizon_h.rename("Horizon, h"))))
        reliability = plot_reliability({name: comparison.forecasters[name] for name in (NEW, IN_USE)})
        figures.append(Plot("Reliability of the chance of a direction within 20°", reliability))
    bundles = Table("Bundles", _build_bundle_table({NEW: new, IN_USE: in_use}))
    scores = Table(f"Against {comparison.truth}", _build_score_table(cases), decimals=3)
    roses = Plot("The last forecast for each hour", plot_wind_roses(_collect_winds(comparison)))
    errors = Table("The largest error of speed on each day", _build_largest_error_table(comparison))
    sections = [
        Section("Verdict", [format_verdict(comparison), method, bundles]),
        Section("Scores", [scores, *figures]),
        Section("Wind roses", [roses]),
        Section("Worst misses", [errors]),
    ]
    write_report(path, f"{airport.icao}, {airport.name}", sections)


def _build_bundle_table(pairs: dict[str, ModelPair]) -> pd.DataFrame:
    """Tabulate the name and the training data of each bundle in `pairs`."""
    cards = [(name, bundle.card) for name, pair in pairs.items() for bundle in (pair.stft, pair.station)]
    rows = {(name, card.kind): {"Name": card.name, "Trained on": card.trained_on} for name, card in cards}
    return pd.DataFrame(rows).T


def _build_score_table(cases: pd.DataFrame) -> pd.DataFrame:
    """Tabulate each forecaster's mean errors and its count of cases."""
    by_forecaster = cases.groupby("Forecaster", sort=False)
    names = METRIC_LABELS | {"direction_error_deg": "Direction MAE, °"}
    means = by_forecaster[list(names)].mean().rename(columns=names)
    return means.assign(Cases=by_forecaster.speed_error_ms.count())


def _plot_metrics(cases: pd.DataFrame, along: pd.Series) -> Figure:
    """Plot each forecaster's mean metrics, grouped by the values of `along`."""
    means = cases.groupby(["Forecaster", along])[list(METRIC_LABELS)].mean().unstack("Forecaster")
    return plot_lines({title: pd.DataFrame(means[column]) for column, title in METRIC_LABELS.items()})


def _collect_winds(comparison: ModelComparison) -> dict[str, Floats]:
    """Return the true wind and each forecaster's last forecast for every hour, as u and v."""
    winds: dict[str, Floats] = {}
    for name in (NEW, IN_USE, GFS):
        last = comparison.forecasters[name].drop_duplicates("valid_epoch_h", keep="last")
        winds.setdefault(comparison.truth, compute_vector(last.true_speed_ms, last.true_direction_deg))
        winds[name] = compute_vector(last.speed_ms, last.direction_deg)
    return winds


def _build_largest_error_table(comparison: ModelComparison) -> pd.DataFrame:
    """Tabulate the true and forecast winds at the new model's largest speed errors, one per day at most."""
    new = comparison.forecasters[NEW]
    daily = new.speed_error_ms.groupby(new.valid_epoch_h // 24).idxmax()
    worst = new.loc[daily].nlargest(LARGEST_ERROR_COUNT, "speed_error_ms")
    winds = {comparison.truth: _format_winds(worst.true_speed_ms, worst.true_direction_deg)}
    for name in (NEW, IN_USE, GFS):
        cases = comparison.forecasters[name].loc[worst.index]
        winds[name] = _format_winds(cases.speed_ms, cases.direction_deg)
    return pd.DataFrame(winds, [format_time(from_epoch_h(hour)) for hour in worst.valid_epoch_h])


def _format_winds(speed_ms: pd.Series, direction_deg: pd.Series) -> list[str]:
    winds = zip(to_knots(speed_ms), round_direction(direction_deg), strict=True)
    return [encode_wind(speed, None if pd.isna(direction) else direction) for speed, direction in winds]
