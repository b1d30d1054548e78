"""Writing records outside a stage's transactions, and knowing that the cluster has them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from monitor.errors import CalmonError
from monitor.kafka.cluster import clients
from monitor.settings import Settings

_BY_KEY = -1
_DELIVERY_SECONDS = 60
_TRANSACTION_SECONDS = 600  # brokers allow 900 by default
_QUEUE_KBYTES = 64 * 1024


class Writer:
    """Any call raises CalmonError once a record has failed.

    With a `transactional_id`, the records count only once `finish` has returned, and then all of them.
    """

    def __init__(self, settings: Settings, transactional_id: str | None = None, compression: str = "none") -> None:
        self._settings = settings
        self._is_transactional = transactional_id is not None
        self._topic = ""  # the latest, for a failure that names none
        failures: list[tuple[str | None, KafkaError]] = []
        self._failures = failures
        properties = {
            "delivery.report.only.error": True,
            "on_delivery": lambda error, message: failures.append((message.topic(), error)),
            "queue.buffering.max.kbytes": _QUEUE_KBYTES,
            "compression.type": compression,
        }
        if transactional_id:
            properties |= {"transactional.id": transactional_id, "transaction.timeout.ms": 1000 * _TRANSACTION_SECONDS}
        else:
            properties["message.timeout.ms"] = 1000 * _DELIVERY_SECONDS
        self._producer = clients.producer(settings, properties)
        if transactional_id:
            self._producer.poll(0)  # fetches an OAuth token
            self._producer.init_transactions(6 * clients.TIMEOUT_SECONDS)  # aborts that of an interrupted command
            self._producer.begin_transaction()

    def send(self, topic: str, value: bytes | None, key: bytes | None = None, partition: int = 0) -> None:
        self.send_all([(topic, key, value, None)], partition)

    def send_all(self, records: Iterable[tuple[Any, ...]], partition: int = _BY_KEY) -> None:
        """Queue each (topic, key, value, headers), waiting for room if need be."""
        produce = self._producer.produce
        with self._checked():
            for self._topic, key, value, headers in records:
                while not self._failures:
                    try:
                        produce(self._topic, value, key, partition, None, None, 0, headers)  # keywords cost 30% more
                        break
                    except BufferError:
                        self._producer.poll(0.05)
            self._producer.poll(0)  # frees what was delivered

    def finish(self) -> None:
        """Wait until the cluster has every record."""
        with self._checked():
            self._producer.flush()
        if self._is_transactional:
            self._producer.commit_transaction()

    @contextmanager
    def _checked(self) -> Iterator[None]:
        try:
            yield
        except (KafkaException, SystemError) as exception:
            # Where a delivery callback follows a fatal error, Python wraps the error.
            if not isinstance(cause := exception.__cause__ or exception, KafkaException):
                raise
            self._failures.insert(0, (self._topic, cause.args[0]))
        for topic, error in self._failures:
            raise CalmonError(f"cannot write to topic {topic}: {clients.describe(error, self._settings)}")


def send_now(settings: Settings, topic: str, value: bytes, key: bytes | None = None) -> None:
    """Write one record to a one-partition topic, and wait until the cluster has it."""
    writer = Writer(settings)
    writer.send(topic, value, key)
    writer.finish()
