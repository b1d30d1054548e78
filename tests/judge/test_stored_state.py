"""What the stages write to Kafka gives the same state back, and what is damaged is refused."""

import random
from contextlib import suppress

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.calibration.registry import Registry
from monitor.errors import StoredDataError
from monitor.join.batches import RowBatch, SumBatch, records_of
from monitor.join.shard import Shard
from monitor.join.sieve import EpisodeSieve
from monitor.judge.judge import Judge
from monitor.judge.report import stream_reports
from monitor.settings import DAY_MS
from monitor.storage import wire
from tests.driver import NOW_MS, Driver, decode
from tests.records.examples import outcome, prediction


class LoggedShard(Shard):
    needs_compaction = False  # as on Kafka, only a snapshot may renumber the slots


def play_day(driver, day):
    chance = random.Random(day)
    labels = {"ticker": f"T{day % 7}", "pool": "shared", "prompt_sha256": f"p{day // 30}"}
    driver.predictions(*(prediction(f"{day}-{i}", 0.8, stream="ab"[i % 2], **labels) for i in range(200)))
    rate = 0.8 if day < 50 else 0.5
    driver.outcomes(*(outcome(f"{day - 1}-{i}", chance.random() < rate) for i in range(198))).wait(DAY_MS)


def test_restored_stages_go_on_exactly_as_unbroken_ones():
    unbroken, broken = (Driver(join__max_wait="10d", join__dedupe="3d") for _ in range(2))
    pipeline = broken.pipeline
    makers = {"shard": lambda: LoggedShard(broken.settings), "judge": lambda: Judge(broken.settings, pipeline.registry)}
    pipeline.shard, pipeline.judge, logs = makers["shard"](), makers["judge"](), {"shard": [], "judge": []}
    for day in range(80):
        play_day(unbroken, day)
        play_day(broken, day)
        for name, log in logs.items():
            log += filter(None, [getattr(pipeline, name).changes()])
            if day % 20 == 19:
                log[:] = getattr(pipeline, name).snapshot()
            if day % 9 == 8:
                setattr(pipeline, name, restored := makers[name]())
                for record in log:
                    restored.load(record)
                restored.loaded()
    ours, theirs = (msgspec.json.decode(msgspec.json.encode(d.report()), strict=False) for d in (broken, unbroken))
    assert theirs["streams"]["a"]["incidents"] and theirs["streams"]["a"]["calibrator"]["version"]
    assert rounded(ours) == rounded(theirs)


def test_building_a_report_changes_nothing_that_is_stored():
    driver = Driver()
    for day in range(75):
        play_day(driver, day)
    driver.pipeline.judge.streams["a"].tracker.incidents[0].advice = "out of date"
    before = list(driver.pipeline.judge.snapshot())

    judge = driver.pipeline.judge
    judge.pools_due(everything=True)
    (incident,) = stream_reports(judge, [judge.streams["a"]], driver.now_ms)["a"].incidents

    assert incident != judge.streams["a"].tracker.incidents[0], "its cause was not weighed again"
    assert list(judge.snapshot()) == before


def test_thinning_is_restored_whole_before_the_snapshot_that_follows_it():
    driver, ids = Driver(join__max_memory="10MB"), range(5000)
    unbroken, restored = Shard(driver.settings), Shard(driver.settings)
    forecasts = driver.pipeline.calibrate.row_batches(decode(map(prediction, ids))[0], "predictions", NOW_MS)
    outcomes = driver.pipeline.calibrate.row_batches(decode(map(outcome, ids), "outcomes")[0], "outcomes", NOW_MS)
    for row_batches, budget_bytes in ((forecasts, 10**7), ([], 10**5)):
        unbroken.budget_bytes = budget_bytes
        unbroken.process(row_batches, NOW_MS)
        restored.load(unbroken.changes())
    restored.loaded()

    unbroken.budget_bytes = restored.budget_bytes
    assert wire.pack(restored.process(outcomes, NOW_MS).blocks) == wire.pack(unbroken.process(outcomes, NOW_MS).blocks)


