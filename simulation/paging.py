"""Simulated streams, as counts by day and value of p. A family is a function of (volume, seed) that gives a World."""

import zlib
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from monitor.sums.bins import sigmoid
from monitor.sums.history import SLOTS_PER_STEP
from simulation.recalibration import study

QUIET_DAYS = 850
CHANGE_DAY = 120
DRIFT_DAYS = CHANGE_DAY + 365
SHOCK_LOGITS = 0.3
SHARED = 15
HOURS = 2 * np.pi * np.arange(SLOTS_PER_STEP) / SLOTS_PER_STEP


@dataclass(frozen=True)
class World:
    p: np.ndarray
    n: np.ndarray  # (days, values of p)
    positives: np.ndarray
    laws: tuple | None = None  # the true rates before and after the change, which only the oracle sees
    together: int = 1  # forecasts of one day that come at once and share their outcome
    revealed: int = 0  # the size of an episode, where the records name it
    hourly_volume: np.ndarray = field(default_factory=lambda: np.ones(SLOTS_PER_STEP))
    hourly_logits: np.ndarray = field(default_factory=lambda: np.zeros(SLOTS_PER_STEP))
    delays: object = None  # (rng, time, is_positive) -> (resolved at, delivered at); None: at once

    def until(self, day):
        return replace(self, n=self.n[:day], positives=self.positives[:day])


def generator(*key):
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def study_world(volume, seed, shape, null, drift=None):
    scenarios = study("scenarios")
    days = DRIFT_DAYS if drift in scenarios.DRIFTS else QUIET_DAYS
    scenario = scenarios.Scenario(volume, shape, null, drift, days, CHANGE_DAY)
    n, positives, _ = scenarios.counts(scenario, seed)
    return World(scenarios.grid(shape)[0], n, positives, scenarios.laws(scenario))


def _shape(p, weights, rates=None):
    p, weights = np.asarray(p, float), np.asarray(weights, float)
    rates = p if rates is None else np.asarray(rates)
    return p, weights / weights.sum(), np.log(rates / (1 - rates))


_Z = np.linspace(-2, 2, 13)
SHAPES = {  # values of p, how often each is said, and the logit of its true rate
    "agent": _shape(np.arange(52, 95, 4) / 100, np.ones(11)),
    "sharp": _shape(sigmoid(1.8 * _Z), 1 + _Z**2),
    "timid": _shape(sigmoid(0.45 * _Z - 0.2), np.exp(-(_Z**2) / 2)),
    "churn": _shape(sigmoid(0.9 * _Z - 2), np.exp(-(_Z**2) / 2)),
    "llm": _shape([0.9, 0.95, 1.0], [0.35, 0.25, 0.4], [0.76, 0.85, 0.93]),
    "fraud": _shape(sigmoid(_Z - 7.37), np.exp(-(_Z**2) / 2)),  # a rate of 0.1%
}
USUAL_SHAPES = ("agent", "sharp", "timid", "churn")

DRIFTS = {  # the true logits after the change, and the days it takes
    "slope halves": (lambda x: 0.5 * x, 1),
    "slope rises by 60%": (lambda x: 1.6 * x, 1),
    "odds fall by 40%": (lambda x: x - 0.5, 1),
    "odds double over 90 days": (lambda x: x + 0.7, 90),
    "the lower half fails": (lambda x: x + 0.7 * (x < np.median(x)), 1),
    "both ends sag": (lambda x: x - 0.4 * ((x - x.mean()) / x.std()) ** 2, 1),
    "rate doubles": (lambda x: x + np.log(2), 1),
}
USUAL_DRIFTS = tuple(DRIFTS)[:6]


def moving_shock(span):
    def shock(rng, days, x):
        kicks = rng.normal(0, SHOCK_LOGITS / np.sqrt(span), days + span - 1)
        return np.convolve(kicks, np.ones(span), "valid")[:, None]

    return shock


def fading_shock(rng, days, x):
    """Each day keeps 80% of the shock of the day before."""
    return 0.15 * np.convolve(rng.normal(size=days + 39), 0.8 ** np.arange(40), "valid")[:, None]


def wild_shock(rng, days, x):
    return 0.15 * rng.standard_t(5, (days, 1))


def slope_shock(rng, days, x):
    return moving_shock(3)(rng, days, x) * 0.5 * x


def layered_shock(rng, days, x):
    return 0.7 * moving_shock(1)(rng, days, x) + 0.5 * moving_shock(10)(rng, days, x)


def weekend_shock(rng, days, x):
    return 0.35 * ((np.arange(days) + rng.integers(7)) % 7 < 2)[:, None] - 0.1


