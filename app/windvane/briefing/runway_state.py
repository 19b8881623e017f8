"""Resolves a runway's condition and the overrides in force. See "Runway state" in `docs/limits.md`."""

from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from windvane.briefing.operation import Operation
from windvane.briefing.schemas import ConditionSource
from windvane.briefing.state import AirportState
from windvane.domain.airports import CONDITIONS, DRY, Override
from windvane.domain.times import HOUR


class RunwayState(NamedTuple):
    condition: str = DRY
    source: ConditionSource = "default"
    is_temporary: bool = False
    """Only a TEMPO or PROB group gives the condition."""
    overrides: tuple[Override, ...] = ()


RunwayStates = tuple[RunwayState, ...]
"""The states that the runways may be in during one window. Each of them counts for the risk."""


def rank_condition(condition: str) -> float:
    """Return a rank that grows with strictness. An operator's own name is between wet and contaminated."""
    return CONDITIONS.index(condition) if condition in CONDITIONS else 1.5


def resolve_runway_states(
    state: AirportState, operation: Operation, first: datetime, last: datetime
) -> RunwayStates:
    """Return the states within 1 h of the times from `first` to `last`."""
    if not (overrides := state.airport.overrides):
        return _resolve_conditions(state, operation, first, last, ())
    start, end = first - HOUR, last + HOUR
    edges = (edge for item in overrides for edge in (item.start, item.end) if edge and start < edge < end)
    in_force = (tuple(item for item in overrides if item.covers(at, at)) for at in sorted({start, *edges}))
    return tuple(
        runway_state
        for current in dict.fromkeys(in_force)
        for runway_state in _resolve_conditions(state, operation, first, last, current)
    )


def split_rows(
    state: AirportState, operation: Operation, rows: range
) -> Iterator[tuple[range, RunwayStates]]:
    """Split forecast `rows` into runs with the same runway states."""
    times, start = state.valid_times[rows.start : rows.stop], rows.start
    for states, run in groupby(resolve_runway_states(state, operation, time, time) for time in times):
        stop = start + len(list(run))
        yield range(start, stop), states
        start = stop


def _resolve_conditions(
    state: AirportState,
    operation: Operation,
    first: datetime,
    last: datetime,
    overrides: tuple[Override, ...],
) -> RunwayStates:
    """Return the runway states from the request, else an override, else the schedule and the weather."""
    if operation.condition:
        return (RunwayState(operation.condition, "request", False, overrides),)
    if overrides and (conditions := [item.condition for item in overrides if item.condition]):
        return (RunwayState(max(conditions, key=rank_condition), "override", False, overrides),)
    certain = possible = 0  # indices into CONDITIONS
    for start, end, index, is_temporary in state.precipitation_periods:
        if start <= last and first <= end:
            possible = max(possible, index)
            certain = certain if is_temporary else max(certain, index)
    return _combine_conditions(operation.scheduled_condition, certain, possible, overrides)


@lru_cache(maxsize=1000)
def _combine_conditions(
    scheduled: str | None, certain: int, possible: int, overrides: tuple[Override, ...]
) -> RunwayStates:
    """Return the states from the schedule's condition, and the weather's indices into `CONDITIONS`."""
    stated = RunwayState(scheduled or DRY, "schedule" if scheduled else "default", False, overrides)
    # An operator's own name cannot be compared with the weather, so both count.
    is_comparable = stated.condition in CONDITIONS
    stated_index = CONDITIONS.index(stated.condition) if is_comparable else 0
    states = [] if is_comparable and certain > stated_index else [stated]
    if certain > stated_index:
        states.append(RunwayState(CONDITIONS[certain], "weather", False, overrides))
    if possible > max(certain, stated_index):
        states.append(RunwayState(CONDITIONS[possible], "weather", True, overrides))
    return tuple(states)
