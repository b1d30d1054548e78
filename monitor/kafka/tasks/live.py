"""Stage 1 on Kafka, for live predictions: the loop in the users' critical path, which writes the output."""

import time
from collections import deque
from collections.abc import Iterator
from itertools import chain, compress, repeat
from typing import Any

import numpy as np

from monitor.arrays import Ints, Mask
from monitor.kafka.cluster.tail import RegistryFeed
from monitor.kafka.runtime.arrivals import Arrivals
from monitor.kafka.runtime.loop import Context
from monitor.kafka.runtime.session import Batch, Session
from monitor.kafka.tasks.intake import Intake
from monitor.records.messages import with_output_fields
from monitor.records.rows import REASON, Rows
from monitor.report.vitals import LATENCY_BUCKETS_SECONDS

_OUTPUT_OVERHEAD_BYTES = 256  # our two fields, and Kafka's framing
_STAMP_MARGIN_MS = 60_000


class Live(Intake):
    name = "calibrate"
    batch_records = 8000
    linger_seconds = 0.002
    is_live = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.topics = [self.settings.predictions]
        self.outputs = [] if self.settings.no_output else [self.settings.output]
        self._feed = RegistryFeed(self.settings, self._stage.registry)
        self._keeps_partitions = False
        self._emitted_stamps: Ints | None = None

    def take_over(self, session: Session) -> Iterator[None]:
        if not self.settings.no_output:
            counts = set(map(session.partition_count, (self.settings.predictions, self.settings.output)))
            self._keeps_partitions = len(counts) == 1
        yield from self._feed.catch_up()
        yield from super().take_over(session)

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
        accepted = messages.stamps > now_ms - before + _STAMP_MARGIN_MS
        accepted &= messages.stamps < now_ms + max(after - _STAMP_MARGIN_MS, 0)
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
        arguments = topic, outputs, keys, partitions, no_callback, no_callback, stamps.tolist(), headers
        deque(map(session.begin(), *arguments), 0)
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
        buckets = np.searchsorted(LATENCY_BUCKETS_SECONDS, seconds)
        counts = np.bincount(buckets, minlength=len(self.vitals.latency_counts))
        self.vitals.latency_counts = (counts + self.vitals.latency_counts).tolist()
        self.vitals.latency_sum_seconds += float(seconds.sum())
