"""A shift in the distribution of raw scores: the one sign of trouble that needs no outcomes."""

import numpy as np

from monitor.arrays import Floats
from monitor.report.notices import Notice
from monitor.stats.bins import DECILES, sigmoid
from monitor.stats.slices import Slices

RECENT_STEPS = np.array([2, 7, 21])  # each is set against all the steps before it; the newest step may be partial
REFERENCE_STEPS = 69  # at most, before the longest of those
MIN_REFERENCE_STEPS = 14
MIN_FORECASTS = 40
CYCLE_STEPS = 7  # scores may wander together for this long, and follow a weekly cycle
SHIFT_Z = 5.5  # ten measures over three spans are looked at every step, with a spread that is itself estimated
# The least shift worth a warning: ten points of the share under any decile edge, or 0.4 of the mean logit, which
# is what moves where all scores lie in one decile.
MIN_SHIFTS = np.array([*[0.1] * (DECILES - 1), 0.4])
LOGIT_CAP = 7.0  # scores of exactly 0 and 1 must not carry the mean


def score_shift(rows: Slices) -> tuple[float | None, Notice | None]:
    """The largest gap between the recent and the earlier distribution function, and a warning if it is no chance."""
    forecasts = rows.by_step_and(rows.decile, DECILES, rows.emitted).cumsum(axis=1)
    count, cap = forecasts[:, -1], LOGIT_CAP * rows.emitted
    measures = np.column_stack((forecasts[:, :-1], rows.by_step(np.clip(rows.emitted_logit, -cap, cap))))
    so_far, counted = measures.cumsum(axis=0), count.cumsum()
    gap, warning, strongest = None, None, SHIFT_Z
    for span in RECENT_STEPS.tolist():
        cut = len(count) - span
        if cut < MIN_REFERENCE_STEPS or min(counted[cut - 1], counted[-1] - counted[cut - 1]) < MIN_FORECASTS:
            continue
        earlier, recent = counted[cut - 1], counted[-1] - counted[cut - 1]
        was, now = so_far[cut - 1] / earlier, (so_far[-1] - so_far[cut - 1]) / recent
        moved = np.abs(now - was)
        if not warning and (gap is None or span <= CYCLE_STEPS):
            gap = float(moved[:-1].max())
        if (moved < MIN_SHIFTS).all():
            continue
        pooled = so_far[-1, :-1] / counted[-1]
        sampling = np.append(pooled * (1 - pooled), 0) * (1 / recent + 1 / earlier)
        variance = np.maximum(_spread(measures[:cut] - count[:cut, None] * was, count[:cut], span, recent), sampling)
        z = np.where(moved >= MIN_SHIFTS, moved / np.sqrt(variance + 1e-12), 0)
        if z.max() > strongest:
            gap, strongest = float(moved[:-1].max()), float(z.max())
            warning = _notice(int((z[:-1] if z[:-1].max() > SHIFT_Z else z).argmax()), was, now)
    return gap, warning


def _spread(deviations: Floats, count: Floats, span: int, recent: float) -> Floats:
    """The variance of a mean over `span` steps, going by how the earlier steps varied."""
    run = min(span, CYCLE_STEPS)
    sums, counted = deviations.cumsum(axis=0), count.cumsum()
    per_forecast = ((sums[run:] - sums[:-run]) ** 2).sum(axis=0) / (counted[run:] - counted[:-run]).sum()
    per_forecast = np.maximum(per_forecast, (deviations**2).sum(axis=0) / counted[-1])
    usual = span * count.mean()  # more forecasts than usual do not average out what a step's forecasts share
    doubt = 1 + 4 * run / len(count)  # a spread taken from few runs may be much too small
    variance: Floats = doubt * per_forecast * (1 / min(recent, usual) + 1 / counted[-1])
    return variance


def _notice(measure: int, was: Floats, now: Floats) -> Notice:
    if measure == DECILES - 1:
        typical_was, typical_now = sigmoid(np.array([was[-1], now[-1]]))
        finding = f"the typical score is {typical_now:.3g}, against {typical_was:.3g}"
    else:
        finding = f"{1 - now[measure]:.0%} are {(measure + 1) / DECILES} or more, against {1 - was[measure]:.0%}"
    return Notice(
        "score_shift",
        f"Recent raw scores have shifted: {finding} before. Only outcomes can show whether calibration has too; "
        "check for a changed model, prompt or input.",
    )
