"""The gate: a candidate is served only after it has beaten the served table on pairs that it was not fitted on."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec import field as stored

from monitor.arrays import Floats
from monitor.calibration.pairs import Pairs
from monitor.calibration.table import MARGIN, Table
from monitor.stats.logistic import NOTHING
from monitor.sums.bins import BINS


class GateState(Struct, array_like=True):
    lead: float = 0.0
    briers: Floats = stored(default_factory=lambda: np.zeros(3))  # sums over the trial: raw, served, candidate
    trial: Floats = stored(default_factory=lambda: np.zeros((2, BINS)))  # by bin: pairs, and the sum of p
    traffic: Floats = stored(default_factory=lambda: np.zeros((2, BINS)))  # the same, of recent steps


class Trial(NamedTuple):
    """How the candidates stand after a step, on the steps since their lead was last zero."""

    lead: float
    briers: tuple[float, float, float]
    first: int  # the place of the trial's first step, or -1 if it began before the steps that were scored

    def is_ahead(self, needed_lead: float) -> bool:
        return self.lead > needed_lead and self.briers[2] < self.briers[1]


@dataclass
class Gate:
    """A CUSUM (Page, 1954) of the candidates' lead in log loss: `lead = max(0, lead + served loss - candidate's loss)`.

    A trial is the steps since the lead last stood at zero. `traffic_kept` is the share of the recent forecasts' weight
    that is left after each step.

    >>> pairs = Pairs.of_sums(np.arange(2), np.array([120, 120]), np.tile([[10.0], [5.0], [9.0], [10.0]], 2))
    >>> raw, halves = Table([0, 1], [0, 1]), Table([0, 1], [0.5, 0.5])
    >>> [round(trial.lead, 1) for trial in Gate().score(pairs, raw, halves)]
    [5.1, 10.2]
    """

    state: GateState = field(default_factory=GateState)
    traffic_kept: float = 0.9

    def score(self, pairs: Pairs, served: Table, candidate: Table) -> list[Trial]:
        """How the trial stands after each of these steps. Nothing changes until `count` is called."""
        forecasts = np.array([pairs.p, served.apply(pairs.p), candidate.apply(pairs.p)])
        losses = pairs.losses(forecasts[1:])
        lead, (raw, old, new), first = self.state.lead, self.state.briers.tolist(), -1
        trials: list[Trial] = []
        for gain, briers in zip((losses[0] - losses[1]).tolist(), pairs.brier_sums(forecasts).T.tolist(), strict=True):
            if not lead:
                raw = old = new = 0.0
                first = len(trials)
            raw, old, new = raw + briers[0], old + briers[1], new + briers[2]
            lead = max(0.0, lead + gain)
            trials.append(Trial(lead, (raw, old, new), first))
        return trials

    def count(self, pairs: Pairs, trial: Trial) -> None:
        """Take in steps that were scored, with the trial as it stood after the last of them."""
        state = self.state
        state.lead = trial.lead
        state.briers = np.array(trial.briers)
        state.trial = (trial.first < 0) * state.trial + _by_bin(pairs[max(trial.first, 0) :], 1.0)
        kept = self.traffic_kept ** np.arange(len(pairs), -1, -1)
        state.traffic = kept[0] * state.traffic + _by_bin(pairs, pairs.for_each_row(kept[1:]))

    def distance(self, old: Table, new: Table) -> tuple[float, float]:
        """The root mean square move of recent forecasts: in probability, and in logits weighted by information."""
        n, p = _occupied(self.state.traffic)
        before, after = old.apply(p), new.apply(p)
        squares = (after - before) ** 2
        if not squares.any():
            return 0.0, 0.0
        middle = (before + after) / 2
        variances = np.maximum(middle * (1 - middle), MARGIN)
        return float(np.sqrt(n @ squares / n.sum())), float(np.sqrt(n @ (squares / variances) / (n @ variances)))


def _by_bin(pairs: Pairs, weights: Floats | float) -> Floats:
    counts = pairs.count * weights
    return np.array([np.bincount(pairs.bins, counts, BINS), np.bincount(pairs.bins, counts * pairs.p, BINS)])


def _occupied(sums: Floats) -> tuple[Floats, Floats]:
    """Counts and mean p, of the bins that have any."""
    n, p = sums.compress(sums[0] > NOTHING, axis=1)
    return n, p / n


def flips(sums: Floats, old: Table, new: Table, thresholds: tuple[float, ...]) -> dict[str, int]:
    """How many of a trial's forecasts are on the other side of each threshold under the new table."""
    n, p = _occupied(sums)
    return {f"{at:g}": round(float(n @ ((old.apply(p) >= at) != (new.apply(p) >= at)))) for at in thresholds}
