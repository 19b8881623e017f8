"""The day at a glance: each airport at which flights are at risk, with its wind on one time line."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from windvane.api.queries import ForecastQueries
from windvane.briefing.airport import Briefing
from windvane.briefing.formatting import format_day_time, format_period
from windvane.briefing.risk import RISK_RANK, classify_probability
from windvane.briefing.schemas import RiskLevel
from windvane.briefing.schemas.flights import AirportRisk, FlightReply
from windvane.domain.errors import WindvaneError
from windvane.domain.times import DEFAULT_HOURS, FORECAST_HOURS, HOUR, floor_time
from windvane.ui.flights import is_active, list_counted_airports
from windvane.ui.form import Form

MAX_TIME_LINES = 30
# A shorter lull does not end a period.
MIN_LULL_HOURS = 3
AT_RISK: tuple[RiskLevel, ...] = "high", "watch"


class Exposure(NamedTuple):
    """A flight's landing or take-off that is at risk."""

    flight: FlightReply
    airport: AirportRisk
    time: datetime


class TimeLine(NamedTuple):
    """SVG paths, in which x counts hours from the start of the axis."""

    period: str
    later_period_count: int
    bars: dict[RiskLevel, str]
    flight_ticks: str


class WindEvent(NamedTuple):
    icao: str
    name: str
    level: RiskLevel
    flight_count: int
    high_count: int
    time_line: TimeLine | None
    """None beyond the first `MAX_TIME_LINES`."""


class Overview(NamedTuple):
    events: list[WindEvent]
    hour_count: int
    ticks: list[tuple[int, str]]
    """Hours from the start of the axis, and the label."""


def group_exposures(flights: Iterable[FlightReply]) -> dict[str, list[Exposure]]:
    """Return the landings and take-offs at `watch` or `high`, by ICAO code."""
    exposures = defaultdict(list)
    for flight in flights:
        if flight["risk"]["level"] in AT_RISK and is_active(flight):
            for airport in list_counted_airports(flight):
                if airport["risk"]["level"] in AT_RISK and airport["time"]:
                    exposures[airport["icao"]].append(Exposure(flight, airport, airport["time"]))
    return exposures


def build_overview(queries: ForecastQueries, form: Form, exposures: dict[str, list[Exposure]]) -> Overview:
    """Build one wind event for each airport of `exposures`, sorted by `high` flights and flight count."""
    start, airports = floor_time(form.now, HOUR), queries.airports
    last_time = max((item.time for items in exposures.values() for item in items), default=start)
    hour_count = DEFAULT_HOURS if last_time < start + DEFAULT_HOURS * HOUR else FORECAST_HOURS + 1
    events = []
    for icao, items in exposures.items():
        high_count = len({id(item.flight) for item in items if item.airport["risk"]["level"] == "high"})
        name, level = airports[icao].name if icao in airports else "", AT_RISK[not high_count]
        events.append(
            WindEvent(icao, name, level, len({id(item.flight) for item in items}), high_count, None)
        )
    events.sort(key=lambda event: (not event.high_count, -event.flight_count, event.icao))
    for index, event in enumerate(events[:MAX_TIME_LINES]):
        items = exposures[event.icao]
        levels = _list_hourly_levels(queries, form, items, start)
        events[index] = event._replace(time_line=_draw_time_line(levels, items, start))
    step_h = 3 if hour_count == DEFAULT_HOURS else 6
    times = [(x, start + x * HOUR) for x in range(1, hour_count)]
    ticks = [(x, f"{t:%H}" if t.hour else f"{t.day} {t:%b}") for x, t in times if not t.hour % step_h]
    return Overview(events, hour_count, ticks)


def _list_hourly_levels(
    queries: ForecastQueries, form: Form, exposures: Sequence[Exposure], start: datetime
) -> list[RiskLevel]:
    """Return the level of each hour from `start`: that of its flights, or of the forecast if it is higher.

    The forecast is held against the limits of the first flight, which has the highest risk.
    """
    flight, airport, _ = exposures[0]
    changes = {"aircraft": flight["aircraft"] or form.query.aircraft, "hours": FORECAST_HOURS}
    changes["phase"] = "takeoff" if airport is flight["origin"] else "landing"
    try:
        briefing = queries.brief_airport(airport["icao"], form.query.model_copy(update=changes)).briefing
    except WindvaneError:  # such as an unknown type, which leaves the flights' own hours
        timed_levels = []
    else:
        timed_levels = list(_iter_forecast_levels(briefing))
    levels: list[RiskLevel] = ["low"] * (FORECAST_HOURS + 1)
    for time, level in timed_levels + [(item.time, item.airport["risk"]["level"]) for item in exposures]:
        index = min(max((time - start) // HOUR, 0), FORECAST_HOURS)
        levels[index] = max(levels[index], level, key=RISK_RANK.__getitem__)
    return levels


def _iter_forecast_levels(briefing: Briefing) -> Iterator[tuple[datetime, RiskLevel]]:
    """Yield each hour's time and the risk level that its forecast alone gives."""
    state = briefing.state
    for segment in briefing.segments:
        for row in segment.span.rows:
            p_exceeded = max((limit.p_exceeded[row] for limit in segment.limits.usable), default=0)
            yield (
                state.valid_times[row],
                "high" if state.forecast_gales[row] else classify_probability(p_exceeded),
            )


def _draw_time_line(levels: Sequence[RiskLevel], exposures: Sequence[Exposure], start: datetime) -> TimeLine:
    """Build an event's time line: bars for the hours at risk, flight marks and the first period's text."""
    bars: dict[RiskLevel, str] = {}
    periods: list[range] = []
    for level, group in groupby(range(len(levels)), levels.__getitem__):
        if level in AT_RISK:
            hours = list(group)
            bars[level] = f"{bars.get(level, '')}M{hours[0]} 0h{len(hours)}v7H{hours[0]}z"
            is_continued = periods and hours[0] - periods[-1].stop < MIN_LULL_HOURS
            periods.append(range(periods.pop().start if is_continued else hours[0], hours[-1] + 1))
    offsets_h = sorted({round(max((item.time - start) / HOUR, 0), 1) for item in exposures})
    # The period that is quoted is the first to touch a flight.
    first, *later = [period for period in periods if period.stop > offsets_h[0] - 0.05] or periods[-1:]
    end = start + first.stop * HOUR
    # The forecast starts at the next hour, so a period that starts there may have begun.
    text = (
        format_period(start + first.start * HOUR, end)
        if first.start > 1
        else f"Now to {format_day_time(end)}"
    )
    if first.stop == len(levels):
        text = text.replace(" to ", " to at least ")
    return TimeLine(text, len(later), bars, "".join(f"M{x:g} 7v4" for x in offsets_h))
