"""`calmon backup` and `calmon restore`, on Apache Kafka. test_upgrade.py restores on a second cluster."""

import itertools
import random
import threading
import time
from contextlib import closing

import pytest
from confluent_kafka import Consumer, Producer

from monitor.errors import UsageError
from monitor.kafka.admin.state import restore as restoring
from monitor.kafka.admin.state.backup import backup
from monitor.settings import load_settings
from monitor.storage.archive import Archive
from tests.kafka.test_cluster_faults import delete_topic
from tests.records.examples import encoded, outcome, prediction
from tests.services.deployment import Deployment
from tests.services.support import wait_until

LAG = 300  # how many forecasts come before the first one's outcome


def settings_of(deployment):
    topics = {name: getattr(deployment, name) for name in ("predictions", "outcomes", "output")}
    return load_settings({"brokers": deployment.address, "name": deployment.name, **topics})


def ignore(*_):
    pass


def send_until(deployment, stop, sent):
    producer = Producer(deployment.client | {"enable.idempotence": True})
    for i in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
        producer.produce(deployment.predictions, encoded(prediction(i, stream=i % 3)), str(i))
        if i >= LAG:
            producer.produce(deployment.outcomes, encoded(outcome(i - LAG, i % 2)), str(i))
        sent[0] = i + 1
        producer.poll(0.001)
    assert producer.flush(60) == 0


def test_a_backup_under_traffic_is_one_cut_and_its_inputs_go_on_from_there(deployment, tmp_path):
    deployment.create_inputs()
    workers = [deployment.start_worker("--set", "topics.partitions=3") for _ in range(2)]
    stop, sent, file = threading.Event(), [0], tmp_path / "state.zip"
    traffic = threading.Thread(target=send_until, args=(deployment, stop, sent))
    traffic.start()
    try:
        wait_until(lambda: workers[0].report()["counts"]["joined"] > 1000)
        saved = deployment.calmon("backup", file)
        time.sleep(0.5)
    finally:
        stop.set()
        traffic.join()
    assert saved.returncode == 0 and "Reading" in saved.stderr, saved.stderr
    assert not list(tmp_path.glob(".state*"))
    for worker in workers:
        worker.kill()

    with Deployment(deployment.address, tmp_path) as heir:
        heir.predictions, heir.outcomes = deployment.predictions, deployment.outcomes
        restored = heir.calmon("restore", file)
        assert restored.returncode == 0 and "Checking" in restored.stderr, restored.stderr
        assert "has run on this cluster" in heir.calmon("restore", file).stderr
        worker = heir.start_worker()

        # Whatever was cut twice or not at all would show in these.
        exact = {"duplicate_predictions": 0, "duplicate_outcomes": 0, "orphans": 0, "pending": LAG}
        report = worker.wait_counts(predictions=sent[0], outcomes=sent[0] - LAG, joined=sent[0] - LAG, **exact)
        assert sum(stream["overall"]["n"] for stream in report["streams"].values()) == sent[0] - LAG
        assert not heir.read(heir.output)


def test_a_backup_keeps_queued_rows_without_the_positions_topic_and_waits_for_no_producer(deployment, tmp_path):
    deployment.create_inputs(1, 1)
    worker = deployment.start_worker("--set", "topics.partitions=1")
    deployment.produce(deployment.predictions, map(prediction, range(10)))
    worker.wait_counts(pending=10)
    in_join_group = {"group.id": deployment.groups["join"], "enable.auto.commit": False}
    with closing(Consumer(deployment.client | in_join_group)) as idle_member:
        worker.stop()
        idle_member.subscribe([f"{deployment.name}.rows"])
        wait_until(lambda: idle_member.poll(0.1) or idle_member.assignment())
        worker.start()  # its join waits for that member, which does not poll again
        deployment.produce(deployment.predictions, map(prediction, range(10, 20)))
        deployment.read(deployment.output, 20)
        worker.kill()
    delete_topic(deployment, f"{deployment.name}.positions")
    upstream = Producer(deployment.client | {"transactional.id": f"{deployment.name}-upstream"})
    upstream.init_transactions(30)
    upstream.begin_transaction()
    upstream.produce(deployment.outcomes, encoded(outcome(15)))
    upstream.flush(30)

    backup(settings_of(deployment), tmp_path / "state.zip", ignore)

    assert restoring.verify(Archive(tmp_path / "state.zip"), ignore)[1]["rows", 0], "no rows were queued"
    upstream.commit_transaction(30)
    with Deployment(deployment.address, tmp_path) as heir:
        heir.predictions, heir.outcomes = deployment.predictions, deployment.outcomes
        restoring.restore(settings_of(heir), tmp_path / "state.zip", ignore)
        heir.start_worker().wait_counts(predictions=20, joined=1, pending=19)


@pytest.fixture(scope="module")
def saved(kafka, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    with Deployment(kafka.address, folder) as deployment:
        deployment.create_inputs(1, 1)
        deployment.produce(deployment.predictions, map(prediction, range(50)))
        deployment.produce(deployment.outcomes, map(outcome, range(20)))
        (table := folder / "table.json").write_text('{"raw": [0, 1], "calibrated": [0.1, 0.9]}')
        deployment.calmon("calibrator", "import", "default", table, "--promote")
        deployment.start_worker("--set", "topics.partitions=2").wait_counts(joined=20)
        backup(settings_of(deployment), folder / "state.zip", ignore)
    return folder / "state.zip"


def test_a_cut_or_damaged_file_is_refused_before_the_cluster_is_asked(saved, tmp_path, monkeypatch):
    def contents(path):
        manifest, sizes = restoring.verify(archive := Archive(path), ignore)
        return manifest, [list(archive.copies(restoring.section_name(section))) for section in sizes]

    monkeypatch.setattr(restoring.clients, "connect", None)
    whole, chance, file = saved.read_bytes(), random.Random(0), tmp_path / "damaged.zip"
    for length in (0, len(whole) - 1, *chance.sample(range(len(whole)), 100)):
        file.write_bytes(whole[:length])
        with pytest.raises(UsageError, match="damaged.zip is"):
            restoring.restore(load_settings(), file, ignore)
    expected, refused = contents(saved), 0
    for place in chance.sample(range(len(whole)), 500):
        file.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << chance.randrange(8)]) + whole[place + 1 :])
        try:
            assert contents(file) == expected  # such as where ZIP keeps a date
        except UsageError:
            refused += 1
    assert refused > 400


def test_an_interrupted_restore_holds_workers_back_and_can_be_run_again(saved, deployment):
    def interrupt(what, done, in_all):
        if what == "Writing" and done == in_all:
            time.sleep(0.5)  # for the records to arrive
            raise KeyboardInterrupt

    deployment.create_inputs(1, 1)
    assert "time.step is 86400000ms" in deployment.calmon("restore", saved, "--set", "time.step=1h").stderr
    with pytest.raises(KeyboardInterrupt):
        restoring.restore(settings_of(deployment), saved, interrupt)
    worker = deployment.start_worker(ready=False)
    wait_until(lambda: "`calmon restore` has not finished" in worker.logs(), what=worker.logs)
    deployment.produce(deployment.outcomes, map(outcome, range(20, 50)))

    restoring.restore(settings_of(deployment), saved, ignore)

    report = worker.wait_ready().wait_counts(predictions=50, joined=50, pending=0)
    assert report["streams"]["default"]["calibrator"]["version"] == 1
    assert len(deployment.read(f"{deployment.name}.calibrators")) == 1
