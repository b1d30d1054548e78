"""A stage's state in Kafka: what changed, in the transaction that changed it, and now and then a snapshot.

Records are numbered, and the newest number is committed as the note on the input's offset. So a restore knows where
the log must end, and a missing record is an error wherever it is.
"""

import logging
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Generic, Protocol, TypeVar

from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from monitor.errors import CalmonError, StoredDataError, UnavailableError
from monitor.kafka import clients
from monitor.kafka.loop import Context
from monitor.kafka.session import Session, unread
from monitor.kafka.start import MEND, Partition, offset_of
from monitor.stages.parcels import RECORD_BYTES
from monitor.storage import wire

log = logging.getLogger(__name__)

_KEY = struct.Struct(">BQB?")  # format, number, kind, and whether the value goes on in the next record
_CHANGE, _SNAPSHOT_BEGINS, _SNAPSHOT_PART, _SNAPSHOT_ENDS = range(4)
_RECORD_COST_BYTES = 32 * 1024  # loading a record takes as long as loading this many bytes
_SMALLEST_LOG_BYTES = 8 * 2**20
_TRANSACTION_BYTES = 16 * 2**20  # a snapshot spans transactions, so that none nears its timeout
_TRIM_INPUT_SECONDS = 60


class Durable(Protocol):
    @property
    def nbytes(self) -> int: ...
    @property
    def needs_compaction(self) -> bool: ...
    def changes(self) -> bytes | None: ...
    def snapshot(self) -> Iterator[bytes]: ...
    def load(self, record: bytes) -> None: ...
    def loaded(self) -> None: ...


State = TypeVar("State", bound=Durable)


