"""The runway condition, the overrides, and the flights whose type is not known."""

import csv

import pytest
from pydantic import ValidationError

from tests.api.harness import ApiHarness, get_risk, get_warning_codes, join_reasons
from tests.api.test_runways import CROSSING, make_runways
from tests.aviation.factories import NOW
from windvane.briefing.query import ForecastQuery
from windvane.cli.terminal import print_forecast
from windvane.domain.times import HOUR, format_time
from windvane.settings.schema import Settings

JET = {
    "aliases": ["j1", 320],
    "max_wind_kt": 50,
    "landing": {
        "dry": {"crosswind_kt": 33, "gust_crosswind_kt": 38, "tailwind_kt": 10},
        "wet": {"crosswind_kt": 25, "tailwind_kt": 5},
        "contaminated": {"crosswind_kt": 16},
    },
    "takeoff": {"dry": {"crosswind_kt": 33, "tailwind_kt": 10}, "wet": {"crosswind_kt": 25}},
}
TYPES = {"JET": JET, "PROP": {"landing": {"dry": {"crosswind_kt": 20}}}}
PORTO = make_runways(("17", "35", 170, 11000))
ACROSS = (260, 20, 30)
LOW = "low", []


def make_api(data_dir, wind=ACROSS, runways=PORTO, **airport):
    settings = {"airports": ["LPPR"], "aircraft": TYPES, "airport": {"LPPR": airport}}
    api = ApiHarness(data_dir, runways={"LPPR": runways}, **settings)
    return api.issue(*[wind] * 30, icao="LPPR").add_metar("26005KT", icao="LPPR")


def get_jet_forecast(api, eta=None, **query):
    return api.get_forecast("LPPR", **{"aircraft": "JET"} | ({"eta": eta} if eta else {}) | query)


def summarize(response):
    return response["risk"]["level"], response["condition"], response["condition_source"]


def brief_flight(api, aircraft="JET", condition="", **query):
    schedule = f"flight,destination,eta,aircraft,condition\nXY1,LPPR,2026-03-04T14:30Z,{aircraft},{condition}"
    (flight,) = api.client.post("/briefing", content=schedule, params=query).json()["flights"]
    return flight["destination"]


@pytest.fixture(scope="module")
def shared_api(tmp_path_factory):
    return make_api(tmp_path_factory.mktemp("porto"))


@pytest.mark.parametrize(
    ("taf", "expected"),
    [
        ("9999", ("low", "dry", "default")),
        ("9999 VCSH BKN020CB", ("low", "dry", "default")),
        ("4000 +RA", ("high", "wet", "weather")),
        ("4000 RA BECMG 0411/0412 BKN010", ("high", "wet", "weather")),
        ("4000 RA BECMG 0411/0412 NSW", ("low", "dry", "default")),
        ("4000 RA FM041300 26005KT 9999", ("low", "dry", "default")),
        ("4000 SN FM041100 26005KT 9999", ("high", "contaminated", "weather")),
        ("9999 BECMG 0415/0417 -FZDZ", ("high", "contaminated", "weather")),
        ("9999 TEMPO 0414/0416 SHRA", ("watch", "wet", "weather")),
        ("9999 PROB30 0414/0416 SN", ("watch", "contaminated", "weather")),
        ("4000 RA PROB30 0414/0416 SN", ("high", "contaminated", "weather")),
        ("9999 TEMPO 0416/0418 SHRA", ("low", "dry", "default")),
    ],
)
def test_taf_weather_gives_the_condition(shared_api, taf, expected):
    shared_api.add_taf_text(f"0410/0510 26005KT {taf}", icao="LPPR")
    assert summarize(get_jet_forecast(shared_api, "1430Z")) == expected


@pytest.mark.parametrize(
    ("weather", "conditions"),
    [
        ("+RA", ["wet", "dry", "dry", "dry"]),
        ("-SHSN", ["contaminated", "contaminated", "contaminated", "dry"]),
        ("NOSIG RMK RA", ["dry"] * 4),
    ],
)
def test_reported_rain_holds_2h_and_snow_6h(tmp_path, weather, conditions):
    api = make_api(tmp_path).add_metar(f"26005KT {weather}", 30, icao="LPPR")
    etas = "1200Z", "1300Z", "1600Z", "1700Z"
    assert [get_jet_forecast(api, eta)["condition"] for eta in etas] == conditions
    assert get_jet_forecast(api, etas[0], issued_before=format_time(NOW))["condition"] == conditions[0]


def test_each_hour_has_the_limits_of_its_condition(tmp_path, capsys):
    api = make_api(tmp_path).add_taf_text("0410/0510 26005KT 4000 RA FM041400 26005KT 9999", icao="LPPR")
    response = get_jet_forecast(api, hours=7)
    hours = [(hour["condition"], hour["limits"][0]["p_exceeded"]) for hour in response["hours"]]
    assert (summarize(response), hours) == (("high", "wet", "weather"), [("wet", 1)] * 4 + [("dry", 0)] * 3)
    assert response["best_window"]["start"] == "2026-03-04T15:00:00Z"
    assert "counts as wet, from the weather" in join_reasons(response)
    rows = list(csv.DictReader(api.get("/forecast/LPPR?hours=7&format=csv").text.splitlines()))
    assert [row["condition"] for row in rows] == ["wet"] * 4 + ["dry"] * 3
    query = ForecastQuery(aircraft="JET")
    print_forecast(api.app.state.queries.get_forecast("LPPR", query))
    text = capsys.readouterr().out
    assert ("Runway condition: wet" in text, text.count("The best three hours")) == (True, 1)


