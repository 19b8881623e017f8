"""Factories for forecasts with exactly known values."""

from datetime import UTC, datetime

import numpy as np

from windvane.domain.records import (
    CORRECTIONS,
    P90,
    SPEED_LEVELS,
    SPREAD_OFFSET_MS,
    VARIABLE,
    ConvectiveGusts,
    Distribution,
    Forecast,
)
from windvane.domain.times import HOUR, to_epoch_h
from windvane.domain.wind import MS_PER_KT, compute_vector, round_direction

NOW = datetime(2026, 3, 4, 10, tzinfo=UTC)


def make_distribution(*winds, spread=0.0, p_hit=0.9):
    """Build one hour per (direction or None for VRB, speed in knots[, gust]). Zero spread is certain."""
    rows = [(np.nan if wind[0] is None else wind[0], wind[1], wind[-1]) for wind in winds]
    direction_deg, speed_kt, gust_kt = np.array(rows, dtype=float).T
    classes = np.nan_to_num(round_direction(direction_deg) / 10 - 1, nan=VARIABLE).astype(int)
    shape = 1 + spread * np.log(SPEED_LEVELS / (1 - SPEED_LEVELS))
    speed_ms, gust_ms = speed_kt * MS_PER_KT, gust_kt * MS_PER_KT
    p_gust, by_direction = (gust_kt > speed_kt) * 1.0, np.ones(VARIABLE + 1)
    medians_ms = np.column_stack([speed_ms, speed_ms, gust_ms, gust_ms])
    return Distribution(
        p_direction=np.eye(VARIABLE + 1)[classes],
        direction_deg_true=np.nan_to_num(direction_deg, nan=90),
        p_direction_within_20deg=np.full(len(winds), p_hit),
        speed_ms=np.outer(speed_ms, shape),
        p_gust=p_gust,
        gust_ms=gust_ms,
        gust_p90_ms=gust_ms + speed_ms * (shape[P90] - 1),
        p_gust_by_direction=np.outer(p_gust, by_direction),
        speed_by_direction_ms=np.outer(speed_ms, by_direction),
        gust_lift_ms=gust_ms - speed_ms,
        coded_excess_ms=gust_ms - speed_ms,
        spread=spread * speed_ms[:, None] / (medians_ms + SPREAD_OFFSET_MS),
        **ConvectiveGusts.build_empty(len(winds))._asdict(),
        corrections=np.zeros((len(winds), len(CORRECTIONS))),
    )


def make_forecast(*winds, icao="LPMA", issued_at=NOW, spread=0.0, p_hit=0.9, **changes):
    """Build a forecast from the hour after `issued_at`. The default is 25 hours of 360° at 12 kt."""
    winds = winds or [(360, 12)] * 25
    uv_ms = np.tile(compute_vector(10 * MS_PER_KT, 350), (len(winds), 1))
    fields = {
        "cycle": NOW - 4 * HOUR,
        "basis": "local",
        "models": {"stft": "made", "station": "made"},
        "valid_epoch_h": to_epoch_h(issued_at) + 1 + np.arange(len(winds)),
        "gfs_uv_ms": uv_ms,
        "stft_uv_ms": 1.1 * uv_ms,
        "distribution": make_distribution(*winds, spread=spread, p_hit=p_hit),
        "last_report_at": issued_at,
        "persistence_speed_ms": None,
        "persistence_direction_deg_true": None,
        "reporting_hours": frozenset(range(24)),
    }
    return Forecast(icao, issued_at, **fields | changes)
