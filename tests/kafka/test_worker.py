"""The worker as its users meet it, on Apache Kafka."""

import csv
import random
import time
from contextlib import closing

import orjson
import pytest

import monitor
from tests.records.examples import GOOD_AND_BAD, outcome, prediction
from tests.services.deployment import Deployment
from tests.services.kafka import Cluster
from tests.services.support import wait_until


def test_real_forecasts_join_in_any_order_and_match_the_audit(deployment, shared_data):
    path, shuffler = shared_data / "nba_538.csv", random.Random(1)
    rows = list(csv.DictReader(path.open()))
    resolution = ("outcome_at_horizon", "outcome_resolved_ts")
    predictions = [{name: value for name, value in row.items() if name not in resolution} for row in rows]
    outcomes = [{name: row[name] for name in ("run_id", *resolution)} for row in rows]
    predictions, outcomes = predictions + predictions[:500], outcomes + outcomes[-300:]
    shuffler.shuffle(predictions)
    shuffler.shuffle(outcomes)
    deployment.create_inputs(3, 2)
    deployment.produce(deployment.predictions, predictions, key=lambda record: record["ticker"])
    deployment.produce(deployment.outcomes, outcomes, key=lambda record: record["run_id"])

    worker = deployment.start_worker("--emit-from", "earliest")
    worker.wait_counts(joined=8886, duplicate_predictions=500, duplicate_outcomes=300, pending=0, orphans=0)

    assert len(deployment.read(deployment.output)) == len(predictions)
    expected = monitor.audit(path)["streams"]["default"]

    def live_once_judged():
        live = orjson.loads(deployment.calmon("status", "--json").stdout)["streams"]["default"]
        return live if live["window"]["n"] else None

    live = wait_until(live_once_judged, what="a verdict")
    assert live["overall"]["n"] == expected["overall"]["n"] == 8886
    assert round(live["overall"]["brier"], 6) == round(expected["overall"]["brier"], 6) == 0.214654
    for ours, theirs in zip(live["deciles"], expected["deciles"], strict=True):
        for name in ("n", "predicted", "observed", "z", "z_simple"):
            assert ours[name] == pytest.approx(theirs[name]), (name, ours, theirs)


def test_bad_records_are_set_aside_and_stop_nothing_even_after_a_restart(deployment):
    deployment.create_inputs(1, 1)
    worker = deployment.start_worker()
    deployment.produce(deployment.predictions, [record for record, _ in GOOD_AND_BAD])
    worker.wait_counts(predictions=11, pending=2)
    assert worker.stop() == 0
    deployment.produce(deployment.outcomes, [outcome("first"), outcome("last", 0)])

    report = worker.start().wait_ready().wait_counts(predictions=11, joined=2, pending=0)

    assert sum(report["counts"]["rejected"].values()) == 9
    rejected = deployment.read_json(f"{deployment.name}.rejected")
    expected = [(offset, reason) for offset, (_, reason) in enumerate(GOOD_AND_BAD) if reason]
    assert [(record["offset"], record["reason"]) for record in rejected] == expected
    assert (rejected[2]["topic"], rejected[2]["partition"], rejected[2]["value"]) == (deployment.predictions, 0, "{bad")
    served = [record["calibrated_probability"] for record in deployment.read_json(deployment.output)]
    assert served == [0.7, None, None, None, None, 0.5, 0.7]
    assert worker.metric("calmon_rejected_total", reason="empty") == [2]


def test_a_first_start_learns_from_the_backlog_and_emits_only_what_comes_later(deployment):
    deployment.create_inputs()
    deployment.produce(deployment.predictions, [prediction(i) for i in range(100)])
    deployment.produce(deployment.outcomes, [outcome(i) for i in range(100)])
    worker = deployment.start_worker()
    stamp = int(time.time() * 1000) - 5000
    headers = [("trace", b"abc"), ("trace", b"again")]
    record = b'{"run_id": "new", "predicted_probability": 0.70, "note": 1.10 }\n'
    deployment.produce(deployment.predictions, [record], key=lambda _: b"\xff", headers=headers, timestamp=stamp)
    deployment.produce(deployment.predictions, [prediction("old")], headers={"calmon-backfill": b""})

    worker.wait_counts(predictions=102, joined=100, pending=2)

    # The loop that serves never reads the backlog, so live predictions cannot wait for it.
    wait_until(lambda: worker.metric("calmon_stage_records_total", stage="calibrate") == [2], what="two live records")
    (message,) = deployment.read(deployment.output)
    assert (message.key(), message.headers(), message.timestamp()[1]) == (b"\xff", headers, stamp)
    assert message.value() == record[:-2] + b',"calibrated_probability":0.7,"calibrator_version":0}'


