import numpy as np
import pytest

from windvane.aviation.limits import DEFAULT_LIMITS, ReportedWinds, apply_limit
from windvane.domain.airports import Limit, Sector, build_runways

RUNWAYS = build_runways({"05": 44.7, "23": 224.7})
LANDING_05 = DEFAULT_LIMITS["LPMA"][0]


def is_report_over(limit, direction, speed_kt, gust_kt=None, variation_deg=-3.4):
    wind = np.array([[speed_kt], [direction], [gust_kt]], dtype=float)
    return apply_limit(limit, RUNWAYS, variation_deg).is_exceeded(ReportedWinds.from_arrays(*wind)).item()


@pytest.mark.parametrize(
    ("wind", "over"),
    [
        ((10, 18), True),  # 013° magnetic rounds to 010
        ((360, 16), True),
        ((360, 15), False),
        ((300, 16), True),
        ((290, 60), False),
        ((20, 20, 30), False),
        ((20, 19, 31), True),
        ((220, 25, 45), False),
        ((None, 16), True),
        ((None, 15), False),
    ],
)
def test_madeira_landing_limit_applies_by_sector(wind, over):
    assert is_report_over(LANDING_05, *wind) is over


def test_crosswind_limit_compares_rounded_component():
    assert not is_report_over(Limit(name="across", crosswind_kt=11), 360, 16)
    assert is_report_over(Limit(name="across", crosswind_kt=10), 360, 16)


def test_true_north_sector_ignores_variation():
    sectors = (Sector(from_deg=350, to_deg=10, mean_kt=15),)
    assert is_report_over(Limit(name="", north="true", sectors=sectors), 350, 16, variation_deg=23)
    assert not is_report_over(Limit(name="", sectors=sectors), 350, 16, variation_deg=23)


def test_tailwind_uses_named_end_or_else_best():
    assert is_report_over(Limit(name="", runway="5", tailwind_kt=10), 220, 11)
    assert not is_report_over(Limit(name="", tailwind_kt=10), 220, 40)
    assert is_report_over(Limit(name="", tailwind_kt=10), None, 11)
