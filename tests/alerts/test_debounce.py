from datetime import timedelta

from hypothesis import given
from hypothesis import strategies as st

from tests.service.harness import START
from windvane.alerts.debounce import debounce_risk
from windvane.alerts.monitor import SubjectRisk
from windvane.briefing.risk import RISK_RANK, build_risk

STEP = timedelta(minutes=30)
HOUR = 2
"""In steps."""


def make_airport(icao, value):
    """Return an airport's risk from a probability or a reason code."""
    if isinstance(value, str):
        probability, code = None, value
    else:
        probability, code = value, "likely_over" if value >= 0.5 else value >= 0.1 and "may_be_over"
    risk = build_risk([{"code": code, "message": ""}] if code else [])
    return {"icao": icao, "time": None, "risk": risk, "p_exceeded": probability}


def make_subject(step):
    """Return the risk of an airport or, for a pair, of a flight's two airports."""
    airports = list(map(make_airport, ("LPMA", "LPPT"), step if isinstance(step, tuple) else [step]))
    risk = build_risk(reason for airport in airports for reason in airport["risk"]["reasons"])
    return SubjectRisk(risk, airports, [None] * len(airports))


def list_events(steps, min_level="watch"):
    state, events = None, []
    for index, subject in enumerate(map(make_subject, steps)):
        state, event, exposure, _ = debounce_risk(state, subject, min_level, START + index * STEP)
        if event:
            events.append(
                f"{event[5:]} {subject.risk['level']}" + " LPPT" * (exposure.airport["icao"] == "LPPT")
            )
    return events


def test_fluctuating_probability_sends_one_alert_and_one_all_clear():
    assert list_events([0.08, 0.12] * 20 + [0.08] * 7 * HOUR) == ["raised watch", "cleared low"]
    assert list_events([0.45, 0.55] * 20 + [0.001] * 3) == ["raised watch", "raised high", "cleared low"]
    assert list_events([0.45, 0.55] * 20 + [0.001], min_level="high") == ["raised high", "cleared low"]


def test_second_high_after_long_watch_is_alerted():
    assert list_events([0.6] + [0.3] * 48 * HOUR + [0.6]) == ["raised high", "raised high"]


def test_gale_without_limits_ends_as_unknown_and_next_is_alerted():
    assert list_events((["gale"] + ["no_limits"] * 7 * HOUR) * 2) == ["raised high", "unknown unknown"] * 2


def test_flight_is_alerted_per_airport_and_not_cleared_while_unknown():
    assert list_events([(0.6, 0.0), (0.6, 0.2), (0.6, 0.6), (0.0, 0.6)]) == [
        "raised high",
        "raised high LPPT",
    ]
    assert list_events([(0.6, "no_limits"), (0.0, "no_limits")]) == ["raised high", "unknown unknown"]
    assert list_events([0.6] + ["stale"] * 48 * HOUR) == ["raised high"]


def test_only_destination_is_cleared_after_departure():
    assert list_events([(0.0, 0.6), 0.0]) == ["raised high LPPT"]
    assert list_events([(0.2, 0.0), (0.2, 0.6), 0.2, 0.0]) == [
        "raised watch",
        "raised high LPPT",
        "cleared low",
    ]


@given(
    st.lists(st.sampled_from([0.0, 0.05, 0.2, 0.7, "stale", "no_limits"]), max_size=60),
    st.sampled_from(["watch", "high"]),
)
def test_every_risk_is_notified_and_only_low_is_cleared(steps, min_level):
    state = None
    for index, subject in enumerate(map(make_subject, steps)):
        previous, (state, event, *_) = state, debounce_risk(state, subject, min_level, START + index * STEP)
        if RISK_RANK[subject.risk["level"]] >= RISK_RANK[min_level]:
            assert RISK_RANK[state.level] >= RISK_RANK[subject.risk["level"]]
        if event == "risk.cleared":
            assert (subject.risk["level"], bool(previous)) == ("low", True)
