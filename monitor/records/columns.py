"""Columns of raw values, as a decoder or a file reader hands them over."""

import reprlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from monitor.arrays import Array, Ints
from monitor.records.fields import KEY_ROLES, separator_of

_SHALLOW = reprlib.Repr()
_SHALLOW.maxlist = _SHALLOW.maxdict = _SHALLOW.maxstring = _SHALLOW.maxlong = 1000


@dataclass(frozen=True)
class Coded:
    """A column held as indices into its distinct values."""

    codes: Ints
    distinct: Sequence[Any]


@dataclass(frozen=True)
class Hashed:
    """Ids or questions that have been hashed already, as the two halves of 128 bits. Both are 0 where one is absent."""

    high: Array
    low: Array


@dataclass(frozen=True)
class Texts:
    """Texts that lie in one buffer as UTF-8, of which only those asked for become Python objects."""

    data: Any  # bytes, or an array of them
    starts: Ints
    stops: Ints

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Texts":
        whole = "".join(texts)
        return cls.joining(texts, whole.encode()) if whole.isascii() else cls.joining(list(map(str.encode, texts)))

    @classmethod
    def joining(cls, pieces: Sequence[Any], whole: bytes | None = None) -> "Texts":
        """Of encoded texts. `whole` spares joining them, and then only their lengths matter."""
        lengths = np.fromiter(map(len, pieces), np.int64, len(pieces))
        stops = lengths.cumsum()
        return cls(b"".join(pieces) if whole is None else whole, stops - lengths, stops)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Array | slice) -> "Texts":
        return Texts(self.data, self.starts[rows], self.stops[rows])

    def by_length(self) -> Iterator[tuple[Ints, Array]]:
        """The rows of each length but 0, and their texts as an array of that many bytes each."""
        lengths = self.stops - self.starts
        groups = [np.arange(len(self))]
        if (lengths != lengths[:1]).any():
            order = lengths.argsort()
            groups = np.split(order, np.flatnonzero(np.diff(lengths.take(order))) + 1)
        for rows in groups:
            if len(rows) and (length := lengths[rows[0]]):
                from_each_byte = np.ndarray(len(self.data) - length + 1, f"V{length}", self.data, strides=(1,))
                yield rows, from_each_byte[self.starts.take(rows)]

    def encoded(self) -> list[bytes]:
        found = np.full(len(self), b"", object)
        for rows, texts in self.by_length():  # twice as fast as slicing each
            found[rows] = texts.astype(object)
        return found.tolist()  # type: ignore[no-any-return]

    def tolist(self) -> list[str]:
        return list(map(bytes.decode, self.encoded()))


# Python values with None for absent, or numbers with NaN.
Column = Sequence[Any] | Array | Coded


def as_list(column: Column) -> Sequence[Any]:
    if isinstance(column, Coded):
        column = np.fromiter(column.distinct, object, len(column.distinct)).take(column.codes)
    return column.tolist() if isinstance(column, np.ndarray) else column


def rows_of(column: Column | Hashed, rows: slice) -> Column | Hashed:
    """Some rows of a column, with no value left of the others."""
    if isinstance(column, Hashed):
        return Hashed(column.high[rows], column.low[rows])
    return as_list(column)[rows] if isinstance(column, Coded) else column[rows]


def coded(column: Column) -> Coded:
    """The column by its distinct values. 1, 1.0 and true count as one."""
    if isinstance(column, Coded):
        return column
    if isinstance(column, np.ndarray):
        distinct, codes = np.unique(column, return_inverse=True)
        return Coded(codes, [None if value != value else value for value in distinct.tolist()])
    may_be_constant = column and not isinstance(column[0], list | dict) and column[0] == column[-1]
    if may_be_constant and column.count(column[0]) == len(column):
        return Coded(np.zeros(len(column), np.int64), column[:1])
    index: dict[Any, int] = defaultdict(count().__next__)
    try:
        return Coded(np.fromiter(map(index.__getitem__, column), np.int64, len(column)), list(index))
    except TypeError:  # objects and arrays cannot be hashed
        return Coded(np.arange(len(column)), column)


def by_distinct(column: Column, parse: Callable[[Any], Any], dtype: type) -> Array:
    """Parse each distinct value once."""
    column = coded(column)
    return np.array(list(map(parse, column.distinct)), dtype)[column.codes]


def id_text(value: Any) -> str | None:
    """7, 7.0 and "7" are one id. None where the value cannot be one."""
    if type(value) is str:
        return value or None
    if type(value) is int or (type(value) is float and value.is_integer() and abs(value) <= 2**53):
        return str(int(value))
    return None


def any_text(value: Any) -> str:
    """Any value as text. Objects and arrays are cut at a depth that cannot overflow the stack."""
    return _SHALLOW.repr(value) if isinstance(value, list | dict) else id_text(value) or str(value)


def joined(parts: Sequence[Column], role: str) -> Column:
    """Several columns as one text. An id needs all of its parts; other roles take those that are there."""
    if len(parts) == 1:
        return parts[0]
    rows = zip(*map(as_list, parts), strict=True)
    separator = separator_of(role)
    if role in KEY_ROLES:
        return [None if None in row or "" in row else separator.join(map(any_text, row)) for row in rows]
    return [separator.join([any_text(part) for part in row if part is not None]) or None for row in rows]
