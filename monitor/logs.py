"""Logs on standard error, with no secret in them: one JSON object a line, or plain text on a terminal."""

import logging
import sys
import threading
import time
from typing import Any

import msgspec

from monitor.instants import to_datetime
from monitor.redaction import redact
from monitor.settings import Settings

log = logging.getLogger(__name__)
# Names and errors come from records and servers: they must not forge a line or drive a terminal.
_ESCAPES = {code: repr(chr(code))[1:-1] for code in (*range(0x20), *range(0x7F, 0xA0))}


class _Formatter(logging.Formatter):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings
        self._as_text = settings.log.format == "text" or (settings.log.format is None and sys.stderr.isatty())

    def format(self, record: logging.LogRecord) -> str:
        message = redact(record.getMessage(), self._settings)
        trace = redact(self.formatException(record.exc_info), self._settings) if record.exc_info else ""
        if self._as_text:
            at = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(record.created))
            return f"{at} {record.levelname} {message.translate(_ESCAPES)}\n{trace}".rstrip()
        entry = {
            "time": to_datetime(record.created * 1000),
            "level": record.levelname.lower(),
            "logger": record.name,
            "thread": record.threadName,
            "message": message,
        }
        return msgspec.json.encode(entry | ({"exception": trace} if trace else {})).decode()


def configure_logging(settings: Settings, level: str | None = None) -> None:
    """Warnings and exceptions that nothing catches go the same way, so that they too are structured and redacted."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(settings))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("monitor").setLevel((level or settings.log.level).upper())
    logging.captureWarnings(True)
    sys.excepthook = _log_uncaught
    threading.excepthook = lambda failure: _log_uncaught(*failure[:3])


def _log_uncaught(*exc_info: Any) -> None:
    log.critical("internal error", exc_info=exc_info)
