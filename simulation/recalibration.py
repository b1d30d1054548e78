"""Streams that need a calibrator, and streams that should be left alone, each with its true probabilities."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from monitor.arrays import Array, Floats, Mask
from monitor.sums.bins import logit, sigmoid
from simulation import tuning
from simulation.counts import DAYS, Counts, draw_counts, family_generator
from simulation.delays import HORIZON_DAYS, Delays, after_month_end, at_horizon, only_positives, slow_negatives
from simulation.shapes import SHAPES
from simulation.shocks import centred, moving_noise
from simulation.traffic import Traffic, doubling_and_pause, seasons_from_new_year, steady


@dataclass(frozen=True)
class World(Counts):
    truth: Floats  # P(outcome | p) on each day, averaged over shocks that are over before their outcomes come
    # Given the day and the outcome of each of some forecasts, when it is resolved. Unset: after `delay` days.
    resolve: Callable[[Floats, Mask], Floats] | None = None
    delay: int = HORIZON_DAYS
    resolved_share: float = 1.0
    sharing: int = 1  # forecasts for each outcome

    def excess_brier(self, served: Floats) -> float:
        """Expected Brier score above the truth's, for each forecast."""
        return float((self.n * (served - self.truth) ** 2).sum() / self.n.sum())

    def added_brier(self, served: Floats) -> float:
        """Expected Brier score above the raw forecasts'."""
        return self.excess_brier(served) - self.excess_brier(self.p)


def tuning_world(
    volume: int, seed: int, shape: str, condition: str = "calibrated", drift: str | None = None, days: int = DAYS
) -> World:
    """A scenario of `simulation.tuning`."""
    drawn = tuning.stream(volume, seed, shape, condition, drift, days)
    return World(drawn.p, drawn.n, drawn.positives, drawn.truth)


def _after(day: int, t: Array) -> Floats:
    return np.where(t >= day, 1.0, 0.0)


def _wander(t: Array, rng: Generator, sd: float) -> Floats:
    return rng.normal(0, sd, t.shape).cumsum(axis=0)


# name: (shape, the true logit from the raw logit x and the day t)
MISCALIBRATED: dict[str, tuple[str, Callable[[Floats, Array, Generator], Floats]]] = {
    "underconfident": ("bell", lambda x, t, rng: x * (1 + 0.6 * _after(200, t))),
    "drift, then recovery": ("rounded", lambda x, t, rng: x + (_after(150, t) - _after(400, t)) * (0.3 - 0.45 * x)),
    "three changes": ("low", lambda x, t, rng: x + 0.5 * _after(100, t) - _after(350, t) + 0.8 * _after(600, t)),
    "random walk": ("bell", lambda x, t, rng: x * np.exp(_wander(t, rng, 0.015)) + _wander(t, rng, 0.025)),
    "slow creep": ("wide", lambda x, t, rng: x * (1 - 0.6 * t / DAYS)),
    "saturating": ("wide", lambda x, t, rng: 2 * np.tanh(x / 2) + 0 * t),
    "bent": ("bell", lambda x, t, rng: x + _after(250, t) * 0.5 * np.abs(x)),
    "yearly cycle": ("rounded", lambda x, t, rng: x + 0.5 * np.sin(2 * np.pi * t / 365)),
    "60-day cycle": ("bell", lambda x, t, rng: x + 0.3 * np.sin(2 * np.pi * t / 60)),
    "sure and wrong": ("sure", lambda x, t, rng: logit(np.array([0.72, 0.84, 0.91])) + 0 * t),
}


def miscalibrated_world(name: str, volume: int, seed: int, days: int = DAYS) -> World:
    shape, law = MISCALIBRATED[name]
    p, shares, logits = SHAPES[shape]
    rng = family_generator(name, volume, seed)
    truth = sigmoid(law(logits, np.arange(days)[:, None], rng))
    return World(p, *draw_counts(rng, volume * shares, truth), truth)


class Calibrated(NamedTuple):
    """A calibrated stream, and how it departs from a plain one."""

    shape: str
    shock_days: int = 0
    shocks_tilt: bool = False  # they move the slope, not the level
    sharing: int = 1
    traffic: Traffic = steady
    delays: Delays | None = None
    resolved_share: float = 1.0


CALIBRATED = {
    "plain": Calibrated("bell"),
    "only 0.9, 0.95 and 1.0": Calibrated("sure"),
    "20-day shocks": Calibrated("bell", shock_days=20),
    "5-day shocks to the slope": Calibrated("rounded", shock_days=5, shocks_tilt=True),
    "15 forecasts share each outcome": Calibrated("rounded", sharing=15),
    "seasons": Calibrated("bell", traffic=seasons_from_new_year),
    "positives resolve first": Calibrated("bell", delays=slow_negatives),
    "positives first, volume doubles and pauses": Calibrated(
        "low", delays=slow_negatives, traffic=partial(doubling_and_pause, doubles_on=201, pause=range(400, 461))
    ),
    "monthly batches": Calibrated("wide", delays=after_month_end),
    "a third never resolve": Calibrated("bell", delays=at_horizon, resolved_share=2 / 3),
    "only positives are reported": Calibrated("bell", delays=only_positives),
}


def calibrated_world(name: str, volume: int, seed: int, days: int = DAYS) -> World:
    family = CALIBRATED[name]
    p, shares, logits = SHAPES[family.shape]
    rng = family_generator(name, volume, seed)
    truth = rates = np.tile(p, (days, 1))
    if family.shock_days:
        scale = logits if family.shocks_tilt else 1.0
        rates = sigmoid(centred(logits, scale) + moving_noise(rng, days, family.shock_days)[:, None] * scale)
    if family.shock_days > HORIZON_DAYS:  # a calibrator could follow these, so they count as truth
        truth = rates
    n, positives = draw_counts(rng, np.outer(volume * family.traffic(rng, days), shares), rates, family.sharing)
    delays = family.delays
    resolve = (lambda at, is_positive: delays(rng, at, is_positive)[0]) if delays else None
    return World(p, n, positives, truth, resolve, resolved_share=family.resolved_share, sharing=family.sharing)
