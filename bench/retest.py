"""How often the paired test of `calmon retest` finds a change: python -m bench.retest"""

from collections import Counter

import numpy as np

from monitor.retest.paired import compare
from monitor.sums.bins import logit, sigmoid

NOISE = 0.3  # logits between two answers' draws and the input's true probability, as at a temperature above 0
CHANGES = {
    "none": lambda x, rng: x,
    "1 point higher": lambda x, rng: x + 0.055,
    "6 points higher": lambda x, rng: x + 0.36,
    "logits doubled": lambda x, rng: 2 * x,
    "spread halved": lambda x, rng: (x + x.mean()) / 2,
    "unrelated to the input": lambda x, rng: rng.permutation(x),
}


def findings(change, fixtures, seeds):
    """The share of runs with each finding. Confidence is stated in twentieths, around truths from 0.5 to 0.95."""
    found = Counter()
    for seed in range(seeds):
        rng = np.random.default_rng([seed, fixtures])
        truth = rng.uniform(0.5, 0.95, fixtures)
        original, new = (
            np.round(20 * sigmoid(x + rng.normal(0, NOISE, fixtures))) / 20
            for x in (logit(truth), CHANGES[change](logit(truth), rng))
        )
        found[compare(original, new, (rng.random(fixtures) < truth).astype(float)).finding] += 1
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
