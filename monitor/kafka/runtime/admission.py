"""Whether a worker may run in a deployment, and under which control record."""

import logging

from confluent_kafka.admin import AdminClient
from msgspec.structs import replace

from monitor.errors import CalmonError, UsageError
from monitor.join.batches import Order
from monitor.kafka.cluster.offsets import offset_of
from monitor.kafka.cluster.topics import Layout, names
from monitor.kafka.runtime.agreement import (
    check_agreement,
    differences,
    reading_settings,
    running_group,
    shared_settings,
)
from monitor.kafka.runtime.orders import send_order
from monitor.kafka.runtime.positions import newest_epoch
from monitor.kafka.runtime.published import read_report
from monitor.kafka.runtime.start import (
    MEND,
    Start,
    check_finished,
    first_start,
    has_state,
    known_topic_ids,
    read_start,
    write_start,
)
from monitor.settings import Settings

log = logging.getLogger(__name__)


def ensure_start(settings: Settings, admin: AdminClient, layout: Layout) -> Start:
    """The record that this worker may run under. It writes one where there is none, or its settings are new."""
    while True:
        start = read_start(settings, admin)
        if start is None:
            ids = known_topic_ids(settings, admin) if layout.trims else {}
            start = first_start(settings, admin, layout.shards, ids)
            write_start(settings, _recovered(settings, admin, start) if has_state(settings, admin) else start)
            continue
        check_start(settings, admin, start, layout.shards)
        ours = shared_settings(settings)
        if start.agreed == ours and settings.rollout in ("", start.rollout):
            return start
        if not start.topic_ids and layout.trims:
            start = _upgraded(settings, admin, start)
        start = replace(start, generation=start.generation + 1, agreed=ours, rollout=settings.rollout)
        write_start(settings, replace(start, learned_with=start.learned_with or reading_settings(settings)))


def check_start(settings: Settings, admin: AdminClient, start: Start, shards: int) -> None:
    """Refuse settings that the stored state cannot go on under, or that differ from running workers'."""
    check_finished(start)
    fixed = {
        "time.step": (f"{start.step_ms}ms", f"{int(settings.time.step)}ms"),
        "the predictions topic": (start.predictions, settings.predictions),
        "the outcomes topic": (start.outcomes, settings.outcomes),
        f"the partition count of {names(settings).rows}": (start.shards, shards),
    }
    for what, (then, now) in fixed.items():
        if then != now:
            raise UsageError(f"{what} was {then} when {settings.name} first ran and is {now} now: undo that, or {MEND}")
    if differences(start.agreed, shared_settings(settings)) and running_group(settings, admin):
        check_agreement(settings, start.agreed, start.rollout)


def check_still_current(settings: Settings, admin: AdminClient, start: Start) -> None:
    """While a worker was out of its groups, others may have begun with other settings, or a rebuild been run."""
    newest = read_start(settings, admin) or start
    if newest.epoch != start.epoch:
        raise CalmonError(f"{settings.name} has been rebuilt since this worker started: start it again")
    check_agreement(settings, newest.agreed, newest.rollout)


def _upgraded(settings: Settings, admin: AdminClient, start: Start) -> Start:
    """Format 1's record, with the topics' ids. Where nothing has been committed under it, the groups have no say."""
    ids = known_topic_ids(settings, admin)
    origins = {
        stage: {key: place._replace(topic_id=ids.get(key[0], "")) for key, place in places.items()}
        for stage, places in start.origins.items()
    }
    rows = origins["join"]
    has_run = running_group(settings, admin) or any(offset_of(admin, p, latest=True) != rows[p].offset for p in rows)
    if has_run:  # in blocks, which are far quicker to read than format 1's record for each step
        send_order(settings, Order("republish"))
    return replace(start, topic_ids=ids, origins=origins, relies_on_groups=bool(has_run))


def _recovered(settings: Settings, admin: AdminClient, first: Start) -> Start:
    """In place of a control record that was deleted. The stages go on from their positions, with no backlog."""
    log.warning("topic %s has lost its records, and is written again", names(settings).control)
    epoch = newest_epoch(settings, admin)
    origins = {
        stage: {partition: place._replace(offset=0) for partition, place in places.items()}
        for stage, places in first.origins.items()
    }
    return replace(
        first,
        epoch=first.epoch if epoch is None else epoch,
        step_ms=round(read_report(settings).step_seconds * 1000),
        origins=origins,
        live_from=[],
        promised_from={topic: [] for topic in first.promised_from},
        relies_on_groups=epoch is None,
    )
