"""`calmon rebuild`"""

from pathlib import Path

import click

from monitor.cli.backup import save
from monitor.cli.options import KAFKA, TOPICS, with_settings
from monitor.cli.progress import showing_progress
from monitor.errors import UsageError
from monitor.kafka.admin.state import rebuild
from monitor.settings import Settings


@click.command()
@click.option("--from-inputs", is_flag=True, help="Drop the join and the sums, and learn again from the input topics.")
@click.option("--backup", type=Path, metavar="FILE", help="Save the state here first, and then accept any loss.")
@click.option("--accept-loss", is_flag=True, help="Go on without a backup, whatever is lost.")
@click.option("--yes", is_flag=True, help="Do not ask. It accepts no loss.")
@with_settings(*KAFKA, *TOPICS, "no_output", "emit_from")
def command(settings: Settings, from_inputs: bool, backup: Path | None, accept_loss: bool, yes: bool) -> None:
    """Mend damaged state, or apply new settings to the past. Stop every worker first, and give it their settings.

    It keeps what is intact, and says what would be lost before it changes anything. Calibrators are kept, and the
    output goes on where it stopped.
    """
    if rebuild.finish_interrupted(settings):
        click.echo("Finished an interrupted rebuild. Start the workers again.")
        return
    with showing_progress() as progress:
        plan = rebuild.plan(settings, from_inputs, progress)
    for line in plan.found.damage:
        click.echo(f"Damaged: {line}.")
    if plan.relearns:
        click.echo(
            "The workers will learn again from the input topics. Open incidents end, and may open again; deleted "
            "streams come back, and the past counts as served raw."
        )
    else:
        click.echo(f"{plan.kept} will be kept.")
    for line in plan.notes:
        click.echo(line)
    click.echo(f"This loses {'; and '.join(plan.losses)}." if plan.losses else "No pair is lost.")
    if plan.losses and not (backup or accept_loss):
        advice = "--accept-loss" if plan.found.damage else "--backup FILE to save the state first, or --accept-loss"
        raise UsageError(f"nothing was changed: to go on, add {advice}")
    if not yes:
        click.confirm("Go on?", abort=True)
    if backup:
        save(settings, backup)
    rebuild.carry_out(plan)
    click.echo("Done. Start the workers again.")
