import json
import shutil

import pytest

from windvane.inference.bundle import BundleError, load_bundle
from windvane.inference.registry import (
    GLOBAL_SCOPE,
    SHIPPED_DIRECTORY,
    ModelRegistry,
    install_bundles,
    load_shipped_models,
    rollback_bundles,
)


def patch_card(directory, **changes):
    card = directory / "card.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | changes))


def rename_first_feature(directory):
    inputs = json.loads((directory / "card.json").read_text())["inputs"]
    inputs[0]["columns"][0] = "later"
    patch_card(directory, inputs=inputs)


def install_as(data_dir, scope, name):
    version = install_bundles(data_dir, scope, [load_shipped_models().stft, load_shipped_models().station])
    patch_card(version / "station", name=name)
    return version


def get_active_name(data_dir, icao):
    return ModelRegistry(data_dir).get_models(icao).station.card.name


def test_airport_bundles_override_global_and_rollback_restores_previous(tmp_path):
    install_as(tmp_path, GLOBAL_SCOPE, "for all")
    for name in ("first", "second"):
        install_as(tmp_path, "LPMA", name)
    assert get_active_name(tmp_path, "LPPS") == "for all"
    for name in ("second", "first"):
        assert get_active_name(tmp_path, "LPMA") == name
        rollback_bundles(tmp_path, "LPMA")
    assert get_active_name(tmp_path, "LPMA") == "for all"
    with pytest.raises(BundleError, match="nothing to undo"):
        rollback_bundles(tmp_path, "LPMA")


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda v: (v / "station/model.onnx").write_bytes(b"\x08\x07"), "Cannot load"),
        (lambda v: shutil.rmtree(v / "stft"), "Cannot load"),
        (lambda v: shutil.copy(v / "stft/model.onnx", v / "station"), "Cannot load"),
        (lambda v: (v / "stft/card.json").write_text("{"), "corrupt"),
        (lambda v: patch_card(v / "stft", format_version=2), "newer Windvane"),
        (lambda v: patch_card(v / "stft", sample_outputs={"hours_uv_ms": [0]}), "sample output"),
        (lambda v: patch_card(v / "stft", icao="LPPS"), "for LPPS alone"),
        (lambda v: patch_card(v / "station", pairs_with="stft-other"), "needs the STF-T stft-other"),
        (
            lambda v: shutil.copytree(v / "stft", v / "station", dirs_exist_ok=True),
            "expected the station outputs",
        ),
        (lambda v: rename_first_feature(v / "station"), "unknown input features ['capped_facts/later']"),
    ],
)
def test_corrupt_or_incompatible_version_falls_back_to_previous(tmp_path, corrupt, cause):
    install_as(tmp_path, "LPMA", "valid")
    registry = ModelRegistry(tmp_path)
    corrupt(version := install_as(tmp_path, "LPMA", "invalid"))
    assert registry.refresh()
    assert registry.get_models("LPMA").station.card.name == "valid"
    assert cause in registry.load_errors[version]


@pytest.mark.parametrize("kind", ["stft", "station"])
def test_shipped_card_has_training_data_and_baseline_scores(kind):
    card = load_bundle(SHIPPED_DIRECTORY / kind).card
    assert card.trained_on
    assert min(map(len, card.scores.values())) >= 2
