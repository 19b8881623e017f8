import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.service.faults import replace_mirror_responses
from tests.service.faulty_sources import FaultySources
from tests.service.harness import SIMULATED_AIRPORTS
from tests.service.instance import build_environment
from windvane.cli.check import run_checks
from windvane.demo.server import Response
from windvane.domain.times import HOUR, utc_now
from windvane.settings.schema import Settings

WINDVANE = Path(sys.executable).with_name("windvane")


def run_windvane(*arguments, **settings):
    return subprocess.run(
        [WINDVANE, *arguments], env=build_environment(**settings), capture_output=True, text=True, timeout=60
    )


def test_check_tests_each_source_and_gives_advice(tmp_path):
    with FaultySources(SIMULATED_AIRPORTS, utc_now) as sources:
        healthy = run_windvane(
            "check", data_dir=tmp_path, **sources.settings | {"ifs_mirrors": sources.ifs_mirrors}
        )
        sources.fault = replace_mirror_responses(Response(302))
        blocked = run_windvane("check", data_dir=tmp_path, **sources.settings | {"metar_url": ""})
    assert (healthy.returncode, [line.split()[0] for line in healthy.stdout.splitlines()]) == (0, ["ok"] * 8)
    assert blocked.returncode == 1
    assert "asked too often (HTTP 302). Wait an hour" in blocked.stderr
    assert "off    Reports: WINDVANE_METAR_URL is empty." in blocked.stdout


def test_check_reports_wrong_clock(tmp_path):
    with FaultySources(SIMULATED_AIRPORTS, lambda: utc_now() + 20 * HOUR) as sources:
        *_, clock = run_checks(
            Settings(data_dir=tmp_path, metar_url=sources.settings["metar_url"]), utc_now()
        )
    assert (clock.status, "clock is 20 h behind" in clock.detail) == ("FAILED", True)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"airports": "LPMA,LPQZ"}, "LPQZ"),
        ({"metar_url": "htp:/feed"}, "WINDVANE_METAR_URL"),
        ({"airport_s": "LPMA"}, "AIRPORT_S"),
    ],
)
def test_invalid_setting_stops_serve_with_one_message(settings, expected):
    stopped = run_windvane("serve", **settings)
    (message,) = stopped.stderr.splitlines()
    assert stopped.returncode == 1
    assert expected in message


def test_check_fails_without_gfs(tmp_path):
    failed = [
        result for result in run_checks(Settings(data_dir=tmp_path), utc_now()) if result.status == "FAILED"
    ]
    assert [(result.subject, "WINDVANE_GFS_MIRRORS" in result.detail) for result in failed] == [
        ("Forecasts", True)
    ]


def test_version_option_prints_the_version():
    assert run_windvane("--version").stdout == f"windvane {version('windvane')}\n"
