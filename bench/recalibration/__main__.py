"""python -m bench.recalibration [--quick] [--seed N] [--only PART] [--reference]"""

import argparse
import itertools
import time
from functools import partial

import numpy as np

from bench.recalibration import peers, real
from bench.recalibration.product import Pool, serve
from simulation import recalibration as worlds

VOLUMES = (7, 100, 5000)
# The most that each figure may be, at each volume.
REGRET_TARGETS = {"weekly isotonic": (0.30, 0.11, 0.07), "online Platt": (0.8, 0.6, 0.5)}
PLAIN_HARM, OTHER_HARM = 0.00005, 0.0002
QUIET_SEEDS = 3
QUICK_SHARE = 6  # --quick takes one stream in so many
PEERS = {"weekly isotonic": peers.weekly_isotonic, "online Platt": peers.online_platt}
STUDY_NULLS = {"n1": "plain", "n3": "the mix of forecasts jumps", "n4": "1-day shocks", "n5": "5-day shocks"}


def drifting_study(seed):
    """Every drift on every shape, once on a plain stream and once under one of the other conditions."""
    scenarios = worlds.study("scenarios")
    cases = [(shape, "n2", None) for shape in scenarios.SHAPES]
    for (row, shape), (column, drift) in itertools.product(enumerate(scenarios.SHAPES), enumerate(scenarios.DRIFTS)):
        cases += [(shape, "n1", drift), (shape, scenarios.NULLS[1:][(row + column) % 4], drift)]
    return [partial(worlds.study_world, shape=shape, null=null, drift=drift, seed=seed) for shape, null, drift in cases]


def drifting_own(seed):
    cases = itertools.product(range(seed, seed + 2), worlds.MISCALIBRATED)
    return [partial(worlds.miscalibrated_world, name, seed=draw) for draw, name in cases]


def quiet_study(seed):
    cases = list(itertools.product(range(seed, seed + 2), worlds.study("scenarios").SHAPES))
    return {
        title: [partial(worlds.study_world, shape=shape, null=null, drift=None, seed=draw) for draw, shape in cases]
        for null, title in STUDY_NULLS.items()
    }


def quiet_own(seed):
    draws = range(seed, seed + QUIET_SEEDS)
    return {name: [partial(worlds.calibrated_world, name, seed=draw) for draw in draws] for name in worlds.CALIBRATED}


def print_row(title, cells):
    print(f"{title:<46}" + "".join(f"{cell:>26}" for cell in cells), flush=True)


def against(value, target, digits):
    return f"{value:.{digits}f} {'<=' if value <= target else 'MISSES'} {target:.{digits}f}"


def print_regret(title, makers, methods):
    """Regret is the Brier score above the true probabilities'. Ratios are of its sum over the streams."""
    regrets, versions = [], []
    for volume in VOLUMES:
        rows = []
        for make in makers:
            world, pool = make(volume), Pool()
            served = [serve(world, pool), world.p, *(method(world) for method in methods.values())]
            rows.append([*map(world.excess_brier, served), pool.log().newest * 365 / len(world.n)])
        *regret, published = np.mean(rows, axis=0)
        regrets.append(regret)
        versions.append(published)
    ours, *others = np.array(regrets).T
    print_row(f"\nRegret, {title} ({len(makers)} streams)", [f"{volume:,} a day" for volume in VOLUMES])
    print_row("  calmon", [f"{regret:.6f}" for regret in ours])
    for name, theirs in zip(["raw", *methods], others, strict=True):
        ratios, targets = ours / theirs, REGRET_TARGETS.get(name)
        print_row(f"  / {name}", map(against, ratios, targets, [3] * 3) if targets else [f"{r:.3f}" for r in ratios])
    print_row("  versions a year", [f"{count:.0f}" for count in versions])


def print_harm(title, families):
    print_row(f"\nBrier added, {title}", [f"{volume:,} a day" for volume in VOLUMES])
    for name, makers in families.items():
        added = [np.mean([(world := make(v)).added_brier(serve(world)) for make in makers]) for v in VOLUMES]
        print_row(f"  {name}", [against(harm, PLAIN_HARM if name == "plain" else OTHER_HARM, 6) for harm in added])


def print_real(methods):
    print_row("\nBrier, public forecasts", ["raw", "calmon", *methods])
    for name, world in real.real_worlds():
        scores = [real.brier(world, method(world)) for method in (lambda world: world.p, serve, *methods.values())]
        print_row(f"  {name}"[:46], [f"{score:.5f}" for score in scores])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a sixth of the streams: noisy, for a first look")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=("regret", "harm", "real"))
    parser.add_argument("--reference", action="store_true", help="also run the design study's method, which is slow")
    options = parser.parse_args()
    has_study, some = worlds.study("scenarios") is not None, slice(None, None, QUICK_SHARE if options.quick else 1)
    methods = PEERS | ({"design study": peers.design_study} if options.reference and has_study else {})
    if not has_study:
        print("The design study's scenarios are absent, and are skipped.")
    sets = {"study": (drifting_study, quiet_study)} if has_study else {}
    for title, (drifting, quiet) in (sets | {"other families": (drifting_own, quiet_own)}).items():
        if options.only in (None, "regret"):
            print_regret(title, drifting(options.seed)[some], methods | {"late oracle": peers.late_oracle})
        if options.only in (None, "harm"):
            print_harm(title, {name: makers[some] for name, makers in quiet(options.seed).items()})
    if options.only in (None, "real"):
        print_real(methods)
    print(f"\n{time.process_time():.0f} CPU-seconds")


if __name__ == "__main__":
    main()
