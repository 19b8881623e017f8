import zipfile
from itertools import product

import eccodes
import numpy as np
import pytest
import xarray as xr

from tests.training.datasets.factories import compute_expected_wind, make_era5, open_era5
from windvane.domain.airport_directory import find_airport
from windvane.domain.errors import UserFileError
from windvane_training.datasets.era5 import read_era5_winds

LPMA = find_airport("LPMA")
HOURS = np.arange(492_384, 492_390)
LATITUDES, LONGITUDES = [32.75, 32.5], [-17, -16.75]
NORTH, EAST = np.repeat(LATITUDES, 2), np.tile(LONGITUDES, 2)
EXPECTED = np.stack(np.broadcast_arrays(*compute_expected_wind(HOURS[:, None], NORTH, EAST)), axis=-1)


def make_box(hours=HOURS):
    return make_era5(hours, LATITUDES, LONGITUDES)


def make_old_cds_box():
    """Return the old CDS's layout: packed, with final and preliminary hours along `expver`."""
    unpacked = make_box().drop_vars(["expver", "number"]).rename(valid_time="time")
    halves = [unpacked.isel(time=slice(3)), unpacked.isel(time=slice(3, None))]
    old = xr.concat(halves, xr.Variable("expver", [1, 5]), join="outer").transpose("time", ...)
    for field in old.values():
        field.encoding = {"dtype": "int16", "scale_factor": 0.001, "_FillValue": -32767}
    return old


@pytest.fixture
def save(tmp_path):
    def save(*datasets, **options):
        paths = [tmp_path / f"{index}.nc" for index in range(len(datasets))]
        for dataset, path in zip(datasets, paths, strict=True):
            dataset.to_netcdf(path, **options)
        return paths

    return save


LAYOUTS = {
    "new": lambda: [make_box()],
    "old": lambda: [make_old_cds_box()],
    "off the grid": lambda: [make_era5(HOURS, [32.8, 32.55, 32.3], [-17.1, -16.85, -16.6])],
    "reversed axes": lambda: [make_era5(HOURS[::-1], [32.5, 32.75], [343, 343.25]).transpose()],
    "overlapping": lambda: [make_box(HOURS[2:]), make_box(HOURS[[0, 1, 1, 2]])],
    "by variable": lambda: [make_box()[["v10"]], make_box()[["u10"]]],
    "by point": lambda: [make_box().sel(latitude=a, longitude=b) for a, b in zip(NORTH, EAST, strict=True)],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_file_layout_gives_the_same_winds(save, layout):
    winds = read_era5_winds(save(*LAYOUTS[layout]()), LPMA)
    assert winds.epoch_h.tolist() == HOURS.tolist()
    assert winds.uv_ms == pytest.approx(EXPECTED, abs=0.002)


def test_zipped_single_point_series_fills_all_four_points(tmp_path, caplog):
    with zipfile.ZipFile(tmp_path / "download.nc", "w") as archive:
        archive.writestr(
            "x.csv", "valid_time,u10,v10,latitude,longitude\n2026-03-04 00:00:00,1,2,32.75,-16.75\n"
        )
    assert read_era5_winds([tmp_path / "download.nc"], LPMA).uv_ms.tolist() == [[[1, 2]] * 4]
    assert "3 of LPMA's four points lie outside" in caplog.text


def test_grib_is_read_and_rejected_if_truncated(tmp_path):
    grid = {"Ni": 2, "Nj": 2, "iDirectionIncrementInDegrees": 0.25, "jDirectionIncrementInDegrees": 0.25}
    for index, point in enumerate(["First", "Last"]):
        grid[f"latitudeOf{point}GridPointInDegrees"] = LATITUDES[index]
        grid[f"longitudeOf{point}GridPointInDegrees"] = LONGITUDES[index]
    path = tmp_path / "era5.grib"
    with path.open("wb") as file:
        for hour, component in np.ndindex(len(HOURS), 2):
            message = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib1")
            eccodes.codes_set_key_vals(message, grid | {"paramId": 165 + component, "bitsPerValue": 16})
            eccodes.codes_set_key_vals(message, {"dataDate": 20260304, "dataTime": 100 * hour})
            eccodes.codes_set_values(message, EXPECTED[hour, :, component].copy())
            eccodes.codes_write(message, file)
    winds = read_era5_winds([path], LPMA)
    assert winds.epoch_h.tolist() == HOURS.tolist()
    assert winds.uv_ms == pytest.approx(EXPECTED, abs=0.002)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(UserFileError, match="cut short"):
        read_era5_winds([path], LPMA)


def test_gaps_and_impossible_values_are_dropped_and_counted(save, caplog):
    invalid = make_box()
    invalid.u10[1, 0, 0], invalid.v10[3, 1, 1] = 9999, np.nan
    assert read_era5_winds(save(invalid), LPMA).epoch_h.tolist() == HOURS[[0, 2, 4, 5]].tolist()
    assert "1 impossible values of u10" in caplog.text
    assert "has 4 hours, and lacks 2" in caplog.text


def test_files_of_one_box_are_merged(save):
    joined = open_era5(save(make_box(HOURS[3:]), make_box(HOURS[:4])[["u10"]]))
    assert joined.u10.dims == ("time", "latitude", "longitude")
    assert joined.u10.values.reshape(-1, 4) == pytest.approx(EXPECTED[..., 0])
    assert np.isnan(joined.v10.values[:, 0, 0]).tolist() == [True] * 3 + [False] * 3
    with pytest.raises(UserFileError, match=r"1\.nc is for another box"):
        open_era5(save(make_box(), make_era5(HOURS, [50, 49.75], LONGITUDES)))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: make_era5(HOURS, LATITUDES, [16.75, 17]), "is not for LPMA"),
        (lambda: make_box().rename(u10="u100", v10="v100"), "holds no u10 or v10"),
        (lambda: make_box().assign(u10=make_box().u10.assign_attrs(units="knots")), "in 'knots'"),
        (lambda: make_box().expand_dims(member=2), "unlike hourly ERA5"),
        (lambda: make_box([490_896, 491_640]), "monthly means"),
        (lambda: make_box().assign(u10=make_box().u10.where(make_box().u10 > 4, 70)), "overflow"),
    ],
)
def test_error_names_the_invalid_file_among_valid_ones(save, make, cause):
    with pytest.raises(UserFileError, match=rf"1\.nc.*{cause}"):
        read_era5_winds(save(make_box(), make()), LPMA)


