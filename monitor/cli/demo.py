"""`calmon demo` and `calmon feed`: playing the simulated story, into an embedded broker or into a cluster."""

import sys
import time
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import click
from confluent_kafka import Producer
from msgspec.structs import replace

from monitor.cli.options import KAFKA, TOPICS, with_settings
from monitor.cli.printing import plain
from monitor.cli.progress import showing_progress
from monitor.cli.run import serving
from monitor.cli.terminal import print_report
from monitor.errors import CalmonError
from monitor.kafka.cluster.clients import TIMEOUT_SECONDS, connect
from monitor.kafka.cluster.topics import Layout, create_missing, names
from monitor.kafka.cluster.writer import Writer
from monitor.kafka.worker import Worker
from monitor.logs import configure_logging
from monitor.settings import Settings
from simulation import story

_SCENE_RECORDS = 200  # of a file, played at once
_FILE_SECONDS_PER_SCENE = 0.1
_MOST_AHEAD = 10_000  # records; the judge must keep up, and the embedded broker drops what overflows a partition
_MOST_AHEAD_IN_DRIFT = 3000  # two weeks of the story, so that a repair is served before it ends on any machine
_PATIENCE_SECONDS = 120


class EmbeddedBroker:
    """librdkafka's mock cluster. It keeps 5 MiB a partition and fences nobody, so it proves nothing about delivery."""

    # It forgets the offsets of transactions, so on a busy machine a member that it dropped would read all again.
    PROPERTIES: ClassVar = {"session.timeout.ms": "240000", "transaction.timeout.ms": "240000"}

    def __init__(self, settings: Settings) -> None:
        self._host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
        topics = (settings.predictions, settings.outcomes, settings.output, *names(settings))
        described = {topic: self._host.list_topics(topic, TIMEOUT_SECONDS) for topic in topics}  # creates them
        rows = names(settings).rows
        (broker,) = described[rows].brokers.values()
        self.address = f"{broker.host}:{broker.port}"
        self.layout = Layout(len(described[rows].topics[rows].partitions), trims=False)


class Scene(NamedTuple):
    due_seconds: float  # from the start
    records: list[tuple[Any, ...]]  # each a topic, a key, a value and headers
    most_ahead: int = _MOST_AHEAD

    def play(self, writer: Writer) -> int:
        """Returns how many records it sent."""
        writer.send_all(self.records)
        writer.finish()
        return len(self.records)


@click.command()
@click.argument("file", type=Path, required=False)
@click.option("--outcomes", "outcomes_file", type=Path, metavar="FILE", help="Outcomes, if FILE holds only forecasts.")
@click.option("--once", is_flag=True, help="Print the result and exit.")
@click.option("--html", type=Path, metavar="OUT", help="Also save the page as one file.")
@click.option("--seconds", default=20.0, show_default=True, help="How long the playing takes.")
@with_settings("listen")
def command(
    settings: Settings, file: Path | None, outcomes_file: Path | None, once: bool, html: Path | None, seconds: float
) -> None:
    """Watch a worker at work, with no cluster.

    It runs on an embedded broker, fed a simulated drift story or the log in FILE.
    """
    listen = "127.0.0.1:0" if once and settings.listen == Settings().listen else settings.listen
    settings = replace(
        settings, listen=listen, emit_from="earliest", kafka=EmbeddedBroker.PROPERTIES, input=Settings().input
    )
    if file is None:
        settings = replace(settings, fields={}, probability=Settings().probability)
    configure_logging(settings, "warning" if settings.log.level == "info" else None)
    with serving(settings) as (worker, url):
        scenes = _file_scenes(settings, file, outcomes_file, seconds) if file else _story_scenes(settings, seconds)
        first = list(islice(scenes, 1))  # a bad file is refused before anything starts
        note = f"A replay of {file.name}." if file else story.INTRODUCTION
        _tell(note + ("" if once else f" Watch it at {url}/?follow=1"))
        broker = EmbeddedBroker(settings)
        worker.start(broker.address, broker.layout)
        writer = Writer(replace(settings, brokers=broker.address, kafka={}))
        _Show(worker, writer).run(chain(first, scenes), 0 if file else story.DAYS)
        if worker.stopping.is_set():
            return
        print_report(worker.report())
        if html:
            _save_page(worker, html, note)
            _tell(f"The page is saved as {html.resolve().as_uri()}")
        if not once:
            _tell(f"The page is at {url}  (Ctrl-C stops the demo)")
            while not worker.stopping.is_set():
                worker.supervise(0.5)


