"""The array form of the risk rules, against the briefing that the service gives."""

from collections import Counter
from dataclasses import replace
from datetime import timedelta
from functools import cache

import numpy as np
import pytest

from tests.forecast.factories import LPMA, START, make_gfs_cycles, make_reports
from windvane.aviation.exceedance import Exceedance
from windvane.aviation.limits import DEFAULT_LIMITS, apply_limit
from windvane.aviation.taf import TAF_LOOKBACK, is_prevailing, parse_taf
from windvane.briefing.airport import brief_airport
from windvane.briefing.assessment import LimitAssessment
from windvane.briefing.operation import Operation
from windvane.briefing.risk import REASON_LEVELS, RISK_RANK
from windvane.briefing.state import REPORT_LOOKBACK, AirportState
from windvane.briefing.status import RequestTime
from windvane.domain.airports import Limit, Runway
from windvane.domain.records import Report, ReportSeries
from windvane.domain.times import DAY, HOUR
from windvane.domain.wind import MS_PER_KT
from windvane.forecast.matching import sum_days
from windvane.inference.registry import load_shipped_models
from windvane.verification.daily_sums import ReceivedTaf
from windvane.verification.hindcast import iter_hindcast_batches
from windvane.verification.report import build_verification
from windvane.verification.risk import HindcastRisk, ReceivedReport, compute_risk_sums

FIRST_ISSUE = START + 2 * DAY
RUNWAYS = tuple(
    Runway(name=name, heading_deg_true=10 * int(name), length_ft=length_ft)
    for name, length_ft in (("05", 9000), ("23", 9000), ("14", 8500), ("32", 8500))
)
LIMITS = (
    DEFAULT_LIMITS["LPMA"][0],
    Limit(name="crosswind", crosswind_kt=12),
    Limit(name="tailwind", runway="05", tailwind_kt=2),
    Limit(name="wind", max_wind_kt=45),
    Limit(name="unusable", runway="18", crosswind_kt=20),
)
# These need an aircraft type, or no limit.
UNREACHABLE_CODES = {"aircraft_unknown", "no_limits", "condition_not_listed"}


@cache
def make_batches():
    steps = make_gfs_cycles(3)
    models = load_shipped_models()
    batches = iter_hindcast_batches(models, LPMA, steps, make_reports(3), FIRST_ISSUE, hours=7)
    return [batch for batch, _ in zip(batches, range(7), strict=False)]


def scale_winds(batch, rng):
    """Return `batch` with hours from calm to gale, some of them variable."""
    distribution = batch.hours.distribution
    factors = rng.choice([0.2, 0.5, 1, 2, 4], len(distribution.gust_ms), p=[0.5, 0.3, 0.1, 0.07, 0.03])
    p_direction = np.roll(distribution.p_direction[:, :-1], shift := rng.integers(36), axis=1)
    p_direction = np.column_stack([p_direction, rng.choice([0.01, 9], len(factors))])
    distribution = replace(
        distribution,
        p_direction=p_direction / p_direction.sum(axis=1, keepdims=True),
        direction_deg_true=(distribution.direction_deg_true + 10 * shift) % 360,
        speed_ms=distribution.speed_ms * factors[:, None],
        gust_ms=distribution.gust_ms * factors,
        speed_by_direction_ms=distribution.speed_by_direction_ms * factors[:, None],
        p_gust_by_direction=distribution.p_gust_by_direction * (factors[:, None] > 0.5),
    )
    return replace(batch, hours=replace(batch.hours, distribution=distribution))


def draw_wind(rng):
    speed_kt = int(rng.choice([0, 2, 6, 16, 27, 36], p=[0.4, 0.3, 0.12, 0.08, 0.06, 0.04]))
    direction_deg = 10 * int(rng.integers(1, 37)) if speed_kt and rng.random() < 0.7 else None
    return speed_kt, direction_deg, speed_kt + 12 if rng.random() < 0.1 else None


