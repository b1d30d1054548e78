"""The newest records of an input topic, read as a worker reads them, and the rate at which they come."""

import time
from dataclasses import dataclass

from confluent_kafka import Message

from monitor.kafka.admin.doctor.survey import Survey
from monitor.kafka.admin.inputs import as_inputs
from monitor.kafka.cluster.offsets import first_since, offsets_of
from monitor.kafka.cluster.tail import read_topic
from monitor.kafka.runtime.arrivals import Arrivals
from monitor.records.fields import Side
from monitor.records.rows import Rows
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
    [(_, arrivals, built, backfill)] = as_inputs(settings, side, [runs], now_ms)
    is_backfill = backfill is not None and bool(backfill.mean() > 0.5)
    offsets, span_ms = _recent_offsets(found, topic, firsts, ends, now_ms)
    records_per_offset = len(arrivals.records) / (sum(ends) - sum(starts))  # markers take offsets too
    per_day = offsets * records_per_offset * DAY_MS / span_ms
    return Sample(side, topic, arrivals, built, starts == firsts, is_backfill, per_day, span_ms)


def _recent_offsets(found: Survey, topic: str, firsts: list[int], ends: list[int], now_ms: int) -> tuple[int, int]:
    """How many offsets were written in the last week, or as much of it as the topic holds, and over how long."""
    offsets, since_ms = 0, now_ms - SECOND_MS
    for number, end in enumerate(ends):
        begins, stamp_ms = first_since(found.admin, (topic, number), now_ms - RATE_WINDOW_MS) or (end, since_ms)
        offsets += max(end - begins, 0)
        holds_older = begins > firsts[number]
        since_ms = min(since_ms, now_ms - RATE_WINDOW_MS if holds_older else stamp_ms)
    return offsets, now_ms - since_ms
