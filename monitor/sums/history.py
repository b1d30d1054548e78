"""Everything that is known about one stream: its series, and further sums that tell causes, delays and hours apart."""

from typing import NamedTuple

import numpy as np

from monitor.arrays import Array, Floats, Ints
from monitor.sums.bins import DECILES
from monitor.sums.episodes import EpisodeSample
from monitor.sums.rollup import RollUp
from monitor.sums.series import CELL_FIELDS, STEP_FIELDS, Series
from monitor.sums.table import SumTable

SLOTS_PER_STEP = 144  # ten minutes of a day
SLOT_STEPS_KEPT = 35
NOT_EXECUTED, EXECUTED, EXECUTION_UNKNOWN = range(3)
_EXECUTION_STATES = 3

FIELDS = {
    "cells": CELL_FIELDS,
    "steps": STEP_FIELDS,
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


class History(Series):
    def __init__(self, step_ms: int) -> None:
        super().__init__(step_ms)
        self.slices, self.delays, self.slots = (SumTable(FIELDS[name]) for name in ("slices", "delays", "slots"))
        self.variants: list[Variant] = []
        self.first_seen_ms: list[int] = []  # of each variant's earliest forecast
        self.episodes = EpisodeSample()
        self.newest_forecast_ms: int | None = None
        self.newest_outcome_ms: int | None = None  # the latest resolution time among the pairs

    @property
    def tables(self) -> dict[str, SumTable]:
        return {name: getattr(self, name) for name in FIELDS}

    @property
    def design_effect(self) -> float:
        return self.episodes.design_effect()

    @property
    def nbytes(self) -> int:
        tables = sum(table.nbytes for table in self.tables.values())
        return tables + self.episodes.hashes.nbytes + self.episodes.sums.nbytes

    def add(self, table: str, periods: Ints, cells: Ints, values: Floats) -> Ints:
        """Add sums to a table. Returns the periods that they went to, which differ for rolled-up steps."""
        if table != "slots" and self.rolled_up.width > 1:
            periods = self.rolled_up.kept_under(periods)
        getattr(self, table).add(periods, cells, values)
        return periods

    def roll_up(self, roll_up: RollUp) -> set[int]:
        """Merge old steps at least as far as this says. Totals do not change. Returns the steps whose sums did."""
        self.rolled_up = self.rolled_up.together_with(roll_up)
        steps = self.by_step()[0]
        moved = steps[self.rolled_up.kept_under(steps) != steps]
        for table in (self.cells, self.steps, self.slices, self.delays):
            table.move_periods(self.rolled_up.kept_under)
        return {*moved.tolist(), *self.rolled_up.kept_under(moved).tolist()}
