"""The published report: how the judge writes it to its two topics, and how every worker and `status` read it back."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from threading import Event, Lock

from confluent_kafka import Message
from msgspec import Struct
from msgspec.structs import replace

from monitor.errors import CalmonError
from monitor.kafka.cluster import clients
from monitor.kafka.cluster.tail import Tail, read_to_end
from monitor.kafka.cluster.topics import names, partition_counts
from monitor.kafka.runtime.history import HistoryIndex, series_of
from monitor.report.document import Counts, Report, StreamReport
from monitor.settings import Settings
from monitor.storage import wire
from monitor.sums.series import Series

log = logging.getLogger(__name__)
HEADER_KEY = b"report"
_STREAM_PREFIX = b"stream/"


class StreamRecord(Struct, array_like=True):
    report: StreamReport
    design_effect: float


def stream_key(stream: str) -> bytes:
    return _STREAM_PREFIX + stream.encode()


class ReportStore:
    """Holds the report's records as they came, and decodes them when somebody asks. `index` has the history."""

    def __init__(self, settings: Settings) -> None:
        self.index = HistoryIndex()
        self.is_complete = False  # whether its topics have been read to their end
        self._topics = names(settings)
        self._refusal: str | None = None
        self._lock = Lock()
        self._unread: dict[bytes, bytes | None] = {}
        self._streams: dict[str, StreamRecord] = {}
        self._report = Report(counts=Counts(), step_seconds=settings.time.step / 1000, drift_z=settings.drift.z)

    def take(self, message: Message) -> None:
        if message.topic() == self._topics.history:
            self.index.take(message)
            return
        with self._lock:
            self._unread[message.key() or b""] = message.value()

    def follow(self, settings: Settings, stopping: Event) -> None:
        """Keep up with both topics. Once Kafka refuses that, what is held no longer counts as complete."""
        try:
            with closing(Tail(settings, self._topics.reports, self._topics.history)) as tail:
                while not stopping.is_set():
                    for message in tail.poll(0.5):
                        self.take(message)
                    self.is_complete = tail.has_reached_end
        except CalmonError as error:
            log.error("the report is no longer read: %s", error)
            self._refusal = str(error)
            self.is_complete = False

    def wait(self) -> Iterator[None]:
        """Yield until `follow`, on another thread, has read the topics to their end. Raises if it was refused."""
        while not self.is_complete:
            if self._refusal:
                raise CalmonError(self._refusal)
            time.sleep(0.05)
            yield

    def report(self) -> Report:
        with self._lock:
            for key, value in self._unread.items():
                stream = key.removeprefix(_STREAM_PREFIX).decode()
                if value is None:
                    self._streams.pop(stream, None)
                elif key == HEADER_KEY:
                    self._report = wire.unpack(value, Report)
                else:
                    self._streams[stream] = wire.unpack(value, StreamRecord)
            if self._unread:
                streams = {name: self._streams[name].report for name in sorted(self._streams)}
                self._report = replace(self._report, streams=streams)
                self._unread = {}
            return self._report

    def histories(self, streams: Sequence[str]) -> Iterator[Series]:
        """The sums by step and bin of each stream, empty where none are published. Each is read when its turn comes."""
        step_ms = round(self.report().step_seconds * 1000)
        for stream, records in zip(streams, self.index.read(streams), strict=True):
            published = self._streams.get(stream)
            yield series_of(records, step_ms, published.design_effect) if records and published else Series(step_ms)


def read_report(settings: Settings) -> Report:
    """The latest report, straight from Kafka."""
    return read_published(settings, names(settings).reports).report()


def read_published(settings: Settings, *topics: str) -> ReportStore:
    topic = topics[0]
    if not partition_counts(clients.connect(settings), settings, [topic]):
        raise CalmonError(f"topic {topic} does not exist: no worker named {settings.name} has run on this cluster")
    reports = ReportStore(settings)
    for message in read_to_end(settings, *topics):
        reports.take(message)
    return reports
