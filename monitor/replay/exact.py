"""What an audit can know exactly because it sees every pair: each distinct probability, and each repeated episode."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from monitor.arrays import Array, Floats, Ints
from monitor.join.batches import RowBatch, SumBatch
from monitor.join.rowstore import RowStore
from monitor.join.shard import WAITING, Shard
from monitor.records.rows import FORECAST, OUTCOME, Label
from monitor.settings import Settings
from monitor.stats.isotonic import isotonic
from monitor.sums.bins import logit
from monitor.sums.episodes import EpisodeSample
from monitor.sums.history import History

_PAIRS_AT_ONCE = 1 << 15
_CLOSE_LOGITS = 1e-4


class _Words:
    """A multiset of 64-bit words for each stream, at 8 bytes a word."""

    def __init__(self) -> None:
        self._added: defaultdict[str, bytearray] = defaultdict(bytearray)
        self._removed: defaultdict[str, bytearray] = defaultdict(bytearray)

    def add(self, labels: Sequence[Label], label: Array, words: Array, taken_back: bool) -> None:
        for stream, rows in _by_stream(labels, label):
            (self._removed if taken_back else self._added)[stream] += words[rows].data

    def pop_sorted(self, stream: str) -> Array:
        words, removed = (
            np.frombuffer(kept.pop(stream, bytearray()), np.uint64) for kept in (self._added, self._removed)
        )
        words.sort()
        removed.sort()
        copy_number = np.arange(len(removed)) - removed.searchsorted(removed)
        return np.delete(words, words.searchsorted(removed) + copy_number) if len(removed) else words


def _by_stream(labels: Sequence[Label], label: Array) -> Iterator[tuple[str, Array | slice]]:
    if len(labels) == 1 or not np.count_nonzero(label != label[0]):
        yield labels[label[0]].stream, slice(None)
        return
    order = label.argsort()
    for rows in np.split(order, _starts(label[order])[1:]):
        yield labels[label[rows[0]]].stream, rows


class _CountedEpisodes(EpisodeSample):
    """The sample still gives the design effect, so that errors are those of a worker."""

    def __init__(self, sample: EpisodeSample, share: float) -> None:
        super().__init__(sample.size)
        self.hashes, self.sums, self._share = sample.hashes, sample.sums, share

    def repeated_share(self) -> float:
        return self._share


class _LogStore(RowStore):
    """For a log, whose replay leaves `updated_s` at 0 in each row whose key comes only once on a side.

    Such a row repeats no other, and is forgotten as soon as it has its other half.
    """

    def add(self, rows: Array) -> None:
        if np.count_nonzero(is_done := rows["state"] != WAITING):
            rows = rows.compress(~is_done | (rows["updated_s"] != 0))
        super().add(rows)

    def find(self, wanted: Array, same_ident: bool = False) -> tuple[Ints, Ints, Array]:
        is_new = same_ident and not np.count_nonzero(wanted["updated_s"])
        return super().find(wanted[:0] if is_new else wanted, same_ident)

    def update(self, slots: Ints, state: int | Array, updated_s: int | Array) -> None:
        if isinstance(updated_s, np.ndarray):  # they have been paired
            kept = updated_s != 0
            self.forget(slots[~kept])
            slots, updated_s = slots[kept], updated_s[kept]
        if len(slots):
            super().update(slots, state, updated_s)


class ExactShard(Shard):
    """A shard that also keeps 16 bytes about each pair."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._pairs, self._episodes = _Words(), _Words()
        self.on_pairs = self._keep_pairs
        if settings.join.missing_outcome is None:
            self._forecasts, self._outcomes = _LogStore(FORECAST, 0), _LogStore(OUTCOME, 0)

    def _keep_pairs(self, label: Ints, p: Floats, y: Floats, served: Floats, weight: Floats) -> None:
        # The bits of a positive float sort as it does, and the sign bit is free to make room for the outcome.
        self._pairs.add(self.labels, label, p.view(np.uint64) << 1 | y.astype(np.uint64), weight[0] < 0)

    def process(self, row_batches: Sequence[RowBatch], now_ms: int) -> SumBatch:
        sum_batch = super().process(row_batches, now_ms)
        for block in sum_batch.blocks:
            if block.table == "episodes":
                labels = [activity.label for activity in sum_batch.activities]
                self._episodes.add(labels, block.labels, block.periods, block.values[0, 0] < 0)
        return sum_batch

    def count_episodes(self, stream: str, history: History) -> None:
        episodes = self._episodes.pop_sorted(stream)
        if pairs := history.by_step()[1]["pairs"].sum():
            repeats = np.count_nonzero(episodes[1:] == episodes[:-1])
            history.episodes = _CountedEpisodes(history.episodes, float(repeats / pairs))

    def pop_cells(self, stream: str, history: History) -> Floats | None:
        """A stream's pairs as `summarise` takes them: n, positives, p and logit p, for each distinct p."""
        words = self._pairs.pop_sorted(stream)
        if not len(words):
            return None
        cuts = np.unique(words.searchsorted(words[::_PAIRS_AT_ONCE] >> 1 << 1))  # never within one value of p
        pieces = map(_cells, np.split(words, cuts[1:]))
        cells: Floats = np.concatenate(list(map(_merged, pieces) if len(cuts) > 1 else pieces), axis=1)
        cells *= history.by_step()[1]["n"].sum() / len(words)  # above 1 where the join samples
        return cells


def _starts(*columns: Array) -> Ints:
    """Where any of the columns changes."""
    changes = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return np.flatnonzero(np.concatenate(([True], changes)))


def _cells(words: Array) -> Floats:
    p = (words >> 1).view(np.float64)
    starts = _starts(p)
    n, p = np.diff(starts, append=len(p)), p[starts]
    positives = np.diff((words & 1).view(np.int64).cumsum()[starts + n - 1], prepend=0)
    return np.array([n, positives, n * p, n * logit(p)])


def _merged(cells: Floats) -> Floats:
    """Fewer cells with the same scores. Isotonic regression would pool these neighbours anyway, so CORP's terms do
    not change, and they are so close that the slope moves by under a millionth.
    """
    n, positives, p, logits = cells
    is_inner = (p > 0) & (p < n)
    return np.add.reduceat(
        cells, _starts(isotonic(positives, n), np.floor(logits / n / _CLOSE_LOGITS), is_inner), axis=1
    )
