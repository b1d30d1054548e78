"""Stage 3: add up the sums, watch each stream for drift, and keep each pool's calibrator."""

from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from monitor.calibration.registry import Record, Registry
from monitor.calibration.trainer import Members, Trainer
from monitor.cause.explain import explain
from monitor.drift.incidents import IncidentTracker
from monitor.instants import to_datetime
from monitor.join.batches import Order, SumBatch
from monitor.join.names import Deletion, StreamNames, matches
from monitor.judge.journal import Entered, Entry, Forgotten, Journal, Learned, Published, Tracked
from monitor.judge.ledger import STREAMS_REFUSED, STREAMS_UNNAMED, Ledger
from monitor.judge.stream import Stream
from monitor.report.document import Ending, Incident
from monitor.settings import Settings
from monitor.storage import wire
from monitor.sums.periods import Period

_INCIDENT_FORMAT = 1


class Decisions(Struct):
    calibrators: list[Record] = []
    incidents: list[tuple[str, Incident]] = []  # by stream: those that opened or ended
    forgotten: list[Stream] = []  # these leave the report and the published history
    deletion: Deletion | None = None  # for the shards


class Judge:
    """Call `absorb` with sum batches, then `decide` for each of `pools_due`. `journal` keeps what `changes` returns."""

    def __init__(self, settings: Settings, registry: Registry, journal: bool = True) -> None:
        self.settings, self.registry = settings, registry
        self.ledger = Ledger(settings)
        self.streams = self.ledger.streams
        self.needs_compaction = False
        self._trainers: dict[str, Trainer] = {}
        self._judged_in: dict[str, str] = {}  # each stream's pool at its last decision
        self._members: dict[str, list[Stream]] = {}
        self._entries: list[Entry] | None = [] if journal else None

    @property
    def nbytes(self) -> int:
        return sum(stream.nbytes for stream in self.streams.values())

    @property
    def resident_bytes(self) -> int:
        """Of the arrays that grow with the history."""
        return sum(stream.history.nbytes + stream.tracker.nbytes for stream in self.streams.values())

    def absorb(self, sum_batch: SumBatch, now_ms: int) -> None:
        sum_batch = self.ledger.admit(sum_batch)
        self.ledger.enter(sum_batch, now_ms)
        self._log(Entered(sum_batch, now_ms))
        self.needs_compaction |= any(self.streams[seen.label.stream].needs_room for seen in sum_batch.activities)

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
        return {stream.name: (stream.history, stream.tracker.ripeness) for stream in self._members[pool]}

    def trainer(self, pool: str) -> Trainer:
        if pool not in self._trainers:
            self._trainers[pool] = Trainer(pool, self.settings)
        return self._trainers[pool]

    def decide(self, pool: str, now_ms: int, may_replay: bool = True) -> Decisions:
        """Judge a pool's streams, and teach its calibrator the steps that have ripened."""
        trainer = self.trainer(pool)
        revision = trainer.revision
        decisions = Decisions(self.inherit(pool, now_ms), self.track(pool, now_ms))
        decisions.calibrators += trainer.update(self.members(pool), self.registry, now_ms, may_replay)
        if self._entries is not None and trainer.revision != revision:
            self._log(Learned(pool, trainer.saved()))
        for stream in self._members[pool]:
            if roll_up := stream.due_roll_up():
                self.absorb(SumBatch(roll_ups={stream.name: roll_up}), now_ms)
        return decisions

    def inherit(self, pool: str, now_ms: int) -> list[Record]:
        """Start a new pool with the table that a stream which has moved to it was served before."""
        records = []
        for stream in self._members[pool]:
            if (previous := self._judged_in.get(stream.name, stream.name)) != pool:
                records += self.trainer(pool).inherit(previous, self.registry, now_ms, stream.name)
        return records

    def track(self, pool: str, now_ms: int) -> list[tuple[str, Incident]]:
        """Give verdicts on a pool's streams. Returns the incidents that opened or ended, by stream."""
        self.ledger.post()  # the journal's order must be the order in which things took effect
        found = []
        for stream in self._members[pool]:
            has_moved = self._judged_in.get(stream.name, stream.name) != pool
            self._judged_in[stream.name] = pool
            incidents = stream.tracker.update(stream.history, now_ms, stream.changed_from)
            for incident in incidents:
                explain(stream.history, incident, stream.tracker.ripeness, stream.tracker.incidents)
                found.append((stream.name, incident))
            if self._entries is not None and (incidents or stream.changed_from is not None or has_moved):
                self._log(Tracked(stream.name, stream.tracker.saved(), pool))
            stream.changed_from = None
        return found

    def accept(self, name: str, now_ms: int) -> Decisions:
        """Take a stream's present behaviour as its baseline."""
        if name not in self.streams:
            return Decisions()
        self.pools_due()
        stream = self.streams[name]
        decisions = self.decide(stream.pool, now_ms)
        for incident in stream.tracker.accept(stream.history, now_ms):
            explain(stream.history, incident, stream.tracker.ripeness, stream.tracker.incidents)
            decisions.incidents.append((name, incident))
        self._log(Tracked(name, stream.tracker.saved(), stream.pool))
        return decisions

    def take_outdated_blocks(self, stream: Stream) -> list[Period] | None:
        """The blocks of its history to publish now, before its patch. None if no step has changed."""
        self.ledger.post()
        if not stream.unpublished_steps:
            return None
        blocks = stream.patch.add(stream.unpublished_steps, stream.history)
        stream.unpublished_steps = set()
        self._log(Published(stream.name, set(stream.patch.steps)))
        return blocks

    def obey(self, order: Order, shard: int, shards: int, now_ms: int) -> Decisions:
        """Carry out an order. `shard` is the one that sent it, if any did, and `shards` is how many there are."""
        self.ledger.post()
        names, decisions = self.ledger.names, Decisions()
        if order.action == "accept":
            decisions = self.accept(order.stream, now_ms)
        elif order.action == "republish":
            for stream in self.streams.values():
                self._republish(stream)
        elif order.action == "rename":
            decisions = self._rename(order.stream, order.new_name, shards, now_ms)
        elif order.action == "delete":
            decisions = self.delete([n for n in self.streams if matches(order.stream, n)], shards, now_ms, order.stream)
        else:
            names.confirm_deletion(order.number, shard)
            self._log(deepcopy(names))
        return decisions

    def delete(self, names: list[str], shards: int, now_ms: int, pattern: str = "") -> Decisions:
        """Drop these streams for good, with their forecasts and those of any unmonitored name that fits `pattern`."""
        self._clear_count(STREAMS_UNNAMED, now_ms)
        deletion = self._begin_deletion(pattern, names, shards)
        return replace(self._forget(names, "delete", now_ms), deletion=deletion)

    def let_streams_in(self, shards: int, now_ms: int) -> Decisions:
        """Stop refusing new streams if there is room again.

        The shards must first drop the forecasts of refused streams: their outcomes would make pairs of forecasts that
        were never counted.
        """
        if not self.ledger.counts[STREAMS_REFUSED] or not self.ledger.has_room:
            return Decisions()
        self._clear_count(STREAMS_REFUSED, now_ms)
        return self.delete([], shards, now_ms, "*")

    def _clear_count(self, name: str, now_ms: int) -> None:
        self.absorb(SumBatch(counts={name: -self.ledger.counts[name]}), now_ms)

    def _begin_deletion(self, pattern: str, names: list[str], shards: int) -> Deletion:
        deletion = self.ledger.names.begin_deletion(pattern, [*self.streams, *names], set(names), shards)
        self._log(deepcopy(self.ledger.names))
        return deepcopy(deletion)

    def _forget(self, names: list[str], why: Ending, now_ms: int) -> Decisions:
        """Drop these streams, and end their incidents."""
        self.ledger.post()
        decisions = Decisions(forgotten=[self.streams[name] for name in names])
        for stream in decisions.forgotten:
            decisions.incidents += [
                (stream.name, ended(opened, why, now_ms)) for opened in stream.tracker.open_incidents
            ]
            self._drop(stream.name)
            self._log(Forgotten(stream.name))
        return decisions

    def _drop(self, name: str) -> None:
        del self.streams[name]
        self._judged_in.pop(name, None)
        names = self.ledger.names
        names.aliases = {alias: stream for alias, stream in names.aliases.items() if stream != name}
        self.needs_compaction = True

    def _rename(self, old: str, new: str, shards: int, now_ms: int) -> Decisions:
        """The history and the incidents go on under the new name, and take in any sums that it has already."""
        if old not in self.streams or old == new:
            return Decisions()
        stream, pool = self.streams[old], self._judged_in.get(old, old)
        merged = [name for name in (old, new) if name in self.streams]
        histories = [(self.streams[name].as_sum_batch(), self.streams[name].arrived_ms) for name in merged]
        may_have_been_refused = self.ledger.counts[STREAMS_REFUSED] and new not in self.streams
        deletion = self._begin_deletion("", [new], shards) if may_have_been_refused else None
        names = deepcopy(self.ledger.names)
        decisions = replace(self._forget(merged, "rename", now_ms), deletion=deletion)
        names.rename(old, new)
        self.ledger.names.aliases = dict(names.aliases)
        self._log(names)
        renamed = self.ledger.stream(new)
        for sum_batch, arrived_ms in histories:
            self.absorb(sum_batch, arrived_ms)
        self.ledger.post()
        renamed.tracker = IncidentTracker(self.settings, stream.tracker.saved())
        self._judged_in[new] = pool
        self._log(Tracked(new, renamed.tracker.saved(), pool, renamed.changed_from))
        decisions.incidents += [(new, incident) for incident in renamed.tracker.open_incidents]
        self.trainer(pool).rename(old, new)
        self._log(Learned(pool, self.trainer(pool).saved()))
        # A pool is named after its stream by default, so the new name needs the table before its traffic.
        if pool == old:
            decisions.calibrators += self.trainer(new).inherit(old, self.registry, now_ms, old)
            self._log(Learned(new, self.trainer(new).saved()))
        return decisions

    def _republish(self, stream: Stream) -> None:
        stream.unpublished_steps.update(stream.history.by_step()[0].tolist())
        self._log(Published(stream.name, set(stream.unpublished_steps)))

    def lost_calibrators(self, registry: Registry, now_ms: int) -> list[Record]:
        """What each pool was last served, for a registry that has lost it."""
        pools = (pool for pool in self._trainers if not registry.log(pool).newest)
        return [record for pool in pools for record in self._trainers[pool].republish(now_ms)]

    def compact(self) -> None:
        self.ledger.post()
        for stream in self.streams.values():
            if stream.needs_room:
                stream.make_room()
        pools = {stream.pool for stream in self.streams.values()}
        self._trainers = {pool: trainer for pool, trainer in self._trainers.items() if pool in pools}
        self.needs_compaction = False

    def changes(self) -> bytes | None:
        entries, self._entries = self._entries, []
        return wire.pack(Journal(entries)) if entries else None

    def snapshot(self) -> Iterator[bytes]:
        self.compact()
        self._entries = []
        sum_batches = [SumBatch(shard=shard, sample=sample) for shard, sample in self.ledger.samples.items()]
        sum_batches.append(SumBatch(counts=dict(self.ledger.counts)))
        yield _journal(self.ledger.names, *(Entered(sum_batch, self.ledger.input_lost_ms) for sum_batch in sum_batches))
        for name, stream in self.streams.items():
            tracked = Tracked(name, stream.tracker.saved(), self._judged_in.get(name, name), stream.changed_from)
            yield _journal(Entered(stream.as_sum_batch(), stream.arrived_ms))
            yield _journal(tracked, Published(name, stream.unpublished_steps | stream.patch.steps))
        for pool, trainer in self._trainers.items():
            yield _journal(Learned(pool, trainer.saved()))

    def load(self, record: bytes) -> None:
        for entry in wire.unpack(record, Journal).entries:
            if isinstance(entry, Entered):
                self.ledger.enter(entry.sum_batch, entry.now_ms)
            elif isinstance(entry, Learned):
                self._trainers[entry.pool] = Trainer(entry.pool, self.settings, entry.trainer)
            elif isinstance(entry, StreamNames):
                self.ledger.names = entry
            elif isinstance(entry, Forgotten):
                self.ledger.post()
                self._drop(entry.stream)
            else:
                self.ledger.post()
                stream = self.streams[entry.stream]
                if isinstance(entry, Published):
                    stream.unpublished_steps = entry.unpublished_steps
                else:
                    stream.tracker, stream.changed_from = (
                        IncidentTracker(self.settings, entry.tracker),
                        entry.changed_from,
                    )
                    self._judged_in[entry.stream] = entry.pool

    def loaded(self) -> None:
        self.ledger.post()

    def _log(self, entry: Entry) -> None:
        if self._entries is not None:
            self._entries.append(entry)


def _journal(*entries: Entry) -> bytes:
    return wire.pack(Journal(list(entries)))


def ended(incident: Incident, why: Ending, now_ms: int) -> Incident:
    """A copy that ends now, for an incident whose stream's state is going away."""
    return replace(incident, cleared_at=max(to_datetime(now_ms), incident.paged_at), ended_by=why)


def incident_record(stream: str, incident: Incident) -> bytes:
    """What users read on the incidents topic."""
    event = "opened" if incident.cleared_at is None else "ended"
    return msgspec.json.encode(
        {"format": _INCIDENT_FORMAT, "stream": stream, "event": event, **msgspec.to_builtins(incident)}
    )
