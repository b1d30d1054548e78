"""Everything that is known about one stream, as sums. A pair belongs to the period in which it was predicted.

Fields other than `pairs` are weighted by the inverse of the join's sampling rate, so they estimate the whole stream.
"""

from typing import NamedTuple

import numpy as np

from monitor.arrays import Array, Floats, Ints, Mask
from monitor.sums.bins import DECILES
from monitor.sums.episodes import EpisodeSample
from monitor.sums.rollup import RollUp
from monitor.sums.table import SumTable

SLOTS_PER_STEP = 144  # ten minutes of a day
SLOT_STEPS_KEPT = 35
NOT_EXECUTED, EXECUTED, EXECUTION_UNKNOWN = range(3)
_EXECUTION_STATES = 3

FIELDS = {
    # by step and bin: pairs, and the sums of their outcomes, p, logit p and served p
    "cells": ("n", "positives", "p", "logit", "calibrated"),
    # by step: pairs and their losses; forecasts seen (`emitted`), those still `waiting`, the sum of the latter's p,
    # and those that stayed silent where their report may have been lost (`unobserved`)
    "steps": (
        *("n", "positives", "pairs", "squared_weight", "brier", "calibrated_brier", "log_loss"),
        *("emitted", "waiting", "waiting_p", "unobserved"),
    ),
    # by step and (variant, execution, decile): pairs as in `cells`; forecasts seen, and the sum of their logits
    "slices": ("n", "positives", "p", "logit", "emitted", "emitted_logit"),
    # by step and delay bucket: how long after the forecast its outcome was resolved
    "delays": ("n", "positives"),
    # by slot and band, for recent steps only
    "slots": ("n", "positives", "p", "emitted"),
}


class Variant(NamedTuple):
    """What made a forecast, and for whom. Absent parts are empty."""

    model: str = ""
    prompt: str = ""
    segment: str = ""


def slice_cell(variant: Array | int, execution: Array | int, decile: Array | int) -> Ints:
    cell: Array = (np.asarray(variant, np.int64) * _EXECUTION_STATES + execution) * DECILES + decile
    return cell


def slice_parts(cell: Ints) -> tuple[Ints, Ints, Ints]:
    """Variant (an index into `History.variants`), execution state and decile."""
    return cell // (DECILES * _EXECUTION_STATES), cell // DECILES % _EXECUTION_STATES, cell % DECILES


class History:
    def __init__(self, step_ms: int) -> None:
        self.step_ms = step_ms
        self.tables = {name: SumTable(fields) for name, fields in FIELDS.items()}
        self.cells, self.steps, self.slices, self.delays, self.slots = self.tables.values()
        self.variants: list[Variant] = []
        self.first_seen_ms: list[int] = []  # of each variant's earliest forecast
        self.episodes = EpisodeSample()
        self.newest_forecast_ms: int | None = None
        self.newest_outcome_ms: int | None = None  # the latest resolution time among the pairs
        self.rolled_up = RollUp()

    @property
    def nbytes(self) -> int:
        tables = sum(table.nbytes for table in self.tables.values())
        return tables + self.episodes.hashes.nbytes + self.episodes.sums.nbytes

    def add(self, table: str, periods: Ints, cells: Ints, values: Floats) -> Ints:
        """Add sums to a table. Returns the periods that they went to, which differ for rolled-up steps."""
        if table != "slots" and self.rolled_up.width > 1:
            periods = self.rolled_up.kept_under(periods)
        self.tables[table].add(periods, cells, values)
        return periods

    def roll_up(self, roll_up: RollUp) -> set[int]:
        """Merge old steps at least as far as this says. Totals do not change. Returns the steps whose sums did."""
        self.rolled_up = self.rolled_up.together_with(roll_up)
        steps = self.by_step()[0]
        moved = steps[self.rolled_up.kept_under(steps) != steps]
        for table in (self.cells, self.steps, self.slices, self.delays):
            table.move_periods(self.rolled_up.kept_under)
        return {*moved.tolist(), *self.rolled_up.kept_under(moved).tolist()}

    def by_step(self, start: int | None = None, stop: int | None = None) -> tuple[Ints, dict[str, Floats]]:
        """The steps that have forecasts, and the `steps` table by field name."""
        steps, values = self.steps.periods(start, stop)
        return steps, dict(zip(self.steps.fields, values, strict=True))


def is_observed(sums: dict[str, Floats]) -> Mask:
    """The steps that have no unobserved forecast. The pairs of the others are all of one class, and look like drift."""
    return sums["unobserved"] < 0.5


def effective_share(n: Floats, squared_weight: Floats) -> Floats:
    """What to multiply weighted sums by so that they carry only the information of the sample (Kish). 1 unsampled."""
    return np.divide(n, squared_weight, out=np.ones(n.shape), where=squared_weight > 0)