def test_request_precedes_override_which_precedes_schedule_and_weather(tmp_path):
    overrides = [{"start": NOW + 8 * HOUR, "condition": "Dry"}]
    api = make_api(tmp_path, overrides=overrides).add_taf_text("0410/0510 26005KT RA", icao="LPPR")
    assert summarize(get_jet_forecast(api, "2000Z")) == ("low", "dry", "override")
    assert summarize(get_jet_forecast(api, "1830Z")) == ("high", "wet", "weather")
    assert summarize(get_jet_forecast(api, "2000Z", condition="wet")) == ("high", "wet", "request")
    assert [summarize(brief_flight(api, condition=cell)) for cell in ("", "dry", "wet", "contaminated")] == [
        ("high", "wet", "weather"),
        ("high", "wet", "weather"),
        ("high", "wet", "schedule"),
        ("high", "contaminated", "schedule"),
    ]


def test_unlisted_condition_uses_the_strictest_and_contaminated_is_never_low(tmp_path):
    api = make_api(tmp_path, (260, 10))
    response = get_jet_forecast(api, phase="takeoff", condition="contaminated")
    assert (get_risk(response), response["limits"][0]["crosswind_kt"]) == (
        ("unknown", ["condition_not_listed"]),
        25,
    )
    response = get_jet_forecast(api, aircraft="PROP", condition="wet")
    assert (get_risk(response), get_warning_codes(response)) == (LOW, ["condition_not_listed"])
    flight = brief_flight(api, condition="wte")
    assert (flight["risk"]["level"], "'contaminated', are used" in flight["condition_note"]) == (
        "unknown",
        True,
    )


def test_condition_without_a_tailwind_limit_has_the_dry_one(tmp_path):
    api = make_api(tmp_path, (350, 12))
    assert get_jet_forecast(api, runway="17", condition="contaminated")["risk"]["level"] == "high"


def test_unknown_type_is_held_against_every_type(shared_api):
    shared_api.add_taf_text("0410/0510 26005KT", icao="LPPR")
    assert [get_risk(brief_flight(shared_api, name)) for name in ("jet", "J1", "320")] == [LOW] * 3
    flight = brief_flight(shared_api, "JTE")
    assert (get_risk(flight), '"PROP"' in join_reasons(flight)) == (
        ("high", ["likely_over", "aircraft_unknown"]),
        True,
    )


@pytest.mark.parametrize(
    ("override", "wind", "risk", "runways"),
    [
        (
            {"closed_runways": ["18/36"]},
            (350, 30, 40),
            ("high", ["likely_over"]),
            ["07L", "07R", "25L", "25R"],
        ),
        ({"closed_runways": ["18", "7R"]}, (350, 30, 40), ("high", ["likely_over"]), ["07L", "25R"]),
        ({"closed_runways": ["18"], "landing_runways": ["36"]}, (350, 30, 40), LOW, ["36"]),
        ({"landing_runways": ["36"]}, (350, 30, 40), LOW, ["36"]),
        ({"landing_runways": ["7l"]}, (250, 12), ("high", ["likely_over"]), ["07L"]),
        ({"takeoff_runways": ["07L"]}, (250, 12), LOW, sorted(CROSSING)),
        ({"closed_runways": sorted(CROSSING)}, (250, 5), ("unknown", ["limit_unusable"]), []),
        ({"closed_runways": ["19"]}, (250, 5), ("unknown", ["limit_unusable"]), sorted(CROSSING)),
    ],
)
def test_override_restricts_the_runways_for_its_period(tmp_path, override, wind, risk, runways):
    period = {"start": NOW + 3 * HOUR, "end": NOW + 6 * HOUR}
    api = make_api(tmp_path, wind, CROSSING, overrides=[override | period])
    during, after = get_jet_forecast(api, "1430Z"), get_jet_forecast(api, "1800Z")
    assert (get_risk(during), during["counted_runways"]) == (risk, runways)
    assert (during["overrides"][0]["end"], after["overrides"]) == ("2026-03-04T16:00:00Z", [])
    assert after["counted_runways"] == sorted(CROSSING)
    assert get_jet_forecast(api, "1430Z", issued_before=format_time(NOW))["risk"] == during["risk"]
    day_forecast = get_jet_forecast(api)
    assert set(get_risk(day_forecast)[1]) >= set(risk[1])
    assert {len(hour["limits"]) for hour in day_forecast["hours"]} == {len(day_forecast["limits"])}


def test_closure_makes_no_short_strip_usable(tmp_path):
    runways = PORTO | make_runways(("08", "26", 80, 3000))
    api = make_api(tmp_path, runways=runways, overrides=[{"closed_runways": ["17", "35"]}])
    assert get_risk(get_jet_forecast(api, "1430Z")) == ("unknown", ["limit_unusable"])


def test_ground_limit_counts_for_the_airport_and_never_for_a_flight(tmp_path):
    api = make_api(tmp_path, (170, 28), limits=[{"name": "loader", "phase": "ground", "max_wind_kt": 25}])
    assert get_risk(api.get_forecast("LPPR")) == ("high", ["likely_over"])
    assert get_risk(get_jet_forecast(api)) == get_risk(brief_flight(api)) == LOW


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"airport": {"LPPR": {"overrides": [{"start": NOW}]}}}, "changes nothing"),
        ({"airport": {"LPPR": {"overrides": [{"closed_runways": ["main"]}]}}}, "not a runway end"),
        (
            {"airport": {"LPPR": {"overrides": [{"start": NOW, "end": NOW, "condition": "wet"}]}}},
            "after start",
        ),
        ({"aircraft": {"JET": JET, "J1": TYPES["PROP"]}}, "J1 is a name or an alias of two types"),
    ],
)
def test_invalid_override_or_alias_is_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        Settings(**settings)
