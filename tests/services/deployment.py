"""One calmon installation on a shared broker: its own name and topics, its workers, and a user's clients."""

import json
import subprocess
import time
import uuid
from contextlib import closing

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewTopic

from tests.services.support import ROOT, wait_until
from tests.services.worker import CALMON, Worker


class Deployment:
    """`client` holds librdkafka properties for the test's own clients, such as a secured cluster needs."""

    def __init__(self, address, folder, client=None, name=None):
        self.address, self.folder = address, folder
        self.name = name or f"t{uuid.uuid4().hex[:8]}"
        self.predictions = f"{self.name}-predictions"
        self.outcomes = f"{self.name}-outcomes"
        self.output = f"{self.name}-calibrated"
        self.client = {"bootstrap.servers": address, "log_level": 2} | (client or {})
        self.admin = AdminClient(self.client)
        self.workers = []

    @property
    def flags(self):
        """What points any command at this installation."""
        topics = {"predictions": self.predictions, "outcomes": self.outcomes, "output": self.output}
        assignments = [word for role, topic in topics.items() for word in ("--set", f"{role}={topic}")]
        return ["--brokers", self.address, "--name", self.name, *assignments]

    def create_topic(self, topic, partitions=1, config=None):
        self.admin.create_topics([NewTopic(topic, partitions, config=config or {})])[topic].result(60)
        wait_until(lambda: len(self.partitions(topic)) == partitions, what=f"topic {topic}")

    def create_inputs(self, predictions=3, outcomes=2):
        """The two input topics, with these numbers of partitions."""
        self.create_topic(self.predictions, predictions)
        self.create_topic(self.outcomes, outcomes)

    def partitions(self, topic):
        found = self.admin.list_topics(timeout=60).topics.get(topic)
        return sorted(number for number, p in found.partitions.items() if p.leader >= 0) if found else []

    @property
    def groups(self):
        """The consumer group of each stage."""
        return {stage: f"{self.name}.{stage}" for stage in ("calibrate", "intake", "join", "judge")}

    def watermarks(self, topic):
        """For each partition, its first offset and the next to be written."""
        with closing(Consumer(self.client | {"group.id": "reader", "isolation.level": "read_uncommitted"})) as consumer:
            return [consumer.get_watermark_offsets(TopicPartition(topic, n), 30) for n in self.partitions(topic)]

    def committed(self, stage):
        """The offsets of a stage's group, with their metadata."""
        asked = [ConsumerGroupTopicPartitions(self.groups[stage])]
        (answer,) = self.admin.list_consumer_group_offsets(asked, require_stable=True, request_timeout=30).values()
        return sorted(answer.result(60).topic_partitions, key=lambda at: (at.topic, at.partition))

    def delete_records(self, topic, before=None):
        """As retention would. `before` maps partitions to their new first offsets; by default all records go."""
        before = dict.fromkeys(self.partitions(topic), OFFSET_END) if before is None else before
        for answer in self.admin.delete_records([TopicPartition(topic, *at) for at in before.items()]).values():
            answer.result(60)

    def produce(self, topic, records, key=None, **options):
        """Send dicts as JSON, and bytes or None as they are. `key` makes a record's key; `options` go to produce()."""
        failures = []
        producer = Producer(
            self.client
            | {"enable.idempotence": True, "delivery.report.only.error": True, "queue.buffering.max.messages": 0}
            | {"on_delivery": lambda error, _: failures.append(error)}
        )
        for record in records:
            value = record if record is None or isinstance(record, bytes) else json.dumps(record).encode()
            producer.produce(topic, value, key(record) if key else None, **options)
        assert producer.flush(120) == 0 and not failures, failures[:3]

    def consumer(self, topic, **properties):
        """A read_committed reader at the start of every partition."""
        own = {"group.id": "reader", "enable.auto.commit": False, "isolation.level": "read_committed"}
        quick = {"fetch.wait.max.ms": 50, "fetch.queue.backoff.ms": 10}
        consumer = Consumer(self.client | own | quick | properties)
        partitions = wait_until(lambda: self.partitions(topic), what=f"topic {topic}")
        consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in partitions])
        return consumer

    def read(self, topic, at_least=0, timeout=90):
        """Every committed message of a topic, once there are `at_least` of them."""
        consumer = self.consumer(topic, **{"enable.partition.eof": True})
        messages, unfinished = [], {assigned.partition for assigned in consumer.assignment()}
        deadline = time.monotonic() + timeout
        try:
            while unfinished or len(messages) < at_least:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"{topic} held {len(messages)} of {at_least} records after {timeout} s")
                for message in consumer.consume(10_000, 0.1):
                    if not message.error():
                        messages.append(message)
                        unfinished.add(message.partition())
                    elif message.error().code() == KafkaError._PARTITION_EOF:
                        unfinished.discard(message.partition())
                    else:
                        raise KafkaException(message.error())
        finally:
            consumer.close()
        return messages

    def read_json(self, topic, at_least=0, timeout=90):
        return [json.loads(message.value()) for message in self.read(topic, at_least, timeout)]

    def start_worker(self, *arguments, ready=True, **options):
        worker = Worker([*self.flags, *arguments], self.folder / f"{self.name}-{len(self.workers)}.log", **options)
        self.workers.append(worker.start())
        return worker.wait_ready() if ready else worker

    def calmon(self, *arguments, timeout=120, entry=CALMON):
        """Run another command against this installation, and return the finished process."""
        command = [*entry, *map(str, arguments), *self.flags]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=timeout)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            worker.kill()
