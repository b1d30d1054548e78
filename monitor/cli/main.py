"""The `calmon` command. Each subcommand is imported only when it runs, which keeps start-up short."""

import gc
import os
from pkgutil import resolve_name

import click

from monitor.errors import CalmonError

# Where each command is within this package, and its line in `calmon --help`, which thus imports none of them.
COMMANDS = {
    "run": ("run:command", "Run a worker."),
    "demo": ("demo:command", "Watch a worker at work, with no cluster."),
    "audit": ("audit:command", "Scores, drift and its cause, from a log."),
    "send": ("send:command", "Backfill history: joined and counted, never emitted."),
    "export": ("export:command", "Write the joined log, from what the topics still hold."),
    "status": ("status:command", "Show the live report."),
    "accept": ("stream:accept", "Take a stream's present behaviour as its new baseline."),
    "stream": ("stream:command", "List, delete and rename the monitored streams."),
    "calibrator": ("calibrator:command", "Inspect and control what each pool serves."),
    "retest": ("retest:command", "Tell whether the environment, provider or prompt changed."),
    "doctor": ("doctor:command", "Check the cluster and real records against the settings."),
    "backup": ("state:backup_command", "Save all of a deployment's state in one file."),
    "restore": ("state:restore_command", "Load a backup into a deployment in which no worker has run."),
    "rebuild": ("state:rebuild_command", "Mend damaged state, or apply new settings to the past."),
    "feed": ("demo:feed", "Play the demo's simulated story into a cluster."),
}

# Before numpy loads: our matrices are tiny, and more threads only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return resolve_name(f"monitor.cli.{COMMANDS[cmd_name][0]}") if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> object:
        gc.set_threshold(200_000, 20, 100)  # a batch allocates many objects and no cycles
        ctx.color = False if os.environ.get("NO_COLOR") else None
        try:
            return super().invoke(ctx)
        except CalmonError as error:
            click.echo(f"calmon: {error}", err=True)
            ctx.exit(error.exit_status)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="calmon")
def main() -> None:
    """Keep probability forecasts honest."""
