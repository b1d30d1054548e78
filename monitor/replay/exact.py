"""What an audit can know exactly because it sees every pair: each distinct probability, and each repeated episode."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from monitor.arrays import Array, Floats, Ints, Mask
from monitor.join.batches import RowBatch, SumBatch
from monitor.join.rowstore import RowStore
from monitor.join.shard import DONE, WAITING, Shard
from monitor.records.rows import FORECAST, OUTCOME, Label
from monitor.replay.served import groups
from monitor.settings import Settings
from monitor.stats.isotonic import isotonic
from monitor.sums.bins import logit
from monitor.sums.episodes import EpisodeSample
from monitor.sums.history import History

_PAIRS_AT_ONCE = 1 << 15
_CLOSE_LOGITS = 1e-4


class NewPairs(NamedTuple):
    """One row for each pair. The weight is negative where a pair is taken back."""

    pool: Ints  # a place in `ExactShard.pools`
    time_ms: Ints
    resolved_ms: Ints
    p: Floats
    outcome: Floats
    weight: Floats


class _Words:
    """A multiset of 64-bit words, at 8 bytes a word."""

    def __init__(self) -> None:
        self._added = bytearray()
        self._removed = bytearray()

    def add(self, words: Array, taken_back: bool) -> None:
        (self._removed if taken_back else self._added).extend(words.data)

    def sorted(self) -> Array:
        words, removed = (np.frombuffer(kept, np.uint64) for kept in (self._added, self._removed))
        words.sort()
        removed.sort()
        copy_number = np.arange(len(removed)) - removed.searchsorted(removed)
        return np.delete(words, words.searchsorted(removed) + copy_number) if len(removed) else words


class _CountedEpisodes(EpisodeSample):
    """The sample still gives the design effect, so that errors are those of a worker."""

    def __init__(self, sample: EpisodeSample, share: float) -> None:
        super().__init__(sample.size)
        self.hashes, self.sums, self._share = sample.hashes, sample.sums, share

    def repeated_share(self) -> float:
        return self._share


class _LogStore(RowStore):
    """Forgets a row as soon as it has its other half, unless its key is one that the log is known to repeat."""

    def __init__(self, dtype: np.dtype[Any], repeated_keys: Array) -> None:
        super().__init__(dtype, 0)
        self._repeated_keys = repeated_keys

    def add(self, rows: Array) -> None:
        if np.count_nonzero(is_done := rows["state"] != WAITING):
            rows = rows.compress(~is_done | self._is_repeated(rows["key"]))
        super().add(rows)

    def find(self, wanted: Array, same_ident: bool = False) -> tuple[Ints, Ints, Array]:
        seeks_repeats = wanted.dtype == self.rows.dtype
        return super().find(wanted[:0] if seeks_repeats and not len(self._repeated_keys) else wanted, same_ident)

    def update(self, slots: Ints, state: int | Array, updated_s: int | Array) -> None:
        if np.all(state == DONE):
            kept = self._is_repeated(self.rows["key"][slots])
            self.forget(slots[~kept])
            slots = slots[kept]
        super().update(slots, state, 0)

    def _is_repeated(self, keys: Array) -> Mask:
        known = self._repeated_keys
        return known.take(known.searchsorted(keys), mode="clip") == keys if len(known) else np.zeros(len(keys), bool)


class ExactShard(Shard):
    """A shard that hands over each new pair, and keeps 16 bytes about it. `repeated_keys` are sorted."""

    def __init__(self, settings: Settings, repeated_keys: Array) -> None:
        super().__init__(settings)
        self.pools: list[str] = []
        self._pool_numbers: dict[str, int] = {}
        self._new: dict[str, list[NewPairs]] = defaultdict(list)
        self._pairs: dict[str, _Words] = defaultdict(_Words)
        self._episodes: dict[str, _Words] = defaultdict(_Words)
        self.on_pairs = self._keep_pairs
        if settings.join.missing_outcome is None:
            self._forecasts = _LogStore(FORECAST, repeated_keys)
            self._outcomes = _LogStore(OUTCOME, repeated_keys)

    def take_new_pairs(self) -> dict[str, NewPairs]:
        """By stream, those since the last call."""
        new, self._new = self._new, defaultdict(list)
        return {
            stream: parts[0] if len(parts) == 1 else NewPairs._make(map(np.concatenate, zip(*parts, strict=True)))
            for stream, parts in new.items()
        }

    def _keep_pairs(self, forecasts: Array, outcomes: Array, weight: Floats) -> None:
        pools = [self._pool_numbers.setdefault(label.pool, len(self._pool_numbers)) for label in self.labels]
        self.pools = list(self._pool_numbers)
        p, y = forecasts["p"].copy(), outcomes["y"]
        columns = np.take(pools, forecasts["label"]), forecasts["time"], outcomes["time"], p, y.astype(float), weight
        # The bits of a positive float sort as it does, and the sign bit is free to make room for the outcome.
        words = p.view(np.uint64) << 1 | y
        for stream, rows in _by_stream(self.labels, forecasts["label"]):
            self._new[stream].append(NewPairs._make(column[rows] for column in columns))
            self._pairs[stream].add(words[rows], weight[0] < 0)

    def process(self, row_batches: Sequence[RowBatch], now_ms: int) -> SumBatch:
        sum_batch = super().process(row_batches, now_ms)
        labels = [activity.label for activity in sum_batch.activities]
        for block in (block for block in sum_batch.blocks if block.table == "episodes"):
            for stream, rows in _by_stream(labels, block.labels):
                self._episodes[stream].add(block.periods[rows], block.values[0, 0] < 0)
        return sum_batch

    def count_episodes(self, stream: str, history: History) -> None:
        episodes = self._episodes.pop(stream, _Words()).sorted()
        if pairs := history.by_step()[1]["pairs"].sum():
            repeats = np.count_nonzero(episodes[1:] == episodes[:-1])
            history.episodes = _CountedEpisodes(history.episodes, float(repeats / pairs))

    def pop_cells(self, stream: str, history: History) -> Floats | None:
        """A stream's pairs as `summarise` takes them: n, positives, p and logit p, for each distinct p."""
        words = self._pairs.pop(stream, _Words()).sorted()
        if not len(words):
            return None
        cuts = np.unique(words.searchsorted(words[::_PAIRS_AT_ONCE] >> 1 << 1))  # never within one value of p
        pieces = map(_cells, np.split(words, cuts[1:]))
        cells: Floats = np.concatenate(list(map(_merged, pieces) if len(cuts) > 1 else pieces), axis=1)
        cells *= history.by_step()[1]["n"].sum() / len(words)  # above 1 where the join samples
        return cells


def _by_stream(labels: Sequence[Label], label: Array) -> Iterator[tuple[str, Array | slice]]:
    last_label_of = {each.stream: number for number, each in enumerate(labels)}
    codes = np.array([last_label_of[each.stream] for each in labels], np.min_scalar_type(len(labels)))
    return ((labels[number].stream, rows) for number, rows in groups(codes.take(label)))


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
