"""What a detected change is: when it began, its kind and size, and whether it is over."""

from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats, Mask
from monitor.drift.detector import BASELINE_STEPS, WINDOWS, RunningSums, irrelevant_variance, sampling_variance
from monitor.report.drift import Kind
from monitor.stats import noise
from monitor.stats.contrast import (
    BAND_LOGITS,
    LEVEL,
    PAIRS,
    POSITIVES,
    RESIDUAL,
    TINY,
    compare_bands,
    contrast,
    rate_of,
    shapes_of,
)

RECOVERED_SHARE = 0.25  # of the shift; less than this left is a recovery
RECOVERY_ERRORS = 4.5  # by which recent steps must differ from the shift: an incident is asked this after every step
LEFT_OVER_ERRORS = 2.5  # a recovery that leaves more than this has not returned to the old baseline
UNSEEN_STEPS = (8, 180)  # the least and most for which a slight shift must stay away
SLIGHT_PROBABILITY = 0.02  # a stream that is off by less is calibrated
LOST_SHARE = 0.25  # resolution is lost when outcomes rise with the forecast by less than this share of what they did
MISFIT_SHARE = 0.2  # a kind must explain all but this share of the change, apart from chance
CHANCE_MISFIT = 6.0  # the 95th percentile of a chi-square with the two degrees of freedom that a kind leaves


class Recovery(NamedTuple):
    first_row: int  # the first that is normal again
    row: int  # at which that became clear
    is_complete: bool  # nothing measurable is left of the shift


def find_onset(series: RunningSums, first_cut: int, stop: int) -> int:
    """The row from which rows up to `stop` differ most from those before."""
    cut = np.arange(max(first_cut, stop - int(WINDOWS[-1]), 1), stop)
    change = series.contrast(np.maximum(cut - BASELINE_STEPS, 0), cut, np.array([stop]))
    return int(cut[(change.shift**2 / sampling_variance(change)).sum(axis=-1).argmax()])


def describe(before: Floats, after: Floats, logits: Floats = BAND_LOGITS) -> tuple[Kind, float]:
    """The simplest kind that fits the change between two (3, bands) sums, and its size in points of probability."""
    pairs, excess = compare_bands(before, after)
    old = rate_of(before, logits)
    # At the middle of a move, its slope turns probability into logits almost exactly.
    middle = np.clip(old + excess / (pairs + 1) / 2, old / 2, (1 + old) / 2)
    spread = middle * (1 - middle)
    information = pairs * spread
    total = information.sum() + TINY
    basis = shapes_of(information / total, logits)
    shift = basis @ excess / total
    size = 100 * float(np.sqrt(pairs @ (shift @ basis * spread) ** 2 / (pairs.sum() + TINY)))

    whole = total * shift @ shift
    stretch = information @ (logits * (shift @ basis))
    by_level, by_slope = total * shift[0] ** 2, stretch**2 / (information @ logits**2 + TINY)
    centred = logits - pairs @ logits / (pairs.sum() + TINY)
    rise = pairs @ (centred * old)
    rise_error = np.sqrt(information @ centred**2)
    if rise > 2 * rise_error and rise + excess @ centred < LOST_SHARE * rise and whole - by_level > CHANCE_MISFIT:
        return "resolution_lost", size
    if whole - max(by_level, by_slope) > MISFIT_SHARE * whole + CHANCE_MISFIT:
        return "reshaped", size
    if by_slope > by_level * (1 + 1e-6):
        return "overconfident" if stretch < 0 else "underconfident", size
    return "too_high" if shift[0] < 0 else "too_low", size


