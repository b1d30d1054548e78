"""Passing moves of the true probabilities. They are noise, and no method should take them for drift.

A `Shock` takes a generator, a number of days and the true logit of each value of p. It gives what is added to those
logits, with a row for each day and either one column or one for each value.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy.optimize import newton

from monitor.arrays import Floats
from monitor.sums.bins import sigmoid

Shock = Callable[[Generator, int, Floats], Floats]

SHOCK_LOGITS = 0.3  # the standard deviation of a moving shock


def moving_noise(rng: Generator, days: int, span_days: int) -> Floats:
    """One value a day, of standard deviation SHOCK_LOGITS: the sum of the normal kicks of the last `span_days` days."""
    kicks = rng.normal(0, SHOCK_LOGITS / np.sqrt(span_days), days + span_days - 1)
    return np.convolve(kicks, np.ones(span_days), "valid")


def centred(logits: Floats, scale: Floats | float = 1.0) -> Floats:
    """The logits that give sigmoid(`logits`) on average, once `scale` times moving noise is added.

    Noise on the logit pulls the mean probability towards one half, which would make a calibrated stream overconfident.

    >>> centred(np.array([-2.0, 2.0])).round(3).tolist()
    [-2.034, 2.034]
    """
    z = np.linspace(-8, 8, 33)[:, None]
    density = np.exp(-(z**2) / 2)

    def mean(values: Floats) -> Floats:
        return np.asarray((density * values).sum(axis=0) / density.sum())

    def shocked(centre: Floats) -> Floats:
        return sigmoid(centre + z * SHOCK_LOGITS * scale)

    def slope(centre: Floats) -> Floats:
        return mean(shocked(centre) * (1 - shocked(centre)))

    return np.asarray(newton(lambda centre: mean(shocked(centre)) - sigmoid(logits), logits, slope))


def moving_shock(span_days: int) -> Shock:
    def shock(rng: Generator, days: int, logits: Floats) -> Floats:
        return moving_noise(rng, days, span_days)[:, None]

    return shock


def fading_shock(rng: Generator, days: int, logits: Floats) -> Floats:
    """Each day keeps 80% of the shock of the day before."""
    return 0.15 * np.convolve(rng.normal(size=days + 39), 0.8 ** np.arange(40), "valid")[:, None]


def wild_shock(rng: Generator, days: int, logits: Floats) -> Floats:
    return 0.15 * rng.standard_t(5, (days, 1))


def slope_shock(rng: Generator, days: int, logits: Floats) -> Floats:
    return moving_noise(rng, days, 3)[:, None] * 0.5 * logits


def layered_shock(rng: Generator, days: int, logits: Floats) -> Floats:
    return (0.7 * moving_noise(rng, days, 1) + 0.5 * moving_noise(rng, days, 10))[:, None]


def weekend_shock(rng: Generator, days: int, logits: Floats) -> Floats:
    return np.where((np.arange(days) + rng.integers(7)) % 7 < 2, 0.25, -0.1)[:, None]


def regime_shock(rng: Generator, days: int, logits: Floats) -> Floats:
    """Good and bad spells that last six days on average."""
    return np.where(np.cumsum(rng.random(days) < 1 / 6) % 2, -0.2, 0.2)[:, None]


def month_end_shock(rng: Generator, days: int, logits: Floats) -> Floats:
    return np.where((np.arange(days) + rng.integers(30)) % 30 < 4, -0.25, 0.0)[:, None]


def local_shock(rng: Generator, days: int, logits: Floats) -> Floats:
    """Each value of p has shocks of its own."""
    return np.column_stack([moving_noise(rng, days, 2) for _ in logits])
