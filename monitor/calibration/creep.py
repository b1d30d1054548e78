"""A calibrator that pulls the same way, ever further, is hiding a model that keeps getting worse."""

import numpy as np
from msgspec import Struct

from monitor.arrays import Floats
from monitor.calibration.table import Curve

MONTH_STEPS, MONTHS = 30, 3


class Creep(Struct, array_like=True):
    due: int
    curves: list[Curve] = []  # as served at the turn of each of the last months

    def observe(self, steps: list[int], served: Curve) -> None:
        for step in steps:
            if step >= self.due:
                self.due = step + MONTH_STEPS
                self.curves = [*self.curves[-MONTHS:], served]

    def pull(self, n: Floats, p: Floats, each_month: float = 0.035, in_all: float = 0.2) -> tuple[float, float] | None:
        """If it is creeping on these forecasts: the root mean square correction three months ago, and now.

        It must have grown by these many logits, which are about 0.7 and 4 points of probability.
        """
        if len(self.curves) <= MONTHS or not n.sum():
            return None
        weights = n / n.sum()
        corrections = np.array([curve.table().apply(p) - p for curve in self.curves])
        size = np.sqrt(weights @ corrections[-1] ** 2)
        if not size:
            return None
        along = corrections @ (weights * corrections[-1]) / size
        served = p + corrections[-1]
        in_logits = along / np.sqrt(weights @ (served * (1 - served)) ** 2)
        is_creeping = (np.diff(in_logits) > each_month).all() and in_logits[-1] - max(in_logits[0], 0) > in_all
        return (max(0.0, float(along[0])), float(size)) if is_creeping else None
