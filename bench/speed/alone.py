"""Measures of calmon that need a state of their own, and have no peer."""

import time

import numpy as np

from bench.speed.jobs import PARTITIONS, PATIENCE_SECONDS, Calmon
from bench.speed.latency import Probe
from bench.speed.load import Load
from bench.speed.rig import running
from monitor.join.batches import RowBatch
from monitor.join.shard import Shard
from monitor.kafka.runtime.changelog import _SMALLEST_LOG_BYTES
from monitor.records.rows import FORECAST, Label
from monitor.settings import load_settings
from monitor.storage.log import RECORD_COST_BYTES
from tests.services.support import wait_until

STREAMS, DAYS, PAIRS_A_DAY = 1000, 3, 50  # so few days that the calibrators are still on their way
PAUSE_SECONDS = 3


def refit(address, options):
    """Every stream is overconfident and has its own calibrator. The probe brings new days, so all are refitted."""
    with running(address, Calmon) as job:
        job.start()
        job.workers[0].wait_ready()
        load = Load(job.deployment, per_day=STREAMS * PAIRS_A_DAY, streams=STREAMS, horizon_days=0.01, slope=0.3)
        load.exchange(DAYS * load.per_day)
        load.producer.flush()
        job.catch_up(load, interval=1)
        job.wait_until_quiet()
        registry = job.deployment.consumer(f"{job.deployment.name}.calibrators")
        registry.consume(100_000, PAUSE_SECONDS)
        with Probe(job, load) as probe:
            wait_until(lambda: registry.poll(0.1), PATIENCE_SECONDS, "a round of the judge")  # it rests under load
            since, published = time.time() - 1, 1
            while registry.poll(PAUSE_SECONDS):
                published += 1
            until = time.time() - PAUSE_SECONDS
        registry.close()
        yield "p99 latency during a refit of 1,000 streams, ms", probe.p99_ms(since, until)
        yield "calibrators published by that refit", published


def limit(address, options):
    """Three workers are each sent more than their budget holds. Then two are killed, and the third takes it all."""
    budget_bytes = options.ids * (FORECAST.itemsize + 8) // 4
    with running(address, Calmon, "--set", f"join.max_memory={budget_bytes}b") as job:
        for _ in range(3):
            job.start()
        survivor, *others = job.workers

        def holds(shards):
            return all(worker.metric("calmon_stage_partitions", stage="join") == [shards] for worker in job.workers)

        wait_until(lambda: all(worker.is_ready() for worker in job.workers) and holds(PARTITIONS // 3), interval=1)
        load = Load(job.deployment, per_day=options.ids)
        load.predict(options.ids)
        load.producer.flush()
        wait_until(lambda: survivor.report()["counts"]["predictions"] == options.ids, PATIENCE_SECONDS, interval=2)
        yield "join.max_memory, MB", budget_bytes / 1e6
        yield "peak memory at the limit, MB", max(worker.peak_bytes() for worker in job.workers) / 1e6
        for worker in others:
            worker.kill()
            job.workers.remove(worker)
        wait_until(lambda: holds(PARTITIONS), PATIENCE_SECONDS, interval=1)
        yield "peak memory in taking over from two, MB", survivor.peak_bytes() / 1e6


def one_at_a_time(address, options):
    """The dearest log that a partition of the join can have: a snapshot, then single ids until the next is due.

    It is loaded from memory, since a broker would take hours to commit that many transactions for 10M ids.
    """
    settings, now_ms = load_settings(), int(time.time() * 1000)
    shard, random = Shard(settings), np.random.default_rng(1)

    def add(count):
        rows = np.zeros(count, FORECAST)
        for name in ("key", "key_low", "ident"):
            rows[name] = random.integers(np.iinfo(rows[name].dtype).max, size=count, dtype=rows[name].dtype)
        rows["time"], rows["updated_s"], rows["p"], rows["served"] = now_ms, now_ms // 1000, 0.5, 0.5
        shard.process([RowBatch(labels=[Label("stream", "stream", "", "", "")], forecasts=rows)], now_ms)

    add(options.ids // settings.topics.partitions)
    snapshot, changes = list(shard.snapshot()), []
    for _ in range((shard.nbytes + _SMALLEST_LOG_BYTES) // RECORD_COST_BYTES):
        add(1)
        changes.append(shard.changes())

    def seconds_to_load(records):
        began, restored = time.process_time(), Shard(settings)
        for record in records:
            restored.load(record)
        restored.loaded()
        return time.process_time() - began

    slowest, fastest = (min(seconds_to_load(log) for _ in range(3)) for log in (snapshot + changes, snapshot))
    yield "loading ids that came singly ÷ a snapshot", slowest / fastest
