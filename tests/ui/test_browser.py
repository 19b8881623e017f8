"""The pages in Chromium, on a light desktop and on a dark phone."""

import re
import shutil
import subprocess

import httpx
import pytest
from playwright.sync_api import expect

from tests.api.harness import ApiHarness
from tests.aviation.factories import NOW
from tests.aviation.test_taf import read_real_tafs
from tests.ports import find_free_port
from tests.service.instance import wait_until
from tests.ui.actions import (
    assert_accessible,
    extract_printed_pages,
    get_url_parameters,
    has_no_overflow,
    needs_poppler,
    phone_only,
    submit_form,
    submit_schedule,
    wait_for_refresh,
)
from windvane.aviation.taf import parse_taf
from windvane.briefing.formatting import format_percent
from windvane.domain.times import HOUR
from windvane.storage.observations import save_tafs

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
KEY = "s3cret-key"
NGINX_CONFIG = """daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
  access_log off; client_body_temp_path .; proxy_temp_path .;
  fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  server {{ listen 127.0.0.1:{port}; location /wind/ {{ proxy_pass {upstream}; }} }}
}}"""


# The form and the URL


@phone_only
def test_form_matches_forecast_after_back_navigation(page, base_url):
    page.goto(f"{base_url}/airport/LPMA?max_crosswind_kt=30")
    page.get_by_label("Max cross").fill("15")
    expect(page.get_by_text("Not applied yet")).to_be_visible()
    submit_form(page)
    expect(page.locator(".summary tr").last).to_contain_text(re.compile(r"cross 15 kt\s+98%"))
    page.go_back()
    expect(page.get_by_label("Max cross")).to_have_value("30")
    expect(page.locator(".summary tr").last).to_contain_text(re.compile(r"cross 30 kt\s+<1%"))
    expect(page.locator(".row-name").last).to_have_text("aircraft cross 30 kt on 05/23")
    expect(page.get_by_text("Not applied yet")).to_be_hidden()


@phone_only
def test_eta_date_is_fixed_across_refreshes(page, base_url, airline):
    page.goto(f"{base_url}/?eta=0850Z")
    assert get_url_parameters(page) == {"eta": "2026-03-05T08:50Z"}
    expect(page.locator("h1")).to_contain_text("tomorrow, 5 Mar 08:50Z")

    page.goto(f"{base_url}/airport/LPPT?eta=1050Z&aircraft=A320")
    expect(page.locator(".headline")).to_have_text("low Risk around the ETA, today, 4 Mar 10:50Z")
    expect(page.get_by_label("ETA")).to_have_value("041050Z")
    airline.now = NOW + 3 * HOUR
    wait_for_refresh(page)
    expect(page.locator("#rejected-fields")).to_contain_text("The ETA 4 Mar 10:50Z 2026 is past")
    expect(page.locator(".headline")).to_have_text("unknown Risk in the next 24 h, not at your ETA")


@phone_only
def test_form_accepts_informal_values_and_can_be_cleared(page, base_url):
    page.goto(f"{base_url}/airport/fnc")
    submit_form(page, eta="9:30", max_crosswind_kt="20kt", max_tailwind_kt="20,5", runway="RWY05 ")
    expect(page).to_have_title(
        "LPMA Madeira Airport, ETA 4 Mar 09:30Z, cross 20 kt, tail 20.5 kt, runway 05 · Windvane"
    )
    expect(page.locator("[aria-invalid]")).to_have_count(0)
    page.get_by_role("link", name="Clear").click()
    expect(page).to_have_title("LPMA Madeira Airport · Windvane")
    expect(page.get_by_label("Max cross")).to_have_value("")


