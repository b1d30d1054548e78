"""How often `monitor.audit` names the right cause, and what that costs: python -m bench.cause [--seeds N]"""

import argparse
import time
from collections import Counter
from datetime import datetime

import numpy as np
import pandas

import monitor
from monitor.cause.breakdown import breakdown
from monitor.cause.score_shift import STEPS_READ, score_shift
from monitor.drift.ripeness import Ripeness
from monitor.instants import to_datetime
from monitor.settings import DAY_MS
from monitor.sums.history import History, Variant
from monitor.sums.periods import Period
from monitor.sums.slices import Slices
from simulation.causes import FIRST_MS, STORIES, simulated_log
from simulation.delays import HORIZON_DAYS
from simulation.histories import add_pairs
from simulation.score_shifts import QUIET, SHIFT_DAY, SHIFTED_DAYS, SHIFTS, quiet_scores, shifted_scores

VOLUMES = (7, 100, 1000)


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


def _is_warned(history, day):
    return score_shift(Slices(history, Period(day + 1 - STEPS_READ, day + 1)))[1] is not None


def quiet_days_warned(name, per_day, seeds, days):
    """The share of days with a warning that the scores have shifted."""
    histories = (quiet_scores(name, per_day, seed, days) for seed in range(seeds))
    return np.mean([_is_warned(history, day) for history in histories for day in range(days)])


def days_to_warn(name, per_day, seed):
    history = shifted_scores(name, per_day, seed)
    return next((day + 1 for day in range(SHIFTED_DAYS) if _is_warned(history, SHIFT_DAY + day)), np.inf)


def print_table(title, names, cell):
    print(f"\n| {title} | " + " | ".join(f"{volume:,} a day" for volume in VOLUMES) + " |")
    print("|---" * (len(VOLUMES) + 1) + "|")
    for name in names:
        print(f"| {name} | " + " | ".join(cell(name, volume) for volume in VOLUMES) + " |", flush=True)


def right_of_paged(name, volume, seeds):
    found = Counter(causes_found(name, volume, seeds))
    return f"{found[STORIES[name].cause]} / {found.total()}"


def breakdown_ms(years):
    """CPU time of a report's breakdown as pairs keep coming, with weekly prompt edits and three segments."""
    history, rng, days = History(DAY_MS), np.random.default_rng(0), 365 * years

    def add(start, stop, count):
        for segment in "abc":
            p, variant = rng.uniform(0.5, 0.95, count), Variant("m", f"p{start // 7:.0f}", segment)
            add_pairs(history, rng.uniform(start, stop, count), p, rng.random(count) < p, variant=variant, slots=False)

    for start in range(0, days, 7):
        add(start, min(start + 7, days), 500)
    spent = []
    for _ in range(200):
        add(days - 1, days, 2)
        began = time.process_time()
        breakdown(history, Ripeness(days - 1, days - 2))
        spent.append(time.process_time() - began)
    return 1000 * np.median(spent)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    seeds = range(1000, 1000 + parser.parse_args().seeds)  # not those that the constants were chosen on
    print_table("Right cause / streams that paged", STORIES, lambda name, volume: right_of_paged(name, volume, seeds))
    print_table("Quiet scores: days warned", QUIET, lambda name, v: f"{quiet_days_warned(name, v, 10, 365):.1%}")
    print_table(
        "Shifted scores: median days to warn",
        SHIFTS,
        lambda name, volume: f"{np.median([days_to_warn(name, volume, seed) for seed in seeds]):g}",
    )
    print("\nBreakdown: " + ", ".join(f"{breakdown_ms(years):.2f} ms at {years} years" for years in (1, 5)))


if __name__ == "__main__":
    main()
