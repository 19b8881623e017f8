"""Page content that can be checked without a browser."""

import re

import numpy as np
import pytest

from tests.api.harness import ApiHarness
from tests.aviation.factories import NOW, make_forecast
from tests.ui.actions import get_levels, get_text
from tests.verification.test_report import GUSTY, LIMIT, make_daily_sums, make_taf
from windvane.briefing.formatting import format_movement, split_taf_lines
from windvane.domain.records import ModelForecast
from windvane.domain.times import HOUR
from windvane.domain.wind import MS_PER_KT, compute_vector
from windvane.storage.daily_sums import save_sums
from windvane.storage.forecasts import PendingIssue
from windvane.storage.health import record_job_problem
from windvane.storage.schedule import SCHEDULE_JOB
from windvane.ui import board
from windvane.ui.charts import format_shear
from windvane.verification.daily_sums import compute_model_sums

PAGES = "/", "/airport/LPPT", "/schedule"


@pytest.mark.parametrize(
    "invalid",
    [
        {"max_crosswind_kt": "2o"},
        {"min_runway_ft": "long"},
        {"aircraft": "B737"},
        {"aircraft": "B737", "condition": "wet"},
        {"aircraft": "A320", "condition": "icy"},
        {"issued_before": "<b>"},
    ],
)
def test_invalid_field_prevents_low_on_every_page(airline, invalid):
    for path in PAGES:
        assert "low" in get_levels(airline.get(path, params={"max_wind_kt": 50}))
        response = airline.get(path, params={"max_wind_kt": 50} | invalid)
        assert (response.status_code, "27008" in get_text(response), "low" in get_levels(response)) == (
            422,
            True,
            False,
        )
        assert "the real risk may be higher" in get_text(response)


def test_invalid_field_shows_watch_or_higher(airline):
    assert "watch or higher Risk" in get_text(airline.get("/airport/LPPT?max_wind_kt=9&max_tailwind_kt=x"))


def test_unknown_probability_is_never_low(tmp_path):
    api = ApiHarness(tmp_path, airports=["EGLL"]).issue(icao="EGLL")
    for path in "/", "/airport/EGLL":
        assert get_levels(api.get(path, params={"max_crosswind_kt": 15})) == {"unknown"}


def test_gale_outside_sectors_is_never_low(api):
    api.add_metar("27046G61KT").issue(*[(270, 46, 61)] * 24)
    for path in "/", "/airport/LPMA", "/airport/LPMA?eta=1330Z":
        assert get_levels(api.get(path)) == {"high", "unknown"}
    assert "landing 05: <1%, no limit in this direction" in get_text(api.get("/airport/LPMA"))


def test_headwind_is_not_labelled_as_direction_without_limit(airline):
    assert "aircraft on 09/27: <1% Wind, kt" in get_text(airline.get("/airport/LPPT?max_crosswind_kt=9"))


def test_exceeding_report_shows_outlook_and_rejected_marker(api):
    api.add_metar("28005KT", 60).add_metar("35034KT").issue()
    text = get_text(api.get("/airport/LPMA"))
    assert "35034KT 9999 over landing 05, landing 23, take-off 05, take-off 23" in text
    assert (
        "take-off 23: Over the limit since 4 Mar 10:00Z. The chance of a report inside the limit is" in text
    )
    assert "reported, but in doubt" in text


def test_settings_and_schedule_errors_show_once_on_every_page(tmp_path):
    api = ApiHarness(tmp_path, airports=["LPPT"], flights_url="flights.csv").issue(icao="LPPT")
    api.live.reload_error = "The settings file was refused."
    api.write(
        lambda connection: record_job_problem(connection, SCHEDULE_JOB, "There is no such file.", failed=True)
    )
    for path in PAGES:
        text = get_text(api.get(path))
        assert (text.count("The settings file was refused."), text.count("There is no such file.")) == (1, 1)


