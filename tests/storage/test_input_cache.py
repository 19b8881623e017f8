import shutil
from pathlib import Path

import pytest

import windvane
from windvane.domain.airport_directory import find_airport
from windvane.inference.registry import ModelRegistry
from windvane.storage import input_cache
from windvane.storage.input_cache import CLIMATOLOGY_PART, PAST_DAYS_PART, build_cache_key

PACKAGE_DIRECTORY = Path(windvane.__file__).parent


@pytest.mark.parametrize(
    ("package", "changes_keys"), [("features", True), ("forecast", True), ("jobs", True), ("ui", False)]
)
def test_cache_keys_follow_the_producing_code_within_one_version(
    tmp_path, monkeypatch, package, changes_keys
):
    models, airport = ModelRegistry(tmp_path).get_models("LPMA"), find_airport("LPMA")
    checkout = shutil.copytree(PACKAGE_DIRECTORY, tmp_path / "copy", ignore=shutil.ignore_patterns("*.pyc"))
    parts = ("gfs", PAST_DAYS_PART, CLIMATOLOGY_PART)
    old_keys = [build_cache_key(airport, models, part) for part in parts]

    with max((checkout / package).glob("*.py")).open("a") as file:
        file.write("COLUMN_COUNT = 99\n")
    monkeypatch.setattr(input_cache, "_CODE_DIGEST", input_cache.hash_producer_code(checkout))

    for part, old_key in zip(parts, old_keys, strict=True):
        assert (build_cache_key(airport, models, part) != old_key) == changes_keys


def test_producer_packages_exist():
    assert all((PACKAGE_DIRECTORY / name).is_dir() for name in input_cache.PRODUCER_PACKAGES)
