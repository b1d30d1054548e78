"""Stage 3 on Kafka: absorb sums as they come, and judge and publish in rounds that share the core fairly."""

import logging
import time
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from monitor.calibration.registry import Registry
from monitor.calibration.trainer import Members
from monitor.instants import to_datetime
from monitor.join.batches import BACKFILLED, Order, RowBatch, SumBatch
from monitor.judge.judge import Decisions, Judge, incident_record
from monitor.judge.ledger import STREAMS_REFUSED
from monitor.judge.report import report_without_streams, stream_report
from monitor.judge.stream import Stream
from monitor.kafka.cluster.tail import RegistryFeed
from monitor.kafka.cluster.topics import names
from monitor.kafka.runtime import published
from monitor.kafka.runtime.changelog import Changelog
from monitor.kafka.runtime.gaps import check_calibrators, check_no_gap
from monitor.kafka.runtime.loop import Context, Task
from monitor.kafka.runtime.session import Batch, Session
from monitor.report.document import Report
from monitor.storage import wire
from monitor.sums.history import FIELDS

log = logging.getLogger(__name__)

_SLICE_SECONDS = 0.5  # of work between commits
_REST_FACTOR = 19  # under steady input, rounds take a twentieth of the time
_QUIET_SECONDS = 1.0
_HEARTBEAT_SECONDS = 20
_SWEEP_SECONDS = 60  # how often every stream is looked at, for what only time changes
# Part of a backlog or a backfill can look like drift, so verdicts wait for the rest, though not for ever.
_BACKLOG_PATIENCE_SECONDS, _DISORDER_PATIENCE_SECONDS = 600, 30
_BACKFILL_QUIET_SECONDS = 4  # well longer than the join lingers
_HELD_REPORT_SECONDS = 15  # counts and scores go on meanwhile
_REPLAY_STEPS_PER_ROUND = 15_000  # about ten seconds, so that verdicts do not wait for calibrators to learn a backlog
_ENDED_AFTER_STEPS = 90
_EMITTED = FIELDS["steps"].index("emitted")


