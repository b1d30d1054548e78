"""python -m bench.recalibration [--quick] [--seed N] [--only PART]"""

import argparse
import itertools
import time
from functools import partial

import numpy as np

from bench.recalibration import peers, real
from bench.recalibration.product import Pool, serve
from simulation import recalibration as worlds
from simulation import tuning

VOLUMES = (7, 100, 5000)
# The most that each figure may be, at each volume.
REGRET_TARGETS = {"weekly isotonic": (0.30, 0.11, 0.07), "online Platt": (0.8, 0.6, 0.5)}
PLAIN_HARM, OTHER_HARM = 0.00005, 0.0002
QUIET_SEEDS = 3
QUICK_SHARE = 6  # --quick takes one stream in so many
PEERS = {"weekly isotonic": peers.weekly_isotonic, "online Platt": peers.online_platt}


def drifting_tuning(seed):
    """Every drift on every shape, once on a calibrated stream and once under one of the other conditions."""
    plain, *others = tuning.CONDITIONS
    cases = [(shape, "always overconfident", None) for shape in tuning.SHAPES]
    for (row, shape), (column, drift) in itertools.product(enumerate(tuning.SHAPES), enumerate(tuning.DRIFTS)):
        cases += [(shape, plain, drift), (shape, others[(row + column) % len(others)], drift)]
    return [
        partial(worlds.tuning_world, seed=seed, shape=shape, condition=condition, drift=drift)
        for shape, condition, drift in cases
    ]


def drifting_own(seed):
    cases = itertools.product(range(seed, seed + 2), worlds.MISCALIBRATED)
    return [partial(worlds.miscalibrated_world, name, seed=draw) for draw, name in cases]


def quiet_tuning(seed):
    cases = list(itertools.product(range(seed, seed + 2), tuning.SHAPES))
    return {
        name: [partial(worlds.tuning_world, seed=draw, shape=shape, condition=name) for draw, shape in cases]
        for name, condition in tuning.CONDITIONS.items()
        if condition.slope == 1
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
        target = PLAIN_HARM if name in ("plain", "calibrated") else OTHER_HARM
        print_row(f"  {name}", [against(harm, target, 6) for harm in added])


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
    options = parser.parse_args()
    some = slice(None, None, QUICK_SHARE if options.quick else 1)
    sets = {"tuning scenarios": (drifting_tuning, quiet_tuning), "other families": (drifting_own, quiet_own)}
    for title, (drifting, quiet) in sets.items():
        if options.only in (None, "regret"):
            print_regret(title, drifting(options.seed)[some], PEERS | {"late oracle": peers.late_oracle})
        if options.only in (None, "harm"):
            print_harm(title, {name: makers[some] for name, makers in quiet(options.seed).items()})
    if options.only in (None, "real"):
        print_real(PEERS)
    print(f"\n{time.process_time():.0f} CPU-seconds")


if __name__ == "__main__":
    main()
