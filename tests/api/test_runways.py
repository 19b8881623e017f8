"""Which runway a probability is for, and which limits apply for an aircraft."""

from datetime import timedelta

import pytest

from tests.api.harness import ApiHarness, get_risk, get_warning_codes, join_reasons
from windvane.domain.airport_directory import find_airport
from windvane.domain.airports import serialize_runways
from windvane.sources.runways import load_runways

TYPES = {
    "XY1": {
        "min_runway_ft": 5900,
        "max_wind_kt": 40,
        "landing": {
            "dry": {"crosswind_kt": 20, "gust_crosswind_kt": 28, "tailwind_kt": 10},
            "wet": {"crosswind_kt": 12},
        },
        "takeoff": {"dry": {"crosswind_kt": 25}},
    }
}


def make_runways(*runways):
    """Return runway ends from (low end, high end, true heading, length in feet[, False for grass])."""
    return {
        name: {"heading_deg_true": (heading + turn) % 360, "length_ft": length_ft, "is_paved": not grass}
        for low, high, heading, length_ft, *grass in runways
        for name, turn in ((low, 0), (high, 180))
    }


CROSSING = make_runways(("07L", "25R", 70, 9000), ("07R", "25L", 70, 13000), ("18", "36", 180, 13000))


def make_api(data_dir, runways, *winds, configured=None, spread=0.0):
    settings = {
        "airports": ["LPPS", "LPMA"],
        "aircraft": TYPES,
        "airport": {"LPPS": {"runways": configured or {}}},
    }
    api = ApiHarness(
        data_dir, runways={"LPPS": runways, "LPMA": make_runways(("05", "23", 44.7, 9100))}, **settings
    )
    return api.issue(*winds * 8, icao="LPPS", spread=spread)


def get_last_limit(response):
    limit = response["hours"][0]["limits"][-1]
    return limit["p_exceeded"], limit["runway"], response["hours"][0]["runway"]


@pytest.mark.parametrize(
    ("other", "query", "counts"),
    [
        (("07", "25", 70, 4300), {}, False),
        (("07", "25", 70, 6000), {}, True),
        (("07", "25", 70, 8000, "grass"), {}, False),
        (("07", "25", 70, 4300), {"min_runway_ft": "4,000 ft"}, True),
        (("07", "25", 70, 6000), {"min_runway_ft": 7000}, False),
    ],
)
def test_best_runway_is_paved_and_long_enough(tmp_path, other, query, counts):
    api = make_api(tmp_path, make_runways(("16", "34", 160, 9000), other), (250, 28))
    response = api.get_forecast("LPPS", max_crosswind_kt=20, **query)
    assert get_last_limit(response) == ((0, "07/25", "25") if counts else (1, "16/34", "16"))
    assert ("25" in response["counted_runways"]) is counts


def test_small_airport_counts_runways_of_three_quarters_of_longest(tmp_path):
    api = make_api(tmp_path, make_runways(("16", "34", 160, 5000), ("07", "25", 70, 3800)), (250, 28))
    assert get_last_limit(api.get_forecast("LPPS", max_crosswind_kt=20))[0] == 0


def test_low_probability_on_single_runway_is_watch_and_names_it(tmp_path):
    api = make_api(tmp_path, CROSSING, (350, 28, 38))
    response = api.get_forecast("LPPS", eta="1430Z", max_crosswind_kt=30)
    assert (get_risk(response), "Only runway 18/36" in join_reasons(response)) == (
        ("watch", ["rests_on_one_runway"]),
        True,
    )
    assert ">99% on the main runway, 07L/25R" in join_reasons(response)
    assert response["worst"]["limits"][0]["p_any_exceeded_by_runway"] == {
        "07L/25R": 1,
        "07R/25L": 1,
        "18/36": 0,
    }
    assert get_risk(api.get_forecast("LPPS", max_crosswind_kt=30))[0] == "watch"


