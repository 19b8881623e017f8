import csv
import io

import numpy as np
import pytest
from pydantic import TypeAdapter

from tests.api.harness import ApiHarness, get_warning_codes
from tests.aviation.factories import NOW
from windvane.briefing.schemas.forecast import ForecastReply
from windvane.domain.records import ModelForecast
from windvane.domain.times import HOUR, format_time
from windvane.domain.wind import MS_PER_KT


def make_limit_settings(*limits, **airport):
    return {"airport": {"LPMA": {"limits": limits, **airport}}}


def test_hour_has_expected_value_in_every_field(api):
    response = api.add_report(10, 15, "METAR").issue(*[(360, 16, 27)] * 25, spread=0.1).get_forecast("lpma")
    hour = response["hours"][0]
    assert (response["icao"], response["status"], response["warnings"], len(response["hours"])) == (
        "LPMA",
        "ok",
        [],
        24,
    )
    assert {name: value for name, value in hour.items() if not isinstance(value, list)} == {
        "valid_time": "2026-03-04T11:00:00Z",
        "wind": "36016G27KT",
        "speed_kt": 16,
        "speed_ms": 8.2,
        "speed_p10_kt": 12.4,
        "speed_p90_kt": 19.5,
        "gust_kt": 27,
        "gust_p90_kt": 30.5,
        "direction_deg_true": 360,
        "direction_deg_magnetic": 360,
        "p_variable": 0,
        "p_direction_within_20deg": 0.9,
        "direction_within_20deg": True,
        "direction_change_deg": 10,
        "significant_change": True,
        "stft": {"speed_kt": 11, "direction_deg_true": 350},
        "gfs": {"speed_kt": 10, "direction_deg_true": 350},
        "p_gust": 1,
        "gale": False,
        "ifs": None,
        "weather_models": {"gfs": {"speed_kt": 10, "direction_deg_true": 350}},
        "weather_models_disagree": False,
        "runway": "05",
        "runway_into_wind": "05",
        "condition": "dry",
        "condition_source": "default",
    }
    assert [list(end.values()) for end in hour["runways"]] == [
        ["05", 44.7, 11.4, 11.3, "left", 19.2, 19],
        ["23", 224.7, -11.4, 11.3, "right", -19.2, 19],
    ]
    assert list(hour["limits"][0].values()) == [
        "landing 05",
        False,
        pytest.approx(0.83, abs=0.1),
        15,
        25,
        "05",
        {},
    ]
    assert "chance of exceeding landing 05 reaches 50%" in hour["change_reasons"]
    assert all("Second-hand" in limit["source"] and not limit["verified"] for limit in response["limits"])


def test_schema_declares_every_response_field(api):
    api.add_report(10, 15).add_taf().issue(cycle=NOW - 10 * HOUR, issued_at=NOW - HOUR).issue()
    response, schema = api.get("/forecast/LPMA?eta=1430Z"), TypeAdapter(ForecastReply)
    assert schema.dump_python(schema.validate_json(response.content), mode="json") == response.json()


@pytest.mark.parametrize(
    ("icao", "runways", "wind", "across_kt", "ahead_kt"),
    [("BIKF", {"01": 0}, (30, 25), 12.5, 21.7), ("NZWN", {"16": 182.5}, (210, 30), 13.9, 26.6)],
)
def test_runway_components_use_heading_not_number(tmp_path, icao, runways, wind, across_kt, ahead_kt):
    api = ApiHarness(tmp_path, airports=[icao], airport={icao: {"runways": runways}})
    (end,) = api.issue(wind, icao=icao).get_forecast(icao)["hours"][0]["runways"]
    assert (end["crosswind_kt"], end["headwind_kt"], end["crosswind_from"]) == (across_kt, ahead_kt, "right")


