"""The shipped bundles on the two real four-point cycles, which have no GFS history before them."""

from itertools import islice

import pandas as pd

from benchmarks.tables import format_table
from windvane.domain.airport_directory import find_airport
from windvane.domain.records import ReportSeries
from windvane.domain.times import from_epoch_h
from windvane.inference.registry import load_shipped_models
from windvane.readers.grib import read_model_winds
from windvane.readers.reports import read_reports
from windvane.verification.hindcast import run_hindcast
from windvane_training.evaluation.scoring import WINDVANE, build_baselines, verify_forecasts

# From the cycle's arrival for as long as 24 hours ahead stay within f042.
ISSUE_COUNT = 15


def iter_cases(grib, observations, icaos):
    airports = list(map(find_airport, icaos))
    grids, reports = read_model_winds([grib], airports)["gfs"], read_reports(observations, icaos)
    for airport in airports:
        steps, series = grids[airport.icao], ReportSeries.from_reports(reports[airport.icao])
        forecasts = run_hindcast(
            load_shipped_models(), airport, steps, series, from_epoch_h(steps.cycle_epoch_h[0])
        )
        yield verify_forecasts(islice(forecasts, ISSUE_COUNT), series).assign(icao=airport.icao)


def build_tables(runner, _pool):
    data, rows = runner.data_directory, []
    march, april = sorted((data / "gfs" / "regional").glob("*.madeira-iberia.grib2"))
    europe = data / "reports" / "europe.2026-03-03_06.csv"
    icaos = sorted(set(pd.read_csv(europe).station))
    for title, *files in (
        ("LPMA, 2026-03-04 06Z", march, data / "reports" / "LPMA.metar.csv", ["LPMA"]),
        ("LPMA, 2026-04-22 00Z", april, data / "reports" / "LPMA.metar.csv", ["LPMA"]),
        (f"{len(icaos)} airports, 2026-03-04 06Z", march, europe, icaos),
    ):
        cases = pd.concat(iter_cases(*files)).dropna(subset="persistence_speed_ms")
        for first, last in ((1, 6), (7, 24)):
            band = cases[cases.horizon_h.between(first, last)]
            scores = [
                f"{scored.speed_error_ms.mean():.2f}, {scored.within_20deg_pct.mean():.0f}%"
                for scored in (band, *build_baselines(band).values())
            ]
            rows.append([title, f"{first}-{last} h", len(band.groupby(["icao", "valid_epoch_h"])), *scores])
    yield "four points", format_table(["", "Horizon", "Reports", WINDVANE, "Raw GFS", "Persistence"], rows)
