"""A worker's judge at work: it takes sums and orders as they come, and decides and publishes in rounds."""

import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np
from msgspec.structs import replace

from monitor.instants import to_datetime
from monitor.join.batches import BACKFILLED, Order, SumBatch
from monitor.judge.judge import Decisions, Judge
from monitor.judge.ledger import STREAMS_REFUSED
from monitor.judge.report import report_without_streams, stream_reports
from monitor.judge.schedule import Round, Schedule, Timing
from monitor.judge.stream import Stream
from monitor.report.document import Report, StreamReport
from monitor.sums.history import FIELDS
from monitor.sums.periods import Period

_SLICE_SECONDS = 0.5  # of work between commits
_HEARTBEAT_SECONDS = 20
_REPORTS_AT_ONCE = 32
_REPLAY_STEPS_PER_ROUND = 150_000  # about ten seconds, so that verdicts do not wait for calibrators to learn a backlog
_HELD_REPORTS = 100  # in a round that gives no verdicts. The end of the backlog outdates them all
_ENDED_AFTER_STEPS = 90
_EMITTED = FIELDS["steps"].index("emitted")


class Clock(NamedTuple):
    seconds: Callable[[], float] = time.monotonic
    cpu_seconds: Callable[[], float] = time.thread_time


class Publisher(Protocol):
    """Where the results go. All that it is given between two commits must be stored together."""

    def decisions(self, decisions: Decisions) -> None: ...

    def stream(self, stream: Stream, report: StreamReport | None) -> None:
        """None takes the stream out of the report."""

    def history(self, stream: Stream, blocks: list[Period]) -> None:
        """These blocks of the stream's sums have changed, and so has its patch."""

    def header(self, report: Report) -> None:
        """The report without its streams."""


