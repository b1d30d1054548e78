"""How volume moves. A `Traffic` takes a generator and a number of days, and gives each day's multiple of the volume."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from monitor.arrays import Floats

Traffic = Callable[[Generator, int], Floats]


def steady(rng: Generator, days: int) -> Floats:
    return np.ones(days)


def weekdays(rng: Generator, days: int) -> Floats:
    return np.where(np.arange(days) % 7 < 5, 1.35, 0.125)


def bursts(rng: Generator, days: int) -> Floats:
    return rng.lognormal(-0.5, 1, days)


def growth(rng: Generator, days: int) -> Floats:
    return np.geomspace(0.3, 3, days)


def seasons_from_new_year(rng: Generator, days: int) -> Floats:
    """Forecasts on the first 200 days of each year, and none on the rest."""
    return np.where(np.arange(days) % 365 < 200, 1.0, 0.0)


def seasons(rng: Generator, days: int) -> Floats:
    """The same, from a random day of the first season."""
    skipped = int(rng.integers(150))
    return seasons_from_new_year(rng, skipped + days)[skipped:]


def doubling_and_pause(rng: Generator, days: int, doubles_on: int = 100, pause: range = range(200, 230)) -> Floats:
    day = np.arange(days)
    return np.where(np.isin(day, pause), 0.0, 1.0 + (day >= doubles_on))
