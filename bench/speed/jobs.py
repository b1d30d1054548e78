"""The contenders, each behind the same few methods."""

import json
import re
import shutil
import struct
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

import httpx
import numpy as np
import psutil
from confluent_kafka import TopicPartition

from monitor.calibration.registry import Event
from monitor.calibration.table import Curve
from tests.services.support import ServiceError, built_once, maven_classpath, run_tool, wait_until

PEERS = Path(__file__).with_name("peers")
QUIX = "quixstreams==3.28.1"
PARTITIONS = 6
PATIENCE_SECONDS = 600
QUIET_SECONDS, QUIET_SHARE = 3, 0.05  # at rest: under this share of a core for this long
_RAW = np.linspace(0, 1, 201)
TABLE = {"raw": _RAW.tolist(), "calibrated": (0.05 + 0.9 * _RAW**1.1).tolist()}


class Job:
    """A job on its own topics. Its CPU and memory are those of its whole process tree."""

    title: str
    share = 1.0  # of calmon's load, which this job takes in reasonable time
    warm_up = 0.0  # untimed backlogs before the timed one

    def __init__(self, deployment):
        self.deployment = deployment
        self.table = deployment.folder / f"{deployment.name}-table.json"
        self.table.write_text(json.dumps(TABLE))
        deployment.create_inputs(PARTITIONS, PARTITIONS)
        deployment.create_topic(deployment.output, PARTITIONS)

    def tree(self):
        roots = [psutil.Process(pid) for pid in self.pids()]
        return [process for root in roots for process in (root, *root.children(recursive=True))]

    def cpu_by_process(self):
        return np.array([sum(process.cpu_times()[:4]) for process in self.tree()])

    def resident_bytes(self):
        return sum(process.memory_info().rss for process in self.tree())

    def has_finished(self, load):
        pairs = self.pairs()
        if pairs > load.pairs:
            raise ServiceError(f"{self.title} counted {pairs:,} pairs of {load.pairs:,}")
        return pairs == load.pairs

    def catch_up(self, load, interval=0.25):
        def missing():
            return f"{self.title} to count {load.pairs:,} pairs"

        wait_until(lambda: self.has_finished(load), PATIENCE_SECONDS, missing, interval)

    def wait_until_quiet(self):
        def is_quiet():
            before = self.cpu_by_process().sum()
            time.sleep(QUIET_SECONDS)
            return self.cpu_by_process().sum() - before < QUIET_SHARE * QUIET_SECONDS

        wait_until(is_quiet, PATIENCE_SECONDS, f"{self.title} to come to rest", 0)

    def prepare(self, load):
        """What the job needs once it runs, before any load."""

    def restore_seconds(self):
        """How long the last start spent restoring, if the job's log says."""

    def output_reader(self):
        """A read_committed reader of the output from now on."""
        reader = self.deployment.consumer(self.deployment.output)
        reader.assign([TopicPartition(p.topic, p.partition, self._end(reader, p)) for p in reader.assignment()])
        return reader

    @staticmethod
    def _end(reader, partition):
        return reader.get_watermark_offsets(partition, timeout=60)[1]


class Calmon(Job):
    title = "calmon"
    warm_up = 0.1

    def __init__(self, deployment, *arguments):
        super().__init__(deployment)
        self.arguments = arguments
        self.workers = []

    def start(self):
        """Add a worker."""
        self.workers.append(self.deployment.start_worker(*self.arguments, ready=False))

    def prepare(self, load):
        """Serve the peers' table, where a first start would serve the identity."""
        self.workers[0].wait_ready()
        curve = Curve.of_points(TABLE["raw"], TABLE["calibrated"])
        for stream in range(load.streams):  # as `calmon calibrator import --promote`, without a process for each
            key, value = Event("import", int(time.time() * 1000), "bench", curve=curve).record(f"stream-{stream}")
            load.producer.produce(f"{self.deployment.name}.calibrators", value, key)
        load.producer.flush()

    def stop(self):
        while self.workers:
            self.workers.pop().stop()

    def pids(self):
        return [worker.process.pid for worker in self.workers]

    def pairs(self):
        worker = self.workers[0]
        if not worker.running:
            raise ServiceError(f"calmon exited:\n{worker.logs()[-3000:]}")
        try:
            # Asking for every stream this often would show in the worker's CPU.
            return worker.get("/api/report?stream=stream-0").raise_for_status().json()["counts"]["joined"]
        except httpx.HTTPError:  # still starting, or the stream is not reported yet
            return 0


