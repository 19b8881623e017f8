"""The risk weighs all that is known: the chances, the reports and the TAFs."""

from datetime import timedelta

import numpy as np
import pytest

from tests.api.harness import ApiHarness, get_risk, get_warning_codes, join_reasons
from tests.aviation.factories import NOW, make_distribution
from tests.aviation.test_taf import read_real_tafs
from windvane.aviation.taf import parse_taf
from windvane.briefing.formatting import format_exceedance
from windvane.domain.times import HOUR, format_time, to_epoch_h
from windvane.storage.airports import save_settings
from windvane.storage.observations import save_tafs
from windvane.storage.tables import versions

CALM = [(280, 5)] * 25
MINUTE = timedelta(minutes=1)


@pytest.fixture
def calm_api(api):
    return api.add_metar("28005KT", 60).add_metar("28005KT").issue(*CALM)


def test_calm_day_is_low_with_limits_and_unknown_without(calm_api):
    assert get_risk(calm_api.get_forecast()) == get_risk(calm_api.get_forecast(eta="1030Z")) == ("low", [])
    assert get_risk(calm_api.issue(icao="LPPS").get_forecast("LPPS")) == ("unknown", ["no_limits"])


def test_risk_uses_window_probability_with_eta_and_worst_hour_without(api):
    api.add_metar("28005KT").issue(*[(340, 15)] * 25, spread=0.1)
    assert get_risk(api.get_forecast()) == ("watch", ["may_be_over"])
    level, actual = get_risk(api.get_forecast(eta="1430Z"))
    assert (level, actual[0]) == ("high", "likely_over")


@pytest.mark.parametrize(
    ("wind", "codes"), [("34018KT", ["report_over"]), ("27030G45KT", ["gale"])], ids=["over", "gale"]
)
def test_latest_report_is_high_for_2h_and_watch_for_4h(calm_api, wind, codes):
    calm_api.add_metar(wind)
    risks = [get_risk(calm_api.get_forecast(eta=eta)) for eta in ("1200Z", "1205Z", "1400Z", "1405Z")]
    assert risks == [("high", codes), *[("watch", ["report_was_over"])] * 2, ("low", [])]


def test_missing_wind_does_not_hide_previous_report(api):
    response = api.add_metar("34018KT", 30).add_metar("/////KT").issue(*CALM).get_forecast()
    assert (get_risk(response), response["latest_report"]["over_limits"]) == (("high", ["report_over"]), [])


def test_reports_count_for_past_part_of_window(api):
    api.now += 55 * MINUTE
    api.add_metar("34022KT", 55).add_metar("28005KT", 5).issue(*CALM)
    assert get_risk(api.get_forecast(eta="1000Z")) == ("watch", ["report_was_over"])
    assert get_risk(api.get_forecast(eta="1200Z")) == ("low", [])


def test_eta_over_an_hour_past_resolves_to_tomorrow(api):
    api.now = NOW.replace(hour=15, minute=55)
    api.issue(*CALM * 2, cycle=NOW + 2 * HOUR)
    assert {api.get_forecast(eta=eta)["eta"] for eta in ("1430Z", "051430Z")} == {"2026-03-05T14:30:00Z"}


def test_incomplete_window_is_never_low(api):
    api.issue(*CALM)
    for eta in "051100Z", "1030Z":  # beyond the forecast; partly past, with no report
        assert get_risk(api.get_forecast(eta=eta)) == ("unknown", ["window_incomplete"])


def test_gale_is_high_in_direction_without_limit(api):
    response = api.add_metar("27046G61KT").issue(*[(270, 46, 61)] * 25).get_forecast()
    assert (get_risk(response), join_reasons(response).count("no limit in this direction")) == (
        ("high", ["gale"]),
        2,
    )
    assert {(item["p_exceeded"], item["max_mean_kt"]) for item in response["hours"][0]["limits"]} == {
        (0, None)
    }


@pytest.mark.parametrize(
    ("wind", "is_gale"),
    [((270, 33.4), False), ((270, 33.5), True), ((270, 25, 42), False), ((270, 25, 43), True)],
)
def test_gale_starts_at_34kt_mean_or_43kt_gust(api, wind, is_gale):
    level, actual = get_risk(api.issue(wind, icao="LPPS").get_forecast("LPPS"))
    assert (level, actual[0]) == (("high", "gale") if is_gale else ("unknown", "no_limits"))


