"""Sends one alert to one receiver: as a Standard Webhook, or through Apprise."""

import logging
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from hashlib import sha256
from typing import Any
from urllib.parse import unquote

import httpx
import orjson
from pydantic import SecretStr
from standardwebhooks import Webhook

from windvane.alerts.messages import RESOLVING_TYPES
from windvane.domain.errors import WindvaneError
from windvane.domain.times import utc_now
from windvane.settings.schema import ReceiverSettings
from windvane.sources.http import SourceError, post

RESPONSE_TIMEOUT_S = 20
MAX_RETRY_AFTER_S = 3600
# For an HTTP 429 whose Retry-After header Apprise does not show.
DEFAULT_RETRY_AFTER_S = 60
# A service with a lower limit, such as SMS, joins or truncates long texts itself.
MIN_SPLIT_LENGTH = 1000
# Chats disagree on how markup is escaped, so each markup character is replaced by a homoglyph.
_HOMOGLYPHS = str.maketrans("@<>*_`~|[]&\\#", "＠‹›∗＿ʼ∼∣［］＆⧵＃")  # noqa: RUF001
_LINK_PUNCTUATION = re.compile(r":(?=[^\s\d])|(?<=\w)\.(?=[^\W\d])|(?<=\d)\.(?=\d+\.\d)")
# Their targets are addresses. Another service's target may be a secret, as an ntfy topic is.
_SERVICES_WITH_PUBLIC_TARGETS = ("NotifyEmail", "NotifyTelegram", "NotifySlack")


class DeliveryError(WindvaneError):
    def __init__(
        self,
        message: str,
        *,
        retry_after_s: float = 0,
        is_gone: bool = False,
        is_partial: bool = False,
        is_permanent: bool = False,
    ) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s
        self.is_gone = is_gone
        """Whether the receiver asked for no more alerts."""
        self.is_partial = is_partial
        """Whether some of the URL's targets accepted the alert."""
        self.is_permanent = is_permanent
        """Whether the other targets would reject it again."""


@dataclass
class Envelope:
    """An alert for one receiver. Sending the same envelope again skips the targets that accepted it."""

    id: str
    subject: str
    """What the alert is about. In an incident service, each subject has an incident of its own."""
    body: bytes
    delivered: set[str] = field(default_factory=set)
    """A digest of each piece of the text and target that accepted it."""
    resolved_ids: Sequence[str] = ()
    """The earlier alerts that this one ends, for a receiver that `is_resolved_by_id`."""


def is_resolved_by_id(settings: ReceiverSettings) -> bool:
    """Return whether the receiver keeps each alert open until it is closed by its id."""
    url = settings.notify.get_secret_value() if settings.notify else ""
    return url.lower().startswith(("opsgenie://", "jira://"))


def send_alert(
    http: httpx.Client, settings: ReceiverSettings, envelope: Envelope, *, is_delayed: bool = False
) -> None:
    """Send `envelope`, and raise `DeliveryError` unless every target of the receiver accepts it."""
    try:
        if settings.webhook and settings.secret:
            _post_webhook(http, settings.webhook.get_secret_value(), settings.secret, envelope)
        elif settings.notify:
            _send_with_apprise(http, settings.notify.get_secret_value(), envelope, is_delayed)
    except DeliveryError:
        raise
    except Exception as error:  # its message might contain the URL
        raise DeliveryError(f"The delivery failed with {type(error).__name__}.") from None


def escape_markup(text: str) -> str:
    """Return `text` altered so that no chat parses a mention, a link or markup in it."""
    text = text.replace("<1%", "under 1%").replace(">99%", "over 99%").translate(_HOMOGLYPHS)
    return _LINK_PUNCTUATION.sub(lambda match: "\u2236" if match[0] == ":" else "\u2024", text)


def _post_webhook(http: httpx.Client, url: str, secret: SecretStr, envelope: Envelope) -> None:
    """POST the body of `envelope` to `url`, with Standard Webhooks signature headers."""
    now = utc_now()  # the receiver compares it with its own clock
    signature = Webhook(secret.get_secret_value()).sign(envelope.id, now, envelope.body.decode())
    headers = {
        "webhook-id": envelope.id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": signature,
    }
    _post_json(http, url, envelope.body, headers)


def _post_json(http: httpx.Client, url: str, body: bytes, headers: dict[str, str]) -> None:
    """Send a POST, and raise `DeliveryError` unless its status is 2xx."""
    try:
        headers = {"Content-Type": "application/json", **headers}
        response = post(http, url, body, headers, timeout_s=RESPONSE_TIMEOUT_S)
    except SourceError as error:
        raise DeliveryError(str(error)) from None
    if response.status_code == httpx.codes.GONE:
        advice = "so it is switched off until its settings change or the service restarts"
        raise DeliveryError(f"It answered with HTTP 410, {advice}.", is_gone=True)
    if not response.is_success:
        retry_after_s = _parse_retry_after(response.headers.get("Retry-After", ""))
        raise DeliveryError(_describe_http_status(response.status_code), retry_after_s=retry_after_s)


