"""`calmon rebuild`"""

import click

from monitor.cli.options import KAFKA, TOPICS, with_settings
from monitor.kafka.rebuild import rebuild
from monitor.settings import Settings


@click.command()
@click.confirmation_option(prompt="Drop the join and the sums, and learn again from what the input topics still hold?")
@with_settings(*KAFKA, *TOPICS, "no_output", "emit_from")
def command(settings: Settings) -> None:
    """Start over from what the input topics still hold. Stop every worker first.

    Calibrators are kept, and the output goes on where it stopped. Give it the workers' settings.
    """
    if missed := rebuild(settings):
        click.echo(f"Up to {missed:,} predictions left {settings.predictions} before they were calibrated.")
    click.echo("Done. Start the workers again.")
