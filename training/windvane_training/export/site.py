"""Trains one airport's own pair of bundles, and compares it with the pair in use."""

import logging
from pathlib import Path

from windvane.domain.errors import WindvaneError
from windvane.inference.registry import ModelPair
from windvane_training.datasets import site as sites
from windvane_training.datasets.site import MIN_TRAINING_DAYS, Site, list_era5_days, list_report_days
from windvane_training.evaluation.comparison import ModelComparison, compare_on_era5, compare_on_reports
from windvane_training.evaluation.scoring import compute_card_scores
from windvane_training.export.bundle import update_card
from windvane_training.export.risk import tune_risk_bundle
from windvane_training.export.station import tune_station_bundle
from windvane_training.export.stft import build_site_stft_bundle

logger = logging.getLogger(__name__)


def train_candidate(
    site: Site, in_use: ModelPair, generic: ModelPair, directory: Path
) -> tuple[ModelPair, ModelComparison]:
    """Fit STF-T to ERA5 and the station model to the reports, and compare the pair with `in_use`."""
    report_days, era5_days = list_report_days(site), list_era5_days(site)
    has_reports = len(report_days) >= MIN_TRAINING_DAYS
    if not has_reports and len(era5_days) < MIN_TRAINING_DAYS:
        raise WindvaneError(
            f"{site.airport.icao} has GFS beside reports on {len(report_days)} days and beside ERA5 on "
            f"{len(era5_days)}, and training needs {MIN_TRAINING_DAYS} of one or the other."
        )
    split = sites.split_holdout(site, report_days if has_reports else era5_days)
    logger.info("%s: holding out all from %s", site.airport.icao, f"{split.holdout_start:%Y-%m-%d}")

    stft, station = in_use.stft, in_use.station
    if not has_reports and station.card.pairs_with:
        raise WindvaneError(
            f"{site.airport.icao}'s station model was tuned together with the STF-T in use, so a new STF-T "
            f"needs it tuned again. That takes {MIN_TRAINING_DAYS} days of GFS beside reports, and there are "
            f"{len(report_days)}. Nothing was installed: give the reports too."
        )
    if not has_reports or len(list_era5_days(split.training)) >= MIN_TRAINING_DAYS:
        stft = build_site_stft_bundle(split.training, directory / "stft")
    else:
        logger.info("Too little ERA5 to train STF-T on: keeping %s", stft.card.name)
    if has_reports:
        station = tune_station_bundle(generic.station, stft, split.training, directory / "station")
        tune_risk_bundle(generic, stft, station, split.training)
    else:
        logger.info("Too few reports to tune the station model on: keeping %s", station.card.name)

    compare = compare_on_reports if has_reports else compare_on_era5
    comparison = compare(ModelPair(stft, station), in_use, site, split.holdout_start)
    period = f"against {comparison.truth} from {comparison.start:%Y-%m-%d}"
    scores = compute_card_scores(comparison.forecasters, period)
    scored = (
        update_card(bundle, scores=scores) if bundle.directory.is_relative_to(directory) else bundle
        for bundle in (stft, station)
    )
    return ModelPair(*scored), comparison
