"""Small numbers for the texts that rows carry, with limits, since someone will send a new text with every request."""

from collections.abc import Container, Iterable, Sequence

import numpy as np

from monitor.arrays import Array
from monitor.records.rows import Label
from monitor.settings import LimitSettings

OTHER = "(other)"
MOST_COMBINATIONS = 2000  # of one stream's texts; a history's cells have room for a few more
BYTES_PER_LABEL = 600


class Vocabulary:
    """One stream's combinations of texts. A text past the limit reads OTHER."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._texts: list[set[str]] = []
        self._combinations: set[tuple[str, ...]] = set()

    def admit(self, texts: tuple[str, ...]) -> tuple[str, ...]:
        """The texts as they are to be counted."""
        if texts in self._combinations:
            return texts
        if self._texts:
            texts = tuple(
                text if not text or text in known or len(known) < self._limit else OTHER
                for text, known in zip(texts, self._texts, strict=True)
            )
        if texts not in self._combinations and len(self._combinations) >= MOST_COMBINATIONS:
            texts = tuple(text and OTHER for text in texts)
        self.include(texts)
        return texts

    @property
    def is_filling_up(self) -> bool:
        fullest = max(len(self._combinations) / MOST_COMBINATIONS, *(len(known) / self._limit for known in self._texts))
        return fullest > 0.75

    def include(self, texts: tuple[str, ...]) -> None:
        self._texts = self._texts or [set() for _ in texts]
        for text, known in zip(texts, self._texts, strict=True):
            known.add(text)
        self._combinations.add(texts)


class LabelTable:
    """The labels of one shard's rows. The streams in `monitored` always get one, however many others there are."""

    def __init__(self, limits: LimitSettings, monitored: Container[str], labels: Iterable[Label] = ()) -> None:
        self._limits, self._monitored = limits, monitored
        self._index: dict[Label, int] = {}
        self._streams: dict[str, Vocabulary] = {}
        self.labels: list[Label] = []
        self.is_filling_up = False
        self.extend(labels)

    def numbers_of(self, labels: Sequence[Label]) -> Array:
        numbers = list(map(self._index.get, labels))
        if None in numbers:
            numbers = [self._admit(label) if n is None else n for label, n in zip(labels, numbers, strict=True)]
        return np.array(numbers, np.uint32)

    def extend(self, labels: Iterable[Label]) -> None:
        """Add labels that were admitted before, whatever the limits are now."""
        for label in labels:
            self._vocabulary(label.stream).include(label[1:])
            self._index[label] = len(self.labels)
            self.labels.append(label)

    def _admit(self, label: Label) -> int:
        # The judge applies the limit itself. Shards meet streams in different orders, so each allows twice as many.
        is_known = label.stream in self._streams or label.stream in self._monitored
        if not is_known and len(self._streams) >= 2 * self._limits.streams:
            label = Label(OTHER, OTHER, "", "", "")
        label = Label(label.stream, *self._vocabulary(label.stream).admit(label[1:]))
        if label not in self._index:
            self.extend([label])
            self.is_filling_up |= self._streams[label.stream].is_filling_up
        return self._index[label]

    def _vocabulary(self, stream: str) -> Vocabulary:
        if stream not in self._streams:
            self._streams[stream] = Vocabulary(self._limits.variants)
        return self._streams[stream]
