"""Which steps can be judged: those whose outstanding outcomes can no longer bias them.

Where positives resolve in a day and negatives in twenty, the last twenty days look far too good. A step is ripe when
nearly all of its forecasts have an outcome, or when it is older than the wait and lacks no more of them than usual.
Ages are measured by the newest resolution time, so nothing ripens while outcomes are not coming.
"""

from dataclasses import dataclass
from math import ceil

import numpy as np

from monitor.arrays import Floats, Ints, Mask
from monitor.drift.wait import Wait, WaitRule, first_forecast
from monitor.settings import JoinSettings
from monitor.sums.arrivals import Arrivals
from monitor.sums.history import SLOTS_PER_STEP, History
from monitor.sums.periods import WINDOW_STEPS, Period
from monitor.sums.series import Series

NEVER = -(2**62)  # in place of a step, where there is none
# Learning the wait is costly, so it is redone only when the clock or the pairs have moved by a share of a step, and
# only every few steps while steps complete before their wait is out.
_RELEARN_SHARE, _ROUTINE_STEPS = 1 / 16, 8


@dataclass(frozen=True, slots=True)
class Ripeness:
    newest: int | None = None  # the newest ripe step; the open one where outcomes come promptly
    settled: int | None = None  # the newest step that is ripe and over
    wait_ms: float | None = None  # None until the data show it
    coverage: float | None = None  # the share of the window's forecasts that have an outcome

    @property
    def window(self) -> Period:
        """Empty while nothing is ripe."""
        return Period(0, 0) if self.newest is None else Period.window_before(self.newest + 1)


