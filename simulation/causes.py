"""Simulated logs that drift for a known reason, as the columns of a data frame."""

import zlib
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pandas

import monitor
from monitor.instants import to_datetime
from monitor.settings import DAY_MS
from monitor.sums.bins import logit, sigmoid

FIRST_MS = 1_700_006_400_000  # a midnight
HORIZON_DAYS = 5
# What goes wrong, as the true logit given the forecast's. The seed chooses one.
FAULTS = (lambda x: 0.4 * x, lambda x: x - 0.6, lambda x: x + 0.7)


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


def simulated_log(name, per_day, seed, days_before, days_after):
    """Forecasts from 0.5 to 0.95 in two segments, a third of them executed. The event comes at any time of day."""
    _, event, harmless = STORIES[name]
    rng = np.random.default_rng([seed, per_day, zlib.crc32(name.encode())])
    days, begins = days_before + days_after, days_before + rng.random()
    day = np.sort(rng.uniform(0, days, rng.poisson(per_day * days)))
    n, after = len(day), day >= begins
    p = rng.uniform(0.5, 0.95, n).round(3)
    model, prompt, exposed = np.zeros(n, int), np.zeros(n, int), after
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
    log = {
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


def _days(per_day):
    """Before and after the event. A thin stream needs a long past and a long wait before it can page."""
    return (270, 270) if per_day < 50 else (120, 60) if per_day < 500 else (90, 30)


def audited(name, per_day, seed):
    before, after = _days(per_day)
    if "outcomes" in STORIES[name].event:
        after = max(after, 60)  # steps that lack outcomes are held back for a month, in case a batch is on its way
    log = pandas.DataFrame(simulated_log(name, per_day, seed, before, after))
    return monitor.audit(log, settings={"calibration.method": "none"})["streams"]["default"]


def causes_found(name, per_day, seeds):
    """The cause of the first page after the event, for each stream that had one."""
    earliest_page = to_datetime(FIRST_MS + (_days(per_day)[0] + HORIZON_DAYS) * DAY_MS)
    found = []
    for seed in seeds:
        incidents = audited(name, per_day, seed)["incidents"]
        found += [one["cause"] for one in incidents if datetime.fromisoformat(one["paged_at"]) >= earliest_page][:1]
    return found
