"""Streams that should page, and some that should not. A family is a function of (volume, seed) that gives a World."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from monitor.arrays import Floats
from monitor.sums.bins import sigmoid
from monitor.sums.history import SLOTS_PER_STEP
from simulation import tuning
from simulation.counts import CHANGE_DAY, DAYS, Counts, draw_counts, drifting, generator
from simulation.delays import Delays, monthly_batches, scattered_delays, slow_negatives, some_never
from simulation.shapes import SHAPES
from simulation.shocks import (
    Shock,
    fading_shock,
    layered_shock,
    local_shock,
    month_end_shock,
    moving_shock,
    regime_shock,
    slope_shock,
    weekend_shock,
    wild_shock,
)
from simulation.traffic import Traffic, bursts, doubling_and_pause, growth, seasons, steady, weekdays

QUIET_DAYS = DAYS
DRIFT_DAYS = CHANGE_DAY + 365
SHARED = 15  # forecasts in a large episode
USUAL_SHAPES = ("agent", "sharp", "timid", "churn")

# The true logits after the change, from those before it, and the days that it takes.
DRIFTS: dict[str, tuple[Callable[[Floats], Floats], int]] = {
    "slope halves": (lambda x: 0.5 * x, 1),
    "slope rises by 60%": (lambda x: 1.6 * x, 1),
    "odds fall by 40%": (lambda x: x - 0.5, 1),
    "odds double over 90 days": (lambda x: x + 0.7, 90),
    "the lower half fails": (lambda x: x + 0.7 * (x < np.median(x)), 1),
    "both ends sag": (lambda x: x - 0.4 * ((x - x.mean()) / x.std()) ** 2, 1),
    "rate doubles": (lambda x: x + np.log(2), 1),
}
USUAL_DRIFTS = tuple(DRIFTS)[:6]


@dataclass(frozen=True)
class World(Counts):
    laws: tuple[Floats, Floats] | None = None  # the true rates before and after the change, which only the oracle sees
    together: int = 1  # forecasts of one day that come at once and share their outcome
    revealed: int = 0  # the size of an episode, where the records name it
    hourly_volume: Floats = field(default_factory=lambda: np.ones(SLOTS_PER_STEP))
    hourly_logits: Floats = field(default_factory=lambda: np.zeros(SLOTS_PER_STEP))
    delays: Delays | None = None  # None: outcomes come at once

    def until(self, day: int) -> Self:
        return replace(self, n=self.n[:day], positives=self.positives[:day])


Family = Callable[..., World]


def tuning_world(
    volume: int, seed: int, shape: str | None = None, condition: str = "calibrated", drift: str | None = None
) -> World:
    """A scenario of `simulation.tuning`. With no `shape`, the seed picks one."""
    shape = shape or tuning.SHAPES[seed % len(tuning.SHAPES)]
    drawn = tuning.stream(volume, seed, shape, condition, drift, DRIFT_DAYS if drift in tuning.DRIFTS else QUIET_DAYS)
    return World(drawn.p, drawn.n, drawn.positives, laws=(drawn.truth[0], drawn.truth[-1]))


def own_world(
    volume: int,
    seed: int,
    shape: str | None = None,
    shock: Shock | None = None,
    traffic: Traffic | None = None,
    drift: str | None = None,
    days: int | None = None,
    shared: int = 1,
    over: int = 1,
    **extras: Any,
) -> World:
    """A stream of `volume` forecasts a day, built from parts. With no `shape`, the seed picks one.

    `shared` forecasts, spread over `over` days, have one outcome. `extras` are further fields of the World.
    The names of the parts go into the seed, so renaming one changes its streams.
    """
    shape = shape or USUAL_SHAPES[seed % len(USUAL_SHAPES)]
    names = [getattr(part, "__name__", part) for part in (shock, traffic, extras.get("delays"))]
    rng = generator(volume, seed, shape, drift, shared, over, names, sorted(extras))
    days = days or (DRIFT_DAYS if drift else QUIET_DAYS)
    p, shares, before = SHAPES[shape]
    change, ramp_days = DRIFTS[drift] if drift else (np.copy, 1)
    after = change(before)
    logits = drifting(before, after, days, ramp_days) + (shock(rng, days, before) if shock else 0)
    daily_episodes = volume / shared * (traffic or steady)(rng, days)
    episodes = np.array(draw_counts(rng, np.outer(daily_episodes, shares), sigmoid(logits)))
    together = shared // over
    lagged = [np.pad(episodes, ((0, 0), (lag, 0), (0, 0)))[:, :days] for lag in range(over)]
    n, positives = together * np.sum(lagged, axis=0)
    return World(p, n, positives, (sigmoid(before), sigmoid(after)), together, **extras)


def _timed(delays: Delays, traffic: Traffic | None = None) -> Family:
    return partial(own_world, delays=delays, days=365, traffic=traffic)


def _time_of_day(volume: int, seed: int) -> World:
    phase = 2 * np.pi * np.arange(SLOTS_PER_STEP) / SLOTS_PER_STEP
    world = own_world(volume, seed)
    return replace(world, hourly_volume=1 + 0.7 * np.sin(phase), hourly_logits=0.3 * np.sin(phase + seed))


TUNING_QUIET: dict[str, Family] = {name: partial(tuning_world, condition=name) for name in tuning.CONDITIONS}
# The method's constants were chosen with the tuning scenarios and the next three groups in view.
HARD_QUIET: dict[str, Family] = {
    "shocks lasting 20 days": partial(own_world, shock=moving_shock(20)),
    "15 share an outcome, named": partial(own_world, shared=SHARED, revealed=SHARED),
    "15 share an outcome, unnamed": partial(own_world, shared=SHARED),
    "15 share one over 5 days, unnamed": partial(own_world, shared=SHARED, over=5),
    "a time-of-day cycle": _time_of_day,
    "seasons with months of silence": partial(own_world, traffic=seasons),
    "only 0.9, 0.95 and 1.0": partial(own_world, shape="llm"),
    "a rate of 0.1%": partial(own_world, shape="fraud"),
}
LATE_QUIET: dict[str, Family] = {
    "positives in 1 day, negatives in 20": _timed(slow_negatives),
    "the same; volume doubles, pauses": _timed(slow_negatives, traffic=doubling_and_pause),
    "scattered delays, 1 and 8 days": _timed(scattered_delays),
    "outcomes in monthly batches": _timed(monthly_batches),
    "40% of outcomes never come": _timed(some_never),
}
OTHER_QUIET: dict[str, Family] = {
    "no shocks": own_world,
    "fading shocks": partial(own_world, shock=fading_shock),
    "heavy-tailed shocks": partial(own_world, shock=wild_shock),
    "shocks to the slope": partial(own_world, shock=slope_shock),
    "1-day and 10-day shocks": partial(own_world, shock=layered_shock),
    "weekends differ": partial(own_world, shock=weekend_shock),
    "bursts of volume, 1-day shocks": partial(own_world, shock=moving_shock(1), traffic=bursts),
    "tenfold growth, 3-day shocks": partial(own_world, shock=moving_shock(3), traffic=growth),
}
# No constant was chosen on these, nor on DRIFTS.
UNSEEN_QUIET: dict[str, Family] = {
    "good and bad spells": partial(own_world, shock=regime_shock),
    "month ends differ": partial(own_world, shock=month_end_shock),
    "each value has its own shocks": partial(own_world, shock=local_shock),
    "quiet weekends, 4 share an outcome": partial(own_world, traffic=weekdays, shared=4),
}
