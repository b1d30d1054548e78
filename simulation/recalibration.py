"""Simulated streams, as counts by day and forecast value, with the true probability of each."""

import importlib.util
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from monitor.sums.bins import logit, sigmoid

SHARED = Path(__file__).resolve().parents[2] / "shared"
DAYS = 850
DELAY_DAYS = 5


@dataclass
class World:
    p: np.ndarray  # (values,)
    n: np.ndarray  # (days, values)
    positives: np.ndarray
    truth: np.ndarray  # P(outcome | p) on each day, averaged over shocks that are over before their outcomes come
    # Given the day and the outcome of each of some forecasts, when it is resolved. Unset: after `delay` days.
    resolve: object = None
    delay: int = DELAY_DAYS
    resolved_share: float = 1.0
    sharing: int = 1  # forecasts for each outcome

    def excess_brier(self, served):
        """Expected Brier score above the truth's, for each forecast."""
        return float((self.n * (served - self.truth) ** 2).sum() / self.n.sum())

    def added_brier(self, served):
        return self.excess_brier(served) - self.excess_brier(self.p)


def study(name):
    """A module of the design study, or None where it is absent."""
    path = SHARED / "studies" / f"{name}.py"
    if name not in sys.modules and path.exists():
        spec = importlib.util.spec_from_file_location(name, path)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules.get(name)


def study_world(volume, shape, null, drift, seed, days=DAYS):
    scenarios = study("scenarios")
    scenario = scenarios.Scenario(volume, shape, null, drift, days)
    n, positives, _ = scenarios.counts(scenario, seed)
    before, after = (logit(law) for law in scenarios.laws(scenario))
    progress = np.clip((np.arange(days) - scenario.change_day + 1) / (60 if drift == "ramp" else 1), 0, 1)
    return World(scenarios.grid(shape)[0], n, positives, sigmoid(before + progress[:, None] * (after - before)))


def _bell(centre, spread, values=31):
    z = np.linspace(-2.5, 2.5, values)
    return sigmoid(centre + spread * z), np.exp(-(z**2) / 2)


SHAPES = {
    "bell": _bell(0.3, 1.0),
    "wide": _bell(0.0, 2.2),
    "low": _bell(-2.0, 0.8),
    "sure": (np.array([0.9, 0.95, 1.0]), np.array([0.45, 0.35, 0.2])),
    "rounded": (np.arange(1, 10) / 10, np.array([1, 2, 2, 1, 3, 2, 4, 4, 2.0])),
}


def _after(day, t):
    return (t >= day).astype(float)


def _wander(t, rng, sd):
    return rng.normal(0, sd, t.shape).cumsum(axis=0)


# name: (shape, the true logit from the raw logit x and the day t)
MISCALIBRATED = {
    "underconfident": ("bell", lambda x, t, rng: x * (1 + 0.6 * _after(200, t))),
    "drift, then recovery": ("rounded", lambda x, t, rng: x + (_after(150, t) - _after(400, t)) * (0.3 - 0.45 * x)),
    "three changes": ("low", lambda x, t, rng: x + 0.5 * _after(100, t) - _after(350, t) + 0.8 * _after(600, t)),
    "random walk": ("bell", lambda x, t, rng: x * np.exp(_wander(t, rng, 0.015)) + _wander(t, rng, 0.025)),
    "slow creep": ("wide", lambda x, t, rng: x * (1 - 0.6 * t / DAYS)),
    "saturating": ("wide", lambda x, t, rng: 2 * np.tanh(x / 2) + 0 * t),
    "bent": ("bell", lambda x, t, rng: x + _after(250, t) * 0.5 * np.abs(x)),
    "yearly cycle": ("rounded", lambda x, t, rng: x + 0.5 * np.sin(2 * np.pi * t / 365)),
    "60-day cycle": ("bell", lambda x, t, rng: x + 0.3 * np.sin(2 * np.pi * t / 60)),
    "sure and wrong": ("sure", lambda x, t, rng: logit(np.array([0.72, 0.84, 0.91])) + 0 * t),
}


def _rng(name, volume, seed):
    return np.random.default_rng([seed, volume, zlib.crc32(name.encode())])


def _draw(rng, shape, daily, truth, q=None, sharing=1, **timing):
    p, weights = SHAPES[shape]
    episodes = rng.poisson(daily * weights / weights.sum() / sharing, truth.shape)
    positives = rng.binomial(episodes, truth if q is None else q)
    return World(p, episodes * sharing, positives * sharing, truth, sharing=sharing, **timing)


def miscalibrated_world(name, volume, seed, days=DAYS):
    shape, law = MISCALIBRATED[name]
    rng = _rng(name, volume, seed)
    return _draw(rng, shape, volume, sigmoid(law(logit(SHAPES[shape][0]), np.arange(days)[:, None], rng)))


def _shocked(rng, p, days, span, direction):
    """Probabilities under shocks of 0.3 logits that last `span` days, and that average to p."""
    size = 0.3 * direction
    shock = np.convolve(rng.normal(0, span**-0.5, days + span - 1), np.ones(span), "valid")
    nodes, weights = np.polynomial.hermite_e.hermegauss(15)
    centre = logit(p)
    for _ in range(8):
        centre = centre + logit(p) - logit(weights @ sigmoid(centre + nodes[:, None] * size) / weights.sum())
    return sigmoid(centre + shock[:, None] * size)


def _positives_first(day, outcome):
    return day + np.where(outcome, 1.0, 20.0)


# name: (shape, how it departs from a plain stream)
CALIBRATED = {
    "plain": ("bell", {}),
    "only 0.9, 0.95 and 1.0": ("sure", {}),
    "20-day shocks": ("bell", {"span": 20}),
    "5-day shocks to the slope": ("rounded", {"span": 5, "tilted": True}),
    "15 forecasts share each outcome": ("rounded", {"sharing": 15}),
    "seasons": ("bell", {"traffic": lambda t: t % 365 < 200}),
    "positives resolve first": ("bell", {"resolve": _positives_first}),
    "positives first, volume doubles and pauses": (
        "low",
        {"resolve": _positives_first, "traffic": lambda t: (1 + (t > 200)) * (abs(t - 430) > 30)},
    ),
    "monthly batches": ("wide", {"resolve": lambda day, outcome: (day // 30 + 1) * 30 + 1.5}),
    "a third never resolve": ("bell", {"resolve": lambda day, outcome: day + DELAY_DAYS, "resolved_share": 2 / 3}),
    "only positives are reported": ("bell", {"resolve": lambda day, outcome: np.where(outcome, day + 1, np.inf)}),
}


def calibrated_world(name, volume, seed, days=DAYS):
    shape, options = CALIBRATED[name]
    options, rng, p = dict(options), _rng(name, volume, seed), SHAPES[shape][0]
    daily = volume * options.pop("traffic", np.ones_like)(np.arange(days)[:, None])
    span, direction = options.pop("span", 0), logit(p) if options.pop("tilted", False) else np.ones_like(p)
    q = _shocked(rng, p, days, span, direction) if span else None
    return _draw(rng, shape, daily, q if span > DELAY_DAYS else np.tile(p, (days, 1)), q, **options)
