"""A worker: live predictions in a process of their own, and the other loops on threads of this one.

Sharing the interpreter lock with a refit or a restore would show in every prediction's latency.
"""

import gc
import logging
import os
import re
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing import get_context
from multiprocessing.connection import Connection
from threading import Event, Thread

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient
from msgspec.structs import replace

from monitor.errors import CalmonError, UnavailableError
from monitor.kafka.cluster import clients
from monitor.kafka.cluster.topics import Layout, MissingTopicError, ensure_topics, names, partition_counts
from monitor.kafka.runtime.admission import ensure_start
from monitor.kafka.runtime.agreement import DisagreementError
from monitor.kafka.runtime.history import HistoryIndex, fetch_records
from monitor.kafka.runtime.loop import Context, Loop, Task
from monitor.kafka.runtime.memory import MemoryTrimmer
from monitor.kafka.runtime.published import ReportStore
from monitor.kafka.runtime.start import Start
from monitor.kafka.tasks.intake import Intake
from monitor.kafka.tasks.joining import Joining
from monitor.kafka.tasks.judging import Judging
from monitor.kafka.tasks.live import Live
from monitor.report.document import Report
from monitor.report.vitals import Vitals
from monitor.settings import Settings
from monitor.storage import wire
from monitor.sums.series import Series

log = logging.getLogger(__name__)
_PROBE_SECONDS = 5
_RETRY_SECONDS = 2
_STOP_SECONDS = 20  # within Kubernetes' 30 seconds of grace
_BACKGROUND_NICENESS = 5


