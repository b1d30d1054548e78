"""How far a quiet stream wanders: outcomes share shocks (a market, an outage, the weather) that last days or weeks.

A series of scores that would be independent with variance 1 is explained by a grid of models, each a shock of some
strength that lasts some number of steps. The energy of its Haar wavelets at six scales gives each model a likelihood
(Whittle's approximation), and what is asked of the series is then averaged over the models. A short history leaves
slow shocks possible, so it makes for caution without any rule that says so.
"""

import numpy as np

from monitor.arrays import Floats, Ints

SCALES: Ints = 2 ** np.arange(6)  # a wavelet is the difference between two adjacent runs of this many steps
STEP_NOISE = 0.03  # logits that any step is allowed to be off by; it bounds the scores of the busiest streams
MOST_WAVELETS = 100  # no scale counts for more than this, so the fine ones cannot outvote the slow ones
OVERLAP_GAIN = 1.3  # a wavelet at every step carries this much more than wavelets laid end to end

# Shocks mostly move the level. Slight ones are likelier than their share of the grid, and take years to rule out.
QUIET_PRIOR = np.array([[0.2], [0.7], [0.7]])  # of no shocks at all: to the level, the tilt, the bend
SLIGHT_STRENGTH, SLIGHT_WEIGHT = 0.3, 3.0
_DURATION_PRIORS = {1: 0.35, 4: 0.3, 10: 0.2, 24: 0.15}
LAYERED_PRIOR = 0.05
_STRENGTHS = 2.0 ** np.arange(-5, 11)  # variance of the shock over that of one step's sampling noise

_SHOCK_MODELS = [
    (duration, strength, 0.0, prior * (SLIGHT_WEIGHT if strength < SLIGHT_STRENGTH else 1) / len(_STRENGTHS))
    for duration, prior in _DURATION_PRIORS.items()
    for strength in _STRENGTHS
    if strength * duration > 0.2  # weaker ones are as good as none
]
_LAYERED_MODELS = [  # a slow shock beneath stronger ones that last a step, which would otherwise hide it
    (duration, strength, ratio * strength, LAYERED_PRIOR / len(_STRENGTHS))
    for duration in (10, 24)
    for strength in _STRENGTHS[3:-1]
    for ratio in (1, 4)
]
DURATION, STRENGTH, ONE_STEP_STRENGTH, _PRIOR = np.array([(1, 0.0, 0.0, 0.0), *_SHOCK_MODELS, *_LAYERED_MODELS]).T


def log_prior(quiet: float | Floats) -> Floats:
    """Of each model, given the chance that there are no shocks at all."""
    return np.log(np.where(STRENGTH > 0, (1 - quiet) * _PRIOR, quiet))


LOG_PRIOR = log_prior(QUIET_PRIOR)


def shock_variance(steps: Floats | Ints) -> Floats:
    """(..., models): the variance that each model's shock adds to a sum of so many steps, divided by their number."""
    length = np.asarray(steps, np.float64)[..., None]
    short, long = np.minimum(length, DURATION), np.maximum(length, DURATION)
    lasting = STRENGTH * (short - (short**2 - 1) / (3 * long))  # of a moving average of independent kicks
    variance: Floats = lasting + ONE_STEP_STRENGTH
    return variance


_ENERGY = 1 + 2 * shock_variance(SCALES) - shock_variance(2 * SCALES)  # (scales, models), expected
_LOG_LIKELIHOOD = -0.5 * np.concatenate((np.log(_ENERGY), 1 / _ENERGY))


def running_energy(scores: Floats) -> Floats:
    """(steps + 1, series, scales): the energy of the wavelets that lie within the first so many steps."""
    running = np.zeros((len(scores) + 1, scores.shape[1]))
    scores.cumsum(axis=0, out=running[1:])
    energy = np.zeros((len(SCALES), *running.shape))
    for row, scale in zip(energy, SCALES.tolist(), strict=True):
        if 2 * scale <= len(scores):
            row[2 * scale :] = (running[2 * scale :] - 2 * running[scale:-scale] + running[: -2 * scale]) ** 2
    totals: Floats = energy.cumsum(axis=1).transpose(1, 2, 0) / (2 * SCALES)
    return totals


def log_likelihood(energy: Floats, runs: Ints, copies: float = 1.0) -> Floats:
    """(..., series, models), from (runs, 2, ...) ranges [start, stop) of steps. The mean may jump between two runs.

    `copies` is the number of independent series that the energy is the mean of.
    """
    total, count = np.zeros(()), np.zeros(())
    for begin, end in runs:
        skipped = np.minimum(np.add.outer(begin, 2 * SCALES - 1), end[..., None])
        total = total + energy[end] - energy[skipped, :, np.arange(len(SCALES))].swapaxes(-1, -2)
        count = count + end[..., None] - skipped
    independent = copies * count * np.minimum(1, OVERLAP_GAIN / (2 * SCALES))
    independent = (independent / (1 + independent / MOST_WAVELETS))[..., None, :]
    weighted = total * (independent / np.maximum(count, 1)[..., None, :])
    features = np.concatenate((np.broadcast_to(independent, weighted.shape), weighted), axis=-1)
    result: Floats = features @ _LOG_LIKELIHOOD
    return result


def inflation(energy: Floats, cut: int, steps: Ints, prior: Floats = LOG_PRIOR, copies: float = 1.0) -> Floats:
    """(..., series): the expected `shock_variance` for sums of so many steps, given all of a series' energy."""
    logs = log_likelihood(energy, np.array([[0, cut], [cut, len(energy) - 1]]), copies) + prior
    weights = np.exp(logs - logs.max(axis=-1, keepdims=True))
    result: Floats = shock_variance(steps) @ (weights / weights.sum(axis=-1, keepdims=True)).T
    return result
