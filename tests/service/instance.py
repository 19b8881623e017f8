"""`windvane serve` in its own processes, with a clock that the test sets through a file."""

import gc
import multiprocessing
import os
import pkgutil
import signal
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import httpx

from tests.ports import find_free_port
from windvane.domain.subprocesses import WorkerProcess
from windvane.domain.times import format_time, parse_time
from windvane.storage import transactions

# Imports take most of a start, so an instance and its first jobs' process are forked after them.
multiprocessing.set_forkserver_preload(
    [__name__, "alembic.command", "windvane.cli.demo", "windvane.api.app", "windvane.ui.routes"]
)
DEFAULT_IDLE_TIMEOUT_S = transactions.IDLE_TIMEOUT_S


class PreforkedWorker(WorkerProcess):
    """A jobs' process that is forked before the web server has threads. A restart uses the real one."""

    def __init__(self, target):
        super().__init__(target)
        receiver, self._sender = multiprocessing.Pipe(duplex=False)
        self._forked = multiprocessing.get_context("fork").Process(
            target=lambda: pkgutil.resolve_name(target)(*receiver.recv()), daemon=True
        )
        self._forked.start()

    def submit(self, *arguments):
        return self._sender.send(arguments) if self._forked else super().submit(*arguments)

    def is_running(self):
        return self._forked.is_alive() if self._forked else super().is_running()

    def stop(self):
        forked, self._forked = self._forked, None
        if not forked:
            return super().stop()
        forked.kill()
        forked.join()
        return forked.exitcode


@dataclass
class FileClock:
    path: Path

    def __call__(self):
        return parse_time(self.path.read_text())

    def set(self, now):
        (new := self.path.with_suffix(".new")).write_text(format_time(now))
        new.replace(self.path)


@dataclass
class Instance:
    process: multiprocessing.Process
    web: httpx.Client
    log: Path

    def wait_for(self, path="/forecast/LPMA", **fields):
        """Return the JSON at `path` once it has `fields` or, without any, once it succeeds."""

        def has_fields():
            response = self.web.get(path)
            return (response.is_success or fields) and all(
                response.json().get(k) == v for k, v in fields.items()
            )

        wait_until(has_fields, self.log.read_text)
        return self.web.get(path).json()

    def stop(self, timeout_s):
        """Send SIGTERM and return the exit code, or None after `timeout_s`."""
        self.process.terminate()
        self.process.join(timeout_s)
        return self.process.exitcode

    def kill(self):
        self.process.kill()
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.join()


def wait_until(condition, describe_failure=str, max_poll_s=0.1):
    """Poll `condition` less and less often, since most are requests that cost the service CPU time."""
    deadline, delay_s = time.monotonic() + 60, 0.01
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if condition():
                return
        time.sleep(delay_s := min(1.2 * delay_s, max_poll_s))
    raise TimeoutError(describe_failure())


def build_environment(**settings):
    text = {
        name: ",".join(value) if isinstance(value, tuple) else str(value)
        for name, value in settings.items()
        if value is not None
    }
    return os.environ | {f"WINDVANE_{name.upper()}": value for name, value in text.items()}


@contextmanager
def run_instance(clock, command="serve", *, is_forked=True, **settings):
    """Yield a running `Instance`. Unless `is_forked`, each of its processes does its own imports."""
    port, directory = find_free_port(), clock.path.parent
    log, defaults = directory / f"{port}.log", {"airports": "LPMA", "poll_seconds": 0.2, "history_days": 0}
    log.touch()
    environment = build_environment(**defaults | {"data_dir": directory / "data"} | settings)
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as web:
        process = multiprocessing.get_context("forkserver" if is_forked else "spawn").Process(
            target=run_command, args=([command, "--port", str(port)], environment, log, clock, is_forked)
        )
        process.start()
        instance = Instance(process, web, log)
        try:
            yield instance
        finally:
            instance.kill()


def run_command(arguments, environment, log, clock, is_forked):
    from windvane.cli import main, server

    os.setsid()
    os.dup2(os.open(log, os.O_WRONLY), 2)
    os.environ.clear()
    os.environ.update(environment)
    apply_idle_timeout()
    gc.freeze()  # a collection would copy every page of the fork server
    if arguments[0] == "serve":
        if is_forked:
            worker = PreforkedWorker(f"{server.__name__}:run_jobs")
            server.WorkerProcess = lambda *_, **__: worker
        server.run_service = partial(server.run_service, clock=clock)
        server.RESTART_DELAY_S, server.CRASH_LOOP_COUNT = 0.2, 1
    sys.argv[1:] = arguments
    main()


def apply_idle_timeout():
    transactions.IDLE_TIMEOUT_S = float(os.environ.get("TEST_IDLE_TIMEOUT_S", DEFAULT_IDLE_TIMEOUT_S))


apply_idle_timeout()  # for a restarted jobs' process, which imports this module to unpickle its clock