def test_board_is_sorted_before_pagination(airline, monkeypatch):
    monkeypatch.setattr(board, "PAGE_SIZE", 5)

    def get_icaos(page):
        return re.findall(r'<section class="row [^"]*" id="(\w+)"', airline.get(f"/?page={page}").text)

    assert get_icaos(1)[:2] == ["EDDF", "LPMA"]
    assert len({icao for page in range(1, 5) for icao in get_icaos(page)}) == 20
    monkeypatch.setattr(board, "RANKING_BATCH_SIZE", 10)
    assert get_icaos(3)[:2] == ["EDDF", "LPMA"]
    assert "later pages can have a higher risk" in get_text(airline.get("/"))


def test_cached_board_row_follows_reports_and_clock(api):
    api.add_metar("27004KT").issue(*[(360, 4)] * 48)
    assert "27004KT" in get_text(api.get("/"))
    api.now += HOUR / 6
    assert "27006KT at 10:10Z" in get_text(api.add_metar("27006KT").get("/"))
    for hours, expected in (1.2, 'class="row ok"'), (1.8, 'class="row late"'):
        api.now = NOW + hours * HOUR
        assert expected in api.get("/").text


def test_board_rejects_runway_without_destination(airline):
    assert "Type a destination too." in get_text(airline.get("/?runway=05"))


def test_short_runway_is_marked_and_crosswind_is_not_into_wind(tmp_path):
    short = {name: {"heading_deg_true": 10 * int(name), "length_ft": 4300} for name in ("07", "25")}
    long = {name: {"heading_deg_true": 10 * int(name), "length_ft": 7000} for name in ("16", "34")}
    api = ApiHarness(tmp_path, airports=["EICK"], airport={"EICK": {"runways": short | long}})
    api.issue(*[(250, 30)] * 24, icao="EICK")
    text = get_text(api.get("/airport/EICK"))
    assert ("25 not counted 30 head" in text, "too short" in text, "into wind" in text) == (True, True, False)
    assert "Runway 25 (not counted): crosswind 0 kt" in get_text(api.get("/airport/EICK?eta=1300Z"))
    text = get_text(api.get("/airport/EICK?min_runway_ft=4000"))
    assert ("25 into wind 30 head" in text, "not counted" in text) == (True, False)


def test_board_accepts_schedule_separators_and_labels_etd(airline):
    response = airline.get("/", params={"icao": "LIS; OPO/FAO", "eta": "1300Z", "phase": "takeoff"})
    assert re.findall(r'<section class="row ok" id="(\w+)"', response.text) == ["LPPT", "LPPR", "LPFR"]
    assert "Around the ETD, today" in get_text(response)


def test_movement_is_formatted_as_change():
    hour = {"valid_time": NOW, "wind_before": "01017KT"}
    changes = (0.2, 0), (-2.6, None), (1.0, -20)
    assert [
        format_movement(hour | {"speed_change_kt": kt, "direction_change_deg": deg}) for kt, deg in changes
    ] == [
        "10Z was 01017KT (mean now the same)",
        "10Z was 01017KT (mean now 3 kt lower)",
        "10Z was 01017KT (mean now 1 kt higher, turned -20°)",
    ]


def test_shear_class_has_one_figure_which_is_not_scaled_up():
    shears = (3, 15), (22, 110), (12, 6), (4.6, None), (None, None)
    classes = [format_shear({"shear_kt": total_kt, "shear_kt_per_1000ft": rate}) for total_kt, rate in shears]
    assert classes == ["weak, 3 kt", "very strong, 22 kt", "moderate, 6 kt", "moderate, 5 kt", "not known"]


