"""The parameters of a forecast query, parsed from the forms in which people type them."""

import re
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from windvane.domain.airports import Phase, parse_runway_end
from windvane.domain.errors import WindvaneError
from windvane.domain.flights import parse_url_time, resolve_eta
from windvane.domain.times import EPOCH, FORECAST_HOURS

_SPEED_ADVICE = "Give a speed from 0 to 200 knots, such as 20"
_ADVICE = {
    "eta": "Give a time such as 1430Z",
    "hours": f"Give a whole number from 1 to {FORECAST_HOURS}",
    "max_crosswind_kt": _SPEED_ADVICE,
    "max_tailwind_kt": _SPEED_ADVICE,
    "max_wind_kt": _SPEED_ADVICE,
    "min_runway_ft": "Give a length from 0 to 30,000 feet, such as 6000",
    "runway": "Give one runway end, such as 05 or 23L",
    "phase": "Give landing or takeoff",
    "issued_before": "Give a time such as 2026-03-04T10:00Z",
}


class QueryError(WindvaneError):
    def __init__(self, **by_parameter: str) -> None:
        super().__init__(" ".join(f"{name}: {message}" for name, message in by_parameter.items()))
        self.by_parameter = by_parameter


def _make_validator(normalize: Callable[[str], object]) -> BeforeValidator:
    """Return a validator that strips a string and applies `normalize`. Other values pass unchanged."""
    return BeforeValidator(lambda value: normalize(value.strip()) if isinstance(value, str) else value)


def _normalize_knots(text: str) -> str:
    """Drop the unit and convert a decimal comma. "1,000" is ambiguous, and is left to fail validation."""
    return re.sub(r",(?=\d\d?$)", ".", re.sub(r"(?i) *(kts?|kn|knots?)$", "", text))


def _normalize_feet(text: str) -> str:
    """Drop the unit and the thousands separator."""
    return re.sub(r"[,. ](?=\d{3}$)", "", re.sub(r"(?i) *(ft|feet)$", "", text))


def _normalize_runway(text: str) -> str:
    """Return the canonical name of the runway end in `text`, such as "RWY 5", or raise `WindvaneError`."""
    if not (end := parse_runway_end(re.sub(r"(?i)^(runway|rwy?)| ", "", text[:40]))):
        raise WindvaneError(_ADVICE["runway"])
    return end[0]


def _validate_eta(text: str) -> str:
    resolve_eta(text, EPOCH)
    return text


Knots = Annotated[float, Field(ge=0, le=200, allow_inf_nan=False), _make_validator(_normalize_knots)]
Text = Annotated[str, Field(min_length=1, max_length=40), _make_validator(str)]


class ForecastQuery(BaseModel):
    # `use_attribute_docstrings` would inspect every loaded module, a twentieth of a command's start.
    model_config = ConfigDict(frozen=True, extra="forbid")

    eta: Annotated[Text, AfterValidator(_validate_eta)] | None = Field(
        default=None,
        description="An ISO 8601 time, `051430Z` (day, hour, minute), or `1430Z`: the next one, or one up "
        "to 1 h past.",
    )
    hours: Annotated[int, Field(ge=1, le=FORECAST_HOURS)] | None = Field(
        default=None,
        description="How many hours to give, 24 by default. With an ETA, how far `best_window` searches.",
    )
    aircraft: Text | None = Field(default=None, description="A type from the settings.")
    condition: Annotated[Text, AfterValidator(str.lower)] | None = Field(
        default=None,
        description="`dry`, `wet`, `contaminated` or another that the type lists. By default, from the "
        "runway state.",
    )
    phase: Annotated[Phase, _make_validator(lambda text: re.sub("[- ]", "", text.lower()))] | None = Field(
        default=None,
        description="Leaves out the airport's limits for the other phase. With `aircraft`, it is `landing` "
        "by default.",
    )
    max_crosswind_kt: Knots | None = Field(
        default=None, description="A limit of your own, for the mean and for a reported gust."
    )
    max_tailwind_kt: Knots | None = Field(
        default=None, description="A limit of your own, for the mean and for a reported gust."
    )
    max_wind_kt: Knots | None = Field(
        default=None, description="A limit of your own on the mean and a reported gust, from any direction."
    )
    runway: Annotated[str, _make_validator(_normalize_runway)] | None = Field(
        default=None,
        description="The end that your limits are for. By default, the best runway. Of several airports, "
        "the first one's.",
    )
    min_runway_ft: Annotated[float, Field(ge=0, le=30_000), _make_validator(_normalize_feet)] | None = Field(
        default=None, description="Only runways this long count."
    )
    issued_before: Annotated[datetime, _make_validator(lambda text: parse_url_time(text[:40]))] | None = (
        Field(default=None, description="An ISO 8601 time: gives what the service said then.")
    )

    def resolve_eta(self, now: datetime) -> datetime | None:
        return resolve_eta(self.eta, now) if self.eta else None

    @classmethod
    def parse(cls, parameters: Mapping[str, object]) -> Self:
        """Validate `parameters`, or raise `QueryError` with a message for each invalid one."""
        try:
            return cls.model_validate(parameters)
        except ValidationError as invalid:
            messages = {}
            for error in invalid.errors():
                name, cause = str(error["loc"][0]), error.get("ctx", {}).get("error")
                message = cause if isinstance(cause, WindvaneError) else _ADVICE.get(name, error["msg"])
                messages[name] = f"{message}."
            raise QueryError(**messages) from None


DEFAULT_QUERY = ForecastQuery()
