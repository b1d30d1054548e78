"""Columns that wait in scratch files, where numpy and DuckDB both read them in place."""

from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np

from monitor.arrays import Array, Ints
from monitor.files.database import Database
from monitor.records.columns import Texts


class ScratchTable:
    """`types` gives each column's numpy type, or `Texts`. A row's number from 0 is its *place*."""

    def __init__(self, database: Database, **types: Any) -> None:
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


def mapped(file: BinaryIO, kind: Any) -> Array:
    """What has been written to a file, as an array."""
    file.flush()
    return np.asarray(np.memmap(file, kind)) if file.tell() else np.empty(0, kind)


def by_key(keys: Array, arrivals: Ints, groups: int) -> Iterator[Ints]:
    """The places of some rows in so many groups, with equal keys together, and each group in the order of arrival."""
    group = (keys % groups).astype(np.uint16)
    for places in np.split(group.argsort(kind="stable"), np.bincount(group, minlength=groups).cumsum()[:-1]):
        yield places.take(arrivals.take(places).argsort(kind="stable"))