def test_verification_shows_gust_limit_taf_and_model_scores(tmp_path):
    api = ApiHarness(tmp_path, airport={"LPMA": {"limits": [dict(LIMIT)]}}).issue()
    ifs = ModelForecast(NOW - HOUR, 0.4, np.tile(compute_vector(20 * MS_PER_KT, 360), (3, 1)))
    forecast = make_forecast(*[(360, 12)] * 3, further_models={"ifs": ifs})
    day = make_daily_sums(GUSTY, make_taf("0410/0510 03015KT TEMPO 0412/0414 03020G35KT"))
    day |= compute_model_sums(GUSTY, [forecast])
    api.write(save_sums, {PendingIssue("LPMA", 0, NOW, NOW): {NOW.date(): day}}, NOW)
    text = get_text(api.get("/airport/LPMA"))
    for expected in (
        "2026-03-04 to 2026-03-04 1–3 h ahead. Too few cases yet",
        "Gusts: 2 reported, 2 expected. Hits 1, misses 1, false alarms 1. The gust's error was 8.5 kt.",
        "wind over in 2 of 3 cases, 2 expected 50% 1 1 1",
        "Forecast >99%: over in 50% of 2 cases.",
        "Speed error 3.0 kt 2.7 kt too few cases",
        "wind: misses at 50% 1 2 too few cases",
        "IFS 2.3 kt 67% 40% 3",  # against 36020KT, 03016KT and 35017KT
    ):
        assert expected in text


def test_errors_are_html_only_for_pages_and_unknown_browser_paths(api):
    browser = {"Accept": "text/html,*/*"}
    for path, headers, media_type in (
        ("/nothing", browser, "text/html"),
        ("/nothing", {}, "application/problem+json"),
        ("/forecast/EGLL", browser, "application/problem+json"),
        ("/airport/EGLL", {}, "text/html"),
    ):
        response = api.get(path, headers=headers)
        assert (response.status_code, response.headers["Content-Type"].partition(";")[0]) == (404, media_type)
    for path in "/", "/airport/LPMA", "/schedule", "/notifications":
        assert "'format' is not a parameter" in get_text(api.get(path, params={"format": "csv"}))


def test_taf_is_split_before_each_group():
    lines = [
        "TAF X 01010KT",
        "PROB30 TEMPO 0413/0416 RA",
        "PROB40 0416/0418 RA",
        "INTER 0418/0420",
        "FM042000 VRB01KT",
    ]
    assert split_taf_lines(" ".join(lines)) == lines


def test_calm_day_has_words_for_best_hours(airline):
    assert "Best three hours: None stands out" in get_text(airline.get("/airport/LPPT?aircraft=A320"))


def test_board_rejects_runway_that_destination_lacks(airline):
    response = airline.get("/?icao=LPMA,LPPS&eta=2100Z&max_crosswind_kt=3&runway=32")
    assert "LPMA has no runway 32" in get_text(response)
    assert "high LPMA Madeira Airport destination" in get_text(response)


def test_airport_is_found_by_name_or_explained(airline):
    assert str(airline.get("/airport/madeira?hours=6").url).endswith("/airport/LPMA?hours=6")
    response = airline.get("/airport/London?hours=6")
    assert re.findall('href="/airport/(.*?)"', response.text) == ["EGLL?hours=6", "EGKK?hours=6"]
    for name, advice in (
        ("JFK", "KJFK John F Kennedy International Airport. Use its TAF"),
        ("Oz", "Try its ICAO"),
    ):
        response = airline.get(f"/airport/{name}")
        assert (response.status_code, advice in get_text(response)) == (404, True)
        assert not re.search('WINDVANE_|href="/airport/', response.text)


def test_weather_models_show_weights_disagreement_and_credit(tmp_path, airline):
    api = ApiHarness(tmp_path, open_meteo_url="http://127.0.0.1:9/v1/forecast")
    icon = ModelForecast(NOW - HOUR, 0.4, np.tile(compute_vector(15, 190), (25, 1)))
    api.issue(further_models={"icon_seamless": icon}, is_mixed=np.arange(25) < 2)
    response = api.get("/airport/LPMA")
    assert "icon_seamless 4 Mar 09:00Z, weight 40%" in get_text(response)
    assert "allow for each: GFS 350° 10 kt , icon_seamless 190° 29 kt" in get_text(response)
    assert re.findall('class="disagreement" d="(.*?)"', response.text)[-1].count("M") == 2
    assert 'href="https://open-meteo.com/"' in response.text
    assert not re.search("disagree|open-meteo", airline.get("/airport/LPMA").text)
