"""STF-T's bundles: the shipped one, from ERA5 subsampled to every third hour, and an airport's own."""

from pathlib import Path

import numpy as np

from windvane.domain.errors import WindvaneError
from windvane.domain.records import concatenate_records
from windvane.domain.times import from_epoch_h
from windvane.inference.bundle import Bundle
from windvane.inference.stft import INPUTS, OUTPUTS
from windvane_training.datasets import stft_cases
from windvane_training.datasets.era5 import Era5Winds
from windvane_training.datasets.site import Site, list_era5_days, split_holdout
from windvane_training.datasets.stft_cases import augment_cases, build_continuous_cases, read_sea
from windvane_training.evaluation.scoring import score_interpolation
from windvane_training.export.bundle import export_bundle, update_card
from windvane_training.models.fitting import SEED
from windvane_training.models.stft import fit_generic_network, fit_site_network

SEAS = {"North Sea": "north-sea", "Arabian Sea": "arabian-sea"}
VALIDATION_HOURS = 365 * 24
DRAWS = 3


def build_stft_bundle(data: Path, directory: Path, max_epochs: int = 36) -> Bundle:
    """Fit and export the shipped STF-T. Each sea's last year is for early stopping; the Aegean is a test."""
    seas = {name: read_sea(data, stem) for name, stem in SEAS.items()}
    training_era5 = {name: era5[:-VALIDATION_HOURS] for name, era5 in seas.items()}
    validation_cases = {name: build_continuous_cases(era5[-VALIDATION_HOURS:]) for name, era5 in seas.items()}
    rng = np.random.default_rng(SEED)
    windows = concatenate_records([build_continuous_cases(era5) for era5 in training_era5.values()])
    training = concatenate_records([augment_cases(windows, rng) for _ in range(DRAWS)])
    validation = augment_cases(concatenate_records(list(validation_cases.values())), rng)

    network = fit_generic_network(training, validation, max_epochs)
    periods = " and ".join(f"the {name} ({_format_period(era5)})" for name, era5 in training_era5.items())
    bundle = export_bundle(
        network,
        directory,
        kind="stft",
        inputs=INPUTS,
        outputs=OUTPUTS,
        samples=validation[:500].inputs,
        trained_on=f"ERA5 10 m wind on {periods}, thinned to 3 h, turned, rescaled and mixed; no GFS",
    )
    aegean = read_sea(data, "aegean")
    scored = {f"{name}, validation year": cases for name, cases in validation_cases.items()}
    scored["Aegean, never trained on"] = stft_cases.build_stft_cases(
        stft_cases.subsample_era5(aegean), aegean
    )
    scores = {f"{name}: speed MAE, m/s": score_interpolation(bundle, cases) for name, cases in scored.items()}
    return update_card(bundle, scores=scores)


def build_site_stft_bundle(site: Site, directory: Path, max_epochs: int = 60) -> Bundle:
    """Fit and export an STF-T from GFS to ERA5, as in the paper. The end of `site` is for early stopping."""
    split = split_holdout(site, list_era5_days(site))
    rng = np.random.default_rng(SEED)
    training, validation = (
        stft_cases.mask_context(stft_cases.build_stft_cases(part.gfs, part.era5), rng)
        for part in (split.training, site.select_period(split.holdout_start, None))
        if part.era5
    )
    if not len(training) or not len(validation):
        raise WindvaneError("STF-T needs GFS steps 3 h apart beside ERA5 for every hour, and found none.")
    network = fit_site_network(training, validation, max_epochs)
    first, last = map(from_epoch_h, (training.valid_epoch_h.min(), training.valid_epoch_h.max()))
    return export_bundle(
        network,
        directory,
        kind="stft",
        inputs=INPUTS,
        outputs=OUTPUTS,
        samples=validation[:500].inputs,
        icao=site.airport.icao,
        gfs_leads=site.gfs_leads,
        trained_on=f"GFS in and ERA5 out, from {first:%Y-%m-%d} to {last:%Y-%m-%d}",
    )


def _format_period(era5: Era5Winds) -> str:
    return f"{from_epoch_h(era5.epoch_h[0]):%Y-%m} to {from_epoch_h(era5.epoch_h[-1]):%Y-%m}"
