"""The loop that drives a stage: take over partitions, then poll, process and commit, exactly once."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from threading import Event

from confluent_kafka import KafkaException

from monitor.errors import CalmonError, UnavailableError, UsageError
from monitor.kafka.cluster import clients
from monitor.kafka.cluster.acls import first_denial
from monitor.kafka.cluster.clients import LARGEST_INTERNAL_RECORD
from monitor.kafka.cluster.offsets import Partition
from monitor.kafka.cluster.topics import Layout, MissingTopicError, ensure_topics, names
from monitor.kafka.runtime.admission import check_still_current
from monitor.kafka.runtime.positions import Position
from monitor.kafka.runtime.session import Batch, Membership, Session
from monitor.kafka.runtime.start import Start
from monitor.report.vitals import Vitals
from monitor.report.wording import plural
from monitor.settings import Settings

log = logging.getLogger(__name__)
_IDLE_SECONDS = 0.5
_JOINING_SECONDS = 0.05  # an assignment does not cut a poll short
_OUTAGE_PAUSE_SECONDS = 1
_COMMIT_OFFSETS_SECONDS = 10  # where only transaction markers or heartbeats were read


@dataclass(frozen=True)
class Context:
    settings: Settings
    layout: Layout
    start: Start


class Task:
    """A stage's side of the loop. All that it produces in `step` commits with the batch's offsets."""

    name: str
    topics: Sequence[str]
    outputs: Sequence[str] = ()  # the user's topics that it writes
    watched: Sequence[str] = ()  # other topics whose deletion ends its session
    batch_records: int
    linger_seconds: float
    is_busy = False  # has work to go on with, whatever arrives
    longest_turn_seconds = 300  # between polls. It is also how long a rebalance waits for a member that never comes

    def __init__(self, context: Context) -> None:
        self.context = context
        self.settings = context.settings
        self.names = names(self.settings)
        self.vitals = Vitals(turned_at=time.time(), restoring=True)

    @property
    def largest_record(self) -> int:
        """That all of its topics take."""
        return self.context.layout.largest_output if self.outputs else LARGEST_INTERNAL_RECORD

    def take_over(self, session: Session) -> Iterator[None]:
        """Get ready for `session.positions`, yielding often. It is dropped midway if the group rebalances."""
        raise NotImplementedError

    def decode(self, batch: Batch, now_ms: int) -> None:
        """What `step` needs done first. It sends nothing, and is tried again while a service is unavailable."""

    def step(self, session: Session, batch: Batch, now_ms: int) -> None:
        raise NotImplementedError

    def forget(self) -> None:
        """Drop whatever an aborted transaction may have changed."""

    def close(self) -> None:
        pass


class Loop:
    def __init__(self, task: Task, stop: Event) -> None:
        self._task = task
        self._vitals = task.vitals
        self._stop = stop
        self._lag_at = 0.0
        self._has_failed = False
        self._membership = Membership(
            settings=task.settings,
            stage=task.name,
            epoch=task.context.start.epoch,
            trims=task.context.layout.trims,
            longest_turn_seconds=task.longest_turn_seconds,
            vitals=task.vitals,
            is_stopping=stop.is_set,
        )

    def run(self) -> None:
        """Until asked to stop, or until something happens that starting over cannot mend."""
        task = self._task
        try:
            while not self._stop.is_set():
                self._run_session()
        except CalmonError as error:
            self._vitals.failure = str(error)
            log.error("stage %s has stopped: %s", task.name, error)
        except Exception as error:
            self._vitals.failure = f"internal error: {type(error).__name__}"
            log.exception("stage %s has stopped", task.name)
        finally:
            task.forget()
            task.close()

    def _run_session(self) -> None:
        task, settings, session = self._task, self._task.settings, None
        self._vitals.turned_at = time.time()
        try:
            if self._has_failed:
                self._look_at_topics()
            session = Session(self._membership, task.largest_record)
            if task.context.layout.trims:
                session.watch([*task.topics, *task.outputs, *task.watched, task.names.positions])
            session.open(task.topics)
            while not self._stop.is_set():
                self._turn(session)
        except KafkaException as exception:
            cause = clients.describe(exception.args[0], settings)
            if exception.args[0].code() in clients.REFUSALS:
                raise CalmonError(first_denial(settings, clients.new_admin(settings)) or cause) from None
            self._abort(cause)
        except UnavailableError as error:
            self._abort(str(error))
        finally:
            self._vitals.joined_group = False
            self._vitals.partitions = 0
            if session:
                session.close()
        self._stop.wait(_OUTAGE_PAUSE_SECONDS)

    def _look_at_topics(self) -> None:
        """The error may have come from a topic that was deleted, or whose limits were changed."""
        task = self._task
        try:
            layout = ensure_topics(task.settings, clients.new_admin(task.settings))
        except (MissingTopicError, UsageError) as error:  # it may be a topic that this stage can do without
            log.warning("%s", error)
            return
        if task.outputs and layout.largest_output != task.context.layout.largest_output:
            log.warning("topic %s now has max.message.bytes=%d", task.outputs[0], layout.largest_output)
        task.context = replace(task.context, layout=layout)

    def _abort(self, cause: str) -> None:
        if cause != self._vitals.waiting:
            log.warning("stage %s starts again from its last commit: %s", self._task.name, cause)
        self._has_failed = True
        self._vitals.aborts += 1
        self._vitals.restoring = True  # not ready until it is back in its group
        self._vitals.waiting = cause
        self._task.forget()

    def _turn(self, session: Session) -> None:
        task, vitals = self._task, self._vitals
        vitals.turned_at = time.time()
        if session.was_disturbed:
            self._take_over(session)
            return
        wait_seconds = _IDLE_SECONDS if session.assigned is not None else _JOINING_SECONDS
        batch = session.poll(task.batch_records, 0 if task.is_busy else wait_seconds, task.linger_seconds)
        if session.was_disturbed or not session.positions or not self._decode(session, batch):
            return
        task.step(session, batch, int(time.time() * 1000))
        vitals.records += len(batch)
        now = time.monotonic()
        offsets_are_due = now - session.committed_at > _COMMIT_OFFSETS_SECONDS
        if session.has_uncommitted_output or (offsets_are_due and session.uncommitted):
            session.commit()
        if now - self._lag_at > 1:
            vitals.lag = session.measure_lag()
            self._lag_at = now

    def _decode(self, session: Session, batch: Batch) -> bool:
        """Hold the batch, in the group, for as long as a service is unavailable. False if it must be dropped.

        It goes on filling meanwhile: later records show whether the service is at fault or one stray record.
        """
        task, vitals, is_paused = self._task, self._vitals, False
        while True:
            try:
                task.decode(batch, int(time.time() * 1000))
                break
            except UnavailableError as error:
                if vitals.waiting is None:
                    log.warning("stage %s waits: %s", task.name, error)
                vitals.waiting = str(error)
                vitals.turned_at = time.time()
            if (room := task.batch_records - len(batch)) <= 0 and not is_paused:
                session.pause_reading()
                is_paused = True
            batch.extend(session.poll(max(room, 1), _OUTAGE_PAUSE_SECONDS, _OUTAGE_PAUSE_SECONDS))
            if session.was_disturbed or self._stop.is_set():
                return False
        vitals.waiting = None
        if is_paused:
            session.begin_reading()
        return True

    def _take_over(self, session: Session) -> None:
        task, vitals, partitions = self._task, self._vitals, session.assigned
        session.was_disturbed = False
        session.positions = {}
        vitals.lag = 0
        if partitions is None:
            return
        vitals.restoring = True
        vitals.waiting = None
        for work in (self._find_positions(session, partitions), task.take_over(session)):
            for _ in work:
                vitals.turned_at = time.time()
                session.poll(1, 0, 0)
                if session.was_disturbed or self._stop.is_set():
                    return
        if partitions:
            session.commit()
            session.begin_reading()
        session.out_of_range.clear()
        vitals.restoring = False
        vitals.joined_group = True
        vitals.partitions = len(partitions)
        log.info("stage %s holds %s", task.name, plural(len(partitions), "partition"))

    def _find_positions(self, session: Session, partitions: list[Partition]) -> Iterator[None]:
        if not partitions:
            return
        task = self._task
        in_group = session.committed(partitions)
        if task.context.layout.trims:
            check_still_current(task.settings, session.admin, task.context.start)
        ids = session.topic_ids
        places = yield from task.context.start.places(task.settings, session.admin, task.name, in_group, ids)
        session.positions = {key: Position.at(place, ids.get(key[0], "")) for key, place in places.items()}
