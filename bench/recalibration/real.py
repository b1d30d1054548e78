"""Public forecasts, replayed by day. There is no truth to compare with, so the score is Brier's itself."""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np

from simulation.recalibration import World

FOLDER = Path(__file__).resolve().parents[3] / "shared" / "data"
FILES = {"nba_538": False, "nfl_elo": False, "llm_boolq_confidence": True, "niamey_precip": True}  # several models?
DELAY_DAYS = 1
DECIMALS = 3  # forecasts are rounded to this, to be counted by value


def real_worlds():
    for file, has_models in FILES.items():
        path = FOLDER / f"{file}.csv"
        if not path.exists():
            continue
        streams = defaultdict(list)
        with path.open(newline="") as lines:
            for row in csv.DictReader(lines):
                if float(row["outcome_at_horizon"]) in (0, 1):
                    day = np.datetime64(row["asof_ts"][:10]).astype(int)
                    name = f"{file}: {row['model_version']}" if has_models else file
                    streams[name].append((day, float(row["predicted_probability"]), float(row["outcome_at_horizon"])))
        for name, rows in streams.items():
            yield name, _counted(*np.array(rows).T)


def _counted(day, p, outcome):
    """Days with no forecasts are shortened to a week at most, which keeps a century of seasons small."""
    values, value = np.unique(p.round(DECIMALS), return_inverse=True)
    days, day = np.unique(day, return_inverse=True)
    day = np.r_[0, np.diff(days).clip(max=7).cumsum()].astype(int)[day]
    n, positives = np.zeros((2, day.max() + 1, len(values)), np.int32)
    np.add.at(n, (day, value), 1)
    np.add.at(positives, (day, value), outcome.astype(np.int32))
    return World(values, n, positives, None, delay=DELAY_DAYS)


def brier(world, served):
    day, value = np.nonzero(world.n)
    q = np.broadcast_to(served, world.n.shape)[day, value]
    return float((world.n[day, value] @ q**2 + world.positives[day, value] @ (1 - 2 * q)) / world.n.sum())