def test_variable_wind_gives_worst_case_and_calm_has_no_direction(api):
    variable, calm = api.issue((None, 6), (200, 0.4)).get_forecast()["hours"]
    assert (variable["wind"], variable["direction_deg_true"], variable["runway_into_wind"]) == (
        "VRB06KT",
        90,
        None,
    )
    assert {(e["crosswind_kt"], e["headwind_kt"], e["crosswind_from"]) for e in variable["runways"]} == {
        (6, -6, None)
    }
    assert (calm["wind"], calm["direction_deg_true"], calm["direction_deg_magnetic"]) == (
        "00000KT",
        None,
        None,
    )
    assert variable["direction_within_20deg"] is calm["direction_within_20deg"] is None


@pytest.mark.parametrize(("p_hit", "expected"), [(0.7999, (0.799, False)), (0.8, (0.8, True))])
def test_direction_flag_agrees_with_rounded_probability(api, p_hit, expected):
    hour = api.issue(p_hit=p_hit).get_forecast()["hours"][0]
    assert (hour["p_direction_within_20deg"], hour["direction_within_20deg"]) == expected


@pytest.mark.parametrize("report", [(None, None), (240, 112)], ids=["/////KT", "240112KT"])
def test_missing_or_mistyped_report_is_shown_but_is_no_change(api, report):
    response = api.add_report(*report).issue(last_report_at=NOW - HOUR).get_forecast()
    assert (response["latest_report"]["direction_deg_true"], response["latest_report"]["speed_kt"]) == report
    assert [hour["significant_change"] for hour in response["hours"][:2]] == [None, False]


def test_missing_runways_give_warning_and_null_probability(tmp_path):
    response = (
        ApiHarness(tmp_path, airports=["EGLL"]).issue(icao="EGLL").get_forecast("EGLL", max_crosswind_kt=15)
    )
    assert (response["status"], get_warning_codes(response)) == ("ok", ["runways_missing", "limit_unusable"])
    assert (response["hours"][0]["runways"], response["hours"][0]["limits"][0]["p_exceeded"]) == ([], None)


def test_configured_limits_replace_defaults_by_name(tmp_path):
    sectors = [{"from_deg": 350, "to_deg": 10, "mean_kt": 11}]
    custom = make_limit_settings(
        {"name": "own", "sectors": sectors}, {"name": "Landing 05", "sectors": sectors}
    )
    limits = ApiHarness(tmp_path, **custom).issue().get_forecast()["hours"][0]["limits"]
    assert [(item["name"], item["p_exceeded"]) for item in limits] == [
        ("own", 1),
        ("Landing 05", 1),
        ("landing 23", 0),
        ("take-off 05", 0),
        ("take-off 23", 0),
    ]
    assert ApiHarness(tmp_path, **make_limit_settings()).get_forecast()["limits"] == []


@pytest.mark.parametrize(
    ("query", "probability"),
    [
        ({"max_crosswind_kt": 8}, 0),
        ({"max_crosswind_kt": "7,5 kt"}, 1),
        ({"max_tailwind_kt": 0}, 0),
        ({"max_tailwind_kt": 5, "runway": "RWY23 "}, 1),
        ({"max_wind_kt": "12KT"}, 0),
        ({"max_wind_kt": 11}, 1),
    ],
)
def test_query_limit_is_appended(api, query, probability):
    *shipped, custom = api.issue().get_forecast("FNC", **query)["hours"][0]["limits"]
    shipped_count = 2 if "runway" in query else 4
    assert (len(shipped), custom["name"], custom["p_exceeded"]) == (shipped_count, "aircraft", probability)


def test_hours_parameter_gives_up_to_48_hours(api):
    api.issue(*[(360, 12)] * 49)
    assert [len(api.get_forecast(**query)["hours"]) for query in ({}, {"hours": 48}, {"hours": 1})] == [
        24,
        48,
        1,
    ]
    late = api.get_forecast(eta="060900Z")
    assert (late["eta"], len(late["hours"]), late["warnings"]) == ("2026-03-06T09:00:00Z", 3, [])


