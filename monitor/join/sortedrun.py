"""Searching sorted hashes."""

from functools import cached_property

import numpy as np

from monitor.arrays import Array, Ints

_WORDS_PER_BUCKET = 16
_CACHED_WORDS, _MANY_PROBES = 100_000, 200


class SortedRun:
    """64-bit words in order, whose top bits are evenly spread."""

    def __init__(self, words: Array) -> None:
        self.words = words
        self._bucket_bits = (len(words) // _WORDS_PER_BUCKET).bit_length()

    def __len__(self) -> int:
        return len(self.words)

    def first_at_least(self, probes: Array) -> Ints:
        """As `searchsorted`, which waits for memory at each turn of each probe. Here all probes take a turn at once."""
        if len(self) <= _CACHED_WORDS or len(probes) < _MANY_PROBES:
            return self.words.searchsorted(probes)
        starts, turns = self._directory
        first = starts.take(self._buckets_of(probes)).astype(np.int64)
        for turn in reversed(range(turns)):
            first += (self.words.take(first + (2**turn - 1), mode="clip") < probes) * 2**turn
        return first.clip(max=len(self))

    @cached_property
    def _directory(self) -> tuple[Array, int]:
        """Where each bucket starts, and how many halvings the fullest needs."""
        sizes = np.bincount(self._buckets_of(self.words), minlength=2**self._bucket_bits)
        return (sizes.cumsum() - sizes).astype(np.uint32), int(sizes.max()).bit_length()

    def _buckets_of(self, words: Array) -> Ints:
        buckets: Ints = (words >> (64 - self._bucket_bits)).view(np.int64)
        return buckets
