"""A candidate is served only after it has beaten both what is served and raw forecasts, on later pairs."""

import numpy as np
from msgspec import Struct, field

from monitor.arrays import Floats
from monitor.calibration.pairs import Pairs
from monitor.calibration.table import KNOTS, MARGIN, Curve, Table
from monitor.stats.logistic import NOTHING
from monitor.sums.bins import BINS, logit, sigmoid

# The lead in log loss that a candidate needs, in nats: to replace raw forecasts, and to replace another table.
FIRST_LEAD, NEXT_LEAD = 2.5, 0.1
USEFUL_MOVE = 0.02  # root mean square, in logits: under half a point of probability is not worth a version
_TRAFFIC_KEPT = 0.9
_KNOT_P = sigmoid(KNOTS)


class Gate(Struct, array_like=True):
    """A CUSUM of the candidates' lead. A trial is the steps since it last stood at zero."""

    lead: float = 0.0
    briers: Floats = field(default_factory=lambda: np.zeros(3))  # sums over the trial: raw, served, candidate
    trial: Floats = field(default_factory=lambda: np.zeros((2, BINS)))  # by bin: n, and the sum of p
    traffic: Floats = field(default_factory=lambda: np.zeros((2, BINS)))  # the same, of recent steps

    def score(self, pairs: Pairs, served: Table, candidate: Table, shock_variance: float) -> None:
        forecasts = np.array([pairs.p, served.apply(pairs.p), candidate.apply(pairs.p)])
        served_loss, candidate_loss = pairs.losses(forecasts[1:], shock_variance).tolist()
        sums = np.zeros((2, BINS))
        sums[0][pairs.bins], sums[1][pairs.bins] = pairs.n, pairs.n * pairs.p
        self.traffic = _TRAFFIC_KEPT * self.traffic + sums
        goes_on = self.lead > 0
        self.trial, self.briers = goes_on * self.trial + sums, goes_on * self.briers + pairs.brier_sums(forecasts)
        self.lead = max(0.0, self.lead + served_loss - candidate_loss)

    def is_ahead(self, needed_lead: float) -> bool:
        return self.lead > needed_lead and bool(self.briers[2] < self.briers[1])

    @property
    def beats_raw(self) -> bool:
        return bool(self.briers[2] < self.briers[0])

    def distance(self, old: Table, new: Table) -> tuple[float, float]:
        """The root mean square move of recent forecasts: in probability, and in logits weighted by information."""
        n, p = occupied(self.traffic)
        before, after = old.apply(p), new.apply(p)
        squares, middle = (after - before) ** 2, (before + after) / 2
        if not squares.any():
            return 0.0, 0.0
        variances = np.maximum(middle * (1 - middle), MARGIN)
        return float(np.sqrt(n @ squares / n.sum())), float(np.sqrt(n @ (squares / variances) / (n @ variances)))


def occupied(sums: Floats) -> tuple[Floats, Floats]:
    """Counts and mean p, of the bins that have any."""
    n, p = sums.compress(sums[0] > NOTHING, axis=1)
    return n, p / n


def flips(sums: Floats, old: Table, new: Table, thresholds: tuple[float, ...]) -> dict[str, int]:
    """How many of these forecasts are on the other side of each threshold under the new table."""
    n, p = occupied(sums)
    return {f"{at:g}": round(float(n @ ((old.apply(p) >= at) != (new.apply(p) >= at)))) for at in thresholds}


def blend(old: Table, new: Curve, share: float) -> Curve:
    """`share` of the new table's probability, and the rest of the old one's."""
    if share >= 1:
        return new
    table = new.table()
    raw = np.union1d(old.raw, table.raw) if new.points else _KNOT_P
    mixed = share * table.apply(raw) + (1 - share) * old.apply(raw)
    return Curve.of_points(raw, mixed) if new.points else Curve.of_logits(logit(mixed))
