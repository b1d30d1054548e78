"""The dull things that happen to every cluster, on Apache Kafka."""

import time

from confluent_kafka import ConsumerGroupTopicPartitions, Producer, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from tests.records.examples import encoded, outcome, prediction
from tests.services.support import wait_until

SILENCE = ("--set", "join.horizon=2s", "--set", "join.missing_outcome=0")


def predict(deployment, ids, **fields):
    deployment.produce(deployment.predictions, [prediction(i, **fields) for i in ids])


def emitted(deployment, at_least=0):
    return [record["run_id"] for record in deployment.read_json(deployment.output, at_least)]


def delete_topic(deployment, topic):
    deployment.admin.delete_topics([topic])[topic].result(60)
    wait_until(lambda: not deployment.partitions(topic), what=f"{topic} to go")


def delete_groups(deployment):
    for answer in deployment.admin.delete_consumer_groups(list(deployment.groups.values())).values():
        answer.result(60)


def test_records_that_retention_took_are_counted_once_and_everything_goes_on(deployment):
    deployment.create_inputs(1, 1)
    worker = deployment.start_worker()
    predict(deployment, range(20))
    deployment.produce(deployment.outcomes, map(outcome, range(10)))
    assert worker.wait_counts(joined=10, pending=10)["input_lost_at"] is None
    worker.stop()
    predict(deployment, range(20, 25))
    deployment.produce(deployment.outcomes, map(outcome, range(10, 15)))
    deployment.delete_records(deployment.predictions, {0: 22})
    deployment.delete_records(deployment.outcomes, {0: 11})

    report = worker.start().wait_ready().wait_counts(input_lost=3, predictions=23, joined=14, pending=9)

    assert report["input_lost_at"] and f"2 records of {deployment.predictions}[0] left Kafka" in worker.logs()
    worker.stop()
    predict(deployment, [25])
    again = worker.start().wait_ready().wait_counts(input_lost=3, predictions=24)
    assert again["input_lost_at"] == report["input_lost_at"] and worker.metric("calmon_input_lost_total") == [3]
    assert emitted(deployment) == [*range(20), *range(22, 26)]


def test_a_lost_report_is_not_taken_for_silence(deployment):
    deployment.create_inputs(1, 1)
    worker = deployment.start_worker(*SILENCE)
    predict(deployment, ["silent"])
    worker.wait_counts(joined=1)
    worker.stop()
    predict(deployment, ["lost", "reported"])
    deployment.produce(deployment.outcomes, [outcome("lost"), outcome("reported")])
    deployment.delete_records(deployment.outcomes, {0: 1})

    worker.start().wait_ready().wait_counts(input_lost=1, unobserved=1, joined=2, pending=0)

    predict(deployment, ["silent again"])
    stream = worker.wait_counts(unobserved=1, joined=3)["streams"]["default"]
    assert (stream["overall"]["n"], stream["overall"]["positives"]) == (3, 1)


def test_topics_that_are_made_again_are_read_from_their_start(deployment):
    deployment.create_inputs(2, 2)
    worker = deployment.start_worker()
    deployment.produce(deployment.predictions, map(prediction, range(1000)), partition=0)
    deployment.produce(deployment.outcomes, map(outcome, range(100)), partition=0)
    worker.wait_counts(joined=100)

    worker.freeze()  # its clients wake at the old offsets, which the new topics have too
    for topic in (deployment.predictions, deployment.outcomes):
        delete_topic(deployment, topic)
    deployment.create_inputs(1, 1)
    predict(deployment, range(1000, 2500))
    deployment.produce(deployment.outcomes, map(outcome, range(100, 2000)))
    worker.wake()

    report = worker.wait_counts(predictions=2500, outcomes=2000, joined=2000, input_lost=0, duplicate_predictions=0)
    assert report["input_lost_at"]  # nobody can tell what else the old topics were sent
    worker.stop()
    delete_topic(deployment, deployment.predictions)
    worker.start()
    wait_until(lambda: f"waits: topic {deployment.predictions} does not exist" in worker.logs(), what=worker.logs)
    deployment.create_topic(deployment.predictions)
    predict(deployment, range(2500, 4500))
    worker.wait_ready().wait_counts(predictions=4500, input_lost=0)
    worker.stop()
    delete_topic(deployment, f"{deployment.name}.positions")  # the groups' offsets are in the newest topic
    predict(deployment, [4500])
    worker.start().wait_ready().wait_counts(predictions=4501)
    assert sorted(emitted(deployment)) == list(range(4501))


