"""Records that left a topic before they were read: retention passed them, or the topic was deleted."""

import logging
import time
from collections.abc import Mapping
from typing import NamedTuple

from confluent_kafka.admin import AdminClient

from monitor.errors import StoredDataError
from monitor.kafka.cluster.offsets import Partition, first_since, offset_of
from monitor.kafka.cluster.topics import names
from monitor.kafka.runtime.session import Session
from monitor.kafka.runtime.start import MEND, Start
from monitor.report.wording import plural
from monitor.settings import Settings

log = logging.getLogger(__name__)


class Gap(NamedTuple):
    records: int = 0  # offsets, strictly: the markers of an upstream producer's transactions count too
    is_loss: bool = False  # a deleted topic is one whatever the count, since more may have been sent to it
    outcomes_until_ms: int = 0  # outcomes of up to this Kafka time may be missing


def skip_gap(settings: Settings, start: Start, session: Session, partition: Partition) -> Gap:
    """Move a position in an input past whatever is gone, and say what that was."""
    at, where = session.positions[partition], f"{partition[0]}[{partition[1]}]"
    if at.is_finished:
        return Gap()
    lost, before = 0, at.offset
    if at.in_deleted_topic:
        log.warning("%s was deleted and made again, and is read from its start", where)
        lost = at.in_deleted_topic.unread
    if at.offset < (earliest := offset_of(session.admin, partition, latest=False)):
        at.offset = earliest if at.stop is None else min(earliest, at.stop)
        lost += max(0, at.offset - max(before, start.first_promised(partition, at.topic_id)))
    # A broker that has just become the leader can give an old end, so only a refused fetch proves a truncation.
    elif partition in session.out_of_range and at.offset > (end := offset_of(session.admin, partition, latest=True)):
        lost += at.offset - end
        at.offset = end
    if lost:
        log.error(
            "%s of %s left Kafka before being read; going on from offset %d", plural(lost, "record"), where, at.offset
        )
    gap = Gap(lost, is_loss=bool(lost or at.in_deleted_topic))
    if partition[0] != settings.outcomes or not (gap.is_loss or at.offset != before):
        return gap
    is_truncated = at.offset < before
    until_ms = int(time.time() * 1000) if is_truncated else gap_end_ms(session.admin, partition)
    return gap._replace(outcomes_until_ms=until_ms)


def gap_end_ms(admin: AdminClient, partition: Partition) -> int:
    """The Kafka time of the oldest record that is left, or the present if none is."""
    now_ms = int(time.time() * 1000)
    oldest = first_since(admin, partition, 0)
    return min(oldest[1], now_ms) if oldest else now_ms


def check_no_gap(session: Session) -> None:
    """calmon's own topics are kept until they are read, so a gap in one is damage."""
    for partition, at in session.positions.items():
        where = f"{partition[0]}[{partition[1]}]"
        if at.in_deleted_topic:
            raise StoredDataError(f"{where} was deleted and made again: {MEND}")
        if partition in session.out_of_range:
            raise StoredDataError(f"offset {at.offset} of {where} is gone from Kafka: {MEND}")


def check_calibrators(settings: Settings, start: Start, ids: Mapping[str, str]) -> None:
    """The judge publishes only changes, so an empty registry would leave every pool raw for good."""
    if start.has_lost(topic := names(settings).calibrators, ids):
        raise StoredDataError(f"topic {topic} was deleted: {MEND}")