class Peer(Job):
    """A program of bench/speed/peers. Its pairs are read from the changelog of its sums."""

    def __init__(self, deployment):
        super().__init__(deployment)
        self.state = deployment.folder / f"{deployment.name}-state"
        self.log = deployment.folder / f"{deployment.name}.log"
        self.process = self._reader = None
        self._pairs_by_cell = {}
        self._command = [*self.program(), deployment.address, deployment.name]
        self._command += [deployment.predictions, deployment.outcomes, deployment.output, self.table, self.state]

    def start(self):
        with self.log.open("w") as log:
            self.process = subprocess.Popen(self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def stop(self):
        """Stop cleanly and lose the local state, as a replaced container does."""
        if self.process:
            self.process.terminate()
            try:
                self.process.wait(60)
            finally:
                self.process.kill()
        shutil.rmtree(self.state, ignore_errors=True)

    def pids(self):
        return [self.process.pid]

    def check_running(self):
        if self.process.poll() is not None:
            raise ServiceError(f"{self.title} exited:\n{self.log.read_text()[-3000:]}")

    def pairs(self):
        self.check_running()
        if self._reader is None:
            topics = self.deployment.admin.list_topics(timeout=60).topics
            found = [topic for topic in topics if topic.startswith(self.sums_topic())]
            if not found or len(self.deployment.partitions(found[0])) < PARTITIONS:
                return 0
            self._reader = self.deployment.consumer(found[0])
        while messages := self._reader.consume(100_000, 0):
            self._pairs_by_cell |= {message.key(): self.pairs_in(message.value()) for message in messages}
        return int(sum(self._pairs_by_cell.values()))


class KafkaStreams(Peer):
    title = "Kafka Streams"
    share = 1 / 5
    warm_up = 1.0  # for Java's compiler

    def program(self):
        jars, source = maven_classpath("kafka-streams", PEERS / "pom.xml"), PEERS / "StreamsJob.java"

        def compile_into(folder):
            run_tool("javac", "-cp", jars, "-d", folder, source)

        classes = built_once("streams-job", source.read_bytes(), compile_into)
        logging = ("showDateTime=true", "log.org.apache.kafka.clients=warn")
        return [
            "java",
            *(f"-Dorg.slf4j.simpleLogger.{option}" for option in logging),
            "-cp",
            f"{classes}:{jars}",
            "StreamsJob",
        ]

    def sums_topic(self):
        return f"{self.deployment.name}-sums-changelog"

    def pairs_in(self, sums):
        return struct.unpack_from(">d", sums)[0]

    def restore_seconds(self):
        log = self.log.read_text()  # each line begins with the milliseconds since the start
        began = re.findall(r"^(\d+) .* was added to the state updater", log, re.MULTILINE)[0]
        ended = re.findall(r"^(\d+) .* Finished restoring changelog", log, re.MULTILINE)[-1]
        return (int(ended) - int(began)) / 1000


class QuixStreams(Peer):
    title = "Quix Streams"
    share = 1 / 40

    def program(self):
        def install(folder):
            run_tool(sys.executable, "-m", "venv", folder)
            run_tool(folder / "bin" / "pip", "install", QUIX)

        return [built_once("quix", QUIX.encode(), install) / "bin" / "python", PEERS / "quix_job.py"]

    def sums_topic(self):
        return f"changelog__{self.deployment.name}--{self.deployment.name}-pairs--"

    def pairs_in(self, sums):
        return json.loads(sums)[0]

    def restore_seconds(self):
        stamps = re.findall(
            r"\[(.{23})\].*(?:Beginning recovery check|Recovery process complete)", self.log.read_text()
        )
        began, ended = (datetime.fromisoformat(stamp) for stamp in stamps[:2])
        return (ended - began).total_seconds()


class CopyLoop(Peer):
    title = "bare copy loop"
    _copied = 0

    def program(self):
        return [sys.executable, PEERS / "copy_loop.py"]

    def has_finished(self, load):
        self.check_running()
        self._reader = self._reader or self.deployment.consumer(self.deployment.output)
        while messages := self._reader.consume(100_000, 0):
            self._copied += len(messages)
        return self._copied == load.predictions + load.pairs
