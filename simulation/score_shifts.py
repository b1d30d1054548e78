"""Raw scores with no outcomes: some that only move about, and some that shift for good."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from monitor.arrays import Floats
from monitor.settings import DAY_MS
from monitor.sums.bins import logit, sigmoid
from monitor.sums.history import History
from simulation.histories import add_forecasts
from simulation.shapes import SHAPES
from simulation.shocks import moving_noise

SHIFT_DAY = 100
SHIFTED_DAYS = 30

# Logits that are all said equally often.
ORDINARY = SHAPES["above half"].true_logits
RARE = np.linspace(-7, -4, 23)
FEW_VALUES = logit(np.repeat(SHAPES["sure"].p, [3, 4, 1]))

# The scores' logits, and what moves them from day to day.
QUIET: dict[str, tuple[Floats, Callable[[Generator, int], Floats]]] = {
    "steady": (ORDINARY, lambda rng, days: np.zeros(days)),
    "daily shocks": (ORDINARY, lambda rng, days: moving_noise(rng, days, 1)),
    "five-day shocks": (ORDINARY, lambda rng, days: moving_noise(rng, days, 5)),
    "weekends differ": (ORDINARY, lambda rng, days: np.where(np.arange(days) % 7 > 4, 0.8, 0.0)),
    "rare events": (RARE, lambda rng, days: moving_noise(rng, days, 1)),
    "only 0.9, 0.95 and 1.0": (FEW_VALUES, lambda rng, days: np.zeros(days)),
}
# The logits before SHIFT_DAY, and from it on.
SHIFTS = {
    "logits up by 0.6": (ORDINARY, ORDINARY + 0.6),
    "logits doubled": (ORDINARY, 2 * ORDINARY),
    "rare scores doubled": (RARE, RARE + np.log(2)),
}


def _history(rng: Generator, logits: Floats, per_day: int) -> History:
    days, values = logits.shape
    history = History(DAY_MS)
    counts = rng.poisson(per_day / values, logits.shape)
    p = sigmoid(logits).round(6)
    add_forecasts(history, np.repeat(np.arange(days), values), p.ravel(), counts.ravel(), slots=False)
    return history


def quiet_scores(name: str, per_day: int, seed: int, days: int) -> History:
    logits, movement = QUIET[name]
    rng = np.random.default_rng([seed, per_day])
    return _history(rng, logits + movement(rng, days)[:, None], per_day)


def shifted_scores(name: str, per_day: int, seed: int) -> History:
    logits = np.repeat(SHIFTS[name], (SHIFT_DAY, SHIFTED_DAYS), axis=0)
    return _history(np.random.default_rng(seed), logits, per_day)
