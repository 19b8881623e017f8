"""The `windvane` command. Each command imports what it needs when it runs, so that all start quickly."""

from typing import Annotated

import typer

from windvane.cli.backup import run_backup, run_restore
from windvane.cli.commands import run_aloft, run_briefing, run_forecast, run_hindcast
from windvane.cli.common import create_app, run_app
from windvane.cli.serve import check, demo, serve

app = create_app(
    "Hourly wind at an airport's own anemometer. Advisory: it never replaces a TAF or the tower."
)
for command in (
    serve,
    demo,
    check,
    run_forecast,
    run_briefing,
    run_hindcast,
    run_aloft,
    run_backup,
    run_restore,
):
    app.command(command.__name__.removeprefix("run_"))(command)


def print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        typer.echo(f"windvane {version('windvane')}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    _version: Annotated[
        bool, typer.Option("--version", callback=print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    run_app(app)
