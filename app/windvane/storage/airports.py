"""Stores each airport's cell and revision counters, and the versions of its settings for `issued_before`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from typing import Any, Literal

from pydantic import TypeAdapter
from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    Select,
    bindparam,
    delete,
    func,
    literal,
    select,
    update,
)

from windvane.aviation.limits import get_limits
from windvane.domain.airports import Aircraft, Airport, Runway, serialize_runways
from windvane.domain.weather_models import Cell
from windvane.storage.serialization import build_json_adapter, map_stored_names
from windvane.storage.tables import airports, aloft, grids, versions
from windvane.storage.transactions import upsert

# A runway is stored as an array, and a limit or an aircraft type with the keys of the settings file.
_AIRPORT_KEYS = map_stored_names(
    "icao name latitude longitude elevation_ft variation_deg runways limits overrides "
    "heading_deg_true length_ft is_paved use"
)
_AIRPORT_ADAPTER = build_json_adapter(Airport, _AIRPORT_KEYS)
_RUNWAYS_ADAPTER = TypeAdapter(tuple[Runway, ...])
_TYPES_ADAPTER = TypeAdapter(dict[str, Aircraft])
# The names of versions. That of an airport's settings is its ICAO code.
_TYPES_NAME, _RUNWAYS_SUFFIX = "aircraft", " runways"


def _select_version(name: ColumnElement[str]) -> Select[str]:
    """Select the content of the version of `name` that was in force at the parameter `then`."""
    is_known = (versions.c.name == name) & (
        versions.c.since <= bindparam("then", type_=versions.c.since.type)
    )
    return select(versions.c.content).where(is_known).order_by(versions.c.since.desc()).limit(1)


_SELECT_TYPES = _select_version(literal(_TYPES_NAME))
# For a query on `airports`. They are the arguments of `unpack_airport_version`.
VERSION_COLUMNS = (
    _select_version(airports.c.icao).scalar_subquery().label("past_settings"),
    _select_version(airports.c.icao + _RUNWAYS_SUFFIX).scalar_subquery().label("past_runways"),
)


def register_airports(connection: Connection, cells: Mapping[str, Cell]) -> None:
    """Add the airports that are new. One that has moved to another cell loses its current forecast."""
    stored = {row.icao: (row.north_deg, row.west_deg) for row in connection.execute(select(airports))}
    moved, new_rows = {}, []
    for icao, cell in cells.items():
        corner = dict(zip(("north_deg", "west_deg"), cell.points[0], strict=True))
        if icao not in stored:
            new_rows.append({"icao": icao, **corner, "revision": 0, "inputs_revision": 0})
        elif stored[icao] != cell.points[0]:
            moved[icao] = corner | {"issued_at": None}
    update_airports(connection, moved)
    for table in (grids, aloft):
        connection.execute(delete(table).where(table.c.icao.in_(moved)))
    upsert(connection, airports, new_rows)


def update_airports(connection: Connection, values: Mapping[str, Mapping[str, Any]]) -> None:
    """Set the columns in `values`, if any, and increment the revision that the web process watches."""
    if values:
        statement = update(airports).where(airports.c.icao == bindparam("code"))
        rows = [{"code": icao, **columns} for icao, columns in values.items()]
        connection.execute(statement.values(revision=airports.c.revision + 1), rows)


def mark_inputs_changed(
    connection: Connection, icaos: Collection[str], *, changes_responses: bool = True
) -> None:
    """Mark forecasts as outdated. A new cycle changes no response until a forecast uses it."""
    revisions = {
        "revision": airports.c.revision + int(changes_responses),
        "inputs_revision": airports.c.inputs_revision + 1,
    }
    connection.execute(update(airports).where(airports.c.icao.in_(icaos)).values(revisions))


def save_backfill_progress(
    connection: Connection,
    column: Literal["gfs_history_pct", "report_history_pct"],
    percentages: Mapping[str, int],
) -> None:
    """Save each airport's percentage in `column`, where it has changed."""
    stored = dict(connection.execute(select(airports.c.icao, airports.c[column])).all())
    changes = {icao: {str(column): pct} for icao, pct in percentages.items() if stored[icao] != pct}
    update_airports(connection, changes)


def read_revision_states(connection: Connection) -> Sequence[Row[str, int, bool]]:
    """Return each airport's ICAO code, its revision, and whether its forecast is outdated."""
    is_outdated = airports.c.inputs_revision.is_distinct_from(airports.c.issued_inputs_revision)
    return connection.execute(select(airports.c.icao, airports.c.revision, is_outdated)).all()


def save_settings(
    connection: Connection, served_airports: Sequence[Airport], types: Mapping[str, Aircraft], now: datetime
) -> None:
    """Save a version of each changed setting. It includes the shipped limits, which a release may change."""
    resolved = (replace(airport, limits=get_limits(airport)) for airport in served_airports)
    contents = {airport.icao: _AIRPORT_ADAPTER.dump_json(airport) for airport in resolved}
    _save_changed_versions(connection, contents | {_TYPES_NAME: _TYPES_ADAPTER.dump_json(dict(types))}, now)


def save_runways(connection: Connection, runways: Mapping[str, tuple[Runway, ...]], now: datetime) -> None:
    """Save each airport's runways from the public file, as a new version if they have changed."""
    contents = {icao + _RUNWAYS_SUFFIX: _RUNWAYS_ADAPTER.dump_json(ends) for icao, ends in runways.items()}
    icaos = [name.removesuffix(_RUNWAYS_SUFFIX) for name in _save_changed_versions(connection, contents, now)]
    update_airports(connection, {icao: {"runways": serialize_runways(runways[icao])} for icao in icaos})


@lru_cache(maxsize=1000)
def unpack_airport_version(settings: str, runways: str | None) -> tuple[Airport, tuple[Runway, ...]]:
    """Return the airport with all its limits, and its runways, from the values of `VERSION_COLUMNS`."""
    return _AIRPORT_ADAPTER.validate_json(settings), _RUNWAYS_ADAPTER.validate_json(runways or "[]")


def read_aircraft_types_at(connection: Connection, time: datetime) -> dict[str, Aircraft]:
    content = connection.scalar(_SELECT_TYPES, {"then": time})
    return _TYPES_ADAPTER.validate_json(content or "{}")


def _save_changed_versions(connection: Connection, contents: Mapping[str, bytes], now: datetime) -> list[str]:
    """Save the contents that differ from their newest version, and return their names."""
    newest = {row.name: row for row in connection.execute(select(versions).order_by(versions.c.since))}
    # A clock that has been set back must not change the responses for past times.
    since = max(now, connection.scalar(select(func.max(airports.c.issued_at))) or now)
    rows = [
        {"name": name, "since": max(since, newest[name].since) if name in newest else since, "content": text}
        for name, content in contents.items()
        if (text := content.decode()) != (newest[name].content if name in newest else None)
    ]
    upsert(connection, versions, rows)
    return [str(row["name"]) for row in rows]
