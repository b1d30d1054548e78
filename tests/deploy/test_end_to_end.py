"""From records on Apache Kafka to a page on a webhook, through the shipped files with only their addresses changed."""

import time
from contextlib import ExitStack

import numpy as np
import pytest

from tests.deploy import grafana_queries
from tests.services.monitoring import alertmanager, output_of, prometheus, receiver
from tests.services.support import wait_until

DAY_SECONDS = 86_400
PER_DAY = 200
BEFORE, DURING, AFTER = range(100), range(100, 125), range(125, 170)
# Whole UTC days, so that each step holds the same pairs at whatever hour the test runs.
FIRST_MIDNIGHT = ((time.time() - 3600) // DAY_SECONDS - AFTER.stop) * DAY_SECONDS
PATIENCE = 120


def play(deployment, days, prompt, slope=1.0):
    """Days of a story that ended last night. `quiet` is calibrated; `edited` has this prompt and this true slope."""
    rng = np.random.default_rng(days.start)
    predictions, outcomes = [], []
    for index in range(days.start * PER_DAY, days.stop * PER_DAY):
        at = round(FIRST_MIDNIGHT + index * DAY_SECONDS / PER_DAY)
        for stream, its_prompt, its_slope in (("quiet", "first", 1.0), ("edited", prompt, slope)):
            logit, run = rng.normal(0, 1.5), {"run_id": f"{stream}-{index}"}
            forecast = {"predicted_probability": 1 / (1 + np.exp(-logit)), "asof_ts": at, "prompt_sha256": its_prompt}
            predictions.append(run | forecast | {"stream": stream})
            happened = bool(rng.logistic() < its_slope * logit)
            outcomes.append(run | {"outcome_at_horizon": happened, "outcome_resolved_ts": at + 600})
    reused_id = predictions[1] | {"predicted_probability": 0.5}  # a warning and a reject, for the panels that list them
    deployment.produce(deployment.predictions, [*predictions, reused_id, b"{bad"])
    deployment.produce(deployment.outcomes, outcomes)


@pytest.mark.timeout(600)
def test_a_drift_pages_once_and_then_resolves(deployment, tmp_path):
    deployment.create_inputs()
    worker = deployment.start_worker()
    with ExitStack() as running:
        webhook, posts = running.enter_context(receiver())
        manager = running.enter_context(alertmanager(tmp_path / "alertmanager", {"127.0.0.1:5001": webhook}))
        server = running.enter_context(
            prometheus(tmp_path / "prometheus", [worker.listen], manager.base_url.netloc.decode())
        )

        def wait_for(query):
            def found():
                return server.get("/api/v1/query", params={"query": query}).json()["data"]["result"]

            wait_until(found, PATIENCE, query, interval=0.5)

        def page_rule():
            rules = (rule for group in server.get("/api/v1/rules").json()["data"]["groups"] for rule in group["rules"])
            return next(rule for rule in rules if rule["name"] == "CalmonStructuralDrift")

        def empty_queries():
            return [place for place, numbers in grafana_queries.answers(server, "edited").items() if not numbers]

        play(deployment, BEFORE, "first")
        wait_for(f'calmon_overall_pairs{{stream="edited"}} == {len(BEFORE) * PER_DAY}')
        play(deployment, DURING, "second", slope=0.4)
        wait_until(lambda: posts, PATIENCE, "the page")
        [fired] = page_rule()["alerts"]

        wait_until(lambda: not empty_queries(), 60, lambda: f"data for {empty_queries()}", interval=3)
        answers = grafana_queries.answers(server, "edited")
        assert sorted(answers["CalmonStructuralDrift/value"]) == [0, 1]
        assert answers["CalmonStructuralDrift/standby"] == [1]
        assert set(answers["CalmonStuck/value"]) == {0}
        assert output_of("promtool", "check", "metrics", stdin=worker.get("/metrics").text) == ""

        # The rule is evaluated with the only worker dead, and must not take that for a recovery.
        worker.kill()
        wait_for("up == 0")
        evaluated = page_rule()["lastEvaluation"]
        wait_until(lambda: page_rule()["lastEvaluation"] != evaluated, PATIENCE, "an evaluation", interval=0.5)
        worker.start().wait_ready()
        assert [alert["activeAt"] for alert in page_rule()["alerts"]] == [fired["activeAt"]]
        assert len(posts) == 1

        play(deployment, AFTER, "first")
        wait_until(lambda: len(posts) > 1, PATIENCE, "the resolution")
        assert not page_rule()["alerts"]

    told = [(a["status"], a["labels"]["alertname"], a["labels"]["stream"]) for _, post in posts for a in post["alerts"]]
    assert told == [("firing", "CalmonStructuralDrift", "edited"), ("resolved", "CalmonStructuralDrift", "edited")]
    description = posts[0][1]["commonAnnotations"]["description"]
    for words in ("Kind: overconfident", "cause: prompt_edit", "points of probability", "Onset: 2", "compensating"):
        assert words in description
    assert [len(stream["incidents"]) for _, stream in sorted(worker.report()["streams"].items())] == [1, 0]
