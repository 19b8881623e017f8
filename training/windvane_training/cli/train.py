"""`windvane-train airport`, `rollback` and `bundled`."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from windvane.cli.common import make_file_option, make_time_option
from windvane.domain.errors import WindvaneError
from windvane.domain.times import utc_now
from windvane.inference import registry
from windvane.settings.loading import load_settings

if TYPE_CHECKING:
    from windvane_training.datasets.site import Site


Era5Files = Annotated[list[Path] | None, make_file_option("ERA5's 10 m wind; may be repeated.")]
Observations = Annotated[Path | None, make_file_option("The airport's reports.")]
Until = Annotated[datetime | None, make_time_option("Use nothing from this time on.")]


def load_sites(
    icaos: Sequence[str],
    gfs: Path | None,
    observations: Path | None,
    era5: Sequence[Path] | None,
    since: datetime | None,
    until: datetime | None,
) -> Iterator["Site"]:
    """Yield each airport's history. Unless a file is given, download the missing data first."""
    from windvane_training.datasets.collect.run import DEFAULT_PERIOD, collect_history
    from windvane_training.datasets.site import load_site

    settings = load_settings()
    airports = list(dict.fromkeys(map(settings.find_airport, icaos)))
    if since and since >= (until or utc_now()):
        raise WindvaneError("--since must be in the past, and before --until.")
    if not (gfs or observations or era5):
        end = until or utc_now()
        collect_history(settings, airports, since or end - DEFAULT_PERIOD, end, echo=typer.echo)
    for airport in airports:
        site = load_site(settings, airport, gfs=gfs, observations=observations, era5=era5 or ())
        yield site.select_period(since, until)


class BundleKind(StrEnum):
    STFT = "stft"
    STATION = "station"
    RISK = "risk"
    ALOFT = "aloft"


def rebuild_shipped(
    data: Annotated[Path, typer.Option(metavar="DIR", help="Holds era5/, wide/, world/ and airports-2013/.")],
    stations: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="Train the station model on this list of stations; may be repeated."
        ),
    ] = None,
    leave_out: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ICAO", help="Rebuild only the station model, without this airport; may be repeated."
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DATA_DIR", help="Install in this data folder, and leave the shipped ones be."),
    ] = None,
    only: Annotated[list[BundleKind] | None, typer.Option(help="Keep the other bundles as shipped.")] = None,
) -> None:
    """Rebuild the shipped bundles."""
    if leave_out and not out:
        raise WindvaneError("--leave-out needs --out, so that a test does not replace the shipped bundles.")
    from windvane_training.export.shipped import list_training_stations, rebuild_bundles

    kinds = only or ([BundleKind.STATION] if leave_out else list(BundleKind))
    has_station = BundleKind.STATION in kinds or BundleKind.RISK in kinds
    station_list = list_training_stations(data, stations or [], leave_out or []) if has_station else []
    for bundle in rebuild_bundles(data, [kind.value for kind in kinds], station_list, out):
        typer.echo(f"{bundle.card.name}: {bundle.card.trained_on}")
        for metric, scores in bundle.card.scores.items():
            typer.echo(f"  {metric}: " + ", ".join(f"{name} {score:g}" for name, score in scores.items()))


def train_airports(
    icaos: Annotated[list[str], typer.Argument(metavar="ICAO...", help="Several share one download.")],
    gfs: Annotated[Path | None, make_file_option("CSV, as for `windvane hindcast`.")] = None,
    observations: Observations = None,
    era5: Era5Files = None,
    since: Annotated[
        datetime | None, make_time_option("Use nothing earlier. It collects two years if not given.")
    ] = None,
    until: Until = None,
) -> None:
    """Collect, train, compare and, if better, install. Given any file, it downloads nothing."""
    for site in load_sites(icaos, gfs, observations, era5, since, until):
        _train_site(site, load_settings().data_dir)


def rollback_models(
    icao: Annotated[str, typer.Argument(metavar="ICAO", help="Or `all`, or `aloft`, for those bundles.")],
) -> None:
    """Go back to the bundles before."""
    is_shared = icao.lower() in (registry.GLOBAL_SCOPE, registry.ALOFT_SCOPE)
    scope = icao.lower() if is_shared else icao.strip().upper()
    directory = registry.rollback_bundles(load_settings().data_dir, scope)
    typer.echo(f"The newest bundles of {scope} are set aside in {directory}.")


def _train_site(site: "Site", data_dir: Path) -> None:
    """Train bundles for `site`, write the comparison report, and install them if they are better."""
    from windvane_training.evaluation.site_report import format_verdict, write_site_report
    from windvane_training.export.site import train_candidate

    icao, models = site.airport.icao, registry.ModelRegistry(data_dir)
    report = data_dir / "reports" / f"{icao}-{utc_now():%Y%m%dT%H%M%SZ}.html"
    with TemporaryDirectory() as scratch:
        in_use, generic = models.get_models(icao), models.get_models(registry.GLOBAL_SCOPE)
        new, comparison = train_candidate(site, in_use, generic, Path(scratch))
        write_site_report(report, site.airport, new, in_use, comparison)
        typer.echo(f"{icao}: {format_verdict(comparison)}")
        if comparison.should_promote:
            directory = registry.install_bundles(data_dir, icao, [new.stft, new.station])
            typer.echo(f"Installed in {directory}. A running service picks them up by itself.")
    typer.echo(f"The report is {report}.")
