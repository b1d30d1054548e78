"""What the cluster says about a topic now: its id, and where its partitions begin and end."""

from collections.abc import Iterable
from typing import Any

from confluent_kafka import KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from monitor.errors import CalmonError
from monitor.kafka.cluster import clients
from monitor.settings import Settings

Partition = tuple[str, int]
_ID_SECONDS = 2  # serving waits for the answer, so a broker that has gone is soon given up on


def topic_ids(settings: Settings, admin: AdminClient, topics: Iterable[str]) -> dict[str, str]:
    """Of those that exist. A topic that is deleted and made again has a new id."""
    ids = {}
    for topic, answer in admin.describe_topics(TopicCollection(list(topics)), request_timeout=_ID_SECONDS).items():
        if not (error := clients.error_of(answer)):
            ids[topic] = str(answer.result().topic_id)
        elif error.code() in clients.REFUSALS:
            raise CalmonError(f"topic {topic}: {clients.describe(error, settings)}")
        elif error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
            admin.list_topics(topic, _ID_SECONDS)  # nothing else makes the client ask another broker
            raise KafkaException(KafkaError(error.code(), error.str(), retriable=True))
    return ids


def partitions_of(admin: AdminClient, topic: str) -> list[Partition]:
    count = len(admin.list_topics(topic, clients.TIMEOUT_SECONDS).topics[topic].partitions)
    return [(topic, number) for number in range(count)]


def offsets_of(admin: AdminClient, topic: str, latest: bool) -> list[int]:
    """The first offset of each partition, or the next to be written."""
    return [offset_of(admin, partition, latest) for partition in partitions_of(admin, topic)]


def offset_of(admin: AdminClient, partition: Partition, latest: bool) -> int:
    """The admin client asks with read_uncommitted, so the latest is the high watermark, not the last stable offset."""
    spec: Any = OffsetSpec.latest() if latest else OffsetSpec.earliest()  # type: ignore[no-untyped-call]
    return int(_ask(admin, partition, spec, must_exist=True).offset)


def first_since(admin: AdminClient, partition: Partition, time_ms: int) -> tuple[int, int] | None:
    """The offset and the Kafka time of the first record that is stamped at or after a time, if there is one."""
    found = _ask(admin, partition, OffsetSpec.for_timestamp(time_ms), must_exist=False)
    return None if found.offset < 0 else (int(found.offset), int(found.timestamp))


def _ask(admin: AdminClient, partition: Partition, spec: Any, must_exist: bool) -> Any:
    topic, error = partition[0], None
    for _ in clients.attempts(clients.TIMEOUT_SECONDS):
        if error:
            admin.list_topics(topic, clients.TIMEOUT_SECONDS)  # nothing else refreshes a stale leader
        (answer,) = admin.list_offsets({TopicPartition(*partition): spec}, request_timeout=5).values()
        if not (error := clients.error_of(answer)):
            if answer.result().offset >= 0 or not must_exist:
                return answer.result()
            error = KafkaError(KafkaError._TRANSPORT, f"no offset for topic {topic}")  # a broker went away mid-request
        elif error.code() in clients.REFUSALS:
            raise CalmonError(f"not allowed to describe topic {topic}")
    raise KafkaException(error)
