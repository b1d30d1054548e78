"""Kafka clients with the user's `kafka.*` properties, and Kafka's errors as lines that a user can act on."""

import logging
import re
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer
from confluent_kafka.admin import AdminClient

from monitor.errors import CalmonError, UnavailableError, UsageError
from monitor.redaction import redact
from monitor.settings import Settings

Properties = Mapping[str, Any]
Client = TypeVar("Client")

TIMEOUT_SECONDS = 10
LARGEST_INTERNAL_RECORD = 1_000_000
_FRAMING_BYTES = 1024  # that a producer counts beside a record
LARGEST_RECORD = 10**9 - _FRAMING_BYTES  # librdkafka's message.max.bytes goes no higher
ACL_ADVICE = "calmon doctor lists the ACLs needed"
_REPEAT_SECONDS = 60
_STAGE_TIMEOUT_MS = 10_000
# Exactly-once rests on these, so they are not the user's to set.
_RESERVED = (
    *("group.id", "group.instance.id", "group.protocol", "transactional.id", "enable.idempotence", "isolation.level"),
    *("enable.auto.commit", "auto.offset.reset", "enable.partition.eof", "partition.assignment.strategy"),
)
# librdkafka has two names for each of these, and its errors may use the one that the user did not.
_SYNONYMS = (
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("linger.ms", "queue.buffering.max.ms"),
    ("acks", "request.required.acks"),
    ("retries", "message.send.max.retries"),
    ("max.in.flight", "max.in.flight.requests.per.connection"),
    ("compression.type", "compression.codec"),
    ("max.partition.fetch.bytes", "fetch.message.max.bytes"),
    ("sasl.mechanism", "sasl.mechanisms"),
)
REFUSALS = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}
_LOGIN_FAILURES = (KafkaError._AUTHENTICATION, KafkaError._SSL)  # trying again does not mend these
log = logging.getLogger(__name__)


class NotAllowedError(CalmonError):
    """The credentials lack an ACL."""


class _LibraryLog:
    """librdkafka's own log. It repeats each failed connection, so all of it is for debugging."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def log(self, _level: int, template: str, *parts: object) -> None:
        logging.getLogger("monitor.librdkafka").debug(redact(template % parts, self._settings))


class _Troubles:
    """The connection errors of one client: kept until it has connected, and logged now and then after that."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._logged, self._logged_since = settings, set[str](), time.monotonic()
        self.errors: list[KafkaError] = []
        self.has_connected = False

    def __call__(self, error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN:  # it follows the error that says why
            return
        if not self.has_connected:
            self.errors.append(error)
            return
        if time.monotonic() - self._logged_since > _REPEAT_SECONDS:
            self._logged, self._logged_since = set(), time.monotonic()
        if (kind := re.sub(r"\d+|\(after .*", "", error.str())) not in self._logged:  # whichever broker, and whenever
            self._logged.add(kind)
            log.warning("trouble with Kafka: %s", describe(error, self._settings))


def producer(settings: Settings, extra: Properties | None = None) -> Producer:
    defaults = {"enable.idempotence": True, "partitioner": "murmur2_random"}  # Java's, so that keys land alike
    return _client(Producer, settings, defaults | dict(extra or {}))


def consumer(settings: Settings, extra: Properties) -> Consumer:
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
    return _client(Consumer, settings, defaults | dict(extra))


def stage_consumer(settings: Settings, group: str, longest_turn_seconds: int) -> Consumer:
    """The member of a stage's group."""
    session_ms = stage_timeout_ms(settings, "session.timeout.ms")
    membership = {
        "group.id": group,
        "auto.offset.reset": "error",
        "session.timeout.ms": session_ms,
        "heartbeat.interval.ms": 1000,
        "max.poll.interval.ms": max(1000 * longest_turn_seconds, session_ms),
        "partition.assignment.strategy": "range",  # eager: the generation cannot change under a transaction
        "queued.max.messages.kbytes": 32_768,
        "topic.metadata.refresh.interval.ms": 30_000,
    }
    return consumer(settings, membership)


def stage_producer(settings: Settings, transactional_id: str, largest_record: int) -> Producer:
    """The writer of a stage's transactions. `largest_record` is the smallest limit among its topics."""
    transactional = {
        "transactional.id": transactional_id,
        "transaction.timeout.ms": stage_timeout_ms(settings, "transaction.timeout.ms"),
        "message.max.bytes": max(largest_record, LARGEST_INTERNAL_RECORD) + _FRAMING_BYTES,
        "batch.size": min(largest_record, LARGEST_INTERNAL_RECORD) * 9 // 10,  # the broker limits whole batches
        "batch.num.messages": 100_000,
        "queue.buffering.max.messages": 0,
        "linger.ms": 50,  # a commit flushes at once
        "retry.backoff.ms": 5,
    }
    return producer(settings, transactional)


def stage_timeout_ms(settings: Settings, name: str) -> int:
    """A stage's session.timeout.ms or transaction.timeout.ms."""
    try:
        return int(settings.kafka.get(name, _STAGE_TIMEOUT_MS))
    except ValueError:
        raise UsageError(f"setting kafka.{name}: it takes a whole number of milliseconds") from None


def new_admin(settings: Settings) -> AdminClient:
    return _client(AdminClient, settings, {})


def result_of(answer: Future[Any]) -> Any:
    """An admin call's result. One that meets a broker's restart may never be answered, whatever its own timeout."""
    try:
        return answer.result(2 * TIMEOUT_SECONDS)
    except TimeoutError:
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT, "the broker did not answer")) from None


