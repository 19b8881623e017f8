"""Runs a function in a child process, which can crash, hang or be killed without harm to the parent.

Each worker has its own pipes: `ProcessPoolExecutor` hangs if a process is killed while it sends a result.
"""

import os
import pickle
import pkgutil
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Any, Self, cast

from windvane.domain.errors import WindvaneError

START_TIMEOUT_S = 60


class WorkerDiedError(WindvaneError):
    """The process exited, or was killed at a timeout, before it returned a result."""


class WorkerStartError(WorkerDiedError):
    """The process could not import its target."""


class WorkerProcess:
    """A child process that calls `target`, a "module:function" that only the child imports.

    Arguments and results are pickled. The child ignores Ctrl-C, and exits when the parent does.
    It starts at the first call, and again after it has died. One thread may call it at a time.
    """

    def __init__(
        self, target: str, *, environment: Mapping[str, str] | None = None, discard_stderr: bool = False
    ) -> None:
        self._target = target
        self._environment = dict(environment or {})
        self._stderr = subprocess.DEVNULL if discard_stderr else None
        self._is_ready = False
        self.process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def is_running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def start(self) -> None:
        """Start the process unless it is running, without waiting for its imports."""
        if self.is_running():
            return
        self.stop()
        self._is_ready = False
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, self._target],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
            env=os.environ | self._environment,
        )
        self._send(sys.path)

    def submit(self, *arguments: object) -> None:
        """Call the target without waiting for a result, for a target that runs until it is stopped."""
        self.start()
        self._send(arguments)

    def call(self, *arguments: object, timeout_s: float | None = None) -> Any:
        """Return the target's result, or raise its `WindvaneError`. Any other exception ends the process."""
        self.start()
        if not self._is_ready:
            self._exchange(None, START_TIMEOUT_S, WorkerStartError)
            self._is_ready = True
        result = self._exchange(arguments, timeout_s, WorkerDiedError)
        if isinstance(result, WindvaneError):
            raise result
        return result

    def stop(self) -> int | None:
        """Kill the process and return its exit code, or None if it was never started."""
        if self.process is None:
            return None
        with suppress(OSError), self.process:  # closes the pipes
            self.process.kill()
        return self.process.wait()

    def _send(self, message: object) -> None:
        """Write `message` to the child. If that has died, the next read or `is_running` shows it."""
        stdin = cast(IO[bytes], self.process and self.process.stdin)
        with suppress(OSError):
            # Pickled twice, so that the child's reader thread imports nothing.
            pickle.dump(pickle.dumps(message), stdin)
            stdin.flush()

    def _exchange(self, arguments: object, timeout_s: float | None, error_type: type[WorkerDiedError]) -> Any:
        """Send `arguments` unless None, and return the child's next message."""
        assert self.process
        watchdog = threading.Timer(timeout_s or threading.TIMEOUT_MAX, self.process.kill)
        watchdog.start()
        try:
            if arguments is not None:
                self._send(arguments)
            return pickle.load(cast(IO[bytes], self.process.stdout))
        except (OSError, EOFError, pickle.UnpicklingError):
            raise error_type(f"The process for {self._target} exited with code {self.stop()}.") from None
        finally:
            watchdog.cancel()


def _read_requests(stream: IO[bytes], requests: SimpleQueue[bytes]) -> None:
    """Queue the pickled requests, and exit when the parent's pipe closes, even while the target runs."""
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            requests.put(pickle.load(stream))
    os._exit(0)


def main() -> None:
    """Run the worker: call the target in `sys.argv[1]` for each pickled request, and write its result."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    results, requests = os.fdopen(os.dup(1), "wb"), SimpleQueue[bytes]()
    os.dup2(2, 1)  # what a library prints must not be mixed with the results
    threading.Thread(target=_read_requests, args=(os.fdopen(os.dup(0), "rb"), requests), daemon=True).start()
    sys.path += [path for path in pickle.loads(requests.get()) if path not in sys.path]
    target, result = pkgutil.resolve_name(sys.argv[1]), None  # the first result signals readiness
    while True:
        with suppress(BrokenPipeError):
            results.write(pickle.dumps(result))
            results.flush()
        try:
            result = target(*pickle.loads(requests.get()))
        except WindvaneError as error:
            result = error


if __name__ == "__main__":
    main()
