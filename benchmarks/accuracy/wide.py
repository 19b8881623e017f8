"""The wide benchmark: 36 test airports that the shipped model has never seen."""

import pandas as pd

from benchmarks.tables import format_table

GROUP_TITLES = {"network": "34 airports", "madeira": "Madeira", "new-york": "New York", "vienna": "Vienna"}
BANDS = ("1-3 h", "4-6 h", "7-24 h", "25-48 h")
EVENTS = {"wind_25": "Over 25 kt", "cross_15": "Over 15 kt across", "wind_35": "Over 35 kt"}
MIN_EXCEEDANCE_HOURS = 20


def run_hindcasts(runner, pool, benchmark, hour_count):
    """Run `windvane hindcast` at each test airport of `benchmark`, with its TAFs in the group `taf`."""
    data, out = runner.data_directory / benchmark, runner.work_directory / benchmark

    def run_hindcast(airport):
        stem = data / airport.group / airport.icao
        runner.run_command(
            *(
                "windvane",
                "hindcast",
                airport.icao,
                f"--hours={hour_count}",
                f"--start={airport.tested[:10]}",
            ),
            *(f"--gfs={stem}.gfs.csv.gz", f"--observations={stem}.metar.csv.gz", "--cores=1"),
            *([f"--taf={stem}.taf.csv.gz"] if airport.group == "taf" else []),
            f"--out={out / airport.icao}.csv",
            config=data / "limits.toml",
        )

    out.mkdir(parents=True, exist_ok=True)
    list(pool.map(run_hindcast, pd.read_csv(data / "airports.csv").query("role == 'test'").itertuples()))


def format_scores(benchmark, scores, titles, bands):
    """Yield the tables of the wind and of the probabilities, from the output of `score_wide.py`."""
    header = ["Speed MAE in m/s, within 20°", *bands, "Raw model, 4-6 h"]
    yield f"{benchmark} wind", format_table(header, _iter_wind_rows(scores, titles, bands))
    header = ["Brier skill, expected / seen", "Hours over", *bands, "Given under 2%, 4-6 h"]
    yield f"{benchmark} chances", format_table(header, _iter_event_rows(scores, titles, bands))


def build_tables(runner, pool):
    run_hindcasts(runner, pool, "wide", hour_count=48)
    scores = runner.run_scorer(
        "score_wide.py", runner.data_directory / "wide", runner.work_directory / "wide"
    )
    yield from format_scores("wide", scores, GROUP_TITLES, BANDS)
    rows = [
        [
            GROUP_TITLES[group],
            *(
                f"{wind['flag_right_pct']:.0f}% of {wind['flag_raised_pct']:.0f}%"
                for wind in _get_wind_scores(scores, group)
            ),
        ]
        for group in GROUP_TITLES
    ]
    yield "wide flag", format_table(["Flag right, of the cases with it raised", *BANDS], rows)
    yield (
        "wide cover",
        format_table(["p10-p90 cover", *BANDS], [_build_coverage_row(runner, "vienna", "LOWW")]),
    )


def _get_wind_scores(scores, group, bands=BANDS):
    return [scores[group][band]["wind"] for band in bands]


def _iter_wind_rows(scores, titles, bands):
    for group, title in titles.items():
        winds = _get_wind_scores(scores, group, bands)
        raw = f"{winds[1]['gfs_speed_mae_ms']:.3f}, {winds[1]['gfs_within_20deg_pct']:.1f}%"
        yield [
            title,
            *(f"{wind['speed_mae_ms']:.3f}, {wind['within_20deg_pct']:.1f}%" for wind in winds),
            raw,
        ]


def _iter_event_rows(scores, titles, bands):
    for event, name in EVENTS.items():
        for group, title in titles.items():
            by_band = [scores[group][band][event] for band in bands]
            if (hours := by_band[1]["hours_over"]) >= MIN_EXCEEDANCE_HOURS:
                cells = (f"{band['brier_skill']:.3f}, {band['expected_to_seen']:.2f}" for band in by_band)
                yield [f"{name}: {title}", f"{hours:,}", *cells, f"{by_band[1]['missed_pct']:.0f}%"]


def _build_coverage_row(runner, group, icao):
    """Return the p10-p90 coverage by band. As in `score_airport.py`, a report spans one knot."""
    hours = pd.read_csv(
        runner.work_directory / "wide" / f"{icao}.csv", parse_dates=["issue_time", "valid_time"]
    )
    reports = pd.read_csv(
        runner.data_directory / "wide" / group / f"{icao}.metar.csv.gz", parse_dates=["time"]
    )
    by_time = reports.set_index("time").speed_kt
    reported_kt = by_time.reindex(
        hours.valid_time, method="nearest", tolerance=pd.Timedelta("20min")
    ).to_numpy()
    low_kt, high_kt = (reported_kt - 0.5).clip(0), reported_kt + 0.5
    inside_kt = hours.speed_p90_kt.clip(low_kt, high_kt) - hours.speed_p10_kt.clip(low_kt, high_kt)
    band = pd.cut((hours.valid_time - hours.issue_time) / pd.Timedelta("1h"), [0, 3, 6, 24, 48])
    coverage = (inside_kt / (high_kt - low_kt)).groupby(band, observed=False).mean()
    return [GROUP_TITLES[group], *(f"{fraction:.1%}" for fraction in coverage)]