@pytest.mark.parametrize(
    ("group", "risk"),
    [
        ("TEMPO 0414/0416 27035G55KT", ("watch", ["taf_may_be_over"])),
        ("PROB30 0414/0416 27020G32KT", ("watch", ["taf_may_be_over"])),
        ("PROB40 TEMPO 0414/0416 VRB20G32KT", ("watch", ["taf_may_be_over"])),
        ("FM041500 27032KT", ("high", ["taf_over"])),
        ("BECMG 0415/0418 27017MPS", ("high", ["taf_over"])),
        ("TEMPO 0414/0416 36035G55KT", ("watch", ["taf_may_be_gale"])),
        ("FM041500 36035KT", ("high", ["gale"])),
        ("TEMPO 0417/0419 27035G55KT", ("low", [])),
        ("TEMPO 0414/0416 27020G30KT", ("low", [])),
    ],
)
def test_every_taf_group_type_is_compared_with_limits(api, group, risk):
    api.issue(*CALM, icao="LPPS").add_taf_text(f"0410/0510 28005KT {group}", icao="LPPS")
    response = api.get_forecast("LPPS", eta="1430Z", max_crosswind_kt=30)
    assert get_risk(response) == risk
    assert any(item["over_limits"] == ["aircraft"] for item in response["taf"]["groups"]) is (
        "over" in str(risk)
    )


def test_prevailing_taf_wind_applies_until_replaced(calm_api):
    calm_api.add_taf_text("0410/0510 34020KT BECMG 0412/0413 4000 BECMG 0417/0420 28005KT")
    levels = [calm_api.get_forecast(eta=eta)["risk"]["level"] for eta in ("1500Z", "2000Z", "2100Z")]
    assert levels == ["high", "high", "low"]
    assert calm_api.get_forecast(eta="2000Z")["taf"]["groups"][0]["in_force_until"] == "2026-03-04T20:00:00Z"


def test_real_taf_groups_exceed_limit_exactly_when_their_wind_does(tmp_path, real_data):
    api, observed = ApiHarness(tmp_path, airports=["LPPS"]), set()
    tafs = [parse_taf("LPPS", issued_at, text) for _, issued_at, text in read_real_tafs(real_data)]
    gusty = [taf for taf in tafs if "G2" in taf.raw or "G3" in taf.raw][:40]
    for taf in sorted({taf.issued_at: taf for taf in gusty + tafs[::40]}.values(), key=lambda t: t.issued_at):
        api.now = max(taf.issued_at, taf.valid_from - 59 * MINUTE)
        api.write(save_tafs, [taf])
        response = api.issue(*CALM * 2, icao="LPPS", cycle=api.now).get_forecast(
            "LPPS", hours=48, max_wind_kt=12
        )
        groups = [
            item for item in response["taf"]["groups"] if item["taf_issued_at"] == format_time(taf.issued_at)
        ]
        for group in filter(lambda item: item["wind"], groups):
            is_over = int(group["wind"][-4:-2]) > 12
            assert bool(group["over_limits"]) is is_over, taf.raw
            assert not is_over or response["risk"]["level"] in ("high", "watch")
            observed.add((group["change"], is_over))
    assert observed >= {(change, over) for change in (None, "BECMG", "TEMPO") for over in (True, False)}


def test_each_hour_uses_newest_covering_taf(calm_api):
    calm_api.add_taf_text("0406/0506 34020KT", NOW - 5 * HOUR).add_taf_text("0412/0418 28005KT")
    early, later, after = (calm_api.get_forecast(eta=eta) for eta in ("1130Z", "1430Z", "2130Z"))
    assert [get_risk(response)[1] for response in (early, later, after)] == [["taf_over"], [], ["taf_over"]]
    assert ("34020KT" in early["taf"]["raw"], "28005KT" in early["taf"]["others"][0]["raw"]) == (True, True)
    beyond = calm_api.get_forecast(eta="0830Z")
    assert (get_warning_codes(beyond), beyond["taf"]["groups"]) == (["taf_misses_eta"], [])
    assert "ends at 5 Mar 06:00Z, before the ETA" in beyond["warnings"][0]["message"]


