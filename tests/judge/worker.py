"""A worker's judge with no broker: time is set by hand, and what it publishes is kept as the topics would keep it."""

from itertools import count

import numpy as np
from confluent_kafka import TIMESTAMP_CREATE_TIME, Message

from monitor.calibration.registry import Registry
from monitor.calibration.serving import Calibrate
from monitor.join.batches import RowBatch, Watermark
from monitor.join.shard import Shard
from monitor.judge.judge import Judge
from monitor.judge.rounds import Clock, Rounds
from monitor.kafka.cluster.topics import names
from monitor.kafka.runtime.history import HistoryIndex, StepSums
from monitor.kafka.runtime.published import ReportStore
from monitor.kafka.tasks.judging import _Topics
from monitor.settings import load_settings
from monitor.storage import wire
from tests.driver import NOW_MS, decode


def message(topic, key, value, offset, time_ms=NOW_MS):
    return Message(topic=topic, key=key, value=value, offset=offset, timestamp=(TIMESTAMP_CREATE_TIME, time_ms))


class JudgeOnAClock:
    def __init__(self, **settings):
        self.settings = load_settings({name.replace("__", "."): value for name, value in settings.items()})
        self.now_ms, self.cpu_seconds_a_slice = NOW_MS, 0.0
        self.names, self.registry = names(self.settings), Registry()
        self.shard, self.reports = Shard(self.settings), ReportStore(self.settings)
        self.reports.index = HistoryIndex(self._fetch)
        self.offsets, self.history_bytes = {}, 0  # of each key of the history topic, and of all that it was sent
        self._next_offset = count()
        self.topics = {topic: {} for topic in self.names}  # compacted
        self.incidents, self.log, self._cpu_seconds = [], [], 0.0
        self.restart()

    def restart(self):
        """From the changelog."""
        self.judge = Judge(self.settings, self.registry)
        for record in self.log:
            self.judge.load(record)
        self.judge.loaded()
        clock = Clock(lambda: (self.now_ms - NOW_MS) / 1000, self._use_cpu)
        self.rounds = Rounds(self.judge, 1, _Topics(self, self.names, self.reports.index), clock)

    def join(self, predictions=(), outcomes=(), is_behind=False):
        """Hand the judge the sums of these records."""
        batches = [RowBatch(watermarks=[Watermark("clock", 0, 1, self.now_ms, not is_behind)], sources=1)]
        for side, records in (("predictions", predictions), ("outcomes", outcomes)):
            if records:
                rows = decode(records, side, self.settings, now_ms=self.now_ms)[0]
                batches += Calibrate(self.registry).row_batches(rows, side, np.int64(self.now_ms))
        self.rounds.take(self.shard.process(batches, self.now_ms), self.now_ms)
        return self

    def wait(self, seconds):
        """Let the judge work at the end of that time, and return the published report."""
        self.now_ms += round(1000 * seconds)
        self.rounds.work(self.now_ms, True, set())
        self.log += filter(None, [self.judge.changes()])
        return self.reports.report()

    def send(self, topic, value, key=None, partition=0):
        """As a session's."""
        self.topics[topic][key] = value
        if value is None:
            del self.topics[topic][key]
        if topic == self.names.calibrators:
            self.registry.apply(key, value)
        elif topic == self.names.incidents:
            self.incidents.append(value)
        elif topic in (self.names.reports, self.names.history):
            offset = next(self._next_offset)
            if topic == self.names.history:
                self.offsets[key] = offset
                self.history_bytes += len(value or b"")
            self.reports.take(message(topic, key, value, offset))

    def history(self, stream="default"):
        """As a worker that serves it would read it."""
        (series,) = self.reports.histories([stream])
        return series

    def published_steps(self):
        """How many steps the records of the history topic hold between them."""
        return sum(len(wire.unpack(value, StepSums).steps) for value in self.topics[self.names.history].values())

    def _fetch(self, keys):
        assert all(self.offsets[key] == offset for offset, key in keys.items())
        return {offset: self.topics[self.names.history][key] for offset, key in keys.items()}

    def commit_key(self):
        return b"commit"

    def _use_cpu(self):
        self._cpu_seconds += self.cpu_seconds_a_slice
        return self._cpu_seconds
