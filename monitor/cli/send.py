"""`calmon send`: backfill history from a log."""

import re
import time
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import click
from msgspec.structs import replace

from monitor.cli.options import KAFKA, with_settings
from monitor.errors import CalmonError, UsageError
from monitor.files.backfill import Records, records_in_order
from monitor.files.log import Log
from monitor.kafka.cluster import clients
from monitor.kafka.cluster.topics import create_missing
from monitor.kafka.cluster.writer import Writer
from monitor.settings import Settings

_NO_TOPIC = re.compile(r"^-$|[^A-Za-z0-9._-]|\.(csv|tsv|jsonl?|ndjson|parquet|gz)$", re.IGNORECASE)


@click.command("send")
@click.argument("file", type=Path)
@click.option(
    "--outcomes",
    "named",
    multiple=True,
    metavar="FILE|TOPIC",
    help="A file of outcomes, or their topic. Repeat it to give both.  [default topic: outcomes]",
)
@with_settings(*KAFKA, "predictions", "output")
def command(settings: Settings, file: Path, named: tuple[str, ...]) -> None:
    """Backfill history: joined and counted, never emitted.

    FILE is what `calmon audit` reads. Give it the worker's settings, so that each value goes where the worker looks.
    """
    if settings.input.format != "json":
        raise UsageError(
            f"send writes plain JSON, which a worker reads but other {settings.input.format} consumers of the topics "
            "cannot: if there are none, add --set input.format=json"
        )
    settings, outcomes = outcomes_flag(settings, named)
    with Log(file, settings, int(time.time() * 1000), outcomes, needs_outcomes=False) as log:
        admin = clients.connect(settings)
        batches = records_in_order(log, is_backfill=True)
        first = next(batches)  # the whole log is checked before anything is created or sent
        for topic in create_missing(admin, settings, settings.predictions, settings.outcomes):
            click.echo(f"Created topic {topic}.")
        sent = _send(settings, chain([first], batches))
        click.echo(
            f"Sent {sent[settings.predictions]:,} predictions to {settings.predictions} "
            f"and {sent[settings.outcomes]:,} outcomes to {settings.outcomes}."
        )
        if rejected := log.rejects.counts():
            listed = ", ".join(f"{count:,} {reason}" for reason, count in rejected.items())
            click.echo(f"The worker will count as rejected: {listed}.")
        for example in log.rejects.examples():
            click.echo(f"  {example.origin}: {example.reason}: {example.text}")


def _send(settings: Settings, batches: Iterable[Records]) -> Counter[str]:
    """Write the records, and wait until the cluster has them all. Returns how many went to each topic."""
    writer = Writer(settings, compression="lz4")
    sent = Counter[str]()
    try:
        for records in batches:
            writer.send_all(zip(*records, strict=True))
            sent.update({topic: records.topics.count(topic) for topic in (settings.predictions, settings.outcomes)})
        writer.finish()
    except CalmonError as error:
        mend = "Send the log again once that is mended: what did arrive will count as duplicates"
        raise CalmonError(f"{error}. {mend}") from None
    return sent


def outcomes_flag(settings: Settings, named: tuple[str, ...]) -> tuple[Settings, Path | None]:
    """`--outcomes` names a file to `audit` and a topic to `run`, so here it may be either."""
    files = [name for name in named if _NO_TOPIC.search(name) or Path(name).is_file()]
    topics = [name for name in named if name not in files]
    if len(files) > 1 or len(topics) > 1:
        raise UsageError("--outcomes takes one file, one topic, or one of each")
    try:
        settings = replace(settings, outcomes=topics[0]) if topics else settings
    except ValueError as error:
        raise UsageError(str(error)) from None
    return settings, Path(files[0]) if files else None
