"""Whether the credentials may do all that a worker does, found out without doing any of it."""

from collections.abc import Iterator

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AclOperation, ConfigResource, ResourceType
from msgspec.structs import replace

from monitor.kafka.admin.doctor.commands import acl_commands
from monitor.kafka.admin.doctor.findings import Finding, listed
from monitor.kafka.admin.doctor.survey import Survey
from monitor.kafka.cluster import clients
from monitor.kafka.cluster.clients import REFUSALS, TIMEOUT_SECONDS
from monitor.kafka.cluster.topics import group_names

_REFUSED_TIMEOUT_MS = 2_000_000_000  # librdkafka adds to it, in 32 bits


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
        if _is_refusal(answer.exception()):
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
        allowed = None if answer.exception() else answer.result().authorized_operations
        if _is_refusal(answer.exception()) or (allowed and AclOperation.READ not in allowed):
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


def _is_refusal(exception: BaseException | None) -> bool:
    return isinstance(exception, KafkaException) and exception.args[0].code() in REFUSALS
