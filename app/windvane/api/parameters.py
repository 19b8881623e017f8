"""Route inputs. An unknown or repeated URL parameter is rejected: ignoring it could drop a limit."""

from collections.abc import Collection
from difflib import get_close_matches
from typing import Annotated, Any, Literal, TypeVar, cast

from fastapi import Path, Request
from pydantic import BaseModel
from starlette.datastructures import QueryParams

from windvane.api.queries import ForecastQueries
from windvane.api.response_cache import ResponseCache
from windvane.briefing.flight_query import FlightsQuery
from windvane.briefing.query import ForecastQuery
from windvane.briefing.schemas import ProblemError

MAX_AIRPORTS_PER_REQUEST = 100
NON_SCHEDULE_PARAMETERS = ("eta", "hours", "phase", "runway")
_CACHE_BUSTING_PARAMETER = "_"

IcaoPath = Annotated[
    str, Path(description="The airport's ICAO or IATA code, in any letter case.", examples=["LPMA"])
]


class _OutputFormat(BaseModel):
    model_config = FlightsQuery.model_config

    format: Literal["json", "csv"] = "json"
    """`csv` gives a table."""


class UrlQuery(_OutputFormat, ForecastQuery):
    pass


class FlightsUrlQuery(_OutputFormat, FlightsQuery):
    pass


QueryT = TypeVar("QueryT", bound=ForecastQuery)
DEFAULT_URL_QUERY = UrlQuery()


def get_queries(request: Request) -> ForecastQueries:
    return cast(ForecastQueries, request.app.state.queries)


def get_response_cache(request: Request) -> ResponseCache:
    return cast(ResponseCache, request.app.state.response_cache)


def parse_query(
    model: type[QueryT], parameters: QueryParams, *route_names: str, exclude: Collection[str] = ()
) -> QueryT:
    """Parse `model` from `parameters`. `route_names` are allowed too, but not parsed."""
    names = [name for name in model.model_fields if name not in exclude]
    check_parameters(parameters, *names, *route_names)
    values = {name: text for name, text in parameters.items() if name in names}
    if "icao" in values:
        values["icao"] = ",".join(parameters.getlist("icao"))
    return model.parse(values)


def check_parameters(parameters: QueryParams, *allowed: str) -> None:
    """Raise a 422 problem for a parameter that is not in `allowed`, or that has conflicting values."""
    for name in parameters:
        if name not in allowed and name != _CACHE_BUSTING_PARAMETER:
            hint = f"this route takes {', '.join(allowed) or 'none'}."
            if matches := get_close_matches(name.lower()[:40], allowed, 1, 0.75):
                hint = f"did you mean {matches[0]}?"
            raise ProblemError(422, f"{name[:40]!r} is not a parameter: {hint}")
        if name not in ("icao", _CACHE_BUSTING_PARAMETER) and len(set(parameters.getlist(name))) > 1:
            raise ProblemError(422, f"{name} is given more than once.")


def parse_airport_codes(values: list[str]) -> list[str]:
    """Split comma-separated `values` into unique upper-case codes, in order."""
    codes = list(dict.fromkeys(",".join(values).upper().replace(",", " ").split()))
    if len(codes) > MAX_AIRPORTS_PER_REQUEST:
        detail = f"icao: a request may name {MAX_AIRPORTS_PER_REQUEST} airports, and this has {len(codes)}."
        raise ProblemError(422, detail)
    return codes


def describe_parameters(*exclude: str, model: type[ForecastQuery] = UrlQuery) -> dict[str, Any]:
    """Return `model`'s OpenAPI parameters. If they were declared, FastAPI would always parse them."""
    return {
        "parameters": [
            {"name": name, "in": "query", "description": field.pop("description")}
            | {"schema": field.get("anyOf", [field])[0]}
            for name, field in model.model_json_schema()["properties"].items()
            if name not in exclude
        ]
    }
