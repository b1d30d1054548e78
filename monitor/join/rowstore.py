"""Fixed-width rows found by key hash.

Rows lie in arrival order and move only when the store is compacted. The index is a few sorted runs of 64-bit words,
each a prefix of the key, a few bits that tell rows of one key apart, and the row's slot. So a merge moves 8 bytes a
row, and a look-up checks its candidates against the full key.
"""

from typing import Any

import numpy as np
from msgspec import Struct

from monitor.arrays import Array, Ints
from monitor.join.sortedrun import SortedRun

GONE = 255  # the state of a forgotten row, until the next compaction
_SLOT_BITS, _IDENT_BITS = 26, 12
MOST_ROWS = 1 << _SLOT_BITS
_SLOT_MASK = np.uint64(MOST_ROWS - 1)
_BELOW_KEY_MASK = np.uint64((1 << (_SLOT_BITS + _IDENT_BITS)) - 1)
_RUN_RATIO = 6  # each run is at least this many times the size of the next
_GROWTH = 64


class RowChanges(Struct, array_like=True):
    """Rows added, then the new state and time of older slots."""

    added: np.ndarray
    slots: np.ndarray
    states: np.ndarray
    updated_s: np.ndarray

    @classmethod
    def adding(cls, rows: Array) -> "RowChanges":
        return cls(rows, np.zeros(0, np.uint32), np.zeros(0, np.uint8), np.zeros(0, np.uint32))

    def __bool__(self) -> bool:
        return bool(len(self.added) or len(self.slots))


class RowStore:
    def __init__(self, dtype: np.dtype[Any], expected_bytes: int) -> None:
        self._arena = np.zeros(0, dtype)
        self._expected_rows = expected_bytes // dtype.itemsize
        self._has_ident = "ident" in (dtype.names or ())
        self._runs: list[SortedRun] = []
        self._logged = 0  # rows that `changes` has reported
        self._updated: list[Ints] = []
        self.rows = self._arena
        self.gone = 0

    @property
    def nbytes(self) -> int:
        return len(self.rows) * (self.rows.itemsize + 8)

    def add(self, rows: Array) -> None:
        if not len(rows):
            return
        self._runs.append(SortedRun(self._index(rows, len(self.rows))))
        self._append(rows)
        merging = 1
        while merging < len(self._runs) and len(self._runs[-merging - 1]) < _RUN_RATIO * len(self._runs[-merging]):
            merging += 1
        if merging > 1:
            self._runs[-merging:] = [SortedRun(np.concatenate([run.words for run in self._runs[-merging:]]))]
            self._runs[-1].words.sort(kind="stable")  # timsort: it merges the runs that it finds

    def find(self, wanted: Array, same_ident: bool = False) -> tuple[Ints, Ints, Array]:
        """Every live row that has a wanted row's key: the position in `wanted`, the slot, and a copy of the row."""
        if not len(wanted) or not self._runs:
            return np.zeros(0, np.int64), np.zeros(0, np.int64), self.rows[:0]
        free_bits = _SLOT_MASK if same_ident else _BELOW_KEY_MASK
        words = self._index(wanted, 0, same_ident)  # sorted probes walk each run once, front to back
        lowest, highest = words & ~free_bits, words | free_bits
        probes, entries = [], []
        for sorted_run in self._runs:
            run, first = sorted_run.words, sorted_run.first_at_least(lowest)
            hits = np.flatnonzero((run.take(first, mode="clip") <= highest) & (first < len(run)))
            first = first[hits]
            if len(several := np.flatnonzero(run.take(first + 1, mode="clip") <= highest[hits])):
                sizes = np.ones(len(hits), np.int64)
                sizes[several] = run.searchsorted(highest[hits[several]], side="right") - first[several]
                hits, first = (
                    hits.repeat(sizes),
                    (first - sizes.cumsum() + sizes).repeat(sizes) + np.arange(sizes.sum()),
                )
            probes.append(hits)
            entries.append(run[first])
        positions = (words[np.concatenate(probes)] & _SLOT_MASK).view(np.int64)
        slots = (np.concatenate(entries) & _SLOT_MASK).view(np.int64)
        found = self.rows.take(slots)
        same = found["state"] != GONE
        for name in ("key", "key_low", "ident") if same_ident else ("key", "key_low"):
            same &= found[name] == wanted[name][positions]
        return (positions, slots, found) if same.all() else (positions[same], slots[same], found.compress(same))

    def update(self, slots: Ints, state: int | Array, updated_s: int | Array) -> None:
        self.rows["state"][slots] = state
        self.rows["updated_s"][slots] = updated_s
        if len(older := slots[slots < self._logged]):
            self._updated.append(older)

    def forget(self, slots: Ints) -> None:
        self.update(slots, GONE, 0)
        self.gone += len(slots)

    def compact(self) -> None:
        """Drop forgotten rows. Slots change, so a snapshot must follow."""
        if self.gone:
            self._runs = []  # first, for the rows are held twice for a moment
            kept = np.flatnonzero(self.rows["state"] != GONE)
            self._arena = self._room_for(len(kept))
            self.rows = self.rows.take(kept, out=self._arena[: len(kept)], mode="clip")  # other modes copy twice
            self.reindex()

    def changes(self) -> RowChanges:
        """What happened since the last call."""
        slots = np.concatenate([np.zeros(0, np.int64), *self._updated])
        updates = slots.astype(np.uint32), self.rows["state"][slots], self.rows["updated_s"][slots]
        changes = RowChanges(self.rows[self._logged :], *updates)
        self._logged, self._updated = len(self.rows), []
        return changes

    def load(self, changes: RowChanges) -> None:
        """Repeat logged changes. Call `reindex` after the last."""
        self._append(changes.added)
        self.rows["state"][changes.slots] = changes.states
        self.rows["updated_s"][changes.slots] = changes.updated_s

    def reindex(self) -> None:
        self._runs = [SortedRun(self._index(self.rows, 0))] if len(self.rows) else []
        self.gone = int(np.count_nonzero(self.rows["state"] == GONE))
        self._logged, self._updated = min(self._logged, len(self.rows)), []

    def mark_logged(self) -> None:
        self._logged, self._updated = len(self.rows), []

    def _index(self, rows: Array, first_slot: int, with_ident: bool = True) -> Array:
        words: Array = rows["key"] & ~_BELOW_KEY_MASK
        if with_ident and self._has_ident:
            words |= rows["ident"] & (_BELOW_KEY_MASK ^ _SLOT_MASK)
        words |= np.arange(first_slot, first_slot + len(rows), dtype=np.uint64)
        words.sort()
        return words

    def _append(self, rows: Array) -> None:
        start, stop = len(self.rows), len(self.rows) + len(rows)
        if stop > len(self._arena):
            self._arena = self._room_for(stop)
            _as_bytes(self._arena[:start])[:] = _as_bytes(self.rows)
        _as_bytes(self._arena[start:stop])[:] = _as_bytes(rows)
        self.rows = self._arena[:stop]

    def _room_for(self, rows: int) -> Array:
        """Spare room costs no memory until it is written, and moving to a larger arena costs time and a copy."""
        return np.empty(max(2 * rows, min(_GROWTH * rows, self._expected_rows)), self._arena.dtype)


def _as_bytes(rows: Array) -> Array:
    """numpy copies records field by field, and bytes at once."""
    return rows.view(np.uint8)


def concatenated(parts: list[Array], dtype: np.dtype[Any]) -> Array:
    """A writable copy of the rows of all parts."""
    return np.concatenate([np.zeros(0, np.uint8), *map(_as_bytes, parts)]).view(dtype)
