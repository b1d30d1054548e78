"""The fields of one topic's records that no role reads, as further columns of an export."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, repeat
from typing import Any

import msgspec

from monitor.files.database import literal
from monitor.files.roles import PLAIN_NAMES
from monitor.files.sources import Cell, json_cells
from monitor.records import lenient
from monitor.records.columns import Texts
from monitor.records.fields import Side, sources
from monitor.settings import Settings

Fields = dict[str, Any]

MOST_COLUMNS = 100
OVERFLOW = "other_fields"  # the column that holds the rarer fields, as one object
_MOST_COUNTED = 100_000  # names, since a producer may put an id in each
_UNREADABLE = (ValueError, RecursionError, msgspec.DecodeError)
_SQL_TYPES = {bool: "BOOLEAN", int: "BIGINT", float: "DOUBLE", dict: "JSON", list: "JSON"}
_decode = msgspec.json.Decoder(Fields).decode
_encode = msgspec.json.Encoder().encode


class OtherFields:
    """Which fields get a column, and of what type, is known only at the end, so each record's wait as one object.

    They are kept within `longest` bytes of CSV, by leaving out the longest of them.
    """

    def __init__(self, settings: Settings, side: Side, longest: int | None) -> None:
        self._longest = longest
        self._counts = Counter[tuple[str, type]]()  # by name and by the kind of value
        paths = [part.name for parts in sources(settings, side).values() for part in parts if part.kind == "field"]
        # `calmon send` writes each value under its default name too.
        self._readers = {False: _Reader(paths), True: _Reader([*paths, *PLAIN_NAMES.values()])}
        self.shortened = 0  # records that lost a field to `longest`

    def of(self, objects: Sequence[bytes], is_backfill: bool) -> Texts | None:
        """The other fields of each of these JSON objects, as JSON. None if they have none."""
        if not (records := self._readers[is_backfill].read(objects)):
            return None
        values = list(chain.from_iterable(map(dict.values, records)))
        has_long = max(map(abs, [value for value in values if type(value) is int]), default=0) > 2**53
        self._counts.update(zip(chain.from_iterable(records), map(_kind if has_long else type, values), strict=True))
        if len(self._counts) > _MOST_COUNTED:
            self._counts = Counter(dict(self._counts.most_common(_MOST_COUNTED // 10)))
        return Texts.joining(list(map(self._line, records)))

    def _line(self, fields: Fields) -> bytes:
        try:
            line = _encode(fields)
        except RecursionError:
            return self._line({name: None if type(value) in (dict, list) else value for name, value in fields.items()})
        if self._longest is None or 2 * len(line) <= self._longest or _csv_bytes(line) <= self._longest:
            return line
        self.shortened += 1
        sizes = Counter({name: _csv_bytes(_encode({name: value})) for name, value in fields.items()})
        excess = sizes.total() - self._longest
        for name, size in sizes.most_common():
            if excess > 0:
                del fields[name]
                excess -= size
        return _encode(fields)

    def cells(self, column: str) -> list[tuple[str, Cell]]:
        """Each field's name and cell, given the SQL for a column that holds what `of` returned."""
        counts = Counter[str]()
        kinds = defaultdict[str, set[type]](set)
        for (name, kind), count in self._counts.items():
            counts[name] += count
            kinds[name].add(kind)
        usable = [name for name in counts if "\0" not in name]  # SQL cannot spell the others
        names = sorted(sorted(usable, key=lambda name: (-counts[name], name))[:MOST_COLUMNS])
        fields = f"nullif({column}, '')"
        types = [_sql_type(kinds[name]) for name in names]
        texts = json_cells(fields, names)
        cells = [(name, Cell(f"{texts}[{i + 1}]::{types[i]}", types[i])) for i, name in enumerate(names)]
        if len(names) < len(counts):
            rest = f"json_merge_patch({fields}, {literal(_encode(dict.fromkeys(names)).decode())})"  # null removes
            cells.append((OVERFLOW, Cell(f"nullif({rest}::VARCHAR, '{{}}')::JSON", "JSON")))
        return cells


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
        self._decode_known = msgspec.json.Decoder(_closed_type(self._tree)).decode

    def read(self, objects: Sequence[bytes]) -> list[Fields]:
        """What is left of each object, or an empty list where a quick test shows that nothing is."""
        with suppress(*_UNREADABLE):
            deque(map(self._decode_known, objects), 0)
            return []
        records = list(map(_fields, objects))
        _remove(records, self._tree)
        return records


def _fields(value: bytes) -> Any:
    try:
        return _decode(value)
    except _UNREADABLE:
        return lenient.read_value(value)


def _closed_type(tree: Fields) -> Any:
    """The type of an object that has no fields but these."""
    names = {f"f{i}": name for i, name in enumerate(tree)}
    fields = [(field, _closed_type(tree[name]) if tree[name] else msgspec.Raw, None) for field, name in names.items()]
    return msgspec.defstruct("Closed", fields, rename=names, forbid_unknown_fields=True, gc=False)


def _remove(records: list[Fields], tree: Fields) -> None:
    """Take the tree's paths out of the records, and with them any object that is then empty."""
    for name in set().union(*records).intersection(tree):
        holders = records
        if branch := tree[name]:
            holders = [record for record in records if type(record.get(name)) is dict]
            _remove([record[name] for record in holders], branch)
            holders = [record for record in holders if not record[name]]
        deque(map(dict.pop, holders, repeat(name), repeat(None)), 0)


def _csv_bytes(line: bytes) -> int:
    """At most how long some JSON is in CSV, which doubles each quote."""
    return len(line) + line.count(b'"')


class _LongInteger:
    """Stands for an integer that a float would round."""


def _kind(value: Any) -> type:
    if type(value) is not int or abs(value) <= 2**53:
        return type(value)
    return _LongInteger if -(2**63) <= value < 2**63 else str


def _sql_type(kinds: set[type]) -> str:
    """Text, unless one type holds every value exactly."""
    kinds = kinds - {type(None)}
    if kinds == {int, float}:
        return "DOUBLE"
    types = {_SQL_TYPES.get(int if kind is _LongInteger else kind, "VARCHAR") for kind in kinds}
    return types.pop() if len(types) == 1 else "VARCHAR"
