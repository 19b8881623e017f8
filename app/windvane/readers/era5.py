"""Users' ERA5 files: NetCDF from the old and the new CDS, GRIB, CSV, and a zip of these."""

import logging
import re
import zipfile
import zlib
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

from windvane.domain.cells import MAX_EPOCH_S, MIN_EPOCH_S
from windvane.domain.errors import UserFileError
from windvane.domain.records import Floats, Integers
from windvane.readers.layouts import ERA5_POINT
from windvane.readers.table_parser import read_table

if TYPE_CHECKING:  # xarray is slow to import, so it is imported only to read a file
    from xarray import DataArray, Dataset

logger = logging.getLogger(__name__)

MAX_VALUES, MAX_UNZIPPED_BYTES = 250_000_000, 2_000_000_000
ZIP, GRIB, CLASSIC_NETCDF, NETCDF4 = b"PK\x03\x04", b"GRIB", b"CDF", b"\x89HDF"
AXES = {
    "time": ("valid_time", "time"),
    "level": ("pressure_level", "level", "isobaricInhPa", "plev"),
    "latitude": ("latitude", "lat"),
    "longitude": ("longitude", "lon"),
}
HPA_PER_UNIT = dict.fromkeys(["hpa", "millibars", "millibar", "mbar", "mb"], 1.0) | {"pa": 0.01}
VALID_RANGES = {"u": (-200, 200), "v": (-200, 200), "u10": (-100, 100), "v10": (-100, 100), "t": (150, 350)}
# A value that overflows its 16 bits wraps to the other end of the file's range. Real weather does not cross
# nine tenths of that range, and 30 m/s or 30 K, in an hour.
OVERFLOW_FRACTION, OVERFLOW_JUMP = 0.9, 30


@dataclass(frozen=True, slots=True)
class Era5:
    epoch_h: Integers
    level_hpa: Floats | None
    """From the ground up; None at the surface."""
    latitude: Floats
    """From north to south."""
    longitude: Floats
    """From west to east, starting between -180 and 180."""
    fields: dict[str, Floats]
    """By ERA5's short name: (time, [level], latitude, longitude), NaN where there is no value."""


def is_era5_file(path: Path) -> bool:
    """Detect an ERA5 container by its magic bytes, since a file named .nc may be a zip."""
    return _read_magic(path).startswith((ZIP, GRIB, CLASSIC_NETCDF, NETCDF4))


def read_era5(paths: Sequence[Path], variables: Collection[str] | None = None) -> Era5:
    """Merge files of one area with any hours, levels and variables. On overlap, the later file wins."""
    sources = [(path, field) for path in paths for field in read_fields(path, variables)]
    first, path_names = sources[0][1], ", ".join(map(str, paths[:3]))
    for path, field in sources:
        if (field.dims, field.shape[-2:]) != (first.dims, first.shape[-2:]) or not all(
            np.allclose(field[axis], first[axis], rtol=0, atol=0.002) for axis in ("latitude", "longitude")
        ):
            raise UserFileError(f"{path} is for another box or kind of level than {paths[0]}.")
    names = list(dict.fromkeys(str(field.name) for _, field in sources))
    if missing := [name for name in variables or () if name not in names]:
        raise UserFileError(f"There is no {' or '.join(missing)} in {path_names}.")
    # One array is filled in place, where xarray's merge would copy all of the data for each file.
    axes = {dim: np.unique(np.concatenate([field[dim] for _, field in sources])) for dim in first.dims[:-2]}
    shape = (*map(len, axes.values()), *first.shape[-2:])
    if len(names) * np.prod(shape) > MAX_VALUES:
        raise UserFileError(f"{path_names} hold over {MAX_VALUES:,} values together: give fewer files.")
    fields: dict[str, Floats] = {name: np.full(shape, np.nan, dtype=np.float32) for name in names}
    for _, field in sources:
        index, merged = np.ix_(*(axes[dim].searchsorted(field[dim]) for dim in axes)), fields[str(field.name)]
        merged[index] = np.where(np.isnan(field.values), merged[index], field.values)
    if (level_hpa := axes.get("level")) is not None:
        level_hpa, fields = level_hpa[::-1], {name: values[:, ::-1] for name, values in fields.items()}
    return Era5(axes["time"], level_hpa, first.latitude.values, first.longitude.values, fields)


