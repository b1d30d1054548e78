"""Whether librdkafka and the brokers take the `kafka.*` properties on the clients that a worker makes."""

from collections.abc import Iterator

from monitor.kafka.admin.doctor.findings import Finding
from monitor.kafka.admin.doctor.survey import Survey
from monitor.kafka.cluster import clients
from monitor.kafka.cluster.topics import group_names
from monitor.settings import Settings

_LONGEST_TURN_SECONDS = 60
# A client's property, a broker's limit on it, and Kafka's default for that limit.
_BROKER_LIMITS = (
    ("transaction.timeout.ms", "transaction.max.timeout.ms", 900_000),
    ("session.timeout.ms", "group.min.session.timeout.ms", 6000),
    ("session.timeout.ms", "group.max.session.timeout.ms", 1_800_000),
)


def build_stage_clients(settings: Settings) -> None:
    """Raises what a worker would. The consumer joins no group, and the producer registers no id."""
    clients.stage_consumer(settings, group_names(settings)[0], _LONGEST_TURN_SECONDS).close()
    clients.stage_producer(settings, f"{settings.name}.doctor", clients.LARGEST_INTERNAL_RECORD)


def check_timeouts(found: Survey) -> Iterator[Finding]:
    """A broker tests these only when a worker joins its group or registers its id, which doctor must not do."""
    for name, limit_name, default in _BROKER_LIMITS:
        value = clients.stage_timeout_ms(found.settings, name)
        limit = int(found.broker_config.get(limit_name, default))
        is_minimum = ".min." in limit_name
        if value >= limit if is_minimum else value <= limit:
            continue
        text = f"kafka.{name} is {value}, {'below' if is_minimum else 'above'}"
        if limit_name in found.broker_config:
            yield Finding("problem", f"{text} the brokers' {limit_name} of {limit}", f"Set kafka.{name}={limit}")
        else:
            mend = "The brokers' own value could not be read. Unless it allows this, they will refuse a worker"
            yield Finding("warning", f"{text} Kafka's default {limit_name} of {limit}", mend)
