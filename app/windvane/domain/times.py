"""Timezone-aware UTC times and forecast horizons.

Arrays store times as whole hours or seconds since 1970, in names that end in `epoch_h` or `epoch_s`.
Every command imports this module at startup, so it must not import NumPy.
"""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Annotated, Any

Clock = Callable[[], datetime]

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
SECOND = timedelta(seconds=1)
HOUR = timedelta(hours=1)
DAY = timedelta(days=1)

FORECAST_HOURS = 48  # the maximum horizon
DEFAULT_HOURS = 24  # the default horizon of a response or a hindcast
# One extra hour keeps a response complete while the next forecast is being computed.
ISSUED_HOURS = FORECAST_HOURS + 1
STEP_HOURS = 3  # between a weather model's steps; STF-T fills in the other hours


class _ConvertToUtc:
    """A pydantic validator that imports pydantic only when a schema is built."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic import AfterValidator

        return handler(Annotated[source, AfterValidator(lambda time: time.astimezone(UTC))])


UtcTime = Annotated[datetime, _ConvertToUtc()]
"""A field that pydantic reads with `tzinfo` set to `UTC`.

Pydantic's own `tzinfo` is a new object for each value, which makes each comparison many times slower.
"""


def utc_now() -> datetime:
    return datetime.now(UTC)


def as_utc(time: datetime) -> datetime:
    """Convert `time` to UTC. A naive time is assumed to be UTC, whatever the host's zone."""
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def parse_time(text: str) -> datetime:
    try:
        return as_utc(datetime.fromisoformat(text.strip().upper()))
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not an ISO 8601 time such as 2026-03-04T10:00Z") from None


def format_time(time: datetime) -> str:
    return f"{time:%Y-%m-%dT%H:%M:%SZ}"


def floor_time(time: datetime, interval: timedelta) -> datetime:
    return time - (time - EPOCH) % interval


def to_epoch_h(time: datetime) -> int:
    """Return the number of whole hours from 1970 to `time`."""
    return (time - EPOCH) // HOUR


@lru_cache(maxsize=1000)
def from_epoch_h(epoch_h: int) -> datetime:
    return EPOCH + int(epoch_h) * HOUR
