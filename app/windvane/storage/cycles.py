"""Stores the weather models' winds: a row per cycle at each airport's cell, and the newest winds aloft."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np
import sqlalchemy as sa

from windvane.aviation.shear import LevelWinds
from windvane.compat.arrays_v1 import is_consistent_cycle
from windvane.domain.errors import CorruptDataError
from windvane.domain.records import GridWinds
from windvane.domain.times import from_epoch_h, to_epoch_h
from windvane.domain.weather_models import GFS, Cell, WeatherModel
from windvane.storage.airports import mark_inputs_changed, update_airports
from windvane.storage.input_cache import CLIMATOLOGY_PART, invalidate_input_cache
from windvane.storage.serialization import pack_grid, pack_level_winds, unpack_grid, unpack_level_winds
from windvane.storage.tables import EpochSeconds, airports, aloft, cycles
from windvane.storage.transactions import upsert

_SELECT_ALOFT = sa.select(aloft).where(aloft.c.icao == sa.bindparam("icao"))
_SELECT_STEPS = (
    sa.select(cycles.c.steps)
    .where(*(cycles.c[name] == sa.bindparam(name) for name in ("icao", "model", "north_deg", "west_deg")))
    .where(cycles.c.cycle.between(sa.bindparam("start"), sa.bindparam("end")))
    .order_by(cycles.c.cycle)
)
_LAST_VALID_TIME = sa.type_coerce(
    sa.type_coerce(cycles.c.cycle, sa.BigInteger) + 3600 * cycles.c.last_lead, EpochSeconds
)


def _match_airport_cell(model: WeatherModel) -> sa.ColumnElement[bool]:
    """Match the cycles of `model` that were stored for the current cell of a row of `airports`."""
    is_same_cell = (cycles.c[name] == airports.c[name] for name in ("icao", "north_deg", "west_deg"))
    return sa.and_(cycles.c.model == model.name, *is_same_cell)


def _select_from_newest_complete(
    model: WeatherModel, column: sa.ColumnElement[datetime], min_last_lead_h: int = 0
) -> sa.ScalarSelect[datetime]:
    """Select `column` of an airport's newest complete cycle: any that is longer than a backfilled one."""
    is_complete = cycles.c.last_lead >= max(min_last_lead_h, model.history_leads_h[-1] + 1)
    return (
        sa.select(column)
        .where(_match_airport_cell(model), is_complete, cycles.c.cycle <= sa.bindparam("now"))
        .order_by(cycles.c.cycle.desc())
        .limit(1)
        .scalar_subquery()
    )


# For a query on `airports`, with the parameter `now`.
GFS_LAST_VALID_TIME = _select_from_newest_complete(GFS, _LAST_VALID_TIME)


def save_cycle(
    connection: sa.Connection,
    steps: Mapping[str, GridWinds],
    cells: Mapping[str, Cell],
    layout: str,
    model: WeatherModel = GFS,
) -> None:
    """Save one cycle's `steps` for each airport."""
    save_cycles(connection, {icao: [winds] for icao, winds in steps.items()}, cells, layout, model)


def save_cycles(
    connection: sa.Connection,
    steps: Mapping[str, Sequence[GridWinds]],
    cells: Mapping[str, Cell],
    layout: str,
    model: WeatherModel,
) -> None:
    """Save each airport's cycles, given oldest first, and invalidate what was derived from that time."""
    rows = [
        {
            "icao": icao,
            "model": model.name,
            "cycle": from_epoch_h(winds.cycle_epoch_h[0]),
            "north_deg": cells[icao].points[0][0],
            "west_deg": cells[icao].points[0][1],
            "last_lead": int(winds.valid_epoch_h[-1] - winds.cycle_epoch_h[0]),
            "layout": layout,
            "steps": pack_grid(winds, model.name),
        }
        for icao, airport_steps in steps.items()
        for winds in airport_steps
    ]
    upsert(connection, cycles, rows)
    parts = [model.name, CLIMATOLOGY_PART] if model.name == GFS.name else [model.name]
    oldest = {icao: from_epoch_h(first.cycle_epoch_h[0]) for icao, (first, *_) in steps.items()}
    invalidate_input_cache(connection, parts, oldest)
    mark_inputs_changed(connection, steps, changes_responses=False)


def find_newest_complete_cycles(
    connection: sa.Connection, now: datetime, model: WeatherModel = GFS, *, min_last_lead_h: int = 0
) -> dict[str, datetime]:
    newest = _select_from_newest_complete(model, cycles.c.cycle, min_last_lead_h)
    rows = connection.execute(sa.select(airports.c.icao, newest), {"now": now})
    return {icao: cycle for icao, cycle in rows if cycle}


