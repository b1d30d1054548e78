"""The `calmon` command. Each subcommand is imported only when it runs, which keeps start-up short."""

import gc
import os
from importlib import import_module

import click

from monitor.errors import CalmonError

COMMANDS = (
    "run",
    "demo",
    "audit",
    "send",
    "export",
    "status",
    "accept",
    "stream",
    "calibrator",
    "retest",
    "doctor",
    "backup",
    "restore",
    "rebuild",
    "feed",
)

# Before numpy loads: our matrices are tiny, and more threads only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"monitor.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> object:
        gc.set_threshold(200_000, 20, 100)  # a batch allocates many objects and no cycles
        try:
            return super().invoke(ctx)
        except CalmonError as error:
            click.echo(f"calmon: {error}", err=True)
            ctx.exit(error.exit_status)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="calmon")
def main() -> None:
    """Keep probability forecasts honest."""