def test_wind_down_the_main_runways_is_low(tmp_path):
    api = make_api(tmp_path, CROSSING, (250, 18, 28)).add_metar("25018G28KT", icao="LPPS")
    assert get_risk(api.get_forecast("LPPS", max_crosswind_kt=20)) == ("low", [])


@pytest.mark.parametrize(("length_ft", "level"), [(8000, "low"), (9000, "watch"), (10_000, "watch")])
def test_main_direction_is_the_longest_of_single_runways(tmp_path, length_ft, level):
    api = make_api(tmp_path, make_runways(("07", "25", 70, 9000), ("16", "34", 160, length_ft)), (250, 28))
    assert api.get_forecast("LPPS", max_crosswind_kt=20)["risk"]["level"] == level


def test_configured_runways_replace_public_ones_and_set_use(tmp_path):
    configured = {
        "07R": 69.6,
        "25L": 249.6,
        "18": {"heading_deg_true": 180, "length_ft": 13123, "use": "takeoff"},
    }
    api = make_api(tmp_path, CROSSING, (170, 28), configured=configured)
    landing, takeoff = (
        api.get_forecast("LPPS", max_crosswind_kt=20, **q) for q in ({}, {"phase": "take-off"})
    )
    assert [end["runway"] for end in landing["hours"][0]["runways"]] == ["07R", "18", "25L"]
    assert (get_last_limit(landing), get_last_limit(takeoff)) == ((1, "07R/25L", "25L"), (0, "18", "18"))
    assert get_risk(takeoff) == ("low", [])


def test_requested_runway_is_shown_and_applies_to_first_airport(tmp_path):
    api = make_api(tmp_path, CROSSING, (350, 22)).issue((280, 5))
    query = {"icao": "LPPS,LPMA", "runway": "7l", "max_crosswind_kt": 20}
    first, second = api.get("/forecast", params=query).json()["forecasts"]
    assert (get_last_limit(first), first["hours"][0]["runway_into_wind"]) == ((1, "07L", "07L"), "36")
    assert (get_last_limit(second), get_risk(second)) == ((0, "05/23", "23"), ("low", []))
    assert api.get_forecast("LPPS", runway="07L")["hours"][0]["runway"] == "07L"


@pytest.mark.parametrize("limit", [{"max_crosswind_kt": 20}, {"max_wind_kt": 20}])
def test_unknown_runway_is_unusable_and_message_lists_runways(api, limit):
    response = api.issue().get_forecast(runway="09", **limit)
    assert (get_risk(response), get_warning_codes(response)) == (
        ("unknown", ["limit_unusable"]),
        ["limit_unusable"],
    )
    assert "The runways here are 05, 23" in join_reasons(response)


@pytest.mark.parametrize(
    ("wind", "query", "probability"),
    [
        ((90, 20, 28), {}, 0),
        ((90, 21), {}, 1),
        ((90, 18, 29), {}, 1),
        ((180, 30, 41), {}, 1),
        ((90, 13), {"condition": "WET"}, 1),
        ((90, 24), {"phase": "takeoff"}, 0),
        ((90, 16, 26), {"phase": "takeoff"}, 1),
        ((360, 11), {"runway": "18"}, 1),
    ],
)
def test_aircraft_limits_depend_on_phase_and_condition(tmp_path, wind, query, probability):
    api = make_api(tmp_path, make_runways(("18", "36", 180, 9000), ("09", "27", 90, 5800)), wind)
    (limit,) = api.get_forecast("LPPS", aircraft="xy1", **query)["hours"][0]["limits"]
    assert (limit["name"], limit["p_exceeded"]) == ("XY1", probability)


def test_unlisted_condition_is_rejected_and_short_runway_is_unknown(tmp_path):
    api = make_api(tmp_path, make_runways(("18", "36", 180, 5000)), (180, 5))
    assert "it has dry and wet" in api.get("/forecast/LPPS?aircraft=XY1&condition=ice").json()["detail"]
    response = api.get_forecast("LPPS", aircraft="XY1")
    assert (get_risk(response), "5,900 ft" in join_reasons(response)) == (
        ("unknown", ["limit_unusable"]),
        True,
    )


