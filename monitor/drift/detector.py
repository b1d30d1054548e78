"""The sequential test for a change in calibration: a two-sample mixture Shiryaev-Roberts statistic.

After each step, every trailing window is compared with the steps before it. The evidence is the sum, over the steps
at which a change may have begun, of the Bayes factor of "the curve moved then" against "it is the usual wandering".
Pollak, "Optimal detection of a change in distribution", Annals of Statistics 13 (1985), treats the statistic.
"""

import numpy as np

from monitor.arrays import Array, Floats, Ints, Mask
from monitor.stats import noise
from monitor.stats.contrast import (
    BAND_LOGITS,
    LEVEL,
    PAIRS,
    RESIDUAL,
    SHAPES,
    TILT,
    TINY,
    Contrast,
    compare_bands,
    contrast,
    rate_of,
    shapes_of,
)

THRESHOLD = 1200.0  # set by simulation: see docs/paging.md
WINDOWS: Ints = np.array([1, 2, 3, 4, 6, 8, 11, 16, 23, 32, 45, 64, 90, 128, 180])
BASELINE_STEPS = 365
WARM_UP_STEPS = 14  # two of each weekday
WARM_UP_PAIRS = 50
REACH = BASELINE_STEPS + int(WINDOWS[-1])  # how far back a verdict looks

SHAPE_PRIOR = np.array([0.3, 0.6, 0.15])  # the chance that a drift moves the level, the tilt, the bend
FLATTER_PRIOR = 0.7  # a tilt is more often a loss of skill than a gain
DRIFT_LOGITS = 0.5  # the size of a typical drift
# The null includes shifts of about this much, so a page takes four times as much, however many pairs there are.
IRRELEVANT_PROBABILITY = 0.005
IRRELEVANT_LOGITS = 0.1  # where the rate is so low that its doubling is under two points
RARE_RATE = 0.01  # below it the limit is halved, for points mean nothing there
# How far a stream is from its forecasts in each shape: if it is calibrated, and (as likely) if it is not.
OFFSET_LOGITS = np.array([[0.1, 0.4], [0.04, 0.4], [0.04, 0.4]])
ANY_OFFSET = 0.5  # the density of streams that are off by much more
OFFSET_ODDS = (0.25, 8.0)  # the least and most that this counts for
# On the variance of shocks. They never have quite the form of any model, and one wild step can carry a short window.
SHOCK_MARGIN = 1.35 * (1 + 2.5 / WINDOWS[:, None])
# Most steps are too far from paging to be worth the noise models.
BEST_FIT = 1.5  # a window's Bayes factor stays under this multiple of its likelihood ratio
SCREEN = 7.0  # a window with a smaller chi-square than this adds next to nothing, and is skipped

_ONSETS = np.diff(WINDOWS, prepend=0)  # how many possible onsets each window stands for
_SHOCKS = (SHOCK_MARGIN * noise.shock_variance(WINDOWS))[:, None, :].astype(np.float32)
_SPARE_ROWS = 32
_NO_SHAPE = np.prod(1 - SHAPE_PRIOR)