def read_fields(path: Path, variables: Collection[str] | None) -> list["DataArray"]:
    """Read and validate one file's variables, with axes as in `Era5`. `time` is in hours since 1970."""
    fields: list[DataArray] = []
    try:
        with ExitStack() as stack:
            for file in _extract_files(path, stack):
                for dataset in map(stack.enter_context, _open_datasets(file, variables, path)):
                    fields += _normalize_axes(dataset, variables, path)
    except UserFileError:
        raise
    except (OSError, EOFError, RuntimeError, ValueError, OverflowError, zipfile.BadZipFile, zlib.error):
        raise UserFileError(f"{path} is damaged or cut short: download it again.") from None
    if not fields:
        raise UserFileError(f"{path} holds no {' or '.join(variables or ['data'])}.")
    return [_validate_field(field, path) for field in fields]


def _read_magic(path: Path) -> bytes:
    """Return the first four bytes of the file, or raise `UserFileError`."""
    try:
        with path.open("rb") as file:
            return file.read(4)
    except OSError as error:
        raise UserFileError(f"Cannot read {path}: {error.strerror}.") from None


def _extract_files(path: Path, stack: ExitStack) -> list[Path]:
    """Return the files of a zip, extracted to a temporary directory, or `[path]` if it is no zip."""
    if _read_magic(path) != ZIP:
        return [path]
    archive, directory = stack.enter_context(zipfile.ZipFile(path)), stack.enter_context(TemporaryDirectory())
    if sum(member.file_size for member in archive.infolist()) > MAX_UNZIPPED_BYTES:
        raise UserFileError(f"{path} unzips to over {MAX_UNZIPPED_BYTES / 1e9:g} GB: ask for less.")
    names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)\.", name)]
    return [Path(archive.extract(name, directory)) for name in names]


def _open_datasets(path: Path, variables: Collection[str] | None, source: Path) -> list["Dataset"]:
    """Open a NetCDF, GRIB or CSV file. Errors name `source`, which may be the zip that contained it."""
    import pandas as pd
    import xarray as xr

    if (magic := _read_magic(path)).startswith((CLASSIC_NETCDF, NETCDF4)):
        import netCDF4

        # Opened by its path, a truncated classic file reads as zeros. From memory, it fails.
        memory: Any = None if magic == NETCDF4 else np.memmap(path, mode="r")
        store = xr.backends.NetCDF4DataStore(netCDF4.Dataset(path, memory=memory))  # type: ignore[no-untyped-call]
        # Left to guess the engine, xarray would import every one that is installed.
        return [xr.open_dataset(store, engine=xr.backends.StoreBackendEntrypoint, decode_timedelta=False)]
    if magic == GRIB:
        import cfgrib
        import eccodes

        # `open_datasets` separates the level types, but reads the file once more for each variable.
        options: dict[str, Any] = {"indexpath": "", "errors": "raise", "time_dims": ["valid_time"]}
        try:
            if variables:
                datasets = [cfgrib.open_dataset(path, filter_by_keys={"cfVarName": [*variables]}, **options)]
            else:
                datasets = cfgrib.open_datasets(path, options)
        except eccodes.GribInternalError as error:
            raise ValueError(error) from None
        if any(dataset.attrs.get("GRIB_centre", "ecmf") != "ecmf" for dataset in datasets):
            raise UserFileError(f"{source} is not ERA5: it is not from ECMWF.")
        return datasets
    table, axes = read_table(path, [ERA5_POINT]), ["time", "latitude", "longitude"]
    columns = {name: table.parse_numbers(name) for name in table.cells} | {"time": table.parse_epoch_s()}
    is_valid = table.select_valid_rows({axis: ~np.isfinite(columns[axis]) for axis in axes})
    rows = pd.DataFrame(columns)[is_valid]
    rows = rows.assign(time=pd.to_datetime(rows["time"], unit="s")).drop_duplicates(axes)
    return [point.set_index(axes).to_xarray() for _, point in rows.groupby(axes[1:])]


