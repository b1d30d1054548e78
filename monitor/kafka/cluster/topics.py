"""calmon's own topics: their names, what each must be like, and creating and checking them."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from confluent_kafka import KafkaError
from confluent_kafka.admin import AdminClient, ConfigResource, ResourceType

from monitor.errors import UnavailableError, UsageError
from monitor.kafka.cluster import clients
from monitor.kafka.cluster.clients import LARGEST_INTERNAL_RECORD, LARGEST_RECORD, REFUSALS, TIMEOUT_SECONDS, describe
from monitor.kafka.cluster.creation import Request, request_topics
from monitor.settings import DAY_MS, MINUTE_MS, Settings

STAGES = ("calibrate", "intake", "join", "judge")  # each has a consumer group, and a partition of the positions topic
_SAFE_REPLICATION = 3
_SMALLEST_OUTPUT_LIMIT = 512  # Kafka's framing and calmon's two fields may take half of this
_ANY_TIME_MS = 2**62
_NO_SUCH_TOPIC = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC, KafkaError.TOPIC_EXCEPTION)
logger = logging.getLogger(__name__)


class MissingTopicError(UnavailableError):
    """A topic that calmon may not create does not exist. It may be on its way to being made again."""


class Names(NamedTuple):
    control: str
    positions: str
    calibrators: str
    rows: str
    join_changelog: str
    sums: str
    judge_changelog: str
    reports: str
    history: str
    incidents: str
    rejected: str


class Spec(NamedTuple):
    partitions: int | None  # None: any number
    required: dict[str, str]
    preferred: dict[str, str]


class Layout(NamedTuple):
    """What a worker needs to know about the cluster's topics."""

    shards: int
    largest_output: int = LARGEST_INTERNAL_RECORD
    output_stamp_range_ms: tuple[int, int] = (_ANY_TIME_MS, _ANY_TIME_MS)  # accepted before and after now
    trims: bool = True


def names(settings: Settings) -> Names:
    return Names(*(f"{settings.name}.{name.replace('_', '-')}" for name in Names._fields))


def group_names(settings: Settings) -> list[str]:
    return [f"{settings.name}.{stage}" for stage in STAGES]


def specs(settings: Settings) -> dict[str, Spec]:
    topics, forever = names(settings), {"retention.ms": "-1", "retention.bytes": "-1"}
    log = {"cleanup.policy": "delete", **forever}  # calmon trims these itself, behind what it no longer needs
    trimmed = {"segment.bytes": str(64 * 2**20)}
    latest = {"cleanup.policy": "compact,delete", **forever}  # `delete` lets a rebuild empty them
    churning = {"segment.bytes": str(16 * 2**20), "segment.ms": str(30 * MINUTE_MS), "min.cleanable.dirty.ratio": "0.2"}
    return {
        topics.control: Spec(1, log, {}),
        topics.positions: Spec(len(STAGES), {"cleanup.policy": "compact"}, churning),
        topics.calibrators: Spec(1, {"cleanup.policy": "compact"}, {}),
        topics.rows: Spec(None, log, trimmed),
        topics.join_changelog: Spec(None, log, trimmed),
        topics.sums: Spec(1, log, trimmed),
        topics.judge_changelog: Spec(1, log, trimmed),
        topics.reports: Spec(1, latest, churning),
        topics.history: Spec(1, latest, churning),
        topics.incidents: Spec(1, {}, log),
        topics.rejected: Spec(1, {}, {"cleanup.policy": "delete", "retention.ms": str(14 * DAY_MS)}),
    }


def ensure_topics(settings: Settings, admin: AdminClient | None = None) -> Layout:
    """Create what is missing, and check what is there. The inputs are the user's and must exist.

    A trouble that may pass is an UnavailableError or a KafkaException.
    """
    admin = clients.connect(settings) if admin is None else admin  # a client with an empty queue is false
    wanted, inputs = specs(settings), (settings.predictions, settings.outcomes)
    outputs = [] if settings.no_output else [settings.output]
    counts = partition_counts(admin, settings, [*inputs, *outputs, *wanted])
    for flag, topic in zip(("--predictions", "--outcomes"), inputs, strict=True):
        if topic not in counts:
            raise MissingTopicError(f"topic {topic} does not exist: create it, or name another with {flag}")
    if missing := [topic for topic in (*outputs, *wanted) if topic not in counts]:
        counts |= create_topics(admin, settings, missing, counts)
    configs = topic_configs(admin, settings, [*outputs, *wanted])
    if problems := problems_of(settings, counts, configs):
        raise UsageError(problems[0])
    output = configs.get(settings.output, {})
    largest = min(int(output.get("max.message.bytes", LARGEST_INTERNAL_RECORD)), LARGEST_RECORD)
    return Layout(counts[names(settings).rows], largest, stamp_range_ms(output))


def stamp_range_ms(config: dict[str, str]) -> tuple[int, int]:
    """How far before and after now a topic accepts a record's time.

    Kafka had one limit for both until 3.6, and until 4.0 that still holds for a side whose own limit is not set.
    """
    either, before, after = (
        min(int(config.get(f"message.timestamp.{side}.max.ms", _ANY_TIME_MS)), _ANY_TIME_MS)
        for side in ("difference", "before", "after")
    )
    return either if before == _ANY_TIME_MS else before, either if after == _ANY_TIME_MS else after


