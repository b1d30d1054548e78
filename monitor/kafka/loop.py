"""The loop that drives a stage: take over partitions, then poll, process and commit, exactly once."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from threading import Event

from confluent_kafka import KafkaException

from monitor.errors import CalmonError, UnavailableError
from monitor.kafka import clients
from monitor.kafka.acls import first_denial
from monitor.kafka.clients import LARGEST_INTERNAL_RECORD
from monitor.kafka.session import Batch, Position, Session
from monitor.kafka.start import Partition, Start
from monitor.kafka.topics import Layout
from monitor.report.vitals import Vitals
from monitor.report.wording import plural
from monitor.settings import Settings

log = logging.getLogger(__name__)
_IDLE_SECONDS = 0.5
_JOINING_SECONDS = 0.05  # an assignment does not cut a poll short
_OUTAGE_PAUSE_SECONDS = 3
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
    batch_records: int
    linger_seconds: float
    is_live = False  # reads predictions from where the first start found them
    is_busy = False  # has work to go on with, whatever arrives
    largest_record = LARGEST_INTERNAL_RECORD  # that its topics take; the broker applies the limit to whole batches
    longest_turn_seconds = 300  # between polls. It is also how long a rebalance waits for a member that never comes

    def __init__(self, context: Context) -> None:
        self.context, self.settings = context, context.settings
        self.vitals = Vitals(turned_at=time.time(), restoring=True)

    def take_over(self, session: Session) -> Iterator[None]:
        """Get ready for `session.positions`, yielding often. It is dropped midway if the group rebalances."""
        raise NotImplementedError

    def step(self, session: Session, batch: Batch, now_ms: int) -> None:
        raise NotImplementedError

    def forget(self) -> None:
        """Drop whatever an aborted transaction may have changed."""

    def close(self) -> None:
        pass


class Loop:
    def __init__(self, task: Task, stop: Event) -> None:
        self._task, self._vitals, self._stop = task, task.vitals, stop
        self._lag_at = 0.0
        self._last_commit: dict[Partition, int] = {}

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
        task, settings = self._task, self._task.settings
        group = f"{settings.name}.{task.name}"
        session = Session(
            settings, group, self._vitals, self._stop.is_set, task.largest_record, task.longest_turn_seconds
        )
        session.last_commit = self._last_commit
        try:
            session.open(task.topics)
            while not self._stop.is_set():
                self._turn(session)
        except KafkaException as exception:
            cause = clients.describe(exception.args[0], settings)
            if exception.args[0].code() in clients.REFUSALS:
                raise CalmonError(first_denial(settings, session.admin) or cause) from None
            log.warning("stage %s starts again from its last commit: %s", task.name, cause)
            self._abort()
        except UnavailableError as error:
            log.warning("stage %s waits, and starts again from its last commit: %s", task.name, error)
            self._abort()
            self._stop.wait(_OUTAGE_PAUSE_SECONDS)
        finally:
            self._vitals.joined_group, self._vitals.partitions = False, 0
            self._last_commit = session.last_commit
            session.close()
        self._stop.wait(0.5)

    def _abort(self) -> None:
        self._vitals.aborts += 1
        self._vitals.restoring = True  # not ready until it is back in its group
        self._task.forget()

    def _turn(self, session: Session) -> None:
        task, vitals = self._task, self._vitals
        vitals.turned_at = time.time()
        if session.was_disturbed:
            self._take_over(session)
            return
        wait_seconds = _IDLE_SECONDS if session.assigned is not None else _JOINING_SECONDS
        batch = session.poll(task.batch_records, 0 if task.is_busy else wait_seconds, task.linger_seconds)
        if session.was_disturbed or not session.positions:
            return
        task.step(session, batch, int(time.time() * 1000))
        vitals.records += sum(map(len, batch.runs.values()))
        now = time.monotonic()
        if session.has_uncommitted_output or (
            now - session.committed_at > _COMMIT_OFFSETS_SECONDS and session.uncommitted
        ):
            session.commit()
        if now - self._lag_at > 1:
            vitals.lag, self._lag_at = session.measure_lag(), now

    def _take_over(self, session: Session) -> None:
        task, vitals, partitions = self._task, self._vitals, session.assigned
        session.was_disturbed, session.positions, vitals.lag = False, {}, 0
        if partitions is None:
            return
        vitals.restoring = True
        for found in session.committed(partitions) if partitions else []:
            partition, offset = (found.topic, found.partition), found.offset
            if offset < 0:
                offset = task.context.start.first_offset(partition, task.is_live)
            session.positions[partition] = Position(offset, found.metadata or "")
        for _ in task.take_over(session):
            vitals.turned_at = time.time()
            session.poll(1, 0, 0)
            if session.was_disturbed or self._stop.is_set():
                return
        if partitions:
            session.commit()
            session.begin_reading()
        vitals.restoring, vitals.joined_group, vitals.partitions = False, True, len(partitions)
        log.info("stage %s holds %s", task.name, plural(len(partitions), "partition"))
