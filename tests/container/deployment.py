"""Runs a copy of the repository's Compose file as a project of its own.

CONTAINER_ENGINE   `docker` or `podman`. The default is the first that is installed
COMPOSE            the command of Docker Compose, also for podman. The default is `ENGINE compose`
BASE_IMAGE         a Debian image with Python, in place of the Dockerfile's
POSTGRES_IMAGE     in place of the Compose file's
"""

import json
import os
import shlex
import shutil
import subprocess
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import httpx
import trustme

from tests.conftest import SOURCE_SETTINGS

ROOT = Path(__file__).parents[2]
ENGINE = os.environ.get("CONTAINER_ENGINE") or ("docker" if shutil.which("docker") else "podman")
IS_PODMAN = Path(ENGINE).name == "podman"
COMPOSE = shlex.split(os.environ.get("COMPOSE") or f"{ENGINE} compose")
IMAGE = "windvane-test"
BUILD_TIMEOUT_S, COMMAND_TIMEOUT_S = 1200, 180

# Read at import, before `disable_real_sources` removes the proxy. Only the image's build gets these.
NETWORK_VARIABLES = {
    name: value
    for name, value in os.environ.items()
    if name.upper() in ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE")
}
# A variable in the shell would override the project's `.env`.
SHELL_VARIABLES = {
    name: value
    for name, value in os.environ.items()
    if name not in NETWORK_VARIABLES and not name.startswith(("WINDVANE_", "COMPOSE_", "POSTGRES_PASSWORD"))
}
SOURCES_URL = "https://sources:8443"
NO_SOURCES = {f"WINDVANE_{name}": "" for name in SOURCE_SETTINGS}
DEFAULT_VARIABLES = NO_SOURCES | {
    "WINDVANE_GFS_MIRRORS": f"{SOURCES_URL}/gfs/",
    "WINDVANE_METAR_URL": f"{SOURCES_URL}/feed",
    "WINDVANE_METAR_ARCHIVE_URL": f"{SOURCES_URL}/asos.py",
    "WINDVANE_RUNWAYS_URL": f"{SOURCES_URL}/runways.csv",
    "WINDVANE_HISTORY_DAYS": "0",
    "WINDVANE_POLL_SECONDS": "3",
    "SSL_CERT_FILE": "ca.pem",
    "NO_PROXY": "sources",
    "no_proxy": "sources",
}


def run_command(*command, check=True, timeout=COMMAND_TIMEOUT_S, input=b"", env=SHELL_VARIABLES, cwd=None):
    __tracebackhide__ = True  # pytest would print `env`, which may hold passwords
    result = subprocess.run(command, input=input, capture_output=True, timeout=timeout, env=env, cwd=cwd)
    output = (result.stdout[-4000:] + result.stderr[-4000:]).decode(errors="replace")
    assert not (check and result.returncode), f"{command} exited with {result.returncode}:\n{output}"
    return result


def inspect_object(kind, name):
    return json.loads(run_command(ENGINE, kind, "inspect", name).stdout)[0]


def is_healthy(container_id):
    if IS_PODMAN:  # without systemd, nothing else runs the check
        return run_command(ENGINE, "healthcheck", "run", container_id, check=False).returncode == 0
    return inspect_object("container", container_id)["State"]["Health"]["Status"] == "healthy"


def get_response(container_id, path):
    """Return the response on the container's published port, or None if it does not answer with 200."""
    address = run_command(ENGINE, "port", container_id, "8000", check=False).stdout.decode().strip()
    try:
        return httpx.get(f"http://{address}{path}", trust_env=False, timeout=20).raise_for_status()
    except httpx.HTTPError:
        return None


def read_log(container_id):
    result = run_command(ENGINE, "logs", container_id)
    return (result.stdout + result.stderr).decode()


