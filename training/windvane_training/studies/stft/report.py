"""Runs the study, and writes its scores and a report with the paper's Tables 1 and 2 and Figs. 3 to 6."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from windvane.aviation.wind_coding import TOLERANCE_DEG
from windvane.domain.errors import WindvaneError
from windvane.domain.records import Floats, Integers
from windvane.domain.times import format_time, to_epoch_h
from windvane.domain.wind import compute_angle_diff, compute_direction, compute_speed, compute_vector
from windvane.forecast.matching import find_nearest_reports
from windvane_training.evaluation.plots import create_panels, plot_wind_roses
from windvane_training.evaluation.report import Plot, Section, Table, write_study
from windvane_training.evaluation.scoring import compute_error_metrics
from windvane_training.studies.periods import Periods, build_period_table
from windvane_training.studies.stft.dataset import StudyDataset
from windvane_training.studies.stft.sweep import LINEAR, REGRESSION, STFT, Experiment, SweepResults

METRICS = ("MAE", "MSE", "RMSE")
ALL_POINTS, GFS = "all", "GFS, at its steps"

LONG_HOURS, SHORT_HOURS = 240, 12
GFS_INPUT_NOTE = "The inputs are GFS's 3-hourly steps and the truth is hourly ERA5, as in the paper."
ERA5_INPUT_NOTE = (
    "This is not the paper's experiment: there is no GFS in it. The inputs are ERA5 thinned to every third "
    "hour, so there is no bias to correct, and only the two hours between steps are scored."
)
FIGURE_FILE = "fusion.png"


def compute_scores(forecast_uv_ms: Floats, truth_uv_ms: Floats) -> dict[str, float]:
    """Compute the paper's metrics. As there, directions are not rounded, and light winds count too."""
    error_deg = compute_angle_diff(compute_direction(truth_uv_ms), compute_direction(forecast_uv_ms))
    errors = {
        "u": (forecast_uv_ms - truth_uv_ms)[..., 0],
        "v": (forecast_uv_ms - truth_uv_ms)[..., 1],
        "speed": compute_speed(forecast_uv_ms) - compute_speed(truth_uv_ms),
        "direction": error_deg,
    }
    scores = {
        f"{quantity} {name}": value
        for quantity, error in errors.items()
        for name, value in compute_error_metrics(error, METRICS).items()
    }
    return scores | {"within 20°, %": 100 * float(np.mean(np.abs(error_deg) <= TOLERANCE_DEG))}


def build_error_table(forecasts: Mapping[str, Floats], test: StudyDataset) -> pd.DataFrame:
    """Tabulate the scores by point and method."""
    hours = test.scored_hours
    pairs = {name: (uv_ms[:, hours], test.hours_uv_ms[:, hours]) for name, uv_ms in forecasts.items()}
    if test.is_gfs:
        pairs = {GFS: (test.steps_uv_ms[:, -1:], test.hours_uv_ms[:, -1:])} | pairs
    points = {ALL_POINTS: slice(None)} | {name: slice(i, i + 1) for i, name in enumerate(test.point_names)}
    rows = [
        {"point": point, "method": name, **compute_scores(forecast[:, :, index], truth[:, :, index])}
        for point, index in points.items()
        for name, (forecast, truth) in pairs.items()
    ]
    return pd.DataFrame(rows).set_index(["point", "method"])


