"""Input past the limits, on Apache Kafka."""

import pytest

from tests.records.examples import outcome, prediction
from tests.services.support import wait_until

MEMORY_CAP_BYTES = 500e6
BYTES_PER_ID = 69


def test_floods_thin_the_join_while_every_prediction_is_calibrated(deployment):
    deployment.create_inputs()
    worker = deployment.start_worker("--set", "join.max_memory=10MB", "--set", "limits.streams=20")
    strays, ids = 1_000_000, range(40_000)
    deployment.produce(
        deployment.outcomes, (b'{"run_id":"stray-%d","outcome_at_horizon":0}' % i for i in range(strays))
    )
    unique_texts = (prediction(i, prompt_sha256=f"p{i}", segment=f"s{i}") for i in ids)
    deployment.produce(deployment.predictions, unique_texts)
    worker.wait_counts(predictions=len(ids))
    deployment.produce(deployment.predictions, (prediction(i, stream=f"s{i}") for i in ids))
    deployment.produce(deployment.outcomes, (outcome(i, i % 4 == 0) for i in ids))

    report = worker.wait_counts(predictions=2 * len(ids), outcomes=strays + len(ids), pending=0)

    assert len(deployment.read(deployment.output)) == 2 * len(ids)
    assert report["counts"]["joined"] + report["counts"]["thinned"] == 2 * len(ids)
    assert {warning["code"] for warning in report["warnings"]} == {"thinning", "too_many_streams"}
    stream = report["streams"]["default"]
    assert "too_many_variants" in {warning["code"] for warning in stream["warnings"]}
    assert abs(stream["overall"]["positives"] / stream["overall"]["n"] - 0.25) < 0.03
    assert len(report["streams"]) == 20 and 0.1 < report["sample"] < 0.3
    assert worker.peak_bytes() < MEMORY_CAP_BYTES


def test_shards_that_filled_a_larger_budget_are_never_all_in_memory(deployment):
    deployment.create_inputs()
    worker, ids = deployment.start_worker("--no-output"), 2_000_000
    deployment.produce(deployment.predictions, (b'{"run_id":%d,"predicted_probability":0.5}' % i for i in range(ids)))
    worker.wait_counts(pending=ids)
    worker.stop()
    peak_with_all = worker.start().wait_ready().peak_bytes()
    worker.stop()

    heir = deployment.start_worker("--no-output", "--set", "join.max_memory=10MB")

    assert heir.peak_bytes() < peak_with_all - ids * BYTES_PER_ID / 3
    assert heir.metric("calmon_stage_state_bytes", stage="join")[0] <= 10e6
    report = wait_until(lambda: (report := heir.report())["counts"]["pending"] < 10e6 / BYTES_PER_ID and report)
    assert report["counts"]["pending"] + report["counts"]["thinned"] == ids
    assert report["streams"]["default"]["join"]["pending"] == pytest.approx(ids, rel=0.02)
