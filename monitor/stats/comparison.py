"""The level and tilt by which two sets of pairs differ, decile by decile, with errors that allow for correlation.

Sums are shaped (..., 3, deciles), as in `contrast`. Sums by step have one run of steps for each comparison.
"""

from collections.abc import Sequence

import numpy as np

from monitor.arrays import Floats, Ints, Mask
from monitor.stats.batch import Runs
from monitor.stats.contrast import BEND, PAIRS, POSITIVES, RESIDUAL, TILT, TINY, Contrast, compare_bands, rate_of
from monitor.stats.correlation import variance_inflation
from monitor.stats.logistic import NOTHING
from monitor.sums.bins import DECILES, logit

DECILE_LOGITS = logit((np.arange(DECILES) + 0.5) / DECILES)


def outcome_variance(sums: Floats) -> Floats:
    """The variance of one outcome in each decile."""
    forecast = (sums[..., POSITIVES, :] - sums[..., RESIDUAL, :]) / (sums[..., PAIRS, :] + TINY)
    rate = rate_of(sums, logit(forecast.clip(1e-6, 1 - 1e-6)))
    return rate * (1 - rate)


def shape_terms(by_step: Floats, runs: Runs, basis: Floats) -> Floats:
    """(steps, shapes): each step's residuals about its run's mean in each decile, weighted by the run's `basis`."""
    totals = runs.sum(by_step)
    mean = totals[:, RESIDUAL] / (totals[:, PAIRS] + TINY)
    residuals = by_step[:, RESIDUAL] - by_step[:, PAIRS] * runs.repeat(mean)
    terms: Floats = np.einsum("tsd,td->ts", runs.repeat(basis), residuals)
    return terms


class Comparison:
    """The `Contrast` of (comparisons, 3, deciles) sums, without its bend, which mostly fits the noise of a few steps.

    The tilt is linear in `along`.

    >>> before, after = np.zeros((2, 1, 3, DECILES))
    >>> before[0, :, 5], after[0, :, 5] = (100, 55, 0), (100, 45, -10)
    >>> comparison = Comparison(before, after)
    >>> comparison.sizes.round(3).tolist(), comparison.z([before, after], Runs([1])).round(2).tolist()
    ([[-0.1, 0.0]], [[-1.41, 0.0]])
    """

    basis: Floats  # (comparisons, shapes, deciles); zero for a shape that the deciles in common cannot show
    logits: Floats  # (comparisons, deciles): the shift that the two shapes make together
    size: Floats  # of that shift, in probability: the root mean square over the pairs
    sizes: Floats  # (comparisons, shapes): the mean change in residual, and its rise for a standard deviation of tilt
    is_material: Mask  # whether each of those is over `points` or, for rare events, this `share` of the forecast rate
    freedom: Ints  # how many shapes can be shown: 0 where the two sets have no decile in common

    def __init__(
        self, before: Floats, after: Floats, along: Floats = DECILE_LOGITS, points: float = 2.0, share: float = 0.2
    ) -> None:
        contrast = Contrast(before, after, along)
        self.basis = contrast.basis[:, :BEND]
        self.spread = outcome_variance(before + after)
        self._z_if_independent = (contrast.shift / np.sqrt(contrast.variance))[:, :BEND]
        pairs, excess = compare_bands(before, after)
        total = pairs.sum(axis=1, keepdims=True) + TINY
        self.freedom = np.minimum(np.count_nonzero(pairs > NOTHING, axis=1), BEND)
        self.logits = (contrast.shift[:, :BEND, None] * self.basis).sum(axis=1)
        self.size = np.sqrt(np.vecdot((self.logits * self.spread) ** 2, pairs / total))
        shapes = self.basis.copy()
        shapes[:, TILT] -= np.vecdot(shapes[:, TILT], pairs / total)[:, None]  # so that it holds none of the level
        self.sizes = np.vecdot(shapes, excess[:, None]) / np.sqrt(np.vecdot(shapes**2, pairs[:, None]) * total + TINY)
        n, positives, residual = after.sum(axis=2).T
        rarer = np.minimum(positives - residual, n - positives + residual) / (n + TINY)
        self.is_material = np.abs(self.sizes) > np.minimum(points / 100, share * rarer)[:, None]

    def z(self, sides: Sequence[Floats], runs: Runs, design_effect: float = 1.0) -> Floats:
        """(comparisons, shapes): each shift over its standard error. `sides` are one or both sets of pairs, by step."""
        terms = np.sum([shape_terms(side, runs, self.basis) for side in sides], axis=0)
        information = sum(runs.sum(side[:, PAIRS]) for side in sides) * self.spread * design_effect
        inflation = variance_inflation(terms, np.vecdot(self.basis**2, information[:, None]), runs)
        return self._z_if_independent / np.sqrt(inflation * design_effect)
