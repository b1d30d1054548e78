"""Stage 1 on Kafka, for outcomes and the first start's backlog of predictions: rows for the join, and no output."""

import time
from collections.abc import Iterator

import numpy as np

from monitor.arrays import Ints, Mask
from monitor.calibration.registry import Registry
from monitor.calibration.serving import Calibrate
from monitor.join.batches import BACKFILLED, INPUT_GAPS, RowBatch, Watermark, records_of
from monitor.kafka.cluster.offsets import Partition
from monitor.kafka.runtime.arrivals import Arrivals, rejection
from monitor.kafka.runtime.gaps import Gap, skip_gap
from monitor.kafka.runtime.loop import Context, Task
from monitor.kafka.runtime.session import Batch, Session
from monitor.records.fields import SIDES, Side
from monitor.records.messages import MessageDecoder
from monitor.records.rows import REASONS, RowBuilder, Rows
from monitor.storage import wire

_SOURCES = 3  # of watermarks: predictions are read live and as a backlog, and then there are the outcomes
_HEARTBEAT_SECONDS = 5
_WATERMARKS_SECONDS = 1
_FETCH_DELAY_MS = 1000  # an idle partition is known to be empty as of this long ago


class Intake(Task):
    name = "intake"
    batch_records = 16_000
    linger_seconds = 0.2
    longest_turn_seconds = 60
    is_live = False

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.topics = [self.settings.predictions, self.settings.outcomes]
        self._decoders = {side: MessageDecoder(self.settings, side) for side in SIDES}
        self._builder = RowBuilder(self.settings)
        self._stage = Calibrate(Registry(remember=0), context.layout.shards)
        self._newest_ms: dict[Partition, int] = {}
        self._oldest_unread_ms: dict[Partition, int] = {}
        self._partition_counts: dict[str, int] = {}
        self._arrivals: dict[Side, Arrivals] = {}
        self._marked_at = 0.0
        self._was_caught_up = False

    def take_over(self, session: Session) -> Iterator[None]:
        start = self.context.start
        self._partition_counts = {topic: session.partition_count(topic) for topic in self.topics}
        self._newest_ms = {}
        self._oldest_unread_ms = {}
        self._marked_at = 0.0
        gaps: list[Gap] = []
        for partition, at in session.positions.items():
            if partition[0] == self.settings.predictions and not self.is_live:
                at.stop = start.backlog_end(partition[1], at.topic_id)
            if self.context.layout.trims:
                gaps.append(skip_gap(self.settings, start, session, partition))
                yield
        self._report(session, gaps)

    def _report(self, session: Session, gaps: list[Gap]) -> None:
        """It commits with the positions that pass the gaps, so each is reported once."""
        totals = {"input_lost": sum(gap.records for gap in gaps), INPUT_GAPS: sum(gap.is_loss for gap in gaps)}
        counts = {name: total for name, total in totals.items() if total}
        until_ms = max((gap.outcomes_until_ms for gap in gaps), default=0)
        for shard in range(self._stage.shards) if counts or until_ms else ():
            row_batch = RowBatch(counts={} if shard else counts, outcomes_lost_until_ms=until_ms)
            session.send(self.names.rows, wire.pack(row_batch), session.commit_key(), shard)

    def decode(self, batch: Batch, now_ms: int) -> None:
        runs = {side: batch.of(getattr(self.settings, side)) for side in SIDES}
        self._arrivals = {side: Arrivals(runs[side], self._decoders[side], now_ms) for side in SIDES if runs[side]}

    def step(self, session: Session, batch: Batch, now_ms: int) -> None:
        row_batches: list[tuple[int, RowBatch]] = []
        for side in SIDES:
            if arrivals := self._arrivals.pop(side, None):
                built, backfill = self._rows(session, side, arrivals, now_ms)
                for row in np.flatnonzero(built.reasons).tolist():
                    session.send(self.names.rejected, rejection(arrivals.records[row], REASONS[built.reasons[row]]))
                times = self._arrival_times(getattr(self.settings, side), arrivals, now_ms)
                row_batches += enumerate(self._stage.row_batches(built, side, times))
                if backfill is not None and (backfilled := int(backfill[built.reasons == 0].sum())):
                    row_batches[-1][1].counts[BACKFILLED] = backfilled
        if watermarks := self._watermarks(session, now_ms, bool(row_batches)):
            row_batches = row_batches or [(shard, RowBatch()) for shard in range(self._stage.shards)]
            for _, row_batch in row_batches[-self._stage.shards :]:
                row_batch.watermarks = watermarks
                row_batch.sources = _SOURCES
        key = session.commit_key()
        for shard, row_batch in row_batches:
            if len(row_batch.forecasts) or len(row_batch.outcomes) or row_batch.counts or row_batch.watermarks:
                for record in records_of(row_batch):
                    session.send(self.names.rows, record, key, shard)

    def _rows(self, session: Session, side: Side, arrivals: Arrivals, now_ms: int) -> tuple[Rows, Mask | None]:
        columns, stamps = arrivals.decoded.columns, arrivals.messages.stamps
        if side == "outcomes":
            built = self._builder.outcomes(columns, stamps)
            return built, arrivals.finish(built)
        built = self._builder.forecasts(columns, stamps, now_ms)
        backfill = arrivals.finish(built)
        self._serve(session, arrivals, built, backfill, now_ms)
        return built, backfill

    def _serve(self, session: Session, arrivals: Arrivals, built: Rows, backfill: Mask | None, now_ms: int) -> None:
        """A backlog was never served, and is not now."""

    def _arrival_times(self, topic: str, arrivals: Arrivals, now_ms: int) -> Ints:
        """Each partition's time as its records are read: it never runs back, and never ahead of now."""
        times, start = np.minimum(arrivals.messages.stamps, now_ms), 0
        for number, run in arrivals.runs.items():
            part, start = times[start : start + len(run)], start + len(run)
            self._oldest_unread_ms[topic, number] = int(part.min())
            part[:] = np.maximum.accumulate(np.maximum(part, self._newest_ms.get((topic, number), 0)))
            self._newest_ms[topic, number] = int(part[-1])
        return times

    def _watermarks(self, session: Session, now_ms: int, has_rows: bool) -> list[Watermark]:
        """How far each partition has been read, when it is time to tell the join."""
        caught_up = all(at.is_caught_up for at in session.positions.values())
        since = time.monotonic() - self._marked_at
        if since < (_WATERMARKS_SECONDS if has_rows else _HEARTBEAT_SECONDS) and caught_up == self._was_caught_up:
            return []
        self._marked_at = time.monotonic()
        self._was_caught_up = caught_up
        watermarks = []
        for partition, at in session.positions.items():
            if session.is_drained(partition):
                self._newest_ms[partition] = self._oldest_unread_ms[partition] = now_ms - _FETCH_DELAY_MS
            topic, number = partition
            source = f"{self.name}/{topic == self.settings.outcomes:d}"
            time_ms = self._oldest_unread_ms.get(partition, 0)
            watermarks.append(Watermark(source, number, self._partition_counts[topic], time_ms, at.is_caught_up))
        return watermarks
