"""The variance of a sum over steps when outcomes are correlated, within a step or from one step to the next."""

from functools import lru_cache

import numpy as np

from monitor.arrays import Floats
from monitor.sums.series import Series, effective_share

_FEWEST_STEPS = 4
_FEWEST_WAVES, _MOST_WAVES = 6, 24
_CHANCE = 1.3  # an excess within this many of its own errors arises by chance one time in ten


def repetition(series: Series, start: int | None = None, stop: int | None = None) -> float:
    """How many weighted pairs carry the information of one, given sampling and shared outcomes."""
    _, steps = series.by_step(start, stop)
    share = effective_share(steps["n"].sum(keepdims=True), steps["squared_weight"].sum(keepdims=True))
    return series.design_effect / float(share[0])


@lru_cache(maxsize=32)
def _slow_waves(steps: int) -> Floats:
    waves = min(steps - 1, int(np.clip(0.5 * steps ** (2 / 3), _FEWEST_WAVES, _MOST_WAVES)))
    cosines: Floats = np.sqrt(2) * np.cos(np.pi / steps * np.outer(np.arange(steps) + 0.5, np.arange(1, waves + 1)))
    return cosines


def long_run_variance(terms: Floats, if_independent: Floats) -> Floats:
    """The variance of each row's sum, from its terms by step; never less than `if_independent`.

    The slowest cosine waves of a series vary as its sum does, however its terms are correlated at shorter range.
    """
    if terms.shape[1] < _FEWEST_STEPS:
        return if_independent
    waves = terms @ _slow_waves(terms.shape[1])
    count = waves.shape[1]
    seen = (waves**2).mean(axis=1)
    beyond_chance = seen > if_independent * (1 + _CHANCE * np.sqrt(2 / count))
    return np.where(beyond_chance, seen * count / (count - 2), if_independent)  # widened as Student's t is
