"""How far a stream's pairs repeat one another: an episode is one question, or one entity at one resolution time."""

import numpy as np

from monitor.arrays import Floats, Ints
from monitor.stats.sums import sum_by_key

SAMPLE_SIZE = 1024
HASH_LIMIT = 2**63 - 1
FIELDS = ("pairs", "residual", "squared_residual")


class EpisodeSample:
    """The episodes with the smallest hashes: all of them up to `size`, and a fair sample in any order beyond."""

    def __init__(self, size: int = SAMPLE_SIZE) -> None:
        self.size = size
        self.hashes: Ints = np.zeros(0, np.int64)
        self.sums: Floats = np.zeros((len(FIELDS), 0))

    @classmethod
    def with_design_effect(cls, design_effect: float) -> "EpisodeSample":
        """For a reader that has the figure and not the sample: one episode of that many like pairs."""
        sample = cls()
        sample.add(np.zeros(1, np.int64), np.full((len(FIELDS), 1), design_effect))
        return sample

    @property
    def largest_kept(self) -> int:
        return int(self.hashes[-1]) if len(self.hashes) == self.size else HASH_LIMIT

    def add(self, hashes: Ints, sums: Floats) -> None:
        """Add sums (FIELDS × rows) under non-negative episode hashes."""
        kept = hashes <= self.largest_kept
        if kept.any():
            hashes, sums = sum_by_key(
                np.concatenate((self.hashes, hashes[kept])), np.concatenate((self.sums, sums[:, kept]), axis=1)
            )
            self.hashes, self.sums = hashes[: self.size].copy(), sums[:, : self.size].copy()

    def repeated_share(self) -> float:
        """The share of pairs that are not the first of their episode."""
        return float(1 - len(self.hashes) / self.sums[0].sum()) if len(self.hashes) else 0.0

    def design_effect(self) -> float:
        """How many pairs carry the information of one: near 15 where 15 forecasts share each outcome."""
        pairs, residual, squared_residual = self.sums
        if not squared_residual.sum():
            return 1.0
        return float(max(1.0, residual @ residual / squared_residual.sum()))
