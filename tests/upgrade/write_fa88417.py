"""Write `fa88417.tar.xz`: a data directory of simulated weather, with the release's responses.

The script runs on the code of fa88417, never on the current code:

    mkdir /tmp/first && git archive fa88417 | tar -x -C /tmp/first && cd /tmp/first
    uv run env PYTHONPATH=. python PATH/TO/write_fa88417.py
"""

import json
import shutil
import tarfile
import tempfile
from pathlib import Path

from tests.service.rig import START, rig_in
from windvane.forecasting.bundle import load_bundle
from windvane.forecasting.catalog import SHIPPED
from windvane.forecasting.install import install
from windvane.times import HOUR, format_time


def install_site_bundles(data_directory):
    """Install the shipped networks under cards that name LPMA."""
    with tempfile.TemporaryDirectory() as directory:
        for kind, pairs_with in ("stft", None), ("station", "stft-LPMA-first"):
            bundle_directory = shutil.copytree(
                SHIPPED / kind, Path(directory, kind), ignore=shutil.ignore_patterns("*.npz")
            )
            card = json.loads((bundle_directory / "card.json").read_text())
            card |= {"name": f"{kind}-LPMA-first", "icao": "LPMA", "pairs_with": pairs_with}
            (bundle_directory / "card.json").write_text(json.dumps(card))
        install(
            data_directory,
            "LPMA",
            [load_bundle(bundle_directory) for bundle_directory in Path(directory).iterdir()],
        )


def write_archive(data_directory):
    install_site_bundles(data_directory)
    with rig_in(data_directory, history_days=4, aloft=True) as harness:
        for hours in (0, 1, 2, 5, 7, 1):
            harness.run(hours)
        paths = [f"/forecast/LPMA?issued_before={format_time(START + h * HOUR)}" for h in (0.5, 3.5, 8.5)]
        paths += ["/forecast/LPMA", "/forecast/LPMA/grid", "/forecast/LPMA/aloft", "/verification/LPMA"]
        responses = {path: harness.web.get(path).raise_for_status().json() for path in paths}
        (data_directory / "replies.json").write_text(
            json.dumps({"now": format_time(harness.clock()), "replies": responses})
        )
    with tarfile.open(Path(__file__).with_name("fa88417.tar.xz"), "w:xz") as archive:
        for name in ("models", "windvane.sqlite3", "replies.json"):
            archive.add(
                data_directory / name,
                name,
                filter=lambda entry: entry.replace(uname="", gname="", deep=False),
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        write_archive(Path(directory))
