"""The records of a changelog, and folding them back into a state.

Records are numbered, and the newest number is committed with the input's position. So a restore knows where the log
must end, and a missing record is an error wherever it is.
"""

import struct
from collections.abc import Callable, Iterator
from typing import Generic, Protocol, TypeVar

from monitor.errors import StoredDataError
from monitor.storage import wire

CHANGE, SNAPSHOT_BEGINS, SNAPSHOT_PART, SNAPSHOT_ENDS = range(4)
RECORD_COST_BYTES = 32 * 1024  # loading a record takes as long as loading this many bytes
_KEY = struct.Struct(">BQB?")  # format, number, kind, and whether the value goes on in the next record


class Loadable(Protocol):
    @property
    def nbytes(self) -> int: ...
    def load(self, record: bytes) -> None: ...


State = TypeVar("State", bound=Loadable)


def records_of(kind: int, value: bytes, first_number: int) -> Iterator[tuple[bytes, bytes]]:
    """The keys and values that carry one change, or one part of a snapshot."""
    for number, start in enumerate(range(0, max(len(value), 1), wire.RECORD_BYTES), first_number):
        stop = start + wire.RECORD_BYTES
        yield _KEY.pack(wire.FORMAT, number, kind, stop < len(value)), value[start:stop]


class Replay(Generic[State]):
    """Folds a log's records into a state. A snapshot counts only once its end is seen."""

    def __init__(self, new: Callable[[], State]) -> None:
        self.state = new()
        self.number = 0  # of the newest record taken
        self.cost = 0  # of loading what was written since the last snapshot began
        self._new = new
        self._is_whole = False  # whether `state` rests on the log's first record or on a complete snapshot
        self._snapshot: State | None = None
        self._pieces: list[bytes] = []

    def take(self, key: bytes, value: bytes) -> None:
        wire.check_format(key)
        if len(key) != _KEY.size:
            raise StoredDataError("it holds a record that calmon did not write")
        _, number, kind, goes_on = _KEY.unpack(key)
        if self.number and number != self.number + 1:
            raise StoredDataError(f"record {number} follows record {self.number}")
        self.number = number
        self._is_whole |= number == 1
        self._pieces.append(value)
        if goes_on:
            return
        value, self._pieces = b"".join(self._pieces), []
        self.cost += len(value) + RECORD_COST_BYTES
        if kind == SNAPSHOT_BEGINS:
            self._snapshot = self._new()
        elif kind == CHANGE:
            self._snapshot = None
            if self._is_whole:
                self.state.load(value)
        elif self._snapshot is not None and kind == SNAPSHOT_PART:
            self._snapshot.load(value)
        elif self._snapshot is not None:
            self.state, self._snapshot, self._is_whole = self._snapshot, None, True
            self.cost = min(self.cost, self.state.nbytes)

    def check_reaches(self, number: int) -> None:
        """Refuse a log that lacks its beginning, or ends before this record."""
        if self.number < number or (self.number and not self._is_whole):
            raise StoredDataError(f"it ends at record {self.number} of {number}, or its beginning is gone")
