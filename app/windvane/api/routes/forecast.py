"""Forecast routes."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any, TypeVar

import orjson
from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute

from windvane.api.parameters import (
    DEFAULT_URL_QUERY,
    MAX_AIRPORTS_PER_REQUEST,
    IcaoPath,
    UrlQuery,
    check_parameters,
    describe_parameters,
    get_queries,
    get_response_cache,
    parse_airport_codes,
    parse_query,
)
from windvane.api.responses import (
    CSV_RESPONSE,
    NO_FORECAST,
    NO_PARAMETERS,
    NOT_SERVED,
    STORE_UNREADABLE,
    Body,
    ProblemDoc,
    build_csv_response,
    build_json_response,
    describe_problems,
)
from windvane.briefing.csv_export import encode_forecast_csv
from windvane.briefing.schemas import ProblemError, encode_json, mark_simulated
from windvane.briefing.schemas.forecast import ForecastReply, ForecastsReply
from windvane.briefing.schemas.winds import AloftReply, GridReply

router = APIRouter(tags=["forecast"], responses={304: {"description": "It still has that `ETag`."}})

_NOT_SERVED_OR_NOT_ISSUED = NOT_SERVED._replace(
    description="The airport is not served, or nothing had been issued by `issued_before`."
)
_NOT_SERVED_OR_OFF = NOT_SERVED._replace(description="The airport is not served, or winds aloft are off.")
_INVALID_QUERY = ProblemDoc(422, "A parameter is wrong.", "eta: 'soon' is not a time such as 1430Z.")
_NO_WINDS_ALOFT = ProblemDoc(
    503,
    "There are no winds aloft at present.",
    "LPMA has no winds aloft at present. They are fetched after each cycle's surface wind.",
)
ResultT = TypeVar("ResultT")


class _DirectRoute(APIRoute):
    """Calls `get_forecast` without FastAPI's parameter parsing, a third of a cached response's time."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        async def handle_request(request: Request) -> Response:
            return await get_forecast(request.path_params["icao"], request)

        return handle_request


async def get_forecast(icao: IcaoPath, request: Request) -> Response:
    """Return the next hours, or with `eta` those around it, with the worst of them and the TAF's groups."""
    query = parse_query(UrlQuery, request.query_params) if request.scope["query_string"] else None
    if query and query != DEFAULT_URL_QUERY:
        return await _run_query(request, _render_forecast, request, icao, query)
    cache = get_response_cache(request)
    body = cache.get_validated_forecast(icao) or await _run_query(request, cache.load_forecast, icao)
    return body.to_response(request)


router.add_api_route(
    "/forecast/{icao}",
    get_forecast,
    operation_id="forecast_forecast__icao__get",
    summary="An airport's risk and its next hours",
    response_model=ForecastReply,
    responses=CSV_RESPONSE | describe_problems(_NOT_SERVED_OR_NOT_ISSUED, _INVALID_QUERY, NO_FORECAST),
    openapi_extra=describe_parameters(),
    route_class_override=_DirectRoute,
)


@router.get(
    "/forecast",
    operation_id="forecasts_forecast_get",
    summary="Several airports",
    response_model=ForecastsReply,
    responses=describe_problems(_INVALID_QUERY, STORE_UNREADABLE),
    openapi_extra=describe_parameters("format"),
)
def get_forecasts(
    icao: Annotated[
        str, Query(description=f"Up to {MAX_AIRPORTS_PER_REQUEST} codes.", examples=["LPMA,LPPS"])
    ],
    request: Request,
) -> Response:
    """Return a forecast or a problem for each airport. With `eta`, compare a destination and alternates."""
    queries, codes = get_queries(request), parse_airport_codes(request.query_params.getlist("icao"))
    query = parse_query(UrlQuery, request.query_params, "icao")
    if not codes:
        raise ProblemError(422, f"icao: {icao[:12]!r} names no airport: give codes like LPMA,LPPS.")
    if query.format == "csv":
        raise ProblemError(422, "format: CSV is for one airport, as in /forecast/LPMA?format=csv.")
    if query != DEFAULT_URL_QUERY:
        return build_json_response(request, queries.get_forecasts(codes, query))
    response, etags = mark_simulated(ForecastsReply(forecasts=[], problems=[]), queries.simulated), []
    for result in get_response_cache(request).load_forecasts(codes):
        if isinstance(result, Body):
            response["forecasts"].append(orjson.Fragment(result.content))  # type: ignore[arg-type]
            etags.append(result.etag)
        else:
            response["problems"].append(result.problem)
    etag_source = encode_json([etags, response["problems"]])
    return Body.from_content(encode_json(response), etag_source).to_response(request)


@router.get(
    "/forecast/{icao}/grid",
    operation_id="grid_forecast__icao__grid_get",
    summary="GFS and STF-T at the four grid points",
    response_model=GridReply,
    responses=describe_problems(NOT_SERVED, NO_PARAMETERS, NO_FORECAST),
)
async def get_grid(icao: IcaoPath, request: Request) -> Response:
    check_parameters(request.query_params)
    return build_json_response(request, await _run_query(request, get_queries(request).get_grid, icao))


@router.get(
    "/forecast/{icao}/aloft",
    operation_id="aloft_forecast__icao__aloft_get",
    summary="Wind on the low pressure levels, and shear",
    response_model=AloftReply,
    responses=describe_problems(_NOT_SERVED_OR_OFF, NO_PARAMETERS, _NO_WINDS_ALOFT),
)
def get_aloft(icao: IcaoPath, request: Request) -> Response:
    """Return winds aloft, if `WINDVANE_ALOFT=true`. They show broad shear, but no microbursts or rotors."""
    check_parameters(request.query_params)
    return build_json_response(request, get_queries(request).get_aloft(icao))


async def _run_query(request: Request, function: Callable[..., ResultT], *arguments: Any) -> ResultT:
    """Call `function` inline on SQLite, avoiding GIL contention, or in a thread if the database may hang."""
    is_local = get_queries(request).reader.is_local
    return function(*arguments) if is_local else await run_in_threadpool(function, *arguments)


def _render_forecast(request: Request, icao: str, query: UrlQuery) -> Response:
    """Return the forecast of `icao` as a JSON or CSV response, according to `query.format`."""
    forecast = get_queries(request).get_forecast(icao, query)
    if query.format == "json":
        return build_json_response(request, forecast)
    file_name = f"{forecast['icao']}-{forecast['issued_at']:%Y%m%dT%H%MZ}.csv"
    return build_csv_response(request, encode_forecast_csv(forecast), file_name)
