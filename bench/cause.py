"""How often `monitor.audit` names the right cause, and what that costs: python -m bench.cause [--seeds N]"""

import argparse
import time
from collections import Counter

import numpy as np

from monitor.cause.breakdown import breakdown
from monitor.drift.ripeness import Ripeness
from monitor.settings import DAY_MS
from monitor.sums.history import History, Variant
from simulation.causes import STORIES, causes_found
from simulation.histories import add_pairs
from simulation.score_shifts import QUIET, SHIFTS, days_to_warn, quiet_days_warned

VOLUMES = (7, 100, 1000)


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
