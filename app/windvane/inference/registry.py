"""Installs and selects bundles. They are in the data directory, under `models/<scope>/<version>/<kind>/`.

A scope is an ICAO code, `GLOBAL_SCOPE` or `ALOFT_SCOPE`. A version is added or removed by one rename, so the
service never reads half of a pair.
"""

import logging
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from uuid import uuid4

import windvane_models
from windvane.domain.weather_models import GFS, WeatherModel
from windvane.inference import risk, station, stft
from windvane.inference.bundle import Bundle, BundleError, Tensor, load_bundle
from windvane.inference.station_inputs import find_unknown_features

logger = logging.getLogger(__name__)

SHIPPED_DIRECTORY = Path(windvane_models.__file__).parent
MODELS_DIRECTORY = "models"
GLOBAL_SCOPE, ALOFT_SCOPE = "all", "aloft"
RISK_DIRECTORY = "risk"  # inside a station bundle


@dataclass(frozen=True)
class ModelPair:
    stft: Bundle
    station: Bundle

    @cached_property
    def fitted_risk(self) -> Bundle | None:
        """The risk model that was fitted to the station model. None for an earlier release's bundle."""
        directory = self.station.directory / RISK_DIRECTORY
        return load_bundle(directory) if directory.exists() else None

    def get_risk(self) -> Bundle:
        """Return `fitted_risk`, or else the shipped one, so that no bundle ignores the TAF."""
        return self.fitted_risk or _load_shipped_risk()

    def get_stft(self, model: WeatherModel) -> Bundle:
        """Return the STF-T for `model`. A site's own was fitted to GFS's bias, so it serves GFS alone."""
        return self.stft if model == GFS or self.stft.card.icao is None else load_shipped_models().stft


def list_installed_versions(data_dir: Path, scope: str) -> list[Path]:
    """Return the version directories of `scope`, newest first."""
    return sorted((data_dir / MODELS_DIRECTORY / scope).glob("[0-9]" * 4), reverse=True)


def install_bundles(data_dir: Path, scope: str, bundles: Iterable[Bundle]) -> Path:
    """Copy `bundles` into a new version of `scope`, and return its directory."""
    staged = data_dir / MODELS_DIRECTORY / scope / f".staged-{uuid4().hex}"
    for bundle in bundles:
        shutil.copytree(bundle.directory, staged / bundle.card.kind)
    newest = max((int(version.name) for version in list_installed_versions(data_dir, scope)), default=0)
    return staged.rename(staged.with_name(f"{newest + 1:04d}"))


def rollback_bundles(data_dir: Path, scope: str) -> Path:
    """Deactivate the newest version of `scope` by renaming it, and return its new path."""
    if not (versions := list_installed_versions(data_dir, scope)):
        raise BundleError(f"No bundles are installed for {scope} in {data_dir}: there is nothing to undo.")
    return versions[0].rename(versions[0].with_name(f"{versions[0].name}-rolled-back-{uuid4().hex[:8]}"))


def load_models(directory: Path, icao: str | None = None) -> ModelPair:
    """Load STF-T and the station model, and check that they fit this code, each other and `icao`."""
    models = ModelPair(load_bundle(directory / "stft"), load_bundle(directory / "station"))
    stft_card, card = models.stft.card, models.station.card
    prefix = f"The bundles in {directory} are incompatible:"

    def check_tensors(role: str, actual: tuple[Tensor, ...], expected: tuple[Tensor, ...]) -> None:
        if actual != expected:
            raise BundleError(f"{prefix} expected {role} {expected}, got {actual}.")

    check_tensors("the STF-T tensors", stft_card.inputs + stft_card.outputs, stft.INPUTS + stft.OUTPUTS)
    if not station.is_version_1(card):
        check_tensors("the station outputs", card.outputs, station.OUTPUTS)
    if models.fitted_risk:
        risk_card = models.fitted_risk.card
        check_tensors("the risk tensors", risk_card.inputs + risk_card.outputs, risk.INPUTS + risk.OUTPUTS)
    if unknown := find_unknown_features(card.inputs):
        raise BundleError(f"{prefix} {card.name} has unknown input features {unknown}.")
    for checked in (stft_card, card):
        if checked.icao not in (None, icao):
            raise BundleError(f"{prefix} {checked.name} was trained for {checked.icao} alone.")
    if card.pairs_with not in (None, stft_card.name):
        raise BundleError(f"{prefix} {card.name} needs the STF-T {card.pairs_with}, got {stft_card.name}.")
    return models


@cache
def load_shipped_models() -> ModelPair:
    return load_models(SHIPPED_DIRECTORY)


@cache
def _load_shipped_risk() -> Bundle:
    return load_bundle(SHIPPED_DIRECTORY / "station" / RISK_DIRECTORY)


def load_profile_bundle(data_dir: Path) -> Bundle:
    """Load the newest installed profile model, or else the shipped one."""
    return load_bundle([*list_installed_versions(data_dir, ALOFT_SCOPE), SHIPPED_DIRECTORY][0] / "aloft")


class ModelRegistry:
    """Loads the installed bundles on demand, and caches them until their files change."""

    def __init__(self, data_dir: Path) -> None:
        self._data_dir = data_dir
        self._files = self._list_files()
        self._cache: dict[str, ModelPair | None] = {}
        self.load_errors: dict[Path, str] = {}

    def get_models(self, icao: str) -> ModelPair:
        """Return the airport's installed models, else the global ones, else the shipped ones."""
        return self._get_installed(icao) or self._get_installed(GLOBAL_SCOPE) or load_shipped_models()

    def refresh(self) -> bool:
        """Clear the cache if the installed files have changed, and return whether they have."""
        files = self._list_files()
        if has_changed := files != self._files:
            self._files, self._cache, self.load_errors = files, {}, {}
        return has_changed

    def _get_installed(self, scope: str) -> ModelPair | None:
        """Return the newest valid installed models of `scope`, cached, or None if it has none."""
        cached = self._cache  # `refresh` may replace it concurrently
        if scope not in cached:
            cached[scope] = self._load_newest_valid(scope)
        return cached[scope]

    def _load_newest_valid(self, scope: str) -> ModelPair | None:
        """Load the newest version of `scope` that is valid, and record the errors of newer ones."""
        for version in list_installed_versions(self._data_dir, scope):
            try:
                return load_models(version, scope)
            except BundleError as error:
                self.load_errors[version] = str(error)
                logger.error("%s The previous version stays in use.", error)
        return None

    def _list_files(self) -> set[tuple[Path, int]]:
        """Return the path and modification time of every installed bundle file."""
        files = (self._data_dir / MODELS_DIRECTORY).glob("*/[0-9][0-9][0-9][0-9]/*/*")
        return {(file, file.stat().st_mtime_ns) for file in files}
