"""Whole logs into the two input topics, and out of them and the output topic."""

from collections import Counter
from collections.abc import Iterable, Iterator

from confluent_kafka import KafkaError, KafkaException, Message
from confluent_kafka.admin import AdminClient

from monitor.arrays import Ints, Mask
from monitor.errors import CalmonError
from monitor.files.backfill import Record
from monitor.kafka.cluster import clients
from monitor.kafka.cluster.offsets import offset_of
from monitor.kafka.cluster.tail import read_topic
from monitor.kafka.cluster.topics import MissingTopicError, create_topics, partition_counts
from monitor.kafka.runtime.arrivals import Arrivals
from monitor.records.fields import BACKFILL_HEADER, SIDES, Side
from monitor.records.messages import MessageDecoder
from monitor.records.rows import Columns, RowBuilder, Rows
from monitor.settings import Settings

_PATIENCE_SECONDS = 60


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


def create_inputs(settings: Settings, admin: AdminClient) -> list[str]:
    """Create the input topics that are missing, where the settings allow it, and return their names."""
    inputs = settings.predictions, settings.outcomes
    existing = partition_counts(admin, settings, inputs)
    missing = [topic for topic in inputs if topic not in existing]
    if missing:
        create_topics(admin, settings, missing, existing)
    return missing
