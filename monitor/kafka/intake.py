"""Stage 1 on Kafka, for outcomes and the first start's backlog of predictions: rows for the join, and no output."""

import time
from collections.abc import Iterator

import numpy as np
from confluent_kafka import Message

from monitor.arrays import Ints, Mask
from monitor.calibrators.registry import Registry
from monitor.kafka.arrivals import Arrivals, rejection
from monitor.kafka.loop import Context, Task
from monitor.kafka.session import Batch, Session
from monitor.kafka.start import Partition, offset_of
from monitor.kafka.topics import names
from monitor.records.fields import SIDES, Side
from monitor.records.messages import MessageDecoder
from monitor.records.rows import REASONS, RowBuilder, Rows
from monitor.stages.calibrate import Calibrate
from monitor.stages.parcels import BACKFILLED, Mark, Parcel, records_of

_HEARTBEAT_SECONDS = 5
_MARKS_SECONDS = 1
_FETCH_DELAY_MS = 1000  # an idle partition is known to be empty as of this long ago


class Intake(Task):
    name, batch_records, linger_seconds = "intake", 16_000, 0.2
    longest_turn_seconds = 60

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.topics = [self.settings.predictions, self.settings.outcomes]
        self._names = names(self.settings)
        self._decoders = {side: MessageDecoder(self.settings, side) for side in SIDES}
        self._builder = RowBuilder(self.settings)
        self._stage = Calibrate(Registry(remember=0), context.layout.shards)
        self._newest_ms: dict[Partition, int] = {}
        self._oldest_unread_ms: dict[Partition, int] = {}
        self._sources = 0
        self._marked_at, self._was_caught_up = 0.0, False

    def take_over(self, session: Session) -> Iterator[None]:
        predictions, outcomes = map(session.partition_count, (self.settings.predictions, self.settings.outcomes))
        self._sources, self._marked_at = 2 * predictions + outcomes, 0.0  # predictions are read live and as a backlog
        for (topic, number), at in () if self.is_live else session.positions.items():
            is_outcomes, start = topic == self.settings.outcomes, self.context.start
            ends = start.outcomes_then if is_outcomes else start.live_from
            at.backlog_until = ends[number] if number < len(ends) else 0
            at.stop = None if is_outcomes else at.backlog_until
            if at.offset < at.backlog_until:
                earliest = offset_of(session.admin, (topic, number), latest=False)
                at.offset = max(at.offset, min(earliest, at.backlog_until))
            yield

    def step(self, session: Session, batch: Batch, now_ms: int) -> None:
        parcels: list[tuple[int, Parcel]] = []
        for side, topic in zip(SIDES, (self.settings.predictions, self.settings.outcomes), strict=True):
            if runs := batch.of(topic):
                arrivals = Arrivals(runs, self._decoders[side], now_ms)
                built, backfill = self._rows(session, side, arrivals, now_ms)
                self._reject(session, arrivals.records, built)
                parcels += enumerate(self._stage.parcels(built, side, self._arrival_times(topic, arrivals, now_ms)))
                if backfill is not None and (backfilled := int(backfill[built.reasons == 0].sum())):
                    parcels[-1][1].counts[BACKFILLED] = backfilled
        if marks := self._marks(session, now_ms, bool(parcels)):
            parcels = parcels or [(shard, Parcel()) for shard in range(self._stage.shards)]
            for _, parcel in parcels[-self._stage.shards :]:
                parcel.marks, parcel.sources = marks, self._sources
        for shard, parcel in parcels:
            if len(parcel.forecasts) or len(parcel.outcomes) or parcel.counts or parcel.marks:
                for record in records_of(parcel):
                    session.send(self._names.rows, record, partition=shard)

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

    def _reject(self, session: Session, records: list[Message], built: Rows) -> None:
        for row in np.flatnonzero(built.reasons).tolist():
            session.send(self._names.rejected, rejection(records[row], REASONS[built.reasons[row]]))

    def _arrival_times(self, topic: str, arrivals: Arrivals, now_ms: int) -> Ints:
        """Each partition's time as its records are read: it never runs back, and never ahead of now."""
        times, start = np.minimum(arrivals.messages.stamps, now_ms), 0
        for number, run in arrivals.runs.items():
            part, start = times[start : start + len(run)], start + len(run)
            self._oldest_unread_ms[topic, number] = int(part.min())
            part[:] = np.maximum.accumulate(np.maximum(part, self._newest_ms.get((topic, number), 0)))
            self._newest_ms[topic, number] = int(part[-1])
        return times

    def _marks(self, session: Session, now_ms: int, has_rows: bool) -> list[Mark]:
        """How far each partition has been read, when it is time to tell the join."""
        caught_up = all(at.is_caught_up for at in session.positions.values())
        since = time.monotonic() - self._marked_at
        if since < (_MARKS_SECONDS if has_rows else _HEARTBEAT_SECONDS) and caught_up == self._was_caught_up:
            return []
        self._marked_at, self._was_caught_up = time.monotonic(), caught_up
        marks = []
        for partition, at in session.positions.items():
            if at.at_end or at.is_finished:
                self._newest_ms[partition] = self._oldest_unread_ms[partition] = now_ms - _FETCH_DELAY_MS
            source = f"{self.name}/{partition[0] == self.settings.outcomes:d}/{partition[1]}"
            marks.append(Mark(source, self._oldest_unread_ms.get(partition, 0), at.is_caught_up))
        return marks
