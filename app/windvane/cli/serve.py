"""`windvane serve`, `demo` and `check`."""

from typing import Annotated

import typer

from windvane.cli.common import exit_on_sigterm

Host = Annotated[str, typer.Option(help="0.0.0.0 opens it to the network.")]
Port = Annotated[int, typer.Option(min=1, max=65535)]


def serve(host: Host = "127.0.0.1", port: Port = 8000) -> None:
    """Fetch each run of the weather models and each report, and serve the forecasts."""
    from windvane.settings.loading import LiveSettings

    exit_on_sigterm(0)
    live = LiveSettings.load()
    from windvane.cli import server  # imported last, so that an error in the settings is reported at once

    server.configure_logging(live.current.log_format)
    server.run_service(live, host, port)


def demo(host: Host = "127.0.0.1", port: Port = 8000) -> None:
    """Run the same service on simulated weather, with no network and a throw-away store."""
    from windvane.cli.demo import serve_demo

    exit_on_sigterm(0)
    serve_demo(host, port)


def check(
    send_test_alert: Annotated[
        bool, typer.Option("--send-test-alert", help="Also send a test to each receiver of alerts.")
    ] = False,
) -> None:
    """Try the store, the bundles and each source, and say what is wrong and what to do."""
    from windvane.cli.check import run_checks
    from windvane.domain.times import utc_now
    from windvane.settings.loading import load_settings

    has_failed = False
    for result in run_checks(load_settings(), utc_now(), send_test_alert=send_test_alert):
        typer.echo(f"{result.status:<6} {result.subject}: {result.detail}", err=result.status == "FAILED")
        has_failed |= result.status == "FAILED"
    if has_failed:
        raise typer.Exit(1)
