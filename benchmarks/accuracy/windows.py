"""The reliability of the window's and the outlook's probabilities, at the world benchmark's test airports."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd

from benchmarks.tables import format_table
from windvane.domain.times import parse_time
from windvane.features.bulletins import Bulletins, TafColumn
from windvane.inference.registry import load_shipped_models
from windvane_training.datasets import window_cases
from windvane_training.datasets.site import read_station_list

BIN_EDGES = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1)
MIN_CASE_COUNT = 200
START = parse_time("2026-04-24")
SCORED_LIMIT_COUNT = 3  # the benchmark's own, which come first
# Every airport with a year of TAFs is scored, and one in this many of the others.
STRIDE = 3
WINDOW, WITHIN_1H, WITHIN_2H = "Any report of a window is over", "Inside within 1 h", "Inside within 2 h"


def build_tables(runner, _pool):
    world = runner.data_directory / "world"
    stations = read_station_list(world / "airports.csv", world, "test")
    with_taf = [station for station in stations if station.directory.name == "taf"]
    without_taf = [station for station in stations if station not in with_taf][::STRIDE]
    with ProcessPoolExecutor(runner.job_count) as pool:
        cases = pd.concat(pool.map(collect_cases, with_taf + without_taf))
    yield "windows", build_reliability_table(cases)


def collect_cases(station):
    """Return each case's kind, probability and outcome, and whether the TAF has a thunderstorm in it."""
    site, tafs, reports = station.read_with_bulletins()
    models, bulletins = load_shipped_models(), Bulletins(site.airport.icao, tafs, reports)
    replay = window_cases.replay_site(models, site, START, bulletins, station.runway_heading_deg_true)
    replay = replay._replace(
        p_over=replay.p_over[:SCORED_LIMIT_COUNT], is_over=replay.is_over[:SCORED_LIMIT_COUNT]
    )
    card, find_storms, tables = models.get_risk().card, partial(_find_storms, bulletins), []

    def add_table(kind, p, happened, has_storm):
        tables.append(pd.DataFrame({"kind": kind, "p": p, "happened": happened, "has_storm": has_storm}))

    for length_h in window_cases.WINDOW_LENGTHS_H:
        for cases in window_cases.iter_window_cases(replay, length_h):
            has_storm = find_storms(cases.issued_epoch_h, cases.first_epoch_h, length_h)
            add_table(WINDOW, cases.compute_probabilities(card.window_weights), cases.is_over, has_storm)
    for cases in window_cases.iter_outlook_cases(replay):
        p_inside = cases.compute_probabilities(card.outlook_weights)
        has_storm = find_storms(cases.issued_epoch_h, cases.issued_epoch_h + 1, 2)
        for column, kind in enumerate((WITHIN_1H, WITHIN_2H)):
            add_table(kind, p_inside[:, column], cases.is_inside[:, column], has_storm)
    return pd.concat(tables).astype({"kind": pd.CategoricalDtype([WINDOW, WITHIN_1H, WITHIN_2H])})


def _find_storms(bulletins, issued_epoch_h, first_epoch_h, hour_count):
    has_storm = np.zeros(len(issued_epoch_h), bool)
    for hour in range(hour_count):
        rows, features = bulletins.compute_features(issued_epoch_h * 3600, first_epoch_h + hour)
        has_storm[rows] |= features[:, [TafColumn.STORM, TafColumn.TEMPORARY_STORM]].any(axis=1)
    return has_storm


def build_reliability_table(cases):
    def format_cells(group):
        for _, band in group.groupby(
            pd.cut(group.p.clip(upper=0.9999), BIN_EDGES, right=False), observed=False
        ):
            percentages = f"{100 * band.p.mean():.1f}, {100 * band.happened.mean():.1f}"
            yield f"{percentages} ({len(band):,})" if len(band) >= MIN_CASE_COUNT else f"({len(band)})"

    bands = [f"{100 * low:.0f}-{100 * high:.0f}%" for low, high in pairwise(BIN_EDGES)]
    rows = [
        [kind + ", thunderstorm in the TAF" * has_storm, *format_cells(group)]
        for (kind, has_storm), group in cases.groupby(["kind", "has_storm"], observed=True)
    ]
    return format_table(["Said, happened in % (cases)", *bands], rows)
