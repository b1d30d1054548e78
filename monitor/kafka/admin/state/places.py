"""Where the stages stand, for a command that is in none of their groups."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import cast

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from monitor.errors import CalmonError, UnavailableError
from monitor.kafka.cluster import clients
from monitor.kafka.cluster.offsets import Partition, first_since, offset_of, offsets_of, partitions_of, topic_ids
from monitor.kafka.cluster.tail import read_range
from monitor.kafka.cluster.topics import names, partition_counts
from monitor.kafka.runtime.positions import Place, Places
from monitor.kafka.runtime.start import Origins, Start, has_state, read_start
from monitor.settings import Settings

Ends = list[tuple[str, int, int]]  # a topic, a partition and the next offset in it
_PATIENCE_SECONDS = 60
_LOOK_BACK_OFFSETS = 100  # the last few may be the markers of transactions


def existing_start(settings: Settings, admin: AdminClient) -> Start | None:
    control = names(settings).control
    start = read_start(settings, admin) if partition_counts(admin, settings, [control]) else None
    if start is None and has_state(settings, admin):
        mend = "a worker writes it again at its start"
        raise CalmonError(f"{settings.name} has state, but topic {control} is lost: {mend}")
    return start


def required_start(settings: Settings, admin: AdminClient) -> Start:
    if (start := existing_start(settings, admin)) is None:
        raise CalmonError(f"no worker named {settings.name} has run on this cluster")
    return start


def places_of(settings: Settings, admin: AdminClient, start: Start, stage: str) -> Places:
    """As a worker would find them. A StoredDataError says that they are not known."""
    topics = dict.fromkeys(topic for topic, _ in start.origins[stage])
    ids = topic_ids(settings, admin, [*topics, names(settings).positions])
    wanted = [partition for topic in topics if topic in ids for partition in partitions_of(admin, topic)]
    known = _group_offsets(admin, f"{settings.name}.{stage}") if start.needs_groups(settings, ids) else {}
    in_group = [known.get(partition, TopicPartition(*partition)) for partition in wanted]
    reading = start.places(settings, admin, stage, in_group, ids)
    try:
        while True:
            next(reading)
    except StopIteration as stop:
        return cast(Places, stop.value)


def read_so_far(start: Start, places: Origins, ids: Mapping[str, str]) -> Places:
    """How far the state has taken in the inputs. The intake reads the predictions only up to their backlog's end."""
    read = {}
    for (topic, number), place in places["intake"].items():
        is_live = topic == start.predictions and place.offset >= start.backlog_end(number, ids[topic])
        place = places["calibrate"][topic, number] if is_live else place
        read[topic, number] = Place(ids[topic], place.offset if place.is_in(ids[topic]) else 0)
    return read


def unread_from_ms(settings: Settings, admin: AdminClient, places: Mapping[Partition, Place]) -> dict[str, int]:
    """For each topic, the Kafka time of the earliest record that comes next, or just after the last that was read.

    A topic that has no records near these places is left out.
    """
    read: dict[str, list[int]] = defaultdict(list)
    unread: dict[str, list[int]] = defaultdict(list)
    for partition, place in places.items():
        first, end = max(0, place.offset - _LOOK_BACK_OFFSETS), offset_of(admin, partition, latest=True)
        # Only the times matter, so a producer's open transaction need not be waited for.
        for message in chain.from_iterable(read_range(settings, partition, first, end, "read_uncommitted")):
            if (message.offset() or 0) >= place.offset:
                unread[partition[0]].append(message.timestamp()[1])
                break
            read[partition[0]].append(message.timestamp()[1] + 1)
    times = {topic: max(stamps) for topic, stamps in read.items()} | {t: min(stamps) for t, stamps in unread.items()}
    return {topic: min(time_ms, int(time.time() * 1000)) for topic, time_ms in times.items()}


def offsets_since(admin: AdminClient, topic: str, time_ms: int) -> list[int]:
    """Where each partition's records from this Kafka time on begin."""
    offsets = []
    for partition in partitions_of(admin, topic):
        end, found = offset_of(admin, partition, latest=True), first_since(admin, partition, max(time_ms, 0))
        offsets.append(found[0] if found else end)
    return offsets


def records_before(admin: AdminClient, topic: str, offsets: list[int]) -> int:
    return sum(max(0, at - first) for at, first in zip(offsets, offsets_of(admin, topic, latest=False), strict=False))


def ends_of(admin: AdminClient, topics: Iterable[str]) -> Ends:
    return [(topic, *end) for topic in topics for end in enumerate(offsets_of(admin, topic, latest=True))]


def trim(admin: AdminClient, ends: Ends) -> None:
    """Delete the records before each (topic, partition, offset)."""
    for answer in admin.delete_records([TopicPartition(*end) for end in ends]).values() if ends else ():
        clients.result_of(answer)


def _group_offsets(admin: AdminClient, group: str) -> dict[Partition, TopicPartition]:
    """While a transaction is open, such as a killed worker's, its partitions have an error and no offset."""
    for _ in clients.attempts(_PATIENCE_SECONDS):
        asked = [ConsumerGroupTopicPartitions(group)]
        (answer,) = admin.list_consumer_group_offsets(asked, require_stable=True).values()
        if error := clients.error_of(answer):
            if error.code() != KafkaError.GROUP_ID_NOT_FOUND:
                raise KafkaException(error)
            return {}
        found = answer.result().topic_partitions
        if not (errors := [at.error for at in found if at.error]):
            return {(at.topic, at.partition): at for at in found}
    raise UnavailableError(f"the offsets of group {group} could not be read: {errors[0].str()}")
