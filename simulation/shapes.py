"""Which probabilities a forecaster says, and how often. A finite set of values keeps any volume cheap to draw."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from monitor.arrays import Floats
from monitor.sums.bins import logit, sigmoid


class Shape(NamedTuple):
    p: Floats
    shares: Floats  # of all forecasts; they add up to 1
    true_logits: Floats  # before any shock or drift


def _shape(p: ArrayLike, weights: ArrayLike = 1, true_rates: ArrayLike | None = None) -> Shape:
    values = np.asarray(p, float)
    shares = np.ones_like(values) * np.asarray(weights, float)
    return Shape(values, shares / shares.sum(), logit(np.asarray(p if true_rates is None else true_rates, float)))


def _bell(centre: float, spread: float, z: Floats) -> Shape:
    """Logits that are normal around `centre`, at `z` standard deviations of `spread` from it."""
    return _shape(sigmoid(centre + spread * z), np.exp(-(z**2) / 2))


_COARSE = np.linspace(-2, 2, 13)
_FINE = np.linspace(-2.5, 2.5, 31)

# Every shape but "llm" is calibrated.
SHAPES = {
    "agent": _shape(np.arange(52, 95, 4) / 100),
    "above half": _shape(np.linspace(0.51, 0.95, 23).round(2)),
    "whole range": _shape((np.arange(40) + 0.5) / 40),
    "three values": _shape([0.55, 0.65, 0.8], [3, 4, 3]),
    "rounded": _shape(np.arange(1, 10) / 10, [1, 2, 2, 1, 3, 2, 4, 4, 2]),
    "sure": _shape([0.9, 0.95, 1.0], [0.45, 0.35, 0.2]),
    "llm": _shape([0.9, 0.95, 1.0], [0.35, 0.25, 0.4], true_rates=[0.76, 0.85, 0.93]),
    "sharp": _shape(sigmoid(1.8 * _COARSE), 1 + _COARSE**2),
    "timid": _bell(-0.2, 0.45, _COARSE),
    "churn": _bell(-2, 0.9, _COARSE),
    "fraud": _bell(-7.37, 1, _COARSE),  # a rate of 0.1%
    "rare": _bell(-3.2, 1, np.linspace(-2.4, 3.6, 25)),  # a rate of 6%
    "bell": _bell(0.3, 1, _FINE),
    "wide": _bell(0, 2.2, _FINE),
    "low": _bell(-2, 0.8, _FINE),
}