def _normalize_axes(dataset: "Dataset", variables: Collection[str] | None, source: Path) -> list["DataArray"]:
    """Load the variables with the axis names of `AXES`, sorted and without repeated hours."""
    requested = variables or {n for n in dataset if dataset[n].dtype.kind == "f"}.difference(*AXES.values())
    if not (names := [name for name in dataset if name in requested and dataset[name].size]):
        return []
    if sum(dataset[name].size for name in names) > MAX_VALUES:
        raise UserFileError(f"{source} holds over {MAX_VALUES:,} values: ask for a smaller area or period.")
    file_axes = {axis: [n for n in aliases if n in dataset.variables][:1] for axis, aliases in AXES.items()}
    axes = {axis: dataset[matches[0]].variable for axis, matches in file_axes.items() if matches}
    times = np.atleast_1d(axes["time"].values if "time" in axes else []).astype("M8[s]")
    days = np.unique(times.astype("M8[D]"))
    if "date" in dataset.dims or (len(days) > 1 and (days == days.astype("M8[M]")).all()):
        raise UserFileError(f"{source} holds monthly means: download ERA5's hourly data.")
    if missing := [axis for axis in AXES if axis not in axes and axis != "level"]:
        raise UserFileError(f"{source} is not ERA5: it has no {' or '.join(missing)}.")
    if any(axis.ndim > 1 for axis in axes.values()) or axes["time"].dtype.kind != "M":
        raise UserFileError(f"{source} is not on a regular grid of hours, latitudes and longitudes.")
    coords = {name: np.atleast_1d(axis.values) for name, axis in axes.items()}
    epoch_s = times.astype(np.int64)
    if ((epoch_s < MIN_EPOCH_S) | (epoch_s >= MAX_EPOCH_S) | (epoch_s % 3600 > 0)).any():
        raise UserFileError(f"{source} is not hourly ERA5: its times are not whole hours since 1940.")
    if not ((np.abs(coords["latitude"]) <= 90).all() and (np.abs(coords["longitude"]) <= 360).all()):
        raise UserFileError(f"{source} is damaged: its latitudes or longitudes are not on the globe.")
    if "level" in axes:
        if (unit := str(axes["level"].attrs.get("units", "hPa"))).lower() not in HPA_PER_UNIT:
            raise UserFileError(f"{source} has its levels in {unit[:20]!r}, not in hPa.")
        coords["level"] = coords["level"].astype(float) * HPA_PER_UNIT[unit.lower()]
    east = np.unwrap(coords["longitude"].astype(float), period=360)
    coords["longitude"] = (east - (east.min() + 180) // 360 * 360).round(4)
    coords |= {"time": epoch_s // 3600, "latitude": coords["latitude"].astype(float).round(4)}

    data = dataset[names].reset_coords(drop=True).drop_vars(list(dataset.indexes), errors="ignore")
    if "expver" in data.dims:  # final and preliminary ERA5, each missing where the other is given
        data = data.min("expver", keep_attrs=True)
    data = data.rename({axis.dims[0]: name for name, axis in axes.items() if axis.ndim}).squeeze()
    if extra_dims := set(data.dims) - set(axes):
        raise UserFileError(f"{source} has the axis {extra_dims.pop()!r}, unlike hourly ERA5.")
    data = data.expand_dims([name for name in axes if name not in data.dims]).transpose(*axes)
    data = data.astype(np.float32).assign_coords(coords).drop_duplicates("time")
    if repeats := len(times) - data.sizes["time"]:
        logger.warning("%s: %d repeated hours are dropped", source, repeats)
    return list(data.sortby(["time", "longitude"]).sortby("latitude", ascending=False).values())


def _validate_field(field: "DataArray", path: Path) -> "DataArray":
    """Replace out-of-range values with NaN. Raise for a wrong unit or for 16-bit overflow."""
    name, unit = str(field.name), str(field.attrs.get("units", ""))
    if name not in VALID_RANGES:
        return field
    if name != "t" and not re.fullmatch(r"(m ?/ ?s|m[ .]?s(\*\*|\^)?-1)?", unit):
        raise UserFileError(f"{path} gives {name} in {unit[:20]!r}, where ERA5 has m/s.")
    (minimum, maximum), values = VALID_RANGES[name], field.values
    out_of_range = (values < minimum) | (values > maximum)
    if 2 * out_of_range.sum() > out_of_range.size:
        raise UserFileError(f"{path} is damaged: most values of {name} are outside {minimum} to {maximum}.")
    values = np.where(out_of_range, np.nan, values)
    spread = np.fmax.reduce(values, axis=None) - np.fmin.reduce(values, axis=None)
    jumps = np.nan_to_num(np.abs(np.diff(values, axis=0))).max(axis=tuple(range(1, values.ndim)))
    wrapped = (jumps > max(OVERFLOW_FRACTION * spread, OVERFLOW_JUMP)) & (np.diff(field.time) == 1)
    for row in np.flatnonzero(wrapped)[:1]:
        raise UserFileError(
            f"{path} is damaged: {name} jumps by {jumps[row]:.0f} in the hour after "
            f"{field.time.values[row].astype('M8[h]')}:00Z, as when packed files are merged and their 16 "
            "bits overflow. Give the downloads unmerged."
        )
    if out_of_range.any():
        logger.warning("%s: %d impossible values of %s are dropped", path, out_of_range.sum(), name)
    return field.copy(data=values)
