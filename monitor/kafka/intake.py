"""Stage 1 on Kafka. One loop serves live predictions; another reads outcomes and the first start's backlog."""

import time
from base64 import b64encode
from collections import deque
from collections.abc import Iterator
from functools import cache
from itertools import chain, compress, repeat
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np
from confluent_kafka import Message

from monitor import wire
from monitor.arrays import Ints, Mask
from monitor.calibrators.registry import Registry
from monitor.kafka.loop import Context, Task
from monitor.kafka.session import Batch, Session
from monitor.kafka.start import Partition, offset_of
from monitor.kafka.tail import RegistryFeed
from monitor.kafka.topics import names
from monitor.records.fields import BACKFILL_HEADER, SIDES, Side
from monitor.records.messages import Decoded, MessageDecoder, Messages, with_output_fields
from monitor.records.rows import REASON, REASONS, RowBuilder, Rows
from monitor.report.vitals import LATENCY_BUCKETS_SECONDS
from monitor.stages.calibrate import Calibrate
from monitor.stages.parcels import Mark, Parcel, records_of

_HEARTBEAT_SECONDS = 5
_MARKS_SECONDS = 1
_FETCH_DELAY_MS = 1000  # an idle partition is known to be empty as of this long ago
_REJECTED_BYTES_KEPT = 128 * 1024  # escaped, this still fits a record
_OUTPUT_OVERHEAD_BYTES = 256  # our two fields, and Kafka's framing
_STAMP_MARGIN_MS = 60_000


class Arrivals:
    """The records of one topic from one poll, decoded."""

    def __init__(self, runs: dict[int, list[Message]], decoder: MessageDecoder, now_ms: int) -> None:
        self.runs = runs
        self.records = records = list(chain.from_iterable(runs.values()))
        stamps = np.fromiter(map(itemgetter(1), map(Message.timestamp, records)), np.int64, len(records))
        self.messages = Messages(
            list(map(Message.value, records)),
            np.where(stamps > 0, stamps, now_ms),
            cache(lambda: list(map(Message.key, records))),
            cache(lambda: list(map(Message.headers, records))),
        )
        self.decoded: Decoded = decoder.decode(self.messages)

    def finish(self, built: Rows) -> Mask | None:
        """Add the reasons that only the message shows, and say which rows are backfill, if any."""
        built.reasons = np.where(self.decoded.reasons, self.decoded.reasons, built.reasons)
        headers = self.messages.headers()
        if not any(headers):
            return None
        marks = [dict(found).get(BACKFILL_HEADER, False) if found else False for found in headers]
        for row in compress(range(len(marks)), marks):  # `send` names what it found wrong with a row of its file
            built.reasons[row] = REASON.get(bytes(marks[row] or b"").decode(errors="replace"), built.reasons[row])
        return np.array([mark is not False for mark in marks])


class Intake(Task):
    name, batch_records, linger_seconds = "intake", 30_000, 0.2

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
        live_from = self.context.start.live_from
        for (topic, number), at in session.positions.items():
            if topic == self.settings.predictions and not self.is_live:
                at.stop = live_from[number] if number < len(live_from) else 0
                if not at.is_finished:  # retention may have eaten into the backlog, which was never promised
                    at.offset = max(at.offset, offset_of(self.context.admin, (topic, number), latest=False))
            yield

    def step(self, session: Session, batch: Batch, now_ms: int) -> None:
        parcels: list[tuple[int, Parcel]] = []
        for side, topic in zip(SIDES, (self.settings.predictions, self.settings.outcomes), strict=True):
            if runs := batch.of(topic):
                arrivals = Arrivals(runs, self._decoders[side], now_ms)
                built = self._rows(session, side, arrivals, now_ms)
                self._reject(session, arrivals.records, built)
                parcels += enumerate(self._stage.parcels(built, side, self._arrival_times(topic, arrivals, now_ms)))
        if marks := self._marks(session, now_ms, bool(parcels)):
            parcels = parcels or [(shard, Parcel()) for shard in range(self._stage.shards)]
            for _, parcel in parcels[-self._stage.shards :]:
                parcel.marks, parcel.sources = marks, self._sources
        for shard, parcel in parcels:
            if len(parcel.forecasts) or len(parcel.outcomes) or parcel.counts or parcel.marks:
                for record in records_of(parcel, Parcel.split):
                    session.produce(self._names.rows, record, None, shard)

    def _rows(self, session: Session, side: Side, arrivals: Arrivals, now_ms: int) -> Rows:
        columns, stamps = arrivals.decoded.columns, arrivals.messages.stamps
        if side == "outcomes":
            built = self._builder.outcomes(columns, stamps)
            arrivals.finish(built)
        else:
            built = self._builder.forecasts(columns, stamps, now_ms)
            self._serve(session, arrivals, built, arrivals.finish(built), now_ms)
        return built

    def _serve(self, session: Session, arrivals: Arrivals, built: Rows, backfill: Mask | None, now_ms: int) -> None:
        """A backlog was never served, and is not now."""

    def _reject(self, session: Session, records: list[Message], built: Rows) -> None:
        for row in np.flatnonzero(built.reasons).tolist():
            session.produce(self._names.rejected, _rejection(records[row], REASONS[built.reasons[row]]), None, 0)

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


