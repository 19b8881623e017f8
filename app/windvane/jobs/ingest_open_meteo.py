"""Stores what Open-Meteo forecasts every three hours as a cycle, and fills the past from the same response.

Open-Meteo stitches its past hours from the first hours of each run, so they are better than any forecast was.
They are therefore stored only for hours that no stored cycle covers.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import numpy as np

from windvane.domain.airports import Airport
from windvane.domain.records import GridWinds
from windvane.domain.times import DAY, HOUR, Clock, floor_time, to_epoch_h
from windvane.domain.weather_models import WeatherModel, find_cell
from windvane.features.timeline import HISTORY_DAYS
from windvane.sources.http import BadResponseError, FailureKind, SourceError
from windvane.sources.open_meteo import MAX_AIRPORTS_PER_REQUEST, OpenMeteoClient, PointWinds
from windvane.storage.cycles import read_cycle_spans, save_cycles
from windvane.storage.transactions import Transactions

logger = logging.getLogger(__name__)

MAX_RETRY_DELAY = HOUR
Spans = Sequence[tuple[int, int]]
"""The epoch hour and the last lead of each stored cycle."""


class _Failure(NamedTuple):
    """Consecutive failures. Each attempt costs calls, so the delay is as long as they have lasted."""

    first_at: datetime
    last_at: datetime
    error: SourceError

    def is_waiting(self, now: datetime) -> bool:
        """Return whether the retry delay, which grows with the duration of the failure, is still running."""
        return self.last_at <= now < self.last_at + min(self.last_at - self.first_at, MAX_RETRY_DELAY)


@dataclass
class OpenMeteoIngester:
    client: OpenMeteoClient
    store: Transactions
    models: Sequence[WeatherModel]
    airports: Mapping[str, Airport]
    history_days: int
    clock: Clock

    def __post_init__(self) -> None:
        self._cells = {icao: find_cell(item.latitude, item.longitude) for icao, item in self.airports.items()}
        # Both are by model name and ICAO code.
        self._finished_cycles: dict[tuple[str, str], datetime] = {}
        self._failures: dict[tuple[str, str], _Failure] = {}
        # In this run. They are not requested again, since each batch would wait for its own timeout.
        self._unreachable_models: set[WeatherModel] = set()

    def run(self) -> bool:
        """Ingest the current cycle wherever it is missing, and return whether anything was stored."""
        icaos, stored_count = list(self.airports), 0
        self._unreachable_models.clear()
        for start in range(0, len(icaos), MAX_AIRPORTS_PER_REQUEST):
            batch = icaos[start : start + MAX_AIRPORTS_PER_REQUEST]
            stored_count += self._ingest_batch(batch, self.clock())
        if stored_count:
            logger.info("Open-Meteo: stored %d forecasts", stored_count)
        if errors := {str(failure.error): failure.error for failure in self._failures.values()}:
            raise SourceError(next(iter(errors.values())).kind, " ".join(list(errors)[:3]))
        return bool(stored_count)

    def _ingest_batch(self, icaos: Sequence[str], now: datetime) -> int:
        """Fetch each model, and save them in one transaction so that a forecast is reissued only once."""
        models = [model for model in self.models if model not in self._unreachable_models]
        fetched = {model: steps for model in models if (steps := self._fetch_model(model, icaos, now))}
        if fetched:
            with self.store.begin_write() as connection:
                for model, steps in fetched.items():
                    save_cycles(connection, steps, self._cells, "", model)
        for model, steps in fetched.items():
            cycle = floor_time(now, model.cycle_interval)
            self._finished_cycles |= {(model.name, icao): cycle for icao in steps}
        return sum(map(len, fetched.values()))

    def _fetch_model(
        self, model: WeatherModel, icaos: Sequence[str], now: datetime
    ) -> dict[str, list[GridWinds]]:
        """Return the new cycles of each airport that is due, oldest first, and record the failures."""
        cycle = floor_time(now, model.cycle_interval)
        first, cycle_h = cycle - min(self.history_days, HISTORY_DAYS) * DAY, to_epoch_h(cycle)
        if not (due := [icao for icao in icaos if self._is_due((model.name, icao), cycle, now)]):
            return {}
        with self.store.begin_read() as connection:
            spans = read_cycle_spans(connection, due, model, first - model.leads_h[-1] * HOUR)
        # After a restart, the current cycle may be stored already.
        stored = {icao for icao in due if cycle_h in dict(spans[icao])}
        self._finished_cycles |= {(model.name, icao): cycle for icao in stored}
        gaps = {icao: _find_gaps(model, spans[icao], to_epoch_h(first), cycle_h) for icao in due}
        if not (due := [icao for icao in due if icao not in stored]):
            return {}
        past_days = cycle_h // 24 - min(min(gaps[icao], default=cycle_h) for icao in due) // 24
        try:
            results = self.client.fetch_winds(model.name, [self.airports[icao] for icao in due], past_days)
        except SourceError as error:
            results = [error] * len(due)
            if error.kind is FailureKind.UNREACHABLE:
                self._unreachable_models.add(model)
        steps = {}
        for icao, result in zip(due, results, strict=True):
            key, problem = (model.name, icao), result if isinstance(result, SourceError) else None
            if isinstance(result, PointWinds):
                if (current := _select_cycle(result, cycle_h, model.leads_h[-1])) and len(current) > 1:
                    past = (_select_cycle(result, gap_h, model.history_leads_h[-1]) for gap_h in gaps[icao])
                    steps[icao] = [*filter(len, past), current]
                elif any(start_h + last_lead_h > cycle_h for start_h, last_lead_h in spans[icao]):
                    problem = BadResponseError(f"Open-Meteo no longer has {model.name} at {icao}.")
                else:  # outside the model's region
                    self._finished_cycles[key] = cycle
            previous = self._failures.pop(key, None)
            if problem:
                self._failures[key] = _Failure(previous.first_at if previous else now, now, problem)
        return steps

    def _is_due(self, key: tuple[str, str], cycle: datetime, now: datetime) -> bool:
        """Return whether `cycle` is unfinished for `key`, and no retry delay is running."""
        failure = self._failures.get(key)
        return self._finished_cycles.get(key) != cycle and not (failure and failure.is_waiting(now))


def _find_gaps(model: WeatherModel, spans: Spans, first_h: int, end_h: int) -> list[int]:
    """Return the past cycles from `first_h` on that are not stored, and whose hours no stored one covers."""
    interval_h, last_leads_h, reach_h, gaps_h = model.cycle_interval // HOUR, dict(spans), 0, []
    for cycle_h in range(min([first_h, *last_leads_h]), end_h, interval_h):
        if cycle_h in last_leads_h:
            reach_h = max(reach_h, cycle_h + last_leads_h[cycle_h])
        elif cycle_h >= first_h and cycle_h + interval_h > reach_h:
            gaps_h.append(cycle_h)
    return gaps_h


def _select_cycle(winds: PointWinds, cycle_h: int, last_lead_h: int) -> GridWinds:
    """Return the hours from `cycle_h` to `last_lead_h` later, with one point that stands for all four."""
    rows = slice(*winds.valid_epoch_h.searchsorted([cycle_h, cycle_h + last_lead_h + 1]))
    valid_h = winds.valid_epoch_h[rows]
    return GridWinds(np.full(len(valid_h), cycle_h), valid_h, winds.uv_ms[rows, None])
