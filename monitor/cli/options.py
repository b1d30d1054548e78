"""The flags that become settings, and the guard that keeps those settings' secrets out of errors."""

import functools
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from monitor.errors import CalmonError, UsageError
from monitor.logs import configure_logging
from monitor.records.fields import DEFAULT_FIELDS
from monitor.redaction import redact
from monitor.settings import Settings, load_settings

Command = Callable[..., Any]

_FLAGS: dict[str, dict[str, Any]] = {
    "brokers": {"metavar": "HOST:PORT", "help": "Kafka bootstrap servers.  [default: 127.0.0.1:9092]"},
    "name": {"help": "Prefix of calmon's own topics and groups.  [default: calmon]"},
    "predictions": {"metavar": "TOPIC", "help": "Where forecasts are.  [default: predictions]"},
    "outcomes": {"metavar": "TOPIC", "help": "Where their outcomes are.  [default: outcomes]"},
    "output": {"metavar": "TOPIC", "help": "Where calibrated forecasts go.  [default: predictions.calibrated]"},
    "no_output": {"is_flag": True, "default": None, "help": "Only monitor."},
    "emit_from": {"type": click.Choice(["latest", "earliest"]), "help": "What a first start emits.  [default: latest]"},
    "listen": {"metavar": "HOST:PORT", "help": "Address of the page, API and metrics.  [default: 127.0.0.1:9464]"},
}
_FIELD_HELP = f"Where a role is found, as in probability=score. The roles: {', '.join(DEFAULT_FIELDS)}."
KAFKA = ("brokers", "name")
TOPICS = ("predictions", "outcomes", "output")
WORKER = (*KAFKA, *TOPICS, "no_output", "emit_from")


def with_settings(*flags: str) -> Callable[[Command], Command]:
    """Give a command --config, --set, --field and the named flags. It receives them as one `settings` argument."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(config: Path | None, assignments: dict[str, str], mappings: dict[str, str], **arguments: Any) -> Any:
            fields = {f"fields.{role}": source for role, source in mappings.items()}
            flagged = {flag: value for flag in flags if (value := arguments.pop(flag)) is not None}
            settings = load_settings(assignments | fields | flagged, os.environ, config)
            with _keeping_secrets(settings):
                return command(settings=settings, **arguments)

        options = [
            *(click.option("--" + flag.replace("_", "-"), **_FLAGS[flag]) for flag in flags),
            pairs_option("--field", "mappings", "ROLE=SOURCE", _FIELD_HELP),
            pairs_option("--set", "assignments", "SECTION.KEY=VALUE", "Any setting, as in join.horizon=5d."),
            click.option("--config", type=Path, envvar="CALMON_CONFIG", metavar="FILE", help="Settings in TOML."),
        ]
        decorated: Command = run
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


@contextmanager
def _keeping_secrets(settings: Settings) -> Iterator[None]:
    """Around a command: no error that leaves it shows a secret, and log.level=debug shows what it does."""
    if settings.log.level == "debug":
        configure_logging(settings)
    else:
        sys.excepthook = lambda *failure: sys.stderr.write(
            redact("".join(traceback.format_exception(*failure)), settings)
        )
    try:
        yield
    except Exception as error:
        if isinstance(error, CalmonError):
            error.args = (redact(str(error), settings),)
        elif type(error).__name__ == "KafkaException":  # by name, so that commands without Kafka need not load it
            from monitor.kafka.cluster.clients import describe

            raise CalmonError(f"Kafka: {describe(error.args[0], settings)}") from None
        raise


def pairs_option(flag: str, name: str, metavar: str, help_text: str) -> Callable[[Command], Command]:
    """A flag that takes NAME=VALUE any number of times. It is checked before click can echo a stray secret."""
    option = functools.partial(click.option, flag, name, multiple=True, metavar=metavar, help=help_text)
    return option(callback=lambda _, __, texts: name_value_pairs(flag, texts))


def name_value_pairs(flag: str, texts: Iterable[str]) -> dict[str, str]:
    pairs = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals:
            raise UsageError(f"{flag} takes NAME=VALUE")  # the text may be a secret, so it is not shown
        pairs[name.strip()] = value
    return pairs
