"""Runs Windvane's commands and the independent scoring scripts."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class BenchmarkRunner:
    shared_directory: Path
    work_directory: Path
    job_count: int

    @property
    def data_directory(self):
        return self.shared_directory / "data"

    def run_command(self, program, *arguments, data_dir="shipped", config=""):
        """Run `program` with the data directory `data_dir`. One without bundles uses the shipped ones."""
        settings = {"WINDVANE_DATA_DIR": str(self.work_directory / data_dir), "WINDVANE_RUNWAYS_URL": ""}
        settings |= {"WINDVANE_CONFIG": str(config)} if config else {}
        command = [Path(sys.executable).with_name(program), *arguments]
        subprocess.run(command, env=os.environ | settings, check=True)

    def run_scorer(self, tool, *arguments):
        command = [sys.executable, self.shared_directory / "tools" / tool, *arguments, "--json"]
        return json.loads(subprocess.check_output(command))
