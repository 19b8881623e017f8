"""The template context of the board: one row for each airport, highest risk first, on one time axis."""

from datetime import datetime
from functools import partial
from itertools import takewhile
from math import ceil
from typing import Any, NamedTuple

from markupsafe import Markup

from windvane.api.queries import AirportBriefing, ForecastQueries
from windvane.api.response_cache import ResponseCache
from windvane.briefing.formatting import format_limit_values
from windvane.briefing.operation import QUERY_LIMIT_NAME
from windvane.briefing.query import ForecastQuery
from windvane.briefing.risk import build_risk, rank_risk
from windvane.briefing.schemas import Problem, Risk, RiskLevel
from windvane.briefing.schemas.forecast import ForecastReply, Hour
from windvane.domain.times import HOUR, floor_time
from windvane.storage.state_cache import MAX_CACHED_AIRPORTS
from windvane.ui.cells import Cell, build_cell, build_worst_cell, format_runways, is_reliable
from windvane.ui.form import Form
from windvane.ui.rendering import render_fragment
from windvane.ui.search import describe_unserved_airport, raise_if_runway_missing, resolve_airports

PAGE_SIZE = 50
# With a larger batch, every refresh would miss the state cache.
RANKING_BATCH_SIZE = MAX_CACHED_AIRPORTS
MAX_WINDS_PER_STRIP = 8


class _Entry(NamedTuple):
    icao: str
    risk: Risk
    probability: float | None
    result: AirportBriefing | None


class Strip(NamedTuple):
    name: str
    values: str
    is_verified: bool
    cells: list[Cell]


class Row(NamedTuple):
    icao: str
    level: RiskLevel
    reasons: list[str]
    response: ForecastReply | None
    winds: list[Hour | None]
    """The strongest hour of each block of hours."""
    strips: list[Strip]
    is_served: bool = True


class RenderedRow(NamedTuple):
    content: Markup
    icao: str
    name: str
    level: RiskLevel


def build_board_context(
    queries: ForecastQueries, cache: ResponseCache, form: Form, root: str
) -> dict[str, Any]:
    """Build one page of rows. With airports and an ETA, the destination is first, then the best alternate."""
    requested = resolve_airports(queries, form.values.get("icao", ""))
    codes = requested or list(queries.airports)
    if form.query.runway and not requested and len(codes) > 1:
        form.reject_fields({"runway": "Type a destination too. The runway is for that airport only."})
    page = form.get_page(len(codes), PAGE_SIZE)
    batch_index, offset = divmod(page.rows.start, RANKING_BATCH_SIZE)
    entries = _brief_entries(queries, codes[batch_index * RANKING_BATCH_SIZE :][:RANKING_BATCH_SIZE], form)
    if is_comparison := bool(requested and form.eta):
        entries.sort(
            key=lambda entry: (
                entry.icao != requested[0],
                rank_risk(entry.risk, entry.probability, is_alternate=True),
            )
        )
    else:
        entries.sort(key=lambda entry: rank_risk(entry.risk, entry.probability), reverse=True)
    entries = entries[offset:][:PAGE_SIZE]
    briefings = [entry.result.briefing for entry in entries if entry.result]
    valid_times = {briefing.state.valid_times[row] for briefing in briefings for row in briefing.span.rows}
    block_size = max(1, ceil(len(valid_times) / MAX_WINDS_PER_STRIP))
    times = [*sorted(valid_times), *[None] * (-len(valid_times) % block_size)]
    shared = {"destination": codes[0] if codes else None, "is_comparison": is_comparison}

    def render_row(entry: _Entry) -> RenderedRow:
        if entry.result:
            row = _build_row(queries.build_response(entry.result), times, block_size, form)
        else:
            reasons = [entry.risk["reasons"][0]["message"]]
            row = Row(entry.icao, "unknown", reasons, None, [], [], entry.icao in queries.airports)
        content = render_fragment("board_row.html", row=row, form=form, root=root, **shared)
        return RenderedRow(content, row.icao, row.response["name"] if row.response else "", row.level)

    def get_row(entry: _Entry) -> RenderedRow:
        """Return the cached row while all that it shows is unchanged. A comparison shows ages in minutes."""
        if not entry.result or is_comparison or form.is_past:
            return render_row(entry)
        cached, briefing = entry.result
        state_inputs = cached.state.airport, cached.revision, cached.changes_at, briefing.operation
        time_inputs = entry.risk, briefing.staleness, floor_time(form.now, HOUR), times
        key = "board row", entry.icao, *form.values.items()
        inputs = state_inputs, time_inputs, form.errors, shared
        return cache.get_or_render(key, inputs, partial(render_row, entry))

    return {
        **shared,
        "rows": [get_row(entry) for entry in entries],
        "times": times,
        "block_size": block_size,
        "requested": requested,
        "page": page,
        "ranking_batch_size": RANKING_BATCH_SIZE if len(codes) > RANKING_BATCH_SIZE else None,
    }