@dataclass
class Ripener:
    """Follows one stream's ripeness.

    prompt_steps: with a wait this short, the open step belongs to the window.
    pooled_forecasts: missing outcomes are also counted over as many steps as hold this many forecasts.
    chance_errors, usual_margin: a step is short once it lacks that many standard errors, and this share, beyond usual.
    """

    join: JoinSettings
    rule: WaitRule = WaitRule()
    prompt_steps: float = 0.25
    pooled_forecasts: int = 40
    chance_errors: float = 3.0
    usual_margin: float = 0.25

    def __post_init__(self) -> None:
        self.wait = Wait()
        self.clock = -np.inf  # the newest resolution time, in steps
        self._learned_at = -np.inf
        self._learned_pairs = 0.0

    def update(self, history: History, now_ms: int) -> Ripeness:
        steps, sums = history.by_step()
        if history.newest_outcome_ms is None or not len(steps):
            return Ripeness()
        self.clock = min(history.newest_outcome_ms, now_ms) / history.step_ms
        n, positives = sums["n"], sums["positives"]
        emitted = sums["emitted"] - sums["unobserved"]  # nothing more will come of those
        ripe = int(self._count_ripe(steps, n, positives, emitted, self.clock))
        if self._should_learn(history, steps, n, ripe):
            self.wait = self.rule.learn(history, self.clock, self.join)
            ripe = int(self._count_ripe(steps, n, positives, emitted, self.clock))
        # A step is over once a later forecast is seen, or the clock has passed its end.
        is_over = now_ms >= (steps[-1] + 1) * history.step_ms
        settled = ripe - (ripe == len(steps) and not is_over)
        if self.wait.steps is not None and self.wait.steps <= self.prompt_steps:
            ripe = max(ripe, min(int(steps.searchsorted(self.clock, "right")), ripe + 2))
        wait_ms = None if self.wait.steps is None else self.wait.steps * history.step_ms
        if not ripe:
            return Ripeness(wait_ms=wait_ms)
        window = slice(int(steps.searchsorted(steps[ripe - 1] + 1 - WINDOW_STEPS)), ripe)
        resolved = float(n[window].sum())
        coverage = resolved / max(float(emitted[window].sum()), resolved) if resolved else 0.0
        return Ripeness(int(steps[ripe - 1]), int(steps[settled - 1]) if settled else None, wait_ms, coverage)

    def relearn_wait(self) -> None:
        """Learn the wait again at the next update: outcomes have come later than it allowed for."""
        self._learned_at = -np.inf

    def settled_at(self, series: Series, moments_ms: Ints, arrivals: Arrivals, before: Ripeness) -> Ints:
        """The newest settled step, or NEVER, at each of some moments since the last update, which gave `before`.

        The wait stays as it was learned then.
        """
        known = NEVER if before.settled is None else before.settled
        steps, sums = series.by_step()
        first = int(steps.searchsorted(known, "right"))
        if first == len(steps):
            return np.full(len(moments_ms), known)
        rows = slice(max(0, first - self._pooled_steps), None)
        to_come = arrivals.still_to_come(steps[rows], len(moments_ms))
        n, positives = sums["n"][rows] - to_come[0], sums["positives"][rows] - to_come[1]
        resolved = np.full(len(moments_ms), self.clock)
        np.maximum.at(resolved, arrivals.moment, arrivals.resolved_ms / series.step_ms)
        now = moments_ms / series.step_ms
        clock = np.minimum(np.maximum.accumulate(resolved), now)[:, None]
        ripe = self._count_ripe(steps[rows], n, positives, sums["emitted"][rows], clock, first - rows.start)
        settled = np.minimum(rows.start + ripe, steps.searchsorted(now - 1, "right"))
        return np.where(settled > first, steps[settled - 1], known)

    def ripe_slots(self, step: int, n: Floats, emitted: Floats, positives: Floats) -> int:
        """How many of a step's slots, from its first, are ripe and over."""
        over = int(np.floor((self.clock - step) * SLOTS_PER_STEP))
        wait = np.inf if self.wait.steps is None else self.wait.steps
        old = int(max(0, (self.clock - wait - step) * SLOTS_PER_STEP))
        return min(over, old + int(_leading(self._is_complete(n, emitted, positives)[old:])))

    def is_short(self, n: Floats, emitted: Floats) -> Mask:
        """Whether more outcomes are missing than usual, by enough to pass for a drift."""
        usual = self.wait.usual_missing * emitted
        chance = self.chance_errors * np.sqrt(usual * (1 - self.wait.usual_missing) / self.join.sample)
        harmless = self.rule.tolerable_bias * self.wait.rarer_share * n
        short: Mask = emitted - n > (1 + self.usual_margin) * usual + chance + harmless + 1e-6
        return short

    def _count_ripe(
        self, steps: Ints, n: Floats, positives: Floats, emitted: Floats, clock: float | Floats, known: int = 0
    ) -> Ints:
        """How many steps are ripe, counting from the first. Sums are (..., steps), and `known` are ripe already."""
        is_ripe = self._is_complete(n, emitted, positives)
        is_ripe[..., :known] = True
        if self.wait.steps is not None and ((overdue := clock - self.wait.steps - (steps + 1)) >= 0)[~is_ripe].any():
            # A step that is past its wait and has its usual share of outcomes vouches for all before it.
            is_short = self.is_short(n, emitted) | self.is_short(self._pooled(n), self._pooled(emitted))
            is_sound = (overdue >= self.rule.patience_steps) | ((overdue >= 0) & ~is_short)
            is_ripe |= np.logical_or.accumulate(is_sound[..., ::-1], axis=-1)[..., ::-1]
        return _leading(is_ripe)

    def _is_complete(self, n: Floats, emitted: Floats, positives: Floats) -> Mask:
        return emitted - n <= self.rule.negligible_bias * np.minimum(positives, n - positives) + 1e-6

    @property
    def _pooled_steps(self) -> int:
        return max(1, ceil(self.pooled_forecasts / self.wait.forecasts_a_step))

    def _pooled(self, sums: Floats) -> Floats:
        """Each step's sum with those of the few before it."""
        running = sums.cumsum(axis=-1)
        running[..., self._pooled_steps :] -= running[..., : -self._pooled_steps].copy()
        return running

    def _should_learn(self, history: History, steps: Ints, n: Floats, ripe: int) -> bool:
        age = self.clock - first_forecast(history)
        moved = abs(self.clock - self._learned_at)
        is_overdue = self.wait.steps is None or (ripe < len(steps) and steps[ripe] + 1 + self.wait.steps <= self.clock)
        if not is_overdue and age > self.rule.patience_steps and moved < _ROUTINE_STEPS:
            return False
        pairs = float(n.sum())
        step_pairs = float(n[-WINDOW_STEPS:].mean())
        if moved <= _RELEARN_SHARE * min(1.0, age) and abs(pairs - self._learned_pairs) <= _RELEARN_SHARE * step_pairs:
            return False
        self._learned_at = self.clock
        self._learned_pairs = pairs
        return True


def _leading(flags: Mask) -> Ints:
    """How many are true before the first that is not, along the last axis."""
    count: Ints = np.logical_and.accumulate(flags, axis=-1).sum(axis=-1)
    return count
