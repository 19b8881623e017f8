"""The template contexts of the alerts: their own page, and the summary of open ones on the schedule."""

from collections import defaultdict
from datetime import datetime
from typing import Any, NamedTuple, cast

from windvane.alerts import messages
from windvane.alerts.history import AlertFilter, list_flight_names
from windvane.api.queries import ForecastQueries
from windvane.api.routes.alerts import list_alerts
from windvane.api.schemas import Alert
from windvane.briefing.query import QueryError
from windvane.briefing.risk import RISK_RANK
from windvane.briefing.schemas import RiskLevel
from windvane.domain.times import DAY, parse_time
from windvane.ui.form import Field, Form, format_url_time
from windvane.ui.search import resolve_airports

PAGE_SIZE = 100
# An alert goes out up to 48 h before its flight.
FLIGHT_LOOKBACK = 3 * DAY
FILTERS = {
    "flight": Field("Flight", "all"),
    "icao": Field("Airport", "code or name"),
    "receiver": Field("Receiver", "all"),
    "open": Field("State", options={"": "any", "true": "open"}),
    "since": Field("From, UTC", "e.g. 0600Z"),
    "until": Field("To, UTC", "now"),
}


class AlertGroup(NamedTuple):
    """The open alerts of one airport, or of the service."""

    icao: str | None
    title: str
    """That of the newest."""
    level: RiskLevel | None
    opened_at: datetime
    receivers: list[str]
    alert_count: int
    waiting_count: int


class OpenAlerts(NamedTuple):
    groups: list[AlertGroup]
    alert_count: int
    flight_states: dict[str, str]
    """"waiting" if any open alert of the flight is, or else "sent"; by flight name."""


def build_notifications_context(queries: ForecastQueries, form: Form) -> dict[str, Any]:
    """Return the template variables of the notifications page: one page of the filtered alerts."""

    def parse(values: dict[str, str]) -> AlertFilter:
        """Parse the filter `values`, in which the airport may be given by name."""
        if icaos := resolve_airports(queries, values.pop("icao", "")):
            if len(icaos) > 1:
                raise QueryError(icao=f"Choose one of {', '.join(icaos[:10])}.")
            values["icao"] = icaos[0]
        return AlertFilter.parse(values)

    alert_filter = form.parse_filters(parse)
    if not (alert_filter.since or alert_filter.open):
        since = (alert_filter.until or form.now) - (FLIGHT_LOOKBACK if alert_filter.flight else DAY)
        alert_filter = alert_filter.model_copy(update={"since": since})
    response = list_alerts(queries, alert_filter, newest_first=True)
    alerts = response["alerts"]
    page = form.get_page(len(alerts), PAGE_SIZE)
    return {
        "filter": alert_filter,
        "alerts": [(_get_timestamp(alert), alert) for alert in alerts[page.rows]],
        "page": page,
        "waiting_count": sum(alert["status"] == "waiting" for alert in alerts),
        "earlier_url": response["has_more"]
        and form.build_url(until=format_url_time(_get_timestamp(alerts[-1])), page=None),
        "has_receivers": bool(queries.live.current.alerts),
    }


def summarize_open_alerts(queries: ForecastQueries, form: Form) -> OpenAlerts | None:
    """Group the alerts that are open at the page's time. None if there is neither one nor a receiver."""
    alerts = list_alerts(queries, AlertFilter(open=True, until=form.now if form.is_past else None))["alerts"]
    if not (alerts or queries.live.current.alerts):
        return None
    by_subject: dict[str, list[Alert]] = defaultdict(list)
    flight_states: dict[str, str] = {}
    for alert in alerts:
        data = alert["data"]
        by_subject[data["icao"] or data["title"]].append(alert)
        for name in list_flight_names(cast(messages.Alert, alert)):
            is_waiting = alert["status"] == "waiting" or flight_states.get(name) == "waiting"
            flight_states[name] = "waiting" if is_waiting else "sent"
    groups = [_build_group(group) for group in by_subject.values()]
    groups.sort(
        key=lambda group: (group.level is not None, -RISK_RANK[group.level or "low"], group.opened_at)
    )
    return OpenAlerts(groups, len(alerts), flight_states)


def _get_timestamp(alert: Alert) -> datetime:
    """Parse the timestamp, which `list_alerts` leaves as the text of the stored body."""
    return parse_time(str(alert["timestamp"]))


def _build_group(alerts: list[Alert]) -> AlertGroup:
    """Summarize related open `alerts`: their highest level, latest title, receivers and counts."""
    levels = [risk["level"] for alert in alerts if (risk := alert["data"]["risk"])]
    return AlertGroup(
        icao=alerts[0]["data"]["icao"],
        title=alerts[-1]["data"]["title"],
        level=max(levels, key=RISK_RANK.__getitem__, default=None),
        opened_at=_get_timestamp(alerts[0]),
        receivers=sorted({alert["receiver"] for alert in alerts if alert["receiver"]}),
        alert_count=len(alerts),
        waiting_count=sum(alert["status"] == "waiting" for alert in alerts),
    )
