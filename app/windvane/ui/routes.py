"""Page routes and error pages. An error page gives the cause, links to other pages, and keeps refreshing."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles
from sqlalchemy.exc import SQLAlchemyError

from windvane.api.parameters import get_queries, get_response_cache
from windvane.api.responses import build_csv_response, to_problem_error
from windvane.api.routes.flights import read_schedule_body
from windvane.briefing.query import ForecastQuery, QueryError
from windvane.briefing.schemas import Problem, ProblemError
from windvane.domain.airport_directory import search_airports
from windvane.domain.errors import WindvaneError
from windvane.ui import notifications, schedule
from windvane.ui.airport import build_airport_context
from windvane.ui.board import build_board_context
from windvane.ui.flights import LINK_PARAMETERS
from windvane.ui.form import Form, format_url_time
from windvane.ui.paste import PastedSchedule, build_paste_context
from windvane.ui.rendering import render_page
from windvane.ui.search import MAX_NAME_LENGTH, describe_unserved_airport

router = APIRouter(include_in_schema=False)


def register_pages(app: FastAPI) -> None:
    """Add the pages, static files and HTML error pages to the API's `app`. API routes keep JSON errors."""
    app.include_router(router)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for error_type, json_handler in list(app.exception_handlers.items()):
        app.exception_handlers[error_type] = partial(_handle_error, json_handler)


@router.get("/")
def show_board(request: Request) -> Response:
    queries = get_queries(request)
    form = Form(queries, request.query_params.multi_items(), ("icao", *ForecastQuery.model_fields, "page"))
    if url := form.build_redirect_url():
        return RedirectResponse(url, 303)
    context = build_board_context(
        queries, get_response_cache(request), form, request.scope.get("root_path", "")
    )
    return render_page(request, "board.html", form, **context)


@router.get("/airport/{icao}")
def show_airport(icao: str, request: Request) -> Response:
    queries = get_queries(request)
    try:
        queries.find_airport(icao)
    except ProblemError:
        return _handle_airport_name(request, icao)
    names = *ForecastQuery.model_fields, "hour", *LINK_PARAMETERS
    form = Form(queries, request.query_params.multi_items(), names)
    if url := form.build_redirect_url():
        return RedirectResponse(url, 303)
    context = build_airport_context(queries, get_response_cache(request), icao, form)
    return render_page(request, "airport.html", form, **context)


def _handle_airport_name(request: Request, text: str) -> Response:
    """Redirect to the one airport that `text` names, or else list the matches or say why there is none."""
    matches = search_airports(text, get_queries(request).airports.values())
    if len(matches) == 1:
        return RedirectResponse(f"{matches[0].icao}?{request.url.query}".rstrip("?"), 303)
    if matches:
        raise ProblemError(300, f"{len(matches)} airports match “{text[:MAX_NAME_LENGTH]}”.")
    raise ProblemError(404, describe_unserved_airport(text))


@router.get("/notifications")
def show_notifications(request: Request) -> Response:
    queries = get_queries(request)
    form = Form(queries, request.query_params.multi_items(), ["page"], notifications.FILTERS)
    if form.resolve_past_time("since") | form.resolve_past_time("until"):
        return RedirectResponse(form.build_url(), 303)
    context = notifications.build_notifications_context(queries, form)
    return render_page(request, "notifications.html", form, **context)


@router.get("/schedule")
@router.get("/schedule.csv")
def show_watched_schedule(request: Request) -> Response:
    queries = get_queries(request)
    form = Form(queries, request.query_params.multi_items(), schedule.PARAMETERS, schedule.WATCHED_FILTERS)
    if form.resolve_past_time("changed_since"):
        return RedirectResponse(form.build_url(), 303)
    view = schedule.build_watched_view(queries, form)
    if request.url.path.endswith(".csv"):
        return _render_csv(request, form, view)
    context = view.build_context() | build_paste_context(None, form.now)
    return render_page(request, "schedule.html", form, **context)


@router.post("/schedule")
@router.post("/schedule.csv")
async def show_pasted_schedule(request: Request) -> Response:
    return await run_in_threadpool(_render_pasted_schedule, request, await read_schedule_body(request))


def _render_pasted_schedule(request: Request, body: bytes) -> Response:
    """Brief the schedule in the form-encoded `body`. The page retains the pasted text after any error.

    The body's fields override the URL's parameters, and the query string in its `view` replaces both.
    """
    queries = get_queries(request)
    fields = dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))
    pasted = PastedSchedule(*(fields.pop(name, "") for name in PastedSchedule._fields))
    parameters = dict(request.query_params) | fields
    if "view" in fields:
        parameters = dict(parse_qsl(urlsplit(fields["view"]).query))
    parameters.pop("changed_since", None)
    form = Form(queries, parameters.items(), schedule.PARAMETERS, schedule.PASTED_FILTERS)
    pasted = pasted._replace(pasted_at=pasted.pasted_at or format_url_time(form.now))
    context, problem = build_paste_context(pasted, form.now) | {"response": None}, None
    try:
        view = schedule.build_pasted_view(queries, form, pasted.parse(queries))
        if request.url.path.endswith(".csv"):
            return _render_csv(request, form, view)
        context |= view.build_context()
    except (WindvaneError, SQLAlchemyError) as error:
        problem = to_problem_error(error).problem
    page = render_page(request, "schedule.html", form, problem, **context)
    # Back navigation does not repeat a POST, so the browser must cache this page.
    page.headers["Cache-Control"] = "private, no-cache"
    return page


def _render_csv(request: Request, form: Form, view: schedule.ScheduleView) -> Response:
    """Return the listed flights of all pages as CSV. Raise `QueryError` if `form` has errors."""
    if form.errors:
        raise QueryError(**form.errors)
    return build_csv_response(request, view.encode_csv(), f"flights-{form.now:%Y%m%dT%H%MZ}.csv")


_PAGE_ENDPOINTS = {show_board, show_airport, show_notifications, show_watched_schedule, show_pasted_schedule}


async def _handle_error(json_handler: Callable[..., Any], request: Request, error: Exception) -> Any:
    """Render an error page for a page's route, or for a browser at an unknown path; else return JSON."""
    endpoint = request.scope.get("endpoint")
    is_unknown_page = (
        request.scope["type"] == "http" and not endpoint and "text/html" in request.headers.get("Accept", "")
    )
    if is_unknown_page:
        error = ProblemError(404, "There is no page at this address.")
    elif endpoint not in _PAGE_ENDPOINTS:
        return await json_handler(request, error)
    return await run_in_threadpool(_render_error_page, request, to_problem_error(error).problem)


def _render_error_page(request: Request, problem: Problem) -> Response:
    """Render `problem`, with links to the airports that the last segment of the path may name."""
    queries, airports = get_queries(request), []
    if problem["status"] < 500:
        with suppress(WindvaneError, SQLAlchemyError):
            segment = request.url.path.rstrip("/").rpartition("/")[2]
            airports = search_airports(segment, queries.airports.values())
    query = f"?{request.url.query}".rstrip("?") if problem["status"] == 300 else ""
    form = Form(queries, [], ())
    return render_page(request, "problem.html", form, problem, airports=airports, airport_query=query)