def draw_metars(rng):
    time, metars = START, []
    while (time := time + timedelta(minutes=int(rng.choice([10, 30, 30, 60, 60, 240])))) < START + 4 * DAY:
        speed_kt, direction_deg, gust_kt = draw_wind(rng)
        heading = f"METAR LPMA {time:%d%H%M}Z"
        if rng.random() < 0.06:
            metars.append(Report("LPMA", time, None, None, None, f"{heading} 2701KT 9999"))
        else:
            wind = speed_kt * MS_PER_KT, direction_deg, gust_kt and gust_kt * MS_PER_KT
            metars.append(Report("LPMA", time, *wind, f"{heading} {'TSRA' * (rng.random() < 0.08)}"))
    return metars


def draw_tafs(rng):
    def draw_group(start=None):
        speed_kt, direction_deg, gust_kt = draw_wind(rng)
        wind = f"{direction_deg or 'VRB':0>3}{speed_kt:02}{f'G{gust_kt}' if gust_kt else ''}KT"
        if not start:
            return wind
        start += int(rng.integers(8)) * HOUR
        period = f"{start:%d%H}/{start + 2 * HOUR:%d%H}"
        change = rng.choice([f"TEMPO {period}", f"PROB30 {period}", f"BECMG {period}", f"FM{start:%d%H}30"])
        contents = wind, f"{wind} TSRA", "270G5KT", "09036KT"
        return f"{change} {rng.choice(contents, p=[0.53, 0.12, 0.15, 0.2])}"

    time, tafs = START, []
    while (time := time + timedelta(minutes=int(rng.choice([60, 160, 360])))) < START + 4 * DAY:
        period = f"{time + HOUR:%d%H}/{time + int(rng.choice([9, 24])) * HOUR:%d%H}"
        forecast = f"{period} {draw_group()} {draw_group(time + HOUR)}"
        body = rng.choice([forecast, f"{period} CNL", "NIL"], p=[0.84, 0.08, 0.08])
        tafs.append(parse_taf("LPMA", time, f"TAF LPMA {time:%d%H%M}Z {body}"))
    return tafs


def build_live_state(airport, limit, forecast, metars, tafs):
    """Return the state that the store gives at the issue time, which has nothing from after it."""
    now = forecast.issued_at
    metars = [metar for metar in metars if metar.time <= now]
    tafs = [taf for taf in tafs if taf.issued_at <= now]
    series = ReportSeries.from_reports(metar for metar in metars if metar.time >= now - REPORT_LOOKBACK)
    recent_tafs = tuple(taf for taf in tafs if tafs[-1].issued_at - taf.issued_at <= TAF_LOOKBACK)
    return AirportState(airport, (limit,), RUNWAYS, forecast, metars[-1], series, recent_tafs)


def test_levels_and_probabilities_match_live_briefing():
    """The arrays are given every report and TAF, so this also fails if a later one reaches them."""
    deciding_codes = Counter()
    for seed in range(10):
        rng = np.random.default_rng(seed)
        metars, tafs, batch_count = draw_metars(rng), draw_tafs(rng), len(make_batches())
        airport = replace(LPMA, runways=RUNWAYS if seed % 3 == 0 else ())
        risk = HindcastRisk(airport, metars, ReportSeries.from_reports(metars), tafs, has_cycles=True)
        for index in rng.choice(batch_count, 3, replace=False):
            batch = scale_winds(make_batches()[index], rng)
            windows = risk.build_windows(batch, np.arange(len(batch.issue_index)))
            for limit in LIMITS:
                states = [build_live_state(airport, limit, f, metars, tafs) for f in batch.iter_forecasts()]
                briefings = [
                    brief_airport(state, RequestTime(state.forecast.issued_at), Operation(), eta)
                    for state in states
                    for eta in state.valid_times
                ]
                applied, p_by_runway = None, np.empty(0)
                if isinstance(assessment := briefings[0].limits[0], LimitAssessment):
                    applied = assessment.applied
                    p_by_runway = Exceedance(batch.hours.distribution).compute_by_runway(applied)
                ranks, p_any = windows.assess_limit(applied, p_by_runway)
                assert ranks.tolist() == [RISK_RANK[item.risk["level"]] for item in briefings]
                expected = np.array([item.probability for item in briefings], float)
                assert p_any == pytest.approx(expected, abs=1e-9, nan_ok=True)
                for item in briefings:
                    codes = [reason["code"] for reason in item.risk["reasons"]]
                    deciding = [code for code in codes if REASON_LEVELS[code] == item.risk["level"]]
                    deciding_codes.update(deciding if len(deciding) == 1 else ())
    assert set(deciding_codes) == set(REASON_LEVELS) - UNREACHABLE_CODES


