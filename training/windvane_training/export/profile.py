"""The Bi-LSTM's bundles: the shipped one, from ERA5 in Portugal, and one that a study has trained."""

from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np

from windvane.inference import profile
from windvane.inference.bundle import Bundle
from windvane.inference.profile import OUTPUT, WIND, Profiles
from windvane.readers.era5 import read_era5
from windvane_training.datasets import profiles
from windvane_training.datasets.profiles import compute_mae_ms, get_persistence, select_years
from windvane_training.export.bundle import export_bundle, update_card
from windvane_training.models.profile import INPUT, fit_ensemble

PORTUGAL = Path("era5", "levels", "portugal.2002-2010.nc")
TRAINING_YEARS, TEST_YEARS = (2002, 2007), (2009, 2010)  # the hyperparameters were chosen on 2008
# Wider than the training levels: `python -m benchmarks.aloft` scores it up to 300 hPa.
LEVEL_RANGE_HPA = (1050, 300)


def read_portugal_cases(data: Path) -> Profiles:
    """Build the profile cases from the ERA5 file of Portugal in the directory `data`."""
    return profiles.build_profile_cases(read_era5([data / PORTUGAL], WIND), profiles.PAPER_LEVELS_HPA)


def build_profile_bundle(data: Path, directory: Path, members: int = 5, steps: int = 3000) -> Bundle:
    """Fit and export the shipped Bi-LSTM. The test years are only scored, for the card."""
    cases = read_portugal_cases(data)
    return export_profile(
        fit_ensemble(select_years(cases, *TRAINING_YEARS), members, steps),
        directory,
        INPUT.columns,
        select_years(cases, *TEST_YEARS),
        levels_hpa=LEVEL_RANGE_HPA,
        trained_on="ERA5 wind from 1000 to 875 hPa in central Portugal, on twelve October days of each year "
        "from 2002 to 2007, turned and rescaled; no instrument's data",
    )


def export_profile(
    network: keras.Model,
    directory: Path,
    columns: Sequence[str],
    test: Profiles,
    *,
    levels_hpa: Sequence[float],
    trained_on: str,
) -> Bundle:
    """Export a profile network as a bundle, with its scores on `test`."""
    tensor = profile.describe_history_tensor(columns)
    bundle = export_bundle(
        network,
        directory,
        kind="aloft",
        inputs=[tensor],
        outputs=[OUTPUT],
        samples={tensor.name: profile.build_history(test[:100], columns)},
        levels_hpa=tuple(np.asarray(levels_hpa).tolist()),
        trained_on=trained_on,
    )
    forecasts = {"persistence": get_persistence(test), "Bi-LSTM": profile.predict_next_hour(bundle, test)}
    scores = {name: round(compute_mae_ms(uv_ms, test), 4) for name, uv_ms in forecasts.items()}
    return update_card(bundle, scores={"MAE of u and v in the test period, m/s": scores})
