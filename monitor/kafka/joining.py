"""Stage 2 on Kafka: one shard of the join for each partition of the rows topic."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

from monitor import wire
from monitor.kafka.changelog import Changelog
from monitor.kafka.loop import Context, Task
from monitor.kafka.session import Batch, Session
from monitor.kafka.topics import names
from monitor.stages.join import Shard
from monitor.stages.parcels import Parcel, records_of
from monitor.stages.sieve import EpisodeSieve

_LOADED_BYTES, _LOADED_LINGER_SECONDS = 2**20, 1.5


class Joining(Task):
    name, batch_records, linger_seconds = "join", 5000, 0.3

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._names = names(self.settings)
        self.topics = [self._names.rows]
        self._logs: dict[int, Changelog[Shard]] = {}
        self._sieve = EpisodeSieve()
        self._told: dict[int, tuple[bool, float]] = {}  # what the judge last heard of each shard

    def take_over(self, session: Session) -> Iterator[None]:
        numbers = [number for _, number in session.positions]
        self._logs, self._told = {number: self._logs.get(number) or self._changelog(number) for number in numbers}, {}
        for number in numbers:
            yield from self._logs[number].restore(session)
            self._logs[number].state.budget_bytes = self.settings.join.max_memory // len(numbers)
        self._note_size()

    def step(self, session: Session, batch: Batch, now_ms: int) -> None:
        runs = batch.of(self._names.rows)
        # Under load, longer batches hold more pairs for each sum, which spares both this stage and the judge.
        is_loaded = sum(map(len, chain.from_iterable(runs.values()))) > _LOADED_BYTES
        self.linger_seconds = _LOADED_LINGER_SECONDS if is_loaded else Joining.linger_seconds
        for number, changelog in self._logs.items():
            caught_up = session.positions[self._names.rows, number].is_caught_up
            if number not in runs and not (caught_up and self._told.get(number, (False,))[0]):
                continue
            parcels = [wire.unpack(message.value() or b"", Parcel) for message in runs.get(number, ())]
            tally = changelog.state.process(parcels, now_ms)
            self._sieve.sift(tally)
            tally.behind |= not caught_up
            if tally.blocks or tally.counts or self._told.get(number) != (tally.behind, tally.sample):
                for record in records_of(tally):
                    session.send(self._names.sums, record)
                self._told[number] = tally.behind, tally.sample
            changelog.write(session)
        if session.has_uncommitted_output:
            session.commit()
        for changelog in self._logs.values():
            changelog.tend(session)
        self._note_size()

    def forget(self) -> None:
        self._logs = {}

    def _changelog(self, number: int) -> Changelog[Shard]:
        partition, source = (self._names.join_changelog, number), (self._names.rows, number)
        return Changelog(self.context, partition, source, partial(Shard, self.settings, number))

    def _note_size(self) -> None:
        self.vitals.state_bytes = sum(changelog.state.nbytes for changelog in self._logs.values())
