"""Columns of raw values, as a decoder or a file reader hands them over."""

import reprlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from monitor.arrays import Array, Ints

PART_SEPARATOR = "\x1f"  # so that ("a", "bc") and ("ab", "c") differ
_SHALLOW = reprlib.Repr()
_SHALLOW.maxlist = _SHALLOW.maxdict = _SHALLOW.maxstring = _SHALLOW.maxlong = 1000


@dataclass(frozen=True)
class Coded:
    """A column held as indices into its distinct values."""

    codes: Ints
    distinct: Sequence[Any]


@dataclass(frozen=True)
class Hashed:
    """Ids, questions or entities that the reader has hashed already: (rows, 2) unsigned 64-bit, 0 where absent."""

    hashes: Array


# Python values with None for absent; or numbers with NaN, or datetime64 with NaT.
Column = Sequence[Any] | Array | Coded


def as_list(column: Column) -> Sequence[Any]:
    if isinstance(column, Coded):
        return list(map(column.distinct.__getitem__, column.codes.tolist()))
    return column.tolist() if isinstance(column, np.ndarray) else column


def rows_of(column: Column | Hashed, rows: slice) -> Column | Hashed:
    """Some rows of a column, with no value left of the others."""
    if isinstance(column, Hashed):
        return Hashed(column.hashes[rows])
    if rows == slice(0, len(column.codes if isinstance(column, Coded) else column)):
        return column
    return as_list(Coded(column.codes[rows], column.distinct)) if isinstance(column, Coded) else column[rows]


def coded(column: Column) -> Coded:
    """The column by its distinct values. 1, 1.0 and true count as one."""
    if isinstance(column, Coded):
        return column
    if isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
        distinct, codes = np.unique(column, return_inverse=True)
        return Coded(codes, [None if value != value else value for value in distinct.tolist()])
    values = as_list(column)
    may_be_constant = values and not isinstance(values[0], list | dict) and values[0] == values[-1]
    if may_be_constant and values.count(values[0]) == len(values):
        return Coded(np.zeros(len(values), np.int64), values[:1])
    index: dict[Any, int] = defaultdict(count().__next__)
    try:
        return Coded(np.fromiter(map(index.__getitem__, values), np.int64, len(values)), list(index))
    except TypeError:  # objects and arrays cannot be hashed
        return Coded(np.arange(len(values)), values)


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
    if role in ("id", "question"):
        return [None if None in row or "" in row else PART_SEPARATOR.join(map(any_text, row)) for row in rows]
    separator = " " if role in ("time", "resolved") else "/"
    return [separator.join([any_text(part) for part in row if part is not None]) or None for row in rows]
