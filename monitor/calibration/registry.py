"""The registry: one partition of events that every reader folds, in order, into what each pool serves.

Every event has a key of its own, so compaction loses none. A table's version is its place among its pool's tables,
so writers need no agreement: two that publish at once get consecutive numbers, the same for every reader.
"""

from collections import deque
from collections.abc import Iterator
from typing import ClassVar, Literal

import msgspec
import xxhash

from monitor.calibration.table import IDENTITY, Curve, Table
from monitor.errors import StoredDataError
from monitor.storage import wire

Record = tuple[bytes, bytes]
GATE = "gate"  # who promotes automatically
EVENTS_REMEMBERED = 25
_TOKEN_LENGTH = 16
_UNCALIBRATED = (0, IDENTITY)


class Evidence(msgspec.Struct, frozen=True, array_like=True):
    """What a table was fitted on, and how its method scored on pairs that came later than each fit."""

    data_start_ms: int
    data_end_ms: int
    pairs: int
    brier: float
    raw_brier: float
    replaced_brier: float
    flips: dict[str, int]


class Event(msgspec.Struct, frozen=True, array_like=True):
    """`fit` and `import` add a version. The others are an operator's orders about an existing one."""

    stored_as: ClassVar = "Event"
    action: Literal["fit", "import", "promote", "rollback", "pin", "unpin"]
    at_ms: int
    by: str
    serve: bool = True
    version: int = 0  # of an order
    method: str = "none"
    curve: Curve = Curve()  # orders repeat it, so that a worker need keep no old table
    exempt: tuple[str, ...] = ()  # streams that are served raw
    evidence: Evidence | None = None

    @property
    def adds_version(self) -> bool:
        return self.action in ("fit", "import")

    def record(self, pool: str) -> Record:
        value = wire.pack(self)
        return f"{pool}/{xxhash.xxh3_64_hexdigest(value)}".encode(), value


def pool_of(key: bytes) -> str:
    return key.rpartition(b"/")[0].decode(errors="replace")


class PoolLog:
    """What one pool's events add up to."""

    def __init__(self, remember: int | None) -> None:
        self.newest = 0
        self.version = 0
        self.pinned = False
        self.awaiting_approval = False  # the newest version has never been served
        self.orders = 0  # how many times an operator has set what is served
        self.serving = Event("fit", 0, GATE)
        self.exempt: frozenset[str] = frozenset()
        self._table: Table | None = IDENTITY
        self._tokens = bytearray()  # of the keys seen; a set would take five times the memory
        self._events: deque[tuple[int, bool, bytes]] = deque(maxlen=remember)

    @property
    def table(self) -> Table:
        if self._table is None:
            self._table = self.serving.curve.table()
        return self._table

    def events(self) -> Iterator[tuple[int, bool, Event]]:
        """Oldest first: the version each concerns, whether it took effect, and the event."""
        return ((version, served, wire.unpack(value, Event)) for version, served, value in self._events)

    def add(self, token: bytes, value: bytes) -> None:
        if token in self._tokens:
            return
        event = wire.unpack(value, Event)
        self._tokens += token
        self.newest += event.adds_version
        version = self.newest if event.adds_version else event.version
        served = event.serve and not (self.pinned and event.action == "fit")
        if event.action == "unpin":
            self.pinned, version = False, self.version
        elif served:
            self.version, self.serving, self.exempt, self._table = version, event, frozenset(event.exempt), None
            self.pinned |= event.action in ("import", "rollback", "pin")
        if version == self.newest and event.action != "unpin":
            self.awaiting_approval = not served
        self.orders += served and event.action != "fit"
        self._events.append((version, served, value))


class Registry:
    """`remember` is how many events to keep for each pool: 0 to serve only, None for all."""

    def __init__(self, remember: int | None = EVENTS_REMEMBERED) -> None:
        self.pools: dict[str, PoolLog] = {}
        self._remember = remember
        self._empty = PoolLog(0)

    def apply(self, key: bytes, value: bytes | None) -> None:
        """Take the topic's next record. One that was seen before changes nothing."""
        if value is None:
            return
        _, slash, token = (key or b"").rpartition(b"/")
        if not slash or len(token) != _TOKEN_LENGTH:
            raise StoredDataError("the calibrators topic holds a record that calmon did not write")
        pool = pool_of(key)
        if pool not in self.pools:
            self.pools[pool] = PoolLog(self._remember)
        self.pools[pool].add(token, value)

    def log(self, pool: str) -> PoolLog:
        return self.pools.get(pool, self._empty)

    def served(self, pool: str, stream: str | None = None) -> tuple[int, Table]:
        """The version and table for a stream of a pool: version 0 where the pool's table would make it worse."""
        log = self.pools.get(pool)
        return _UNCALIBRATED if log is None or stream in log.exempt else (log.version, log.table)
