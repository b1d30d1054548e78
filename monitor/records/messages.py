"""JSON messages into columns by role, and the two output fields back into them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import repeat
from operator import iadd
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import astuple

from monitor.arrays import Array, Floats, Ints
from monitor.errors import UsageError
from monitor.records.columns import Coded, Column, joined
from monitor.records.fields import NEEDS_ESCAPE, OUTPUT_FIELDS, Part, Side, sources
from monitor.records.rows import REASON
from monitor.records.schemas import Transcoder
from monitor.settings import Settings

_ALWAYS_GIVEN = ("probability", "outcome")
_REWRITE = msgspec.json.Decoder(dict[str, msgspec.Raw])


@dataclass
class Messages:
    """A batch from one topic, as columns. Keys and headers are fetched only when something needs them."""

    values: list[Any]  # bytes, or None for a null value
    stamps: Ints
    keys: Callable[[], Sequence[Any]]  # bytes or None
    headers: Callable[[], Sequence[Any]]  # lists of (name, bytes), or None


@dataclass
class Decoded:
    columns: dict[str, Column]
    reasons: Array  # not 0 where the message is no JSON object
    has_output_fields: list[int]
    objects: list[Any]  # the JSON of each message
    longest: int


class MessageDecoder:
    """Decodes each message alone, and only the fields that some role reads."""

    def __init__(self, settings: Settings, side: Side) -> None:
        self._sources = sources(settings, side)
        self._largest = settings.limits.record_size
        paths = [part.name for parts in self._sources.values() for part in parts if part.kind == "field"]
        for path in filter(NEEDS_ESCAPE.search, paths):
            raise UsageError(
                f"field {path!r}: on Kafka, a name cannot hold a quote, a backslash or a control character"
            )
        self._names = list(dict.fromkeys([*OUTPUT_FIELDS, *paths, *(path.partition(".")[0] for path in paths)]))
        fields = [(f"f{i}", Any, msgspec.UNSET if i < len(OUTPUT_FIELDS) else None) for i in range(len(self._names))]
        renames = {f"f{i}": name for i, name in enumerate(self._names)}
        record = msgspec.defstruct("Record", fields, rename=renames, gc=False)
        self._blank = record()
        self._decode = msgspec.json.Decoder(record).decode
        self._decode_huge_numbers = msgspec.json.Decoder(record, float_hook=float).decode
        self._schemas = None if settings.input.format == "json" else Transcoder(settings)

    def decode(self, messages: Messages) -> Decoded:
        if self._schemas is None:
            return self._decode_json(messages)
        objects, reasons = self._schemas.to_json(messages.values, messages.headers())
        decoded = self._decode_json(replace(messages, values=objects))
        return replace(decoded, reasons=np.maximum(decoded.reasons, reasons))

    def _decode_json(self, messages: Messages) -> Decoded:
        size = len(messages.values)
        reasons = np.zeros(size, np.uint8)
        longest = max(map(len, filter(None, messages.values)), default=0)
        flat = self._fields(messages.values, reasons, longest <= self._largest)
        found = {name: flat[i :: len(self._names)] for i, name in enumerate(self._names)}
        columns = {}
        for role, parts in self._sources.items():
            column = joined([_column(part, found, messages) for part in parts], role)
            if role in _ALWAYS_GIVEN or not _is_absent(column):
                columns[role] = column
        present = [found[name] for name in OUTPUT_FIELDS if found[name].count(msgspec.UNSET) < size]
        clashes = [row for column in present for row, value in enumerate(column) if value is not msgspec.UNSET]
        return Decoded(columns, reasons, clashes, messages.values, longest)

    def _fields(self, values: list[Any], reasons: Array, fits: bool) -> list[Any]:
        """Every message's fields, in one flat list."""
        flat: list[Any] = []
        unread, width = iter(values), len(self._names)
        while len(flat) < len(values) * width:
            try:  # at C speed up to the next bad message; what was decoded before it stays in the list
                if fits:
                    reduce(iadd, map(astuple, map(self._decode, unread)), flat)
                    break
            except (TypeError, ValueError, RecursionError, msgspec.DecodeError):
                pass
            record, reason = self._record(values[row := len(flat) // width])
            reasons[row] = REASON[reason]
            flat += astuple(record)
        return flat

    def _record(self, value: bytes | None) -> tuple[Any, str]:
        if not value:
            return self._blank, "empty"
        if len(value) > self._largest:
            return self._blank, "too_large"
        try:
            return self._decode_huge_numbers(value), ""
        except RecursionError:
            return self._blank, "too_deep"
        except msgspec.ValidationError:
            return self._blank, "not_json" if value.lstrip().startswith(b"{") else "not_an_object"
        except (ValueError, msgspec.DecodeError):
            return self._blank, "not_json"


def _is_absent(column: Column) -> bool:
    return isinstance(column, list) and column[:1] == [None] and column.count(None) == len(column)


def _column(part: Part, found: dict[str, list[Any]], messages: Messages) -> Column:
    if part.kind == "const":
        return Coded(np.zeros(len(messages.values), np.int64), [part.name])
    if part.kind == "key":
        return list(map(_text, messages.keys()))
    if part.kind == "header":
        return [_text(dict(headers or ()).get(part.name)) for headers in messages.headers()]
    literal = found[part.name]
    first, *path = part.name.split(".")
    if not path:
        return literal
    nested = found[first]
    for name in path:
        nested = [value.get(name) if type(value) is dict else _item(value, name) for value in nested]
    return nested if _is_absent(literal) else [b if a is None else a for a, b in zip(nested, literal, strict=True)]


def _item(value: Any, index: str) -> Any:
    return value[int(index)] if type(value) is list and index.isdecimal() and int(index) < len(value) else None


def _text(data: bytes | None) -> str | None:
    return None if data is None else data.decode(errors="backslashreplace")


def with_output_fields(values: list[Any], served: Floats, versions: Ints, rewrite: Sequence[int]) -> Iterable[bytes]:
    """Each JSON object with the two output fields added, and every other byte as it came.

    The rows in `rewrite` may be empty objects or hold those fields already, so they are rebuilt field by field.
    """
    opened = map(bytes.removesuffix, map(bytes.rstrip, values), repeat(b"}"))
    numbers = msgspec.json.encode(served.tolist())[1:-1].split(b",")  # NaN becomes null
    distinct, which = np.unique(versions, return_inverse=True)
    endings = np.array([b',"calibrator_version":%d}' % version for version in distinct], object)[which].tolist()
    appended = map(b"".join, zip(opened, repeat(b',"calibrated_probability":'), numbers, endings))
    if not rewrite:
        return appended  # each is made as it is produced, while it is in the processor's cache
    outputs = list(appended)
    for row in rewrite:
        added = dict(zip(OUTPUT_FIELDS, (float(served[row]), int(versions[row])), strict=True))
        try:
            outputs[row] = msgspec.json.encode(_REWRITE.decode(values[row]) | added)
        except (ValueError, RecursionError):  # such an object is not empty, and the last of two fields wins
            continue
    return outputs
