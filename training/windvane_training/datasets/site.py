"""An airport's history: loaded from users' files, the collection or a station list, and split by time."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sqlalchemy import Engine

from windvane.domain.airports import Airport
from windvane.domain.errors import WindvaneError
from windvane.domain.records import GridWinds, Integers, Report, ReportSeries, Taf, concatenate_records
from windvane.domain.times import DAY, EPOCH, from_epoch_h, parse_time
from windvane.domain.weather_models import find_cell
from windvane.readers.model_table import read_model_table
from windvane.readers.reports import read_reports
from windvane.readers.tafs import read_tafs
from windvane.settings.schema import Settings
from windvane.storage.cycles import read_steps
from windvane.storage.observations import read_report_series
from windvane.storage.serialization import unpack_grid
from windvane_training.datasets.collect import holdings
from windvane_training.datasets.era5 import Era5Winds, read_era5_winds

ALL_TIME = EPOCH, datetime(2100, 1, 1, tzinfo=UTC)
MIN_TRAINING_DAYS = 90
HOLDOUT_FRACTION = 1 / 6
MIN_HOLDOUT_DAYS, MAX_HOLDOUT_DAYS = 28, 180
# Longer than a forecast, so that no weather event leaks from training into the holdout.
HOLDOUT_GAP = 2 * DAY
STATION_LIST_COLUMNS = ("group", "icao", "role", "latitude", "longitude")
DEFAULT_HEADING_DEG = 90  # of the runway for crosswind limits, where none is known
# The benchmarks' lists do not include these stations.
AIRPORTS_2013 = Path(__file__).with_name("airports-2013.csv")


def is_in_period(epoch_s: np.ndarray, start: datetime | None, end: datetime | None) -> NDArray[np.bool_]:
    """Return whether `start <= epoch_s < end` for each time. None leaves that side open."""
    first, last = start.timestamp() if start else -np.inf, end.timestamp() if end else np.inf
    return (first <= epoch_s) & (epoch_s < last)


def find_rows_in_period(epoch_h: np.ndarray, start: datetime | None, end: datetime | None) -> Integers:
    """Return the indices of the rows of `epoch_h` whose hours are all in the period."""
    return np.flatnonzero(is_in_period(3600 * epoch_h, start, end).all(axis=1))


@dataclass(frozen=True, slots=True)
class Site:
    airport: Airport
    gfs: GridWinds
    """3-hourly steps."""
    era5: Era5Winds | None
    reports: ReportSeries

    @property
    def gfs_leads(self) -> tuple[int, ...]:
        """The leads in the GFS series, in hours. Empty if it names no cycles."""
        leads = np.unique(self.gfs.valid_epoch_h - self.gfs.cycle_epoch_h)
        return tuple(leads.tolist()) if len(np.unique(self.gfs.cycle_epoch_h)) > 1 else ()

    def select_period(self, start: datetime | None, end: datetime | None) -> "Site":
        """Return the data valid from `start` up to but not including `end`."""
        era5 = self.era5 and self.era5[is_in_period(self.era5.epoch_h * 3600, start, end)]
        gfs = self.gfs[is_in_period(self.gfs.valid_epoch_h * 3600, start, end)]
        reports = self.reports[is_in_period(self.reports.epoch_s, start, end)]
        return Site(self.airport, gfs, era5 or None, reports)


def load_site(
    settings: Settings,
    airport: Airport,
    *,
    gfs: Path | None = None,
    observations: Path | None = None,
    era5: Sequence[Path] = (),
) -> Site:
    """Read the given files, and the rest from the collection and the service's database. No download."""
    box = holdings.Box.from_cell(find_cell(airport.latitude, airport.longitude))
    era5 = era5 or list(holdings.list_era5_files(settings, holdings.SURFACE_DIRECTORY, box))
    era5_winds = read_era5_winds(era5, airport) if era5 else None
    with ExitStack() as stack:
        has_files = gfs and observations
        engines = [] if has_files else stack.enter_context(holdings.open_existing_databases(settings))
        steps = read_model_table(gfs, airport) if gfs else read_stored_steps(engines, airport)
        if observations:
            reports = _read_report_file(observations, airport)
        else:
            reports = _read_stored_reports(engines, airport)
    return Site(airport, steps, era5_winds, reports)


def read_stored_steps(engines: Sequence[Engine], airport: Airport) -> GridWinds:
    """Return all of the airport's GFS steps from the databases `engines`, merged."""
    cell, parts = find_cell(airport.latitude, airport.longitude), [unpack_grid([])]
    for engine in engines:
        with engine.connect() as connection:
            parts.append(read_steps(connection, airport.icao, cell, *ALL_TIME))
    return merge_steps(parts)