def test_invalid_fields_are_marked_and_risk_is_never_low(page, base_url):
    page.goto(f"{base_url}/airport/LPPT?max_wind_kt=50&max_crosswind_kt=2o&runway=left&aircraft=B737")
    assert [field.get_attribute("name") for field in page.locator("[aria-invalid]").all()] == [
        "aircraft",
        "max_crosswind_kt",
        "runway",
    ]
    expect(page.get_by_label("Max cross")).to_have_value("2o")
    expect(page.get_by_label("Max cross")).to_have_accessible_description(re.compile("from 0 to 200 knots"))
    expect(page.locator("#rejected-fields")).to_contain_text("the real risk may be higher")
    expect(page.locator("#selected")).to_contain_text("27008KT")
    expect(page.locator(".headline .badge")).to_have_text("unknown")

    page.goto(f"{base_url}/airport/LPMA?eta=2100Z&hours=12&max_crosswind_kt=3&runway=32")
    expect(page.get_by_label("Runway", exact=True)).to_have_accessible_description(
        re.compile("has 05 and 23")
    )
    expect(page.locator(".summary tr").last).to_contain_text(re.compile(r"cross 3 kt\s+>99%"))
    expect(page.locator(".headline .badge")).to_have_text("high")


@phone_only
def test_submit_preserves_hour_and_issued_before_unless_eta_changes(page, base_url, airline):
    airline.now = NOW + HOUR / 2
    page.goto(f"{base_url}/airport/LPMA?issued_before=2026-03-04T10:10Z")
    page.get_by_label("The hour after").click()
    submit_form(page, aircraft="A320", condition="wet", hours="48")
    expect(page.locator("#selected h2")).to_contain_text("12:00Z")
    expect(page.get_by_text("Not current: this is what Windvane said at 4 Mar 10:10Z")).to_be_visible()
    expect(page.locator(".summary tbody th")).to_contain_text(
        ["landing 05", "landing 23", "cross 12, tail 5"]
    )
    expect(page.locator(".hour-picker a")).to_have_count(48)
    submit_form(page, eta="051700Z", hours="")
    expect(page.locator("#selected h2")).to_contain_text("5 Mar 17:00Z")


# An airport


def test_airport_page_shows_risk_reasons_best_window_and_taf(page, base_url, airline):
    page.goto(f"{base_url}/airport/LPMA?eta=1330Z&aircraft=A320")
    expect(page.locator(".headline .badge")).to_have_text("high")
    expect(page.locator(".reasons li").first).to_be_in_viewport()
    expect(page.locator(".reasons li")).to_contain_text(['"landing 05"', "PROB30 TEMPO 36020G32KT"])
    row = page.locator(".summary tbody tr").first
    p_any_report = format_percent(airline.get_forecast(eta="1330Z")["worst"]["limits"][0]["p_any_exceeded"])
    expect(row.locator("td")).to_have_text([f"{p_any_report} runway 05", "95% 4 Mar 13:00Z"])
    expect(page.locator(".best-window")).to_have_text(
        "Best three hours: 4 Mar 18:00Z to 20:00Z, with a <1% chance of being over."
    )
    expect(row.locator(".high, .watch, .low")).to_have_count(1)
    expect(page.locator("#risk")).to_contain_text("at least one report from 4 Mar 12:00Z to 15:00Z")
    expect(page.locator("#hours tr:has(.best) th")).to_have_text(["04 18Z", "04 19Z", "04 20Z"])
    expect(page.locator(".meteogram .best")).to_have_count(3 * 3)
    expect(page.locator("#sources")).to_contain_text("IFS 4 Mar 00:00Z")

    expect(page.locator(".taf h2")).to_have_text("Official TAF valid 4 Mar 10:00Z to 5 Mar 16:00Z")
    expect(page.locator(".taf-text > span")).to_contain_text(
        ["01014KT 9999 FEW020", "PROB30 TEMPO 0413/0416", "BECMG 0418/0420", "TEMPO 0500/0506 4000 -SHRA"]
    )
    expect(page.locator(".groups li").last).to_have_text(
        "PROB30 TEMPO 0413/0416 36020G32KT counts until 4 Mar 16:00Z over landing 05, landing 23"
    )

    expect(page.locator("#aloft h3")).to_contain_text("4 Mar 13:00Z")
    expect(page.locator("#aloft tbody :is(th, td)")).to_have_text(
        [
            *("2,001", "360°", "35", "weak, 3 kt"),
            *("1,001", "360°", "32", "strong, 12 kt"),
            *("surface", "360°", "20", ""),
        ]
    )
    expect(page.locator(".aloft > g > svg:has(text)").filter(visible=True)).to_have_count(24)
    expect(page.locator("footer")).to_contain_text("data and products of the European Centre")
    assert_accessible(page)


