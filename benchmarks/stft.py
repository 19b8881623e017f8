"""The shipped STF-T beside linear interpolation: its error, and its correction at Madeira."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.tables import format_table, publish_table
from windvane.domain.airport_directory import find_airport
from windvane.domain.records import concatenate_records
from windvane.domain.times import STEP_HOURS
from windvane.domain.weather_models import GFS_SPACING_DEG
from windvane.domain.wind import compute_speed, to_knots
from windvane.inference.bundle import load_bundle
from windvane.inference.registry import SHIPPED_DIRECTORY
from windvane.inference.stft import (
    interpolate_hourly_winds,
    interpolate_steps,
    predict_hourly_winds,
    run_windows,
)
from windvane.readers.grib import read_grib_files, read_model_winds
from windvane_training.datasets.era5 import Era5Winds
from windvane_training.datasets.stft_cases import build_stft_cases, read_sea, subsample_era5
from windvane_training.evaluation.scoring import compute_speed_mae_ms

# South, north, west and east.
HOURLY_GFS = {
    "gfs.20251129.t06z.0p25.hourly.surface.galicia-biscay.grib2": (42.75, 49, -10, -0.5),
    "gfs.20260130.t12z.0p25.hourly.surface.adriatic.grib2": (41.5, 45.75, 12.75, 20.25),
}
# Lagrange's cubic through the four steps, at the three hours.
CUBIC = np.array([[-5, 60, 30, -4], [-4, 30, 60, -5], [0, 0, 81, 0]]) / 81


def build_hourly_gfs_cases(path, south, north, west, east):
    """Return the cases of every cell from f003 to f120, with GFS's own hours as the truth."""
    lpma = find_airport("LPMA")
    airports = [
        replace(lpma, latitude=latitude, longitude=longitude)
        for latitude in np.arange(south, north, GFS_SPACING_DEG)
        for longitude in np.arange(west, east, GFS_SPACING_DEG)
    ]
    hours = {
        lead: uv for (_, lead), uv in read_grib_files([path], airports)["gfs"].items() if 3 <= lead <= 120
    }
    series = [Era5Winds(np.array(list(hours)), uv) for uv in np.stack(list(hours.values()), axis=1)]
    return concatenate_records(
        [build_stft_cases(subsample_era5(cell_winds), cell_winds) for cell_winds in series]
    )


def build_error_table(bundle, tests):
    rows = []
    for name, cases in tests.items():
        cubic_uv = np.einsum("hs,nspc->nhpc", CUBIC, cases.steps_uv_ms)
        forecasts = interpolate_steps(cases.steps_uv_ms), cubic_uv, run_windows(bundle, cases.inputs)
        errors = linear, _, stft = [compute_speed_mae_ms(hours, cases) for hours in forecasts]
        rows.append(
            [name, f"{len(cases):,}", *(f"{error:.3f}" for error in errors), f"{1 - stft / linear:.1%}"]
        )
    return format_table(
        ["Speed MAE between steps, m/s", "Windows", "Linear", "Cubic", "STF-T", "Below linear"], rows
    )


def build_correction_table(bundle, paths):
    rows = []
    for path in paths:
        steps = read_model_winds([path], [find_airport("LPMA")])["gfs"]["LPMA"]
        steps = steps[np.isin(steps.valid_epoch_h - steps.cycle_epoch_h, range(3, 43, STEP_HOURS))]
        (hours,) = predict_hourly_winds(bundle, [steps])
        correction = compute_speed(hours.uv_ms - interpolate_hourly_winds(steps).uv_ms)[
            hours.valid_epoch_h % STEP_HOURS != 0
        ]
        values_ms = [
            compute_speed(steps.uv_ms[:, :, None] - steps.uv_ms[:, None]).max(),
            compute_speed(np.diff(steps.uv_ms, axis=0)).mean(),
            correction.mean(),
            correction.max(),
        ]
        rows.append([path.name[4:17], *(f"{kt:.2f}" for kt in to_knots(values_ms))])
    header = "Widest gap between points", "Mean change in 3 h", "Mean correction", "Largest correction"
    return format_table(["LPMA, f003-f042, kt", *header], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    arguments = parser.parse_args()
    bundle, regional = load_bundle(SHIPPED_DIRECTORY / "stft"), arguments.data / "gfs" / "regional"
    aegean = read_sea(arguments.data, "aegean")
    tests = {"Aegean ERA5, 2018": build_stft_cases(subsample_era5(aegean), aegean)}
    for name, box in HOURLY_GFS.items():
        tests[f"Hourly GFS, {name[4:17]}, {name.split('.')[-2]}"] = build_hourly_gfs_cases(
            regional / name, *box
        )
    publish_table("model/README.md", "errors", build_error_table(bundle, tests))
    publish_table(
        "model/README.md",
        "madeira",
        build_correction_table(bundle, sorted(regional.glob("*.madeira-iberia.grib2"))),
    )


if __name__ == "__main__":
    main()
