"""The rules for flights through a week of the running service. Each day it is read at 10:00Z."""

from tests.api.schedules import summarize
from windvane.domain.airports import Aircraft
from windvane.domain.times import format_time

HEADER = "flight,origin,destination,std,sta,days,aircraft,etd,status,diverted_to"
PLANS = {"IN": "LIS,OPO,1030,1130,", "OUT": "OPO,LIS,0800,0900,4", "AMS": "LIS,AMS,0830,1100,"}
NEXT_OUT = "OUT LPPT 12T09:00 scheduled high"
# From Thursday 5 March: the cells from `aircraft` on that are edited, and the flights that are then `high`.
DAYS = [
    (
        {"OUT": "JET,,DELAYED,"},
        ["IN LPPR 05T11:30 scheduled high", "OUT LPPT 05T11:00 scheduled high"],
    ),
    (
        {"IN": "JET,1500,,", "AMS": "JET,,DIVERTED,OPO"},
        ["IN LPPR 06T16:00 scheduled high", "AMS LPPR 06T11:00 diverted high"],
    ),
    ({}, ["IN LPPR 07T11:30 scheduled high"]),
    (
        {"IN": "JET,1500,CANCELLED,", "AMS": "GLIDER,,DIVERTED,OPO"},
        ["AMS EHAM 08T11:00 departed high", "IN LPPR 08T11:30 cancelled high"],
    ),
    ({"AMS": "JET,,,"}, ["IN LPPR 09T11:30 scheduled high"]),
    ({"IN": "JTE,,,"}, ["IN LPPR 10T11:30 scheduled high", NEXT_OUT]),
    (
        {"IN": "JET,,,", "AMS": ",,,"},
        ["IN LPPR 11T11:30 scheduled high", "AMS EHAM 11T11:00 departed high", NEXT_OUT],
    ),
]


def test_week_of_delays_swaps_and_diversions_is_alerted_and_recorded(week):
    types = {"JET": Aircraft(max_wind_kt=30), "GLIDER": Aircraft(max_wind_kt=1)}
    week.service.start(aircraft=types)
    week.set_wind("LPPR", 0, 250, 45)
    cells, responses, alerted = dict.fromkeys(PLANS, "JET,,,"), {}, set()
    for edits, expected in DAYS:
        week.step(24, only=["clock"])
        cells |= edits
        week.write_schedule(*(f"{name},{PLANS[name]},{cells[name]}" for name in PLANS), header=HEADER)
        week.step(prune=True)
        response = responses[format_time(week.service.clock())] = week.get("/flights")
        flights = summarize(response, "flight", "icao", "eta", "flight_status", "level")
        assert sorted(text for text in flights if text.endswith("high")) == sorted(expected)
        raised = [alert["data"]["flight"] for alert in week.pop_webhooks() if alert["type"] == "risk.raised"]
        new = {text for text in expected if "cancelled" not in text} - alerted
        assert sorted(raised) == sorted(text.split()[0] for text in new)
        alerted |= new
        assert [problem["flight"] for problem in response["problems"]] == ["IN"] * ("JTE" in cells["IN"])

    week.step(1, only=["clock"])
    week.service.start(aircraft={"JET": Aircraft(max_wind_kt=99)}, flights_url="", airports=("LPPT",))
    week.step(only=["schedule", "airports", "alerts"])
    assert {time: week.get("/flights", issued_before=time) for time in responses} == responses
