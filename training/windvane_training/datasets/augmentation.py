"""Random transformations of a station's record: other climates, other gust rules, and outages.

Most training stations have a model wind for only one spring and summer.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from windvane.domain.airports import Airport
from windvane.domain.records import Floats, GridWinds, ReportSeries
from windvane.domain.times import STEP_HOURS
from windvane.domain.wind import MS_PER_KT, compute_speed, to_whole_knots
from windvane.features.gusts import (
    EXCESS_WIDTH,
    ICAO_RULE,
    SMALL_GUST_RULE,
    GustRule,
    compute_typical_excess_ms,
)
from windvane.features.timeline import to_complex_winds
from windvane.forecast.matching import find_nearest_reports

# Upper bound of the error that a day of lead time adds to each component of GFS's 10 m wind.
MAX_ADDED_ERROR_MS = 0.7
# The error of each component that an imitated second model does not share with GFS.
SECOND_MODEL_ERROR_MS = 0.6

# A VRB report stays variable unless the added wind is at least this strong.
MAX_VARIABLE_BREEZE_MS = 2.5


def draw_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def remove_sawtooth(steps: GridWinds) -> GridWinds:
    """Equalize the mean speed of odd and even steps, for archives that alternate analyses and forecasts."""
    speed_ms, is_odd = compute_speed(steps.uv_ms), steps.valid_epoch_h // STEP_HOURS % 2 == 1
    if is_odd.all() or not is_odd.any():
        return steps
    factor = float((speed_ms[~is_odd].mean() + 0.01) / (speed_ms[is_odd].mean() + 0.01))
    return replace(steps, uv_ms=steps.uv_ms * np.where(is_odd, factor, 1).astype(np.float32)[:, None, None])


def to_complex_reports(reports: ReportSeries) -> Any:
    """Return the reported winds in the convention of `to_complex_winds`, and NaN without a direction."""
    return reports.speed_ms * np.exp(1j * np.radians(reports.direction_deg_true))


def from_complex_winds(winds: Any) -> Floats:
    """Invert `to_complex_winds`, giving (..., component)."""
    return -np.stack([winds.imag, winds.real], axis=-1).astype(np.float32)


def select_daytime_reports(reports: ReportSeries, longitude: float) -> ReportSeries:
    """Return the reports from 06:00 to 20:00 solar time."""
    solar_hour = (reports.epoch_s / 3600 + longitude / 15) % 24
    return reports[(solar_hour >= 6) & (solar_hour <= 20)]


def simulate_outages(
    rng: Generator, track: GridWinds, reports: ReportSeries, issue_h: int, longitude: float
) -> tuple[GridWinds, ReportSeries]:
    """Add what a live service sees and an archive lacks: error growth, gaps and sensor changes."""
    growth = np.clip((track.valid_epoch_h - issue_h - 3) / 24, 0, None)[:, None]
    track = _add_smooth_noise(rng, track, rng.uniform(0, MAX_ADDED_ERROR_MS) * growth)
    if rng.random() < 0.06:  # a missing step
        step_h = (issue_h + int(rng.integers(3, 30))) // STEP_HOURS * STEP_HOURS
        track = track[np.abs(track.valid_epoch_h - step_h) >= STEP_HOURS]
    if rng.random() < 0.04:
        return track, reports[:0]
    if rng.random() < 0.12:  # a new installation
        reports = reports[reports.epoch_s > (issue_h - draw_log_uniform(rng, 3, 600)) * 3600]
    if rng.random() < 0.15:  # reports that start before the grid wind
        track = track[track.valid_epoch_h >= issue_h + 1 - draw_log_uniform(rng, 1, 600)]
    if rng.random() < 0.06:  # the feed has stopped
        reports = reports[reports.epoch_s <= (issue_h - draw_log_uniform(rng, 1, 200)) * 3600]
    if rng.random() < 0.05:
        reports = select_daytime_reports(reports, longitude)
    if rng.random() < 0.2:  # one report every 1, 2 or 3 hours
        period = -(-reports.epoch_s // (int(rng.choice([1, 1, 1, 1, 2, 3])) * 3600))
        reports = reports[np.diff(period, append=np.inf) > 0]
    if rng.random() < 0.08:  # the anemometer was replaced or moved
        is_before = reports.epoch_s < (issue_h - draw_log_uniform(rng, 48, 3000)) * 3600
        factor = np.where(is_before, draw_log_uniform(rng, 0.55, 1.8), 1)
        rotation_deg = is_before * (rng.random() < 0.3) * rng.normal(0, 25)
        reports = replace(reports, speed_ms=reports.speed_ms * factor, gust_ms=reports.gust_ms * factor)
        reports = replace(reports, direction_deg_true=(reports.direction_deg_true + rotation_deg) % 360)
    return track, reports


def _add_smooth_noise(rng: Generator, track: GridWinds, scale_ms: float | Floats) -> GridWinds:
    """Add noise of about `scale_ms` to u and v, with a correlation time of six hours."""
    knots_h = np.arange(track.valid_epoch_h[0] - rng.integers(6), track.valid_epoch_h[-1] + 6, 6)
    noise = [np.interp(track.valid_epoch_h, knots_h, rng.normal(0, 1.2, len(knots_h))) for _ in "uv"]
    error_ms = scale_ms * np.stack(noise, axis=-1).astype(np.float32)
    return replace(track, uv_ms=track.uv_ms + error_ms[:, None])


def augment_record(rng: Generator, track: GridWinds, reports: ReportSeries) -> tuple[GridWinds, ReportSeries]:
    """Simulate an airport with other terrain, breezes and climate. `recode_gusts` then updates the gusts."""
    valid_h = track.valid_epoch_h
    if rng.random() < 0.15:  # a trade wind, which GFS resolves
        trade_wind = _draw_wind(rng, rng.uniform(1, 6))
        track, reports = _add_to_track(track, trade_wind), _add_to_reports(rng, reports, trade_wind)
    if rng.random() < 0.25:  # a sea or valley breeze, which GFS resolves in part
        axis, phase_h = _draw_wind(rng, rng.uniform(0.5, 3)), rng.uniform(0, 24)
        track = _add_to_track(track, rng.uniform(0, 0.8) * _compute_breeze(valid_h, axis, phase_h)[:, None])
        reports = _add_to_reports(rng, reports, _compute_breeze(reports.epoch_s / 3600, axis, phase_h))
    if rng.random() < 0.2:  # channelling in a valley
        amplitude_deg, axis_deg = rng.uniform(0, 25), rng.uniform(0, 180)
        deflection_deg = amplitude_deg * np.sin(2 * np.radians(reports.direction_deg_true - axis_deg))
        reports = replace(reports, direction_deg_true=reports.direction_deg_true - deflection_deg)
    if rng.random() < 0.5:  # unresolved terrain stretches and rotates the wind
        winds = to_complex_winds(track.uv_ms)
        stretched = winds + _draw_wind(rng, rng.uniform(0, 0.35)) * winds.conj()
        track = replace(track, uv_ms=from_complex_winds(stretched * np.exp(0.45j * rng.normal())))
    if rng.random() < 0.25:  # a spurious breeze in GFS
        breeze = _compute_breeze(valid_h, _draw_wind(rng, rng.uniform(0, 2)), rng.uniform(0, 24))
        track = _add_to_track(track, breeze[:, None])
    if rng.random() < 0.4:  # an error in GFS's daytime mixing or nocturnal decoupling
        gain = np.exp(_compute_breeze(valid_h, rng.uniform(0, 0.45), rng.uniform(0, 24)).real)
        track = replace(track, uv_ms=from_complex_winds(to_complex_winds(track.uv_ms) * gain[:, None]))
    if rng.random() < 0.2:  # a location where GFS has less skill
        track = _add_smooth_noise(rng, track, rng.uniform(0, 1.5))
    if rng.random() < 0.2:  # an anemometer with a high starting threshold, or calm nights
        reduced_ms = np.maximum(reports.speed_ms - rng.uniform(0, 2.5), 0)
        reports = _replace_speeds(reports, reduced_ms * rng.uniform(1, 1.5))
    elif rng.random() < 0.15:
        reports = _replace_speeds(reports, 3 * (reports.speed_ms / 3) ** rng.uniform(0.7, 1.25))
    scale = draw_log_uniform(rng, 0.8, 2) if rng.random() < 0.6 else 1
    track = replace(track, uv_ms=track.uv_ms * scale * draw_log_uniform(rng, 0.7, 1.4))
    dither_ms = rng.uniform(-0.5, 0.5, len(reports)) * MS_PER_KT * (reports.speed_ms > 0)
    return track, _replace_speeds(reports, (reports.speed_ms + dither_ms) * scale)


def reduce_model_error(rng: Generator, track: GridWinds, reports: ReportSeries) -> GridWinds:
    """Remove a random fraction of the slowly varying error, to simulate a finer model or a blend of two."""
    hours, winds = track.valid_epoch_h - track.valid_epoch_h[0], to_complex_winds(track.uv_ms)
    reported = to_complex_reports(find_nearest_reports(reports, track.valid_epoch_h))
    if (is_valid := np.isfinite(reported)).sum() < 48:
        return track
    diurnal = np.exp(2j * np.pi * hours / 24)
    terms = np.column_stack([winds.mean(axis=1), np.ones(len(diurnal)), diurnal, diurnal.conj()])[is_valid]
    coefficients = np.linalg.lstsq(terms, reported[is_valid])[0]
    errors = np.zeros((2, hours[-1] + 1), complex)
    errors[:, hours[is_valid]] = reported[is_valid] - terms @ coefficients, np.ones(len(terms))
    kernel = np.exp(-0.5 * (np.arange(-12, 13) / 4) ** 2)
    error, count = (np.convolve(sums, kernel, "same")[hours] for sums in errors)
    inverse_gain = coefficients[0].conjugate() / max(abs(coefficients[0]) ** 2, 0.4)
    return _add_to_track(track, (rng.uniform(0.1, 0.6) * inverse_gain * error / (count + 1))[:, None])


def imitate_second_model(rng: Generator, steps: GridWinds, reports: ReportSeries) -> GridWinds:
    """Return a model about as good as `steps`, which has each time once, with other errors and no cycles."""
    imitated = _add_smooth_noise(rng, reduce_model_error(rng, steps, reports), SECOND_MODEL_ERROR_MS)
    return replace(imitated, cycle_epoch_h=np.full(len(steps), steps.valid_epoch_h[0] // 24 * 24))


def _draw_wind(rng: Generator, size: float) -> complex:
    """Draw a complex wind of speed `size` from a uniformly random direction."""
    return complex(size * np.exp(2j * np.pi * rng.random()))


def _compute_breeze(epoch_h: Any, axis: complex, phase_h: float) -> Any:
    """Return a complex wind that traces a narrow ellipse along `axis` once a day."""
    angle = 2 * np.pi * (epoch_h - phase_h) / 24
    return axis * (np.cos(angle) + 0.3j * np.sin(angle))


def _add_to_track(track: GridWinds, added: Any) -> GridWinds:
    """Return `track` with the complex winds `added` to its own."""
    return replace(track, uv_ms=from_complex_winds(to_complex_winds(track.uv_ms) + added))


def _add_to_reports(rng: Generator, reports: ReportSeries, added: Any) -> ReportSeries:
    """Return `reports` with the complex winds `added` to their own, in whole knots."""
    is_variable = np.isnan(reports.direction_deg_true)
    direction_deg = np.where(is_variable, rng.uniform(0, 360, len(reports)), reports.direction_deg_true)
    winds = reports.speed_ms * np.exp(1j * np.radians(direction_deg)) + added
    is_variable &= np.abs(added) < MAX_VARIABLE_BREEZE_MS
    direction_deg = np.where(is_variable, np.nan, np.degrees(np.angle(winds)))
    return _replace_speeds(replace(reports, direction_deg_true=direction_deg), np.abs(winds))


def _replace_speeds(reports: ReportSeries, speed_ms: Any) -> ReportSeries:
    """Return `reports` with the mean speeds `speed_ms`, rounded to whole knots and at least 0."""
    # A speed of 0.1 kt minus the dither can be negative.
    return replace(reports, speed_ms=to_whole_knots(np.maximum(speed_ms, 0)) * MS_PER_KT)


def recode_gusts(
    rng: Generator,
    airport: Airport,
    real: ReportSeries,
    changed: ReportSeries,
    has_gusts: bool,
    vary: bool,
) -> tuple[Airport, ReportSeries]:
    """Code the gusts of `changed`, which is `real` with other mean winds, by the station's rule.

    With `vary`, the gustiness and the rule are random. The airport gets an ICAO code of the rule's region.
    """
    rule = _infer_gust_rule(real)
    excess_ms = _draw_gust_excess_ms(rng, real, rule if has_gusts else None)
    excess_ms *= compute_typical_excess_ms(changed.speed_ms) / compute_typical_excess_ms(real.speed_ms)
    jitter_ms = 0.0
    if vary:
        excess_ms *= draw_log_uniform(rng, 0.75, 1.45)
        if rng.random() < 0.3:  # a mountain on one side
            alignment = np.cos(np.radians(changed.direction_deg_true) - rng.uniform(0, 2 * np.pi))
            excess_ms *= 1 + rng.uniform(0, 0.8) * np.exp(3 * np.nan_to_num(alignment - 1, nan=-0.3))
        rule = ICAO_RULE
        if rng.random() < 0.6:
            rule = GustRule(rng.uniform(2.5, 6.5) * MS_PER_KT, rng.uniform(13, 16) * MS_PER_KT)
            # A rule that also depends on the lull omits some gusts above its threshold.
            jitter_ms = rng.uniform(0, 2.5) * MS_PER_KT
    threshold_ms = rule.get_min_excess_ms(changed.speed_ms) + jitter_ms * rng.exponential(size=len(real))
    peak_ms = to_whole_knots(changed.speed_ms + excess_ms) * MS_PER_KT
    gust_ms = np.where(excess_ms >= threshold_ms, peak_ms, np.nan)
    # The region is only a prior for the rule, so it is wrong in 10% of the records.
    is_small = (rule != ICAO_RULE) != (rng.random() < 0.1)
    return replace(airport, icao="KAAA" if is_small else "EAAA"), replace(changed, gust_ms=gust_ms)


def _infer_gust_rule(reports: ReportSeries) -> GustRule:
    """Infer the station's threshold for coding a gust from the gusts in `reports`."""
    excess_ms = (reports.gust_ms - reports.speed_ms)[np.isfinite(reports.gust_ms)]
    if len(excess_ms) > len(reports) / 2 and np.median(excess_ms) < ICAO_RULE.excess_ms:
        return GustRule(0, 0)
    return SMALL_GUST_RULE if (excess_ms < ICAO_RULE.excess_ms).sum() > len(excess_ms) / 5 else ICAO_RULE


def _draw_gust_excess_ms(rng: Generator, reports: ReportSeries, rule: GustRule | None) -> Floats:
    """Return each report's peak minus its mean: as coded, or else drawn below the threshold of `rule`."""
    typical_ms, time_h = compute_typical_excess_ms(reports.speed_ms), reports.epoch_s / 3600
    # Gustiness lasts for hours.
    knots_h = np.arange(time_h[0], time_h[-1] + 6, 6)
    typical_ms = typical_ms * np.exp(np.interp(time_h, knots_h, rng.normal(0, 0.15, len(knots_h))))
    threshold_ms = rule.get_min_excess_ms(reports.speed_ms) + 1e-3 if rule else np.inf
    p = rng.uniform(1e-3, 0.999, len(reports)) / (1 + (typical_ms / threshold_ms) ** (1 / EXCESS_WIDTH))
    drawn_ms = typical_ms * (p / (1 - p)) ** (0.85 * EXCESS_WIDTH)
    coded_ms = reports.gust_ms - reports.speed_ms + rng.uniform(-0.5, 0.5, len(reports)) * MS_PER_KT
    return np.where(np.isnan(coded_ms), np.minimum(drawn_ms, 0.99 * threshold_ms), np.maximum(coded_ms, 0))
