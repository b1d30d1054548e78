"""Whole logs into the two input topics, and out of them and the output topic."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from confluent_kafka import Message

from monitor.arrays import Mask
from monitor.errors import CalmonError
from monitor.files.backfill import Records
from monitor.kafka.cluster import clients
from monitor.kafka.cluster.offsets import offsets_of
from monitor.kafka.cluster.tail import read_topic
from monitor.kafka.cluster.topics import MissingTopicError, partition_counts
from monitor.kafka.cluster.writer import Writer
from monitor.kafka.runtime.arrivals import Arrivals
from monitor.records.fields import SIDES, Side
from monitor.records.messages import MessageDecoder
from monitor.records.rows import RowBuilder, Rows
from monitor.settings import Settings


class Input(NamedTuple):
    """A batch of one input topic, as a worker reads it."""

    side: Side
    arrivals: Arrivals
    built: Rows
    backfill: Mask | None  # which rows `calmon send` wrote, if any


def send(settings: Settings, batches: Iterable[Records]) -> Counter[str]:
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


def read_inputs(settings: Settings, now_ms: int) -> Iterator[Input]:
    """What the predictions topic holds at this moment, and then what the outcomes topic holds."""
    admin = clients.connect(settings)
    topics = {side: getattr(settings, side) for side in SIDES}
    for side, topic in topics.items():
        if not partition_counts(admin, settings, [topic]):
            raise CalmonError(f"topic {topic} does not exist: name another with --{side}")
    for side, topic in topics.items():
        yield from as_inputs(settings, side, read_topic(settings, topic, offsets_of(admin, topic, latest=True)), now_ms)


def as_inputs(
    settings: Settings, side: Side, batches: Iterable[dict[int, list[Message]]], now_ms: int
) -> Iterator[Input]:
    decoder = MessageDecoder(settings, side)
    builder = RowBuilder(settings)
    for runs in batches:
        arrivals = Arrivals(runs, decoder, now_ms)
        columns, stamps = arrivals.decoded.columns, arrivals.messages.stamps
        built = builder.outcomes(columns, stamps) if side == "outcomes" else builder.forecasts(columns, stamps, now_ms)
        yield Input(side, arrivals, built, arrivals.finish(built))


def read_output(settings: Settings, decoder: MessageDecoder, now_ms: int) -> Iterator[Arrivals]:
    """What the output topic holds at this moment. Raises MissingTopicError or NotAllowedError before any batch."""
    admin, topic = clients.connect(settings), settings.output
    if not partition_counts(admin, settings, [topic]):
        raise MissingTopicError(f"topic {topic} does not exist")
    for runs in read_topic(settings, topic, offsets_of(admin, topic, latest=True)):
        yield Arrivals(runs, decoder, now_ms)
