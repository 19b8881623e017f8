"""A simulation of the four archives that training downloads from."""

import json
import re
from datetime import UTC, datetime
from threading import Lock
from urllib.parse import urlencode

import numpy as np
import xarray as xr

from tests.sources.stub_server import Response
from tests.training.datasets.factories import make_era5
from windvane.demo.weather import simulate_gfs_wind_ms
from windvane.domain.times import to_epoch_h
from windvane_training.datasets.collect.cds import LEVELS
from windvane_training.datasets.collect.gfs import NCAR_VARIABLES

KEY = "a-fake-token"


def build_archive_urls(base):
    paths = {"gfs_archive_url": "aws/", "ncar_url": "ncar/", "cds_url": "cds", "metar_archive_url": "asos.py"}
    return {name: f"{base}/{path}" for name, path in paths.items()}


class FakeArchives:
    """A request handler. `faults` maps a path pattern to functions, each of which alters one response."""

    def __init__(self, sources):
        self.sources = sources
        self.faults = {}
        self.jobs = []
        self._lock = Lock()

    def __call__(self, request):
        with self._lock:
            handlers = {
                "aws": self._serve_aws,
                "ncar": self._serve_ncar,
                "cds": self._serve_cds,
                "asos.py": self._serve_iem,
            }
            response = handlers[request.path.split("/")[1]](request)
            for pattern, changes in self.faults.items():
                if re.search(pattern, request.path) and changes and request.method != "HEAD":
                    return changes.pop(0)(response)
            return response

    def _serve_iem(self, request):
        return Response(
            self.sources.build_response(f"/asos.py?{urlencode(request.query, doseq=True)}", "").body
        )

    def _serve_aws(self, request):
        """Serve GFS in the directory layout of early 2021."""
        path = request.path.replace("/aws/", "/gfs/").replace("/gfs.t", "/atmos/gfs.t")
        response = self.sources.build_response(path, request.headers.get("Range", ""))
        return Response(response.body, response.status, headers=response.headers)

    def _serve_ncar(self, request):
        day, hour, lead = re.fullmatch(
            r"/ncar/\d{4}/(\d{8})/gfs\.0p25\.\1(\d\d)\.f(\d{3})\.grib2", request.path
        ).groups()
        cycle = datetime.fromisoformat(f"{day}T{hour}Z")
        latitudes, longitudes = _build_grid(
            *(float(request.query[k][0]) for k in ("north", "west", "south", "east"))
        )
        uv = simulate_gfs_wind_ms(
            *np.meshgrid(latitudes, longitudes, indexing="ij"), cycle, int(lead)
        ).astype("f4")
        time_units = {"units": f"Hour since {cycle:%Y-%m-%dT%H:%M:%SZ}"}
        axes = {
            "time1": ("time1", [float(lead)], time_units),
            "height_above_ground2": [float(request.query["vertCoord"][0])],
            "latitude": latitudes,
            "longitude": longitudes % 360,
        }
        winds = {
            name: (list(axes), uv[None, None, ..., NCAR_VARIABLES.index(name)])
            for name in request.query["var"]
        }
        return Response(
            bytes(xr.Dataset(winds, axes | {"reftime": ((), 0.0, time_units)}).to_netcdf(engine="scipy"))
        )

    def _serve_cds(self, request):
        jobs = f"{request.base}/cds/retrieve/v1/jobs"
        match request.path.split("/")[2:]:
            case ["catalogue", *_]:
                return Response({"messages": []})
            case ["cache", number]:
                return Response(self.jobs[int(number)]["file"])
            case _ if request.headers["PRIVATE-TOKEN"] != KEY:
                return Response(
                    {"title": "permission denied", "detail": request.headers["PRIVATE-TOKEN"]}, 401
                )
            case [_, _, "processes", dataset]:
                return Response({"id": dataset})
            case [_, _, "processes", _, "execution"]:
                inputs = json.loads(request.body)["inputs"]
                self.jobs.append({"inputs": inputs, "file": _build_era5_file(inputs)})
                return Response({"links": [{"rel": "monitor", "href": f"{jobs}/{len(self.jobs) - 1}"}]}, 201)
            case [_, _, "jobs", number]:
                return Response(
                    {"status": "successful", "links": [{"rel": "self", "href": f"{jobs}/{number}"}]}
                )
            case [_, _, "jobs", number, "results"]:
                size = len(self.jobs[int(number)]["file"])
                return Response({"asset": {"value": {"href": f"/cds/cache/{number}", "file:size": size}}})
        return Response(status=404)


def _build_grid(north, west, south, east):
    return np.arange(north, south - 0.01, -0.25), np.arange(west, east + 0.01, 0.25)


def _build_era5_file(inputs):
    [year], [month] = inputs["year"], inputs["month"]
    hours = [
        to_epoch_h(datetime(int(year), int(month), int(day), int(time[:2]), tzinfo=UTC))
        for day in inputs["day"]
        for time in inputs["time"]
    ]
    era5 = make_era5(hours, *_build_grid(*inputs["area"])).drop_vars("expver")
    if levels := inputs.get("pressure_level"):
        field = era5.u10.expand_dims(pressure_level=list(map(float, levels)), axis=1)
        requested = [name for name, long_name in LEVELS.variables.items() if long_name in inputs["variable"]]
        era5 = xr.Dataset({name: field + 280 * (name == "t") for name in requested})
    return bytes(era5.to_netcdf(engine="scipy"))
