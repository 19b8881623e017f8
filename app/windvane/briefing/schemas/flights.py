"""The response models of a schedule's briefing."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from windvane.briefing.schemas import ConditionSource, Probability, Problem, ResponseSchema, Risk, Schema
from windvane.domain.flights import FlightStatus


class AirportRisk(Schema):
    icao: Annotated[str, Field(examples=["LPMA"])]
    time: datetime | None
    """The ETA, or at the origin the ETD."""
    risk: Risk
    p_exceeded: Annotated[Probability | None, Field(examples=[0.78])]
    """The highest of the limits' chances, for any report in the window."""
    wind: Annotated[str | None, Field(examples=["01018G29KT"])]
    """The forecast for the nearest hour that is still to come."""
    runway: str | None
    """The end that the schedule names. Null means the best one."""
    condition: Annotated[str | None, Field(examples=["dry"])]
    """The runway condition. Null if the airport could not be briefed."""
    condition_source: ConditionSource | None
    condition_note: Annotated[str | None, Field(examples=[None])]
    """Says which limits were used, if the type does not list the condition."""


class FlightReply(Schema):
    flight: Annotated[str, Field(examples=["XY123"])]
    aircraft: str | None
    condition: str | None
    risk: Risk
    """The worse of the destination's and the origin's."""
    destination: AirportRisk
    alternates: list[AirportRisk]
    """The lowest risk first."""
    origin: AirportRisk | None
    has_left: bool
    """If so, the origin does not count. Unless the schedule says otherwise, it is so 1 h after the ETD."""
    flight_status: FlightStatus
    """`arrived` and `cancelled` flights come last, and raise no alert."""
    diverted_from: str | None
    """The planned destination of a flight that is judged at `diverted_to`."""
    std: datetime | None
    sta: datetime
    """The scheduled time. The time that is judged is under `destination`."""


class RowProblem(Problem):
    row: int | None
    """The line of a table, or the place in a JSON list. Null for a fault of the whole schedule."""
    flight: str | None


class FlightsReply(ResponseSchema):
    flights: list[FlightReply]
    """The highest risk first: `high`, `watch`, `unknown`, `low`."""
    problems: list[RowProblem]
    """One for each row that could not be read."""
