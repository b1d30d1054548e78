import time

import numpy as np
import pytest
from click.testing import CliRunner
from confluent_kafka import Producer

from monitor.cli.main import main
from monitor.errors import UsageError
from monitor.join.batches import RowBatch
from monitor.join.shard import Shard
from monitor.kafka.admin.doctor.layout import check_topics
from monitor.kafka.admin.doctor.sizing import join_bytes, segment_bytes
from monitor.kafka.admin.doctor.survey import Survey, survey
from monitor.kafka.cluster import clients
from monitor.kafka.cluster.topics import STAGES, ensure_topics, names, new_topics
from monitor.kafka.runtime.admission import ensure_start
from monitor.records.fields import BACKFILL_HEADER
from monitor.records.rows import RowBuilder
from monitor.settings import DAY_MS, load_settings


def doctor(deployment, *arguments):
    result = CliRunner().invoke(main, ["doctor", *deployment.flags, *arguments], catch_exceptions=False)
    return result.exit_code, result.output


def settings_of(deployment, **more):
    topics = {role: getattr(deployment, role) for role in ("predictions", "outcomes", "output")}
    return load_settings({"brokers": deployment.address, "name": deployment.name} | topics | more)


def test_a_sound_setup_passes_with_its_real_rate_and_nothing_is_made(deployment):
    deployment.create_inputs()
    for day in range(10):  # the last week holds seven of these
        ids, stamp = range(day * 300, day * 300 + 300), int(time.time() * 1000 - (9.5 - day) * DAY_MS)
        forecasts = [{"run_id": i, "predicted_probability": 0.7} for i in ids]
        deployment.produce(deployment.predictions, forecasts, lambda record: str(record["run_id"]), timestamp=stamp)
        deployment.produce(
            deployment.outcomes, [{"run_id": i, "outcome_at_horizon": i % 2} for i in ids], timestamp=stamp
        )
    status, output = doctor(deployment, "--set=join.horizon=5d")
    assert status == 0 and "0 problems, 0 warnings" in output, output
    assert f"{deployment.predictions}: 300 records a day over the last 7d" in output
    expected = join_bytes(settings_of(deployment), 300, 300, 5 * DAY_MS)
    assert f"{expected / 1000:.1f} KB if outcomes come after join.horizon (5d)" in output
    topics = {topic for topic in deployment.admin.list_topics(timeout=60).topics if deployment.name in topic}
    assert topics == {deployment.predictions, deployment.outcomes}
    status, output = doctor(deployment, "--set=join.horizon=5d", "--set=join.max_memory=200KB")
    assert status == 0 and "run 2 workers, or set join.sample=0.59" in output


def test_a_backfill_is_not_taken_for_the_rate_of_traffic(deployment):
    deployment.create_inputs(1, 1)
    forecasts = [{"run_id": i, "predicted_probability": 0.7} for i in range(300)]
    deployment.produce(deployment.predictions, forecasts, headers=[(BACKFILL_HEADER, b"")])
    status, output = doctor(deployment)
    assert status == 0 and "ends with a backfill" in output and "records a day" not in output, output


def test_the_projection_is_what_the_join_holds():
    settings, size, now_ms = load_settings(), 7000, 1_700_000_000_000
    builder, stamps, ids = RowBuilder(settings), np.full(size, now_ms), list(range(size))
    forecasts = builder.forecasts({"id": ids, "probability": [0.5] * size}, stamps, now_ms)
    outcomes = builder.outcomes({"id": ids, "outcome": [1] * size}, stamps)
    shard = Shard(settings)
    shard.process([RowBatch(forecasts.rows, outcomes.rows, list(forecasts.labels))], now_ms)
    assert shard.nbytes == pytest.approx(join_bytes(settings, 1000, 1000, 0), rel=0.01)


def test_records_that_do_not_fit_are_explained_until_the_advice_is_followed(deployment):
    deployment.create_inputs(1, 1)
    deployment.produce(deployment.predictions, [{"key": i, "out": {"p": 78}, "\x1b[2J": 0} for i in range(50)])
    deployment.produce(deployment.outcomes, [{"key": i, "trace": -i - 1, "went": "up"} for i in range(50)])
    steps = [
        ("missing_id, such as partition 0 offset 49", r"the record has key, out.p, \x1b[2J", "--field=id=key"),
        ("missing_probability", "--field probability=FIELD", "--field=probability=out.p"),
        ("where probability is 78", "probability.scale=percent", "--set=probability.scale=percent"),
        ("no record has an outcome", "the record has key, trace, went", "--field=outcome=went"),
        ("where outcome is 'up'", "outcome.positive", "--set=outcome.positive=up"),
    ]
    flags = []
    for symptom, advice, flag in steps:
        status, output = doctor(deployment, *flags)
        assert status == 1 and symptom in output and advice in output, output
        flags.append(flag)
    status, output = doctor(deployment, *flags)
    assert status == 0 and "50 of 50 sampled outcomes join" in output
    status, output = doctor(deployment, *flags, "--field=outcomes.id=trace", "--field=model=modle")
    assert status == 0 and "no sampled outcome joins" in output and "no record has modle" in output


