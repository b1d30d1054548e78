"""Stage 3: add up the sums, watch each stream for drift, and keep each pool's calibrator."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from monitor.calibrators.registry import Record, Registry
from monitor.report.drift import Incident
from monitor.settings import Settings
from monitor.stages.ledger import Ledger
from monitor.stages.parcels import Tally
from monitor.stages.steward import Members, Steward, StewardState
from monitor.stages.stream import Stream
from monitor.stages.watch import Watch, WatchState
from monitor.stats.cause import explain
from monitor.storage import wire

_INCIDENT_FORMAT = 1


class Entered(Struct, array_like=True, tag=1):
    tally: Tally
    now_ms: int


class Watched(Struct, array_like=True, tag=2):
    stream: str
    watch: WatchState
    pool: str  # the one it was last judged in
    changed_from: int | None = None


class Published(Struct, array_like=True, tag=3):
    stream: str
    unpublished_steps: set[int] = set()


class Learned(Struct, array_like=True, tag=4):
    pool: str
    steward: StewardState


Entry = Entered | Watched | Published | Learned


class Decisions(Struct):
    calibrators: list[Record] = []
    incidents: list[tuple[str, Incident]] = []  # by stream: those that opened or ended


class Judge:
    """Call `absorb` with tallies, then `decide` for each of `pools_due`. `journal` keeps what `changes` returns."""

    def __init__(self, settings: Settings, registry: Registry, journal: bool = True) -> None:
        self.settings, self.registry = settings, registry
        self.ledger = Ledger(settings)
        self.streams = self.ledger.streams
        self.needs_compaction = False
        self._stewards: dict[str, Steward] = {}
        self._judged_in: dict[str, str] = {}  # each stream's pool at its last decision
        self._members: dict[str, list[Stream]] = {}
        self._entries: list[Entry] | None = [] if journal else None

    @property
    def nbytes(self) -> int:
        return sum(stream.nbytes for stream in self.streams.values())

    def absorb(self, tally: Tally, now_ms: int) -> None:
        tally = self.ledger.admit(tally)
        self.ledger.enter(tally, now_ms)
        self._log(Entered(tally, now_ms))
        self.needs_compaction |= any(self.streams[seen.label.stream].needs_room for seen in tally.sightings)

    def pools_due(self, everything: bool = False) -> list[str]:
        """The pools in which some sums have changed since their last decision."""
        self.ledger.post()
        self._members = defaultdict(list)
        for stream in self.streams.values():
            self._members[stream.pool].append(stream)
        return [
            pool
            for pool, streams in self._members.items()
            if everything or any(stream.changed_from is not None for stream in streams)
        ]

    def was_judged(self, stream: Stream) -> bool:
        return stream.name in self._judged_in

    def streams_of(self, pool: str) -> list[Stream]:
        return self._members.get(pool, [])

    def members(self, pool: str) -> Members:
        return {stream.name: (stream.history, stream.watch.ripeness) for stream in self._members[pool]}

    def steward(self, pool: str) -> Steward:
        if pool not in self._stewards:
            self._stewards[pool] = Steward(pool, self.settings)
        return self._stewards[pool]

    def decide(self, pool: str, now_ms: int, may_replay: bool = True) -> Decisions:
        self.ledger.post()  # the journal's order must be the order in which things took effect
        decisions, steward = Decisions(), self.steward(pool)
        revision, streams = steward.revision, self._members[pool]
        changed_from = min((s.changed_from for s in streams if s.changed_from is not None), default=None)
        for stream in streams:
            if (previous := self._judged_in.get(stream.name, stream.name)) != pool:
                decisions.calibrators += steward.inherit(previous, self.registry, now_ms, stream.name)
            self._judged_in[stream.name] = pool
            incidents = stream.watch.update(stream.history, now_ms, stream.changed_from)
            for incident in incidents:
                explain(stream.history, incident, stream.watch.ripeness, stream.watch.incidents)
            decisions.incidents += [(stream.name, incident) for incident in incidents]
            if self._entries is not None and (incidents or stream.changed_from is not None or previous != pool):
                self._log(Watched(stream.name, stream.watch.saved(), pool))
            stream.changed_from = None
        decisions.calibrators += steward.update(self.members(pool), self.registry, now_ms, changed_from, may_replay)
        if self._entries is not None and steward.revision != revision:
            self._log(Learned(pool, steward.saved()))
        return decisions

    def accept(self, name: str, now_ms: int) -> Decisions:
        """Take a stream's present behaviour as its baseline."""
        if name not in self.streams:
            return Decisions()
        self.pools_due()
        stream = self.streams[name]
        decisions = self.decide(stream.pool, now_ms)
        decisions.incidents += [(name, incident) for incident in stream.watch.accept(stream.history, now_ms)]
        self._log(Watched(name, stream.watch.saved(), stream.pool))
        return decisions

    def take_unpublished_steps(self, stream: Stream) -> set[int]:
        self.ledger.post()
        steps, stream.unpublished_steps = stream.unpublished_steps, set()
        if steps:
            self._log(Published(stream.name))
        return steps

    def forget(self, name: str) -> None:
        """Drop a stream for good. A snapshot must follow."""
        self.ledger.post()
        del self.streams[name]
        self._judged_in.pop(name, None)
        self.ledger.counts.pop("streams_refused", None)
        self.needs_compaction = True

    def compact(self) -> None:
        self.ledger.post()
        for stream in self.streams.values():
            if stream.needs_room:
                stream.make_room()
        pools = {stream.pool for stream in self.streams.values()}
        self._stewards = {pool: steward for pool, steward in self._stewards.items() if pool in pools}
        self.needs_compaction = False

    def changes(self) -> bytes | None:
        entries, self._entries = self._entries, []
        return wire.pack(entries) if entries else None

    def snapshot(self) -> Iterator[bytes]:
        self.compact()
        self._entries = []
        tallies = [Tally(shard=shard, sample=sample) for shard, sample in self.ledger.samples.items()]
        yield wire.pack([Entered(tally, 0) for tally in (Tally(counts=dict(self.ledger.counts)), *tallies)])
        for name, stream in self.streams.items():
            watched = Watched(name, stream.watch.saved(), self._judged_in.get(name, name), stream.changed_from)
            yield wire.pack([Entered(stream.as_tally(), stream.arrived_ms)])
            yield wire.pack([watched, Published(name, stream.unpublished_steps)])
        for pool, steward in self._stewards.items():
            yield wire.pack([Learned(pool, steward.saved())])

    def load(self, record: bytes) -> None:
        for entry in wire.unpack(record, list[Entry]):
            if isinstance(entry, Entered):
                self.ledger.enter(entry.tally, entry.now_ms)
            elif isinstance(entry, Learned):
                self._stewards[entry.pool] = Steward(entry.pool, self.settings, entry.steward)
            else:
                self.ledger.post()
                stream = self.streams[entry.stream]
                if isinstance(entry, Published):
                    stream.unpublished_steps = entry.unpublished_steps
                else:
                    stream.watch, stream.changed_from = Watch(self.settings, entry.watch), entry.changed_from
                    self._judged_in[entry.stream] = entry.pool

    def loaded(self) -> None:
        self.ledger.post()

    def _log(self, entry: Entry) -> None:
        if self._entries is not None:
            self._entries.append(entry)


def incident_record(stream: str, incident: Incident) -> bytes:
    """What users read on the incidents topic."""
    event = "opened" if incident.cleared_at is None else "ended"
    return msgspec.json.encode(
        {"format": _INCIDENT_FORMAT, "stream": stream, "event": event, **msgspec.to_builtins(incident)}
    )
