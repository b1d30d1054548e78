"""What must hold whatever was done to the workers and the brokers."""

from collections import Counter

import orjson
import pytest

import monitor
from tests.services.support import wait_until

TABLE_STEP = 1e-3
TABLE_TOP = 0.99


def table(number):
    """The swapped stream's nth calibrator. An output tells which one made it."""
    return {"raw": [0, 1], "calibrated": [number * TABLE_STEP, TABLE_TOP]}


class Outputs:
    """Follows the output as a read_committed reader, and checks each record against its input."""

    def __init__(self, traffic):
        self.traffic = traffic
        self.open()
        self.served, self._places = {}, {}  # by seq
        self.complete_until = 0  # every seq below it has come, or was lost
        self.newest_table = 0
        self._last_seq, self._last_table, self._table_of_version = {}, {}, {}

    def open(self):
        """From the start of the topic. It is called again for a topic that was made again."""
        deployment = self.traffic.deployment
        self.reader = deployment.consumer(deployment.output, log_level=0)

    def read(self):
        while messages := self.reader.consume(10_000, 0):
            for message in messages:
                if not message.error():  # errors here are the reader's own lost connections
                    place = message.partition(), message.offset()
                    self._check(message.key().decode(), orjson.loads(message.value()), place)
        while self.complete_until in self.served or self.complete_until in self.traffic.lost["predictions"]:
            self.complete_until += 1

    def wait_for_all_sent_so_far(self, timeout, meanwhile):
        sent = len(self.traffic.predictions)

        def arrived():
            meanwhile()
            self.read()
            return self.complete_until >= sent

        wait_until(arrived, timeout, lambda: f"the output of prediction {self.complete_until}, of {sent} sent")

    def _check(self, key, output, place):
        seq, served, version = output["seq"], output.pop("calibrated_probability"), output.pop("calibrator_version")
        assert seq not in self.served, self._doubled(seq, place)
        assert seq not in self.traffic.lost["predictions"], f"prediction {seq} was emitted though it was deleted unread"
        self._places[seq] = place
        assert seq > self._last_seq.get(key, -1), f"prediction {seq} came after {self._last_seq[key]} under key {key}"
        assert output == orjson.loads(self.traffic.predictions[seq]) and key == output["key"], f"{output} was altered"
        self.served[seq], self._last_seq[key] = served, seq
        p = output["predicted_probability"]
        assert (served is None) == (p > 1), f"{output} was served as {served}"
        if output["stream"] == "swapped" and served is not None:
            number = round((served - p * TABLE_TOP) / (1 - p) / TABLE_STEP)
            assert self._table_of_version.setdefault(version, number) == number, f"version {version} is two tables"
            assert number >= self._last_table.get(key, 1), f"prediction {seq} was served by an older calibrator"
            self._last_table[key], self.newest_table = number, max(number, self.newest_table)

    def _doubled(self, seq, place):
        """The places tell whose copy it is: this reader's, the traffic's or a worker's."""
        deployment, sent = self.traffic.deployment, self.traffic.predictions[seq].encode()
        inputs = [(m.partition(), m.offset()) for m in deployment.read(deployment.predictions) if m.value() == sent]
        return f"prediction {seq} was emitted twice, at {self._places[seq]} and {place}; the input has it at {inputs}"


def check_counts(report, traffic):
    counts = report["counts"] | {"rejected": sum(report["counts"]["rejected"].values())}
    names = {name for name, count in counts.items() if isinstance(count, int)} | traffic.expected.keys()
    expected = {name: traffic.expected[name] for name in names}
    assert {name: counts[name] for name in expected} == expected, f"counted {counts}, and sent {expected}"


def check_against_audit(report, traffic, folder):
    """Returns the number of incidents compared."""
    (folder / "predictions.jsonl").write_text("\n".join(traffic.surviving("predictions")))
    (folder / "outcomes.jsonl").write_text("\n".join(traffic.surviving("outcomes")))
    audit = monitor.audit(folder / "predictions.jsonl", folder / "outcomes.jsonl")
    assert report["streams"].keys() == audit["streams"].keys()
    for name, audited in audit["streams"].items():
        live = report["streams"][name]
        assert _sums(live) == pytest.approx(_sums(audited), rel=1e-6), f"{name}: {_sums(live)} != {_sums(audited)}"
        assert _incidents(live) == _incidents(audited), f"{name}: {live['incidents']} != {audited['incidents']}"
    return sum(len(stream["incidents"]) for stream in audit["streams"].values())


def check_scores_are_of_what_was_served(report, traffic, outputs):
    records = map(orjson.loads, traffic.surviving("outcomes"))
    outcomes = {record["run_id"]: record["outcome_at_horizon"] for record in records}
    losses = Counter()
    for prediction in map(orjson.loads, traffic.surviving("predictions")):
        if (outcome := outcomes.pop(prediction["run_id"], None)) is not None:
            losses[prediction["stream"]] += (outputs.served[prediction["seq"]] - outcome) ** 2
    for name, stream in report["streams"].items():
        scored, emitted = stream["overall"]["calibrated_brier"], losses[name] / stream["overall"]["n"]
        assert scored == pytest.approx(emitted, rel=1e-6), f"{name} scores {scored}, and its output {emitted}"


def check_side_topics(deployment, report, traffic):
    rejected = deployment.read(f"{deployment.name}.rejected")
    assert len(rejected) == traffic.expected["rejected"], f"{len(rejected)} rejected records: {traffic.expected}"
    published = deployment.read_json(f"{deployment.name}.incidents")
    events = Counter((event["stream"], event["number"], event["event"]) for event in published)
    assert set(events.values()) <= {1}, f"an incident was published twice: {events}"
    reported = {(name, i["number"]) for name, stream in report["streams"].items() for i in stream["incidents"]}
    assert {event[:2] for event in events} == reported, f"published {events}, and reported {reported}"


def _sums(stream):
    sums = {
        (period, name): stream[period][name]
        for period in ("overall", "window", "baseline")
        for name in ("n", "positives", "brier", "reliability", "resolution")
    }
    return sums | {(d["decile"], name): d[name] for d in stream["deciles"] for name in ("n", "predicted", "observed")}


def _incidents(stream):
    return [(i["onset"], i["kind"], i["cause"], i["ended_by"]) for i in stream["incidents"]]