def problems_of(settings: Settings, counts: dict[str, int], configs: dict[str, dict[str, str]]) -> list[str]:
    """What is wrong with those of calmon's topics that exist."""
    topics, problems = names(settings), []
    for topic, spec in specs(settings).items():
        if topic not in counts:
            continue
        partitions = counts.get(topics.rows) if topic == topics.join_changelog else spec.partitions
        if partitions and counts[topic] != partitions and spec.required:
            problems.append(f"topic {topic} has {counts[topic]} partitions and must have {partitions}")
        for name, value in spec.required.items():
            if set((found := configs[topic].get(name, value)).split(",")) != set(value.split(",")):
                problems.append(f"topic {topic} has {name}={found} and must have {name}={value}")
        if int(configs[topic].get("max.message.bytes", LARGEST_INTERNAL_RECORD)) < LARGEST_INTERNAL_RECORD:
            problems.append(f"topic {topic} must have a max.message.bytes of at least {LARGEST_INTERNAL_RECORD}")
    output = configs.get(settings.output, {})
    if (limit := int(output.get("max.message.bytes", LARGEST_INTERNAL_RECORD))) < _SMALLEST_OUTPUT_LIMIT:
        problems.append(
            f"topic {settings.output} has max.message.bytes={limit}, which leaves no room for a prediction, "
            f"and must have at least {_SMALLEST_OUTPUT_LIMIT}"
        )
    if "compact" in output.get("cleanup.policy", ""):
        problems.append(f"topic {settings.output} is compacted, so it would drop predictions and refuse null keys")
    return problems


def partition_counts(admin: AdminClient, settings: Settings, topics: Iterable[str]) -> dict[str, int]:
    """Of those topics that exist."""
    counts = {}
    for topic in topics:
        found = admin.list_topics(topic, TIMEOUT_SECONDS).topics[topic]
        if found.error and found.error.code() in REFUSALS:
            raise clients.NotAllowedError(f"topic {topic}: {describe(found.error, settings)}")
        if found.partitions:
            counts[topic] = len(found.partitions)
        elif found.error and found.error.code() not in _NO_SUCH_TOPIC:
            raise UnavailableError(f"topic {topic}: {describe(found.error, settings)}")
    return counts


def topic_configs(admin: AdminClient, settings: Settings, topics: Iterable[str]) -> dict[str, dict[str, str]]:
    resources = [ConfigResource(ResourceType.TOPIC, topic) for topic in topics]
    configs = {}
    for resource, answer in admin.describe_configs(resources, request_timeout=TIMEOUT_SECONDS).items():
        if error := clients.error_of(answer):
            kind = clients.NotAllowedError if error.code() in REFUSALS else UnavailableError
            raise kind(f"cannot read the configuration of topic {resource.name}: {describe(error, settings)}")
        configs[resource.name] = {name: entry.value for name, entry in answer.result().items() if entry.value}
    return configs


def new_topics(admin: AdminClient, settings: Settings, missing: list[str], counts: dict[str, int]) -> list[Request]:
    topics = names(settings)
    shards = counts.get(topics.rows) or counts.get(topics.join_changelog, settings.topics.partitions)
    described = admin.list_topics(settings.predictions, TIMEOUT_SECONDS).topics[settings.predictions].partitions
    copies = min((len(partition.replicas) for partition in described.values()), default=0)
    # Many clusters leave Kafka's default of one copy, and ask for three topic by topic. -1 is the cluster's default.
    replication = settings.topics.replication or (copies if copies >= _SAFE_REPLICATION else -1)
    new = []
    for topic in missing:
        required: dict[str, str] = {}
        if spec := specs(settings).get(topic):
            partitions, required = spec.partitions or shards, spec.required
            preferred = {"max.message.bytes": str(2**20)} | spec.preferred  # the cluster's default may be enough
        elif topic != settings.output:  # an input, for `send` and `feed`
            partitions, preferred = settings.topics.partitions, {}
        else:
            partitions = counts.get(settings.predictions, settings.topics.partitions)
            largest = min(settings.limits.record_size + 2**16, LARGEST_RECORD)  # room for key, headers and ours
            preferred = {"max.message.bytes": str(largest)}
        new.append(Request(topic, partitions, replication, required, preferred))
    return new


def create_missing(admin: AdminClient, settings: Settings, *topics: str) -> list[str]:
    """Create those of the topics that do not exist, where the settings allow it, and return their names."""
    counts = partition_counts(admin, settings, topics)
    if missing := [topic for topic in topics if topic not in counts]:
        create_topics(admin, settings, missing, counts)
    return missing


def create_topics(admin: AdminClient, settings: Settings, missing: list[str], counts: dict[str, int]) -> dict[str, int]:
    """Returns their partition counts. `counts` are those of the topics that exist."""
    if not settings.topics.create:
        raise MissingTopicError(
            f"topic {missing[0]} does not exist and topics.create is false: calmon doctor lists them all"
        )
    for answer in request_topics(admin, new_topics(admin, settings, missing, counts), validate_only=False):
        if answer.error and answer.error.code() != KafkaError.TOPIC_ALREADY_EXISTS:  # another worker was first
            raise answer.failure(settings)
        if not answer.error and answer.given_way:
            refused = ", ".join(answer.given_way)
            logger.info("created topic %s without %s, which the cluster refuses", answer.request.topic, refused)
    created: dict[str, int] = {}
    for _ in clients.attempts(3 * TIMEOUT_SECONDS):
        with suppress(UnavailableError):  # a new topic has no leader at first
            created = partition_counts(admin, settings, missing)
        if not (absent := [topic for topic in missing if topic not in created]):
            return created
    raise UnavailableError(f"topic {absent[0]} was created but has not appeared")
