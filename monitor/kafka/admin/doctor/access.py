"""Whether the brokers would let a worker's clients do all that they do, found out without doing any of it."""

from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AclOperation, ConfigResource, ResourceType
from msgspec.structs import replace

from monitor.kafka.admin.doctor.findings import Finding, acl_commands, listed
from monitor.kafka.admin.doctor.survey import Survey
from monitor.kafka.cluster import clients
from monitor.kafka.cluster.clients import REFUSALS, TIMEOUT_SECONDS
from monitor.kafka.cluster.topics import group_names

_REFUSED_TIMEOUT_MS = 2_000_000_000  # librdkafka adds to it, in 32 bits
# A client's property, a broker's limit on it, and Kafka's default for that limit.
_BROKER_LIMITS = (
    ("transaction.timeout.ms", "transaction.max.timeout.ms", 900_000),
    ("session.timeout.ms", "group.min.session.timeout.ms", 6000),
    ("session.timeout.ms", "group.max.session.timeout.ms", 1_800_000),
)


def check_timeouts(found: Survey) -> Iterator[Finding]:
    """A broker tests these only when a worker joins its group or registers its id, which doctor must not do."""
    for name, limit_name, default in _BROKER_LIMITS:
        value = clients.stage_timeout_ms(found.settings, name)
        limit = int(found.broker_config.get(limit_name, default))
        is_minimum = ".min." in limit_name
        if value >= limit if is_minimum else value <= limit:
            continue
        text = f"kafka.{name} is {value}, {'below' if is_minimum else 'above'}"
        if limit_name in found.broker_config:
            yield Finding("problem", f"{text} the brokers' {limit_name} of {limit}", f"Set kafka.{name}={limit}")
        else:
            mend = "The brokers' own value could not be read. Unless it allows this, they will refuse a worker"
            yield Finding("warning", f"{text} Kafka's default {limit_name} of {limit}", mend)


def check_access(found: Survey) -> Iterator[Finding]:
    settings = found.settings
    lacking: dict[str, list[str]] = {}
    for operation, resource in (*_denied_topics(found), *_denied_groups(found)):
        lacking.setdefault(operation, []).append(resource)
    if (failure := _transaction_failure(found)) and failure.code() in REFUSALS:
        lacking["Write transactional ids"] = [f"{settings.name}.*"]
    elif failure:
        mend = "With under three brokers, lower their transaction.state.log.replication.factor and .min.isr"
        yield Finding("problem", f"transactions do not work: {clients.describe(failure, settings)}", mend)
    for operation, resources in lacking.items():
        yield Finding("problem", f"not allowed to {operation} {listed(resources)}")
    commands = acl_commands(settings, "worker")
    if lacking:
        yield Finding("note", "a worker needs these ACLs", commands=commands)
    elif not found.missing:
        yield Finding("ok", "a worker is allowed all that it needs")
    else:
        yield Finding("ok", "nothing is refused so far; Read, Write and Delete can be checked only once a topic exists")
        if not settings.topics.create:
            yield Finding("note", "where the cluster has ACLs, a worker needs these", commands=commands)


def _denied_topics(found: Survey) -> Iterator[tuple[str, str]]:
    settings, admin = found.settings, found.admin
    yield from (("Describe topic", topic) for topic in found.hidden)
    for topic, operations in found.denied.items():
        yield from ((f"{operation} topic", topic) for operation in sorted(operations))
    if not (own := found.to_create):
        return
    # The broker checks the permission before it looks for the topic.
    resources = [ConfigResource(ResourceType.TOPIC, topic) for topic in own]
    for resource, answer in admin.describe_configs(resources, request_timeout=TIMEOUT_SECONDS).items():
        if _is_refused(answer):
            yield "DescribeConfigs topic", resource.name
    if settings.topics.create:
        for planned in found.creation:
            if planned.error and planned.error.code() in REFUSALS:
                yield "Create topic", planned.request.topic


def _denied_groups(found: Survey) -> Iterator[tuple[str, str]]:
    answers = found.admin.describe_consumer_groups(
        group_names(found.settings), include_authorized_operations=True, request_timeout=TIMEOUT_SECONDS
    )
    for group, answer in answers.items():
        is_refused = _is_refused(answer)
        allowed = None if answer.exception() else answer.result().authorized_operations
        if is_refused or (allowed and AclOperation.READ not in allowed):
            yield "Read group", group


def _transaction_failure(found: Survey) -> KafkaError | None:
    """The broker checks the permission first, and then refuses this timeout, so it registers nothing."""
    probe = replace(found.settings, kafka=found.settings.kafka | {"transaction.timeout.ms": str(_REFUSED_TIMEOUT_MS)})
    producer = clients.stage_producer(probe, f"{probe.name}.doctor", clients.LARGEST_INTERNAL_RECORD)
    try:
        producer.init_transactions(2 * TIMEOUT_SECONDS)
    except KafkaException as exception:
        error: KafkaError = exception.args[0]
        return None if error.code() == KafkaError.INVALID_TRANSACTION_TIMEOUT else error
    return None


def _is_refused(answer: Future[Any]) -> bool:
    if (error := clients.error_of(answer)) and error.code() == KafkaError._TIMED_OUT:
        raise KafkaException(error)  # no answer must not pass for a permission
    return error is not None and error.code() in REFUSALS
