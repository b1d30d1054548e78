"""Columns of numbers that wait in scratch files, which costs far less than writing and parsing them as text."""

from collections.abc import Mapping

import numpy as np

from monitor.arrays import Array
from monitor.files.database import Database


class NumberTable:
    """Its columns are BIGINT, bar those named in `floats`. `place` numbers the rows from 0."""

    def __init__(self, database: Database, integers: tuple[str, ...], floats: tuple[str, ...] = ()) -> None:
        self._database = database
        self._types = dict.fromkeys(("place", *integers), "i8") | dict.fromkeys(floats, "f8")
        self._paths = {name: database.new_path() for name in self._types}
        self.size = 0

    def append(self, columns: Mapping[str, Array]) -> None:
        added = len(next(iter(columns.values())))
        columns = {**columns, "place": np.arange(self.size, self.size + added)}
        for name, kind in self._types.items():
            with self._paths[name].open("ab") as file:
                file.write(columns[name].astype(kind).data)
        self.size += added

    def table(self) -> str:
        """The name under which queries find the rows so far."""
        columns = {
            name: np.memmap(self._paths[name], kind, "r") if self.size else np.empty(0, kind)
            for name, kind in self._types.items()
        }
        return self._database.register_arrays(columns)
