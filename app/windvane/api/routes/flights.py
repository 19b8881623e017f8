"""Flight routes: a posted schedule and the watched schedule."""

import datetime as dt
from typing import cast

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from windvane.api.parameters import (
    NON_SCHEDULE_PARAMETERS,
    FlightsUrlQuery,
    describe_parameters,
    get_queries,
    parse_query,
)
from windvane.api.responses import (
    CSV_RESPONSE,
    STORE_UNREADABLE,
    ProblemDoc,
    build_csv_response,
    build_json_response,
    describe_problems,
)
from windvane.api.schemas import WatchedFlightsReply
from windvane.api.watched_flights import brief_watched_flights
from windvane.briefing.csv_export import encode_flights_csv
from windvane.briefing.flight_query import FILTER_PARAMETERS
from windvane.briefing.schemas import ProblemError
from windvane.briefing.schemas.flights import FlightsReply
from windvane.domain.errors import UserFileError
from windvane.domain.flights import MAX_FLIGHTS, MAX_SCHEDULE_BYTES
from windvane.domain.schedule import Schedule
from windvane.readers.schedule import parse_schedule
from windvane.readers.table_parser import TooLargeError

router = APIRouter(tags=["flights"])

_TOO_LARGE = ProblemDoc(413, "The schedule is too large.", "A schedule may have 2,000 flights.")
_INVALID_SCHEDULE = ProblemDoc(
    422, "A parameter is wrong, or the schedule cannot be read.", "date: Give a day such as 2026-03-04."
)
_INVALID_FILTER = ProblemDoc(422, "A parameter is wrong.", "level: Give high, watch, unknown or low.")
_NON_POSTED_PARAMETERS = (*NON_SCHEDULE_PARAMETERS, *FILTER_PARAMETERS)
_NON_WATCHED_PARAMETERS = (*(name for name in NON_SCHEDULE_PARAMETERS if name != "hours"), "date")
_COLUMNS_DESCRIPTION = """A table, or a JSON list of flat objects, with a row for each flight. \
The usual synonyms of each heading work too. Times are UTC unless they are marked otherwise.

| Column | Holds |
|---|---|
| `flight` | Required: its name |
| `destination`, `origin` | An ICAO or IATA code. `destination` is required |
| `sta`, `std` | The scheduled times: `1430Z`, `09/1430Z`, `9 Jan 14:30Z` or ISO 8601 |
| `eta`, `etd` | The estimates. One of `eta` and `sta` is required |
| `ata`, `atd` | The actual times |
| `date` | The day of departure. Without dates, a row is its next occurrence |
| `days`, `active` | ISO weekdays, such as `67` or `1...5..`; and `0` for a row that is not flown |
| `timezone`, `arrival_timezone`, `departure_timezone` | `UTC`, `LT`, `+01:00` or `Europe/Lisbon` |
| `status` | Such as `delayed`, `boarding`, `departed`, `landed`, `diverted` or `cancelled` |
| `diverted_to` | The airport at which the flight is then judged |
| `aircraft` | A type from the settings |
| `runway`, `origin_runway` | One runway end. By default, the best |
| `condition`, `origin_condition` | `dry`, `wet`, `contaminated`, or another that the type lists |
| `alternates` | Up to 10 codes |"""
_REQUEST_BODY = {
    "required": True,
    "description": _COLUMNS_DESCRIPTION,
    "content": {
        "text/csv": {
            "schema": {"type": "string"},
            "example": "flight,destination,eta,alternates\nXY123,LPMA,1430Z,LPPS\n",
        },
        "application/json": {
            "schema": {"type": "array", "items": {"type": "object"}, "maxItems": MAX_FLIGHTS},
            "example": [{"flight": "XY123", "destination": "LPMA", "eta": "1430Z", "alternates": "LPPS"}],
        },
    },
}


@router.post(
    "/briefing",
    operation_id="briefing_briefing_post",
    summary="The risk of each flight in a schedule",
    response_model=FlightsReply,
    responses=CSV_RESPONSE | describe_problems(_TOO_LARGE, _INVALID_SCHEDULE, STORE_UNREADABLE),
    openapi_extra=describe_parameters(*_NON_POSTED_PARAMETERS, model=FlightsUrlQuery)
    | {"requestBody": _REQUEST_BODY},
)
async def post_briefing(request: Request) -> Response:
    """Brief a schedule without storing it. An unreadable row is a problem beside the other flights."""
    queries = get_queries(request)
    query = parse_query(FlightsUrlQuery, request.query_params, exclude=_NON_POSTED_PARAMETERS)
    content = await read_schedule_body(request)

    def brief_schedule() -> Response:
        schedule = parse_posted_schedule(content, queries.clock(), query.issued_before, query.date)
        return _render_flights(request, queries.get_flights(schedule, query), query)

    return await run_in_threadpool(brief_schedule)


@router.get(
    "/flights",
    operation_id="flights_flights_get",
    summary="The risk of each flight in the watched schedule",
    response_model=WatchedFlightsReply,
    responses=describe_problems(_INVALID_FILTER, STORE_UNREADABLE) | CSV_RESPONSE,
    openapi_extra=describe_parameters(*_NON_WATCHED_PARAMETERS, model=FlightsUrlQuery),
)
def get_flights(request: Request) -> Response:
    """Brief the last good schedule. If a newer one cannot be read, the first problem says why."""
    query = parse_query(FlightsUrlQuery, request.query_params, exclude=_NON_WATCHED_PARAMETERS)
    flights = brief_watched_flights(get_queries(request), query)
    return _render_flights(request, cast(FlightsReply, flights), query)


async def read_schedule_body(request: Request) -> bytes:
    """Read the request body, or raise a 413 problem once it exceeds `MAX_SCHEDULE_BYTES`."""
    size_error = ProblemError(413, f"A schedule may be {MAX_SCHEDULE_BYTES / 1e6:g} MB at most.")
    if int(request.headers.get("Content-Length", 0)) > MAX_SCHEDULE_BYTES:
        raise size_error
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_SCHEDULE_BYTES:
            raise size_error
    return bytes(body)


def parse_posted_schedule(
    content: bytes, now: dt.datetime, as_of: dt.datetime | None, date: dt.date | None = None
) -> Schedule:
    """Parse the schedule in a request's body.

    Rows without a date are on `date`, or else follow `now` or a past `as_of`.
    """
    try:
        return parse_schedule(content, "The schedule", min(now, as_of or now), date)
    except UserFileError as error:
        raise ProblemError(413 if isinstance(error, TooLargeError) else 422, str(error)) from None


def _render_flights(request: Request, flights: FlightsReply, query: FlightsUrlQuery) -> Response:
    """Return `flights` as a CSV or JSON response, according to `query.format`."""
    if query.format == "csv":
        return build_csv_response(request, encode_flights_csv(flights), "flights.csv")
    return build_json_response(request, flights)
