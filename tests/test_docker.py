"""The Compose file passes every setting, and the sample settings file is valid."""

import re
from pathlib import Path

from windvane.settings.loading import parse_settings
from windvane.settings.schema import Settings

ROOT = Path(__file__).parents[1]
TABLES = {"airport", "aircraft", "alerts"}


def test_compose_passes_every_variable():
    passed = set(re.findall(r"(?m)^  WINDVANE_(\w+):", (ROOT / "docker-compose.yml").read_text()))
    assert {name.lower() for name in passed} == Settings.model_fields.keys() - TABLES - {"data_dir"} | {
        "config"
    }


def test_sample_file_loads_with_examples_uncommented():
    path = ROOT / "docker/windvane.toml"
    settings = parse_settings(re.sub(r"(?m)^# (?=\[|[\w.]+ = )", "", path.read_text()), path)
    assert all(
        [settings.list_served_airports()[0].limits, settings.aircraft, settings.alerts, settings.flights_url]
    )
