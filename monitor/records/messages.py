"""JSON messages into columns by role, and the two output fields back into them."""

import math
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import filterfalse, repeat
from operator import iadd
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import astuple

from monitor.arrays import Array, Floats, Ints
from monitor.errors import UsageError
from monitor.records import lenient
from monitor.records.columns import Coded, Column, as_list, joined
from monitor.records.fields import NEEDS_ESCAPE, OUTPUT_FIELDS, Part, Side, sources
from monitor.records.guard import guarded
from monitor.records.rows import REASON
from monitor.records.schemas import Transcoder
from monitor.settings import Settings

_ALWAYS_GIVEN = ("probability", "outcome")
_OUTPUT_MEMBER = lenient.member_named(OUTPUT_FIELDS)


@dataclass
class Messages:
    """A batch from one topic, as columns. Keys and headers are fetched only when something needs them."""

    values: list[Any]  # bytes, or None for a null value
    stamps: Ints
    keys: Callable[[], Sequence[Any]]  # bytes or None
    headers: Callable[[], Sequence[Any]]  # lists of (name, bytes), or None

    def part(self, rows: slice) -> "Messages":
        return Messages(self.values[rows], self.stamps[rows], lambda: self.keys()[rows], lambda: self.headers()[rows])


@dataclass
class Decoded:
    columns: dict[str, Column]
    reasons: Array  # not 0 where the message is no JSON object
    has_output_fields: list[int]
    objects: list[Any]  # the JSON of each message, without a byte order mark
    longest: int
    may_have_other_fields: bool = True  # than those that roles read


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
        self._blank = astuple(record())
        self._decode_any = self._decode = msgspec.json.Decoder(record).decode
        if not any("." in path for path in paths):  # until a record fails it, this shows that there is no other field
            closed = msgspec.defstruct("Closed", [], bases=(record,), forbid_unknown_fields=True)
            self._decode = msgspec.json.Decoder(closed).decode
        self._schemas = None if settings.input.format == "json" else Transcoder(settings, getattr(settings, side))

    def decode(self, messages: Messages) -> Decoded:
        """Raises UnavailableError where the batch must wait for the Schema Registry."""
        if self._schemas is None:
            return self._decode_guarded(messages)
        objects, reasons = self._schemas.to_json(messages.values, messages.headers())
        decoded = self._decode_guarded(replace(messages, values=objects))
        return replace(decoded, reasons=np.maximum(decoded.reasons, reasons))

    def _decode_guarded(self, messages: Messages) -> Decoded:
        def refused(rows: slice) -> Decoded:
            blank = self._decode_json(Messages([None], messages.stamps[rows], lambda: [None], lambda: [None]))
            blank.reasons[:] = REASON["internal_error"]
            return blank

        return guarded(len(messages.values), lambda rows: self._decode_json(messages.part(rows)), refused, _merged)

    def _decode_json(self, messages: Messages) -> Decoded:
        size = len(messages.values)
        reasons = np.zeros(size, np.uint8)
        longest = max(map(len, filter(None, messages.values)), default=0)
        flat, singly_read = self._fields(messages.values, reasons, longest <= self._largest)
        found = {name: flat[i :: len(self._names)] for i, name in enumerate(self._names)}
        columns = {}
        for role, parts in self._sources.items():
            column = joined([_without_nan(_column(part, found, messages), singly_read, role) for part in parts], role)
            if role in _ALWAYS_GIVEN or not _is_absent(column):
                columns[role] = column
        present = [found[name] for name in OUTPUT_FIELDS if found[name].count(msgspec.UNSET) < size]
        clashes = [row for column in present for row, value in enumerate(column) if value is not msgspec.UNSET]
        objects = list(messages.values) if singly_read else messages.values
        for row in singly_read:
            objects[row] = objects[row].removeprefix(BOM_UTF8)
        return Decoded(columns, reasons, clashes, objects, longest, self._decode is self._decode_any or bool(clashes))

    def _fields(self, values: list[Any], reasons: Array, fits: bool) -> tuple[list[Any], list[int]]:
        """Every message's fields, in one flat list, and the rows of the objects that were read the slow way."""
        flat: list[Any] = []
        singly_read = []
        unread, width = iter(values), len(self._names)
        while len(flat) < len(values) * width:
            try:  # at C speed up to the next bad message; what was decoded before it stays in the list
                if fits:
                    reduce(iadd, map(astuple, map(self._decode, unread)), flat)
                    break
            except (TypeError, ValueError, RecursionError, msgspec.DecodeError):
                pass
            self._decode = self._decode_any
            fields, reason = self._record(values[row := len(flat) // width])
            reasons[row] = REASON[reason]
            flat += fields
            if not reason:
                singly_read.append(row)
        return flat, singly_read

    def _record(self, value: bytes | None) -> tuple[Iterable[Any], str]:
        if not value:
            return self._blank, "empty"
        if len(value) > self._largest:
            return self._blank, "too_large"
        value = value.removeprefix(BOM_UTF8)
        try:
            return astuple(self._decode(value)), ""
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            if not value.lstrip().startswith(b"{"):
                return self._blank, "not_an_object" if isinstance(error, msgspec.ValidationError) else "not_json"
        try:
            return map(lenient.read_value(value).get, self._names, self._blank), ""
        except ValueError:
            return self._blank, "not_json"


def _merged(parts: list[Decoded]) -> Decoded:
    columns: dict[str, list[Any]] = {role: [] for part in parts for role in part.columns}
    clashes: list[int] = []
    objects: list[Any] = []
    for part in parts:
        for role, column in columns.items():
            column += as_list(part.columns.get(role, [None] * len(part.objects)))
        clashes += [len(objects) + row for row in part.has_output_fields]
        objects += part.objects
    reasons = np.concatenate([part.reasons for part in parts])
    return Decoded(dict(columns), reasons, clashes, objects, max(part.longest for part in parts))


def _without_nan(column: Column, rows: list[int], role: str) -> Column:
    """NaN is how pandas writes an absent value. As a probability, it is a model's failure and not a wrong mapping."""
    if not rows or not isinstance(column, list):
        return column
    column = list(column)  # another role may read the same field
    for row in rows:
        if type(column[row]) is float and math.isnan(column[row]):
            column[row] = "NaN" if role == "probability" else None
    return column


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

    The rows in `rewrite` may be empty objects or hold those fields already, so they are taken apart first.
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
        value = values[row]
        kept = filterfalse(_OUTPUT_MEMBER.match, lenient.members(value))
        added = b'"calibrated_probability":' + numbers[row] + endings[row]
        outputs[row] = value[: value.index(b"{") + 1] + b",".join([*kept, added])
    return outputs
