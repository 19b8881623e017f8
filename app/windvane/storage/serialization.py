"""Converts records to rows and bytes, and back. Corrupt bytes raise `CorruptDataError`.

Stored names are mapped explicitly, so renaming a field never changes a stored format.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import groupby
from typing import Any, NewType, TypeVar

import numpy as np
from pydantic import ConfigDict, TypeAdapter, ValidationError

from windvane.aviation.shear import LevelWinds
from windvane.aviation.taf import PARSER_VERSION, parse_taf
from windvane.compat import arrays_v1
from windvane.compat.risk_v2 import pad_corrections
from windvane.domain.errors import CorruptDataError
from windvane.domain.records import (
    MEDIAN,
    P10,
    P90,
    VARIABLE,
    ConvectiveGusts,
    Distribution,
    Floats,
    Forecast,
    GridWinds,
    Integers,
    ModelForecast,
    Report,
    Taf,
    concatenate_records,
)
from windvane.domain.times import from_epoch_h
from windvane.storage import array_codec
from windvane.storage.array_codec import Precision

Record = TypeVar("Record")


def map_stored_names(unchanged: str, **renamed: str) -> dict[str, str]:
    """Return the stored name of each field: those in `unchanged`, and `field_name="stored_name"` pairs."""
    return {name: name for name in unchanged.split()} | renamed


def build_json_adapter(record_type: type[Record], stored_names: Mapping[str, str]) -> TypeAdapter[Record]:
    """Return an adapter for a dataclass, and those nested in it. An unmapped field raises `KeyError`."""
    config = ConfigDict(alias_generator=lambda name: stored_names[name], serialize_by_alias=True)
    # pydantic accepts no `config` for a bare dataclass.
    return TypeAdapter(NewType("Stored", record_type), config=config)  # type: ignore[arg-type]


REPORT_COLUMNS = map_stored_names("icao time speed_ms direction_deg_true gust_ms raw corrected")
_FORECAST_COLUMNS = map_stored_names(
    "icao issued_at cycle basis models last_report_at persistence_speed_ms persistence_direction_deg_true"
)
_FORECAST_ARRAYS = map_stored_names(
    "valid_epoch_h gfs_uv_ms stft_uv_ms is_beyond_training is_mixed window_weights outlook_weights"
)
_MODEL_ARRAY = "{}_uv_ms"
_DISTRIBUTION_ARRAYS = map_stored_names(
    "p_direction direction_deg_true p_direction_within_20deg speed_ms p_gust gust_ms gust_p90_ms "
    "p_gust_by_direction speed_by_direction_ms gust_lift_ms coded_excess_ms spread corrections"
)
_CONVECTIVE_ARRAYS = map_stored_names("p_convective_by_direction convective_gust_ms convective_spread")
_TAF_KEYS = map_stored_names(
    "icao issued_at valid_from valid_to raw groups withdrawn unreadable is_cancelled "
    "change probability_pct start end becoming_until speed_ms direction_deg_true gust_ms weather"
)
_TAF_ADAPTER = build_json_adapter(Taf, _TAF_KEYS)
_TAF_PREFIX = b'{"parser_version":%d,' % PARSER_VERSION

# By stored name. Values that a response quotes are exact: unlisted arrays, and `exact_columns`.
# The others are only summed over, which cancels most of the rounding error. They are rounded just
# enough to fit a forecast into 1.5 SQLite pages.
_PRECISIONS = {
    "p_direction": Precision(5, 2**-9, (VARIABLE,)),
    "p_gust_by_direction": Precision(4, 2**-8),
    "speed_by_direction_ms": Precision(7),
    "speed_ms": Precision(4, 0, (P10, MEDIAN, P90)),
    "gust_lift_ms": Precision(7),
    "coded_excess_ms": Precision(7),
    "spread": Precision(6),
    "p_convective_by_direction": Precision(4, 2**-9),
    "convective_gust_ms": Precision(7),
    "convective_spread": Precision(5),
    "corrections": Precision(6),
}
_EMPTY_GRID = GridWinds(np.empty(0, np.int64), np.empty(0, np.int64), np.empty((0, 4, 2), np.float32))


def _to_stored(record: object, stored_names: Mapping[str, str]) -> dict[str, Any]:
    """Return the fields of `record`, keyed by their stored names."""
    return {stored: getattr(record, name) for name, stored in stored_names.items()}


def _to_fields(values: Mapping[Any, Any], stored_names: Mapping[str, str]) -> dict[str, Any]:
    """Return the stored `values`, keyed by their field names, omitting absent ones."""
    return {name: values[stored] for name, stored in stored_names.items() if stored in values}


def pack_report(report: Report) -> dict[str, Any]:
    return _to_stored(report, REPORT_COLUMNS)


def unpack_report(row: Mapping[Any, Any]) -> Report:
    return Report(**{name: row[column] for name, column in REPORT_COLUMNS.items()})


def pack_grid(winds: GridWinds, model: str = "gfs") -> bytes:
    """Pack the winds of exactly one cycle, at four points or at one that stands for all four."""
    (cycle_epoch_h,) = set(winds.cycle_epoch_h.tolist())
    lead_h = winds.valid_epoch_h - cycle_epoch_h
    arrays = {
        "cycle_epoch_h": np.array(cycle_epoch_h, np.int32),
        "lead_h": lead_h.astype(np.min_scalar_type(-1 - int(np.abs(lead_h).max()))),
        "uv_ms": winds.uv_ms.astype(np.float32, copy=False),
    }
    return array_codec.pack_exact(model, arrays)


def unpack_grid(packed_cycles: Iterable[bytes], model: str = "gfs") -> GridWinds:
    """Unpack any number of cycles into one series."""
    series = [_EMPTY_GRID]
    for is_version_1, batch in groupby(packed_cycles, arrays_v1.is_version_1):
        if is_version_1:
            series.append(arrays_v1.unpack_grid(batch))
            continue
        for cycles in array_codec.unpack_exact_batch(model, batch):
            cycle_h = cycles["cycle_epoch_h"].repeat(cycles["lead_h"].shape[1])
            valid_h = cycle_h + cycles["lead_h"].ravel()
            uv_ms = cycles["uv_ms"].reshape(len(valid_h), -1, 2)
            series.append(GridWinds(cycle_h, valid_h, uv_ms.repeat(4 // uv_ms.shape[1], axis=1)))
    return concatenate_records(series)


def pack_forecast(forecast: Forecast) -> dict[str, Any]:
    """Return the row of the `forecasts` table. An array that is None is left out."""
    values = _to_stored(forecast, _FORECAST_ARRAYS) | _to_stored(forecast.distribution, _DISTRIBUTION_ARRAYS)
    if forecast.distribution.p_convective_by_direction.any():
        values |= _to_stored(forecast.distribution, _CONVECTIVE_ARRAYS)
    arrays = {name: array for name, array in values.items() if array is not None}
    models = forecast.further_models.items()
    arrays |= {_MODEL_ARRAY.format(name): model.uv_ms for name, model in models}
    return _to_stored(forecast, _FORECAST_COLUMNS) | {
        "further_models": {name: [int(model.cycle.timestamp()), model.weight] for name, model in models},
        "last_valid_time": from_epoch_h(forecast.valid_epoch_h[-1]),
        "reporting_hours": sum(1 << int(hour) for hour in forecast.reporting_hours),
        "hours": array_codec.pack_compressed("forecast", arrays, _PRECISIONS),
    }


def unpack_forecast(row: Mapping[Any, Any]) -> Forecast:
    """Rebuild a forecast from its row of the `forecasts` table, in any released format."""
    if arrays_v1.is_version_1(row["hours"]):
        arrays, distribution = arrays_v1.unpack_forecast(row["hours"])
    else:
        arrays = array_codec.unpack_compressed("forecast", row["hours"])
        values = _to_fields(arrays, _DISTRIBUTION_ARRAYS)
        values |= _to_fields(arrays, _CONVECTIVE_ARRAYS) or _get_empty_convective(len(values["speed_ms"]))
        values["corrections"] = pad_corrections(values["corrections"])
        distribution = Distribution(**values)
    return Forecast(
        **{name: row[column] for name, column in _FORECAST_COLUMNS.items()},
        **_to_fields(arrays, _FORECAST_ARRAYS),
        distribution=distribution,
        further_models={
            name: ModelForecast(from_epoch_h(cycle_s // 3600), weight, arrays[_MODEL_ARRAY.format(name)])
            for name, (cycle_s, weight) in (row["further_models"] or {}).items()
        },
        reporting_hours=unpack_hours_of_day(row["reporting_hours"]),
    )


@lru_cache
def _get_empty_convective(hour_count: int) -> dict[str, Floats]:
    """Return read-only zeros, which all the forecasts that have no convective gusts share."""
    arrays = ConvectiveGusts.build_empty(hour_count)._asdict()
    for array in arrays.values():
        array.flags.writeable = False
    return arrays


@lru_cache
def unpack_hours_of_day(bitmask: int) -> frozenset[int]:
    """Return the hours from 0 to 23 whose bits are set in `bitmask`."""
    return frozenset(hour for hour in range(24) if bitmask >> hour & 1)


def pack_level_winds(winds: LevelWinds) -> bytes:
    arrays = {"valid_epoch_h": winds.valid_epoch_h, "levels": winds.levels, "surface": winds.surface}
    return array_codec.pack_compressed("winds aloft", arrays, {})


def unpack_level_winds(cycle_epoch_h: int, level_hpa: Integers, packed: bytes) -> LevelWinds:
    if arrays_v1.is_version_1(packed):
        arrays = arrays_v1.unpack_level_winds(len(level_hpa), packed)
    else:
        arrays = array_codec.unpack_compressed("winds aloft", packed)
    return LevelWinds(cycle_epoch_h, level_hpa, arrays["valid_epoch_h"], arrays["levels"], arrays["surface"])


def pack_sums(sums: Mapping[str, Floats]) -> bytes:
    """Pack one day's sums, which must all have the same length."""
    return array_codec.pack_table("daily sums", sums)


def unpack_sums(packed: bytes, prefix: str = "") -> dict[str, Floats]:
    """Unpack those of one day's sums whose names start with `prefix`."""
    if arrays_v1.is_version_1(packed):
        return {name: sums for name, sums in arrays_v1.unpack_sums(packed).items() if name.startswith(prefix)}
    return array_codec.unpack_table("daily sums", packed, prefix)


def pack_taf(taf: Taf) -> bytes:
    return _TAF_PREFIX + _TAF_ADAPTER.dump_json(taf)[1:]


def unpack_taf(packed: bytes) -> Taf:
    """Unpack a TAF. If another version of the parser read it, parse its text again."""
    try:
        stored = _TAF_ADAPTER.validate_json(packed)
    except ValidationError:
        raise CorruptDataError("TAF") from None
    if packed.startswith(_TAF_PREFIX):
        return stored
    taf = parse_taf(stored.icao, stored.issued_at, stored.raw, (stored.valid_from, stored.valid_to))
    return taf if taf.groups or taf.withdrawn else stored  # with the groups that the feed decoded
