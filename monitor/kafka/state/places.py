"""Where the stages stand, for a command that is in none of their groups."""

import time
from collections.abc import Generator, Mapping
from typing import TypeVar

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from monitor.errors import CalmonError
from monitor.kafka import clients
from monitor.kafka.offsets import Partition, first_since, offset_of, partitions_of, topic_ids
from monitor.kafka.positions import Place, read_places
from monitor.kafka.start import Start, read_start
from monitor.kafka.tail import read_range
from monitor.kafka.topics import names, partition_counts
from monitor.settings import Settings

Result = TypeVar("Result")


def existing_start(settings: Settings, admin: AdminClient) -> Start | None:
    return read_start(settings) if partition_counts(admin, settings, [names(settings).control]) else None


def required_start(settings: Settings, admin: AdminClient) -> Start:
    if (start := existing_start(settings, admin)) is None:
        raise CalmonError(f"no worker named {settings.name} has run on this cluster")
    return start


def places_of(settings: Settings, admin: AdminClient, start: Start, stage: str) -> dict[Partition, Place]:
    """As a worker would find them. A StoredDataError says that they are not known."""
    topic = names(settings).positions
    ids = topic_ids(settings, admin, [*start.origins[stage], topic])
    wanted = [partition for name in start.origins[stage] if name in ids for partition in partitions_of(admin, name)]
    stored = _finished(read_places(settings, admin, stage, start.epoch, wanted)) if topic in ids else {}
    in_group = _group_offsets(admin, f"{settings.name}.{stage}") if start.needs_groups(settings, ids) else {}
    return {
        partition: start.place(
            settings, stage, in_group.get(partition, TopicPartition(*partition)), stored.get(partition), ids
        )
        for partition in wanted
    }


def unread_from_ms(settings: Settings, admin: AdminClient, places: Mapping[Partition, Place]) -> dict[str, int]:
    """For each topic, the Kafka time of the earliest record that comes next, or the present if none does."""
    times = dict.fromkeys((topic for topic, _ in places), int(time.time() * 1000))
    for partition, place in places.items():
        batches = read_range(settings, partition, place.offset, offset_of(admin, partition, latest=True))
        if messages := next(filter(None, batches), None):
            times[partition[0]] = min(times[partition[0]], messages[0].timestamp()[1])
    return times


def offsets_since(admin: AdminClient, topic: str, time_ms: int) -> list[int]:
    """Where each partition's records from this Kafka time on begin."""
    offsets = []
    for partition in partitions_of(admin, topic):
        end, found = offset_of(admin, partition, latest=True), first_since(admin, partition, max(time_ms, 0))
        offsets.append(found[0] if found else end)
    return offsets


def trim(admin: AdminClient, ends: list[tuple[str, int, int]]) -> None:
    """Delete the records before each (topic, partition, offset)."""
    for answer in admin.delete_records([TopicPartition(*end) for end in ends]).values() if ends else ():
        clients.result_of(answer)


def _group_offsets(admin: AdminClient, group: str) -> dict[Partition, TopicPartition]:
    (answer,) = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)], require_stable=True).values()
    try:
        return {(found.topic, found.partition): found for found in clients.result_of(answer).topic_partitions}
    except KafkaException as exception:
        if exception.args[0].code() != KafkaError.GROUP_ID_NOT_FOUND:
            raise
        return {}


def _finished(work: Generator[None, None, Result]) -> Result:
    while True:
        try:
            next(work)
        except StopIteration as stop:
            result: Result = stop.value
            return result
