"""`calmon export`: write the joined log from the input topics."""

import time
from contextlib import closing
from pathlib import Path

import click

from monitor.cli.options import KAFKA, TOPICS, with_settings
from monitor.errors import UsageError
from monitor.kafka import transfer
from monitor.records.logs.database import Database
from monitor.records.logs.joined import JoinedLog
from monitor.records.logs.writing import check_destination
from monitor.records.values import BAD_TIME, parse_times
from monitor.settings import Settings


@click.command("export")
@click.argument("out", type=Path)
@click.option("--start", metavar="TIME", help="Only forecasts made at or after this date or time.")
@click.option("--end", metavar="TIME", help="Only forecasts made before this date or time.")
@with_settings(*KAFKA, *TOPICS)
def command(settings: Settings, out: Path, start: str | None, end: str | None) -> None:
    """Write the joined log, from what the input topics still hold.

    OUT is CSV unless it ends in .tsv, .jsonl or .parquet. Add .gz to compress it, or give - for standard output.
    """
    check_destination(out)
    start_ms, end_ms = _instant("--start", start), _instant("--end", end)
    if start_ms is not None and end_ms is not None and start_ms >= end_ms:
        raise UsageError("--start must be before --end")
    with closing(Database()) as database:
        log = JoinedLog(database, settings)
        for batch in transfer.read_inputs(settings, int(time.time() * 1000)):
            log.add(*batch)
        rows = log.write(out, start_ms, end_ms, int(time.time() * 1000))
    left_out = f" {log.rejected:,} rejected records of the topics are left out." if log.rejected else ""
    click.echo(f"Wrote {rows:,} forecasts.{left_out}", err=True)


def _instant(flag: str, text: str | None) -> int | None:
    if text is None:
        return None
    if (epoch_ms := int(parse_times([text])[0])) <= BAD_TIME:
        raise UsageError(f"{flag} takes a date or time such as 2025-01-31 or 2025-01-31T12:00Z, not {text!r}")
    return epoch_ms
