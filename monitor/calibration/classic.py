"""The textbook recipe: isotonic regression or Platt scaling, refitted weekly on about the last 300 pairs."""

import numpy as np
from msgspec import Struct, field

from monitor.arrays import Floats
from monitor.calibration.pairs import Pairs
from monitor.calibration.table import KNOTS, Curve
from monitor.sums.bins import logit

WEEK_STEPS = 7
FIT_PAIRS = 300
FEWEST_ISOTONIC_PAIRS = 200
FEWEST_PAIRS = 30
FIRST_WEEK_SHARE = 0.7  # of the new table, blended with the old one
_SURE_LOGIT = 8.0  # Platt's line sees 0 and 1 here, or they would decide its slope
_LEAST_SLOPE = 0.01


def fit_isotonic(p: Floats, n: Floats, positives: Floats) -> Curve:
    """Kept as far from 0 and 1 as so many pairs can vouch for."""
    from sklearn.isotonic import IsotonicRegression

    margin = 1 / (n.sum() + 2)
    fit = IsotonicRegression(y_min=margin, y_max=1 - margin).fit(p, positives / n, sample_weight=n)
    raw = np.unique(np.r_[0.0, fit.X_thresholds_, 1.0])
    return Curve.of_points(raw, np.interp(raw, fit.X_thresholds_, fit.y_thresholds_))


def fit_platt(p: Floats, n: Floats, positives: Floats) -> Curve:
    """With Platt's softened targets, so that separated classes give a finite line."""
    from sklearn.linear_model import LogisticRegression

    negatives = n - positives
    ones = positives * (positives.sum() + 1) / (positives.sum() + 2) + negatives / (negatives.sum() + 2)
    logits = logit(p).clip(-_SURE_LOGIT, _SURE_LOGIT)
    centre = n @ logits / n.sum()
    fit = LogisticRegression(C=100).fit(
        np.tile(logits - centre, 2)[:, None], np.repeat([1, 0], len(n)), sample_weight=np.r_[ones, n - ones]
    )
    slope = float(fit.coef_[0, 0])
    level = fit.intercept_[0] if slope > 0 else np.log(ones.sum() / (n - ones).sum())
    line = level + max(slope - _LEAST_SLOPE, 0) * (KNOTS.clip(-_SURE_LOGIT, _SURE_LOGIT) - centre)
    return Curve.of_logits(line + _LEAST_SLOPE * (KNOTS - centre))


class Classic(Struct, tag="classic", array_like=True):
    isotonic: bool
    cells: Floats = field(default_factory=lambda: np.zeros((4, 0)))  # step, p, n and positives, oldest first
    shock_variance: float = 0.0
    candidate: Curve | None = None
    fitted_on: tuple[int, int] = (0, 0)  # steps [start, stop)

    def trial_is_over(self, step: int) -> bool:
        return self.candidate is None or step + 1 >= self.fitted_on[1] + WEEK_STEPS

    def learn(self, step: int, pairs: Pairs) -> None:
        added = [
            np.full(len(pairs.n), step),
            pairs.p,
            pairs.n * pairs.effective_weight,
            pairs.positives * pairs.effective_weight,
        ]
        cells = np.concatenate((self.cells, added), axis=1)
        enough = np.flatnonzero(cells[2, ::-1].cumsum()[::-1] >= FIT_PAIRS)
        self.cells = cells[:, cells[0] >= cells[0, enough[-1]]] if len(enough) else cells  # whole steps only
        steps, p, n, positives = self.cells
        if self.trial_is_over(step) and n.sum() >= FEWEST_PAIRS and 0 < positives.sum() < n.sum():
            fit = fit_isotonic if self.isotonic and n.sum() >= FEWEST_ISOTONIC_PAIRS else fit_platt
            self.candidate, self.fitted_on = fit(p, n, positives), (int(steps[0]), step + 1)
