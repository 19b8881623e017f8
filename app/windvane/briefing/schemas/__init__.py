"""The response models that every view shares. They are TypedDicts, whose docstrings are the OpenAPI text."""

from http import HTTPStatus
from typing import Annotated, Literal, NotRequired, TypeVar

import orjson
from pydantic import ConfigDict, Field, with_config
from typing_extensions import TypedDict

from windvane.domain.errors import WindvaneError

RiskLevel = Literal["high", "watch", "unknown", "low"]
ReasonCode = Literal[
    "likely_over",
    "report_over",
    "taf_over",
    "gale",
    "may_be_over",
    "taf_may_be_over",
    "taf_may_be_gale",
    "rests_on_one_runway",
    "no_limits",
    "limit_unusable",
    "stale",
    "window_incomplete",
    "report_unreadable",
    "taf_unreadable",
    "report_was_over",
    "variable_tailwind",
    "thunderstorm",
    "no_limit_in_direction",
    "taf_cancelled",
    "aircraft_unknown",
    "condition_not_listed",
]
ConditionSource = Literal["request", "override", "schedule", "weather", "default"]

Status = Literal["ok", "degraded", "late"]
WarningCode = Literal[
    "clock_wrong",
    "gfs_late",
    "issue_late",
    "reports_missing",
    "no_reports",
    "report_not_used",
    "gust_not_used",
    "runways_missing",
    "limit_unusable",
    "limits_not_known",
    "beyond_training",
    "taf_withdrawn",
    "taf_unreadable",
    "taf_misses_eta",
    "window_partly_past",
    "window_beyond_forecast",
    "window_has_gap",
    "condition_not_listed",
]

Probability = Annotated[float, Field(ge=0, le=1)]
Direction = Annotated[int, Field(ge=10, le=360, multiple_of=10)]


@with_config(ConfigDict(use_attribute_docstrings=True))
class Schema(TypedDict):
    pass


class ResponseSchema(Schema):
    simulated: NotRequired[Literal[True]]
    """Only from the demo, whose weather is not real."""


class ForecastWarning(Schema):
    code: WarningCode
    message: str


class Reason(Schema):
    code: ReasonCode
    message: Annotated[
        str, Field(examples=['The latest report, 35034KT at 08:00Z, is over the limit "landing 05".'])
    ]


class Risk(Schema):
    """It weighs the forecast, the reports and the TAF. It is advisory, and never a "go" or a "no go"."""

    level: RiskLevel
    reasons: list[Reason]
    """All that apply, the gravest first."""


class Problem(ResponseSchema):
    """RFC 9457."""

    type: Annotated[str, Field(examples=["about:blank"])]
    title: str
    status: int
    detail: str
    """The cause, and what to do."""
    icao: NotRequired[str]


ResponseT = TypeVar("ResponseT", bound=ResponseSchema)


def encode_json(response: object) -> bytes:
    return orjson.dumps(response, option=orjson.OPT_UTC_Z | orjson.OPT_OMIT_MICROSECONDS)


def mark_simulated(response: ResponseT, simulated: bool) -> ResponseT:
    """Set the `simulated` field of `response` in place if `simulated`, and return `response`."""
    if simulated:
        response["simulated"] = True
    return response


class ProblemError(WindvaneError):
    """An error that carries its `Problem` response."""

    def __init__(self, status: int, detail: str, icao: str | None = None) -> None:
        super().__init__(detail)
        self.problem = Problem(
            type="about:blank", title=HTTPStatus(status).phrase, status=status, detail=detail
        )
        if icao is not None:
            self.problem["icao"] = icao
