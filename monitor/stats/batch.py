"""Many periods worked on at once. Their rows are laid end to end, so that each array operation serves them all."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from monitor.arrays import Array, Floats, Ints
from monitor.sums.periods import Period
from monitor.sums.series import Series

Span = tuple[Series, Period]
T = TypeVar("T")

_BATCH_ROWS = 200_000  # about 40 MB of working arrays
_ROWS_PER_ITEM = 200  # what an item costs even if it has no rows


class Runs:
    """Consecutive stretches of rows, of which any may be empty.

    >>> runs = Runs([2, 0, 1])
    >>> runs.owner.tolist(), runs.sum(np.array([1.0, 2.0, 4.0])).tolist()
    ([0, 0, 2], [3.0, 0.0, 4.0])
    """

    def __init__(self, lengths: Sequence[int] | Ints) -> None:
        self.lengths: Ints = np.asarray(lengths, np.int64)
        self.stops: Ints = self.lengths.cumsum()
        self.starts: Ints = self.stops - self.lengths
        self._has_empty = not self.lengths.all()

    @classmethod
    def of_equal(cls, *keys: Array) -> "Runs":
        """A new run begins wherever any of the keys changes."""
        is_edge = np.ones(len(keys[0]) + 1, np.bool_)
        is_edge[1:-1] = np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
        edges = is_edge.nonzero()[0]
        return cls(edges[1:] - edges[:-1])

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def owner(self) -> Ints:
        """The run that each row belongs to."""
        return np.arange(len(self)).repeat(self.lengths)

    def repeat(self, by_run: Array, axis: int = 0) -> Array:
        """Each run's value, for each of its rows."""
        return by_run.repeat(self.lengths, axis)

    def sum(self, by_row: Array, axis: int = 0) -> Array:
        if not self._has_empty:
            return np.add.reduceat(by_row, self.starts, axis)
        has_rows = self.lengths > 0
        sums = np.add.reduceat(by_row, self.starts[has_rows], axis).swapaxes(0, axis)
        padded = np.zeros((len(self), *sums.shape[1:]), sums.dtype)
        padded[has_rows] = sums
        return padded.swapaxes(0, axis)

    def sum_before(self, by_row: Array) -> Array:
        """For each row, the sum of the earlier rows of its run."""
        before: Array = by_row.cumsum(axis=0) - by_row
        before -= before[self.repeat(self.starts)]
        return before


def end_to_end(parts: Sequence[Array], axis: int = 0) -> tuple[Array, Runs]:
    return np.concatenate(parts, axis), Runs([part.shape[axis] for part in parts])


class CellRows:
    """The rows of `Series.cells` in each span, as one run a span."""

    def __init__(self, spans: Sequence[Span]) -> None:
        steps, bins, sums = zip(*(series.cells.rows(*period) for series, period in spans), strict=True)
        self.step, self.runs = end_to_end(steps)
        self.bin: Ints = np.concatenate(bins)
        self.sums: Floats = np.concatenate(sums, axis=1)

    def totals(self, groups: Ints, width: int) -> Floats:
        """(fields, spans, groups), given each row's group."""
        place = self.runs.owner * width + groups
        sums = np.array([np.bincount(place, field, len(self.runs) * width) for field in self.sums], np.float64)
        return sums.reshape(len(self.sums), -1, width)


def batches(items: Iterable[T], rows_of: Callable[[T], int]) -> Iterator[list[T]]:
    """The items in order, in lists that are small enough to bound memory. None is empty."""
    batch: list[T] = []
    rows = 0
    for item in items:
        batch.append(item)
        rows += rows_of(item) + _ROWS_PER_ITEM
        if rows >= _BATCH_ROWS:
            yield batch
            batch = []
            rows = 0
    if batch:
        yield batch
