"""Records that were written through a Schema Registry, as the JSON that the rest of calmon reads and emits.

Such a record is a frame: 0 and a 4-byte schema id, or 1 and a 16-byte GUID, then the payload. Newer producers may put
the part before the payload in a header.
"""

import logging
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from monitor.arrays import Array
from monitor.errors import UsageError
from monitor.records.rows import REASON
from monitor.settings import Settings

Reader = Callable[[bytes], bytes]  # a frame to JSON; it raises whatever its library does for bad bytes

log = logging.getLogger(__name__)
SCHEMA_HEADER = "__value_schema_id"
_PREFIX_BYTES = {0: 5, 1: 17}
_REPLICA_LAG_SECONDS = 0.5  # a registry's follower learns of a new schema a moment after the producer does
_MOST_REMEMBERED = 10_000
_BLANK = b"{}"


class Transcoder:
    def __init__(self, settings: Settings) -> None:
        try:
            from monitor.records.schemas.registry import SchemaRegistry

            if settings.input.format != "json-schema":
                import_module(f"{__name__}.{settings.input.format}")
        except ImportError as error:
            missing = (error.name or "a library").partition(".")[0]
            raise UsageError(
                f"input.format={settings.input.format} needs the extra calmon[schemas], and {missing} is not installed"
            ) from None
        self.registry = SchemaRegistry(settings)
        self._largest = settings.limits.record_size
        self._readers: dict[bytes, Reader] = {}
        self._unknown: set[bytes] = set()

    def to_json(self, values: list[Any], headers: Any) -> tuple[list[Any], Array]:
        """The JSON of each value, and a reason where it has none. Values that are plain JSON pass as they are.

        The header that names a schema is taken out of `headers`: it would be false of the output.
        """
        objects = _with_prefixes(values, headers) if any(headers) else list(values)
        reasons = np.zeros(len(values), np.uint8)
        rows_of: dict[bytes, list[int]] = {}
        for row, value in enumerate(objects):
            if not value or len(value) > self._largest:
                continue  # the decoder has a reason for these
            if size := _PREFIX_BYTES.get(value[0]):
                rows_of.setdefault(value[:size], []).append(row)
            elif not value.lstrip().startswith(b"{"):
                rows_of.setdefault(b"", []).append(row)
        self._learn([prefix for prefix in rows_of if prefix and len(prefix) == _PREFIX_BYTES[prefix[0]]])
        for prefix, rows in rows_of.items():
            read = self._readers.get(prefix, _refuse)
            for row in rows:
                try:
                    objects[row] = read(objects[row])
                except Exception:
                    objects[row], reasons[row] = _BLANK, REASON["undecodable"]
        return objects, reasons

    def _learn(self, prefixes: list[bytes]) -> None:
        """Fetch the schemas that are new. One that the registry lacks is asked for again with each batch."""
        if len(self._readers) + len(self._unknown) > _MOST_REMEMBERED:
            self._readers, self._unknown = {}, set()
        if not (doubted := self._fetch(prefixes) - self._unknown):
            return
        time.sleep(_REPLICA_LAG_SECONDS)
        if unknown := self._fetch(sorted(doubted)):
            self._unknown |= unknown
            log.warning(
                "%s has no schema %s: its records are rejected", self.registry, self.registry.id_of(min(unknown))
            )

    def _fetch(self, prefixes: list[bytes]) -> set[bytes]:
        """Returns those that the registry does not have."""
        for prefix in prefixes:
            if prefix not in self._readers and (reader := self.registry.reader(prefix)):
                self._readers[prefix] = reader
        return set(prefixes) - self._readers.keys()


def _with_prefixes(values: list[Any], headers: Any) -> list[Any]:
    frames = list(values)
    for row, pairs in enumerate(headers):
        if pairs and values[row] is not None and (prefix := dict(pairs).get(SCHEMA_HEADER)):
            frames[row], headers[row] = prefix + values[row], [pair for pair in pairs if pair[0] != SCHEMA_HEADER]
    return frames


def _refuse(frame: bytes) -> bytes:
    raise ValueError("it names no schema that the registry has")
