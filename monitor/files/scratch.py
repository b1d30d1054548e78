"""Columns that wait in scratch files, where numpy and DuckDB both read them in place."""

from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np

from monitor.arrays import Array, Ints
from monitor.files.database import Database
from monitor.records.columns import Texts

_PIECE_BYTES = 1 << 20  # of texts that are copied at once
_BYTES_PER_TEXT = 64  # what each takes in memory beside its letters


class ScratchTable:
    """`types` gives each column's numpy type, or `Texts`. A row's number from 0 is its *place*."""

    def __init__(self, database: Database, **types: Any) -> None:
        self._database = database
        self._types = types
        self._files = {name: database.new_file() for name in types}  # of texts, where each one ends
        self._text_files = {name: database.new_file() for name, kind in types.items() if kind is Texts}
        for name in self._text_files:
            self._files[name].write(bytes(8))  # where the first one starts

    def append(self, size: int, columns: Mapping[str, Any]) -> None:
        """The texts of a column must lie one after the other. A column that is None or left out is empty, or 0."""
        for name, kind in self._types.items():
            column = columns.get(name)
            file = self._files[name]
            if kind is Texts:
                ends = np.zeros(size, np.int64) if column is None else column.stops
                file.write((ends + self._text_files[name].tell()).data)
                self._text_files[name].write(b"" if column is None else column.data)
            elif column is None:
                file.truncate(file.seek(file.tell() + size * np.dtype(kind).itemsize))
            else:
                file.write(np.ascontiguousarray(column, kind).data)

    def columns(self) -> dict[str, Any]:
        """Arrays that may be written to. A column of texts is their offsets and their bytes."""
        return {
            name: (mapped(self._files[name], np.int64), mapped(self._text_files[name], np.uint8))
            if kind is Texts
            else mapped(self._files[name], kind)
            for name, kind in self._types.items()
        }

    def take(self, name: str, places: Ints) -> Any:
        """One column at these places, in a scratch file of its own. None if it is of texts and they are all empty."""
        column = self.columns()[name]  # mapped anew, so that its pages go when this returns
        copy = ScratchTable(self._database, taken=self._types[name])
        if self._types[name] is not Texts:
            copy.append(len(places), {"taken": column.take(places)})
            return copy.columns()["taken"]
        offsets, data = column
        if not len(data):
            return None
        texts = Texts(data, offsets[:-1], offsets[1:])
        pieces = (np.diff(offsets).take(places) + _BYTES_PER_TEXT).cumsum() // _PIECE_BYTES
        for piece in np.split(places, np.flatnonzero(np.diff(pieces)) + 1):
            copy.append(len(piece), {"taken": Texts.joining(texts[piece].encoded())})
        return copy.columns()["taken"]


def mapped(file: BinaryIO, kind: Any) -> Array:
    """What has been written to a file, as an array."""
    file.flush()
    return np.asarray(np.memmap(file, kind)) if file.tell() else np.empty(0, kind)


def by_key(keys: Array, arrivals: Ints, groups: int) -> Iterator[Ints]:
    """The places of some rows in so many groups, with equal keys together, and each group in the order of arrival."""
    group = (keys % groups).astype(np.uint16)
    for places in np.split(group.argsort(kind="stable"), np.bincount(group, minlength=groups).cumsum()[:-1]):
        yield places.take(arrivals.take(places).argsort(kind="stable"))
