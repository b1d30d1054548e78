"""What the cluster says about the topics that a worker uses."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, ConfigResource, ResourceType

from monitor.errors import CalmonError
from monitor.kafka.cluster.acls import denied_operations, describe_worker_topics
from monitor.kafka.cluster.clients import REFUSALS, TIMEOUT_SECONDS, error_of, result_of
from monitor.kafka.cluster.creation import Answer, request_topics
from monitor.kafka.cluster.topics import new_topics, topic_configs
from monitor.settings import Settings


@dataclass
class Survey:
    settings: Settings
    admin: AdminClient
    missing: list[str] = field(default_factory=list)
    hidden: list[str] = field(default_factory=list)  # not even to be described, so they may or may not exist
    partitions: dict[str, int] = field(default_factory=dict)
    copies: dict[str, int] = field(default_factory=dict)
    in_sync: dict[str, int] = field(default_factory=dict)
    denied: dict[str, set[str]] = field(default_factory=dict)  # of the operations that a worker needs
    configs: dict[str, dict[str, str]] = field(default_factory=dict)

    @property
    def to_create(self) -> list[str]:
        """Those of the missing topics that are calmon's to make."""
        return [topic for topic in self.missing if topic not in (self.settings.predictions, self.settings.outcomes)]

    @cached_property
    def creation(self) -> list[Answer]:
        """What the cluster would answer a worker that asked for those."""
        requests = new_topics(self.admin, self.settings, self.to_create, self.partitions)
        return request_topics(self.admin, requests, validate_only=True)

    @cached_property
    def broker_config(self) -> dict[str, str]:
        """Empty where it may not be read, which a worker does not need."""
        try:
            first = min(self.admin.list_topics(timeout=TIMEOUT_SECONDS).brokers)
            broker = ConfigResource(ResourceType.BROKER, str(first))
            config = result_of(self.admin.describe_configs([broker], request_timeout=TIMEOUT_SECONDS)[broker])
        except KafkaException:
            return {}
        return {name: entry.value for name, entry in config.items() if entry.value}

    def is_readable(self, topic: str) -> bool:
        return topic in self.partitions and "Read" not in self.denied.get(topic, ())


def survey(settings: Settings, admin: AdminClient) -> Survey:
    found = Survey(settings, admin)
    for topic, answer in describe_worker_topics(settings, admin).items():
        if error := error_of(answer):
            if error.code() not in (KafkaError.UNKNOWN_TOPIC_OR_PART, *REFUSALS):
                raise KafkaException(error)
            (found.hidden if error.code() in REFUSALS else found.missing).append(topic)
            continue
        description = answer.result()
        found.partitions[topic] = len(description.partitions)
        found.copies[topic] = min(len(partition.replicas) for partition in description.partitions)
        found.in_sync[topic] = min(len(partition.isr) for partition in description.partitions)
        found.denied[topic] = denied_operations(settings, description)
        with suppress(CalmonError):  # a worker need not read its inputs' configuration
            found.configs |= topic_configs(admin, settings, [topic])
    return found
