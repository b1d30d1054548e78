"""Hands a simulated stream to calmon's own Judge, as sum batches in time order, and reads back its incidents."""

import numpy as np

from monitor.calibration.registry import Registry
from monitor.drift.looks import BUSY_PAIRS
from monitor.instants import to_epoch_ms
from monitor.join.batches import Activity, Block, SumBatch
from monitor.judge.judge import Judge
from monitor.records.rows import Label
from monitor.settings import DAY_MS, load_settings
from monitor.stats.deciles import decile_table
from monitor.sums.bins import BAND_OF_BIN, bin_of
from monitor.sums.episodes import SAMPLE_SIZE
from monitor.sums.history import SLOTS_PER_STEP, History
from monitor.sums.periods import Period
from simulation import histories
from simulation import paging as worlds

SETTINGS = load_settings({"calibration.method": "none"})
LABEL = Label("stream", "stream", "", "", "")
BATCH_DAYS = 32  # where outcomes come at once; fewer than the days for which the ledger keeps slots
NEVER_SHARE = 0.4
DAILY_UNTIL, THEN_EVERY = 45, 5  # days: late outcomes are replayed daily while the wait is being learned


def _block(table, periods, cells, values):
    return Block(table, 0, np.zeros(len(periods), np.uint8), periods, cells.astype(np.uint16), values)


def _slot_block(world, days, rng):
    """Spread the pairs of a slice of days over their slots."""
    bands, column = np.unique(BAND_OF_BIN[bin_of(world.p)], return_inverse=True)
    merge = np.eye(len(bands))[column]
    n, positives = world.n[days], world.positives[days]
    mean_p = (n * world.p) @ merge / np.maximum(n @ merge, 1)
    spread = []
    for count, sign in ((positives, 1), (n - positives, -1)):
        shares = world.hourly_volume * np.exp(sign * world.hourly_logits / 2)
        groups = (count @ merge).astype(np.int64) // world.together
        spread.append(world.together * rng.multinomial(groups, shares / shares.sum()).transpose(0, 2, 1))
    pairs = spread[0] + spread[1]
    day, slot, band = place = np.nonzero(pairs)
    values = np.array([pairs[place], spread[0][place], pairs[place] * mean_p[day, band], pairs[place]])
    return _block("slots", (days.start + day) * SLOTS_PER_STEP + slot, bands[band], values)


def _episode_block(world, rng):
    """A sample of the episodes that the records name."""
    p = rng.choice(world.p, SAMPLE_SIZE)
    residual = (rng.random(len(p)) < p) - p
    sums = world.revealed * np.array([np.ones(len(p)), residual, residual**2])
    return _block("episodes", np.arange(len(p)), np.zeros(len(p)), sums)


def _blocks(history, start=None, stop=None):
    return [_block(name, *table.rows(start, stop)) for name, table in history.tables.items() if len(table)]


def _prompt_batches(world):
    """(now_ms, sum batch) for a world whose outcomes come at once. Only a busy one has slots."""
    history = histories.from_counts(world.p, world.n, world.positives)
    rng = worlds.generator(int(world.positives.sum()))
    is_busy = world.n.sum(axis=1).max() >= BUSY_PAIRS
    episodes = [_episode_block(world, rng)] if world.revealed else []
    for start in range(0, len(world.n), BATCH_DAYS):
        stop = min(start + BATCH_DAYS, len(world.n))
        if len(steps := history.steps.periods(start, stop)[0]):
            newest_ms = round((steps[-1] + 0.5) * DAY_MS)
            slots = [_slot_block(world, slice(start, stop), rng)] if is_busy else []
            activity = Activity(LABEL, history.first_seen_ms[0], newest_ms, newest_ms)
            yield (
                stop * DAY_MS,
                SumBatch(activities=[activity], blocks=_blocks(history, start, stop) + slots + episodes),
            )
            episodes = []


def _late_batches(world):
    """(now_ms, sum batch) where outcomes come late. A day's pairs move in eight lots of each value of p and class."""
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
    news = History(DAY_MS)  # emptied after each batch
    for now_ms, _ in histories.replay(news, *rows, tick=ticks, arrives_at=delivered, slots=False):
        if news.first_seen_ms:
            activity = Activity(LABEL, news.first_seen_ms[0], news.newest_forecast_ms, news.newest_outcome_ms)
            yield now_ms, SumBatch(activities=[activity], blocks=_blocks(news))
        for table in news.tables.values():
            table.forget_before(len(world.n) + 1)


def incidents(world, stop_after_day=np.inf):
    """The days (paged, cleared) of each incident, and the days judged. The first page after that day ends the run."""
    judge = Judge(SETTINGS, Registry(), journal=False)
    tracker = judge.ledger.stream(LABEL.stream).tracker
    for now_ms, sum_batch in (_late_batches if world.delays else _prompt_batches)(world):
        judge.absorb(sum_batch, now_ms)
        for pool in judge.pools_due(everything=True):
            judge.decide(pool, now_ms)
        if any(to_epoch_ms(found.paged_at) > stop_after_day * DAY_MS for found in tracker.incidents):
            break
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


def delay(world):
    """Days from the change to the page; None after a false page that was still open."""
    spans, judged = incidents(world, worlds.CHANGE_DAY)
    if any(paged <= worlds.CHANGE_DAY < cleared for paged, cleared in spans):
        return None
    return min((paged for paged, _ in spans if paged > worlds.CHANGE_DAY), default=judged) - worlds.CHANGE_DAY


def share_beyond(family, volume, streams):
    """How often a decile's z is beyond 1.96, at 90 and at 240 days."""
    z = [
        decile.z
        for seed in range(streams)
        for world in [family(volume, seed, days=240)]
        for history in [histories.from_counts(world.p, world.n, world.positives)]
        for stop in (90, 240)
        for decile in decile_table(history, Period(stop - 30, stop), Period(stop - 90, stop - 60))
        if decile.z is not None
    ]
    return np.mean(np.abs(z) > 1.96)