class Rounds:
    """Call `take` with each sum batch, and then `work`. A round is spread over as many calls of `work` as it needs."""

    def __init__(self, judge: Judge, shards: int, publisher: Publisher, clock: Clock) -> None:
        self.judge = judge
        self._shards = shards
        self._publisher = publisher
        self._clock = clock
        sweep_seconds = min(Timing.sweep, judge.settings.time.step / 2000)  # at least twice in a step
        self._schedule = Schedule(clock.seconds, Timing(sweep=sweep_seconds))
        self._round: Iterator[None] | None = None
        self._round_cpu_seconds = 0.0
        self._now_ms = 0
        self._header: Report | None = None
        self._header_at = 0.0
        self._shown: dict[str, object] = {}  # what each stream's published report was made from, apart from sums
        self._unreported: list[Stream] = []  # their reports are built together, before the next commit
        self._newest_steps: dict[str, int] = {}  # as of the last round
        self._stale_pools: set[str] = set()  # whose reports have changed though their sums have not
        self._awaits_replay = False  # in some pool
        self._held_rounds = 0

    @property
    def is_in_round(self) -> bool:
        return self._round is not None

    @property
    def is_in_backlog(self) -> bool:
        return self._schedule.is_waiting

    def take(self, sum_batch: SumBatch, now_ms: int) -> None:
        self._now_ms = now_ms
        self._let_streams_in()
        if sum_batch.order:
            self._schedule.note_order()
            self._obey(sum_batch.order, sum_batch.shard)
            return
        self._schedule.note_sums(
            sum_batch.shard,
            is_behind=sum_batch.behind,
            is_backfill=BACKFILLED in sum_batch.counts,
            is_out_of_order=self._is_out_of_order(sum_batch),
        )
        self.judge.absorb(sum_batch, now_ms)

    def work(self, now_ms: int, is_caught_up: bool, changed_pools: set[str]) -> None:
        """Go on with the round, or start one if it is due. `changed_pools` have news in the registry."""
        self._now_ms = now_ms
        self._stale_pools |= changed_pools
        self._let_streams_in()
        if self._round is None and (
            due := self._schedule.next_round(
                is_caught_up=is_caught_up, has_stale_pools=bool(self._stale_pools), awaits_replay=self._awaits_replay
            )
        ):
            self._round = self._run(due)
            self._round_cpu_seconds = 0.0
        if self._round:
            self._run_slice(self._round)
        if self._header and self._clock.seconds() - self._header_at > _HEARTBEAT_SECONDS:
            self._publish_header(self._header)

    def _obey(self, order: Order, shard: int) -> None:
        judge = self.judge
        decisions = judge.obey(order, shard, self._shards, self._now_ms)
        self._publish(decisions)
        named = {order.stream, order.new_name}
        concerned = (stream for stream in judge.streams.values() if stream.name in named or order.action == "republish")
        self._stale_pools |= {stream.pool for stream in concerned}
        if decisions.forgotten and self._round:  # it would go on to streams that are gone
            self._round = None
            self._stale_pools |= set(judge.pools_due(everything=True))

    def _is_out_of_order(self, sum_batch: SumBatch) -> bool:
        """Whether it brings forecasts from well before the newest that their stream had at the last round."""
        newest = np.array([self._newest_steps.get(seen.label.stream, -np.inf) for seen in sum_batch.activities])
        blocks = (block for block in sum_batch.blocks if (block.table, block.first_field) == ("steps", _EMITTED))
        return any((block.periods < newest[block.labels] - 1).any() for block in blocks)

    def _run_slice(self, round_: Iterator[None]) -> None:
        began, began_cpu = self._clock.seconds(), self._clock.cpu_seconds()
        has_more = any(self._clock.seconds() - began > _SLICE_SECONDS for _ in round_)
        self._publish_reports()
        self._round_cpu_seconds += self._clock.cpu_seconds() - began_cpu
        if not has_more:
            self._round = None
            self._schedule.end_round(self._round_cpu_seconds)

    def _run(self, due: Round) -> Iterator[None]:
        """The counts go out last and date from the start, so whoever sees them sees streams at least as new.

        Only while verdicts wait, and many streams have changed, do some reports lag behind the counts.
        """
        judge = self.judge
        if due.sweeps:
            self._make_room()
        header = report_without_streams(judge, self._now_ms)
        self._newest_steps = {name: stream.newest_step for name, stream in judge.streams.items()}
        stale = self._stale_pools
        self._stale_pools = set()
        changed = set(judge.pools_due())
        pools = judge.pools_due(everything=True)
        passed_over = set() if due.decides else self._out_of_turn()
        replay_steps = _REPLAY_STEPS_PER_ROUND if due.decides else 0
        for pool in pools:
            trainer = judge.trainer(pool)
            is_stale = pool in stale or (trainer.awaits_replay and replay_steps > 0)
            if not (due.sweeps or is_stale or pool in changed) or not (streams := judge.streams_of(pool)):
                continue
            news = {s.name for s in streams if is_stale or (s.changed_from is not None and s.name not in passed_over)}
            if due.decides:
                decisions = judge.decide(pool, self._now_ms, may_replay=replay_steps > 0)
                replay_steps -= trainer.replayed_steps
                news |= {name for name, _ in decisions.incidents}
                self._publish(decisions)
            yield from self._publish_pool(pool, news, due)
        self._publish_reports()
        self._awaits_replay = due.decides and any(judge.trainer(pool).awaits_replay for pool in pools)
        if self._header is None or replace(header, generated_at=self._header.generated_at) != self._header:
            self._publish_header(header)

    def _out_of_turn(self) -> set[str]:
        """The changed streams that this held round leaves to later ones, which take them in turn."""
        changed = [name for name, stream in self.judge.streams.items() if stream.changed_from is not None]
        turns = max(1, math.ceil(len(changed) / _HELD_REPORTS))
        self._held_rounds += 1
        return set(changed).difference(changed[self._held_rounds % turns :: turns])

    def _publish_pool(self, pool: str, news: set[str], due: Round) -> Iterator[None]:
        """The reports of the streams in `news`, and of any that a sweep finds changed by time alone."""
        judge = self.judge
        for stream in judge.streams_of(pool):
            # After a restore, the verdict on show stands until the backlog is read.
            if not due.decides and judge.was_judged(stream) and stream.name not in self._shown:
                continue
            basis = self._basis(stream) if due.sweeps or stream.name in news else self._shown.get(stream.name)
            if stream.name in news or self._shown.get(stream.name) != basis:
                self._shown[stream.name] = basis
                if basis == "ended":
                    self._publisher.stream(stream, None)
                else:
                    self._unreported.append(stream)
            if len(self._unreported) >= _REPORTS_AT_ONCE:
                self._publish_reports()
            if due.decides and (blocks := judge.take_outdated_blocks(stream)) is not None:
                self._publisher.history(stream, blocks)
            yield

    def _publish_reports(self) -> None:
        reports = stream_reports(self.judge, self._unreported, self._now_ms)
        for stream in self._unreported:
            self._publisher.stream(stream, reports[stream.name])
        self._unreported = []

    def _basis(self, stream: Stream) -> object:
        if self._has_ended(stream):
            return "ended"
        assessment = stream.tracker.assess(stream.history, self._now_ms)
        ripeness = stream.tracker.ripeness
        return assessment.state, ripeness.newest, ripeness.settled, [notice.code for notice in assessment.notices]

    def _has_ended(self, stream: Stream) -> bool:
        """It leaves the report, but keeps its history in case it comes back."""
        settings = self.judge.settings
        return self._now_ms - stream.arrived_ms > max(settings.join.max_wait, _ENDED_AFTER_STEPS * settings.time.step)

    def _make_room(self) -> None:
        """Once new streams are being refused, those that have ended give up their places."""
        judge = self.judge
        if judge.ledger.counts[STREAMS_REFUSED]:
            if ended := [stream.name for stream in judge.streams.values() if self._has_ended(stream)]:
                self._publish(judge.delete(ended, self._shards, self._now_ms))
            self._let_streams_in()

    def _let_streams_in(self) -> None:
        self._publish(self.judge.let_streams_in(self._shards, self._now_ms))

    def _publish(self, decisions: Decisions) -> None:
        for gone in decisions.forgotten:
            self._shown.pop(gone.name, None)
        self._publisher.decisions(decisions)

    def _publish_header(self, header: Report) -> None:
        self._header = replace(header, generated_at=to_datetime(self._now_ms))
        self._header_at = self._clock.seconds()
        self._publisher.header(self._header)
