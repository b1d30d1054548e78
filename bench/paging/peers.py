"""What calmon's delay is compared with. Each peer is (strictness, worlds) -> the days of each world's alarms."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

from simulation.paging import CHANGE_DAY
from tests.services.support import built_once, run_tool

RIVER = "river==0.28.0"
FALSE_PAGES = 0.1  # a stream-year
ONE_PAGE_DAYS = 30  # a peer's alarms count as one page until it has been quiet this long
REFERENCE_WEEKS = (8, 52)  # the least and most that a week is compared with


def residual(world):
    """Each day's outcomes against its forecasts, in standard errors."""
    return _standardised(world, np.ones(len(world.p)))


def excess_brier(world):
    """Each day's Brier score against what its forecasts promise (Spiegelhalter's z), which sees a change of slope."""
    return _standardised(world, 1 - 2 * world.p)


def _standardised(world, weight):
    variance = world.n @ (weight**2 * np.maximum(world.p * (1 - world.p), 1e-3))
    return (world.positives - world.n * world.p) @ weight / np.sqrt(variance + 1e-9)


class River:
    """river's detectors, in a process of their own because they live in another environment."""

    def __init__(self):
        def install(folder):
            run_tool(sys.executable, "-m", "venv", folder)
            run_tool(folder / "bin" / "pip", "install", "--quiet", RIVER)

        python = built_once("river", RIVER.encode(), install) / "bin" / "python"
        command = [python, "-P", Path(__file__).with_name("river_peers.py")]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def alarms(self, name, signal, strictness, worlds):
        days = [np.flatnonzero(world.n.any(axis=1)) for world in worlds]
        series = [signal(world)[kept].round(3).tolist() for world, kept in zip(worlds, days, strict=True)]
        print(json.dumps([name, strictness, series]), file=self._process.stdin, flush=True)
        return [kept[found] for kept, found in zip(days, json.loads(self._process.stdout.readline()), strict=True)]

    def close(self):
        self._process.communicate()


def weekly_brier(world):
    """By day: how many standard deviations the week that ends then lies from the weeks before."""
    weeks = len(world.n) // 7
    loss = world.positives @ (1 - world.p) ** 2 + (world.n - world.positives) @ world.p**2
    loss, n = (daily[: 7 * weeks].reshape(weeks, 7).sum(axis=1) for daily in (loss, world.n.sum(axis=1)))
    kept = np.flatnonzero(n)
    brier, (least, most) = loss[kept] / n[kept], REFERENCE_WEEKS
    week = np.arange(least, len(brier))
    start = np.maximum(week - most, 0)
    running = np.r_[np.zeros((1, 2)), np.cumsum(brier[:, None] ** [1, 2], axis=0)]
    mean, square = ((running[week] - running[start]) / (week - start)[:, None]).T
    sigmas = np.zeros(len(world.n))
    sigmas[7 * kept[week] + 6] = np.abs(brier[week] - mean) / np.sqrt(np.maximum(square - mean**2, 1e-18))
    return sigmas


def decile_z(world):
    """By day: the largest two-sample z of a decile, over 30 days against the 30 that ended 60 days earlier."""
    merge = np.eye(10)[np.minimum((world.p * 10 + 1e-9).astype(int), 9)]
    running = np.array([world.n, world.positives, world.n * world.p]).cumsum(axis=1) @ merge
    month = running[:, 30:] - running[:, :-30]
    (n1, y1, p1), (n0, y0, p0) = month[:, 60:], month[:, :-60]
    rate = (y0 + y1 + 0.5) / (n0 + n1 + 1)
    enough, n0, n1 = np.minimum(n0, n1) >= 5, np.maximum(n0, 1), np.maximum(n1, 1)
    z = ((y1 - p1) / n1 - (y0 - p0) / n0) / np.sqrt(rate * (1 - rate) * (1 / n0 + 1 / n1))
    return np.r_[np.zeros(90), (np.abs(z) * enough).max(axis=1)]


def _beyond(statistic, strictness, worlds):
    return [np.flatnonzero(statistic(world) > strictness) for world in worlds]


def all_peers(river):
    peers = {"weekly Brier": partial(_beyond, weekly_brier), "decile z": partial(_beyond, decile_z)}
    for name in ("ADWIN", "Page-Hinkley"):
        for title, signal in (("residuals", residual), ("Brier", excess_brier)):
            peers[f"{name} on {title}"] = partial(river.alarms, name, signal)
    return peers


def page_rate(alarms, worlds):
    pages = sum(len(days) and 1 + int((np.diff(days) > ONE_PAGE_DAYS).sum()) for days in alarms)
    years = sum(len(world.n) for world in worlds) / 365
    # One alarm that never stops is no way to keep the count down.
    return max(pages, sum(map(len, alarms)) / (2 * ONE_PAGE_DAYS)) / years


def tune(peer, families, strictness=0.5):
    """The least strictness from the given one on, to within 5%, at which no family pages too often."""
    for worlds in families:
        low = None
        while page_rate(peer(strictness, worlds), worlds) > FALSE_PAGES:
            low, strictness = strictness, strictness * 2
        while low and strictness > 1.05 * low:
            middle = (low * strictness) ** 0.5
            if page_rate(peer(middle, worlds), worlds) > FALSE_PAGES:
                low = middle
            else:
                strictness = middle
    return strictness


def first_delay(days, world):
    return min(days[days >= CHANGE_DAY], default=len(world.n) - 1) + 1 - CHANGE_DAY


def _cusum(laws, world):
    before, after = laws
    ratio = world.positives @ np.log(after / before) + (world.n - world.positives) @ np.log((1 - after) / (1 - before))
    walk = np.r_[0, ratio.cumsum()]
    return (walk - np.minimum.accumulate(walk))[1:]


def oracle_delays(drifting, quiet):
    """A CUSUM that is told the true rates before and after, with its threshold set on the matching quiet worlds."""
    laws = drifting[0].laws
    path = np.concatenate([np.r_[0, _cusum(laws, world)] for world in quiet])
    peaks = np.sort(np.maximum.reduceat(path, np.flatnonzero(path == 0)))
    threshold = peaks[-1 - int(FALSE_PAGES * len(path) / 365)]
    return [first_delay(np.flatnonzero(_cusum(laws, world) > threshold), world) for world in drifting]
