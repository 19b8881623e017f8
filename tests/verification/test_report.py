from datetime import timedelta

import numpy as np
import pytest

from tests.aviation.factories import NOW, make_forecast
from windvane.aviation.limits import apply_limit
from windvane.aviation.taf import parse_taf
from windvane.domain.airports import Airport, Limit, Runway
from windvane.domain.records import ReportSeries
from windvane.domain.times import DAY, HOUR
from windvane.domain.wind import MS_PER_KT
from windvane.forecast.matching import match_day
from windvane.storage.serialization import pack_sums, unpack_sums
from windvane.verification.daily_sums import (
    ReceivedTaf,
    TafCases,
    compute_verification_sums,
    merge_recomputed_sums,
)
from windvane.verification.report import build_verification
from windvane.verification.scores import compute_verdict

LIMIT = Limit(name="wind", max_wind_kt=25)
CROSSING = Runway("09", 90), Runway("27", 270), Runway("18", 180), Runway("36", 360)


def make_cases(forecast_winds, reported_winds, **changes):
    """Match (direction, knots[, gust]) winds, hourly from 11:00."""
    reports = ReportSeries.from_rows(
        ((NOW + h * HOUR).timestamp(), kt * MS_PER_KT, deg, gust[0] * MS_PER_KT if gust else None)
        for h, (deg, kt, *gust) in enumerate(reported_winds, 1)
    )
    return match_day(NOW.date(), [make_forecast(*forecast_winds, **changes)], reports, NOW + 13 * HOUR)


def make_taf(text, issued_h=-1, received_h=None):
    known_at = NOW + (issued_h if received_h is None else received_h) * HOUR
    return ReceivedTaf(parse_taf("LPMA", NOW + issued_h * HOUR, f"TAF LPMA {text}"), known_at.timestamp())


def make_daily_sums(cases, *tafs, limit=LIMIT):
    return unpack_sums(pack_sums(compute_verification_sums(cases, [apply_limit(limit, CROSSING, 0)], tafs)))


def verify_days(*days, limit=LIMIT):
    airport = Airport("XXXX", "Made", 0, 0, limits=(limit,))
    return build_verification(airport, {NOW.date() + age * DAY: day for age, day in enumerate(days)})


def get_values(comparison):
    return comparison["cases"], comparison["windvane"], comparison["taf"]


GUSTY = make_cases(
    [(360, 18, 30), (360, 18, 28), (360, 12)], [(360, 20, 32), (30, 16), (350, 17, 27)]
)  # a hit, a false alarm and a miss


def test_gust_limit_and_taf_scores_match_known_values():
    band = verify_days(make_daily_sums(GUSTY, make_taf("0410/0510 03015KT TEMPO 0412/0414 03020G35KT")))[
        "bands"
    ][0]
    assert band["gusts"] == {
        "cases": 3, "reported": 2, "expected": 2, "hits": 1, "misses": 1, "false_alarms": 1, "mae_kt": 8.5
    }  # fmt: skip
    assert get_values(band["taf"]["speed_mae_kt"]) == (3, 3, 2.667)
    assert get_values(band["taf"]["share_within_20deg"]) == (3, 0.667, 0.333)
    assert get_values(band["taf"]["gust_mae_kt"]) == (3, 9.667, 10)
    assert band["taf"]["summary"].startswith("Too few cases yet")
    (limit,) = band["limits"]
    assert [limit[name] for name in ("cases", "over", "days_over", "expected")] == [3, 2, 1, 2]
    assert limit["brier_score"] == 0.6667
    assert [limit["high"][name] for name in ("hits", "misses", "false_alarms")] == [1, 1, 1]
    assert [get_values(item) for item in limit["high"]["taf"].values()] == [(2, 1, 2), (2, 1, 0)]
    assert [get_values(item) for item in limit["watch"]["taf"].values()] == [(2, 1, 1), (3, 1, 1)]
    filled = [
        (item["from_p"], item["mean_p"], item["share_over"]) for item in limit["reliability"] if item["cases"]
    ]
    assert filled == [(0, 0, 1), (0.9, 1, 0.5)]


def test_limit_is_scored_on_best_runway_of_each_hour():
    limit, winds = Limit(name="across", crosswind_kt=15), [(360, 30), (90, 30), (40, 30)]
    (scores,) = verify_days(make_daily_sums(make_cases(winds, winds), limit=limit), limit=limit)["bands"][0][
        "limits"
    ]
    assert (scores["over"], scores["expected"], scores["brier_score"]) == (1, 1, 0)


