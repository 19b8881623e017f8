"""Queries the record of alerts: what was said, when, and to whom."""

from collections.abc import Generator, Iterator, Mapping
from datetime import datetime
from typing import Self

import orjson
from pydantic import BaseModel, ConfigDict
from sqlalchemy import ColumnElement, Connection, func, or_, select

from windvane.alerts.messages import Alert
from windvane.alerts.outbox import StoredAlert
from windvane.alerts.routing import normalize_flight_name
from windvane.briefing.query import QueryError
from windvane.domain.airport_directory import to_icao
from windvane.domain.errors import WindvaneError
from windvane.domain.flights import parse_url_time
from windvane.domain.times import DAY
from windvane.storage.tables import alerts

_BOOLEANS = {"true": True, "1": True, "on": True, "false": False, "0": False}
_MAX_TEXT_LENGTH = 100


class AlertFilter(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    since: datetime | None = None
    """An ISO 8601 time, which is included. By default a day before `until`, and with `open` no limit."""
    until: datetime | None = None
    """An ISO 8601 time, which is included."""
    flight: str | None = None
    """Only alerts that name this flight, including those for an airport that list it."""
    icao: str | None = None
    """Only alerts about this airport, by its ICAO or IATA code."""
    receiver: str | None = None
    """Only alerts to the receiver of this name."""
    open: bool = False
    """Only alerts that are still in force, or that were at `until`."""

    @classmethod
    def parse(cls, parameters: Mapping[str, str]) -> Self:
        """Parse the URL `parameters`, of which an empty one is ignored, or raise `QueryError`."""
        values = {name: text for name in cls.model_fields if (text := parameters.get(name, "").strip())}
        parsed = cls(**{name: _parse_value(name, text) for name, text in values.items()})
        if parsed.since and parsed.until and parsed.until < parsed.since:
            raise QueryError(until=f"{values['until']!r} is before since, {values['since']!r}.")
        return parsed


def _parse_value(name: str, text: str) -> object:
    """Parse the text of the filter parameter `name`, or raise `QueryError`."""
    if len(text) > _MAX_TEXT_LENGTH or not text.isprintable():
        raise QueryError(**{name: f"Expected at most {_MAX_TEXT_LENGTH} printable characters."})
    if name in ("since", "until"):
        try:
            return parse_url_time(text)
        except (ValueError, WindvaneError):
            raise QueryError(**{name: f"{text[:40]!r} is not a time such as 2026-03-04T10:00Z."}) from None
    if name == "open":
        if text.lower() not in _BOOLEANS:
            raise QueryError(open=f"{text[:40]!r} is neither true nor false.")
        return _BOOLEANS[text.lower()]
    return to_icao(text) if name == "icao" else text


def iter_alerts(
    connection: Connection, alert_filter: AlertFilter, now: datetime, *, newest_first: bool = False
) -> Generator[tuple[StoredAlert, Alert]]:
    """Yield each stored alert that passes `alert_filter`, with its parsed body. A corrupt one is skipped."""
    flight, icao = alert_filter.flight and normalize_flight_name(alert_filter.flight), alert_filter.icao
    query = select(alerts).where(*_iter_conditions(alert_filter, now))
    query = query.order_by(alerts.c.number.desc() if newest_first else alerts.c.number)
    with connection.execute(query.execution_options(yield_per=1000)) as rows:
        for stored in (StoredAlert(*row) for row in rows):
            try:
                data = (alert := stored.alert)["data"]
            except (orjson.JSONDecodeError, KeyError, TypeError):
                continue
            has_flight = not flight or flight in map(normalize_flight_name, list_flight_names(alert))
            if has_flight and (not icao or icao in (data["icao"], *data.get("airports", ()))):
                yield stored, alert


def list_flight_names(alert: Alert) -> list[str]:
    """Return the flight that `alert` is about, or the flights that it lists."""
    data = alert["data"]
    return [data["flight"]] if data["flight"] else data.get("flights", [])


def _iter_conditions(alert_filter: AlertFilter, now: datetime) -> Iterator[ColumnElement[bool]]:
    """Yield the SQL conditions that `alert_filter` puts on the alerts table.

    Those on the body only spare the parsing of most other bodies.
    """
    until = alert_filter.until
    if alert_filter.since or not alert_filter.open:
        yield alerts.c.created_at >= (alert_filter.since or (until or now) - DAY)
    if until:
        yield alerts.c.created_at <= until
    if alert_filter.open:
        yield (
            or_(alerts.c.closed_at.is_(None), alerts.c.closed_at > until)
            if until
            else alerts.c.closed_at.is_(None)
        )
    if alert_filter.receiver:
        yield alerts.c.receiver == alert_filter.receiver
    if alert_filter.icao:
        yield alerts.c.body.contains(f'"{alert_filter.icao}"', autoescape=True)
    if alert_filter.flight and alert_filter.flight.isascii():
        quoted = orjson.dumps(normalize_flight_name(alert_filter.flight)).decode()
        yield func.replace(alerts.c.body, " ", "").icontains(quoted, autoescape=True)
