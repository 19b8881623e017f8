"""Prometheus metrics. No label names an airport, so the series count is independent of the airport count."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from types import SimpleNamespace
from typing import get_args

from fastapi import APIRouter, Request, Response
from prometheus_client import CollectorRegistry, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_LATEST
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from windvane.alerts.outbox import read_outbox_status
from windvane.api.parameters import check_parameters, get_queries, get_response_cache
from windvane.api.queries import ForecastQueries
from windvane.api.responses import STORE_UNREADABLE, Body, describe_problems
from windvane.api.routes.status import check_database, get_current_freshness
from windvane.api.watched_flights import read_schedule_error
from windvane.briefing.schemas import Status
from windvane.briefing.status import RequestTime, derive_status
from windvane.domain.times import DAY, floor_time
from windvane.storage.health import JobStatus, get_clock_problem
from windvane.verification.scores import score_horizons

router = APIRouter(tags=["service"])

LATENCY_BUCKETS_S = (0.001, 0.005, 0.025, 0.05, 0.25, 1, 5)
RECENT_DAYS = 3
# The sums change once an hour, and reading them is most of a scrape's cost.
SCORES_REFRESH_PERIOD = timedelta(minutes=10)


@router.get(
    "/metrics",
    operation_id="metrics_metrics_get",
    summary="For Prometheus",
    response_class=Response,
    responses={
        200: {"content": {"text/plain": {"schema": {"type": "string"}}}},
        **describe_problems(STORE_UNREADABLE),
    },
)
def get_metrics(request: Request) -> Response:
    check_parameters(request.query_params)
    check_database(request)
    queries = get_queries(request)
    now = queries.clock()
    scores = get_response_cache(request).get_or_render(
        ("score metrics",),
        floor_time(now, SCORES_REFRESH_PERIOD),
        lambda: Body.from_content(_encode_metrics(_build_score_metrics(queries, now))),
    )
    content = generate_latest(request.app.state.metrics) + _encode_metrics(
        _iter_service_metrics(queries, now)
    )
    return Response(content + scores.content, media_type=CONTENT_TYPE_LATEST)


class LatencyMiddleware:
    """Records each request's time to the start of its response, by route and status."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._latency = Histogram(
            "windvane_request_seconds",
            "Time to answer.",
            ["route", "code"],
            registry=registry,
            buckets=LATENCY_BUCKETS_S,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_s = time.perf_counter()

        def record_latency(status: int) -> None:
            route = getattr(scope.get("route"), "path", "other")
            self._latency.labels(route, status).observe(time.perf_counter() - start_s)

        async def send_and_record(message: Message) -> None:
            if message["type"] == "http.response.start":
                record_latency(message["status"])
            await send(message)

        try:
            await self._app(scope, receive, send_and_record)
        except Exception:
            record_latency(500)
            raise


def _encode_metrics(metrics: Iterable[Metric]) -> bytes:
    """Encode `metrics` in Prometheus's text format."""
    return generate_latest(SimpleNamespace(collect=lambda: metrics))


def _iter_service_metrics(queries: ForecastQueries, now: datetime) -> Iterator[Metric]:
    """Yield the metrics that are read at each scrape: of the settings, store, airports, schedule and jobs."""
    if queries.simulated:
        yield GaugeMetricFamily("windvane_simulated", "This is the demo.", 1)
    has_error = queries.live.reload_error is not None
    yield GaugeMetricFamily("windvane_settings_refused", "The newest settings file has an error.", has_error)
    statuses = queries.reader.read_job_statuses()
    problem = queries.reader.get_write_problem()
    yield GaugeMetricFamily("windvane_store_unwritable", "The store cannot be written.", bool(problem))
    yield from _iter_airport_metrics(queries, RequestTime(now, get_clock_problem(statuses, now), problem))
    yield from _iter_schedule_metrics(queries, now)
    yield from _build_job_metrics(statuses, now)


