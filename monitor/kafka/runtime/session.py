"""One membership of a consumer group, with the producer whose transactions carry its offsets."""

import logging
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import groupby
from threading import Thread
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import AdminClient

from monitor.errors import UnavailableError
from monitor.kafka.cluster import clients
from monitor.kafka.cluster.offsets import Partition, offset_of, topic_ids
from monitor.kafka.cluster.tail import read_range, unread
from monitor.kafka.runtime import positions
from monitor.kafka.runtime.positions import Position
from monitor.report.vitals import Vitals
from monitor.settings import Settings

log = logging.getLogger(__name__)
_CALL_SECONDS = 5  # a blocking call returns this often, so that the loop is seen to be alive
_GIVE_UP_SECONDS = 30
# librdkafka follows a topic that is made again, from the old one's offset. But it first pauses for half a second after
# the fetch that failed, so records that come sooner than this after a look at the topics' ids are from those topics.
_IDS_HOLD_SECONDS = 0.25
_IDLE_IDS_HOLD_SECONDS = 5


@dataclass(frozen=True)
class Membership:
    """What is the same in all the sessions of one loop."""

    settings: Settings
    stage: str
    epoch: int
    trims: bool  # the demo's broker can neither trim nor measure a partition, so there every changelog reads as empty
    longest_turn_seconds: int
    vitals: Vitals
    is_stopping: Callable[[], bool]
    suffix: str = field(default_factory=lambda: uuid.uuid4().hex[:12])  # of its transactional id
    out_of_range: set[Partition] = field(default_factory=set)  # where the broker has refused to read on


@dataclass
class Batch:
    """The records of one poll, in order within each partition."""

    runs: dict[Partition, list[Message]] = field(default_factory=dict)

    def __len__(self) -> int:
        return sum(map(len, self.runs.values()))

    def extend(self, later: "Batch") -> None:
        for partition, run in later.runs.items():
            self.runs.setdefault(partition, []).extend(run)

    def of(self, topic: str) -> dict[int, list[Message]]:
        return {number: run for (name, number), run in self.runs.items() if name == topic}


