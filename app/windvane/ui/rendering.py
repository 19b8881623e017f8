"""Template rendering. Text is escaped, and the content security policy blocks other hosts."""

import re
from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from windvane.alerts.outbox import read_outbox_status
from windvane.api.parameters import get_queries
from windvane.api.queries import ForecastQueries
from windvane.api.watched_flights import read_schedule_error
from windvane.briefing import formatting
from windvane.briefing.schemas import Problem
from windvane.domain.times import HOUR
from windvane.domain.weather_models import get_weather_model
from windvane.ui import cells, charts, flights
from windvane.ui.form import COMMON_PARAMETERS, Form, encode_query_string, format_url_time

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'",
    "X-Content-Type-Options": "nosniff",
}


class _KeyFirstEnvironment(Environment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """Look up a dictionary's key first. Jinja tries the attribute first, which slows the board by 9%."""
        if type(obj) is dict and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)


def _wrap_weather_groups(text: str) -> Markup:
    """Escape `text`, and prevent a line break after the sign of a weather group such as `-SHRA`."""
    return Markup(
        re.sub(r"(?<!\w)[-+][A-Z]{2,10}\b", r'<span class="nowrap">\g<0></span>', str(escape(text)))
    )


_TEMPLATES = _KeyFirstEnvironment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals.update(formatting=formatting, cells=cells, charts=charts, pasted=None, HOUR=HOUR)
_TEMPLATES.globals.update(get_weather_model=get_weather_model, format_flight_status=flights.format_status)
_TEMPLATES.globals.update(common_parameters=COMMON_PARAMETERS, encode_query_string=encode_query_string)
_TEMPLATES.filters.update(
    url_time=format_url_time,
    day_time=formatting.format_day_time,
    percent=formatting.format_percent,
    knots=formatting.round_knots,
    nowrap_groups=_wrap_weather_groups,
)


def render_page(
    request: Request, template: str, form: Form, problem: Problem | None = None, **context: Any
) -> HTMLResponse:
    """Render `template` with the status of `problem`, or 422 if the form has errors, or else 200."""
    queries = get_queries(request)
    page = _TEMPLATES.get_template(template).render(
        root=request.scope.get("root_path", ""),
        simulated=queries.simulated,
        service_errors=_list_service_errors(queries, can_read_database=not problem),
        uses_open_meteo=bool(queries.live.current.open_meteo_url),
        now=queries.clock(),
        form=form,
        problem=problem,
        **context,
    )
    is_invalid = form.errors or form.filter_errors
    return HTMLResponse(page, problem["status"] if problem else 422 if is_invalid else 200, _HEADERS)


def render_fragment(template: str, **context: Any) -> Markup:
    return Markup(_TEMPLATES.get_template(template).render(context))


def _list_service_errors(queries: ForecastQueries, *, can_read_database: bool) -> list[str]:
    """List the errors of the settings, the schedule and alert delivery, which every page shows."""
    errors = [queries.live.reload_error]
    if can_read_database:
        errors.append(read_schedule_error(queries))
        if queries.live.current.alerts:
            with queries.reader.engine.connect() as connection:
                errors.append(read_outbox_status(connection).problem)
    return list(filter(None, errors))