def error_of(answer: Future[Any]) -> KafkaError | None:
    """Wait for an admin call as `result_of` does, and return its error if it failed."""
    try:
        result_of(answer)
    except KafkaException as exception:
        return cast(KafkaError, exception.args[0])
    return None


def attempts(seconds: float) -> Iterator[None]:
    """Yield at once, and then after short pauses until the time is up."""
    deadline = time.monotonic() + seconds
    yield
    while time.monotonic() < deadline:
        time.sleep(0.1)
        yield


def connect(settings: Settings) -> AdminClient:
    """An admin client that has reached the cluster."""
    troubles = _Troubles(settings)
    admin = _client(AdminClient, settings, {"error_cb": troubles})
    began = time.monotonic()
    while (waited := time.monotonic() - began) < TIMEOUT_SECONDS:
        with suppress(KafkaException):  # a refusal shows after the first short try, and a slow cluster gets its time
            admin.list_topics(settings.predictions, max(1, min(waited, TIMEOUT_SECONDS - waited)))
            admin.poll(0)
            troubles.has_connected = True
            return admin
        admin.poll(0.1)  # delivers the errors
        if refusals := [error for error in troubles.errors if error.code() in _LOGIN_FAILURES]:
            troubles.errors = refusals
            break
    cause = describe(troubles.errors[-1], settings) if troubles.errors else "it does not answer"
    where = redact(settings.brokers, settings)
    raise UnavailableError(f"cannot reach Kafka at {where}: {cause}{_advice(settings, cause)}")


def describe(error: KafkaError, settings: Settings) -> str:
    """The error on one line, with no secret in it."""
    text = " ".join(redact(error.str(), settings).split())
    if error.code() not in REFUSALS:
        return text
    plainer = {
        KafkaError.GROUP_AUTHORIZATION_FAILED: f"not allowed to use the groups {settings.name}.*",
        KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: f"not allowed to use the transactional ids {settings.name}.*",
        KafkaError.CLUSTER_AUTHORIZATION_FAILED: "not allowed to write to any topic",  # as a producer is told it
    }
    return f"{plainer.get(error.code(), text.rstrip('.'))}; {ACL_ADVICE}"


def refusal(message: Message, settings: Settings) -> CalmonError:
    """For a message that a consumer was given in place of a record that it may not read."""
    error = message.error()
    assert error is not None
    what = f"cannot read topic {message.topic()}: " if message.topic() else ""
    return NotAllowedError(what + describe(error, settings))


def _advice(settings: Settings, cause: str) -> str:
    """The setting to look at, where librdkafka's words do not name it."""
    kafka, protocol = settings.kafka, settings.kafka.get("security.protocol", "plaintext").upper()
    for name, path in kafka.items():
        if f"{name} failed" in cause and name.endswith(".location") and not Path(path).exists():
            return f"; there is no file {path}"
    if "ssl.key.location failed" in cause:
        return "; check the key and kafka.ssl.key.password"
    if "<= `transaction.timeout.ms`" in cause:
        timeout_ms = stage_timeout_ms(settings, "transaction.timeout.ms")
        return f"; lower it, or raise kafka.transaction.timeout.ms from {timeout_ms}"
    if "GSSAPI" in cause:
        return "; set kafka.sasl.mechanism"
    if "invalid credentials" in cause:
        return "; check kafka.sasl.username and kafka.sasl.password"
    if "alert" in cause and "certificate" in cause:
        return "; the broker wants a certificate that it trusts, in kafka.ssl.certificate.location"
    if "does not answer" not in cause and "Disconnected" not in cause:
        return ""
    if "OAUTHBEARER" in kafka.values() and "SASL" in protocol and "sasl.oauthbearer.method" not in kafka:
        return "; set kafka.sasl.oauthbearer.method=oidc"
    return f"; check that kafka.security.protocol ({protocol}) is that listener's"


def _client(kind: Callable[[dict[str, Any]], Client], settings: Settings, ours: Properties) -> Client:
    if reserved := [name for name in settings.kafka if name in _RESERVED]:
        raise UsageError(f"setting kafka.{reserved[0]}: calmon sets this itself, to lose and double nothing")
    common = {"bootstrap.servers": settings.brokers, "client.id": settings.name, "logger": _LibraryLog(settings)}
    quiet = {"allow.auto.create.topics": False, "enable.metrics.push": False}
    logs = {"debug": "broker,security"} if settings.log.level == "debug" else {"log_level": 0}
    try:
        return kind({**common, **quiet, **logs, "reconnect.backoff.max.ms": 2000, **ours, **settings.kafka})
    except KafkaException as exception:
        cause = describe(exception.args[0], settings)
        raise UsageError(f"setting kafka.{_blamed(settings, cause)}: {cause}{_advice(settings, cause)}") from None


def _blamed(settings: Settings, cause: str) -> str:
    """The first of the user's properties that librdkafka's error mentions, under the name that the user gave it."""
    for word in re.findall(r"\w+(?:\.\w+)*", cause):
        for name in next((pair for pair in _SYNONYMS if word in pair), (word,)):
            if name in settings.kafka:
                return name
    return "*"