class Session:
    """A Kafka error ends the session. The next starts from the committed positions, so nothing is ever sought back."""

    def __init__(self, membership: Membership, largest_record: int) -> None:
        self.positions: dict[Partition, Position] = {}
        self.assigned: list[Partition] | None = None  # set by a rebalance, until the loop has taken them over
        self.was_disturbed = False
        self.committed_at = 0.0
        self.topic_ids: dict[str, str] = {}  # the session ends if any of these changes
        self.out_of_range = membership.out_of_range
        self._membership = membership
        self._settings = membership.settings
        self._vitals = membership.vitals
        self._in_transaction = self._has_one_topic = False
        self._ids_seen_at = 0.0
        self._outbox: list[tuple[str, bytes | None, bytes | None, int]] = []
        group = f"{self._settings.name}.{membership.stage}"
        self._consumer = clients.stage_consumer(self._settings, group, membership.longest_turn_seconds)
        self._producer = clients.stage_producer(self._settings, f"{group}.{membership.suffix}", largest_record)

    @cached_property
    def admin(self) -> AdminClient:
        """The session's own, so that one which has stopped answering is replaced with the rest."""
        return clients.new_admin(self._settings)

    def open(self, topics: Sequence[str]) -> None:
        self._consumer.subscribe(list(topics), self._on_assign, self._on_revoke, self._on_revoke)
        self._producer.poll(0)  # fetches an OAuth token
        self._patiently(self._producer.init_transactions)

    def watch(self, topics: Sequence[str]) -> None:
        """Note the ids of these topics, all of which must exist."""
        self.topic_ids = self._ids_of(topics)
        if missing := [topic for topic in topics if topic not in self.topic_ids]:
            raise UnavailableError(f"topic {missing[0]} does not exist")

    def _ids_of(self, topics: Sequence[str]) -> dict[str, str]:
        self._ids_seen_at = time.monotonic()
        found: dict[str, str] = self._patiently(lambda _: topic_ids(self._settings, self.admin, topics))
        return found

    def _check_ids(self, hold_seconds: float) -> None:
        if self.topic_ids and time.monotonic() - self._ids_seen_at > hold_seconds:
            found = self._ids_of(list(self.topic_ids))
            if gone := [topic for topic, known in self.topic_ids.items() if found.get(topic) != known]:
                raise UnavailableError(f"topic {gone[0]} was deleted")

    def close(self) -> None:
        if self._in_transaction:
            with suppress(KafkaException):  # the broker aborts it anyway when it times out
                self._producer.abort_transaction(_CALL_SECONDS)
        self._producer.purge()
        with suppress(KafkaException):
            self._consumer.close()

    def committed(self, partitions: list[Partition]) -> list[TopicPartition]:
        """The group's offsets. Returns only when no earlier owner's transaction can still move them."""
        asked = [TopicPartition(*partition) for partition in partitions]
        found: list[TopicPartition] = self._patiently(lambda seconds: self._consumer.committed(asked, seconds))
        for partition in found:
            if partition.error:
                raise KafkaException(partition.error)
        return found

    def partition_count(self, topic: str) -> int:
        found = self._patiently(lambda seconds: self._consumer.list_topics(topic, seconds)).topics[topic]
        if found.error:
            raise KafkaException(found.error)
        return len(found.partitions)

    def begin_reading(self) -> None:
        unfinished = {partition: at for partition, at in self.positions.items() if not at.is_finished}
        self._consumer.assign([TopicPartition(*partition, at.offset) for partition, at in unfinished.items()])
        self._has_one_topic = len({topic for topic, _ in unfinished}) == 1

    def pause_reading(self) -> None:
        self._consumer.assign([])

    def poll(self, most: int, wait_seconds: float, linger_seconds: float) -> Batch:
        """Wait for a first record, then linger for more. Empty after a rebalance, whatever was read during it."""
        assert not self.has_uncommitted_output
        messages = self._consumer.consume(1, wait_seconds)
        if messages and not self.was_disturbed:
            messages += self._consumer.consume(most, 0 if messages[0].error() else linger_seconds)
        self._check_ids(_IDS_HOLD_SECONDS if messages else _IDLE_IDS_HOLD_SECONDS)
        batch = Batch()
        if not self.was_disturbed:
            for partition, run in _runs(messages, self._has_one_topic):
                self._advance(partition, run, batch)
        return batch

    def measure_lag(self) -> int:
        """Records not yet read, with those that an open transaction upstream holds back."""
        for partition, at in self.positions.items():
            at.note_end(at.offset if at.is_finished else self._end_of(partition))
        return sum(at.unread for at in self.positions.values())

    def is_drained(self, partition: Partition) -> bool:
        """Whether all that the partition holds has been read. Reaching an open transaction looks like its end too."""
        at = self.positions[partition]
        return at.is_finished or (at.at_end and self._end_of(partition) <= at.offset)

    def _end_of(self, partition: Partition) -> int:
        return int(self._consumer.get_watermark_offsets(TopicPartition(*partition), cached=True)[1])

    def end(self, partition: Partition) -> int:
        """Of one of calmon's own topics."""
        return offset_of(self.admin, partition, latest=True) if self._membership.trims else 0

    def read(self, partition: Partition) -> Iterator[list[Message]]:
        """All the committed records of one of calmon's own topics, in batches, some of them empty."""
        end = self.end(partition)
        return read_range(self._settings, partition, offset_of(self.admin, partition, latest=False) if end else 0, end)

    def trim(self, partition: Partition, offset: int) -> None:
        """Delete the records before `offset`. A failure costs only disk, and the next trim makes up for it."""
        if not self._membership.trims:
            return
        assert offset >= 0  # to Kafka, -1 means everything
        try:
            self.admin.list_topics(partition[0], _CALL_SECONDS)  # nothing else refreshes a stale leader
            answers = self.admin.delete_records([TopicPartition(*partition, offset)], request_timeout=_CALL_SECONDS)
            clients.result_of(*answers.values())
        except KafkaException as exception:
            del self.admin
            log.warning("cannot trim %s: %s", partition[0], clients.describe(exception.args[0], self._settings))

    def commit_key(self, partition: Partition | None = None) -> bytes:
        """A key for records to the next stage, by which a backup tells which commit they belong to."""
        partition = partition or next(iter(self.positions))
        return positions.commit_key(self._membership.stage, partition, self.positions[partition].commits + 1)

    def send(self, topic: str, value: bytes | None, key: bytes | None = None, partition: int = 0) -> None:
        """Add a record to the next commit. No transaction opens yet, so slow work cannot time one out."""
        self._outbox.append((topic, value, key, partition))

    def begin(self) -> Callable[..., None]:
        """Open the transaction now, and return the producer's own `produce`, for many records at full speed."""
        if not self._in_transaction:
            self._producer.begin_transaction()
            self._in_transaction = True
        return self._producer.produce

    @property
    def has_uncommitted_output(self) -> bool:
        return self._in_transaction or bool(self._outbox)

    @property
    def uncommitted(self) -> dict[Partition, Position]:
        return {partition: at for partition, at in self.positions.items() if at.committed != (at.offset, at.note)}

    def commit(self) -> None:
        """Make everything produced and every offset visible together, or nothing."""
        # 1. At least one offset goes with every transaction: the group fences a worker that it has dropped by it.
        moved = self.uncommitted or dict([next(iter(self.positions.items()))])
        offsets = [TopicPartition(*partition, at.offset, at.note) for partition, at in moved.items()]
        # 2. Open the transaction, and produce what was sent, with the position of every partition that is held.
        places = {partition: at.next_place() for partition, at in self.positions.items()}
        self.send(*positions.record(self._settings, self._membership.stage, self._membership.epoch, places))
        produce = self.begin()
        outbox = self._outbox
        self._outbox = []
        for record in outbox:
            produce(*record)
        # 3. Add the offsets, under this member's generation.
        membership = self._consumer.consumer_group_metadata()
        self._patiently(partial(_abandonable, self._producer.send_offsets_to_transaction, offsets, membership))
        # 4. Flush and commit. A record that was not delivered fails the commit.
        self._patiently(self._producer.commit_transaction)
        self._in_transaction = False
        self.committed_at = time.monotonic()
        self._vitals.commits += 1
        for at in self.positions.values():
            at.committed = at.offset, at.note
            at.commits += 1

    def _advance(self, partition: Partition, run: list[Message], batch: Batch) -> None:
        at = self.positions.get(partition)
        last: Any = run[-1]
        if any(map(Message.error, run)):
            for message in filter(Message.error, run):
                self._note(message, partition)
            run = [message for message in run if message.error() is None]
        if at is None or at.is_finished:
            return
        run = unread(run, at.offset)
        at.at_end = bool(last.error()) and last.error().code() == KafkaError._PARTITION_EOF
        if at.at_end or run:  # the end lies beyond any transaction markers
            at.offset = max(at.offset, last.offset() if at.at_end else (run[-1].offset() or 0) + 1)
        if at.stop is not None and at.is_finished:
            run = [message for message in run if (message.offset() or 0) < at.stop]
            at.offset = at.stop
            self._consumer.pause([TopicPartition(*partition)])
        if run:
            batch.runs.setdefault(partition, []).extend(run)

    def _note(self, message: Message, partition: Partition) -> None:
        error = message.error()
        assert error is not None
        at = self.positions.get(partition)
        if error.code() == KafkaError._PARTITION_EOF and at:
            at.reached_end_at = time.monotonic()
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            self.out_of_range.add(partition)
            raise KafkaException(KafkaError(error.code(), f"{partition[0]}[{partition[1]}]: {error.str()}"))
        elif error.code() in clients.REFUSALS:
            raise clients.refusal(message, self._settings)
        elif error.fatal() or error.code() == KafkaError._MAX_POLL_EXCEEDED:
            raise KafkaException(error)

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.assign([])  # reading begins once the state is restored
        self.assigned = [(partition.topic, partition.partition) for partition in partitions]
        self.was_disturbed = True

    def _on_revoke(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self.assigned = None
        self.positions = {}
        self.was_disturbed = True

    def _patiently(self, call: Callable[[float], Any]) -> Any:
        deadline = time.monotonic() + _GIVE_UP_SECONDS
        while True:
            try:
                return call(_CALL_SECONDS)
            except KafkaException as exception:
                error = exception.args[0]
                has_timed_out = error.code() == KafkaError._TIMED_OUT
                may_pass = error.retriable() or (has_timed_out and not error.txn_requires_abort())
                if not may_pass or self._membership.is_stopping() or time.monotonic() > deadline:
                    raise
                self._vitals.turned_at = time.time()
                time.sleep(0.05)


def _abandonable(call: Callable[..., object], *arguments: Any) -> None:
    """Call on a thread that can be left behind.

    After a broker's restart, librdkafka's send_offsets_to_transaction may never return, whatever its timeout. The loop
    would then hold its whole group. The transaction of an abandoned call is never committed.
    """
    answer: Future[object] = Future()

    def run() -> None:
        try:
            answer.set_result(call(*arguments))
        except Exception as error:
            answer.set_exception(error)

    Thread(target=run, name="offsets", daemon=True).start()
    try:
        answer.result(2 * _CALL_SECONDS)
    except TimeoutError:
        raise KafkaException(KafkaError(KafkaError._FAIL, "the Kafka client has stopped answering")) from None


def _runs(messages: list[Message], has_one_topic: bool) -> Iterator[tuple[Partition, list[Message]]]:
    for _, of_topic in [(None, iter(messages))] if has_one_topic else groupby(messages, Message.topic):
        for number, of_partition in groupby(of_topic, Message.partition):
            run = list(of_partition)
            yield (run[0].topic() or "", -1 if number is None else number), run
