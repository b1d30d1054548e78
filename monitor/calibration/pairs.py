"""One step's pairs, as calibrators learn from them and are scored on them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats, Ints
from monitor.stats.logistic import NOTHING
from monitor.sums.bins import logit
from monitor.sums.table import sum_by_key

_LEAST = 1e-12  # keeps the log loss of a raw 0 or 1 finite


class Pairs(NamedTuple):
    """Sums for each bin that has any. `effective_weight` is the information in one pair: below 1 where pairs repeat."""

    bins: Ints
    n: Floats
    positives: Floats
    p: Floats  # the mean
    logit: Floats  # of the mean: the mean logit would make a wide outer bin look miscalibrated
    effective_weight: float = 1.0

    @classmethod
    def of_sums(cls, bins: Ints, sums: Floats, effective_weight: float = 1.0) -> "Pairs":
        has_any = sums[0] > NOTHING
        n, positives, p = sums[:3].compress(has_any, axis=1)
        p = (p / n).clip(0, 1)
        return cls(bins[has_any], n, positives, p, logit(p), effective_weight)

    @classmethod
    def together(cls, parts: Sequence["Pairs"]) -> "Pairs":
        if len(parts) == 1:
            return parts[0]
        sums = [part.effective_weight * np.array([part.n, part.positives, part.n * part.p]) for part in parts]
        bins, total = sum_by_key(np.concatenate([part.bins for part in parts]), np.concatenate(sums, axis=1))
        effective_weight = total[0].sum() / sum(part.n.sum() for part in parts)
        return cls.of_sums(bins, total / effective_weight, effective_weight)

    def brier_sums(self, forecasts: Floats) -> Floats:
        """For each row of forecasts, which has a value for each bin."""
        sums: Floats = forecasts**2 @ self.n + (1 - 2 * forecasts) @ self.positives
        return sums

    def losses(self, forecasts: Floats, shock_variance: float) -> Floats:
        """Each row's log loss in nats, less what a passing shock to the level of the whole step would explain."""
        q = forecasts.clip(_LEAST, 1 - _LEAST)
        loss = -self.effective_weight * (np.log(q) @ self.positives + np.log1p(-q) @ (self.n - self.positives))
        if shock_variance:
            residual = self.effective_weight * (self.positives.sum() - q @ self.n)
            rate = self.positives.sum() / self.n.sum()
            # The curvature is averaged over the way from the forecasts to the outcomes.
            curvature = self.effective_weight * ((q * (1 - q)) @ self.n * 2 + rate * (1 - rate) * self.n.sum()) / 3
            loss = loss - residual**2 / (curvature + 1 / shock_variance) / 2
        return np.asarray(loss)
