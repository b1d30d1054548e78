"""The calibration line `q = sigmoid(a + b·logit p)`, fitted to cells by maximum likelihood."""

import numpy as np

from monitor.arrays import Floats
from monitor.sums.bins import sigmoid

_ITERATIONS = 60
_TOLERANCE = 1e-4  # of Newton's last step; the error left is about its square
_LONGEST_MOVE = 4.0  # in logits at any cell: a full Newton step can overshoot where q is near 0 or 1
NOTHING = 1e-6  # of a pair: what rounding leaves of weighted sums that should cancel


def why_no_line(n: Floats, positives: Floats) -> str | None:
    """Why no finite line fits these cells, which are in order of p."""
    has_positives, has_negatives = np.flatnonzero(positives > NOTHING), np.flatnonzero(n - positives > NOTHING)
    if not len(n):
        return "every forecast is exactly 0 or 1"
    if not len(has_positives) or not len(has_negatives):
        return "one class"
    if len(n) == 1:
        return "one value of p"
    if has_negatives[-1] <= has_positives[0] or has_positives[-1] <= has_negatives[0]:
        return "separation"
    return None


def fit_line(n: Floats, positives: Floats, logits: Floats) -> tuple[Floats, Floats]:
    """(a, b), and their covariance if pairs are independent. `why_no_line` must have found no obstacle."""
    powers = np.array([np.ones_like(logits), logits, logits**2])
    line = np.array([np.log(positives.sum() / (n - positives).sum()), 0.0])
    reach = float(np.abs(logits).max())
    for _ in range(_ITERATIONS):
        q = sigmoid(line[0] + line[1] * logits)
        expected = n * q
        level, cross, tilt = (powers @ (expected * (1 - q))).tolist()
        covariance = np.array([[tilt, -cross], [-cross, level]]) / max(level * tilt - cross**2, 1e-300)
        step = covariance @ (powers[:2] @ (positives - expected))
        move = abs(step[0]) + abs(step[1]) * reach
        if move > _LONGEST_MOVE:
            step *= _LONGEST_MOVE / max(_LONGEST_MOVE, np.abs(step[0] + step[1] * logits).max())
        line += step
        if move < _TOLERANCE:
            break
    return line, covariance
