"""Routes about the service itself: verification, the served airports, and the health probes."""

from collections.abc import Sequence
from datetime import date, datetime
from typing import Annotated, cast

from fastapi import APIRouter, Query, Request, Response

from windvane.api.parameters import IcaoPath, check_parameters, get_queries, get_response_cache
from windvane.api.queries import ForecastQueries
from windvane.api.responses import (
    NO_PARAMETERS,
    NOT_SERVED,
    STORE_UNREADABLE,
    Body,
    ProblemDoc,
    build_json_response,
    describe_problems,
)
from windvane.api.schemas import AirportsReply, HealthReply, ServedAirport, VerificationReply
from windvane.briefing.schemas import ProblemError, encode_json, mark_simulated
from windvane.briefing.status import Freshness, RequestTime, derive_status, is_non_reporting
from windvane.domain.airports import Airport
from windvane.domain.times import DAY
from windvane.storage.health import DatabaseHealth, get_clock_problem
from windvane.storage.reader import AirportSummary
from windvane.storage.serialization import unpack_sums
from windvane.verification.report import build_verification

router = APIRouter(tags=["service"])

_INVALID_DAYS = ProblemDoc(422, "A parameter is wrong.", "days: Input should be less than or equal to 366.")
_NOT_READY = ProblemDoc(
    503,
    "No airport has a forecast, or the store has a fault.",
    "No airport has a forecast at present. The service is waiting for a GFS cycle.",
)
DEFAULT_VERIFICATION_DAYS = 30
# One airport with a forecast is enough for readiness, so summaries are read in batches.
_READINESS_BATCH_SIZE = 50
_EMPTY_SUMMARY = AirportSummary("", None, None, None, None, None, None, None, False, frozenset())


@router.get(
    "/verification/{icao}",
    operation_id="verification_verification__icao__get",
    summary="How past forecasts fared",
    response_model=VerificationReply,
    responses=describe_problems(NOT_SERVED, _INVALID_DAYS, STORE_UNREADABLE),
)
def get_verification(
    icao: IcaoPath,
    request: Request,
    days: Annotated[int, Query(ge=1, le=366, description="Today included.")] = DEFAULT_VERIFICATION_DAYS,
) -> Response:
    """Return the scores by horizon, beside those of raw GFS and persistence."""
    check_parameters(request.query_params, "days")
    queries = get_queries(request)
    airport = queries.find_airport(icao)
    packed_sums = read_recent_sums(queries, airport, days)
    body = get_response_cache(request).get_or_render(
        ("verification", airport.icao, days),
        (airport, hash(packed_sums)),
        lambda: Body.from_content(encode_json(build_verification_response(queries, airport, packed_sums))),
    )
    return body.to_response(request)


@router.get(
    "/airports",
    operation_id="airports_airports_get",
    summary="What is served",
    response_model=AirportsReply,
    responses=describe_problems(NO_PARAMETERS, STORE_UNREADABLE),
)
def get_airports(request: Request) -> Response:
    check_parameters(request.query_params)
    check_database(request)
    queries = get_queries(request)
    (summaries, statuses), now = queries.reader.read_summaries_and_clock(queries.airports), queries.clock()
    time = RequestTime(now, get_clock_problem(statuses, now), queries.reader.get_write_problem())
    airports = [
        _build_served_airport(airport, summaries.get(icao, _EMPTY_SUMMARY), time)
        for icao, airport in queries.airports.items()
    ]
    return build_json_response(request, mark_simulated(AirportsReply(airports=airports), queries.simulated))


@router.get(
    "/healthz",
    operation_id="healthz_healthz_get",
    summary="Liveness",
    responses=describe_problems(NO_PARAMETERS),
)
async def get_liveness(request: Request) -> HealthReply:
    """Return 200 without reading anything. It needs no key."""
    check_parameters(request.query_params)
    return mark_simulated(HealthReply(status="ok"), get_queries(request).simulated)


@router.get(
    "/readyz",
    operation_id="readyz_readyz_get",
    summary="Readiness",
    responses=describe_problems(NO_PARAMETERS, _NOT_READY),
)
def get_readiness(request: Request) -> HealthReply:
    """Return 200 once any airport has a future hour. It needs no key."""
    check_parameters(request.query_params)
    check_database(request)
    queries = get_queries(request)
    if problem := queries.reader.get_write_problem():
        raise ProblemError(503, f"The service is late. {problem}")
    icaos = list(queries.airports)
    for start in range(0, len(icaos), _READINESS_BATCH_SIZE):
        summaries = queries.reader.read_summaries(icaos[start : start + _READINESS_BATCH_SIZE])
        if any(get_current_freshness(summary, queries.clock()) for summary in summaries.values()):
            return mark_simulated(HealthReply(status="ok"), queries.simulated)
    raise queries.build_unavailable_error()


def check_database(request: Request) -> None:
    """Raise a 503 problem if the database is deleted, cannot be opened, or is corrupt."""
    health: DatabaseHealth = request.app.state.health
    if problem := health.get_problem():
        raise ProblemError(503, problem)


def read_recent_sums(
    queries: ForecastQueries, airport: Airport, days: int = DEFAULT_VERIFICATION_DAYS
) -> tuple[tuple[date, bytes], ...]:
    """Read the airport's packed verification sums for the last `days`, today included."""
    return queries.reader.read_packed_sums(airport.icao, queries.clock().date() - (days - 1) * DAY)


def build_verification_response(
    queries: ForecastQueries, airport: Airport, packed_sums: Sequence[tuple[date, bytes]]
) -> VerificationReply:
    verification = build_verification(airport, {day: unpack_sums(packed) for day, packed in packed_sums})
    return mark_simulated(cast(VerificationReply, verification), queries.simulated)


def get_current_freshness(summary: AirportSummary, now: datetime) -> Freshness | None:
    """Return the freshness of the airport's forecast, or None if it has no hour after `now`."""
    issued_at, cycle, last_valid_time = summary.issued_at, summary.cycle, summary.last_valid_time
    if issued_at and cycle and last_valid_time and now < last_valid_time:
        non_reporting = is_non_reporting(summary.report_history_pct, has_reports=summary.has_reports)
        return Freshness(issued_at, cycle, summary.last_report_at, summary.reporting_hours, non_reporting)
    return None


def _build_served_airport(airport: Airport, summary: AirportSummary, time: RequestTime) -> ServedAirport:
    """Return an airport's entry in the list of served airports, with its status at `time`."""
    freshness = get_current_freshness(summary, time.now)
    warnings = freshness.list_warnings(time) if freshness else []
    return {
        "icao": airport.icao,
        "name": airport.name,
        "latitude": airport.latitude,
        "longitude": airport.longitude,
        "status": derive_status(warnings) if freshness else "unavailable",
        "warnings": warnings,
        "issued_at": summary.issued_at,
        "gfs_cycle": summary.cycle,
        "last_report_at": summary.last_report_at,
        "basis": summary.basis,
        "gfs_history_pct": summary.gfs_history_pct,
        "report_history_pct": summary.report_history_pct,
    }
