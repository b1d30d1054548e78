"""Faults that need no baseline: miscalibration that was always there, inverted outcomes, and an unsteady line."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats
from monitor.report.document import Summary
from monitor.stats.batch import Runs
from monitor.stats.comparison import Comparison
from monitor.stats.contrast import PAIRS, POSITIVES, RESIDUAL, TILT, TINY, band_sums
from monitor.sums.bins import DECILE_OF_BIN
from monitor.sums.periods import WINDOW_STEPS, Period
from monitor.sums.series import Series

_PLENTY = 1e9  # forecasts are compared with as if they were this many times as many pairs, free of noise


class Standing(NamedTuple):
    """`level` is the mean of outcome less forecast, and `tilt` how that rises with p. Each is 0 unless a fault."""

    level: float = 0.0
    tilt: float = 0.0
    is_inverted: bool = False


def standing_faults(series: Series, period: Period, *, z_limit: float = 3.5) -> Standing:
    """How the outcomes differ from their forecasts throughout a period, by more than `z_limit` standard errors.

    >>> from simulation.histories import from_counts
    >>> series = from_counts([0.75], n=np.full((10, 1), 100), positives=np.full((10, 1), 65))
    >>> round(standing_faults(series, Period(0, 10)).level, 3)
    -0.1
    """
    by_step = band_sums(series, *period, DECILE_OF_BIN)[1]
    n, positives, residual = by_step.sum(axis=0)
    p = (positives - residual) / (n + TINY)
    found = _against_forecasts(by_step, p)
    if not found.is_material.any():
        return Standing()
    runs = Runs([len(by_step)])
    [z] = found.z([by_step], runs, series.design_effect)
    is_fault = (np.abs(z) > z_limit) & found.is_material[0]
    if is_fault[TILT] and z[TILT] < 0:
        flat = by_step.copy()  # as if every forecast had been the base rate
        flat[:, RESIDUAL] = flat[:, POSITIVES] - flat[:, PAIRS] * positives.sum() / n.sum()
        if _against_forecasts(flat, p).z([flat], runs, series.design_effect)[0, TILT] < -z_limit:
            return Standing(is_inverted=True)
    variance = n @ found.spread[0] / n.sum() * series.design_effect
    terms = found.basis[0, is_fault] @ by_step[:, RESIDUAL].T
    if not any(_is_throughout(each, by_step[:, PAIRS].sum(axis=1), variance, z_limit) for each in terms):
        return Standing()
    return Standing(*(found.sizes[0] * is_fault).tolist())


def _against_forecasts(by_step: Floats, p: Floats) -> Comparison:
    """The tilt is along each decile's mean `p`, which is finite even for forecasts of 0 and 1.

    An outcome's variance is taken at its largest between the observed rate and the forecast one.
    """
    n, positives, residual = totals = by_step.sum(axis=0)
    nearest_half = np.clip(n / 2, *np.sort([positives, positives - residual], axis=0))
    return Comparison(_PLENTY * np.array([[n, nearest_half, 0 * n]]), totals[None], along=p)


def _is_throughout(terms: Floats, pairs: Floats, variance: float, z_limit: float, least: float = 1 / 3) -> bool:
    """Not a drift, which is missing from the beginning, nor a mended fault, which is missing from the end.

    It is missing where a window or more shows surely less of it, and under `least` of it.
    """
    size = terms.sum() / pairs.sum()
    for order in (slice(None), slice(None, None, -1)):
        n = pairs[order].cumsum()
        shown = terms[order].cumsum() / np.maximum(n, 1e-9) / size
        is_sure = (1 - shown) * abs(size) * np.sqrt(n / variance) > z_limit
        if (is_sure & (shown < least))[WINDOW_STEPS:].any():
            return False
    return True


def is_unstable(windows: Sequence[Summary], *, z_limit: float = 3.5, least_range: float = 0.2) -> bool:
    """Whether the windows' intercepts or slopes differ by more than chance, and by more than `least_range`.

    The test is Cochran's Q, made normal by Wilson and Hilferty's cube root.

    >>> is_unstable([Summary(intercept=0, slope=slope, intercept_se=0.05, slope_se=0.05) for slope in (1, 1, 0.5)])
    True
    """
    lines = np.array([(w.intercept, w.slope, w.intercept_se, w.slope_se) for w in windows if w.slope is not None])
    freedom = len(lines) - 1
    if freedom < 1:
        return False
    estimates, errors = lines[:, :2], lines[:, 2:]
    errors = np.maximum(errors, np.median(errors, axis=0))  # a window's own error is noisy, and may be small by luck
    weights = errors**-2
    mean = (weights * estimates).sum(axis=0) / weights.sum(axis=0)
    spread = (weights * (estimates - mean) ** 2).sum(axis=0) / freedom
    z = (spread ** (1 / 3) - 1 + 2 / (9 * freedom)) / np.sqrt(2 / (9 * freedom))
    return bool(((z > z_limit) & (np.ptp(estimates, axis=0) > least_range)).any())
