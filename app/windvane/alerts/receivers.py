"""Identifies and names the receivers of alerts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256

from pydantic import SecretStr

from windvane.settings.schema import ReceiverSettings
from windvane.sources.http import get_host


@dataclass(frozen=True, slots=True)
class Receiver:
    key: str
    """A digest that identifies its URL in the database."""
    number: int
    """Its position among the `[[alerts]]` tables, from 1."""
    settings: ReceiverSettings

    @property
    def name(self) -> str:
        """A name that is safe to display. In an Apprise URL, even the host may be a token."""
        url = _get_url(self.settings)
        name = self.settings.name or f"Destination {self.number}"
        return f"{name} ({get_host(url) if self.settings.webhook else url.split(':')[0]})"


def build_receivers(receiver_settings: Sequence[ReceiverSettings]) -> dict[str, Receiver]:
    """Return the receivers by key, which survives a change of secret, level or order in the file."""
    receivers, url_counts = {}, Counter[str]()
    for number, settings in enumerate(receiver_settings, 1):
        url_counts[url := _get_url(settings)] += 1
        key = sha256(f"{url_counts[url]} {url}".encode()).hexdigest()[:12]
        receivers[key] = Receiver(key, number, settings)
    return receivers


def _get_url(settings: ReceiverSettings) -> str:
    return (settings.webhook or settings.notify or SecretStr("")).get_secret_value()
