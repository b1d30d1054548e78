"""`calmon audit`: replay a log through the same engine, with no Kafka."""

import gc
import sys
import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import click
import msgspec

from monitor.calibration.table import save_calibrator
from monitor.cli.options import name_value_pairs, with_settings
from monitor.errors import UsageError
from monitor.files.log import Log
from monitor.files.writing import STANDARD_OUTPUT, check_destination, write_served, writing_to
from monitor.replay.audit import missing_times, report_on
from monitor.replay.replay import Replay
from monitor.replay.strides import Moment
from monitor.settings import Settings

DRIFT_STATUS = 3


@click.command("audit")
@click.argument("file", type=Path)
@click.option("--outcomes", type=Path, metavar="FILE", help="The outcomes, if they are in a file of their own.")
@click.option("--where", multiple=True, metavar="COL=VALUE", help="Only these rows. Repeat a column for either value.")
@click.option("--json", "as_json", is_flag=True, help="Print the whole report as JSON.")
@click.option("--html", type=Path, metavar="OUT", help="Write the page as one self-contained file.")
@click.option("--calibrated", type=Path, metavar="OUT.csv", help="Write the rows with what would have been served.")
@click.option("--save-calibrator", "calibrator", type=Path, metavar="OUT", help="Write the last calibrator.")
@click.option("--pool", help="Whose calibrator to save, if the log has several pools.")
@click.option("--check", is_flag=True, help=f"Exit with status {DRIFT_STATUS} if an incident is open.")
@with_settings()
def command(
    settings: Settings,
    file: Path,
    outcomes: Path | None,
    where: tuple[str, ...],
    as_json: bool,
    html: Path | None,
    calibrated: Path | None,
    calibrator: Path | None,
    pool: str | None,
    check: bool,
) -> None:
    """Scores, drift and its cause, from a log.

    FILE is CSV, TSV, JSON Lines or Parquet, perhaps gzipped, or - for standard input.
    """
    gc.freeze()  # or every collection, and the exit, walks all that was imported
    for destination in (html, calibrated, calibrator):
        check_destination(destination, file, outcomes)
    piped = sum(str(destination) == STANDARD_OUTPUT for destination in (html, calibrated))
    if piped + as_json > 1:
        raise UsageError("only one of --json, --html and --calibrated can write to standard output")
    with Log(file, settings, int(time.time() * 1000), outcomes, _by_column(where)) as log:
        if (calibrated or calibrator) and (notice := missing_times(log)):
            raise UsageError(notice.message)
        replay = Replay(log, keep_places=calibrated is not None)
        pool = _chosen(pool, replay.pools) if calibrator else None
        report = report_on(log, replay, _progress_bar if sys.stderr.isatty() else iter)
        if calibrated:
            write_served(log, *replay.served_rows(), calibrated)
    if calibrator and pool is not None:
        version, table = replay.judge.registry.served(pool)
        save_calibrator(table, calibrator)
        if not version:
            click.echo("No calibrator has beaten the raw forecasts, so the saved one changes nothing.", err=True)
    if html:
        from monitor.web.page import render_file

        with writing_to(html) as page:
            text = render_file(report, replay.histories, f"Audit of {Path(log.name).name}")
            page.write(text.encode(errors="replace"))
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(report)))
    elif not piped:
        from monitor.cli.terminal import print_report

        print_report(report)
    if check and any(stream.open_incident for stream in report.streams.values()):
        raise click.exceptions.Exit(DRIFT_STATUS)


def _progress_bar(moments: list[Moment]) -> Iterable[Moment]:
    from rich.console import Console
    from rich.progress import track

    return track(moments, "Replaying", console=Console(stderr=True), transient=True, refresh_per_second=4)


def _by_column(conditions: tuple[str, ...]) -> dict[str, list[str]]:
    allowed = defaultdict(list)
    for condition in conditions:
        [(column, value)] = name_value_pairs("--where", [condition]).items()
        allowed[column].append(value)
    return allowed


def _chosen(pool: str | None, pools: list[str]) -> str:
    if pool in pools or (pool is None and len(pools) == 1):
        return pool or pools[0]
    raise UsageError(f"say whose calibrator to save, with --pool and one of: {', '.join(map(repr, pools[:20]))}")