def test_airport_limits_are_filtered_by_phase_and_runway(tmp_path):
    api = make_api(tmp_path, CROSSING, (180, 5)).issue()
    queries = {}, {"phase": "takeoff"}, {"runway": "23"}
    assert [[item["name"] for item in api.get_forecast(aircraft="XY1", **q)["limits"]] for q in queries] == [
        ["landing 05", "landing 23", "XY1"],
        ["take-off 05", "take-off 23", "XY1"],
        ["landing 23", "XY1"],
    ]


def test_real_runways_give_expected_best_runway_and_risk(tmp_path, real_data):
    cases = {
        "EICK": ((250, 34, 48), 25, "high", "16/34"),
        "NFTF": ((200, 25), 20, "high", "11/29"),
        "EDDF": ((350, 31, 42), 30, "watch", "18/36"),
        "FALE": ((90, 24), 18, "high", "06/24"),
        "CYIV": ((30, 20), 18, "high", "12/30"),
    }
    listed = load_runways(
        None, str(real_data / "runways/runways.csv"), tmp_path, list(map(find_airport, cases))
    )
    runways = {icao: serialize_runways(configured) for icao, configured in listed.items()}
    api = ApiHarness(tmp_path, airports=list(cases), runways=runways)
    for icao, (wind, max_kt, level, runway) in cases.items():
        response = api.issue(*[wind] * 8, icao=icao, spread=0.05).get_forecast(
            icao, eta="1430Z", max_crosswind_kt=max_kt
        )
        (limit,) = response["worst"]["limits"]
        assert (response["risk"]["level"], limit["runway"], limit["p_exceeded"] > 0.5) == (
            level,
            runway,
            level == "high",
        )
    api.now += timedelta(minutes=1)
    api.issue(*[(250, 18, 28)] * 8, icao="EDDF", spread=0.05)
    assert get_risk(api.get_forecast("EDDF", eta="1430Z", max_crosswind_kt=20)) == ("low", [])


@pytest.mark.parametrize("source", ["report", "taf"])
def test_report_or_taf_can_cause_rests_on_one_runway(tmp_path, source):
    api = make_api(tmp_path, CROSSING, (250, 8))
    api.add_metar("35030G41KT" if source == "report" else "25008KT", icao="LPPS")
    api.add_taf_text(f"0410/0510 {'35030G41KT' if source == 'taf' else '25008KT'}", icao="LPPS")
    response = api.get_forecast("LPPS", eta="1030Z", max_crosswind_kt=20)
    assert get_risk(response) == ("watch", ["rests_on_one_runway"])
    assert ("Only runway 18/36" in join_reasons(response), "35030G41KT" in join_reasons(response)) == (
        True,
        True,
    )


def test_airport_crosswind_limit_applies_to_requested_runway(tmp_path):
    airport = {"runways": {"09": 90, "36": 360}, "limits": [{"name": "own", "crosswind_kt": 20}]}
    api = ApiHarness(tmp_path, airport={"LPPS": airport}).issue((360, 30), icao="LPPS")
    assert [get_last_limit(api.get_forecast("LPPS", **query)) for query in ({}, {"runway": "09"})] == [
        (0, "36", "36"),
        (1, "09", "09"),
    ]


@pytest.mark.parametrize(
    ("runway", "expected_text"), [("04", "shorter than 5,900 ft"), ("05", "not open for landing")]
)
def test_requested_runway_unsuitable_for_aircraft_is_unusable(tmp_path, runway, expected_text):
    configured = {
        "04": {"heading_deg_true": 40, "length_ft": 3000},
        "05": {"heading_deg_true": 50, "use": "takeoff"},
    }
    response = make_api(tmp_path, {}, (40, 5), configured=configured).get_forecast(
        "LPPS", aircraft="XY1", runway=runway
    )
    assert (get_risk(response), expected_text in join_reasons(response)) == (
        ("unknown", ["limit_unusable"]),
        True,
    )