def _describe_http_status(status: int) -> str:
    advice = ", and a redirect is not followed: give the new URL" if 300 <= status < 400 else ""
    return f"It answered with HTTP {status}{advice}."


def _parse_retry_after(header: str) -> float:
    """Return the delay in a Retry-After header, capped, or 0 if it is malformed."""
    with suppress(ValueError, OverflowError):
        retry_after_s = (
            int(header) if header.isdigit() else parsedate_to_datetime(header).timestamp() - time.time()
        )
        return min(retry_after_s, MAX_RETRY_AFTER_S)
    return 0


def _send_with_apprise(http: httpx.Client, url: str, envelope: Envelope, is_delayed: bool) -> None:
    """Send `envelope` to the Apprise `url`, and raise `DeliveryError` if a target does not accept it."""
    import apprise  # slow to import, and most deployments do not use it

    # Their messages quote URLs.
    for name in ("apprise", "urllib3"):
        logging.getLogger(name).setLevel(logging.WARNING)
        logging.getLogger(name).propagate = False
    # Apprise uses `requests`, which has a variable of its own.
    if certificates := os.environ.get("SSL_CERT_FILE"):
        os.environ.setdefault("REQUESTS_CA_BUNDLE", certificates)
    asset = apprise.AppriseAsset(
        async_mode=False,
        app_id="Windvane",
        app_desc="Windvane",
        image_url_mask="",
        image_url_logo="",
        http_redirects=False,  # a login page would answer 200
    )
    # `Apprise.add` would take a comma or a space as the start of a second URL.
    service: Any = apprise.Apprise.instantiate(url, asset=asset)
    if not service:
        raise DeliveryError("Apprise cannot use this URL: see https://appriseit.com/services/ for its form.")
    alert = orjson.loads(envelope.body)
    data = alert["data"]
    title = escape_markup("Delayed: " * is_delayed + data["title"])
    body = "\n".join(filter(None, [escape_markup(data["text"]), data["link"]]))
    if envelope.resolved_ids:
        _close_opsgenie_alerts(http, service, envelope.resolved_ids, f"{title}\n{body}")
        return
    is_too_long = MIN_SPLIT_LENGTH <= service.body_maxlen < len(title) + len(body) + 2
    if is_too_long and service.overflow_mode == apprise.OverflowMode.UPSTREAM:
        service.overflow_mode = apprise.OverflowMode.SPLIT
    notify_type = _configure_incident(service, envelope, alert["type"]) or _get_notify_type(alert)
    tracker = _TargetTracker(service, envelope)
    result = apprise.Apprise([service]).notify(
        title=title,
        body=body,
        notify_type=notify_type,
        body_format=apprise.NotifyFormat.TEXT,
    )
    if not result:
        log = [entry.message for entry in result.logs()]
        raise _build_apprise_error("\n".join(log), tracker.list_failed_targets(url), tracker.is_partial())


def _get_notify_type(alert: dict[str, Any]) -> str:
    """Return Apprise's notification type for `alert`: failure, warning, success or info."""
    if risk := alert["data"]["risk"]:
        return {"high": "failure", "low": "success"}.get(risk["level"], "warning")
    return "warning" if alert["type"] == "service.late" else "info"


def _close_opsgenie_alerts(http: httpx.Client, service: Any, alert_ids: Sequence[str], note: str) -> None:
    """Close alerts of Opsgenie or Jira by their aliases, which Apprise cannot do."""
    from apprise.plugins.jira import JIRA_API_LOOKUP
    from apprise.plugins.opsgenie import OPSGENIE_API_LOOKUP

    urls: Any = JIRA_API_LOOKUP if type(service).__name__ == "NotifyJira" else OPSGENIE_API_LOOKUP
    body, headers = (
        orjson.dumps({"source": "Windvane", "note": note}),
        {"Authorization": f"GenieKey {service.apikey}"},
    )
    for alert_id in alert_ids:
        _post_json(http, f"{urls[service.region_name]}/{alert_id}/close?identifierType=alias", body, headers)


def _configure_incident(service: Any, envelope: Envelope, alert_type: str) -> str | None:
    """Give the subject an incident of its own, and return "success" if the alert resolves it."""
    key, is_resolution = sha256(envelope.subject.encode()).hexdigest()[:16], alert_type in RESOLVING_TYPES
    match type(service).__name__:
        case "NotifySplunk":
            service.entity_id += f"/{key}"
            service.action = "map" if is_resolution else service.action
        case "NotifyPagerDuty":
            service.dedup, service.action = f"{service.dedup or 'windvane'}-{key}", "map"
            service.overflow_mode = "truncate"
        case "NotifyOpsgenie" | "NotifyJira":
            # Any other action needs a stored request id, and without one reports success and sends nothing.
            # With one alias for a subject, a rise of its level would count as a duplicate and notify nobody.
            service.action, service.alias = "new", envelope.id
            if is_resolution or alert_type == "test":
                service.priority = 5  # informational
        case _:
            return None
    return "success" if is_resolution else None


