"""Sends `service.late` for a store that cannot be written, without the outbox, and records it later."""

import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import quote_plus, unquote_plus

import httpx
import orjson

from windvane.alerts.delivery import Backoff
from windvane.alerts.messages import Alert, MessageContext, build_store_alert
from windvane.alerts.outbox import (
    STORE_SUBJECT,
    AlertKey,
    enqueue_alerts,
    generate_alert_id,
    record_sent_alert,
)
from windvane.alerts.receivers import Receiver, build_receivers
from windvane.alerts.routing import read_identities
from windvane.alerts.transport import DeliveryError, Envelope, send_alert
from windvane.domain.times import Clock
from windvane.settings.loading import LiveSettings
from windvane.storage.transactions import Transactions

logger = logging.getLogger(__name__)

_MARKER_PREFIX = "store-alarm"
_MAX_FILE_NAME_LENGTH = 255


class _Marker(NamedTuple):
    """A notice for one receiver. It is saved as the name of an empty file, which a full disk still allows."""

    url_digest: str
    alert_id: str
    epoch_s: int
    problem: str

    @classmethod
    def from_file_name(cls, name: str) -> Self:
        _, url_digest, alert_id, epoch_s, problem = name.split(".", 4)
        return cls(url_digest, alert_id, int(epoch_s), unquote_plus(problem))

    @property
    def file_name(self) -> str:
        fields = _MARKER_PREFIX, self.url_digest, self.alert_id, self.epoch_s, quote_plus(self.problem)
        return ".".join(map(str, fields))[:_MAX_FILE_NAME_LENGTH]

    @property
    def time(self) -> datetime:
        return datetime.fromtimestamp(self.epoch_s, UTC)


@dataclass
class _Attempt:
    marker: _Marker
    envelope: Envelope
    backoff: Backoff


class StoreAlarm:
    """Notifies each receiver once that the store fails.

    A marker file in the data directory outlives a restart, and is shared by replicas. Where it cannot be
    created, the marker is kept only in memory.
    """

    def __init__(self, http: httpx.Client, live: LiveSettings, clock: Clock) -> None:
        self._http, self._live, self._clock = http, live, clock
        self._directory = live.current.data_dir
        self._markers: dict[str, _Marker] = {}  # by alert id
        self._attempts: dict[str, _Attempt] = {}  # by URL digest, until each target has accepted it

    def notify_receivers(self, problem: str) -> bool:
        """Send `problem` to the receivers that have had no notice, and return whether all have one."""
        receivers, notified = build_receivers(self._live.current.alerts), self._load_markers()
        if pending := [
            item for key, item in receivers.items() if key not in notified or key in self._attempts
        ]:
            with ThreadPoolExecutor(len(pending)) as pool:
                list(pool.map(lambda receiver: self._send(receiver, problem), pending))
        return receivers.keys() <= self._load_markers()

    def record_recovery(self, store: Transactions) -> None:
        """Record the sent notices, enqueue a `service.recovered` for each, and delete the markers."""
        self._attempts.clear()
        if not self._load_markers():
            return
        with store.begin_write() as connection:
            keys = {identity.url_digest: identity.key for identity in read_identities(connection)}
            recoveries: dict[AlertKey, Alert] = {}
            for marker in sorted(self._markers.values(), key=lambda marker: marker.epoch_s):
                # A receiver whose URL has changed has the digest of its first URL as its key.
                key = AlertKey(keys.get(marker.url_digest, marker.url_digest), STORE_SUBJECT)
                alert = self._build_alert(marker.problem, marker.time)
                if record_sent_alert(connection, key, alert, marker.alert_id, marker.time):
                    recoveries[key] = self._build_alert(None, self._clock())
            enqueue_alerts(connection, recoveries, self._clock())
        for path in self._list_marker_files():
            path.unlink(missing_ok=True)
        self._markers.clear()

    def _list_marker_files(self) -> list[Path]:
        return list(self._directory.glob(f"{_MARKER_PREFIX}.*"))

    def _load_markers(self) -> set[str]:
        """Add the marker files to those in memory, and return the URL digests of all."""
        with suppress(OSError):
            for path in self._list_marker_files():
                with suppress(ValueError):
                    marker = _Marker.from_file_name(path.name)
                    self._markers.setdefault(marker.alert_id, marker)
        return {marker.url_digest for marker in self._markers.values()}

    def _build_alert(self, problem: str | None, time: datetime) -> Alert:
        """Build the notice of the store's `problem`, or of its recovery if that is None."""
        return build_store_alert(problem, MessageContext(self._live.current.public_url, time))

    def _send(self, receiver: Receiver, problem: str) -> None:
        """Send `problem` to `receiver` unless backing off, and write a marker file once a target has it."""
        if not (attempt := self._attempts.get(receiver.key)):
            marker = _Marker(receiver.key, generate_alert_id(), int(self._clock().timestamp()), problem)
            envelope = Envelope(
                marker.alert_id, STORE_SUBJECT, orjson.dumps(self._build_alert(problem, marker.time))
            )
            attempt = self._attempts[receiver.key] = _Attempt(
                marker, envelope, Backoff(self._live.current.poll_seconds)
            )
        if not attempt.backoff.is_due():
            return
        try:
            send_alert(self._http, receiver.settings, attempt.envelope)
        except DeliveryError as error:
            if not attempt.backoff.failure_count:
                logger.error("%s did not accept the alert about the store. %s", receiver.name, error)
            attempt.backoff.record_failure(error)
            if not error.is_partial:
                return
            if error.is_permanent:
                del self._attempts[receiver.key]
        else:
            del self._attempts[receiver.key]
        self._markers[attempt.marker.alert_id] = attempt.marker
        with suppress(OSError):
            (self._directory / attempt.marker.file_name).touch()