class Worker:
    """Create it before any thread or Kafka client exists in the process: that is when it forks."""

    def __init__(self, settings: Settings) -> None:
        self.stopping = Event()
        self._settings = settings
        self._reports = ReportStore(settings)
        self._live = Vitals(turned_at=time.time(), restoring=True)
        self._tasks: list[Task] = []
        self._threads: list[Thread] = []
        self._trimmer = MemoryTrimmer()
        self._broker_seen_at = -float("inf")
        gc.freeze()  # keeps the pages that both processes share from being copied
        processes = get_context("fork")
        self._pipe, theirs = processes.Pipe()
        self._child = processes.Process(target=_serve_live, args=(settings, theirs, self._pipe), daemon=True)
        self._child.start()
        theirs.close()
        os.nice(_BACKGROUND_NICENESS)  # where cores are short, live predictions come first

    def start(self, brokers: str | None = None, layout: Layout | None = None) -> None:
        """Wait for the cluster, check it and start the loops, unless asked to stop first.

        `brokers` and `layout` are for a broker that cannot be asked.
        """
        settings = self._settings = replace(self._settings, brokers=brokers or self._settings.brokers)
        if (reached := self._wait_for_cluster(layout)) is None:
            return
        admin, context = reached
        self._broker_seen_at = time.monotonic()
        self._live.waiting = None
        if context.layout.trims:  # the demo's broker drops old records, so there the index holds them
            self._reports.index = HistoryIndex(partial(fetch_records, settings))
        self._pipe.send_bytes(wire.pack((settings.brokers, context.layout, context.start)))
        self._tasks = [Intake(context), Joining(context, self._reports), Judging(context, self._reports)]
        self._threads = [_in_background(Loop(task, self.stopping).run, task.name) for task in self._tasks]
        self._threads.append(_in_background(partial(self._reports.follow, settings, self.stopping), "reports"))
        _in_background(lambda: self._probe(admin), "probe")

    def _wait_for_cluster(self, layout: Layout | None) -> tuple[AdminClient, Context] | None:
        """Wait out what may pass by itself, and say why in the log and the vitals."""
        settings = self._settings
        disagreed_at = None
        # A killed worker stays in its groups for this long, and is no reason to refuse its successor.
        lingers_seconds = clients.stage_timeout_ms(settings, "session.timeout.ms") / 1000 + _RETRY_SECONDS
        while not self.stopping.is_set():
            try:
                admin = clients.connect(settings)
                found = layout or self._check_topics(admin)
                return admin, Context(settings, found, ensure_start(settings, admin, found))
            except DisagreementError as error:
                cause = str(error)
                disagreed_at = disagreed_at or time.monotonic()
                if time.monotonic() - disagreed_at > lingers_seconds:
                    raise
            except UnavailableError as error:
                cause = str(error)
            except KafkaException as exception:
                cause = clients.describe(exception.args[0], settings)
                if exception.args[0].code() in clients.REFUSALS:
                    raise CalmonError(cause) from None
            if _kind_of(cause) != _kind_of(self._live.waiting or ""):
                log.warning("worker %s waits: %s", settings.name, cause)
            self._live.waiting = cause
            self._live.turned_at = time.time()
            self.stopping.wait(_RETRY_SECONDS)
        return None

    def _check_topics(self, admin: AdminClient) -> Layout:
        """A missing topic is a mistake in the settings at a first start, and later one that is being made again."""
        settings = self._settings
        try:
            return ensure_topics(settings, admin)
        except MissingTopicError as error:
            if partition_counts(admin, settings, [names(settings).control]):
                raise
            raise CalmonError(str(error)) from None

    def supervise(self, seconds: float) -> None:
        """Listen to the live process for a while. The worker ends with it, but outlasts any other stage."""
        self._trimmer.tend([task.vitals for task in self._tasks])
        with suppress(EOFError, OSError):
            if self._pipe.poll(seconds):
                self._live = wire.unpack(self._pipe.recv_bytes(), Vitals)
        if not self.stopping.is_set() and (self._live.failure or not self._child.is_alive()):
            raise CalmonError(self._live.failure or f"the calibrating process ended with status {self._child.exitcode}")

    def close(self) -> None:
        """Let every loop commit what it has in hand and leave its group."""
        self.stopping.set()
        deadline = time.monotonic() + _STOP_SECONDS
        if self._tasks:
            self._child.terminate()
            for join in (self._child.join, *(thread.join for thread in self._threads)):
                join(max(0, deadline - time.monotonic()))
        self._child.kill()

    def report(self) -> Report:
        return self._reports.report()

    def histories(self, streams: Sequence[str]) -> Iterator[Series]:
        if not self._is_broker_up():
            raise UnavailableError("the history is read from Kafka, which this worker cannot reach")
        return self._reports.histories(streams)

    def has_report(self) -> bool:
        return self._reports.is_complete

    def vitals(self) -> dict[str, Vitals]:
        loops = {Live.name: self._live, **{task.name: task.vitals for task in self._tasks}}
        loops = {name: replace(vitals, broker_up=self._is_broker_up()) for name, vitals in loops.items()}
        if Judging.name in loops:
            loops[Judging.name].restoring |= not self._reports.is_complete
        return loops

    def _is_broker_up(self) -> bool:
        return time.monotonic() - self._broker_seen_at < 3 * _PROBE_SECONDS

    def _probe(self, admin: AdminClient) -> None:
        while True:
            with suppress(KafkaException):
                admin.poll(0)
                admin.list_topics(self._settings.predictions, _PROBE_SECONDS)
                self._broker_seen_at = time.monotonic()
            if self.stopping.wait(_PROBE_SECONDS / 2):
                return


def _kind_of(cause: str) -> str:
    """Without the times and counts that differ from one try to the next."""
    return re.sub(r"\d+|\(after [^)]*\)", "", cause)


def _in_background(work: Callable[[], None], name: str) -> Thread:
    thread = Thread(target=work, name=name, daemon=True)
    thread.start()
    return thread


def _serve_live(settings: Settings, pipe: Connection, parents_end: Connection) -> None:
    parents_end.close()
    stopping = Event()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches both processes, and the parent stops this one
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    with suppress(EOFError, OSError):
        brokers, layout, start = wire.unpack(pipe.recv_bytes(), tuple[str, Layout, Start])
        task = Live(Context(replace(settings, brokers=brokers), layout, start))
        loop = _in_background(Loop(task, stopping).run, task.name)
        trimmer = MemoryTrimmer()
        while loop.is_alive():
            trimmer.tend([task.vitals])
            pipe.send_bytes(wire.pack(task.vitals))
            if pipe.poll(0.5 if task.vitals.joined_group else 0.1):  # only the parent's death makes it readable
                os._exit(1)
        pipe.send_bytes(wire.pack(task.vitals))
    os._exit(0)
