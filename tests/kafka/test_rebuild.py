"""`calmon rebuild` where the inputs no longer hold the past, on Apache Kafka."""

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from monitor.errors import CalmonError
from monitor.kafka.admin.state import rebuild
from simulation.story import STREAM
from tests.kafka.test_backup import ignore, settings_of
from tests.kafka.test_cluster_faults import delete_topic, emitted, predict
from tests.records.examples import outcome, prediction
from tests.services.support import wait_until


def judged(worker, condition):
    def found():
        stream = worker.report()["streams"].get(STREAM)
        return stream if stream and condition(stream) else None

    return wait_until(found, what=lambda: f"{worker.report()['counts']}\n{worker.logs()[-3000:]}")


def is_drifting(stream):
    return stream["state"] == "drifting"


def events(deployment):
    return [(event["event"], event["ended_by"]) for event in deployment.read_json(f"{deployment.name}.incidents")]


@pytest.fixture
def stopped(deployment):
    """A worker that has read the demo's story, with its open incident, after which retention emptied the inputs."""
    assert deployment.calmon("feed", "--seconds", "0").returncode == 0
    deployment.produce(deployment.predictions, [prediction(i, stream=STREAM) for i in range(100)])
    worker = deployment.start_worker("--set", "topics.partitions=2")
    worker.wait_counts(predictions=len(deployment.read(deployment.predictions)), orphans=0)
    judged(worker, is_drifting)
    worker.before = worker.report()
    worker.stop()
    for topic in (deployment.predictions, deployment.outcomes):
        deployment.delete_records(topic)
    return worker


def test_intact_state_is_kept_and_is_dropped_only_with_a_backup(deployment, stopped, tmp_path):
    counts, file = stopped.before["counts"], tmp_path / "state.zip"
    refused = deployment.calmon("rebuild", "--yes", "--from-inputs")
    loss = f"This loses {counts['joined']:,} pairs from 182 days; and {counts['pending']:,} waiting forecasts."
    assert refused.returncode == 2 and loss in refused.stdout and "--backup FILE" in refused.stderr, refused.stdout

    kept = deployment.calmon("rebuild", "--yes", "--field", "segment=sector")
    assert "No pair is lost" in kept.stdout and "--from-inputs reads them again" in kept.stdout, kept.stderr
    deployment.produce(deployment.outcomes, map(outcome, range(100)))
    stopped.start().wait_ready().wait_counts(joined=counts["joined"] + 100, predictions=counts["predictions"])
    assert judged(stopped, is_drifting) and events(deployment) == [("opened", None)]
    stopped.stop()

    assert deployment.calmon("rebuild", "--yes", "--from-inputs", "--backup", file).returncode == 0
    assert file.stat().st_size and events(deployment) == [("opened", None), ("ended", "rebuild")]
    assert stopped.start().wait_ready().wait_counts(outcomes=100, predictions=0, input_lost=0)["streams"] == {}


def test_damage_costs_only_what_was_damaged(deployment, stopped, monkeypatch):
    counts, brier = stopped.before["counts"], stopped.before["streams"][STREAM]["overall"]["brier"]
    deployment.delete_records(f"{deployment.name}.join-changelog", {0: -1})
    deployment.produce(f"{deployment.name}.sums", [b"not calmon's"])
    refused = deployment.calmon("rebuild", "--yes")
    assert refused.returncode == 2 and "join-changelog[0] cannot be restored" in refused.stdout, refused.stderr
    assert f"{counts['joined']:,} pairs from 182 days" in refused.stdout.partition("will be kept")[0]

    plan = rebuild.plan(settings_of(deployment), False, ignore)
    lost = counts["pending"] - plan.found.pending
    assert 0.3 < lost / counts["pending"] < 0.7 and f"This loses {lost:,} waiting forecasts" in refused.stdout
    monkeypatch.setattr(rebuild, "trim", None)
    with pytest.raises(TypeError):
        rebuild.carry_out(plan)
    assert "Finished an interrupted rebuild" in deployment.calmon("rebuild", "--yes").stdout
    stopped.start().wait_ready().wait_counts(joined=counts["joined"], pending=plan.found.pending, expired=lost)
    assert judged(stopped, is_drifting)["join"]["pending"] == plan.found.pending
    assert events(deployment) == [("opened", None)]
    stopped.stop()

    deployment.delete_records(f"{deployment.name}.judge-changelog")
    assert deployment.calmon("rebuild", "--yes", "--accept-loss").returncode == 0
    stopped.start().wait_ready()
    wait_until(lambda: len(events(deployment)) == 3, what=stopped.logs)
    assert events(deployment) == [("opened", None), ("ended", "rebuild"), ("opened", None)]
    stream = judged(stopped, is_drifting)
    assert (stream["overall"]["n"], stream["overall"]["brier"]) == (counts["joined"], pytest.approx(brier))
    stopped.wait_counts(joined=counts["joined"], pending=plan.found.pending)


