"""Whether the topics are there, or can be made, and are as a worker needs them."""

from collections.abc import Iterator

from confluent_kafka import KafkaException
from confluent_kafka.admin import ConfigResource, ResourceType

from monitor.kafka.clients import REFUSALS, TIMEOUT_SECONDS, describe
from monitor.kafka.doctor.commands import create_command
from monitor.kafka.doctor.findings import Finding, listed
from monitor.kafka.doctor.survey import Survey
from monitor.kafka.start import check_start, read_start
from monitor.kafka.topics import names, new_topics, problems_of
from monitor.records.fields import SIDES
from monitor.report.wording import plural


def check_topics(found: Survey) -> Iterator[Finding]:
    settings, topics = found.settings, names(found.settings)
    for side in SIDES:
        if (topic := getattr(settings, side)) in found.missing:
            others = sorted(name for name in found.admin.list_topics(timeout=TIMEOUT_SECONDS).topics if name[0] != "_")
            there = f"; the cluster has {listed(others)}" if others else ""
            yield Finding(
                "problem", f"topic {topic} does not exist", f"Create it, or name another with --{side}{there}"
            )
        elif topic in found.partitions:
            yield Finding("ok", f"{topic} has {plural(found.partitions[topic], 'partition')}")
    yield from _missing(found)
    problems = problems_of(settings, {topic: found.partitions[topic] for topic in found.configs}, found.configs)
    for problem in problems:
        yield Finding("problem", problem, "Alter the topic, or delete it if no worker has run yet")
    if not problems and not found.to_create and found.configs.keys() >= set(topics):
        yield Finding("ok", f"the topics of {settings.name} are as a worker needs them")
    yield from _replication(found)
    if found.is_readable(topics.control) and topics.rows in found.partitions and (start := read_start(settings)):
        check_start(settings, start, found.partitions[topics.rows])


def _missing(found: Survey) -> Iterator[Finding]:
    settings = found.settings
    if not (new := new_topics(found.admin, settings, found.to_create, found.partitions)):
        return
    if not settings.topics.create:
        commands = tuple(create_command(settings, topic) for topic in new)
        yield Finding("problem", f"topics.create is false, and {plural(len(new), 'topic')} must be made", "", commands)
        return
    answers = found.admin.create_topics(new, validate_only=True, request_timeout=TIMEOUT_SECONDS)
    errors = {topic: failure.args[0] for topic, answer in answers.items() if (failure := answer.exception())}
    if not errors:
        yield Finding("ok", f"a worker will create {plural(len(new), 'topic')}: {listed(found.to_create)}")
        return
    topic, error = next(iter(errors.items()))
    beforehand = "set topics.create=false and run calmon doctor again for the topics to make"
    if error.code() in REFUSALS:
        yield Finding("note", f"where Create cannot be granted, {beforehand}")
    else:
        mend = f"Change topics.replication or topics.partitions, or {beforehand}"
        yield Finding("problem", f"a worker could not create topic {topic}: {describe(error, settings)}", mend)


def _replication(found: Survey) -> Iterator[Finding]:
    settings, inputs = found.settings, (found.settings.predictions, found.settings.outcomes)
    default = _default_replication(found)
    usual = max(default or 0, *(found.copies.get(topic, 0) for topic in inputs))
    fewer = {topic: copies for topic, copies in found.copies.items() if topic not in inputs and copies < usual}
    if fewer:
        text = f"replication is {min(fewer.values())} for {listed(list(fewer))}, below the cluster's {usual}"
        yield Finding("warning", text, "Add replicas with kafka-reassign-partitions.sh, or a lost broker loses state")
    for new in new_topics(found.admin, settings, found.to_create[:1], found.partitions):
        if (planned := new.replication_factor if new.replication_factor > 0 else default) and planned < usual:
            text = f"new topics would have replication {planned}, below the cluster's {usual}"
            yield Finding("warning", text, f"Set topics.replication={usual}")
    needed = {topic: int(config.get("min.insync.replicas", 1)) for topic, config in found.configs.items()}
    if short := [topic for topic in needed if found.in_sync[topic] < min(needed[topic], found.copies[topic])]:
        text = f"fewer replicas are in sync than min.insync.replicas, so nothing can be written to {listed(short)}"
        yield Finding("problem", text, "Bring back the brokers that are down")


def _default_replication(found: Survey) -> int | None:
    """None where the brokers' configuration may not be read, which a worker does not need."""
    broker = ConfigResource(ResourceType.BROKER, str(min(found.admin.list_topics(timeout=TIMEOUT_SECONDS).brokers)))
    try:
        config = found.admin.describe_configs([broker], request_timeout=TIMEOUT_SECONDS)[broker].result()
        return int(config["default.replication.factor"].value)
    except (KafkaException, KeyError):
        return None