def test_gale_page_shows_probability_for_each_runway(page, base_url):
    page.goto(f"{base_url}/airport/EDDF?max_crosswind_kt=30")
    expect(page.locator(".reasons li")).to_contain_text(["is a gale", "Only runway 18/36"])
    expect(page.locator(".summary td.probability")).to_have_text("<1% runway 18/36")
    expect(page.locator(".summary .by-runway .high")).to_contain_text(["07C/25C 98%", "07L/25R", "07R/25L"])
    expect(page.locator(".gales .high")).to_have_count(24)
    expect(page.locator("#selected")).to_contain_text("Chance of a gust >99%")
    expect(page.locator("#sources")).to_contain_text("the only weather model")
    expect(page.locator(".best-window")).to_contain_text("None: there is no three-hour break in the gale")
    assert sorted(page.locator(".compass .end").all_text_contents()) == ["07", "18", "25", "36"]


def test_hour_is_selected_by_clicks_keys_and_touch(page, base_url):
    page.goto(f"{base_url}/airport/LPMA")
    heading = page.locator("#selected h2")
    page.evaluate("for (let n = 0; n < 5; n++) document.getElementById('next-hour').click()")
    expect(heading).to_contain_text("16:00Z")
    for key in "ArrowLeft", "ArrowLeft", "ArrowRight", "ArrowLeft":
        page.keyboard.press(key)
    expect(heading).to_contain_text("14:00Z VRB04KT")

    hour = page.locator(".hour-picker a").nth(2)
    assert hour.bounding_box()["width"] >= (44 if page.viewport_size["width"] < 700 else 24)
    hour.click()
    expect(heading).to_contain_text("13:00Z 36020G31KT")
    expect(page.locator("#selected")).to_contain_text("Runway 05: 14G22 head, 14G22 left across.")
    expect(page.locator("#selected")).to_be_in_viewport(ratio=0.99)
    assert get_url_parameters(page) == {"hour": "2026-03-04T13:00Z"}

    for target in "th a", "td.coded":
        page.locator("#hours tr", has_text="04 17Z").locator(target).click()
        expect(heading).to_contain_text("17:00Z")
        page.keyboard.press("ArrowRight")
        expect(heading).to_contain_text("18:00Z")


@phone_only
def test_refresh_preserves_selection_and_marks_stale_page(page, base_url, airline):
    page.goto(f"{base_url}/airport/LPMA")
    page.get_by_label("Max wind").fill("4")
    page.locator(".metar .coded").select_text()
    expect(page.locator("h1 .status")).to_have_text("current")
    airline.now = NOW + 8 * HOUR
    wait_for_refresh(page)
    expect(page.locator("h1 .status")).to_have_text("late")
    expect(page.locator("#hours tbody th").first).to_have_text("04 19Z")
    expect(page.locator("main .low:not(.swatch)")).to_have_count(0)
    assert page.evaluate("getSelection().toString()") == "METAR LPMA 041000Z 01007KT 9999"
    expect(page.get_by_label("Max wind")).to_have_value("4")

    page.route("**/*", lambda route: route.fulfill(status=502, body="Bad Gateway"), times=1)
    wait_for_refresh(page)
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached. This page is from 4 Mar 18:00Z")
    airline.now = NOW + 50 * HOUR
    wait_for_refresh(page)
    expect(page.get_by_text("ran out at 6 Mar 10:00Z")).to_be_visible()
    expect(page.get_by_role("alert")).to_be_hidden()