def _brief_entries(queries: ForecastQueries, codes: list[str], form: Form) -> list[_Entry]:
    """Return a board entry with the risk of each of `codes`, which is unknown if it cannot be briefed."""

    def brief_airports(query: ForecastQuery) -> tuple[list[AirportBriefing], list[Problem]]:
        results, problems = queries.brief_airports(codes, query)
        if results and results[0].briefing.state.airport.icao == codes[0]:
            raise_if_runway_missing(results[0].briefing, query)
        return results, problems

    results, problems = form.run_query(brief_airports)
    entries = [
        _Entry(result.briefing.state.airport.icao, result.briefing.risk, result.briefing.probability, result)
        for result in results
    ]
    for problem in problems:
        icao = problem["icao"]
        detail = problem["detail"] if icao in queries.airports else describe_unserved_airport(icao)
        entries.append(_Entry(icao, build_risk([{"code": "stale", "message": detail}]), 1, None))
    return entries


def _build_row(forecast: ForecastReply, times: list[datetime | None], block_size: int, form: Form) -> Row:
    """Build an airport's board row, with the strongest wind in each `block_size` of `times`."""
    by_time: dict[datetime | None, Hour] = {hour["valid_time"]: hour for hour in forecast["hours"]}
    hours = [by_time.get(time) for time in times]
    winds = [
        max(filter(None, hours[start : start + block_size]), key=_rank_wind, default=None)
        for start in range(0, len(hours), block_size)
    ]
    reasons = [reason["message"] for reason in forecast["risk"]["reasons"]]
    reasons += [item["message"] for item in forecast["warnings"] if item["message"] not in " ".join(reasons)]
    strips = _build_strips(forecast, hours, form)
    return Row(forecast["icao"], forecast["risk"]["level"], reasons, forecast, winds, strips)


def _rank_wind(hour: Hour) -> tuple[bool, float]:
    """Return a sort key that grows with the hour's gust, with a gale highest."""
    return hour["gale"], hour["gust_kt"]


def _build_strips(forecast: ForecastReply, hours: list[Hour | None], form: Form) -> list[Strip]:
    """Build one strip for all of the airport's limits, and then one for each limit from the form."""
    limits, reliable = forecast["limits"], is_reliable(forecast, form)
    airport_limit_count = len(limits) - _count_form_limits(forecast, form)
    groups = [slice(0, airport_limit_count)] if airport_limit_count else []
    groups += [slice(index, index + 1) for index in range(airport_limit_count, len(limits))]
    strips = []
    for group in groups:
        names = [limit["name"] for limit in limits[group]]
        name, values = names[0], ""
        if group.start < airport_limit_count:
            name = f"airport's {', '.join(names)}" if len(names) < 3 else f"airport's {len(names)} limits"
        if len(names) == 1 and not limits[group.start]["sectors"]:
            runways = format_runways([hour["limits"][group.start] for hour in forecast["hours"]])
            values = f"{format_limit_values(limits[group.start])} {runways}".strip()
        cells = [
            build_worst_cell(hour["limits"][group], reliable) if hour else build_cell(None, False)
            for hour in hours
        ]
        strips.append(Strip(name, values, all(limit["verified"] for limit in limits[group]), cells))
    return strips


def _count_form_limits(forecast: ForecastReply, form: Form) -> int:
    """Count the limits that come from the form. They follow the airport's in the response."""
    aircraft = (form.query.aircraft or QUERY_LIMIT_NAME).casefold()
    names = {QUERY_LIMIT_NAME, f"{QUERY_LIMIT_NAME} runway", aircraft}
    return len(list(takewhile(lambda limit: limit["name"].casefold() in names, forecast["limits"][::-1])))
