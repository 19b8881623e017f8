import os
import signal
import time

import pytest

from windvane.domain.errors import WindvaneError
from windvane.domain.subprocesses import WorkerDiedError, WorkerProcess, WorkerStartError


def test_worker_returns_results_apart_from_printed_output_and_ignores_ctrl_c():
    with WorkerProcess("builtins:print") as worker:
        assert worker.call("noise" * 10_000) is None
        pid = worker.process.pid
        os.kill(pid, signal.SIGINT)
        assert worker.call() is None
        assert worker.process.pid == pid


def test_worker_survives_a_windvane_error():
    with WorkerProcess("operator:call", environment={"GREETING": "hello"}) as worker:
        with pytest.raises(WindvaneError, match="bad input"):
            worker.call(exec, "from windvane.domain import errors; raise errors.WindvaneError('bad input')")
        assert worker.is_running()
        assert worker.call(os.getenv, "GREETING") == "hello"


def test_worker_restarts_after_a_timeout():
    with WorkerProcess("time:sleep") as worker:
        with pytest.raises(WorkerDiedError, match="time:sleep exited with code -9"):
            worker.call(60, timeout_s=0.05)
        assert worker.call(0) is None


def test_missing_target_is_a_start_error():
    with WorkerProcess("time:missing", discard_stderr=True) as worker, pytest.raises(WorkerStartError):
        worker.call()


def test_busy_worker_exits_when_the_parents_pipe_closes():
    with WorkerProcess("operator:call") as worker:
        worker.call(int)
        worker.submit(time.sleep, 600)
        worker.process.stdin.close()
        assert worker.process.wait(60) == 0
