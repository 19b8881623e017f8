"""Runs the service: the web server in this process, and the jobs in a child that cannot slow or crash it."""

import gc
import logging
import os
import threading
import time
from contextlib import suppress
from types import FrameType
from typing import NoReturn

import uvicorn
from pythonjsonlogger.json import JsonFormatter
from sqlalchemy import Engine

from windvane.alerts.store_alarm import StoreAlarm
from windvane.cli.http_protocol import BoundedProtocol
from windvane.domain.errors import WindvaneError
from windvane.domain.subprocesses import WorkerProcess
from windvane.domain.times import Clock, utc_now
from windvane.settings.loading import LiveSettings
from windvane.sources.http import open_client
from windvane.storage.database import REQUEST_TIMEOUT_S, open_database
from windvane.storage.health import probe_write
from windvane.storage.reader import StorageReader

logger = logging.getLogger(__name__)

RESTART_DELAY_S = 2
SETTINGS_POLL_S = 0.5
# After SIGTERM: for the requests in progress, and for the whole process. Docker kills it after 10 s.
SHUTDOWN_TIMEOUT_S, EXIT_TIMEOUT_S = 2, 4
# The receivers are told when the jobs' process exits this often, each time within `MAX_CRASH_LOOP_RUN_S`.
CRASH_LOOP_COUNT, MAX_CRASH_LOOP_RUN_S = 3, 60
# Otherwise glibc gives each job's thread its own arena, and each stays at its peak size.
MALLOC_ENVIRONMENT = {"MALLOC_ARENA_MAX": "2"}
_TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"
# httpx logs each URL with its password, and APScheduler warns whenever a run outlasts its interval.
_LOG_LEVELS = {"httpx": logging.WARNING, "alembic": logging.WARNING, "apscheduler": logging.ERROR}


def configure_logging(log_format: str, level: int = logging.INFO) -> None:
    """Log to standard error with UTC times, as text or, if `log_format` is json, as JSON lines."""
    formatter = logging.Formatter("%(asctime)s %(levelname)s %(message)s", _TIME_FORMAT)
    if log_format == "json":
        names = {"asctime": "time", "levelname": "level", "name": "logger"}
        formatter = JsonFormatter([*names, "message"], _TIME_FORMAT, rename_fields=names)
    formatter.converter = time.gmtime
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logging.basicConfig(level=level, handlers=[handler], force=True)
    for name, min_level in _LOG_LEVELS.items():
        logging.getLogger(name).setLevel(min_level)


def run_service(
    live: LiveSettings, host: str, port: int, clock: Clock = utc_now, *, simulated: bool = False
) -> None:
    """Serve HTTP and supervise the jobs' process until interrupted. `clock` must be picklable."""
    # The jobs' process imports this module, and does not need the web.
    from windvane.api.app import create_app
    from windvane.ui.routes import register_pages

    settings = live.current
    if not simulated:
        open_client(trust_env=True).close()  # an error in the proxy variables stops the start
    reader = StorageReader(open_database(settings, REQUEST_TIMEOUT_S))
    app = create_app(reader, live, clock, simulated=simulated)
    register_pages(app)
    live.raise_if_emptied()
    logger.info("Airports: %d. Data directory: %s", len(live.airports), settings.data_dir)
    if not settings.gfs_mirrors:
        logger.warning("WINDVANE_GFS_MIRRORS is empty, so no new GFS will be fetched")
    gc.freeze()  # otherwise each full collection scans all that was imported, and a request waits for it
    stop = threading.Event()
    supervisor = threading.Thread(
        target=_supervise_jobs, args=(stop, reader.engine, live, clock, simulated), daemon=True
    )
    supervisor.start()
    try:
        config = uvicorn.Config(
            app,
            host=host,
            port=port,
            http=BoundedProtocol,
            ws="none",
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_S,
        )
        with suppress(KeyboardInterrupt):
            _PromptServer(config).run()
    finally:
        stop.set()
        supervisor.join(1)  # the jobs' process also exits when this one does


class _PromptServer(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Stop, and exit at the timeout even if a thread still waits for the database or a receiver."""
        timer = threading.Timer(EXIT_TIMEOUT_S, os._exit, [0])
        timer.daemon = True
        timer.start()
        super().handle_exit(sig, frame)


def _supervise_jobs(
    stop: threading.Event, engine: Engine, live: LiveSettings, clock: Clock, simulated: bool
) -> None:
    """Keep the jobs' process running until `stop` is set. It starts with the last valid settings."""
    worker = WorkerProcess(f"{__name__}:{run_jobs.__name__}", environment=MALLOC_ENVIRONMENT)
    exit_count, alarm = 0, None
    while not stop.is_set():
        started_s = time.monotonic()
        try:
            worker.submit(live, clock, simulated)
        except OSError as error:
            logger.error("The jobs' process cannot be started: %s", error)
        while worker.is_running() and not stop.wait(SETTINGS_POLL_S):
            live.refresh()  # also while no request arrives
        exit_code = worker.stop()  # every write is one transaction, so a kill loses nothing
        if not stop.wait(RESTART_DELAY_S):
            logger.error("The jobs' process exited with code %s: restarting it", exit_code)
            is_crash_loop = time.monotonic() - started_s < MAX_CRASH_LOOP_RUN_S
            exit_count, alarm = (exit_count + 1, alarm) if is_crash_loop else (1, None)
            # Jobs that cannot start cannot report the store either. They send the recovery.
            if exit_count >= CRASH_LOOP_COUNT and (problem := probe_write(engine)):
                alarm = alarm or StoreAlarm(open_client(trust_env=not simulated), live, clock)
                alarm.notify_receivers(problem)


def run_jobs(live: LiveSettings, clock: Clock, simulated: bool) -> NoReturn:
    """Wait for the leader lock, run the jobs, and exit the process at the first fatal error."""
    configure_logging(live.current.log_format)
    logging.getLogger(LiveSettings.__module__).disabled = True  # the web process logs each reload
    threading.Thread(target=_poll_settings, args=(live,), daemon=True).start()
    if hasattr(os, "nice"):
        os.nice(5)  # requests have priority over jobs
    try:
        from windvane.cli.wiring import run_jobs_as_leader  # the web process never loads the networks

        run_jobs_as_leader(live, clock, simulated=simulated)
    except WindvaneError as error:
        logger.error("The jobs have stopped. %s", error)
    except Exception:
        logger.exception("The jobs have stopped")
    os._exit(1)  # without joining the threads, which must not write once the lock is lost


def _poll_settings(live: LiveSettings) -> NoReturn:
    """Reload the settings on a standby too, so that it takes over with the last valid ones."""
    while True:
        live.refresh()
        time.sleep(SETTINGS_POLL_S)
