"""Stage 3 on Kafka: the judge's rounds, with its state in a changelog and its results in their topics."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

from monitor.calibration.registry import Registry
from monitor.join.batches import RowBatch, SumBatch
from monitor.judge.judge import Decisions, Judge, incident_record
from monitor.judge.patch import blocks_of
from monitor.judge.rounds import Clock, Rounds
from monitor.judge.stream import Stream
from monitor.kafka.cluster.tail import RegistryFeed
from monitor.kafka.cluster.topics import Names
from monitor.kafka.runtime.changelog import Changelog
from monitor.kafka.runtime.gaps import check_calibrators, check_no_gap
from monitor.kafka.runtime.history import HistoryIndex
from monitor.kafka.runtime.loop import Context, Task
from monitor.kafka.runtime.published import HEADER_KEY, ReportStore, StreamRecord, stream_key
from monitor.kafka.runtime.session import Batch, Session
from monitor.report.document import Report, StreamReport
from monitor.storage import wire
from monitor.sums.periods import Period
from monitor.sums.series import Series

log = logging.getLogger(__name__)


class Judging(Task):
    name = "judge"
    batch_records = 200
    linger_seconds = 0.1

    def __init__(self, context: Context, reports: ReportStore) -> None:
        super().__init__(context)
        self._reports = reports
        self.topics = [self.names.sums]
        self.watched = [self.names.calibrators]
        self._source = (self.names.sums, 0)
        self._feed = RegistryFeed(self.settings, Registry())
        self.forget()

    def forget(self) -> None:
        partition = (self.names.judge_changelog, 0)
        self._log = Changelog(partition, self._source, lambda: Judge(self.settings, self._feed.registry))
        self._rounds: Rounds | None = None
        self.is_busy = False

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
        yield from self._reports.wait()  # it says which records of format 1 are left to replace
        yield from self._log.restore(session)
        judge = self._log.state
        if self._rounds is None or self._rounds.judge is not judge:
            publisher = _Topics(session, self.names, self._reports.index)
            self._rounds = Rounds(judge, self.context.layout.shards, publisher, Clock())
        self.vitals.state_bytes = judge.resident_bytes

    def step(self, session: Session, batch: Batch, now_ms: int) -> None:
        rounds = self._rounds
        assert rounds is not None
        for message in batch.runs.get(self._source, ()):
            rounds.take(wire.unpack(message.value() or b"", SumBatch), now_ms)
        rounds.work(now_ms, session.positions[self._source].is_caught_up, self._feed.refresh())
        self.is_busy = rounds.is_in_round
        self._log.write(session)
        if session.has_uncommitted_output:
            session.commit()
            if not rounds.is_in_round:
                self._log.tend(session, rounds.is_in_backlog)
                self.vitals.state_bytes = rounds.judge.resident_bytes


@dataclass
class _Topics:
    """Adds the judge's results to a session's next commit."""

    session: Session
    topics: Names
    index: HistoryIndex

    def decisions(self, decisions: Decisions) -> None:
        send, topics = self.session.send, self.topics
        for key, value in decisions.calibrators:
            send(topics.calibrators, value, key)
        for gone in decisions.forgotten:
            self.stream(gone, None)
            blocks = blocks_of(gone.unpublished_steps.union(gone.history.by_step()[0].tolist()))
            for key, nothing in self.index.records_of(gone.name, Series(gone.history.step_ms), blocks, None):
                send(topics.history, nothing, key)
        for shard in decisions.deletion.shards if decisions.deletion else ():
            send(topics.rows, wire.pack(RowBatch(deletion=decisions.deletion)), self.session.commit_key(), shard)
        for stream, incident in decisions.incidents:
            send(topics.incidents, incident_record(stream, incident), stream.encode())
            event = "opened" if incident.cleared_at is None else "ended"
            log.info("incident %d of stream %r has %s: %s", incident.number, stream, event, incident.kind)

    def stream(self, stream: Stream, report: StreamReport | None) -> None:
        record = None if report is None else wire.pack(StreamRecord(report, stream.history.design_effect))
        self.session.send(self.topics.reports, record, stream_key(stream.name))

    def history(self, stream: Stream, blocks: list[Period]) -> None:
        for key, value in self.index.records_of(stream.name, stream.history, blocks, stream.patch.steps):
            self.session.send(self.topics.history, value, key)

    def header(self, report: Report) -> None:
        self.session.send(self.topics.reports, wire.pack(report), HEADER_KEY)
