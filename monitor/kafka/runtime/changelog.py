"""A stage's state in Kafka: what changed, in the transaction that changed it, and now and then a snapshot."""

from collections.abc import Callable, Iterator
from time import monotonic
from typing import Generic, Protocol, TypeVar

from monitor.errors import StoredDataError, UnavailableError
from monitor.kafka.cluster.offsets import Partition
from monitor.kafka.runtime.session import Session
from monitor.kafka.runtime.start import MEND
from monitor.storage import log

_SMALLEST_LOG_BYTES = 8 * 2**20
_TRANSACTION_BYTES = 16 * 2**20  # a snapshot spans transactions, so that none nears its timeout
_TRIM_INPUT_SECONDS = 60


class Durable(log.Loadable, Protocol):
    @property
    def needs_compaction(self) -> bool: ...
    def changes(self) -> bytes | None: ...
    def snapshot(self) -> Iterator[bytes]: ...
    def loaded(self) -> None: ...


State = TypeVar("State", bound=Durable)


class Changelog(Generic[State]):
    """One partition of a changelog, the input partition that it belongs to, and the state that it holds."""

    def __init__(self, partition: Partition, source: Partition, new: Callable[[], State]) -> None:
        self.state = new()
        self._partition = partition
        self._source = source
        self._new = new
        self._number: int | None = None  # of the newest record; None until restored
        self._cost = 0  # of loading what was written since the last snapshot began
        self._trimmed_at = monotonic()

    def restore(self, session: Session) -> Iterator[None]:
        """Load the state as of the committed position, unless that is the state in hand."""
        expected = int(session.positions[self._source].note or 0)
        if self._number == expected:
            return
        self.state = self._new()
        self._number = None
        self._cost = 0
        replay = log.Replay(self._new)
        try:
            for messages in session.read(self._partition):
                for message in messages:
                    replay.take(message.key() or b"", message.value() or b"")
                yield
            if replay.number > expected:  # where only the group has the position, the right one may yet show
                where = f"{self._source[0]}[{self._source[1]}]"
                raise UnavailableError(f"Kafka has lost the latest position in {where}; if that lasts, {MEND}")
            replay.check_reaches(expected)
        except StoredDataError as error:
            raise StoredDataError(
                f"cannot restore from {self._partition[0]}[{self._partition[1]}]: {error}; {MEND}"
            ) from None
        replay.state.loaded()
        self.state = replay.state
        self._number = expected
        self._cost = replay.cost

    def write(self, session: Session) -> None:
        """Add the state's changes to the open transaction."""
        if (changes := self.state.changes()) is not None:
            self._append(session, log.CHANGE, changes)

    def tend(self, session: Session, in_backlog: bool = False) -> None:
        """Between transactions: snapshot if the log has outgrown the state, and trim what is no longer needed.

        In a backlog the log may grow further, since a snapshot would be outgrown again within seconds.
        """
        most_cost = (8 if in_backlog else 2) * self.state.nbytes + _SMALLEST_LOG_BYTES
        if self.state.needs_compaction or self._cost > most_cost:
            self._snapshot(session)
        committed = session.positions[self._source].committed
        if committed and monotonic() - self._trimmed_at > _TRIM_INPUT_SECONDS:
            session.trim(self._source, committed[0])
            self._trimmed_at = monotonic()

    def _snapshot(self, session: Session) -> None:
        begins_at = session.end(self._partition)
        self._cost = committed_cost = 0
        self._append(session, log.SNAPSHOT_BEGINS, b"")
        for part in self.state.snapshot():
            self._append(session, log.SNAPSHOT_PART, part)
            if self._cost - committed_cost > _TRANSACTION_BYTES:
                session.commit()
                committed_cost = self._cost
        self._append(session, log.SNAPSHOT_ENDS, b"")
        session.commit()
        self._cost = min(self._cost, self.state.nbytes)
        session.trim(self._partition, begins_at)

    def _append(self, session: Session, kind: int, value: bytes) -> None:
        assert self._number is not None
        for key, piece in log.records_of(kind, value, self._number + 1):
            self._number += 1
            session.send(self._partition[0], piece, key, self._partition[1])
        self._cost += len(value) + log.RECORD_COST_BYTES
        session.positions[self._source].note = str(self._number)
