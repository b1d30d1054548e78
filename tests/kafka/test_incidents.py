"""An incident's life, on Apache Kafka."""

from monitor.cli.story import STREAM
from tests.services.support import wait_until


def test_one_drift_is_one_incident_until_it_is_accepted(deployment):
    assert deployment.calmon("feed", "--seconds", "0").returncode == 0
    worker = deployment.start_worker()

    def is_paging():
        return worker.metric("calmon_structural_drift", stream=STREAM) == [1]

    wait_until(is_paging, what="the page")
    assert worker.stop() == 0
    worker.start().wait_ready()
    assert is_paging()
    assert "no stream 'other'" in deployment.calmon("accept", "other").stderr
    assert "The incident has ended" in deployment.calmon("accept", STREAM).stdout
    wait_until(lambda: worker.metric("calmon_structural_drift", stream=STREAM) == [0], what="the page to end")

    opened, ended = deployment.read_json(f"{deployment.name}.incidents")
    assert (opened["event"], opened["stream"], opened["kind"]) == ("opened", STREAM, "overconfident")
    assert (opened["cause"], ended["event"], ended["ended_by"]) == ("model_change", "ended", "accept")
    assert "model change" in deployment.calmon("status").stdout.lower()
