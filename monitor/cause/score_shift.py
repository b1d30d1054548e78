"""A shift in the distribution of raw scores: the one sign of trouble that needs no outcomes."""

import numpy as np

from monitor.arrays import Floats
from monitor.report.notices import Notice
from monitor.stats.batch import Runs
from monitor.stats.correlation import variance_inflation
from monitor.sums.bins import DECILES, sigmoid
from monitor.sums.slices import Slices

STEPS_READ = 90
RECENT_STEPS = (2, 7, 21)  # each is set against all the steps before it; the newest step may be partial
MIN_GAP = 0.1  # the least shift worth a warning, in the share of scores under any decile edge
MIN_LOGIT_SHIFT = 0.4  # or in their mean logit, which is all that moves where they lie in one decile


def score_shift(
    rows: Slices, z_limit: float = 4.5, min_steps: int = 14, min_forecasts: int = 40
) -> tuple[float | None, Notice | None]:
    """The largest gap between the recent and the earlier distribution function, and a warning if it is no chance.

    Each of `_measures` gets a two-sample z, whose error is inflated as the earlier steps varied. There must be
    `min_steps` of those, and `min_forecasts` on each side. `z_limit` is high since nine tests are made at every step.

    >>> from simulation.histories import from_counts
    >>> counts = np.repeat([[50, 50], [20, 80]], (28, 7), axis=0)
    >>> gap, notice = score_shift(Slices(from_counts([0.6, 0.9], counts, 0 * counts)))
    >>> round(gap, 2), notice.code
    (0.3, 'score_shift')
    """
    forecasts = rows.by_step_and(rows.decile, DECILES, rows.emitted)
    count = forecasts.sum(axis=1)
    sums = np.column_stack((forecasts, rows.by_step(rows.emitted_logit)))
    gap = warning = None
    for span in RECENT_STEPS:
        cut = len(count) - span
        earlier, recent = count[:cut].sum(), count[cut:].sum()
        if cut < min_steps or min(earlier, recent) < min_forecasts:
            continue
        was, now = sums[:cut].sum(axis=0) / earlier, sums[cut:].sum(axis=0) / recent
        span_gap = float(np.abs((now - was)[:DECILES].cumsum()).max())
        if not warning and (gap is None or span < RECENT_STEPS[-1]):
            gap = span_gap
        matters = [span_gap >= MIN_GAP] * 2 + [abs(now[-1] - was[-1]) >= MIN_LOGIT_SHIFT]
        if not any(matters):
            continue
        measures, variance = _measures(forecasts.sum(axis=0) / count.sum())
        deviations = (sums[:cut] - count[:cut, None] * was) @ measures
        variance *= variance_inflation(deviations, variance[None] * earlier, Runs([cut]), np.array([span]), power=1)[0]
        usual = span * earlier / cut  # more forecasts than this do not average out what a step's forecasts share
        variance *= 1 / min(recent, usual) + 1 / earlier
        z = float((np.abs((now - was) @ measures) / np.sqrt(variance))[matters].max())
        if z > z_limit:
            z_limit = z  # the clearest span is the one to report
            gap = span_gap
            warning = _notice(was, now)
    return gap, warning


def _measures(shares: Floats) -> tuple[Floats, Floats]:
    """Weights that turn decile counts and summed logits into level, width and logit; each one's sampling variance.

    The share beyond a single edge would do badly: in the tails it is too skewed to be judged by its spread.
    """
    level = np.arange(DECILES) - np.arange(DECILES) @ shares
    width = np.abs(level) - np.abs(level) @ shares
    weights = np.zeros((DECILES + 1, 3))
    weights[:DECILES, :2] = np.transpose([level, width])
    weights[DECILES, 2] = 1
    return weights, shares @ weights[:DECILES] ** 2 + 1e-12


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