class RunningSums:
    """The ripe steps that a stream is judged on, as running sums. Row i of those covers the first i steps."""

    def __init__(self) -> None:
        self.steps: Ints = np.zeros(0, np.int64)
        self._scores: Floats = np.zeros((0, SHAPES))  # of the first steps; the rest are worked out when asked for
        self.running: Floats = np.zeros((1, 3, len(BAND_LOGITS)))
        self._room = self.running  # begins with `running`, so that a new step does not copy the old ones
        self._volume: Floats = np.zeros((1, 2))  # pairs, and their square by step

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def pairs(self) -> Floats:
        return self._volume[1:, 0] - self._volume[:-1, 0]

    @property
    def nbytes(self) -> int:
        return self._room.nbytes + self._scores.nbytes + self._volume.nbytes + self.steps.nbytes

    def keep(self, start: int, stop: int) -> None:
        self.steps, self._scores = self.steps[start:stop], self._scores[start:stop]
        self.running, self._volume = self.running[start : stop + 1], self._volume[start : stop + 1]
        self._room = self._room[start:]

    def extend(self, steps: Ints, sums: Floats) -> None:
        pairs = sums[:, PAIRS].sum(axis=1, keepdims=True)
        self.steps = np.concatenate((self.steps, steps))
        old, new = len(self.running), len(self.running) + len(sums)
        if new > len(self._room):
            self._room = np.concatenate((self.running, np.empty((len(sums) + _SPARE_ROWS, *sums.shape[1:]))))
        self._room[old:new] = self.running[-1] + sums.cumsum(axis=0)
        self.running = self._room[:new]
        self._volume = np.concatenate((self._volume, self._volume[-1] + (pairs ** np.array([1, 2])).cumsum(axis=0)))

    def scores(self, start: int, stop: int) -> Floats:
        """(rows, shapes): each step against those before it, in standard errors."""
        if len(rows := np.arange(len(self._scores), stop)):
            running = self.running[rows]
            before, sums = (
                running - self.running[np.maximum(rows - BASELINE_STEPS, 0)],
                self.running[rows + 1] - running,
            )
            self._scores = np.concatenate((self._scores, _score_steps(before, sums)))
        return self._scores[start:stop]

    def between(self, start: int, stop: int) -> Floats:
        sums: Floats = self.running[stop] - self.running[start]
        return sums

    def contrast(self, start: Ints, cut: Ints, stop: Ints) -> Contrast:
        """Rows [cut, stop) against rows [start, cut)."""
        used = self.running[-1, PAIRS].nonzero()[0]
        at_start, at_cut, at_stop = (self.running.take(rows, 0).take(used, -1) for rows in (start, cut, stop))
        return contrast(at_cut - at_start, at_stop - at_cut, BAND_LOGITS[used])

    def is_warm(self, rows: Ints) -> Mask:
        """Whether the first so many rows make a baseline."""
        warm: Mask = (rows >= WARM_UP_STEPS) & (self._volume[rows, 0] - self._volume[0, 0] >= WARM_UP_PAIRS)
        return warm

    def evidence(self, first: int, stop: int, first_cut: int = 0, design_effect: float = 1.0) -> Floats:
        """(rows, windows): the statistic's terms; 0 where it is far from paging, or begins before `first_cut`."""
        end = np.arange(first + 1, stop + 1)[:, None]
        cut = np.maximum(end - WINDOWS, 0)
        start = np.maximum(cut - BASELINE_STEPS, 0)
        terms = np.zeros(cut.shape)
        change = self.contrast(start, cut, end)
        allowed = self.is_warm(cut) & (cut >= first_cut)
        if not _is_near(change.shift, design_effect * change.variance, allowed).any():  # the null is only wider
            return terms
        null = design_effect * sampling_variance(change) + irrelevant_variance(change.gain)
        null[..., TILT:] += change.shift[..., :TILT] ** 4 / 16  # a large move of the level is not quite linear
        near = rows, windows = _is_near(change.shift, null, allowed).nonzero()
        if not len(rows):
            return terms

        start, cut, end = start[near], cut[near], end[rows, 0]
        unit = self._shock_unit(start, cut, end, design_effect * change.variance[near][:, LEVEL])
        shocks = (unit[:, None] * tail_factor(change)[near]).astype(np.float32)[..., None] * _SHOCKS[windows]
        offset = int(start.min())
        energy = noise.running_energy(self.scores(offset, stop) / np.sqrt(design_effect))
        # The onsets that a window stands for are left out, or the drift's own jump would pass for a shock.
        runs = np.array([[start, cut], [cut + _ONSETS[windows] - 1, end]]) - offset
        weights = noise.log_likelihood(energy, runs) + noise.LOG_PRIOR
        factors = _bayes_factors(change.shift[near], null[near], shocks, weights)
        factors[:, TILT] *= 2 * np.where(change.shift[near][:, TILT] < 0, FLATTER_PRIOR, 1 - FLATTER_PRIOR)
        factors *= self._spoilt_calibration(start, cut, end, change.basis[near], design_effect)
        any_shape = (np.prod(1 - SHAPE_PRIOR + SHAPE_PRIOR * factors, axis=-1) - _NO_SHAPE) / (1 - _NO_SHAPE)
        terms[near] = _ONSETS[windows] * any_shape
        return terms

    def _spoilt_calibration(self, start: Ints, cut: Ints, end: Ints, basis: Floats, design_effect: float) -> Floats:
        """Many models start out calibrated: a baseline that was, until the window is added, speaks for a drift."""
        used = np.flatnonzero(self.running[-1, PAIRS])
        sums = (self.running[np.array([cut, end])] - self.running[start]).take(used, axis=-1)
        rate = rate_of(sums[1], BAND_LOGITS[used])
        information = np.vecdot(sums[..., PAIRS, :], rate * (1 - rate))[..., None] + TINY
        offset = np.vecdot(basis, sums[..., RESIDUAL, None, :]) / information
        variance = (design_effect / information)[..., None] + OFFSET_LOGITS**2
        density = (np.exp(-(offset[..., None] ** 2) / variance / 2) / np.sqrt(variance)).sum(axis=-1) + ANY_OFFSET
        odds: Floats = np.clip(density[0] / density[1], *OFFSET_ODDS)
        return odds

    def _shock_unit(self, start: Ints, cut: Ints, end: Ints, variance: Floats) -> Floats:
        """What a shock of strength 1 adds to the variance of a contrast. Busier steps do not average shocks away."""
        old, new = self._volume[cut] - self._volume[start] + TINY, self._volume[end] - self._volume[cut] + TINY
        lumpiness = old[..., 1] / old[..., 0] ** 2 + new[..., 1] / new[..., 0] ** 2
        step_variance = variance * (cut - start) * new[..., 0] / (old[..., 0] + new[..., 0])
        unit: Floats = np.maximum(variance, lumpiness * (step_variance + noise.STEP_NOISE**2))
        return unit


