"""Rows put in time order by way of a scratch file, so that memory does not grow with the log."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from monitor.arrays import Array, Ints


class _Run(NamedTuple):
    """Rows that were added together, and lie sorted in the file."""

    offsets: list[int]  # of each array
    periods: Ints  # distinct, ascending
    starts: Ints  # the first row of each period, then the number of rows


class Spool:
    """Parallel arrays go in as they come, and come out by period and then by time. Equal times keep their order."""

    def __init__(self, path: Path, period_ms: int, block_rows: int = 1 << 16) -> None:
        self._path, self._period_ms, self._block_rows = path, period_ms, block_rows
        self._runs: list[_Run] = []
        self._types: list[np.dtype[Any]] = []

    def add(self, due: Ints, *arrays: Array) -> None:
        if not len(due):
            return
        arrays = _by_first([due, *arrays])
        self._types = [array.dtype for array in arrays]
        periods = arrays[0] // self._period_ms
        starts = np.flatnonzero(np.r_[True, periods[1:] != periods[:-1], True])
        offsets = []
        with self._path.open("ab") as file:
            for array in arrays:
                offsets.append(file.tell())
                file.write(np.ascontiguousarray(array).view(np.uint8).data)
        self._runs.append(_Run(offsets, periods[starts[:-1]], starts))

    def counts(self) -> tuple[Ints, Ints]:
        """The periods that have rows, and how many each has."""
        none = np.zeros(0, np.int64)
        periods, place = np.unique(np.concatenate([none, *(run.periods for run in self._runs)]), return_inverse=True)
        sizes = np.concatenate([none, *(np.diff(run.starts) for run in self._runs)])
        return periods, np.bincount(place, sizes).astype(np.int64)

    def blocks(self) -> Iterator[tuple[Array, ...]]:
        """The times and the arrays, in blocks of whole periods."""
        periods, sizes = self.counts()
        if not len(periods):
            return
        _, firsts = np.unique((sizes.cumsum() - sizes) // self._block_rows, return_index=True)
        edges = np.r_[periods[firsts], periods[-1] + 1]
        cuts = np.array([run.starts[run.periods.searchsorted(edges)] for run in self._runs])
        with self._path.open("rb") as file:
            for starts, stops in zip(cuts.T, cuts.T[1:], strict=False):
                arrays = [np.empty((stops - starts).sum(), kind) for kind in self._types]
                filled = 0
                for run in np.flatnonzero(stops > starts).tolist():
                    size = stops[run] - starts[run]
                    for array, offset in zip(arrays, self._runs[run].offsets, strict=True):
                        file.seek(offset + starts[run] * array.itemsize)
                        file.readinto(array[filled : filled + size].view(np.uint8).data)
                    filled += size
                yield _by_first(arrays)


def _by_first(arrays: list[Array]) -> tuple[Array, ...]:
    if (arrays[0][1:] >= arrays[0][:-1]).all():
        return tuple(arrays)
    order = arrays[0].argsort(kind="stable")
    return tuple(array.take(order) for array in arrays)


class Unspool:
    """Hands out a spool's rows up to one moment after another."""

    def __init__(self, spool: Spool) -> None:
        self._blocks = spool.blocks()
        self._block = next(self._blocks, None)

    def before(self, moment_ms: int) -> Iterator[tuple[Array, ...]]:
        while self._block is not None and self._block[0][0] < moment_ms:
            block, size = self._block, int(self._block[0].searchsorted(moment_ms))
            self._block = tuple(array[size:] for array in block) if size < len(block[0]) else next(self._blocks, None)
            yield tuple(array[:size] for array in block)
