"""Windvane beside the best other way to do each job, in CPU time."""

import os
import time
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil
import xarray as xr

from benchmarks.performance.databases import sample_airports
from benchmarks.tables import format_table
from windvane.domain.weather_models import find_cell
from windvane.inference.registry import load_shipped_models
from windvane.sources.grib.decoder import GribDecoder, stack_cell_points
from windvane.sources.grib.fields import WIND_10M

REPEAT_COUNT = 20


def measure_cpu_ms(function, repeat_count=REPEAT_COUNT):
    """Return the CPU time of one warm call of `function`, with that of child processes."""

    def get_cpu_s():
        return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())

    function()
    before_s = get_cpu_s()
    for _ in range(repeat_count):
        function()
    return 1000 * (get_cpu_s() - before_s) / repeat_count


def build_table(data_directory):
    rows = [
        [job, peer, f"{windvane_ms:,.2f}", f"{peer_ms:,.2f}", f"{peer_ms / windvane_ms:.1f}×"]
        for job, peer, windvane_ms, peer_ms in (
            *_measure_point_extraction(data_directory),
            *_measure_networks(),
        )
    ]
    return format_table(["Job", "Peer", "Windvane, ms", "Peer, ms", "Ratio"], rows)


def _measure_point_extraction(data_directory):
    path, airports = (
        data_directory / "gfs/global/gfs.20210604.t12z.0p25.f003.uv10.grib2",
        sample_airports(100),
    )
    points = stack_cell_points([find_cell(airport.latitude, airport.longitude) for airport in airports])
    positions = pd.DataFrame(
        [(a.latitude, a.longitude % 360) for a in airports], columns=["latitude", "longitude"]
    )

    def load_dataset():
        return xr.open_dataset(path, engine="cfgrib", indexpath="").load()

    def extract_with_cfgrib():
        latitude, longitude = (
            xr.DataArray(part, dims=["cell", "point"]) for part in np.moveaxis(points, -1, 0)
        )
        return load_dataset().sel(latitude=latitude, longitude=longitude % 360).to_dataarray().to_numpy()

    with GribDecoder() as decoder, TemporaryDirectory() as directory:

        def extract_with_windvane():
            return [decoded.values for decoded in decoder.decode(path.read_bytes(), WIND_10M, points)]

        np.testing.assert_allclose(extract_with_windvane(), extract_with_cfgrib(), atol=1e-5)
        job, windvane_ms = (
            "Four points for 100 airports from global u and v",
            measure_cpu_ms(extract_with_windvane),
        )
        yield job, "xarray + cfgrib", windvane_ms, measure_cpu_ms(extract_with_cfgrib)

        os.environ |= {"HERBIE_CONFIG_PATH": directory, "HERBIE_SAVE_DIR": directory}
        import herbie  # noqa: F401 (only its xarray accessor is used, which needs no network)

        def extract_with_herbie():
            return load_dataset().herbie.pick_points(positions, method="weighted", k=4, tree_name="gfs")

        yield job, "Herbie, its search tree cached", windvane_ms, measure_cpu_ms(extract_with_herbie, 5)


def _measure_networks():
    import tensorflow as tf

    from windvane_training.models.station_network import StationNetwork
    from windvane_training.models.stft import build_generic_network

    models = load_shipped_models()
    for job, bundle, network, rows in (
        ("STF-T, one cycle", models.stft, build_generic_network(), 21),
        ("STF-T, 1,000 windows", models.stft, build_generic_network(), 1000),
        ("Station model, one forecast", models.station, StationNetwork(models.station.card.inputs), 49),
    ):
        inputs = {
            name: np.repeat(np.float32(row), rows, axis=0) for name, row in bundle.card.sample_inputs.items()
        }
        compiled = tf.function(network)
        times_ms = [
            measure_cpu_ms(function, 100)
            for function in (partial(bundle.run, **inputs), partial(compiled, inputs))
        ]
        yield job, "Keras, in a `tf.function`", *times_ms