def rounded(value):
    if isinstance(value, dict):
        return {name: rounded(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(rounded, value))
    return round(value, 6) if isinstance(value, float) else value


@pytest.mark.parametrize("streams", [1, 300])
def test_large_row_batches_and_sum_batches_are_split_into_records_that_add_up(streams):
    driver, ids = Driver(), range(30_000)
    forecasts = [prediction(i, i % 97 / 100, stream=f"s{i % streams}", asof_ts=NOW_MS - i % 400 * DAY_MS) for i in ids]
    row_batches = driver.pipeline.calibrate.row_batches(decode(forecasts)[0], "predictions", NOW_MS)
    row_batches += driver.pipeline.calibrate.row_batches(
        decode(list(map(outcome, ids)), "outcomes")[0], "outcomes", NOW_MS
    )
    rows = [record for row_batch in row_batches for record in records_of(row_batch)]
    sum_batch = Shard(driver.settings).process([wire.unpack(record, RowBatch) for record in rows], NOW_MS)
    sums = list(records_of(sum_batch))
    judge = Judge(driver.settings, Registry())
    for record in sums:
        judge.absorb(wire.unpack(record, SumBatch), NOW_MS)
    judge.ledger.post()
    assert len(rows) > 2 and len(sums) > 2 and max(map(len, rows + sums)) <= wire.RECORD_BYTES
    assert judge.ledger.counts["predictions"] == judge.ledger.counts["joined"] == 30_000
    last = judge.streams[f"s{streams - 1}"].history
    assert last.cells.total(256)[2].sum() == pytest.approx(sum(i % 97 / 100 for i in ids[streams - 1 :: streams]))


def test_the_sieve_holds_back_nothing_that_the_judge_would_keep():
    driver, sieve, sent = Driver(), EpisodeSieve(), 0
    sifted = Judge(driver.settings, Registry())
    shard, stage = Shard(driver.settings), driver.pipeline.calibrate
    for start in range(0, 20_000, 1000):
        ids = range(start, start + 1000)
        forecasts, outcomes = [prediction(i, ticker=i % 15_000, stream=i % 2) for i in ids], list(map(outcome, ids))
        driver.predictions(*forecasts).outcomes(*outcomes)
        row_batches = stage.row_batches(decode(forecasts)[0], "predictions", NOW_MS)
        sum_batch = shard.process(
            row_batches + stage.row_batches(decode(outcomes, "outcomes")[0], "outcomes", NOW_MS), NOW_MS
        )
        sieve.sift(sum_batch)
        sent += sum(len(block.labels) for block in sum_batch.blocks if block.table == "episodes")
        sifted.absorb(sum_batch, NOW_MS)
    sifted.ledger.post()
    ours, whole = sifted.streams["1"].history.episodes, driver.pipeline.history("1").episodes
    assert sent < 6000 and np.array_equal(ours.hashes, whole.hashes) and np.allclose(ours.sums, whole.sums)
    assert ours.repeated_share() == pytest.approx(0.25, abs=0.05)


def internal_records():
    driver = Driver()
    built = decode([prediction(i, ticker="T") for i in range(3)])[0]
    row_batches = driver.pipeline.calibrate.row_batches(built, "predictions", NOW_MS)
    row_batches += driver.pipeline.calibrate.row_batches(decode([outcome(1)], "outcomes")[0], "outcomes", NOW_MS)
    shard, judge = Shard(driver.settings), Judge(driver.settings, Registry())
    sum_batch = shard.process(row_batches, NOW_MS)
    judge.absorb(sum_batch, NOW_MS)
    return [
        (wire.pack(row_batches[0]), lambda data: Shard(driver.settings).process([wire.unpack(data, RowBatch)], NOW_MS)),
        (
            wire.pack(sum_batch),
            lambda data: Judge(driver.settings, Registry()).absorb(wire.unpack(data, SumBatch), NOW_MS),
        ),
        (shard.changes(), lambda data: Shard(driver.settings).load(data)),
        (judge.changes(), lambda data: Judge(driver.settings, Registry()).load(data)),
    ]


RECORDS = internal_records()


@given(st.sampled_from(RECORDS), st.integers(0, 10_000), st.binary(max_size=4), st.integers(0, 4))
def test_a_damaged_internal_record_is_refused(record_and_reader, place, inserted, removed):
    record, read = record_and_reader
    place %= len(record)
    damaged = record[:place] + inserted + record[place + removed :]
    read(record)
    if damaged != record:
        with pytest.raises(StoredDataError):
            read(damaged)


@given(st.binary(max_size=60), st.sampled_from([RowBatch, SumBatch]))
def test_any_bytes_under_a_valid_checksum_decode_or_are_refused(body, kind):
    with suppress(StoredDataError):
        assert isinstance(wire.unpack(wire.pack(msgspec.Raw(body)), kind), kind)


def test_a_format_from_the_future_asks_for_an_upgrade():
    with pytest.raises(StoredDataError, match=f"format {wire.FORMAT + 1} .* upgrade calmon"):
        wire.unpack(bytes([wire.FORMAT + 1]) + wire.pack(np.zeros(1))[1:], RowBatch)
