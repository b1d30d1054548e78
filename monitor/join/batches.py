"""What the stages send one another."""

from collections.abc import Iterator
from itertools import pairwise
from typing import ClassVar, Literal

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from monitor.arrays import Array, Ints
from monitor.join.names import Deletion
from monitor.records.rows import FORECAST, OUTCOME, Label
from monitor.storage.wire import RECORD_BYTES, pack
from monitor.sums.rollup import RollUp

BACKFILLED = "backfilled"  # the count of records that `calmon send` wrote
INPUT_GAPS = "input_gaps"  # the count of losses, which pages even where their size is not known


class Order(Struct):
    """From an operator to the judge. `deleted` is a shard's answer to a deletion."""

    action: Literal["accept", "delete", "deleted", "rename", "republish"]
    stream: str = ""  # a pattern, for `delete`
    new_name: str = ""
    number: int = 0  # of a deletion


class Watermark(Struct, array_like=True):
    """How far one input partition has been read."""

    source: str  # a loop and the topic that it reads
    partition: int
    partitions: int  # how many that topic has
    time_ms: int  # Kafka time: nothing unread is much older
    caught_up: bool


class RowBatch(Struct):
    """From calibrate to one shard of the join. Counts are named as in the report; rejects are `side:reason`."""

    stored_as: ClassVar = "RowBatch"
    forecasts: np.ndarray = field(default_factory=lambda: np.zeros(0, FORECAST))
    outcomes: np.ndarray = field(default_factory=lambda: np.zeros(0, OUTCOME))
    labels: list[Label] = []
    counts: dict[str, int] = {}
    watermarks: list[Watermark] = []
    sources: int = 0  # how many sources send watermarks
    outcomes_lost_until_ms: int = 0  # outcomes of up to this Kafka time may have left their topic unread
    deletion: Deletion | None = None

    @property
    def array_bytes(self) -> int:
        return self.forecasts.nbytes + self.outcomes.nbytes

    def with_own_labels(self, forecasts: Array) -> "RowBatch":
        """This row batch holding `forecasts`, which it renumbers in place, and only the labels that they use."""
        if len(self.labels) == 1 and len(forecasts):
            return replace(self, forecasts=forecasts, labels=list(self.labels))
        used = np.bincount(forecasts["label"], minlength=len(self.labels)) > 0
        forecasts["label"] = (used.cumsum() - 1)[forecasts["label"]]
        return replace(self, forecasts=forecasts, labels=[self.labels[i] for i in np.flatnonzero(used).tolist()])

    def split(self, pieces: int) -> Iterator["RowBatch"]:
        """In order. Counts travel with the first piece and watermarks with the last."""
        parts = zip(np.array_split(self.forecasts, pieces), np.array_split(self.outcomes, pieces), strict=True)
        for i, (forecasts, outcomes) in enumerate(parts):
            piece = replace(self, outcomes=outcomes, counts={} if i else self.counts)
            yield replace(piece, watermarks=self.watermarks if i == pieces - 1 else []).with_own_labels(
                forecasts.copy()
            )


class Block(Struct, array_like=True):
    """Sums for consecutive fields of one of a history's tables. For `episodes`, the period is the episode's hash."""

    table: str
    first_field: int
    labels: np.ndarray
    periods: np.ndarray
    cells: np.ndarray
    values: np.ndarray  # fields × rows

    def rows(self, which: Ints | slice) -> "Block":
        values = self.values[:, which] if isinstance(which, slice) else self.values.take(which, axis=1)
        picked = self.labels[which], self.periods[which], self.cells[which], values
        return Block(self.table, self.first_field, *picked)


class Activity(Struct, array_like=True):
    label: Label
    first_forecast_ms: int | None = None
    newest_forecast_ms: int | None = None
    newest_outcome_ms: int | None = None
    reused_ids: int = 0

    @property
    def has_forecasts(self) -> bool:
        return self.newest_forecast_ms is not None


class SumBatch(Struct):
    """From one shard of the join, or an operator, to the judge. Blocks index `activities` by their labels."""

    stored_as: ClassVar = "SumBatch"
    shard: int = -1
    activities: list[Activity] = []
    blocks: list[Block] = []
    counts: dict[str, int] = {}
    sample: float = 1.0
    behind: bool = False  # a backlog is still being read
    order: Order | None = None  # comes alone
    roll_ups: dict[str, RollUp] = {}  # by stream: how far its old steps are to be merged

    @property
    def array_bytes(self) -> int:
        return sum(b.labels.nbytes + b.periods.nbytes + b.cells.nbytes + b.values.nbytes for b in self.blocks)

    def split(self, pieces: int) -> Iterator["SumBatch"]:
        """By label, so that each stream's sums stay together; or by row, where one label is too much."""
        if len(self.activities) == 1:
            for i in range(pieces):
                blocks = [block.rows(np.array_split(np.arange(len(block.labels)), pieces)[i]) for block in self.blocks]
                activities = [replace(self.activities[0], reused_ids=0)] if i else self.activities
                yield replace(self, activities=activities, blocks=blocks, counts={} if i else self.counts)
            return
        in_order = [block.rows(block.labels.argsort(kind="stable")) for block in self.blocks]
        edges = sorted({len(self.activities) * piece // pieces for piece in range(pieces + 1)})
        for first, stop in pairwise(edges):
            blocks = [block.rows(slice(*block.labels.searchsorted([first, stop]))) for block in in_order]
            blocks = [replace(block, labels=block.labels - block.labels.dtype.type(first)) for block in blocks]
            counts = {} if first else self.counts
            yield replace(self, activities=self.activities[first:stop], blocks=blocks, counts=counts)


def records_of(value: RowBatch | SumBatch) -> Iterator[bytes]:
    """`value` packed into records that any broker takes. Each stands alone, since several writers share a partition."""
    size = value.array_bytes
    if size <= RECORD_BYTES and (size := len(data := pack(value))) <= RECORD_BYTES:
        yield data
    else:
        for piece in value.split(size * 9 // 8 // RECORD_BYTES + 1):
            yield from records_of(piece)
