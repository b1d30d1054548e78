"""How far a quiet stream wanders: outcomes share shocks (a market, an outage, the weather) that last days or weeks.

A series of scores that would be independent with variance 1 is explained by a grid of models, each a shock of some
strength that lasts some number of steps. The energy of its Haar wavelets at six scales gives each model a likelihood
(Whittle's approximation), and what is asked of the series is then averaged over the models.

>>> scores = np.random.default_rng(0).normal(size=(400, 2)) * [1, 3]  # the second has shocks of strength 8
>>> expected_shocks(running_energy(scores), runs=np.array([[0, 400]]), steps=np.array([1])).round()
array([[0., 8.]])
"""

import numpy as np

from monitor.arrays import Floats, Ints

SCALES: Ints = 2 ** np.arange(6)  # a wavelet is the difference between two adjacent runs of this many steps
STEP_NOISE = 0.03  # logits that any step is allowed to be off by; it bounds the scores of the busiest streams
MOST_WAVELETS = 100  # no scale counts for more than this, so the fine ones cannot outvote the slow ones
OVERLAP_GAIN = 1.3  # a wavelet at every step carries this much more than wavelets laid end to end

_STRENGTHS = 2.0 ** np.arange(-5, 11)  # variance of the shock over that of one step's sampling noise
_MODELS = [
    (1, 0.0, 0.0, 0.0),
    *((duration, strength, 0.0, 0.25) for duration in (1, 4, 10, 24) for strength in _STRENGTHS),
    # A slow shock beneath stronger ones that last a step, which would otherwise hide it.
    *((duration, strength, 2 * strength, 0.05) for duration in (10, 24) for strength in _STRENGTHS[3:-1]),
]
DURATION, STRENGTH, ONE_STEP_STRENGTH, _PRIOR = np.array(_MODELS).T


def log_prior(quiet: float | Floats) -> Floats:
    """Of each model, given the chance that there are no shocks at all."""
    return np.log(np.where(STRENGTH > 0, (1 - quiet) * _PRIOR / len(_STRENGTHS), quiet))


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


def log_likelihood(energy: Floats, runs: Ints) -> Floats:
    """(..., series, models), from (runs, 2, ...) ranges [start, stop) of steps. The mean may jump between two runs."""
    total, count = np.zeros(()), np.zeros(())
    for begin, end in runs:
        skipped = np.minimum(np.add.outer(begin, 2 * SCALES - 1), end[..., None])
        total = total + energy[end] - energy[skipped, :, np.arange(len(SCALES))].swapaxes(-1, -2)
        count = count + end[..., None] - skipped
    independent = count * np.minimum(1, OVERLAP_GAIN / (2 * SCALES))
    independent = (independent / (1 + independent / MOST_WAVELETS))[..., None, :]
    weighted = total * (independent / np.maximum(count, 1)[..., None, :])
    features = np.concatenate((np.broadcast_to(independent, weighted.shape), weighted), axis=-1)
    result: Floats = features @ _LOG_LIKELIHOOD
    return result


def expected_shocks(energy: Floats, runs: Ints, steps: Ints, quiet: float = 0.5) -> Floats:
    """(..., len(steps), series): the posterior mean of `shock_variance(steps)`, given the runs of `log_likelihood`."""
    logs = log_likelihood(energy, runs) + log_prior(quiet)
    weights = np.exp(logs - logs.max(axis=-1, keepdims=True))
    result: Floats = shock_variance(steps) @ (weights / weights.sum(axis=-1, keepdims=True)).mT
    return result
