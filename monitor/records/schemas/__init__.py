"""Records that were written through a Schema Registry, as the JSON that the rest of calmon reads and emits.

Such a record is a frame: 0 and a 4-byte schema id, or 1 and a 16-byte GUID, then the payload. Newer producers may put
the part before the payload in a header.
"""

from codecs import BOM_UTF8
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from monitor.arrays import Array
from monitor.errors import CalmonError, UnavailableError, UsageError
from monitor.records.rows import REASON
from monitor.settings import Settings

Reader = Callable[[bytes], bytes]  # a frame to JSON; it raises whatever its library does for bad bytes

SCHEMA_HEADER = "__value_schema_id"
_PREFIX_BYTES = {0: 5, 1: 17}
_MOST_REMEMBERED = 10_000
_BLANK = b"{}"


class Suspect(NamedTuple):
    """A schema id under which no record has decoded, in this batch or before."""

    prefix: bytes
    frames: frozenset[int]  # the hashes of its records, so that one which is read twice counts once
    is_registered: bool  # the registry has such a schema, and the records do not fit it
    is_in_header: bool
    failure: CalmonError | None  # the registry refuses the schema, or it cannot be used


class Transcoder:
    def __init__(self, settings: Settings, topic: str = "") -> None:
        try:
            from monitor.records.schemas.registry import SchemaRegistry
            from monitor.records.schemas.strays import Strays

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
        self._strays = Strays(self.registry, topic)

    def to_json(self, values: list[Any], headers: Any) -> tuple[list[Any], Array]:
        """The JSON of each value, and a reason where it has none. Values that are plain JSON pass as they are.

        The header that names a schema is taken out of `headers`: it would be false of the output.
        Raises UnavailableError where the batch must wait for the registry.
        """
        frames = _with_prefixes(values, headers) if any(headers) else values
        objects = list(frames)
        reasons = np.zeros(len(values), np.uint8)
        rows_of: dict[bytes, list[int]] = {}
        decoded = 0
        for row, value in enumerate(objects):
            if not value or len(value) > self._largest:
                continue  # the decoder has a reason for these
            if (size := _PREFIX_BYTES.get(value[0])) and len(value) >= size:
                rows_of.setdefault(value[:size], []).append(row)
            elif value.removeprefix(BOM_UTF8).lstrip().startswith(b"{"):
                decoded += 1
            else:
                objects[row], reasons[row] = _BLANK, REASON["undecodable"]
        suspects = []
        self._strays.begin()
        for prefix, rows in rows_of.items():
            read, failure = self._reader(prefix)
            fitting = _transcode(read or _refuse, rows, objects, reasons)
            decoded += fitting
            if read and fitting:
                self._remember(prefix, read)
            elif prefix not in self._readers:
                is_in_header = any(frames[row] is not values[row] for row in rows)
                hashes = frozenset(hash(frames[row]) for row in rows)
                suspects.append(Suspect(prefix, hashes, read is not None, is_in_header, failure))
        self._strays.judge(suspects, decoded)
        return objects, reasons

    def _reader(self, prefix: bytes) -> tuple[Reader | None, CalmonError | None]:
        """The schema's reader if there is one, and the error if the registry will not give it in a usable form."""
        if prefix in self._readers or not self._strays.should_ask(prefix):
            return self._readers.get(prefix), None
        try:
            return self.registry.reader(prefix), None
        except UnavailableError:
            raise
        except CalmonError as error:
            return None, error

    def _remember(self, prefix: bytes, read: Reader) -> None:
        """Only a schema that has fitted a record is kept: any other may have come from the wrong registry."""
        if len(self._readers) > _MOST_REMEMBERED:
            self._readers = {}
        self._readers[prefix] = read
        self._strays.last_used = prefix


def _transcode(read: Reader, rows: list[int], objects: list[Any], reasons: Array) -> int:
    """Replaces these rows of `objects`, and returns how many could be read."""
    fitting = len(rows)
    for row in rows:
        try:
            objects[row] = read(objects[row])
        except Exception:
            objects[row], reasons[row] = _BLANK, REASON["undecodable"]
            fitting -= 1
    return fitting


def _with_prefixes(values: list[Any], headers: Any) -> list[Any]:
    frames = list(values)
    for row, pairs in enumerate(headers):
        if pairs and values[row] is not None and (prefix := dict(pairs).get(SCHEMA_HEADER)):
            frames[row], headers[row] = prefix + values[row], [pair for pair in pairs if pair[0] != SCHEMA_HEADER]
    return frames


def _refuse(frame: bytes) -> bytes:
    raise ValueError("it names no schema that the registry has")
