"""The catalogue's readings in Prometheus's text format.

A thousand streams have over 100,000 series, and the scrape shares its interpreter with the join. So the text is
written directly, which is many times quicker than through prometheus_client, and kept until a stream's report changes.
"""

import time
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from functools import lru_cache
from threading import Lock
from typing import Any, NamedTuple

from monitor.report.document import Report, StreamReport
from monitor.settings import Settings
from monitor.web import catalogue
from monitor.web.catalogue import Histogram, Metric, Process, Section, Subject, Totals, Value
from monitor.web.status import Worker

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})
_STREAM_METRICS = tuple(metric for section in catalogue.PER_STREAM for metric in section.metrics)


class _Written(NamedTuple):
    report: StreamReport
    series: list[bytes]  # for each of _STREAM_METRICS


class Collector:
    def __init__(self, worker: Worker, settings: Settings) -> None:
        self._worker = worker
        self._process = Process(settings, time.time())
        self._streams: dict[str, _Written] = {}
        self._lock = Lock()

    def scrape(self) -> bytes:
        vitals = self._worker.vitals()
        families = [
            *_families(catalogue.WORKER, {"": self._process}),
            *_families(catalogue.STAGES, vitals),
            *_families(catalogue.LATENCY, {stage: vitals[stage] for stage in vitals.keys() & {"calibrate"}}),
        ]
        # A report that is still being read would look like drifts that have cleared and counters that have reset.
        if self._worker.has_report():
            with self._lock:
                families += self._from_report(self._worker.report())
        return b"".join(families)

    def _from_report(self, report: Report) -> Iterator[bytes]:
        self._streams = {name: self._written(name, stream) for name, stream in report.streams.items()}
        yield from _families(catalogue.TOTALS, {"": Totals(report, self._process.settings)})
        calibrators = {stream.calibrator.pool: stream.calibrator for stream in report.streams.values()}
        yield from _families(catalogue.CALIBRATORS, calibrators)
        yield from _families(catalogue.NAMES, {name: name for name in report.streams})
        for index, metric in enumerate(_STREAM_METRICS):
            yield _family(metric, (written.series[index] for written in self._streams.values()))

    def _written(self, name: str, stream: StreamReport) -> _Written:
        known = self._streams.get(name)
        if known and known.report is stream:
            return known
        owner = _labels(("stream",), (name,))
        return _Written(stream, [_series(metric, stream, owner) for metric in _STREAM_METRICS])


def _families(section: Section[Subject], subjects: Mapping[str, Subject]) -> Iterator[bytes]:
    owners = [_labels((section.label,), (name,)) if section.label else () for name in subjects]
    for metric in section.metrics:
        yield _family(metric, (_series(metric, *pair) for pair in zip(subjects.values(), owners, strict=True)))


def _family(metric: Metric[Any], series: Iterable[bytes]) -> bytes:
    body = b"".join(series)
    return body and f"# HELP {metric.name} {metric.help}\n# TYPE {metric.name} {metric.type}\n".encode() + body


def _series(metric: Metric[Subject], subject: Subject, owner: tuple[str, ...]) -> bytes:
    name, reading = metric.name, metric.read(subject)
    if isinstance(reading, dict):
        lines = [_line(name, owner + _labels(metric.labels, key), value) for key, value in reading.items()]
    elif isinstance(reading, Histogram):
        lines = [_line(f"{name}_bucket", owner + _labels(("le",), (le,)), n) for le, n in reading.cumulative.items()]
        lines += [_line(f"{name}_sum", owner, reading.total), _line(f"{name}_count", owner, reading.cumulative["+Inf"])]
    else:
        lines = [_line(name, owner, reading)]
    return "".join(lines).encode()


@lru_cache(maxsize=4096)  # deciles, states and directions come back in every stream
def _labels(names: tuple[str, ...], values: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f'{name}="{value.translate(_ESCAPES)}"' for name, value in zip(names, values, strict=True))


def _line(name: str, labels: tuple[str, ...], value: Value) -> str:
    if value is None:
        return ""
    number = value.timestamp() if isinstance(value, datetime) else value
    return f"{name}{{{','.join(labels)}}} {number:.15g}\n" if labels else f"{name} {number:.15g}\n"
