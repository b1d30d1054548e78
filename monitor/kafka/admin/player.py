"""Playing records into the input topics, and the in-process broker that the demo plays them through."""

from collections.abc import Iterable, Sequence
from typing import ClassVar, NamedTuple

from confluent_kafka import KafkaError, Producer

from monitor.errors import CalmonError
from monitor.kafka.cluster import clients
from monitor.kafka.cluster.topics import Layout, names
from monitor.settings import Settings


class Cue(NamedTuple):
    topic: str
    key: bytes | None
    value: bytes
    headers: Sequence[tuple[str, bytes]] = ()


class Player:
    def __init__(self, settings: Settings) -> None:
        self.sent = 0
        self._settings = settings
        self._errors: list[KafkaError] = []
        only_failures = {"delivery.report.only.error": True, "on_delivery": lambda error, _: self._errors.append(error)}
        self._producer = clients.producer(settings, {"message.timeout.ms": 60_000, **only_failures})

    def play(self, cues: Iterable[Cue]) -> None:
        for cue in cues:
            self._producer.produce(cue.topic, cue.value, cue.key, headers=[*cue.headers] or None)
            self.sent += 1
        self._producer.flush()
        if self._errors:
            raise CalmonError(f"cannot write to Kafka: {clients.describe(self._errors[0], self._settings)}")


class EmbeddedBroker:
    """librdkafka's mock cluster. It keeps 5 MiB a partition and fences nobody, so it proves nothing about delivery."""

    # It forgets the offsets of transactions, so on a busy machine a member that it dropped would read all again.
    PROPERTIES: ClassVar = {"session.timeout.ms": "240000", "transaction.timeout.ms": "240000"}

    def __init__(self, settings: Settings) -> None:
        self._host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
        topics = (settings.predictions, settings.outcomes, settings.output, *names(settings))
        described = {topic: self._host.list_topics(topic, clients.TIMEOUT_SECONDS) for topic in topics}  # creates them
        rows = names(settings).rows
        (broker,) = described[rows].brokers.values()
        self.address = f"{broker.host}:{broker.port}"
        self.layout = Layout(len(described[rows].topics[rows].partitions), trims=False)
