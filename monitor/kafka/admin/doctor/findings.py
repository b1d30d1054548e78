"""What a check found, and the commands for Kafka's own tools that would mend it."""

import shlex
from typing import Literal, NamedTuple

from monitor.kafka.cluster.acls import Role, acls
from monitor.kafka.cluster.creation import Answer
from monitor.settings import Settings

Level = Literal["ok", "note", "warning", "problem"]


class Finding(NamedTuple):
    level: Level
    text: str
    mend: str = ""
    commands: tuple[str, ...] = ()  # for the cluster's administrator


def listed(names: list[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def acl_commands(settings: Settings, role: Role) -> tuple[str, ...]:
    principal = f"User:{settings.kafka.get('sasl.username', 'NAME')}"
    commands = []
    for acl in acls(settings, role):
        words = ["--add", "--allow-principal", principal, f"--{acl.resource}", acl.name]
        words += ["--resource-pattern-type", "prefixed"] if acl.is_prefix else []
        words += [word for operation in acl.operations for word in ("--operation", operation)]
        commands.append(_command("kafka-acls.sh", settings, words))
    return tuple(commands)


def create_command(settings: Settings, planned: Answer) -> str:
    """With the settings that the cluster takes, or with all of them where it did not say."""
    request = planned.request
    config = request.required | request.preferred if planned.error else planned.config
    words = ["--create", "--topic", request.topic, "--partitions", str(request.partitions)]
    words += ["--replication-factor", str(request.replication)] if request.replication > 0 else []
    words += [word for name, value in config.items() for word in ("--config", f"{name}={value}")]
    return _command("kafka-topics.sh", settings, words)


def _command(tool: str, settings: Settings, words: list[str]) -> str:
    is_secured = settings.kafka.get("security.protocol", "plaintext").lower() != "plaintext"
    credentials = ["--command-config", "admin.properties"] if is_secured else []
    return shlex.join([tool, "--bootstrap-server", settings.brokers, *credentials, *words])
