"""Builds the generic station bundle, and tunes it for one airport."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from windvane.domain.times import DAY, from_epoch_h
from windvane.inference.bundle import Bundle, CardScores, Tensor
from windvane.inference.registry import ModelPair, load_shipped_models
from windvane.inference.station import OUTPUTS
from windvane_training.datasets.site import Site, Station
from windvane_training.datasets.station_cases import INPUTS, unpack_rows
from windvane_training.datasets.station_shards import write_all_shards, write_site_shards
from windvane_training.evaluation import scoring
from windvane_training.export.bundle import export_bundle, update_card
from windvane_training.models.fitting import set_seed
from windvane_training.models.station_fit import fit_station_network
from windvane_training.models.station_network import StationNetwork

logger = logging.getLogger(__name__)

WEIGHTS_FILE = "weights.npz"
"""The initial weights for tuning, in the order of `get_weights`. The service does not read them."""
EPOCHS = 4
SITE_YEARS = 3
# Tuning on a few years overfits: on held-out months, half of the weight update scores better than all of it.
TUNING_FRACTION = 0.5
SCORED_DAYS = 31


def build_station_bundle(stations: Sequence[Station], stft: Bundle, directory: Path) -> Bundle:
    """Fit a generic station model on every current feature, and export it with its weights and scores."""
    groups = Counter(station.directory.name for station in stations)
    counts = ", ".join(f"{count} in {group}" for group, count in groups.items())
    trained_on = f"Reports and model wind at one point at {len(stations)} stations ({counts}), and variations"
    with TemporaryDirectory() as scratch:
        logger.info("Station model: drawing cases at %d stations", len(stations))
        shards, strongest_ms = write_all_shards(stations, stft, INPUTS, Path(scratch))
        set_seed()
        network = StationNetwork(INPUTS)
        fit_station_network(network, INPUTS, shards, epochs=EPOCHS, learning_rate=4e-3)
        card_fields = {"strongest_ms": strongest_ms, "trained_on": trained_on}
        bundle = _export_network(network, INPUTS, directory, shards[0], **card_fields)
    np.savez(directory / WEIGHTS_FILE, *network.get_weights())
    return update_card(bundle, scores=_score_after_training(ModelPair(stft, bundle), stations))


def load_station_network(bundle: Bundle) -> StationNetwork:
    """Restore a generic bundle's network, with the inputs on its card, even if features were added since."""
    network = StationNetwork(bundle.card.inputs)
    with np.load(bundle.directory / WEIGHTS_FILE) as weights:
        network.set_weights(list(weights.values()))
    return network


def tune_station_bundle(generic: Bundle, stft: Bundle, site: Site, directory: Path) -> Bundle:
    """Tune `generic` on the last `SITE_YEARS` of `site`, which must not include the holdout."""
    if generic.card.outputs != OUTPUTS:
        logger.info("%s has an older architecture: tuning starts from the shipped model", generic.card.name)
        generic = load_shipped_models().station
    end = from_epoch_h(site.gfs.valid_epoch_h.max())
    site = site.select_period(end - SITE_YEARS * 365 * DAY, None)
    first = from_epoch_h(site.gfs.valid_epoch_h.min())

    set_seed()
    inputs = generic.card.inputs
    initial, network = load_station_network(generic), StationNetwork(inputs, has_site_layers=True)
    network.core.set_weights(initial.core.get_weights())
    with TemporaryDirectory() as scratch:
        shards = write_site_shards(site, stft, inputs, Path(scratch))
        fit_station_network(network, inputs, shards, epochs=1.4, learning_rate=1.5e-3)
        network.interpolate_weights(initial, TUNING_FRACTION)
        return _export_network(
            network,
            inputs,
            directory,
            shards[0],
            icao=site.airport.icao,
            pairs_with=stft.card.name,
            gfs_leads=site.gfs_leads,
            strongest_ms=generic.card.strongest_ms,
            trained_on=f"{generic.card.name}, tuned on reports from {first:%Y-%m-%d} to {end:%Y-%m-%d}",
        )


def _score_after_training(pair: ModelPair, stations: Sequence[Station]) -> CardScores:
    """Score `pair` on the month after `until`, at the stations that have one."""
    tables = []
    for station in stations:
        if station.until:
            site = station.read_site().select_period(None, station.until + SCORED_DAYS * DAY)
            tables.append(scoring.verify_hindcast(pair, site, station.until))
    if not tables:
        return {}
    cases = pd.concat(tables)
    period = f"1-24 h ahead at {len(tables)} of the stations, in the month after their training ends"
    return scoring.compute_card_scores({scoring.WINDVANE: cases, **scoring.build_baselines(cases)}, period)


def _export_network(
    network: StationNetwork, inputs: Sequence[Tensor], directory: Path, shard: Path, **card_fields: Any
) -> Bundle:
    """Export `network` as a station bundle, with sample inputs from `shard`."""
    samples = unpack_rows(np.load(shard, mmap_mode="r")[:200], inputs)
    return export_bundle(
        network, directory, kind="station", inputs=inputs, outputs=OUTPUTS, samples=samples, **card_fields
    )
