"""What a detected change is: when it began, its kind and size, and whether it is a repair."""

import numpy as np

from monitor.arrays import Floats, Mask
from monitor.drift.detector import Alarm
from monitor.drift.running import WINDOWS, RunningSums
from monitor.report.document import Kind
from monitor.stats.contrast import LEVEL, TINY, Contrast, compare_bands, miscalibration, rate_of

LEFT_SHARE = 0.25  # a shift, or a model's resolution, is gone when less than this share of it is left
_CHANCE_MISFIT = 6.0  # the 95th percentile of a chi-square with the two degrees of freedom that a kind leaves


def alarm_at(sums: RunningSums, row: int, repair_steps: int = 7) -> Alarm | None:
    """The change that shows at `row`, from where the rows divide best. None while a repair has lasted under a week."""
    cut = np.arange(max(sums.row(sums.earliest_onset), row + 1 - int(WINDOWS[-1]), 1), row + 1)
    change = sums.contrast(cut, row + 1)
    onset = int(cut[(change.shift**2 / change.tail_variance).sum(axis=-1).argmax()])
    sides = sums.baseline(onset), sums.between(onset, row + 1), sums.logits
    repaired = bool(is_repair(*sides))
    if repaired and row + 1 - onset < repair_steps:
        return None
    return Alarm(int(sums.steps[onset]), int(sums.steps[row]) + 1, *describe(*sides), repaired)


def describe(before: Floats, after: Floats, logits: Floats, misfit_share: float = 0.2) -> tuple[Kind, float]:
    """The simplest kind that explains all but `misfit_share` of a change between two sums, and its size in points.

    >>> before, after = np.array([[[900.0], [450.0], [0.0]], [[100.0], [40.0], [-10.0]]])
    >>> kind, points = describe(before, after, logits=np.zeros(1))
    >>> kind, round(points)
    ('too_high', 10)
    """
    pairs, excess = compare_bands(before, after)
    old = rate_of(before, logits)
    # At the middle of a move, its slope turns probability into logits almost exactly.
    change = Contrast(before, after, logits, rate=np.clip(old + excess / (pairs + 1) / 2, old / 2, (1 + old) / 2))
    curve, information = change.shift @ change.basis, change.information
    size = 100 * float(np.sqrt((curve * information) ** 2 @ (1 / (pairs + TINY)) / (pairs.sum() + TINY)))

    chi_squares = change.shift**2 / change.variance
    whole, by_level = chi_squares.sum(), chi_squares[LEVEL]
    stretch = information @ (logits * curve)
    by_slope = stretch**2 / (information @ logits**2 + TINY)
    centred = logits - pairs @ logits / (pairs.sum() + TINY)
    rise = pairs @ (centred * old)
    is_flat = rise > 2 * np.sqrt(information @ centred**2) and rise + excess @ centred < LEFT_SHARE * rise
    if is_flat and whole - by_level > _CHANCE_MISFIT:
        return "resolution_lost", size
    if whole - max(by_level, by_slope) > misfit_share * whole + _CHANCE_MISFIT:
        return "reshaped", size
    if by_slope > by_level * (1 + 1e-6):
        return "overconfident" if stretch < 0 else "underconfident", size
    return "too_high" if change.shift[LEVEL] < 0 else "too_low", size


def is_repair(before: Floats, after: Floats, logits: Floats, slight_points: float = 2.0) -> Mask:
    """Whether each `after` has surely halved the miscalibration of `before`, and left little or only a slight one."""
    errors = miscalibration(np.concatenate((before[None], after.reshape(-1, *before.shape))), logits)
    squares, chances = errors.shift**2, errors.variance * (errors.shift != 0)
    square, chance = squares.sum(axis=-1), chances.sum(axis=-1)
    repaired: Mask = np.maximum(square[1:], chance[0] + chance[1:]) < square[0] / 4
    if repaired.any():
        is_slight = np.vecdot(squares - chances, errors.gain)[1:] < (slight_points / 100) ** 2
        repaired &= is_slight | (square[1:] - chance[1:] < LEFT_SHARE**2 * square[0])
    return repaired.reshape(after.shape[:-2])
