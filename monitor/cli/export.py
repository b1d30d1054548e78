"""`calmon export`: write the joined log from the input topics and the output topic."""

import gc
import time
from contextlib import closing
from pathlib import Path

import click

from monitor.cli.options import KAFKA, TOPICS, with_settings
from monitor.errors import UsageError
from monitor.files.database import Database
from monitor.files.joined import JoinedLog
from monitor.files.writing import check_destination
from monitor.kafka.admin.inputs import read_inputs
from monitor.kafka.cluster.clients import NotAllowedError, connect
from monitor.kafka.cluster.offsets import offsets_of
from monitor.kafka.cluster.tail import read_topic
from monitor.kafka.cluster.topics import partition_counts
from monitor.kafka.runtime.arrivals import Arrivals
from monitor.records.times import BAD_TIME, FIRST_MS, LAST_MS, parse_times
from monitor.report.wording import plural
from monitor.settings import Settings


@click.command("export")
@click.argument("out", type=Path)
@click.option("--start", metavar="TIME", help="Only forecasts made at or after this date or time.")
@click.option("--end", metavar="TIME", help="Only forecasts made before this date or time.")
@with_settings(*KAFKA, *TOPICS, "no_output")
def command(settings: Settings, out: Path, start: str | None, end: str | None) -> None:
    """Write the joined log, from what the topics still hold.

    Each forecast comes with its outcome, what was served for it, and the other fields of both records.

    OUT is CSV unless it ends in .tsv, .jsonl or .parquet. Add .gz to compress it, or give - for standard output.
    """
    check_destination(out)
    start_ms = FIRST_MS if start is None else _instant("--start", start)
    end_ms = LAST_MS + 1 if end is None else _instant("--end", end)
    if start_ms >= end_ms:
        raise UsageError("--start must be before --end")
    gc.freeze()  # or every collection, and the exit, walks all that was imported
    with closing(Database()) as database:
        log = JoinedLog(database, settings, out)
        for side, arrivals, built, backfill in read_inputs(settings, int(time.time() * 1000)):
            log.add(side, built, arrivals.decoded, arrivals.messages.stamps, backfill)
        hindrance = _add_served(log, settings)
        rows = log.write(start_ms, end_ms, int(time.time() * 1000))
    left_out = f" {log.rejected:,} rejected records of the topics are left out." if log.rejected else ""
    click.echo(f"Wrote {rows:,} forecasts.{left_out}", err=True)
    if hindrance:
        click.echo(f"The served probability and version are empty: {hindrance}.", err=True)
    if log.shortened:
        records = plural(log.shortened, "record")
        click.echo(f"Left out fields of {records} that are too long for CSV; .jsonl and .parquet hold them.", err=True)


def _add_served(log: JoinedLog, settings: Settings) -> str | None:
    """Returns why the output topic was not read, if it was not."""
    if settings.no_output:
        return "there is no output topic under --no-output"
    admin, topic, now_ms = connect(settings), settings.output, int(time.time() * 1000)
    try:
        if not partition_counts(admin, settings, [topic]):
            return f"topic {topic} does not exist"
        for runs in read_topic(settings, topic, offsets_of(admin, topic, latest=True)):
            arrivals = Arrivals(runs, log.served.decoder, now_ms)
            log.served.add(arrivals.decoded.columns, arrivals.messages.stamps, now_ms)
    except NotAllowedError:
        return f"not allowed to Read topic {topic}"
    return None


def _instant(flag: str, text: str) -> int:
    if (epoch_ms := int(parse_times([text])[0])) <= BAD_TIME:
        raise UsageError(f"{flag} takes a date or time such as 2025-01-31 or 2025-01-31T12:00Z, not {text!r}")
    return epoch_ms
