"""Holds back the episodes that the judge's samples cannot keep, so that its work follows streams and not pairs."""

import numpy as np

from monitor.arrays import Array
from monitor.join.batches import SumBatch
from monitor.sums.episodes import SAMPLE_SIZE

_HASH_BITS = 40  # of each word; the rest numbers the stream
_HASH_MASK = (1 << _HASH_BITS) - 1
_MOST_STREAMS = 50_000


class EpisodeSieve:
    """Remembers the smallest hashes that each stream has sent. Forgetting them only lets more through."""

    def __init__(self) -> None:
        self._forget()

    def _forget(self) -> None:
        self._numbers: dict[str, int] = {}
        self._largest = np.full(_MOST_STREAMS, _HASH_MASK)
        self._words: Array = np.zeros(0, np.int64)
        self._new: list[Array] = []
        self._new_words = 0

    def sift(self, sum_batch: SumBatch) -> None:
        if len(self._numbers) + len(sum_batch.activities) > _MOST_STREAMS:
            self._forget()
            return
        for i, block in enumerate(sum_batch.blocks):
            if block.table == "episodes":
                names = (activity.label.stream for activity in sum_batch.activities)
                streams = np.array([self._numbers.setdefault(name, len(self._numbers)) for name in names])[block.labels]
                hashes = block.periods >> (63 - _HASH_BITS)
                passed = np.flatnonzero(hashes <= self._largest[streams])
                sum_batch.blocks[i] = block.rows(passed)
                self._remember(streams[passed] << _HASH_BITS | hashes[passed])

    def _remember(self, words: Array) -> None:
        self._new.append(words)
        self._new_words += len(words) + 16
        if self._new_words > len(self._words) // 4 + SAMPLE_SIZE:
            words = np.sort(np.concatenate([self._words, *self._new]))
            words = words[np.diff(words, prepend=-1) != 0]
            streams = words >> _HASH_BITS
            rank = np.arange(len(words)) - streams.searchsorted(np.arange(len(self._numbers)))[streams]
            self._largest[streams[rank == SAMPLE_SIZE - 1]] = words[rank == SAMPLE_SIZE - 1] & _HASH_MASK
            self._words, self._new, self._new_words = words[rank < SAMPLE_SIZE], [], 0
