from unittest.mock import patch

import pytest
from fastapi.testclient import TestClient
from playwright.sync_api import expect

from tests.api.harness import serve_on_loopback
from tests.service.harness import START
from tests.ui.actions import get_text, has_no_overflow, phone_only
from windvane.api.app import create_app
from windvane.cli.demo import open_demo_settings
from windvane.settings.loading import LiveSettings
from windvane.sources.http import RateLimiter
from windvane.storage.database import open_database
from windvane.storage.reader import StorageReader
from windvane.ui.routes import register_pages


@pytest.fixture(scope="module")
def demo_app():
    with patch.object(RateLimiter, "wait", lambda _: None), open_demo_settings(lambda: START) as settings:
        reader = StorageReader(open_database(settings))
        register_pages(app := create_app(reader, LiveSettings(settings), lambda: START, simulated=True))
        yield app
        reader.engine.dispose()


def test_demo_starts_with_every_risk_level_and_taf_scores(demo_app):
    web = TestClient(demo_app)
    briefing, madeira, verification = (
        web.get(path).json() for path in ("/flights", "/forecast/LPMA", "/verification/LPMA")
    )
    page_text = get_text(web.get("/schedule"))
    for expected_text in "Wind events", "high DEMO203", "delayed", "thunderstorm":
        assert expected_text in page_text
    levels = {flight["flight"]: flight["risk"]["level"] for flight in briefing["flights"]}
    assert (len(levels), briefing["problems"]) == (17, [])
    expected = {"DEMO203": "high", "DEMO311": "watch", "DEMO417": "unknown", "DEMO407": "low"}
    assert {flight: levels[flight] for flight in expected} == expected
    assert verification["bands"][0]["taf"]["speed_mae_kt"]["verdict"] != "too_few_cases"
    flights = {flight["flight"]: flight for flight in briefing["flights"]}
    assert "thunderstorm" in [reason["code"] for reason in flights["DEMO305"]["risk"]["reasons"]]
    assert flights["DEMO203"]["destination"]["time"] > flights["DEMO203"]["sta"]
    assert (madeira["status"], madeira["basis"], bool(madeira["ifs_cycle"])) == ("ok", "local", True)


@phone_only
def test_demo_pages_are_marked_as_simulated_and_fit_the_screen(page, demo_app):
    with serve_on_loopback(demo_app) as url:
        for path, expected_text in ("/schedule", "DEMO203"), ("/", "LPMA"), ("/airport/LPMA", "IFS"):
            page.goto(url + path)
            expect(page.locator("main")).to_contain_text(expected_text)
            expect(page.get_by_text("simulated").first).to_be_in_viewport()
            assert has_no_overflow(page)
