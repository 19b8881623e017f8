"""A private PostgreSQL server on loopback, and a proxy that can stall its connections."""

import os
import select
import shutil
import socket
import socketserver
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread

import psycopg
import pytest
from sqlalchemy import make_url

from tests.ports import find_free_port


@contextmanager
def run_postgres_server():
    """Start a server, and yield a function that creates an empty database and returns its URL."""
    debian_paths = os.pathsep.join(map(str, Path("/usr/lib/postgresql").glob("*/bin")))
    if not (pg_ctl := shutil.which("pg_ctl", path=debian_paths + os.pathsep + os.environ["PATH"])):
        pytest.skip("needs PostgreSQL's server programs")
    user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    port = find_free_port()
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)

        def run_pg_ctl(*arguments):
            subprocess.run(
                [pg_ctl, "-s", "-D", f"{directory}/data", *arguments], user=user, cwd=directory, check=True
            )

        def create_database():
            server, name = f"postgresql://windvane@127.0.0.1:{port}", f"test_{uuid.uuid4().hex}"
            with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
                connection.execute(f"CREATE DATABASE {name}")
            return f"{server}/{name}"

        run_pg_ctl("init", "-o", "--no-sync --auth=trust --username=windvane --encoding=UTF8")
        run_pg_ctl("start", "-l", f"{directory}/log", "-o", f"-F -h 127.0.0.1 -p {port} -k {directory}")
        try:
            yield create_database
        finally:
            run_pg_ctl("stop", "-m", "immediate")


class Firewall(socketserver.ThreadingTCPServer):
    """A proxy for the database at `url` that can drop the open connections' traffic without closing them."""

    daemon_threads = True

    def __init__(self, url):
        self._server_url = make_url(url)
        self._stalled, self._closed = Event(), Event()
        super().__init__(("127.0.0.1", 0), None)
        self.url = str(self._server_url.set(port=self.server_address[1]))
        Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def stall_open_connections(self):
        stalled, self._stalled = self._stalled, Event()
        stalled.set()

    def finish_request(self, client, _address):
        stalled = self._stalled
        with socket.create_connection(("127.0.0.1", self._server_url.port)) as server, suppress(OSError):
            while readable := select.select([client, server], [], [])[0]:
                if stalled.is_set():
                    self._closed.wait()
                    return
                if not (data := readable[0].recv(65536)):
                    return
                (client if readable[0] is server else server).sendall(data)

    def server_close(self):
        self._closed.set()
        self.shutdown()
        super().server_close()
