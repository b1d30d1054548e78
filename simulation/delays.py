"""When outcomes come.

A `Delays` takes a generator, the times of some forecasts and whether their outcomes are positive. It gives the times at
which the outcomes are resolved, and those at which they are delivered. Times are in days, and infinity is never.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from monitor.arrays import Floats, Mask

Delays = Callable[[Generator, Floats, Mask | bool], tuple[Floats, Floats]]

HORIZON_DAYS = 5  # from a forecast to its outcome, unless a scenario says otherwise


def at_horizon(rng: Generator, at: Floats, is_positive: Mask | bool) -> tuple[Floats, Floats]:
    resolved = at + HORIZON_DAYS
    return resolved, resolved


def slow_negatives(rng: Generator, at: Floats, is_positive: Mask | bool) -> tuple[Floats, Floats]:
    resolved = at + np.where(is_positive, 1, 20)
    return resolved, resolved


def only_positives(rng: Generator, at: Floats, is_positive: Mask | bool) -> tuple[Floats, Floats]:
    resolved = at + np.where(is_positive, 1, np.inf)
    return resolved, resolved


def scattered_delays(rng: Generator, at: Floats, is_positive: Mask | bool) -> tuple[Floats, Floats]:
    resolved = at + rng.exponential(np.where(is_positive, 1, 8), at.shape)
    return resolved, resolved


def monthly_batches(rng: Generator, at: Floats, is_positive: Mask | bool) -> tuple[Floats, Floats]:
    """Positives are dated when they happen and negatives ten days on; all are delivered at the end of a month."""
    resolved = at + np.where(is_positive, 1, 10)
    return resolved, np.ceil(resolved / 30) * 30


def after_month_end(rng: Generator, at: Floats, is_positive: Mask | bool) -> tuple[Floats, Floats]:
    """A month's forecasts are all resolved a day and a half after it ends."""
    resolved = (at // 30 + 1) * 30 + 1.5
    return resolved, resolved


def some_never(rng: Generator, at: Floats, is_positive: Mask | bool) -> tuple[Floats, Floats]:
    """Two days. The paging benchmark withholds four in ten of these outcomes."""
    return at + 2, at + 2