@dataclass(frozen=True, slots=True)
class CaseStudy:
    """Some hours of the test period, at the point nearest to the airport."""

    truth_name: str
    epoch_h: Integers
    rows: Integers
    """The indices of those hours in the test period."""
    point: int
    truth_uv_ms: Floats

    def score_forecasts(self, forecasts: Mapping[str, Floats]) -> pd.DataFrame:
        """Tabulate each method's speed and direction scores in the hours of this case."""
        winds = self._select_winds(forecasts)
        rows = {name: compute_scores(uv_ms, self.truth_uv_ms) for name, uv_ms in winds.items()}
        return pd.DataFrame(rows).T.rename_axis("method").filter(regex="speed|direction|within")

    def plot_forecasts(self, forecasts: Mapping[str, Floats]) -> Figure:
        figure, (speed, direction) = create_panels(2, 1, 2.4, sharex=True)
        times = self.epoch_h.astype("datetime64[h]")
        for name, uv_ms in (self._select_winds(forecasts) | {self.truth_name: self.truth_uv_ms}).items():
            colour = "black" if name == self.truth_name else None
            speed.plot(times, compute_speed(uv_ms), color=colour, linewidth=1, label=name)
            direction.plot(times, compute_direction(uv_ms), ".", color=colour, markersize=3)
        speed.set_ylabel("speed, m/s")
        speed.legend(fontsize="small")
        direction.set(ylabel="from, ° true", ylim=(0, 360), yticks=range(0, 361, 90))
        direction.xaxis.set_major_formatter(ConciseDateFormatter(direction.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
        return figure

    def _select_winds(self, forecasts: Mapping[str, Floats]) -> dict[str, Floats]:
        """Return each forecast's winds at the point and in the hours of this case."""
        return {name: uv_ms[:, :, self.point].reshape(-1, 2)[self.rows] for name, uv_ms in forecasts.items()}


def select_era5_case(test: StudyDataset, start: datetime | None) -> CaseStudy | None:
    """Select the case of `LONG_HOURS`, verified against ERA5 at the nearest grid point."""
    truth_uv_ms = test.hours_uv_ms[:, :, test.nearest_point].reshape(-1, 2)
    return _select_case("ERA5", test, truth_uv_ms, LONG_HOURS, start)


def select_report_case(test: StudyDataset, start: datetime | None) -> CaseStudy | None:
    """Select the 12-hour case, verified against the nearest reports that have a direction."""
    if not (reports := test.reports and test.reports[np.isfinite(test.reports.direction_deg_true)]):
        return None
    nearest = find_nearest_reports(reports, test.valid_epoch_h.ravel())
    truth_uv_ms = compute_vector(nearest.speed_ms, nearest.direction_deg_true)
    return _select_case("reports", test, truth_uv_ms, SHORT_HOURS, start)


def _select_case(
    name: str, test: StudyDataset, truth_uv_ms: Floats, hours: int, start: datetime | None
) -> CaseStudy | None:
    """Select `hours` from `start`, or else the most complete span in which the true speed varies most."""
    finite_rows = np.flatnonzero(np.isfinite(truth_uv_ms[:, 0]))
    epoch_h = test.valid_epoch_h.ravel()[finite_rows]
    if start:
        first_h = to_epoch_h(start)
    elif len(finite_rows):
        speed = pd.Series(compute_speed(truth_uv_ms[finite_rows]), pd.to_datetime(3600 * epoch_h, unit="s"))
        spans = speed.rolling(f"{hours + 1}h")
        first_h = epoch_h[np.lexsort((spans.std(ddof=0), spans.count()))[-1]] - hours
    else:
        return None
    is_selected = (first_h <= epoch_h) & (epoch_h <= first_h + hours)
    if start and not is_selected.any():
        raise WindvaneError(f"The test period has no {name} in the {hours} hours from {format_time(start)}.")
    return CaseStudy(
        name,
        epoch_h[is_selected],
        finite_rows[is_selected],
        test.nearest_point,
        truth_uv_ms[finite_rows[is_selected]],
    )


def run_study(
    dataset: StudyDataset,
    periods: Periods,
    directory: Path,
    max_length: int,
    seeds: int,
    max_epochs: int,
    case_starts: tuple[datetime | None, datetime | None],
) -> str:
    """Run the sweep, write the report to `directory`, and return a summary."""
    training, validation, test = (dataset[rows] for rows in periods)
    cases = {
        "Ten days against ERA5 (Fig. 5)": select_era5_case(test, case_starts[0]),
        "Twelve hours against reports (Fig. 6)": select_report_case(test, case_starts[1]),
    }
    sweep = Experiment(training, validation, test, range(seeds), max_epochs).run_sweep(max_length)
    errors, split = build_error_table(sweep.forecasts, test), build_period_table(dataset.epoch_h, periods)
    inputs = GFS_INPUT_NOTE if dataset.is_gfs else ERA5_INPUT_NOTE
    fits = (
        f"Each network starts at linear regression, and runs {seeds} times for at most {max_epochs} epochs."
    )
    figure = _plot_fusion(sweep.runs)
    sections = [
        Section("The record", [inputs, _summarize_errors(errors), Table("Periods", split)]),
        Section("Fusion and input length (Fig. 3)", [fits, *_build_fusion_parts(sweep, figure)]),
        Section("Errors (Tables 1 and 2)", _build_error_parts(errors)),
        Section("Wind roses (Fig. 4)", [_plot_roses(sweep, test)]),
        *(Section(title, _build_case_parts(case, sweep, test)) for title, case in cases.items()),
    ]
    scores = {
        "inputs": "GFS" if dataset.is_gfs else "ERA5 thinned to 3 h",
        "most_epochs": max_epochs,
        "periods": split,
        "runs": sweep.runs,
        "errors": errors,
        "cases": {case.truth_name: case.score_forecasts(sweep.forecasts) for case in cases.values() if case},
    }
    report = write_study(directory, "STF-T, from 3-hourly steps to hours", sections, scores)
    figure.savefig(directory / FIGURE_FILE)
    return f"{inputs}\n{_summarize_errors(errors)}\nThe report is {report}."


def _summarize_errors(errors: pd.DataFrame) -> str:
    """Return a sentence with the speed MAE of STF-T, linear interpolation and linear regression."""
    mae = errors["speed MAE"][ALL_POINTS]
    return (
        f"With Conv1D and two steps, STF-T's speed MAE in the test period is {mae[STFT]:.3f} m/s, beside "
        f"{mae[LINEAR]:.3f} for linear interpolation and {mae[REGRESSION]:.3f} for linear regression."
    )


def _plot_fusion(runs: pd.DataFrame) -> Figure:
    """Plot MAE by input length. The second panel omits length 1, whose error would compress the scale."""
    figure, axes = create_panels(1, 2, 3.8, width_ratios=(1, 2))
    for method, method_runs in runs.groupby("method", sort=False):
        spread = method_runs["mae_ms"].groupby("length").agg(["mean", "min", "max"])
        style = "--" if method in (LINEAR, REGRESSION) else ".-"
        for panel, part in zip(axes, (spread, spread[1:]), strict=True):
            (line,) = panel.plot(part["mean"], style, label=method)
            panel.fill_between(part.index, part["min"], part["max"], color=line.get_color(), alpha=0.15)
            panel.set(xticks=part.index, xlabel="input length, 3-hourly steps")
    axes[0].set_ylabel("MAE of u and v, m/s")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, fontsize="small")
    return figure


def _build_fusion_parts(sweep: SweepResults, figure: Figure) -> list[Plot | Table]:
    """Return the report's plot and table of the MAE by fusion method and input length."""
    means = sweep.runs["mae_ms"].groupby(["method", "length"], sort=False).mean().unstack(sort=False)
    return [
        Plot("The mean over seeds, and their range. Linear interpolation always has two steps.", figure),
        Table("Mean MAE of u and v by input length, m/s", means, 4),
    ]


def _build_error_parts(errors: pd.DataFrame) -> list[str | Table]:
    """Return the report's text and tables of the errors, overall and by point."""
    return [
        "STF-T is the paper's final model, Conv1D on two steps, from the seed that did best in validation. "
        "Winds are in m/s and directions in degrees, unrounded and at any speed. RMSE is the root of MSE.",
        Table("All four points", errors.loc[[ALL_POINTS]].droplevel("point"), 3),
        Table("Each point", errors.drop(ALL_POINTS, level="point"), 3),
    ]


def _plot_roses(sweep: SweepResults, test: StudyDataset) -> Plot:
    """Plot the wind roses of ERA5 and STF-T at each point in the test period."""
    winds = {
        f"{name}\n{point}": uv_ms[:, :, index].reshape(-1, 2)
        for name, uv_ms in {"ERA5": test.hours_uv_ms, STFT: sweep.forecasts[STFT]}.items()
        for index, point in enumerate(test.point_names)
    }
    return Plot("The test period at each point", plot_wind_roses(winds))


def _build_case_parts(
    case: CaseStudy | None, sweep: SweepResults, test: StudyDataset
) -> list[str | Plot | Table]:
    """Return the report's plot and scores for `case`, or a note if there is none."""
    if not case:
        return ["The record has no reports in its test period. Name an airport, and give --observations."]
    caption = f"At {test.point_names[case.point]}, in UTC"
    return [
        Plot(caption, case.plot_forecasts(sweep.forecasts)),
        Table("In these hours", case.score_forecasts(sweep.forecasts)),
    ]
