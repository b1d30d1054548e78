"""How far a stream's pairs repeat one another: an episode is one question, or one entity at one resolution time."""

import numpy as np

from monitor.arrays import Floats, Ints
from monitor.sums.table import sum_by_key

SAMPLE_SIZE = 512
HASH_LIMIT = 2**63 - 1
FIELDS = ("pairs", "residual", "squared_residual")
# Drift also makes an episode's residuals alike, and must not pass for shared outcomes: it would discount itself.
# So a correlation counts only from here, and in full from twice this. The detector learns weaker ones over time.
_WEAKEST_SHARING = 0.25


class EpisodeSample:
    """The episodes with the smallest hashes: all of them up to `size`, and a fair sample in any order beyond."""

    def __init__(self, size: int = SAMPLE_SIZE) -> None:
        self.size = size
        self.hashes: Ints = np.zeros(0, np.int64)
        self.sums: Floats = np.zeros((len(FIELDS), 0))
        self._measured: tuple[Floats, float] = (self.sums, 1.0)  # `sums` is replaced, never changed in place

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
        if self._measured[0] is not self.sums:
            self._measured = self.sums, self._measure_design_effect()
        return self._measured[1]

    def _measure_design_effect(self) -> float:
        pairs, residual, squared_residual = self.sums.compress(self.sums[0] > 0, axis=1)
        repeats = pairs.sum() - len(pairs)
        if not repeats or (variance := squared_residual.sum() - residual.sum() ** 2 / pairs.sum()) < 1e-9:
            return 1.0
        correlation = 1 - (squared_residual - residual**2 / pairs).sum() / repeats / (variance / pairs.sum())
        sharing = min(max(correlation / _WEAKEST_SHARING - 1, 0.0), 1.0)
        return float(1 + sharing * max(0.0, residual @ residual / squared_residual.sum() - 1))
