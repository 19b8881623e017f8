"""The commands that run once: `forecast`, `briefing`, `hindcast` and `aloft`."""

import json
import logging
import re
from datetime import datetime
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from windvane.cli.common import make_file_option, make_time_option
from windvane.domain.errors import WindvaneError
from windvane.domain.times import DEFAULT_HOURS, FORECAST_HOURS

if TYPE_CHECKING:
    from windvane.briefing.query import ForecastQuery

MAX_MODEL_FILES = 50


def _make_option(metavar: str, help_text: str) -> Any:
    """Return a string option that `ForecastQuery` parses, so that it accepts exactly what the API does."""
    return typer.Option(metavar=metavar, help=help_text)


Gribs = Annotated[
    list[Path] | None, make_file_option("GFS, and IFS too, to use with no network. May be repeated.")
]
ModelFiles = Annotated[
    list[str] | None,
    typer.Option(
        "--model",
        metavar="NAME=FILE",
        help="CSV of a further weather model, 3-hourly or hourly. May be repeated.",
    ),
]
Observations = Annotated[Path | None, make_file_option("The airports' reports.")]
Tafs = Annotated[Path | None, make_file_option("CSV of TAFs: issued,taf.")]
At = Annotated[datetime | None, make_time_option("The clock: by default now, or the files' first step.")]
Knots = Annotated[str | None, _make_option("KT", "A limit of your own, for the mean and a reported gust.")]
Aircraft = Annotated[str | None, _make_option("TYPE", "An aircraft type from the settings.")]
Condition = Annotated[
    str | None, _make_option("NAME", "The runway's condition: dry, or another that the type lists.")
]
Length = Annotated[str | None, _make_option("FT", "Only runways this long count.")]
IssuedBefore = Annotated[
    str | None, _make_option("TIME", "What the service said then. It needs the service's store.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the API's response.")]