def test_no_one_record_of_where_the_stages_stand_is_needed(deployment):
    def rewind_groups():
        for stage, group in deployment.groups.items():
            offsets = [TopicPartition(at.topic, at.partition, 0) for at in deployment.committed(stage)]
            request = ConsumerGroupTopicPartitions(group, offsets)
            deployment.admin.alter_consumer_group_offsets([request])[group].result(60)
            assert {at.offset for at in deployment.committed(stage)} == {0}

    deployment.create_inputs(1, 1)
    worker = deployment.start_worker("--set", "topics.partitions=2")
    predict(deployment, range(10))
    worker.wait_counts(pending=10)
    mishaps = (
        lambda: delete_groups(deployment),
        rewind_groups,  # as a coordinator does that answers before it has loaded its log
        lambda: delete_topic(deployment, f"{deployment.name}.control"),
        lambda: deployment.produce(f"{deployment.name}.positions", [b"stray"], key=bytes, partition=0),
        lambda: delete_topic(deployment, f"{deployment.name}.positions"),
    )
    for count, mishap in enumerate(mishaps, 1):
        worker.stop()
        predict(deployment, range(10 * count, 10 * count + 10))
        deployment.produce(deployment.outcomes, map(outcome, range(10 * count - 10, 10 * count)))
        mishap()
        expected = {"predictions": 10 * count + 10, "outcomes": 10 * count, "joined": 10 * count, "pending": 10}
        worker.start().wait_ready().wait_counts(**expected)
    assert emitted(deployment) == list(range(60))


def test_a_worker_with_other_settings_refuses_to_join_unless_it_replaces_the_others(deployment):
    deployment.create_inputs(2, 1)
    quick = ("--set", "kafka.session.timeout.ms=6000")
    first = deployment.start_worker("--set", "rollout=ours")
    mistakes = {
        "no_output": ["--no-output"],
        "output": ["--set", "output=elsewhere"],
        "fields.predictions.probability": ["--field", "probability=score"],
        "time.step": ["--set", "time.step=1h"],
    }
    strays = {name: deployment.start_worker(*quick, *flags, ready=False) for name, flags in mistakes.items()}
    assert "setting no_output is true here" in deployment.calmon("doctor", "--no-output").stdout
    for name, stray in strays.items():
        assert stray.process.wait(60) == 2 and f" {name} " in stray.logs().splitlines()[-1], stray.logs()
    predict(deployment, range(100))
    assert sorted(emitted(deployment, 100)) == list(range(100))

    second = deployment.start_worker("--set", "rollout=ours", "--field", "probability=score")
    assert first.stop() == 0
    predict(deployment, range(100, 200), score=0.25)
    second.wait_counts(predictions=200)
    assert sum(record["calibrated_probability"] == 0.25 for record in deployment.read_json(deployment.output)) == 100


def test_the_output_is_made_again_and_its_new_limit_is_followed(deployment):
    deployment.create_inputs(1, 1)
    worker = deployment.start_worker()
    predict(deployment, range(5))
    emitted(deployment, 5)

    deployment.admin.delete_topics([deployment.output])[deployment.output].result(60)
    wait_until(lambda: f"topic {deployment.output} was deleted" in worker.logs(), what=worker.logs)
    predict(deployment, range(5, 10))
    assert emitted(deployment, 5) == list(range(5, 10))

    lowered = ConfigEntry("max.message.bytes", "5000", incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource("topic", deployment.output, incremental_configs=[lowered])
    deployment.admin.incremental_alter_configs([resource])[resource].result(60)
    time.sleep(0.5)  # for the broker to apply it
    predict(deployment, ["large"], text="x" * 6000)
    predict(deployment, range(10, 60), text="x" * 1000)
    assert worker.wait_counts(predictions=61)["counts"]["rejected"] == {"too_large": 1}
    assert emitted(deployment) == list(range(5, 60))
    assert f"topic {deployment.output} now has max.message.bytes=5000" in worker.logs()


def test_an_open_transaction_upstream_shows_as_lag_and_is_not_silence(deployment):
    deployment.create_inputs(1, 1)
    worker = deployment.start_worker(*SILENCE)
    upstream = Producer(deployment.client | {"transactional.id": f"{deployment.name}-upstream"})
    upstream.init_transactions(30)
    predict(deployment, ["early"])
    upstream.begin_transaction()
    for i in range(7):
        upstream.produce(deployment.predictions, encoded(prediction(i)))
    upstream.produce(deployment.outcomes, encoded(outcome("early")))
    upstream.flush(30)

    wait_until(lambda: worker.metric("calmon_stage_lag_records", stage="calibrate") == [7], what="the lag")
    time.sleep(8)  # past the horizon, and the heartbeat that would move the join's clock
    assert worker.report()["counts"]["pending"] == 1

    upstream.commit_transaction(30)
    assert emitted(deployment, 8) == ["early", *range(7)]
    wait_until(lambda: worker.metric("calmon_stage_lag_records", stage="calibrate") == [0], what="no lag")
