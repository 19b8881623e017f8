"""`windvane-train study aloft` and `windvane-train study stft`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from windvane.cli.common import make_file_option, make_time_option
from windvane.domain.errors import WindvaneError
from windvane.settings.loading import load_settings
from windvane_training.cli.train import Era5Files, Observations, Until, load_sites

Out = Annotated[Path, typer.Option(metavar="DIR", help="For report.html and scores.json.")]
Since = Annotated[datetime | None, make_time_option("Use nothing earlier.")]
ValidationFrom = Annotated[datetime | None, make_time_option("By default, the last 15% before the test.")]
TestFrom = Annotated[datetime | None, make_time_option("By default, the last 15%.")]
Epochs = Annotated[int, typer.Option(min=1, max=10_000, help="The most for any network.")]

PAPER_MARGIN_DEG = 5.0


def run_aloft_study(
    out: Out,
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILE]...", help="ERA5 on pressure levels.")
    ] = None,
    around: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="LAT LON", help="Collect a box from the CDS, from --since to --until."),
    ] = None,
    margin: Annotated[float, typer.Option(min=0, max=10, help="Degrees on each side.")] = PAPER_MARGIN_DEG,
    level: Annotated[list[float] | None, typer.Option(metavar="HPA", help="By default, 1000 to 875.")] = None,
    points: Annotated[int | None, typer.Option(min=1, help="Use only so many of the box's points.")] = None,
    since: Since = None,
    until: Until = None,
    validation_from: ValidationFrom = None,
    test_from: TestFrom = None,
    epochs: Epochs = 500,
    units: Annotated[
        int, typer.Option(min=8, max=1024, help="The width of the networks' first layer.")
    ] = 128,
    install: Annotated[bool, typer.Option("--install", help="Use its Bi-LSTM for `windvane aloft`.")] = False,
) -> None:
    """Compare the Bi-LSTM paper's nine models and persistence, and rank its variables."""
    from windvane.readers.era5 import read_era5
    from windvane_training.datasets import profiles

    if bool(files) == bool(around):
        raise WindvaneError("Give either ERA5 files or --around LAT LON.")
    out.mkdir(parents=True, exist_ok=True)
    paths = _collect_box(around, margin, since, until) if around else files
    cases = profiles.build_profile_cases(read_era5(paths or ()), level or profiles.PAPER_LEVELS_HPA, points)
    cases = profiles.select_period(cases, since, until)

    from windvane_training.studies.profile.experiments import install_bi_lstm, run_experiments
    from windvane_training.studies.profile.report import describe_variables, summarize_results, write_results

    results = run_experiments(cases, epochs, validation_from, test_from, units)
    report = write_results(results, profiles.describe_cases(cases), out)
    typer.echo(f"{describe_variables(results)}\n{summarize_results(results)}\nThe report is {report}.")
    if install:
        source = profiles.describe_cases(results.experiment.training)
        directory = install_bi_lstm(results.bi_lstm, results.experiment, source, load_settings().data_dir)
        typer.echo(f"Installed in {directory}. `windvane-train rollback aloft` undoes it.")


def _collect_box(
    around: tuple[float, float], margin_deg: float, since: datetime | None, until: datetime | None
) -> list[Path]:
    """Download ERA5 on pressure levels within `margin_deg` of `around`, and return the files."""
    from windvane.domain.wind import compute_angle_diff
    from windvane_training.datasets.collect.holdings import Box
    from windvane_training.datasets.collect.run import collect_levels

    if not (since and until and since < until):
        raise WindvaneError("--around needs --since, and a later --until.")
    if not (abs(around[0]) <= 90 and abs(around[1]) <= 360):
        raise WindvaneError(f"--around takes a latitude from -90 to 90 and a longitude; got {around}.")
    centre = around[0], float(compute_angle_diff(0, around[1]))
    box = Box(*centre, *centre).expand(margin_deg)
    if not (paths := collect_levels(load_settings(), box, since, until, echo=typer.echo)):
        raise WindvaneError("ERA5 has none of those days yet: it runs about a week behind.")
    return paths


def run_stft_study(
    out: Out,
    icao: Annotated[
        str | None, typer.Argument(metavar="[ICAO]", help="Without one, --era5 is a 2x2 box.")
    ] = None,
    gfs: Annotated[
        Path | None, make_file_option("CSV, as for `windvane hindcast`. Without GFS, ERA5 is thinned.")
    ] = None,
    era5: Era5Files = None,
    observations: Observations = None,
    since: Since = None,
    until: Until = None,
    validation_from: ValidationFrom = None,
    test_from: TestFrom = None,
    case_from: Annotated[datetime | None, make_time_option("The start of the 10-day case.")] = None,
    reports_case_from: Annotated[datetime | None, make_time_option("The start of the 12-hour case.")] = None,
    longest: Annotated[int, typer.Option(min=2, max=40, help="Try input lengths from 1 to this.")] = 10,
    seeds: Annotated[int, typer.Option(min=1, max=100, help="How often each network is fitted.")] = 3,
    epochs: Epochs = 100,
) -> None:
    """Compare STF-T's kinds of fusion and input lengths. Given any file, it downloads nothing."""
    from windvane_training.studies.periods import split_by_time
    from windvane_training.studies.stft.dataset import build_site_dataset, read_box_dataset

    out.mkdir(parents=True, exist_ok=True)
    if icao:
        (site,) = load_sites([icao], gfs, observations, era5, since, until)
        dataset = build_site_dataset(site, longest)
    elif era5 and not (gfs or observations):
        dataset = read_box_dataset(era5, longest).select_period(since, until)
    else:
        raise WindvaneError("Name an airport, or give only --era5 files.")
    periods = split_by_time(dataset.epoch_h, validation_from, test_from)

    from windvane_training.studies.stft.report import run_study

    typer.echo(run_study(dataset, periods, out, longest, seeds, epochs, (case_from, reports_case_from)))