def _iter_airport_metrics(queries: ForecastQueries, request_time: RequestTime) -> Iterator[Metric]:
    """Yield gauges of the airports by status, and of the age of the cycles, forecasts and reports."""
    summaries, now = queries.reader.read_summaries(queries.airports).values(), request_time.now
    counts = Counter[str](
        derive_status(freshness.list_warnings(request_time))
        for summary in summaries
        if (freshness := get_current_freshness(summary, now))
    )
    counts["unavailable"] = len(queries.airports) - counts.total()
    airports = GaugeMetricFamily("windvane_airports", "Airports by status.", labels=["status"])
    for status in (*get_args(Status), "unavailable"):
        airports.add_metric([status], counts[status])
    yield airports
    report_times = [summary.last_report_at for summary in summaries]
    for name, subject, select, times in (
        ("cycle", "the oldest GFS cycle in use", min, [summary.cycle for summary in summaries]),
        ("issue", "the oldest forecast in force", min, [summary.issued_at for summary in summaries]),
        ("report", "the newest usable report of any airport", max, report_times),
    ):
        if known_times := list(filter(None, times)):
            age_s = (now - select(known_times)).total_seconds()
            yield GaugeMetricFamily(f"windvane_{name}_age_seconds", f"Age of {subject}.", age_s)


def _iter_schedule_metrics(queries: ForecastQueries, now: datetime) -> Iterator[Metric]:
    """Yield gauges of the watched schedule and of the waiting alerts."""
    with queries.reader.engine.connect() as connection:
        outbox = read_outbox_status(connection)
    watched = queries.served_airports.get_schedule().watched
    problem_count = len(watched.list_problems(now))
    oldest_age_s = (now - (outbox.oldest_created_at or now)).total_seconds()
    for name, description, value in (
        ("schedule_refused", "The newest schedule cannot be used.", bool(read_schedule_error(queries))),
        ("schedule_flights", "Flights that are still to come.", len(watched.get_upcoming_ids(now))),
        ("schedule_problems", "Rows and columns of the schedule that are not used.", problem_count),
        ("alerts_waiting", "Alerts that are still to be delivered.", outbox.waiting_count),
        ("alerts_waiting_seconds", "Age of the oldest of them.", oldest_age_s),
    ):
        yield GaugeMetricFamily(f"windvane_{name}", description, value)


def _build_job_metrics(statuses: Mapping[str, JobStatus], now: datetime) -> Iterable[Metric]:
    """Return metrics of each job's failure count and the time since its last success."""
    labels = ["source"]
    failures = CounterMetricFamily("windvane_source_failures", "Failed runs of each job.", labels=labels)
    ages = GaugeMetricFamily(
        "windvane_source_success_age_seconds", "Since each last did work.", labels=labels
    )
    for name, status in statuses.items():
        failures.add_metric([name], status.failures)
        if status.succeeded_at:
            ages.add_metric([name], (now - status.succeeded_at).total_seconds())
    return failures, ages


def _build_score_metrics(queries: ForecastQueries, now: datetime) -> Iterable[Metric]:
    """Return gauges of the last `RECENT_DAYS` of verification scores, by forecaster and horizon."""
    scope = f"over {RECENT_DAYS} days and all airports"
    families = [
        GaugeMetricFamily(f"windvane_recent_{name}", f"{subject}, {scope}.", labels=["forecast", "horizon"])
        for name, subject in (
            ("cases", "Hours scored"),
            ("speed_mae_knots", "Mean speed error"),
            ("within_20deg_ratio", "Direction hits"),
        )
    ]
    sums = queries.reader.iter_daily_sums(queries.airports, now.date() - (RECENT_DAYS - 1) * DAY)
    for band in score_horizons(sums):
        for name in ("windvane", "gfs", "persistence"):
            scores, horizon = band[name], f"{band['from_horizon_h']}-{band['to_horizon_h']}h"
            values = scores["cases"], scores["speed_mae_kt"], scores["share_within_20deg"]
            for family, value in zip(families, values, strict=True):
                if value is not None:
                    family.add_metric([name, horizon], value)
    return families
