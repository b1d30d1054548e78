"""What every detector reads: the ripe steps of a series, as running sums by band."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from monitor.arrays import Floats, Ints, Mask
from monitor.stats.contrast import BAND_LOGITS, PAIRS, SHAPES, Contrast, band_sums
from monitor.stats.noise import STEP_NOISE
from monitor.sums.periods import Period
from monitor.sums.series import Series, effective_share, is_observed

WINDOWS: Ints = np.array([1, 2, 3, 4, 6, 8, 11, 16, 23, 32, 45, 64, 90, 128, 180])  # in rows
BASELINE_STEPS = 365
REACH = int(WINDOWS[-1]) + 2 * BASELINE_STEPS  # a window, its baseline, and the baseline of that one's first row
DAWN = -(2**40)  # before any step


class RunningSums:
    """A series without the periods `left_out` and the steps that have no pairs. Each step that remains is a *row*.

    It holds enough rows to judge from step `first` on, and grows with `read_until`. It does not follow later changes
    to the steps that it has read. No alarm may have its onset before step `earliest_onset`.
    """

    def __init__(self, series: Series, first: int = DAWN, left_out: Sequence[Period] = (), earliest_onset: int = DAWN):
        self.series = series
        self.left_out = left_out
        self.earliest_onset = earliest_onset
        earlier, totals = series.by_step(None, first)
        earlier = earlier[self.admits(earlier) & is_observed(totals) & (totals["n"] > 0)]
        self.first = first if len(earlier) > REACH else DAWN
        self.steps: Ints = np.zeros(0, np.int64)  # by row
        self.pairs: Floats = np.zeros(0)  # by row
        self.bands: Ints = np.zeros(0, np.int64)  # those that have pairs; all sums leave the others out
        self._stop = int(earlier[-REACH]) if len(earlier) > REACH else DAWN  # the next step to read
        self._read = np.zeros((2, 0))  # each step that was read, left out or not, and its pairs
        self._running = np.zeros((1, 3, 0))  # (rows + 1, 3, bands): the sums of the first so many rows
        self._scores = np.zeros((0, SHAPES))  # of the first rows; the rest are worked out when asked for

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.steps, self.pairs, self._read, self._running, self._scores))

    def admits(self, steps: Ints) -> Mask:
        admitted = np.ones(len(steps), np.bool_)
        for period in self.left_out:
            admitted &= (steps < period.start) | (steps >= period.stop)
        return admitted

    def read_until(self, stop: int) -> Self:
        if stop <= self._stop:
            return self
        steps, sums = band_sums(self.series, self._stop, stop)
        self._stop = stop
        pairs = sums[:, PAIRS].sum(axis=1)
        self._read = np.concatenate((self._read, (steps, pairs)), axis=1)
        kept = self.admits(steps) & (pairs > 0)
        self.steps = np.concatenate((self.steps, steps[kept]))
        self.pairs = np.concatenate((self.pairs, pairs[kept]))
        if new := sorted({*(kept @ sums[:, PAIRS]).nonzero()[0].tolist()} - {*self.bands.tolist()}):
            self._running = np.insert(self._running, self.bands.searchsorted(new), 0, axis=-1)
            self.bands = np.union1d(self.bands, new)
        added = sums[kept].take(self.bands, axis=-1).cumsum(axis=0)
        self._running = np.concatenate((self._running, self._running[-1] + added))
        return self

    def has_grown(self, first: int, stop: int, share: float = 0.02) -> bool:
        """Whether a step in [first, stop) has that share more pairs than when it was read, or was never read."""
        steps, totals = self.series.by_step(first, stop)
        read_steps, read_pairs = self._read[:, slice(*self._read[0].searchsorted([first, stop]))]
        known = np.zeros(len(steps))
        known[steps.searchsorted(read_steps)] = read_pairs
        pairs = totals["n"] * effective_share(totals["n"], totals["squared_weight"]) * is_observed(totals)
        return bool((pairs > known * (1 + share)).any())

    def row(self, time: float) -> int:
        """How many rows lie wholly before this time, in steps."""
        return int(self.steps.searchsorted(int(time // 1)))

    def chunks(self, first: float, until: float) -> Iterator[Ints]:
        """The rows between two times, enough at once to vectorise and few enough to stay in the processor's cache."""
        rows = np.arange(self.row(first), self.row(until))
        return (rows[start : start + 64] for start in range(0, len(rows), 64))

    @property
    def logits(self) -> Floats:
        return BAND_LOGITS[self.bands]

    def between(self, start: Ints | int, stop: Ints | int) -> Floats:
        """(..., 3, bands): the sums of rows [start, stop)."""
        return np.asarray(self._running.take(stop, axis=0) - self._running.take(start, axis=0))

    def baseline(self, row: Ints | int, steps: int = BASELINE_STEPS) -> Floats:
        return self.between(np.maximum(row - steps, 0), row)

    def contrast(self, cut: Ints, stop: Ints | int, usual_mix: bool = False) -> Contrast:
        """Rows [cut, stop) against their baseline."""
        at_start, at_cut, at_stop = (self._running.take(r, 0) for r in (np.maximum(cut - BASELINE_STEPS, 0), cut, stop))
        return Contrast(at_cut - at_start, at_stop - at_cut, self.logits, usual_mix)

    def scores(self, start: int, stop: int) -> Floats:
        """(rows, SHAPES): each row against its baseline, in standard errors."""
        if len(rows := np.arange(len(self._scores), stop)):
            change = self.contrast(rows, rows + 1, usual_mix=True)
            self._scores = np.concatenate((self._scores, change.shift / np.sqrt(change.variance + STEP_NOISE**2)))
        return self._scores[start:stop] / float(np.sqrt(self.series.design_effect))
