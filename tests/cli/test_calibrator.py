"""`calmon calibrator` against Apache Kafka and running workers."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import numpy as np
import orjson
import pytest
from click.testing import CliRunner
from confluent_kafka import Producer

from monitor.calibration.table import load_calibrator
from monitor.cli.main import main
from tests.services.support import wait_until


@pytest.fixture
def calibrator(deployment):
    def run(*arguments, status=0, as_json=True):
        words = ["calibrator", *map(str, arguments), *deployment.flags, *(["--json"] * as_json)]
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return orjson.loads(result.stdout) if as_json and not status else result.output

    return run


@pytest.fixture
def table(tmp_path):
    def write(low, high):
        path = tmp_path / f"{low}-{high}.json"
        path.write_bytes(orjson.dumps({"raw": [0, 1], "calibrated": [low, high]}))
        return path

    return write


class Traffic(threading.Thread):
    """A prediction of 0.5 every few milliseconds, to each partition in turn."""

    def __init__(self, deployment):
        super().__init__(daemon=True)
        self.deployment, self.sent, self.enough = deployment, 0, threading.Event()

    def run(self):
        producer = Producer(self.deployment.client | {"enable.idempotence": True})
        while not self.enough.wait(0.005):
            record = {"run_id": self.sent, "predicted_probability": 0.5, "sent_at": time.time()}
            producer.produce(self.deployment.predictions, orjson.dumps(record), partition=self.sent % 4)
            self.sent += 1
        producer.flush()


def test_orders_change_every_workers_output_with_no_record_lost(deployment, calibrator, table):
    deployment.create_inputs(4, 1)
    workers = [deployment.start_worker() for _ in range(2)]
    wait_until(
        lambda: all(worker.metric("calmon_stage_partitions", stage="calibrate") == [2] for worker in workers),
        what="two partitions on each worker",
    )
    traffic, reader, output = Traffic(deployment), deployment.consumer(deployment.output), []

    def all_partitions_serve(version):
        output.extend(orjson.loads(message.value()) for message in reader.consume(1000, 0.1))
        newest = {record["run_id"] % 4: record["calibrator_version"] for record in output}
        return list(newest.values()) == [version] * 4

    traffic.start()
    orders = [("import", table(0.2, 0.6), "--promote"), ("import", table(0.1, 0.3), "--promote"), ("rollback",)]
    try:
        wait_until(lambda: all_partitions_serve(0), what="raw output")
        for (action, *more), version in zip(orders, (1, 2, 1), strict=True):
            assert calibrator(action, "default", *more)["version"] == version
            wait_until(lambda version=version: all_partitions_serve(version), what=f"version {version}")
    finally:
        traffic.enough.set()
        traffic.join()
        reader.close()

    output = sorted(deployment.read_json(deployment.output, traffic.sent), key=lambda record: record["run_id"])
    assert [record["run_id"] for record in output] == list(range(traffic.sent))
    served = {(record["calibrator_version"], round(record["calibrated_probability"], 9)) for record in output}
    assert served == {(0, 0.5), (1, 0.4), (2, 0.2)}
    for partition in range(4):
        versions = (record["calibrator_version"] for record in output[partition::4])
        assert [version for version, _ in itertools.groupby(versions)] == [0, 1, 2, 1]
    assert all(worker.running for worker in workers)
    # How long after the import was given a prediction could be sent and still be served raw: shown by pytest -s.
    imported_at = datetime.fromisoformat(calibrator("list", "default")["history"][0]["at"]).timestamp()
    last_raw = max(record["sent_at"] for record in output if record["calibrator_version"] == 0)
    print(f"the last raw output was sent {last_raw - imported_at:.3f} s after the import")


def test_manual_approval_then_a_pin_that_holds_until_unpinned(deployment, calibrator):
    rng, days = np.random.default_rng(0), itertools.count()

    def send(count, slope):
        rows = []
        for day in itertools.islice(days, count):
            p = rng.uniform(0.55, 0.95, 400)
            y = rng.random(400) < 1 / (1 + (1 / p - 1) ** slope)
            at = 1_700_006_400 + day * 86400 + np.arange(400) * 200
            for row, (one, outcome, second) in enumerate(zip(p.tolist(), y.tolist(), at.tolist(), strict=True)):
                rows.append(
                    {"run_id": f"{day}-{row}", "predicted_probability": one, "asof_ts": second}
                    | {"outcome_at_horizon": outcome, "outcome_resolved_ts": second + 60}
                )
        deployment.produce(deployment.predictions, rows)
        deployment.produce(deployment.outcomes, rows)

    def reported(worker):
        return worker.report()["streams"].get("default", {}).get("calibrator", {})

    deployment.create_inputs(1, 1)
    worker = deployment.start_worker("--set", "calibration.approval=manual")
    send(20, slope=0.3)
    worker.wait_counts(joined=8000)
    wait_until(lambda: "awaits approval" in reported(worker).get("status", ""), what="a proposal")
    assert calibrator("list", "default")["version"] == 0
    assert "No stream is in pool 'defualt'. Did you mean 'default'?" in calibrator("pin", "defualt", as_json=False)
    assert "No stream" not in calibrator("show", "default", as_json=False)
    approved = calibrator("promote", "default", "--by", "reviewer")
    assert approved["served"] and approved["history"][-1]["promoted_by"] == "reviewer"
    assert approved["history"][0]["held_out_brier"] < approved["history"][0]["held_out_raw_brier"]
    wait_until(lambda: reported(worker)["version"] == approved["version"], what="the approved version")

    pinned = calibrator("pin", "default")["version"]
    assert worker.stop() == 0
    worker = deployment.start_worker()
    send(20, slope=1.5)
    worker.wait_counts(joined=16_000)
    assert (reported(worker)["version"], reported(worker)["pinned"]) == (pinned, True)
    calibrator("unpin", "default")
    wait_until(lambda: not reported(worker)["pinned"], what="the unpin")
    send(10, slope=1.5)
    wait_until(lambda: reported(worker)["version"] > pinned, what="an automatic promotion")


def test_the_registry_without_a_worker(deployment, calibrator, table, tmp_path):
    assert "--name" in calibrator("list", status=1)
    odd = "[bold]a/b\x1b"
    assert not calibrator("import", odd, table(0.2, 0.6))["served"]
    assert "no version 7" in calibrator("promote", odd, 7, status=2)
    assert "nothing to roll back" in calibrator("rollback", odd, status=2)
    assert "never fall" in calibrator("import", odd, table(0.6, 0.2), status=2)
    assert calibrator("promote", odd)["served"]
    assert "[bold]a/b\\x1b serves version 1" in calibrator("list", odd, as_json=False)
    assert "0.4000" in calibrator("show", odd, "--save", tmp_path / "saved.json", as_json=False)
    (tmp_path / "shown.json").write_bytes(orjson.dumps(calibrator("show", odd)))
    assert [load_calibrator(tmp_path / name)(0.5) for name in ("saved.json", "shown.json")] == [0.4, 0.4]
    assert [(pool["pool"], pool["version"]) for pool in calibrator("list")] == [(odd, 1)]

    def import_one(low):
        done = deployment.calmon("calibrator", "import", "busy", table(low, 0.9), "--promote", "--json")
        return orjson.loads(done.stdout)

    with ThreadPoolExecutor(3) as threads:
        imported = list(threads.map(import_one, (0.1, 0.2, 0.3)))
    assert sorted(one["version"] for one in imported) == [1, 2, 3]
    assert all(calibrator("show", "busy", one["version"])["calibrated"] == one["calibrated"] for one in imported)
