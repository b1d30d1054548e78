"""Many records into calmon's own topics, from a command."""

from confluent_kafka import KafkaError

from monitor.errors import CalmonError
from monitor.kafka.cluster import clients
from monitor.settings import Settings

_TRANSACTION_SECONDS = 600  # brokers allow 900 by default
_QUEUE_KBYTES = 64 * 1024


class Writer:
    """With a `transactional_id`, the records count only once `finish` has returned, and then all of them."""

    def __init__(self, settings: Settings, transactional_id: str | None = None) -> None:
        self._settings, self._is_transactional = settings, transactional_id is not None
        self._failures: list[tuple[str | None, KafkaError]] = []
        properties = {
            "delivery.report.only.error": True,
            "on_delivery": lambda error, message: self._failures.append((message.topic(), error)),
            "queue.buffering.max.kbytes": _QUEUE_KBYTES,
        }
        if transactional_id:
            properties |= {"transactional.id": transactional_id, "transaction.timeout.ms": 1000 * _TRANSACTION_SECONDS}
        self._producer = clients.producer(settings, properties)
        if transactional_id:
            self._producer.poll(0)  # fetches an OAuth token
            self._producer.init_transactions(6 * clients.TIMEOUT_SECONDS)  # aborts that of an interrupted command
            self._producer.begin_transaction()

    def send(self, topic: str, value: bytes | None, key: bytes | None = None, partition: int = 0) -> None:
        with clients.writing_to(topic, self._settings):
            while True:
                try:
                    return self._producer.produce(topic, value, key, partition)
                except BufferError:
                    self._producer.poll(0.05)
                    self._check()

    def finish(self) -> None:
        self._producer.flush()
        self._check()
        if self._is_transactional:
            self._producer.commit_transaction()

    def _check(self) -> None:
        for topic, error in self._failures:
            raise CalmonError(f"cannot write to topic {topic}: {clients.describe(error, self._settings)}")
