"""The two input topics, read by a command as a worker reads them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from confluent_kafka import Message

from monitor.arrays import Mask
from monitor.errors import CalmonError
from monitor.kafka.cluster import clients
from monitor.kafka.cluster.offsets import offsets_of
from monitor.kafka.cluster.tail import read_topic
from monitor.kafka.cluster.topics import partition_counts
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


def check_decoding(settings: Settings) -> None:
    """Raise UsageError for settings under which no record could be read. It does not ask the cluster."""
    RowBuilder(settings)
    for side in SIDES:
        MessageDecoder(settings, side)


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