def _is_near(shift: Floats, null: Floats, allowed: Mask) -> Mask:
    """(rows, windows): the terms that are worth the noise models."""
    squares = (shift**2 / null).sum(axis=-1) * allowed
    ceiling = np.exp(np.minimum(squares, 100) / 2) @ _ONSETS * BEST_FIT
    near: Mask = (squares > SCREEN) & (ceiling > THRESHOLD)[:, None]
    return near


def _score_steps(before: Floats, sums: Floats) -> Floats:
    """Each step's share of a window's contrast. The shapes are the baseline's, for one step may show too few values."""
    pooled = before + sums
    rate = rate_of(pooled, BAND_LOGITS)
    spread = rate * (1 - rate)
    weight = pooled[:, PAIRS] * spread
    weight /= weight.sum(axis=1, keepdims=True) + TINY
    pairs, excess = compare_bands(before, sums)
    typical = np.vecdot(pooled[:, PAIRS], spread) / (pooled[:, PAIRS].sum(axis=1) + TINY)
    information = (pairs.sum(axis=1) * typical)[:, None]
    score = np.vecdot(shapes_of(weight, BAND_LOGITS), excess[:, None, :])
    scores: Floats = score / np.sqrt(information + (information * noise.STEP_NOISE) ** 2 + TINY)
    return scores


def tail_factor(change: Contrast) -> Floats:
    """Bernstein's correction to a variance, which makes a normal tail hold for sums of rare events."""
    return 1 + change.skew * np.abs(change.shift) / 3


def sampling_variance(change: Contrast) -> Floats:
    return change.variance * tail_factor(change)


def irrelevant_variance(gain: Floats) -> Floats:
    most = np.where(gain < RARE_RATE**2, IRRELEVANT_LOGITS / 2, IRRELEVANT_LOGITS)
    variance: Floats = np.minimum(IRRELEVANT_PROBABILITY**2 / (gain + TINY), most**2)
    return variance


def _bayes_factors(shift: Floats, null: Floats, shocks: Array, log_weights: Floats) -> Floats:
    """For each shape, how much likelier its shift is with a drift than without, averaged over the noise models."""
    single = np.float32  # these are the large arrays
    variance = null.astype(single)[..., None] + shocks
    half_square, weights = (shift**2 / 2).astype(single)[..., None], log_weights.astype(single)
    drifted = variance + single(DRIFT_LOGITS**2)
    with_drift, without = weights - half_square / drifted, weights - half_square / variance
    top = with_drift.max(axis=-1, keepdims=True)
    above = (np.exp(np.maximum(with_drift - top, -60)) / np.sqrt(drifted)).sum(axis=-1)
    below = (np.exp(np.maximum(without - top, -60)) / np.sqrt(variance)).sum(axis=-1)
    factors: Floats = above.astype(np.float64) / below
    return factors
