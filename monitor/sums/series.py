"""The series: sums by step and bin for one set of forecasts, such as a stream or a part of one.

Scores, the detector and the learner take a series, and know nothing of what it stands for. A pair belongs to the step
in which it was predicted. Fields other than `pairs` are weighted by the inverse of the join's sampling rate.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from monitor.arrays import Floats, Ints, Mask
from monitor.sums.rollup import RollUp
from monitor.sums.table import SumTable

# By step and bin: pairs, and the sums of their outcomes, p, logit p and served p.
CELL_FIELDS = ("n", "positives", "p", "logit", "calibrated")
# By step: pairs and their losses; forecasts seen (`emitted`), those still `waiting`, the sum of the latter's p, and
# those that stayed silent where their report may have been lost (`unobserved`).
STEP_FIELDS = (
    *("n", "positives", "pairs", "squared_weight", "brier", "calibrated_brier", "log_loss"),
    *("emitted", "waiting", "waiting_p", "unobserved"),
)


class Series:
    def __init__(self, step_ms: int, design_effect: float = 1.0, rolled_up: RollUp | None = None) -> None:
        self.step_ms = step_ms
        self.cells = SumTable(CELL_FIELDS)
        self.steps = SumTable(STEP_FIELDS)
        self.rolled_up = rolled_up or RollUp()
        self._design_effect = design_effect

    @property
    def design_effect(self) -> float:
        """How many pairs carry the information of one, because they share outcomes."""
        return self._design_effect

    def by_step(self, start: int | None = None, stop: int | None = None) -> tuple[Ints, dict[str, Floats]]:
        """The steps that have forecasts, and the `steps` table by field name."""
        steps, values = self.steps.periods(start, stop)
        return steps, dict(zip(STEP_FIELDS, values, strict=True))


HistoriesOf = Callable[[Sequence[str]], Iterable[Series]]  # gives the series of the named streams, in order


def is_observed(sums: dict[str, Floats]) -> Mask:
    """The steps that have no unobserved forecast. The pairs of the others are all of one class, and look like drift."""
    return sums["unobserved"] < 0.5


def effective_share(n: Floats, squared_weight: Floats) -> Floats:
    """What to multiply weighted sums by so that they carry only the information of the sample (Kish). 1 unsampled."""
    return np.divide(n, squared_weight, out=np.ones(n.shape), where=squared_weight > 0)