def test_records_that_the_output_would_refuse_do_not_block_it(deployment):
    deployment.create_topic(deployment.predictions, 1, {"message.timestamp.after.max.ms": str(10**12)})
    deployment.create_topic(deployment.outcomes)
    deployment.create_topic(deployment.output, 2, {"max.message.bytes": "5000"})
    worker = deployment.start_worker()
    deployment.produce(deployment.predictions, [prediction("large", text="x" * 6000)])
    deployment.produce(deployment.predictions, [prediction("ahead")], timestamp=int(time.time() * 1000) + 2 * 3_600_000)
    deployment.produce(deployment.predictions, [prediction(i, text="x" * 1000) for i in range(50)])

    assert worker.wait_counts(predictions=52)["counts"]["rejected"] == {"too_large": 1}
    assert {record["run_id"] for record in deployment.read_json(deployment.output)} == {"ahead", *range(50)}


def test_silence_at_the_horizon_is_a_negative_and_waiting_ids_expire(deployment, tmp_path):
    with Deployment(deployment.address, tmp_path) as impatient:
        for installation in (deployment, impatient):
            installation.create_inputs()
            installation.produce(installation.predictions, [prediction(i) for i in range(10)])
            installation.produce(installation.outcomes, [outcome(i) for i in range(3)])
        assuming = deployment.start_worker("--set", "join.horizon=2s", "--set", "join.missing_outcome=0", "--no-output")
        expiring = impatient.start_worker("--set", "join.max_wait=2s")

        assert assuming.wait_counts(joined=10, pending=0)["streams"]["default"]["overall"]["positives"] == 3
        assert not deployment.partitions(deployment.output)
        expiring.wait_counts(joined=3, expired=7, pending=0)
        impatient.produce(impatient.outcomes, [outcome(9)])
        expiring.wait_counts(joined=3, late=1, orphans=0)


def test_a_worker_waits_for_a_broker_that_is_away_at_its_start(tmp_path):
    cluster = Cluster()
    with closing(cluster), Deployment(cluster.address, tmp_path, {"log_level": 0}) as deployment:
        cluster.start()
        deployment.create_inputs(1, 1)
        cluster.kill()
        worker = deployment.start_worker(ready=False)
        wait_until(lambda: "cannot reach Kafka" in worker.logs(), what=worker.logs)
        readiness = worker.get("/readyz")
        assert readiness.status_code == 503 and f"cannot reach Kafka at {cluster.address}" in readiness.text
        assert worker.get("/healthz").status_code == 200 and worker.metric("calmon_broker_up") == [0]

        cluster.start()

        worker.wait_ready()
        deployment.produce(deployment.predictions, [prediction(1)])
        assert len(deployment.read(deployment.output, 1)) == 1


def test_wrong_set_ups_get_one_line_that_names_the_cause(deployment):
    def complaint(*arguments, status):
        worker = deployment.start_worker(*arguments, ready=False)
        assert worker.process.wait(60) == status
        (line,) = worker.logs().splitlines()
        return line

    assert "did you mean join.max_wait" in complaint("--set", "join.maxwait=1d", status=2)
    assert "No such configuration property" in complaint("--set", "kafka.nonsense=1", status=2)
    assert f"topic {deployment.predictions} does not exist" in complaint(status=1)
    deployment.create_inputs()
    assert "topics.create is false" in complaint("--set", "topics.create=false", status=1)
    deployment.create_topic(f"{deployment.name}.sums", 1, {"retention.ms": "1000"})
    assert "retention.ms=1000 and must have retention.ms=-1" in complaint(status=2)
