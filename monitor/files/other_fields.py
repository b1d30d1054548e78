"""The fields of one topic's records that no role reads, as further columns of an export."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from monitor.files.database import Database, literal
from monitor.files.roles import PLAIN_NAMES
from monitor.files.sources import Cell
from monitor.records import lenient
from monitor.records.fields import Side, sources
from monitor.settings import Settings

Fields = dict[str, Any]

MOST_COLUMNS = 100
OVERFLOW = "other_fields"  # the column that holds the rarer fields, as one object
_MOST_COUNTED = 100_000  # names, since a producer may put an id in each
_SMALLEST_BUFFER_BYTES = 2**24  # DuckDB's default
_UNREADABLE = (ValueError, RecursionError, msgspec.DecodeError)
_SQL_TYPES = {bool: "BOOLEAN", int: "BIGINT", float: "DOUBLE", bytes: "JSON"}
_decode = msgspec.json.Decoder(Fields).decode
_encode = msgspec.json.Encoder().encode


class OtherFields:
    """Which fields get a column, and of what type, is known only at the end, so they wait in a scratch file."""

    def __init__(self, database: Database, settings: Settings, side: Side) -> None:
        self._database, self._path = database, database.new_path()
        self._path.touch()
        self._batch_sizes: list[int] = []
        self._counts = Counter[str]()
        paths = [part.name for parts in sources(settings, side).values() for part in parts if part.kind == "field"]
        # `calmon send` writes each value under its default name too.
        self._readers = {False: _Reader(paths), True: _Reader([*paths, *PLAIN_NAMES.values()])}
        self.shortened = 0  # records that lost a field to `longest`

    def add(self, places: Iterable[int], objects: Sequence[bytes], is_backfill: bool) -> None:
        reader = self._readers[is_backfill]
        if reader.finds_none(objects):
            return
        batch = {place: fields for place, fields in zip(places, map(reader.read, objects), strict=True) if fields}
        self._counts.update(chain.from_iterable(batch.values()))
        if len(self._counts) > _MOST_COUNTED:
            self._counts = Counter(dict(self._counts.most_common(_MOST_COUNTED // 10)))
        with self._path.open("ab") as file:
            self._batch_sizes.append(file.write(msgspec.msgpack.encode(batch)))

    def table(self, alias: str, longest: int | None) -> tuple[str, list[tuple[str, Cell]]]:
        """A table with a `place` column, to be called `alias`, and each field's name and cell.

        A record's fields are kept within `longest` bytes, by leaving out the longest of them.
        """
        commonest = sorted(self._counts, key=lambda name: (-self._counts[name], name))[:MOST_COLUMNS]
        keys = {name: f"c{number}" for number, name in enumerate(sorted(commonest))}
        path = self._database.new_path()
        kinds, buffer_bytes = self._write_lines(path, keys, longest)
        named = [*keys.items(), *([(OVERFLOW, OVERFLOW)] if OVERFLOW in kinds else [])]
        types = {key: _sql_type(kinds[key]) for _, key in named}
        columns = {"place": "BIGINT"} | {key: kind.replace("JSON", "VARCHAR") for key, kind in types.items()}
        table = f"""read_json({literal(path)}, format = 'newline_delimited', columns = {columns},
            maximum_object_size = {buffer_bytes})"""
        return table, [(name, Cell(f"{alias}.{key}::{types[key]}", types[key])) for name, key in named]

    def _write_lines(self, path: Path, keys: dict[str, str], longest: int | None) -> tuple[dict[str, set[type]], int]:
        """Returns the types that each column holds, and a size that every line is within."""
        kinds: dict[str, set[type]] = defaultdict(set)
        buffer_bytes = _SMALLEST_BUFFER_BYTES
        with path.open("wb") as file:
            for place, fields in self._records():
                row = {keys[name]: value for name, value in fields.items() if name in keys}
                if len(row) < len(fields):
                    row[OVERFLOW] = _as_object({name: value for name, value in fields.items() if name not in keys})
                for key, value in row.items():
                    kinds[key].add(_kind(value))
                    if type(value) is bytes:
                        row[key] = value.decode()
                line = _encode(row | {"place": place})
                self.shortened += longest is not None and len(line) > longest
                while longest is not None and len(line) > longest:
                    del row[max(row, key=lambda key: len(str(row[key])))]
                    line = _encode(row | {"place": place})
                buffer_bytes = max(buffer_bytes, len(line) + 1)
                file.write(line + b"\n")
        return kinds, buffer_bytes

    def _records(self) -> Iterator[tuple[int, Fields]]:
        with self._path.open("rb") as file:
            for size in self._batch_sizes:
                yield from msgspec.msgpack.decode(file.read(size)).items()


class _Reader:
    """Takes the fields at some dotted paths out of JSON objects."""

    def __init__(self, paths: list[str]) -> None:
        self._tree: Fields = {}
        for path in sorted(paths, key=len, reverse=True):  # a whole object goes over any path into it
            *parents, last = path.split(".")
            branch = self._tree
            for name in parents:
                branch = branch.setdefault(name, {})
            branch[last] = self._tree[path] = None  # a name may itself hold dots
        self._decode_known: Callable[[bytes], object] = msgspec.json.Decoder(_closed_type(self._tree)).decode

    def finds_none(self, objects: Sequence[bytes]) -> bool:
        """A quick test that no object has another field."""
        with suppress(*_UNREADABLE):
            deque(map(self._decode_known, objects), 0)
            return True
        return False

    def read(self, value: bytes) -> Fields:
        try:
            fields = _decode(value)
        except _UNREADABLE:
            fields = lenient.read_object(value)
        return {name: _flat(value) for name, value in _without(fields, self._tree).items()}


def _closed_type(tree: Fields) -> Any:
    """The type of an object that has no fields but these."""
    fields = [
        (f"f{i}", _closed_type(branch) if branch else msgspec.Raw, None) for i, branch in enumerate(tree.values())
    ]
    names = {f"f{i}": name for i, name in enumerate(tree)}
    return msgspec.defstruct("Closed", fields, rename=names, forbid_unknown_fields=True, gc=False)


def _without(fields: Fields, tree: Fields) -> Fields:
    for name, branch in tree.items():
        if branch is None or (type(fields.get(name)) is dict and not _without(fields[name], branch)):
            fields.pop(name, None)
    return fields


def _flat(value: Any) -> Any:
    """An object or array as the bytes of its JSON, and an integer that no column type holds as text."""
    if type(value) is int:
        return value if -(2**63) <= value < 2**63 else str(value)
    if type(value) not in (dict, list):
        return value
    try:
        return _encode(value)
    except RecursionError:
        return None


def _as_object(fields: Fields) -> bytes:
    return _encode({name: msgspec.Raw(value) if type(value) is bytes else value for name, value in fields.items()})


class _LongInteger:
    """Stands for an integer that a float would round."""


def _kind(value: Any) -> type:
    return _LongInteger if type(value) is int and abs(value) > 2**53 else type(value)


def _sql_type(kinds: set[type]) -> str:
    """Text, unless one type holds every value exactly."""
    kinds = kinds - {type(None)}
    if kinds == {int, float}:
        return "DOUBLE"
    kinds = {int if kind is _LongInteger else kind for kind in kinds}
    return _SQL_TYPES.get(kinds.pop(), "VARCHAR") if len(kinds) == 1 else "VARCHAR"
