"""How calibration differs between two sets of pairs, decile by decile, so that a changed spread of p is no shift."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from monitor.arrays import Floats, Ints, Mask
from monitor.sums.bins import DECILES, logit
from monitor.sums.slices import Slices, ratio, totals

# Level and tilt of a shift in logit, at the middle of each decile. A third shape mostly fits the noise in a few steps.
_SHAPES: Floats = logit((np.arange(DECILES) + 0.5) / DECILES)[:, None] ** np.arange(2)
PRIOR_PAIRS = 4  # pull a decile's rate towards its forecasts, so that a few equal outcomes still have a variance
SHOCK_STEPS = 5  # outcomes are taken to move together for up to about this many steps
MIN_BLOCKS = 4  # of SHOCK_STEPS steps, before their spread is believed
SMALLEST_P_VALUE = 1e-300


@dataclass(frozen=True)
class Pooled:
    """Each row's residual about the mean residual of its decile, and the variance of one outcome in each decile."""

    residual: Floats
    variance: Floats


def pooled(rows: Slices, included: Mask | bool = True) -> Pooled:
    pairs = rows.n * included
    n, positives, p = (rows.by_decile(values * included) for values in (rows.n, rows.positives, rows.p))
    rate = (positives + PRIOR_PAIRS * np.clip(ratio(p, n), 1e-4, 1 - 1e-4)) / (n + PRIOR_PAIRS)
    return Pooled(rows.residual * included - pairs * ratio(positives - p, n)[rows.decile], rate * (1 - rate))


@dataclass(frozen=True)
class Shift:
    logits: Floats  # by decile, smoothed
    points: float  # root mean square, in points of probability
    chi_squared: float  # if outcomes were independent
    freedom: int


def shift_between(rows: Slices, before: Mask, after: Mask, pool: Pooled) -> Shift | None:
    """The shift from one set of rows to another, or None where they have no decile in common."""
    n_before, n_after = rows.by_decile(rows.n * before), rows.by_decile(rows.n * after)
    overlap = ratio(n_before * n_after, n_before + n_after)
    freedom = min(_SHAPES.shape[1], int(np.count_nonzero(overlap)))
    if not freedom:
        return None
    moved = ratio(rows.by_decile(pool.residual * after), n_after) - ratio(
        rows.by_decile(pool.residual * before), n_before
    )
    basis = _SHAPES[:, :freedom]
    score = (overlap * moved) @ basis
    fit = np.linalg.solve(basis.T * (overlap * pool.variance) @ basis, score)
    logits = basis @ fit
    points = 100 * np.sqrt(overlap @ (logits * pool.variance) ** 2 / overlap.sum())
    return Shift(logits, float(points), float(fit @ score), freedom)


def dispersion(residual: Floats, variance: Floats) -> float:
    """How many times more the residuals of successive steps vary than those of independent outcomes would."""
    seen = variance > 0
    residual, variance = residual[seen], variance[seen]
    if len(residual) < 3:
        return 1.0
    factor = residual @ residual / variance.sum() * len(residual) / (len(residual) - 2)
    if len(residual) >= MIN_BLOCKS * SHOCK_STEPS:
        block = np.ones(SHOCK_STEPS)
        factor = max(factor, (np.convolve(residual, block) ** 2).sum() / (SHOCK_STEPS * variance.sum()))
    return max(1.0, float(factor))


def dispersion_within(rows: Slices, groups: Ints, pool: Pooled, included: Mask | bool = True) -> float:
    """`dispersion` of the steps' residuals, once each group of rows has been given a level of its own."""
    variance = rows.n * included * pool.variance[rows.decile]
    level = ratio(totals(groups, pool.residual, 0), totals(groups, variance, 0))
    return dispersion(rows.by_step(pool.residual - variance * level[groups]), rows.by_step(variance))


def compare(rows: Slices, before: Mask, after: Mask) -> tuple[float, float] | None:
    """The size of the shift in points, and a z that is beyond 1.96 one time in twenty where nothing moved."""
    pool = pooled(rows, before | after)
    shift = shift_between(rows, before, after, pool)
    if shift is None:
        return None
    chi_squared = shift.chi_squared / dispersion_within(rows, after.astype(np.int64), pool, before | after)
    p_value = np.exp(-chi_squared / 2)  # with two degrees of freedom
    if shift.freedom == 1 or p_value < SMALLEST_P_VALUE:
        return shift.points, float(np.sqrt(chi_squared))
    return shift.points, abs(NormalDist().inv_cdf(p_value / 2))
