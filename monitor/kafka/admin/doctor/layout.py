"""Whether the topics are there, or can be made, and are as a worker needs them."""

from collections.abc import Iterator

from monitor.kafka.admin.doctor.findings import Finding, create_command, listed
from monitor.kafka.admin.doctor.survey import Survey
from monitor.kafka.cluster.clients import LARGEST_INTERNAL_RECORD, REFUSALS, TIMEOUT_SECONDS
from monitor.kafka.cluster.topics import names, problems_of
from monitor.kafka.runtime.admission import check_start
from monitor.kafka.runtime.start import read_start
from monitor.records.fields import SIDES
from monitor.report.wording import plural


def check_topics(found: Survey) -> Iterator[Finding]:
    settings, topics = found.settings, names(found.settings)
    for side in SIDES:
        if (topic := getattr(settings, side)) in found.missing:
            others = sorted(name for name in found.admin.list_topics(timeout=TIMEOUT_SECONDS).topics if name[0] != "_")
            there = f"; the cluster has {listed(others)}" if others else ""
            mend = f"Create it, or name another with --{side}{there}"
            yield Finding("problem", f"topic {topic} does not exist", mend)
        elif topic in found.partitions:
            yield Finding("ok", f"{topic} has {plural(found.partitions[topic], 'partition')}")
    yield from _missing(found)
    problems = problems_of(settings, {topic: found.partitions[topic] for topic in found.configs}, found.configs)
    for problem in problems:
        yield Finding("problem", problem, "Alter the topic, or delete it if no worker has run yet")
    if not problems and not found.to_create and found.configs.keys() >= set(topics):
        yield Finding("ok", f"the topics of {settings.name} are as a worker needs them")
    yield from _replication(found)
    can_compare = found.is_readable(topics.control) and topics.rows in found.partitions
    if can_compare and (start := read_start(settings, found.admin)):
        check_start(settings, found.admin, start, found.partitions[topics.rows])


def _missing(found: Survey) -> Iterator[Finding]:
    settings, planned = found.settings, found.creation
    if not planned:
        return
    count = plural(len(planned), "topic")
    if not settings.topics.create:
        commands = tuple(create_command(settings, answer) for answer in planned)
        mend = "Leave out segment.bytes, segment.ms or min.cleanable.dirty.ratio if the cluster refuses them"
        yield Finding("problem", f"topics.create is false, and {count} must be made", mend, commands)
        return
    failed = next((answer for answer in planned if answer.error), None)
    beforehand = "set topics.create=false and run calmon doctor again for the topics to make"
    if failed is None or failed.error is None:
        yield Finding("ok", f"a worker will create {count}: {listed(found.to_create)}")
        yield from _given_way(found)
    elif failed.error.code() in REFUSALS:
        yield Finding("note", f"where Create cannot be granted, {beforehand}")
    else:
        change = "Have the cluster allow that" if failed.refused else "Change topics.replication or topics.partitions"
        yield Finding("problem", f"a worker {failed.failure(settings)}", f"{change}, or {beforehand}")


def _given_way(found: Survey) -> Iterator[Finding]:
    if refused := sorted({setting for answer in found.creation for setting in answer.given_way}):
        yield Finding("note", f"the cluster refuses {listed(refused)}, which a worker will do without")
    default = int(found.broker_config.get("message.max.bytes", LARGEST_INTERNAL_RECORD))
    unset = {answer.request.topic for answer in found.creation if "max.message.bytes" not in answer.config}
    if default < LARGEST_INTERNAL_RECORD and (small := sorted(unset & set(names(found.settings)))):
        text = f"{listed(small)} would have the cluster's max.message.bytes of {default}"
        yield Finding("problem", text, f"Have the cluster allow {2**20}: a worker needs {LARGEST_INTERNAL_RECORD}")


def _replication(found: Survey) -> Iterator[Finding]:
    inputs = found.settings.predictions, found.settings.outcomes
    default = int(found.broker_config.get("default.replication.factor", 0))
    usual = max(default, *(found.copies.get(topic, 0) for topic in inputs))
    fewer = {topic: copies for topic, copies in found.copies.items() if topic not in inputs and copies < usual}
    if fewer:
        text = f"replication is {min(fewer.values())} for {listed(list(fewer))}, below the cluster's {usual}"
        yield Finding("warning", text, "Add replicas with kafka-reassign-partitions.sh, or a lost broker loses state")
    for new in (answer.request for answer in found.creation[:1]):
        if (planned := new.replication if new.replication > 0 else default) and planned < usual:
            text = f"new topics would have replication {planned}, below the cluster's {usual}"
            yield Finding("warning", text, f"Set topics.replication={usual}")
    needed = {topic: int(config.get("min.insync.replicas", 1)) for topic, config in found.configs.items()}
    if short := [topic for topic in needed if found.in_sync[topic] < min(needed[topic], found.copies[topic])]:
        text = f"fewer replicas are in sync than min.insync.replicas, so nothing can be written to {listed(short)}"
        yield Finding("problem", text, "Bring back the brokers that are down")
