"""Damage to calmon's own topics stops the stage that meets it, and `calmon rebuild` mends it."""

import pytest
from confluent_kafka import OFFSET_END, TopicPartition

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
