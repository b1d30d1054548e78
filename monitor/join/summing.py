"""What happened to forecasts in one shard, turned into the sums that a stream's history holds."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from monitor.arrays import Array, Floats, Ints
from monitor.join.batches import Activity, Block, SumBatch
from monitor.join.sampling import weights_of
from monitor.records.pairing import execution_of_pairs
from monitor.records.rows import Label, mixed
from monitor.sums import bins
from monitor.sums.history import FIELDS, SLOT_STEPS_KEPT, SLOTS_PER_STEP, slice_cell

_SMALLEST_PROBABILITY = np.finfo(np.float64).eps  # in the log loss, as in scikit-learn
_NEVER, _ALWAYS = np.iinfo(np.int64).min, np.iinfo(np.int64).max
_FEW_KEYS = 4096  # an array with a place for each costs less than finding out which are used
_CELLS = {  # in one step of a table, for one variant
    "cells": bins.BINS,
    "slices": int(slice_cell(1, 0, 0)),
    "delays": bins.DELAY_BUCKETS,
    "slots": SLOTS_PER_STEP * bins.BANDS,
}

PairObserver = Callable[[Array, Array, Floats], None]  # forecasts, their outcomes and their weights


def _numbered(keys: Array, size: int) -> tuple[Ints, Ints]:
    """The distinct keys, all below `size`, and each row's index among them."""
    if size > 8 * len(keys) + _FEW_KEYS:
        return np.unique(keys, return_inverse=True)
    present = np.zeros(size, np.bool_)  # marking every possible key beats sorting
    present[keys] = True
    distinct, numbers = present.nonzero()[0], np.empty(size, np.int64)
    numbers[distinct] = np.arange(len(distinct))
    return distinct, numbers[keys]


class _Groups:
    """Rows numbered by their (label, period). `of_row` is None where they all have the same."""

    def __init__(self, label: Ints, period: Ints) -> None:
        self.of_row: Ints | None = None
        self.labels, self.periods = label[:1].copy(), period[:1].copy()
        if np.count_nonzero(period != period[0]) or np.count_nonzero(label != label[0]):
            origin = int(period.min())
            span = int(period.max()) - origin + 1
            distinct, self.of_row = _numbered(label * span + (period - origin), (int(label.max()) + 1) * span)
            self.labels, self.periods = distinct // span, distinct % span + origin

    def block(self, table: str, first: str, values: Sequence[Floats]) -> Block:
        """One row of sums for each distinct (label, period)."""
        if self.of_row is None:
            sums = np.add.reduce(np.array(values), axis=1, keepdims=True)
        else:
            sums = np.array([np.bincount(self.of_row, field) for field in values])
        cells = np.zeros(len(self.labels), np.uint16)
        return Block(table, FIELDS[table].index(first), self.labels, self.periods, cells, sums)

    def cell_block(self, table: str, first: str, cell: Ints, values: Sequence[Floats]) -> Block:
        """One row of sums for each distinct (label, period, cell). The first of `values` is a weight, never 0."""
        width, distinct = _CELLS[table], None
        keys, size = cell if self.of_row is None else self.of_row * width + cell, len(self.labels) * width
        if size > len(keys) + _FEW_KEYS:
            distinct, keys = _numbered(keys, size)
        sums = np.array([np.bincount(keys, field) for field in values])
        if distinct is None:
            distinct = (sums[0] != 0).nonzero()[0]
            sums = sums.take(distinct, axis=1)
        group = distinct // width
        cells = (distinct - group * width).astype(np.uint16)
        return Block(table, FIELDS[table].index(first), self.labels[group], self.periods[group], cells, sums)

    def extreme(self, pick: np.ufunc, unset: int, times: Ints) -> tuple[Ints, Ints]:
        """Each group's label, and its earliest or latest time."""
        if self.of_row is None:
            return self.labels, pick.reduce(times, keepdims=True)
        found = np.full(len(self.labels), unset)
        pick.at(found, self.of_row, times)
        return self.labels, found


