"""Lays a deployment of tests/golden/ on a broker, as its release left it, but with nothing in its inputs."""

import lzma
from bisect import bisect_left
from contextlib import closing
from typing import NamedTuple

import msgspec
import orjson
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import NewTopic
from xxhash import xxh3_64_digest

from monitor.settings import DAY_MS
from tests.services.support import ROOT, wait_until

GOLDEN = ROOT / "tests" / "golden"
_HEADER_BYTES = 9  # the format, and a checksum
# How far a figure that is estimated anew from the stored sums may be from its release's.
_ESTIMATES = {
    **{name: {"rel": 0.75} for name in ("intercept_se", "slope_se")},
    "residual_se": {"rel": 0.25},
    **{name: {"rel": 0.001} for name in ("shift_points", "size_points")},
    "z": {"abs": 0.25},
}
_OUTPUT_FIELDS = ("calibrated_probability", "calibrator_version")


class Record(NamedTuple):
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    timestamp: int


class Golden:
    """`name` is such as "format-1/settled"."""

    def __init__(self, name):
        self.folder = GOLDEN / name
        self._manifest = self.json("deployment.json")
        packed = lzma.decompress((self.folder / "records.msgpack.xz").read_bytes())
        self._records = msgspec.msgpack.decode(packed, type=dict[str, list[Record]])
        settings = self._manifest["settings"].items()
        self.flags = [word for setting, value in settings for word in ("--set", f"{setting}={value}")]

    def json(self, file):
        return with_leeway(orjson.loads((self.folder / file).read_text()))

    def lines(self, file):
        return [orjson.loads(line) for line in (self.folder / file).read_text().splitlines()]

    def records(self, role):
        """Of one of calmon's own topics, such as "incidents"."""
        return self._records[f"{self._manifest['name']}.{role}"]

    def lay(self, deployment):
        """Make every topic and group, under the name of `deployment`."""
        self._create_topics(deployment)
        self._produce(deployment)
        for topic, kept in self._manifest["topics"].items():
            if padded := {n: first for n in range(len(kept["watermarks"])) if (first := self._first_offset(topic, n))}:
                deployment.delete_records(self._renamed(topic, deployment), padded)
        for group, offsets in self._manifest["groups"].items():
            self._commit(deployment, group, offsets)

    def check_serves_as_before(self, deployment):
        """Send what the release was sent, to a deployment whose output is still empty."""
        served = self.lines("served.jsonl")
        probes = [{name: value for name, value in output.items() if name not in _OUTPUT_FIELDS} for output in served]
        deployment.produce(deployment.predictions, probes, partition=0)
        changed = differences(deployment.read_json(deployment.output, at_least=len(served)), served)
        assert not changed, changed

    def _renamed(self, name, deployment):
        return deployment.name + name.removeprefix(self._manifest["name"])

    def _create_topics(self, deployment):
        topics = [
            NewTopic(self._renamed(topic, deployment), len(kept["watermarks"]), config=kept["config"])
            for topic, kept in self._manifest["topics"].items()
        ]
        for answer in deployment.admin.create_topics(topics).values():
            answer.result(60)
        for new in topics:
            wait_until(lambda new=new: len(deployment.partitions(new.topic)) == new.num_partitions, what=new.topic)

    def _first_offset(self, topic, partition):
        """The user's topics were not kept, so they begin where they ended."""
        first, end = self._manifest["topics"][topic]["watermarks"][partition]
        return first if topic in self._records else end

    def _produce(self, deployment):
        """Records that are to be deleted take the offsets before each partition's first."""
        failures = []
        delivery = {"delivery.report.only.error": True, "on_delivery": lambda error, _: failures.append(error)}
        producer = Producer(deployment.client | delivery | {"enable.idempotence": True})
        for topic, kept in self._manifest["topics"].items():
            name = self._renamed(topic, deployment)
            for number in range(len(kept["watermarks"])):
                for _ in range(self._first_offset(topic, number)):
                    producer.produce(name, b"", partition=number)
            expires = kept["config"].get("retention.ms", "-1") != "-1"
            for record in self._records.get(topic, ()):
                value = self._start(record.value, deployment) if topic.endswith(".control") else record.value
                stamp = 0 if expires else record.timestamp  # 0 is the present: retention must not take the record
                producer.produce(name, value, record.key, record.partition, timestamp=stamp)
        assert producer.flush(60) == 0 and not failures, failures[:3]

    def _start(self, value, deployment):
        """The control record, which alone names topics. It is made a month older, so no test rests on its youth."""
        start = msgspec.msgpack.decode(value[_HEADER_BYTES:])
        start["at_ms"] -= 30 * DAY_MS
        start["earliest"] = {self._renamed(topic, deployment): at for topic, at in start["earliest"].items()}
        start |= {"predictions": deployment.predictions, "outcomes": deployment.outcomes}
        body = msgspec.msgpack.encode(start)
        return value[:1] + xxh3_64_digest(body) + body

    def _commit(self, deployment, group, offsets):
        laid = [
            TopicPartition(self._renamed(at["topic"], deployment), at["partition"], self._moved(at), at["metadata"])
            for at in offsets
        ]
        with closing(Consumer(deployment.client | {"group.id": self._renamed(group, deployment)})) as consumer:
            consumer.committed(laid[:1], 60)  # waits for a new broker's coordinator
            assert not any(at.error for at in consumer.commit(offsets=laid, asynchronous=False))

    def _moved(self, at):
        """Transaction markers took offsets in calmon's own topics, and take none here."""
        if at["topic"] not in self._records:
            return at["offset"]
        offsets = [record.offset for record in self._records[at["topic"]] if record.partition == at["partition"]]
        return self._first_offset(at["topic"], at["partition"]) + bisect_left(offsets, at["offset"])


def with_leeway(document):
    """With room around each figure that rests on a model of noise or a prior, which a release may refine."""
    if isinstance(document, list):
        return [with_leeway(value) for value in document]
    if not isinstance(document, dict):
        return document
    return {
        name: pytest.approx(value, **_ESTIMATES[name])
        if name in _ESTIMATES and value is not None
        else with_leeway(value)
        for name, value in document.items()
    }


def differences(found, kept, path=""):
    """Where a document lacks or changes what `kept` holds. It may have more fields."""
    if isinstance(kept, dict) and isinstance(found, dict):
        parts = [(found.get(name, "(missing)"), value, f"{path}.{name}") for name, value in kept.items()]
    elif isinstance(kept, list) and isinstance(found, list) and len(found) == len(kept):
        parts = [(*pair, f"{path}[{number}]") for number, pair in enumerate(zip(found, kept, strict=True))]
    else:
        # Sums that were added in another order, or on another processor, differ in their last digits.
        is_same = found == (pytest.approx(kept, rel=1e-6, abs=1e-9) if isinstance(kept, float) else kept)
        return [] if is_same else [f"{path} is {found!r}, not {kept!r}"]
    return [difference for part in parts for difference in differences(*part)]


def wait_for_report(worker, kept, timeout=60):
    """The worker's report, once it holds what `kept` does, whenever it was generated."""
    kept = {name: value for name, value in kept.items() if name != "generated_at"}

    def matching():
        report = worker.report()
        return report if report["streams"].keys() == kept["streams"].keys() and not differences(report, kept) else None

    return wait_until(matching, timeout, lambda: f"{differences(worker.report(), kept)}\n{worker.logs()[-3000:]}", 0.2)
