"""A copy of the package gains a GRIB model by its description, and by no other change."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import windvane

DESCRIPTION = """
GRIB_MODELS += (
    GribModel(
        name="gem",
        label="GEM",
        leads_h=tuple(range(6, 67, 3)),
        history_leads_h=(6, 9, 12, 15, 18),
        delays=(5 * HOUR,) * 2,
        mirrors=(),
        layouts=("{cycle:%Y%m%d}/{cycle:%H}/gem.{lead:03d}.grib2",),
        index_format="wgrib2",
        max_connections=2,
        centre=54,
        processes=(47,),
    ),
)
"""
SCRIPT = """
import json, pathlib, sys
from tests.service.harness import open_harness
with open_harness(pathlib.Path(sys.argv[1]), history_days=1) as harness:
    harness.start(gem_mirrors=[f"{harness.sources.url}/gem"])
    harness.run()
    print(json.dumps([harness.get_forecast(), harness.web.get("/metrics").text]))
"""


def test_described_model_is_fetched_stored_blended_and_shown(tmp_path):
    package = shutil.copytree(Path(windvane.__file__).parent, tmp_path / "app" / "windvane")
    with (package / "domain" / "weather_models.py").open("a") as file:
        file.write(DESCRIPTION)
    paths = map(str, [package.parent, Path(__file__).parents[2], *sys.path])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    command = [sys.executable, "-c", SCRIPT, tmp_path / "data"]
    forecast, metrics = json.loads(subprocess.check_output(command, env=environment, timeout=120))

    gfs, gem = forecast["weather_models"]
    assert (gfs["name"], gem["name"], gem["cycle"]) == ("gfs", "gem", "2026-03-04T00:00:00Z")
    assert gem["weight"] > 0.1
    assert all(hour["weather_models"].keys() == {"gfs", "gem"} for hour in forecast["hours"])
    for job in "gem", "gem_history":
        assert f'windvane_source_failures_total{{source="{job}"}} 0.0' in metrics
