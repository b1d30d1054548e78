"""Reading partitions outside any group. Whatever reads a topic to an end does it through `Reader`."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing
from itertools import accumulate, chain, compress, filterfalse, groupby
from operator import lt
from typing import Any

from confluent_kafka import KafkaError, Message, TopicPartition

from monitor.calibration.registry import Registry, pool_of
from monitor.errors import CalmonError, UnavailableError
from monitor.kafka.cluster import clients
from monitor.kafka.cluster.offsets import Partition
from monitor.kafka.cluster.topics import names
from monitor.settings import Settings

Runs = dict[Partition, list[Message]]

_PATIENCE_SECONDS = 60  # longer than a killed worker's open transaction hides later records
_BATCH_RECORDS = 4000  # few enough to stay in the processor's cache
_FETCHES = {
    "max.partition.fetch.bytes": 4 * 2**20,
    "queued.max.messages.kbytes": 4096,
    "fetch.wait.max.ms": 20,  # the end of a partition shows only in a fetch that comes back empty
}


class Reader:
    """Committed records from the given offsets on. Where an offset is gone, it goes on to the earliest.

    A lacking ACL raises NotAllowedError. Any other error goes to `on_error`, and the client tries again by itself.
    """

    def __init__(
        self,
        settings: Settings,
        starts: Mapping[Partition, int],
        properties: clients.Properties | None = None,
        on_error: Callable[[Message], object] = lambda _: None,
    ) -> None:
        self.positions = dict(starts)  # the next offset of each partition, beyond any transaction markers
        self.ended: set[Partition] = set()  # those that have met their end, or an open transaction, at least once
        self.consumer = clients.consumer(settings, _FETCHES | dict(properties or {}))
        self._settings = settings
        self._on_error = on_error
        self.seek({})

    def seek(self, offsets: Mapping[Partition, int]) -> None:
        self.positions.update(offsets)
        self.consumer.assign([TopicPartition(*partition, offset) for partition, offset in self.positions.items()])

    def poll(self, timeout_seconds: float) -> Runs:
        """The records that have arrived, which may repeat earlier ones. It waits only for the first."""
        messages = self.consumer.consume(1, timeout_seconds)
        if messages:
            messages += self.consumer.consume(_BATCH_RECORDS, 0)
        if notices := list(filter(Message.error, messages)):
            messages = list(filterfalse(Message.error, messages))
        runs: Runs = {}
        for topic, of_topic in groupby(messages, Message.topic):
            for number, run in groupby(of_topic, Message.partition):
                runs.setdefault((topic or "", number or 0), []).extend(run)
        for partition, records in runs.items():
            self._advance(partition, (records[-1].offset() or 0) + 1)
        for notice in notices:
            self._heed(notice)
        return runs

    def read_while(self, unfinished: Callable[[], Collection[Partition]]) -> Iterator[Runs]:
        """Each record once, in batches, some of them empty, until no partition is unfinished.

        Raises UnavailableError when nothing has moved for a minute.
        """
        moved_at = time.monotonic()
        while waiting := unfinished():
            before = dict(self.positions)
            runs = {partition: unread(run, before[partition]) for partition, run in self.poll(0.2).items()}
            for partition, run in runs.items():
                if run:  # the last record to arrive may have been a repeat
                    self._advance(partition, (run[-1].offset() or 0) + 1)
            has_moved = self.positions != before
            if not has_moved and time.monotonic() - moved_at > _PATIENCE_SECONDS:
                raise UnavailableError(
                    f"topic {min(waiting)[0]} could not be read: the broker does not answer, or a transaction is open"
                )
            yield runs
            if has_moved:
                moved_at = time.monotonic()

    def short_of(self, ends: Mapping[Partition, int]) -> set[Partition]:
        """The partitions that have not been read up to these offsets."""
        return {partition for partition, end in ends.items() if self.positions[partition] < end}

    def close(self) -> None:
        self.consumer.close()

    def _advance(self, partition: Partition, offset: int) -> None:
        self.positions[partition] = max(self.positions[partition], offset)

    def _heed(self, notice: Message) -> None:
        error: Any = notice.error()
        if error.code() == KafkaError._PARTITION_EOF:
            partition = notice.topic() or "", notice.partition() or 0
            self.ended.add(partition)
            self._advance(partition, notice.offset() or 0)
        elif error.code() in clients.REFUSALS:
            raise clients.refusal(notice, self._settings)
        else:
            self._on_error(notice)


class Tail:
    """Follows one-partition topics from their beginning, also after one is deleted and made again.

    An end shows only after a fetch has waited in vain for `wait_ms`; a short wait costs more CPU when idle.
    """

    def __init__(self, settings: Settings, *topics: str, wait_ms: int = 500) -> None:
        # From 0, since OFFSET_BEGINNING would make a new client pause for half a second.
        self._reader = Reader(settings, {(topic, 0): 0 for topic in topics}, {"fetch.wait.max.ms": wait_ms})
        self._first_ends: dict[Partition, int] = {}  # where each topic ended when its first records had come

    @property
    def has_reached_end(self) -> bool:
        return not self._unfinished()

    def poll(self, timeout_seconds: float = 0) -> list[Message]:
        """The committed records that have arrived. Waits only for the first."""
        return list(chain.from_iterable(self._reader.poll(timeout_seconds).values()))

    def to_end(self) -> Iterator[Message]:
        for runs in self._reader.read_while(self._unfinished):
            yield from chain.from_iterable(runs.values())

    def close(self) -> None:
        self._reader.close()

    def _unfinished(self) -> set[Partition]:
        """A topic that is written without pause never signals its end. Passing the end that it first had will do."""
        reader = self._reader
        unfinished = set()
        for partition in reader.positions.keys() - reader.ended:
            if reader.positions[partition] and partition not in self._first_ends:
                _, end = reader.consumer.get_watermark_offsets(TopicPartition(*partition), cached=True)
                self._first_ends[partition] = end
            if not 0 < self._first_ends.get(partition, 0) <= reader.positions[partition]:
                unfinished.add(partition)
        return unfinished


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
    with closing(Reader(settings, {partition: first}, {"isolation.level": isolation})) as reader:
        for runs in reader.read_while(lambda: reader.short_of({partition: end})):
            yield _below(end, runs.get(partition, []))


def read_topic(
    settings: Settings, topic: str, ends: list[int], starts: list[int] | None = None
) -> Iterator[dict[int, list[Message]]]:
    """The committed records below each partition's end, in batches by partition, none of them empty.

    This is for the users' topics: a partition ends at an open transaction, and any error is raised.
    """

    def fail(notice: Message) -> None:
        error: Any = notice.error()
        raise CalmonError(f"cannot read topic {topic}: {clients.describe(error, settings)}")

    stops = {(topic, number): end for number, end in enumerate(ends)}
    with closing(Reader(settings, {}, on_error=fail)) as reader:
        reader.consumer.list_topics(topic, clients.TIMEOUT_SECONDS)  # or the first fetch waits a second for the leaders
        reader.seek(dict(zip(stops, starts or [0] * len(ends), strict=True)))
        for runs in reader.read_while(lambda: reader.short_of(stops) - reader.ended):
            reader.consumer.pause([TopicPartition(*partition) for partition in runs.keys() - reader.short_of(stops)])
            if batch := {number: kept for (_, number), run in runs.items() if (kept := _below(ends[number], run))}:
                yield batch


def _below(end: int, run: list[Message]) -> list[Message]:
    if run and (run[-1].offset() or 0) < end:
        return run
    return [message for message in run if (message.offset() or 0) < end]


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
