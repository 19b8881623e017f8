"""The template context of an airport's page."""

from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

from windvane.api.queries import AirportBriefing, ForecastQueries
from windvane.api.response_cache import ResponseCache
from windvane.api.routes.status import build_verification_response, read_recent_sums
from windvane.briefing import formatting
from windvane.briefing.query import ForecastQuery
from windvane.briefing.schemas import ProblemError
from windvane.briefing.schemas.forecast import ForecastReply, Hour
from windvane.domain.airports import Airport
from windvane.domain.times import DEFAULT_HOURS, FORECAST_HOURS, HOUR, floor_time
from windvane.ui.cells import build_limit_rows, get_best_window, is_reliable, summarize_limits
from windvane.ui.charts import AloftChart, draw_aloft_chart, draw_compass, draw_meteogram
from windvane.ui.flights import find_watched_flight, resolve_linked_operation
from windvane.ui.form import Form, format_url_time
from windvane.ui.rendering import render_fragment
from windvane.ui.search import raise_if_runway_missing

# Verification and winds aloft cost more than the rest of the page, and seldom change.
FRAGMENT_REFRESH_PERIOD = timedelta(minutes=5)


class HourRow(NamedTuple):
    """The formatted cells of one row in the table of hours."""

    url: str
    time: str
    speed_range: str
    p_gust: str
    peak_kt: int
    confidence: str
    runway: str
    headwind: str
    crosswind: str


class Fragment(NamedTuple):
    content: str
    """Rendered markup, or the reason why there are no winds aloft."""
    chart: AloftChart | None = None


def build_airport_context(
    queries: ForecastQueries, cache: ResponseCache, code: str, form: Form
) -> dict[str, Any]:
    """Return the template variables of an airport's page: its forecast, limits, charts and scores."""
    watched_flight = find_watched_flight(queries, form, queries.find_airport(code).icao)
    eta_forecast = _get_eta_forecast(queries, code, form) if form.eta else None
    hour_count = form.query.hours or DEFAULT_HOURS
    if eta_forecast and eta_forecast["window"]["end"] > form.now + hour_count * HOUR:
        hour_count = FORECAST_HOURS
    all_hours = {"eta": None, "hours": hour_count}
    result = form.run_query(
        lambda query: _brief_airport(queries, code, form, query.model_copy(update=all_hours))
    )
    forecast, state = queries.build_response(result), result.briefing.state
    hours, reliable, icao = forecast["hours"], is_reliable(forecast, form), forecast["icao"]
    selected = _find_selected_hour(hours, form.values.get("hour"), form.eta or form.now)
    printed = _find_selected_hour(hours, None, form.eta) if form.eta else selected
    summaries = summarize_limits(eta_forecast or forecast, reliable)
    best = get_best_window(eta_forecast or forecast)
    url_prefix = f"{form.build_url(hour=None)}&hour=".replace("?&", "?")
    period, aloft = floor_time(queries.clock(), FRAGMENT_REFRESH_PERIOD), None
    if queries.has_aloft and not form.is_past:
        # New winds aloft increase the airport's revision.
        inputs = state.airport, result.cached.revision, period
        render_aloft = partial(_render_aloft, queries, icao, hour_count)
        aloft = cache.get_or_render(("aloft chart", icao, hour_count), inputs, render_aloft)
    render_verification = partial(_render_verification, queries, state.airport)
    return {
        "response": forecast,
        "risk_response": eta_forecast or forecast,
        "reliable": reliable,
        "selected": selected,
        "printed": printed,
        "is_best": [bool(best and best["start"] <= hour["valid_time"] <= best["end"]) for hour in hours],
        "watched_flight": watched_flight,
        "summaries": summaries,
        "limit_rows": build_limit_rows(forecast, summaries, reliable),
        "hour_rows": [_format_hour_row(url_prefix, hour) for hour in hours],
        # `/forecast` cannot apply every type's limits, so its CSV would have a lower risk than the page.
        "has_csv": not result.briefing.operation.unknown_aircraft,
        "csv_query": form.build_link_query(
            ForecastQuery.model_fields,
            eta=None,
            hours=len(hours),
            condition=form.values.get("condition") or form.values.get("scheduled"),
            format="csv",
        ),
        "meteogram": draw_meteogram(hours, state, result.briefing.now, form.eta),
        "compasses": {index: draw_compass(forecast, hours[index]) for index in {selected, printed}},
        "aloft": aloft,
        "verification": cache.get_or_render(("verification tables", icao), period, render_verification),
    }


def _brief_airport(queries: ForecastQueries, code: str, form: Form, query: ForecastQuery) -> AirportBriefing:
    """Brief the airport with the form's operation, and raise if it lacks the requested runway."""
    result = queries.brief_airport(code, query, partial(resolve_linked_operation, form.values))
    raise_if_runway_missing(result.briefing, query)
    return result


def _get_eta_forecast(queries: ForecastQueries, code: str, form: Form) -> ForecastReply | None:
    """Return the forecast for the ETA's window, or reject the `eta` field if it is outside the forecast."""
    try:
        return queries.build_response(form.run_query(partial(_brief_airport, queries, code, form)))
    except ProblemError as error:
        if error.problem["status"] != 422:
            raise
        form.reject_fields({"eta": str(error)})
        return None


def _find_selected_hour(hours: list[Hour], requested: str | None, default: datetime) -> int:
    """Return the index of the `requested` hour or, if it is absent or past, of that nearest to `default`."""
    times = [hour["valid_time"] for hour in hours]
    for index, time in enumerate(times):
        if requested and requested[:16] == format_url_time(time)[:16]:
            return index
    return min(range(len(times)), key=lambda index: abs(times[index] - default))


def _format_hour_row(url_prefix: str, hour: Hour) -> HourRow:
    """Format `hour` as a row of the hourly table, with a link that selects it."""
    time, wind = hour["valid_time"], formatting.get_selected_runway(hour)
    low_kt, high_kt = map(formatting.round_knots, (hour["speed_p10_kt"], hour["speed_p90_kt"]))
    return HourRow(
        url=url_prefix + format_url_time(time),
        time=f"{time.day:02d} {time.hour:02d}Z",
        speed_range=f"{low_kt}–{high_kt}",
        p_gust=formatting.format_percent(hour["p_gust"]),
        peak_kt=formatting.round_knots(hour["gust_p90_kt"]),
        confidence=formatting.format_direction_confidence(hour),
        runway=wind["runway"] if wind else "",
        headwind=formatting.format_headwind(wind) if wind else "",
        crosswind=formatting.format_crosswind(wind) if wind else "",
    )


def _render_aloft(queries: ForecastQueries, icao: str, hour_count: int) -> Fragment:
    """Render the aloft chart, or the reason why there is none: the rest of the page does not need it."""
    try:
        chart = draw_aloft_chart(queries.get_aloft(icao, hour_count))
    except ProblemError as error:
        return Fragment(str(error))
    return Fragment(render_fragment("aloft_chart.html", chart=chart), chart)


def _render_verification(queries: ForecastQueries, airport: Airport) -> Fragment:
    verification = build_verification_response(queries, airport, read_recent_sums(queries, airport))
    return Fragment(
        render_fragment("verification.html", verification=verification, simulated=queries.simulated)
    )
