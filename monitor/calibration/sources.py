"""Which steps of its streams a pool learns from, and when: the ripe ones, in step with one another."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats, Ints, Mask
from monitor.calibration.member import Member, MemberRules
from monitor.calibration.pairs import Pairs
from monitor.drift.ripeness import NEVER, Ripeness
from monitor.sums.arrivals import Arrivals
from monitor.sums.bins import bin_of, sigmoid
from monitor.sums.history import History
from monitor.sums.periods import WINDOW_STEPS
from monitor.sums.series import effective_share, is_observed
from monitor.sums.table import CELL_BITS, CELL_MASK, sum_by_key

REPLAY_STEPS = 400  # of a backlog, only so many of the newest steps with forecasts are learned
PATIENCE_STEPS = 10  # how far a pool's slowest stream may hold back the others


class Source(NamedTuple):
    """A stream as its pool's trainer saw it at each of some moments. A worker has one moment, which is now."""

    history: History
    settled: Ints  # by moment: the newest step that was ripe and over, or NEVER
    design_effect: float  # as it was known at the first moment
    arrivals: Arrivals = Arrivals()

    @classmethod
    def now(cls, history: History, ripeness: Ripeness) -> "Source":
        return cls(history, np.array([NEVER if ripeness.settled is None else ripeness.settled]), history.design_effect)

    def late_and_recent(self, member: Member) -> tuple[float, float]:
        """At the first moment: the pairs that had come for steps already read, and all those of the last of them."""
        if member.learned is None:
            return 0.0, 0.0
        n = self.history.by_step(None, member.learned + 1)[1]["n"]
        unknown = self.arrivals.weight @ ((self.arrivals.step <= member.learned) & (self.arrivals.moment > 0))
        return float(n.sum() - unknown - member.pairs), float(n[-WINDOW_STEPS:].sum())


def frontier_of(sources: Collection[Source], moments_ms: Ints) -> Ints:
    """By moment: the newest step that every stream has settled, but for those that lag far or have no later step."""
    settled = np.array([source.settled for source in sources])
    newest: Ints = settled.max(axis=0)
    if len(sources) == 1:
        return newest
    is_awaited = (settled >= newest - PATIENCE_STEPS) & [_has_more(source, moments_ms) for source in sources]
    frontier: Ints = np.where(is_awaited, settled, newest).min(axis=0)
    return frontier


def _has_more(source: Source, moments_ms: Ints) -> Mask:
    steps = source.history.by_step()[0]
    return steps.searchsorted(source.settled, "right") < steps.searchsorted(moments_ms / source.history.step_ms)


def read(source: Source, member: Member, frontier: Ints, rules: MemberRules) -> Pairs | None:
    """The unread steps that are fit to learn from, each as it stood when the pool came to it.

    `frontier` never falls. It has the pool's newest step before the first moment, and then after each moment.
    The steps of a stream that lags behind the pool are given the number of the pool's next step.
    """
    history = source.history
    limits = np.maximum.accumulate(
        np.where(frontier[1:] > frontier[:-1], np.minimum(frontier[1:], source.settled), NEVER)
    )
    start = None if member.learned is None else member.learned + 1
    if limits[-1] == NEVER or (start is not None and limits[-1] < start):
        return None
    member.learned = int(limits[-1])
    steps, totals = history.by_step(start, member.learned + 1)
    if not len(steps):
        return None
    moment = limits.searchsorted(steps)
    late = source.arrivals.where((source.arrivals.step >= steps[0]) & (source.arrivals.step <= steps[-1]))
    late = late.where(late.moment > moment[steps.searchsorted(late.step)])
    member.pairs += float(totals["n"].sum() - late.weight.sum())

    too_old = np.maximum(
        steps.searchsorted(frontier[moment], "right") - WINDOW_STEPS,
        moment.searchsorted(moment, "right") - REPLAY_STEPS,
    )
    is_wanted = (np.arange(len(steps)) >= too_old) & is_observed(totals) & (steps >= history.rolled_up.until)
    if not is_wanted.any():
        return None
    first = int(steps[is_wanted.argmax()])
    step, bins, sums = _cells_without(history, first, member.learned + 1, late.where(late.step >= first))
    place = steps.searchsorted(step)
    n, positives, p = sums
    by_step = [np.bincount(place, field, len(steps)) for field in (n, positives, p, p**2 / np.maximum(n, 1e-9))]
    missing_positives = np.bincount(steps.searchsorted(late.step), late.weight * late.p, len(steps)).astype(float)
    if (totals["emitted"] > totals["n"]).any():
        missing_positives += _missing_positives(history, steps)
    weights = effective_share(totals["n"], totals["squared_weight"]) / source.design_effect
    rows = np.array([*by_step, totals["emitted"], missing_positives, weights]).T[is_wanted]
    is_wanted[is_wanted] = [rules.admit(member, *row) for row in rows.tolist()]

    pairs = Pairs.of_sums(step, bins, np.vstack((sums * (weights * is_wanted)[place], n)))
    pairs.steps = np.maximum(pairs.steps, frontier[limits.searchsorted(pairs.steps)] + 1)
    return pairs


def _cells_without(history: History, start: int, stop: int, late: Arrivals) -> tuple[Ints, Ints, Floats]:
    """Steps, bins, and their pairs, positives and sum of p."""
    step, bins, sums = history.cells.rows(start, stop)
    if not len(late.step):
        return step, bins, sums[:3]
    keys = np.concatenate((step << CELL_BITS | bins, late.step << CELL_BITS | bin_of(late.p)))
    keys, sums = sum_by_key(keys, np.hstack((sums[:3], -late.weight * [np.ones(len(late.p)), late.outcome, late.p])))
    return keys >> CELL_BITS, keys & CELL_MASK, sums


def _missing_positives(history: History, steps: Ints) -> Floats:
    """How many positives were forecast among each step's forecasts that have no outcome."""
    step, _, values = history.slices.rows(int(steps[0]), int(steps[-1]) + 1)
    sums = dict(zip(history.slices.fields, values, strict=True))
    expected = (sums["emitted"] - sums["n"]) * sigmoid(sums["emitted_logit"] / np.maximum(sums["emitted"], 1))
    return np.bincount(steps.searchsorted(step), expected, len(steps)).astype(np.float64)
