"""Which steps can be judged: those whose outstanding outcomes can no longer bias them.

Where positives resolve in a day and negatives in twenty, the last twenty days look far too good. A step is ripe when
nearly all of its forecasts have an outcome, or when it is older than the wait and lacks no more of them than usual.
Ages are measured by the newest resolution time, so nothing ripens while outcomes are not coming.
"""

from dataclasses import dataclass

import numpy as np

from monitor.arrays import Floats, Ints, Mask
from monitor.settings import JoinSettings
from monitor.sums.arrivals import Arrivals
from monitor.sums.bins import BINS, DELAY_BUCKETS, DELAY_EDGES
from monitor.sums.history import SLOTS_PER_STEP, History
from monitor.sums.periods import WINDOW_STEPS, Period
from monitor.sums.series import Series

# Missing outcomes are counted against the rarer class: were they all of that class, this is the bias in logits.
NEGLIGIBLE_BIAS = 0.02
TOLERABLE_BIAS = 0.1  # about the smallest shift that pages
PATIENCE_STEPS = 32  # how long outcomes that are missing for no known reason hold steps back: one monthly batch
LEARNING_STEPS = 120  # the wait is learned from this many steps, and the later ones whose outcomes may yet come
LONGEST_REACH_STEPS = 4096  # at most so many of the latter
PROMPT_STEPS = 0.25  # with a wait this short, the open step belongs to the window
QUIET_FACTOR = 4  # outcomes have ended once none has come for this many times the wait
PLAUSIBLE_LOGITS = 0.3  # resolved pairs this near their forecasts do not look like one class arriving first
RELEARN_SHARE = 1 / 16  # of a step, or of a younger stream's age
ROUTINE_STEPS = 8  # between relearnings, while steps complete before their wait is out
NEVER = -(2**62)  # in place of a step, where there is none
_POOLED_FORECASTS = 40  # coverage is judged on at least this many
_BUCKET_STARTS = np.r_[0.0, DELAY_EDGES]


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


def ripeness_of(history: History, now_ms: int, join: JoinSettings | None = None) -> Ripeness:
    return Ripener(join or JoinSettings()).update(history, now_ms)


