"""A pytest plugin that configures the worker processes, and divides the tests between them."""

import gc
import os
import shutil
import tempfile
from pathlib import Path

import pytest

WORKER_ENVIRONMENT = {
    # Other workers occupy the cores, so further threads would only spin.
    "OMP_NUM_THREADS": "1",
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_NUM_INTEROP_THREADS": "1",
    "TF_ENABLE_ONEDNN_OPTS": "0",  # as in `windvane-train`
    # The tests' fits are so short that optimizing their machine code takes longer than it saves.
    "XLA_FLAGS": "--xla_backend_optimization_level=0",
    # An error in an ONNX optimizer is raised, so tf2onnx does not copy the graph before each one.
    "TF2ONNX_CATCH_ERRORS": "FALSE",
}
GC_THRESHOLD = 50_000
# Deleting the tests' databases from a disk can take a minute. In a container the tmpfs may be too small.
TMPFS_DIRECTORY, MIN_TMPFS_BYTES = Path("/dev/shm"), 2_000_000_000
# Path prefixes, slowest group first. A group runs in one worker, as does each file that is in no group.
GROUPS = [
    # These import TensorFlow inside their tests, so that no other worker loads it.
    ("tests/training/cli/", "tests/training/studies/"),
    ("tests/ui/",),  # one browser
    (
        "tests/service/test_serve.py",
        "tests/alerts/test_crashes.py",
        "tests/cli/test_backup.py",
    ),  # one fork server
    ("tests/service/test_month.py",),
    ("tests/alerts/",),  # one copy of the session's data
    ("tests/service/",),
    ("tests/upgrade/", "tests/storage/"),
    ("tests/training/datasets/",),
    ("tests/verification/",),
]

os.environ.update(WORKER_ENVIRONMENT)
gc.set_threshold(GC_THRESHOLD)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    """Default `TMPDIR` to the tmpfs, except for the container tests, which mount their temporary files."""
    has_space = TMPFS_DIRECTORY.is_dir() and shutil.disk_usage(TMPFS_DIRECTORY).free > MIN_TMPFS_BYTES
    if has_space and not any("container" in path for path in config.args):
        tempfile.tempdir = os.environ.setdefault("TMPDIR", str(TMPFS_DIRECTORY))


def find_group_index(node_id):
    """Return the index in `GROUPS` of the test's group, or `len(GROUPS)` if it is in none."""
    return next((index for index, paths in enumerate(GROUPS) if node_id.startswith(paths)), len(GROUPS))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: find_group_index(item.nodeid))


def pytest_collection_finish():
    gc.freeze()  # otherwise each full collection scans all that was imported


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    from xdist.scheduler import LoadFileScheduling

    class GroupScheduling(LoadFileScheduling):
        def _split_scope(self, nodeid):
            index = find_group_index(nodeid)
            return GROUPS[index][0] if index < len(GROUPS) else super()._split_scope(nodeid)

    return GroupScheduling(config, log) if config.getvalue("dist") == "loadfile" else None
