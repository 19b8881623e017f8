import signal
import subprocess
import sys

import numpy as np
import pytest

from windvane.cli.common import run_app
from windvane.domain.errors import UserFileError


@pytest.fixture(autouse=True)
def _keep_signal_handlers(monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)


def test_run_app_exits_with_message_on_user_error():
    def raise_user_error():
        raise UserFileError("wind.csv is empty.")

    with pytest.raises(SystemExit, match=r"^wind\.csv is empty\.$"):
        run_app(raise_user_error)


def test_run_app_propagates_library_value_error():
    with pytest.raises(ValueError, match="reshape"):
        run_app(lambda: np.zeros(3).reshape(2))


def test_cli_import_loads_neither_numpy_nor_pydantic():
    script = "import sys, windvane.cli; print({'numpy', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
