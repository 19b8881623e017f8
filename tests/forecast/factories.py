"""Simulated records, from the demo's weather."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np

from windvane.demo.weather import simulate_gfs_wind_ms, simulate_reported_wind
from windvane.domain.airport_directory import find_airport
from windvane.domain.records import GridWinds, ReportSeries
from windvane.domain.times import DAY, format_time, from_epoch_h, to_epoch_h
from windvane.domain.weather_models import GFS, IFS, find_cell
from windvane.domain.wind import MS_PER_KT

LPMA = find_airport("LPMA")
START = datetime(2026, 2, 1, tzinfo=UTC)


@cache
def make_gfs_cycles(days, airport=LPMA, start=START, leads=GFS.leads_h):
    latitudes, longitudes = np.array(find_cell(airport.latitude, airport.longitude).points).T
    steps = [
        (start + n * GFS.cycle_interval, lead)
        for n in range(days * DAY // GFS.cycle_interval)
        for lead in leads
    ]
    cycle_h, lead_h = np.array([(to_epoch_h(cycle), lead) for cycle, lead in steps]).T
    uv_ms = np.array([simulate_gfs_wind_ms(latitudes, longitudes, *step) for step in steps], np.float32)
    return GridWinds(cycle_h, cycle_h + lead_h, uv_ms)


@cache
def make_ifs_cycles(days, airport=LPMA, start=START):
    """Return the same weather at IFS's steps, with a slowly varying error added."""
    steps = make_gfs_cycles(days, airport, start, IFS.leads_h)
    error_ms = np.sin(steps.valid_epoch_h[:, None, None] / [5, 7], dtype=np.float32)
    return replace(steps, uv_ms=steps.uv_ms + error_ms)


@cache
def make_reports(days, airport=LPMA, start=START):
    times = [start + n * timedelta(minutes=30) for n in range(days * 48)]
    winds = [simulate_reported_wind(airport, time) for time in times]
    return ReportSeries.from_rows(
        (time.timestamp(), speed * MS_PER_KT, direction or None, gust and gust * MS_PER_KT)
        for time, (direction, speed, gust) in zip(times, winds, strict=True)
    )


def write_gfs(path, steps, airport=LPMA):
    points = find_cell(airport.latitude, airport.longitude).points
    rows = [
        f"{format_time(from_epoch_h(cycle))},{format_time(from_epoch_h(valid))},{lat},{lon},{u},{v}"
        for cycle, valid, uv in zip(
            steps.cycle_epoch_h, steps.valid_epoch_h, steps.uv_ms.tolist(), strict=True
        )
        for (lat, lon), (u, v) in zip(points, uv, strict=True)
    ]
    path.write_text("\n".join(["cycle,valid_time,latitude,longitude,u10_ms,v10_ms", *rows]))
    return path


def write_reports(path, series):
    columns = series.direction_deg_true, series.speed_ms / MS_PER_KT, series.gust_ms / MS_PER_KT
    rows = [
        ",".join(
            [format_time(datetime.fromtimestamp(time, UTC)), *(f"{x:.0f}".replace("nan", "") for x in wind)]
        )
        for time, *wind in zip(series.epoch_s, *columns, strict=True)
    ]
    path.write_text("\n".join(["time,direction_deg,speed_kt,gust_kt", *rows]))
    return path