class Ripener:
    """Follows one stream's ripeness. Learning the wait is the costly part, so it is redone only as the clock moves."""

    def __init__(self, join: JoinSettings) -> None:
        self._join = join
        self._learned_at = -np.inf
        self._learned_pairs = 0.0
        self._pooled_steps = 1  # that hold _POOLED_FORECASTS
        self.wait_steps: float | None = None
        self.usual_missing = 0.0  # the share of forecasts that never get an outcome
        self.rarer_share = 0.5  # of the outcomes
        self.clock = -np.inf  # in steps

    def update(self, history: History, now_ms: int) -> Ripeness:
        steps, sums = history.by_step()
        if history.newest_outcome_ms is None or not len(steps):
            return Ripeness()
        self.clock = min(history.newest_outcome_ms, now_ms) / history.step_ms
        sums["emitted"] = sums["emitted"] - sums["unobserved"]  # nothing more will come of those
        n, emitted = sums["n"], sums["emitted"]
        ripe = int(self._count_ripe(steps, n, sums["positives"], emitted, self.clock))
        if self._should_learn(history, steps, n, ripe):
            self._learn(history, steps, sums, _first_forecast(history, steps))
            ripe = int(self._count_ripe(steps, n, sums["positives"], emitted, self.clock))
        # A step is over once a later forecast is seen, or the clock has passed its end.
        is_over = now_ms >= (steps[-1] + 1) * history.step_ms
        settled = ripe - (ripe == len(steps) and not is_over)
        if self.wait_steps is not None and self.wait_steps <= PROMPT_STEPS:
            ripe = max(ripe, min(int(steps.searchsorted(self.clock, "right")), ripe + 2))
        wait_ms = None if self.wait_steps is None else self.wait_steps * history.step_ms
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
        n, positives = [[sums["n"][rows]], [sums["positives"][rows]]] - arrivals.still_to_come(
            steps[rows], len(moments_ms)
        )
        resolved = np.full(len(moments_ms), self.clock)
        np.maximum.at(resolved, arrivals.moment, arrivals.resolved_ms / series.step_ms)
        now = moments_ms / series.step_ms
        clock = np.minimum(np.maximum.accumulate(resolved), now)[:, None]
        ripe = self._count_ripe(steps[rows], n, positives, sums["emitted"][rows], clock, first - rows.start)
        settled = np.minimum(rows.start + ripe, steps.searchsorted(now - 1, "right"))
        return np.where(settled > first, steps[settled - 1], known)

    def _count_ripe(
        self, steps: Ints, n: Floats, positives: Floats, emitted: Floats, clock: float | Floats, known: int = 0
    ) -> Ints:
        """How many steps are ripe, counting from the first. Sums are (..., steps), and `known` are ripe already."""
        is_ripe = _is_complete(n, emitted, positives)
        is_ripe[..., :known] = True
        if self.wait_steps is not None and ((overdue := clock - self.wait_steps - (steps + 1)) >= 0)[~is_ripe].any():
            # A step that is past its wait and has its usual share of outcomes vouches for all before it.
            is_short = self.is_short(n, emitted) | self.is_short(self._pooled(n), self._pooled(emitted))
            is_sound = (overdue >= PATIENCE_STEPS) | ((overdue >= 0) & ~is_short)
            is_ripe |= np.logical_or.accumulate(is_sound[..., ::-1], axis=-1)[..., ::-1]
        count: Ints = np.logical_and.accumulate(is_ripe, axis=-1).sum(axis=-1)
        return count

    def _pooled(self, sums: Floats) -> Floats:
        """Each step's sum with those of the few before it."""
        running = sums.cumsum(axis=-1)
        running[..., self._pooled_steps :] -= running[..., : -self._pooled_steps].copy()
        return running

    def _should_learn(self, history: History, steps: Ints, n: Floats, ripe: int) -> bool:
        age, moved = self.clock - _first_forecast(history, steps), abs(self.clock - self._learned_at)
        is_overdue = self.wait_steps is None or (ripe < len(steps) and steps[ripe] + 1 + self.wait_steps <= self.clock)
        if not is_overdue and age > PATIENCE_STEPS and moved < ROUTINE_STEPS:
            return False  # the wait holds nothing back
        pairs = float(n.sum())
        step_pairs = float(n[-WINDOW_STEPS:].sum()) / min(len(n), WINDOW_STEPS)
        if moved <= RELEARN_SHARE * min(1.0, age) and abs(pairs - self._learned_pairs) <= RELEARN_SHARE * step_pairs:
            return False
        self._learned_at, self._learned_pairs = self.clock, pairs
        return True

    def ripe_slots(self, step: int, n: Floats, emitted: Floats, positives: Floats) -> int:
        """How many of a step's slots, from its first, are ripe and over."""
        over = int(np.floor((self.clock - step) * SLOTS_PER_STEP))
        old = 0 if self.wait_steps is None else int(np.floor((self.clock - self.wait_steps - step) * SLOTS_PER_STEP))
        old = max(old, 0)
        return min(over, old + _leading(_is_complete(n[old:], emitted[old:], positives[old:])))

    def is_short(self, n: Floats, emitted: Floats) -> Mask:
        """Whether more outcomes are missing than usual, by enough to pass for a drift."""
        usual = self.usual_missing * emitted
        chance = 3 * np.sqrt(usual * (1 - self.usual_missing) / self._join.sample)
        short: Mask = emitted - n > 1.25 * usual + chance + TOLERABLE_BIAS * self.rarer_share * n + 1e-6
        return short

    def _learn(self, history: History, steps: Ints, sums: dict[str, Floats], first: float) -> None:
        # Forecasts may be read far ahead of their outcomes; those from after the clock say nothing of delays.
        stop = max(1, int(steps.searchsorted(self.clock, "right")))
        longest = self._join.max_wait / history.step_ms
        recent = slice(max(0, stop - LEARNING_STEPS - int(min(longest, LONGEST_REACH_STEPS))), stop)
        steps, n, positives = steps[recent], sums["n"][recent], sums["positives"][recent]
        emitted = np.maximum(sums["emitted"][recent], n)
        if self._join.horizon is None:
            wait = min(_measure_wait(history, steps, emitted, first, self.clock), longest)
        else:
            wait = self._join.horizon / history.step_ms
        old = int(steps.searchsorted(self.clock - wait - 1, "right"))
        known = slice(0, old or len(steps))
        resolved, rate = float(n[known].sum()), float(positives[known].sum() / max(n[known].sum(), 1e-9))
        self.rarer_share = min(rate, 1 - rate)
        missing = float(emitted[known].sum()) - resolved

        age = self.clock - first
        is_believed = (
            self._join.horizon is not None
            or missing <= TOLERABLE_BIAS * self.rarer_share * resolved + 1e-6
            or age > min(wait + PATIENCE_STEPS, longest)
            or (age > QUIET_FACTOR * wait and _looks_unbiased(history, steps[: (known.stop + 1) // 2]))
        )
        self.wait_steps = wait if is_believed else None
        if not is_believed or not old:
            self.usual_missing = missing / max(missing + resolved, 1e-9) if is_believed else 0.0
            return

        # The usual share comes from before the steps in doubt, so that a new gap cannot vouch for itself.
        usual = slice(max(0, old - 2 * PATIENCE_STEPS), max(old - PATIENCE_STEPS, (min(old, PATIENCE_STEPS) + 1) // 2))
        self.usual_missing = 1 - float(n[usual].sum() / max(emitted[usual].sum(), 1e-9))
        self._pooled_steps = min(old, int(np.ceil(_POOLED_FORECASTS * old / max(emitted[:old].sum(), 1.0))))


def _is_complete(n: Floats, emitted: Floats, positives: Floats) -> Mask:
    return emitted - n <= NEGLIGIBLE_BIAS * np.minimum(positives, n - positives) + 1e-6


def _leading(flags: Mask) -> int:
    return len(flags) if np.count_nonzero(flags) == len(flags) else int(flags.argmin())


def _first_forecast(history: History, steps: Ints) -> float:
    return max(float(steps[0]), min(history.first_seen_ms, default=-np.inf) / history.step_ms)


def _measure_wait(history: History, steps: Ints, emitted: Floats, first: float, clock: float) -> float:
    """The age, in steps, by which nearly all outcomes of each class have come.

    Arrivals at each age are divided by the forecasts that have reached that age, resolved or not. Resolved pairs alone
    would hide the slow outcomes behind the many young forecasts.
    """
    arrivals, positives = history.delays.total(DELAY_BUCKETS, int(steps[0]), int(steps[-1]) + 1)
    last = (history.newest_forecast_ms or np.inf) / history.step_ms
    begins = np.maximum(steps, first)
    ends = np.maximum(np.minimum(steps + 1, last), begins + 1e-9)
    so_far = emitted.cumsum()
    knots, counts = np.array([begins, ends]).T.ravel(), np.array([so_far - emitted, so_far]).T.ravel()
    reached = np.maximum(np.interp(clock - _BUCKET_STARTS, knots, counts), np.maximum(arrivals, 1e-9))
    from_here_on = (np.array([positives, arrivals - positives]) / reached)[:, ::-1].cumsum(axis=1)[:, ::-1]
    buckets = int((from_here_on > NEGLIGIBLE_BIAS * from_here_on[:, :1] + 1e-12).any(axis=0).sum())
    return float(DELAY_EDGES[buckets - 1]) if 0 < buckets < DELAY_BUCKETS else np.inf


def _looks_unbiased(history: History, steps: Ints) -> bool:
    n, positives, p = history.cells.total(BINS, int(steps[0]), int(steps[-1]) + 1)[:3].sum(axis=1)
    if min(positives, n - positives, p, n - p) < 1:
        return False
    return bool(abs(np.log(positives / (n - positives) * (n - p) / p)) < PLAUSIBLE_LOGITS)
