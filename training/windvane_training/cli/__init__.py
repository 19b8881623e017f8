"""The training commands. Each imports TensorFlow only when it runs."""

import logging

from windvane.cli.common import create_app
from windvane_training.cli.study import run_aloft_study, run_stft_study
from windvane_training.cli.train import rebuild_shipped, rollback_models, train_airports

app = create_app("Train Windvane's networks, and run the papers' studies.")
study_app = create_app("Run a paper's experiments, and write one HTML report and its scores.json.")
app.add_typer(study_app, name="study")

app.command("airport")(train_airports)
app.command("rollback")(rollback_models)
app.command("bundled")(rebuild_shipped)
study_app.command("stft")(run_stft_study)
study_app.command("aloft")(run_aloft_study)


@app.callback()
def _configure_logging() -> None:
    logging.basicConfig(format="%(message)s")
    for package in ("windvane", "windvane_training"):
        logging.getLogger(package).setLevel(logging.INFO)
