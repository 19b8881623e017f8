"""Read a user's GRIB files: global or regional, in any order, and with any other fields in them."""

import mmap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path

import numpy as np

from windvane.aviation.shear import LevelWinds
from windvane.domain.airports import Airport
from windvane.domain.errors import UserFileError
from windvane.domain.records import GridWinds
from windvane.domain.times import STEP_HOURS, format_time, to_epoch_h
from windvane.domain.weather_models import GFS, GRIB_MODELS, find_cell
from windvane.sources.grib.decoder import GribDecoder, stack_cell_points
from windvane.sources.grib.fields import (
    SURFACE_HEIGHT,
    WIND_10M,
    DecodedField,
    Field,
    GribError,
    OutsideGridError,
    Values,
    build_level_winds,
    select_level_fields,
)

Step = tuple[datetime, int]  # cycle, lead in hours


def read_model_winds(paths: Sequence[Path], airports: Sequence[Airport]) -> dict[str, dict[str, GridWinds]]:
    """Read the 3-hourly steps of the 10 m wind, by model and then by ICAO code. GFS is required."""
    winds = {}
    for model, all_steps in read_grib_files(paths, airports).items():
        if not (steps := {step: uv for step, uv in all_steps.items() if step[1] % STEP_HOURS == 0}):
            raise UserFileError(
                f"{_describe_files(paths)} has no 3-hourly step of {model.upper()}, such as f006."
            )
        cycle_epoch_h, leads = np.array([(to_epoch_h(cycle), lead) for cycle, lead in steps]).T
        winds[model] = {
            airport.icao: GridWinds(cycle_epoch_h, cycle_epoch_h + leads, uv_ms)
            for airport, uv_ms in zip(airports, np.stack(list(steps.values()), axis=1), strict=True)
        }
    return winds


def read_level_winds(
    paths: Sequence[Path], airports: Sequence[Airport], at: datetime | None
) -> dict[str, LevelWinds]:
    """Read GFS's low pressure levels from the newest cycle up to `at`, or from the first if it is None."""
    fields = [*WIND_10M, SURFACE_HEIGHT, *select_level_fields(airports)]
    all_steps = read_grib_files(paths, airports, fields, allow_missing=True)[GFS.name]
    steps = {
        step: v for step, v in all_steps.items() if np.isfinite(v[0, 0].reshape(-1, 3)[1:]).all(axis=1).any()
    }
    if not steps:
        raise UserFileError("The files have no low pressure level with all of UGRD, VGRD and HGT.")
    first = min(steps)[0]
    if at and at < first:
        raise UserFileError(f"--at is before the files' first cycle, {format_time(first)}.")
    cycle = max(cycle for cycle, _ in steps if cycle <= (at or first))
    by_lead = {lead: values for (step_cycle, lead), values in steps.items() if step_cycle == cycle}
    return build_level_winds(airports, cycle, list(by_lead), np.stack(list(by_lead.values()), axis=1))


def read_grib_files(
    paths: Sequence[Path],
    airports: Sequence[Airport],
    fields: Sequence[Field] = WIND_10M,
    *,
    allow_missing: bool = False,
) -> dict[str, dict[Step, Values]]:
    """Return (airport, point, field) values by model and sorted step. Allowed missing fields are NaN."""
    by_step: dict[tuple[str, Step], dict[Field, Values]] = defaultdict(dict)
    labels = {model.name: model.label for model in GRIB_MODELS}
    with GribDecoder() as decoder:
        for path in paths:
            for message in _read_file(decoder, Path(path), airports, fields):
                if message.model not in labels:
                    supported = " and ".join(labels.values())
                    raise UserFileError(f"{path} is from {message.model}. Only {supported} can be used.")
                step, field = (message.cycle, message.lead), message.field
                first_values = by_step[message.model, step].setdefault(field, message.values)
                if not np.allclose(first_values, message.values, atol=0.1):  # packings differ by rounding
                    raise UserFileError(f"{path} has a second, different {field} for {_format_step(step)}.")
    models: dict[str, dict[Step, Values]] = defaultdict(dict)
    unknown = np.full((len(airports), 4), np.nan, np.float32)
    for (model, step), by_field in sorted(by_step.items()):
        if not allow_missing and (missing := [field for field in fields if field not in by_field]):
            raise UserFileError(f"{_describe_files(paths)} has no {missing[0]} for {_format_step(step)}.")
        models[model][step] = np.stack([by_field.get(field, unknown) for field in fields], axis=-1)
    if GFS.name not in models:
        other_labels = " and ".join(labels[name] for name in models)
        advice = other_labels and f" from GFS, only from {other_labels}: add the GFS files"
        raise UserFileError(f"{_describe_files(paths)} has no {fields[0]}{advice}.")
    return dict(models)


def _read_file(
    decoder: GribDecoder, path: Path, airports: Sequence[Airport], fields: Sequence[Field]
) -> Iterator[DecodedField]:
    """Yield `fields` from a GRIB file at the airports' grid points, or raise `UserFileError`."""
    cells = [find_cell(airport.latitude, airport.longitude) for airport in airports]
    try:
        if not path.stat().st_size:
            raise GribError("is empty" if path.is_file() else "is not a regular file")
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            yield from decoder.decode(content, fields, stack_cell_points(cells))
    except OutsideGridError as error:
        raise UserFileError(f"{path} {error}, which leaves {airports[error.cell].icao} outside it.") from None
    except GribError as error:
        raise UserFileError(f"{path} {error}.") from None
    except OSError as error:
        raise UserFileError(f"Cannot read {path}: {error.strerror}.") from None


def _describe_files(paths: Sequence[Path]) -> str:
    """Return the subject of an error message about `paths`."""
    return str(paths[0]) if len(paths) == 1 else "The set of GRIB files"


def _format_step(step: Step) -> str:
    return f"f{step[1]:03d} of {format_time(step[0])}"