class _TargetTracker:
    """Records which of `service`'s targets accept a message. Apprise itself does so only within one call."""

    def __init__(self, service: Any, envelope: Envelope) -> None:
        self._service, self._envelope, self._piece_index = service, envelope, 0
        self._is_sending = False
        """Outside `send`, Apprise asks about whole pieces, and those are not tracked."""
        self._targets: dict[str, object] = {}
        """Apprise's key of each attempted target, by its digest in `Envelope.delivered`."""
        self._send: Callable[..., bool] = service.send
        service.send, service.is_delivered = self._send_piece, self._is_delivered
        service.mark_delivered = self._mark_delivered

    def is_partial(self) -> bool:
        """Return whether the URL has several targets, of which at least one has the alert."""
        return len(self._service) > 1 and not self._envelope.delivered.isdisjoint(self._targets)

    def list_failed_targets(self, url: str) -> list[str]:
        """Return each failed target's address or, if that may be a secret, its position in `url`."""
        url, positions, failed = unquote(url), {}, set()
        for digest, key in self._targets.items():
            name = max((part for part in _flatten_key(key) if part in url), key=len, default="")
            if name:
                positions[name] = max(url.rfind(f"{separator}{name}") for separator in "/,=#@")
                failed |= set() if digest in self._envelope.delivered else {name}
        is_public = type(self._service).__name__ in _SERVICES_WITH_PUBLIC_TARGETS
        names = enumerate(sorted(positions, key=positions.__getitem__), 1)
        return [name if is_public else f"number {number}" for number, name in names if name in failed]

    def _send_piece(self, *args: object, **kwargs: object) -> bool:
        """Call the service's own `send` for the next piece of the message, with tracking enabled."""
        self._piece_index, self._is_sending = self._piece_index + 1, True
        try:
            return self._send(*args, **kwargs)
        finally:
            self._is_sending = False

    def _register_attempt(self, key: object, per_message: bool) -> str:
        """Return the digest of a step of the delivery. It is stored, and `key` may be a secret."""
        text = f"{self._envelope.id} {None if per_message else self._piece_index} {key!r}"
        digest = sha256(text.encode()).hexdigest()[:8]
        if not per_message:
            self._targets[digest] = key
        return digest

    def _is_delivered(self, key: object, per_message: bool = False) -> bool:
        """Register the delivery step `key`, and return whether it has already succeeded."""
        return self._is_sending and self._register_attempt(key, per_message) in self._envelope.delivered

    def _mark_delivered(self, key: object, per_message: bool = False) -> None:
        """Record in the envelope that the delivery step `key` has succeeded."""
        if self._is_sending:
            self._envelope.delivered.add(self._register_attempt(key, per_message))


def _flatten_key(key: object) -> Iterator[str]:
    """Yield the leaves of the nested tuples and lists in `key`, as strings."""
    if isinstance(key, tuple | list):
        for part in key:
            yield from _flatten_key(part)
    else:
        yield str(key)


def _build_apprise_error(log: str, failed_targets: Sequence[str], is_partial: bool) -> DeliveryError:
    """Build the error from Apprise's `log`, of which only numbers and refused addresses are safe to quote."""
    http_statuses = [int(status) for status in re.findall(r"error=(\d{3})\b", log)]
    message = "It cannot be reached, or refuses: check its URL, the network and SSL_CERT_FILE."
    if http_statuses:
        message = _describe_http_status(http_statuses[0])
    elif re.search(r"Sending email to .* failed", log):
        message = "The mail server refused the mail."
    is_permanent = bool(http_statuses) and all(
        code < 500 and code not in (408, 429) for code in http_statuses
    )
    # Apprise reports a mail as failed if a `cc` is refused, though the other recipients have it.
    if refused := re.findall(r"SMTP recipient (\S+) was refused", log):
        failed_targets, is_partial, is_permanent = sorted(set(refused)), True, True
    if is_partial:
        message = f"Target {', '.join(failed_targets) or 'unknown'} failed, and the others have it. {message}"
    shown_delay = re.search(r"retry[ _-]?after(_ms)?\W{1,4}(\d{1,9})", log, re.IGNORECASE)
    retry_after_s: float = DEFAULT_RETRY_AFTER_S if httpx.codes.TOO_MANY_REQUESTS in http_statuses else 0
    if shown_delay:
        retry_after_s = min(int(shown_delay[2]) / (1000 if shown_delay[1] else 1), MAX_RETRY_AFTER_S)
    return DeliveryError(
        message, retry_after_s=retry_after_s, is_partial=is_partial, is_permanent=is_permanent
    )