def test_cancelled_taf_is_unknown_until_a_new_one_comes(calm_api):
    calm_api.add_taf_text("0406/0506 34040KT", NOW - 5 * HOUR).add_taf_text("0410/0506 CNL", NOW - HOUR)
    response = calm_api.add_taf_text("NIL", NOW - MINUTE).get_forecast(eta="1430Z")
    assert (get_risk(response), get_warning_codes(response)) == (
        ("unknown", ["taf_cancelled"]),
        ["taf_withdrawn"],
    )
    assert (response["taf"]["withdrawn"], response["taf"]["groups"]) == (True, [])
    assert get_risk(calm_api.add_taf_text("0410/0506 28005KT").get_forecast(eta="1430Z")) == ("low", [])


@pytest.mark.parametrize("age_h", [5, 0])
def test_nil_taf_cancels_nothing(calm_api, age_h):
    calm_api.add_taf_text("0406/0506 34020KT", NOW - age_h * HOUR).add_taf_text("NIL")
    for response in calm_api.get_forecast(), calm_api.get_forecast(eta="1430Z"):
        assert (get_risk(response), "34020KT" in response["taf"]["raw"]) == (("high", ["taf_over"]), True)


def test_taf_group_counts_within_1h_of_the_eta(calm_api):
    calm_api.add_taf_text("0410/0510 28005KT FM041400 34020KT FM041800 28005KT")
    levels = [calm_api.get_forecast(eta=eta)["risk"]["level"] for eta in ("1205Z", "1305Z", "1855Z", "1905Z")]
    assert levels == ["low", "high", "high", "low"]


def test_taf_reason_names_every_limit_that_is_exceeded(calm_api):
    calm_api.add_taf_text("0410/0510 34018KT FM041400 34024KT")
    assert '"take-off 05"' in join_reasons(calm_api.get_forecast())


def test_thunderstorm_or_squall_is_watch_but_cumulonimbus_is_not(calm_api):
    storm, low = ("watch", ["thunderstorm"]), ("low", [])
    for text, risk in {
        "TEMPO 0414/0416 TSRA": storm,
        "PROB30 0414/0416 SQ": storm,
        "VCTS": storm,
        "VCTS BECMG 0411/0412 NSW": low,
        "TEMPO 0416/0418 +TSRA": low,
        "TEMPO 0414/0416 SHRA BKN020CB": low,
    }.items():
        assert (
            get_risk(calm_api.add_taf_text(f"0410/0510 28005KT {text}").get_forecast(eta="1430Z")) == risk
        ), text
    for text, risk in {"-TSRA": storm, "RETS": low, "FEW020CB TEMPO TSRA": low}.items():
        calm_api.add_metar(f"28005KT {text}")
        assert [get_risk(calm_api.get_forecast(eta=eta)) for eta in ("1130Z", "1230Z")] == [risk, low], text


@pytest.mark.parametrize("source", ["report", "taf", "forecast"])
def test_light_variable_tailwind_and_wind_outside_the_sectors_are_watch(calm_api, source):
    def get_wind_risk(direction, speed_kt, gust_kt=None, **query):
        coded = f"{direction or 'VRB'}{speed_kt:02d}{f'G{gust_kt}' if gust_kt else ''}KT"
        if source == "forecast":
            calm_api.now += MINUTE
            calm_api.issue(*[(direction, speed_kt, gust_kt or speed_kt)] * 8)
        else:
            calm_api.add_metar(coded) if source == "report" else calm_api.add_taf_text(f"0410/0510 {coded}")
        level, codes = get_risk(calm_api.get_forecast(eta="1130Z", **query))
        return level if level == "high" else (level, codes)

    tailwind = {"max_tailwind_kt": 5}
    assert get_wind_risk(None, 7, **tailwind) == ("watch", ["variable_tailwind"])
    assert get_wind_risk(None, 10, **tailwind) == get_wind_risk(None, 7, 17, **tailwind) == "high"
    assert get_wind_risk(None, 7, max_crosswind_kt=6, **tailwind) == "high"
    assert get_wind_risk(230, 7, runway="05", **tailwind) == "high"
    assert get_wind_risk(270, 26) == get_wind_risk(270, 20, 31) == ("watch", ["no_limit_in_direction"])
    assert get_wind_risk(270, 25, 30) == get_wind_risk(270, 26, 38, max_crosswind_kt=35) == ("low", [])


def test_requested_runway_excludes_limits_of_the_other_end(api):
    api.issue(*[(150, 17)] * 8)
    assert [api.get_forecast(runway=end)["risk"]["level"] for end in ("05", "23")] == ["low", "high"]


