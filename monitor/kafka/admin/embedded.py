"""The in-process broker that the demo runs on."""

from typing import ClassVar

from confluent_kafka import Producer

from monitor.kafka.cluster import clients
from monitor.kafka.cluster.topics import Layout, names
from monitor.settings import Settings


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
