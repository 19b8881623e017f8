"""Properties of the risk that hold for any weather."""

from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.api.test_runway_state import TYPES
from tests.aviation.factories import NOW, make_forecast
from windvane.aviation.limits import get_limits
from windvane.aviation.taf import parse_taf
from windvane.briefing.airport import brief_airport
from windvane.briefing.operation import resolve_flight_operation, resolve_operation
from windvane.briefing.query import ForecastQuery
from windvane.briefing.risk import RISK_RANK
from windvane.briefing.state import AirportState
from windvane.briefing.status import RequestTime
from windvane.domain.airport_directory import find_airport
from windvane.domain.airports import Aircraft, build_runways
from windvane.domain.records import Report, ReportSeries, Taf, TafGroup, Weather
from windvane.domain.times import HOUR
from windvane.domain.wind import MS_PER_KT

AIRPORTS = [find_airport("LPMA"), find_airport("LPPS")]
LAYOUTS = [{}, {"05": 45, "23": 225}, {"05L": 45, "05R": 47, "23R": 225, "14": 140, "32": 320, "18": 180}]

winds = st.tuples(
    st.sampled_from([None, *range(10, 361, 10)]), st.integers(0, 24), st.sampled_from([0, 0, 6, 12])
)
cases = st.fixed_dictionaries(
    {
        "airport": st.sampled_from(AIRPORTS),
        "runways": st.sampled_from(LAYOUTS),
        "hours": st.lists(winds, min_size=3, max_size=3),
        "report": winds,
        "report_age_h": st.sampled_from([0, 0, 1, 3]),
        "cycle_age_h": st.sampled_from([4, 4, 4, 12]),
        "taf": winds,
        "change": st.sampled_from(["FM", "BECMG", "TEMPO", "PROB"]),
        "eta_h": st.sampled_from([None, -0.5, 0.5, 2, 3.5, 6]),
        "limits": st.fixed_dictionaries(
            {"max_crosswind_kt": st.integers(10, 35)},
            optional={"max_tailwind_kt": st.integers(10, 20), "max_wind_kt": st.integers(20, 50)},
        ),
    }
)


def to_ms(direction, speed_kt, excess_kt):
    return speed_kt * MS_PER_KT, direction, (speed_kt + excess_kt) * MS_PER_KT if excess_kt else None


def make_briefing(airport, runways, hours, report, report_age_h, cycle_age_h, taf, change, eta_h, limits):
    latest = Report(airport.icao, NOW - report_age_h * HOUR, *to_ms(*report))
    forecast = make_forecast(
        *[(deg, kt, kt + excess) for deg, kt, excess in hours for _ in range(2)], spread=0.12
    )
    end = NOW + 24 * HOUR
    groups = (
        TafGroup(None, None, NOW, end, None, *to_ms(280, 3, 0)),
        TafGroup(change, None, NOW + 2 * HOUR, end, None, *to_ms(*taf)),
    )
    state = AirportState(
        airport,
        get_limits(airport),
        build_runways(runways),
        replace(forecast, cycle=NOW - cycle_age_h * HOUR, last_report_at=latest.time),
        latest,
        ReportSeries.from_reports([latest]),
        (Taf(airport.icao, NOW, NOW, end, "", groups),),
    )
    eta = None if eta_h is None else NOW + eta_h * HOUR
    return brief_airport(state, RequestTime(NOW), resolve_operation(ForecastQuery(**limits), {}), eta)


def test_risk_is_monotonic_in_wind_and_never_low_when_stale():
    observed = set()

    @given(cases, st.integers(1, 10), st.integers(0, 15))
    @settings(max_examples=150)
    def check_case(case, by_kt, more_gust_kt):
        before = make_briefing(**case)
        observed.update([before.risk["level"], *(reason["code"] for reason in before.risk["reasons"])])
        assert before.risk["level"] != "low" or before.status == "ok"
        changes = [{"limits": case["limits"] | {name: kt - by_kt}} for name, kt in case["limits"].items()]
        changes.append({"limits": {"max_wind_kt": 5 * by_kt} | case["limits"]})
        for name in "report", "taf":
            direction, speed_kt, excess_kt = case[name]
            changes.append({name: (direction, speed_kt + by_kt, excess_kt + more_gust_kt)})
        for change in changes:
            assert (
                RISK_RANK[make_briefing(**case | change).risk["level"]] >= RISK_RANK[before.risk["level"]]
            ), change

    check_case()
    assert observed >= {
        *RISK_RANK,
        "report_over",
        "taf_over",
        "taf_may_be_over",
        "rests_on_one_runway",
        "stale",
    }


def test_missing_information_never_lowers_a_risk_to_low():
    types, observed = {name: Aircraft(**table) for name, table in TYPES.items()}, set()
    cancellation = parse_taf("LPMA", NOW + HOUR / 60, "TAF AMD LPMA 041001Z 0410/0510 CNL")

    @given(
        cases,
        st.sampled_from(["", "RA", "SN", "TSRA"]),
        st.sampled_from([Weather.NONE, Weather.PRECIPITATION, Weather.PRECIPITATION | Weather.SNOW_OR_ICE]),
        st.sampled_from(["landing", "takeoff"]),
        st.sampled_from([None, "dry", "wet", "contaminated"]),
        st.sampled_from([None, "05", "23"]),
    )
    @settings(max_examples=150)
    def check_case(case, reported, forecast_weather, phase, condition, runway):
        state = make_briefing(**case).state
        (taf,) = state.tafs
        taf = replace(taf, groups=(taf.groups[0], replace(taf.groups[1], weather=forecast_weather)))
        state = replace(state, tafs=(taf,), report_texts=[(state.report_epoch_s[0], reported)])

        def brief(state=state, aircraft="JET", condition=condition, runway=runway):
            operation = resolve_flight_operation(
                ForecastQuery(), types, phase, aircraft, condition, runway, needs_aircraft=True
            )
            return brief_airport(state, RequestTime(NOW), operation, NOW + (case["eta_h"] or 1) * HOUR)

        before = brief()
        observed.add((before.risk["level"], before.runway_state.source))
        changes = [
            {"state": replace(state, tafs=(taf, cancellation))},
            *({"aircraft": name} for name in (None, "JTE")),
            {"condition": "wte"},
            {"runway": "50"},
        ]
        # A row that is stricter than the weather is the only source of its condition.
        if brief(condition=None).runway_state[::2] == (condition or "dry", False) or condition == "dry":
            changes.append({"condition": None})
        for change in changes if RISK_RANK[before.risk["level"]] >= RISK_RANK["watch"] else ():
            assert brief(**change).risk["level"] != "low", change
        assert RISK_RANK[brief(aircraft=None).risk["level"]] >= RISK_RANK[before.risk["level"]]

    check_case()
    assert observed >= {(level, source) for level in ("watch", "high") for source in ("schedule", "weather")}
