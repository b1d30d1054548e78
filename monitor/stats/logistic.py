"""The calibration line `q = sigmoid(a + b·logit p)`, fitted by maximum likelihood to each run of cells.

Within a run, cells are in order of p.
"""

import numpy as np

from monitor.arrays import Floats
from monitor.stats.batch import Runs
from monitor.sums.bins import sigmoid

_ITERATIONS = 60
_TOLERANCE = 1e-4  # of Newton's last step, in logits; the error left is about its square
_LONGEST_MOVE = 4.0  # in logits at any cell: a full Newton step can overshoot where q is near 0 or 1
NOTHING = 1e-6  # of a pair: what rounding leaves of weighted sums that should cancel
_OBSTACLES = ("every forecast is exactly 0 or 1", "one class", "one value of p", "separation", None)


def why_no_line(n: Floats, positives: Floats, runs: Runs) -> list[str | None]:
    """Why no finite line fits each run, or None where one does.

    >>> why_no_line(np.full(4, 2.0), np.array([0.0, 2.0, 1.0, 1.0]), Runs([2, 2]))
    ['separation', None]
    """
    has_class = np.array([positives > NOTHING, n - positives > NOTHING]).T
    # The classes overlap if each of them occurs above the other somewhere.
    overlap = runs.sum(runs.sum_before(has_class) * has_class[:, ::-1]).all(axis=1)
    is_passed = [runs.lengths > 0, runs.sum(has_class).all(axis=1), runs.lengths > 1, overlap, np.zeros(len(runs))]
    return [_OBSTACLES[first] for first in np.argmin(is_passed, axis=0).tolist()]


def fit_lines(n: Floats, positives: Floats, logits: Floats, runs: Runs) -> tuple[Floats, Floats]:
    """(a, b) as (2, runs), and their (2, 2, runs) covariance if pairs are independent, by Newton's method.

    `why_no_line` must have found no obstacle in any run.

    >>> lines, _ = fit_lines(np.array([4.0, 4.0]), np.array([1.0, 3.0]), np.log([1 / 9, 9]), Runs([2]))
    >>> round(float(lines[1, 0]), 6)
    0.5
    """
    powers = np.array([np.ones_like(logits), logits, logits**2])
    ends = logits[np.array([runs.starts, runs.stops - 1])]
    lines = np.array([np.log(runs.sum(positives) / runs.sum(n - positives)), np.zeros(len(runs))])
    for _ in range(_ITERATIONS):
        intercept, slope = runs.repeat(lines, axis=1)
        q = sigmoid(intercept + slope * logits)
        expected = n * q
        level, cross, tilt = runs.sum(powers * (expected * (1 - q)), axis=1)
        covariance = np.array([[tilt, -cross], [-cross, level]]) / np.maximum(level * tilt - cross**2, 1e-300)
        step = (covariance * runs.sum(powers[:2] * (positives - expected), axis=1)).sum(axis=1)
        move = np.abs(step[0] + step[1] * ends).max(axis=0)
        step *= _LONGEST_MOVE / np.maximum(move, _LONGEST_MOVE)
        is_moving = move >= _TOLERANCE
        if not is_moving.any():
            break
        lines += step * is_moving  # the others wait, so that no run's result depends on the rest
    return lines + step, covariance
