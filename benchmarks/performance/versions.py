"""The two versions that are compared: the last release, and the code in this checkout."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

RELEASE_COMMIT = "b7f7a10"
REPOSITORY = Path(__file__).parents[2]
SOURCE_SETTINGS = ("gfs_mirrors", "ifs_mirrors", "metar_url", "metar_archive_url", "runways_url")


@dataclass(frozen=True)
class Version:
    name: str
    code_directory: Path
    work_directory: Path

    def build_environment(self, settings):
        """Return the variables that select this version's code and `settings`. Other sources are disabled."""
        return (
            {name: value for name, value in os.environ.items() if not name.startswith("WINDVANE_")}
            # The commands set this themselves, but `job_driver.py` does not.
            | {"OPENBLAS_NUM_THREADS": "1"}
            | {"PYTHONPATH": os.pathsep.join(str(self.code_directory / name) for name in ("app", "model"))}
            | {
                f"WINDVANE_{name.upper()}": ",".join(value) if isinstance(value, tuple) else str(value)
                for name, value in (dict.fromkeys(SOURCE_SETTINGS, "") | settings).items()
            }
        )

    def start_command(self, arguments, settings, **options):
        """Start this version's `windvane` command. `options` go to `subprocess.Popen`."""
        command = [Path(sys.executable).with_name("windvane"), *map(str, arguments)]
        environment = self.build_environment(settings)
        return subprocess.Popen(command, env=environment, cwd=self.work_directory, **options)

    @contextmanager
    def open_jobs(self, settings, start_time):
        """Start `job_driver.py`, and yield `run_jobs(now, *names)`, which returns their CPU seconds."""
        command = [sys.executable, "-P", Path(__file__).with_name("job_driver.py"), start_time.isoformat()]
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=self.build_environment(settings), **options) as process:

            def run_jobs(now, *names):
                print(json.dumps([now.isoformat(), names]), file=process.stdin, flush=True)
                if not (line := process.stdout.readline()):
                    raise SystemExit(f"The jobs {names} of version {self.name!r} failed.")
                return float(line)

            yield run_jobs


def prepare_versions(directory):
    """Extract the release into `directory`, and return it and the current version, both byte-compiled."""
    (release_code := directory / "release-code").mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASE_COMMIT, "app", "model"], cwd=REPOSITORY)
    subprocess.run(["tar", "-x"], input=archive, cwd=release_code, check=True)
    versions = (
        Version("release", release_code, directory / "release"),
        Version("current", REPOSITORY, directory / "current"),
    )
    for version in versions:
        version.work_directory.mkdir()
        subprocess.run([sys.executable, "-m", "compileall", "-q", version.code_directory / "app"], check=True)
    return versions
