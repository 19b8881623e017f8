"""Rebuilds the shipped bundles, in the package or in a data directory."""

import shutil
from collections.abc import Collection, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from windvane.domain.errors import WindvaneError
from windvane.inference.bundle import Bundle, load_bundle
from windvane.inference.registry import ALOFT_SCOPE, GLOBAL_SCOPE, SHIPPED_DIRECTORY, install_bundles
from windvane_training.datasets.site import AIRPORTS_2013, Station, read_station_list
from windvane_training.export.profile import build_profile_bundle
from windvane_training.export.risk import build_risk_bundle
from windvane_training.export.station import build_station_bundle
from windvane_training.export.stft import build_stft_bundle


def list_training_stations(data: Path, lists: Sequence[Path], leave_out: Collection[str]) -> list[Station]:
    """Return the training stations of `lists`, or by default the shipped model's, without `leave_out`."""
    sources = [(path, path.parent) for path in lists]
    sources = sources or [
        *((data / name / "airports.csv", data / name) for name in ("wide", "world")),
        (AIRPORTS_2013, data),
    ]
    stations = [station for source in sources for station in read_station_list(*source)]
    excluded = {icao.upper() for icao in leave_out}
    if unknown := excluded - {station.airport.icao for station in stations}:
        raise WindvaneError(f"--leave-out names {', '.join(sorted(unknown))}, which is no training station.")
    return [station for station in stations if station.airport.icao not in excluded]


def rebuild_bundles(
    data: Path, kinds: Collection[str], stations: Sequence[Station], out: Path | None
) -> list[Bundle]:
    """Build the bundles of `kinds`, and only then install them in `out` or over the shipped ones."""
    with TemporaryDirectory() as scratch:
        built, directory = {}, Path(scratch)
        if "stft" in kinds:
            built["stft"] = build_stft_bundle(data, directory / "stft")
        stft = built.get("stft") or load_bundle(SHIPPED_DIRECTORY / "stft")
        if "station" in kinds:
            built["station"] = build_station_bundle(stations, stft, directory / "station")
        elif "risk" in kinds:
            built["station"] = load_bundle(
                shutil.copytree(SHIPPED_DIRECTORY / "station", directory / "station")
            )
        risk = [build_risk_bundle(stft, built["station"], stations)] if "station" in built else []
        if "aloft" in kinds:
            built["aloft"] = build_profile_bundle(data, directory / "aloft")
        if out:
            _install_bundles(built, out)
        else:
            for kind, bundle in built.items():
                shutil.copytree(bundle.directory, SHIPPED_DIRECTORY / kind, dirs_exist_ok=True)
    return [*built.values(), *risk]


def _install_bundles(built: dict[str, Bundle], data_dir: Path) -> None:
    """Install the `built` bundles in `data_dir`, completing a partial pair with the shipped bundle."""
    if built.keys() - {"aloft"}:
        pair = [built.get(kind) or load_bundle(SHIPPED_DIRECTORY / kind) for kind in ("stft", "station")]
        install_bundles(data_dir, GLOBAL_SCOPE, pair)
    if "aloft" in built:
        install_bundles(data_dir, ALOFT_SCOPE, [built["aloft"]])
