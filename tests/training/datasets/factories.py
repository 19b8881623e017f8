"""Simulated ERA5 in the new CDS's layout, with winds that encode their position and time."""

import numpy as np
import xarray as xr

from windvane.readers.era5 import read_era5


def compute_expected_wind(epoch_h, latitude, longitude):
    """Return u and v, linear in position so that interpolation is exact."""
    return epoch_h % 7 + latitude / 10, (longitude + 180) % 360 / 10 - 18


def make_era5(epoch_h, latitudes, longitudes):
    hours, north, east = np.meshgrid(epoch_h, latitudes, longitudes, indexing="ij")
    axes = {
        "valid_time": np.array(epoch_h).astype("datetime64[h]").astype("datetime64[ns]"),
        "latitude": np.array(latitudes, dtype=float),
        "longitude": np.array(longitudes, dtype=float),
    }
    winds = zip(("u10", "v10"), compute_expected_wind(hours, north, east), strict=True)
    fields = {name: (list(axes), wind.astype("f4"), {"units": "m s**-1"}) for name, wind in winds}
    return xr.Dataset(fields, axes | {"number": 0, "expver": ("valid_time", ["0001"] * len(epoch_h))})


def open_era5(paths, variables=None):
    """Read `paths` with Windvane's reader into a dataset that is comparable with xarray's."""
    era5 = read_era5(paths, variables)
    axes = {
        "time": era5.epoch_h.astype("datetime64[h]").astype("datetime64[ns]"),
        "level": era5.level_hpa,
        "latitude": era5.latitude,
        "longitude": era5.longitude,
    }
    coordinates = {name: values for name, values in axes.items() if values is not None}
    return xr.Dataset({name: (list(coordinates), field) for name, field in era5.fields.items()}, coordinates)
