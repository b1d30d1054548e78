"""The reliability diagram of a period: how often things happened, against what was forecast and what was served."""

from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats, Ints
from monitor.stats.batch import Runs
from monitor.stats.correlation import repetition, variance_inflation
from monitor.sums.bins import BINS, DECILE_OF_BIN, DECILES
from monitor.sums.periods import Period
from monitor.sums.series import Series
from monitor.web.page.axes import Axis, path, value_axis

Z_95 = 1.96
CROWDED = 0.6  # where one decile holds more of the pairs than this, deciles would hide the curve
PAIRS_PER_GROUP = 20  # with fewer on average, deciles would show only noise
FEWEST_GROUPS, MOST_GROUPS = 2, 8  # where they replace deciles
TRUSTED_WIDTH = 0.4  # a group whose interval is wider says little: it is drawn faintly and the line passes it by


class Group(NamedTuple):
    n: float
    forecast: float
    served: float
    observed: float
    low: float
    high: float

    @property
    def is_faint(self) -> bool:
        return self.high - self.low > TRUSTED_WIDTH


class Diagram(NamedTuple):
    axis: Axis
    groups: list[Group]
    by_decile: bool

    def line(self, across: str) -> str:
        return path((self.axis.x(getattr(g, across)), self.axis.y(g.observed)) for g in self.groups if not g.is_faint)


def reliability(history: Series, period: Period) -> Diagram | None:
    by_bin = history.cells.total(BINS, *period)[0]
    if not by_bin.any():
        return None
    fullest, total = np.bincount(DECILE_OF_BIN, by_bin, DECILES).max(), by_bin.sum()
    by_decile = bool(fullest <= CROWDED * total and total >= DECILES * PAIRS_PER_GROUP)
    _, by_step = history.cells.dense(DECILE_OF_BIN if by_decile else _equal_groups(by_bin), *period, fields=5)
    by_step = by_step[:, :, by_step[0].any(axis=0)]
    n, positives, p, _, calibrated = by_step.sum(axis=1)
    forecast, observed = p / n, positives / n

    residuals = by_step[1] - by_step[2] - by_step[0] * (observed - forecast)
    binomial, repeats = n * observed * (1 - observed), repetition(history, *period)
    variance = binomial * repeats * variance_inflation(residuals, binomial[None] * repeats, Runs([len(residuals)]))[0]
    low, high = wilson(observed, n / np.divide(variance, binomial, out=np.full_like(n, repeats), where=binomial > 0))

    groups = [Group(*row) for row in np.array([n, forecast, calibrated / n, observed, low, high]).T.tolist()]
    shown = np.concatenate((forecast, calibrated / n, observed, low, high))
    return Diagram(value_axis(shown.tolist(), intervals=5), groups, by_decile)


def wilson(rate: Floats, n: Floats) -> tuple[Floats, Floats]:
    """Wilson's 95% interval, which stays honest at rates of 0 and 1."""
    pull = Z_95**2 / n
    reach = np.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    return np.clip((rate + pull / 2 - reach) / (1 + pull), 0, 1), np.clip((rate + pull / 2 + reach) / (1 + pull), 0, 1)


def _equal_groups(by_bin: Floats) -> Ints:
    middles = (by_bin.cumsum() - by_bin / 2) / by_bin.sum()
    return np.asarray(middles * np.clip(by_bin.sum() // PAIRS_PER_GROUP, FEWEST_GROUPS, MOST_GROUPS), np.int64)
