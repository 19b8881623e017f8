"""The CPU time of each command from start to exit, with that of its child processes."""

import resource
import shutil
import subprocess
from functools import partial

import pandas as pd

from benchmarks.performance.comparison import format_ratios, measure_interleaved
from windvane.demo.server import SimulatedSources
from windvane.domain.airport_directory import find_airport
from windvane.domain.times import utc_now

# A command is repeated for this long, so a short one has more samples.
MIN_DURATION_S = 10
YEAR = pd.Timedelta(days=365)
HINDCAST_START = pd.Timestamp("2012-01-01T00:00Z")
LIMITS = """limits = [
  { name = "wind_25", sectors = [{ from_deg = 0, to_deg = 360, mean_kt = 25, gust_kt = 25 }] },
  { name = "wind_35", sectors = [{ from_deg = 0, to_deg = 360, mean_kt = 35, gust_kt = 35 }] },
  { name = "cross_15", runway = "%s", crosswind_kt = 15 },
]
"""
LIMIT_SETTINGS = f"""
[airport.LEBL]
runways = {{ "06L" = 65.0, "24R" = 245.0 }}
{LIMITS % "06L"}
[airport.KCLT]
runways = {{ "18C" = 176.0 }}
{LIMITS % "18C"}
"""


def build_table(versions, data_directory, round_count):
    work_directory, results = versions[0].work_directory, {}
    (config_path := work_directory / "limits.toml").write_text(LIMIT_SETTINGS)
    with SimulatedSources([find_airport("LPMA"), find_airport("LPPS")], utc_now) as sources:
        settings = sources.settings | sources.mirror_settings | {"config": config_path}
        for note, arguments in list_commands(data_directory, work_directory).items():
            measure = partial(measure_command_s, arguments=arguments, settings=settings)
            results[f"`{arguments[0]}`{note and ': '}{note}"] = measure_minima(measure, versions, round_count)
        measure = partial(measure_risk_hindcast_s, data_directory=data_directory, settings=settings)
        results["`hindcast`: nine months, now with TAFs and risk"] = measure_minima(
            measure, versions, round_count
        )
    return format_ratios("Command", "CPU s", {"Ratio": results}, "Ratio")


def measure_minima(measure, versions, round_count):
    return tuple(map(min, measure_interleaved(measure, versions, round_count, MIN_DURATION_S)))


def measure_risk_hindcast_s(version, data_directory, settings):
    """Time a hindcast with TAFs and the risk columns, or in the release one that has neither."""
    stem = data_directory / "world/taf/KCLT"
    arguments = ["hindcast", "KCLT", "--start=2026-04-01", "--out=out.csv"]
    arguments += [f"--gfs={stem}.gfs.csv.gz", f"--observations={stem}.metar.csv.gz"]
    if version.name == "current":
        arguments.append(f"--taf={stem}.taf.csv.gz")
    return measure_command_s(version, arguments, settings)


def list_commands(data_directory, work_directory):
    """Return the arguments of each command, by a description of its inputs."""
    grib = data_directory / "gfs/regional/gfs.20260304.t06z.0p25.f000-240.uv10.madeira-iberia.grib2"
    reports = data_directory / "reports/europe.2026-03-03_06.csv"
    icaos = sorted(set(pd.read_csv(reports).station))
    year_gfs, year_reports = (
        extract_year(data_directory / f"airports-2013/LEBL.{kind}.csv", work_directory)
        for kind in ("gfs", "metar")
    )
    return {
        "a year, with three limits": [
            *("hindcast", "LEBL", "--start", HINDCAST_START.isoformat(), "--out", "out.csv"),
            *("--gfs", year_gfs, "--observations", year_reports),
        ],
        "": ["--help"],
        "simulated sources": ["check"],
        "an empty database and simulated sources": ["forecast", "LPMA"],
        "a regional cycle": ["forecast", "LPMA", "--grib", grib],
        f"a regional cycle, {len(icaos)} airports with reports": [
            *("forecast", *icaos, "--grib", grib, "--observations", reports)
        ],
        "nine years of ERA5": ["aloft", data_directory / "era5/levels/portugal.2002-2010.nc"],
    }


def extract_year(path, output_directory):
    """Copy the year from `HINDCAST_START` and the month before it from a CSV, and return the new path."""
    rows = pd.read_csv(path, index_col=0, parse_dates=True)
    rows[HINDCAST_START - YEAR / 12 : HINDCAST_START + YEAR].to_csv(output_directory / path.name)
    return output_directory / path.name


def measure_command_s(version, arguments, settings):
    shutil.rmtree(directory := version.work_directory / "commands", ignore_errors=True)
    start_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    if version.start_command(arguments, settings | {"data_dir": directory}, stdout=subprocess.DEVNULL).wait():
        raise SystemExit(f"`windvane {arguments[0]}` of version {version.name!r} failed.")
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_s
