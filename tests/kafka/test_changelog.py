"""A changelog's snapshots, trims and restores, on topics in memory."""

from collections import deque
from contextlib import suppress
from copy import deepcopy
from itertools import count

import pytest
from confluent_kafka import Message

from monitor.errors import StoredDataError, UnavailableError
from monitor.kafka.runtime.changelog import Changelog
from monitor.kafka.runtime.positions import Position

LOG, SOURCE = ("log", 0), ("rows", 0)
MEGABYTE = 2**20


class Killed(Exception):
    pass


class Cluster:
    """Stands in for a session. It can be killed at any of its commits and trims."""

    def __init__(self):
        self.records, self.first, self.trims, self.reads = [], 0, [], 0
        self.steps_left = float("inf")
        self.committed = {SOURCE: Position("id", 0)}
        self.abort()

    def abort(self):
        self.positions, self._sent = deepcopy(self.committed), []

    def send(self, topic, value, key, partition):
        self._sent.append((key, value))

    def commit(self):
        self._step()
        at = self.positions[SOURCE]
        at.committed = at.offset, at.note
        self.records, self.committed, self._sent = self.records + self._sent, deepcopy(self.positions), []

    def end(self, partition):
        return len(self.records)

    def read(self, partition):
        self.reads += 1
        yield [Message(key=key, value=value) for key, value in self.records[self.first :]]

    def trim(self, partition, offset):
        self._step()
        self.trims.append((partition, offset))
        self.first = offset if partition == LOG else self.first

    def _step(self):
        self.steps_left -= 1
        if self.steps_left < 0:
            raise Killed


class Slots:
    """A state of large values, each kept under its first byte."""

    def __init__(self):
        self.values, self.changed, self.needs_compaction = {}, None, False

    @property
    def nbytes(self):
        return sum(map(len, self.values.values()))

    def load(self, record):
        self.values[record[0]] = record

    def loaded(self):
        pass

    def changes(self):
        changed, self.changed = self.changed, None
        return changed

    def snapshot(self):
        self.needs_compaction = False
        yield from self.values.values()


def restored(cluster):
    changelog = Changelog(LOG, SOURCE, Slots)
    deque(changelog.restore(cluster), 0)
    return changelog


def put(cluster, changelog, slot, filler, size=MEGABYTE):
    changelog.state.changed = bytes([slot]) + bytes([filler]) * size
    changelog.state.load(changelog.state.changed)
    cluster.positions[SOURCE].offset += 1
    changelog.write(cluster)
    cluster.commit()


@pytest.mark.parametrize(("in_backlog", "multiple"), [(False, 2), (True, 8)])
def test_the_log_stays_within_a_multiple_of_the_state_and_gives_it_back(in_backlog, multiple):
    cluster = Cluster()
    changelog = restored(cluster)
    for change in range(60):
        put(cluster, changelog, change % 3, change)
        changelog.tend(cluster, in_backlog)
        assert sum(len(value) for _, value in cluster.records[cluster.first :]) < (multiple * 3 + 8 + 1) * MEGABYTE
    assert restored(cluster).state.values == changelog.state.values


def test_a_kill_at_any_point_of_a_snapshot_loses_nothing():
    for steps in count():
        cluster = Cluster()
        changelog = restored(cluster)
        for slot in range(3):
            put(cluster, changelog, slot, slot, 17 * MEGABYTE)  # each is more than one transaction holds
        changelog.state.needs_compaction, cluster.steps_left = True, steps
        with suppress(Killed):
            changelog.tend(cluster)
        cluster.abort()
        cluster.steps_left = float("inf")

        heir = restored(cluster)
        assert heir.state.values == changelog.state.values
        put(cluster, heir, 9, 9, 1)
        assert restored(cluster).state.values == heir.state.values
        if cluster.first:
            break
    assert steps == 5  # four commits and the trim


def test_state_in_hand_is_read_again_only_if_another_worker_has_written():
    cluster = Cluster()
    ours = restored(cluster)
    put(cluster, ours, 0, 0, 1)
    deque(ours.restore(cluster), 0)
    assert cluster.reads == 1

    put(cluster, restored(cluster), 1, 1, 1)
    deque(ours.restore(cluster), 0)

    assert ours.state.values.keys() == {0, 1}


def test_a_log_and_a_position_that_disagree_are_refused():
    cluster = Cluster()
    changelog = restored(cluster)
    for slot in range(3):
        put(cluster, changelog, slot, slot, 1)
    cluster.positions[SOURCE].note = "2"
    with pytest.raises(UnavailableError, match=r"lost the latest position in rows\[0\]"):
        restored(cluster)
    cluster.abort()
    cluster.first = 1
    with pytest.raises(StoredDataError, match=r"cannot restore from log\[0\].*calmon rebuild"):
        restored(cluster)


def test_the_queue_is_trimmed_once_a_minute_up_to_what_is_committed(monkeypatch):
    cluster, now = Cluster(), 0
    monkeypatch.setattr("monitor.kafka.runtime.changelog.monotonic", lambda: now)
    changelog = restored(cluster)
    for now in range(10, 150, 10):  # noqa: B007
        put(cluster, changelog, 0, 0, 1)
        cluster.positions[SOURCE].offset += 100  # read, and not committed
        changelog.tend(cluster)
        cluster.abort()
    assert cluster.trims == [(SOURCE, 7), (SOURCE, 14)]
