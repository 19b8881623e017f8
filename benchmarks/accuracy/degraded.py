"""The shipped model at the four airports of 2026, with some of its inputs removed."""

from functools import partial

import pandas as pd

from benchmarks.accuracy.airports import AIRPORTS, TEST_START, get_data_path
from benchmarks.tables import format_table
from windvane.domain.airport_directory import find_airport
from windvane.domain.times import STEP_HOURS, from_epoch_h, parse_time, to_epoch_h
from windvane.domain.wind import to_knots
from windvane.forecast.pipeline import HISTORY_SPAN, ForecastInputs, issue_forecasts
from windvane.inference.registry import load_shipped_models
from windvane_training.datasets.augmentation import select_daytime_reports
from windvane_training.datasets.site import Station
from windvane_training.evaluation.scoring import verify_forecasts

# Coprime to 24, so that every hour of the day is sampled.
ISSUE_EVERY_H = 5
MEASURES = ["speed_error_ms", "within_20deg_pct"]


def _simulate_outages(site, hour):
    window = site.select_period(from_epoch_h(hour) - HISTORY_SPAN, from_epoch_h(hour + 33))
    gfs, reports = window.gfs, window.reports[window.reports.epoch_s <= hour * 3600]
    return {
        "Nothing missing": (gfs, reports),
        "No reports ever": (gfs, reports[:0]),
        "One day of history": (
            gfs[gfs.valid_epoch_h >= hour - 24],
            reports[reports.epoch_s > (hour - 24) * 3600],
        ),
        "Feed stopped 6 h ago": (gfs, reports[reports.epoch_s <= (hour - 6) * 3600]),
        "Reports only by day": (gfs, select_daytime_reports(reports, site.airport.longitude)),
        "The GFS step 1-3 h ahead is missing": (
            gfs[gfs.valid_epoch_h // STEP_HOURS != hour // STEP_HOURS + 1],
            reports,
        ),
    }


def build_cases(runner, icao):
    site, issued = Station(find_airport(icao), get_data_path(runner, icao, "gfs").parent).read_site(), {}
    for hour in range(
        to_epoch_h(parse_time(TEST_START[2026])),
        min(site.gfs.valid_epoch_h[-1], site.reports.epoch_s[-1] // 3600) - 33,
        ISSUE_EVERY_H,
    ):
        outages = _simulate_outages(site, hour)
        inputs = [ForecastInputs(site.airport, *outage_inputs) for outage_inputs in outages.values()]
        if all(forecasts := issue_forecasts(load_shipped_models(), inputs, from_epoch_h(hour))):
            for name, forecast in zip(outages, forecasts, strict=True):
                issued.setdefault(name, []).append(forecast)
    cases = {name: verify_forecasts(forecasts, site.reports) for name, forecasts in issued.items()}
    return pd.concat(outage_cases.assign(icao=icao, outage=name) for name, outage_cases in cases.items())


def build_tables(runner, pool):
    cases = pd.concat(pool.map(partial(build_cases, runner), AIRPORTS[2026]), ignore_index=True)
    cases, rows = cases[cases.horizon_h <= 24], []
    for name, outage_cases in cases.groupby("outage", sort=False):
        short_range, by_airport = (
            outage_cases[outage_cases.horizon_h <= 3],
            outage_cases.groupby("icao")[MEASURES].mean(),
        )
        winds = [short_range.groupby("icao")[MEASURES].mean().mean(), by_airport.mean()]
        row = [name, *(f"{speed:.2f}, {share:.1f}%" for speed, share in winds)]
        rows.append([*row, *_format_uncertainty(short_range)])
    header = ["p10-p90 width, kt", "Cover", "Mean 20° chance"]
    yield "degraded", format_table(["", "1-3 h", "1-24 h", *header], rows)


def _format_uncertainty(cases):
    coverage = (
        cases.true_speed_ms.between(cases.speed_p10_ms, cases.speed_p90_ms).groupby(cases.icao).mean().mean()
    )
    width_kt = to_knots((cases.speed_p90_ms - cases.speed_p10_ms).groupby(cases.icao).mean().mean())
    p_hit = cases.p_hit.where(cases.within_20deg_pct.notna()).groupby(cases.icao).mean().mean()
    return f"{width_kt:.1f}", f"{coverage:.0%}", f"{p_hit:.1%}"
