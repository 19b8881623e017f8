import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.aviation.factories import NOW, make_forecast
from windvane.domain.records import ReportSeries
from windvane.domain.times import HOUR
from windvane.domain.wind import MS_PER_KT
from windvane.forecast.matching import match_day
from windvane.storage.daily_sums import save_sums
from windvane.storage.forecasts import PendingIssue
from windvane.storage.health import record_job_problem, record_job_success
from windvane.verification.daily_sums import compute_verification_sums

ALERT_RULES = Path(__file__).parents[2] / "docker/alerts.yml"


@pytest.fixture
def scrape(api):
    """Scrape the metrics: LPMA is late, with an error of 8 kt to GFS's 6 kt, and LPPS has no forecast."""
    api.issue().now = NOW + 8 * HOUR
    reports = ReportSeries.from_rows([((NOW + 4 * HOUR).timestamp(), 4 * MS_PER_KT, 360, None)])
    sums = compute_verification_sums(match_day(NOW.date(), [make_forecast()], reports, api.now))
    sums = {name: 200 * values for name, values in sums.items()}
    api.write(save_sums, {PendingIssue("LPMA", 0, None): {NOW.date(): sums}}, api.now)
    api.write(record_job_success, "gfs", NOW)
    api.write(lambda connection: record_job_problem(connection, "gfs", "Down.", failed=True))
    for path in "/forecast/LPMA", "/forecast/lpma", "/forecast/EGLL", "/nothing":
        api.get(path)
    return api.get("/metrics").text


def parse_series(scrape):
    return {name: float(value) for name, value in re.findall(r"^(windvane_.*) (\S+)$", scrape, re.MULTILINE)}


def run_promtool(*arguments, **options):
    if not shutil.which("promtool"):
        pytest.skip("needs promtool")
    result = subprocess.run(["promtool", *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


def test_metrics_have_expected_values_and_no_airport_label(scrape):
    expected = {
        'windvane_airports{status="late"}': 1,
        'windvane_airports{status="unavailable"}': 1,
        "windvane_cycle_age_seconds": 12 * 3600,
        "windvane_report_age_seconds": 8 * 3600,
        'windvane_source_failures_total{source="gfs"}': 1,
        'windvane_recent_speed_mae_knots{forecast="windvane",horizon="4-6h"}': 8,
        'windvane_request_seconds_count{code="200",route="/forecast/{icao}"}': 2,
        'windvane_request_seconds_count{code="404",route="other"}': 1,
    }
    assert expected.items() <= parse_series(scrape).items()
    assert not re.search("LPMA|EGLL|nothing", scrape)


def test_promtool_accepts_metrics_and_rules_use_only_exported_metrics(scrape):
    run_promtool("check", "metrics", input=scrape)
    run_promtool("check", "rules", ALERT_RULES)
    assert set(re.findall(r"windvane_\w+", ALERT_RULES.read_text())) <= {
        name.split("{")[0] for name in parse_series(scrape)
    }


def test_scrape_fires_expected_alerts(scrape, tmp_path):
    firing = [f'{{alertname="Windvane{name}"}}' for name in ("NoForecast", "Late", "WorseThanGfs")]
    check = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "13h",
        "exp_samples": [{"labels": labels, "value": 1} for labels in firing],
    }
    series = [{"series": name, "values": f"{value:f}+0x200"} for name, value in parse_series(scrape).items()]
    test = {"interval": "5m", "input_series": series, "promql_expr_test": [check]}
    (path := tmp_path / "test.yml").write_text(
        json.dumps({"rule_files": [str(ALERT_RULES)], "evaluation_interval": "5m", "tests": [test]})
    )
    run_promtool("test", "rules", path)
