"""Data directories of any number of airports, each with the same simulated month, and a flight schedule."""

import os
import random
import shutil
import sqlite3
from contextlib import closing, contextmanager
from functools import cache

import airportsdata

from windvane.demo.server import SimulatedSources
from windvane.domain.airport_directory import find_airport
from windvane.domain.times import DAY, HOUR, floor_time, format_time
from windvane.domain.weather_models import find_cell

INGEST_JOBS = ("gfs", "gfs_history", "ifs", "ifs_history", "reports", "tafs", "report_history")
FLIGHT_COUNT, MAX_FLIGHT_AIRPORTS = 2000, 200
AIRCRAFT_SETTINGS = """
[aircraft.A320]
max_wind_kt = 50
landing.dry = { crosswind_kt = 33, gust_crosswind_kt = 38, tailwind_kt = 10 }
"""


class ClockedSources(SimulatedSources):
    """Simulated sources that publish what is due at `now`, which the caller sets."""

    def __init__(self, airports, now):
        super().__init__(airports, lambda: self.now)
        self.now = now
        self.settings |= self.mirror_settings


@cache
def sample_airports(count):
    """Return LPMA and `count - 1` random airports from all over the world."""
    codes = sorted(code for code, entry in airportsdata.load().items() if entry["iata"] and code.isalpha())
    other_codes = random.Random(0).sample([code for code in codes if code != "LPMA"], count - 1)
    return [find_airport(code) for code in ["LPMA", *other_codes]]


def connect(data_directory):
    path = data_directory / "windvane.sqlite3"
    return closing(sqlite3.connect(path, isolation_level=None, timeout=60, check_same_thread=False))


@cache
def create_template(release, now):
    """Return a data directory in which `release` has fetched a month for LPMA and issued for three days."""
    directory = release.work_directory / "template"
    times = [floor_time(now, HOUR) - hours * HOUR for hours in range(72, 0, -3)]
    with ClockedSources(sample_airports(1), times[0]) as sources:
        settings = sources.settings | {"airports": "LPMA", "data_dir": directory, "aloft": 1}
        with release.open_jobs(settings, times[0]) as run_jobs:
            for sources.now in (*times, now):
                run_jobs(sources.now, *INGEST_JOBS, "issue")
            run_jobs(now, "runways", "aloft")
    with connect(directory) as database:
        # A service that has run for a month has sums for every day of it.
        (sums,) = database.execute("SELECT sums FROM daily_sums ORDER BY day DESC LIMIT 1, 1").fetchone()
        rows = [(f"{now - days * DAY:%Y-%m-%d}", sums) for days in range(2, 31)]
        database.executemany("INSERT OR IGNORE INTO daily_sums (icao, day, sums) VALUES ('LPMA', ?, ?)", rows)
    return directory


@contextmanager
def open_data_directory(version, template, now, airport_count, *, before_cycle=None, omitted_tables=()):
    """Yield the settings of a copy of `template` that `version` has opened, with `airport_count` airports.

    With `before_cycle`, that GFS cycle and later ones are left out. Only LPMA has `omitted_tables`.
    """
    airports, directory = sample_airports(airport_count), version.work_directory / "data"
    shutil.copytree(template, directory)
    try:
        if before_cycle:
            with connect(directory) as database:
                database.execute("DELETE FROM gfs WHERE cycle >= ?", [before_cycle.timestamp()])
                database.execute("DELETE FROM prepared")
        # This migrates the database and fills the version's own input cache. IFS is used only with a mirror.
        with ClockedSources(airports[:1], now) as sources:
            settings = {"airports": "LPMA", "data_dir": directory} | sources.mirror_settings
            with version.open_jobs(settings, now) as run_jobs:
                run_jobs(now, "issue")
        _replicate_rows(directory, sorted(airports[1:], key=lambda airport: airport.icao), omitted_tables)
        yield {"airports": tuple(airport.icao for airport in airports), "data_dir": directory}
    finally:
        shutil.rmtree(directory)


def _replicate_rows(directory, airports, omitted_tables):
    """Copy LPMA's rows of every table but `omitted_tables` to each of `airports`."""
    parameters = [
        {"icao": airport.icao, "north_deg": north_deg, "west_deg": west_deg}
        for airport in airports
        for north_deg, west_deg in find_cell(airport.latitude, airport.longitude).points[:1]
    ]
    expressions = {name: f":{name}" for name in ("icao", "north_deg", "west_deg")}
    expressions["taf"] = "CAST(replace(taf, 'LPMA', :icao) AS BLOB)"  # else one cached TAF would serve all
    with connect(directory) as database:
        database.execute("VACUUM INTO ?", [source_path := str(directory / "source.sqlite3")])
        database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        database.execute("ATTACH ? AS source", [source_path])
        database.execute("BEGIN")
        for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            names = [name for (name,) in database.execute("SELECT name FROM pragma_table_info(?)", [table])]
            if "icao" in names and table not in omitted_tables:
                columns = ", ".join(expressions.get(name, f'"{name}"') for name in names)
                statement = f"INSERT INTO main.{table} SELECT {columns} FROM source.{table}"
                database.executemany(statement, parameters)
        database.execute("COMMIT")
        database.execute("PRAGMA main.journal_mode = WAL")


def build_schedule(icaos, now, flight_count):
    """Return a CSV of flights to `icaos` over the next day, each with an alternate and an aircraft type."""
    rows = ["flight,destination,alternates,eta,aircraft"]
    for index in range(flight_count):
        eta = format_time(now + (1 + 23 * index / flight_count) * HOUR)
        rows.append(f"WV{index},{icaos[index % len(icaos)]},{icaos[(7 * index + 1) % len(icaos)]},{eta},A320")
    return "\n".join(rows) + "\n"


def add_watched_schedule(settings, now, extra_toml=""):
    """Write a schedule of `FLIGHT_COUNT` flights and a settings file, and return `settings` with both."""
    schedule_path, config_path = settings["data_dir"] / "flights.csv", settings["data_dir"] / "windvane.toml"
    schedule_path.write_text(build_schedule(settings["airports"][:MAX_FLIGHT_AIRPORTS], now, FLIGHT_COUNT))
    config_path.write_text(AIRCRAFT_SETTINGS + extra_toml)
    for path in schedule_path, config_path:
        os.utime(path, (now.timestamp() - 60,) * 2)  # the service waits for a file that was just modified
    return settings | {"flights_url": schedule_path, "config": config_path}
