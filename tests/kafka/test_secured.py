"""TLS, SASL and ACLs on Apache Kafka. Every user holds only what `calmon doctor` says to grant."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import orjson
import pytest
import trustme
from click.testing import CliRunner
from confluent_kafka.admin import AclBinding, AclOperation

from monitor.cli.main import main
from monitor.errors import CalmonError
from monitor.kafka.cluster import clients
from monitor.settings import load_settings
from tests.services.deployment import Deployment
from tests.services.secured import PASSWORD, SecuredCluster, bindings_of, options_of
from tests.services.support import free_port, wait_until

WRONG = "n0t-the-password"
PAIRS = 20
ADVICE = "calmon doctor lists the ACLs needed"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with SecuredCluster(tmp_path_factory.mktemp("secured")) as cluster:
        yield cluster


@pytest.fixture
def install(cluster, tmp_path):
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(Installation(cluster, tmp_path, settings))


class Installation(Deployment):
    """calmon comes in through a secured listener as `user`, and the test's own clients through the open one."""

    def __init__(self, cluster, folder, settings):
        super().__init__(cluster.open, folder)
        self.cluster, self.settings, self.kafka = cluster, {"topics.partitions": 1} | settings, {}
        self.create_inputs(1, 1)

    @property
    def flags(self):
        settings = self.settings | {f"kafka.{name}": value for name, value in self.kafka.items()}
        return [*super().flags, *(f"--set={name}={value}" for name, value in settings.items())]

    def acls(self, role):
        lines = CliRunner().invoke(main, ["doctor", "--acls", role, *self.flags]).stdout.splitlines()
        return bindings_of(lines[1:], f"{self.name}-{role}")

    def become(self, role, login="oauth", acls=None):
        self.kafka = getattr(self.cluster, login)(f"{self.name}-{role}")
        self.address = self.cluster.mutual_tls if login == "certificate" else self.cluster.sasl
        self.cluster.grant(self.acls(role) if acls is None else acls)
        return self

    def feed(self, first=0):
        ids = range(first, first + PAIRS)
        self.produce(self.predictions, [{"run_id": i, "predicted_probability": 0.7} for i in ids])
        self.produce(self.outcomes, [{"run_id": i, "outcome_at_horizon": i % 2} for i in ids])

    def succeeds(self, *arguments):
        done = CliRunner().invoke(main, [*map(str, arguments), *self.flags], catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout

    def assert_refused(self, *arguments):
        done = self.calmon(*arguments)
        assert done.returncode == 1 and ADVICE in done.stderr, done.stderr
        assert len([line for line in done.stderr.splitlines() if not line.endswith("%")]) == 1  # apart from progress


def test_scram_worker_and_each_command_with_its_least_acls(install, tmp_path):
    site = install().become("worker", "scram")
    site.feed()
    assert "0 problems" in site.succeeds("doctor")
    worker = site.start_worker("--emit-from=earliest", "--set=log.level=debug", "--set=kafka.debug=all")
    worker.wait_counts(joined=PAIRS)
    assert len(site.read(site.output, PAIRS)) == PAIRS
    shown = [site.succeeds("doctor"), *(worker.get(path).text for path in ("/", "/api/report", "/metrics", "/readyz"))]
    assert "a worker is allowed all that it needs" in shown[0]
    assert worker.stop() == 0
    entries = list(map(orjson.loads, worker.logs().splitlines()))
    assert {entry["level"] for entry in entries} == {"debug", "info"}
    assert any(entry["logger"] == "monitor.librdkafka" and "SCRAM" in entry["message"] for entry in entries)
    assert not [text for text in (*shown, worker.logs()) if PASSWORD in text]

    table, log, exported = tmp_path / "table.json", tmp_path / "log.csv", tmp_path / "exported.jsonl"
    table.write_text('{"raw": [0, 1], "calibrated": [0.1, 0.9]}')
    log.write_text("run_id,predicted_probability,asof_ts,outcome_at_horizon\nold,0.6,2024-01-01,1\n")
    assert orjson.loads(site.become("viewer").succeeds("status", "--json"))["counts"]["joined"] == PAIRS
    site.succeeds("calibrator", "list")
    assert "default" in site.succeeds("stream", "list")
    site.assert_refused("accept", "default")
    site.assert_refused("calibrator", "import", "default", table)
    site.assert_refused("send", log)
    site.become("operator").succeeds("accept", "default")
    site.succeeds("calibrator", "import", "default", table, "--promote")
    site.assert_refused("export", exported)
    site.become("send").succeeds("send", log)
    site.assert_refused("status")
    site.become("export").succeeds("export", exported)
    assert len(exported.read_text().splitlines()) == PAIRS + 1
    site.assert_refused("send", log)
    site.assert_refused("backup", tmp_path / "state.zip")
    site.become("backup").succeeds("backup", tmp_path / "state.zip")
    site.assert_refused("rebuild", "--yes", "--from-inputs")
    assert site.read(f"{site.name}.join-changelog")
    site.become("rebuild").succeeds("rebuild", "--yes", "--from-inputs")
    install().become("rebuild").succeeds("restore", tmp_path / "state.zip")


def test_oauth_worker_on_topics_made_beforehand_outlives_its_tokens(install, cluster, monkeypatch):
    site = install(**{"topics.create": "false"}).become("worker")
    assert AclOperation.CREATE not in {acl.operation for acl in site.acls("worker")}
    refused, doctor = site.calmon("run", "--listen=127.0.0.1:0"), site.calmon("doctor")
    assert refused.returncode == doctor.returncode == 1 and "topics.create is false" in refused.stderr
    for made in (options_of(line) for line in doctor.stdout.splitlines() if "kafka-topics.sh" in line):
        config = dict(pair.split("=") for pair in made["--config"])
        site.create_topic(made["--topic"][0], int(made["--partitions"][0]), config)
    assert "0 problems" in site.succeeds("doctor")

    monkeypatch.setattr(cluster.identity, "lifetime_seconds", 10)
    worker = site.start_worker("--set=log.level=debug")
    time.sleep(cluster.identity.lifetime_seconds)  # every token that it began with has expired
    site.feed()
    worker.wait_counts(joined=PAIRS)
    assert len(site.read(site.output, PAIRS)) == PAIRS
    assert worker.stop() == 0 and "OAUTHBEARER" in worker.logs()
    assert not [secret for secret in (PASSWORD, *cluster.identity.tokens) if secret in worker.logs()]


def test_a_login_that_fails_later_is_logged_with_its_cause(cluster, monkeypatch, caplog):
    monkeypatch.setattr(cluster.identity, "lifetime_seconds", 4)
    admin = clients.connect(load_settings({"brokers": cluster.sasl, "kafka": cluster.oauth("someone")}))
    cluster.identity.stop()
    try:
        wait_until(lambda: admin.poll(0.1) >= 0 and "Failed to acquire SASL OAUTHBEARER token" in caplog.text)
    finally:
        cluster.identity.start()


def test_mutual_tls(install):
    site = install().become("worker", "certificate")
    site.feed()
    assert f"{PAIRS} of {PAIRS} sampled outcomes join" in site.succeeds("doctor")


def test_each_acl_is_needed_and_its_lack_is_named(install):
    def without(number):
        site = install()
        acls = site.acls("worker")
        gone = acls[number]
        # Describe stays, so that the refusal comes as late as it can.
        resource = gone.restype, gone.name, gone.resource_pattern_type
        acls[number] = AclBinding(*resource, gone.principal, "*", AclOperation.DESCRIBE, gone.permission_type)
        site.become("worker", acls=acls).feed()
        worker = site.start_worker("--emit-from=earliest", ready=False)
        if gone.operation == AclOperation.DELETE:  # it is first missed at a trim, a minute later
            worker.wait_ready()
        else:
            wait_until(lambda: ADVICE in worker.logs(), 90, lambda: f"a refusal of {gone}:\n{worker.logs()}")
            assert gone.name in next(line for line in worker.logs().splitlines() if ADVICE in line), worker.logs()
            assert "Traceback" not in worker.logs()
            wait_until(lambda: not worker.running or not worker.is_ready(), what="the worker to fail")
        worker.kill()
        doctor = site.calmon("doctor")
        problems = [line for line in doctor.stdout.splitlines() if line.startswith("  problem")]
        assert doctor.returncode == 1 and gone.name in problems[0], doctor.stdout
        assert f"not allowed to {gone.operation.name.title().replace('_', '')} " in problems[0]

    with ThreadPoolExecutor(3) as pool:
        assert len(list(pool.map(without, range(len(install().acls("worker")))))) == 12


def test_doctor_registers_no_transaction_and_no_group(install, cluster):
    site = install().become("worker")
    site.feed()
    site.succeeds("doctor")
    groups = [group.group_id for group in cluster.admin.list_consumer_groups().result(60).valid]
    transactions = [message.key() for message in site.read("__transaction_state")]
    assert not [name for name in (*groups, *map(str, transactions)) if site.name in name]


def test_each_failure_to_connect_names_its_cause(cluster, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    scram, oauth, certificate = cluster.scram("someone"), cluster.oauth("someone"), cluster.certificate("someone")
    nowhere = f"127.0.0.1:{free_port()}"
    cases = [
        (cluster.sasl, scram | {"sasl.password": WRONG}, "check kafka.sasl.username and kafka.sasl.password"),
        (cluster.sasl, scram | {"sasl.mechanism": "PLAIN"}, "supported mechanisms: SCRAM-SHA-512"),
        (cluster.sasl, scram | {"sasl.mechanism": None}, "set kafka.sasl.mechanism"),
        (cluster.sasl, scram | {"security.protocol": None}, "kafka.security.protocol (PLAINTEXT)"),
        (cluster.open, scram, "kafka.security.protocol (SASL_SSL)"),
        (cluster.sasl, scram | {"ssl.ca.location": tmp_path / "other.pem"}, "certificate could not be verified"),
        (cluster.sasl, scram | {"ssl.ca.location": tmp_path / "none.pem"}, "there is no file"),
        (cluster.sasl, oauth | {"sasl.oauthbearer.client.secret": WRONG}, "invalid_client"),
        (cluster.sasl, oauth | {"sasl.oauthbearer.token.endpoint.url": f"http://{nowhere}"}, "OAUTHBEARER token"),
        (cluster.sasl, oauth | {"sasl.oauthbearer.method": None}, "set kafka.sasl.oauthbearer.method=oidc"),
        (cluster.mutual_tls, certificate | {"ssl.key.password": WRONG}, "kafka.ssl.key.password"),
        (cluster.mutual_tls, {"security.protocol": "SSL", "ssl.ca.location": cluster.ca}, "wants a certificate"),
        (nowhere, {}, "Connection refused"),
    ]

    def attempt(brokers, kafka, cause):
        with pytest.raises(CalmonError) as raised:
            clients.connect(load_settings({"brokers": brokers, "kafka": {k: v for k, v in kafka.items() if v}}))
        line = str(raised.value)
        assert cause in line and not [text for text in ("\n", PASSWORD, WRONG) if text in line], line

    with ThreadPoolExecutor(len(cases)) as pool:
        list(pool.map(attempt, *zip(*cases, strict=True)))


def test_a_wrong_password_ends_a_command_with_one_line_and_makes_a_worker_wait(install):
    site = install().become("worker", "scram")
    site.kafka["sasl.password"] = WRONG
    done = site.calmon("status")
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "invalid credentials" in done.stderr
    worker = site.start_worker(ready=False)
    wait_until(lambda: "invalid credentials" in worker.logs(), what=worker.logs)
    readiness = worker.get("/readyz")
    assert readiness.status_code == 503 and "invalid credentials" in readiness.text
    assert worker.get("/healthz").status_code == 200 and worker.stop() == 0
    assert WRONG not in done.stdout + done.stderr + readiness.text + worker.logs()
