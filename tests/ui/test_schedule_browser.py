"""The schedule and the alerts in Chromium, with 300 flights and a gale at the hub."""

import csv
import re

from playwright.sync_api import expect
from sqlalchemy import text

from tests.aviation.factories import NOW
from tests.ui.actions import (
    assert_accessible,
    extract_printed_pages,
    get_url_parameters,
    needs_poppler,
    phone_only,
    submit_form,
    submit_schedule,
    wait_for_refresh,
)
from tests.ui.airline import SCHEDULE, AirlineHarness
from windvane.domain.times import HOUR

PASTED = "flight\tdestination\teta\talternates\nXY1\tFNC\t0900Z\tPXO\nXY2\tLIS\tnever\t\n"
FLIGHT_NAMES = "#flights tbody th"


def list_flight_names(page):
    return page.locator(FLIGHT_NAMES).all_text_contents()


def click_and_wait(page, locator):
    with page.expect_navigation():
        locator.click()


def test_overview_comes_first_and_leads_to_flights_at_risk(page, hub):
    page.goto(f"{hub.url}/schedule")
    gale, thunderstorm = page.locator(".events li:not(.axis)").all()
    expect(gale).to_be_in_viewport(ratio=0.99)
    expect(gale).to_contain_text(re.compile(r"high\s+EHAM Amsterdam.*4 Mar 1\d:00Z to \d.*", re.DOTALL))
    expect(thunderstorm).to_contain_text("watch LEBL")
    expect(page.locator("#listed")).to_contain_text("280 listed")
    expect(page.locator("#listed")).to_contain_text("12 landed or past, 3 cancelled, 5 beyond the forecast")
    expect(page.locator("#open-alerts li").first).to_contain_text(
        re.compile("EHAM.*crew-system, hub-desk.*waiting", re.DOTALL)
    )
    page.locator(FLIGHT_NAMES).last.scroll_into_view_if_needed()
    expect(page.get_by_role("columnheader", name="To, ETA")).to_be_in_viewport()

    flight_count = int(gale.locator("a").text_content().split()[0])
    click_and_wait(page, gale.locator("a"))
    expect(page.locator(FLIGHT_NAMES)).to_have_count(flight_count)
    expect(page.locator("#flights summary", has_text="EHAM")).to_have_count(flight_count)
    expect(page.locator("#listed")).to_contain_text(f"{300 - flight_count} filtered out")


def test_filters_stay_in_url_download_and_top_bar(page, hub):
    page.goto(f"{hub.url}/schedule?show=cancelled")
    assert sorted(list_flight_names(page)) == ["WV100", "WV101", "WV102"]
    submit_form(page, icao="bcn, EGLL")
    assert list_flight_names(page) == ["WV102"]
    click_and_wait(page, page.get_by_role("link", name="Clear"))
    filters = {"flight": "wv1", "icao": "Lisbon", "hours": "12", "level": "high"}
    submit_form(page, **filters)
    assert get_url_parameters(page) == filters
    names = list_flight_names(page)
    assert sorted(names) == [
        "WV108",
        "WV109",
        "WV120",
        "WV121",
        "WV132",
        "WV133",
        "WV144",
        "WV145",
        "WV156",
        "WV157",
    ]
    download = page.request.get(page.get_by_role("link", name="Download").evaluate("link => link.href"))
    assert [row["flight"] for row in csv.DictReader(download.text().splitlines())] == names
    assert_accessible(page)

    page.get_by_role("link", name="WV121").click()
    expect(page.locator("h1")).to_contain_text("EHAM")
    expect(page.locator("#flight")).to_contain_text("WV121 high EHAM 4 Mar 16:35Z → LPPT")
    expect(page.locator(".headline")).to_contain_text("high Risk around the ETD")
    click_and_wait(page, page.get_by_role("link", name="Schedule", exact=True))
    assert (get_url_parameters(page), list_flight_names(page)) == (filters, names)

    click_and_wait(page, page.locator("#flights tr", has_text="WV121").get_by_role("link", name="waiting"))
    expect(page.locator("#alerts .receiver")).to_have_count(2)
    expect(page.locator("#alerts tr", has_text="hub-desk")).to_contain_text("sent 4 Mar 09:30Z")
    expect(page.locator("#alerts tr", has_text="crew-system").locator(".delivery")).to_contain_text("waiting")
    assert_accessible(page)


def test_changes_since_chosen_time_are_marked_and_counted(page, hub):
    page.goto(f"{hub.url}/schedule?flight=WV26")
    submit_form(page, changed_since="0900")
    assert get_url_parameters(page) == {"flight": "WV26", "changed_since": "2026-03-04T09:00Z"}
    expect(page.locator("#changes")).to_contain_text(
        re.compile(r"\d+ with a changed risk, 1 new, 1 rerouted")
    )
    expect(page.locator("#removed")).to_contain_text(re.compile("1 removed.*WV300", re.DOTALL))
    expect(page.locator("#flights .changed summary")).to_have_text(["new", "rerouted"])
    submit_form(page, changed_since="0945Z")
    expect(page.locator("#changes p")).to_have_text("None.")
    expect(page.locator("#flights .changed")).to_have_count(0)