class Judging(Task):
    name, batch_records, linger_seconds = "judge", 200, 0.1

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._names = names(self.settings)
        self.topics, self.watched = [self._names.sums], [self._names.calibrators]
        self._source = (self._names.sums, 0)
        self._feed = RegistryFeed(self.settings, Registry())
        self.forget()

    def forget(self) -> None:
        partition = (self._names.judge_changelog, 0)
        self._log = Changelog(self.context, partition, self._source, lambda: Judge(self.settings, self._feed.registry))
        self._round: Iterator[None] | None = None
        self._header: Report | None = None
        self._shown: dict[str, object] = {}  # what each stream's published report was made from, apart from sums
        self._newest_steps: dict[str, int] = {}
        self._touched_pools: set[str] = set()
        self._awaits_replay = False  # in some pool
        self._behind: set[int] = set()
        self._has_news, self.is_busy = True, False
        self._round_seconds = 0.0
        self._input_at = self._backfill_at = self._disorder_at = self._published_at = self._swept_at = -np.inf
        self._round_at = self._decided_at = self._free_at = time.monotonic()

    def close(self) -> None:
        self._feed.close()

    def take_over(self, session: Session) -> Iterator[None]:
        if not session.positions:
            self.forget()
            self.vitals.state_bytes = 0
            return
        check_no_gap(session)
        check_calibrators(self.settings, self.context.start, session.topic_ids)
        yield from self._feed.catch_up()
        yield from self._log.restore(session)

    def step(self, session: Session, batch: Batch, now_ms: int) -> None:
        judge = self._log.state
        self._session, self._now_ms = session, now_ms
        self._let_streams_in()  # limits.streams may have been raised
        for message in batch.runs.get(self._source, ()):
            self._take(wire.unpack(message.value() or b"", SumBatch))
        self._touched_pools |= self._feed.refresh()
        self._round = self._round or self._next_round()
        if self._round:
            self._work(self._round)
        if self._header and time.monotonic() - self._published_at > _HEARTBEAT_SECONDS:
            self._publish_header(self._header)
        self._log.write(session)
        if session.has_uncommitted_output:
            session.commit()
            if not self._round:
                self._log.tend(session)
                self.vitals.state_bytes = judge.nbytes + sum(stream.tracker.nbytes for stream in judge.streams.values())

    def _take(self, sum_batch: SumBatch) -> None:
        judge = self._log.state
        self._has_news = True
        if sum_batch.order:
            self._obey(sum_batch.order, sum_batch.shard)
            return
        self._input_at = time.monotonic()
        if BACKFILLED in sum_batch.counts:
            self._backfill_at = self._input_at
        if self._is_out_of_order(sum_batch):
            self._disorder_at = self._input_at
        (self._behind.add if sum_batch.behind else self._behind.discard)(sum_batch.shard)
        judge.absorb(sum_batch, self._now_ms)

    def _obey(self, order: Order, shard: int) -> None:
        judge = self._log.state
        decisions = judge.obey(order, shard, self.context.layout.shards, self._now_ms)
        self._send(decisions)
        self._let_streams_in()
        named = {order.stream, order.new_name}
        concerned = (stream for stream in judge.streams.values() if stream.name in named or order.action == "republish")
        self._touched_pools |= {stream.pool for stream in concerned}
        if decisions.forgotten and self._round:  # it would go on to streams that are gone
            self._round, self.is_busy = None, False
            self._touched_pools |= set(judge.pools_due(everything=True))

    def _is_out_of_order(self, sum_batch: SumBatch) -> bool:
        """Whether it brings forecasts from well before the newest that their stream had at the last round."""
        newest = np.array([self._newest_steps.get(activity.label.stream, -np.inf) for activity in sum_batch.activities])
        blocks = (block for block in sum_batch.blocks if (block.table, block.first_field) == ("steps", _EMITTED))
        return any((block.periods < newest[block.labels] - 1).any() for block in blocks)

    def _next_round(self) -> Iterator[None] | None:
        now = time.monotonic()
        patience = self._patience(now)
        self._free_at = self._free_at if patience else now
        sweep = now - self._swept_at > min(_SWEEP_SECONDS, self.settings.time.step / 2000)
        if not (self._has_news or self._touched_pools or self._awaits_replay or sweep):
            return None
        is_quiet = now - self._input_at >= _QUIET_SECONDS
        rest_seconds = max(_QUIET_SECONDS, 0 if self._awaits_replay else _REST_FACTOR * self._round_seconds)
        if not is_quiet and now - self._round_at < rest_seconds:
            return None
        if decides := now - max(self._decided_at, self._free_at) >= patience:
            self._decided_at, self._has_news = now, False
            self._swept_at = now if sweep else self._swept_at
        elif now - max(self._round_at, self._free_at) < _HELD_REPORT_SECONDS:
            return None
        self._round_seconds = 0.0
        return self._run_round(decides, sweep and decides)

    def _patience(self, now: float) -> float:
        """How long verdicts may wait for the rest of what is arriving."""
        is_behind = self._behind or not self._session.positions[self._source].is_caught_up
        if is_behind or now - self._backfill_at < _BACKFILL_QUIET_SECONDS:
            return _BACKLOG_PATIENCE_SECONDS
        return _DISORDER_PATIENCE_SECONDS if now - self._disorder_at < _BACKFILL_QUIET_SECONDS else 0

    def _work(self, round_: Iterator[None]) -> None:
        began, began_cpu = time.monotonic(), time.thread_time()
        self.is_busy = any(time.monotonic() - began > _SLICE_SECONDS for _ in round_)
        self._round_seconds += time.thread_time() - began_cpu
        if not self.is_busy:
            self._round, self._round_at = None, time.monotonic()

    def _run_round(self, decides: bool, sweep: bool) -> Iterator[None]:
        """The counts go out last and date from the start, so whoever sees them sees streams at least as new."""
        judge = self._log.state
        if sweep:
            self._make_room()
        header = report_without_streams(judge, self._now_ms)
        self._newest_steps = {name: stream.newest_step for name, stream in judge.streams.items()}
        touched, self._touched_pools = self._touched_pools, set()
        changed = set(judge.pools_due()) | touched
        pools, replay_steps = judge.pools_due(everything=True), _REPLAY_STEPS_PER_ROUND if decides else 0
        for pool in pools:
            trainer = judge.trainer(pool)
            is_touched = pool in touched or (trainer.awaits_replay and replay_steps > 0)
            if not (sweep or is_touched or pool in changed) or not (streams := judge.streams_of(pool)):
                continue
            news = {stream.name for stream in streams if stream.changed_from is not None or is_touched}
            if decides:
                decisions = judge.decide(pool, self._now_ms, may_replay=replay_steps > 0)
                replay_steps -= trainer.replayed_steps
                news |= {name for name, _ in decisions.incidents}
                self._send(decisions)
            members = judge.members(pool)
            for stream in streams:
                # After a restore, the verdict on show stands until the backlog is read.
                if not decides and judge.was_judged(stream) and stream.name not in self._shown:
                    continue
                basis = self._basis(stream) if sweep or stream.name in news else self._shown.get(stream.name)
                if stream.name in news or self._shown.get(stream.name) != basis:
                    self._shown[stream.name] = basis
                    record = None if basis == "ended" else self._record_of(stream, members)
                    self._session.send(self._names.reports, record, published.stream_key(stream.name))
                for step in judge.take_unpublished_steps(stream) if decides else ():
                    key, value = published.step_key(stream.name, step), published.step_record(stream.history, step)
                    self._session.send(self._names.history, value, key)
                yield
        self._awaits_replay = decides and any(judge.trainer(pool).awaits_replay for pool in pools)
        if self._header is None or replace(header, generated_at=self._header.generated_at) != self._header:
            self._publish_header(header)

    def _record_of(self, stream: Stream, members: Members) -> bytes:
        report = stream_report(self._log.state, stream, members, self._now_ms)
        return wire.pack(published.StreamRecord(report, stream.history.episodes.design_effect()))

    def _basis(self, stream: Stream) -> object:
        if self._has_ended(stream):
            return "ended"
        assessment, ripeness = stream.tracker.assess(stream.history, self._now_ms), stream.tracker.ripeness
        return assessment.state, ripeness.newest, ripeness.settled, [notice.code for notice in assessment.notices]

    def _has_ended(self, stream: Stream) -> bool:
        """It leaves the report, but keeps its history in case it comes back."""
        silence_ms = max(self.settings.join.max_wait, _ENDED_AFTER_STEPS * self.settings.time.step)
        return self._now_ms - stream.arrived_ms > silence_ms

    def _make_room(self) -> None:
        """Once new streams are being refused, those that have ended give up their places."""
        judge = self._log.state
        if judge.ledger.counts[STREAMS_REFUSED]:
            if ended := [stream.name for stream in judge.streams.values() if self._has_ended(stream)]:
                self._send(judge.delete(ended, self.context.layout.shards, self._now_ms))
            self._let_streams_in()

    def _let_streams_in(self) -> None:
        self._send(self._log.state.let_streams_in(self.context.layout.shards, self._now_ms))

    def _publish_header(self, header: Report) -> None:
        self._header, self._published_at = replace(header, generated_at=to_datetime(self._now_ms)), time.monotonic()
        self._session.send(self._names.reports, wire.pack(self._header), published.HEADER_KEY)

    def _send(self, decisions: Decisions) -> None:
        for key, value in decisions.calibrators:
            self._session.send(self._names.calibrators, value, key)
        for gone in decisions.forgotten:
            self._shown.pop(gone.name, None)
            self._session.send(self._names.reports, None, published.stream_key(gone.name))
            for step in gone.history.by_step()[0].tolist():
                self._session.send(self._names.history, None, published.step_key(gone.name, step))
        for shard in decisions.deletion.shards if decisions.deletion else ():
            row_batch = wire.pack(RowBatch(deletion=decisions.deletion))
            self._session.send(self._names.rows, row_batch, self._session.commit_key(), shard)
        for stream, incident in decisions.incidents:
            self._session.send(self._names.incidents, incident_record(stream, incident), stream.encode())
            event = "opened" if incident.cleared_at is None else "ended"
            log.info("incident %d of stream %r has %s: %s", incident.number, stream, event, incident.kind)
