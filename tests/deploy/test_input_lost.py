"""Lost input pages, through the shipped files on a real Prometheus and Alertmanager."""

from contextlib import ExitStack, closing
from datetime import UTC, datetime

from monitor.settings import Settings
from monitor.web.server import serve
from tests.deploy.grafana_queries import answers
from tests.services.monitoring import alertmanager, prometheus, receiver
from tests.services.support import wait_until
from tests.web.exported import StagedWorker, stream_report


def test_a_loss_that_two_workers_report_from_their_first_scrape_pages_once_while_calmon_down_lasts(tmp_path):
    worker = StagedWorker(news=stream_report(drifting=False))
    worker.published.input_lost_at = datetime.now(UTC)
    with ExitStack() as running:
        servers = [running.enter_context(closing(serve(worker, Settings(listen="127.0.0.1:0")))) for _ in range(2)]
        webhook, posts = running.enter_context(receiver())
        addresses = {"127.0.0.1:5001": webhook, "group_wait: 10s": "group_wait: 1s"}
        manager = running.enter_context(alertmanager(tmp_path / "alertmanager", addresses))
        down = {"labels": {"alertname": "CalmonDown", "severity": "critical", "job": "calmon"}}
        manager.post("/api/v2/alerts", json=[down]).raise_for_status()
        targets = [server.url.removeprefix("http://") for server in servers]
        server = running.enter_context(
            prometheus(tmp_path / "prometheus", targets, manager.base_url.netloc.decode(), interval="1s")
        )

        def pages():
            return [post for _, post in posts if post["groupLabels"]["alertname"] == "CalmonInputLost"]

        def result(query):
            return server.get("/api/v1/query", params={"query": query}).json()["data"]["result"]

        wait_until(lambda: len(result("calmon_input_lost_total")) == 2, what="a scrape of both workers")
        [page] = wait_until(pages, what=lambda: f"the page among {posts}")
        assert len(result('ALERTS{alertname="CalmonInputLost"}')) == 1
        in_grafana = answers(server, "news")

    [alert] = page["alerts"]
    assert alert["status"] == "firing"
    assert alert["labels"] == {"alertname": "CalmonInputLost", "job": "calmon", "severity": "critical"}
    assert in_grafana["CalmonInputLost/value"] == [1]
    assert [set(in_grafana[f"pipeline/Lost input/{ref}"]) for ref in "AB"] == [{7}, {3}]
