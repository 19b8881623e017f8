import pytest
from typer.testing import CliRunner

from tests.training.eager import configure_tensorflow, run_eagerly  # noqa: F401
from windvane_training.cli import app


@pytest.fixture
def study():
    with run_eagerly():
        yield lambda *args: CliRunner().invoke(app, ["study", *map(str, args)], catch_exceptions=False).stdout
