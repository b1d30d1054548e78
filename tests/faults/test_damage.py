"""Damage to calmon's own topics stops the stage that meets it, and `calmon rebuild` mends it."""

import pytest
from confluent_kafka import OFFSET_END, ConsumerGroupTopicPartitions, TopicPartition

from monitor.storage import wire
from tests.records.examples import outcome, prediction
from tests.services.support import wait_until

BATCH = 50


def lose_the_changelog(deployment):
    topic = f"{deployment.name}.join-changelog"
    everything = [TopicPartition(topic, number, OFFSET_END) for number in deployment.partitions(topic)]
    for answer in deployment.admin.delete_records(everything).values():
        answer.result(60)


def write_from_the_future(deployment):
    deployment.produce(f"{deployment.name}.sums", [bytes([wire.FORMAT + 1]) + b"what a later release writes"])


@pytest.mark.parametrize(
    ("damage", "stage", "advice"),
    [(lose_the_changelog, "join", "calmon rebuild"), (write_from_the_future, "judge", "upgrade")],
)
def test_a_damaged_stage_stops_while_calibration_goes_on_and_a_rebuild_mends_it(deployment, damage, stage, advice):
    def predict(batch):
        deployment.produce(deployment.predictions, [prediction(f"{batch}-{number}") for number in range(BATCH)])

    deployment.create_inputs()
    worker = deployment.start_worker()
    predict(0)
    worker.wait_counts(pending=BATCH)
    worker.stop()

    damage(deployment)
    worker.start()
    wait_until(lambda: f"stage {stage} has stopped" in worker.logs(), what=worker.logs)
    assert advice in worker.logs().partition(f"stage {stage} has stopped")[2].splitlines()[0]
    assert not worker.is_ready()
    predict(1)
    deployment.produce(deployment.outcomes, [outcome(f"0-{number}") for number in range(BATCH)])
    deployment.read(deployment.output, at_least=2 * BATCH)
    worker.stop()

    rebuilt = deployment.calmon("rebuild", "--yes")
    assert rebuilt.returncode == 0, rebuilt.stderr
    predict(2)
    worker.start().wait_ready().wait_counts(predictions=3 * BATCH, joined=BATCH, pending=2 * BATCH)
    emitted = [record["run_id"] for record in deployment.read_json(deployment.output, at_least=3 * BATCH)]
    assert len(emitted) == len(set(emitted)) == 3 * BATCH


def moves(deployment, stage, offset):
    """Whether the stage's group took this offset, as only an empty one does."""
    request = ConsumerGroupTopicPartitions(f"{deployment.name}.{stage}", [offset])
    (answer,) = deployment.admin.alter_consumer_group_offsets([request]).values()
    return not answer.exception(60) and not answer.result().topic_partitions[0].error


def test_serving_waits_for_an_offset_that_kafka_has_forgotten(deployment):
    deployment.create_inputs(1, 1)
    worker = deployment.start_worker()
    deployment.produce(deployment.predictions, map(prediction, range(BATCH)))
    worker.wait_counts(predictions=BATCH)
    worker.freeze()
    wait_until(lambda: moves(deployment, "calibrate", TopicPartition(deployment.predictions, 0, 10)), interval=0.5)
    worker.wake()
    wait_until(lambda: f"Kafka has lost offset {BATCH}" in worker.logs(), what=worker.logs)
    wait_until(lambda: "calibrate: restoring" in worker.get("/readyz").text)

    wait_until(lambda: moves(deployment, "calibrate", TopicPartition(deployment.predictions, 0, BATCH)))
    deployment.produce(deployment.predictions, [prediction(BATCH)])

    worker.wait_ready().wait_counts(predictions=BATCH + 1, duplicate_predictions=0)
    assert [record["run_id"] for record in deployment.read_json(deployment.output)] == list(range(BATCH + 1))


def test_a_new_worker_waits_for_the_offset_that_its_changelog_ends_at(deployment):
    deployment.create_inputs(1, 1)
    worker = deployment.start_worker()
    deployment.produce(deployment.predictions, map(prediction, range(BATCH)))
    worker.wait_counts(pending=BATCH)
    worker.stop()
    request = ConsumerGroupTopicPartitions(f"{deployment.name}.judge")
    (answer,) = deployment.admin.list_consumer_group_offsets([request]).values()
    (latest,) = answer.result(60).topic_partitions
    assert moves(deployment, "judge", TopicPartition(latest.topic, 0, 0))

    worker.start()
    wait_until(lambda: "Kafka has lost the latest offset" in worker.logs(), what=worker.logs)
    wait_until(lambda: moves(deployment, "judge", latest))
    deployment.produce(deployment.outcomes, map(outcome, range(BATCH)))

    worker.wait_ready().wait_counts(predictions=BATCH, joined=BATCH)
