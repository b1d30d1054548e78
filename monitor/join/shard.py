"""Stage 2: one shard of the join of forecasts with outcomes. Either may come first; one outcome resolves many."""

from collections.abc import Container, Iterator, Sequence
from typing import ClassVar

import numpy as np
from msgspec import Struct

from monitor.arrays import Array, Ints, Mask
from monitor.join import sampling
from monitor.join.batches import RowBatch, SumBatch
from monitor.join.labels import BYTES_PER_LABEL, LabelTable
from monitor.join.names import Deletion
from monitor.join.rowstore import GONE, MOST_ROWS, RowChanges, RowStore, concatenated
from monitor.join.summing import PairObserver, SumBuilder
from monitor.join.watermarks import InputClock
from monitor.records.fields import sources
from monitor.records.pairing import firsts, is_hindsight, silence
from monitor.records.rows import FORECAST, OUTCOME, Label
from monitor.records.values import ANNULLED
from monitor.settings import HOUR_MS, MINUTE_MS, Settings
from monitor.storage import wire

# A row waits for its other half; then it is kept for join.dedupe, to recognise what is sent again or too late.
WAITING, DONE, EXPIRED, ASSUMED, UNOBSERVED = range(5)

_BACKFILL_GRACE_SECONDS = 15  # an old forecast gets this long for its outcome to follow before silence counts
_THIN_TO, _RECOVER_BELOW = 0.8, 0.5  # shares of the memory budget
_RECOVER_EVERY_MS = 10 * MINUTE_MS
_COMPACT_AT = 0.2  # share of rows that are forgotten
_SWEEP_MS_PER_ROW = 0.1  # between sweeps for expiry, which cost about 50 ns a row
_SNAPSHOT_ROWS = 8000
_SUMMED_ROWS = 50_000  # at once: a row takes several times its own size while it is summed


class ShardChanges(Struct, array_like=True):
    stored_as: ClassVar = "ShardChanges"
    labels: list[Label]
    forecasts: RowChanges
    outcomes: RowChanges
    level: int
    outcomes_lost_until_ms: int


