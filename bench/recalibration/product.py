"""calmon's own Trainer and Registry, driven as the judge drives them."""

import numpy as np

from monitor.calibration.registry import Registry
from monitor.calibration.sources import Source
from monitor.calibration.trainer import Trainer
from monitor.drift.ripeness import Ripener
from monitor.settings import DAY_MS, load_settings
from monitor.sums.history import History
from simulation import histories


class Pool:
    def __init__(self, **calibration):
        self.settings = load_settings({"calibration": calibration})
        self.trainer, self.registry = Trainer("pool", self.settings), Registry(remember=None)
        self.log = lambda: self.registry.log("pool")

    def update(self, members, now_ms=0):
        records = self.trainer.update(members, self.registry, now_ms)
        for record in records:
            self.registry.apply(*record)
        return records

    def table(self, stream="stream"):
        return self.registry.served("pool", stream)[1]


def serve(world, pool=None):
    """What was served on each day, for each value of p."""
    pool = pool or Pool()
    served = np.tile(world.p, (len(world.n), 1))
    if world.resolve:
        for day, member in _replayed(world, pool):
            if day >= len(served):
                break
            pool.update({"stream": member}, day * DAY_MS)
            served[day] = pool.table().apply(world.p)
        return served
    # A day's last outcome comes a fixed time after its end. The trainer reads no step that has not settled.
    days, history = np.arange(world.delay + 1, len(world.n)), _history(world)
    source = Source(history, days - world.delay - 1, history.design_effect)
    for event in pool.trainer.follow({"stream": source}, days * DAY_MS, pool.registry):
        pool.registry.apply(*event.record("pool"))
        served[event.at_ms // DAY_MS :] = pool.table().apply(world.p)
    return served


def _history(world):
    history = histories.from_counts(world.p, world.n, world.positives)
    if world.sharing > 1:
        outcomes = np.array([[1.0], [0.0]]) - world.p[0]
        pairs = world.sharing * np.ones_like(outcomes)
        history.episodes.add(np.arange(2), np.hstack([pairs, pairs * outcomes, pairs * outcomes**2]).T)
    return history


def _replayed(world, pool):
    """Outcomes arrive in their own time, and calmon has to find out when a step is ripe."""
    counts = np.array([world.n - world.positives, world.positives])
    resolved = np.random.default_rng(int(counts.sum())).binomial(counts, world.resolved_share)
    counts = np.array([counts - resolved, resolved])
    comes, outcome, day, value = np.nonzero(counts)
    n, at = counts[counts > 0].astype(float), day + 0.5
    resolved_at = np.where(comes, world.resolve(at, outcome), np.inf)
    history, ripener = History(DAY_MS), Ripener(pool.settings.join)
    for now_ms, _ in histories.replay(history, at, world.p[value], n * outcome, resolved_at, n, slots=False):
        yield now_ms // DAY_MS, (history, ripener.update(history, now_ms))
