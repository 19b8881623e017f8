"""Scores the blend on training airports, where further weather models have to be imitated.

The imitations are made from the reports, so they show how the blend behaves, and say nothing of real skill.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.tables import format_table
from windvane.aviation.wind_coding import has_direction, is_hit
from windvane.domain.airport_directory import find_airport
from windvane.domain.records import MEDIAN, P10, P90, SPEED_LEVELS, ReportSeries, concatenate_records
from windvane.domain.times import DAY, parse_time, to_epoch_h
from windvane.domain.weather_models import GFS
from windvane.domain.wind import compute_vector
from windvane.forecast.matching import find_nearest_reports
from windvane.inference.registry import load_shipped_models
from windvane.readers.model_table import read_model_table
from windvane.readers.reports import read_reports
from windvane.verification.hindcast import iter_hindcast_batches

ICAOS, STARTS = ("EGLL", "LEBL", "LEVT", "LFPG", "LIMC"), ("2012-02-01", "2012-07-01", "2012-11-01")
HISTORY, TESTED, HORIZON_H = 14 * DAY, 16 * DAY, 6
SHARED_ERROR_FRACTION = 0.6  # of GFS's error, which every imitation has too
COPY, NOISE = "copy", "noise"
# For each further model, the size of its own error as a fraction of GFS's.
ENSEMBLES = {
    "None": (),
    "One as good": (0.8,),
    "One better": (0.4,),
    "One worse": (1.4,),
    "Five of mixed skill": (0.4, 0.6, 0.8, 1.0, 1.4),
    "One as good, and a copy of it": (0.8, COPY),
    "Noise": (NOISE,),
    "One as good, and noise": (0.8, NOISE),
}
HEADER = ["Further models", "Speed MAE, m/s", "Pinball loss of p10 and p90", "Within 20°", "Brier score"]


def read_periods(data_directory):
    """Yield the airport, GFS, the reports and the start of each scored period."""
    for icao in ICAOS:
        airport, prefix = find_airport(icao), data_directory / "airports-2013" / icao
        gfs = read_model_table(prefix.with_suffix(".gfs.csv"), airport)
        rows = read_reports(prefix.with_suffix(".metar.csv"), [icao], parse_time(STARTS[0]))[icao]
        reports = ReportSeries.from_reports(rows)
        for start in map(parse_time, STARTS):
            span_h = np.array([to_epoch_h(start - HISTORY), to_epoch_h(start + TESTED)])
            steps = gfs[slice(*gfs.valid_epoch_h.searchsorted(span_h))]
            yield airport, steps, reports[slice(*reports.epoch_s.searchsorted(span_h * 3600))], start


def compute_slow_error(gfs, reports):
    """Return GFS's complex error at each step, without its steady and diurnal bias."""
    truth = [find_nearest_reports(reports, gfs.valid_epoch_h + hour) for hour in (-1, 0, 1)]
    winds = [
        compute_vector(item.speed_ms, np.nan_to_num(item.direction_deg_true)) @ [1, 1j] for item in truth
    ]
    reported = pd.DataFrame(winds).T.mean(axis=1).to_numpy()
    is_reported = np.isfinite(reported)
    hours = (gfs.valid_epoch_h % 24 == hour for hour in range(0, 24, 3))
    terms = np.column_stack([gfs.uv_ms[:, 0] @ [1, 1j], *hours])
    fit = np.linalg.lstsq(terms[is_reported], reported[is_reported])[0]
    return np.convolve(np.nan_to_num(terms @ fit - reported) / fit[0], [0.25, 0.5, 0.25], "same")


def imitate_models(gfs, reports, ensemble):
    """Return GFS with part of its error replaced by that of other days, and with a bias, for each member."""
    error, wind, winds = compute_slow_error(gfs, reports), gfs.uv_ms[:, 0] @ [1, 1j], []
    for index, member in enumerate(ensemble):
        if member == COPY:
            winds.append(winds[-1])
        elif member == NOISE:
            noise = np.random.default_rng(index).normal(size=(len(wind), 2)) @ [1, 1j]
            winds.append(noise * np.abs(wind).mean())
        else:
            change = member * np.roll(error, 56 + 32 * index) - (1 - SHARED_ERROR_FRACTION) * error
            winds.append((wind + change) * (0.8 + 0.1 * index) * np.exp(0.15j * (-1) ** index))
    return {
        replace(GFS, name=f"model{index}"): replace(
            gfs, uv_ms=np.transpose([wind.real, wind.imag])[:, None].repeat(4, axis=1).astype("f4")
        )
        for index, wind in enumerate(winds)
    }


def score_ensemble(periods, ensemble):
    """Return the formatted scores of all `periods`, pooled."""
    distributions, truths = [], []
    for airport, gfs, reports, start in periods:
        options = {"further_models": imitate_models(gfs, reports, ensemble), "hours": HORIZON_H}
        for batch in iter_hindcast_batches(load_shipped_models(), airport, gfs, reports, start, **options):
            rows = batch.hours.horizon_h > 3
            distributions.append(batch.hours.distribution[rows])
            truths.append(find_nearest_reports(reports, batch.hours.valid_epoch_h[rows]))
    distribution, truth = concatenate_records(distributions), concatenate_records(truths)
    levels = SPEED_LEVELS[[P10, MEDIAN, P90]]
    miss_ms = truth.speed_ms[:, None] - distribution.speed_ms[:, [P10, MEDIAN, P90]]
    pinball_ms = np.nanmean(np.maximum(levels * miss_ms, (levels - 1) * miss_ms), axis=0)
    directed = has_direction(truth.speed_ms, truth.direction_deg_true)
    hit = is_hit(distribution.direction_deg_true, truth.direction_deg_true)[directed]
    brier = np.mean((hit - distribution.p_direction_within_20deg[directed]) ** 2)
    return f"{2 * pinball_ms[1]:.4f}", f"{pinball_ms[::2].mean():.4f}", f"{hit.mean():.2%}", f"{brier:.4f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    periods = list(read_periods(parser.parse_args().data))
    print(format_table(HEADER, [(name, *score_ensemble(periods, ENSEMBLES[name])) for name in ENSEMBLES]))


if __name__ == "__main__":
    main()
