import pytest

from tests.aviation.factories import NOW
from windvane.domain.flights import Window, resolve_eta
from windvane.domain.times import HOUR


@pytest.mark.parametrize(
    ("text", "hours_ahead"),
    [
        ("1430Z", 4.5),
        ("14:30z", 4.5),
        ("1430", 4.5),
        ("0900Z", -1),
        ("9:30", -0.5),
        ("0830Z", 22.5),
        ("2400Z", 14),
        ("051430Z", 28.5),
        ("042400Z", 14),
        ("281000Z", -96),
        ("2026-03-04T14:30", 4.5),
        ("2026-03-04 14:30", 4.5),
        ("2026-03-04T15:30+01:00", 4.5),
        ("2026-03-04T15:30:00 01:00", 4.5),
        ("2026-03-04T09:30-05:00", 4.5),
        ("930", -0.5),
        ("45", 14.75),
        ("5 Mar 14:30Z", 28.5),
        ("05MAR 1430", 28.5),
        ("05/1430Z", 28.5),
        ("05 1430", 28.5),
        ("2026-03-05 1430", 28.5),
        ("2026-03-05 14:30:00", 28.5),
        ("Thu 5 March 2026, 2:30 pm", 28.5),
        ("05.03.2026 14.30", 28.5),
        ("14h30", 4.5),
        ("15:30 UTC+1", 4.5),
        ("0110+1", 15 + 1 / 6),
    ],
)
def test_resolve_eta_accepts_each_format(text, hours_ahead):
    assert resolve_eta(text, NOW) == NOW + hours_ahead * HOUR


@pytest.mark.parametrize(
    "text",
    [
        *("", "2460Z", "14", "2430Z", "321430Z", "2026-03-04", "tomorrow", "9999-12-31T23:59Z", "1430L"),
        *("5 Mar 2026", "05/03/2026", "05MAR26", "30 Feb 1430", "1430+01", "1430 CET", "07/08 1430"),
    ],
)
def test_resolve_eta_rejects_invalid_text(text):
    with pytest.raises(ValueError, match="such as 1430Z"):
        resolve_eta(text, NOW)


@pytest.mark.parametrize(("eta", "hours"), [("2130Z", (20, 23)), ("2100Z", (20, 22)), ("2101Z", (20, 23))])
def test_window_brackets_one_hour_each_side(eta, hours):
    window = Window.from_eta(resolve_eta(eta, NOW))
    assert (window.start.hour, window.end.hour) == hours


def test_resolve_eta_rolls_over_to_next_month():
    assert resolve_eta("010030Z", NOW.replace(day=31, hour=22)) == NOW.replace(
        month=4, day=1, hour=0, minute=30
    )
