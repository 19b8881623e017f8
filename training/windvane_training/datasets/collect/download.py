"""What the downloads from all sources share: a cost estimate, a progress bar, and retries."""

import sys
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from threading import Event
from typing import Self, TypeVar

import rich.progress
from tenacity import RetryCallState, Retrying, retry_if_exception, wait_exponential

from windvane.sources.http import FailureKind, SourceError

Result = TypeVar("Result")
Echo = Callable[[str], None]

INITIAL_BACKOFF_S = 4.0
MAX_BACKOFF_S = 128
# The backoff doubles at each attempt, so a busy service is retried for four minutes.
MAX_ATTEMPTS = {
    FailureKind.NOT_PUBLISHED: 1,
    FailureKind.BAD_RESPONSE: 3,
    FailureKind.THROTTLED: 7,
    FailureKind.UNREACHABLE: 7,
}


class Progress:
    """Counts requests, from any number of threads. In a terminal, it shows a bar while it is entered."""

    def __init__(self, name: str, total: int, echo: Echo) -> None:
        self.stopping = Event()
        self._name, self._echo = name, echo
        self._bar = rich.progress.Progress(transient=True, disable=not sys.stdout.isatty())
        self._task = self._bar.add_task(name, total=total)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.live.stop()

    def log(self, message: str) -> None:
        self._echo(f"{self._name}: {message}")

    def count_request(self) -> None:
        """Advance the progress bar by one request."""
        self._bar.advance(self._task)

    def call_with_retry(
        self, function: Callable[[], Result], attempts: Mapping[FailureKind, int] = MAX_ATTEMPTS
    ) -> Result:
        """Call `function`, and retry a `SourceError` with backoff up to the `attempts` for its kind."""
        failures = Counter[FailureKind]()

        def should_stop(state: RetryCallState) -> bool:
            kind = _get_error(state).kind
            failures[kind] += 1
            return self.stopping.is_set() or failures[kind] >= attempts[kind]

        return Retrying(
            retry=retry_if_exception(lambda error: isinstance(error, SourceError)),
            stop=should_stop,
            wait=wait_exponential(INITIAL_BACKOFF_S, max=MAX_BACKOFF_S),
            before_sleep=lambda state: self.log(f"{_get_error(state)} Retry in {state.upcoming_sleep:g} s."),
            sleep=self._sleep,
            reraise=True,
        )(function)

    def _sleep(self, seconds: float) -> None:
        """Sleep for `seconds`, or until `stopping` is set."""
        self.stopping.wait(seconds)


@dataclass(frozen=True, slots=True)
class Download:
    """The pending requests to one source, their estimated cost, and the function that runs them."""

    name: str
    request_count: int
    size_bytes: float
    duration_s: float
    run: Callable[[Progress], None]

    def __str__(self) -> str:
        megabytes, duration = self.size_bytes / 1e6, format_duration(self.duration_s)
        size = f"{megabytes / 1000:.1f} GB" if megabytes >= 1000 else f"{megabytes:.1f} MB"
        return f"{self.name}: {self.request_count:,} to fetch, about {size} and {duration}"


def format_duration(seconds: float) -> str:
    return f"{seconds / 3600:.1f} h" if seconds >= 5400 else f"{max(1, round(seconds / 60))} min"


def _get_error(state: RetryCallState) -> SourceError:
    """Return the `SourceError` that the latest attempt raised."""
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, SourceError)
    return error
