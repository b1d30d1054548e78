"""Each measure, as a generator of (row, value) for the table. They share one job, which is filled only once."""

import time

from bench.speed.jobs import CopyLoop
from bench.speed.latency import Probe
from bench.speed.load import Load
from tests.services.support import wait_until

HORIZON_DAYS = 5
IDLE_SECONDS = 10
LATENCY_SECONDS = 20
SETTLE_SECONDS = 3


class Trial:
    """One job under one load."""

    def __init__(self, job, options):
        self.job, self.rounds = job, options.rounds
        self.ids = 0 if isinstance(job, CopyLoop) else int(options.ids * job.share)
        self.pairs = int(options.events * job.share**0.75) // 2  # a slow job runs longer, though not in proportion
        self.load = Load(job.deployment, per_day=max(self.ids, self.pairs) // HORIZON_DAYS, days=400)
        self.warm = False
        self.idle_bytes = self.cpu_per_event = None

    def start(self):
        self.job.start()
        self.job.prepare(self.load)
        self.drain()
        time.sleep(SETTLE_SECONDS)
        self.idle_bytes = self.job.resident_bytes()

    def drain(self):
        self.load.barrier()
        self.job.catch_up(self.load)

    def fill(self):
        if self.load.predicted < self.ids:
            self.load.predict(self.ids)
            self.drain()

    def warm_up(self):
        if not self.warm and self.job.warm_up:
            self.load.exchange(int(self.pairs * self.job.warm_up))
            self.drain()
        self.warm = True

    def idle(self):
        before = self.job.cpu_by_process().sum()
        time.sleep(IDLE_SECONDS)
        yield "idle CPU, % of a core", 100 * (self.job.cpu_by_process().sum() - before) / IDLE_SECONDS
        yield "idle memory, MB", self.job.resident_bytes() / 1e6

    def memory(self):
        self.fill()
        yield "ids waiting", self.ids
        time.sleep(SETTLE_SECONDS)
        yield "bytes of memory per waiting id", (self.job.resident_bytes() - self.idle_bytes) / self.ids

    def throughput(self):
        self.fill()
        self.warm_up()
        self.cpu_per_event, events_per_second = self._work_off_backlog()
        yield "ids waiting", self.ids
        yield "events per CPU-second", 1 / self.cpu_per_event
        yield "events per second", events_per_second

    def latency(self):
        self.fill()
        self.warm_up()
        with Probe(self.job, self.load) as probe:
            time.sleep(SETTLE_SECONDS)
            since = time.time()
            time.sleep(LATENCY_SECONDS)
        self.job.catch_up(self.load)
        yield "p99 latency, ms", probe.p99_ms(since)

    def restore(self):
        """From launch, with no local state, until outcomes for the oldest waiting ids are counted."""
        self.fill()
        self.job.stop()
        self.load.resolve(min(1000, self.ids))
        self.load.producer.flush()
        launched = time.monotonic()
        self.job.start()
        self.job.catch_up(self.load, interval=0.1)
        seconds = time.monotonic() - launched
        yield "ids waiting", self.ids
        yield "restart until pairs are counted, s", seconds
        # A peer's start-up must not be scaled up with its ids, so only what it logs as restoring counts against it.
        yield "restore, s per 10M ids", (self.job.restore_seconds() or seconds) * 1e7 / self.ids

    def latency_in_restore(self):
        """Of the predictions sent from the new worker's first output until a second after it is ready."""
        self.fill()
        self.job.stop()
        with Probe(self.job, self.load) as probe:
            self.job.start()
            self.job.workers[0].wait_ready(600)
            wait_until(lambda: probe.received_ms, what="the first output")
            time.sleep(1)
        self.job.catch_up(self.load)
        yield "p99 latency during a restore, ms", probe.p99_ms(since=probe.received_ms[0] / 1000)

    def scale(self):
        self.fill()
        self.warm_up()
        alone = self.cpu_per_event or self._work_off_backlog()[0]
        self.job.start()
        self.job.start()
        for worker in self.job.workers:
            worker.wait_ready()
        time.sleep(4 * SETTLE_SECONDS)  # the groups rebalance in several rounds
        self.load.exchange(self.pairs // 4)
        self.drain()
        yield "CPU per event, 3 workers ÷ 1", self._work_off_backlog()[0] / alone

    def _work_off_backlog(self):
        return work_off_backlog(self.job, self.load, self.pairs, self.rounds)


def work_off_backlog(job, load, pairs, rounds=1):
    """CPU-seconds per event and events per second, with every output and pair counted."""
    reader, first = job.output_reader(), load.predictions
    cpu = seconds = 0
    print(f"  timing process ids {[process.pid for process in job.tree()]}", flush=True)
    for _ in range(rounds):
        with load.all_at_once():
            load.exchange(pairs)
            load.barrier()
            load_sent, before = time.monotonic(), job.cpu_by_process()
        job.catch_up(load)
        seconds += time.monotonic() - load_sent
        cpu += job.cpu_by_process() - before
    events = 2 * (load.predictions - first)
    if not isinstance(job, CopyLoop):  # catching up has counted its copies
        _check_outputs(reader, events // 2)
    reader.close()
    shares = ", ".join(f"{used:.1f} s" for used in cpu)
    print(f"  {events:,} events; CPU by process: {shares}", flush=True)
    return cpu.sum() / events, events / seconds


def _check_outputs(reader, expected):
    outputs = 0
    while messages := reader.consume(100_000, 5 if outputs < expected else 0.5):
        outputs += len(messages)
        if b'"calibrator_version":1' not in messages[-1].value():
            raise RuntimeError(f"an output that the table did not make: {messages[-1].value()}")
    if outputs != expected:
        raise RuntimeError(f"{outputs:,} outputs for {expected:,} predictions")