def test_a_deleted_registry_stops_the_judge_and_a_rebuild_serves_the_tables_again(deployment, stopped):
    stopped.start().wait_ready()
    judged(stopped, lambda stream: stream["calibrator"]["version"])
    predict(deployment, ["before"], stream=STREAM)
    (before,) = deployment.read_json(deployment.output, 1)

    deployment.admin.delete_topics([topic := f"{deployment.name}.calibrators"])[topic].result(60)

    wait_until(lambda: f"stage judge has stopped: topic {topic} was deleted" in stopped.logs(), what=stopped.logs)
    stopped.stop()
    assert "pins and earlier versions" in deployment.calmon("rebuild", "--yes").stdout
    assert deployment.calmon("rebuild", "--yes", "--accept-loss").returncode == 0
    predict(deployment, ["after"], stream=STREAM)
    stopped.start().wait_ready()
    served = {record["run_id"]: record for record in deployment.read_json(deployment.output, 2)}
    assert served["after"]["calibrated_probability"] == before["calibrated_probability"]
    assert served["after"]["calibrator_version"] == 1


def test_another_input_goes_on_by_time_and_an_operators_work_counts_as_a_loss(deployment):
    deployment.create_inputs(1, 1)
    deployment.create_topic(mirror := f"{deployment.name}-mirror")
    worker = deployment.start_worker("--set", "topics.partitions=1")
    for topic in (mirror, deployment.predictions):
        deployment.produce(topic, [prediction(i, stream="old") for i in range(10)])
    worker.wait_counts(pending=10)
    assert "Renamed." in deployment.calmon("stream", "rename", "old", "new").stdout
    deployment.produce(mirror, [prediction(i, stream="old") for i in range(10, 15)])  # the producers have moved
    worker.stop()
    deployment.predictions = mirror

    kept = deployment.calmon("rebuild", "--yes")

    assert "loses 1 rename" in kept.stdout and f"first 10 records of {mirror}" in kept.stdout, kept.stderr
    report = deployment.start_worker().wait_counts(predictions=15, pending=15, duplicate_predictions=0)
    assert list(report["streams"]) == ["new"]


def test_a_rebuild_waits_out_open_transactions_and_refuses_a_plan_that_is_out_of_date(deployment):
    def leave_open(transactional_id):
        timeout_ms = 600_000 if transactional_id.endswith("rebuild") else 5000
        producer = Producer(
            deployment.client | {"transactional.id": transactional_id, "transaction.timeout.ms": timeout_ms}
        )
        producer.init_transactions(30)
        producer.begin_transaction()
        return producer

    deployment.create_inputs(1, 1)
    worker = deployment.start_worker("--set", "topics.partitions=1")
    predict(deployment, range(5))
    worker.wait_counts(pending=5)
    worker.stop()
    plan = rebuild.plan(settings_of(deployment), False, ignore)
    predict(deployment, range(5, 10))
    worker.start().wait_ready().wait_counts(pending=10)
    worker.stop()
    with pytest.raises(CalmonError, match="has run meanwhile"):
        rebuild.carry_out(plan)

    delete_topic(deployment, f"{deployment.name}.positions")
    predict(deployment, range(10, 15))
    killed_rebuild, killed_worker = leave_open(f"{deployment.name}.rebuild"), leave_open(f"{deployment.name}.killed")
    killed_rebuild.produce(f"{deployment.name}.control", b"never committed")
    killed_rebuild.flush(30)
    member = Consumer(deployment.client | {"group.id": deployment.groups["calibrate"]}).consumer_group_metadata()
    killed_worker.send_offsets_to_transaction([TopicPartition(deployment.predictions, 0, 15)], member, 30)

    done = deployment.calmon("rebuild", "--yes")

    assert done.returncode == 0 and "Damaged" not in done.stdout, done.stdout + done.stderr
    worker.start().wait_ready().wait_counts(predictions=15, pending=15)
    assert emitted(deployment) == list(range(15))