def is_repair(before: Floats, after: Floats, logits: Floats = BAND_LOGITS) -> Mask:
    """Whether a change took a miscalibrated stream to its own forecasts, which is a recovery and no drift."""
    ideal = before * 1e6  # the same forecasts, coming true as stated
    ideal[POSITIVES] -= ideal[RESIDUAL]
    ideal[RESIDUAL] = 0
    errors = contrast(ideal, np.concatenate((before[None], after.reshape(-1, *before.shape))), logits)
    squares, chances = errors.shift**2, errors.variance * (errors.gain > TINY)
    square, chance = squares.sum(axis=-1), chances.sum(axis=-1)
    is_slight = np.vecdot(squares - chances, errors.gain)[1:] < SLIGHT_PROBABILITY**2
    is_gone = is_slight | (square[1:] - chance[1:] < RECOVERED_SHARE**2 * square[0])
    is_halved = np.maximum(square[1:], chance[0] + chance[1:]) < square[0] / 4
    repaired: Mask = (is_gone & is_halved).reshape(after.shape[:-2])
    return repaired


def find_repair(series: RunningSums, onset: int, first: int, stop: int) -> Recovery | None:
    """The first of rows [first, stop) at which the steps since `onset` turn out to be the calibrated ones."""
    before = series.between(max(0, onset - BASELINE_STEPS), onset)
    rows = np.flatnonzero(is_repair(before, series.running[first + 1 : stop + 1] - series.running[onset + 1]))
    return Recovery(onset + 1, first + int(rows[0]), False) if len(rows) else None


def find_recovery(
    series: RunningSums, onset: int, paged: int, first: int, stop: int, design_effect: float
) -> Recovery | None:
    """The first of rows [first, stop) at which a window after row `paged` is back at the baseline frozen at `onset`."""
    start = max(0, onset - BASELINE_STEPS)
    end = np.arange(first + 1, stop + 1)[:, None]
    cut = np.maximum(end - WINDOWS, paged + 1)
    used = np.flatnonzero(series.running[stop, PAIRS])
    logits, before, at_cut = BAND_LOGITS[used], series.between(start, onset)[:, used], series.running[cut][..., used]
    # The shift is measured afresh up to each window, because the one that paged was picked for being large.
    drifted, latest = at_cut - series.running[onset][:, used], series.running[end][..., used] - at_cut
    drift = contrast(before, drifted, logits)
    by_band = (drift.shift[..., None] * drift.basis).sum(axis=-2)
    pairs, excess = compare_bands(before, latest)
    pooled, moved = rate_of(before + drifted, logits), rate_of(drifted, logits)
    whole = np.vecdot(by_band**2, pairs * pooled * (1 - pooled)) + TINY  # the score, were the shift still there
    gone = whole - np.vecdot(by_band, excess)
    is_near = gone > (1 - RECOVERED_SHARE) * whole
    if not is_near.any():
        return None

    length = end - cut
    shocks = noise.inflation(noise.running_energy(series.scores(start, onset) / np.sqrt(design_effect)), 0, length)
    recent = contrast(before, latest, logits)
    variance = design_effect * recent.variance * (1 + shocks) + noise.STEP_NOISE**2 * shocks / length[..., None]
    size = (drift.shift**2).sum(axis=-1) + TINY
    inflation = np.vecdot(drift.shift**2, variance / recent.variance) / size
    chance = np.maximum(whole, np.vecdot(by_band**2, pairs * moved * (1 - moved)))
    doubt = whole**2 * drift.variance[..., LEVEL] * design_effect / size  # of the shift itself
    is_sure = gone > RECOVERY_ERRORS * np.sqrt(inflation * chance + doubt / 4)
    is_complete = (recent.shift**2 < LEFT_OVER_ERRORS**2 * (variance + irrelevant_variance(recent.gain))).all(axis=-1)
    # A blip, or a false page, is too slight to be told from its own absence. It ends when it has not been seen since.
    is_sure |= is_complete & (cut == paged + 1) & (length >= np.clip(2 * (paged + 1 - onset), *UNSEEN_STEPS))
    is_small = (recent.shift**2).sum(axis=-1) < RECOVERED_SHARE**2 * size
    # A window that holds a shift and its opposite averages out, but its newest part does not.
    is_back = np.logical_and.accumulate(is_complete | is_small, axis=1)
    rows, windows = np.nonzero(is_near & is_sure & is_back)
    if not len(rows):
        return None
    row, window = rows[0], windows[0]
    return Recovery(int(cut[row, window]), first + int(row), bool(is_complete[row, window]))
