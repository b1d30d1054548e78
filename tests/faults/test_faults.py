"""The short form: each fault that one broker allows, once. `python -m tests.faults` is the long form."""

import pytest

from tests.faults.suite import PROMISED_SECONDS, Suite
from tests.faults.untransacted import ENTRY
from tests.services.deployment import Deployment
from tests.services.kafka import Cluster


@pytest.mark.timeout(600)
def test_nothing_is_lost_or_doubled_under_faults(tmp_path):
    with (
        Cluster() as cluster,
        Deployment(cluster.address, tmp_path, {"log_level": 0}) as deployment,
        Suite(deployment, cluster, seed=1, faults=8) as suite,
    ):
        suite.inflict(
            suite.recreate_topic, role="predictions", workers="stopped"
        )  # while it is small enough to outgrow
        suite.recover()
        suite.inflict(suite.kill_worker)
        suite.recover(timeout=PROMISED_SECONDS)
        suite.inflict(suite.swap_during_rebalance)
        suite.workers[1].wait_ready()
        for fault in (suite.freeze_worker, suite.restart_brokers, suite.remove_worker):
            suite.inflict(fault)
        suite.inflict(suite.delete_groups, workers="stopped")
        suite.inflict(suite.open_retention_gap, sides=["predictions", "outcomes"], workers="frozen")
        assert suite.verify() >= 1
        assert all(suite.traffic.lost.values())


def test_the_suite_fails_without_transactions(deployment):
    with (
        Suite(deployment, None, seed=1, faults=5, entry=ENTRY) as suite,
        pytest.raises(AssertionError, match="emitted twice"),
    ):
        for _ in range(5):  # nearly always the first
            suite.recover()
            suite.inflict(suite.kill_worker)
