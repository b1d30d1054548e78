"""Asking a cluster for new topics, where its policy may refuse some of their settings."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, NewTopic

from monitor.errors import CalmonError, UnavailableError
from monitor.kafka.cluster.clients import REFUSALS, TIMEOUT_SECONDS, describe, error_of
from monitor.settings import Settings

Config = dict[str, str]

# Tried before the cluster's default, which is often 1 GiB. Confluent Cloud takes no segment under 50 MiB.
_SECOND_CHOICES = {"segment.bytes": str(64 * 2**20)}
_REFUSED_SETTING = {KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG, KafkaError.INVALID_REQUEST}
# INVALID_REPLICATION_FACTOR is not among these, since a cluster also says that while brokers are down.
_LASTING = {
    *REFUSALS,
    *_REFUSED_SETTING,
    KafkaError.INVALID_PARTITIONS,
    KafkaError.TOPIC_EXCEPTION,
    KafkaError.UNSUPPORTED_VERSION,
    KafkaError._UNSUPPORTED_FEATURE,
}


class Request(NamedTuple):
    topic: str
    partitions: int
    replication: int  # -1: the cluster's default
    required: Config
    preferred: Config


class Answer(NamedTuple):
    """The settings that the cluster took, or why it took none."""

    request: Request
    config: Config
    error: KafkaError | None = None
    refused: tuple[str, ...] = ()  # the required settings that caused the error, as name=value

    @property
    def given_way(self) -> list[str]:
        """The preferred settings that the topic does not have, as name=value."""
        return _lacking(self.request.preferred, self.config)

    def failure(self, settings: Settings) -> CalmonError:
        assert self.error is not None
        cause = describe(self.error, settings)
        if self.refused:
            cause = f"the cluster refuses {' and '.join(self.refused)}, which calmon needs: {cause}"
        kind = CalmonError if self.error.code() in _LASTING else UnavailableError
        return kind(f"cannot create topic {self.request.topic}: {cause}")


def request_topics(admin: AdminClient, requests: list[Request], validate_only: bool) -> list[Answer]:
    """Each topic with all of its required settings, and with those of its preferred ones that the cluster takes.

    A policy words its refusal as it likes, so the way to learn which setting it refuses is to ask without it.
    """
    answers = _first_accepted(admin, requests, validate_only)
    for place, answer in enumerate(answers):
        if answer.error and answer.error.code() in _REFUSED_SETTING:
            required = answer.request.required
            loosened = answer.request._replace(required={}, preferred=required)
            (trial,) = _first_accepted(admin, [loosened], validate_only=True)
            if not trial.error:
                answers[place] = answer._replace(refused=tuple(_lacking(required, trial.config)))
    return answers


def _first_accepted(admin: AdminClient, requests: list[Request], validate_only: bool) -> list[Answer]:
    """One call for each round, with the next choice of every topic whose settings were refused."""
    choices = {request.topic: _choices(request) for request in requests}
    answers: dict[str, Answer] = {}
    while asked := [Answer(r, config) for r in requests if (config := next(choices[r.topic], None)) is not None]:
        new = [NewTopic(r.topic, r.partitions, r.replication, config=config) for r, config, *_ in asked]
        futures = admin.create_topics(new, validate_only=validate_only, request_timeout=2 * TIMEOUT_SECONDS)
        for answer in asked:
            topic = answer.request.topic
            if (error := error_of(futures[topic])) and error.code() == KafkaError._TIMED_OUT:
                raise KafkaException(error)  # rather than wait as long again for each of the others
            answers[topic] = answer._replace(error=error)
            if error is None or error.code() not in _REFUSED_SETTING:
                choices[topic] = iter(())
    return list(answers.values())


def _choices(request: Request) -> Iterator[Config]:
    """From all of the preferred settings down to none of them."""
    options = [
        dict.fromkeys((value, _SECOND_CHOICES.get(name, value), "")) for name, value in request.preferred.items()
    ]
    for values in product(*options):
        yield request.required | {name: value for name, value in zip(request.preferred, values, strict=True) if value}


def _lacking(wanted: Mapping[str, str], config: Config) -> list[str]:
    return [f"{name}={value}" for name, value in wanted.items() if config.get(name) != value]