def merge_steps(parts: Sequence[GridWinds]) -> GridWinds:
    """Concatenate `parts`, sorted by cycle and valid time, without duplicates."""
    steps = concatenate_records(parts)
    keys = np.stack([steps.cycle_epoch_h, steps.valid_epoch_h], axis=-1)
    return steps[np.unique(keys, axis=0, return_index=True)[1]]


def _read_report_file(path: Path, airport: Airport) -> ReportSeries:
    return ReportSeries.from_reports(read_reports(path, [airport.icao])[airport.icao])


def _read_stored_reports(engines: Sequence[Engine], airport: Airport) -> ReportSeries:
    """Return all of the airport's reports from the databases `engines`, one for each time."""
    parts = [ReportSeries.from_rows([])]
    for engine in engines:
        with engine.connect() as connection:
            parts.append(read_report_series(connection, airport.icao, *ALL_TIME))
    series = concatenate_records(parts)
    return series[np.unique(series.epoch_s, return_index=True)[1]]


@dataclass(frozen=True, slots=True)
class Split:
    training: Site
    holdout_start: datetime


def _list_days_with_gfs(site: Site, epoch_h: Integers) -> Integers:
    """Return the days since 1970 that have both a GFS step and one of `epoch_h`."""
    return np.intersect1d(site.gfs.valid_epoch_h // 24, epoch_h // 24)


def list_report_days(site: Site) -> Integers:
    """Return the days since 1970 that have both a GFS step and a report."""
    return _list_days_with_gfs(site, site.reports.epoch_s // 3600)


def list_era5_days(site: Site) -> Integers:
    """Return the days since 1970 that have both a GFS step and ERA5."""
    return _list_days_with_gfs(site, site.era5.epoch_h if site.era5 else np.array([], np.int64))


def split_holdout(site: Site, days: Integers) -> Split:
    """Hold out the last of `days`. Only days with data are counted, so that a gap cannot empty a part."""
    count = int(np.clip(HOLDOUT_FRACTION * len(days), MIN_HOLDOUT_DAYS, MAX_HOLDOUT_DAYS))
    start = from_epoch_h(24 * days[-min(count, len(days) // 3)])
    return Split(site.select_period(None, start - HOLDOUT_GAP), start)


@dataclass(frozen=True)
class Station:
    airport: Airport
    directory: Path
    until: datetime | None = None
    """Data from this time on is excluded from training."""
    runway_heading_deg_true: float = DEFAULT_HEADING_DEG

    def has_file(self, kind: str) -> bool:
        return any(self.directory.glob(f"{self.airport.icao}.{kind}.csv*"))

    def find_file(self, kind: str) -> Path:
        """Return the station's `ICAO.kind.csv`, gzipped or not, or raise `WindvaneError`."""
        if not (paths := sorted(self.directory.glob(f"{self.airport.icao}.{kind}.csv*"))):
            raise WindvaneError(f"{self.directory} has no {self.airport.icao}.{kind}.csv or .csv.gz.")
        return paths[0]

    def read_site(self) -> Site:
        """Read the station's GFS steps and reports from its files."""
        gfs = read_model_table(self.find_file("gfs"), self.airport)
        return Site(self.airport, gfs, None, _read_report_file(self.find_file("metar"), self.airport))

    def read_with_bulletins(self) -> tuple[Site, list[Taf], list[Report]]:
        """Return the site before `until`, with its TAFs and its reports as they were written."""
        icao, gfs = self.airport.icao, read_model_table(self.find_file("gfs"), self.airport)
        start = from_epoch_h(gfs.valid_epoch_h.min())
        tafs = read_tafs(self.find_file("taf"), [icao], start)[icao] if self.has_file("taf") else []
        reports = read_reports(self.find_file("metar"), [icao])[icao]
        site = Site(self.airport, gfs, None, ReportSeries.from_reports(reports))
        return site.select_period(None, self.until), tafs, [item for item in reports if item.time >= start]


def read_station_list(path: Path, directory: Path, role: str = "train") -> list[Station]:
    """Read the stations with `role`, whose files are in `directory`/group. Other columns are optional."""
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    if missing := [name for name in STATION_LIST_COLUMNS if name not in table]:
        raise WindvaneError(f"{path} has no column {', '.join(missing)}.")
    return [
        Station(
            Airport(row["icao"], row["icao"], float(row["latitude"]), float(row["longitude"])),
            directory / row["group"],
            parse_time(row["until"]) if row.get("until") else None,
            float(row.get("heading_deg_true") or DEFAULT_HEADING_DEG),
        )
        for row in table[table.role == role].to_dict("records")
    ]
