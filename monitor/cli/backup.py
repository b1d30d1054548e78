"""`calmon backup`"""

import signal
from pathlib import Path

import click

from monitor.cli.options import KAFKA, with_settings
from monitor.cli.progress import showing_progress
from monitor.kafka.admin.state.backup import backup
from monitor.settings import Settings


@click.command()
@click.argument("file", type=Path)
@with_settings(*KAFKA)
def command(settings: Settings, file: Path) -> None:
    """Save all of a deployment's state in one file. Workers may be running."""
    save(settings, file)


def save(settings: Settings, file: Path) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the scratch files are removed
    with showing_progress() as progress:
        backup(settings, file, progress)
    click.echo(f"Saved the state of {settings.name} in {file} ({file.stat().st_size / 1e6:,.1f} MB).")
