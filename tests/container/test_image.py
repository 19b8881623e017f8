"""The image and its build."""

import json
import socketserver
import ssl
import sys
import tomllib
from threading import Thread

import numpy as np
import pytest

from tests.container.deployment import ENGINE, IMAGE, ROOT, Deployment, inspect_object, run_command
from tests.sources.grib.factories import compute_expected_wind, find_section_offset, make_message
from windvane.domain.weather_models import find_cell

DECODE_SCRIPT = """
import sys
from windvane.domain.weather_models import find_cell
from windvane.sources.grib.decoder import GribDecoder, stack_cell_points
from windvane.sources.grib.fields import WIND_10M
with GribDecoder() as decoder:
    fields = decoder.decode(sys.stdin.buffer.read(), WIND_10M, stack_cell_points([find_cell(32.7, -16.8)]))
    print([field.values.ravel().tolist() for field in fields])
"""
# These load every large shared library. The last two lines use those that no other test calls.
IMPORT_SCRIPT = """
import cfgrib, httptools, netCDF4, onnxruntime, orjson, pandas, psycopg, uvloop, xarray, zstandard
xarray.Dataset({"u": ("x", [1.5, 2.5])}).to_netcdf("/tmp/u.nc", encoding={"u": {"zlib": True}})
print(float(xarray.open_dataset("/tmp/u.nc").u.sum()), psycopg.pq.__impl__)
"""


def run_in_image(entrypoint, *arguments, **options):
    command = ENGINE, "run", "--rm", "-i", "--network=none", f"--entrypoint={entrypoint}", IMAGE
    return run_command(*command, *arguments, **options).stdout.decode()


def test_image_is_under_600_mb():
    # Only the layers' size includes deleted files, but some engines report it compressed.
    layer_bytes = inspect_object("image", IMAGE)["Size"]
    file_bytes = int(run_in_image("du", "-sbx", "/", check=False).split()[0])
    assert 100e6 < max(layer_bytes, file_bytes) < 600e6


def test_version_is_the_projects():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert run_in_image("windvane", "--version") == f"windvane {version}\n"


def test_every_grib_packing_is_decoded():
    templates = {"simple": 0, "complex_spatial_differencing": 3, "jpeg": 40, "png": 41, "ccsds": 42}
    messages = [make_message(packingType=f"grid_{packing}") for packing in templates]
    assert [message[find_section_offset(message, 5) + 10] for message in messages] == [*templates.values()]
    actual = json.loads(run_in_image("python", "-c", DECODE_SCRIPT, input=b"".join(messages)))
    expected = compute_expected_wind(*np.array(find_cell(32.7, -16.8).points).T)
    np.testing.assert_allclose(actual, [expected] * len(templates), atol=0.01)


def test_stripped_libraries_load():
    assert run_in_image("python", "-c", IMPORT_SCRIPT) == "4.0 binary\n"


class InspectingProxy(socketserver.ThreadingTCPServer):
    """Terminates TLS with a certificate from `ca`, records each request, and answers 404."""

    daemon_threads = True

    def __init__(self, ca):
        super().__init__(("127.0.0.1", 0), None)
        self._ca, self.requests = ca, []

    def finish_request(self, connection, _address):
        host = connection.recv(65536).split()[1].decode().partition(":")[0]
        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._ca.issue_cert(host).configure_cert(context)
        with context.wrap_socket(connection, server_side=True) as tunnel:
            self.requests.append(tunnel.recv(65536).decode().lower())
            tunnel.sendall(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")


@pytest.fixture
def proxied_clone(tmp_path):
    """Yield a deployment whose `.env` names a proxy and its CA, and the proxy's requests."""
    deployment = Deployment(tmp_path)
    with InspectingProxy(deployment.ca) as proxy:
        Thread(target=proxy.serve_forever, daemon=True).start()
        deployment.write_env_file(HTTPS_PROXY=f"http://127.0.0.1:{proxy.server_address[1]}")
        yield deployment, proxy.requests
        proxy.shutdown()


@pytest.mark.skipif(sys.platform != "linux", reason="the build must share this host's loopback")
@pytest.mark.parametrize(
    ("client", "name", "old_text", "new_text"),
    [("pip", "docker/Dockerfile", " uv==", "  uv=="), ("uv", "uv.lock", "\n", "\n\n")],
    ids=["pip", "uv"],
)
def test_build_uses_proxy_and_trusts_its_ca(proxied_clone, client, name, old_text, new_text):
    deployment, requests = proxied_clone
    path = deployment.directory / name
    path.write_text(path.read_text().replace(old_text, new_text, 1))  # invalidates the client's cached layer
    result = deployment.build_image(check=False)
    assert any(f"user-agent: {client}/" in request for request in requests), result.stderr.decode()


def test_proxy_and_ca_do_not_change_the_image(proxied_clone):
    deployment, _ = proxied_clone
    before = inspect_object("image", IMAGE)
    deployment.build_image()
    after = inspect_object("image", IMAGE)
    assert (after["RootFS"], after["Config"]["Env"]) == (before["RootFS"], before["Config"]["Env"])
    assert b"_PROXY" not in run_command(ENGINE, "history", "--no-trunc", IMAGE).stdout.upper()
    assert run_in_image("find", "/run", "-name", "ca_certificates", "-size", "+0", check=False) == ""
