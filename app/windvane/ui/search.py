"""Resolves the airports and the runway that a user typed, and explains those that are not found."""

import re

from windvane.api.parameters import parse_airport_codes
from windvane.api.queries import ForecastQueries
from windvane.briefing.airport import Briefing
from windvane.briefing.formatting import join_names
from windvane.briefing.query import ForecastQuery, QueryError
from windvane.domain.airport_directory import UnknownAirportError, find_airport, search_airports, to_icao

MAX_NAME_LENGTH = 60


def resolve_airports(queries: ForecastQueries, text: str) -> list[str]:
    """Return the unique ICAO codes for a list of codes and names. A name may match several airports.

    An item that matches no served airport is passed through in upper case.
    """
    parse_airport_codes([re.sub("[;/]", ",", text)])  # it limits the count
    icaos = []
    for item in re.split("[,;/]", text):
        tokens = item.split()
        is_code_list = all(to_icao(token) in queries.airports for token in tokens)
        matches = [] if is_code_list else search_airports(item, queries.airports.values())
        if not matches and len(tokens) > 1 and (is_code_list or any(map(_is_code, tokens))):
            icaos += resolve_airports(queries, ",".join(tokens))
        elif matches:
            icaos += [airport.icao for airport in matches]
        elif tokens:
            icaos.append(to_icao(item)[:MAX_NAME_LENGTH])
    return list(dict.fromkeys(icaos))


def describe_unserved_airport(text: str) -> str:
    """Return what a dispatcher can do about an airport that is not served, or not known."""
    if not _is_code(text):
        return f"No airport here has the code or name “{text[:MAX_NAME_LENGTH]}”. Try its ICAO or IATA code."
    airport = find_airport(text)
    return (
        f"Windvane has no forecast for {airport.icao} {airport.name}. Use its TAF and METAR. To get one, "
        "put a flight to it in the watched schedule, or ask whoever runs Windvane to add it."
    )


def raise_if_runway_missing(briefing: Briefing, query: ForecastQuery) -> None:
    """Raise `QueryError` if the airport lacks `query.runway`, so that the limits count on the best one."""
    names = [end.name for end in briefing.state.runways]
    if query.runway and query.runway not in names:
        choices = f"It has {join_names(names)}, and the best is used." if names else "None is known."
        raise QueryError(runway=f"{briefing.state.airport.icao} has no runway {query.runway}. {choices}")


def _is_code(text: str) -> bool:
    """Return whether `text` is the ICAO or IATA code of a known airport."""
    try:
        find_airport(text)
    except UnknownAirportError:
        return False
    return True