def test_gale_is_first_and_unknown_alternates_follow_watch(tmp_path):
    api = ApiHarness(tmp_path, airports=["LPMA", "EICK", "LPPS"])
    api.issue(*[(340, 17)] * 4, *[(340, 14)] * 9, spread=0.08).issue(*[(250, 38, 59)] * 13, icao="EICK")
    api.issue(icao="LPPS").add_taf_text("0410/0510 36012KT VCTS", icao="LPPS")
    schedule = "flight,destination,eta,alternates\nXY1,LPMA,041300Z,\nXY2,EICK,042000Z,EICK LPPS LPPT LPMA"
    first, second = api.client.post("/briefing", content=schedule).json()["flights"]
    assert (first["flight"], second["risk"]["level"]) == ("XY2", "high")
    assert [(item["icao"], item["risk"]["level"]) for item in first["alternates"]] == [
        ("LPMA", "watch"),
        ("LPPT", "unknown"),
        ("LPPS", "watch"),  # it has no limits either
        ("EICK", "high"),
    ]


def test_partly_unreadable_taf_is_shown_and_never_low(calm_api):
    calm_api.add_taf_text("0406/0506 28005KT", NOW - 5 * HOUR).add_taf_text(
        "0410/0506 28005KT TEMPO 0414/0416 3403G5KT"
    )
    response = calm_api.get_forecast(eta="1430Z")
    assert (get_risk(response), get_warning_codes(response)) == (
        ("unknown", ["taf_unreadable"]),
        ["taf_unreadable"],
    )
    assert "3403G5KT" in response["taf"]["unreadable"][0]


def test_future_dated_taf_applies_from_its_issue_time(calm_api):
    calm_api.add_taf_text("0406/0506 28005KT", NOW - 5 * HOUR).add_taf_text(
        "0410/0506 34020KT", NOW + 3 * MINUTE
    )
    levels = []
    for calm_api.now in NOW + 2.999 * MINUTE, NOW + 3 * MINUTE:
        levels.append([calm_api.get_forecast(**query)["risk"]["level"] for query in ({}, {"eta": "1430Z"})])
    assert levels == [["low", "low"], ["high", "high"]]


def test_outlook_gives_over_since_and_best_window(api):
    for minutes_ago, wind in (
        (120, "34020KT"),
        (90, "34010KT"),
        (60, "34020KT"),
        (30, "34019KT"),
        (0, "34018KT"),
    ):
        api.add_metar(wind, minutes_ago)
    api.issue(*[(340, 17)] * 5, *[(340, 12)] * 2, *[(340, 8)] * 3, *[(340, 17)] * 15, spread=0.1)
    landing, _, take_off, _ = api.get_forecast(eta="1030Z")["outlook"]
    assert (landing["over_since"], landing["best_window"]["start"]) == (
        "2026-03-04T09:00:00Z",
        "2026-03-04T18:00:00Z",
    )
    assert not landing["over_since_at_least"]
    assert 0 < landing["p_inside_within_1h"] < landing["p_inside_within_2h"] < 0.9
    assert (take_off["over_since"], take_off["p_inside_within_1h"], take_off["p_inside_within_2h"]) == (
        None,
    ) * 3


def test_first_hour_change_reason_mentions_report_over_limit(api):
    (reason, _) = api.add_metar("34016KT").issue((340, 12)).get_forecast()["hours"][0]["change_reasons"]
    assert reason == "chance of exceeding landing 05 falls below 50%, though the latest report is over it"


def test_issued_before_uses_past_limits_runways_and_reports(tmp_path):
    def make_api(max_kt, heading):
        limits = [{"name": "own", "crosswind_kt": max_kt}]
        types = {"XY1": {"max_wind_kt": max_kt}}
        return ApiHarness(
            tmp_path, aircraft=types, airport={"LPMA": {"limits": limits, "runways": {"05": heading}}}
        )

    api, query = make_api(20, 44.7), {"eta": "1030Z", "aircraft": "XY1"}
    then = api.add_metar("36012KT").issue().get_forecast(**query)
    api.now += 10 * MINUTE
    api.add_metar("36032KT", 10, corrected=True).add_metar("36030KT", 40).add_taf_text(
        "0410/0506 34020KT", NOW
    )
    with api.engine.begin() as connection:
        stored_rows = connection.execute(versions.select()).mappings().all()
    later = make_api(5, 50)
    with later.engine.begin() as connection:  # as if the change had come now, and not at the start
        connection.execute(versions.delete())
        connection.execute(versions.insert(), [dict(row) for row in stored_rows])
        live = later.live
        save_settings(connection, live.airports, live.current.aircraft, api.now)
    later.now = api.now
    assert later.get_forecast(**query, issued_before=format_time(NOW + 5 * MINUTE)) == then
    assert (then["risk"]["level"], later.get_forecast(**query)["risk"]["level"]) == ("low", "high")


