"""Apache Kafka in KRaft mode on loopback. `python -m tests.services.kafka --port 19092` runs one in the foreground."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.services.support import ServiceError, free_port, is_free, maven_classpath, run_tool, wait_until

CLUSTER_ID = "Y2FsbW9uLXRlc3Qta2Fma2"
QUICK_JVM = ("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")  # half the CPU to start
START_SECONDS = 180
POMS = {"kafka": "pom.xml", "kafka3": "pom-kafka3.xml"}


class Broker:
    """One node, both broker and controller. It keeps its data and ports across restarts."""

    def __init__(self, node_id, folder, port, jvm, classpath):
        self.node_id, self.folder, self.port, self.jvm = node_id, folder, port, jvm
        self.classpath = classpath
        self.controller_port = free_port()
        self.address = f"127.0.0.1:{port}"
        self.log = folder / "broker.log"
        self.config = folder / "server.properties"
        self.process = None

    def format(self, properties, arguments):
        self.folder.mkdir()
        own = {
            "node.id": self.node_id,
            "log.dirs": self.folder / "data",
            "listeners": f"CLIENT://{self.address},CONTROLLER://127.0.0.1:{self.controller_port}",
            "advertised.listeners": f"CLIENT://{self.address}",
        }
        self.config.write_text("".join(f"{name}={value}\n" for name, value in (own | properties).items()))
        tool = [*_java(QUICK_JVM, self.classpath), "kafka.tools.StorageTool"]
        run_tool(*tool, "format", "-t", CLUSTER_ID, "-c", self.config, *arguments)

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def launch(self):
        if not is_free(self.port):
            raise ServiceError(f"port {self.port} is in use")
        if self.log.exists():
            self.log.rename(self.folder / f"broker-until-{time.time():.0f}.log")
        with self.log.open("w") as log:
            command = [*_java([*self.jvm, "-XX:+ExitOnOutOfMemoryError"], self.classpath), "kafka.Kafka", self.config]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def wait_started(self):
        def started():
            if not self.running:
                raise ServiceError(f"Kafka stopped while starting:\n{self.log.read_text()[-3000:]}")
            return "Kafka Server started" in self.log.read_text()

        wait_until(started, START_SECONDS, "Kafka to start")

    def start(self):
        self.launch()
        self.wait_started()

    def stop(self):
        """A controlled shutdown."""
        self.process.terminate()
        self.process.wait(START_SECONDS)

    def kill(self):
        if self.running:
            self.process.kill()
            self.process.wait()

    def restart(self):
        self.stop()
        self.start()


class Cluster:
    """`with Cluster(nodes=3) as cluster:` starts it, and removes it with its data afterwards.

    `properties` go over the defaults below, where the two listeners are named CLIENT and CONTROLLER.
    `format_arguments` go to Kafka's storage tool, such as `--add-scram`. A `folder` that is given is not removed.
    `release` is a key of POMS, and `plugins` are folders of classes for the brokers to load.
    """

    def __init__(
        self,
        nodes=1,
        *,
        port=None,
        properties=None,
        format_arguments=(),
        jvm=QUICK_JVM,
        folder=None,
        release="kafka",
        plugins=(),
    ):
        classpath = os.pathsep.join([kafka_classpath(release), *map(str, plugins)])
        self.folder, self._owns_folder = folder or Path(tempfile.mkdtemp(prefix="calmon-kafka-")), not folder
        self.brokers = [
            Broker(n + 1, self.folder / f"node{n + 1}", port + n if port else free_port(), jvm, classpath)
            for n in range(nodes)
        ]
        self.address = ",".join(broker.address for broker in self.brokers)
        self.format_arguments = format_arguments
        voters = (f"{broker.node_id}@127.0.0.1:{broker.controller_port}" for broker in self.brokers)
        self.properties = {
            "process.roles": "broker,controller",
            "controller.quorum.voters": ",".join(voters),
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "CLIENT",
            "listener.security.protocol.map": "CLIENT:PLAINTEXT,CONTROLLER:PLAINTEXT",
            "default.replication.factor": nodes,
            "min.insync.replicas": min(nodes, 2),
            "offsets.topic.replication.factor": nodes,
            "offsets.topic.num.partitions": 3,
            "transaction.state.log.replication.factor": nodes,
            "transaction.state.log.min.isr": min(nodes, 2),
            "transaction.state.log.num.partitions": 3,
            "group.initial.rebalance.delay.ms": 0,
            "log.cleaner.dedupe.buffer.size": 2**24,  # the default takes a quarter of the heap
        } | (properties or {})

    def start(self):
        """Start every node that is down."""
        down = [broker for broker in self.brokers if not broker.running]
        for broker in down:
            if not broker.folder.exists():
                broker.format(self.properties, self.format_arguments)
        for broker in down:
            broker.launch()
        for broker in down:
            broker.wait_started()

    def stop(self):
        for broker in self.brokers:
            broker.stop()

    def kill(self):
        for broker in self.brokers:
            broker.kill()

    def restart(self):
        self.stop()
        self.start()

    def close(self):
        self.kill()
        if self._owns_folder:
            shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()


def kafka_classpath(release):
    return maven_classpath(release, Path(__file__).with_name(POMS[release]))


def _java(jvm, classpath):
    return ["java", *jvm, "-Djava.net.preferIPv4Stack=true", "-cp", classpath]


def main():
    parser = argparse.ArgumentParser(description="A throwaway Apache Kafka broker on loopback.")
    parser.add_argument("--port", type=int, default=19092)
    port = parser.parse_args().port
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    try:
        with Cluster(port=port) as cluster:
            print(f"Apache Kafka is listening on {cluster.address}. Ctrl-C stops it and deletes its data.", flush=True)
            cluster.brokers[0].process.wait()
            sys.exit(f"Kafka stopped:\n{cluster.brokers[0].log.read_text()[-3000:]}")
    except KeyboardInterrupt:
        pass
    except ServiceError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
