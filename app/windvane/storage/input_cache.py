"""Caches what the issue job derives from an airport's history, so that the next issue can reuse it.

Any row may be deleted. Code that changes the history behind a row must call `invalidate_input_cache`.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache, partial
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sqlalchemy import Connection, and_, bindparam, delete, select, update

from windvane.domain.airports import Airport
from windvane.domain.times import SECOND
from windvane.domain.weather_models import find_cell
from windvane.storage.array_codec import Arrays, is_corrupt, pack_exact, unpack_exact
from windvane.storage.tables import airports, prepared
from windvane.storage.transactions import upsert

if TYPE_CHECKING:  # the web process never loads onnxruntime
    from windvane.inference.registry import ModelPair

# The parts that are derived from reports and sums, from old reports and GFS, and from TAFs.
# Every other part is named after its weather model.
PAST_DAYS_PART, CLIMATOLOGY_PART, TAF_PART = "past days", "long record", "TAF table"
# The packages whose code determines the layout and the values of cached arrays.
PRODUCER_PACKAGES = ("domain", "aviation", "features", "compat", "inference", "forecast", "storage", "jobs")

_SELECT_ENTRIES = select(prepared).where(prepared.c.icao.in_(bindparam("icaos", expanding=True)))
_IS_STALE = and_(
    prepared.c.icao == bindparam("code"),
    prepared.c.part == bindparam("stale_part"),
    prepared.c.until > bindparam("unchanged_until"),
)
_DELETE_STALE = delete(prepared).where(_IS_STALE)
_TRUNCATE_STALE = update(prepared).where(_IS_STALE).values(until=bindparam("unchanged_until"))


class CacheKey(NamedTuple):
    """The north-west point of the grid cell, and a fingerprint of all else that an entry depends on."""

    north_deg: float
    west_deg: float
    fingerprint: str


@dataclass(frozen=True, slots=True)
class CacheEntry:
    key: CacheKey
    day: datetime
    """The start of the day that it was computed for."""
    until: datetime
    """The last time of the history for which it is valid."""
    arrays: Arrays


CacheEntries = dict[tuple[str, str], CacheEntry]
"""By ICAO code and part."""


def hash_producer_code(package_directory: Path) -> str:
    """Return a digest of the source of `PRODUCER_PACKAGES`, which can change while the version does not."""
    paths = (path for name in PRODUCER_PACKAGES for path in sorted((package_directory / name).glob("*.py")))
    return sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


# Hashed at import, since the files may be updated under a running process.
_CODE_DIGEST = hash_producer_code(Path(__file__).parents[1])


def build_cache_key(airport: Airport, models: "ModelPair", part: str) -> CacheKey:
    """Return the key that an entry must have to be valid for `airport`, `models` and the running code."""
    # Only the calibration depends on the station model, and only the climatology on the exact position.
    suffixes = {
        PAST_DAYS_PART: f" {models.station.card.name}",
        CLIMATOLOGY_PART: f" {airport.latitude} {airport.longitude}",
    }
    fingerprint = _hash_code_and_stft(_CODE_DIGEST, models) + suffixes.get(part, "")
    return CacheKey(*find_cell(airport.latitude, airport.longitude).points[0], fingerprint)


@lru_cache(16)
def _hash_code_and_stft(code_digest: str, models: "ModelPair") -> str:
    """Hash `code_digest` with STF-T's card, which has a sample of the model's output."""
    return sha256(f"{code_digest} {models.stft.card.model_dump_json()}".encode()).hexdigest()[:16]


def read_input_cache(connection: Connection, icaos: Collection[str]) -> CacheEntries:
    entries = {}
    for row in connection.execute(_SELECT_ENTRIES, {"icaos": list(icaos)}):
        key = CacheKey(row.north_deg, row.west_deg, row.made_by)
        entries[row.icao, row.part] = CacheEntry(key, row.day, row.until, unpack_exact(row.part, row.arrays))
    return entries


def list_input_cache(
    connection: Connection, part: str, now: datetime
) -> dict[str, tuple[CacheKey, datetime]]:
    """Return the `key` and `until` of each airport's entry for `part`."""
    query = select(*prepared.c["icao", "until", "north_deg", "west_deg", "made_by"])
    rows = connection.execute(query.where(prepared.c.part == part, prepared.c.day <= now))
    return {icao: (CacheKey(*key), until) for icao, until, *key in rows}


def read_inputs_revisions(connection: Connection, icaos: Collection[str]) -> dict[str, int]:
    query = select(airports.c.icao, airports.c.inputs_revision).where(airports.c.icao.in_(icaos))
    return dict(connection.execute(query).all())


def save_input_cache(
    connection: Connection, entries: CacheEntries, expected_revisions: Mapping[str, int]
) -> None:
    """Save the entries of the airports whose inputs revision is still the expected one."""
    revisions = read_inputs_revisions(connection, expected_revisions) if entries else {}
    rows = [
        {
            "icao": icao,
            "part": part,
            "north_deg": entry.key.north_deg,
            "west_deg": entry.key.west_deg,
            "made_by": entry.key.fingerprint,
            "day": entry.day,
            "until": entry.until,
            "arrays": pack_exact(part, entry.arrays, is_sparse=part == CLIMATOLOGY_PART),
        }
        for (icao, part), entry in entries.items()
        if icao in revisions and revisions[icao] == expected_revisions[icao]
    ]
    upsert(connection, prepared, rows)


def invalidate_input_cache(
    connection: Connection, parts: Collection[str], changed_from: Mapping[str, datetime]
) -> None:
    """Delete the entries that include changed history. `changed_from` has each airport's oldest change.

    An entry of `PAST_DAYS_PART` only has its `until` set back, since its earlier reports are still valid.
    """
    for part in parts if changed_from else ():
        rows = [
            {"code": icao, "stale_part": part, "unchanged_until": time - SECOND}
            for icao, time in changed_from.items()
        ]
        connection.execute(_TRUNCATE_STALE if part == PAST_DAYS_PART else _DELETE_STALE, rows)


def clear_input_cache(connection: Connection, icao: str) -> int:
    """Delete all of an airport's entries, and return how many were corrupt."""
    statement = delete(prepared).where(prepared.c.icao == icao).returning(prepared.c.part, prepared.c.arrays)
    rows = connection.execute(statement)
    return sum(is_corrupt(partial(unpack_exact, part), packed) for part, packed in rows)