@pytest.mark.parametrize(
    ("tafs", "speeds_kt"),
    [
        ([make_taf("0410/0510 36010KT FM041300 36020KT")], [10, 10, 20, 20, 20]),
        ([make_taf("0410/0510 36010KT BECMG 0411/0415 36020KT")], [10, 10, 20, 20, 20]),
        ([make_taf("0410/0510 36010KT BECMG 0411/0412 BKN010 PROB30 0411/0415 36030KT")], [10] * 5),
        ([make_taf("0412/0414 36010KT")], [None, 10, 10, None, None]),
        ([make_taf("0406/0506 36010KT", -5), make_taf("0413/0513 36020KT")], [10, 10, 20, 20, 20]),
        ([make_taf("0406/0506 36010KT", -5), make_taf("0410/0510 36020KT", 0.1)], [10] * 5),
        ([make_taf("0406/0506 36010KT", -5), make_taf("0410/0510 36020KT", -1, 0.1)], [10] * 5),
        ([make_taf("0406/0506 36010KT", -5), make_taf("0406/0506 CNL")], [None] * 5),
        ([make_taf("0410/0510 36010KT BECMG 0411/0412 3602KT")], [None] * 5),
        ([], [None] * 5),
    ],
    ids=[
        "FM",
        "BECMG",
        "no wind",
        "period",
        "newer",
        "not issued",
        "not received",
        "CNL",
        "unreadable",
        "none",
    ],
)
def test_case_uses_taf_known_and_in_force_at_issue(tafs, speeds_kt):
    taf_cases = TafCases.from_cases(make_cases([(360, 12)] * 5, [(360, 12)] * 5), tafs)
    np.testing.assert_equal(taf_cases.speeds_kt[0], np.array(speeds_kt, float))
    assert taf_cases.has_taf.tolist() == [kt is not None for kt in speeds_kt]


def test_variable_taf_is_not_scored_for_direction():
    scores = verify_days(make_daily_sums(GUSTY, make_taf("0410/0510 VRB03KT")))["bands"][0]["taf"]
    assert (scores["cases"], get_values(scores["share_within_20deg"])) == (3, (0, None, None))


def test_summary_lists_better_and_worse_scores():
    cases = make_cases([(360, 24)] * 3, [(40, 24), (40, 24), (40, 26)])
    day = make_daily_sums(cases, make_taf("0410/0510 04030KT"))
    assert verify_days(*[day] * 6)["bands"][0]["taf"]["summary"].startswith("Too few cases yet: ")
    assert verify_days(*[day] * 7)["bands"][0]["taf"]["summary"] == (
        'Better than the TAF at speed, false alarms of "wind" (high) and false alarms of "wind" (watch). '
        'Worse than the TAF at direction, misses of "wind" (high) and misses of "wind" (watch). '
        "Too few cases yet for gusts."
    )
    calm = make_daily_sums(make_cases([(40, 8)] * 3, [(40, 9)] * 3), make_taf("0410/0510 04010KT"))
    assert verify_days(*[calm] * 7)["bands"][0]["taf"]["summary"] == (
        'No clear difference in speed and direction. Too few cases yet for gusts and the limit "wind".'
    )


def test_limit_scores_survive_rename_but_not_new_threshold():
    def count_cases(limit, day):
        return verify_days(day, limit=limit)["bands"][0]["limits"][0]["cases"]

    day, changed = make_daily_sums(GUSTY), Limit(name="wind", max_wind_kt=30)
    assert count_cases(Limit(name="renamed", max_wind_kt=25.0, verified=False), day) == 3
    assert count_cases(changed, day) == 0
    both = merge_recomputed_sums(day, make_daily_sums(GUSTY, limit=changed))
    assert (count_cases(LIMIT, both), count_cases(changed, both)) == (3, 3)


def test_recomputed_sums_replace_those_of_corrected_report():
    corrected = make_daily_sums(make_cases([(360, 12)] * 3, [(360, 12)] * 3))
    assert verify_days(merge_recomputed_sums(make_daily_sums(GUSTY), corrected)) == verify_days(corrected)


def test_first_release_days_count_for_mean_wind_only():
    day, empty = make_daily_sums(GUSTY), make_daily_sums(make_cases([(360, 12)], []))
    old = {name: sums[:24] for name, sums in day.items() if "gust" not in name and "/" not in name}
    response = verify_days(empty, old, day, empty)
    assert (response["first_day"], response["last_day"]) == (NOW.date() + DAY, NOW.date() + timedelta(days=2))
    band, single_day = response["bands"][0], verify_days(day)["bands"][0]
    assert (band["windvane"]["cases"], band["gusts"], band["limits"]) == (
        6,
        single_day["gusts"],
        single_day["limits"],
    )
    assert verify_days(empty)["first_day"] is None


def simulate_verdicts(days, autocorrelation, mean_gain=0.0):
    gains = np.random.default_rng(days).normal(size=(1000, days + 20))
    for day in range(1, days + 20):
        gains[:, day] += autocorrelation * gains[:, day - 1]
    return np.array([compute_verdict(row) for row in gains[:, 20:] / gains.std() + mean_gain])


@pytest.mark.parametrize("days", [7, 30, 365])
def test_verdict_false_positive_rate_is_low_with_autocorrelation(days):
    assert (simulate_verdicts(days, 0) != "no_clear_difference").mean() < 0.02
    assert (simulate_verdicts(days, 0.5) != "no_clear_difference").mean() < 0.06


def test_verdict_detects_steady_gain_but_not_single_storm():
    assert (simulate_verdicts(30, 0.3, mean_gain=1) == "better").mean() > 0.9
    assert compute_verdict(np.array([500, 400, *[-1, 1] * 14])) == "no_clear_difference"
