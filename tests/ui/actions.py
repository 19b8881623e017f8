"""What the tests do with a page, in the browser or as a response."""

import html
import re
import shutil
import subprocess
from urllib.parse import parse_qsl, urlsplit

import pytest
from axe_playwright_python.sync_playwright import Axe

needs_poppler = pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs poppler")
# Tests that do not depend on the layout run only on the phone, where controls are harder to reach.
phone_only = pytest.mark.parametrize("shared_page", ["phone"], indirect=True)


def wait_for_refresh(page):
    with page.expect_response(lambda response: response.request.resource_type == "fetch"):
        page.clock.fast_forward(30_000)


def submit_form(page, **values):
    for name, value in values.items():
        field = page.locator(f"#field-{name}")
        is_select = name in ("aircraft", "condition", "phase", "hours", "level", "open")
        (field.select_option if is_select else field.fill)(value)
    with page.expect_navigation():
        page.get_by_role("button", name="Show").click()


def get_url_parameters(page):
    return dict(parse_qsl(urlsplit(page.url).query))


def submit_schedule(page, schedule):
    if not page.locator("#pasted").is_visible():
        page.locator("#paste summary").click()
    page.locator("#pasted").fill(schedule)
    with page.expect_navigation():
        page.get_by_role("button", name="Brief these flights").click()


def has_no_overflow(page):
    return page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]


def assert_accessible(page):
    """Assert that axe-core finds no serious fault, and that the page is no wider than the screen."""
    violations = Axe().run(page).response["violations"]
    serious = [violation for violation in violations if violation["impact"] in ("serious", "critical")]
    assert [(violation["id"], violation["nodes"][0]["html"]) for violation in serious] == []
    assert has_no_overflow(page)


def extract_printed_pages(page):
    """Print on A4, and return the text of each sheet."""
    printed = subprocess.check_output(["pdftotext", "-layout", "-", "-"], input=page.pdf(format="A4"))
    return printed.decode().split("\f")[:-1]


def get_text(response):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", response.text)).split())


def get_levels(response):
    return set(re.findall(r'class="(?:probability |badge |tag )?(low|unknown|watch|high)\b', response.text))
