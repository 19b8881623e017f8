"""A page's query form and links. An invalid field is marked and ignored, and the forecast is still shown."""

from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import datetime
from typing import NamedTuple, TypeVar
from urllib.parse import parse_qsl, urlencode

from starlette.datastructures import QueryParams

from windvane.api.parameters import check_parameters
from windvane.api.queries import ForecastQueries
from windvane.briefing.query import DEFAULT_QUERY, ForecastQuery, QueryError
from windvane.briefing.risk import RISK_RANK
from windvane.briefing.schemas import RiskLevel
from windvane.domain.errors import WindvaneError
from windvane.domain.flights import resolve_eta
from windvane.domain.times import DAY, DEFAULT_HOURS, FORECAST_HOURS, HOUR


class Field(NamedTuple):
    label: str
    placeholder: str = ""
    """Empty for a number."""
    options: Mapping[str, str] = {}
    """Labels by value. Empty for a text input."""
    value: str = ""


class Page(NamedTuple):
    number: int
    page_count: int
    rows: slice
    row_count: int
    """On all pages."""


HOUR_CHOICES = 6, 12, DEFAULT_HOURS, FORECAST_HOURS
QUERY_FIELDS = {
    "icao": Field("Destination, alternates", "all airports"),
    "eta": Field("ETA, UTC", "e.g. 1430Z"),
    "aircraft": Field("Aircraft"),
    "condition": Field("Condition"),
    "phase": Field("Phase"),
    "max_crosswind_kt": Field("Max cross, kt"),
    "max_tailwind_kt": Field("Max tail, kt"),
    "max_wind_kt": Field("Max wind, kt"),
    "runway": Field("Runway", "best"),
    "min_runway_ft": Field("Min runway, ft"),
    "hours": Field("Hours", options={"" if h == DEFAULT_HOURS else str(h): str(h) for h in HOUR_CHOICES}),
}
LIMIT_PARAMETERS = "max_crosswind_kt", "max_tailwind_kt", "max_wind_kt", "min_runway_ft", "issued_before"
COMMON_PARAMETERS = "aircraft", "condition", *LIMIT_PARAMETERS

ResultT = TypeVar("ResultT")