@click.command()
@click.option("--seconds", default=600.0, show_default=True, help="How long the playing takes.")
@with_settings(*KAFKA, *TOPICS[:2])
def feed(settings: Settings, seconds: float) -> None:
    """Play the demo's simulated story into a cluster. It makes dashboards and alerts move: not for production."""
    create_missing(connect(settings), settings, settings.predictions, settings.outcomes)
    click.echo(story.INTRODUCTION)
    writer = Writer(settings)
    sent = 0
    began = time.monotonic()
    for scene in _story_scenes(settings, seconds):
        sent += scene.play(writer)
        time.sleep(max(0.0, began + scene.due_seconds - time.monotonic()))
    click.echo(f"Played {story.DAYS} days in {sent:,} records.")


def _tell(text: str) -> None:
    print(plain(text), file=sys.stderr)  # while there is a progress bar, this goes above it


def _story_scenes(settings: Settings, seconds: float) -> Iterator[Scene]:
    days = story.story(settings, int(time.time() * 1000))
    for day, records in enumerate(days):
        most_ahead = _MOST_AHEAD if day < story.CALIBRATED_DAYS else _MOST_AHEAD_IN_DRIFT
        yield Scene(seconds * story.share_of_time(day), [(*record, None) for record in records], most_ahead)


def _file_scenes(settings: Settings, file: Path, outcomes: Path | None, seconds: float) -> Iterator[Scene]:
    from monitor.files.backfill import log_records

    records, due = log_records(file, settings, outcomes), 0.0
    while batch := list(islice(records, _SCENE_RECORDS if due < seconds else _MOST_AHEAD // 2)):
        due = min(seconds, due + _FILE_SECONDS_PER_SCENE)
        yield Scene(due, batch)


def _save_page(worker: Worker, path: Path, note: str) -> None:
    from monitor.files.writing import writing_to
    from monitor.web.page import render_file

    with writing_to(path) as page:
        page.write(render_file(worker.report(), worker.histories, note).encode(errors="replace"))


class _Show:
    """Plays scenes at the pace that the worker can follow, and tells what it finds as it goes."""

    def __init__(self, worker: Worker, writer: Writer) -> None:
        self._worker = worker
        self._writer = writer
        self._sent = 0
        self._told: set[str] = set()

    def run(self, scenes: Iterator[Scene], scene_count: int) -> None:
        """`scene_count` is 0 where it is not known."""
        worker = self._worker
        with showing_progress("starting the worker") as show:
            self._wait_until(lambda: all(vitals.joined_group for vitals in worker.vitals().values()))
            began = time.monotonic()
            for played, scene in enumerate(scenes, 1):
                self._sent += scene.play(self._writer)
                self._wait_until(lambda s=scene: time.monotonic() >= began + s.due_seconds)
                self._wait_until(lambda s=scene: self._uncounted() < s.most_ahead)
                show("Playing", played, scene_count, f"{worker.report().counts.joined:,} pairs joined")
                if worker.stopping.is_set():
                    return
            self._wait_until(lambda: self._uncounted() <= 0)
            settled_at = time.monotonic() + 2  # for a last promotion to come back from the registry
            self._wait_until(lambda: time.monotonic() > settled_at)

    def _uncounted(self) -> int:
        counts = self._worker.report().counts
        return self._sent - counts.predictions - counts.outcomes

    def _wait_until(self, condition: Callable[..., bool]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not self._worker.stopping.is_set() and not condition():
            self._worker.supervise(0.02)
            self._tell_news()
            if failures := [vitals.failure for vitals in self._worker.vitals().values() if vitals.failure]:
                raise CalmonError(failures[0])
            if any(vitals.aborts for vitals in self._worker.vitals().values()):
                raise CalmonError("the demo was stalled, and the embedded broker cannot resume exactly: run it again")
            if time.monotonic() > deadline:
                raise CalmonError("the worker has stopped making progress on the embedded broker")

    def _tell_news(self) -> None:
        for name, stream in self._worker.report().streams.items():
            news = {
                "is being watched: no drift so far": stream.window.n > 0 and not stream.incidents,
                "has drifted: calmon pages": stream.open_incident is not None,
                "is being served through a calibrator": stream.calibrator.version > 0,
            }
            for line in (f"{name} {text}" for text, is_so in news.items() if is_so):
                if line not in self._told:
                    self._told.add(line)
                    _tell(f"{stream.join.newest_forecast:%Y-%m-%d}  {line}")