def test_framed_records_repeated_ids_and_only_positives_are_noticed(deployment):
    deployment.create_inputs(1, 1)
    deployment.produce(deployment.predictions, [{"run_id": i % 5, "predicted_probability": 0.5} for i in range(50)])
    deployment.produce(deployment.outcomes, [{"run_id": i, "outcome_at_horizon": 1} for i in range(200)])
    deployment.produce(deployment.outcomes, [b"\0\0\0\0\1\2"])
    status, output = doctor(deployment)
    assert status == 0 and "0 problems, 3 warnings" in output
    for advice in ("45 of 50 repeat an id", "join.missing_outcome=0", "set input.format and schema_registry.url"):
        assert advice in output


def test_topics_that_are_missing_or_wrong(deployment):
    deployment.create_topic(deployment.predictions)
    deployment.create_topic(f"{deployment.name}.sums", 2)
    status, output = doctor(deployment, "--set=topics.replication=5")
    assert status == 1
    for problem in (
        f"topic {deployment.outcomes} does not exist",
        ".sums has 2 partitions and must have 1",
        "and must have retention.ms=-1",
        "a worker cannot create topic",
        f"{deployment.predictions} holds no record",
    ):
        assert problem in output


def test_a_setting_that_differs_from_the_first_start(deployment):
    deployment.create_inputs(1, 1)
    settings = settings_of(deployment, **{"topics.partitions": 1})
    ensure_start(settings, clients.connect(settings), ensure_topics(settings))
    assert doctor(deployment)[0] == 0
    status, output = doctor(deployment, "--set=time.step=1h")
    assert status == 1 and "time.step was 86400000ms" in output


@pytest.mark.parametrize(
    ("given", "refused"),
    [
        ({"socket.timeout.ms": 5000}, None),
        ({"delivery.timeout.ms": 120_000, "transaction.timeout.ms": 120_000}, None),
        ({"delivery.timeout.ms": 120_000}, "delivery.timeout.ms"),
        ({"socket.timeout.ms": 60_000}, "socket.timeout.ms"),
        ({"queue.buffering.max.ms": 20_000}, "queue.buffering.max.ms"),
        ({"request.required.acks": 1}, "request.required.acks"),
        ({"max.poll.interval.ms": 5000}, "max.poll.interval.ms"),
        ({"session.timeout.ms": "45s"}, "session.timeout.ms"),
        ({"no.such.thing": 1}, "no.such.thing"),
    ],
)
def test_properties_pass_exactly_where_a_stage_takes_them(deployment, given, refused):
    deployment.create_inputs(1, 1)
    settings = settings_of(deployment, kafka={name: str(value) for name, value in given.items()})
    status, output = doctor(deployment, *(f"--set=kafka.{name}={value}" for name, value in given.items()))

    def start_stage():
        clients.stage_consumer(settings, deployment.name, 60).close()
        clients.stage_producer(settings, deployment.name, 10**6).init_transactions(60)

    if refused is None:
        start_stage()
        assert status == 0, output
    else:
        with pytest.raises(UsageError, match=f"^setting kafka.{refused}: ") as raised:
            start_stage()
        assert status == 1 and str(raised.value) in output, output


def test_timeouts_that_the_brokers_would_refuse(deployment):
    deployment.create_inputs(1, 1)
    status, output = doctor(
        deployment, "--set=kafka.transaction.timeout.ms=900001", "--set=kafka.session.timeout.ms=5000"
    )
    assert status == 1 and "2 problems" in output
    assert "kafka.transaction.timeout.ms is 900001, above the brokers' transaction.max.timeout.ms of 900000" in output
    assert "kafka.session.timeout.ms is 5000, below the brokers' group.min.session.timeout.ms of 6000" in output


def test_the_positions_topic_is_checked_and_its_real_segments_are_counted(deployment):
    deployment.create_inputs(1, 1)
    settings = settings_of(deployment, **{"topics.partitions": 1})
    admin, positions = clients.connect(settings), names(settings).positions
    assert segment_bytes(survey(settings, admin)) == (4 * 64 + 2 * 16 + len(STAGES) * 16) * 2**20
    deployment.create_topic(positions, 1, {"segment.bytes": str(100 * 2**20)})
    assert segment_bytes(survey(settings, admin)) == (4 * 64 + 2 * 16 + len(STAGES) * 100) * 2**20
    status, output = doctor(deployment)
    assert status == 1 and f"{positions} has 1 partitions and must have {len(STAGES)}" in output
    assert f"{positions} has cleanup.policy=delete and must have cleanup.policy=compact" in output


@pytest.fixture
def three_brokers():
    """librdkafka's mock cluster, where the predictions topic has three copies."""
    host = Producer({"test.mock.num.brokers": 3, "log_level": 0})
    brokers = host.list_topics("predictions", 60).brokers.values()
    yield ",".join(f"{broker.host}:{broker.port}" for broker in brokers)


@pytest.mark.parametrize(("given", "copies"), [({}, 3), ({"topics.replication": 2}, 2)])
def test_new_topics_have_the_copies_of_the_predictions_topic(three_brokers, given, copies):
    settings = load_settings({"brokers": three_brokers} | given)
    new = new_topics(clients.connect(settings), settings, [settings.output, *names(settings)], {})
    assert {topic.replication for topic in new} == {copies}


def test_too_few_copies_are_a_warning(deployment):
    deployment.create_inputs(1, 1)
    settings = settings_of(deployment)
    copies = {settings.predictions: 3, settings.output: 1}
    found = Survey(settings, clients.connect(settings), missing=[names(settings).rows], copies=copies)
    assert [finding.text for finding in check_topics(found) if finding.level == "warning"] == [
        f"replication is 1 for {settings.output}, below the cluster's 3",
        "new topics would have replication 1, below the cluster's 3",
    ]
