"""A stream's sums by what made each forecast and for whom, unpacked into columns."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from monitor.arrays import Array, Floats, Ints, Mask
from monitor.sums.bins import DECILES
from monitor.sums.history import History, slice_parts
from monitor.sums.periods import Period

Part = Literal["model", "prompt", "segment"]
OTHER = "(other)"  # a part that came past the cap on variants
NAME_LENGTH = 39  # of a version or segment that is quoted whole: less than a SHA-1
KEPT_AT_EACH_END = 10


@dataclass(frozen=True)
class Labels:
    """The distinct values of one part of a stream's variants."""

    names: list[str]
    of_variant: Ints
    named: Mask  # False for an absent value and for OTHER, which stand for no one version or segment


def labels_of(history: History) -> dict[Part, Labels]:
    parts: tuple[Part, ...] = ("model", "prompt", "segment")
    labels = {}
    for part in parts:
        values = [getattr(variant, part) for variant in history.variants]
        codes = {name: code for code, name in enumerate(dict.fromkeys(values))}
        labels[part] = Labels(
            list(codes),
            np.array([codes[value] for value in values], np.int64),
            np.array([name not in ("", OTHER) for name in codes], np.bool_),
        )
    return labels


def quoted(name: str) -> str:
    """A user's text as it stands in a sentence: short, and with no control characters."""
    return repr(name if len(name) <= NAME_LENGTH else f"{name[:KEPT_AT_EACH_END]}…{name[-KEPT_AT_EACH_END:]}")


class Slices:
    """The rows of `History.slices` in a period, or in all steps, in order of step."""

    def __init__(self, history: History, period: Period | None = None) -> None:
        self.step, cell, sums = history.slices.rows(*(period or ()))
        self.variant, self.execution, self.decile = slice_parts(cell)
        self.n, self.positives, self.p, _, self.emitted, self.emitted_logit = sums
        self.residual: Floats = self.positives - self.p
        is_first = np.ones(len(self.step), np.bool_)
        is_first[1:] = self.step[1:] != self.step[:-1]
        self.steps: Ints = self.step[is_first]
        self.place: Ints = is_first.cumsum() - 1  # of each row's step among `steps`

    def by_step(self, values: Floats) -> Floats:
        return totals(self.place, values, len(self.steps))

    def by_decile(self, values: Floats) -> Floats:
        return totals(self.decile, values, DECILES)

    def by_step_and(self, groups: Ints, width: int, values: Floats) -> Floats:
        """(steps, groups)"""
        return totals(self.place * width + groups, values, len(self.steps) * width).reshape(-1, width)

    def centred_residual(self) -> Floats:
        """Each row's residual about the mean residual of its decile."""
        mean = ratio(self.by_decile(self.residual), self.by_decile(self.n))
        return np.asarray(self.residual - self.n * mean[self.decile])

    def decile_sums(self, groups: Array, width: int) -> Floats:
        """(groups, steps, 3, deciles): pairs, positives and residual."""
        place = groups * DECILES + self.decile
        sums = np.array([self.by_step_and(place, width * DECILES, f) for f in (self.n, self.positives, self.residual)])
        return sums.reshape(3, -1, width, DECILES).transpose(2, 1, 0, 3)


def totals(groups: Array, values: Floats, width: int) -> Floats:
    return np.bincount(groups, values, width).astype(np.float64, copy=False)


def ratio(above: Array | float, below: Array) -> Floats:
    """Zero where there is nothing to divide by."""
    quotient: Floats = above / np.where(below > 0, below, np.inf)
    return quotient
