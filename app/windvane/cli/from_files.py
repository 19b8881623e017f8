"""Builds the commands' responses from the user's GRIB and report files, without a database or network."""

import logging
from contextlib import suppress
from datetime import datetime

from windvane.aviation.limits import get_limits
from windvane.briefing.airport import brief_for_query
from windvane.briefing.flights import brief_flights, build_flights_response
from windvane.briefing.forecast_response import build_forecast_response
from windvane.briefing.operation import resolve_operation
from windvane.briefing.query import ForecastQuery
from windvane.briefing.schemas.flights import FlightsReply
from windvane.briefing.schemas.forecast import ForecastReply
from windvane.briefing.schemas.winds import AloftReply, GridReply
from windvane.briefing.state import REPORT_LOOKBACK, WEATHER_LOOKBACK, AirportState
from windvane.briefing.status import RequestTime
from windvane.briefing.winds import build_aloft_response, build_grid_response
from windvane.cli.request import StandaloneRequest
from windvane.domain.airports import Airport
from windvane.domain.errors import WindvaneError
from windvane.domain.records import Forecast, GridWinds, Report, ReportSeries, Taf
from windvane.domain.times import DAY, format_time, from_epoch_h, to_epoch_h
from windvane.domain.weather_models import GFS, WeatherModel, get_weather_model
from windvane.features.bulletins import Bulletins
from windvane.forecast.hourly_series import merge_cycles
from windvane.forecast.pipeline import ForecastInputs, issue_forecasts
from windvane.inference.registry import ModelRegistry
from windvane.inference.stft import predict_hourly_winds
from windvane.readers.grib import read_level_winds, read_model_winds
from windvane.readers.model_table import read_further_model, read_model_table
from windvane.readers.reports import read_reports
from windvane.readers.tafs import read_tafs
from windvane.sources.runways import load_runways

logger = logging.getLogger(__name__)

ModelWinds = dict[WeatherModel, dict[str, GridWinds]]
Reports = dict[str, list[Report]]
Tafs = dict[str, tuple[Taf, ...]]


def get_forecasts(request: StandaloneRequest, query: ForecastQuery) -> list[ForecastReply]:
    """Issue a forecast from the request's files, and return each airport's response to `query`."""
    operation = resolve_operation(query, request.settings.aircraft)
    (now, states), responses = _build_states(request), []
    for state in states.values():
        responses.append(build_forecast_response(brief_for_query(state, RequestTime(now), operation, query)))
        operation = operation.drop_runway()  # The requested runway is the first airport's.
    return responses


def get_flights(request: StandaloneRequest, query: ForecastQuery) -> FlightsReply:
    """Brief the request's schedule on forecasts issued from its files."""
    now, states = _build_states(request)
    schedule = request.parse_schedule(now)
    flights = schedule.list_flights(now, None if query.aircraft else request.settings.default_aircraft)
    briefings = brief_flights(flights, states, RequestTime(now), request.settings.aircraft, query)
    return build_flights_response(briefings, schedule, now)


def get_grids(request: StandaloneRequest) -> list[GridReply]:
    """Return each airport's GFS steps from the GRIB files, with STF-T's hourly winds."""
    winds = read_model_winds(request.gribs, request.airports)
    registry, responses = ModelRegistry(request.settings.data_dir), []
    for airport in request.airports:
        steps = winds["gfs"][airport.icao]
        (hourly,) = predict_hourly_winds(registry.get_models(airport.icao).stft, [steps])
        time = RequestTime(request.at or _get_first_time(steps))
        responses.append(build_grid_response(airport, merge_cycles(steps), merge_cycles(hourly), time))
    return responses


def get_winds_aloft(request: StandaloneRequest) -> list[AloftReply]:
    """Return each airport's winds aloft from the GRIB files, with a surface forecast if possible."""
    winds = read_level_winds(request.gribs, request.airports, request.at)
    first, last = map(from_epoch_h, winds[request.airports[0].icao].valid_epoch_h[[0, -1]])
    now = request.at or first
    reports, tafs, surface = _read_past_reports(request, now), _read_past_tafs(request, now), {}
    with suppress(WindvaneError):  # The files may lack the 10 m wind; the response names its source.
        surface = _issue_forecasts(request, _read_weather_models(request), reports, tafs, now)
    responses = [
        build_aloft_response(
            airport, winds[airport.icao], surface.get(airport.icao), RequestTime(now), include_now=True
        )
        for airport in request.airports
    ]
    if not all(response["hours"] for response in responses):
        raise WindvaneError(
            f"The files have no step in the 24 h from {format_time(now)}: "
            f"they run from {format_time(first)} to {format_time(last)}."
        )
    return responses