class Form:
    def __init__(
        self,
        queries: ForecastQueries,
        parameters: Iterable[tuple[str, str]],
        names: Collection[str],
        filters: Mapping[str, Field] = {},
    ) -> None:
        """Parse `parameters`, raising `ProblemError` for one that is in neither `names` nor `filters`.

        A filter selects rows and changes no risk. A name that has no field is a hidden input.
        """
        # Browsers submit empty fields too.
        filled = QueryParams([(name, text.strip()) for name, text in parameters if text.strip()])
        check_parameters(filled, *filters, *names)
        self._aircraft_types, self._names, self._filters = queries.live.current.aircraft, names, filters
        self._request_time = queries.clock()
        self.values = {name: filled[name] for name in (*filters, *names) if name in filled}
        if "icao" in filled:
            self.values["icao"] = ",".join(filled.getlist("icao"))
        self.errors: dict[str, str] = {}
        self.filter_errors: dict[str, str] = {}
        self.query = DEFAULT_QUERY
        self.reject_fields({})

    def reject_fields(self, errors: Mapping[str, str]) -> None:
        """Record `errors` by field name, and parse `query` again from the remaining fields."""
        self.errors |= errors
        names = ForecastQuery.model_fields.keys() - self.errors.keys() - self._filters.keys()
        try:
            self.query = ForecastQuery.parse(
                {name: text for name, text in self.values.items() if name in names}
            )
        except QueryError as error:
            self.reject_fields(error.by_parameter)

    def run_query(self, function: Callable[[ForecastQuery], ResultT]) -> ResultT:
        """Return `function(query)`, retrying without each field that it rejects, such as an unknown type."""
        try:
            return function(self.query)
        except QueryError as error:
            # If the default phase or condition is rejected, the cause is the aircraft type.
            messages = error.by_parameter.items()
            errors = {name if getattr(self.query, name) else "aircraft": text for name, text in messages}
            if not any(getattr(self.query, name) for name in errors):
                raise
            self.reject_fields(errors)
            return self.run_query(function)

    def parse_filters(self, parse: Callable[[dict[str, str]], ResultT]) -> ResultT:
        """Return `parse` of the filters' values, retrying without each one that it rejects."""
        names = self._filters.keys() - self.filter_errors.keys()
        try:
            return parse({name: text for name, text in self.values.items() if name in names})
        except QueryError as error:
            if names.isdisjoint(error.by_parameter):
                raise
            self.filter_errors |= error.by_parameter
            return self.parse_filters(parse)

    def resolve_past_time(self, name: str) -> bool:
        """Replace a value such as `0600Z` by its last occurrence, and return whether the value changed."""
        try:
            text = format_url_time(resolve_eta(self.values.get(name, ""), self.now - DAY + HOUR * 61 / 60))
        except WindvaneError:
            return False
        has_changed, self.values[name] = text != self.values[name], text
        return has_changed

    @property
    def now(self) -> datetime:
        """The page's reference time: `issued_before` if that is past, or else the request's time."""
        return min(self._request_time, self.query.issued_before or self._request_time)

    @property
    def is_past(self) -> bool:
        return self.now == self.query.issued_before

    @property
    def eta(self) -> datetime | None:
        return self.query.resolve_eta(self.now)

    def adjust_level(self, level: RiskLevel) -> RiskLevel:
        """Raise `level` to at least `unknown` if a field was rejected: it might have raised the risk."""
        return max(level, "unknown", key=RISK_RANK.__getitem__) if self.errors else level

    def build_url(self, **changes: object) -> str:
        """Return this page's query string with `changes` applied. A value of None removes a parameter."""
        return encode_query_string({**self.values, **changes})

    def build_link_query(self, names: Iterable[str] = COMMON_PARAMETERS, **extra: object) -> str:
        """Return the query string for a link to another page: the parameters in `names`, and `extra`."""
        return encode_query_string({name: self.values.get(name) for name in names} | extra)

    def build_navigation_queries(self) -> dict[str, str]:
        """Return the top bar's query strings by path. A flight's own values never reach another page.

        Neither does a type or condition reach the schedule, where it would apply to rows that have none.
        """
        if "flight" in self._names and "flight" in self.values:
            schedule = values = dict(parse_qsl(self.values.get("list", "")))
        else:
            names = COMMON_PARAMETERS if "changed_since" in self._filters else LIMIT_PARAMETERS
            schedule, values = {name: self.values.get(name, "") for name in names}, self.values
        parameters: dict[str, Mapping[str, object]] = {
            "/schedule": schedule,
            "/": {name: values.get(name) for name in COMMON_PARAMETERS},
            "/notifications": {"until": values.get("issued_before")},
        }
        return {path: encode_query_string(items).rstrip("?") for path, items in parameters.items()}

    def get_page(self, row_count: int, page_size: int) -> Page:
        """Return the page that the `page` parameter selects, or the first if there is no such page."""
        starts = range(0, max(row_count, 1), page_size)
        index = next((index for index in range(len(starts)) if str(index + 1) == self.values.get("page")), 0)
        rows = slice(starts[index], min(starts[index] + page_size, row_count))
        return Page(index + 1, len(starts), rows, row_count)

    def get_label(self, name: str) -> str:
        return (self._filters.get(name) or QUERY_FIELDS.get(name) or Field(name)).label

    def get_hidden_fields(self) -> dict[str, str]:
        """Return the parameters that have no visible field, which the form must still submit."""
        visible = {*QUERY_FIELDS, *self._filters, "page"}
        return {name: text for name, text in self.values.items() if name not in visible}

    def list_filter_fields(self) -> dict[str, Field]:
        return {name: _fill_field(field, self.values.get(name, "")) for name, field in self._filters.items()}

    def list_query_fields(self) -> dict[str, Field]:
        """List the visible fields of the query. An unset select with a single option is omitted."""
        values, options = self.values | self._format_short_eta(), self._build_options()
        fields = {
            name: _fill_field(field._replace(options=options.get(name, field.options)), values.get(name, ""))
            for name, field in QUERY_FIELDS.items()
            if name in self._names
        }
        return {name: field for name, field in fields.items() if len(field.options) != 1}

    def _format_short_eta(self) -> dict[str, str]:
        """Return the `eta` field as DDHHMMZ, if that resolves to the same time."""
        eta = self.eta
        if eta and resolve_eta(short_eta := f"{eta:%d%H%M}Z", self.now) == eta:
            return {"eta": short_eta}
        return {}

    def build_redirect_url(self) -> str | None:
        """Return the URL with the ETA's full date, if it lacks it: `2050Z` would roll over on a refresh."""
        if (eta := self.eta) and self.values["eta"] != format_url_time(eta):
            return self.build_url(eta=format_url_time(eta))
        return None

    def _build_options(self) -> dict[str, dict[str, str]]:
        """Return the choices of the aircraft, condition and phase selects, as labels by value."""
        types, is_schedule = self._aircraft_types, "eta" not in self._names
        conditions = (name for aircraft in types.values() for name in (*aircraft.landing, *aircraft.takeoff))
        return {
            "aircraft": {"": "as listed" if is_schedule else "none"} | {name: name for name in types},
            "condition": {"": "as listed" if is_schedule else "auto"} | {name: name for name in conditions},
            "phase": {"": "landing" if self.query.aircraft else "any"}
            | ({} if self.query.aircraft else {"landing": "landing"})
            | {"takeoff": "take-off"},
        }


def _fill_field(field: Field, value: str) -> Field:
    """Return `field` with `value`, which is added to a select's options if they lack it."""
    options = field.options
    if options and value not in options:
        options = {key: text for key, text in options.items() if text != value} | {value: value}
    return field._replace(options=options, value=value)


def format_url_time(time: datetime) -> str:
    return f"{time:%Y-%m-%dT%H:%M}Z"


def encode_query_string(parameters: Mapping[str, object]) -> str:
    """Return "?" and the `parameters` that are neither None nor empty."""
    return "?" + urlencode(
        {name: value for name, value in parameters.items() if value not in (None, "")}, safe=":,"
    )
