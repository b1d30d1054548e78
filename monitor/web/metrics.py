"""The catalogue's readings in Prometheus's text format, written by prometheus-client.

A thousand streams have over 100,000 series, and the scrape shares its interpreter with the join. So each stream's text
is kept until its report changes.
"""

import time
from collections.abc import Iterator, Mapping
from datetime import datetime
from importlib.metadata import version
from typing import Any, NamedTuple

import prometheus_client

from monitor.report.document import Report, StreamReport
from monitor.settings import Settings
from monitor.web import catalogue
from monitor.web.catalogue import Histogram, Metric, Process, Reading, Section, Subject, Totals
from monitor.web.status import Worker

CONTENT_TYPE = prometheus_client.CONTENT_TYPE_PLAIN_0_0_4


class _Text(NamedTuple):
    """Of one metric."""

    heading: bytes
    series: bytes


class Collector:
    """One scrape at a time."""

    def __init__(self, worker: Worker, settings: Settings) -> None:
        self._worker = worker
        self._process = Process(settings, time.time(), version("calmon"))
        self._streams: dict[str, tuple[StreamReport, list[_Text]]] = {}

    def scrape(self) -> bytes:
        vitals = self._worker.vitals()
        texts = [
            *_texts(catalogue.WORKER, {"": self._process}),
            *_texts(catalogue.STAGES, vitals),
            *_texts(catalogue.LATENCY, {stage: vitals[stage] for stage in vitals.keys() & {"calibrate"}}),
        ]
        # A report that is still being read would look like drifts that have cleared and counters that have reset.
        if self._worker.has_report():
            texts += self._from_report(self._worker.report())
        return b"".join(text.heading + text.series for text in texts if text.series)

    def _from_report(self, report: Report) -> Iterator[_Text]:
        self._streams = {name: (stream, self._of_stream(name, stream)) for name, stream in report.streams.items()}
        yield from _texts(catalogue.TOTALS, {"": Totals(report, report.counts, self._process.settings)})
        calibrators = {stream.calibrator.pool: stream.calibrator for stream in report.streams.values()}
        yield from _texts(catalogue.CALIBRATORS, calibrators)
        yield from _texts(catalogue.NAMES, {name: name for name in report.streams})
        # The format wants all series of a metric together, under one heading.
        for of_metric in zip(*(texts for _, texts in self._streams.values()), strict=True):
            yield _Text(of_metric[0].heading, b"".join(text.series for text in of_metric))

    def _of_stream(self, name: str, stream: StreamReport) -> list[_Text]:
        known, texts = self._streams.get(name, (None, []))
        if known is stream:
            return texts
        return [text for section in catalogue.PER_STREAM for text in _texts(section, {name: stream})]


class _Family(prometheus_client.Metric):
    """One metric's series, as a collector of its own."""

    def __init__(self, metric: Metric[Any]) -> None:
        super().__init__(metric.name.removesuffix("_total"), metric.help, metric.type)
        self._metric = metric

    def add(self, reading: Reading, owner: dict[str, str], suffix: str = "") -> None:
        """The series of one subject, which the labels in `owner` name."""
        if isinstance(reading, dict):
            for key, value in reading.items():
                self.add(value, owner | dict(zip(self._metric.labels, key, strict=True)))
        elif isinstance(reading, Histogram):
            for bound, count in reading.cumulative.items():
                self.add(count, owner | {"le": bound}, "_bucket")
            self.add(reading.total, owner, "_sum")
            self.add(reading.cumulative["+Inf"], owner, "_count")
        elif reading is not None:
            value = reading.timestamp() if isinstance(reading, datetime) else reading
            self.add_sample(self._metric.name + suffix, owner, value)

    def collect(self) -> list[prometheus_client.Metric]:
        return [self]


def _texts(section: Section[Subject], subjects: Mapping[str, Subject]) -> Iterator[_Text]:
    for metric in section.metrics:
        family = _Family(metric)
        for name, subject in subjects.items():
            family.add(metric.read(subject), {section.label: name} if section.label else {})
        help_line, type_line, series = prometheus_client.generate_latest(family).split(b"\n", 2)
        yield _Text(b"%b\n%b\n" % (help_line, type_line), series)
