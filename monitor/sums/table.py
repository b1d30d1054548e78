"""Sparse sums by (period, cell). Addition commutes, so totals never depend on the order of arrival."""

from collections.abc import Callable

import numpy as np

from monitor.arrays import Floats, Ints

CELL_BITS = 16
CELL_MASK = (1 << CELL_BITS) - 1
_MANY_KEYS = 300  # from here on, a pass over each field beats a reduction for each key


def sum_by_key(keys: Ints, values: Floats) -> tuple[Ints, Floats]:
    """The distinct keys in order, and the sum of the columns of `values` (fields × rows) for each."""
    if not len(keys):
        return keys, values
    is_first = np.empty(len(keys), np.bool_)
    is_first[0] = True
    if np.count_nonzero(np.greater(keys[1:], keys[:-1], out=is_first[1:])) == len(keys) - 1:
        return keys, values
    order = keys.argsort(kind="stable")  # it merges the sorted runs that it finds
    keys = keys.take(order)
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
    starts = is_first.nonzero()[0]
    if len(starts) < _MANY_KEYS:
        return keys.take(starts), np.add.reduceat(values.take(order, axis=1), starts, axis=1)
    place = np.empty(len(keys), np.int64)
    place[order] = is_first.astype(np.int64).cumsum() - 1
    return keys.take(starts), np.array([np.bincount(place, field) for field in values])


class SumTable:
    """Named sums for each (period, cell) that has any. A period is a step or a slot; ranges exclude `stop`.

    >>> table = SumTable(("n", "positives"))
    >>> table.add(np.array([7, 7]), np.array([2, 2]), np.array([[1.0, 1.0], [0.0, 1.0]]))
    >>> table.total(3).tolist()
    [[0.0, 0.0, 2.0], [0.0, 0.0, 1.0]]
    """

    def __init__(self, fields: tuple[str, ...]) -> None:
        self.fields = fields
        self._keys: Ints = np.zeros(0, np.int64)
        self._values: Floats = np.zeros((len(fields), 0))
        self._size = 0  # the arrays keep spare room, so that adding to recent periods does not copy the old ones

    def add(self, periods: Ints, cells: Ints | int, values: Floats) -> None:
        """Add `values`, shaped (fields, rows)."""
        if not len(periods):
            return
        keys = (periods << CELL_BITS) | cells
        start = int(self._keys[: self._size].searchsorted(keys[keys.argmin()]))
        if start < self._size:
            keys = np.concatenate((self._keys[start : self._size], keys))
            values = np.concatenate((self._values[:, start : self._size], values), axis=1)
        keys, values = sum_by_key(keys, values)
        self._size = start + len(keys)
        if self._size > len(self._keys):
            spare = self._size - start + self._size // 8
            self._keys = np.concatenate((self._keys[:start], np.empty(spare, np.int64)))
            self._values = np.concatenate((self._values[:, :start], np.empty((len(values), spare))), axis=1)
        self._keys[start : self._size], self._values[:, start : self._size] = keys, values

    def add_to(self, field: str, periods: Ints, cells: Ints | int, values: Floats) -> None:
        """Add to one field of rows that are there already."""
        places = self._keys[: self._size].searchsorted((periods << CELL_BITS) | cells)
        np.add.at(self._values[self.fields.index(field)], places, values)

    def rows(self, start: int | None = None, stop: int | None = None) -> tuple[Ints, Ints, Floats]:
        """Periods (ascending), cells and a (fields, rows) view of the sums, valid until the next `add`."""
        span = self._span(start, stop)
        keys = self._keys[span]
        return keys >> CELL_BITS, keys & CELL_MASK, self._values[:, span]

    def periods(self, start: int | None = None, stop: int | None = None) -> tuple[Ints, Floats]:
        """`rows` without the cells."""
        span = self._span(start, stop)
        return self._keys[span] >> CELL_BITS, self._values[:, span]

    def count(self, start: int | None = None, stop: int | None = None) -> int:
        """How many rows a range of periods has."""
        span = self._span(start, stop)
        return int(span.stop - span.start)

    def _span(self, start: int | None, stop: int | None) -> slice:
        keys = self._keys[: self._size]
        first = 0 if start is None else keys.searchsorted(start << CELL_BITS)
        return slice(first, self._size if stop is None else keys.searchsorted(stop << CELL_BITS))

    def total(self, cells: int, start: int | None = None, stop: int | None = None) -> Floats:
        """(fields, cells): the sums over a range of periods."""
        _, cell, values = self.rows(start, stop)
        return np.array([np.bincount(cell, field, cells) for field in values], np.float64)

    def dense(self, column_of_cell: Ints, start: int | None, stop: int | None, fields: int = 3) -> tuple[Ints, Floats]:
        """The periods that have sums, and the first so many fields as (fields, periods, columns), cells merged."""
        period, cell, values = self.rows(start, stop)
        is_first = np.ones(len(period), np.bool_)
        np.not_equal(period[1:], period[:-1], out=is_first[1:])
        periods = period.compress(is_first)
        width = int(column_of_cell.max()) + 1
        place = column_of_cell.take(cell) + (is_first.cumsum() - 1) * width
        sums = np.array([np.bincount(place, field, len(periods) * width) for field in values[:fields]], np.float64)
        return periods, sums.reshape(fields, len(periods), width)

    def move_periods(self, target_of: Callable[[Ints], Ints]) -> None:
        """Move each period's sums to its target, and add up those that meet."""
        periods, cells, values = self.rows()
        self._keys, values = sum_by_key((target_of(periods) << CELL_BITS) | cells, values)
        self._values = values.copy()  # so that the larger array is freed
        self._size = len(self._keys)

    @property
    def nbytes(self) -> int:
        """With the spare room."""
        return self._keys.nbytes + self._values.nbytes

    def forget_before(self, period: int) -> None:
        first = self._keys[: self._size].searchsorted(period << CELL_BITS)
        self._keys, self._values, self._size = self._keys[first:], self._values[:, first:], self._size - int(first)

    def __len__(self) -> int:
        return self._size