class Live(Intake):
    name, batch_records, linger_seconds, is_live = "calibrate", 30_000, 0.002, True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.topics = [self.settings.predictions]
        self.largest_record = max(context.layout.largest_output, self.largest_record)
        self._feed = RegistryFeed(self.settings, self._stage.registry)
        self._keeps_partitions = False
        self._emitted_stamps: Ints | None = None

    def take_over(self, session: Session) -> Iterator[None]:
        yield from super().take_over(session)
        if not self.settings.no_output:
            counts = set(map(session.partition_count, (self.settings.predictions, self.settings.output)))
            self._keeps_partitions = len(counts) == 1
        yield from self._feed.catch_up()

    def step(self, session: Session, batch: Batch, now_ms: int) -> None:
        self._feed.refresh()
        self._emitted_stamps = None
        super().step(session, batch, now_ms)
        if self._emitted_stamps is not None:
            session.commit()
            self._note_latency(self._emitted_stamps)

    def close(self) -> None:
        self._feed.close()

    def _serve(self, session: Session, arrivals: Arrivals, built: Rows, backfill: Mask | None, now_ms: int) -> None:
        served, versions = self._stage.serve(built, backfill)
        if self.settings.no_output:
            return
        messages, decoded = arrivals.messages, arrivals.decoded
        values, keys, headers = decoded.objects, messages.keys(), messages.headers()
        emit = decoded.reasons == 0 if backfill is None else (decoded.reasons == 0) & ~backfill
        if (oversized := self._oversized(values, keys, headers, decoded.longest)) is not None:
            built.reasons[oversized & emit] = REASON["too_large"]
            emit &= ~oversized
        rewrite = built.reasons != 0
        rewrite[decoded.has_output_fields] = True
        before, after = self.context.layout.output_stamp_range_ms
        accepted = (messages.stamps > now_ms - before + _STAMP_MARGIN_MS) & (
            messages.stamps < now_ms + max(after - _STAMP_MARGIN_MS, 0)
        )
        stamps = np.where(accepted, messages.stamps, now_ms)  # the broker would refuse the record for ever
        partitions: Any = repeat(-1)
        if self._keeps_partitions:
            partitions = chain.from_iterable(repeat(number, len(run)) for number, run in arrivals.runs.items())
        if not emit.all():
            chosen = emit.tolist()
            values, keys, headers, partitions = (list(compress(c, chosen)) for c in (values, keys, headers, partitions))
            served, versions, stamps, rewrite = served[emit], versions[emit], stamps[emit], rewrite[emit]
        outputs = with_output_fields(values, served, versions, np.flatnonzero(rewrite).tolist())
        topic, no_callback = repeat(self.settings.output), repeat(None)
        deque(
            map(session.produce, topic, outputs, keys, partitions, no_callback, no_callback, stamps.tolist(), headers),
            0,
        )
        self._emitted_stamps = stamps

    def _oversized(self, values: list[Any], keys: Any, headers: Any, longest: int) -> Mask | None:
        """The rows that the output topic would refuse, if there may be any."""
        room = self.context.layout.largest_output - _OUTPUT_OVERHEAD_BYTES
        if not any(headers) and longest + max(map(len, filter(None, keys)), default=0) <= room:
            return None
        sizes = [
            len(value or b"")
            + len(key or b"")
            + sum([4 * len(name) + len(data or b"") + 8 for name, data in pairs or ()])
            for value, key, pairs in zip(values, keys, headers, strict=True)
        ]
        return np.array(sizes) > room

    def _note_latency(self, stamps: Ints) -> None:
        seconds = np.maximum(time.time() - stamps / 1000, 0)
        counts = np.bincount(
            np.searchsorted(LATENCY_BUCKETS_SECONDS, seconds), minlength=len(self.vitals.latency_counts)
        )
        self.vitals.latency_counts = (counts + self.vitals.latency_counts).tolist()
        self.vitals.latency_sum_seconds += float(seconds.sum())


def _rejection(message: Message, reason: str) -> bytes:
    origin = {"topic": message.topic(), "partition": message.partition(), "offset": message.offset()}
    record: dict[str, object] = {"format": wire.FORMAT, "reason": reason, **origin}
    for name, data, kept in (("key", message.key(), 1024), ("value", message.value(), _REJECTED_BYTES_KEPT)):
        try:
            record[name] = None if data is None else data[:kept].decode()
        except UnicodeDecodeError:
            record[f"{name}_base64"] = b64encode((data or b"")[:kept]).decode()
    size = len(message.value() or b"")
    return msgspec.json.encode(record | {"size": size, "truncated": size > _REJECTED_BYTES_KEPT})
