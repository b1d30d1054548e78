"""Logs on standard error: one JSON object a line, or plain text on a terminal."""

import logging
import sys

import msgspec

from monitor.instants import to_datetime
from monitor.settings import LogSettings


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": to_datetime(record.created * 1000),
            "level": record.levelname.lower(),
            "logger": record.name,
            "thread": record.threadName,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return msgspec.json.encode(entry).decode()


def configure_logging(settings: LogSettings) -> None:
    handler = logging.StreamHandler()
    as_text = settings.format == "text" or (settings.format is None and sys.stderr.isatty())
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s") if as_text else JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("monitor").setLevel(settings.level.upper())
