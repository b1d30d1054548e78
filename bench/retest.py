"""How often the paired test of `calmon retest` finds a change: python -m bench.retest"""

from collections import Counter

from monitor.retest.paired import compare
from simulation.retests import CHANGES, answers


def findings(change, fixtures, seeds):
    """The share of runs with each finding."""
    found = Counter(compare(*answers(change, fixtures, seed)).finding for seed in range(seeds))
    return {finding: found[finding] / seeds for finding in ("same", "changed", "undecided")}


def main():
    sizes = (30, 100, 300, 1000)
    print("Same / changed / too few, in % of 2,000 runs\n")
    print("| Change in the answers | " + " | ".join(f"{size:,} fixtures" for size in sizes) + " |")
    print("|---" * (len(sizes) + 1) + "|")
    for change in CHANGES:
        cells = (" / ".join(f"{100 * share:.0f}" for share in findings(change, size, 2000).values()) for size in sizes)
        print(f"| {change} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
