"""The record of alerts."""

from itertools import islice
from typing import cast

from fastapi import APIRouter, Request, Response

from windvane.alerts.history import AlertFilter, iter_alerts
from windvane.alerts.routing import read_identities, resolve_receivers
from windvane.api.parameters import check_parameters, get_queries
from windvane.api.queries import ForecastQueries
from windvane.api.responses import STORE_UNREADABLE, ProblemDoc, build_json_response, describe_problems
from windvane.api.schemas import Alert, AlertsReply
from windvane.briefing.schemas import mark_simulated

router = APIRouter(tags=["flights"])

_INVALID_FILTER = ProblemDoc(
    422, "A parameter is wrong.", "since: 'soon' is not a time such as 2026-03-04T10:00Z."
)
MAX_ALERTS = 10_000
_PARAMETERS = [
    {"name": name, "in": "query", "required": False, "description": field.description}
    | {"schema": {"type": "boolean"} if name == "open" else {"type": "string", "default": ""}}
    for name, field in AlertFilter.model_fields.items()
]


@router.get(
    "/alerts",
    operation_id="alerts_alerts_get",
    summary="The alerts, as they were sent",
    response_model=AlertsReply,
    responses=describe_problems(_INVALID_FILTER, STORE_UNREADABLE),
    openapi_extra={"parameters": _PARAMETERS},
)
def get_alerts(request: Request) -> Response:
    check_parameters(request.query_params, *AlertFilter.model_fields)
    return build_json_response(
        request, list_alerts(get_queries(request), AlertFilter.parse(request.query_params))
    )


def list_alerts(
    queries: ForecastQueries,
    alert_filter: AlertFilter,
    max_count: int = MAX_ALERTS,
    *,
    newest_first: bool = False,
) -> AlertsReply:
    """Return the oldest `max_count` alerts that pass `alert_filter`, or the newest."""
    with queries.reader.engine.connect() as connection:
        receivers, _ = resolve_receivers(queries.live.current.alerts, read_identities(connection))
        matches = iter_alerts(connection, alert_filter, queries.clock(), newest_first=newest_first)
        alerts = [
            alert
            | {"id": row.id, "receiver": row.receiver, "status": row.status, "sent_at": row.sent_at}
            | {"problem": row.problem, "closed_at": row.closed_at}
            | {"destination": receiver.number if (receiver := receivers.get(row.destination)) else None}
            for row, alert in islice(matches, max_count + 1)
        ]
        matches.close()
    response = AlertsReply(alerts=cast(list[Alert], alerts[:max_count]), has_more=len(alerts) > max_count)
    return mark_simulated(response, queries.simulated)
