"""The answers so far, one JSON line each, so that an interrupted retest is not paid for twice."""

import os
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from monitor.errors import UsageError

FORMAT = 1
MAX_AGE_SECONDS = 86_400  # a retest asks how the model answers now, so older answers are asked for again
_HEADER = b'{"calmon_retest":%d}\n' % FORMAT


class _Entry(msgspec.Struct):
    key: str  # a hash of the input and of how it was asked
    at: float
    row: int
    answer: str


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._file = open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}; choose another place with --answers") from None
        self._file.seek(0)
        header = self._file.readline(len(_HEADER))
        if header not in (b"", _HEADER):
            self._file.close()
            raise UsageError(f"{path} is not a file of answers in format {FORMAT}; remove it, or see --answers")
        self.answers: dict[str, str] = {}
        line = header
        for line in self._file:
            with suppress(msgspec.MsgspecError):  # a line cut short by a crash is asked for again
                entry = msgspec.json.decode(line, type=_Entry)
                if time.time() - entry.at < MAX_AGE_SECONDS:
                    self.answers[entry.key] = entry.answer
        if not line.endswith(b"\n"):
            self._file.write(b"\n" if header else _HEADER)

    def add(self, key: str, row: int, answer: str) -> None:
        self.answers[key] = answer
        self._file.write(msgspec.json.encode(_Entry(key, time.time(), row, answer)) + b"\n")
        self._file.flush()

    def close(self) -> None:
        self._file.close()
