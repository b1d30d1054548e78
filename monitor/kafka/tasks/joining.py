"""Stage 2 on Kafka: one shard of the join for each partition of the rows topic."""

import time
from collections.abc import Iterator
from functools import partial
from itertools import chain

from monitor.join.batches import Order, RowBatch, SumBatch, records_of
from monitor.join.shard import Shard
from monitor.join.sieve import EpisodeSieve
from monitor.kafka.runtime.changelog import Changelog
from monitor.kafka.runtime.gaps import check_no_gap
from monitor.kafka.runtime.loop import Context, Task
from monitor.kafka.runtime.published import ReportStore
from monitor.kafka.runtime.session import Batch, Session
from monitor.storage import wire

_LOADED_BYTES = 2**20
_LOADED_LINGER_SECONDS = 1.5


class Joining(Task):
    name = "join"
    batch_records = 5000
    linger_seconds = 0.3

    def __init__(self, context: Context, reports: ReportStore) -> None:
        super().__init__(context)
        self._reports = reports
        self.topics = [self.names.rows]
        self._logs: dict[int, Changelog[Shard]] = {}
        self._sieve = EpisodeSieve()
        self._told: dict[int, tuple[bool, float]] = {}  # what the judge last heard of each shard

    def take_over(self, session: Session) -> Iterator[None]:
        check_no_gap(session)
        yield from self._reports.wait()  # it says which streams are monitored
        numbers = [number for _, number in session.positions]
        self._logs = {number: self._logs.get(number) or self._changelog(number) for number in numbers}
        self._told = {}
        # Other workers' shards may each have filled a whole budget. So each is fitted into its share of this worker's
        # before the next is loaded, and those in hand come first.
        for number, changelog in sorted(self._logs.items(), key=lambda item: -item[1].state.nbytes):
            yield from changelog.restore(session)
            changelog.state.budget_bytes = self.settings.join.max_memory // len(numbers)
            if changelog.state.nbytes > changelog.state.budget_bytes:
                self._process(session, number, [], int(time.time() * 1000))
                session.commit()
                changelog.tend(session)
        self._note_size()

    def step(self, session: Session, batch: Batch, now_ms: int) -> None:
        runs = batch.of(self.names.rows)
        # Under load, longer batches hold more pairs for each sum, which spares both this stage and the judge.
        is_loaded = sum(map(len, chain.from_iterable(runs.values()))) > _LOADED_BYTES
        self.linger_seconds = _LOADED_LINGER_SECONDS if is_loaded else Joining.linger_seconds
        for number in self._logs:
            caught_up = session.positions[self.names.rows, number].is_caught_up
            if number in runs or (caught_up and self._told.get(number, (False,))[0]):
                row_batches = [wire.unpack(message.value() or b"", RowBatch) for message in runs.get(number, ())]
                self._process(session, number, row_batches, now_ms)
        if session.has_uncommitted_output:
            session.commit()
        for changelog in self._logs.values():
            changelog.tend(session)
        self._note_size()

    def forget(self) -> None:
        self._logs = {}

    def _process(self, session: Session, number: int, row_batches: list[RowBatch], now_ms: int) -> None:
        changelog, key = self._logs[number], session.commit_key((self.names.rows, number))
        sum_batch = changelog.state.process(row_batches, now_ms)
        self._sieve.sift(sum_batch)
        sum_batch.behind |= not session.positions[self.names.rows, number].is_caught_up
        if sum_batch.blocks or sum_batch.counts or self._told.get(number) != (sum_batch.behind, sum_batch.sample):
            for record in records_of(sum_batch):
                session.send(self.names.sums, record, key)
            self._told[number] = sum_batch.behind, sum_batch.sample
        for deletion in filter(None, (row_batch.deletion for row_batch in row_batches)):
            answer = SumBatch(number, order=Order("deleted", number=deletion.number))
            session.send(self.names.sums, wire.pack(answer), key)
        changelog.write(session)

    def _changelog(self, number: int) -> Changelog[Shard]:
        partition, source = (self.names.join_changelog, number), (self.names.rows, number)
        return Changelog(partition, source, partial(Shard, self.settings, number, self._reports.index))

    def _note_size(self) -> None:
        self.vitals.state_bytes = sum(changelog.state.nbytes for changelog in self._logs.values())