class Shard:
    def __init__(self, settings: Settings, number: int = 0, monitored: Container[str] = ()) -> None:
        self.budget_bytes: int = settings.join.max_memory
        self.on_pairs: PairObserver | None = None
        self._settings, self._join, self._number = settings, settings.join, number
        self._by_question = "question" in sources(settings, "predictions")
        share_bytes = settings.join.max_memory // settings.topics.partitions
        self._forecasts, self._outcomes = RowStore(FORECAST, share_bytes), RowStore(OUTCOME, share_bytes)
        self._monitored = monitored
        self._labels = LabelTable(settings.limits, monitored)
        self._thinned_level = 0
        self._outcomes_lost_until_ms = 0
        self._logged = self._extent
        self._clock = InputClock()
        self._sweep_at_ms = self._recover_at_ms = self._free_labels_at_ms = 0
        self._must_compact = False

    @property
    def nbytes(self) -> int:
        return self._forecasts.nbytes + self._outcomes.nbytes + len(self._labels.labels) * BYTES_PER_LABEL

    @property
    def labels(self) -> list[Label]:
        return self._labels.labels

    @property
    def needs_compaction(self) -> bool:
        rows = len(self._forecasts.rows) + len(self._outcomes.rows)
        return self._must_compact or self._forecasts.gone + self._outcomes.gone > _COMPACT_AT * rows + 1000

    def process(self, row_batches: Sequence[RowBatch], now_ms: int) -> SumBatch:
        """Take row batches in the order sent. If `needs_compaction` is then true, call `compact` or `snapshot`."""
        sums = SumBuilder(self._settings.time.step, now_ms, self._by_question, self.on_pairs)
        for row_batch in row_batches:
            sums.counts.update(row_batch.counts)
            self._clock.note(row_batch.watermarks, row_batch.sources)
            self._outcomes_lost_until_ms = max(self._outcomes_lost_until_ms, row_batch.outcomes_lost_until_ms)
        forecasts = concatenated([row_batch.forecasts for row_batch in row_batches], FORECAST)
        if len(forecasts):
            labels = [self._labels.numbers_of(p.labels)[p.forecasts["label"]] for p in row_batches if len(p.forecasts)]
            forecasts["label"] = np.concatenate(labels)
            self._take_forecasts(forecasts, sums)
        if len(outcomes := concatenated([row_batch.outcomes for row_batch in row_batches], OUTCOME)):
            self._take_outcomes(outcomes, sums)
        for deletion in filter(None, (row_batch.deletion for row_batch in row_batches)):
            self._drop_streams(deletion, sums)
        if now_ms >= self._sweep_at_ms and (clock_ms := self._clock.time_ms) is not None:
            self._sweep(min(now_ms, clock_ms) // 1000, sums)
            self._sweep_at_ms = now_ms + int(len(self._forecasts.rows) * _SWEEP_MS_PER_ROW)
        self._fit_in_memory(now_ms, sums)
        if self._labels.is_filling_up and self._forecasts.gone and now_ms >= self._free_labels_at_ms:
            self._must_compact, self._free_labels_at_ms = True, now_ms + HOUR_MS
        result = sums.finish(self._labels.labels)
        result.shard, result.sample = self._number, sampling.rate_of(self._level)
        result.behind = self._clock.is_behind
        return result

    def waiting(self) -> SumBatch:
        """The forecasts that wait now, as the sums that they add to their streams."""
        sums, rows = SumBuilder(self._settings.time.step, 0, self._by_question), self._forecasts.rows
        for part in _in_parts(rows, np.flatnonzero(rows["state"] == WAITING)):
            sums.released(part, sign=-1)
        return sums.finish(self._labels.labels)

    @property
    def _level(self) -> int:
        return max(sampling.level_of(self._join.sample), self._thinned_level)

    def _sample(self, rows: Array) -> Array:
        rows["level"] = level = self._level
        return rows.compress(sampling.sampled(rows, level)) if level else rows

    def _take_forecasts(self, arrived: Array, sums: SumBuilder) -> None:
        rows = self._sample(arrived)
        sums.counts["thinned"] += len(arrived) - len(rows)
        repeats, originals = _repeats(self._forecasts, rows, "ident")
        if repeats.any():
            reused = rows["label"][repeats][rows["p"][repeats] != originals["p"]]
            sums.reused_ids.update(reused.tolist())
            sums.counts.update(duplicate_predictions=len(originals), reused_ids=len(reused))
            rows = rows.compress(~repeats)
        sums.emitted(rows)
        positions, slots, outcomes = self._outcomes.find(rows)
        if len(positions):
            sums.counts["orphans"] -= len(np.unique(slots[outcomes["state"] == WAITING]))
            self._outcomes.update(slots, DONE, np.maximum(outcomes["updated_s"], rows["updated_s"][positions]))
            self._resolve(rows.take(positions), outcomes, sums)
            rows["state"][positions] = DONE
        self._forecasts.add(rows)

    def _take_outcomes(self, arrived: Array, sums: SumBuilder) -> None:
        rows = self._sample(arrived)
        repeats, originals = _repeats(self._outcomes, rows, "key")
        if repeats.any():
            conflicts = int(np.count_nonzero(rows["y"][repeats] != originals["y"]))
            sums.counts.update(conflicts=conflicts, duplicate_outcomes=len(originals) - conflicts)
            rows = rows.compress(~repeats)
        positions, slots, forecasts = self._forecasts.find(rows)
        rows["state"][positions] = DONE
        sums.counts["orphans"] += int(np.count_nonzero(rows["state"] == WAITING))
        self._outcomes.add(rows)
        outcomes = rows.take(positions)
        if (forecasts["state"] != WAITING).any():
            open_ = self._reopen(forecasts, outcomes, sums)
            slots, forecasts, outcomes = slots[open_], forecasts.compress(open_), outcomes.compress(open_)
        self._resolve(forecasts, outcomes, sums)
        self._forecasts.update(slots, DONE, np.maximum(forecasts["updated_s"], outcomes["updated_s"]))

    def _reopen(self, forecasts: Array, outcomes: Array, sums: SumBuilder) -> Mask:
        """Which matches may still pair. A real outcome that fell within the horizon replaces an assumed one."""
        state = forecasts["state"]
        timely = np.isin(state, (ASSUMED, UNOBSERVED))
        timely &= outcomes["time"] <= forecasts["time"] + (self._join.horizon or 0)
        assumed = forecasts.compress(timely & (state == ASSUMED))
        sums.paired(assumed, silence(assumed, self._join), sign=-1)
        sums.unobserved(forecasts.compress(timely & (state == UNOBSERVED)), sign=-1)
        open_: Mask = timely | (state == WAITING)
        sums.counts["late"] += len(np.unique(outcomes["key"][~open_]))
        return open_

    def _resolve(self, forecasts: Array, outcomes: Array, sums: SumBuilder) -> None:
        void = outcomes["y"] == ANNULLED
        sums.counts["expired"] += int(np.count_nonzero(void))
        if self._by_question:
            hindsight = is_hindsight(forecasts, outcomes)
            sums.counts["predictions:after_resolution"] += int(np.count_nonzero(hindsight))
            void |= hindsight
        if void.any():
            sums.released(forecasts.compress(void))
            forecasts, outcomes = forecasts.compress(~void), outcomes.compress(~void)
        sums.paired(forecasts, outcomes)

    def _sweep(self, clock_seconds: int, sums: SumBuilder) -> None:
        """Close what has waited too long by the slower input's clock, and forget what was closed long enough ago."""
        rows, horizon = self._forecasts.rows, self._join.horizon
        if horizon and self._join.missing_outcome is not None:
            settled = rows["updated_s"] <= clock_seconds - min(_BACKFILL_GRACE_SECONDS, horizon // 1000)
            due = np.flatnonzero(
                (rows["state"] == WAITING) & settled & (rows["time"] <= clock_seconds * 1000 - horizon)
            )
            # The report of a forecast that came before a gap in the outcomes ended may have been in that gap.
            is_in_doubt = rows["updated_s"][due] < -(-self._outcomes_lost_until_ms // 1000)
            for part in _in_parts(rows, due[~is_in_doubt]):
                self._resolve(part, silence(part, self._join), sums)
            for part in _in_parts(rows, due[is_in_doubt]):
                sums.unobserved(part)
            self._forecasts.update(due, np.where(is_in_doubt, UNOBSERVED, ASSUMED), clock_seconds)
        else:
            due = _older(rows, clock_seconds - self._join.max_wait // 1000, waiting=True)
            for part in _in_parts(rows, due):
                sums.released(part)
            sums.counts["expired"] += len(due)
            self._forecasts.update(due, EXPIRED, clock_seconds)
        self._outcomes.forget(_older(self._outcomes.rows, clock_seconds - self._join.max_wait // 1000, waiting=True))
        for store in (self._forecasts, self._outcomes):
            store.forget(_older(store.rows, clock_seconds - self._join.dedupe // 1000, waiting=False))

    def _drop_streams(self, deletion: Deletion, sums: SumBuilder) -> None:
        """Forget the forecasts of deleted streams. The compaction that follows frees their labels."""
        rows = self._forecasts.rows
        is_deleted = np.array([deletion.covers(label.stream) for label in self._labels.labels], np.bool_)
        slots = np.flatnonzero(is_deleted[rows["label"]] & (rows["state"] != GONE))
        waiting = int(np.count_nonzero(rows["state"][slots] == WAITING))
        sums.counts.update(pending=-waiting, expired=waiting)
        self._forecasts.forget(slots)
        self._must_compact |= bool(is_deleted.any())

    def _fit_in_memory(self, now_ms: int, sums: SumBuilder) -> None:
        rows = max(len(self._forecasts.rows), len(self._outcomes.rows))
        fullness = max((self._forecasts.nbytes + self._outcomes.nbytes) / self.budget_bytes, 1.1 * rows / MOST_ROWS)
        if fullness > 1:
            stores = (self._forecasts, self._outcomes)
            fullness *= 1 - sum(store.gone for store in stores) / sum(len(store.rows) for store in stores)
            self._must_compact, self._recover_at_ms = True, now_ms + _RECOVER_EVERY_MS
            if fullness > _THIN_TO:
                self._thin(sampling.level_of(sampling.rate_of(self._level) * _THIN_TO / fullness), sums)
        elif self._thinned_level and fullness < _RECOVER_BELOW and now_ms >= self._recover_at_ms:
            self._thinned_level = sampling.level_of(min(1.0, sampling.rate_of(self._thinned_level) / _THIN_TO))
            self._recover_at_ms = now_ms + _RECOVER_EVERY_MS

    def _thin(self, level: int, sums: SumBuilder) -> None:
        """Drop the keys above a lower threshold. What still waits stands for more from now on."""
        rows = self._forecasts.rows
        for part in _in_parts(rows, np.flatnonzero(rows["state"] == WAITING)):
            sums.released(part)
            kept = part.compress(sampling.sampled(part, level))
            kept["level"] = np.maximum(kept["level"], level)
            sums.released(kept, sign=-1)
            sums.counts["thinned"] += len(part) - len(kept)
        for store in (self._forecasts, self._outcomes):
            store.forget(np.flatnonzero(~sampling.sampled(store.rows, level) & (store.rows["state"] != GONE)))
        self._set_thinned_level(level)

    def _set_thinned_level(self, level: int) -> None:
        if level > self._thinned_level:
            for store in (self._forecasts, self._outcomes):
                store.rows["level"] = np.maximum(store.rows["level"], level)
        self._thinned_level = level

    def compact(self) -> None:
        self._forecasts.compact()
        self._outcomes.compact()
        labels, column = self._labels.labels, self._forecasts.rows["label"]
        used = np.bincount(column, minlength=len(labels)) > 0
        if not used.all():
            column[:] = (used.cumsum() - 1)[column]
            kept = [labels[i] for i in np.flatnonzero(used).tolist()]
            self._labels = LabelTable(self._settings.limits, self._monitored, kept)
        self._must_compact = False

    def changes(self) -> bytes | None:
        labels, forecasts, outcomes = self._labels.labels, self._forecasts.changes(), self._outcomes.changes()
        logged, self._logged = self._logged, self._extent
        changed = forecasts or outcomes or logged != self._logged
        return self._record(labels[logged[0] :], forecasts, outcomes) if changed else None

    def snapshot(self) -> Iterator[bytes]:
        self.compact()
        self._mark_logged()
        forecasts, outcomes, labels = self._forecasts.rows, self._outcomes.rows, self._labels.labels
        for start in range(0, max(len(forecasts), len(outcomes), 1), _SNAPSHOT_ROWS):
            parts = (RowChanges.adding(rows[start : start + _SNAPSHOT_ROWS]) for rows in (forecasts, outcomes))
            yield self._record([] if start else labels, next(parts), next(parts))

    def load(self, record: bytes) -> None:
        changes = wire.unpack(record, ShardChanges)
        self._labels.extend(changes.labels)
        self._forecasts.load(changes.forecasts)
        self._outcomes.load(changes.outcomes)
        self._set_thinned_level(changes.level)
        self._outcomes_lost_until_ms = changes.outcomes_lost_until_ms

    def loaded(self) -> None:
        self._forecasts.reindex()
        self._outcomes.reindex()
        self._mark_logged()

    def _mark_logged(self) -> None:
        self._forecasts.mark_logged()
        self._outcomes.mark_logged()
        self._logged = self._extent

    @property
    def _extent(self) -> tuple[int, int, int]:
        """What changes in the state apart from its rows."""
        return len(self._labels.labels), self._thinned_level, self._outcomes_lost_until_ms

    def _record(self, labels: list[Label], forecasts: RowChanges, outcomes: RowChanges) -> bytes:
        return wire.pack(ShardChanges(labels, forecasts, outcomes, self._thinned_level, self._outcomes_lost_until_ms))


def _repeats(store: RowStore, rows: Array, identity: str) -> tuple[Mask, Array]:
    """Which rows repeat a stored one or an earlier one of the batch, and the row that each repeats."""
    positions, _, stored = store.find(rows, same_ident=identity == "ident")
    repeats = np.zeros(len(rows), np.bool_)
    ordered = np.sort(rows[identity])
    if not len(positions) and not (ordered[1:] == ordered[:-1]).any():
        return repeats, stored
    first = firsts(rows[identity])
    originals = rows.take(first)
    originals[positions] = stored
    repeats[positions] = True
    repeats |= first != np.arange(len(rows))
    return repeats, originals.compress(repeats)


def _in_parts(rows: Array, slots: Ints) -> Iterator[Array]:
    return (rows.take(slots[start : start + _SUMMED_ROWS]) for start in range(0, len(slots), _SUMMED_ROWS))


def _older(rows: Array, cutoff_seconds: int, waiting: bool) -> Ints:
    slots = np.flatnonzero(rows["updated_s"] < max(cutoff_seconds, 0))
    state = rows["state"][slots]
    return slots.compress(state == WAITING if waiting else (state != WAITING) & (state != GONE))