def _build_states(request: StandaloneRequest) -> tuple[datetime, dict[str, AirportState]]:
    """Issue the forecasts, and return the request's time with each airport's state."""
    settings, airports = request.settings, request.airports
    if not airports:
        raise WindvaneError("No known airport is named, so there is nothing to forecast.")
    winds = _read_weather_models(request)
    now = request.at or _get_first_time(winds[GFS][airports[0].icao])
    reports = _read_past_reports(request, now)
    tafs = _read_past_tafs(request, now)
    issued = _issue_forecasts(request, winds, reports, tafs, now)
    for name, path in request.model_files.items():
        if name not in issued[airports[0].icao].weather_models:
            logger.warning("%s is not used: its cycle is too old, or it lacks most of the next 24 h.", path)
    runways = (
        load_runways(None, settings.runways_url, settings.data_dir, airports) if settings.runways_url else {}
    )
    start = now - REPORT_LOOKBACK
    return now, {
        airport.icao: AirportState(
            airport,
            get_limits(airport),
            runways.get(airport.icao, ()),
            issued[airport.icao],
            max(reversed(history), key=lambda report: (report.time, report.corrected), default=None),
            ReportSeries.from_reports(report for report in history if report.time >= start),
            tafs[airport.icao],
            report_texts=sorted(
                (int(report.time.timestamp()), report.raw)
                for report in history
                if report.time >= now - WEATHER_LOOKBACK
            ),
        )
        for airport, history in zip(airports, reports.values(), strict=True)
    }


def _read_weather_models(request: StandaloneRequest) -> ModelWinds:
    """Return the steps of each model in `--grib` and `--model`, by airport."""
    from_gribs = read_model_winds(request.gribs, request.airports) if request.gribs else {}
    winds = {get_weather_model(name): steps for name, steps in from_gribs.items()}
    for name, path in request.model_files.items():
        (airport,) = request.airports
        if get_weather_model(name) in winds:
            raise WindvaneError(f"--model: the name {name} is already in use, by the --grib files.")
        if name == GFS.name:
            winds[GFS] = {airport.icao: read_model_table(path, airport)}
        else:
            model, steps = read_further_model(name, path, airport)
            winds[model] = {airport.icao: steps}
    return winds


def _get_first_time(steps: GridWinds) -> datetime:
    return from_epoch_h(steps.valid_epoch_h.min())


def _read_past_reports(request: StandaloneRequest, now: datetime) -> Reports:
    """Return each airport's reports up to `now` from `--observations`."""
    icaos = [airport.icao for airport in request.airports]
    reports = read_reports(request.observations, icaos, now) if request.observations else {}
    return {icao: [report for report in reports.get(icao, []) if report.time <= now] for icao in icaos}


def _read_past_tafs(request: StandaloneRequest, now: datetime) -> Tafs:
    """Return each airport's recent TAFs up to `now` from `--taf`."""
    icaos = [airport.icao for airport in request.airports]
    tafs = read_tafs(request.taf_file, icaos, now) if request.taf_file else {}
    return {icao: tuple(taf for taf in tafs.get(icao, []) if taf.issued_at <= now) for icao in icaos}


def _issue_forecasts(
    request: StandaloneRequest, winds: ModelWinds, reports: Reports, tafs: Tafs, now: datetime
) -> dict[str, Forecast]:
    """Issue a forecast for each of the request's airports, and return them by ICAO code."""
    registry, airports = ModelRegistry(request.settings.data_dir), request.airports
    return {
        item.icao: _issue_forecast(registry, item, winds, reports[item.icao], tafs[item.icao], now)
        for item in airports
    }


def _issue_forecast(
    registry: ModelRegistry,
    airport: Airport,
    winds: ModelWinds,
    reports: list[Report],
    tafs: tuple[Taf, ...],
    now: datetime,
) -> Forecast:
    """Issue one airport's forecast from the cycles that started by `now`."""
    all_steps = {model: by_airport[airport.icao] for model, by_airport in winds.items()}
    steps = {model: rows[rows.cycle_epoch_h <= to_epoch_h(now)] for model, rows in all_steps.items()}
    if not len(gfs := steps.pop(GFS)):
        first = from_epoch_h(all_steps[GFS].cycle_epoch_h.min())
        raise WindvaneError(f"--at is before the files' first cycle, {format_time(first)}.")
    bulletins = Bulletins(airport.icao, tafs, (report for report in reports if report.time >= now - DAY))
    inputs = ForecastInputs(
        airport, gfs, ReportSeries.from_reports(reports), further_models=steps, bulletins=bulletins
    )
    (forecast,) = issue_forecasts(registry.get_models(airport.icao), [inputs], now)
    if forecast is None:
        times = dict.fromkeys(format_time(from_epoch_h(hour_h)) for hour_h in gfs.valid_epoch_h[[0, -1]])
        raise WindvaneError(
            f"A forecast needs two steps of one cycle, 3 h apart, in the hours after {format_time(now)}: "
            f"the files have {len(gfs)} ({' to '.join(times)}), which --grid shows."
        )
    return forecast
