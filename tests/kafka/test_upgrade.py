"""Upgrades from the release that wrote format 1, which runs here from the repository's history."""

import time

import orjson
import pytest

from tests.faults import checks
from tests.faults.traffic import Traffic
from tests.records.examples import prediction
from tests.services.deployment import Deployment
from tests.services.golden import Golden, wait_for_report, with_leeway
from tests.services.kafka import Cluster
from tests.services.release import FORMAT_1, checkout_of, entry_of
from tests.services.support import wait_until


@pytest.fixture(scope="module")
def old_release():
    return entry_of(checkout_of(FORMAT_1))


def ends_of_all_topics(deployment):
    topics = [topic for topic in deployment.admin.list_topics(timeout=60).topics if topic.startswith(deployment.name)]
    return {topic: deployment.watermarks(topic) for topic in topics}


def test_a_rolling_upgrade_loses_and_doubles_nothing_and_cannot_be_undone(deployment, old_release):
    deployment.create_inputs(4, 3)
    old = deployment.start_worker(entry=old_release)
    traffic = Traffic(deployment, seed=1, rate=200, per_day=120)
    traffic.start()
    try:
        deployment.read(f"{deployment.name}.history", at_least=1)  # every stage has stored something
        new = deployment.start_worker(ready=False)
        wait_until(lambda: "stage calibrate holds" in new.logs(), what=new.logs)
        time.sleep(3)  # of traffic for both
        old.stop()  # unless it has met a record of the new format and has exited
        new.wait_ready()
        time.sleep(1)
    finally:
        traffic.finish(least_days=0)

    report = new.wait_counts(**{name: count for name, count in traffic.expected.items() if name != "rejected"})
    checks.check_counts(report, traffic)
    checks.check_side_topics(deployment, report, traffic)
    emitted = sorted(output["seq"] for output in deployment.read_json(deployment.output))
    assert emitted == list(range(len(traffic.predictions)))
    assert sum(stream["overall"]["n"] for stream in report["streams"].values()) == traffic.expected["joined"]

    assert new.stop() == 0
    deployment.produce(deployment.predictions, [prediction("unread")])
    before = ends_of_all_topics(deployment)
    late = deployment.start_worker(entry=old_release, ready=False)
    assert late.process.wait(60) == 1
    assert "upgrade calmon" in late.logs()
    assert ends_of_all_topics(deployment) == before


def test_a_deployment_that_the_old_release_has_just_rebuilt_starts(deployment, old_release):
    deployment.create_inputs(1, 1)
    old = deployment.start_worker(entry=old_release)
    deployment.produce(deployment.predictions, map(prediction, range(5)))
    old.wait_counts(pending=5)
    old.stop()
    assert deployment.calmon("rebuild", "--yes", entry=old_release).returncode == 0
    deployment.produce(deployment.predictions, map(prediction, range(5, 10)))

    deployment.start_worker().wait_counts(predictions=10, pending=10)

    assert [output["run_id"] for output in deployment.read_json(deployment.output)] == list(range(10))


def test_an_upgraded_deployment_is_backed_up_and_goes_on_on_another_broker(deployment, old_release, tmp_path):
    golden, backup = Golden("format-1/settled"), tmp_path / "calmon.backup"
    golden.lay(deployment)
    outcomes = golden.lines("outcomes.jsonl")
    # The old release joins some of the waiting forecasts itself.
    old = deployment.start_worker(*golden.flags, entry=old_release)
    deployment.produce(deployment.outcomes, outcomes[:10])
    counts = golden.json("report.json")["counts"]
    old.wait_counts(joined=counts["joined"] + 10)
    assert old.stop() == 0
    report = with_leeway(orjson.loads(deployment.calmon("status", "--json", entry=old_release).stdout))
    for topic in (deployment.predictions, deployment.outcomes):
        deployment.delete_records(topic)

    upgraded = deployment.start_worker(*golden.flags)
    wait_for_report(upgraded, report)
    done = deployment.calmon("backup", backup, *golden.flags)
    assert done.returncode == 0, done.stderr
    assert upgraded.is_ready()
    upgraded.kill()

    with Cluster() as cluster, Deployment(cluster.address, tmp_path) as second:
        second.create_inputs()
        done = second.calmon("restore", backup, *golden.flags)
        assert done.returncode == 0, done.stderr
        worker = second.start_worker(*golden.flags)
        restored = wait_for_report(worker, report)
        assert restored["counts"]["input_lost"] == 0

        golden.check_serves_as_before(second)
        second.produce(second.predictions, golden.lines("predictions.jsonl"))
        second.produce(second.outcomes, outcomes[10:])
        wait_for_report(worker, golden.json("report-resolved.json"))
