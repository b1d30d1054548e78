"""How much more a sum over steps varies than it would if outcomes were independent."""

import numpy as np

from monitor.arrays import Floats, Ints
from monitor.stats import noise
from monitor.stats.batch import Runs
from monitor.sums.series import Series, effective_share

_STRONGEST_SHOCK = 100  # terms are scaled to keep shocks inside the grid of noise models
_DECIMALS = 6  # running sums pass from one run to the next, so later digits depend on the rest of the batch


def repetition(series: Series, start: int | None = None, stop: int | None = None) -> float:
    """How many weighted pairs carry the information of one, given sampling and shared outcomes."""
    _, steps = series.by_step(start, stop)
    share = effective_share(steps["n"].sum(keepdims=True), steps["squared_weight"].sum(keepdims=True))
    return series.design_effect / float(share[0])


def variance_inflation(
    terms: Floats,
    if_independent: Floats,
    runs: Runs,
    steps: Ints | None = None,
    *,
    quiet: float = 0.5,
    layered: float = 0.1,
    power: float = 0.5,
) -> Floats:
    """(runs, series): the variance of the sum of each run's terms, as a multiple of `if_independent`.

    `terms` are (steps, series), with mean zero in each run. `if_independent` is (runs, series). Given `steps`, shaped
    (..., runs), the result is (..., runs, series) and holds for sums of that many terms in place of the whole run.

    Each model of `noise` gives `1 + shock_variance`, and the result is their posterior mean of order `power`: by
    default, the mean standard error. It is exactly 1 for a single step, and where the model with no shocks, whose prior
    is `quiet`, is likelier than not. Slow shocks hidden beneath quick ones get `layered` times the detector's prior.

    >>> independent, shocks = np.random.default_rng(0).normal(size=(2, 400))
    >>> terms = np.array([independent, independent + 2 * shocks]).T  # with variances of 1 and 5
    >>> variance_inflation(terms, np.full((1, 2), 400), Runs([400])).round().tolist()
    [[1.0, 5.0]]
    """
    if_independent = np.maximum(if_independent, 1e-100)
    scale = np.maximum(if_independent, runs.sum(terms**2) / _STRONGEST_SHOCK)
    energy = noise.running_energy(terms * runs.repeat(np.sqrt(runs.lengths[:, None] / scale)))
    prior = noise.log_prior(quiet) + np.log(layered) * (noise.ONE_STEP_STRENGTH > 0)
    logs = noise.log_likelihood(energy, np.array([[runs.starts, runs.stops]])) + prior
    weights = np.exp(logs - logs.max(axis=-1, keepdims=True))
    weights /= weights.sum(axis=-1, keepdims=True)
    by_model = 1 + noise.shock_variance(np.maximum(runs.lengths if steps is None else steps, 1))[..., None, :]
    mean = np.vecdot(weights, by_model**power) ** (1 / power)
    has_shocks = (weights[..., 0] < 0.5) & (runs.lengths[:, None] > 1)  # the first model is the one with none
    inflation: Floats = np.where(has_shocks, mean, 1) * scale / if_independent
    return inflation.round(_DECIMALS)
