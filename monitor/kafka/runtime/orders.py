"""An operator's orders to the judge."""

import time
from collections.abc import Callable
from contextlib import closing

from monitor.join.batches import Order, SumBatch
from monitor.kafka.cluster.tail import Tail
from monitor.kafka.cluster.topics import names
from monitor.kafka.cluster.writer import send_now
from monitor.kafka.runtime.published import ReportStore
from monitor.report.document import Report
from monitor.settings import Settings
from monitor.storage import wire

_WAIT_SECONDS = 20


def send_order(settings: Settings, order: Order) -> None:
    send_now(settings, names(settings).sums, wire.pack(SumBatch(order=order)))


def report_shows(settings: Settings, is_done: Callable[[Report], bool]) -> bool:
    """Wait a while for the published report to meet a condition."""
    reports, deadline = ReportStore(settings), time.monotonic() + _WAIT_SECONDS
    with closing(Tail(settings, names(settings).reports)) as tail:
        while time.monotonic() < deadline:
            for message in tail.poll(0.5):
                reports.take(message)
            if tail.has_reached_end and is_done(reports.report()):
                return True
    return False