@pytest.fixture(scope="module")
def edge_case_tafs(real_data):
    """Find the longest real TAF of each kind: with every group type, partly unreadable, and withdrawn."""
    tafs = [parse_taf("LPMA", issued_at, raw) for _, issued_at, raw in read_real_tafs(real_data)]
    predicates = [
        lambda taf: not taf.unreadable and all(word in taf.raw for word in ("TEMPO", "PROB", "BECMG")),
        lambda taf: taf.unreadable and not taf.withdrawn,
        lambda taf: taf.withdrawn,
    ]
    return [
        max(filter(predicate, tafs), key=lambda taf: (len(taf.groups), taf.raw)) for predicate in predicates
    ]


@phone_only
def test_real_tafs_show_full_text_validity_and_groups(page, edge_case_tafs, tmp_path):
    api = ApiHarness(tmp_path)
    with api.serve_on_loopback() as url:
        for taf in sorted(edge_case_tafs, key=lambda taf: taf.issued_at):
            api.now = max(taf.issued_at, taf.valid_from)
            api.issue(*[(360, 12)] * 48, cycle=api.now - 4 * HOUR).write(save_tafs, [taf], api.now)
            page.goto(f"{url}/airport/LPMA?hours=48")
            block = page.locator(".taf")
            expect(block.locator(".taf-text").first).to_have_text(taf.raw)
            end = f"{taf.valid_to:%H:%M}Z"
            expect(block.locator("h2")).to_contain_text("cancelled or not issued" if taf.withdrawn else end)
            expect(block.locator(".caution")).to_contain_text(list(taf.unreadable[:1]))
            winds = [group for group in taf.groups if group.speed_ms is not None and group.end > api.now]
            expect(block.locator(".groups .coded")).to_have_count(len(winds))
            assert has_no_overflow(page)


@needs_poppler
@phone_only
def test_printout_is_complete_and_has_header_on_each_page(page, base_url):
    page.goto(f"{base_url}/airport/LPMA?aircraft=A320&condition=wet&max_crosswind_kt=15&hours=48&eta=1300Z")
    page.get_by_label("The hour after").click()
    expect(page.locator("#aloft h3").filter(visible=True)).to_contain_text("4 Mar 14:00Z")
    printed = "\f".join(extract_printed_pages(page))
    pages = [" ".join(page_text.split()) for page_text in printed.split("\f")]
    assert re.search(r"Nearest to the ETA: 4 Mar 13:00Z.*1,001 +360° +32 +strong, 12 kt", printed, re.DOTALL)
    assert ("4 Mar 13:00Z 36020G31KT" in printed, "The chosen hour" in printed) == (True, False)
    assert 2 <= len(pages) <= 4
    for page_text in pages:
        for expected in "LPMA Madeira", "Issued 4 Mar 10:00Z", "Risk: HIGH", "15G25", "A320 cross 12, tail 5":
            assert expected in page_text
    assert re.search(r"04 13Z +36020G31KT +wet +95% .* 14G22 head +14G22 left .* high, 90%", printed)
    assert not re.search(r"\bago\b|1430Z|Show|today", printed)

    page.emulate_media(media="print")
    styles = [
        page.locator(f"#hours td.{level}").last.evaluate(
            "cell => ['color', 'fontWeight', 'backgroundColor'].map(name => getComputedStyle(cell)[name])"
        )
        for level in ("low", "high")
    ]
    page.emulate_media(media="null")
    assert styles == [
        ["rgb(0, 0, 0)", "400", "rgba(0, 0, 0, 0)"],
        ["rgb(0, 0, 0)", "700", "rgb(196, 196, 196)"],
    ]


# The board


