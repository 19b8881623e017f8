"""Reads the inputs of forecasts: the history from the input cache, extended by whatever is newer."""

from collections.abc import Sequence
from datetime import datetime
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from windvane.domain.airports import Airport
from windvane.domain.records import (
    ArrayRecord,
    Climatology,
    GridWinds,
    ReportSeries,
    concatenate_records,
)
from windvane.domain.times import DAY, EPOCH, SECOND, floor_time, from_epoch_h, to_epoch_h
from windvane.domain.weather_models import GFS, WeatherModel, find_cell
from windvane.features.bulletins import Bulletins, TafTable
from windvane.features.timeline import HISTORY_DAYS
from windvane.forecast.calibration import CALIBRATION_DAYS, Correction, fit_bundle_correction
from windvane.forecast.hourly_series import HourlySeries, build_hourly_series, get_current_cycle
from windvane.forecast.pipeline import HISTORY_SPAN, InputBatch
from windvane.inference.registry import ModelPair
from windvane.storage.cycles import find_newest_cycles, read_steps
from windvane.storage.daily_sums import read_sums
from windvane.storage.input_cache import (
    CLIMATOLOGY_PART,
    PAST_DAYS_PART,
    TAF_PART,
    CacheEntries,
    CacheEntry,
    build_cache_key,
    read_input_cache,
)
from windvane.storage.observations import read_report_series
from windvane.storage.states import decode_taf, read_latest_reports, read_packed_tafs

_Content = GridWinds | ReportSeries | Climatology | TafTable | NDArray[Any]
# From each record's fields to their keys in a cache entry.
_STORED_KEYS: dict[type, dict[str, str]] = {
    GridWinds: {name: name for name in ("cycle_epoch_h", "valid_epoch_h", "uv_ms")},
    ReportSeries: {name: name for name in ("epoch_s", "speed_ms", "direction_deg_true", "gust_ms")},
    TafTable: {name: name for name in ("issued_epoch_s", "values")},
    Climatology: {name: name for name in ("until_epoch_h", "by_grid_wind", "by_direction", "by_speed")}
    | {"normal_equations": "regression"},
}


def _load_record(entry: CacheEntry, name: str, record_type: type[ArrayRecord]) -> ArrayRecord:
    """Rebuild the record that `InputReader.put_entry` stored under `name`."""
    arrays = {field: entry.arrays[f"{name}.{key}"] for field, key in _STORED_KEYS[record_type].items()}
    return record_type(**{field: array if array.ndim else array.item() for field, array in arrays.items()})


class Cycles(NamedTuple):
    """One airport's cycles of one weather model."""

    stft: GridWinds
    linear: GridWinds
    steps_in_force: GridWinds
    hours_in_force: GridWinds

    @property
    def series(self) -> HourlySeries:
        return HourlySeries(self.stft, self.linear)

    def trim_to_day(self, day_epoch_h: int) -> "Cycles":
        series = self.series.trim_to_day(day_epoch_h)
        return self._replace(stft=series.stft, linear=series.linear)


