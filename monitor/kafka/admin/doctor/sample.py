"""The newest records of an input topic, read as a worker reads them, and the rate at which they come."""

import time
from dataclasses import dataclass
from typing import Any

from confluent_kafka import Message, TopicPartition
from confluent_kafka.admin import OffsetSpec

from monitor.kafka.admin.doctor.survey import Survey
from monitor.kafka.cluster import clients
from monitor.kafka.cluster.offsets import offsets_of
from monitor.kafka.cluster.tail import read_topic
from monitor.kafka.runtime.arrivals import Arrivals
from monitor.records.fields import Side
from monitor.records.messages import MessageDecoder
from monitor.records.rows import RowBuilder, Rows
from monitor.settings import DAY_MS, SECOND_MS

SAMPLE_RECORDS = 1000
RATE_WINDOW_MS = 7 * DAY_MS  # a whole week, so that weekends and nights count as they should


@dataclass
class Sample:
    side: Side
    topic: str
    arrivals: Arrivals
    built: Rows
    is_whole: bool  # it holds all that the topic does
    is_backfill: bool  # `calmon send` wrote most of it, so its rate is not that of the traffic
    per_day: float
    measured_over_ms: int

    @property
    def record_bytes(self) -> float:
        """The mean size of a key and its value as JSON."""
        pieces = (*self.arrivals.decoded.objects, *self.arrivals.messages.keys())
        return sum(map(len, filter(None, pieces))) / len(self.arrivals.records)


def take_sample(found: Survey, side: Side) -> Sample | None:
    """None where the topic is empty."""
    settings, now_ms = found.settings, int(time.time() * 1000)
    topic = getattr(settings, side)
    firsts, ends = (offsets_of(found.admin, topic, latest) for latest in (False, True))
    filled = sum(end > first for first, end in zip(firsts, ends, strict=True))
    share = max(SAMPLE_RECORDS // max(filled, 1), 2)  # a partition's last offset may be a transaction's marker
    starts = [max(first, end - share) for first, end in zip(firsts, ends, strict=True)]
    runs: dict[int, list[Message]] = {}
    for batch in read_topic(settings, topic, ends, starts):
        for number, run in batch.items():
            runs.setdefault(number, []).extend(run)
    if not runs:
        return None
    arrivals, builder = Arrivals(runs, MessageDecoder(settings, side), now_ms), RowBuilder(settings)
    columns, stamps = arrivals.decoded.columns, arrivals.messages.stamps
    built = builder.outcomes(columns, stamps) if side == "outcomes" else builder.forecasts(columns, stamps, now_ms)
    backfill = arrivals.finish(built)
    is_backfill = backfill is not None and bool(backfill.mean() > 0.5)
    offsets, span_ms = _recent_offsets(found, topic, firsts, ends, now_ms)
    records_per_offset = len(arrivals.records) / (sum(ends) - sum(starts))  # markers take offsets too
    per_day = offsets * records_per_offset * DAY_MS / span_ms
    return Sample(side, topic, arrivals, built, starts == firsts, is_backfill, per_day, span_ms)


def _recent_offsets(found: Survey, topic: str, firsts: list[int], ends: list[int], now_ms: int) -> tuple[int, int]:
    """How many offsets were written in the last week, or as much of it as the topic holds, and over how long."""
    spec: Any = OffsetSpec.for_timestamp(now_ms - RATE_WINDOW_MS)
    asked = {TopicPartition(topic, number): spec for number in range(len(ends))}
    offsets, since_ms = 0, now_ms - SECOND_MS
    for partition, answer in found.admin.list_offsets(asked, request_timeout=clients.TIMEOUT_SECONDS).items():
        first, number = answer.result(), partition.partition
        begins = first.offset if first.offset >= 0 else ends[number]
        offsets += max(ends[number] - begins, 0)
        if begins > firsts[number]:  # it holds older records too
            since_ms = now_ms - RATE_WINDOW_MS
        elif first.offset >= 0:
            since_ms = min(since_ms, first.timestamp)
    return offsets, now_ms - since_ms