def test_board_is_ordered_by_risk_and_fits_wall_display(page, base_url):
    page.goto(f"{base_url}/?aircraft=A320")
    expect(page).to_have_title("All airports, A320 · Windvane")
    rows = page.locator("section.row")
    assert rows.evaluate_all("rows => rows.map(row => row.id)")[:4] == ["EDDF", "LPMA", "EKCH", "EICK"]
    expect(rows.locator(".badge")).to_have_text(["high"] * 2 + ["unknown"] * 2 + ["low"] * 16)
    expect(page.locator("#EDDF .reason")).to_be_in_viewport()
    a320 = "A320: cross 33G38, tail 10, wind 50 kt on"
    expect(page.locator("#LPMA .name")).to_have_text(
        ["wind", "airport's landing 05, landing 23, unverified", f"{a320} 05/23"]
    )
    expect(page.locator("#LPPT .name")).to_have_text(["wind", f"{a320} 09/27"])
    expect(page.locator("#LPMA .probabilities").first.locator("span")).to_contain_text(["<1", "25", "95"])
    expect(page.locator("#EDDF .winds .high")).to_have_count(8)
    expect(page.locator("#EICK .low")).to_have_count(0)

    screen = page.viewport_size
    # A wall display, minus the browser's toolbars.
    page.set_viewport_size({"width": 1920, "height": 950})
    legend = page.locator("#legend").bounding_box()
    page.set_viewport_size(screen)
    assert legend["y"] + legend["height"] <= 950

    expect(page.get_by_label("Hours").locator("option")).to_have_text(["6", "12", "24", "48"])
    submit_form(page, icao="Madeira, EDDF EICK, Nowhere, JFK", hours="6")
    expect(page.locator("#LPMA .winds > span")).to_have_count(6)
    expect(page.locator("#KJFK .reason")).to_contain_text("Use its TAF and METAR")
    expect(page.locator("#NOWHERE .reason")).to_contain_text("Try its ICAO or IATA code")
    expect(page.locator(".row a")).to_have_count(3)
    assert_accessible(page)


def test_board_compares_alternates_and_applies_runway_to_destination_only(page, base_url):
    page.goto(f"{base_url}/")
    submit_form(page, icao="fnc eddf,PXO", eta="1330", max_crosswind_kt="25", runway="05")
    expect(page).to_have_title(re.compile("^LPMA, EDDF, LPPS, ETA 4 Mar 13:30Z"))
    expect(page.locator(".row > h2")).to_have_text(
        [
            re.compile(pattern, re.DOTALL)
            for pattern in ("LPMA.*Destination", "LPPS.*Alternate", "EDDF.*Alternate")
        ]
    )
    expect(page.locator("#LPMA .taf")).to_contain_text("BECMG 0418/0420 36005KT")
    for badge in page.locator("#comparison .badge").all():
        expect(badge).to_be_in_viewport(ratio=1)
    expect(page.locator("#comparison .badge")).to_have_text(["high", "low", "high"])
    expect(page.locator("#LPMA .taf-text .nowrap")).to_have_text("-SHRA")
    assert_accessible(page)
    page.locator("#LPPS h2 a").click()
    expect(page.locator(".headline")).to_have_text("low Risk around the ETA, today, 4 Mar 13:30Z")
    expect(page.locator(".best-window")).to_contain_text("None stands out")


# Every page


def test_invalid_url_shows_error_page_with_links(page, base_url):
    assert page.goto(f"{base_url}/nope").status == 404
    page.evaluate("document.addEventListener('refreshed', () => (document.body.id = 'refreshed'))")
    wait_for_refresh(page)
    expect(page.locator("#refreshed h1")).to_contain_text("Not found")
    expect(page.get_by_role("alert")).to_be_hidden()
    expect(page.get_by_role("link", name="The board of all airports")).to_be_visible()
    page.goto(f"{base_url}/Madeira")
    assert_accessible(page)
    page.get_by_role("link", name="LPMA Madeira").click()
    expect(page.locator(".headline")).to_be_visible()
    assert page.goto(f"{base_url}/airport/LPMA?xwind=15").status == 422
    expect(page.locator("main")).to_contain_text("'xwind' is not a parameter")
    expect(page.locator(".badge")).to_have_count(0)


