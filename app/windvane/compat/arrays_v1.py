"""Reads the packed arrays of version 1. They have no header, so their layout is defined here."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from windvane.domain.errors import CorruptDataError
from windvane.domain.records import (
    CORRECTIONS,
    MEDIAN,
    P10,
    P90,
    SPREAD_OFFSET_MS,
    ConvectiveGusts,
    Distribution,
    Floats,
    GridWinds,
)
from windvane.domain.wind import MS_PER_KT

_GRID_ROW = np.dtype([("cycle_epoch_h", "<i4"), ("valid_epoch_h", "<i4"), ("uv_ms", "<f4", (4, 2))])
_FORECAST_HOUR = np.dtype(
    [
        ("valid_epoch_h", "<i4"),
        ("gfs_uv_ms", "<f4", 2),
        ("stft_uv_ms", "<f4", 2),
        ("direction_deg_true", "<f4"),
        ("p_direction_within_20deg", "<f4"),
        ("speed_ms", "<f4", 11),
        ("gust_excess_ms", "<f4", 7),
        ("p_direction", "<f2", 37),
        ("speed_scale_ms", "<f2", 37),
        ("speed_shape", "<f2", 11),
    ]
)
_EXCESS_LEVELS = np.array([0.01, 0.1, 0.5, 0.75, 0.9, 0.97, 0.99])
_EXCESS_MEDIAN, _EXCESS_P90 = 2, 4
_SCORES = ("cases", "speed_error_ms", "within_5kt", "directed_cases", "within_20deg")
_SUM_NAMES = (
    *(forecaster + score for forecaster in ("", "gfs_", "persistence_") for score in _SCORES),
    *("flags_raised", "flags_right", "surprise", "surprise_x", "variance", "variance_x", "variance_xx"),
)
_DAY_OF_SUMS = np.dtype([("sums", "<f4", (24, len(_SUM_NAMES)))])


def is_version_1(packed: bytes) -> bool:
    return packed[:1] == b"\x01"


def unpack_grid(packed_cycles: Iterable[bytes]) -> GridWinds:
    arrays = _unpack("gfs", _GRID_ROW, packed_cycles)
    return GridWinds(arrays["cycle_epoch_h"], arrays["valid_epoch_h"], arrays["uv_ms"])


def is_consistent_cycle(steps: GridWinds, cycle_epoch_h: int, last_lead_h: int) -> bool:
    """Return whether `steps` agree with their row's other columns, which must stand in for a checksum."""
    return bool(
        steps.valid_epoch_h[-1:].tolist() == [cycle_epoch_h + last_lead_h]
        and (steps.cycle_epoch_h == cycle_epoch_h).all()
        and (np.diff(steps.valid_epoch_h, prepend=cycle_epoch_h - 1) > 0).all()
        and np.isfinite(steps.uv_ms).all()
    )


def unpack_forecast(packed: bytes) -> tuple[dict[str, NDArray[Any]], Distribution]:
    """Return the forecast's own arrays, by stored name, and its distribution."""
    arrays = _unpack("forecast", _FORECAST_HOUR, [packed])
    forecast_arrays = {name: arrays.pop(name) for name in ("valid_epoch_h", "gfs_uv_ms", "stft_uv_ms")}
    return forecast_arrays, convert_v1_distribution(**arrays)


