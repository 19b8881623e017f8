"""The briefing for one airport. The API, the pages, the terminal and the alerts all call `brief_airport`."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from windvane.briefing.assessment import LimitAssessment
from windvane.briefing.formatting import format_day_time
from windvane.briefing.limits import Assessments, LimitSet, UnusableLimit
from windvane.briefing.operation import Operation
from windvane.briefing.query import ForecastQuery
from windvane.briefing.reasons import Segment, assess_risk, assess_segments
from windvane.briefing.runway_state import RunwayState
from windvane.briefing.schemas import ForecastWarning, Risk, Status
from windvane.briefing.span import BriefingSpan
from windvane.briefing.state import AirportState
from windvane.briefing.status import RequestTime, derive_status
from windvane.domain.errors import WindvaneError
from windvane.domain.times import DEFAULT_HOURS


class OutsideForecastError(WindvaneError):
    """The forecast has none of the requested hours."""


@dataclass(slots=True)
class Briefing:
    state: AirportState
    operation: Operation
    now: datetime
    span: BriefingSpan
    segments: list[Segment]
    """The worst is first. There are several only if there is no ETA, and the runway state changes."""
    staleness: list[ForecastWarning]
    risk: Risk

    @property
    def status(self) -> Status:
        return derive_status(self.staleness)

    @property
    def runway_state(self) -> RunwayState:
        """The runway state of the first of `segments`."""
        return self.segments[0].runway_state

    @property
    def condition_note(self) -> str | None:
        return next(filter(None, (segment.limits.condition_note for segment in self.segments)), None)

    @property
    def limits(self) -> Assessments:
        """The assessment of each limit, usable or not, in the first of `segments`."""
        return self.segments[0].limits.assessments

    @property
    def usable_limits(self) -> list[LimitAssessment]:
        return self.segments[0].limits.usable

    @property
    def probability(self) -> float | None:
        """The highest deciding probability of the limits, or None if there is none."""
        if len(self.segments) == 1:
            return self.segments[0].probability
        return max((item.probability for item in self.segments if item.probability is not None), default=None)

    @property
    def chronological_segments(self) -> list[Segment]:
        return sorted(self.segments, key=lambda segment: segment.span.rows.start)

    @property
    def counted_runways(self) -> list[str]:
        """The names of the runway ends that are usable in any of the hours, and of the requested end."""
        runways, operation = self.state.runways, self.operation
        usable = {
            end
            for segment in self.segments
            for end in operation.drop_runway().filter_runways(runways, segment.runway_state.overrides)
        }
        return [end.name for end in runways if end in usable or end.name == operation.runway]

    def align_limits(self, limits: LimitSet) -> Assessments:
        """Return a segment's `limits` with one entry for each of `self.limits`.

        They differ at most in the last entry, the unusable limit that stands for a closed runway.
        """
        return (*limits.assessments, *self.limits[len(limits.assessments) :])[: len(self.limits)]

    def iter_warnings(self) -> Iterator[ForecastWarning]:
        """Yield the warnings on freshness, reports, runways, limits, the model's range and the TAF."""
        state = self.state
        yield from self.staleness
        yield from _iter_report_warnings(state)
        if not state.runways:
            message = "No runway's heading is known, so crosswinds are missing. The settings can give it."
            yield ForecastWarning(code="runways_missing", message=message)
        if state.limits is None:
            message = (
                "The limits of that time are not known: an earlier version of Windvane stored this forecast."
            )
            yield ForecastWarning(code="limits_not_known", message=message)
        for limit in self.limits:
            if isinstance(limit, UnusableLimit):
                yield ForecastWarning(code="limit_unusable", message=limit.message)
        if note := self.condition_note:
            yield ForecastWarning(code="condition_not_listed", message=note)
        is_beyond, rows = state.forecast.is_beyond_training, self.span.rows
        if is_beyond is not None and any(is_beyond[rows.start : rows.stop].tolist()):
            message = "This wind is stronger than any that the model was trained on, so it is less sure."
            yield ForecastWarning(code="beyond_training", message=message)
        yield from self.span.iter_warnings(state)


def brief_airport(
    state: AirportState,
    request_time: RequestTime,
    operation: Operation,
    eta: datetime | None = None,
    hours: int = DEFAULT_HOURS,
) -> Briefing:
    """Assess the limits and the risk for the window around `eta`, or else for the next `hours`."""
    request_time = request_time.clamp_to(state.forecast.issued_at)
    span = BriefingSpan.from_state(state, request_time.now, eta, hours)
    segments, staleness = assess_segments(state, operation, span), state.list_staleness(request_time)
    risk = assess_risk(state, span, segments, staleness)
    return Briefing(state, operation, request_time.now, span, segments, staleness, risk)


def brief_for_query(
    state: AirportState, request_time: RequestTime, operation: Operation, query: ForecastQuery
) -> Briefing:
    """Brief the hours that `query` selects, or raise `OutsideForecastError` if none is forecast."""
    request_time = request_time.clamp_to(state.forecast.issued_at)
    eta = query.resolve_eta(request_time.now)
    briefing = brief_airport(state, request_time, operation, eta, query.hours or DEFAULT_HOURS)
    if briefing.span.rows:
        return briefing
    first, last = max(briefing.span.next_hour, state.valid_times[0]), state.valid_times[-1]
    coverage = f"{state.airport.icao} is forecast from {format_day_time(first)} to {format_day_time(last)}."
    if not eta:
        raise OutsideForecastError(f"GFS lacks those hours: {coverage}")
    cause = "past" if eta < first else "beyond the forecast" if eta > last else "in a gap in GFS"
    raise OutsideForecastError(f"The ETA {format_day_time(eta)} {eta.year} is {cause}: {coverage}")


def _iter_report_warnings(state: AirportState) -> Iterator[ForecastWarning]:
    """Yield a warning if the forecast did not use the latest report, or its gust."""
    if not (report := state.latest_report):
        return
    if report.time != state.forecast.last_report_at:
        message = (
            "The latest report is not in this forecast: it is very new, or its wind is missing or in doubt."
        )
        yield ForecastWarning(code="report_not_used", message=message)
    elif report.gust_ms and state.rejected_part == "gust":
        message = (
            "The latest report's gust is in doubt, so it is not in this forecast. It counts for the risk."
        )
        yield ForecastWarning(code="gust_not_used", message=message)
