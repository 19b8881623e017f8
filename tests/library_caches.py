"""Shares what libraries would build again for each test's application, engine and HTTP client."""

import os
from functools import cache, partial

import httpx
import pytest
import sqlalchemy
from anyio.from_thread import start_blocking_portal
from fastapi.testclient import TestClient
from pydantic._internal import _generate_schema


@cache
def get_ssl_context(certificate_file, **options):
    """Return one context per SSL_CERT_FILE: each new HTTP client would parse the certificates for 40 ms."""
    return httpx.create_ssl_context(**options)


class CompiledStatementCache(dict):
    """Compiled SQL for all engines. The first item of a key is a dialect object, which is per engine."""

    def get(self, key):
        return super().get((key[0].name, *key[1:]))

    def __setitem__(self, key, statement):
        super().__setitem__((key[0].name, *key[1:]), statement)


@pytest.fixture(scope="session", autouse=True)
def share_library_caches():
    options = {"compiled_cache": CompiledStatementCache()}
    with pytest.MonkeyPatch.context() as patch, start_blocking_portal() as portal:
        # Otherwise pydantic parses the source of every response model for each new application.
        patch.setattr(
            _generate_schema,
            "extract_docstrings_from_cls",
            cache(_generate_schema.extract_docstrings_from_cls),
        )
        patch.setattr(
            "httpx._transports.default.create_ssl_context",
            lambda **options: get_ssl_context(os.getenv("SSL_CERT_FILE"), **options),
        )
        patch.setattr(
            "windvane.storage.database.create_engine",
            partial(sqlalchemy.create_engine, execution_options=options),
        )
        patch.setattr(
            TestClient, "portal", portal
        )  # otherwise each request starts an event loop and two threads
        yield