def regime_shock(rng, days, x):
    """Good and bad spells that last six days on average."""
    return 0.2 * (-1.0) ** np.cumsum(rng.random(days) < 1 / 6)[:, None]


def month_end_shock(rng, days, x):
    return -0.25 * ((np.arange(days) + rng.integers(30)) % 30 < 4)[:, None]


def local_shock(rng, days, x):
    """Each value of p has shocks of its own."""
    return np.hstack([moving_shock(2)(rng, days, x) for _ in x])


def weekdays(rng, days):
    return np.where(np.arange(days) % 7 < 5, 1.35, 0.125)


def bursts(rng, days):
    return rng.lognormal(-0.5, 1, days)


def growth(rng, days):
    return np.geomspace(0.3, 3, days)


def seasons(rng, days):
    return 1.0 * ((np.arange(days) + rng.integers(150)) % 365 < 200)


def doubling_and_pause(rng, days):
    day = np.arange(days)
    return (1 + (day >= 100)) * ((day < 200) | (day >= 230))


def own_world(volume, seed, shape=None, shock=None, traffic=None, drift=None, days=None, shared=1, over=1, **extras):
    """With no `shape`, the seed picks one. `shared` forecasts, spread over `over` days, have one outcome."""
    shape = shape or USUAL_SHAPES[seed % len(USUAL_SHAPES)]
    names = [getattr(part, "__name__", part) for part in (shock, traffic, extras.get("delays"))]
    rng = generator(volume, seed, shape, drift, shared, over, names, sorted(extras))
    days = days or (DRIFT_DAYS if drift else QUIET_DAYS)
    p, weights, before = SHAPES[shape]
    change, ramp = DRIFTS[drift] if drift else (lambda x: x, 1)
    progress = np.clip((np.arange(days) - CHANGE_DAY + 1) / ramp, 0, 1)[:, None]
    logits = before + progress * (change(before) - before) + (shock(rng, days, before) if shock else 0)
    n = rng.poisson(volume / shared * (traffic(rng, days) if traffic else np.ones(days))[:, None] * weights)
    counts = np.array([n, rng.binomial(n, sigmoid(logits))])
    counts = sum(np.pad(counts, ((0, 0), (lag, 0), (0, 0)))[:, :days] for lag in range(over)) * (shared // over)
    return World(p, *counts, (sigmoid(before), sigmoid(change(before))), shared // over, **extras)


def slow_negatives(rng, at, is_positive):
    resolved = at + (1 if is_positive else 20)
    return resolved, resolved


def scattered_delays(rng, at, is_positive):
    resolved = at + rng.exponential(1 if is_positive else 8, at.shape)
    return resolved, resolved


def monthly_batches(rng, at, is_positive):
    """Positives are dated when they happen and negatives ten days on; all are delivered at the end of a month."""
    resolved = at + (1 if is_positive else 10)
    return resolved, np.ceil(resolved / 30) * 30


def some_never(rng, at, is_positive):
    """`product` thins these: four in ten never come."""
    return at + 2, at + 2


def _timed(delays, **options):
    return partial(own_world, delays=delays, days=365, **options)


def _time_of_day(volume, seed):
    world = own_world(volume, seed)
    return replace(world, hourly_volume=1 + 0.7 * np.sin(HOURS), hourly_logits=0.3 * np.sin(HOURS + seed))


# The method's constants were chosen with the next three groups in view.
HARD_QUIET = {
    "shocks lasting 20 days": partial(own_world, shock=moving_shock(20)),
    "15 share an outcome, named": partial(own_world, shared=SHARED, revealed=SHARED),
    "15 share an outcome, unnamed": partial(own_world, shared=SHARED),
    "15 share one over 5 days, unnamed": partial(own_world, shared=SHARED, over=5),
    "a time-of-day cycle": _time_of_day,
    "seasons with months of silence": partial(own_world, traffic=seasons),
    "only 0.9, 0.95 and 1.0": partial(own_world, shape="llm"),
    "a rate of 0.1%": partial(own_world, shape="fraud"),
}
LATE_QUIET = {
    "positives in 1 day, negatives in 20": _timed(slow_negatives),
    "the same; volume doubles, pauses": _timed(slow_negatives, traffic=doubling_and_pause),
    "scattered delays, 1 and 8 days": _timed(scattered_delays),
    "outcomes in monthly batches": _timed(monthly_batches),
    "40% of outcomes never come": _timed(some_never),
}
OTHER_QUIET = {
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
UNSEEN_QUIET = {
    "good and bad spells": partial(own_world, shock=regime_shock),
    "month ends differ": partial(own_world, shock=month_end_shock),
    "each value has its own shocks": partial(own_world, shock=local_shock),
    "quiet weekends, 4 share an outcome": partial(own_world, traffic=weekdays, shared=4),
}
