"""Seeding a stream, and drawing its forecasts and outcomes as counts by day and value of p."""

import zlib
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from monitor.arrays import Floats, Ints

DAYS = 850  # of a stream, unless its scenario says otherwise
CHANGE_DAY = 120  # the first day of a drift


@dataclass(frozen=True)
class Counts:
    p: Floats  # (values of p,)
    n: Ints  # (days, values of p)
    positives: Ints  # (days, values of p)


def generator(*key: object) -> Generator:
    """The same random numbers for the same key, in every process."""
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def family_generator(name: str, volume: int, seed: int) -> Generator:
    """Random numbers that differ with each family, volume and seed."""
    return np.random.default_rng([seed, volume, zlib.crc32(name.encode())])


def drifting(before: Floats, after: Floats, days: int, ramp_days: int = 1) -> Floats:
    """A row for each day, which moves evenly from `before` to `after` in the `ramp_days` that begin on CHANGE_DAY.

    >>> drifting(np.zeros(1), np.ones(1), days=CHANGE_DAY + 3, ramp_days=2)[-4:, 0].tolist()
    [0.0, 0.5, 1.0, 1.0]
    """
    progress = np.interp(np.arange(days), [CHANGE_DAY - 1, CHANGE_DAY - 1 + ramp_days], [0, 1])
    return before + np.outer(progress, after - before)


def draw_counts(rng: Generator, expected: Floats, rates: Floats, sharing: int = 1) -> tuple[Ints, Ints]:
    """Forecasts (Poisson, around `expected`) and positives (binomial, at `rates`), each in the shape of `rates`.

    Forecasts come in episodes of `sharing`, which have one outcome.
    """
    episodes = rng.poisson(expected / sharing, rates.shape)
    return sharing * episodes, sharing * rng.binomial(episodes, rates)