@phone_only
def test_markup_in_data_is_escaped(page, tmp_path):
    limit = {"name": MARKUP, "source": MARKUP, "max_wind_kt": 3}
    api = ApiHarness(tmp_path, airport={"LPMA": {"limits": [limit]}})
    api.add_report(100, 7, f"METAR {MARKUP}").add_taf(f"TAF {MARKUP}").issue()
    with api.serve_on_loopback() as url:
        for path in f"/?icao=LPMA&eta=1330Z&runway={MARKUP}", "/airport/LPMA", "/schedule":
            page.goto(url + path)
            if path == "/schedule":
                submit_schedule(
                    page, f"flight,destination,eta\n{MARKUP},LPMA,1200Z\n</textarea>{MARKUP},LPMA,{MARKUP}"
                )
            expect(page.locator("main")).to_contain_text(MARKUP)
            expect(page.locator("img")).to_have_count(0)
            assert has_no_overflow(page)


@phone_only
def test_api_docs_render_without_external_requests(page, base_url):
    page.goto(f"{base_url}/docs")
    expect(page.locator('.opblock [data-path="/forecast/{icao}"]')).to_be_visible()
    expect(page.locator(".errors-wrapper")).to_have_count(0)


def test_pages_and_api_work_behind_nginx_with_prefix_and_key(tmp_path, browser):
    if not (nginx := shutil.which("nginx") or shutil.which("/usr/sbin/nginx")):
        pytest.skip("needs nginx")
    api, port = ApiHarness(tmp_path, path_prefix="/wind", api_keys=[KEY]).issue(), find_free_port()
    root, unexpected_urls = f"http://127.0.0.1:{port}/wind", []
    with (
        api.serve_on_loopback() as upstream,
        browser.new_context(http_credentials={"username": "", "password": KEY}) as context,
    ):
        (tmp_path / "nginx.conf").write_text(NGINX_CONFIG.format(port=port, upstream=upstream))
        with subprocess.Popen([nginx, "-p", tmp_path, "-e", "stderr", "-c", "nginx.conf"]) as proxy:
            try:
                wait_until(lambda: httpx.get(f"{root}/healthz").is_success)
                for path in "/healthz", "/static/page.css", "/forecast/LPMA":
                    assert httpx.get(upstream + path, auth=("", KEY)).status_code == 200
                assert httpx.get(f"{root}/forecast/LPMA").status_code == 401
                assert httpx.get(f"{root}/forecast/LPMA", auth=("", KEY)).json()["icao"] == "LPMA"
                page = context.new_page()
                page.on(
                    "response", lambda response: response.status < 400 or unexpected_urls.append(response.url)
                )
                page.on(
                    "request",
                    lambda request: (
                        request.url.startswith((root, "data:")) or unexpected_urls.append(request.url)
                    ),
                )
                page.goto(f"{root}/")
                page.get_by_role("link", name="LPMA").click()
                page.wait_for_load_state()
                page.get_by_label("The hour after").click()
                expect(page.locator("#selected h2")).to_contain_text("12:00Z")
                # Swagger UI takes seconds to render, so only its URLs are requested.
                docs = page.request.get(page.get_by_role("link", name="API").evaluate("link => link.href"))
                paths = re.findall(r"""(?:src=|href=|url: )["'](.*?)["']""", docs.text())
                assert len(paths) >= 3
                for path in paths:
                    assert path.startswith("/wind/")
                    assert page.request.get(root + path.removeprefix("/wind")).ok
                assert page.request.get(f"{root}/openapi.json").json()["servers"] == [{"url": "/wind"}]
            finally:
                proxy.terminate()
    assert unexpected_urls == []