def test_verification_scores_what_was_known_at_issue_time():
    """Reports and TAFs arrive 20 minutes late, and the expected counts come from single briefings."""
    rng, limit, delay = np.random.default_rng(3), Limit(name="wind", max_wind_kt=15), timedelta(minutes=20)
    metars, tafs, airport = draw_metars(rng), draw_tafs(rng), replace(LPMA, limits=(limit,))
    forecasts = [f for batch in make_batches() for f in scale_winds(batch, rng).iter_forecasts()]
    sums = compute_risk_sums(
        FIRST_ISSUE,
        forecasts,
        [apply_limit(limit, (), 0)],
        [ReceivedReport(metar, int((metar.time + delay).timestamp())) for metar in metars],
        [ReceivedTaf(taf, int((taf.issued_at + delay).timestamp())) for taf in tafs],
        are_runways_known=False,
    )
    day = sum_days([sums, {"cases": np.ones(48)}])
    results = build_verification(airport, {FIRST_ISSUE.date(): day})["risk_levels"]
    for scores in (item for item in results if item["name"] == "wind" and item["horizon_h"] < 12):
        cases = []
        for forecast in forecasts:
            now, eta = forecast.issued_at, forecast.issued_at + scores["horizon_h"] * HOUR
            window = [m for m in metars if abs(m.time - eta) <= HOUR and m.speed_ms is not None]
            if len(window) < 2 or eta + HOUR >= FIRST_ISSUE + DAY:
                continue
            known_metars = [metar for metar in metars if metar.time + delay <= now]
            known_tafs = [taf for taf in tafs if taf.issued_at + delay <= now]
            state = build_live_state(airport, limit, forecast, known_metars, known_tafs)
            briefing = brief_airport(state, RequestTime(now), Operation(), eta)
            is_over = any((m.gust_ms or m.speed_ms) > 15.5 * MS_PER_KT for m in window)
            indices, level = briefing.span.taf_groups, briefing.risk["level"]
            groups = [state.taf_groups[index].group for index in indices]
            has_taf = any(is_prevailing(group) and group.speed_ms is not None for group in groups)
            taf_warns = any(briefing.limits[0].taf_groups_over[index] for index in indices)
            cases.append((is_over, level == "low", level == "high", has_taf, taf_warns))
        is_over, is_low, is_high, has_taf, taf_warns = np.transpose(cases)
        assert (scores["windows"], scores["windows_over"]) == (len(cases), is_over.sum())
        assert (scores["false_lows"], scores["highs"]) == ((is_low & is_over).sum(), is_high.sum())
        assert [
            scores["share_not_low"],
            scores["share_of_highs_right"],
            scores["share_missed"]["taf"],
            scores["share_warned"]["taf"],
        ] == pytest.approx(
            [
                1 - is_low.mean(),
                is_over[is_high].mean(),
                1 - taf_warns[has_taf & is_over].mean(),
                taf_warns[has_taf].mean(),
            ],
            abs=0.001,
        )
    assert [item["horizon_h"] for item in results if item["windows_over"]] == [2, 6]
    assert sum(item["false_lows"] for item in results) > 0
