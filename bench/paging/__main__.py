"""python -m bench.paging [--quick] [--effort N] [--seed N] [--only quiet|late|delay|busy|z]"""

import argparse
import itertools
import math
import os
from functools import partial

import numpy as np

from bench.paging import peers, product
from simulation import paging as worlds
from simulation.tuning import CONDITIONS, DRIFTS, SHAPES

PARTS = ("busy", "delay", "quiet", "late", "z")
VOLUMES = (7, 100, 5000)
DELAY_TARGETS = (0.8, 0.5, 0.35)
ORACLE_AIM = 1.5
# Streams in each quiet family, by volume. Looks within a day make the busy ones ten times as costly.
QUIET_STREAMS = {7: 40, 100: 24, 5000: 8}
LATE_STREAMS = 12
TUNING_STREAMS = 24
DRIFT_STREAMS = 2
BUSY_STREAMS = 10
Z_STREAMS = 60
QUICK_EFFORT = 0.15
Z_FAMILIES = ("no shocks", "15 share an outcome, unnamed", "fading shocks", "shocks lasting 20 days")
UNSEEN_SHOCKS = (None, worlds.regime_shock, worlds.month_end_shock)


def print_row(title, cells):
    print(f"{title:<44}" + "".join(f"{cell:>24}" for cell in cells), flush=True)


def against(value, target, digits=2):
    return f"{value:.{digits}f} {'<=' if value <= target else 'MISSES'} {target:g}"


