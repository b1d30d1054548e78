"""What the judge keeps for one stream."""

import numpy as np

from monitor.drift.incidents import IncidentTracker
from monitor.drift.looks import BUSY_PAIRS
from monitor.join.batches import Activity, Block, SumBatch
from monitor.join.labels import OTHER, Vocabulary
from monitor.judge.patch import Patch
from monitor.records.rows import Label
from monitor.settings import Settings
from monitor.sums.history import SLOT_STEPS_KEPT, SLOTS_PER_STEP, History, Variant, slice_cell, slice_parts
from monitor.sums.periods import WINDOW_STEPS
from monitor.sums.rollup import RollUp
from monitor.sums.table import SumTable

COURSE_WINDOWS = 6  # the adjacent windows that a report follows
_FEWEST_STEPS_KEPT = COURSE_WINDOWS * WINDOW_STEPS  # that have forecasts, so that a sparse stream keeps a baseline
_ROLL_UP_SHARE = 1 / 16  # of the kept steps. A roll-up copies the whole history, so it is not done at every step
_VARIANT_STEPS_KEPT = 120  # beyond the window and its baseline


class Stream:
    def __init__(self, name: str, settings: Settings) -> None:
        self.name, self.pool = name, name
        self.history = History(int(settings.time.step))
        self.tracker = IncidentTracker(settings)
        self.reused_ids = 0
        self.arrived_ms = 0  # when the judge last heard of it
        self.changed_from: int | None = None  # the earliest step that changed since the last decision
        self.unpublished_steps: set[int] = set()
        self.patch = Patch()
        self.needs_room = False  # for new variants
        self._kept_steps = settings.history.keep // settings.time.step
        self._waiting_steps = settings.join.max_wait // settings.time.step
        self._limit = settings.limits.variants
        self._vocabulary = Vocabulary(self._limit)
        self._variant_numbers: dict[tuple[str, ...], int] = {}
        self._made_room_at_step: int | None = None

    @property
    def nbytes(self) -> int:
        """About what a snapshot of it takes."""
        return sum(len(table) * 8 * (len(table.fields) + 1) for table in self.history.tables.values())

    @property
    def is_busy(self) -> bool:
        """Whether its newest steps have forecasts enough to be judged within the step."""
        return bool(self.history.by_step(self.newest_step - 1)[1]["emitted"].max(initial=0) >= BUSY_PAIRS)

    @property
    def has_overflowed(self) -> bool:
        """Whether forecasts of the window went unnamed."""
        unnamed = {number for number, variant in enumerate(self.history.variants) if OTHER in variant}
        return bool(unnamed and unnamed & self._variants_used_in(WINDOW_STEPS))

    def admit(self, label: Label) -> Label:
        """The label as it is to be counted, within the limit on variants."""
        if label[2:] in self._variant_numbers:
            return label
        label = Label(*label[:2], *self._vocabulary.admit(label[2:]))
        self.needs_room = self._vocabulary.is_filling_up and self._made_room_at_step != self.newest_step
        return label

    def note(self, activity: Activity, now_ms: int) -> int:
        """Take in an admitted label's times, and return the number of its variant."""
        history, label = self.history, activity.label
        number = self._number_of(Variant(*label[2:]), activity.first_forecast_ms or now_ms)
        if (newest := activity.newest_forecast_ms) is not None and (
            history.newest_forecast_ms is None or newest >= history.newest_forecast_ms
        ):
            history.newest_forecast_ms = newest
            self.pool = self.pool if label.pool == OTHER else label.pool
        if (resolved := activity.newest_outcome_ms) is not None:
            history.newest_outcome_ms = max(resolved, history.newest_outcome_ms or resolved)
        self.reused_ids += activity.reused_ids
        if newest is not None or resolved is not None:
            self.arrived_ms = max(self.arrived_ms, now_ms)
        return number

    def note_changed(self, steps: list[int]) -> None:
        self.unpublished_steps.update(steps)
        rolled_until = self.history.rolled_up.until  # older sums change the scores, and no verdict
        first = min((step for step in steps if step >= rolled_until), default=self.newest_step)
        self.changed_from = first if self.changed_from is None else min(self.changed_from, first)
        self.history.slots.forget_before((self.newest_step - SLOT_STEPS_KEPT) * SLOTS_PER_STEP)

    def due_roll_up(self) -> RollUp | None:
        """How the history is to be rolled up now, if enough of it has passed `history.keep`.

        Age counts from the first step without a verdict, or from the onset of an open incident, which needs its
        baseline. Steps that never ripen hold it back for `join.max_wait` at most.
        """
        history = self.history
        if len(history.steps) <= _FEWEST_STEPS_KEPT:
            return None
        newest = self.tracker.step_in_question(self.newest_step - self._waiting_steps)
        if newest - self._kept_steps <= max(history.rolled_up.until, min(history.first_seen_ms) // history.step_ms):
            return None
        steps = history.by_step(None, newest)[0]
        kept = max(_FEWEST_STEPS_KEPT, int(np.count_nonzero(steps >= newest - self._kept_steps)))
        old = steps[:-kept]
        if np.count_nonzero(old >= history.rolled_up.until) <= kept * _ROLL_UP_SHARE:
            return None
        return history.rolled_up.extended(old, until=int(steps[-kept]))

    def make_room(self) -> None:
        """Fold the variants that have long been out of use into one, so that new ones can be told apart."""
        history = self.history
        recent = self._variants_used_in(_VARIANT_STEPS_KEPT)
        old = list(zip(history.variants, history.first_seen_ms, strict=True))
        history.variants, history.first_seen_ms = [], []
        self._vocabulary, self._variant_numbers = Vocabulary(self._limit), {}
        numbers = np.array(
            [
                self._number_of(variant if i in recent else Variant(*(text and OTHER for text in variant)), first_seen)
                for i, (variant, first_seen) in enumerate(old)
            ]
        )
        steps, cells, values = history.slices.rows()
        variants, execution, decile = slice_parts(cells)
        history.slices = SumTable(history.slices.fields)
        history.slices.add(steps, slice_cell(numbers[variants], execution, decile), values)
        self.needs_room, self._made_room_at_step = False, self.newest_step

    def as_sum_batch(self) -> SumBatch:
        """The whole history, as the one sum batch that rebuilds it."""
        history, episodes = self.history, self.history.episodes
        newest = history.newest_forecast_ms, history.newest_outcome_ms
        activities = [
            Activity(Label(self.name, self.pool, *variant), first_seen, *newest, 0 if i else self.reused_ids)
            for i, (variant, first_seen) in enumerate(zip(history.variants, history.first_seen_ms, strict=True))
        ]
        tables = {name: table.rows() for name, table in history.tables.items()}
        tables["episodes"] = episodes.hashes, np.zeros(len(episodes.hashes), np.int64), episodes.sums
        blocks = [
            Block(name, 0, np.zeros(len(periods), np.uint8), periods, cells.astype(np.uint16), values)
            for name, (periods, cells, values) in tables.items()
        ]
        for block in blocks:
            if block.table == "slices":  # by activity, so that a stream with variants of its own can take them too
                variants, execution, decile = slice_parts(tables["slices"][1])
                block.labels, block.cells = (
                    variants.astype(np.uint16),
                    slice_cell(0, execution, decile).astype(np.uint16),
                )
        return SumBatch(activities=activities, blocks=blocks, roll_ups={self.name: history.rolled_up})

    @property
    def newest_step(self) -> int:
        return (self.history.newest_forecast_ms or 0) // self.history.step_ms

    def _variants_used_in(self, steps: int) -> set[int]:
        return set(slice_parts(self.history.slices.rows(self.newest_step - steps)[1])[0].tolist())

    def _number_of(self, variant: Variant, seen_ms: int) -> int:
        history = self.history
        number = self._variant_numbers.setdefault(variant, len(history.variants))
        if number == len(history.variants):
            self._vocabulary.include(variant)
            history.variants.append(variant)
            history.first_seen_ms.append(seen_ms)
        history.first_seen_ms[number] = min(history.first_seen_ms[number], seen_ms)
        return number