def find_missing_cycles(
    connection: sa.Connection, first: datetime, last: Mapping[str, datetime], model: WeatherModel = GFS
) -> dict[datetime, list[str]]:
    """Return the airports that lack each cycle from `first` to their entry in `last`."""
    conditions = _match_airport_cell(model), cycles.c.cycle >= first
    count = sa.select(sa.func.count()).select_from(cycles).where(*conditions).scalar_subquery()
    counts = dict(connection.execute(sa.select(airports.c.icao, count)).all())
    missing = defaultdict(list)
    for icao, newest in last.items():
        expected_count = (newest - first) // model.cycle_interval + 1
        if counts.get(icao, 0) != expected_count:
            query = sa.select(cycles.c.cycle).where(*conditions, cycles.c.icao == icao)
            expected = {first + index * model.cycle_interval for index in range(expected_count)}
            for cycle in expected.difference(connection.scalars(query)):
                missing[cycle].append(icao)
    return dict(missing)


def read_cycle_spans(
    connection: sa.Connection, icaos: Collection[str], model: WeatherModel, start: datetime
) -> dict[str, list[tuple[int, int]]]:
    """Return the epoch hour and the last lead of each airport's cycles from `start` on."""
    cycle_h = sa.type_coerce(cycles.c.cycle, sa.BigInteger) // 3600
    query = sa.select(cycles.c.icao, cycle_h, cycles.c.last_lead).where(
        _match_airport_cell(model), cycles.c.icao.in_(icaos), cycles.c.cycle >= start
    )
    spans: dict[str, list[tuple[int, int]]] = {icao: [] for icao in icaos}
    for icao, cycle_epoch_h, last_lead_h in connection.execute(query).all():
        spans[icao].append((cycle_epoch_h, last_lead_h))
    return spans


def find_newest_cycles(
    connection: sa.Connection, icaos: Collection[str], model: WeatherModel
) -> dict[str, datetime | None]:
    """Return the time of each airport's newest cycle, of any length and at any cell."""
    newest = sa.select(sa.func.max(cycles.c.cycle)).filter_by(icao=airports.c.icao, model=model.name)
    query = sa.select(airports.c.icao, newest.scalar_subquery()).where(airports.c.icao.in_(icaos))
    return dict(connection.execute(query).all())


def read_steps(
    connection: sa.Connection,
    icao: str,
    cell: Cell,
    start: datetime,
    end: datetime,
    model: WeatherModel = GFS,
) -> GridWinds:
    """Return the steps of the cycles from `start` to `end`, inclusive, that were stored for `cell`."""
    north_deg, west_deg = cell.points[0]
    key = {"icao": icao, "model": model.name, "north_deg": north_deg, "west_deg": west_deg}
    packed_cycles = connection.scalars(_SELECT_STEPS, key | {"start": start, "end": end}).all()
    return unpack_grid(packed_cycles, model.name)


def delete_corrupt_cycles(connection: sa.Connection, icao: str) -> int:
    """Delete every model's unreadable cycles, so that they are fetched again, and return their count."""
    rows = connection.execute(sa.select(cycles).filter_by(icao=icao))
    corrupt_rows = [row for row in rows if not _is_intact(row)]
    for row in corrupt_rows:
        connection.execute(sa.delete(cycles).filter_by(icao=icao, model=row.model, cycle=row.cycle))
    return len(corrupt_rows)


def _is_intact(row: sa.Row[*tuple[Any, ...]]) -> bool:
    """Return whether a stored cycle unpacks, and agrees with its row's other columns."""
    try:
        steps = unpack_grid([row.steps], row.model)
    except CorruptDataError:
        return False
    return is_consistent_cycle(steps, to_epoch_h(row.cycle), row.last_lead)


def save_aloft(connection: sa.Connection, winds_by_icao: Mapping[str, LevelWinds]) -> None:
    """Replace each airport's winds aloft, and increment its revision."""
    rows = [
        {
            "icao": icao,
            "cycle": from_epoch_h(winds.cycle_epoch_h),
            "levels_hpa": winds.level_hpa.tolist(),
            "steps": pack_level_winds(winds),
        }
        for icao, winds in winds_by_icao.items()
    ]
    upsert(connection, aloft, rows)
    update_airports(connection, {icao: {} for icao in winds_by_icao})


def read_aloft_cycles(connection: sa.Connection) -> dict[str, datetime]:
    """Return the cycle of each airport's stored winds aloft."""
    return dict(connection.execute(sa.select(aloft.c.icao, aloft.c.cycle)).all())


def read_aloft(connection: sa.Connection, icao: str) -> LevelWinds | None:
    for row in connection.execute(_SELECT_ALOFT, {"icao": icao}).all():
        return unpack_level_winds(to_epoch_h(row.cycle), np.array(row.levels_hpa), row.steps)
    return None