class Changelog(Generic[State]):
    """One partition of a changelog, the input partition that it belongs to, and the state that it holds."""

    def __init__(self, context: Context, partition: Partition, source: Partition, new: Callable[[], State]) -> None:
        self.state = new()
        self._context, self._partition, self._source, self._new = context, partition, source, new
        self._number: int | None = None  # of the newest record; None until restored
        self._cost = 0  # of loading what was written since the last snapshot began
        self._trimmed_at = time.monotonic()

    def restore(self, session: Session) -> Iterator[None]:
        """Load the state as of the committed position, unless that is the state in hand."""
        expected = int(session.positions[self._source].note or 0)
        if self._number == expected:
            return
        self.state, self._number, self._cost = self._new(), None, 0
        replay = _Replay(self.state, self._new)
        try:
            for messages in self._read(session):
                for message in messages:
                    replay.take(message.key() or b"", message.value() or b"")
                yield
            if replay.number > expected:  # a rebuild would lose history, and the right offset may yet show
                raise UnavailableError(f"Kafka has lost the latest offset of {self._source[0]}[{self._source[1]}]")
            if replay.number < expected or (expected and not replay.is_whole):
                raise StoredDataError(f"it ends at record {replay.number} of {expected}, or its beginning is gone")
        except StoredDataError as error:
            raise StoredDataError(
                f"cannot restore from {self._partition[0]}[{self._partition[1]}]: {error}; {MEND}"
            ) from None
        replay.state.loaded()
        self.state, self._number, self._cost = replay.state, expected, replay.cost

    def write(self, session: Session) -> None:
        """Add the state's changes to the open transaction."""
        if (changes := self.state.changes()) is not None:
            self._append(session, _CHANGE, changes)

    def tend(self, session: Session) -> None:
        """Between transactions: snapshot if the log has outgrown the state, and trim what is no longer needed."""
        if self.state.needs_compaction or self._cost > 2 * self.state.nbytes + _SMALLEST_LOG_BYTES:
            self._snapshot(session)
        committed = session.positions[self._source].committed
        if committed and time.monotonic() - self._trimmed_at > _TRIM_INPUT_SECONDS:
            self._trim(session, self._source, committed[0])
            self._trimmed_at = time.monotonic()

    def _snapshot(self, session: Session) -> None:
        begins_at = self._end(session)
        self._cost = committed_cost = 0
        self._append(session, _SNAPSHOT_BEGINS, b"")
        for part in self.state.snapshot():
            self._append(session, _SNAPSHOT_PART, part)
            if self._cost - committed_cost > _TRANSACTION_BYTES:
                session.commit()
                committed_cost = self._cost
        self._append(session, _SNAPSHOT_ENDS, b"")
        session.commit()
        self._cost = min(self._cost, self.state.nbytes)
        self._trim(session, self._partition, begins_at)

    def _append(self, session: Session, kind: int, value: bytes) -> None:
        assert self._number is not None
        for start in range(0, max(len(value), 1), RECORD_BYTES):
            self._number += 1
            key = _KEY.pack(wire.FORMAT, self._number, kind, start + RECORD_BYTES < len(value))
            session.send(self._partition[0], value[start : start + RECORD_BYTES], key, self._partition[1])
        self._cost += len(value) + _RECORD_COST_BYTES
        session.positions[self._source].note = str(self._number)

    def _trim(self, session: Session, partition: Partition, offset: int) -> None:
        if not self._context.layout.trims:
            return
        assert offset >= 0  # to Kafka, -1 means everything
        try:
            session.admin.list_topics(partition[0], 5)  # nothing else refreshes a stale leader
            (answer,) = session.admin.delete_records([TopicPartition(*partition, offset)], request_timeout=5).values()
            clients.result_of(answer)
        except KafkaException as exception:  # it costs only disk, and the next trim makes up for it
            del session.admin
            log.warning("cannot trim %s: %s", partition[0], clients.describe(exception.args[0], self._context.settings))

    def _end(self, session: Session) -> int:
        return offset_of(session.admin, self._partition, latest=True) if self._context.layout.trims else 0

    def _read(self, session: Session) -> Iterator[list[Message]]:
        settings = self._context.settings
        if not (end := self._end(session)):
            return
        first = offset_of(session.admin, self._partition, latest=False)
        wide = {"max.partition.fetch.bytes": 4 * 2**20, "queued.max.messages.kbytes": 4096, "fetch.wait.max.ms": 20}
        with closing(clients.consumer(settings, wide)) as reader:
            reader.assign([TopicPartition(*self._partition, first)])
            position = next_offset = 0
            while position < end:  # past any transaction that was open, so that its outcome is known
                records = []
                for message in reader.consume(1, 0.2) + reader.consume(500, 0):
                    if (error := message.error()) is None:
                        records.append(message)
                    elif error.code() == KafkaError._PARTITION_EOF:
                        position = message.offset() or 0
                    elif error.code() in clients.REFUSALS:
                        raise CalmonError(
                            f"cannot read topic {self._partition[0]}: {clients.describe(error, settings)}"
                        )
                if records := unread(records, next_offset):
                    next_offset = (records[-1].offset() or 0) + 1
                yield records


class _Replay(Generic[State]):
    """Folds a log's records into a state. A snapshot counts only once its end is seen."""

    def __init__(self, state: State, new: Callable[[], State]) -> None:
        self.state, self._new = state, new
        self.number = self.cost = 0
        self.is_whole = False  # whether `state` rests on the log's first record or on a complete snapshot
        self._snapshot: State | None = None
        self._pieces: list[bytes] = []

    def take(self, key: bytes, value: bytes) -> None:
        wire.check_format(key)
        if len(key) != _KEY.size:
            raise StoredDataError("it holds a record that calmon did not write")
        _, number, kind, goes_on = _KEY.unpack(key)
        if self.number and number != self.number + 1:
            raise StoredDataError(f"record {number} follows record {self.number}")
        self.number, self.is_whole = number, self.is_whole or number == 1
        self._pieces.append(value)
        if goes_on:
            return
        value, self._pieces = b"".join(self._pieces), []
        self.cost += len(value) + _RECORD_COST_BYTES
        if kind == _SNAPSHOT_BEGINS:
            self._snapshot = self._new()
        elif kind == _CHANGE:
            self._snapshot = None
            if self.is_whole:
                self.state.load(value)
        elif self._snapshot is not None and kind == _SNAPSHOT_PART:
            self._snapshot.load(value)
        elif self._snapshot is not None:
            self.state, self._snapshot, self.is_whole = self._snapshot, None, True
            self.cost = min(self.cost, self.state.nbytes)
