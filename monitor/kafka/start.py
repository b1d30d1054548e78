"""Where a deployment began. The record divides the predictions topic into a backlog to learn from and the live part."""

import time
from typing import Any

from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec
from msgspec import Struct

from monitor.errors import CalmonError, StoredDataError, UsageError
from monitor.kafka import clients
from monitor.kafka.tail import read_to_end
from monitor.kafka.topics import names
from monitor.settings import DAY_MS, Settings
from monitor.storage import wire

Partition = tuple[str, int]
MEND = "stop every worker and run `calmon rebuild`"


class Start(Struct):
    """Of the records with the highest generation, the first stands, so workers that start together agree."""

    generation: int
    at_ms: int
    step_ms: int
    shards: int
    predictions: str
    outcomes: str
    live_from: list[int]  # by partition of the predictions topic
    outcomes_then: list[int]  # where each partition of the outcomes topic ended
    earliest: dict[str, list[int]]  # by topic and partition

    @property
    def is_fresh(self) -> bool:
        """Too young for offsets to have expired. A worker commits each offset as soon as it holds the partition."""
        return time.time() * 1000 - self.at_ms < DAY_MS

    def first_offset(self, partition: Partition, live: bool) -> int:
        """Where to begin a partition that has no committed offset."""
        topic, number = partition
        offsets = self.live_from if live else self.earliest.get(topic, [])
        if number >= len(offsets):
            return 0  # added since
        if not self.is_fresh:
            raise StoredDataError(f"the offset of {topic}[{number}] has expired or was deleted: {MEND}")
        return offsets[number]


def read_start(settings: Settings) -> Start | None:
    starts = [wire.unpack(message.value() or b"", Start) for message in read_to_end(settings, names(settings).control)]
    return max(starts, key=lambda start: start.generation, default=None)


def ensure_start(settings: Settings, admin: AdminClient, shards: int) -> Start:
    start = read_start(settings)
    if start is None:
        live_from = offsets_of(admin, settings.predictions, latest=settings.emit_from == "latest")
        write_start(settings, admin, 0, shards, live_from)
        start = read_start(settings)
        assert start is not None
    check_start(settings, start, shards)
    return start


def check_start(settings: Settings, start: Start, shards: int) -> None:
    """Refuse settings that the stored state cannot go on under."""
    fixed = {
        "time.step": (f"{start.step_ms}ms", f"{int(settings.time.step)}ms"),
        "the predictions topic": (start.predictions, settings.predictions),
        "the outcomes topic": (start.outcomes, settings.outcomes),
        f"the partition count of {names(settings).rows}": (start.shards, shards),
    }
    for what, (then, now) in fixed.items():
        if then != now:
            raise UsageError(f"{what} was {then} when {settings.name} first ran and is {now} now: undo that, or {MEND}")


def write_start(settings: Settings, admin: AdminClient, generation: int, shards: int, live_from: list[int]) -> None:
    topics = names(settings)
    read = (settings.predictions, settings.outcomes, topics.rows, topics.sums)
    earliest = {topic: offsets_of(admin, topic, latest=False) for topic in read}
    ends = live_from, offsets_of(admin, settings.outcomes, latest=True)
    start = Start(generation, int(time.time() * 1000), int(settings.time.step), shards, *read[:2], *ends, earliest)
    clients.send_now(settings, topics.control, wire.pack(start))


def offsets_of(admin: AdminClient, topic: str, latest: bool) -> list[int]:
    """The first offset of each partition, or the next to be written."""
    count = len(admin.list_topics(topic, clients.TIMEOUT_SECONDS).topics[topic].partitions)
    return [offset_of(admin, (topic, number), latest) for number in range(count)]


def offset_of(admin: AdminClient, partition: Partition, latest: bool) -> int:
    """The admin client asks with read_uncommitted, so the latest is the high watermark, not the last stable offset."""
    spec: Any = OffsetSpec.latest() if latest else OffsetSpec.earliest()  # type: ignore[no-untyped-call]
    deadline = time.monotonic() + clients.TIMEOUT_SECONDS
    while True:
        (answer,) = admin.list_offsets({TopicPartition(*partition): spec}, request_timeout=5).values()
        try:
            if (offset := int(clients.result_of(answer).offset)) < 0:  # what a broker that went away mid-request leaves
                raise KafkaException(KafkaError(KafkaError._TRANSPORT, f"no offset for topic {partition[0]}"))
            return offset
        except KafkaException as exception:
            if exception.args[0].code() in clients.REFUSALS:
                raise CalmonError(f"not allowed to describe topic {partition[0]}") from None
            if time.monotonic() > deadline:
                raise
        time.sleep(0.1)
        admin.list_topics(partition[0], clients.TIMEOUT_SECONDS)  # nothing else refreshes a stale leader
