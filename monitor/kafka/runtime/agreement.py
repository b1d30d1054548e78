"""The settings that workers of one deployment must share, since each serves only a part of the records."""

import msgspec
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from monitor.errors import UsageError
from monitor.kafka.cluster import clients
from monitor.kafka.cluster.topics import group_names
from monitor.records.fields import ROLES, SIDES, sources
from monitor.settings import Settings

_PREFIXES = {"field": "", "key": "@key", "header": "@header.", "const": "@const:"}  # by kind of source


class DisagreementError(UsageError):
    """This worker's settings differ from those of workers that are running."""


def reading_settings(settings: Settings) -> dict[str, str]:
    """Those that decide what a record means, by name, however they were written."""
    found: dict[str, object] = {"input.format": settings.input.format}
    for side in SIDES:
        mapped = sources(settings, side)
        for role in ROLES[side]:
            found[f"fields.{side}.{role}"] = "+".join(_PREFIXES[kind] + name for kind, name in mapped.get(role, ()))
    for section in ("probability", "outcome"):
        values = msgspec.structs.asdict(getattr(settings, section))
        found |= {f"{section}.{name}": value for name, value in values.items()}
    return {name: msgspec.json.encode(value, order="sorted").decode() for name, value in found.items()}


def shared_settings(settings: Settings) -> dict[str, str]:
    output = {} if settings.no_output else {"output": f'"{settings.output}"'}
    return {"no_output": str(settings.no_output).lower(), **output, **reading_settings(settings)}


def differences(theirs: dict[str, str], ours: dict[str, str]) -> list[str]:
    """The names of the settings that both have, with other values."""
    return [name for name, value in ours.items() if theirs.get(name, value) != value]


def check_agreement(settings: Settings, theirs: dict[str, str], their_rollout: str) -> None:
    ours = shared_settings(settings)
    if (differing := differences(theirs, ours)) and not (settings.rollout and settings.rollout == their_rollout):
        name = differing[0]
        raise DisagreementError(
            f"setting {name} is {ours[name]} here and {theirs[name]} in other workers of {settings.name}: make it the "
            "same, choose another --name, or stop them first (for a rolling change, give all the same setting rollout)"
        )


def running_group(settings: Settings, admin: AdminClient) -> str | None:
    """One of the deployment's groups that has members, if any has."""
    answers = admin.describe_consumer_groups(group_names(settings), request_timeout=clients.TIMEOUT_SECONDS)
    for group, answer in answers.items():
        try:
            if clients.result_of(answer).members:
                return str(group)
        except KafkaException as exception:
            if exception.args[0].code() != KafkaError.GROUP_ID_NOT_FOUND:
                raise
    return None
