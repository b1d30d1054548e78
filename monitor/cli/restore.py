"""`calmon restore`"""

from pathlib import Path

import click

from monitor.cli.options import KAFKA, TOPICS, with_settings
from monitor.cli.progress import showing_progress
from monitor.instants import to_datetime
from monitor.kafka.admin.state.restore import restore
from monitor.report.wording import moment, plural
from monitor.settings import Settings


@click.command()
@click.argument("file", type=Path)
@with_settings(*KAFKA, *TOPICS, "no_output", "emit_from")
def command(settings: Settings, file: Path) -> None:
    """Load a backup into a deployment in which no worker has run. Give it the workers' settings."""
    with showing_progress() as progress:
        manifest, passed_over = restore(settings, file, progress)
    click.echo(f"Restored the state of {manifest.name} as of {moment(to_datetime(manifest.at_ms))}.")
    for topic, records in passed_over.items():
        if records:
            click.echo(
                f"The first {plural(records, 'record')} of {topic} are from before that, and are not read again."
            )
    click.echo("Start the workers.")
