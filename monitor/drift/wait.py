"""How long a stream's outcomes take, and how many of them never come."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats, Ints
from monitor.settings import JoinSettings
from monitor.sums.bins import BINS, DELAY_BUCKETS, DELAY_EDGES
from monitor.sums.history import History

_MOST_STEPS_AWAITED = 4096  # that are read, however long `join.max_wait` is
_BUCKET_STARTS = np.r_[0.0, DELAY_EDGES]


class Wait(NamedTuple):
    steps: float | None = None  # None until the data show it
    usual_missing: float = 0.0  # the share of forecasts that never get an outcome
    rarer_share: float = 0.5  # of the outcomes
    forecasts_a_step: float = np.inf


@dataclass(frozen=True)
class WaitRule:
    """The wait is the age by which all but a negligible share of each class has come, unless `join.horizon` gives it.

    Arrivals at each age are divided by the forecasts that have reached that age, resolved or not, as in a life table.
    Resolved pairs alone would hide the slow outcomes behind the many young forecasts.

    negligible_bias, tolerable_bias: missing outcomes as a share of the rarer class. Were they all of that class, this
    would be the bias in logits. The second is about the smallest shift that pages.
    patience_steps: how long outcomes that are missing for no known reason hold steps back. It allows a monthly batch.
    learning_steps: it learns from so many steps, and the later ones whose outcomes may yet come.
    quiet_factor, plausible_logits: it needs no patience where no outcome has come for that many times the wait, and the
    pairs are this near their forecasts, so that they do not look like one class arriving first.
    """

    negligible_bias: float = 0.02
    tolerable_bias: float = 0.1
    patience_steps: int = 32
    learning_steps: int = 120
    quiet_factor: float = 4.0
    plausible_logits: float = 0.3

    def learn(self, history: History, clock: float, join: JoinSettings) -> Wait:
        """`clock` is the newest resolution time, in steps. Forecasts from after it say nothing of delays."""
        steps, sums = history.by_step()
        first = first_forecast(history)
        longest = join.max_wait / history.step_ms
        stop = max(1, int(steps.searchsorted(clock, "right")))
        recent = slice(max(0, stop - self.learning_steps - int(min(longest, _MOST_STEPS_AWAITED))), stop)
        steps, n, positives = steps[recent], sums["n"][recent], sums["positives"][recent]
        emitted = np.maximum(sums["emitted"][recent] - sums["unobserved"][recent], n)
        if join.horizon is None:
            wait = min(self._measure(history, steps, emitted, first, clock), longest)
        else:
            wait = join.horizon / history.step_ms

        old = int(steps.searchsorted(clock - wait - 1, "right"))
        known = old or len(steps)
        resolved = float(n[:known].sum())
        rate = float(positives[:known].sum() / max(resolved, 1e-9))
        rarer_share = min(rate, 1 - rate)
        age = clock - first
        is_believed = (
            join.horizon is not None
            or emitted[:known].sum() - resolved <= self.tolerable_bias * rarer_share * resolved + 1e-6
            or age > min(wait + self.patience_steps, longest)
            or (age > self.quiet_factor * wait and self._looks_unbiased(history, steps[: (known + 1) // 2]))
        )
        if not is_believed:
            return Wait(rarer_share=rarer_share)
        # The usual share comes from before the steps in doubt, so that a new gap cannot vouch for itself.
        patience = self.patience_steps
        usual = slice(max(0, old - 2 * patience), max(old - patience, (min(old, patience) + 1) // 2) or known)
        usual_missing = 1 - float(n[usual].sum() / max(emitted[usual].sum(), 1e-9))
        return Wait(wait, usual_missing, rarer_share, max(float(emitted[:known].mean()), 1 / known))

    def _measure(self, history: History, steps: Ints, emitted: Floats, first: float, clock: float) -> float:
        arrivals, positives = history.delays.total(DELAY_BUCKETS, int(steps[0]), int(steps[-1]) + 1)
        last = (history.newest_forecast_ms or np.inf) / history.step_ms
        begins = np.maximum(steps, first)
        ends = np.maximum(np.minimum(steps + 1, last), begins + 1e-9)
        so_far = emitted.cumsum()
        times, counts = np.array([begins, ends]).T.ravel(), np.array([so_far - emitted, so_far]).T.ravel()
        reached = np.maximum(np.interp(clock - _BUCKET_STARTS, times, counts), np.maximum(arrivals, 1e-9))
        from_here_on = (np.array([positives, arrivals - positives]) / reached)[:, ::-1].cumsum(axis=1)[:, ::-1]
        buckets = int((from_here_on > self.negligible_bias * from_here_on[:, :1] + 1e-12).any(axis=0).sum())
        return float(DELAY_EDGES[buckets - 1]) if 0 < buckets < DELAY_BUCKETS else np.inf

    def _looks_unbiased(self, history: History, steps: Ints) -> bool:
        n, positives, p = history.cells.total(BINS, int(steps[0]), int(steps[-1]) + 1)[:3].sum(axis=1)
        if min(positives, n - positives, p, n - p) < 1:
            return False
        return bool(abs(np.log(positives / (n - positives) * (n - p) / p)) < self.plausible_logits)


def first_forecast(history: History) -> float:
    """Its time, in steps."""
    return max(float(history.steps.periods()[0][0]), min(history.first_seen_ms, default=-np.inf) / history.step_ms)
