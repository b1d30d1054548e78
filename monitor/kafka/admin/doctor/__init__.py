"""The checks of `calmon doctor`. They only read, and one that fails does not keep the others from running."""

from collections.abc import Iterator

from confluent_kafka import KafkaException

from monitor.errors import CalmonError
from monitor.kafka.admin.doctor.access import check_access, check_timeouts
from monitor.kafka.admin.doctor.findings import Finding
from monitor.kafka.admin.doctor.layout import check_topics
from monitor.kafka.admin.doctor.records import check_join, check_records
from monitor.kafka.admin.doctor.sample import Sample, take_sample
from monitor.kafka.admin.doctor.sizing import check_sizing
from monitor.kafka.admin.doctor.survey import Survey, survey
from monitor.kafka.cluster import clients
from monitor.kafka.cluster.topics import group_names
from monitor.records.fields import SIDES, Side
from monitor.records.schemas import Transcoder
from monitor.report.wording import plural
from monitor.settings import Settings


def examine(settings: Settings) -> Iterator[tuple[str, Finding]]:
    """Each finding with its section, as soon as it is known."""
    try:
        admin = clients.connect(settings)
        # These raise what a worker's would. The consumer joins no group, and the producer registers no id.
        clients.stage_consumer(settings, group_names(settings)[0], longest_turn_seconds=60).close()
        clients.stage_producer(settings, f"{settings.name}.doctor", clients.LARGEST_INTERNAL_RECORD)
    except CalmonError as error:
        yield "Connection", Finding("problem", str(error))
        return
    brokers = plural(len(admin.list_topics(timeout=clients.TIMEOUT_SECONDS).brokers), "broker")
    protocol = settings.kafka.get("security.protocol", "plaintext").upper()
    yield "Connection", Finding("ok", f"reached {settings.brokers} over {protocol}: {brokers}")
    if settings.input.format != "json":
        yield from _section(settings, "Connection", _check_registry(settings))
    found, samples = survey(settings, admin), dict[Side, Sample]()
    yield from _section(settings, "Connection", check_timeouts(found))
    yield from _section(settings, "Permissions", check_access(found))
    yield from _section(settings, "Topics", check_topics(found))
    for side in SIDES:
        yield from _section(settings, "Records", _check_side(found, side, samples))
    if len(samples) == len(SIDES):
        yield from _section(settings, "Records", check_join(*samples.values()))
    if "predictions" in samples:
        yield from _section(settings, "Size", check_sizing(found, samples["predictions"], samples.get("outcomes")))


def _check_registry(settings: Settings) -> Iterator[Finding]:
    registry = Transcoder(settings).registry
    registry.check()
    yield Finding("ok", f"reached {registry}")


def _check_side(found: Survey, side: Side, samples: dict[Side, Sample]) -> Iterator[Finding]:
    if not found.is_readable(topic := getattr(found.settings, side)):
        return
    if sample := take_sample(found, side):
        samples[side] = sample
        yield from check_records(found.settings, sample)
    else:
        yield Finding("warning", f"{topic} holds no record, so the field mapping is not checked")


def _section(settings: Settings, title: str, findings: Iterator[Finding]) -> Iterator[tuple[str, Finding]]:
    try:
        yield from ((title, finding) for finding in findings)
    except CalmonError as error:
        yield title, Finding("problem", str(error))
    except KafkaException as exception:
        yield title, Finding("problem", clients.describe(exception.args[0], settings))
