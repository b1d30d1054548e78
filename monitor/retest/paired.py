"""Does the model answer the same inputs as it did? Each new answer is set against the original for the same input.

"The same" has to be shown, like "changed": a test that finds nothing in too few fixtures decides nothing.
"""

from math import ceil
from statistics import NormalDist
from typing import Literal

import numpy as np
from msgspec import Struct

from monitor.arrays import Floats

MIN_FIXTURES = 30
FALSE_CHANGE_RATE = 0.05  # shared among the three measures
CHANGED_Z = NormalDist().inv_cdf(1 - FALSE_CHANGE_RATE / 3 / 2)
INTERVAL_Z = 1.96
# A measure has changed if it is significant and beyond the first figure, and is the same if its whole interval is
# within the second. Two points is also the least drift that pages.
LIMITS = {"level": (0.02, 0.05), "spread": (0.02, 0.05), "brier": (0.004, 0.02)}


class Difference(Struct):
    """New minus original, with a 95% interval."""

    estimate: float
    low: float
    high: float
    p_value: float
    changed: bool


class Comparison(Struct, kw_only=True):
    n: int
    finding: Literal["same", "changed", "undecided"]
    original_brier: float | None = None
    retest_brier: float | None = None
    differences: dict[str, Difference] = {}
    fixtures_needed: int | None = None  # roughly, where undecided


def compare(
    original: Floats,
    new: Floats,
    outcome: Floats,
    *,
    ordinary_variance: float = 0.1,
    headroom: float = 1.5,
    most_growth: float = 10,
) -> Comparison:
    """Test each measure's differences d against all flips of their signs: z = sum(d) / sqrt(sum(d²)).

    Where an outcome's variance is below `ordinary_variance`, events are rare or near certain, and LIMITS shrink in
    proportion. An undecided test advises `headroom` times the fixtures that would just decide it, and at most
    `most_growth` times those at hand, since a larger estimate is mostly noise.

    >>> p = np.linspace(0.5, 0.8, 40)
    >>> [compare(p, p + shift, np.ones(40)).finding for shift in (0, 0.1)]
    ['same', 'changed']
    """
    n = len(outcome)
    if n < 2:
        return Comparison(n=n, finding="undecided", fixtures_needed=MIN_FIXTURES)
    # Each term changes sign when a fixture's two answers are swapped, so it is symmetric about 0 if nothing changed.
    middle = (original + new) / 2
    typical, width = middle.mean(), middle.std()
    terms = {
        "level": new - original,
        "spread": (new - original) * (middle - typical) / (width if width > 1e-9 else np.inf),
        "brier": (new - outcome) ** 2 - (original - outcome) ** 2,
    }
    scale = min(1.0, max(typical * (1 - typical), 1e-6) / ordinary_variance)
    differences = {}
    shortfall = 0.0
    for name, values in terms.items():
        least, tolerated = (scale * limit for limit in LIMITS[name])
        mean, margin = float(values.mean()), INTERVAL_Z * float(values.std(ddof=1)) / n**0.5
        z = abs(float(values.sum() / max(np.sqrt(values @ values), 1e-12)))  # against all flips of sign
        changed = bool(n >= MIN_FIXTURES and z > CHANGED_Z and abs(mean) > least)
        differences[name] = Difference(mean, mean - margin, mean + margin, 2 * NormalDist().cdf(-z), changed)
        # How many times narrower the interval must be to settle this measure, one way or the other.
        to_be_same = margin / (tolerated - abs(mean)) if abs(mean) < tolerated else np.inf
        to_be_changed = CHANGED_Z / z if abs(mean) > least else np.inf
        shortfall = max(shortfall, min(to_be_same, to_be_changed))
    result = Comparison(n=n, finding="undecided", differences=differences)
    result.original_brier = float(np.mean((original - outcome) ** 2))
    result.retest_brier = float(np.mean((new - outcome) ** 2))
    if any(difference.changed for difference in differences.values()):
        result.finding = "changed"
    elif n >= MIN_FIXTURES and shortfall <= 1:
        result.finding = "same"
    else:
        advised = n * min(headroom * shortfall**2, most_growth)
        result.fixtures_needed = max(MIN_FIXTURES, 10 * ceil(advised / 10))
    return result
