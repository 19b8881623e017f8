import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.alerts.harness import run_receiver
from tests.api.conftest import api  # noqa: F401
from tests.aviation.factories import NOW
from tests.sources.stub_server import Response
from tests.ui.airline import AirlineHarness
from tests.ui.hub import HubHarness

# Without these, Chromium connects to its vendor's hosts.
CHROMIUM_ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
SCREENS = {
    "desktop": {"viewport": {"width": 1440, "height": 900}, "color_scheme": "light"},
    "phone": {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark", "has_touch": True},
}
TIMEOUT_MS = 30_000


@pytest.fixture(scope="package")
def browser():
    """Yield Chromium. Its headless shell, which has no window to paint, needs a third less CPU time."""
    if not (chromium := shutil.which("chromium-headless-shell") or shutil.which("chromium")):
        pytest.skip("needs chromium")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_ARGUMENTS)


@pytest.fixture(scope="package", params=SCREENS)
def shared_page(browser, request):
    """One page for all tests of a screen, since opening one takes longer than most tests."""
    with browser.new_context(**SCREENS[request.param]) as context:
        context.set_default_timeout(TIMEOUT_MS)
        page = context.new_page()
        page.clock.install()
        yield page


@pytest.fixture
def page(shared_page):
    """Yield the shared page, and fail on a script error, a policy violation or an external request."""
    errors = []
    listeners = {
        "pageerror": lambda error: errors.append(error),
        "console": lambda log: log.type != "error" or "load resource" in log.text or errors.append(log),
        "request": lambda request: (
            request.url.startswith(("http://127.0.0.1:", "data:")) or errors.append(request)
        ),
    }
    for event, listener in listeners.items():
        shared_page.on(event, listener)
    yield shared_page
    for event, listener in listeners.items():
        shared_page.remove_listener(event, listener)
    if shared_page.url.startswith("http"):
        shared_page.evaluate("sessionStorage.clear()")
    assert errors == []


@pytest.fixture(scope="package")
def airline(tmp_path_factory):
    """Yield a shared harness. A test may change only its clock, which `base_url` restores."""
    airline = AirlineHarness(tmp_path_factory.mktemp("airline")).run_jobs()
    with airline.serve_on_loopback() as airline.url:
        yield airline


@pytest.fixture(scope="package")
def shared_hub(tmp_path_factory):
    """Yield the hub's day. Its chat accepts every alert, and the webhook for ten of its flights is down."""
    with run_receiver() as receiver:
        receiver.respond = lambda request: Response(status=503 if "hook" in request.path else 200)
        chat = {"name": "hub-desk", "notify": receiver.url.replace("http", "json") + "/chat"}
        webhook = receiver.build_settings(name="crew-system", flights=["WV12*"])
        hub = HubHarness(tmp_path_factory.mktemp("hub"), alerts=[chat, webhook])
    with hub.serve_on_loopback() as hub.url:
        yield hub


@pytest.fixture
def hub(shared_hub):
    """Yield the shared hub. A test may change only its clock."""
    yield shared_hub
    shared_hub.now = NOW


@pytest.fixture
def base_url(airline):
    now = airline.now
    yield airline.url
    airline.now = now
