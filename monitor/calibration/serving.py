"""Stage 1: serve each forecast through its pool's table, and send both inputs on to the join. It keeps no state."""

from collections import Counter

import numpy as np

from monitor.arrays import Array, Floats, Ints, Mask
from monitor.calibration.registry import Registry
from monitor.calibration.table import Table
from monitor.join.batches import RowBatch
from monitor.records.fields import Side
from monitor.records.rows import REASONS, Rows
from monitor.records.values import UNRESOLVED


class Calibrate:
    def __init__(self, registry: Registry, shards: int = 1) -> None:
        self.registry = registry
        self.shards = shards

    def serve(self, batch: Rows, backfill: Mask | None = None) -> tuple[Floats, Ints]:
        """Each row's calibrated probability (NaN where the raw one was refused) and its calibrator's version.

        The rows remember what was served. Backfilled ones never were, so they keep their raw probability.
        """
        rows = batch.rows
        served = rows["p"].copy()
        tables = [self.registry.served(label.pool, label.stream) for label in batch.labels]
        versions = np.array([version for version, _ in tables], np.int64).take(rows["label"])
        if any(version for version, _ in tables):
            served = tables[0][1].apply(served) if len(set(tables)) == 1 else _by_table(tables, rows["label"], served)
            rows["served"] = served if backfill is None else np.where(backfill, rows["p"], served)
        return served, versions

    def row_batches(self, batch: Rows, side: Side, arrived_ms: int | Ints) -> list[RowBatch]:
        """The accepted rows, one row batch for each shard. The first carries the counts."""
        counts = Counter({str(side): len(batch.rows)})
        kept = batch.reasons == 0
        if not kept.all():
            counts.update(f"{side}:{REASONS[reason]}" for reason in batch.reasons[~kept].tolist())
        if side == "outcomes":
            unresolved = kept & (batch.rows["y"] == UNRESOLVED)
            counts["unresolved"] = int(np.count_nonzero(unresolved))
            kept &= ~unresolved
        batch.rows["updated_s"] = np.maximum(arrived_ms // 1000, 0)
        whole = RowBatch(labels=list(batch.labels))
        row_batches = [
            RowBatch(outcomes=rows) if side == "outcomes" else whole.with_own_labels(rows)
            for rows in self._by_shard(batch.rows, kept)
        ]
        row_batches[0].counts = dict(+counts)
        return row_batches

    def _by_shard(self, rows: Array, kept: Mask) -> list[Array]:
        if self.shards == 1:
            return [rows.compress(kept)]
        shard = np.where(kept, rows["key_low"] % self.shards, self.shards).astype(np.uint16)
        rows = rows.take(shard.argsort(kind="stable"))
        stops = np.bincount(shard, minlength=self.shards).cumsum().tolist()[: self.shards]
        return [rows[start:stop] for start, stop in zip([0, *stops], stops, strict=False)]


def _by_table(tables: list[tuple[int, Table]], labels: Array, raw: Floats) -> Floats:
    """Each probability through its label's table, with one call for each distinct table."""
    first_label_of = {id(table): i for i, (_, table) in enumerate(tables)}
    group = np.array([first_label_of[id(table)] for _, table in tables], np.min_scalar_type(len(tables))).take(labels)
    order = group.argsort(kind="stable")
    p, start = raw[order], 0
    for (version, table), stop in zip(tables, np.bincount(group).cumsum().tolist(), strict=False):
        if version and stop > start:
            p[start:stop] = table.apply(p[start:stop])
        start = stop
    served = np.empty_like(p)
    served[order] = p
    return served
