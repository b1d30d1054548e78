"""Clusters unlike the usual one: Kafka 3.9 with a policy on new topics, odd limits, and passing troubles."""

import time
from concurrent.futures import Future

import pytest
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AclBinding

from monitor.errors import CalmonError, UnavailableError, UsageError
from monitor.kafka.admin.doctor.access import check_access
from monitor.kafka.admin.doctor.survey import Survey
from monitor.kafka.cluster import clients
from monitor.kafka.cluster.acls import first_denial
from monitor.kafka.cluster.topics import MissingTopicError, ensure_topics, names, specs, stamp_range_ms, topic_configs
from monitor.settings import DAY_MS, HOUR_MS
from tests.cli.test_send_and_export import export
from tests.kafka.test_doctor import doctor, settings_of
from tests.records.examples import outcome, prediction
from tests.services.deployment import Deployment
from tests.services.kafka import Cluster, kafka_classpath
from tests.services.support import ROOT, run_tool, wait_until

ONE_SHARD = {"topics.partitions": 1}


@pytest.fixture(scope="module")
def hosted(tmp_path_factory):
    classes = tmp_path_factory.mktemp("policy")
    run_tool("javac", "-cp", kafka_classpath("kafka3"), "-d", classes, ROOT / "tests/services/TopicPolicy.java")
    properties = {
        "create.topic.policy.class.name": "TopicPolicy",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
    }
    with Cluster(release="kafka3", plugins=[classes], properties=properties) as cluster:
        yield cluster


def installed(cluster, folder, name=None):
    deployment = Deployment(cluster.address, folder, name=name)
    deployment.create_inputs(1, 1)
    return deployment


def test_a_worker_on_kafka_3_does_without_refused_tuning_and_emits_old_predictions(hosted, tmp_path):
    with installed(hosted, tmp_path) as site:
        site.create_topic(site.output, 1, {"message.timestamp.difference.max.ms": str(HOUR_MS)})
        status, output = doctor(site)
        assert status == 0 and "refuses min.cleanable.dirty.ratio=0.2, segment.bytes=16777216, which" in output, output
        worker = site.start_worker("--set=topics.partitions=1")
        now_ms = int(time.time() * 1000)
        stamps = [now_ms - DAY_MS, now_ms + 2 * HOUR_MS, now_ms - HOUR_MS // 2]
        for number, stamp in enumerate(stamps):
            site.produce(site.predictions, [prediction(number)], timestamp=stamp)
        site.produce(site.outcomes, [outcome(number, True) for number in range(3)])

        emitted = [message.timestamp()[1] for message in site.read(site.output, at_least=3)]

        assert len(emitted) == 3 and emitted[2] == stamps[2]
        assert all(now_ms <= stamp <= time.time() * 1000 for stamp in emitted[:2])
        worker.wait_counts(joined=3)
        assert "without segment.bytes=16777216, min.cleanable.dirty.ratio=0.2" in worker.logs()
        settings = settings_of(site)
        configs = topic_configs(site.admin, settings, names(settings))
        assert all(spec.required.items() <= configs[topic].items() for topic, spec in specs(settings).items())
        tuning = [configs[names(settings).reports][name] for name in ("segment.ms", "segment.bytes")]
        assert tuning == ["1800000", str(64 * 2**20)]
        assert doctor(site)[0] == 0


def test_the_clusters_defaults_stand_in_where_no_value_is_taken(hosted, tmp_path):
    site = installed(hosted, tmp_path, "untuned")
    settings = settings_of(site, **ONE_SHARD)
    commands = doctor(site, "--set=topics.create=false")[1].split("kafka-topics.sh")[1:]
    assert len(commands) == len(names(settings)) + 1
    assert not [command for command in commands if "--config segment.bytes" in command]
    assert doctor(site)[0] == 0
    ensure_topics(settings)
    config = topic_configs(site.admin, settings, [names(settings).reports])[names(settings).reports]
    assert (config["segment.bytes"], config["segment.ms"]) == (str(2**30), "1800000")


@pytest.mark.parametrize(
    ("name", "cause"),
    [("expiring", "the cluster refuses retention.ms=-1, which calmon needs: Not on"), ("closed", "Not on")],
)
def test_a_required_setting_does_not_give_way(hosted, tmp_path, name, cause):
    site = installed(hosted, tmp_path, name)
    status, output = doctor(site)
    with pytest.raises(CalmonError, match=f"^cannot create topic {name}.control: {cause}") as raised:
        ensure_topics(settings_of(site, **ONE_SHARD))
    assert not isinstance(raised.value, UnavailableError)
    assert status == 1 and str(raised.value) in output
    assert not site.partitions(f"{name}.control")


@pytest.mark.parametrize(("user", "operation"), [("someone-else", "READ"), ("ANONYMOUS", "DESCRIBE")])
def test_export_goes_on_without_an_output_that_it_may_not_read(hosted, tmp_path, user, operation):
    site = installed(hosted, tmp_path)
    site.create_topic(site.output)
    site.produce(site.predictions, [prediction(1)])
    site.produce(site.output, [prediction(1, calibrated_probability=0.5, calibrator_version=1)])
    only_acl = AclBinding("TOPIC", site.output, "LITERAL", f"User:{user}", "*", operation, "ALLOW")
    site.admin.create_acls([only_acl])[only_acl].result(60)

    done = wait_until(lambda: "not allowed" in (done := export(site, "-")).stderr and done)

    assert f"are empty: not allowed to Read topic {site.output}.\n" in done.stderr
    assert done.stdout.splitlines()[1].startswith("1,0.7,") and done.stdout.endswith(",,\n")


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"difference": 5}, (5, 5)),  # up to Kafka 3.5
        ({"difference": 5, "before": 9, "after": 2**63 - 1}, (9, 5)),
        ({"before": 2**63 - 1, "after": 0}, (2**62, 0)),  # from 4.0
    ],
)
def test_each_releases_limits_on_timestamps(limits, expected):
    assert stamp_range_ms({f"message.timestamp.{side}.max.ms": str(ms) for side, ms in limits.items()}) == expected


