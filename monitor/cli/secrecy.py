"""The last guard between a command's errors and the terminal."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from monitor.errors import CalmonError
from monitor.logs import configure_logging
from monitor.redaction import redact
from monitor.settings import Settings


@contextmanager
def keeping_secrets(settings: Settings) -> Iterator[None]:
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
