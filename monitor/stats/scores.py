"""Proper scores, their decompositions and the calibration line of a period, from its sums."""

import numpy as np

from monitor.arrays import Floats
from monitor.instants import to_datetime
from monitor.report.scores import Course, Summary
from monitor.stats.correlation import long_run_variance, repetition
from monitor.stats.isotonic import isotonic
from monitor.stats.logistic import NOTHING, fit_line, why_no_line
from monitor.sums.bins import BINS, DECILE_OF_BIN, DECILES, sigmoid
from monitor.sums.series import Series

COURSE_WINDOWS = 6
COURSE_STEPS = 30
# Coefficients are unstable when their spread is beyond chance, and wide enough to matter.
_UNSTABLE_Z = 3.5
_UNSTABLE_RANGE = 0.2
KnownWindows = dict[tuple[int, float, bytes], Summary]  # by start, design effect and totals, so a late pair is noticed


def summarise(
    series: Series, start: int | None = None, stop: int | None = None, exact: Floats | None = None
) -> Summary:
    """Scores of steps [start, stop). `exact` has the same pairs, laid out as `cells`, one for each value of p."""
    steps, by_step = series.by_step(start, stop)
    steps = steps[by_step["n"] > NOTHING]
    if len(steps):
        start, stop = int(steps[0]) if start is None else start, int(steps[-1]) + 1 if stop is None else stop
    summary = Summary(
        start=None if start is None else to_datetime(start * series.step_ms),
        end=None if stop is None else to_datetime(stop * series.step_ms),
    )
    if not len(steps):
        summary.slope_reason = "no pairs"
        return summary
    n = float(by_step["n"].sum())
    summary.n, summary.positives = round(n), round(float(by_step["positives"].sum()))
    summary.negatives = summary.n - summary.positives
    summary.brier, summary.calibrated_brier, summary.log_loss = (
        float(by_step[loss].sum()) / n for loss in ("brier", "calibrated_brier", "log_loss")
    )
    binned = series.cells.total(BINS, start, stop)
    cells = binned[:, binned[0] > NOTHING] if exact is None else _in_order(exact)
    _add_decompositions(summary, binned, cells)
    _add_line(summary, cells, series, start, stop)
    return summary


def _in_order(cells: Floats) -> Floats:
    p = cells[2] / cells[0]
    return cells if (p[1:] >= p[:-1]).all() else cells[:, p.argsort()]


def _add_decompositions(summary: Summary, binned: Floats, cells: Floats) -> None:
    """Murphy's by decile, and CORP (Dimitriadis, Gneiting and Jordan, 2021) by cell."""
    n, positives, p = (np.bincount(DECILE_OF_BIN, field, DECILES) for field in binned[:3])
    total, rate = n.sum(), positives.sum() / n.sum()
    n_or_one = np.where(n > NOTHING, n, 1)
    summary.ece = float(np.abs(positives - p).sum() / total)
    summary.reliability = float(((positives - p) ** 2 / n_or_one).sum() / total)
    summary.resolution = float(((positives - rate * n) ** 2 / n_or_one).sum() / total)
    summary.uncertainty = float(rate * (1 - rate))
    summary.dsc = float(cells[0] @ (isotonic(cells[1], cells[0]) - rate) ** 2 / total)
    summary.mcb = max(0.0, (summary.brier or 0.0) - summary.uncertainty + summary.dsc)


def _add_line(summary: Summary, cells: Floats, series: Series, start: int | None, stop: int | None) -> None:
    # Exactly 0 and 1 have no logit, and whatever stood in for it would decide the slope.
    n, positives, _, logit_sum = cells[:4].compress((cells[2] > 0) & (cells[2] < cells[0]), axis=1)
    summary.slope_reason = why_no_line(n, positives)
    if summary.slope_reason:
        return
    line, covariance = fit_line(n, positives, logit_sum / n)
    step, cell, (n, positives, _, logit_sum, _) = series.cells.rows(start, stop)
    logits = np.divide(logit_sum, n, out=np.zeros_like(n), where=n > NOTHING)
    residuals = (positives - n * sigmoid(line[0] + line[1] * logits)) * ((cell > 0) & (cell < BINS - 1))
    firsts = np.flatnonzero(np.concatenate(([True], step[1:] != step[:-1])))
    influence = covariance @ np.add.reduceat(np.array([residuals, residuals * logits]), firsts, axis=1)
    variances = long_run_variance(influence, covariance.diagonal() * repetition(series, start, stop))
    summary.intercept, summary.slope = line.tolist()
    summary.intercept_se, summary.slope_se = np.sqrt(variances).tolist()


def course(series: Series, stop: int | None, known: KnownWindows | None = None) -> Course:
    """The adjacent windows that end at step `stop`, leaving out those with no pairs.

    Old windows seldom change between reports, so `known` keeps them from one call to the next.
    """
    if stop is None:
        return Course()
    starts = range(stop - COURSE_WINDOWS * COURSE_STEPS, stop, COURSE_STEPS)
    known = {} if known is None else known
    current = {}
    effect = round(series.design_effect, 1)
    for start in starts:
        key = start, effect, series.steps.rows(start, start + COURSE_STEPS)[2].sum(axis=1).tobytes()
        current[key] = known.get(key) or summarise(series, start, start + COURSE_STEPS)
    known.clear()
    known.update(current)
    windows = [window for window in current.values() if window.n]
    lines = np.array([(w.intercept, w.intercept_se, w.slope, w.slope_se) for w in windows if w.slope is not None])
    unstable = len(lines) > 1 and (_differ(lines[:, 0], lines[:, 1]) or _differ(lines[:, 2], lines[:, 3]))
    return Course(windows=windows, unstable=unstable)


def _differ(estimates: Floats, errors: Floats) -> bool:
    """Cochran's Q, made normal by Wilson and Hilferty's cube root."""
    errors = np.maximum(errors, np.median(errors))  # a window's own error is noisy, and may be small by luck
    weights, freedom = errors**-2, len(estimates) - 1
    spread = weights @ (estimates - weights @ estimates / weights.sum()) ** 2 / freedom
    z = (spread ** (1 / 3) - 1 + 2 / (9 * freedom)) / np.sqrt(2 / (9 * freedom))
    return bool(z > _UNSTABLE_Z and np.ptp(estimates) > _UNSTABLE_RANGE)