class InputReader:
    """Reads the inputs of a batch of airports at one time. The caller saves `cache_updates`."""

    def __init__(
        self, connection: Connection, models: ModelPair, airports: Sequence[Airport], now: datetime
    ) -> None:
        self.cache_updates: CacheEntries = {}
        self._cache = read_input_cache(connection, [airport.icao for airport in airports])
        self._connection, self._models, self._airports = connection, models, airports
        self._now, self._day = now, floor_time(now, DAY)

    def put_entry(self, airport: Airport, part: str, until: datetime, **contents: _Content) -> None:
        """Add an entry to `cache_updates` that holds `contents`, computed from the history up to `until`."""
        arrays = {}
        for name, content in contents.items():
            if isinstance(content, np.ndarray):
                arrays[name] = content
            else:
                for field, stored_key in _STORED_KEYS[type(content)].items():
                    arrays[f"{name}.{stored_key}"] = np.asarray(getattr(content, field))
        key = build_cache_key(airport, self._models, part)
        self.cache_updates[airport.icao, part] = CacheEntry(key, self._day, until, arrays)

    def get_climatology(self, airport: Airport) -> Climatology | None:
        entry = self._get_entry(airport, CLIMATOLOGY_PART, EPOCH)
        return _load_record(entry, "record", Climatology) if entry and entry.arrays else None

    def read(self, further_models: Sequence[WeatherModel]) -> list[tuple[InputBatch, Cycles]]:
        """Return each airport's input batch with its GFS cycles."""
        gfs, further = self._read_cycles(GFS), {model: self._read_cycles(model) for model in further_models}
        issued_s = np.array([self._now.timestamp()], np.int64)
        icaos, inputs = [airport.icao for airport in self._airports], []
        tafs = read_packed_tafs(self._connection, icaos, self._now)
        latest_reports = read_latest_reports(self._connection, icaos, self._now)
        for airport in self._airports:
            past, correction = self._read_past_days(airport)
            today = read_report_series(self._connection, airport.icao, self._day, self._now)
            taf_table = self._get_taf_table(airport, tafs[airport.icao])
            batch = InputBatch(
                airport,
                gfs[airport.icao].series,
                {model: cycles[airport.icao].series for model, cycles in further.items()},
                concatenate_records([past, today]),
                correction,
                issued_s,
                self.get_climatology(airport),
                Bulletins(airport.icao, taf_table, filter(None, [latest_reports.get(airport.icao)])),
            )
            inputs.append((batch, gfs[airport.icao]))
        return inputs

    def _get_taf_table(self, airport: Airport, rows: Sequence[tuple[datetime, bytes]]) -> TafTable:
        """Return the table of the newest of the packed TAFs `rows`, from the cache if they are the same."""
        content = b"".join(b"%d %d %s" % (time.timestamp(), len(packed), packed) for time, packed in rows)
        digest = np.frombuffer(sha256(content).digest(), np.uint8)
        entry = self._get_entry(airport, TAF_PART, EPOCH)
        if entry and np.array_equal(entry.arrays["digest"], digest):
            return _load_record(entry, "table", TafTable)
        tafs = [decode_taf(airport.icao, *row) for row in rows]
        table = TafTable.from_tafs(tafs).select_newest()
        if tafs:
            self.put_entry(airport, TAF_PART, tafs[-1].issued_at, table=table, digest=digest)
        return table

    def _read_past_days(self, airport: Airport) -> tuple[ReportSeries, Correction]:
        """Return the reports from before today, and the calibration fitted to the days before today."""
        icao, day = airport.icao, self._day
        entry = self._get_entry(airport, PAST_DAYS_PART, day - HISTORY_SPAN)
        start, until = day - HISTORY_DAYS * DAY, day - SECOND
        if entry and entry.until == until:
            return _load_record(entry, "reports", ReportSeries), entry.arrays["correction"]
        reports = read_report_series(self._connection, icao, entry.until + SECOND if entry else start, until)
        if entry:
            cached = _load_record(entry, "reports", ReportSeries)
            reports = concatenate_records([cached[cached.epoch_s <= entry.until.timestamp()], reports])
            reports = reports[reports.epoch_s >= start.timestamp()]
        first_day, bundle_name = (day - CALIBRATION_DAYS * DAY).date(), self._models.station.card.name
        sums = read_sums(self._connection, [icao], first_day, prefix=bundle_name)[icao]
        correction = fit_bundle_correction(bundle_name, sums, day.date())
        self.put_entry(airport, PAST_DAYS_PART, until, reports=reports, correction=correction)
        return reports, correction

    def _read_cycles(self, model: WeatherModel) -> dict[str, Cycles]:
        """Return each airport's cycles of `model` for today, running STF-T only on those not cached."""
        result, new_steps, day_h = {}, {}, to_epoch_h(self._day)
        newest = find_newest_cycles(self._connection, [airport.icao for airport in self._airports], model)
        for airport in self._airports:
            icao, start = airport.icao, self._day - HISTORY_SPAN
            if entry := self._get_entry(airport, model.name, start):
                cycles = Cycles(*(_load_record(entry, name, GridWinds) for name in Cycles._fields))
                result[icao] = cycles if entry.day == self._day else cycles.trim_to_day(day_h)
                if newest[icao] == entry.until:
                    continue
                start = entry.until + SECOND
            cell = find_cell(airport.latitude, airport.longitude)
            steps = read_steps(self._connection, icao, cell, start, self._now, model)
            if len(steps) or not entry:
                new_steps[airport] = steps
        new_series = build_hourly_series(self._models.get_stft(model), list(new_steps.values()), model)
        for (airport, steps), (series, hours) in zip(new_steps.items(), new_series, strict=True):
            in_force = steps[np.isin(steps.cycle_epoch_h, hours.cycle_epoch_h[:1])], hours
            if (cached := result.get(airport.icao)) and len(cached.stft):
                series = cached.series.merge(series, model)
                if get_current_cycle(series.stft) not in hours.cycle_epoch_h[:1]:
                    in_force = cached.steps_in_force, cached.hours_in_force
            result[airport.icao] = cycles = Cycles(series.stft, series.linear, *in_force).trim_to_day(day_h)
            if len(steps):
                self.put_entry(airport, model.name, from_epoch_h(steps.cycle_epoch_h[-1]), **cycles._asdict())
        return result

    def _get_entry(self, airport: Airport, part: str, oldest: datetime) -> CacheEntry | None:
        """Return the cache entry, unless it has another key, ends before `oldest` or is future-dated."""
        entry = self._cache.get((airport.icao, part))
        if not entry or entry.until < oldest or max(entry.day, entry.until) > self._now:
            return None
        return entry if entry.key == build_cache_key(airport, self._models, part) else None
