"""The five airports of 2026, with several weather models, and the five of 2013 with their own bundles."""

from functools import partial
from statistics import mean

import numpy as np
import pandas as pd

from benchmarks.tables import format_table
from windvane.aviation.wind_coding import has_direction, is_hit
from windvane.domain.wind import MS_PER_KT

AIRPORTS = {2013: ("EGLL", "LFPG", "LEBL", "LIMC", "LEVT"), 2026: ("EHAM", "EPWA", "LEMD", "EDDM")}
TEST_START = {2013: "2013-01-01", 2026: "2026-08-04"}
# Egilsstaðir has its own period, a sixth model and two peers, which forecast 6 h ahead.
ICELAND, ICELAND_START, ICELAND_HORIZON_H = "BIEG", "2026-09-12", 6
ICELAND_PEERS = {"A local blend of nine models": "peer-local", "met.no": "peer-metno"}
MODEL_SETS = {
    "**Windvane, with all the models**": ("ifs", "icon", "ukmo", "arpege", "harmonie"),
    "Windvane, with GFS and IFS": ("ifs",),
    "Windvane, with GFS alone": (),
}
BANDS = ("1-3 h", "4-6 h", "7-24 h")
HEADER = ["Speed MAE in m/s, within 20°", *BANDS]


def get_data_path(runner, icao, kind):
    return runner.data_directory / f"airports-{_get_year(icao)}" / f"{icao}.{kind}.csv"


def score_forecasts(runner, icao, forecasts):
    files = forecasts, get_data_path(runner, icao, "metar"), get_data_path(runner, icao, "gfs")
    return runner.run_scorer("score_airport.py", *files)["bands"]


def write_hindcast(runner, icao, data_dir="shipped", models=()):
    """Run `hindcast` with those of the further `models` that the airport has, and return its output."""
    output_path = runner.work_directory / ".".join([icao, data_dir, *models, "csv"])
    paths = {name: get_data_path(runner, icao, name) for name in models}
    options = [f"--model={name}={path}" for name, path in paths.items() if path.exists()]
    if icao == ICELAND:
        options += ["--start", ICELAND_START, "--hours", str(ICELAND_HORIZON_H), "--cores", "1"]
    else:
        options += ["--start", TEST_START[_get_year(icao)]]
    options += [*_build_file_options(runner, icao), "--out", output_path]
    runner.run_command("windvane", "hindcast", icao, *options, data_dir=data_dir)
    return output_path


def score_hindcast(runner, icao, data_dir="shipped", models=()):
    return score_forecasts(runner, icao, write_hindcast(runner, icao, data_dir, models))


def score_before_and_after_training(runner, icao):
    if not (runner.work_directory / icao).exists():
        options = *_build_file_options(runner, icao), "--until", TEST_START[2013]
        runner.run_command("windvane-train", "airport", icao, *options, data_dir=icao)
    shipped, is_installed = score_hindcast(runner, icao), (runner.work_directory / icao / "models").exists()
    return shipped, score_hindcast(runner, icao, icao) if is_installed else None


def build_weather_model_tables(runner, pool):
    icaos, rows = AIRPORTS[2026], []
    for title, models in MODEL_SETS.items():
        scores = list(pool.map(partial(score_hindcast, runner, models=models), icaos))
        rows.append(_build_row(title, scores))
    tafs = [score_forecasts(runner, icao, get_data_path(runner, icao, "taf-hourly")) for icao in icaos]
    rows += [
        _build_row("Raw GFS", scores, "gfs"),
        _build_row("Persistence", scores, "persistence"),
        [*_build_row("Official TAF", tafs, bands=BANDS[:2]), ""],
    ]
    yield "weather models", format_table(HEADER, rows)
    paths = pool.map(partial(write_hindcast, runner, ICELAND, "shipped"), MODEL_SETS.values())
    yield "iceland", build_iceland_table(runner, dict(zip(MODEL_SETS, paths, strict=True)))


def build_iceland_table(runner, paths):
    """Score the forecasts in `paths`, the peers and raw GFS, on the hours that all of them have."""
    tables, peers = {}, {title: get_data_path(runner, ICELAND, kind) for title, kind in ICELAND_PEERS.items()}
    for title, path in (paths | peers).items():
        table = pd.read_csv(path, parse_dates=["issue_time", "valid_time"], index_col="valid_time")
        tables[title] = table[table.index - table.issue_time == pd.Timedelta(hours=ICELAND_HORIZON_H)]
    gfs = tables[next(iter(paths))].filter(like="gfs_")
    tables["Raw GFS"] = gfs.rename(columns=lambda name: name.removeprefix("gfs_"))
    truth = pd.read_csv(get_data_path(runner, ICELAND, "metar"), parse_dates=["time"], index_col="time")
    for table in tables.values():
        truth = truth[truth.index.isin(table.dropna(subset="speed_kt").index) & truth.speed_kt.notna()]
    true_deg, rows = truth.direction_deg.to_numpy(float), []
    is_directed = has_direction(truth.speed_kt.to_numpy() * MS_PER_KT, true_deg)
    for title, table in tables.items():
        forecast = table.loc[truth.index]
        error_ms = np.abs(forecast.speed_kt - truth.speed_kt).mean() * MS_PER_KT
        hits = is_hit(forecast.direction_deg_true.to_numpy(float), true_deg)[is_directed]
        rows.append([title, f"{error_ms:.3f}, {hits.mean():.1%}"])
    return format_table([HEADER[0], f"{ICELAND_HORIZON_H} h, in {len(truth):,} hours"], rows)


def build_site_tables(runner, pool):
    icaos, rows = AIRPORTS[2013], []
    for icao, (shipped, tuned) in zip(
        icaos, pool.map(partial(score_before_and_after_training, runner), icaos), strict=True
    ):
        rows.append(_build_row(f"{icao}, shipped", [shipped]))
        rows.append(
            _build_row(f"{icao}, its own", [tuned])
            if tuned
            else [f"{icao}, its own", "not installed", "", ""]
        )
    yield "site", format_table(HEADER, rows)


def _get_year(icao):
    return 2013 if icao in AIRPORTS[2013] else 2026


def _build_file_options(runner, icao):
    return "--gfs", get_data_path(runner, icao, "gfs"), "--observations", get_data_path(runner, icao, "metar")


def _build_row(title, scores, forecaster="forecast", bands=BANDS):
    def compute_mean(band, measure):
        return mean(airport_scores[band][forecaster][measure] for airport_scores in scores)

    return [
        title,
        *(
            f"{compute_mean(band, 'speed_mae_ms'):.3f}, {compute_mean(band, 'within_20deg_pct'):.1f}%"
            for band in bands
        ),
    ]