def test_issued_before_warns_if_past_limits_are_unknown(calm_api):
    calm_api.write(lambda connection: connection.execute(versions.delete()))
    response = calm_api.get_forecast(issued_before=format_time(NOW), max_crosswind_kt=20)
    assert (get_risk(response), get_warning_codes(response)) == (
        ("unknown", ["limit_unusable"]),
        ["limits_not_known"],
    )
    assert [limit["name"] for limit in response["limits"]] == ["aircraft"]


def test_report_over_limit_counts_while_next_report_is_late(api):
    assert get_risk(api.add_metar("35025G38KT", 65).issue(*CALM).get_forecast()) == ("high", ["report_over"])


@pytest.mark.parametrize("wind", ["35030G44", "350/30G44KT", "3530G44KT", "35O30KT"])
def test_unreadable_reported_wind_is_never_low(calm_api, wind):
    calm_api.now += MINUTE
    assert get_risk(calm_api.add_metar(wind).get_forecast()) == ("unknown", ["report_unreadable"])


def test_gap_in_forecast_hours_is_never_low(api):
    hours_h = to_epoch_h(NOW) + np.array([1, 20, 21])
    assert get_risk(api.issue(*CALM[:3], valid_epoch_h=hours_h).get_forecast()) == (
        "unknown",
        ["window_incomplete"],
    )


def test_best_window_avoids_gales_and_directions_without_a_limit(api):
    response = api.issue(*[(270, 46, 61)] * 4, *[(270, 30)] * 3, *CALM).get_forecast()
    assert response["best_window"]["start"] == "2026-03-04T18:00:00Z"
    assert api.get_forecast(hours=6)["best_window"] is None


def test_best_window_is_one_for_all_limits_and_searches_the_requested_hours(api):
    api.issue(*[(150, 17)] * 30, *CALM).add_taf_text("0516/0520 34020KT")
    response = api.get_forecast(hours=48)
    windows = [response["best_window"], *(outlook["best_window"] for outlook in response["outlook"])]
    assert {(item["start"], item["p_any_exceeded"]) for item in windows} == {("2026-03-05T20:00:00Z", 0)}
    assert api.get_forecast(eta="1430Z", hours=48)["best_window"] == response["best_window"]
    assert api.get_forecast()["best_window"]["p_any_exceeded"] == 1


@pytest.mark.parametrize("north", ["true", "magnetic"])
def test_best_window_has_the_chance_of_any_limit(tmp_path, north):
    def get_best_window(name, *sector_lists):
        limits = [
            {"name": f"limit {index}", "north": north, "sectors": sectors}
            for index, sectors in enumerate(sector_lists)
        ]
        (data_dir := tmp_path / name).mkdir()
        api = ApiHarness(data_dir, airports=["LPPS"], airport={"LPPS": {"limits": limits}})
        api.issue(*winds, icao="LPPS", distribution=distribution)
        return api.get_forecast("LPPS")["best_window"]

    # The first hours have any direction, so each limit has half of their chance. Later ones are better.
    winds = [(90, 15)] * 4 + [(90, 14.7)] * 3 + [(90, 30)] * 20
    distribution = make_distribution(*winds, spread=0.1)
    distribution.p_direction[:4] = [1 / 36] * 36 + [0]
    east, west = ({"from_deg": start, "to_deg": start + 170, "mean_kt": 15} for start in (10, 190))
    best = get_best_window("two", [east], [west])
    assert (best, best["start"]) == (get_best_window("one", [east, west]), "2026-03-04T15:00:00Z")


def test_exceedance_beyond_the_lookback_is_at_least(api):
    for hours_ago in range(0, 72, 3):
        api.add_metar("34020KT", 60 * hours_ago)
    outlook = api.issue().app.state.queries.get_forecast("LPMA")["outlook"][0]
    assert "since at least 2 Mar 10:00Z" in format_exceedance(outlook)
