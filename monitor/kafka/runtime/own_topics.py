"""What a stage does to its changelog and its queue outside a transaction: read, measure and trim them."""

import logging
from collections.abc import Iterator

from confluent_kafka import KafkaException, TopicPartition

from monitor.kafka.cluster import clients
from monitor.kafka.cluster.offsets import Partition, offset_of
from monitor.kafka.cluster.tail import read_range
from monitor.kafka.runtime.loop import Context
from monitor.kafka.runtime.session import Session

log = logging.getLogger(__name__)


class OwnTopics:
    """The demo's broker can do none of this, and there every partition reads as empty."""

    def __init__(self, context: Context) -> None:
        self._settings = context.settings
        self._is_real = context.layout.trims

    def end(self, session: Session, partition: Partition) -> int:
        return offset_of(session.admin, partition, latest=True) if self._is_real else 0

    def read(self, session: Session, partition: Partition) -> Iterator[list[tuple[bytes, bytes]]]:
        """The keys and values of all committed records, in batches, some of them empty."""
        end = self.end(session, partition)
        first = offset_of(session.admin, partition, latest=False) if end else 0
        for messages in read_range(self._settings, partition, first, end):
            yield [(message.key() or b"", message.value() or b"") for message in messages]

    def trim(self, session: Session, partition: Partition, offset: int) -> None:
        """Delete the records before `offset`. A failure costs only disk, and the next trim makes up for it."""
        if not self._is_real:
            return
        assert offset >= 0  # to Kafka, -1 means everything
        try:
            session.admin.list_topics(partition[0], 5)  # nothing else refreshes a stale leader
            (answer,) = session.admin.delete_records([TopicPartition(*partition, offset)], request_timeout=5).values()
            clients.result_of(answer)
        except KafkaException as exception:
            del session.admin
            log.warning("cannot trim %s: %s", partition[0], clients.describe(exception.args[0], self._settings))