class _Forecasts:
    """The columns of some rows, each worked out once."""

    def __init__(self, rows: Array, step_ms: int) -> None:
        self.rows, self._step_ms = rows, step_ms
        self.label, self.time, self.p = rows["label"].astype(np.int64), rows["time"].copy(), rows["p"].copy()
        self.weight = weights_of(rows["level"])
        self.step = self.time // step_ms
        self.by_step = _Groups(self.label, self.step)

    def slot_block(self, first: str, bin_: Ints, values: Sequence[Floats]) -> Block:
        """Of each label's newest steps only: a backfill's older slots would be dropped at once."""
        groups, slot = self.by_step, self.time * SLOTS_PER_STEP // self._step_ms - self.step * SLOTS_PER_STEP
        cell = slot * bins.BANDS + bins.BAND_OF_BIN.take(bin_)
        if groups.of_row is not None and groups.periods.max() - groups.periods.min() > SLOT_STEPS_KEPT:
            newest = np.full(int(groups.labels[-1]) + 1, _NEVER)
            np.maximum.at(newest, groups.labels, groups.periods)
            recent = (groups.periods >= newest[groups.labels] - SLOT_STEPS_KEPT)[groups.of_row]
            groups = _Groups(self.label[recent], self.step[recent])
            cell, values = cell[recent], [field[recent] for field in values]
        block = groups.cell_block("slots", first, cell, values)
        block.periods, block.cells = (
            block.periods * SLOTS_PER_STEP + block.cells // bins.BANDS,
            block.cells % bins.BANDS,
        )
        return block


