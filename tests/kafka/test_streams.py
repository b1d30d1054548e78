"""`calmon stream`, on Apache Kafka."""

import orjson

from simulation.story import STREAM
from tests.records.examples import outcome, prediction
from tests.services.support import wait_until


def listed(deployment, *pattern):
    rows = orjson.loads(deployment.calmon("stream", "list", "--json", *pattern).stdout)
    return {row["stream"]: row["pairs"] for row in rows}


def pairs(deployment, stream, ids):
    deployment.produce(deployment.predictions, [prediction(i, stream=stream) for i in ids])
    deployment.produce(deployment.outcomes, map(outcome, ids))


def test_junk_names_cost_a_monitored_stream_nothing_and_deleting_them_makes_room(deployment):
    deployment.create_inputs()
    worker = deployment.start_worker("--set", "topics.partitions=2")
    pairs(deployment, "quiet", [0])
    worker.wait_counts(joined=1)
    deployment.produce(deployment.predictions, [prediction(f"j{i}", stream=f"junk-{i}") for i in range(6000)])
    worker.wait_counts(pending=6000)

    pairs(deployment, "quiet", range(1, 201))
    pairs(deployment, "new", range(201, 221))

    report = worker.wait_counts(joined=221)
    assert report["streams"]["quiet"]["overall"]["n"] == 201 and "new" not in report["streams"]
    done = deployment.calmon("stream", "delete", "junk-*", "--yes")
    assert "999 monitored streams" in done.stdout and "Deleted." in done.stdout, done.stderr
    worker.wait_counts(pending=0, expired=6000)
    worker.stop()
    deployment.produce(deployment.outcomes, [outcome(f"j{i}") for i in range(6000)])
    pairs(deployment, "new", range(221, 321))
    assert worker.start().wait_ready().wait_counts(joined=321, pending=0)["warnings"] == []
    assert listed(deployment) == {"new": 100, "quiet": 201}
    assert deployment.calmon("stream", "delete", "junk-*", "--yes").returncode == 2


def test_a_renamed_stream_keeps_its_history_incident_and_calibrator(deployment):
    assert deployment.calmon("feed", "--seconds", "0").returncode == 0
    deployment.produce(deployment.predictions, [prediction("waits", stream=STREAM)])
    worker = deployment.start_worker("--set", "topics.partitions=2")

    def once(name, condition):
        return wait_until(lambda: (s := worker.report()["streams"].get(name)) and condition(s) and s, what=worker.logs)

    before = once(STREAM, lambda stream: stream["incidents"] and stream["calibrator"]["version"])

    assert "Renamed." in deployment.calmon("stream", "rename", STREAM, "agent").stdout

    deployment.produce(deployment.outcomes, [outcome("waits")])
    deployment.produce(deployment.predictions, [prediction("first", 0.9, stream="agent")])
    (served,) = deployment.read_json(deployment.output, 1)
    assert served["calibrator_version"] == 1 and served["calibrated_probability"] < 0.8
    after = once("agent", lambda stream: stream["overall"]["n"] == before["overall"]["n"] + 1)
    assert [(i["onset"], i["cleared_at"]) for i in after["incidents"]] == [(before["incidents"][0]["onset"], None)]
    assert "agent" in deployment.calmon("stream", "list").stdout and listed(deployment, "sim*") == {}
    assert "Deleted." in deployment.calmon("stream", "delete", "agent", "--yes").stdout
    events = [(e["stream"], e["event"], e["ended_by"]) for e in deployment.read_json(f"{deployment.name}.incidents")]
    assert events == [
        *[(STREAM, "opened", None), (STREAM, "ended", "rename")],
        *[("agent", "opened", None), ("agent", "ended", "delete")],
    ]
