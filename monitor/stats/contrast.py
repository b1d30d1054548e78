"""How calibration differs between two sets of pairs, as three numbers: the level, tilt and bend of the curve.

Residuals are compared band by band (Mantel and Haenszel's weights), so a changed mix of forecasts is no change.
Sums are shaped (..., 3, bands): pairs, positives and residual. Leading axes are compared all at once.
"""

from functools import cached_property

import numpy as np

from monitor.arrays import Floats, Ints
from monitor.sums.bins import LOWER_EDGES, logit, sigmoid
from monitor.sums.series import Series, effective_share, is_observed

PAIRS, POSITIVES, RESIDUAL = range(3)
LEVEL, TILT, BEND = range(3)
SHAPES = 3
PRIOR_PAIRS = 4  # a band's rate starts from this many pairs that behave as forecast
TINY = 1e-12

# Half logits in the middle, whole ones in the tails. Exactly 0 and 1 are seldom meant, so they count as ±4.
_EDGES = np.r_[-15, -7:-3, -3:3:0.5, 3:8, 15]
BAND_LOGITS: Floats = np.r_[-4, -7.5:-3, -2.75:3:0.5, 3.5:8, 4]
BAND_OF_BIN: Ints = np.searchsorted(_EDGES, logit(LOWER_EDGES) + 1e-9)
BAND_OF_BIN[1] = 1  # the bin just above 0


def band_sums(series: Series, start: int | None, stop: int, band_of_bin: Ints = BAND_OF_BIN) -> tuple[Ints, Floats]:
    """The observed steps that have pairs, and their (steps, 3, bands) sums, scaled to the sample's information."""
    steps, (n, positives, p, *_) = series.cells.dense(band_of_bin, start, stop)
    all_steps, totals = series.by_step(start, stop)
    rows = all_steps.searchsorted(steps)
    share, observed = effective_share(totals["n"], totals["squared_weight"])[rows], is_observed(totals)[rows]
    sums = (np.array((n, positives, positives - p)) * share[:, None]).transpose(1, 0, 2)
    return steps[observed], sums.compress(observed, axis=0)


def rate_of(sums: Floats, logits: Floats) -> Floats:
    return (sums[..., POSITIVES, :] + PRIOR_PAIRS * sigmoid(logits)) / (sums[..., PAIRS, :] + PRIOR_PAIRS)


def compare_bands(before: Floats, after: Floats) -> tuple[Floats, Floats]:
    """For each band, the pairs that the comparison is worth, and that many times the change in mean residual."""
    n0, n1 = before[..., PAIRS, :], after[..., PAIRS, :]
    share = n0 / (n0 + n1 + TINY)
    return share * n1, share * after[..., RESIDUAL, :] - (1 - share) * before[..., RESIDUAL, :] * (n1 > TINY)


def shapes_of(weight: Floats, logits: Floats) -> Floats:
    """Polynomials of degree 0 to 2 in the logit, orthonormal under weights that add up to 1."""
    basis = np.empty((*weight.shape[:-1], SHAPES, len(logits)))
    basis[..., LEVEL, :] = 1
    tilt = basis[..., TILT, :] = _normalised(logits - (weight @ logits)[..., None], weight)
    square = tilt * tilt
    bend = square - np.vecdot(weight, square)[..., None] - np.vecdot(weight * square, tilt)[..., None] * tilt
    basis[..., BEND, :] = _normalised(bend, weight)
    return basis


def _normalised(shape: Floats, weight: Floats) -> Floats:
    norm = np.vecdot(weight * shape, shape)[..., None]
    result: Floats = shape * ((norm > 1e-4) / np.sqrt(norm + TINY))
    return result


class Contrast:
    """Each but `basis` is (..., SHAPES). A shape that the forecasts cannot show has a shift of 0."""

    shift: Floats  # in logits, root mean square over the forecasts
    variance: Floats  # of the shift, were outcomes independent and plentiful
    basis: Floats  # (..., SHAPES, bands): the shapes, orthonormal under the bands' information

    def __init__(self, before: Floats, after: Floats, logits: Floats) -> None:
        self._rate = rate_of(before + after, logits)
        self._spread = self._rate * (1 - self._rate)
        self._pairs, excess = compare_bands(before, after)
        self._information = self._pairs * self._spread
        variance = 1 / (self._information.sum(axis=-1, keepdims=True) + TINY)
        self._weight = self._information * variance
        self.basis = shapes_of(self._weight, logits)
        self.shift = np.vecdot(self.basis, excess[..., None, :]) * variance
        self.variance = variance.repeat(SHAPES, axis=-1)

    @cached_property
    def skew(self) -> Floats:
        """How much the variance grows for each logit of shift: a few rare events are no normal variable."""
        pull = self.basis * (1 - 2 * self._rate)[..., None, :] * np.sign(self.shift)[..., None]
        skew: Floats = np.vecdot(self.basis**2 * np.maximum(pull, 0), self._weight[..., None, :])
        return skew

    @cached_property
    def gain(self) -> Floats:
        """Squared probability for each squared logit of shift."""
        total = np.vecdot(self.basis**2, (self._information * self._spread)[..., None, :])
        gain: Floats = total / (self._pairs.sum(axis=-1, keepdims=True) + TINY)
        return gain


def contrast(before: Floats, after: Floats, logits: Floats = BAND_LOGITS) -> Contrast:
    return Contrast(before, after, logits)
