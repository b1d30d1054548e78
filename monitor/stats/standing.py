"""Warnings that need no baseline: miscalibration that was there from the start, and outcomes that look inverted."""

import numpy as np

from monitor.instants import to_epoch_ms
from monitor.report.notices import Notice
from monitor.report.scores import Course, Summary
from monitor.stats.bins import DECILE_OF_BIN
from monitor.stats.correlation import long_run_variance, repetition
from monitor.stats.history import History

_Z = 3.5  # the test is repeated at every report, so two errors would be passed by chance
_FEWEST_PAIRS = 50
# A standing error matters from two points of probability or, for rare events, a fifth of the rate.
_MATERIAL_POINTS, _MATERIAL_SHARE = 0.02, 0.2


def score_notices(history: History, overall: Summary, window: Summary, course: Course) -> list[Notice]:
    notices = []
    if overall.n >= _FEWEST_PAIRS and overall.positives and overall.negatives:
        # Steps after the window are not ripe: whichever outcome resolves sooner is too common in them.
        stop = to_epoch_ms(window.end) // history.step_ms if window.end and window.n else None
        notices += _standing(history, stop)
    if course.unstable:
        slopes = [summary.slope for summary in course.windows if summary.slope is not None]
        message = (
            f"The calibration line differs between adjacent windows by more than chance (slopes {min(slopes):.2f} to "
            f"{max(slopes):.2f}), so a correction fitted on one may not hold in the next."
        )
        notices.append(Notice("unstable_coefficients", message))
    return notices


def _standing(history: History, stop: int | None) -> list[Notice]:
    _, sums = history.cells.dense(DECILE_OF_BIN, None, stop)
    n, positives, p = sums[:3, :, sums[0].any(axis=0)]  # each (steps, deciles)
    counts, total = n.sum(axis=0), n.sum()
    if total < _FEWEST_PAIRS:
        return []
    predicted, observed = p.sum(axis=0) / counts, positives.sum(axis=0) / counts
    mean, rate = p.sum() / total, positives.sum() / total
    spread = np.sqrt(counts @ (predicted - mean) ** 2 / total)
    tilt = (predicted - mean) / spread if len(counts) > 1 else np.zeros(1)
    contrasts = np.array([np.ones_like(tilt), tilt])
    # By step: the residual's level, its tilt, and the tilt of the outcomes themselves.
    terms = np.vstack([contrasts @ (positives - p).T, (positives - rate * n) @ tilt])
    noise = counts * np.maximum(predicted * (1 - predicted), observed * (1 - observed))
    independent = np.r_[contrasts**2 @ noise, tilt**2 @ counts * rate * (1 - rate)] * repetition(history, None, stop)
    sizes = terms.sum(axis=1) / total
    errors = np.sqrt(long_run_variance(terms - np.outer(sizes, n.sum(axis=1)), independent)) / total

    material = min(_MATERIAL_POINTS, _MATERIAL_SHARE * min(mean, 1 - mean) or _MATERIAL_POINTS)
    if sizes[2] < -max(_Z * errors[2], material):
        message = (
            "The outcomes look inverted: the higher the forecast, the rarer the event. Check that the probability "
            "and the outcome mean the same class (outcome.positive, outcome.negative)."
        )
        return [Notice("inverted_outcomes", message)]

    # A drift shows in the last third of the pairs alone, and a fault that was mended in the first alone.
    reached = n.sum(axis=1).cumsum()
    first, last = reached.searchsorted([total / 3, total * 2 / 3])
    stands = np.abs(sizes) > np.maximum(_Z * errors, material)
    for third in (slice(first + 1), slice(last, None)):
        stands &= terms[:, third].sum(axis=1) / n[third].sum() * sizes > sizes**2 / 2
    faults = []
    if stands[0]:
        faults.append(f"too {'low' if sizes[0] > 0 else 'high'} by {100 * abs(sizes[0]):.2g} points on average")
    if stands[1]:
        faults.append(f"{'under' if sizes[1] > 0 else 'over'}confident by {100 * abs(sizes[1]):.2g} points")
    if not faults:
        return []
    message = f"Raw forecasts have been {' and '.join(faults)} from the start. Act on the calibrated probability."
    return [Notice("standing_miscalibration", message)]
