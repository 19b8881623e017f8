"""A small file system that a test can really fill."""

import subprocess
from contextlib import contextmanager, suppress

import pytest


@contextmanager
def mount_small_disk(directory, size_mb=16):
    """Mount a tmpfs on `directory`, or skip the test."""
    directory.mkdir(exist_ok=True)
    command = ["mount", "-t", "tmpfs", "-o", f"size={size_mb}m", "tmpfs", directory]
    if (mounted := subprocess.run(command, capture_output=True, text=True)).returncode:
        pytest.skip(f"needs permission to mount a tmpfs: {mounted.stderr.strip()}")
    try:
        yield directory
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


@contextmanager
def fill_disk(directory, engine=None):
    """Use up the free space. With `engine`, first empty SQLite's log, whose space could be reused."""
    if engine:
        with engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").all()
    with suppress(OSError), (filler := directory / "filler").open("wb", buffering=0) as file:
        for _ in range(1024):  # bounded, in case `directory` is not on the small disk
            file.write(bytes(65536))
    try:
        yield
    finally:
        filler.unlink()