def test_each_weather_model_is_shown_only_where_it_reaches(api):
    uv_ms, cycle = np.array([[0, -10 * MS_PER_KT], [np.nan, np.nan]]), NOW - 10 * HOUR
    further = {"ifs": ModelForecast(cycle, 0.3, uv_ms), "icon": ModelForecast(NOW, 0.5, uv_ms[::-1])}
    response = api.issue((10, 9), (10, 9), further_models=further, is_mixed=np.arange(2) > 0).get_forecast()
    assert response["ifs_cycle"] == "2026-03-04T00:00:00Z"
    weights = [(model["name"], model["weight"]) for model in response["weather_models"]]
    assert weights == [("gfs", 0.2), ("ifs", 0.3), ("icon", 0.5)]
    (first, second), wind = response["hours"], {"speed_kt": 10, "direction_deg_true": 360}
    assert (first["ifs"], first["weather_models"]) == (wind, {"gfs": first["gfs"], "ifs": wind})
    assert (second["ifs"], second["weather_models"]) == (None, {"gfs": second["gfs"], "icon": wind})
    assert (first["weather_models_disagree"], second["weather_models_disagree"]) == (False, True)
    rows = csv.DictReader(api.get("/forecast/LPMA?format=csv").text.splitlines())
    assert [(row["ifs_speed_kt"], row["icon_speed_kt"]) for row in rows] == [("10.0", ""), ("", "10.0")]


def test_beyond_training_warning_applies_only_to_its_hours(api):
    api.issue(is_beyond_training=np.arange(25) == 20)
    assert (get_warning_codes(api.get_forecast()), get_warning_codes(api.get_forecast(hours=6))) == (
        ["beyond_training"],
        [],
    )


def test_speed_is_rounded_once(api):
    gusty, light = api.issue((30, 23.6, 33.47), (30, 13.48)).get_forecast()["hours"]
    assert (gusty["wind"], gusty["gust_kt"]) == ("03024G33KT", 33.4)
    assert (light["wind"], light["speed_kt"], light["gust_kt"]) == ("03013KT", 13.4, 13.4)


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        ([{}], "no sectors"),
        ([{"sectors": [{"from_deg": 10, "to_deg": 40}]}], "no mean_kt"),
        ([{"sectors": [{"from_deg": 11, "to_deg": 19, "mean_kt": 5}]}], "no multiple of 10"),
        ([{"runway": "09", "crosswind_kt": 15}], "runway 09 is not known"),
        ([{"crosswind_kt": 15}, {"crosswind_kt": 20}], "same name"),
    ],
)
def test_invalid_limit_fails_at_startup(tmp_path, limits, cause):
    with pytest.raises(ValueError, match=f"^The limit 'x' of LPMA in the settings cannot be used: .*{cause}"):
        ApiHarness(
            tmp_path,
            **make_limit_settings(*({"name": "x"} | limit for limit in limits), runways={"05": 44.7}),
        )


def test_eta_gives_window_worst_values_and_movement(api):
    api.add_taf().issue(*[(350, 10)] * 25, cycle=NOW - 10 * HOUR, issued_at=NOW - HOUR)
    api.issue((360, 40), (360, 40), (360, 12), (360, 15, 22), (220, 13), (None, 4), (360, 40), spread=0.1)
    response = api.get_forecast(eta="2026-03-04T15:30 01:00")
    worst, landing = response["worst"], response["worst"]["limits"][0]
    assert (response["eta"], response["warnings"]) == ("2026-03-04T14:30:00Z", [])
    assert [hour["valid_time"][11:13] for hour in response["hours"]] == ["13", "14", "15", "16"]
    assert (worst["speed_kt"], worst["gust_kt"]) == (15, 22)
    assert list(worst["runways"][0].values()) == ["05", 10.6, 15.4, 13, 13]
    assert (
        0.4
        < landing["p_exceeded"]
        == response["hours"][1]["limits"][0]["p_exceeded"]
        < landing["p_any_exceeded"]
    )
    assert [(g["change"], g["probability_pct"], g["wind"]) for g in response["taf"]["groups"]] == [
        (None, None, "01014KT"),
        ("TEMPO", 30, "36020G32KT"),
    ]
    moved = [
        (h["speed_change_kt"], h["direction_change_deg"]) for h in response["since_cycle_before"]["hours"]
    ]
    assert moved == [(2, 10), (5, 10), (3, -130), (-6, None)]