class SumBuilder:
    """Collects one batch's events. `sign` is -1 to take back what was counted before."""

    def __init__(self, step_ms: int, now_ms: int, by_question: bool, on_pairs: PairObserver | None = None) -> None:
        self._step_ms, self._now_ms, self._by_question, self._on_pairs = step_ms, now_ms, by_question, on_pairs
        self._blocks: list[Block] = []
        self._first_forecasts: list[tuple[Ints, Ints]] = []
        self._newest_forecasts: list[tuple[Ints, Ints]] = []
        self._newest_outcomes: list[tuple[Ints, Ints]] = []
        self.reused_ids: Counter[int] = Counter()
        self.counts: Counter[str] = Counter()

    def emitted(self, rows: Array) -> None:
        """New forecasts. They count as waiting until they are paired or released."""
        if not len(rows):
            return
        new = _Forecasts(rows, self._step_ms)
        groups, weight, bin_ = new.by_step, new.weight, bins.bin_of(new.p)
        cell = slice_cell(0, rows["execution"], bins.DECILE_OF_BIN.take(bin_))
        self._blocks += [
            groups.block("steps", "emitted", (weight, weight, weight * new.p)),
            groups.cell_block("slices", "emitted", cell, (weight, weight * bins.logit(new.p))),
            new.slot_block("emitted", bin_, (weight,)),
        ]
        self._first_forecasts.append(groups.extreme(np.minimum, _ALWAYS, new.time))
        self._newest_forecasts.append(groups.extreme(np.maximum, _NEVER, new.time))
        self.counts["pending"] += len(rows)

    def released(self, rows: Array, sign: int = 1) -> None:
        """Forecasts that wait no longer, though they have no pair."""
        if len(rows):
            forecasts = _Forecasts(rows, self._step_ms)
            self._blocks.append(forecasts.by_step.block("steps", "waiting", self._release(forecasts, sign)))

    def unobserved(self, rows: Array, sign: int = 1) -> None:
        """Forecasts that wait no longer, and whose silence says nothing."""
        if len(rows):
            forecasts = _Forecasts(rows, self._step_ms)
            sums = (*self._release(forecasts, sign), sign * forecasts.weight)
            self._blocks.append(forecasts.by_step.block("steps", "waiting", sums))
            self.counts["unobserved"] += sign * len(rows)

    def paired(self, rows: Array, outcomes: Array, sign: int = 1) -> None:
        if not len(rows):
            return
        forecasts = _Forecasts(rows, self._step_ms)
        groups, p, bin_ = forecasts.by_step, forecasts.p, bins.bin_of(forecasts.p)
        weight = sign * np.maximum(forecasts.weight, weights_of(outcomes["level"]))
        y, resolved = outcomes["y"].astype(np.float64), outcomes["time"].copy()
        served = rows["served"].copy()
        served = np.where(served == p.astype(np.float32), p, served)  # exact where it is the identity
        residual, count = y - p, np.full(len(p), float(sign))
        basics = (weight, weight * y, weight * p, weight * bins.logit(p))
        log_loss = -np.log(np.maximum(1 - np.abs(residual), _SMALLEST_PROBABILITY))
        losses = (weight * residual**2, weight * (y - served) ** 2, weight * log_loss)
        unwaiting = (np.zeros(len(p)), *self._release(forecasts, sign))  # as many were emitted as before
        execution = execution_of_pairs(rows, outcomes)
        delay = bins.delay_bucket_of((resolved - forecasts.time) / self._step_ms)
        self._blocks += [
            groups.cell_block("cells", "n", bin_, (*basics, weight * served)),
            groups.block("steps", "n", (*basics[:2], count, sign * weight**2, *losses, *unwaiting)),
            groups.cell_block("slices", "n", slice_cell(0, execution, bins.DECILE_OF_BIN.take(bin_)), basics),
            groups.cell_block("delays", "n", delay, basics[:2]),
            forecasts.slot_block("n", bin_, basics[:3]),
        ]
        self._sample_episodes(forecasts, resolved, np.array((count, sign * residual, sign * residual**2)))
        self._newest_outcomes.append(groups.extreme(np.maximum, _NEVER, resolved))
        self.counts["joined"] += sign * len(rows)
        if self._on_pairs:
            self._on_pairs(rows, outcomes, weight)

    def finish(self, labels: Sequence[Label]) -> SumBatch:
        """The sum batch, naming only the labels that it uses."""
        used = np.zeros(len(labels), np.bool_)
        if self.reused_ids:
            used[list(self.reused_ids)] = True
        for block in self._blocks:
            if block.table == "steps":
                used[block.labels] = True
        renumbered = (used.cumsum() - 1).astype(np.uint32)
        for block in self._blocks:
            block.labels = renumbered.take(block.labels)
        times = (
            self._by_label(np.minimum, _ALWAYS, self._first_forecasts, used),
            self._by_label(np.maximum, _NEVER, self._newest_forecasts, used),
            self._by_label(np.maximum, _NEVER, self._newest_outcomes, used),
        )
        activities = [
            Activity(labels[i], first, newest, resolved, self.reused_ids.get(i, 0))
            for i, first, newest, resolved in zip(used.nonzero()[0].tolist(), *times, strict=True)
        ]
        return SumBatch(activities=activities, blocks=self._blocks, counts={k: n for k, n in self.counts.items() if n})

    def _release(self, forecasts: _Forecasts, sign: int) -> tuple[Floats, Floats]:
        """Count them as pending no more, and return what each adds to `waiting` and `waiting_p`."""
        weight = -sign * forecasts.weight
        self.counts["pending"] -= sign * len(weight)
        return weight, weight * forecasts.p

    def _sample_episodes(self, forecasts: _Forecasts, resolved: Ints, sums: Floats) -> None:
        """An episode is an entity at one resolution time or, with no entity, a question."""
        entity, label = forecasts.rows["entity"].astype(np.uint64), forecasts.label
        named = np.count_nonzero(entity)
        if not self._by_question and not named:
            return
        episode = mixed(entity << 32 ^ entity ^ mixed(resolved.view(np.uint64)))
        if self._by_question:
            episode = np.where(entity != 0, episode, forecasts.rows["key"])
        elif named < len(entity):
            episode, label, sums = episode[entity != 0], label[entity != 0], sums[:, entity != 0]
        self._blocks.append(
            Block("episodes", 0, label, (episode >> 1).view(np.int64), np.zeros(len(label), np.uint16), sums)
        )

    def _by_label(self, pick: np.ufunc, unset: int, seen: list[tuple[Ints, Ints]], used: Array) -> list[int | None]:
        times = np.full(len(used), unset)
        for label, time in seen:
            pick.at(times, label, time)
        return [None if time == unset else min(time, self._now_ms) for time in times[used].tolist()]
