"""The issue job on a real database, which the tests fill with simulated weather."""

from datetime import UTC, datetime

import numpy as np
import pytest
from sqlalchemy import delete, select

from tests.forecast.factories import LPMA, START
from tests.storage.template import open_test_database
from windvane.domain.airport_directory import find_airport
from windvane.domain.records import P10, P90, Report
from windvane.domain.times import HOUR, from_epoch_h
from windvane.domain.weather_models import find_cell
from windvane.inference.registry import ModelRegistry
from windvane.jobs.issue import IssueJob
from windvane.settings.schema import Settings
from windvane.storage import tables
from windvane.storage.airports import register_airports
from windvane.storage.cycles import save_cycle
from windvane.storage.daily_sums import read_sums
from windvane.storage.observations import save_reports
from windvane.storage.serialization import unpack_forecast
from windvane.storage.transactions import Transactions

AIRPORTS = {airport.icao: airport for airport in (LPMA, find_airport("LPPS"))}
CELLS = {icao: find_cell(airport.latitude, airport.longitude) for icao, airport in AIRPORTS.items()}


class IssueHarness:
    """Runs the issue job for two airports that have the same weather."""

    def __init__(self, directory, steps, series):
        self._steps, self._series = steps, series
        self.store = Transactions(open_test_database(Settings(data_dir=directory)))
        self.directory, self.now, self.is_confirmed = directory, START, False
        with self.store.begin_write() as connection:
            register_airports(connection, CELLS)
        self.restart()

    def restart(self, further_models=None):
        self.job = IssueJob(
            ModelRegistry(self.directory),
            self.store,
            AIRPORTS,
            lambda: self.now,
            lambda: self.is_confirmed,
            [*self._steps][1:] if further_models is None else further_models,
        )

    def clear_input_cache(self):
        with self.store.begin_write() as connection:
            connection.execute(delete(tables.prepared))

    def run(self, hours_later=0):
        """Advance the clock, save the cycles and reports that arrived meanwhile, and run the job."""
        previous, self.now = self.now, self.now + hours_later * HOUR
        for model, steps in self._steps.items():
            for cycle_h in np.unique(steps.cycle_epoch_h):
                if previous < model.get_arrival_time(from_epoch_h(cycle_h)) <= self.now:
                    self.save_cycle(model, steps[steps.cycle_epoch_h == cycle_h])
        series = self._series
        self.save_reports(
            series[(series.epoch_s > previous.timestamp()) & (series.epoch_s <= self.now.timestamp())]
        )
        return self.job.run()

    def save_cycle(self, model, steps):
        with self.store.begin_write() as connection:
            save_cycle(connection, dict.fromkeys(AIRPORTS, steps), CELLS, "", model)

    def save_reports(self, series):
        winds = np.transpose([series.speed_ms, series.direction_deg_true, series.gust_ms]).tolist()
        with self.store.begin_write() as connection:
            save_reports(
                connection,
                [
                    Report(
                        icao,
                        datetime.fromtimestamp(time, UTC),
                        *(None if np.isnan(value) else value for value in wind),
                    )
                    for time, wind in zip(series.epoch_s, winds, strict=True)
                    for icao in AIRPORTS
                ],
            )

    def read_forecast_rows(self, icao="LPMA"):
        query = select(tables.forecasts).filter_by(icao=icao).order_by("issued_at")
        with self.store.begin_read() as connection:
            return connection.execute(query).mappings().all()

    def read_newest_forecast(self, icao="LPMA"):
        return unpack_forecast(self.read_forecast_rows(icao)[-1])

    def read_sums(self, icao="LPMA"):
        with self.store.begin_read() as connection:
            return read_sums(connection, [icao], START.date())[icao]

    def count_cases(self):
        return {day: sums["cases"].sum() for day, sums in self.read_sums().items()}


def assert_forecasts_close(actual, expected):
    actual_cycles, expected_cycles = (
        {name: model.cycle for name, model in item.weather_models.items()} for item in (actual, expected)
    )
    assert (actual_cycles, actual.last_report_at) == (expected_cycles, expected.last_report_at)
    assert actual.gfs_uv_ms == pytest.approx(expected.gfs_uv_ms, abs=1e-4)
    band = np.s_[:, [P10, P90]]
    assert actual.distribution.speed_ms[band] == pytest.approx(expected.distribution.speed_ms[band], abs=1e-3)
    assert actual.distribution.p_direction_within_20deg == pytest.approx(
        expected.distribution.p_direction_within_20deg, abs=1e-3
    )
