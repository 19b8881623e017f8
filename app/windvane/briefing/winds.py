"""Responses that show the weather model's winds: at the four grid points, and aloft with their shear."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import islice
from math import isnan

import numpy as np

from windvane.aviation.shear import Layers, LevelWinds, compute_layers
from windvane.aviation.wind_coding import QuotedWinds
from windvane.briefing.hour_columns import compute_speed_and_direction, round_to_list
from windvane.briefing.schemas.winds import (
    AloftReply,
    GridReply,
    HourAloft,
    Level,
    SurfaceWind,
    Vector,
    WindAloft,
)
from windvane.briefing.status import Freshness, RequestTime, derive_status, list_cycle_warnings
from windvane.domain.airports import Airport
from windvane.domain.records import Floats, Forecast, GridWinds
from windvane.domain.times import DEFAULT_HOURS, HOUR, from_epoch_h
from windvane.domain.weather_models import find_cell
from windvane.domain.wind import MS_PER_KT, compute_vector

ALOFT_NOTE = "This shows broad shear between GFS's levels. It cannot see microbursts or rotors."


def build_grid_response(
    airport: Airport, steps: GridWinds, hourly: GridWinds, request_time: RequestTime
) -> GridReply:
    """Return GFS's `steps` and STF-T's `hourly` winds by grid point. Only the cycle's age sets the status."""
    cycle = from_epoch_h(steps.cycle_epoch_h.max())
    warnings = list_cycle_warnings(cycle, request_time)
    points = find_cell(airport.latitude, airport.longitude).points
    series = zip(points, _split_by_point(steps), _split_by_point(hourly), strict=True)
    return {
        "icao": airport.icao,
        "gfs_cycle": cycle,
        "status": derive_status(warnings),
        "warnings": warnings,
        "points": [
            {"latitude": latitude, "longitude": longitude, "gfs": gfs, "hourly": stft}
            for (latitude, longitude), gfs, stft in series
        ],
    }


def _split_by_point(winds: GridWinds) -> list[list[Vector]]:
    """Return the u and v of `winds` as one time series for each grid point."""
    times = list(map(from_epoch_h, winds.valid_epoch_h.tolist()))
    return [
        [{"valid_time": time, "u_ms": u, "v_ms": v} for time, u, v in zip(times, *point, strict=True)]
        for point in round_to_list(winds.uv_ms.transpose(1, 2, 0), 3)
    ]


def build_aloft_response(
    airport: Airport,
    steps: LevelWinds,
    forecast: Forecast | None,
    request_time: RequestTime,
    hours: int = DEFAULT_HOURS,
    *,
    include_now: bool = False,
) -> AloftReply:
    """Return the winds aloft for up to `hours` after now. `include_now` adds an hour valid exactly now."""
    now, cycle = request_time.now, from_epoch_h(steps.cycle_epoch_h)
    winds = steps.interpolate_hourly()
    start, end = now - timedelta(seconds=include_now), now + hours * HOUR
    epoch_s = winds.valid_epoch_h * 3600
    winds = winds[(epoch_s > start.timestamp()) & (epoch_s <= end.timestamp())]
    freshness = Freshness(forecast.issued_at if forecast else now, cycle, now, frozenset())
    warnings = freshness.list_warnings(request_time)
    return {
        "icao": airport.icao,
        "gfs_cycle": cycle,
        "status": derive_status(warnings),
        "warnings": warnings,
        "note": ALOFT_NOTE,
        "hours": list(_iter_hours_aloft(airport, winds, forecast)),
    }


def _iter_hours_aloft(airport: Airport, winds: LevelWinds, forecast: Forecast | None) -> Iterator[HourAloft]:
    """Yield each hour of `winds`. The surface wind is from `forecast` if it has that hour, else from GFS."""
    forecast_uv_ms = _map_forecast_winds(forecast) if forecast else {}
    hours_h = winds.valid_epoch_h.tolist()
    surface_uv_ms = np.reshape(
        [forecast_uv_ms.get(hour_h, winds.surface[row, :2]) for row, hour_h in enumerate(hours_h)], (-1, 2)
    )
    layers = compute_layers(winds, surface_uv_ms, airport.elevation_ft)
    levels, level_counts = _iter_levels(layers), layers.level_counts.tolist()
    for hour_h, wind, count in zip(hours_h, build_winds_aloft(surface_uv_ms), level_counts, strict=True):
        surface: SurfaceWind = {**wind, "source": "forecast" if hour_h in forecast_uv_ms else "gfs"}
        yield {
            "valid_time": from_epoch_h(hour_h),
            "surface": None if isnan(wind["speed_kt"]) else surface,
            "levels": list(islice(levels, count)),
        }


def _map_forecast_winds(forecast: Forecast) -> dict[int, Floats]:
    """Return the forecast's quoted wind as (u, v) in m/s, by valid epoch hour."""
    winds = QuotedWinds.from_distribution(forecast.distribution)
    uv_ms = compute_vector(winds.speed_kt * MS_PER_KT, winds.direction_deg_true)
    return dict(zip(forecast.valid_epoch_h.tolist(), uv_ms, strict=True))


def build_winds_aloft(vectors_ms: Sequence[Floats] | Floats) -> list[WindAloft]:
    """Convert each (u, v) vector to rounded components, a speed and a direction."""
    uv_ms = np.reshape(vectors_ms, (-1, 2))
    columns = zip(round_to_list(uv_ms, 3), *compute_speed_and_direction(uv_ms), strict=True)
    return [
        {"u_ms": u, "v_ms": v, "speed_kt": speed_kt, "direction_deg_true": direction_deg or None}
        for (u, v), speed_kt, direction_deg in columns
    ]


def _iter_levels(layers: Layers) -> Iterator[Level]:
    """Yield the response's levels of each hour in turn."""
    rounded = round_to_list([layers.height_m, layers.shear_kt, layers.shear_kt_per_1000ft])
    rows = zip(layers.level_hpa.tolist(), layers.above_aerodrome_ft.tolist(), *rounded, strict=True)
    for wind, row in zip(build_winds_aloft(layers.uv_ms), rows, strict=True):
        level_hpa, above_ft, height_m, shear_kt, shear_rate = row
        yield {
            "level_hpa": level_hpa,
            "height_m": height_m,
            "height_above_aerodrome_ft": round(above_ft),
            **wind,
            "shear_kt": None if isnan(shear_kt) else shear_kt,
            "shear_kt_per_1000ft": None if isnan(shear_rate) else shear_rate,
        }
