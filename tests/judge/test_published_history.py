"""The history topic's blocks and patches: what the judge writes, and what a reader makes of it at any moment."""

import gc
import random
import tracemalloc

import numpy as np
import pytest

from monitor.join.batches import Order, SumBatch
from monitor.judge.patch import BLOCK_STEPS, blocks_of
from monitor.kafka.runtime.history import HistoryIndex, series_of
from monitor.kafka.runtime.published import ReportStore
from monitor.settings import DAY_MS
from monitor.storage import wire
from monitor.sums.bins import BINS
from monitor.sums.series import CELL_FIELDS, STEP_FIELDS, Series
from tests.driver import NOW_MS
from tests.judge.test_history_keep import minutes, play
from tests.judge.worker import JudgeOnAClock, message
from tests.records.examples import outcome, prediction
from tests.services.golden import Golden


def recorded(worker):
    """The list that everything which the worker publishes from now on goes to."""
    messages, take = [], worker.reports.take
    worker.reports.take = lambda each: (messages.append(each), take(each))
    return messages


def read(index, stream="default"):
    (records,) = index.read([stream])
    return series_of(records, DAY_MS, 1) if records else Series(DAY_MS)


def assert_same(found, expected):
    for table in ("steps", "cells"):
        for ours, theirs in zip(getattr(found, table).rows(), getattr(expected, table).rows(), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-6)
    assert found.rolled_up == expected.rolled_up


def add_pairs(worker, steps, tag):
    times = {f"{tag}-{step}": NOW_MS + step * worker.settings.time.step for step in steps}
    forecasts = [prediction(name, asof_ts=at) for name, at in times.items()]
    worker.join(forecasts, [outcome(name, outcome_resolved_ts=at) for name, at in times.items()]).wait(60)


def test_a_reader_has_the_judges_sums_of_one_round_or_the_next_and_never_a_mixture():
    worker, chance, reader, pairs = minutes(), random.Random(0), HistoryIndex(), 0
    messages = recorded(worker)
    for turn in range(60):
        worker.now_ms += 12 * worker.settings.time.step
        late = chance.sample(range(12 * turn), min(turn, chance.choice([0, 1, 30])))
        add_pairs(worker, steps := [*range(12 * turn, 12 * turn + 12), *late], turn)
        for each in (each for each in messages if each.topic() == worker.names.history):
            assert read(reader).by_step()[1]["n"].sum() == pairs
            reader.take(each)
        messages.clear()
        pairs += len(steps)
        assert_same(read(reader), worker.judge.streams["default"].history)
        if turn % 7 == 0:
            worker.log = list(worker.judge.snapshot())
        if turn % 5 == 0:
            worker.restart()
    assert read(reader).rolled_up.width > 1


def test_records_that_come_again_change_nothing_unless_the_topic_was_made_again():
    worker, reader = minutes(), HistoryIndex()
    messages = recorded(worker)
    play(worker, range(400), per_step=1)
    messages = [each for each in messages if each.topic() == worker.names.history]
    for each in messages:
        reader.take(each)
    for each in messages:
        reader.take(each)
        assert_same(read(reader), worker.judge.streams["default"].history)

    for offset, stream in enumerate(("new", "newer")):
        reader.take(message("history", f"patch/{stream}".encode(), messages[-1].value(), offset, NOW_MS + 1))
        assert stream in reader


@pytest.mark.parametrize("key", [None, b"\xff", b"note/default"])
def test_a_record_with_a_foreign_key_is_passed_over(key):
    worker = minutes()
    worker.send(worker.names.history, b"\x01 by mistake", key)
    play(worker, range(10), per_step=1)
    assert_same(read(worker.reports.index), worker.judge.streams["default"].history)
    assert "" not in worker.reports.index


def test_a_backlog_takes_few_records_and_a_small_change_writes_little():
    worker = minutes("1y")
    messages = recorded(worker)
    worker.now_ms += 365 * worker.settings.time.step
    add_pairs(worker, range(365), "backlog")
    assert sum(each.topic() == worker.names.history for each in messages) <= 5
    step_bytes, before = worker.history_bytes / 365, worker.history_bytes

    for turn in range(20):
        add_pairs(worker, [364, 100], turn)

    assert worker.history_bytes - before < 20 * 4 * step_bytes


def test_the_fullest_block_fits_a_record():
    series, steps = Series(DAY_MS), np.arange(BLOCK_STEPS)
    series.steps.add(steps, 0, np.ones((len(STEP_FIELDS), BLOCK_STEPS)))
    bins = np.tile(np.arange(BINS), BLOCK_STEPS)
    series.cells.add(steps.repeat(BINS), bins, np.ones((len(CELL_FIELDS), len(bins))))
    index = HistoryIndex()
    for offset, (key, value) in enumerate(index.records_of("default", series, blocks_of(steps), set(steps))):
        assert len(value) < wire.RECORD_BYTES
        index.take(message("history", key, value, offset))
    assert_same(read(index), series)


def test_a_deleted_stream_leaves_no_record():
    worker = minutes()
    play(worker, range(400), per_step=1)
    assert "default" in worker.reports.index
    worker.rounds.take(SumBatch(order=Order("delete", "default")), worker.now_ms)
    assert not worker.topics[worker.names.history] and "default" not in worker.reports.index


def test_format_1_reads_whole_before_while_and_after_blocks_replace_it():
    golden, worker = Golden("format-1/settled"), JudgeOnAClock()
    topic, index = worker.names.history, worker.reports.index
    for record in golden.records("history"):
        worker.send(topic, record.value, record.key)
    for name, stream in golden.json("report.json")["streams"].items():
        series = read(index, name)
        assert series.by_step()[1]["n"].sum() == series.cells.rows()[2][0].sum() == stream["overall"]["n"]
        steps = series.by_step()[0].tolist()
        blocks = blocks_of(steps)
        for some_blocks, patch in (([], steps[-3:]), (blocks[:1], steps[-3:]), (blocks, [])):
            for key, value in index.records_of(name, series, some_blocks, set(patch)):
                worker.send(topic, value, key)
            assert_same(read(index, name), series)
        assert sum(key.endswith(f"/{name}".encode()) for key in worker.topics[topic]) == len(blocks) + 1


@pytest.mark.parametrize("step", ["1m", "1h"])
def test_a_serving_workers_memory_is_flat_beyond_history_keep(step):
    worker = JudgeOnAClock(time__step=step, history__keep=f"200{step[1]}", calibration__method="none")
    messages = recorded(worker)

    def index_bytes():
        gc.collect()
        tracemalloc.start()
        try:
            reports = ReportStore(worker.settings)
            reports.index = HistoryIndex(fetch=dict)
            for each in messages:  # a copy of the value, so that it would be counted if it were kept
                if each.topic() == worker.names.history:
                    reports.take(message(each.topic(), each.key(), each.value() and each.value() + b" ", each.offset()))
            gc.collect()
            return tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()

    # Steps far apart, so that each rolled-up period soon has a block of its own, which is the most that there can be.
    play(worker, range(0, 50_000, 50), per_step=3)
    early = index_bytes()
    play(worker, range(50_000, 170_000, 50), per_step=3)
    assert index_bytes() < min(1.1 * early, 300 * len(worker.topics[worker.names.history]))
