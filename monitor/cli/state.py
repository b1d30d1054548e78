"""`calmon backup`, `calmon restore` and `calmon rebuild`: the commands on a deployment's stored state."""

import signal
from pathlib import Path

import click

from monitor.cli.options import KAFKA, WORKER, with_settings
from monitor.cli.progress import showing_progress
from monitor.errors import UsageError
from monitor.instants import to_datetime
from monitor.kafka.admin.state import rebuild
from monitor.kafka.admin.state.backup import backup
from monitor.kafka.admin.state.restore import restore
from monitor.report.wording import moment, plural
from monitor.settings import Settings


@click.command("backup")
@click.argument("file", type=Path)
@with_settings(*KAFKA)
def backup_command(settings: Settings, file: Path) -> None:
    """Save all of a deployment's state in one file. Workers may be running."""
    _save(settings, file)


def _save(settings: Settings, file: Path) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the scratch files are removed
    with showing_progress() as progress:
        backup(settings, file, progress)
    click.echo(f"Saved the state of {settings.name} in {file} ({file.stat().st_size / 1e6:,.1f} MB).")


@click.command("restore")
@click.argument("file", type=Path)
@with_settings(*WORKER)
def restore_command(settings: Settings, file: Path) -> None:
    """Load a backup into a deployment in which no worker has run. Give it the workers' settings."""
    with showing_progress() as progress:
        manifest, passed_over = restore(settings, file, progress)
    click.echo(f"Restored the state of {manifest.name} as of {moment(to_datetime(manifest.at_ms))}.")
    for topic, records in passed_over.items():
        if records:
            first = plural(records, "record")
            click.echo(f"The first {first} of {topic} are from before that, and are not read again.")
    click.echo("Start the workers.")


@click.command("rebuild")
@click.option("--from-inputs", is_flag=True, help="Drop the join and the sums, and learn again from the input topics.")
@click.option("--backup", type=Path, metavar="FILE", help="Save the state here first, and then accept any loss.")
@click.option("--accept-loss", is_flag=True, help="Go on without a backup, whatever is lost.")
@click.option("--yes", is_flag=True, help="Do not ask. It accepts no loss.")
@with_settings(*WORKER)
def rebuild_command(settings: Settings, from_inputs: bool, backup: Path | None, accept_loss: bool, yes: bool) -> None:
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
        _save(settings, backup)
    rebuild.carry_out(plan)
    click.echo("Done. Start the workers again.")