def wait_until(get_value, timeout_s=COMMAND_TIMEOUT_S):
    """Return the first true value of `get_value`."""
    deadline_s = time.monotonic() + timeout_s
    while not (value := get_value()):
        assert time.monotonic() < deadline_s, f"The condition was still false after {timeout_s} s."
        time.sleep(1)
    return value


def wait_for_json(container_id, path):
    return wait_until(lambda: get_response(container_id, path)).json()


class Deployment:
    """A clone's files in `directory`, with the CA of the sources' certificate in `ca.pem`."""

    def __init__(self, directory):
        self.directory, self.ca = directory, trustme.CA()
        self._project_name = f"windvane-test-{uuid.uuid4().hex[:8]}"
        for name in ("app", "model", "training"):
            shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copytree(ROOT / "docker", directory / "docker")
        for name in (
            "docker-compose.yml",
            ".dockerignore",
            "pyproject.toml",
            "uv.lock",
            "README.md",
            "LICENSE",
        ):
            shutil.copy2(ROOT / name, directory)
        shutil.copy(
            Path(__file__).with_name("compose.override.yml"), directory / "docker-compose.override.yml"
        )
        (directory / "sources").mkdir()
        shutil.copy(Path(__file__).with_name("serve_sources.py"), directory / "sources")
        self.ca.issue_cert("sources").private_key_and_cert_chain_pem.write_to_path(
            directory / "sources/server.pem"
        )
        self.ca.cert_pem.write_to_path(directory / "ca.pem")
        self.settings_path = directory / "docker/windvane.toml"
        self.settings_path.write_text('airports = ["LPMA"]\n')  # the user's own may name real receivers
        self.write_env_file()

    def write_env_file(self, **variables):
        lines = (f"{name}='{value}'\n" for name, value in (DEFAULT_VARIABLES | variables).items())
        (self.directory / ".env").write_text("".join(lines))

    def run_compose(self, *arguments, **options):
        return run_command(*COMPOSE, "-p", self._project_name, *arguments, cwd=self.directory, **options)

    def build_image(self, **options):
        options |= {"timeout": BUILD_TIMEOUT_S}
        if not IS_PODMAN:
            return self.run_compose("build", "windvane", **options)
        # Compose cannot send secrets to podman's builder, so its resolved options are passed on.
        config = json.loads(self.run_compose("config", "--format=json", **options).stdout)
        build, files = config["services"]["windvane"]["build"], config["secrets"]
        return run_command(
            *(ENGINE, "build", "--format=docker", f"--tag={IMAGE}", f"--network={build['network']}"),
            *(f"--build-arg={name}={value}" for name, value in build["args"].items() if value),
            *(
                f"--secret=id={item['source']},src={files[item['source']]['file']}"
                for item in build["secrets"]
            ),
            *(f"--target={build['target']}", f"--file={build['dockerfile']}", build["context"]),
            cwd=self.directory,
            **options,
        )

    def start_service(self, service, *options):
        """Start `service`, and return the ids of its containers."""
        self.run_compose("up", "--detach", "--no-build", *options, service)
        return self.run_compose("ps", "--all", "--quiet", service).stdout.decode().split()

    def start_sources(self):
        (container_id,) = self.start_service("sources")
        wait_until(lambda: "Listening" in read_log(container_id))

    def run_in_service(self, *command, **options):
        return self.run_compose("exec", "-T", "windvane", *command, **options)

    def run_in_new_container(self, *arguments, entrypoint="windvane", **options):
        return self.run_compose(
            "run", "--rm", "-T", f"--entrypoint={entrypoint}", "windvane", *arguments, **options
        )


@contextmanager
def open_deployment(directory):
    """Yield a `Deployment`. Then print its logs, and remove its containers, network and volumes."""
    deployment = Deployment(directory)
    try:
        yield deployment
    finally:
        print(deployment.run_compose("--profile=replicas", "logs", "--tail=40", check=False).stdout.decode())
        deployment.run_compose("--profile=replicas", "down", "--volumes", "--remove-orphans", "--timeout=1")