@pytest.mark.parametrize("layout", ["NETCDF4", "NETCDF3_64BIT"])
@pytest.mark.parametrize("lost_bytes", [8, 300])
def test_truncated_netcdf_is_rejected(save, layout, lost_bytes):
    [path] = save(make_box().drop_vars("expver"), format=layout)
    path.write_bytes(path.read_bytes()[:-lost_bytes])
    with pytest.raises(UserFileError, match="cut short"):
        open_era5([path])


@pytest.mark.parametrize(
    "name", ["era5t-off-grid.nc", "levels-hydrometeors.nc", "levels-new-cds.nc", "levels-old-cds.nc"]
)
def test_real_layouts_agree_with_xarray(real_data, name):
    path = real_data / "era5/layouts" / name
    actual, expected = open_era5([path]), xr.load_dataset(path)
    expected = expected.rename(
        {a: b for a, b in [("valid_time", "time"), ("pressure_level", "level")] if a in expected}
    )
    expected = expected.sortby("level", ascending=False) if "level" in expected else expected
    assert list(actual) == list(expected)
    assert (actual.time.values == expected.time.values).all()
    for variable in [*actual, *set(actual.dims) - {"time"}]:
        np.testing.assert_allclose(actual[variable], expected[variable], rtol=1e-5, atol=1e-12)


def test_real_point_series_are_read_from_grib_and_zip(real_data, tmp_path):
    layouts, truncated = real_data / "era5/layouts", tmp_path / "two-days.grib"
    truncated.write_bytes((layouts / "point-2015.grib").read_bytes()[: 96 * 120])
    actual, expected = open_era5([truncated]), xr.load_dataset(truncated, engine="cfgrib", indexpath="")
    xr.testing.assert_allclose(actual, expected.reset_coords(drop=True))
    winds = read_era5_winds([layouts / "timeseries-2024.zip"], find_airport("LFPO"))
    assert (len(winds), winds.uv_ms[0, 0, 0]) == (8784, pytest.approx(5.864, abs=0.001))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("damaged-packing-overflow.nc", "overflow"),
        ("expver-dimension-monthly.nc", "monthly means"),
        ("zip-named-nc.nc", "monthly means"),
    ],
)
def test_real_overflowed_or_monthly_files_are_rejected(real_data, name, cause):
    with pytest.raises(UserFileError, match=cause):
        open_era5([real_data / "era5/layouts" / name])


@pytest.mark.parametrize("variables", [None, ["u", "v"]])
def test_grib_pressure_levels_are_read_from_the_ground_up(tmp_path, variables):
    with (path := tmp_path / "levels.grib").open("wb") as file:
        for hour, level, parameter in product([0, 1], [850, 1000], [131, 132]):
            message = eccodes.codes_grib_new_from_samples("regular_ll_pl_grib1")
            keys = {"paramId": parameter, "level": level, "dataDate": 20260304, "dataTime": 100 * hour}
            eccodes.codes_set_key_vals(message, keys)
            eccodes.codes_set_values(message, np.full(eccodes.codes_get_size(message, "values"), level / 50))
            eccodes.codes_write(message, file)
    era5 = open_era5([path], variables)
    assert era5.level.values.tolist() == [1000, 850]
    assert era5.v.values[:, :, 0, 0].tolist() == [[20, 17]] * 2
