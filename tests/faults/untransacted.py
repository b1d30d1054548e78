"""calmon with its records taken out of the transactions: the usual at-least-once job, which the suite must catch."""

import sys
import time

from monitor.cli.main import main
from monitor.kafka.cluster import clients
from monitor.kafka.cluster.topics import names

ENTRY = (sys.executable, "-m", "tests.faults.untransacted")
OFFSET_DELAY_SECONDS = 1  # such a job commits its offsets on a timer, some time after its records are out
real_producer = clients.producer


class Untransacted:
    """Records go out through a plain producer. Only the offsets and positions are left to the transactional one."""

    def __init__(self, settings, extra):
        self._offsets, self._records = real_producer(settings, extra), real_producer(settings)
        self._positions = names(settings).positions

    def produce(self, topic, *arguments):
        (self._offsets if topic == self._positions else self._records).produce(topic, *arguments)

    def send_offsets_to_transaction(self, *arguments):
        self._records.flush()
        time.sleep(OFFSET_DELAY_SECONDS)
        self._offsets.send_offsets_to_transaction(*arguments)

    def __getattr__(self, name):
        return getattr(self._offsets, name)


def producer(settings, extra=None):
    return Untransacted(settings, extra) if "transactional.id" in (extra or {}) else real_producer(settings, extra)


if __name__ == "__main__":
    clients.producer = producer
    main()
