"""Simulated logs that drift for a known reason, as the columns of a data frame."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from monitor.arrays import Array, Floats
from monitor.settings import DAY_MS
from monitor.sums.bins import logit, sigmoid
from simulation.counts import family_generator
from simulation.delays import HORIZON_DAYS

FIRST_MS = 1_700_006_400_000  # a midnight
# What goes wrong, as the true logit given the forecast's. The seed chooses one.
FAULTS: tuple[Callable[[Floats], Floats], ...] = (lambda x: 0.4 * x, lambda x: x - 0.6, lambda x: x + 0.7)


class Story(NamedTuple):
    cause: str  # the right one
    event: str
    harmless: str = ""  # what else goes on


STORIES = {
    "prompt edit": Story("prompt_edit", "prompt"),
    "prompt edit, among weekly harmless ones": Story("prompt_edit", "prompt", "weekly edits"),
    "rollback to a worse prompt": Story("prompt_edit", "rollback"),
    "model change": Story("model_change", "model"),
    "model change, with weekly prompt edits": Story("model_change", "model", "weekly edits"),
    "canary model widened from 10% to 90%": Story("model_change", "canary"),
    "only executed forecasts get outcomes": Story("selection", "outcomes"),
    "the same, marked on the outcome": Story("selection", "marked outcomes"),
    "only executed forecasts are sent": Story("selection", "forecasts"),
    "mix of segments changes": Story("selection", "mix"),
    "outside drift": Story("unexplained", "outside"),
    "outside drift, with weekly prompt edits": Story("unexplained", "outside", "weekly edits"),
    "gradual outside drift, with weekly prompt edits": Story("unexplained", "gradual", "weekly edits"),
    "outside drift, one edit within 60 days": Story("unexplained", "outside", "one edit"),
}


def simulated_log(name: str, per_day: int, seed: int, days_before: int, days_after: int) -> dict[str, Array]:
    """Forecasts from 0.5 to 0.95 in two segments, a third of them executed. The event comes at any time of day."""
    _, event, harmless = STORIES[name]
    rng = family_generator(name, per_day, seed)
    days = days_before + days_after
    begins = days_before + rng.random()
    day = np.sort(rng.uniform(0, days, rng.poisson(per_day * days)))
    n = len(day)
    after = day >= begins
    p = rng.uniform(0.5, 0.95, n).round(3)
    model = prompt = np.zeros(n, int)
    exposed = after  # the forecasts that the fault applies to
    segment = rng.random(n) < (np.where(after, 0.9, 0.1) if event == "mix" else 0.4)

    if harmless == "weekly edits":
        prompt = ((day - (begins if event == "prompt" else rng.uniform(0, 7))) // 7).astype(int) + days
    elif harmless == "one edit":
        prompt = (day >= begins + rng.uniform(-60, 60)).astype(int)
    elif event == "prompt":
        prompt = after.astype(int)
    if event == "rollback":
        exposed = after | (day < 3)
        prompt = (~exposed).astype(int)
    elif event == "model":
        model = after.astype(int)
    elif event == "canary":
        exposed = rng.random(n) < np.where(after, 0.9, 0.1)
        model = exposed.astype(int)
    elif event == "mix":
        exposed = segment
    elif event == "gradual":
        exposed = rng.random(n) < (day - begins) / 45
    selects = event in ("outcomes", "marked outcomes", "forecasts")
    y = rng.random(n) < np.where(exposed & (not selects), sigmoid(FAULTS[seed % len(FAULTS)](logit(p))), p)
    # The executor prefers high forecasts; where it selects, it also knows something of the outcome, or is wrong on it.
    odds = np.where(y == bool(seed % 2), 1.0, 0.5) if selects else 0.75
    executed = rng.random(n) < 0.6 * p * odds
    unheard = after & ~executed & selects

    at = (FIRST_MS + day * DAY_MS).astype(np.int64)
    log: dict[str, Array] = {
        "predicted_probability": p,
        "asof_ts": at,
        "outcome_at_horizon": np.where(unheard, np.nan, y),
        "outcome_resolved_ts": np.where(unheard, np.nan, at + HORIZON_DAYS * DAY_MS),
        "model_version": np.array(["m1", "m2"], object)[model],
        "prompt_sha256": np.array([f"p{code}" for code in range(prompt.max() + 1)], object)[prompt],
        "segment": np.array(["large", "small"], object)[segment.astype(int)],
        "executed": np.where(unheard & (event == "marked outcomes"), np.nan, executed),
    }
    return {column: values[~unheard] for column, values in log.items()} if event == "forecasts" else log
