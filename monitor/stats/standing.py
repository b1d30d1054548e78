"""Warnings that need no baseline: miscalibration that was there from the start, and outcomes that look inverted."""

import numpy as np

from monitor.instants import to_epoch_ms
from monitor.report.notices import Notice
from monitor.report.scores import Course, Summary
from monitor.stats.residuals import LEVEL, SIGNAL, TILT, Residuals, residuals
from monitor.sums.series import Series

_Z = 3.5  # the test is repeated at every report, so two errors would be passed by chance
# A fault was absent from a stretch of at least this many steps that shows surely less of it, and under a third.
_SHORTEST_STEPS, _MISSING_Z = 30, 3.5


def score_notices(series: Series, overall: Summary, window: Summary, course: Course) -> list[Notice]:
    notices = []
    if overall.positives and overall.negatives:
        # Steps after the window are not ripe: whichever outcome resolves sooner is too common in them.
        stop = to_epoch_ms(window.end) // series.step_ms if window.end and window.n else None
        if found := residuals(series, None, stop):
            notices += _standing(found)
    if course.unstable:
        slopes, intercepts = np.array([(w.slope, w.intercept) for w in course.windows if w.slope is not None]).T
        message = (
            f"Calibration differs between recent windows by more than chance (slope {min(slopes):.2f} to "
            f"{max(slopes):.2f}, intercept {min(intercepts):.2f} to {max(intercepts):.2f}), so a fixed correction "
            "would go out of date."
        )
        notices.append(Notice("unstable_coefficients", message))
    return notices


def _standing(found: Residuals) -> list[Notice]:
    beyond = found.are_beyond(_Z)
    if beyond[SIGNAL] and found.sizes[SIGNAL] < 0:
        message = (
            "The outcomes look inverted: the higher the forecast, the rarer the event. Check that the probability "
            "and the outcome mean the same class (outcome.positive, outcome.negative)."
        )
        return [Notice("inverted_outcomes", message)]
    if not any(beyond[row] and _is_throughout(found, row) for row in (LEVEL, TILT)):
        return []
    level, tilt, _ = found.sizes * found._replace(material=found.material / 2).are_beyond(_Z)
    faults = []
    if level:
        faults.append(f"too {'low' if level > 0 else 'high'} by {100 * abs(level):.2g} points on average")
    if tilt:
        faults.append(f"{'under' if tilt > 0 else 'over'}confident by {100 * abs(tilt):.2g} points")
    message = f"Raw forecasts are miscalibrated throughout: {' and '.join(faults)}."
    return [Notice("standing_miscalibration", message)]


def _is_throughout(found: Residuals, row: int) -> bool:
    """Not a drift, which is missing from the beginning, nor a mended fault, which is missing from the end."""
    size = abs(found.sizes[row])
    for order in (slice(None), slice(None, None, -1)):
        n = found.n[order].cumsum()
        means = np.sign(found.sizes[row]) * found.terms[row, order].cumsum() / np.maximum(n, 1e-9)
        is_missing = (means < size / 3) & ((size - means) * np.sqrt(n / found.variances[row]) > _MISSING_Z)
        if is_missing[_SHORTEST_STEPS:].any() or means[n.searchsorted(n[-1] / 3)] < size / 3:
            return False
    return True
