import os
import pickle

import pytest

from windvane.settings import loading
from windvane.settings.loading import LiveSettings, SettingsError
from windvane.settings.schema import Settings

INITIAL_TOML = 'airports = ["LPMA"]\n[[airport.LPMA.limits]]\nname = "own"\nmax_wind_kt = 33\n'


def save_settings(path, text):
    """Replace the file atomically, with an mtime old enough to pass the debounce."""
    (new := path.with_suffix(".new")).write_text(text)
    os.utime(new, (0, 0))
    new.replace(path)


@pytest.fixture
def path(tmp_path, monkeypatch):
    save_settings(path := tmp_path / "windvane.toml", INITIAL_TOML)
    monkeypatch.setenv("WINDVANE_CONFIG", str(path))
    return path


def get_limit_kt(live):
    return live.airports[0].limits[0].max_wind_kt


def test_refresh_applies_change_once_and_in_pickled_copy(path):
    live = LiveSettings.load()
    assert not live.refresh()
    copy = pickle.loads(pickle.dumps(live))
    save_settings(path, INITIAL_TOML.replace("33", "25"))
    assert [live.refresh(), live.refresh(), copy.refresh()] == [True, False, True]
    assert get_limit_kt(live) == get_limit_kt(copy) == 25


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no settings"),
        ("# Windvane's settings\n", "no settings"),
        (INITIAL_TOML[:-2], "cut short"),
        (INITIAL_TOML[:19], "cut short"),
        (INITIAL_TOML[:30], "TOML"),
        ('flights_url = "user:secret@ops.example/flights.csv"\n' + INITIAL_TOML, "not a URL"),
        ("\0" * len(INITIAL_TOML), "TOML"),
        (INITIAL_TOML.replace("33", "25") + "tailwind = 5\n", "tailwind"),
        (INITIAL_TOML.replace("33", "25").replace('["LPMA"]', '["LPMA", "LPXX"]'), "LPXX"),
        (INITIAL_TOML.replace("max_wind_kt = 33\n", ""), "'own' of LPMA"),
    ],
)
def test_invalid_file_is_rejected_until_fixed(path, text, cause, caplog):
    live = LiveSettings.load()
    before = live.current
    save_settings(path, text)
    assert live.refresh()
    assert (live.current, get_limit_kt(live)) == (before, 33)
    assert cause in live.reload_error
    assert live.reload_error in caplog.text
    save_settings(path, INITIAL_TOML)
    assert live.refresh()
    assert live.reload_error is None


def test_refresh_waits_while_file_is_being_written(path, monkeypatch):
    live = LiveSettings.load()
    monkeypatch.setattr(loading, "RELOAD_DEBOUNCE_S", 600)
    path.write_text('airports = ["LPMA"]\n')
    assert not live.refresh()
    path.unlink()
    assert not live.refresh()
    monkeypatch.setattr(loading, "RELOAD_DEBOUNCE_S", 0)
    assert live.refresh()
    assert "cannot read" in live.reload_error
    assert get_limit_kt(live) == 33


def test_refresh_applies_removal_of_limit(path):
    live = LiveSettings.load()
    save_settings(path, 'airports = ["LPMA"]\n')
    assert live.refresh()
    assert (live.reload_error, live.airports[0].limits) == (None, None)


def test_non_reloadable_change_is_logged_and_deferred(path, caplog):
    live = LiveSettings.load()
    save_settings(path, "keep_days = 3\n" + INITIAL_TOML.replace("33", "25"))
    live.refresh()
    assert (live.current.keep_days, get_limit_kt(live)) == (90, 25)
    assert "only at a restart: keep_days" in caplog.text


def test_file_emptied_between_starts_is_rejected(path, tmp_path, monkeypatch):
    monkeypatch.setenv("WINDVANE_DATA_DIR", str(tmp_path))
    for text in ("", INITIAL_TOML, "# the defaults\n"):
        save_settings(path, text)
        LiveSettings.load().raise_if_emptied()
    save_settings(path, "")
    with pytest.raises(SettingsError, match="emptied"):
        LiveSettings.load().raise_if_emptied()


def test_refresh_without_file_changes_nothing():
    assert not LiveSettings(Settings()).refresh()


def test_path_under_unknown_home_is_not_expanded(path):
    live = LiveSettings.load()
    save_settings(path, 'flights_url = "~nobody-at-all/flights.csv"\n' + INITIAL_TOML)
    assert live.refresh()
    assert live.current.flights_url == str(path.parent / "~nobody-at-all/flights.csv")
