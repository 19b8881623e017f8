import os
from pathlib import Path

import pytest

from windvane.domain.airports import Runway
from windvane.settings.loading import SettingsError, load_settings, read_settings_file


@pytest.fixture
def configure(monkeypatch, tmp_path):
    def load(toml="", **variables):
        (tmp_path / "windvane.toml").write_text(toml, encoding="utf-8")
        monkeypatch.setenv("WINDVANE_CONFIG", str(tmp_path / "windvane.toml"))
        for name, value in variables.items():
            monkeypatch.setenv(f"WINDVANE_{name}", value)
        return load_settings()

    return load


def test_environment_overrides_file(configure):
    settings = configure('\ufeffairports = ["EGLL"]\nkeep_days = 7', AIRPORTS=" lpma, LPPS,lpma,")
    assert [airport.icao for airport in settings.list_served_airports()] == ["LPMA", "LPPS"]
    assert settings.keep_days == 7


def test_file_can_describe_unlisted_airport(configure):
    settings = configure('airports = "xx01"\n[airport.xx01]\nlatitude = 1.5\nlongitude = -2')
    assert [(a.icao, a.latitude, a.longitude) for a in settings.list_served_airports()] == [("XX01", 1.5, -2)]


@pytest.mark.parametrize(
    ("toml", "variables", "cause"),
    [
        ("", {"AIRPORTS": "LPMA,LPXX"}, "LPXX"),
        ("", {"AIRPORTS": "Madeira"}, "Madeira"),
        ("", {"AIRPORTS": ""}, "WINDVANE_AIRPORTS"),
        ("", {"AIRPORT": "LPMA"}, "WINDVANE_AIRPORTS"),
        ("", {"POLL_SECOND": "5"}, "WINDVANE_POLL_SECONDS"),
        ("", {"POLL_SECONDS": "soon"}, "WINDVANE_POLL_SECONDS"),
        ("", {"GFS_MIRRORS": "http://127.0.0.1/,htp://me:hunter2@mirror"}, "WINDVANE_GFS_MIRRORS"),
        ("", {"GFS_LAYOUTS": "gfs.{date}/f{lead}"}, "WINDVANE_GFS_LAYOUTS"),
        ("", {"CONFIG": "absent.toml"}, "absent.toml"),
        ("airports = [", {}, "windvane.toml"),
        ("keep_dais = 3", {}, "keep_dais"),
        ("[airport.LPMA]\nlattitude = 3", {}, "lattitude"),
        ("[airport.LPXX]\nvariation_deg = 3", {}, "LPXX"),
        ("[airport.LPMA]\nlongitude = 16.778", {}, "west are negative"),
        ('[airport.LPMA]\nrunways = { "05" = 224.7 }', {}, "runway 05 cannot"),
        ('[airport.LPMA]\nrunways = { "05/23" = 44.7 }', {}, "not one runway end"),
        ("[airport.LPMA]\n[airport.lpma]", {}, "two spellings"),
        ("[airport.LPMA]\nkeep_days = 3", {}, "above the first"),
        ("[airports.LPMA]", {}, "airport.LPMA"),
        ('[[airport.LPMA.limits]]\nname = "a"', {}, "'a' of LPMA"),
        ("[airport.LPMA]\n[airport.FNC]", {}, "two spellings"),
        ("[aircraft.A320]\nmax_wind = 50", {}, "aircraft.A320.max_wind"),
        ("[aircraft.A320]\nmax_wind_kt = 50\n[aircraft.a320]\nmax_wind_kt = 40", {}, "two spellings"),
        ('[alerts]\nnotify = "json://hunter2@127.0.0.1"', {}, "two brackets"),
        ('[[alerts]]\nnotify = "hunter2"', {}, "alerts number 1.notify .* Apprise"),
        ('[[alerts]]\nlevel = "high"', {}, "either webhook or notify"),
        ('[[alerts]]\nwebhook = "http://127.0.0.1/hunter2"', {}, "needs a secret"),
        ('[[alerts]]\nwebhook = "http://127.0.0.1/"\nsecret = "whsec_hunter2"', {}, "openssl"),
        ('[[alerts]]\nwebhook = "127.0.0.1/hunter2"', {}, "not a URL"),
        ('[[alerts]]\nnotify = "json://hunter2@127.0.0.1"\nlevel = "low"', {}, "'watch' or 'high'"),
        ('[[alerts]]\nnotify = "json://hunter2@127.0.0.1"\nairports = ["LPXX"]', {}, "LPXX"),
        ('flights_url = "ftp://me:hunter2@127.0.0.1/x"', {}, "flights_url"),
        ('flights_url = "ops.example/f.csv?token=hunter2"', {}, "flights_url"),
        ('flights_url = "https:/ops.example/hunter2/f.csv"', {}, "flights_url"),
        ("", {"FLIGHTS_URL": "ops.example/f.csv?hunter2"}, "WINDVANE_FLIGHTS_URL"),
        ('heartbeat_url = "ping.example/hunter2"', {}, "heartbeat_url"),
        ("", {"ALERTS": "json://hunter2@127.0.0.1"}, "in the settings file"),
        ("", {"PATH_PREFIX": "wind"}, "like /wind"),
        ("", {"GFS_MIRRORS": "https://me:hunter2,more@127.0.0.1/"}, "WINDVANE_GFS_MIRRORS"),
    ],
)
def test_invalid_setting_gives_one_line_error_without_secrets(configure, toml, variables, cause):
    with pytest.raises(ValueError, match=cause) as raised:
        configure(toml, **variables).list_served_airports()
    assert "\n" not in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_empty_variables_keep_api_keys_and_data_dir_from_file(configure):
    settings = configure('api_keys = ["k"]\ndata_dir = "~/wind"', API_KEYS="", DATA_DIR="")
    assert (len(settings.api_keys), settings.data_dir) == (1, Path.home() / "wind")


def test_runway_names_are_normalized(configure):
    settings = configure('[airport.LPMA]\nrunways = { "5" = 44.7, "23l" = 224.7 }')
    assert settings.find_airport("LPMA").runways == (Runway("05", 44.7), Runway("23L", 224.7))


def test_iata_codes_are_accepted_and_alert_airports_are_served(configure):
    settings = configure(
        'airports = ["fnc"]\n[airport.FNC]\nvariation_deg = -4\n'
        '[[alerts]]\nnotify = "json://hunter2@127.0.0.1"\nairports = ["lis", "LPMA"]'
    )
    assert [(a.icao, a.variation_deg) for a in settings.list_served_airports()] == [
        ("LPMA", -4),
        ("LPPT", None),
    ]
    assert (settings.alerts[0].airports, settings.alerts[0].level) == (("LPPT", "LPMA"), "watch")
    assert "hunter2" not in repr(settings)


def test_relative_flights_path_resolves_against_settings_file(configure, tmp_path):
    assert configure('flights_url = "flights.csv"', FLIGHTS_URL="").flights_url == str(
        tmp_path / "flights.csv"
    )


def test_unreadable_file_names_the_user(tmp_path):
    (path := tmp_path / "windvane.toml").touch(0)
    user_id = (original_id := os.geteuid()) or 10001  # root can read any file
    os.seteuid(user_id)
    try:
        with pytest.raises(SettingsError, match=f"Permission denied. Windvane runs as .*user id {user_id}"):
            read_settings_file(path)
    finally:
        os.seteuid(original_id)
