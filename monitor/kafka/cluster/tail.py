"""Reading calmon's own topics outside any group."""

import time
from collections.abc import Iterator
from contextlib import closing
from itertools import accumulate, compress
from operator import lt
from typing import Any

from confluent_kafka import KafkaError, Message, TopicPartition

from monitor.calibration.registry import Registry, pool_of
from monitor.errors import UnavailableError
from monitor.kafka.cluster import clients
from monitor.kafka.cluster.offsets import Partition
from monitor.kafka.cluster.topics import names
from monitor.settings import Settings

_PATIENCE_SECONDS = 30  # longer than a killed worker's open transaction hides later records
WIDE_FETCHES = {"max.partition.fetch.bytes": 4 * 2**20, "queued.max.messages.kbytes": 4096, "fetch.wait.max.ms": 20}


class Tail:
    """An end shows only after a fetch has waited in vain for `wait_ms`; a short wait costs more CPU when idle."""

    def __init__(self, settings: Settings, *topics: str, wait_ms: int = 500) -> None:
        self._settings = settings
        self._unfinished = set(topics)
        self._first_ends: dict[str, int] = {}  # where each topic ended when its first records came
        self._consumer = clients.consumer(settings, {"queued.max.messages.kbytes": 8192, "fetch.wait.max.ms": wait_ms})
        # Where 0 is gone, it goes on to the earliest. OFFSET_BEGINNING would make a new client pause for half a second.
        self._consumer.assign([TopicPartition(topic, 0, 0) for topic in topics])

    @property
    def has_reached_end(self) -> bool:
        return not self._unfinished

    def poll(self, timeout_seconds: float = 0) -> list[Message]:
        """The committed records that have arrived. Waits only for the first."""
        first = self._consumer.poll(timeout_seconds)
        records = []
        for message in [] if first is None else [first, *self._consumer.consume(10_000, 0)]:
            if (error := message.error()) is None:
                records.append(message)
            elif error.code() == KafkaError._PARTITION_EOF:
                self._unfinished.discard(str(message.topic()))
            elif error.code() in clients.REFUSALS:
                raise clients.refusal(message, self._settings)
        if self._unfinished:
            self._note_progress(records)
        return records

    def _note_progress(self, records: list[Message]) -> None:
        """A topic that is written without pause never signals its end. Passing the end that it first had will do."""
        for topic, offset in {str(message.topic()): message.offset() or 0 for message in records}.items():
            if topic not in self._first_ends:
                self._first_ends[topic] = self._consumer.get_watermark_offsets(TopicPartition(topic, 0), cached=True)[1]
            if 0 < self._first_ends[topic] <= offset + 1:
                self._unfinished.discard(topic)

    def to_end(self) -> Iterator[Message]:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self._unfinished:
            if records := self.poll(0.5):
                deadline = time.monotonic() + _PATIENCE_SECONDS
                yield from records
            elif time.monotonic() > deadline:
                raise UnavailableError(f"topic {min(self._unfinished)} could not be read: the broker does not answer")

    def close(self) -> None:
        self._consumer.close()


def read_to_end(settings: Settings, *topics: str) -> Iterator[Message]:
    with closing(Tail(settings, *topics, wait_ms=20)) as tail:
        yield from tail.to_end()


def read_range(
    settings: Settings, partition: Partition, first: int, end: int, isolation: str = "read_committed"
) -> Iterator[list[Message]]:
    """The committed records at offsets [first, end), in batches, some of them empty.

    It waits for any transaction in that range to end, so what it gives is final.
    """
    if first >= end:
        return
    with closing(clients.consumer(settings, WIDE_FETCHES | {"isolation.level": isolation})) as reader:
        reader.assign([TopicPartition(*partition, first)])
        position, heard_at = first, time.monotonic()
        while position < end:
            records, reached = [], position
            for message in reader.consume(1, 0.2) + reader.consume(500, 0):
                if (error := message.error()) is None:
                    records.append(message)
                    reached = max(reached, (message.offset() or 0) + 1)
                elif error.code() == KafkaError._PARTITION_EOF:
                    reached = max(reached, message.offset() or 0)
                elif error.code() in clients.REFUSALS:
                    raise clients.refusal(message, settings)
            if reached == position and time.monotonic() - heard_at > _PATIENCE_SECONDS:
                raise UnavailableError(
                    f"topic {partition[0]} could not be read: the broker does not answer, or a transaction is open"
                )
            yield [message for message in unread(records, position) if (message.offset() or 0) < end]
            if reached > position:
                position, heard_at = reached, time.monotonic()


def unread(run: list[Message], next_offset: int) -> list[Message]:
    """Without any record that was delivered before. Around a change of leader, librdkafka can fetch some again."""
    offsets: list[Any] = [next_offset - 1, *map(Message.offset, run)]
    if all(map(lt, offsets, offsets[1:])):
        return run
    return list(compress(run, map(lt, accumulate(offsets, max), offsets[1:])))


class RegistryFeed:
    """A registry that follows its topic."""

    def __init__(self, settings: Settings, registry: Registry) -> None:
        self.registry = registry
        self._tail = Tail(settings, names(settings).calibrators)

    def catch_up(self) -> Iterator[None]:
        while not self._tail.has_reached_end:
            self.refresh(0.2)
            yield

    def refresh(self, timeout_seconds: float = 0) -> set[str]:
        """Take in what has arrived, and return the pools that it concerns."""
        pools = set()
        for message in self._tail.poll(timeout_seconds):
            key = message.key() or b""
            self.registry.apply(key, message.value())
            pools.add(pool_of(key))
        return pools

    def close(self) -> None:
        self._tail.close()
