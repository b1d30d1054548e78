"""Hands a simulated stream to calmon's own IncidentTracker and reads back its incidents."""

import numpy as np

from monitor.drift.incidents import IncidentTracker
from monitor.drift.looks import BUSY_PAIRS
from monitor.instants import to_epoch_ms
from monitor.settings import DAY_MS, Settings
from monitor.stats.deciles import decile_table
from monitor.sums.bins import BAND_OF_BIN, bin_of
from monitor.sums.history import SLOTS_PER_STEP, History
from simulation import histories
from simulation import paging as worlds

NEVER_SHARE = 0.4
DAILY_UNTIL, THEN_EVERY = 45, 5  # days: late outcomes are replayed daily while the wait is being learned


def add_slots(history, world, rng, first_day=0):
    """Spread each day's pairs over its slots."""
    bands, column = np.unique(BAND_OF_BIN[bin_of(world.p)], return_inverse=True)
    merge = np.eye(len(bands))[column]
    n, positives = world.n[first_day:], world.positives[first_day:]
    mean_p = (n * world.p) @ merge / np.maximum(n @ merge, 1)
    spread = []
    for count, sign in ((positives, 1), (n - positives, -1)):
        shares = world.hourly_volume * np.exp(sign * world.hourly_logits / 2)
        groups = (count @ merge).astype(np.int64) // world.together
        spread.append(world.together * rng.multinomial(groups, shares / shares.sum()).transpose(0, 2, 1))
    pairs = spread[0] + spread[1]
    day, slot, band = place = np.nonzero(pairs)
    values = np.array([pairs[place], spread[0][place], pairs[place] * mean_p[day, band], pairs[place]])
    history.slots.add((first_day + day) * SLOTS_PER_STEP + slot, bands[band], values)


def history_of(world, slots_from=0):
    history = histories.from_counts(world.p, world.n, world.positives)
    rng = worlds.generator(int(world.positives.sum()))
    if slots_from is not None and world.n.sum(axis=1).max() >= BUSY_PAIRS:
        add_slots(history, world, rng, slots_from)
    if size := world.revealed:
        p = rng.choice(world.p, history.episodes.size)
        residual = (rng.random(len(p)) < p) - p
        history.episodes.add(np.arange(len(p)), size * np.array([np.ones(len(p)), residual, residual**2]))
    return history


def _replay(world, history):
    """Outcomes come late. A busy day's pairs move in eight lots of each value of p and class."""
    rng = worlds.generator(int(world.positives.sum()))
    columns = []
    for count, is_positive in ((world.positives, True), (world.n - world.positives, False)):
        lost = rng.binomial(count, NEVER_SHARE * (world.delays is worlds.some_never))
        for part, comes in ((count - lost, True), (lost, False)):
            lots = rng.multinomial(part, np.full(8, 1 / 8))
            day, value, lot = place = np.nonzero(lots)
            at = day + (lot + 0.5) / 8
            resolved, delivered = world.delays(rng, at, is_positive)
            delivered = np.where(comes, delivered, np.inf)
            columns.append([at, world.p[value], lots[place] * is_positive, resolved, lots[place], delivered])
    *rows, delivered = np.concatenate(columns, axis=1)
    ticks = np.r_[1:DAILY_UNTIL, DAILY_UNTIL : len(world.n) + 1 : THEN_EVERY]
    return histories.replay(history, *rows, tick=ticks, arrives_at=delivered, slots=False)


def incidents(world, slots_from=0, settings=None):
    """The days (paged, cleared) of each incident, and the number of days judged."""
    tracker = IncidentTracker(settings or Settings())
    if world.delays:
        history = History(DAY_MS)
        for now_ms, changed_from in _replay(world, history):
            tracker.update(history, now_ms, changed_from)
    else:
        tracker.update(history_of(world, slots_from), len(world.n) * DAY_MS, 0)
    judged = (tracker.ripeness.settled or -1) + 1
    days = [
        (to_epoch_ms(found.paged_at) / DAY_MS, to_epoch_ms(found.cleared_at) / DAY_MS if found.cleared_at else judged)
        for found in tracker.incidents
    ]
    return days, judged


def false_pages(world):
    """Pages, and the stream-years in which one could have come: days with forecasts and no open incident."""
    spans, judged = incidents(world)
    exposed = world.n[:judged].any(axis=1) | (world.together > 1)  # shared outcomes leave days empty by chance
    for paged, cleared in spans:
        exposed[int(paged) : int(cleared)] = False
    return len(spans), exposed.sum() / 365


def delay(world, slots_from=None):
    """Days from the change to the page; None after a false page that was still open."""
    spans, judged = incidents(world, slots_from)
    if any(paged <= worlds.CHANGE_DAY < cleared for paged, cleared in spans):
        return None
    return min((paged for paged, _ in spans if paged > worlds.CHANGE_DAY), default=judged) - worlds.CHANGE_DAY


def share_beyond(family, volume, streams):
    """How often a decile's z is beyond 1.96, at 90 and at 240 days."""
    z = [
        decile.z
        for seed in range(streams)
        for history in [history_of(family(volume, seed, days=240), slots_from=None)]
        for stop in (90, 240)
        for decile in decile_table(history, (stop - 30, stop), (stop - 90, stop - 60))
        if decile.z is not None
    ]
    return np.mean(np.abs(z) > 1.96)
