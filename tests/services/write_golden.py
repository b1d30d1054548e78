"""Runs a release on Apache Kafka, and keeps what it stored. tests/golden/format-1/README.md describes the files.

python -m tests.services.write_golden CHECKOUT tests/golden/format-N --kafka 127.0.0.1:19092
"""

import argparse
import json
import lzma
import random
import tempfile
import time
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
from confluent_kafka import Consumer
from confluent_kafka.admin import ConfigResource, ResourceType

from tests.services.deployment import Deployment
from tests.services.release import entry_of
from tests.services.support import wait_until

# Nothing expires or leaves the report for a century, so the state means the same on any day that it is opened.
SETTINGS = {"topics.partitions": "2", "join.max_wait": "36500d", "join.dedupe": "36500d", "outcome.annulled": "void"}
FIRST_DAY = datetime(2024, 1, 1, tzinfo=UTC)
PROBABILITIES = (0.1, 0.3, 0.7, 0.9)
DELAY_DAYS = 2
PINNED_TABLE = {"raw": [0, 0.5, 1], "calibrated": [0.05, 0.4, 0.85]}


def simulate(stream, days, per_day, slope=1.0, **fields):
    """Pairs of a prediction and its outcome. A slope below 1 is overconfidence."""
    chance, pairs = random.Random(f"{stream}{days}"), []
    for day in days:
        for number in range(per_day):
            p, id_ = PROBABILITIES[number % 4], f"{stream}-{day}-{number}"
            at = FIRST_DAY + timedelta(day, hours=6 * (number % 4))
            prediction = {"run_id": id_, "predicted_probability": p, "asof_ts": at.isoformat(), "stream": stream}
            prediction |= {"segment": "ab"[number // 4 % 2], "executed": p > 0.5, "model_version": "v1"} | fields
            outcome = {"run_id": id_, "outcome_at_horizon": int(chance.random() < 0.5 + slope * (p - 0.5))}
            pairs.append((prediction, outcome | {"outcome_resolved_ts": (at + timedelta(DELAY_DAYS)).isoformat()}))
    return pairs


def write_json(path, document):
    path.write_text(json.dumps(document, indent=1) + "\n")


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


class Recording:
    """One deployment of the release, and the folder that it is kept in."""

    def __init__(self, deployment, entry, folder, settings):
        self.deployment, self.entry, self.folder, self.settings = deployment, entry, folder, settings
        self.flags = [word for name, value in settings.items() for word in ("--set", f"{name}={value}")]
        self.sent = {"predictions": 0, "outcomes": 0}
        self.worker = None
        folder.mkdir(parents=True)
        deployment.create_inputs(2, 2)

    def topic(self, role):
        return f"{self.deployment.name}.{role}"

    def start(self, ready=True):
        self.worker = self.deployment.start_worker(*self.flags, entry=self.entry, ready=ready)

    def stop(self):
        assert self.worker.stop() == 0, self.worker.logs()

    def calmon(self, *arguments):
        done = self.deployment.calmon(*arguments, entry=self.entry)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def send(self, **sides):
        for side, records in sides.items():
            self.deployment.produce(getattr(self.deployment, side), records)
            self.sent[side] += len(records)

    def send_pairs(self, pairs):
        self.send(predictions=[pair[0] for pair in pairs], outcomes=[pair[1] for pair in pairs])

    def settled_report(self):
        """The report, once everything sent is counted and nothing has changed for a while."""
        earlier, report = None, self.worker.wait_counts(**self.sent)
        while not earlier or report | {"generated_at": None} != earlier | {"generated_at": None}:
            time.sleep(7)
            earlier, report = report, self.worker.report()
        return report

    def run_without(self, stages, work):
        """Run a worker whose `stages` cannot join their groups, since a member with another assignor is there."""
        with ExitStack() as stack:
            for stage in stages:
                own = {"group.id": self.deployment.groups[stage], "partition.assignment.strategy": "cooperative-sticky"}
                member = Consumer(self.deployment.client | own | {"enable.auto.commit": False})
                stack.enter_context(closing(member)).subscribe([self.topic("control")])
                wait_until(lambda member=member: member.poll(0.1) or member.assignment(), what="a place in the group")
            self.start(ready=False)
            work()
            time.sleep(12)
            self.stop()

    def dump(self):
        deployment = self.deployment
        own = sorted(
            name for name in deployment.admin.list_topics(timeout=30).topics if name.startswith(self.topic(""))
        )
        topics, records = {}, {}
        for topic in (deployment.predictions, deployment.outcomes, deployment.output, *own):
            (answer,) = deployment.admin.describe_configs([ConfigResource(ResourceType.TOPIC, topic)]).values()
            config = {name: entry.value for name, entry in sorted(answer.result().items()) if entry.source == 1}
            topics[topic] = {"config": config, "watermarks": deployment.watermarks(topic)}
        for topic in own:
            messages = sorted(deployment.read(topic), key=lambda m: (m.partition(), m.offset()))
            assert not any(message.headers() for message in messages)
            records[topic] = [(m.partition(), m.offset(), m.key(), m.value(), m.timestamp()[1]) for m in messages]
        groups = {
            group: [
                {"topic": at.topic, "partition": at.partition, "offset": at.offset, "metadata": at.metadata or ""}
                for at in deployment.committed(stage)
            ]
            for stage, group in deployment.groups.items()
        }
        manifest = {"name": deployment.name, "settings": self.settings, "topics": topics, "groups": groups}
        write_json(self.folder / "deployment.json", manifest)
        (self.folder / "records.msgpack.xz").write_bytes(lzma.compress(msgspec.msgpack.encode(records)))
        write_json(self.folder / "report.json", json.loads(self.calmon("status", "--json")))

    def go_on(self, outcomes, predictions=()):
        """Note what the release itself makes of the dumped state."""
        self.start()
        report = self.settled_report()
        write_json(self.folder / "report-resumed.json", report)
        # Without an id, a prediction is served but not joined.
        probes = [{"stream": stream, "predicted_probability": p} for stream in report["streams"] for p in (0.2, 0.9)]
        probes = [probe | {"pool": report["streams"][probe["stream"]]["calibrator"]["pool"]} for probe in probes]
        self.send(predictions=probes)
        self.worker.wait_counts(**self.sent)
        outputs = self.deployment.read_json(self.deployment.output)
        served = [output for output in outputs if "run_id" not in output]
        assert len(served) == len(probes)
        write_lines(self.folder / "served.jsonl", served)
        write_lines(self.folder / "outcomes.jsonl", outcomes)
        write_lines(self.folder / "predictions.jsonl", predictions)
        self.send(predictions=predictions, outcomes=outcomes)
        write_json(self.folder / "report-resolved.json", self.settled_report())
        self.stop()


def write_settled(recording):
    """The adaptive learner, with every record read and a snapshot in each changelog."""
    deployment = recording.deployment
    backlog = simulate("drifting", range(45), 20) + simulate("drifting", range(45, 70), 20, 0.1, model_version="v2")
    backlog += simulate("recovered", range(40), 20) + simulate("recovered", range(40, 55), 20, -0.3)
    for stream in ("east", "west"):
        backlog += simulate(stream, range(40), 12, 0.3, pool="regions", prompt_sha256=stream, ticker="ACME")
    recording.send_pairs(backlog)
    recording.start()
    recording.settled_report()

    table = deployment.folder / "table.json"
    write_json(table, PINNED_TABLE)
    recording.calmon("calibrator", "import", "recovered", table, "--promote", "--by", "operator")
    for order in ("pin", "unpin"):
        recording.calmon("calibrator", order, "regions", "--by", "operator")
    recording.send_pairs(simulate("recovered", range(55, 95), 20))
    recording.settled_report()

    def has_snapshots():
        """A release writes one after some 250 changes, and then trims the log. Outcomes with no prediction will do."""
        ids = [f"orphan-{recording.sent['outcomes'] + number}" for number in range(4)]
        recording.send(outcomes=[{"run_id": id_, "outcome_at_horizon": 1} for id_ in ids])
        logs = (recording.topic("join-changelog"), recording.topic("judge-changelog"))
        return recording.sent["outcomes"] % 80 < 4 and all(low for log in logs for low, _ in deployment.watermarks(log))

    wait_until(has_snapshots, 600, "a snapshot in each changelog", 0.25)

    live = simulate("drifting", range(70, 74), 20, 0.1, model_version="v2")
    waiting = simulate("drifting", range(74, 76), 20, 0.1, model_version="v2") + simulate("recovered", [95], 20)
    waiting += simulate("east", [40], 12, 0.3, pool="regions", prompt_sha256="east", ticker="ACME")
    annulled, *early = simulate("west", [40], 5, 0.3, pool="regions", prompt_sha256="west", ticker="ACME")
    recording.send_pairs([*live, (annulled[0], annulled[1] | {"outcome_at_horizon": "void"})])
    recording.send(predictions=[pair[0] for pair in waiting], outcomes=[pair[1] for pair in early])
    recording.settled_report()
    prediction, outcome = live[0]
    conflict = outcome | {"outcome_at_horizon": 1 - outcome["outcome_at_horizon"]}
    recording.send(
        predictions=[prediction, b"{bad", {"run_id": "bad", "predicted_probability": 78}],
        outcomes=[outcome, conflict, {"run_id": "bad", "outcome_at_horizon": 0.5}],
    )
    recording.settled_report()
    recording.stop()
    recording.calmon("calibrator", "show", "drifting", "--save", recording.folder / "calibrator.json")
    recording.dump()
    recording.go_on([pair[1] for pair in waiting], [pair[0] for pair in early])


def write_in_flight(recording):
    """A classic learner, with rows and sums that their stages have not read."""
    recording.send_pairs(simulate("drifting", range(45), 16) + simulate("drifting", range(45, 70), 16, 0.1))
    recording.start()
    recording.settled_report()
    recording.stop()

    recording.run_without(["judge"], lambda: recording.send_pairs(simulate("drifting", [70], 16, 0.1)))
    recording.calmon("accept", "drifting")
    waiting = simulate("drifting", [71], 16, 0.1)
    predictions, outcomes = [pair[0] for pair in waiting], [pair[1] for pair in waiting]
    recording.run_without(["join", "judge"], lambda: recording.send(predictions=predictions, outcomes=outcomes[:4]))
    recording.dump()
    recording.go_on(outcomes[4:])


WRITERS = {"settled": (write_settled, {}), "in-flight": (write_in_flight, {"calibration.method": "isotonic"})}


def main():
    parser = argparse.ArgumentParser(description="Run a release on Apache Kafka, and keep what it stored.")
    parser.add_argument("checkout", type=Path, help="Of the release.")
    parser.add_argument("folder", type=Path, help="To write to.")
    parser.add_argument("--kafka", metavar="HOST:PORT", required=True, help="A running broker (`make kafka`).")
    parser.add_argument("--only", choices=WRITERS)
    options = parser.parse_args()
    entry = entry_of(options.checkout)
    for name in [options.only] if options.only else WRITERS:
        write, settings = WRITERS[name]
        with tempfile.TemporaryDirectory() as logs, Deployment(options.kafka, Path(logs)) as deployment:
            write(Recording(deployment, entry, options.folder.resolve() / name, SETTINGS | settings))


if __name__ == "__main__":
    main()
