"""The published report: how the judge writes it to its two topics, and how every worker and `status` read it back."""

from threading import Lock
from typing import ClassVar

import numpy as np
from confluent_kafka import Message
from msgspec import Struct
from msgspec.structs import astuple, replace

from monitor.errors import CalmonError
from monitor.kafka.cluster import clients
from monitor.kafka.cluster.tail import read_to_end
from monitor.kafka.cluster.topics import names, partition_counts
from monitor.report.document import Counts, Report, StreamReport
from monitor.settings import Settings
from monitor.storage import wire
from monitor.sums.rollup import RollUp
from monitor.sums.series import Series

HEADER_KEY = b"report"
_STREAM_PREFIX = b"stream/"


class StreamRecord(Struct, array_like=True):
    report: StreamReport
    design_effect: float
    rolled_up: RollUp = RollUp()


class StepSums(Struct, array_like=True):
    """One step's sums, for drawing. Every worker holds these, so the bins' sums are single precision."""

    stored_as: ClassVar = "StepSums"
    bins: np.ndarray
    cells: np.ndarray
    totals: np.ndarray


def stream_key(stream: str) -> bytes:
    return _STREAM_PREFIX + stream.encode()


def step_key(stream: str, step: int) -> bytes:
    return f"{step}/{stream}".encode()


def stream_record(report: StreamReport, history: Series) -> bytes:
    return wire.pack(StreamRecord(report, history.design_effect, history.rolled_up))


def step_record(history: Series, step: int) -> bytes | None:
    """None, which deletes the record, for a step that has been rolled up into another."""
    _, bins, cells = history.cells.rows(step, step + 1)
    totals = history.steps.rows(step, step + 1)[2]
    return wire.pack(StepSums(bins.astype(np.uint8), cells.astype(np.float32), totals)) if totals.size else None


class ReportStore:
    """Holds records as they came, and decodes them when somebody asks."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._history_topic = settings, names(settings).history
        self.is_complete = False  # whether its topics have been read to their end
        self._lock = Lock()
        self._unread: dict[bytes, bytes | None] = {}
        self._steps: dict[str, dict[int, bytes]] = {}
        self._streams: dict[str, StreamRecord] = {}
        self._report = Report(counts=Counts(), step_seconds=settings.time.step / 1000, drift_z=settings.drift.z)

    def take(self, message: Message) -> None:
        key, value = message.key() or b"", message.value()
        with self._lock:
            if message.topic() != self._history_topic:
                self._unread[key] = value
                return
            step, _, stream = key.decode().partition("/")
            if value is None:
                self._steps.get(stream, {}).pop(int(step), None)
                if not self._steps.get(stream):
                    self._steps.pop(stream, None)
            else:
                self._steps.setdefault(stream, {})[int(step)] = value

    def __contains__(self, stream: object) -> bool:
        """Whether the judge monitors this stream, as far as it has published."""
        return stream in self._steps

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
                self._report, self._unread = replace(self._report, streams=streams), {}
            return self._report

    def history(self, stream: str) -> Series | None:
        step_ms = round(self.report().step_seconds * 1000)
        with self._lock:
            records, published = dict(self._steps.get(stream, {})), self._streams.get(stream)
        if not records or not published:
            return None
        parts = [astuple(wire.unpack(record, StepSums)) for record in records.values()]
        bins, cells, totals = (np.concatenate(column, axis=-1) for column in zip(*parts, strict=True))
        steps = np.array(list(records))
        history = Series(step_ms, published.design_effect, published.rolled_up)
        history.cells.add(steps.repeat([len(part[0]) for part in parts]), bins.astype(np.int64), cells)
        history.steps.add(steps, 0, totals)
        return history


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
