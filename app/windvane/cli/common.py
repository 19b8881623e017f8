"""Option types, error reporting and signal handling for `windvane` and `windvane-train`."""

import gc
import os
import signal
import sys
from datetime import datetime
from typing import Any

import typer

from windvane.domain.errors import WindvaneError
from windvane.domain.times import parse_time

# An import or a response makes thousands of objects and no garbage. The default, 700, scans them repeatedly.
GC_THRESHOLD = 50_000


def create_app(help_text: str) -> typer.Typer:
    return typer.Typer(
        help=help_text, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )


def run_app(app: typer.Typer) -> None:
    """Run `app`, and exit with one message on `WindvaneError` or `OSError`. Other errors propagate."""
    # The matrices are small: more threads only cost time and memory.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(GC_THRESHOLD)
    exit_on_sigterm(128 + signal.SIGTERM)
    try:
        app()
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except WindvaneError as error:
        sys.exit(str(error))


def exit_on_sigterm(code: int) -> None:
    """Raise `SystemExit(code)` on SIGTERM, so that child processes and temporary files are cleaned up."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(code))


def make_time_option(help_text: str) -> Any:
    return typer.Option(
        parser=_parse_time_option, metavar="TIME", help=f"{help_text} ISO 8601; UTC if it has no offset."
    )


def make_file_option(help_text: str) -> Any:
    return typer.Option(metavar="FILE", help=help_text)


def _parse_time_option(text: str) -> datetime:
    try:
        return parse_time(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
