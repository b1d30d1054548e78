"""Starting over from what the input topics still hold. Calibrators, incidents and the output are left as they are."""

from concurrent.futures import Future
from typing import Any

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AclOperation, AdminClient

from monitor.errors import CalmonError
from monitor.kafka import clients
from monitor.kafka.live import Live
from monitor.kafka.start import Start, offsets_of, read_start, write_start
from monitor.kafka.topics import ensure_topics, group_names, names
from monitor.settings import Settings


def rebuild(settings: Settings) -> int:
    """Returns how many predictions left Kafka before they were served. Safe to run again if it is interrupted."""
    admin, topics = clients.connect(settings), names(settings)
    groups = group_names(settings)
    for group, answer in admin.describe_consumer_groups(groups, include_authorized_operations=True).items():
        if _group_exists(answer) and answer.result().members:
            raise CalmonError(f"group {group} has members: stop every worker first, and allow a killed one 10 seconds")
        allowed = _group_exists(answer) and answer.result().authorized_operations
        if allowed and AclOperation.DELETE not in allowed:  # the last step needs it, when the state is gone already
            raise CalmonError(f"not allowed to Delete group {group}; {clients.ACL_ADVICE}, with --acls rebuild")
    layout, start = ensure_topics(settings, admin), read_start(settings)
    served, earliest = _served_offsets(settings, admin, start), offsets_of(admin, settings.predictions, latest=False)
    for topic in (
        topics.rows,
        topics.join_changelog,
        topics.sums,
        topics.judge_changelog,
        topics.reports,
        topics.history,
    ):
        ends = [TopicPartition(topic, *end) for end in enumerate(offsets_of(admin, topic, latest=True))]
        for answer in admin.delete_records(ends).values():
            answer.result()
    live_from = list(map(max, served, earliest))
    write_start(settings, admin, start.generation + 1 if start else 0, layout.shards, live_from)
    for answer in admin.delete_consumer_groups(groups).values():
        _group_exists(answer)
    return sum(live_from) - sum(served)


def _served_offsets(settings: Settings, admin: AdminClient, start: Start | None) -> list[int]:
    """Where the output stopped. Where that is not known, as on a first start."""
    ends = offsets_of(admin, settings.predictions, latest=True)
    offsets = offsets_of(admin, settings.predictions, latest=settings.emit_from == "latest")
    if start and start.is_fresh and start.predictions == settings.predictions:
        offsets[: len(start.live_from)] = start.live_from
    asked = ConsumerGroupTopicPartitions(f"{settings.name}.{Live.name}")
    (answer,) = admin.list_consumer_group_offsets([asked], require_stable=True).values()
    for found in answer.result().topic_partitions if _group_exists(answer) else []:
        if found.topic == settings.predictions and found.partition < len(ends) and found.offset >= 0:
            offsets[found.partition] = found.offset
    # An offset beyond the end belongs to a topic that was deleted and made again.
    return [offset if offset <= end else 0 for offset, end in zip(offsets, ends, strict=False)]


def _group_exists(answer: Future[Any]) -> bool:
    try:
        answer.result()
    except KafkaException as exception:
        if exception.args[0].code() != KafkaError.GROUP_ID_NOT_FOUND:
            raise
        return False
    return True
