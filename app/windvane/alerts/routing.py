"""Gives each receiver an identity that survives a change of its settings, and selects its flights."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fnmatch import translate
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple

from sqlalchemy import Connection, delete, select

from windvane.alerts.receivers import Receiver, build_receivers
from windvane.domain.flights import Flight
from windvane.settings.schema import ReceiverSettings
from windvane.storage import tables
from windvane.storage.transactions import upsert


class ReceiverIdentity(NamedTuple):
    """A row of the table `receivers`."""

    key: str
    name: str
    url_digest: str
    scheme: str
    filter_digest: str
    """This and `scheme` are empty for a receiver that release 0.2.0 stored."""


def format_default_name(key: str) -> str:
    """Return the name of an unnamed receiver. Its 16 bits are too few to confirm a guess of the URL."""
    return f"receiver-{key[:4]}"


def resolve_receivers(
    settings: Sequence[ReceiverSettings], stored: Sequence[ReceiverIdentity]
) -> tuple[dict[str, Receiver], dict[str, ReceiverIdentity]]:
    """Return the receivers and their identities by key, reusing the key of each match in `stored`."""
    receivers = list(build_receivers(settings).values())
    candidates, unmatched = [_build_identity(receiver) for receiver in receivers], list(stored)
    keys: dict[int, str] = {}
    for is_match in _MATCHERS:
        for index, new in enumerate(candidates):
            if index not in keys and (old := next((old for old in unmatched if is_match(old, new)), None)):
                keys[index] = old.key
                unmatched.remove(old)
    identities = {}
    for index, new in enumerate(candidates):
        key = keys.get(index, new.key)
        while index not in keys and key in {old.key for old in stored}:  # another receiver once had this URL
            key = _compute_digest(key)
        identities[key] = new._replace(key=key, name=new.name or format_default_name(key))
    return {key: replace(item, key=key) for key, item in zip(identities, receivers, strict=True)}, identities


def has_moved(old: ReceiverIdentity, new: ReceiverIdentity) -> bool:
    """Return whether the URL has changed to one that may have had none of the earlier alerts."""
    is_declared_same = old.name == new.name != format_default_name(new.key) and old.scheme == new.scheme
    return old.url_digest != new.url_digest and not is_declared_same


def _has_only_new_url(old: ReceiverIdentity, new: ReceiverIdentity) -> bool:
    """Return whether `old` is an unnamed receiver with the scheme and filters of `new`, or none stored."""
    has_same_filters = (old.scheme, old.filter_digest) in {(new.scheme, new.filter_digest), ("", "")}
    return has_same_filters and old.name == format_default_name(old.key)


_MATCHERS: tuple[Callable[[ReceiverIdentity, ReceiverIdentity], bool], ...] = (
    lambda old, new: old.name == new.name,
    lambda old, new: old.url_digest == new.url_digest,
    _has_only_new_url,
)


def _build_identity(receiver: Receiver) -> ReceiverIdentity:
    """Build what identifies `receiver` across edits: its key, name, URL scheme and filter digest."""
    settings = receiver.settings
    scheme = settings.notify.get_secret_value().split(":")[0] if settings.notify else "webhook"
    filters = settings.model_dump_json(exclude={"name", "webhook", "secret", "notify"}, exclude_defaults=True)
    return ReceiverIdentity(receiver.key, settings.name or "", receiver.key, scheme, _compute_digest(filters))


def _compute_digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:12]


def read_identities(connection: Connection) -> list[ReceiverIdentity]:
    """Return the stored identities, in the order of their `[[alerts]]` tables."""
    columns = tables.receivers.c
    query = select(*columns[ReceiverIdentity._fields]).order_by(columns.number, columns.key)
    return [ReceiverIdentity(*row) for row in connection.execute(query)]


def save_identities(connection: Connection, identities: Mapping[str, ReceiverIdentity]) -> None:
    """Replace the stored receiver identities with `identities`, numbered in order."""
    connection.execute(delete(tables.receivers))
    rows = [identity._asdict() | {"number": number} for number, identity in enumerate(identities.values(), 1)]
    upsert(connection, tables.receivers, rows)


def matches_flight_name(settings: ReceiverSettings, name: str) -> bool:
    """Return whether the receiver's `flights` selects the flight `name`, ignoring case and spaces."""
    if isinstance(settings.flights, bool):
        return settings.flights
    return bool(_compile_patterns(settings.flights).match(normalize_flight_name(name)))


def matches_flight(settings: ReceiverSettings, flight: Flight, type_names: Mapping[str, str]) -> bool:
    """Return whether `flight` passes the receiver's filters. `type_names` maps each alias to its type.

    A flight of no known type passes every `aircraft` filter, since it may be of that type.
    """
    if not matches_flight_name(settings, flight.flight):
        return False
    if settings.flight_airports and {flight.origin, flight.destination}.isdisjoint(settings.flight_airports):
        return False
    type_name = settings.aircraft and type_names.get((flight.aircraft or "").upper())
    return not type_name or type_name in [type_names.get(name) for name in settings.aircraft]


def normalize_flight_name(name: str) -> str:
    return name.replace(" ", "").upper()


@lru_cache
def _compile_patterns(patterns: tuple[str, ...]) -> re.Pattern[str]:
    """Compile shell-style flight name `patterns` into one regular expression."""
    return re.compile("|".join(translate(normalize_flight_name(pattern)) for pattern in patterns))
