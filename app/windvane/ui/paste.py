"""A pasted schedule. The service stores none, so the page sends these fields again with each request."""

from datetime import datetime
from typing import Any, NamedTuple

from windvane.api.queries import ForecastQueries
from windvane.api.routes.flights import parse_posted_schedule
from windvane.briefing.flight_query import FlightsQuery
from windvane.briefing.formatting import format_day_time, format_relative_day
from windvane.domain.flights import ETA_LOOKBACK, parse_url_time
from windvane.domain.schedule import Schedule
from windvane.domain.times import DAY, HOUR
from windvane.ui.form import format_url_time

# Text that is briefed again after this long is another shift's, and its times are resolved afresh.
MAX_REFERENCE_AGE = 12 * HOUR


class PastedSchedule(NamedTuple):
    schedule: str
    date: str
    """The day of rows that have none. If empty, their next occurrence after `pasted_at`."""
    pasted_at: str
    """When the text was first briefed. It stays, or `1430Z` would roll over to the next day."""

    def parse(self, queries: ForecastQueries) -> Schedule:
        """Parse the pasted text as a schedule, as of the time at which it was pasted."""
        values = {"issued_before": self.pasted_at, "date": self.date or None}
        query = FlightsQuery.parse(values)
        return parse_posted_schedule(self.schedule.encode(), queries.clock(), query.issued_before, query.date)


def build_paste_context(pasted: PastedSchedule | None, now: datetime) -> dict[str, Any]:
    """Return the choices of day, and the reference time that the paste form sends. Empty means its own."""
    reference = _get_reference_time(pasted, now)
    start = f"from {format_day_time(reference - ETA_LOOKBACK)}" if reference else "from an hour ago"
    options = {"": f"the 24 h {start}"}
    for time in now, now + DAY, now + 2 * DAY:
        day = format_relative_day(time, now) or f"{time:%A}"
        options[f"{time:%Y-%m-%d}"] = f"{day}, {time.day} {time:%b}"
    if pasted:
        options.setdefault(pasted.date, pasted.date)
    return {
        "pasted": pasted,
        "day_options": options,
        "next_pasted_at": format_url_time(reference) if reference else "",
    }


def _get_reference_time(pasted: PastedSchedule | None, now: datetime) -> datetime | None:
    """Return when the schedule was pasted, or None unless that is within `MAX_REFERENCE_AGE`."""
    try:
        time = parse_url_time(pasted.pasted_at if pasted else "")
    except ValueError:
        return None
    return time if now - MAX_REFERENCE_AGE < time <= now else None
