"""Training cases for the risk model: the station model's hindcasts, beside the bulletins and the reports."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.random import Generator

from windvane.aviation.taf import is_prevailing
from windvane.domain.records import Floats, ReportSeries, Taf, TafGroup, Weather
from windvane.domain.times import HOUR
from windvane.domain.wind import MS_PER_KT, compute_angle_diff
from windvane.features.bulletins import FEATURE_NAMES, Bulletins, TafColumn
from windvane.forecast.matching import ForecastHours, find_nearest_reports
from windvane.forecast.quality_control import filter_reports
from windvane.inference.risk import build_risk_inputs
from windvane.inference.station import StationOutput
from windvane.verification.hindcast import iter_hindcast_batches
from windvane_training.datasets.site import Station
from windvane_training.datasets.station_cases import build_targets
from windvane_training.datasets.window_cases import get_replay_start, load_model_pair

# A row is drawn with this probability divided by its horizon plus the offset. The factor is for rows whose
# bulletins have convection, which is rare. That is an input, so it adds no bias.
DRAW_RATE, HORIZON_OFFSET_H, CONVECTIVE_FACTOR = 1.0, 4, 4
_CONVECTIVE_COLUMNS = [
    TafColumn.NEARBY_STORM,
    TafColumn.TEMPORARY_WEIGHT,
    FEATURE_NAMES.index("report_storm"),
]
# ICAO Annex 3, appendix 5, 1.3.2: smaller changes of wind need no change group, and smaller gusts no code.
MIN_CHANGE_MS, MIN_TURN_DEG = 9.5 * MS_PER_KT, 60
ROUTINE_INTERVAL = 5 * HOUR
ICAO_HABIT_CODE = "EAAA"  # any airport outside North America
TAF_HORIZON_H = 28
_CONVECTION = Weather.THUNDERSTORM | Weather.SQUALL | Weather.CUMULONIMBUS | Weather.SHOWERS


def draw_station_cases(directories: tuple[Path, Path], station: Station) -> dict[str, Floats]:
    """Return cases from a hindcast of `station`, with its TAFs, with imitated ones, and with none."""
    site, tafs, reports = station.read_with_bulletins()
    models, start = load_model_pair(directories), get_replay_start(site)
    batches = iter_hindcast_batches(models, site.airport, site.gfs, site.reports, start, hours=TAF_HORIZON_H)
    rng, truth = np.random.default_rng(list(site.airport.icao.encode())), filter_reports(site.reports)
    variants = [
        Bulletins(site.airport.icao, tafs, reports),
        Bulletins(ICAO_HABIT_CODE, imitate_icao_tafs(tafs, rng), reports),
        Bulletins(site.airport.icao, [], reports),
    ]
    return concatenate_cases(
        _draw_cases(batch.hours, bulletins, truth, rng) for batch in batches for bulletins in variants
    )


def _draw_cases(
    hours: ForecastHours, bulletins: Bulletins, reports: ReportSeries, rng: Generator
) -> dict[str, Floats]:
    """Return the input tensors and labels of a sample of `hours`, which were forecast without `bulletins`."""
    rows, features = bulletins.compute_features(hours.issued_epoch_s, hours.valid_epoch_h)
    truth = find_nearest_reports(reports, hours.valid_epoch_h[rows])
    factor = np.where(features[:, _CONVECTIVE_COLUMNS].any(axis=1), CONVECTIVE_FACTOR, 1)
    is_drawn = rng.random(len(rows)) < factor * DRAW_RATE / (hours.horizon_h[rows] + HORIZON_OFFSET_H)
    is_drawn &= np.isfinite(truth.speed_ms)
    cases = build_risk_inputs(
        StationOutput.from_distribution(hours.distribution), rows[is_drawn], features[is_drawn]
    )
    cases |= build_targets(truth[is_drawn], rng)
    return {name: values.astype(np.float32) for name, values in cases.items()}


def concatenate_cases(parts: Iterable[dict[str, Floats]]) -> dict[str, Floats]:
    parts = list(filter(None, parts))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]} if parts else {}


def imitate_icao_tafs(tafs: Sequence[Taf], rng: Generator) -> list[Taf]:
    """Rewrite detailed TAFs in the habit of most countries: fewer issues and winds, and longer TEMPOs."""
    routine: list[Taf] = []
    for taf in tafs:
        if not routine or taf.issued_at - routine[-1].issued_at >= ROUTINE_INTERVAL:
            routine.append(replace(taf, groups=tuple(_coarsen_groups(taf.groups, rng))))
    return routine


def _coarsen_groups(groups: Sequence[TafGroup], rng: Generator) -> Iterator[TafGroup]:
    """Yield `groups` with only significant wind changes, and convection in randomly widened TEMPOs."""
    wind = None
    for group in groups:
        if (group.gust_ms or 0) < (group.speed_ms or 0) + MIN_CHANGE_MS:
            group = replace(group, gust_ms=None)
        temporary = group
        if is_prevailing(group):
            wind = group if wind is None or _is_significant_change(wind, group) else wind
            yield replace(
                group,
                speed_ms=wind.speed_ms,
                direction_deg_true=wind.direction_deg_true,
                gust_ms=wind.gust_ms,
                weather=group.weather & ~_CONVECTION,
            )
            if not group.weather & _CONVECTION:
                continue
            temporary = replace(group, change="TEMPO", speed_ms=None, direction_deg_true=None, gust_ms=None)
        yield replace(
            temporary,
            probability_pct=(None, 30, 40)[rng.integers(3)],
            start=group.start - int(rng.integers(3)) * HOUR,
            end=group.end + int(rng.integers(3)) * HOUR,
            becoming_until=None,
        )


def _is_significant_change(before: TafGroup, after: TafGroup) -> bool:
    """Return whether the mean or the peak changes by `MIN_CHANGE_MS`, or a fresh wind by `MIN_TURN_DEG`."""
    before_ms, after_ms = before.speed_ms or 0, after.speed_ms or 0
    directions_deg = np.array([before.direction_deg_true, after.direction_deg_true], float)
    has_turned = abs(compute_angle_diff(*directions_deg)) >= MIN_TURN_DEG
    peak_change_ms = abs((after.gust_ms or after_ms) - (before.gust_ms or before_ms))
    is_fresh = max(before_ms, after_ms) >= MIN_CHANGE_MS
    return bool(max(abs(after_ms - before_ms), peak_change_ms) >= MIN_CHANGE_MS or (has_turned and is_fresh))
