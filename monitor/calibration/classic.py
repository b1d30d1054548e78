"""The textbook recipe: isotonic regression or Platt scaling, refitted weekly on about the last 300 pairs."""

from dataclasses import dataclass

import numpy as np
from msgspec import Struct
from msgspec import field as stored

from monitor.arrays import Floats
from monitor.calibration.pairs import Pairs
from monitor.calibration.table import KNOTS, LEAST_SLOPE, Curve
from monitor.sums.bins import logit

WEEK_STEPS = 7
_SURE_LOGIT = 8.0  # Platt's line sees 0 and 1 here, or they would decide its slope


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
    line = level + max(slope - LEAST_SLOPE, 0) * (KNOTS.clip(-_SURE_LOGIT, _SURE_LOGIT) - centre)
    return Curve.of_logits(line + LEAST_SLOPE * (KNOTS - centre))


class ClassicState(Struct, tag="classic", array_like=True):
    isotonic: bool
    cells: Floats = stored(default_factory=lambda: np.zeros((4, 0)))  # step, p, n and positives, oldest first
    shock_variance: float = 0.0
    candidate: Curve | None = None
    fitted_on: tuple[int, int] = (0, 0)  # steps [start, stop)


@dataclass
class Classic:
    """Refits once a week on the newest whole steps that hold `fit_pairs`, if they have both classes and `fewest_pairs`.

    Isotonic regression (Zadrozny and Elkan, 2002) gives way to Platt scaling (Platt, 1999) below `isotonic_pairs`.

    >>> sums = np.array([[50.0, 50.0], [20.0, 30.0], [10.0, 40.0], [50.0, 50.0]])
    >>> learner = Classic(ClassicState(isotonic=False))
    >>> learner.learn(Pairs.of_sums(np.array([0, 0]), np.array([80, 110]), sums))
    1
    >>> round(learner.state.candidate.table()(0.8), 2)
    0.6
    """

    state: ClassicState
    fit_pairs: int = 300
    isotonic_pairs: int = 200
    fewest_pairs: int = 30

    def may_promote(self, step: int) -> bool:
        return self.state.candidate is None or step + 1 >= self.state.fitted_on[1] + WEEK_STEPS

    def learn(self, pairs: Pairs) -> int:
        state = self.state
        due = next((n for n, step in enumerate(pairs.steps.tolist(), 1) if self.may_promote(step)), None)
        pairs = pairs[:due]
        cells = np.concatenate((state.cells, [pairs.for_each_row(pairs.steps), pairs.p, pairs.n, pairs.positives]), 1)
        enough = np.flatnonzero(cells[2, ::-1].cumsum()[::-1] >= self.fit_pairs)
        state.cells = cells[:, cells[0] >= cells[0, enough[-1]]] if len(enough) else cells
        steps, p, n, positives = state.cells
        if due and n.sum() >= self.fewest_pairs and 0 < positives.sum() < n.sum():
            fit = fit_isotonic if state.isotonic and n.sum() >= self.isotonic_pairs else fit_platt
            state.candidate = fit(p, n, positives)
            state.fitted_on = int(steps[0]), int(steps[-1]) + 1
        return len(pairs)
