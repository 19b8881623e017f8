"""Response models that only the API uses: watched flights, alerts, verification, airports and health."""

from datetime import datetime
from typing import Annotated, Literal, NotRequired

from pydantic import Field

from windvane.alerts.changes import Cause
from windvane.alerts.messages import AlertType
from windvane.briefing.schemas import (
    ForecastWarning,
    Probability,
    ResponseSchema,
    Risk,
    RiskLevel,
    Schema,
    Status,
)
from windvane.briefing.schemas.flights import FlightReply, RowProblem
from windvane.verification.schemas import Verification


class LastChange(Schema):
    time: datetime
    previous_level: RiskLevel
    causes: list[Cause]
    message: Annotated[str, Field(examples=["It was low until 4 Mar 10:31Z. Why: a new report."])]


class FlightChange(Schema):
    time: datetime
    kind: Literal["new", "rerouted", "removed"]
    """A diversion is `rerouted` too."""
    id: str
    flight: str
    destination: str
    previous_destination: str | None
    eta: datetime
    message: Annotated[str, Field(examples=["XY123 to LPMA, ETA 4 Mar 11:30Z, was removed."])]


class WatchedFlightReply(FlightReply):
    id: str
    """Of this day's flight. A delay, an aircraft swap, a reroute or a diversion does not change it."""
    last_change: LastChange | None
    """Null if the level has been the same since the flight was first seen."""


class WatchedFlightsReply(ResponseSchema):
    flights: list[WatchedFlightReply]
    """The highest risk first. A flight is listed until 2 h after its ETA."""
    problems: list[RowProblem]
    """First any fault of the whole schedule, and then each row that could not be read."""
    changed_at: datetime | None
    """When this version of the schedule was first read."""
    changes: list[FlightChange] | None
    """Since `changed_since`, the oldest first. Null if the schedule of that time is not known."""


class Alternate(Schema):
    icao: str
    risk: Risk
    p_exceeded: Probability | None


class AlertData(Schema):
    flight: str | None
    icao: str | None
    risk: Risk | None
    previous_level: RiskLevel | None
    time: NotRequired[datetime | None]
    """The ETA, or at the origin the ETD."""
    p_exceeded: NotRequired[Probability | None]
    previous_p_exceeded: NotRequired[Probability | None]
    causes: NotRequired[list[Cause]]
    best_alternate: NotRequired[Alternate | None]
    flights: NotRequired[list[str]]
    """The flights that a grouped message is about."""
    airports: NotRequired[list[str]]
    cause: NotRequired[str]
    """Which fault a `service.late` or `service.recovered` is about."""
    title: Annotated[str, Field(examples=["HIGH wind risk: XY123 to LPMA, ETA 4 Mar 11:30Z"])]
    text: str
    link: str | None


class Alert(Schema):
    """`type`, `timestamp` and `data` are the webhook's body."""

    type: AlertType
    timestamp: datetime
    data: AlertData
    id: str
    """The `webhook-id`."""
    receiver: Annotated[str, Field(examples=["madeira-desk"])]
    """The receiver's name at that time."""
    destination: int | None
    """Which of the `[[alerts]]` tables, from 1. Null if it has been removed."""
    status: Literal["waiting", "sent", "overtaken"]
    sent_at: datetime | None
    problem: str | None
    """Why the last try failed."""
    closed_at: datetime | None
    """When it was replaced, or its subject was no longer watched. Null while it is in force."""


class AlertsReply(ResponseSchema):
    alerts: list[Alert]
    """Oldest first, and one for each destination."""
    has_more: bool
    """Ask again, with the last `timestamp` as `since`."""


class VerificationReply(ResponseSchema, Verification):
    """The first forecast of each hour, as issued, against the report nearest to each of its hours."""


class ServedAirport(Schema):
    icao: Annotated[str, Field(examples=["LPMA"])]
    name: Annotated[str, Field(examples=["Madeira Airport"])]
    latitude: Annotated[float, Field(examples=[32.6979])]
    longitude: Annotated[float, Field(examples=[-16.7745])]
    status: Status | Literal["unavailable"]
    warnings: Annotated[list[ForecastWarning], Field(examples=[[]])]
    issued_at: datetime | None
    gfs_cycle: datetime | None
    last_report_at: datetime | None
    basis: Literal["local", "generic"] | None
    gfs_history_pct: Annotated[int | None, Field(examples=[100])]
    """How far the backfill has come. Null if it is off or has not begun."""
    report_history_pct: Annotated[int | None, Field(examples=[100])]


class AirportsReply(ResponseSchema):
    airports: list[ServedAirport]


class HealthReply(ResponseSchema):
    status: Literal["ok"]
