"""Input past the limits, on Apache Kafka."""

import re
from pathlib import Path

import psutil

from tests.records.examples import outcome, prediction

MEMORY_CAP_BYTES = 500e6


def peak_bytes(worker):
    parent = psutil.Process(worker.process.pid)
    statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in (parent, *parent.children()))
    return sum(1024 * int(re.search(r"VmHWM:\s+(\d+)", status)[1]) for status in statuses)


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
    assert peak_bytes(worker) < MEMORY_CAP_BYTES