@pytest.mark.parametrize("limit", [512, 2**31 - 1])
def test_a_stage_writes_to_an_output_with_the_least_or_the_greatest_limit(deployment, limit):
    deployment.create_inputs(1, 1)
    deployment.create_topic(deployment.output, 1, {"max.message.bytes": str(limit)})
    settings = settings_of(deployment, **ONE_SHARD)
    producer = clients.stage_producer(settings, deployment.name, ensure_topics(settings).largest_output)
    producer.init_transactions(60)
    producer.begin_transaction()
    for size in range(100, 300, 10):
        producer.produce(deployment.output, b"x" * size)
    producer.commit_transaction(60)
    assert len(deployment.read(deployment.output, at_least=20)) == 20


def test_an_output_too_small_for_any_prediction_is_named(deployment):
    deployment.create_inputs(1, 1)
    deployment.create_topic(deployment.output, 1, {"max.message.bytes": "1"})
    with pytest.raises(UsageError, match=f"^topic {deployment.output} has max.message.bytes=1, ") as raised:
        ensure_topics(settings_of(deployment, **ONE_SHARD))
    status, output = doctor(deployment)
    assert status == 1 and str(raised.value) in output


def test_missing_topics_and_missing_brokers_are_worth_waiting_for(deployment):
    with pytest.raises(MissingTopicError, match="name another with --predictions"):
        ensure_topics(settings_of(deployment))
    deployment.create_inputs(1, 1)
    with pytest.raises(MissingTopicError, match=r"topics\.create is false"):
        ensure_topics(settings_of(deployment, **{"topics.create": False}))
    with pytest.raises(UnavailableError, match=r"cannot create topic .* replication factor"):
        ensure_topics(settings_of(deployment, **{"topics.replication": 3}))


@pytest.mark.parametrize(
    ("call", "code"),
    [("create_topics", None), ("create_topics", KafkaError.NOT_CONTROLLER), ("describe_configs", None)],
)
def test_a_call_that_fails_in_passing_or_is_never_answered_can_be_made_again(deployment, monkeypatch, call, code):
    def troubled(asked, **_):
        answer = Future()
        if code:
            answer.set_exception(KafkaException(KafkaError(code)))
        return {getattr(item, "topic", item): answer for item in asked}

    deployment.create_inputs(1, 1)
    settings = settings_of(deployment, **ONE_SHARD)
    admin = clients.connect(settings)
    if call == "describe_configs":
        ensure_topics(settings, admin)
    with monkeypatch.context() as patch, pytest.raises((UnavailableError, KafkaException)):
        patch.setattr(admin, call, troubled)
        patch.setattr(clients, "TIMEOUT_SECONDS", 0.05)
        ensure_topics(settings, admin)
    assert ensure_topics(settings, admin).shards == 1


def test_a_question_about_permissions_that_is_never_answered_is_given_up(deployment, monkeypatch):
    deployment.create_inputs(1, 1)
    settings = settings_of(deployment)
    admin = clients.connect(settings)
    monkeypatch.setattr(admin, "describe_topics", lambda *_, **__: {settings.predictions: Future()})
    monkeypatch.setattr(admin, "describe_consumer_groups", lambda *_, **__: {deployment.name: Future()})
    monkeypatch.setattr(clients, "TIMEOUT_SECONDS", 0.05)
    assert first_denial(settings, admin) is None
    with pytest.raises(KafkaException, match="did not answer"):
        list(check_access(Survey(settings, admin)))
