"""Whole logs into and out of the two input topics."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import AdminClient

from monitor.arrays import Ints
from monitor.errors import CalmonError
from monitor.kafka import clients
from monitor.kafka.arrivals import Arrivals
from monitor.kafka.offsets import offset_of
from monitor.kafka.topics import create_topics, partition_counts
from monitor.records.fields import BACKFILL_HEADER, SIDES, Side
from monitor.records.logs.backfill import Record
from monitor.records.messages import MessageDecoder
from monitor.records.rows import Columns, RowBuilder, Rows
from monitor.settings import Settings

_PATIENCE_SECONDS = 60
_BATCH_RECORDS = 20_000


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
            arrivals.finish(built)
            yield side, built, columns, stamps


def read_topic(
    settings: Settings, topic: str, ends: list[int], starts: list[int] | None = None
) -> Iterator[dict[int, list[Message]]]:
    """The committed records below each partition's end, in batches by partition."""
    with closing(clients.consumer(settings)) as consumer:
        consumer.assign(
            [TopicPartition(topic, *start) for start in enumerate(starts or [OFFSET_BEGINNING] * len(ends))]
        )
        unfinished, heard_at = set(range(len(ends))), time.monotonic()
        while unfinished:
            runs: dict[int, list[Message]] = {}
            for message in consumer.consume(_BATCH_RECORDS, 0.2):
                error, number = message.error(), message.partition() or 0
                if error is not None and error.code() != KafkaError._PARTITION_EOF:
                    raise CalmonError(f"cannot read topic {topic}: {clients.describe(error, settings)}")
                if error is None and (message.offset() or 0) < ends[number]:
                    runs.setdefault(number, []).append(message)
                elif number in unfinished:
                    unfinished.remove(number)
                    consumer.pause([TopicPartition(topic, number)])
            if runs:
                yield runs
                heard_at = time.monotonic()
            elif time.monotonic() - heard_at > _PATIENCE_SECONDS:
                raise CalmonError(f"topic {topic} could not be read: the broker does not answer")


def create_inputs(settings: Settings, admin: AdminClient) -> list[str]:
    """Create the input topics that are missing, where the settings allow it, and return their names."""
    inputs = settings.predictions, settings.outcomes
    existing = partition_counts(admin, settings, inputs)
    missing = [topic for topic in inputs if topic not in existing]
    if missing:
        create_topics(admin, settings, missing, existing)
    return missing
