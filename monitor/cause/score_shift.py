"""A shift in the distribution of raw scores: the one sign of trouble that needs no outcomes."""

import numpy as np

from monitor.arrays import Floats
from monitor.report.notices import Notice
from monitor.sums.bins import DECILES, sigmoid
from monitor.sums.slices import Slices

RECENT_STEPS = (2, 7, 21)  # each is set against all the steps before it; the newest step may be partial
STEPS_READ = 90
MIN_REFERENCE_STEPS = 14
MIN_FORECASTS = 40
CYCLE_STEPS = 7  # scores may wander together for this long, and follow a weekly cycle
SHIFT_Z = 4.5  # three measures over three spans are looked at every step, with a spread that is itself estimated
MIN_GAP = 0.1  # the least shift worth a warning, in the share of scores under any decile edge
MIN_LOGIT_SHIFT = 0.4  # or in their mean logit, which is all that moves where they lie in one decile
LOGIT_CAP = 7.0  # scores of exactly 0 and 1 must not carry the mean


def score_shift(rows: Slices) -> tuple[float | None, Notice | None]:
    """The largest gap between the recent and the earlier distribution function, and a warning if it is no chance."""
    forecasts, cap = rows.by_step_and(rows.decile, DECILES, rows.emitted), LOGIT_CAP * rows.emitted
    count = forecasts.sum(axis=1)
    sums = np.column_stack((forecasts, rows.by_step(np.clip(rows.emitted_logit, -cap, cap))))
    so_far, counted = sums.cumsum(axis=0), count.cumsum()
    gap, warning, strongest = None, None, SHIFT_Z
    for span in RECENT_STEPS:
        cut = len(count) - span
        if cut < MIN_REFERENCE_STEPS or min(counted[cut - 1], counted[-1] - counted[cut - 1]) < MIN_FORECASTS:
            continue
        earlier, recent = counted[cut - 1], counted[-1] - counted[cut - 1]
        was, now = so_far[cut - 1] / earlier, (so_far[-1] - so_far[cut - 1]) / recent
        span_gap = float(np.abs((now - was)[:DECILES].cumsum()).max())
        if not warning and (gap is None or span <= CYCLE_STEPS):
            gap = span_gap
        matters = [span_gap >= MIN_GAP] * 2 + [abs(now[-1] - was[-1]) >= MIN_LOGIT_SHIFT]
        if not any(matters):
            continue
        measures, variance = _measures(so_far[-1, :DECILES] / counted[-1])
        deviations = (sums[:cut] - count[:cut, None] * was) @ measures
        variance = np.maximum(variance * (1 / recent + 1 / earlier), _spread(deviations, count[:cut], span, recent))
        z = float((np.abs((now - was) @ measures) / np.sqrt(variance + 1e-12))[matters].max())
        if z > strongest:
            gap, strongest, warning = span_gap, z, _notice(was, now)
    return gap, warning


def _measures(shares: Floats) -> tuple[Floats, Floats]:
    """Weights that turn decile counts and summed logits into level, width and logit; each one's sampling variance.

    The share beyond a single edge would do badly: in the tails it is too skewed to be judged by its spread.
    """
    level = np.arange(DECILES) - np.arange(DECILES) @ shares
    width = np.abs(level) - np.abs(level) @ shares
    weights = np.zeros((DECILES + 1, 3))
    weights[:DECILES, 0], weights[:DECILES, 1], weights[DECILES, 2] = level, width, 1
    return weights, shares @ weights[:DECILES] ** 2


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


def _notice(was: Floats, now: Floats) -> Notice:
    above_was, above_now = 1 - was[: DECILES - 1].cumsum(), 1 - now[: DECILES - 1].cumsum()
    edge = int(np.abs(above_now - above_was).argmax())
    if abs(above_now[edge] - above_was[edge]) >= MIN_GAP:
        finding = f"{above_now[edge]:z.0%} are {(edge + 1) / DECILES} or more, against {above_was[edge]:z.0%}"
    else:
        typical_was, typical_now = sigmoid(np.array([was[-1], now[-1]]))
        finding = f"the typical score is {typical_now:.3g}, against {typical_was:.3g}"
    return Notice(
        "score_shift",
        f"Recent raw scores have shifted: {finding} before. Only outcomes can show whether calibration has too; "
        "check for a changed model, prompt or input.",
    )