class Benchmark:
    def __init__(self, seed, effort):
        self.seed, self.effort = seed, effort

    def seeds(self, count):
        return range(10_000 * self.seed, 10_000 * self.seed + math.ceil(count * self.effort))

    def quiet(self):
        slight = {"a shift of 1.5 points": partial(worlds.tuning_world, drift="a shift of 1.5 points")}
        families = worlds.TUNING_QUIET | slight | worlds.HARD_QUIET | worlds.OTHER_QUIET | worlds.UNSEEN_QUIET
        self.print_false_pages("False pages a stream-year (pages / years)", families, QUIET_STREAMS)

    def late(self):
        self.print_false_pages(
            "False pages with late outcomes", worlds.LATE_QUIET, dict.fromkeys(VOLUMES, LATE_STREAMS)
        )

    def print_false_pages(self, heading, families, streams):
        print_row(f"\n{heading}", VOLUMES)
        totals = []
        for title, family in families.items():
            row = [
                np.sum([product.false_pages(family(volume, seed)) for seed in self.seeds(streams[volume])], axis=0)
                for volume in VOLUMES
            ]
            totals.append(row)
            print_row(f"  {title}", map(describe_rate, row))
        print_row("  all", map(describe_rate, np.sum(totals, axis=0)))
        worst = np.max([[pages / years for pages, years in row] for row in totals], axis=0)
        print_row("  the worst", [against(rate, peers.FALSE_PAGES, 3) for rate in worst])

    def z(self):
        print_row("\nShare of decile z beyond 1.96", VOLUMES)
        families, streams = worlds.HARD_QUIET | worlds.OTHER_QUIET, len(self.seeds(Z_STREAMS))
        for title in Z_FAMILIES:
            shares = [product.share_beyond(families[title], volume, streams) for volume in VOLUMES]
            print_row(f"  {title}", [f"{share:.3f}" for share in shares])

    def drifting(self):
        """By group, then by (maker of quiet worlds), the makers of worlds that drift."""
        groups = {}
        groups["tuning scenarios"] = [
            (partial(worlds.tuning_world, shape=shape, condition=condition), DRIFTS)
            for shape, condition in itertools.product(SHAPES, CONDITIONS)
        ]
        groups["unseen drifts"] = [
            (partial(worlds.own_world, shape=shape, shock=shock), worlds.USUAL_DRIFTS)
            for shape, shock in itertools.product(worlds.USUAL_SHAPES, UNSEEN_SHOCKS)
        ]
        return groups

    def tuned(self, rivals, volume):
        """Each peer's strictness for the mildest quiet families alone, and for all that come without late outcomes."""
        strictness, tunings = dict.fromkeys(rivals, 0.5), []
        for group in (worlds.TUNING_QUIET, worlds.HARD_QUIET | worlds.OTHER_QUIET | worlds.UNSEEN_QUIET):
            families = [[family(volume, seed) for seed in self.seeds(TUNING_STREAMS)] for family in group.values()]
            strictness = {name: peers.tune(peer, families[::-1], strictness[name]) for name, peer in rivals.items()}
            tunings.append(strictness)
        return dict(zip(("mild", "all"), tunings, strict=True))

    def delays(self, cases, volume, rivals, tunings):
        """The geometric mean over scenarios of the mean delay in days, for each method."""
        means = {}
        for make, drifts in cases:
            quiet = [make(volume, seed) for seed in self.seeds(TUNING_STREAMS)]
            for drift in drifts:
                streams = [make(volume, seed, drift=drift) for seed in self.seeds(DRIFT_STREAMS)]
                ours = {index: product.delay(world) for index, world in enumerate(streams)}
                if not (streams := [streams[index] for index, days in ours.items() if days is not None]):
                    continue
                whole_days = np.ceil(list(filter(None, ours.values())))  # the peers see no part of a day
                found = {"calmon": whole_days, "oracle": peers.oracle_delays(streams, quiet)}
                for (tuning, strictness), (name, peer) in itertools.product(tunings.items(), rivals.items()):
                    found[tuning, name] = list(map(peers.first_delay, peer(strictness[name], streams), streams))
                for method, days in found.items():
                    means.setdefault(method, []).append(np.mean(days))
        return {method: np.exp(np.log(days).mean()) for method, days in means.items()}

    def delay(self):
        river = peers.River()
        rivals = peers.all_peers(river)
        tunings = {volume: self.tuned(rivals, volume) for volume in VOLUMES}
        for title, cases in self.drifting().items():
            results = [self.delays(cases, volume, rivals, tunings[volume]) for volume in VOLUMES]
            print_row(f"\nDays to page, {title}", VOLUMES)
            for method in ("calmon", "oracle"):
                print_row(f"  {method}", [f"{days[method]:.1f}" for days in results])
            for name in rivals:
                both = [f"{days['all', name]:.1f} ({days['mild', name]:.1f})" for days in results]
                print_row(f"  {name} (tuned on mild streams)", both)
            for tuning, label in (("all", "the best peer"), ("mild", "the best tuned on mild streams")):
                ratios = [days["calmon"] / min(days[tuning, name] for name in rivals) for days in results]
                print_row(f"  calmon / {label}", map(against, ratios, DELAY_TARGETS))
            print_row("  calmon / oracle", [against(days["calmon"] / days["oracle"], ORACLE_AIM) for days in results])
        river.close()

    def busy(self):
        print_row("\nPrompt outcomes, no shocks", ("median hours to page", "slowest", "false pages a year"))
        usual = ("agent", "sharp", "churn", "llm")
        for title, volume, shapes, drift, hours in (
            ("slope halves at 1,000 a day", 1000, usual, "slope halves", None),
            ("slope halves at 5,000 a day", 5000, usual, "slope halves", 6),
            ("slope halves at 100,000 a day", 100_000, usual, "slope halves", 1),
            ("0.1% doubles at 50,000 a day", 50_000, ("fraud",), "rate doubles", 48),
        ):
            makers = [partial(worlds.own_world, shape=shape, days=worlds.CHANGE_DAY + 14) for shape in shapes]
            quiet = [partial(worlds.own_world, shape=shape) for shape in shapes]
            streams = [make(volume, seed, drift=drift) for make in makers for seed in self.seeds(BUSY_STREAMS)]
            if len(shapes) > 1:
                family = partial(worlds.tuning_world, drift="slope halves")
                streams += [family(volume, seed).until(worlds.CHANGE_DAY + 14) for seed in self.seeds(4 * BUSY_STREAMS)]
            delays = 24 * np.array(list(filter(None, map(product.delay, streams))))
            pages = [product.false_pages(quiet[seed % len(quiet)](volume, seed)) for seed in self.seeds(BUSY_STREAMS)]
            median = against(np.median(delays), hours) if hours else f"{np.median(delays):.2f}"
            cells = median, f"{delays.max():.1f}", describe_rate(np.sum(pages, axis=0))
            print_row(f"  {title}", cells)


def describe_rate(pages_and_years):
    pages, years = pages_and_years
    return f"{pages / years:.3f} ({pages:.0f} / {years:.0f})"


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--quick", action="store_true", help="a glance: too few streams to measure false pages")
    parser.add_argument("--effort", type=float, default=1.0, help="multiplies the number of streams")
    parser.add_argument("--seed", type=int, default=3)
    parser.add_argument("--only", choices=PARTS)
    options = parser.parse_args()
    benchmark = Benchmark(options.seed, QUICK_EFFORT if options.quick else options.effort)
    for part in (options.only,) if options.only else PARTS:
        getattr(benchmark, part)()
    print(f"\n{sum(os.times()[:4]):.0f} CPU-seconds")


if __name__ == "__main__":
    main()
