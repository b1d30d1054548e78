"""How calibration differs between two sets of pairs, as three numbers: the level, tilt and bend of the curve.

Residuals are compared band by band with Mantel and Haenszel's weights, so a changed mix of forecasts is no change.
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
    steps, sums = series.cells.dense(band_of_bin, start, stop)
    np.subtract(sums[POSITIVES], sums[RESIDUAL], out=sums[RESIDUAL])  # from the sum of p
    all_steps, totals = series.by_step(start, stop)
    rows = all_steps.searchsorted(steps)
    sums *= effective_share(totals["n"], totals["squared_weight"]).take(rows)[:, None]
    observed = is_observed(totals).take(rows)
    return steps.compress(observed), sums.transpose(1, 0, 2).compress(observed, axis=0)


def rate_of(sums: Floats, logits: Floats) -> Floats:
    """Each band's share of positives, drawn a little towards its forecast so that it is never 0 or 1."""
    return (sums[..., POSITIVES, :] + PRIOR_PAIRS * sigmoid(logits)) / (sums[..., PAIRS, :] + PRIOR_PAIRS)


def compare_bands(before: Floats, after: Floats) -> tuple[Floats, Floats]:
    """For each band, the pairs that the comparison is worth, and that many times the change in mean residual."""
    n0, n1 = before[..., PAIRS, :], after[..., PAIRS, :]
    scale = 1 / (n0 + n1 + TINY)
    return n0 * n1 * scale, (n0 * after[..., RESIDUAL, :] - n1 * before[..., RESIDUAL, :]) * scale


class Contrast:
    """The score test of a logistic shift from `before` to `after`, along orthonormal polynomials in the logit.

    With I = pairs × rate × (1 - rate) in each band, shift = Σ shape × excess / Σ I, and its variance is 1 / Σ I. The
    `rate` is by default the pooled one. A shape that the forecasts cannot show has a shift of 0. With `usual_mix`,
    the shapes are those of both sets' mix of forecasts, so that an `after` of very few pairs still shows all three.

    >>> before = np.array([[900.0, 900.0], [243.0, 657.0], [0.0, 0.0]])
    >>> after = np.array([[100.0, 100.0], [37.0, 63.0], [10.0, -10.0]])  # both rates are 10 points nearer one half
    >>> change = Contrast(before, after, logits=np.array([-1.0, 1.0]))
    >>> (change.shift / np.sqrt(change.variance)).round(1) + 0
    array([ 0., -3.,  0.])
    """

    shift: Floats  # (..., SHAPES): in logits, root mean square over the forecasts
    variance: Floats  # (..., SHAPES): of the shift, were outcomes independent and plentiful

    def __init__(
        self, before: Floats, after: Floats, logits: Floats, usual_mix: bool = False, rate: Floats | None = None
    ) -> None:
        pooled = before + after
        self.rate = rate_of(pooled, logits) if rate is None else rate
        self.pairs, excess = compare_bands(before, after)
        if usual_mix:
            share = np.einsum("...b->...", self.pairs) / (np.einsum("...b->...", pooled[..., PAIRS, :]) + TINY)
            self.pairs = pooled[..., PAIRS, :] * share[..., None]
        self.information = self.pairs * self.rate * (1 - self.rate)
        self._powers = np.vander(logits, 2 * SHAPES - 1, increasing=True)
        moments = self.information @ self._powers
        variance = 1 / np.maximum(moments[..., :1], TINY)
        self._moments = moments * variance
        self.shift = _orthonormalised(excess @ self._powers[:, :SHAPES], self._moments) * variance
        self.variance = variance.repeat(SHAPES, axis=-1)

    @cached_property
    def basis(self) -> Floats:
        """(..., SHAPES, bands): the shapes."""
        return _orthonormalised(self._powers, self._moments[..., None, :]).swapaxes(-1, -2)

    @cached_property
    def tail_variance(self) -> Floats:
        """`variance` with Bernstein's correction, which makes a normal tail hold for sums of rare events."""
        pull = self.basis * (1 - 2 * self.rate)[..., None, :] * self.shift[..., None]
        skew: Floats = np.vecdot(self.basis**2 * np.maximum(pull, 0), self.information[..., None, :]) * self.variance
        return self.variance * (1 + skew / 3)

    @cached_property
    def gain(self) -> Floats:
        """Squared probability for each squared logit of shift."""
        total = np.vecdot(self.basis**2, (self.information * self.rate * (1 - self.rate))[..., None, :])
        gain: Floats = total / (self.pairs.sum(axis=-1, keepdims=True) + TINY)
        return gain


def _orthonormalised(powers: Floats, moments: Floats) -> Floats:
    """Gram-Schmidt: from (..., 3) sums of 1, x and x² to those of the three shapes, given x's moments 0 to 4."""
    mean, square, cube, fourth = (moments[..., order] for order in range(1, 5))
    variance = square - mean**2
    tilt_scale = (variance > 1e-4) / np.sqrt(np.abs(variance) + TINY)
    overlap = (cube - mean * square) * tilt_scale
    rest = fourth - square**2 - overlap**2
    bend_scale = (rest > 1e-4 * variance**2 + 1e-9) / np.sqrt(np.abs(rest) + TINY)
    shapes = np.empty((*np.broadcast(mean, powers[..., 0]).shape, SHAPES))
    shapes[..., LEVEL] = level = powers[..., 0]
    shapes[..., TILT] = tilt = (powers[..., 1] - mean * level) * tilt_scale
    shapes[..., BEND] = (powers[..., 2] - square * level - overlap * tilt) * bend_scale
    return shapes


def miscalibration(sums: Floats, logits: Floats) -> Contrast:
    """The pairs against very many of the same forecasts that come true as stated."""
    ideal = sums * 1e6
    ideal[..., POSITIVES, :] -= ideal[..., RESIDUAL, :]
    ideal[..., RESIDUAL, :] = 0
    return Contrast(ideal, sums, logits)
