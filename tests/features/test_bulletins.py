from datetime import UTC, datetime

import numpy as np
import pytest

from windvane.aviation.taf import parse_taf
from windvane.domain.records import Report
from windvane.domain.times import HOUR, to_epoch_h
from windvane.domain.wind import MS_PER_KT
from windvane.features.bulletins import FEATURE_NAMES, Bulletins

NOON = datetime(2026, 6, 4, 12, tzinfo=UTC)
TAF = (
    "TAF KOKC 041200Z 0412/0512 18010KT P6SM SKC FM041600 27020G30KT P6SM VCTS BKN050CB "
    "PROB30 0418/0421 36030G50KT 1SM +TSRA OVC020CB FM042200 VRB03KT P6SM -SHRA BKN050"
)


def get_features(hours_ahead, texts=(TAF,), metars=(), icao="KOKC"):
    """Return the features of a forecast from the time of the last TAF. The TAFs are an hour apart."""
    tafs = [parse_taf(icao, NOON + index * HOUR, text) for index, text in enumerate(texts)]
    reports = [Report(icao, NOON, 3, 180, None, text) for text in metars]
    issued_s = np.array([(tafs[-1].issued_at if tafs else NOON).timestamp()], np.int64)
    _, rows = Bulletins(icao, tafs, reports).compute_features(
        issued_s, np.array([to_epoch_h(NOON) + hours_ahead])
    )
    return dict(zip(FEATURE_NAMES, rows[0], strict=True)) if len(rows) else None


@pytest.mark.parametrize(
    ("hours_ahead", "expected"),
    [
        (2, {"speed_ms": 10 * MS_PER_KT, "north": -1, "east": 0, "storm": 0, "temporary_weight": 0}),
        (4, {"speed_ms": 15 * MS_PER_KT, "peak_ms": 20 * MS_PER_KT, "storm": 0.5}),
        (
            5,
            {
                "east": -1,
                "storm": 1,
                "cumulonimbus": 1,
                "temporary_storm": 0,
                "nearby_peak_ms": 50 * MS_PER_KT,
            },
        ),
        (7, {"temporary_peak_ms": 50 * MS_PER_KT, "temporary_north": 1, "temporary_storm": 0.6}),
        (15, {"speed_ms": 3 * MS_PER_KT, "north": 0, "east": 0, "showers": 1, "nearby_storm": 0}),
    ],
)
def test_each_hour_has_its_own_groups(hours_ahead, expected):
    features = get_features(hours_ahead)
    assert {name: features[f"taf_{name}"] for name in expected} == pytest.approx(expected, abs=1e-3)


def test_hours_beyond_the_taf_have_no_features():
    assert get_features(24)
    assert get_features(25) is get_features(49) is None


@pytest.mark.parametrize(
    ("later", "expected_kt"),
    [
        ("TAF AMD KOKC 041300Z 0413/0512 09005KT P6SM SKC", 5),
        ("TAF KOKC 041300Z 0418/0518 09005KT P6SM SKC", 10),
        ("TAF KOKC 041300Z NIL", 10),
        ("TAF AMD KOKC 041300Z 0413/0512 CNL", None),
        ("TAF AMD KOKC 041300Z 0413/0512 09005KT P6SM SKC TEMPO 0414/0418 2703G5KT", None),
        ("TAF AMD KOKC 041300Z 0413/0512 2703G5KT P6SM SKC", None),
    ],
)
def test_later_taf_replaces_only_the_hours_that_it_covers_or_cancels(later, expected_kt):
    features = get_features(2, [TAF, later])
    assert (features and round(features["taf_speed_ms"] / MS_PER_KT)) == expected_kt


def test_reported_weather_fades_and_excludes_the_trend():
    storm = ["METAR KOKC 041200Z 18006KT 3SM TSRA BKN030CB 25/20 A2990"]
    assert get_features(1, [], storm)["report_storm"] > get_features(4, [], storm)["report_storm"] > 0
    assert get_features(7, [], storm) is None
    assert get_features(1, [], ["METAR KOKC 041200Z 18006KT 9999 FEW030 25/20 Q1010 TEMPO TSRA"]) is None
