"""Which records of a stream's published history are written again when some of its steps change."""

from collections.abc import Iterable

from monitor.sums.periods import Period
from monitor.sums.series import Series

BLOCK_STEPS = 128  # with sums in every bin, this many steps fill two thirds of a record


def blocks_of(steps: Iterable[int]) -> list[Period]:
    """The blocks that these steps lie in. Each begins at a multiple of its length.

    >>> blocks_of([-1, 5, 6])
    [Period(start=-128, stop=0), Period(start=0, stop=128)]
    """
    numbers = sorted({step // BLOCK_STEPS for step in steps})
    return [Period(number * BLOCK_STEPS, (number + 1) * BLOCK_STEPS) for number in numbers]


class Patch:
    """The steps that have changed since their blocks were written. They are published together, in one record.

    A small change writes only the patch. Once repeating its unchanged steps has cost as much as writing their blocks
    would, the blocks are written and the patch is emptied.
    """

    def __init__(self) -> None:
        self.steps: set[int] = set()
        self._repeated_steps = 0

    def add(self, changed: set[int], series: Series) -> list[Period]:
        """Take in the steps that have changed. Returns the blocks to write now, before the patch."""
        self.steps |= changed
        self._repeated_steps += len(self.steps) - len(changed)
        blocks = blocks_of(self.steps)
        in_blocks = {step for block in blocks for step in series.steps.periods(*block)[0].tolist()}
        fits = len(self.steps) <= BLOCK_STEPS and self.steps <= in_blocks  # a patch cannot say that a step is gone
        if fits and self._repeated_steps + len(self.steps) < len(in_blocks):
            return []
        self.steps = set()
        self._repeated_steps = 0
        return blocks
