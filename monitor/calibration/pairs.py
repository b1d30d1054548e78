"""Pairs by step and bin, as calibrators learn from them and are scored on them."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from monitor.arrays import Array, Floats, Ints, Mask
from monitor.stats.logistic import NOTHING
from monitor.sums.table import sum_by_key

_LEAST = 1e-12  # keeps the log loss of a raw 0 or 1 finite


class Pairs:
    """One row for each step and bin that has pairs, in order of step.

    `count` is the number of pairs. `n` and `positives` are scaled down to the information that they carry, which is
    less where pairs are sampled or share outcomes. `p` is their mean forecast. Slicing picks steps by their place.

    >>> sums = np.array([[4.0, 2.0, 8.0], [1.0, 2.0, 4.0], [1.0, 1.8, 4.0], [4.0, 2.0, 8.0]])
    >>> pairs = Pairs.of_sums(np.array([7, 7, 9]), np.array([80, 120, 96]), sums)
    >>> pairs.by_step(pairs.n).tolist(), pairs[1:].steps.tolist(), pairs[1:].p.tolist()
    ([6.0, 8.0], [9], [0.5])
    """

    def __init__(self, steps: Ints, edges: Ints, bins: Ints, columns: Floats) -> None:
        self.steps = steps
        self._edges = edges  # the first row of each step, and then the number of rows
        self.bins = bins
        self._columns = columns
        self.n: Floats = columns[0]
        self.positives: Floats = columns[1]
        self.p: Floats = columns[2]
        self.count: Floats = columns[3]

    @classmethod
    def of_sums(cls, step: Ints, bins: Ints, sums: Floats) -> Self:
        """`sums` has a column for each row: n, positives and the sum of p, all scaled, and the count."""
        has_any = sums[0] > NOTHING
        step, columns = step[has_any], sums.compress(has_any, axis=1)
        columns[2] = (columns[2] / columns[0]).clip(0, 1)
        steps, firsts = np.unique(step, return_index=True)
        return cls(steps, np.append(firsts, len(step)), bins[has_any], columns)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The steps of each part in turn, so a step may come more than once."""
        sizes = np.concatenate([np.diff(part._edges) for part in parts])
        steps, bins, columns = (
            np.concatenate([getattr(part, name) for part in parts], axis=-1) for name in ("steps", "bins", "_columns")
        )
        return cls(steps, np.append(0, sizes.cumsum()), bins, columns)

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, places: slice | Ints | Mask) -> "Pairs":
        rows: slice | Ints
        if isinstance(places, slice):
            start, stop, _ = places.indices(len(self))
            rows = slice(self._edges[start], self._edges[stop])
            edges = self._edges[start : stop + 1] - rows.start
        else:
            sizes = np.diff(self._edges)[places]
            edges = np.append(0, sizes.cumsum())
            rows = (self._edges[:-1][places] - edges[:-1]).repeat(sizes) + np.arange(edges[-1])
        return Pairs(self.steps[places], edges, self.bins[rows], self._columns[:, rows])

    def as_one_step(self, step: int) -> "Pairs":
        bins, sums = sum_by_key(self.bins, np.array([self.n, self.positives, self.n * self.p, self.count]))
        sums[2] /= sums[0]
        return Pairs(np.array([step]), np.array([0, len(bins)]), bins, sums)

    def for_each_row(self, of_step: Array) -> Array:
        return of_step.repeat(self._edges[1:] - self._edges[:-1])

    def by_step(self, values: Floats) -> Floats:
        """The sums of (..., rows) values, as (..., steps)."""
        return np.add.reduceat(values, self._edges[:-1], axis=-1)

    def brier_sums(self, forecasts: Floats) -> Floats:
        """(..., steps), for (..., rows) forecasts."""
        return self.by_step((forecasts**2 + (1 - 2 * forecasts) * (self.positives / self.n)) * self.count)

    def losses(self, forecasts: Floats, shock_variance: float = 0.0) -> Floats:
        """(..., steps): the log loss in nats, less what a passing shock to the level of each step would explain."""
        q = np.minimum(np.maximum(forecasts, _LEAST), 1 - _LEAST)
        losses = -self.by_step(np.log(q) * self.positives + np.log1p(-q) * (self.n - self.positives))
        if shock_variance:
            residual = self.by_step(self.positives - self.n * q)
            # A shock explains a logit at most, though it would seem to explain more where forecasts are near certain.
            curvature = np.maximum(self.by_step(self.n * q * (1 - q)), np.abs(residual))
            losses -= residual**2 / (curvature + 1 / shock_variance) / 2
        return losses