def test_window_at_forecast_boundary_gives_warning(api):
    api.issue()
    assert get_warning_codes(api.get_forecast(eta="1030Z")) == ["window_partly_past"]
    assert get_warning_codes(api.get_forecast(eta="2026-03-05T11:00Z")) == ["window_beyond_forecast"]
    assert "is past" in api.get("/forecast/LPMA?eta=040800Z").json()["detail"]
    assert "beyond the forecast" in api.get("/forecast/LPMA?eta=2026-03-06T10:00Z").json()["detail"]


def test_issued_before_returns_past_response(api):
    then = api.add_report(10, 15).issue().get_forecast()
    api.now += 30 * HOUR
    api.add_report(200, 5).issue((200, 5))
    assert api.get_forecast(issued_before=format_time(NOW + HOUR / 2)) == then
    assert api.get("/forecast/LPMA", params={"issued_before": format_time(NOW - HOUR)}).status_code == 404


def test_multi_airport_response_lists_forecasts_and_problems(api):
    api.issue()
    for query in {}, {"eta": "1430Z"}:
        response = api.get("/forecast", params={"icao": ["lpma, LPPS", "EGLL,LPMA"], **query}).json()
        assert response["forecasts"] == [api.get_forecast(**query)]
        assert [(item["icao"], item["status"]) for item in response["problems"]] == [
            ("LPPS", 503),
            ("EGLL", 404),
        ]


def test_forecasts_rounded_together_equal_those_rounded_alone(tmp_path):
    runways = {"LPMA": {"05": 44.7, "23": 224.7}, "LPPS": {"36": 358.0}}
    together, alone = (
        ApiHarness(tmp_path / name, runways=runways, airports="LPMA,LPPS,LPPT") for name in "ab"
    )
    ifs = ModelForecast(NOW, 0.4, np.arange(20, dtype=np.float32).reshape(10, 2))
    for api in together, alone:
        api.issue(*[(10 * hour + 10, hour, hour + 12) for hour in range(10)], further_models={"ifs": ifs})
        api.issue(*[(200, 30 - hour) for hour in range(7)], icao="LPPS")
        api.issue(*[(90, 0), (120, 18)] * 6, icao="LPPT")
    codes = ["LPPS", "LPMA", "LPPT"]
    response = together.get("/forecast", params={"icao": codes, "hours": 6}).json()
    assert response["forecasts"] == [alone.get_forecast(icao, hours=6) for icao in codes]


def test_csv_matches_json_and_has_no_formula(tmp_path):
    api = ApiHarness(
        tmp_path,
        **make_limit_settings({"name": '=1+1,"é"', "verified": False, "max_wind_kt": 5}),
    )
    response = api.add_metar("36012KT").issue().get("/forecast/LPMA?format=csv")
    rows, hours = (
        list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig")))),
        api.get_forecast()["hours"],
    )
    assert response.headers["Content-Type"] == "text/csv; charset=utf-8"
    assert [(row["valid_time"], float(row["rwy_23_headwind_kt"])) for row in rows] == [
        (hour["valid_time"], hour["runways"][1]["headwind_kt"]) for hour in hours
    ]
    assert (rows[0]['p_exceeded =1+1,"é" (unverified)'], rows[0]["status"]) == ("1.0", "ok")
    assert (rows[0]["risk"], rows[0]["runway"]) == ("high", "RWY 05")
    assert not [cell for row in rows for cell in (*row, *row.values()) if cell.startswith(("=", "+", "@"))]


def test_grid_lists_four_points_with_steps_and_hours(api):
    points = api.issue().get("/forecast/LPMA/grid").json()["points"]
    positions = [(point["latitude"], point["longitude"]) for point in points]
    assert positions == [(32.75, -17), (32.75, -16.75), (32.5, -17), (32.5, -16.75)]
    assert points[1]["gfs"][1] == {"valid_time": "2026-03-04T12:00:00Z", "u_ms": 2.6, "v_ms": 2.7}
    assert (len(points[1]["gfs"]), len(points[1]["hourly"])) == (14, 40)
