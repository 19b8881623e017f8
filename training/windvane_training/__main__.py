"""The `windvane-train` command."""

import os
import sys
from importlib.util import find_spec


def main() -> None:
    """Run `windvane-train`, after checking that TensorFlow is installed and configuring it."""
    if not find_spec("tensorflow"):
        sys.exit(
            'windvane-train needs an extra: in a clone, `make install-all` or pip install ".[training]".'
        )
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # it gains nothing here, and warns at each start

    from windvane.cli.common import run_app
    from windvane_training.cli import app

    run_app(app)


if __name__ == "__main__":
    main()
