"""How far a period's outcomes are from its forecasts, in two directions, with errors that allow for correlation."""

from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats
from monitor.stats.correlation import long_run_variance, repetition
from monitor.stats.logistic import NOTHING
from monitor.sums.bins import DECILE_OF_BIN, DECILES
from monitor.sums.series import Series

FEWEST_PAIRS = 50
LEVEL, TILT, SIGNAL = range(3)
# An error matters from two points of probability or, for rare events, a fifth of the rate.
_MATERIAL_POINTS, _MATERIAL_SHARE = 0.02, 0.2


class Residuals(NamedTuple):
    """Rows are LEVEL (observed less expected), TILT (how that rises with p) and SIGNAL (how outcomes rise with p).

    All are in probability; the last two are per standard deviation of p.
    """

    sizes: Floats
    errors: Floats
    terms: Floats  # sums, by step
    n: Floats  # by step
    variances: Floats  # of one pair, were pairs independent
    material: float

    def are_beyond(self, z: float) -> list[bool]:
        return list(np.abs(self.sizes) > np.maximum(z * self.errors, self.material))


def residuals(series: Series, start: int | None, stop: int | None, offsets: Floats | None = None) -> Residuals | None:
    """Against the forecasts plus `offsets` by decile, leaving out those that are NaN. None if pairs are few."""
    offsets = np.zeros(DECILES) if offsets is None else offsets
    _, sums = series.cells.dense(DECILE_OF_BIN, start, stop)
    used = (sums[0].sum(axis=0) > NOTHING) & ~np.isnan(offsets)
    n, positives, p = sums[:3, :, used]  # each (steps, deciles)
    counts, total = n.sum(axis=0), float(n.sum())
    if total < FEWEST_PAIRS:
        return None
    predicted, observed = p.sum(axis=0) / counts, positives.sum(axis=0) / counts
    mean, rate = p.sum() / total, positives.sum() / total
    spread = np.sqrt(counts @ (predicted - mean) ** 2 / total)
    tilt = (predicted - mean) / spread if len(counts) > 1 else np.zeros(1)
    contrasts = np.array([np.ones_like(tilt), tilt])
    terms = np.vstack([contrasts @ (positives - p - n * offsets[used]).T, (positives - rate * n) @ tilt])
    noise = counts * np.maximum(predicted * (1 - predicted), observed * (1 - observed))
    independent = np.r_[contrasts**2 @ noise, tilt**2 @ counts * rate * (1 - rate)] * repetition(series, start, stop)
    sizes, by_step = terms.sum(axis=1) / total, n.sum(axis=1)
    errors = np.sqrt(long_run_variance(terms - np.outer(sizes, by_step), independent)) / total
    material = min(_MATERIAL_POINTS, _MATERIAL_SHARE * min(mean, 1 - mean) or _MATERIAL_POINTS)
    return Residuals(sizes, errors, terms, by_step, independent / total, material)
