"""Kafka clients with the user's `kafka.*` properties, and Kafka's errors as lines that a user can act on."""

import logging
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from monitor.errors import CalmonError, UsageError
from monitor.settings import Settings

Properties = Mapping[str, Any]
Client = TypeVar("Client")

TIMEOUT_SECONDS = 10
_SECRET_NAME = re.compile(r"password|secret|passphrase|\.pem$|\.config$|user\.info|token$|key$")
# Exactly-once rests on these, so they are not the user's to set.
_RESERVED = (
    *("group.id", "group.instance.id", "group.protocol", "transactional.id", "enable.idempotence", "isolation.level"),
    *("enable.auto.commit", "auto.offset.reset", "enable.partition.eof", "partition.assignment.strategy"),
)
REFUSALS = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}
# librdkafka's own log repeats each failed connection and every property meant for the other kind of client.
_library_log = logging.getLogger("monitor.librdkafka")
_library_log.addHandler(logging.NullHandler())
_library_log.propagate = False


def producer(settings: Settings, extra: Properties | None = None) -> Producer:
    defaults = {"enable.idempotence": True, "partitioner": "murmur2_random"}  # Java's, so that keys land alike
    return _client(Producer, settings, defaults | dict(extra or {}))


def consumer(settings: Settings, extra: Properties | None = None) -> Consumer:
    defaults = {
        "group.id": f"{settings.name}.reader",
        "group.protocol": "classic",
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "enable.partition.eof": True,
        "isolation.level": "read_committed",
        "auto.offset.reset": "earliest",
        "fetch.queue.backoff.ms": 10,
    }
    return _client(Consumer, settings, defaults | dict(extra or {}))


def connect(settings: Settings) -> AdminClient:
    """An admin client that has reached the cluster."""
    errors: list[KafkaError] = []
    admin = _client(AdminClient, settings, {"error_cb": errors.append})
    for _ in range(TIMEOUT_SECONDS):
        admin.poll(0)  # delivers errors, and fetches an OAuth token
        if any(error.code() == KafkaError._AUTHENTICATION for error in errors):
            break
        try:
            admin.list_topics(timeout=1)
            return admin
        except KafkaException as exception:
            errors.insert(0, exception.args[0])
    telling = [error for error in errors if error.code() != KafkaError._ALL_BROKERS_DOWN]
    raise CalmonError(f"cannot reach Kafka at {settings.brokers}: {describe(telling[-1], settings)}")


def describe(error: KafkaError, settings: Settings) -> str:
    """The error on one line, with no secret in it."""
    text = " ".join(error.str().split())
    for name, value in settings.kafka.items():
        if value and _SECRET_NAME.search(name):
            text = text.replace(" ".join(value.split()), "***")
    return text


def _client(kind: Callable[[dict[str, Any]], Client], settings: Settings, ours: Properties) -> Client:
    if reserved := [name for name in settings.kafka if name in _RESERVED]:
        raise UsageError(f"setting kafka.{reserved[0]}: calmon sets this itself, to lose and double nothing")
    common = {"bootstrap.servers": settings.brokers, "client.id": settings.name, "logger": _library_log}
    quiet = {"log_level": 0, "allow.auto.create.topics": False, "enable.metrics.push": False}
    try:
        return kind({**common, **quiet, "reconnect.backoff.max.ms": 2000, **ours, **settings.kafka})
    except KafkaException as exception:
        raise UsageError(f"setting kafka.*: {describe(exception.args[0], settings)}") from None


def send_now(settings: Settings, topic: str, value: bytes, key: bytes | None = None) -> None:
    """Write one record to a one-partition topic, and wait until the cluster has it."""
    errors: list[KafkaError | None] = []
    writer = producer(settings, {"message.timeout.ms": 3000 * TIMEOUT_SECONDS})
    writer.produce(topic, value, key, 0, on_delivery=lambda error, _: errors.append(error))
    writer.flush()
    if errors[0]:
        raise CalmonError(f"cannot write to topic {topic}: {describe(errors[0], settings)}")
