"""What people use instead, on the same outcomes with the same delay."""

import numpy as np
from scipy.optimize import isotonic_regression

from monitor.sums.bins import logit, sigmoid

FIT_PAIRS = 300
# Online Platt scaling as published (Gupta and Ramdas, 2023): online Newton steps from the identity.
GAMMA, RHO = 0.1, 100.0
CLIP = 0.001  # of p, so that 0 and 1 have a logit
SMALL_SHARE = 1 / 200  # of all pairs so far: the step size hardly changes within a batch that small


def weekly_isotonic(world):
    """Refitted every seven days on the last 300 resolved pairs."""
    rng = np.random.default_rng(0)
    served = np.tile(world.p, (len(world.n), 1))
    counts = np.stack([world.positives, world.n - world.positives], axis=1).reshape(len(served), -1)
    before = np.r_[0, world.n.sum(axis=1).cumsum()]
    for day in range(world.delay + 7, len(served), 7):
        stop = day - world.delay
        if before[stop] < 30 or before[stop] == before[stop - 7]:
            served[day : day + 7] = served[day - 1]
            continue
        first = max(0, before.searchsorted(before[stop] - FIT_PAIRS, "right") - 1)
        whole = counts[first + 1 : stop].sum(axis=0)
        part = rng.multivariate_hypergeometric(counts[first], min(counts[first].sum(), FIT_PAIRS - whole.sum()))
        ones, zeros = (whole + part).reshape(2, -1)
        seen = ones + zeros > 0
        fit = isotonic_regression(ones[seen] / (ones + zeros)[seen], weights=(ones + zeros)[seen]).x
        served[day : day + 7] = np.interp(world.p, world.p[seen], fit)
    return served


def online_platt(world):
    """It learns from each outcome as it comes, so a day is served by the line as it stood at noon."""
    rng = np.random.default_rng(0)
    served = np.tile(world.p, (len(world.n), 1))
    x = np.array([np.ones_like(world.p), logit(world.p.clip(CLIP, 1 - CLIP))])
    line, curvature, seen = np.array([0.0, 1.0]), RHO * np.eye(2), 0
    for day in range(len(served) - world.delay):
        left = np.r_[world.positives[day], world.n[day] - world.positives[day]]
        for half, size in enumerate((left.sum() // 2, left.sum() - left.sum() // 2)):
            while size:
                batch = min(size, max(1, int(seen * SMALL_SHARE)))
                taken = rng.multivariate_hypergeometric(left, batch) if batch < left.sum() else left
                left, size, seen = left - taken, size - batch, seen + batch
                (ones, zeros), q = taken.reshape(2, -1), sigmoid(line @ x)
                curvature += (x * (ones * (1 - q) ** 2 + zeros * q**2)) @ x.T
                line = line + np.linalg.solve(curvature, x @ (ones * (1 - q) - zeros * q)) / GAMMA
            if not half:
                served[day + world.delay] = sigmoid(line @ x)
    return served


def late_oracle(world):
    """The best monotone table, told the truth as soon as one whole day could be fitted and the next could test it."""
    weights = world.n.sum(axis=0) + 1e-9
    best = np.array([isotonic_regression(truth, weights=weights).x for truth in world.truth])
    return np.vstack([np.tile(world.p, (world.delay + 2, 1)), best])[: len(best)]
