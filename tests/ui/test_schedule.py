"""The schedule and the alerts, where they can be checked without a browser."""

import html
import re

import pytest

from tests.aviation.factories import NOW
from tests.ui.actions import get_levels, get_text
from tests.ui.airline import AirlineHarness
from tests.ui.hub import DELAYED, HUB, SPOKES, UNTYPED, build_schedule
from windvane.domain.flights import MAX_FLIGHTS, MAX_SCHEDULE_BYTES
from windvane.domain.times import HOUR


def list_flight_links(response):
    """Return the link of each row, by flight."""
    links = re.findall('<th scope="row"><a href="(.*?)">(.*?)</a>', response.text)
    return {name: "/" + html.unescape(url) for url, name in links}


def post_schedule(
    api, *rows, header="flight,destination,eta,alternates,aircraft", path="/schedule", **fields
):
    return api.client.post(path, data={"schedule": "\n".join([header, *rows]), **fields})


def test_flights_are_ordered_by_risk_and_link_to_same_risk(airline):
    response = airline.get("/schedule?show=all")
    links, text = list_flight_links(response), get_text(response)
    assert list(links) == ["WV2", "WV3", "WV1"]
    assert "Row 5, WV4:" in text
    assert "LPMA 13:00 36020G31KT >99% wet schedule LPMA likely over" in text
    assert "LPPS low , EDDF high" in text
    text = get_text(response := airline.get(links["WV2"]))
    assert airline.get(html.unescape(re.search('id="csv" href="(.*?)"', response.text)[1])).status_code == 200
    assert "high Risk around the ETA, today, 4 Mar 13:00Z" in text
    assert "Runway wet , from the schedule." in text


@pytest.mark.parametrize(
    ("row", "level"),
    [
        ("XY1,LPPT,1200Z,A320,icy", "unknown"),
        ("XY1,LPPT,1200Z,,", "unknown"),
        ("XY1,LPMA,1300Z,JTE,wet", "high"),
    ],
)
def test_link_of_doubtful_row_shows_row_level(airline, row, level):
    header = "flight,destination,eta,aircraft,condition"
    response = post_schedule(airline, row, "XY2,LPPT,1200Z,A320,", header=header, max_wind_kt="50")
    assert f"{level} XY1" in get_text(response)
    assert f"{level} Risk around the ETA" in get_text(airline.get(list_flight_links(response)["XY1"]))


def test_top_bar_never_gives_type_or_condition_to_schedule(airline):
    flight_url = list_flight_links(airline.get("/schedule?max_wind_kt=45"))["WV2"]
    for url in flight_url, "/airport/LPMA?aircraft=A320&condition=wet&max_wind_kt=45":
        assert '<a href="/schedule?max_wind_kt=45">Schedule</a>' in airline.get(url).text


def test_late_forecast_is_named_and_has_no_probability(airline):
    text = get_text(post_schedule(airline, "XY1,EICK,1300Z,LPPT,A320"))
    assert "unknown XY1 A320 EICK 13:00 27008KT EICK no current data EICK: GFS is late" in text


def test_row_explains_why_no_alternate_is_low(airline):
    for alternates, is_explained in ("EDDF EICK", True), ("EDDF LPPR", False):
        text = get_text(post_schedule(airline, f"XY1,LPPT,1300Z,{alternates},A320"))
        assert ("No alternate has a low risk. EICK: GFS is late" in text) == is_explained


def test_unserved_airport_has_no_link(airline):
    response = post_schedule(airline, "XY1,JFK,1300Z,,A320")
    assert (get_levels(response), 'href="airport/' in response.text) == ({"unknown"}, False)


def test_oversized_pasted_schedule_returns_413(api):
    too_many = "flight,destination,eta\n" + "X,LPMA,1200Z\n" * (MAX_FLIGHTS + 1)
    for schedule in too_many, "x" * MAX_SCHEDULE_BYTES:
        response = api.client.post("/schedule", data={"schedule": schedule})
        assert (response.status_code, response.headers["Content-Type"]) == (413, "text/html; charset=utf-8")


def test_view_replaces_form_and_preserves_pasted_schedule(airline):
    rows, fields = (
        ("XY1,LPMA,1300Z,,A320", "XY2,LPPT,1300Z,,A320"),
        {"max_wind_kt": "5", "view": "?event=LPMA"},
    )
    response = post_schedule(airline, *rows, **fields)
    assert (list(list_flight_links(response)), "wind 5 kt" in response.text) == (["XY1"], False)
    lines = post_schedule(airline, *rows, path="/schedule.csv", **fields).text.splitlines()
    assert [line[:8] for line in lines[1:]] == ["XY1,high"]


@pytest.mark.parametrize("airport", ["LEBL", "bcn", "Barcelona"])
def test_search_by_airport_code_or_name(hub, airport):
    links = list_flight_links(hub.get("/schedule", params={"icao": airport, "hours": 3}))
    assert sorted(links) == ["WV018", "WV019", "WV030", "WV031", "WV042", "WV043", "WV054"]


def test_invalid_filter_is_marked_and_changes_no_level(hub):
    response = hub.get("/schedule?flight=WV06&icao=Nowhere&changed_since=soon")
    assert (response.status_code, response.text.count('aria-invalid="true"')) == (422, 2)
    assert (len(list_flight_links(response)), "low" in get_levels(response)) == (10, True)


