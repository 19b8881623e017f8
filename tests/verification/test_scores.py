import pytest

from tests.aviation.factories import NOW, make_forecast
from windvane.domain.records import ReportSeries
from windvane.domain.times import HOUR
from windvane.domain.wind import MS_PER_KT
from windvane.forecast.matching import match_day
from windvane.verification.daily_sums import BANDS_H, compute_verification_sums
from windvane.verification.scores import score_horizons


def test_horizon_scores_match_known_values():
    issued = make_forecast(
        *[(350, 12)] * 5, persistence_speed_ms=20 * MS_PER_KT, persistence_direction_deg_true=40
    )
    reported = {1: (12, 10), 2: (18, 20), 3: (2, None), 5: (11, 350)}
    reports = ReportSeries.from_rows(
        ((NOW + h * HOUR).timestamp(), kt * MS_PER_KT, direction, None)
        for h, (kt, direction) in reported.items()
    )
    sums = compute_verification_sums(match_day(NOW.date(), [issued], reports, NOW + 6 * HOUR))
    of_24_hours = {name: values[:24] for name, values in sums.items()}
    near, middle, far, _ = score_horizons([of_24_hours, {}, sums], BANDS_H)
    assert near["windvane"] == pytest.approx(
        {
            "cases": 6,
            "speed_mae_kt": 16 / 3,
            "speed_mae_ms": 16 / 3 * MS_PER_KT,
            "share_within_5kt": 1 / 3,
            "directed_cases": 4,
            "share_within_20deg": 0.5,
        },
        abs=1e-3,
    )
    assert (near["gfs"]["speed_mae_kt"], near["persistence"]["speed_mae_kt"]) == (6, 9.333)
    assert (near["flags_raised"], near["share_of_flags_right"]) == (4, 0.5)
    assert (middle["windvane"]["cases"], middle["windvane"]["speed_mae_kt"]) == (2, 1)
    assert (far["windvane"]["cases"], far["windvane"]["speed_mae_kt"], far["share_of_flags_right"]) == (
        0,
        None,
        None,
    )
