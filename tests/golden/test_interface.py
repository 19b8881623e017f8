"""Snapshots of the names that users' programs depend on.

After an intended change of the interface, run `python -m tests.golden.test_interface` and review the diff.
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.main import get_command
from typer.testing import CliRunner

from tests.service.harness import open_harness
from windvane.cli import app
from windvane_training.cli import app as training_app

SNAPSHOT_DIRECTORY = Path(__file__).with_name("interface")
# Their values depend on the requests and jobs that have run.
VARIABLE_LABELS = ("route", "code", "source")
SCHEDULE = "flight,origin,etd,destination,eta,alternates\nXY1,LPPS,1400Z,LPMA,1430Z,LPPS\n"


def normalize_openapi(node, parent_key=None):
    """Return `node` without prose, and with the lists whose order has no meaning sorted."""
    if isinstance(node, dict):
        prose_keys = () if parent_key == "properties" else ("description", "summary")
        return {key: normalize_openapi(value, key) for key, value in node.items() if key not in prose_keys}
    if isinstance(node, list):
        items = [normalize_openapi(item) for item in node]
        return sorted(items, key=str) if parent_key in ("required", "enum") else items
    return node


def describe_openapi(client):
    document = normalize_openapi(client.get("/openapi.json").json())
    del document["info"]["version"]
    return document


def describe_metrics(client):
    """Return each metric's type and labels, with the values of all but `VARIABLE_LABELS`."""
    metrics = {}
    for family in text_string_to_metric_families(client.get("/metrics").text):
        if family.name.startswith("windvane_"):
            labels = {}
            for sample in family.samples:
                for name, value in sample.labels.items():
                    labels.setdefault(name, set()).update(() if name in VARIABLE_LABELS else [value])
            metrics[family.name] = {
                "type": family.type,
                "labels": {name: sorted(values) for name, values in labels.items()},
            }
    return metrics


def read_csv_headers(client, directory):
    responses = {
        "GET /forecast/LPMA": client.get("/forecast/LPMA?format=csv"),
        "GET /forecast/LPMA?max_crosswind_kt": client.get("/forecast/LPMA?format=csv&max_crosswind_kt=15"),
        "GET /flights": client.get("/flights?format=csv"),
        "POST /briefing": client.post("/briefing?format=csv", content=SCHEDULE),
    }
    tables = {name: response.raise_for_status().text for name, response in responses.items()}
    model_path, reports_path, output_path = (directory / f"{name}.csv" for name in ("gfs", "reports", "out"))
    steps = (f"2026-03-04T{hour:02d}:00Z,1,-5\n" for hour in range(0, 24, 3))
    model_path.write_text("valid_time,u10_ms,v10_ms\n" + "".join(steps))
    reports_path.write_text("METAR LPMA 040600Z 36010KT 9999 FEW020 17/11 Q1021\n")
    arguments = ["hindcast", "LPMA", "--gfs", model_path, "--observations", reports_path]
    arguments += ["--start", "2026-03-04T06:00Z", "--hours", 3, "--cores", 1, "--out", output_path]
    for name, options in ("hindcast", []), ("hindcast --ifs", ["--ifs", model_path]):
        result = CliRunner().invoke(app, list(map(str, arguments + options)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        tables[name] = output_path.read_text()
    return {name: table.splitlines()[0].split(",") for name, table in tables.items()}


def describe_commands(command, path):
    """Return the parameters of `command` and of its subcommands, by command line."""
    parameters = {}
    for index, parameter in enumerate(command.params):
        is_option = parameter.param_type_name == "option"
        name = " ".join(parameter.opts + parameter.secondary_opts) if is_option else f"argument {index}"
        parameters[name] = {
            "required": parameter.required,
            "repeatable": parameter.multiple or parameter.nargs == -1,
            "is_flag": is_option and parameter.is_flag,
            "default": None if parameter.default is None else str(parameter.default),
        }
    commands = {path: parameters}
    for name, subcommand in getattr(command, "commands", {}).items():
        commands |= describe_commands(subcommand, f"{path} {name}")
    return commands


def describe_interface(directory):
    """Return every snapshot by name, from a service that has all its jobs and has scored a forecast."""
    with open_harness(directory, history_days=1, aloft=True) as harness:
        harness.start(ifs_mirrors=harness.sources.ifs_mirrors)
        for hours in 0, 9:
            harness.run(hours)
        return {
            "openapi": describe_openapi(harness.web),
            "metrics": describe_metrics(harness.web),
            "jobs": sorted(job.name for job in harness.jobs),
            "csv_headers": read_csv_headers(harness.web, directory),
            "commands": describe_commands(get_command(app), "windvane")
            | describe_commands(get_command(training_app), "windvane-train"),
        }


@pytest.fixture(scope="module")
def interface(tmp_path_factory):
    return describe_interface(tmp_path_factory.mktemp("interface"))


@pytest.mark.parametrize("name", ["openapi", "metrics", "jobs", "csv_headers", "commands"])
def test_interface_matches_snapshot(interface, name):
    assert interface[name] == json.loads((SNAPSHOT_DIRECTORY / f"{name}.json").read_text())


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        for name, snapshot in describe_interface(Path(temporary_directory)).items():
            text = json.dumps(snapshot, indent=1, sort_keys=True)
            (SNAPSHOT_DIRECTORY / f"{name}.json").write_text(text + "\n")
