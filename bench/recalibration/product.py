"""calmon's own Trainer and Registry, driven as the judge drives them."""

import numpy as np

from monitor.calibration.registry import Registry
from monitor.calibration.trainer import Trainer
from monitor.drift.ripeness import Ripener, Ripeness
from monitor.settings import DAY_MS, load_settings
from monitor.sums.history import History
from simulation import histories


class Pool:
    def __init__(self, **calibration):
        self.settings = load_settings({"calibration": calibration})
        self.trainer, self.registry = Trainer("pool", self.settings), Registry(remember=None)
        self.log = lambda: self.registry.log("pool")

    def update(self, members, now_ms=0, changed_from=None):
        records = self.trainer.update(members, self.registry, now_ms, changed_from)
        for record in records:
            self.registry.apply(*record)
        return records

    def table(self, stream="stream"):
        return self.registry.served("pool", stream)[1]


def serve(world, pool=None):
    """What was served on each day, for each value of p."""
    pool = pool or Pool()
    served = np.tile(world.p, (len(world.n), 1))
    for day, history, ripeness, changed_from in _replayed(world, pool) if world.resolve else _on_time(world):
        if day >= len(served):
            break
        pool.update({"stream": (history, ripeness)}, day * DAY_MS, changed_from)
        served[day] = pool.table().apply(world.p)
    return served


def _on_time(world):
    """A day's last outcome comes a fixed time after its end. The trainer reads no step that has not settled."""
    history = histories.from_counts(world.p, world.n, world.positives)
    if world.sharing > 1:
        outcomes = np.array([[1.0], [0.0]]) - world.p[0]
        pairs = world.sharing * np.ones_like(outcomes)
        history.episodes.add(np.arange(2), np.hstack([pairs, pairs * outcomes, pairs * outcomes**2]).T)
    for day in range(world.delay + 1, len(world.n)):
        yield day, history, Ripeness(day - world.delay - 1, day - world.delay - 1), None


def _replayed(world, pool):
    """Outcomes arrive in their own time, and calmon has to find out when a step is ripe."""
    counts = np.array([world.n - world.positives, world.positives])
    resolved = np.random.default_rng(int(counts.sum())).binomial(counts, world.resolved_share)
    counts = np.array([counts - resolved, resolved])
    comes, outcome, day, value = np.nonzero(counts)
    n, at = counts[counts > 0].astype(float), day + 0.5
    resolved_at = np.where(comes, world.resolve(at, outcome), np.inf)
    history, ripener = History(DAY_MS), Ripener(pool.settings.join)
    for now_ms, changed_from in histories.replay(history, at, world.p[value], n * outcome, resolved_at, n, slots=False):
        yield now_ms // DAY_MS, history, ripener.update(history, now_ms), changed_from
