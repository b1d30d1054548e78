"""Simulated raw scores with no outcomes, and when the score-shift warning speaks of them."""

import numpy as np

from monitor.cause.score_shift import STEPS_READ, score_shift
from monitor.settings import DAY_MS
from monitor.sums.bins import logit, sigmoid
from monitor.sums.history import History
from monitor.sums.slices import Slices
from simulation.histories import add_forecasts

ORDINARY = logit(np.linspace(0.51, 0.95, 23))
RARE = np.linspace(-7, -4, 23)
FEW_VALUES = logit(np.array([0.9, 0.9, 0.9, 0.95, 0.95, 0.95, 0.95, 1.0]))


def _shocks(rng, days, length):
    return np.convolve(rng.normal(0, 0.3 / length**0.5, days + length - 1), np.ones(length), "valid")


# The scores' logits, and what moves them from day to day.
QUIET = {
    "steady": (ORDINARY, lambda rng, days: np.zeros(days)),
    "daily shocks": (ORDINARY, lambda rng, days: _shocks(rng, days, 1)),
    "five-day shocks": (ORDINARY, lambda rng, days: _shocks(rng, days, 5)),
    "weekends differ": (ORDINARY, lambda rng, days: 0.8 * (np.arange(days) % 7 > 4)),
    "rare events": (RARE, lambda rng, days: _shocks(rng, days, 1)),
    "only 0.9, 0.95 and 1.0": (FEW_VALUES, lambda rng, days: np.zeros(days)),
}
SHIFTS = {
    "logits up by 0.6": (ORDINARY, ORDINARY + 0.6),
    "logits doubled": (ORDINARY, 2 * ORDINARY),
    "rare scores doubled": (RARE, RARE + np.log(2)),
}


def _warned_days(logits, per_day, rng, first):
    history, (days, values) = History(DAY_MS), logits.shape
    p, counts = sigmoid(logits).round(6), rng.poisson(per_day / values, logits.shape)
    add_forecasts(history, np.repeat(np.arange(days), values), p.ravel(), counts.ravel(), slots=False)
    return (score_shift(Slices(history, day + 1 - STEPS_READ, day + 1))[1] is not None for day in range(first, days))


def quiet_days_warned(name, per_day, seeds, days):
    base, movement = QUIET[name]
    rngs = (np.random.default_rng([seed, per_day]) for seed in range(seeds))
    return np.mean([list(_warned_days(base + movement(rng, days)[:, None], per_day, rng, 0)) for rng in rngs])


def days_to_warn(name, per_day, seed):
    warned = _warned_days(np.repeat(SHIFTS[name], (100, 30), axis=0), per_day, np.random.default_rng(seed), 100)
    return next((day for day, is_warned in enumerate(warned, 1) if is_warned), np.inf)
