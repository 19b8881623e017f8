import csv
import io
import json

import pytest
from pydantic import TypeAdapter

from tests.api.harness import ApiHarness, get_risk, join_reasons
from tests.api.test_runways import TYPES
from windvane.briefing.schemas.flights import FlightsReply
from windvane.domain.flights import MAX_FLIGHTS, MAX_SCHEDULE_BYTES

RUNWAYS = {"LPMA": {"05": 44.7, "23": 224.7}, "LPPS": {"18": 178, "36": 358}, "LPFR": {"10": 100, "28": 280}}
HEADER = "flight,destination,eta,aircraft,condition,alternates,origin,etd\n"


@pytest.fixture
def flights_api(tmp_path):
    """Madeira is over its landing limits from 15Z, and Porto Santo has 15 kt across."""
    api = ApiHarness(tmp_path, airports=[*RUNWAYS, "LPPT"], runways=RUNWAYS, aircraft=TYPES)
    api.add_metar("28005KT").issue(*[(280, 5)] * 4, *[(340, 18)] * 21)
    api.add_metar("27015KT", icao="LPPS").issue(*[(270, 15)] * 25, icao="LPPS")
    return api.add_metar("28005KT", icao="LPFR").issue(*[(280, 5)] * 25, icao="LPFR")


def post_briefing(api, rows, **query):
    response = api.client.post("/briefing", content=HEADER + rows, params=query)
    assert response.status_code == 200, response.text
    TypeAdapter(FlightsReply).validate_json(response.content)
    return response.json()


def test_flights_sort_by_descending_risk_and_alternates_by_ascending(flights_api):
    rows = "LOW,FNC,041200Z,XY1\nFAR,LPMA,061200Z,XY1\nHIGH,LPMA,041700Z,xy1,wet,LPPS LPPT FAO\nBAD,LPMA,soon"
    response = post_briefing(flights_api, rows)
    high, far, low = response["flights"]
    assert [(item["flight"], *get_risk(item)) for item in (high, far, low)] == [
        ("HIGH", "high", ["likely_over"]),
        ("FAR", "unknown", ["window_incomplete"]),
        ("LOW", "low", []),
    ]
    assert [(item["icao"], item["risk"]["level"]) for item in high["alternates"]] == [
        ("LPFR", "low"),
        ("LPPT", "unknown"),
        ("LPPS", "high"),
    ]
    forecast = flights_api.get_forecast(eta="1700Z", aircraft="XY1", condition="wet")
    source = " The runway counts as wet, from the schedule."
    assert get_risk(high["destination"]) == get_risk(forecast)
    assert join_reasons(high["destination"]) == join_reasons(forecast) + source
    assert (high["destination"]["wind"], high["destination"]["p_exceeded"]) == ("34018KT", 1)
    assert [(item["row"], item["flight"]) for item in response["problems"]] == [(5, "BAD")]


@pytest.mark.parametrize(
    ("row", "risk", "expected_text"),
    [
        ("LPFR,1900Z,XY1,,,LPMA,1700Z", ("low", []), ""),  # 18 kt is inside the take-off limits
        ("LPFR,1900Z,XY1,wet,,LPPS,1700Z", ("low", []), ""),
        ("LPFR,1900Z,XY1,,,LPPT,1700Z", ("unknown", ["stale"]), "LPPT has no forecast"),
        ("LPFR,1200Z,XY1,,,LPPT,040800Z", ("low", []), ""),  # it has left
        ("LPFR,1900Z,XY1,,,LPMA", ("unknown", ["window_incomplete"]), "no ETD"),
        ("EGLL,1900Z,XY1", ("unknown", ["stale"]), "EGLL is not served"),
        ("LPFR,1900Z", ("unknown", ["no_limits"]), ""),
        ("LPFR,1900Z,XY9", ("unknown", ["aircraft_unknown"]), "'XY9' is not a known type"),
        ("LPMA,1200Z,,icy", ("unknown", ["limit_unusable"]), "needs an aircraft type"),
        ("LPFR,1900Z,XY1,icy", ("unknown", ["condition_not_listed"]), "no landing limits for 'icy'"),
        (
            "LPMA,1900Z,XY9",
            ("high", ["likely_over", "aircraft_unknown"]),
            'LPMA: The chance of being over the limits "land',
        ),
        ("LPFR,040700Z,XY1", ("unknown", ["window_incomplete"]), "has passed"),
    ],
)
def test_schedule_row_gives_expected_flight_risk(flights_api, row, risk, expected_text):
    (flight,) = post_briefing(flights_api, f"F1,{row}")["flights"]
    assert (get_risk(flight), expected_text in join_reasons(flight)) == (risk, True)


def test_origin_risk_decides_when_higher(flights_api):
    (flight,) = post_briefing(flights_api.add_metar("34022KT"), "F1,LPFR,1400Z,XY1,,,LPMA,1100Z")["flights"]
    assert [get_risk(item)[0] for item in (flight, flight["origin"], flight["destination"])] == [
        "high",
        "high",
        "low",
    ]


def test_query_limits_apply_to_every_flight(flights_api):
    assert (
        get_risk(post_briefing(flights_api, "F1,LPPS,1400Z", max_crosswind_kt=10)["flights"][0])[0] == "high"
    )
    assert get_risk(post_briefing(flights_api, "F1,LPPS,1400Z", aircraft="XY1")["flights"][0])[0] == "low"
    assert (
        get_risk(post_briefing(flights_api, "F1,LPPS,1400Z,XY1", condition="wet")["flights"][0])[0] == "high"
    )
    assert flights_api.client.post("/briefing?eta=1400Z", content=HEADER).status_code == 422


def test_json_schedule_matches_csv_and_csv_output_escapes_formulas(flights_api):
    as_json = json.dumps([{"flight": "=1+1", "destination": "LPMA", "eta": "1700Z", "alternates": "LPPS"}])
    rows = "=1+1,LPMA,1700Z,,,LPPS\n"
    assert flights_api.client.post("/briefing", content=as_json).json() == post_briefing(flights_api, rows)
    table = flights_api.client.post("/briefing?format=csv", content=HEADER + rows + "@x,LPMA,\n").text
    actual = [(row["flight"], row["risk"]) for row in csv.DictReader(io.StringIO(table))]
    assert actual == [("'=1+1", "high"), ("'@x", "unknown")]


def test_oversized_schedule_is_rejected(flights_api):
    row = "F1,LPFR,1400Z\n"
    assert len(post_briefing(flights_api, row * MAX_FLIGHTS)["flights"]) == MAX_FLIGHTS
    without_length = iter([b"x" * MAX_SCHEDULE_BYTES, b"x"])
    for body in HEADER + row * (MAX_FLIGHTS + 1), b"x" * (MAX_SCHEDULE_BYTES + 1), without_length:
        assert flights_api.client.post("/briefing", content=body).status_code == 413
    assert flights_api.client.post("/briefing", content="nothing of use").status_code == 422