def test_search_by_flight_unfolds_and_shows_status(hub):
    text = get_text(hub.get(f"/schedule?flight=WV001,WV101,WV025,WV{DELAYED:03d},WV{UNTYPED}"))
    for expected in (
        "08:35 arrived",
        "16:55 cancelled",
        "departed",
        "delayed 0:45",
        "type unknown",
        "295 filtered out",
    ):
        assert expected in text


def test_flight_page_shows_override_status_and_changed_time(hub):
    response = hub.get("/schedule?flight=WV063")
    url = "/" + html.unescape(re.search('href="(airport/LPPR.*?)"', response.text)[1])
    text = get_text(hub.get(url))
    assert "WV063 low EHAM 4 Mar 11:45Z → LPPR 4 Mar 13:45Z A320, scheduled" in text
    assert "Runway wet , by an override. Override from 4 Mar 10:00Z until 4 Mar 18:00Z: landing on 27" in text
    assert "is now expected" not in text
    assert "is now expected" in get_text(hub.get(url.replace("13:45", "13:00")))


def test_flight_page_applies_limits_of_schedule_form(hub):
    response = hub.get("/schedule?flight=WV063&max_wind_kt=3")
    assert "high WV063" in get_text(response)
    text = get_text(hub.get(list_flight_links(response)["WV063"]))
    assert re.search("WV063 high EHAM .* alternate LPMA high", text)


def test_page_of_untyped_flight_has_no_csv_without_type_limits(hub):
    response = hub.get(list_flight_links(hub.get(f"/schedule?flight=WV{UNTYPED}"))[f"WV{UNTYPED}"])
    assert (f"WV{UNTYPED} unknown" in get_text(response), 'id="csv"' in response.text) == (True, False)


def test_filtered_out_count_of_high_flights_excludes_cancelled_ones(hub):
    text = get_text(hub.get("/schedule?flight=WV001"))
    assert re.search(r"(\d+) of them high", text)[1] == re.search(r"300 flights (\d+) high", text)[1]


def test_diversion_without_airport_is_explained(airline):
    response = post_schedule(
        airline, "XY1,LPPT,1200Z,A320,diverted", header="flight,destination,eta,aircraft,status"
    )
    assert re.search("unknown XY1 .* diverted to an unknown airport .* give diverted_to", get_text(response))


def test_flight_name_stays_text_in_link_and_download(airline):
    name, row = "=A&eta=1#<b>", "=A&eta=1#<b>,LPPT,1200Z,,A320"
    (url,) = list_flight_links(post_schedule(airline, row)).values()
    assert f"{name} from a pasted schedule" in get_text(airline.get(url))
    assert post_schedule(airline, row, path="/schedule.csv").text.splitlines()[1].startswith(f"'{name},low")


def test_list_of_changes_has_only_changed_flights(hub):
    response = hub.get("/schedule?show=changed&changed_since=0900Z")
    count = len(list_flight_links(response))
    assert response.text.count('class="changed"') == count > 2
    assert f"{count} flights :" in get_text(response)
    assert "The schedule of that time is not known" in get_text(
        hub.get("/schedule?changed_since=0500Z&hours=3")
    )


def test_past_schedule_has_no_later_event_or_alert(hub):
    text = get_text(response := hub.get("/schedule?issued_before=2026-03-04T09:00Z&flight=WV300"))
    assert "notifications?flight=WV300&amp;until=2026-03-04T09:00Z" in response.text
    assert ("No flight is at watch or high" in text, "WV300 A320" in text, "hub-desk" in text) == (
        True,
        True,
        False,
    )


def test_notifications_are_filtered_and_counted(hub):
    """The webhook follows WV120 to WV129, and has one message for each."""
    assert re.search(
        r"10 messages since 3 Mar 10:00Z\. 10 waiting",
        get_text(hub.get("/notifications?receiver=crew-system")),
    )
    text = get_text(hub.get("/notifications?icao=Amsterdam&open=true&receiver=hub-desk"))
    assert "Open alerts, EHAM, hub-desk 1 message." in text
    hub.now = NOW + HOUR
    assert "No alert matches" in get_text(hub.get("/notifications?since=1000Z"))


def test_2000_flights_in_storm_are_paged_under_300_kb(tmp_path):
    hub = AirlineHarness(tmp_path, [HUB, *SPOKES, "LPMA"])
    hub.now += HOUR / 60
    hub.add_metar("35036G50KT", icao=HUB).issue(*[(350, 36, 50)] * 48, icao=HUB, spread=0.1)
    hub.run_jobs(build_schedule(flight_count=MAX_FLIGHTS), evaluates_risks=False)
    response = hub.get("/schedule?level=watch&max_crosswind_kt=20")
    listed, filtered_out = re.search(
        r"([\d,]+) listed.*? · ([\d,]+) filtered out", get_text(response)
    ).groups()
    assert int(listed.replace(",", "")) + int(filtered_out.replace(",", "")) == MAX_FLIGHTS
    assert (len(response.content) < 300_000, f"1 to 150 of {listed}" in get_text(response)) == (True, True)
    assert (
        len(hub.get("/schedule.csv?level=watch&max_crosswind_kt=20").text.splitlines())
        == int(listed.replace(",", "")) + 1
    )
