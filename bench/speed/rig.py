"""The broker and the scratch folder that a benchmark runs on."""

import contextlib
import os
import signal
import tempfile
from pathlib import Path

from tests.services.deployment import Deployment
from tests.services.kafka import Cluster

BROKER_JVM = ("-Xms1g", "-Xmx1g")  # as Kafka's own start script


def add_broker_option(parser):
    parser.add_argument("--brokers", metavar="HOST:PORT", help="a running broker to use (`make kafka`)")


@contextlib.contextmanager
def broker(address):
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}", flush=True)
    if address:
        yield address
    else:
        with Cluster(jvm=BROKER_JVM) as cluster:
            yield cluster.address


@contextlib.contextmanager
def running(address, kind, *arguments):
    """A job on fresh topics, which are deleted afterwards."""
    with tempfile.TemporaryDirectory(prefix="calmon-bench-") as folder, Deployment(address, Path(folder)) as deployment:
        job = kind(deployment, *arguments)
        try:
            yield job
        finally:
            job.stop()
            own = [topic for topic in deployment.admin.list_topics(timeout=60).topics if deployment.name in topic]
            for deletion in deployment.admin.delete_topics(own).values():
                deletion.result(60)
