"""Today's worker goes on from what earlier releases stored. The expected values are those releases' own."""

import orjson
import pytest

import monitor
from tests.services.golden import Golden, wait_for_report


def resolve(deployment, golden):
    """Send the other half of everything that waits."""
    deployment.produce(deployment.predictions, golden.lines("predictions.jsonl"))
    deployment.produce(deployment.outcomes, golden.lines("outcomes.jsonl"))


def events(deployment, at_least):
    published = deployment.read_json(f"{deployment.name}.incidents", at_least)
    return [(event["stream"], event["number"], event["event"], event["ended_by"]) for event in published]


def test_a_worker_finds_format_1_whole_and_goes_on_from_it(deployment):
    golden = Golden("format-1/settled")
    golden.lay(deployment)
    earlier_events = events(deployment, len(golden.records("incidents")))

    worker = deployment.start_worker(*golden.flags)
    wait_for_report(worker, golden.json("report.json"))
    golden.check_serves_as_before(deployment)
    resolve(deployment, golden)
    wait_for_report(worker, golden.json("report-resolved.json"))

    assert "The incident has ended" in deployment.calmon("accept", "drifting").stdout
    assert events(deployment, len(earlier_events) + 1) == [*earlier_events, ("drifting", 1, "ended", "accept")]
    report = orjson.loads(deployment.calmon("status", "--json").stdout)
    assert worker.stop() == 0
    wait_for_report(worker.start().wait_ready(), report)


def undated(report):
    """Without the times at which the accept was read and the next table was fitted: those are the present."""
    stream = report["streams"]["drifting"]
    del stream["verdict"], stream["incidents"][0]["cleared_at"]
    for refit in stream["calibrator"]["history"][1:]:
        del refit["at"]
    return report


def test_a_worker_reads_the_rows_and_sums_that_format_1_left_unread(deployment):
    golden = Golden("format-1/in-flight")
    golden.lay(deployment)

    worker = deployment.start_worker(*golden.flags)
    wait_for_report(worker, undated(golden.json("report-resumed.json")))
    assert events(deployment, 2) == [("drifting", 1, "opened", None), ("drifting", 1, "ended", "accept")]
    golden.check_serves_as_before(deployment)
    resolve(deployment, golden)
    wait_for_report(worker, undated(golden.json("report-resolved.json")))  # with a refit by the stored learner


def test_calibrators_of_format_1_load_from_a_file():
    golden = Golden("format-1/settled")
    served = [output for output in golden.lines("served.jsonl") if output["stream"] == "drifting"]
    calibrate = monitor.load_calibrator(golden.folder / "calibrator.json")
    calibrated = calibrate([output["predicted_probability"] for output in served])
    assert list(calibrated) == pytest.approx([output["calibrated_probability"] for output in served], abs=1e-6)
    assert len(served) == 2
