"""What happened to forecasts in one shard, turned into the sums that a stream's history holds."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from monitor.arrays import Array, Floats, Ints
from monitor.records.rows import Label, mixed
from monitor.stages.parcels import Block, Sighting, Tally
from monitor.stages.sampling import weights_of
from monitor.stats import bins
from monitor.stats.history import EXECUTION_UNKNOWN, FIELDS, SLOT_STEPS_KEPT, SLOTS_PER_STEP, slice_cell
from monitor.stats.sums import sum_by_key

_SMALLEST_PROBABILITY = np.finfo(np.float64).eps  # in the log loss, as in scikit-learn
_NEVER, _ALWAYS = np.iinfo(np.int64).min, np.iinfo(np.int64).max

PairObserver = Callable[[Ints, Floats, Floats, Floats, Floats], None]  # label, p, y, served, weight


class Tallying:
    """Collects one batch's events. `sign` is -1 to take back what was counted before."""

    def __init__(self, step_ms: int, now_ms: int, by_question: bool, on_pairs: PairObserver | None = None) -> None:
        self._step_ms, self._now_ms, self._by_question, self._on_pairs = step_ms, now_ms, by_question, on_pairs
        self._blocks: list[Block] = []
        self._forecast_times: list[tuple[Ints, Ints]] = []
        self._outcome_times: list[tuple[Ints, Ints]] = []
        self.reused_ids: Counter[int] = Counter()
        self.counts: Counter[str] = Counter()

    def emitted(self, forecasts: Array) -> None:
        """New forecasts. They count as waiting until they are paired or released."""
        if not len(forecasts):
            return
        label, time, step, p, weight = self._columns(forecasts)
        bin_ = bins.bin_of(p)
        self._sum("steps", "emitted", label, step, 0, (weight, weight, weight * p))
        cell = slice_cell(0, forecasts["execution"], bins.DECILE_OF_BIN[bin_])
        self._sum("slices", "emitted", label, step, cell, (weight, weight * bins.logit(p)))
        self._sum_slots("emitted", label, time, bin_, (weight,))
        self._forecast_times.append((label, time))
        self.counts["pending"] += len(forecasts)

    def released(self, forecasts: Array, sign: int = 1) -> None:
        """Forecasts that wait no longer."""
        if len(forecasts):
            label, _, step, p, weight = self._columns(forecasts)
            self._sum("steps", "waiting", label, step, 0, (-sign * weight, -sign * weight * p))
            self.counts["pending"] -= sign * len(forecasts)

    def paired(self, forecasts: Array, outcomes: Array, sign: int = 1) -> None:
        if not len(forecasts):
            return
        label, time, step, p, _ = self._columns(forecasts)
        weight = sign * weights_of(np.maximum(forecasts["level"], outcomes["level"]))
        y, resolved = outcomes["y"].astype(np.float64), outcomes["time"].copy()
        served = np.where(forecasts["served"] == p.astype(np.float32), p, forecasts["served"])
        bin_, residual, count = bins.bin_of(p), y - p, np.full(len(p), float(sign))
        basics = (weight, weight * y, weight * p, weight * bins.logit(p))
        log_loss = -np.log(np.maximum(1 - np.abs(residual), _SMALLEST_PROBABILITY))
        losses = (weight * residual**2, weight * (y - served) ** 2, weight * log_loss)
        execution = np.where(outcomes["execution"] == EXECUTION_UNKNOWN, forecasts["execution"], outcomes["execution"])
        self._sum("cells", "n", label, step, bin_, (*basics, weight * served))
        self._sum("steps", "n", label, step, 0, (*basics[:2], count, sign * weight**2, *losses))
        self._sum("slices", "n", label, step, slice_cell(0, execution, bins.DECILE_OF_BIN[bin_]), basics)
        self._sum("delays", "n", label, step, bins.delay_bucket_of((resolved - time) / self._step_ms), basics[:2])
        self._sum_slots("n", label, time, bin_, basics[:3])
        self._sample_episodes(forecasts, resolved, np.array((count, sign * residual, sign * residual**2)))
        self._outcome_times.append((label, resolved))
        self.counts["joined"] += sign * len(forecasts)
        if self._on_pairs:
            self._on_pairs(label, p, y, served, weight)

    def finish(self, labels: Sequence[Label]) -> Tally:
        """The tally, naming only the labels that it uses."""
        used = np.zeros(len(labels), np.bool_)
        used[list(self.reused_ids)] = True
        for block in self._blocks:
            used[block.labels] = True
        renumbered = (used.cumsum() - 1).astype(np.uint32)
        for block in self._blocks:
            block.labels = renumbered[block.labels]
        times = (
            self._extreme(np.minimum, _ALWAYS, self._forecast_times, used),
            self._extreme(np.maximum, _NEVER, self._forecast_times, used),
            self._extreme(np.maximum, _NEVER, self._outcome_times, used),
        )
        sightings = [
            Sighting(labels[i], first, newest, resolved, self.reused_ids[i])
            for i, first, newest, resolved in zip(np.flatnonzero(used).tolist(), *times, strict=True)
        ]
        return Tally(sightings=sightings, blocks=self._blocks, counts={k: n for k, n in self.counts.items() if n})

    def _columns(self, forecasts: Array) -> tuple[Ints, Ints, Ints, Floats, Floats]:
        time = forecasts["time"].copy()
        label = forecasts["label"].astype(np.int64)
        return label, time, time // self._step_ms, forecasts["p"].copy(), weights_of(forecasts["level"])

    def _sum(
        self, table: str, first: str, label: Ints, period: Ints, cell: Ints | int, values: Sequence[Floats]
    ) -> None:
        """One row for each distinct (label, period, cell)."""
        origin, width = int(period.min()), int(np.max(cell)) + 1
        span = int(period.max()) - origin + 1
        keys: Array = (label * span + (period - origin)) * width + cell
        size = (int(label.max()) + 1) * span * width
        if size <= 4 * len(keys) + 4096:  # counting into every possible key beats sorting
            distinct = np.flatnonzero(np.bincount(keys))
            sums = np.array([np.bincount(keys, field)[distinct] for field in values])
        else:
            distinct, sums = sum_by_key(keys, np.array(values))
        rest, cells = np.divmod(distinct, width)
        labels, periods = np.divmod(rest, span)
        field = FIELDS[table].index(first)
        self._blocks.append(Block(table, field, labels, periods + origin, cells.astype(np.uint16), sums))

    def _sum_slots(self, first: str, label: Ints, time: Ints, bin_: Ints, values: Sequence[Floats]) -> None:
        slot = time * SLOTS_PER_STEP // self._step_ms
        newest = np.full(int(label.max()) + 1, _NEVER)
        np.maximum.at(newest, label, slot)
        recent = slot >= newest[label] - (SLOT_STEPS_KEPT + 1) * SLOTS_PER_STEP
        if not recent.all():
            label, slot, bin_, values = label[recent], slot[recent], bin_[recent], [field[recent] for field in values]
        self._sum("slots", first, label, slot, bins.BAND_OF_BIN[bin_], values)

    def _sample_episodes(self, forecasts: Array, resolved: Ints, sums: Floats) -> None:
        """An episode is an entity at one resolution time or, with no entity, a question."""
        entity = forecasts["entity"].astype(np.uint64)
        known = np.flatnonzero((entity != 0) | self._by_question)
        if len(known):
            episode = mixed(entity << 32 ^ entity ^ mixed(resolved.view(np.uint64)))
            if self._by_question:
                episode = np.where(entity != 0, episode, forecasts["key"])
            hashes, cells = (episode[known] >> 1).view(np.int64), np.zeros(len(known), np.uint16)
            self._blocks.append(Block("episodes", 0, forecasts["label"][known], hashes, cells, sums[:, known]))

    def _extreme(self, pick: np.ufunc, unset: int, seen: list[tuple[Ints, Ints]], used: Array) -> list[int | None]:
        times = np.full(len(used), unset)
        for label, time in seen:
            pick.at(times, label, time)
        return [None if time == unset else min(time, self._now_ms) for time in times[used].tolist()]
