"""Builds the commands' responses from the service's database, or from one run of its jobs."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import SecretStr

from windvane.api.queries import ForecastQueries
from windvane.briefing.query import DEFAULT_QUERY, ForecastQuery
from windvane.briefing.schemas.flights import FlightsReply
from windvane.briefing.schemas.forecast import ForecastReply
from windvane.briefing.schemas.winds import AloftReply, GridReply
from windvane.cli.request import StandaloneRequest
from windvane.cli.wiring import open_forecast_jobs
from windvane.domain.errors import WindvaneError
from windvane.domain.times import from_epoch_h
from windvane.domain.weather_models import GRIB_MODELS
from windvane.readers.reports import read_reports
from windvane.settings.loading import LiveSettings
from windvane.settings.schema import Settings
from windvane.storage.database import SQLITE_FILE, open_database
from windvane.storage.observations import save_reports
from windvane.storage.reader import StorageReader
from windvane.storage.transactions import Transactions


def get_forecasts(request: StandaloneRequest, query: ForecastQuery) -> list[ForecastReply]:
    """Return each airport's forecast from the store or by download, or raise the first problem."""
    with _open_fresh_queries(request, query) as (queries, query):
        response = queries.get_forecasts(list(queries.airports), query)
    for problem in response["problems"]:
        raise WindvaneError(problem["detail"])
    return response["forecasts"]


def get_flights(request: StandaloneRequest, query: ForecastQuery) -> FlightsReply:
    """Brief the request's schedule on forecasts from the store or by download."""
    with _open_fresh_queries(request, query) as (queries, query):
        return queries.get_flights(request.parse_schedule(request.get_time()), query)


def get_grids(request: StandaloneRequest) -> list[GridReply]:
    """Return each airport's grid winds from the store or by download."""
    with _open_fresh_queries(request) as (queries, _):
        return list(map(queries.get_grid, queries.airports))


def get_winds_aloft(request: StandaloneRequest) -> list[AloftReply]:
    """Return each airport's winds aloft from the store or by download."""
    with _open_fresh_queries(request, aloft=True) as (queries, _):
        return list(map(queries.get_aloft, queries.airports))


@contextmanager
def _open_fresh_queries(
    request: StandaloneRequest, query: ForecastQuery = DEFAULT_QUERY, *, aloft: bool = False
) -> Iterator[tuple[ForecastQueries, ForecastQuery]]:
    """Yield queries on the service's database if it is fresh, else on a newly filled temporary one."""
    settings = request.settings.model_copy(update={"aloft": aloft})
    has_store = settings.database_url.get_secret_value() or (settings.data_dir / SQLITE_FILE).exists()
    if has_store and not request.observations:
        with _open_queries(settings, request) as queries:
            dated_query = _apply_at(queries, request.at, query)
            if query.issued_before or not settings.gfs_mirrors or _is_fresh(queries, dated_query):
                yield queries, dated_query
                return
    if query.issued_before:
        raise WindvaneError(f"--issued-before reads the service's store, and {settings.data_dir} has none.")
    if not settings.gfs_mirrors:
        raise WindvaneError("There is no GFS to forecast from: give --grib, or set WINDVANE_GFS_MIRRORS.")
    with TemporaryDirectory(prefix="windvane-") as directory:
        # History would be about 30 times the download, and without it no other model has a fitted weight.
        gfs_only = {f"{model.name}_mirrors": () for model in GRIB_MODELS[1:]} | {"open_meteo_url": ""}
        url = SecretStr(f"sqlite:///{Path(directory, SQLITE_FILE)}")
        settings = settings.model_copy(update={"database_url": url, "history_days": 0, **gfs_only})
        with _open_queries(settings, request) as queries:
            _run_jobs(settings, queries, request.observations)
            yield queries, query


@contextmanager
def _open_queries(settings: Settings, request: StandaloneRequest) -> Iterator[ForecastQueries]:
    """Yield forecast queries on the database of `settings`, and close it afterwards."""
    engine = open_database(settings)
    try:
        yield ForecastQueries(StorageReader(engine), LiveSettings(settings), request.get_time)
    finally:
        engine.dispose()


def _apply_at(queries: ForecastQueries, at: datetime | None, query: ForecastQuery) -> ForecastQuery:
    """Return `query` with `issued_before=at` if the database has a forecast that was issued after `at`."""
    summaries = queries.reader.read_summaries(queries.airports).values()
    if at and not query.issued_before and any((summary.issued_at or at) > at for summary in summaries):
        return query.model_copy(update={"issued_before": at})
    return query


def _is_fresh(queries: ForecastQueries, query: ForecastQuery) -> bool:
    """Return whether every airport has a forecast that is not late, with winds aloft if they are needed."""
    response = queries.get_forecasts(list(queries.airports), ForecastQuery(issued_before=query.issued_before))
    for item in response["forecasts"] if queries.has_aloft else []:
        winds = queries.reader.read_aloft(item["icao"])
        if not winds or from_epoch_h(winds.cycle_epoch_h) != item["gfs_cycle"]:
            return False
    return not response["problems"] and all(item["status"] != "late" for item in response["forecasts"])


def _run_jobs(settings: Settings, queries: ForecastQueries, observations: Path | None) -> None:
    """Store the reports in `observations`, then run each forecast job once."""
    store = Transactions(queries.reader.engine)
    reports = read_reports(observations, queries.airports, queries.clock()) if observations else {}
    with open_forecast_jobs(settings, list(queries.airports.values()), store, queries.clock) as jobs:
        with store.begin_write() as connection:
            save_reports(connection, [report for series in reports.values() for report in series])
        for job in jobs if queries.airports else ():
            if job.name != "clock":  # `--at` may differ from the sources' time.
                job.run(store, queries.clock)
