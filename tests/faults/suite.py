"""Faults under load, one after another, then every check."""

import random
import time
from collections import Counter
from contextlib import contextmanager
from operator import eq, ge

import orjson

from tests.faults import checks
from tests.faults.admin import Admin
from tests.faults.traffic import CYCLE_DAYS, Traffic
from tests.services.support import wait_until
from tests.services.worker import Worker

MOST_WORKERS = 3
PROMISED_SECONDS = 30  # for output to resume after a kill, and for a lost broker to show
PATIENCE_SECONDS = 400  # a restarted coordinator can make a rebalance wait five minutes for members that are gone
SECONDS_PER_FAULT = 10  # roughly; it only spreads the story over the run
LEAST_PER_DAY = 120
FAVOUR = 10  # how much more often a favoured fault is chosen
READERS = {"predictions": "calibrate", "outcomes": "intake"}  # the stage that reads each input
PARTITIONS = {"predictions": 4, "outcomes": 3, "output": 4}
LARGEST_OUTGROWN = 3000  # records; a topic that held more is not sent as many again in a burst
FETCH_SECONDS = 2.5  # by then the broker has answered a frozen worker's last fetch


class Suite:
    """`cluster` is needed only by the faults of brokers. `worker_options` go to each Worker."""

    def __init__(self, deployment, cluster, seed, faults, rate=500, **worker_options):
        self.deployment, self.cluster, self.worker_options = deployment, cluster, worker_options
        self.random = random.Random(seed)
        per_day = max(LEAST_PER_DAY, faults * SECONDS_PER_FAULT * rate // (3 * CYCLE_DAYS))
        self.traffic = Traffic(deployment, seed, rate, per_day)
        self.workers, self.tables, self.done = [], 0, Counter()
        self._admin = Admin(deployment, PATIENCE_SECONDS)
        self._sent_to_earlier_topics = dict.fromkeys(READERS, 0)

    def __enter__(self):
        self.deployment.create_inputs(PARTITIONS["predictions"], PARTITIONS["outcomes"])
        self.add_worker()
        self.workers[0].wait_ready()
        self._import_table()
        time.sleep(1)  # a promotion reaches every worker within a second
        self.outputs = checks.Outputs(self.traffic)
        self.traffic.start()
        return self

    def __exit__(self, failure, *_):
        if failure:
            for worker in self.deployment.workers:
                worker.abort()
        self.traffic.stop()
        self.outputs.reader.close()

    def choose(self, favoured=()):
        """A fault that is possible now. `favoured` are names of faults."""
        weights = {self.kill_worker: 12, self.freeze_worker: 3, self.swap_during_rebalance: 4, self.restart_brokers: 1}
        weights[self.add_worker] = 4 * (len(self.workers) < MOST_WORKERS)
        weights[self.remove_worker] = 5 * (len(self.workers) > 1)
        weights[self.lose_one_broker] = 3 * (len(self.cluster.brokers) > 1)
        weights |= dict.fromkeys((self.open_retention_gap, self.delete_groups, self.recreate_topic), 1.35)
        weights = {fault: weight * (FAVOUR if fault.__name__ in favoured else 1) for fault, weight in weights.items()}
        return self.random.choices(list(weights), list(weights.values()))[0]

    def inflict(self, fault, **choices):
        """A fault draws the `choices` that it is not given."""
        time.sleep(self.random.uniform(0.3, 2))
        fault(**choices)
        self.done[fault.__name__] += 1
        self._check_workers()
        self.outputs.read()

    def recover(self, timeout=PATIENCE_SECONDS):
        """Seconds until all that has been sent so far is on the output."""
        began = time.monotonic()
        self.outputs.wait_for_all_sent_so_far(timeout, self._check_workers)
        return time.monotonic() - began

    def kill_worker(self):
        worker = self.random.choice(self.workers)
        worker.kill()
        worker.start()

    def freeze_worker(self):
        """It wakes as a zombie, with its work given to others, perhaps in the middle of a transaction."""
        worker = self.random.choice(self.workers)
        self._admin.wait_for_groups(lambda members: members == len(self.workers), "every worker to join")
        time.sleep(self.random.random())
        worker.freeze()
        self._admin.wait_for_groups(lambda members: members < len(self.workers), "the groups to drop the frozen worker")
        time.sleep(self.random.uniform(0, 3))
        worker.wake()

    def add_worker(self):
        self.workers.append(self.deployment.start_worker(ready=False, **self.worker_options))

    def remove_worker(self):
        worker = self.workers.pop(self.random.randrange(len(self.workers)))
        _stop(worker.wait_ready(PATIENCE_SECONDS))

    def swap_during_rebalance(self):
        if len(self.workers) < MOST_WORKERS:
            self.add_worker()
        else:
            self.remove_worker()
        self._import_table()

    def restart_brokers(self):
        self._wait_all_ready()  # so that it is the lost broker which makes them unready
        self.cluster.kill()

        def all_say_so():
            return all(not worker.is_ready() and 0 in worker.metric("calmon_broker_up") for worker in self.workers)

        wait_until(all_say_so, PROMISED_SECONDS, "readiness and calmon_broker_up to show the lost broker", 0.5)
        self.cluster.start()
        self._wait_all_ready()

    def lose_one_broker(self):
        broker = self.random.choice(self.cluster.brokers)
        self.random.choice([broker.kill, broker.stop])()
        time.sleep(1)
        self.recover()  # on the other two
        broker.start()
        self._admin.wait_for_replicas()

    def open_retention_gap(self, sides=None, workers=None):
        """Retention passes a few records that no worker has read."""
        sides = sides or self.random.choice([["predictions"], ["outcomes"], list(READERS)])
        firsts = {}
        with self.traffic.paused():
            read_until = self._drain()
            with self._workers_away(workers or self.random.choice(["stopped", "frozen"])):
                self.traffic.burst(60)
                for side in sides:
                    firsts[side] = self._remove_unread(side, read_until[side])
        # A broker saves a partition's first offset once a minute. Killed sooner, it would bring the records back.
        for side, offsets in firsts.items():
            self._wait_until_read(side, offsets, ge)

    def delete_groups(self, workers=None):
        """As when their offsets expire. A killed worker may leave a transaction open, with offsets in it."""
        self._admin.reconnect()
        with self._workers_away(workers or self.random.choice(["stopped", "killed"])):
            self._admin.delete_groups()

    def recreate_topic(self, role=None, workers=None):
        """It has been read to its end, so nothing is lost. An input may come back twice, to outgrow its short self."""
        again = role is None and self.random.random() < 0.3
        role = role or self.random.choice(["predictions", "predictions", "outcomes", "outcomes", "output"])
        workers = workers or self.random.choice(["running", "stopped", "frozen"])
        with self.traffic.paused():
            read_until = self._drain()
            with self._workers_away(workers):
                if role == "output":
                    self._recreate_output()
                else:
                    self._recreate_input(role)
                    if workers != "running" and (held := sum(read_until[role].values())) <= LARGEST_OUTGROWN:
                        self.traffic.burst(held * 3 // 2 + 100)  # so that the old offsets look valid in the new topic
        if again and role != "output":
            time.sleep(1)
            self.recreate_topic(role, "stopped")

    def verify(self):
        """End the load and run every check. Returns the number of incidents that were compared."""
        self.traffic.finish()
        self.recover()
        self._wait_all_ready()
        expected = self.traffic.expected

        def all_counted():
            counts = self.workers[0].report()["counts"]
            return all(counts[name] >= expected[name] for name in ("predictions", "outcomes", "joined"))

        wait_until(all_counted, PATIENCE_SECONDS, lambda: f"{expected} in {self.workers[0].report()['counts']}", 0.5)
        time.sleep(3)  # for whatever might come twice, and for the last verdicts
        self.outputs.read()
        assert self.outputs.newest_table == self.tables, "the last calibrator was never served"
        for worker in self.workers:
            report = worker.report()
            checks.check_counts(report, self.traffic)
        checks.check_scores_are_of_what_was_served(report, self.traffic, self.outputs)
        checks.check_side_topics(self.deployment, report, self.traffic)
        return checks.check_against_audit(report, self.traffic, self.deployment.folder)

    @contextmanager
    def _workers_away(self, how):
        """Every worker is "stopped", "killed" or "frozen" meanwhile, or left "running"."""
        if how == "stopped":
            self._wait_all_ready()
        for worker in self.workers if how != "running" else ():
            {"stopped": _stop, "killed": Worker.kill, "frozen": Worker.freeze}[how](worker)
        if how == "frozen":
            time.sleep(FETCH_SECONDS)
        yield
        for worker in self.workers if how != "running" else ():
            (worker.wake if how == "frozen" else worker.start)()

    def _drain(self):
        """With the traffic paused, wait until both inputs are read to their ends. Returns those, by partition."""
        self._admin.reconnect()
        ends = {side: self._ends(side) for side in READERS}
        for side in READERS:
            self._wait_until_read(side, ends[side], eq)  # a higher offset is one of an earlier topic
        self.recover()
        return ends

    def _ends(self, side):
        records = len(getattr(self.traffic, side)) - self._sent_to_earlier_topics[side]
        return self._admin.ends(getattr(self.deployment, side), records)

    def _wait_until_read(self, side, offsets, compare):
        def is_read(committed):
            return all(compare(committed.get(number, 0), offset) for number, offset in offsets.items())

        self._admin.wait_for_offsets(READERS[side], getattr(self.deployment, side), is_read, self._check_workers)

    def _remove_unread(self, side, read_until):
        """From some partitions. Returns their new first offsets."""
        ends = self._ends(side)
        unread = [number for number, end in ends.items() if end > read_until[number]]
        chance = random.Random(self.random.random())  # these draws depend on timing, and the order of faults must not
        chosen = chance.sample(unread, chance.randint(1, len(unread)))
        firsts = {number: min(read_until[number] + chance.randint(1, 2), ends[number]) for number in chosen}
        self.traffic.lose(side, self._admin.remove_records(getattr(self.deployment, side), read_until, firsts))
        return firsts

    def _recreate(self, role, partitions):
        topic = getattr(self.deployment, role)
        self._admin.delete_topic(topic)
        time.sleep(self.random.uniform(0, 3))
        self._admin.create_topic(topic, partitions)

    def _recreate_output(self):
        self.outputs.reader.close()
        self._recreate("output", PARTITIONS["output"])
        self.outputs.open()

    def _recreate_input(self, side):
        """Outcomes come back with any number of partitions. For predictions that would move keys in the output."""
        self._recreate(side, PARTITIONS[side] if side == "predictions" else self.random.randint(2, 4))
        self._sent_to_earlier_topics[side] = len(getattr(self.traffic, side))

    def _import_table(self):
        self.tables += 1
        path = self.deployment.folder / "table.json"
        path.write_bytes(orjson.dumps(checks.table(self.tables)))
        done = self.deployment.calmon("calibrator", "import", "swapped", path, "--promote")
        assert done.returncode == 0, done.stderr

    def _wait_all_ready(self):
        for worker in self.workers:
            worker.wait_ready(PATIENCE_SECONDS)

    def _check_workers(self):
        for worker in self.workers:
            assert worker.running, f"a worker exited by itself:\n{worker.logs()[-3000:]}"


def _stop(worker):
    status = worker.stop()
    assert status == 0, f"a worker answered SIGTERM with status {status}:\n{worker.logs()[-3000:]}"
