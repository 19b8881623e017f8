"""Builds the risk bundle inside a station bundle: the risk model, and the weights of `aviation.windows`."""

import logging
import shutil
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from pathlib import Path

from windvane.compat.risk_v2 import RELEASED_OUTLOOK_WEIGHTS, RELEASED_WINDOW_WEIGHTS
from windvane.domain.records import concatenate_records
from windvane.domain.times import DAY, from_epoch_h
from windvane.inference import risk
from windvane.inference.bundle import Bundle
from windvane.inference.registry import RISK_DIRECTORY, ModelPair
from windvane_training.datasets import risk_cases, window_cases
from windvane_training.datasets.site import Site, Station
from windvane_training.datasets.station_shards import create_process_pool
from windvane_training.datasets.window_cases import Replay
from windvane_training.export.bundle import export_bundle, update_card
from windvane_training.models import risk_fit
from windvane_training.models.fitting import set_seed
from windvane_training.models.risk_network import RiskNetwork

logger = logging.getLogger(__name__)

# They serve only to fit the few weights of the windows, and each takes a hindcast.
MAX_STATIONS_WITHOUT_TAF = 20
# The precision of each weight's prior, in units of the summed log loss. For a generic bundle it decides only
# the weights on which the cases are silent. One airport has few independent gales, so it moves them little.
GENERIC_PRECISION, SITE_PRECISION = 10, 1000
SITE_SPAN = 365 * DAY


def select_risk_stations(stations: Sequence[Station]) -> list[Station]:
    """Return the stations with TAFs, and an even sample of the others in their lists or else in any list."""
    with_taf = [station for station in stations if station.has_file("taf")]
    lists = {station.directory.parent for station in with_taf or stations}
    without_taf = [
        station for station in stations if station.directory.parent in lists and station not in with_taf
    ]
    return with_taf + without_taf[:: -(-len(without_taf) // MAX_STATIONS_WITHOUT_TAF) or 1]


def build_risk_bundle(stft: Bundle, station: Bundle, stations: Sequence[Station]) -> Bundle:
    """Fit the risk bundle to hindcasts of `stations`, and write it into the directory of `station`."""
    stations, directory = select_risk_stations(stations), station.directory / RISK_DIRECTORY
    shutil.rmtree(directory, ignore_errors=True)
    paths = stft.directory, station.directory
    with create_process_pool() as pool:
        if with_taf := [item for item in stations if item.has_file("taf")]:
            bundle = _build_risk_model(pool, paths, with_taf, directory)
        else:
            logger.info("No station has TAFs: keeping the shipped risk model")
            bundle = _copy_risk_bundle(ModelPair(stft, station), station)
        replays = list(pool.map(partial(window_cases.replay_station, paths), stations))
    return _refit_weights(
        bundle, replays, RELEASED_WINDOW_WEIGHTS, RELEASED_OUTLOOK_WEIGHTS, GENERIC_PRECISION
    )


def tune_risk_bundle(generic: ModelPair, stft: Bundle, station: Bundle, site: Site) -> Bundle:
    """Give the tuned `station` the risk model of `generic`, with weights refitted to the site's last year."""
    bundle = _copy_risk_bundle(generic, station)
    start = from_epoch_h(site.gfs.valid_epoch_h.max()) - SITE_SPAN
    replay = window_cases.replay_site(ModelPair(stft, station), site, start)
    return _refit_weights(
        bundle, [replay], bundle.card.window_weights, bundle.card.outlook_weights, SITE_PRECISION
    )


def _build_risk_model(
    pool: Executor, paths: tuple[Path, Path], stations: Sequence[Station], directory: Path
) -> Bundle:
    """Fit the risk network to hindcasts of `stations`, and export it to `directory`."""
    logger.info("Risk model: replaying %d stations", len(stations))
    cases = risk_cases.concatenate_cases(pool.map(partial(risk_cases.draw_station_cases, paths), stations))
    set_seed()
    network = RiskNetwork()
    risk_fit.fit_risk_network(network, cases)
    return export_bundle(
        network,
        directory,
        kind="risk",
        inputs=risk.INPUTS,
        outputs=risk.OUTPUTS,
        samples={name: values[:200] for name, values in cases.items()},
        window_weights=RELEASED_WINDOW_WEIGHTS,
        outlook_weights=RELEASED_OUTLOOK_WEIGHTS,
        trained_on=f"Hindcasts beside the reports and the TAFs of {len(stations)} stations",
    )


def _copy_risk_bundle(source: ModelPair, station: Bundle) -> Bundle:
    """Copy the risk bundle of `source` into the directory of `station`, and return the copy."""
    bundle = source.get_risk()
    return replace(bundle, directory=shutil.copytree(bundle.directory, station.directory / RISK_DIRECTORY))


def _refit_weights(
    bundle: Bundle,
    replays: Sequence[Replay],
    window_prior: Sequence[float],
    outlook_prior: Sequence[float],
    precision: float,
) -> Bundle:
    """Fit the window and outlook weights to `replays`, and write them to the card of `bundle`."""
    windows = [
        window_cases.draw_window_cases(replays, length_h) for length_h in window_cases.WINDOW_LENGTHS_H
    ]
    outlooks = concatenate_records(
        [cases for replay in replays for cases in window_cases.iter_outlook_cases(replay)]
    )
    return update_card(
        bundle,
        window_weights=risk_fit.fit_window_weights(windows, window_prior, precision),
        outlook_weights=risk_fit.fit_outlook_weights(outlooks, outlook_prior, precision),
    )