def run_forecast(
    context: typer.Context,
    icaos: Annotated[list[str], typer.Argument(metavar="ICAO...")],
    grib: Gribs = None,
    model: ModelFiles = None,
    observations: Observations = None,
    taf: Tafs = None,
    at: At = None,
    eta: Annotated[
        str | None, _make_option("TIME", "Only the hours around it. Like 1430Z or 051430Z.")
    ] = None,
    hours: Annotated[
        str | None, _make_option("COUNT", "How many to give: 24 by default, and up to 48.")
    ] = None,
    aircraft: Aircraft = None,
    condition: Condition = None,
    phase: Annotated[str | None, _make_option("PHASE", "landing or takeoff.")] = None,
    max_crosswind_kt: Knots = None,
    max_tailwind_kt: Knots = None,
    max_wind_kt: Knots = None,
    runway: Annotated[str | None, _make_option("END", "At the first airport. By default, the best.")] = None,
    min_runway_ft: Length = None,
    issued_before: IssuedBefore = None,
    grid: Annotated[bool, typer.Option("--grid", help="GFS and STF-T at the four grid points.")] = False,
    aloft: Annotated[bool, typer.Option("--aloft", help="Wind on the low levels, and shear.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="A list of the API's responses.")] = False,
) -> None:
    """Print the risk and the next hours: from files, else from the service's store, else by download."""
    from windvane.cli.request import StandaloneRequest
    from windvane.cli.terminal import print_aloft, print_forecast, print_grid, print_responses
    from windvane.settings.loading import load_settings

    query = _parse_query(context)
    if grid + aloft + bool(query.model_fields_set) > 1:
        raise WindvaneError("Choose one: --grid, --aloft, or the forecast with its options, such as --eta.")
    if grib and any("." in icao for icao in icaos):
        raise WindvaneError("Put --grib before each GRIB file.")
    request = StandaloneRequest.from_codes(load_settings(), icaos, grib or [], observations, at)
    if model_files := _parse_model_files(model or []):
        if grid or aloft or query.issued_before:
            raise WindvaneError("--model does not apply to --grid, --aloft or --issued-before.")
        request = request.add_model_files(model_files)
    request = request.add_taf_file(taf)
    source = _import_source(request.gribs or model_files)
    if grid:
        print_responses(source.get_grids(request), print_grid, as_json=as_json)
    elif aloft:
        print_responses(source.get_winds_aloft(request), print_aloft, as_json=as_json)
    else:
        print_responses(source.get_forecasts(request, query), print_forecast, as_json=as_json)


def run_briefing(
    context: typer.Context,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="CSV or JSON, with flight, destination and eta.")
    ],
    grib: Gribs = None,
    observations: Observations = None,
    taf: Tafs = None,
    at: At = None,
    aircraft: Aircraft = None,
    condition: Condition = None,
    max_crosswind_kt: Knots = None,
    max_tailwind_kt: Knots = None,
    max_wind_kt: Knots = None,
    min_runway_ft: Length = None,
    issued_before: IssuedBefore = None,
    date: Annotated[
        str | None, typer.Option(metavar="DAY", help="The day of the rows that have none, like 2026-03-04.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print the risk of each flight in a schedule, the highest first."""
    from windvane.briefing.flight_query import FlightsQuery
    from windvane.briefing.schemas import encode_json
    from windvane.cli.request import StandaloneRequest
    from windvane.cli.terminal import print_flights
    from windvane.settings.loading import load_settings

    query = _parse_query(context)
    time, day = query.issued_before or at, FlightsQuery.parse({"date": date}).date
    request = StandaloneRequest.from_schedule_file(load_settings(), file, grib or [], observations, time, day)
    response = _import_source(request.gribs).get_flights(request.add_taf_file(taf), query)
    if as_json:
        typer.echo(encode_json(response))
    else:
        print_flights(response)


def _parse_query(context: typer.Context) -> "ForecastQuery":
    """Configure logging, and return the query that the command's options give."""
    from windvane.briefing.query import ForecastQuery

    logging.basicConfig(format="%(message)s")
    options = {name: text for name, text in context.params.items() if name in ForecastQuery.model_fields}
    query = ForecastQuery.parse({name: text for name, text in options.items() if text is not None})
    if query.issued_before and (context.params["grib"] or context.params["observations"]):
        raise WindvaneError("--issued-before reads the service's store. With files, give --at.")
    return query


def _parse_model_files(options: list[str]) -> dict[str, Path]:
    """Return the files of the `--model NAME=FILE` options, by lower-case name."""
    files: dict[str, Path] = {}
    for option in options:
        name, _, file = option.partition("=")
        if not re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,63}", name := name.strip().lower()) or not file:
            raise WindvaneError(f"--model takes NAME=FILE, such as icon=icon.csv, got {option!r}.")
        if name in files or name == "stft":
            raise WindvaneError(f"--model: the name {name} is already in use.")
        files[name] = Path(file).expanduser()
    if len(files) > MAX_MODEL_FILES:
        raise WindvaneError(f"--model may be given up to {MAX_MODEL_FILES} times, got {len(files)}.")
    return files


def _import_source(files: object) -> Any:
    """Import `from_files` if there are `files`, else `from_store`. Both are slow to import."""
    return import_module(f"windvane.cli.{'from_files' if files else 'from_store'}")


def run_hindcast(
    icao: Annotated[str, typer.Argument(metavar="ICAO")],
    gfs: Annotated[
        Path, make_file_option("CSV: valid_time,u10_ms,v10_ms, and optionally cycle,latitude,longitude.")
    ],
    observations: Annotated[Path, make_file_option("The airport's reports.")],
    start: Annotated[datetime, make_time_option("The first issue. Earlier data is its history.")],
    out: Annotated[Path, make_file_option("The CSV to write.")],
    ifs: Annotated[
        Path | None, make_file_option("CSV of ECMWF's IFS, with the same columns as --gfs.")
    ] = None,
    model: ModelFiles = None,
    taf: Tafs = None,
    hours: Annotated[
        int, typer.Option(min=1, max=FORECAST_HOURS, help="How many hours each forecast has.")
    ] = DEFAULT_HOURS,
    cores: Annotated[
        int | None, typer.Option(min=1, help="The most cores to use. With 1, it needs the least memory.")
    ] = None,
) -> None:
    """Issue a forecast for every past hour, each from what was known by then."""
    from windvane.cli.hindcast_csv import write_hindcast
    from windvane.settings.loading import load_settings

    logging.basicConfig(format="%(message)s")
    settings = load_settings()
    files = _parse_model_files([f"ifs={ifs}"] * bool(ifs) + (model or []))
    if "gfs" in files:
        raise WindvaneError("--model: the name gfs is already in use, by --gfs.")
    count = write_hindcast(
        settings, icao, gfs, observations, start, out, model_files=files, taf=taf, hours=hours, cores=cores
    )
    typer.echo(f"{count:,} forecasts are in {out}.")


def run_aloft(
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="ERA5 on pressure levels, or CSV: time,level_hpa,u_ms,v_ms."),
    ],
    airport: Annotated[
        str | None, typer.Option(metavar="ICAO", help="Where the profile is from, or which point of a box.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Forecast the next hour's wind on each level of a profile, from its last five hours."""
    from windvane.cli.profile_forecast import forecast_profile
    from windvane.settings.loading import load_settings

    logging.basicConfig(format="%(message)s")
    response = forecast_profile(load_settings(), file, airport)
    if as_json:
        typer.echo(json.dumps(response, indent=2))
    else:
        from windvane.cli.terminal import print_profile

        print_profile(response)