def convert_v1_distribution(**arrays: Floats) -> Distribution:
    """Build a distribution from the seven arrays that version 1 stored, and that its station bundles output.

    The quoted winds are unchanged. Its gust was independent of the mean, and coded from 10 kt above it.
    """
    speed_ms, scale_ms, shape = arrays["speed_ms"], arrays["speed_scale_ms"], arrays["speed_shape"]
    quantiles_ms = arrays["gust_excess_ms"]
    log_odds, steps_ms = np.log(_EXCESS_LEVELS / (1 - _EXCESS_LEVELS)), np.diff(quantiles_ms) + 1e-5
    # Linear in log odds between the quantiles, and beyond the highest.
    fractions = ((9.5 * MS_PER_KT - quantiles_ms[:, :-1]) / steps_ms).clip(0, [1] * 5 + [30])
    p_gust = 1 / (1 + np.exp(log_odds[0] + fractions @ np.diff(log_odds)))
    fractions = (np.log(2 / p_gust - 1)[:, None] - log_odds[:-1]) / np.diff(log_odds)
    excess_ms = quantiles_ms[:, 0] + (fractions.clip(0, [1] * 5 + [np.inf]) * steps_ms).sum(axis=1)

    gust_ms = speed_ms[:, MEDIAN] + quantiles_ms[:, _EXCESS_MEDIAN].clip(min=0)
    excess_spread_ms = quantiles_ms[:, _EXCESS_P90] - quantiles_ms[:, _EXCESS_MEDIAN]
    gust_p90_ms = gust_ms + np.hypot(speed_ms[:, P90] - speed_ms[:, MEDIAN], excess_spread_ms)
    typical_ms = (scale_ms * arrays["p_direction"]).sum(axis=1, keepdims=True)
    mean_scales_ms = typical_ms * np.diff(shape[:, [P10, MEDIAN, P90]]) / np.log(9)
    gust_scales_ms = np.hypot(mean_scales_ms, excess_spread_ms[:, None] / np.log(9) * [0.3, 0.8])
    base_ms = typical_ms + SPREAD_OFFSET_MS
    spread = np.hstack([mean_scales_ms / base_ms, gust_scales_ms / (base_ms + excess_ms[:, None])])
    return Distribution(
        p_direction=arrays["p_direction"],
        direction_deg_true=arrays["direction_deg_true"],
        p_direction_within_20deg=arrays["p_direction_within_20deg"],
        speed_ms=speed_ms,
        p_gust=p_gust.astype(np.float32),
        gust_ms=gust_ms.astype(np.float32),
        gust_p90_ms=gust_p90_ms.astype(np.float32),
        p_gust_by_direction=np.broadcast_to(p_gust[:, None], scale_ms.shape).astype(np.float32),
        speed_by_direction_ms=(scale_ms * shape[:, [MEDIAN]]).astype(np.float32),
        gust_lift_ms=excess_ms.astype(np.float32),
        coded_excess_ms=excess_ms.astype(np.float32),
        spread=spread.astype(np.float32),
        **ConvectiveGusts.build_empty(len(speed_ms))._asdict(),
        corrections=np.zeros((len(speed_ms), len(CORRECTIONS)), np.float32),
    )


def unpack_level_winds(level_count: int, packed: bytes) -> dict[str, NDArray[Any]]:
    row = np.dtype([("valid_epoch_h", "<i4"), ("levels", "<f4", (level_count, 3)), ("surface", "<f4", 3)])
    return _unpack("winds aloft", row, [packed])


def unpack_sums(packed: bytes) -> dict[str, Floats]:
    """Decode one day's sums from format version 1, as arrays over the horizon, by name."""
    by_horizon = _unpack("daily sums", _DAY_OF_SUMS, [packed])["sums"][0]
    return dict(zip(_SUM_NAMES, by_horizon.T.astype(float), strict=True))


def _unpack(kind: str, row: np.dtype[np.void], blobs: Iterable[bytes]) -> dict[str, NDArray[Any]]:
    """Concatenate the rows of `blobs`. With no checksum, only a wrong length or time shows corruption."""
    bodies = [blob[1:] for blob in blobs]
    if not all(body and len(body) % row.itemsize == 0 for body in bodies):
        raise CorruptDataError(kind)
    rows, arrays = np.frombuffer(b"".join(bodies), row), {}
    for name in row.names or ():
        is_time = name.endswith("_epoch_h")
        arrays[name] = rows[name].astype(np.int64 if is_time else np.float32)
        if is_time and ((rows[name] <= 0) | (rows[name] > 10**7)).any():
            raise CorruptDataError(kind)
    return arrays
