"""The scenarios on which the constants of the detector and of the calibrator were chosen.

Each is one of SHAPES, under one of CONDITIONS, with or without one of DRIFTS or SLIGHT_DRIFTS.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from monitor.arrays import Floats
from monitor.sums.bins import logit, sigmoid
from simulation import shapes
from simulation.counts import DAYS, Counts, draw_counts, drifting, family_generator
from simulation.shocks import centred, moving_noise

SHAPES = ("above half", "whole range", "rare", "three values")


class Condition(NamedTuple):
    """What goes on for the whole of a stream, and is no drift."""

    slope: float = 1.0  # of the true logit on the forecast's
    mix_jumps: bool = False
    shock_days: int = 0


CONDITIONS = {
    "calibrated": Condition(),
    "always overconfident": Condition(slope=0.7),
    "the mix of forecasts jumps": Condition(mix_jumps=True),
    "1-day shocks": Condition(shock_days=1),
    "5-day shocks": Condition(shock_days=5),
}


class Drift(NamedTuple):
    change: Callable[[Floats, Floats], Floats]  # the new true logits, from the old ones and their shares of the traffic
    ramp_days: int = 1


def _top_fifth_fails(logits: Floats, shares: Floats) -> Floats:
    return np.where(shares.cumsum() > 4 / 5, logits - 0.8, logits)


def _no_information(logits: Floats, shares: Floats) -> Floats:
    """Every forecast comes true at the stream's base rate."""
    return logit(np.ones_like(logits) * np.average(sigmoid(logits), weights=shares))


def _shift_by_points(points: float) -> Drift:
    """One step of all logits, sized so that the probabilities move by `points` in root mean square."""

    def change(logits: Floats, shares: Floats) -> Floats:
        points_per_logit = 100 * sigmoid(logits) * sigmoid(-logits)
        return logits + points / float(np.sqrt(np.average(points_per_logit**2, weights=shares)))

    return Drift(change)


DRIFTS = {
    "slope halves": Drift(lambda logits, shares: logits / 2),
    "slope falls by 30%": Drift(lambda logits, shares: logits * 0.7),
    "logits rise by 0.4": Drift(lambda logits, shares: logits + 0.4),
    "logits fall by 0.4": Drift(lambda logits, shares: logits - 0.4),
    "slope halves over 60 days": Drift(lambda logits, shares: logits / 2, ramp_days=60),
    "the top fifth fails": Drift(_top_fifth_fails),
    "forecasts say nothing": Drift(_no_information),
}
# Too small to be worth a page.
SLIGHT_DRIFTS = {"a shift of 1 point": _shift_by_points(1), "a shift of 1.5 points": _shift_by_points(1.5)}
_NO_DRIFT = Drift(lambda logits, shares: logits)


@dataclass(frozen=True)
class Stream(Counts):
    truth: Floats  # P(outcome | p) on each day, averaged over shocks


def _jumping_shares(rng: Generator, shape: shapes.Shape, days: int) -> Floats:
    """Each day's shares of the values of p. Every 90 days they lean anew towards the high or the low values.

    A share is multiplied by exp(lean * z), where z is its value's standardised logit and the lean is within ±0.8.
    """
    spread = np.sqrt(np.cov(shape.true_logits, aweights=shape.shares, ddof=0))
    quarter = np.arange(days) // 90
    leans = rng.uniform(-0.8, 0.8, quarter[-1] + 1)
    weights = shape.shares * np.exp(np.outer(leans, shape.true_logits / spread))
    return np.asarray(weights / weights.sum(axis=1)[:, None])[quarter]


def stream(volume: int, seed: int, shape: str, condition: str, drift: str | None = None, days: int = DAYS) -> Stream:
    """One draw of a scenario, with a mean of `volume` forecasts a day.

    >>> drawn = stream(1000, 0, "three values", "calibrated", "forecasts say nothing")
    >>> drawn.truth[[0, -1]].round(3).tolist()
    [[0.55, 0.65, 0.8], [0.665, 0.665, 0.665]]
    """
    rng = family_generator(f"{shape}, {condition}, {drift}", volume, seed)
    forecasts = shapes.SHAPES[shape]
    slope, mix_jumps, shock_days = CONDITIONS[condition]
    change, ramp_days = (DRIFTS | SLIGHT_DRIFTS)[drift] if drift else _NO_DRIFT
    before = slope * forecasts.true_logits
    after = change(before, forecasts.shares)
    truth = rates = sigmoid(drifting(before, after, days, ramp_days))
    if shock_days:
        centres = drifting(centred(before), centred(after), days, ramp_days)
        rates = sigmoid(centres + moving_noise(rng, days, shock_days)[:, None])
    shares = _jumping_shares(rng, forecasts, days) if mix_jumps else forecasts.shares
    return Stream(forecasts.p, *draw_counts(rng, volume * shares, rates), truth)
