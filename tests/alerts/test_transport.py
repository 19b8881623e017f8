import json
import logging
import re
import ssl
from email.utils import formatdate
from http.server import ThreadingHTTPServer
from time import time

import pytest
import trustme

from tests.alerts.harness import run_receiver
from tests.service.harness import START
from tests.sources.stub_server import Response
from windvane.alerts.messages import build_test_alert
from windvane.alerts.transport import DeliveryError, Envelope, escape_markup, send_alert
from windvane.cli.check import run_checks
from windvane.settings.schema import ReceiverSettings, Settings
from windvane.sources.http import open_client


def deliver(alert=None, is_delayed=False, **destination):
    with open_client(trust_env=False) as http:
        body = json.dumps(alert or build_test_alert("", START)).encode()
        send_alert(
            http, ReceiverSettings(**destination), Envelope("msg_1", "LPMA", body), is_delayed=is_delayed
        )


@pytest.mark.parametrize(
    ("status", "headers", "retry_after_s"),
    [
        (307, lambda: {"Location": "/elsewhere"}, 0),
        (429, lambda: {"Retry-After": "120"}, 120),
        (503, lambda: {"Retry-After": formatdate(time() + 600, usegmt=True)}, 600),
        (503, lambda: {"Retry-After": "9" * 400}, 3600),
        (503, lambda: {"Retry-After": "soon"}, 0),
    ],
)
def test_only_2xx_is_success(receiver, status, headers, retry_after_s):
    receiver.respond = lambda request: Response(status=status, headers=headers())
    with pytest.raises(DeliveryError, match=f"HTTP {status}") as raised:
        deliver(**receiver.build_settings())
    assert raised.value.retry_after_s == pytest.approx(retry_after_s, abs=30)
    assert len(receiver.requests) == 1


def test_chat_message_contains_no_markup(receiver):
    alert = build_test_alert("https://wind.example/a_b", START)
    markup = (
        "@channel <!here> <@U1> *b* _i_ `c` ~s~ ||x|| [a](https://x.example) www.x.example &amp; :smile: #ops"
    )
    alert["data"] |= {"title": markup, "text": markup}
    deliver(alert, is_delayed=True, notify=receiver.url.replace("http", "json"))
    sent = json.loads(receiver.requests[0].body)
    text, link = sent["message"].split("\n")
    assert (sent["title"], link) == (f"Delayed: {text}", "https://wind.example/a_b")
    assert not re.search(r"[@<>*_`~|\[\]&#]|://|\.ex|:smile:", text)
    ordinary = 'At 10:30Z the risk is high. Why: the limit "landing 05", 2.5 kt.\nXY123.'
    assert escape_markup(ordinary + " <1%") == ordinary + " under 1%"


def test_apprise_uses_ssl_cert_file_and_logs_no_token(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    def listen_with_tls(server):
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.socket.listen()

    monkeypatch.setattr(ThreadingHTTPServer, "server_activate", listen_with_tls)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "")  # so that it is put back afterwards
    monkeypatch.delenv("REQUESTS_CA_BUNDLE")
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    with run_receiver() as receiver:
        url = receiver.url.replace("http", "jsons") + "/t0ken"
        with pytest.raises(DeliveryError, match="SSL_CERT_FILE"):
            deliver(notify=url)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        deliver(notify=url)
    assert len(receiver.requests) == 1
    assert "t0ken" not in caplog.text


def test_check_sends_test_alert_to_each_receiver_only_on_request(receiver, tmp_path):
    receiver.respond = lambda request: Response(status=200 if request.path == "/hook" else 403)
    chat = receiver.url.replace("http", "json") + "/t0ken"
    (tmp_path / "flights.csv").write_text("flight,destination,eta\nXY1,FNC,1200Z\nXY2,FNC,soon\n")
    alerts = [receiver.build_settings(), {"notify": chat}, {"notify": "slak://t0ken"}]
    settings = Settings(alerts=alerts, data_dir=tmp_path)
    list(run_checks(settings, START))
    assert not receiver.requests
    settings = settings.model_copy(update={"flights_url": str(tmp_path / "flights.csv")})
    schedule, *tests, _ = list(run_checks(settings, START, send_test_alert=True))[-5:]
    assert "Flights still to come: 1. Problems: 1. The first is in row 3" in schedule.detail
    assert [(result.status, result.detail[:26]) for result in tests] == [
        ("ok", "It has taken the test aler"),
        ("FAILED", "It answered with HTTP 403."),
        ("FAILED", "Apprise cannot use this UR"),
    ]
    del receiver.requests[1:]
    assert receiver.types == ["test"]
    assert "t0ken" not in str(tests)


def test_long_text_is_split_and_retry_sends_only_the_missing_pieces(receiver, monkeypatch):
    monkeypatch.setattr("apprise.URLBase.throttle", lambda *_, **__: None)
    statuses = iter([200, 500])
    receiver.respond = lambda request: Response(status=next(statuses, 200))
    alert = build_test_alert("", START)
    alert["data"]["text"] = " ".join(flights := [f"XY{number}" for number in range(1500)])
    settings = ReceiverSettings(
        notify=receiver.url.replace("http", "ntfy") + "/desk?mode=private&overflow=upstream"
    )
    envelope = Envelope("msg_1", "LPMA", json.dumps(alert).encode())
    with pytest.raises(DeliveryError) as raised:
        send_alert(None, settings, envelope)
    assert not raised.value.is_partial
    send_alert(None, settings, envelope)
    first, rejected, third, retried = (json.loads(request.body)["message"] for request in receiver.requests)
    assert (rejected, f"{first} {retried} {third}".split()) == (retried, flights)
