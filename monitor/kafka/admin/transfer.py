"""Whole logs into the two input topics, and out of them and the output topic."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby

from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import AdminClient

from monitor.arrays import Ints, Mask
from monitor.errors import CalmonError
from monitor.files.backfill import Record
from monitor.kafka.cluster import clients
from monitor.kafka.cluster.offsets import offset_of
from monitor.kafka.cluster.topics import MissingTopicError, create_topics, partition_counts
from monitor.kafka.runtime.arrivals import Arrivals
from monitor.records.fields import BACKFILL_HEADER, SIDES, Side
from monitor.records.messages import MessageDecoder
from monitor.records.rows import Columns, RowBuilder, Rows
from monitor.settings import Settings

_PATIENCE_SECONDS = 60
_BATCH_RECORDS = 4000  # few enough to stay in the processor's cache
_BULK_READING = {
    "fetch.wait.max.ms": 20,  # the end of a partition shows only in a fetch that comes back empty
    "queued.min.messages": 20_000,
}


def send(settings: Settings, records: Iterable[Record]) -> Counter[str]:
    """Write the records as backfill, and wait until the cluster has them all. Returns how many went to each topic."""
    failures: list[tuple[KafkaError, Message]] = []
    properties = {
        "delivery.report.only.error": True,
        "on_delivery": lambda error, message: failures.append((error, message)),
        "message.timeout.ms": 1000 * _PATIENCE_SECONDS,
        "linger.ms": 50,
        "compression.type": "lz4",
    }
    producer, sent = clients.producer(settings, properties), Counter[str]()
    for record in records:
        headers = [*record.headers, (BACKFILL_HEADER, record.reason.encode())]
        while not failures:
            try:
                producer.produce(record.topic, record.value, record.key, headers=headers)  # type: ignore[arg-type]
                break
            except BufferError:
                producer.poll(0.05)
            except KafkaException as exception:
                producer.flush()
                raise _unsent(settings, record.topic, exception.args[0]) from None
        if failures:
            producer.purge()
            break
        sent[record.topic] += 1
    producer.flush()
    for error, message in failures:
        raise _unsent(settings, str(message.topic()), error)
    return sent


def _unsent(settings: Settings, topic: str, error: KafkaError) -> CalmonError:
    return CalmonError(
        f"cannot write to topic {topic}: {clients.describe(error, settings)}. "
        "Send the log again once that is mended: what did arrive will count as duplicates"
    )


def read_inputs(settings: Settings, now_ms: int) -> Iterator[tuple[Side, Rows, Columns, Ints]]:
    """What the input topics hold at this moment, as a worker reads it: rows, their columns and Kafka's times."""
    for side, built, arrivals, _ in read_arrivals(settings, now_ms):
        yield side, built, arrivals.decoded.columns, arrivals.messages.stamps


def read_arrivals(settings: Settings, now_ms: int) -> Iterator[tuple[Side, Rows, Arrivals, Mask | None]]:
    """The same, with the records themselves and which of them are backfill."""
    admin, builder = clients.connect(settings), RowBuilder(settings)
    topics = {side: getattr(settings, side) for side in SIDES}
    counts = partition_counts(admin, settings, topics.values())
    for side, topic in topics.items():
        if topic not in counts:
            raise CalmonError(f"topic {topic} does not exist: name another with --{side}")
    for side, topic in topics.items():
        decoder = MessageDecoder(settings, side)
        ends = [offset_of(admin, (topic, number), latest=True) for number in range(counts[topic])]
        for runs in read_topic(settings, topic, ends):
            arrivals = Arrivals(runs, decoder, now_ms)
            columns, stamps = arrivals.decoded.columns, arrivals.messages.stamps
            built = (
                builder.outcomes(columns, stamps) if side == "outcomes" else builder.forecasts(columns, stamps, now_ms)
            )
            yield side, built, arrivals, arrivals.finish(built)


def read_output(settings: Settings, decoder: MessageDecoder, now_ms: int) -> Iterator[Arrivals]:
    """What the output topic holds at this moment. Raises MissingTopicError or NotAllowedError before any batch."""
    admin, topic = clients.connect(settings), settings.output
    if not (count := partition_counts(admin, settings, [topic]).get(topic)):
        raise MissingTopicError(f"topic {topic} does not exist")
    ends = [offset_of(admin, (topic, number), latest=True) for number in range(count)]
    for runs in read_topic(settings, topic, ends):
        yield Arrivals(runs, decoder, now_ms)


def read_topic(
    settings: Settings, topic: str, ends: list[int], starts: list[int] | None = None
) -> Iterator[dict[int, list[Message]]]:
    """The committed records below each partition's end, in batches by partition."""
    with closing(clients.consumer(settings, _BULK_READING)) as consumer:
        consumer.list_topics(topic, clients.TIMEOUT_SECONDS)  # or the first fetch waits a second for the leaders
        consumer.assign(
            [TopicPartition(topic, *start) for start in enumerate(starts or [OFFSET_BEGINNING] * len(ends))]
        )
        unfinished, heard_at = set(range(len(ends))), time.monotonic()
        while unfinished:
            runs: dict[int, list[Message]] = {}
            for partition, of_partition in groupby(consumer.consume(_BATCH_RECORDS, 0.2), Message.partition):
                number, messages = partition or 0, list(of_partition)
                if run := _records_below(ends[number], messages, topic, settings):
                    runs.setdefault(number, []).extend(run)
                if len(run) < len(messages) and number in unfinished:
                    unfinished.remove(number)
                    consumer.pause([TopicPartition(topic, number)])
            if runs:
                yield runs
                heard_at = time.monotonic()
            elif time.monotonic() - heard_at > _PATIENCE_SECONDS:
                raise CalmonError(f"topic {topic} could not be read: the broker does not answer")


def _records_below(end: int, messages: list[Message], topic: str, settings: Settings) -> list[Message]:
    """Of one partition's messages, those that are neither the notice of its end nor written since."""
    errors = list(filter(None, map(Message.error, messages)))
    for error in errors:
        if error.code() != KafkaError._PARTITION_EOF:
            kind = clients.NotAllowedError if error.code() in clients.REFUSALS else CalmonError
            raise kind(f"cannot read topic {topic}: {clients.describe(error, settings)}")
    if not errors and (messages[-1].offset() or 0) < end:
        return messages
    return [message for message in messages if message.error() is None and (message.offset() or 0) < end]


def create_inputs(settings: Settings, admin: AdminClient) -> list[str]:
    """Create the input topics that are missing, where the settings allow it, and return their names."""
    inputs = settings.predictions, settings.outcomes
    existing = partition_counts(admin, settings, inputs)
    missing = [topic for topic in inputs if topic not in existing]
    if missing:
        create_topics(admin, settings, missing, existing)
    return missing