@needs_poppler
@phone_only
def test_300_flights_print_one_line_each_on_eight_sheets(page, hub):
    page.goto(f"{hub.url}/schedule?show=all")
    sheets = extract_printed_pages(page)
    assert len(sheets) <= 8
    assert all("Schedule" in sheet and "To, ETA" in sheet for sheet in sheets)
    lines = [
        line for line in "".join(sheets).splitlines() if re.search(r"WV\d{3}.*\d\d:\d\d.*\d\d:\d\d", line)
    ]
    assert len(lines) == 300
    (line,) = (" ".join(line.split()) for line in lines if "WV121" in line)
    assert re.fullmatch(
        r"HIGH WV121 . A320 EHAM 16:35 LPPT 18:35 35036G50KT >99% EHAM .* LPMA .* was low waiting", line
    )


def test_pasted_schedule_keeps_its_day_and_all_input(page, hub):
    page.goto(f"{hub.url}/schedule?flight=XY")
    page.get_by_role("link", name="Paste a schedule").click()
    page.locator("#pasted").fill(PASTED)
    wait_for_refresh(page)
    click_and_wait(page, page.get_by_role("link", name="Airports"))
    page.go_back()
    expect(page.locator("#pasted")).to_have_value(PASTED)
    submit_form(page, hours="48")
    expect(page.locator("#pasted")).to_have_value(PASTED)

    page.get_by_text("Your own limits", exact=True).click()
    page.get_by_label("Max cross").fill("3")
    page.route("**/healthz", lambda route: route.abort(), times=1)
    page.get_by_role("button", name="Brief these flights").click()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    click_and_wait(page, page.get_by_role("button", name="Brief these flights"))
    expect(page).to_have_title("Pasted schedule, cross 3 kt · Windvane")
    expect(page.locator("#problems")).to_contain_text("Row 3, XY2")

    # An hour after it, 0900Z would mean tomorrow.
    hub.now = NOW + HOUR / 30
    submit_schedule(page, PASTED + "XY3\tFNC\t1300Z\t\n")
    expect(page.locator("#flights tr", has_text="XY1").locator("td").nth(3)).to_have_text("LPMA 09:00")
    page.get_by_text("Change the pasted schedule").click()
    page.get_by_label("Day of rows").select_option(label="tomorrow, 5 Mar")
    click_and_wait(page, page.get_by_role("button", name="Brief these flights"))
    page.get_by_role("link", name="XY3").click()
    expect(page.locator(".headline")).to_have_text("high Risk around the ETA, tomorrow, 5 Mar 13:00Z")
    page.go_back()
    hub.now = NOW + HOUR / 2
    wait_for_refresh(page)
    expect(page.locator(".clock")).to_have_text("4 Mar 10:30Z")
    expect(page.locator("#flights td:nth-child(5)")).to_have_text(["LPMA 09:00 5 Mar", "LPMA 13:00 5 Mar"])
    expect(page.get_by_label("Day of rows")).to_have_value("2026-03-05")
    expect(page.locator(".events .count button")).to_have_count(1)
    page.get_by_label("Max cross").fill("4")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(page).to_have_title("Pasted schedule, cross 4 kt · Windvane")
    submit_schedule(page, "these are no flights")
    expect(page.locator("#problems .alarm")).to_be_visible()
    expect(page.locator("#pasted")).to_have_value("these are no flights")


@phone_only
def test_input_during_loading_is_kept(page, hub):
    delayed_routes = []
    page.route("**/page.js", lambda route: delayed_routes.append(route), times=1)
    page.goto(f"{hub.url}/schedule?flight=WV001", wait_until="commit")
    page.get_by_label("Airport").fill("Lisbon")
    assert page.evaluate("document.readyState") != "complete"
    delayed_routes[0].continue_()
    page.wait_for_load_state()
    expect(page.get_by_label("Airport")).to_have_value("Lisbon")
    expect(page.get_by_text("Not applied yet")).to_be_visible()


@phone_only
def test_schedule_recovers_from_database_error_and_shows_last_change(page, tmp_path):
    airline = AirlineHarness(tmp_path, ["LPPT", "LPPR", "LPPS", "LPMA"]).run_jobs()
    with airline.serve_on_loopback() as url:
        airline.write(lambda connection: connection.execute(text("ALTER TABLE airports RENAME TO away")))
        for response in map(airline.get, ("/", "/airport/LPMA")):
            assert (response.status_code, "This page tries again by itself" in response.text) == (503, True)
        assert page.goto(f"{url}/schedule").status == 503
        expect(page.locator("main")).to_contain_text("The store cannot be read")
        expect(page.get_by_role("link", name="The board of all airports")).to_be_visible()

        airline.write(lambda connection: connection.execute(text("ALTER TABLE away RENAME TO airports")))
        airline.now += HOUR / 6
        airline.add_metar("18040KT", icao="LPPR").run_jobs(SCHEDULE)
        wait_for_refresh(page)
        row = page.locator("#flights tr", has_text="WV1")
        expect(row.locator(".badge")).to_have_text("high")
        row.get_by_text("was low", exact=True).click()
        expect(row.get_by_text("It was low until 4 Mar 10:10Z. Why: a new report.")).to_be_visible()
        expect(page.get_by_role("button", name="Show")).to_be_visible()
