"""The log of model and prompt changes, read from which versions made each step's forecasts."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from monitor.arrays import Floats, Ints
from monitor.instants import to_datetime
from monitor.report.cause import Change
from monitor.stats.comparison import compare
from monitor.sums.history import History
from monitor.sums.slices import Labels, Slices, labels_of, totals
from monitor.sums.table import CELL_BITS, CELL_MASK, SumTable, sum_by_key

Versioned = Literal["model", "prompt"]
VERSIONED: tuple[Versioned, ...] = ("model", "prompt")
# A version is out of use once it has missed this many of the forecasts that its usual share would have given it.
# By chance that happens once in e^12 gaps, so versions that run side by side at low volume do not come and go.
MISSED_FORECASTS = 12
MIN_FORECASTS = 3  # fewer make no version: some producers send a new hash with every request
COMPARED_STEPS = 90  # on each side of a change
MIN_COMPARED_PAIRS = 20  # of each version
MAX_REMEMBERED = 200  # comparisons, for each stream


class Handover(NamedTuple):
    """One version taking traffic from another, as codes of `Labels`."""

    at_ms: int
    what: Versioned
    before: int
    after: int
    step: int  # the first in which the new state of things can be seen
    start: int  # the steps [start, stop) on which the two versions are compared
    stop: int
    completes: bool = False  # the end of a gradual rollout whose start is in the log already


class _Tenure(NamedTuple):
    """An unbroken period in which a version was in use. `first` and `last` count the stream's steps."""

    at_ms: int
    version: int
    first: int
    last: int
    arrived: bool  # False where it may have been there from the stream's start
    left: bool


@dataclass
class _Memo:
    """What was last worked out from one History. Each entry is checked against the sums before it is used."""

    emitted: Floats = field(default_factory=lambda: np.zeros((2, 0)))  # steps, and the forecasts in each
    keys: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # (step, variant), packed as in SumTable
    forecasts: Floats = field(default_factory=lambda: np.zeros(0))
    first_seen_ms: list[int] = field(default_factory=list)
    handovers: list[Handover] = field(default_factory=list)
    compared: dict[Handover, tuple[tuple[int, float], Change]] = field(default_factory=dict)


# By `History.slices`, which is replaced whenever variants are renumbered.
_memos: WeakKeyDictionary[SumTable, _Memo] = WeakKeyDictionary()


def handovers_of(history: History) -> list[Handover]:
    """Oldest first. Those in rolled-up steps are left out, since their order and dates are no longer known."""
    return [handover for handover in _all_handovers(history) if handover.step >= history.rolled_up.until]


def _all_handovers(history: History) -> list[Handover]:
    """Only the steps that gained forecasts since the last call are read again."""
    memo = _memos.get(history.slices) or _Memo()
    steps, fields = history.by_step()
    emitted = np.array([steps, fields["emitted"]], np.float64)
    known = min(len(steps), memo.emitted.shape[1])
    differs = np.flatnonzero((emitted[:, :known] != memo.emitted[:, :known]).any(axis=0))
    unchanged = int(differs[0]) if len(differs) else known
    if unchanged == len(steps):
        return memo.handovers
    start = int(steps[max(0, min(unchanged, known - 1))])  # what was the newest step has been kept rounded
    rows, kept = Slices(history, start), memo.keys.searchsorted(start << CELL_BITS)
    keys, (forecasts,) = sum_by_key((rows.step << CELL_BITS) | rows.variant, rows.emitted[None])
    keys, forecasts = keys[forecasts > 0], forecasts[forecasts > 0]
    # Rounded down to a power of two, the counts of the step that is filling seldom change, and nor does the log.
    forecasts = np.where(keys >> CELL_BITS == steps[-1], 2 ** np.floor(np.log2(forecasts)), forecasts)
    if (
        np.array_equal(keys, memo.keys[kept:])
        and np.array_equal(forecasts, memo.forecasts[kept:])
        and history.first_seen_ms == memo.first_seen_ms
    ):
        memo.emitted = emitted
        return memo.handovers
    keys, forecasts = np.concatenate((memo.keys[:kept], keys)), np.concatenate((memo.forecasts[:kept], forecasts))
    labels = labels_of(history)
    handovers = sorted(
        handover
        for what in VERSIONED
        if labels[what].named.sum() > 1
        for handover in _Usage(history, labels[what], keys, forecasts).handovers(what)
    )
    _memos[history.slices] = _Memo(emitted, keys, forecasts, list(history.first_seen_ms), handovers, memo.compared)
    return handovers


class _Usage:
    """The forecasts of each named version in each step, sorted by version and then by step."""

    def __init__(self, history: History, labels: Labels, keys: Ints, forecasts: Floats) -> None:
        step, version = keys >> CELL_BITS, labels.of_variant[keys & CELL_MASK]
        self.steps, place = np.unique(step, return_inverse=True)
        self.so_far = np.concatenate(([0], totals(place, forecasts, 0).cumsum()))  # forecasts before each step
        named = (labels.named & (totals(version, forecasts, len(labels.names)) >= MIN_FORECASTS))[version]
        keys, (self.forecasts,) = sum_by_key((version * len(self.steps) + place)[named], forecasts[named][None])
        self.version, self.place = np.divmod(keys, len(self.steps))
        self.step_ms = history.step_ms
        self.first_seen_ms = np.full(len(labels.names), np.iinfo(np.int64).max)
        np.minimum.at(self.first_seen_ms, labels.of_variant, history.first_seen_ms)

    def tenures(self) -> list[_Tenure]:
        if not len(self.version):
            return []
        is_debut = np.concatenate(([True], self.version[1:] != self.version[:-1]))
        is_final = np.concatenate((is_debut[1:], [True]))
        start, stop, owner = self.so_far[self.place], self.so_far[self.place + 1], is_debut.cumsum() - 1
        made, span = totals(owner, self.forecasts, 0)[owner], (stop[is_final] - start[is_debut])[owner]
        gap = start - np.where(is_debut, 0, np.concatenate(([0], stop[:-1])))
        arrives = gap * made >= MISSED_FORECASTS * (span - gap * ~is_debut)
        gone = (self.so_far[-1] - stop) * made >= MISSED_FORECASTS * span
        first = np.flatnonzero(is_debut | arrives)
        last = np.concatenate((first[1:], [len(self.version)])) - 1
        step_start_ms = self.steps[self.place[first]] * self.step_ms
        at_ms = np.where(is_debut[first], self.first_seen_ms[self.version[first]], step_start_ms)
        columns = at_ms, self.version[first], self.place[first], self.place[last], arrives[first]
        left = (gone | ~is_final)[last]
        return sorted(map(_Tenure._make, zip(*(column.tolist() for column in (*columns, left)), strict=True)))

    def handovers(self, what: Versioned) -> list[Handover]:
        tenures, steps = self.tenures(), self.steps.tolist()
        ending: dict[int, list[_Tenure]] = {}  # those that no later version has been found to replace, by last step
        handovers = []

        def note(at_ms: int, before: int, after: int, place: int, first: int, last: int, completes: bool) -> None:
            step = steps[place]
            start, stop = max(steps[first], steps[max(0, place - COMPARED_STEPS)]), steps[last] + 1
            stop = min(stop, step + COMPARED_STEPS)
            handovers.append(Handover(at_ms, what, before, after, step, start, stop, completes))

        for tenure in tenures:
            ousts_on_first_step = not tenure.first and any(s.left and s.at_ms < tenure.at_ms for s in ending.get(0, ()))
            if tenure.arrived or ousts_on_first_step:
                if replaced := ending.get(tenure.first - 1) or ending.get(tenure.first):
                    old = replaced.pop()
                    note(tenure.at_ms, old.version, tenure.version, tenure.first, old.first, tenure.last, False)
                elif (before := self._busiest(tenure.first - 1, tenure.version)) is not None:
                    note(tenure.at_ms, before, tenure.version, tenure.first, 0, tenure.last, False)
            ending.setdefault(tenure.last, []).append(tenure)
        begun = {(handover.before, handover.after): handover.at_ms for handover in handovers}
        for tenure in (tenure for group in ending.values() for tenure in group if tenure.left):
            if (after := self._busiest(tenure.last + 1, tenure.version)) is not None:
                completes = begun.get((tenure.version, after), tenure.at_ms) > tenure.at_ms
                note(
                    steps[tenure.last + 1] * self.step_ms,
                    tenure.version,
                    after,
                    tenure.last,
                    tenure.first,
                    -1,
                    completes,
                )
        return handovers

    def _busiest(self, place: int, other_than: int) -> int | None:
        rows = np.flatnonzero((self.place == place) & (self.version != other_than))
        return int(self.version[rows[self.forecasts[rows].argmax()]]) if len(rows) else None


def described(history: History, handovers: list[Handover], ripe_stop: int | None) -> list[Change]:
    """Each handover with its new version compared to the old, on the steps before `ripe_stop`."""
    if not handovers:
        return []
    memo, labels = _memos[history.slices], labels_of(history)
    steps, fields = history.by_step()
    pairs_so_far = np.concatenate(([0], fields["pairs"].cumsum()))
    starts, stops = np.array([h.start for h in handovers]), np.array([h.stop for h in handovers])
    stops = starts if ripe_stop is None else np.maximum(starts, np.minimum(stops, ripe_stop))
    pairs = pairs_so_far[steps.searchsorted(stops)] - pairs_so_far[steps.searchsorted(starts)]
    if len(memo.compared) > MAX_REMEMBERED:
        memo.compared = {}
    compared, changes = memo.compared, []
    for handover, stop, n in zip(handovers, stops.tolist(), pairs.tolist(), strict=True):
        known = compared.get(handover)
        if known is None or known[0] != (stop, n):
            rows = Slices(history, handover.start, stop)
            known = compared[handover] = (stop, n), _describe(rows, labels[handover.what], handover)
        changes.append(known[1])
    return changes


def _describe(rows: Slices, labels: Labels, handover: Handover) -> Change:
    version = labels.of_variant[rows.variant]
    old, new = version == handover.before, (version == handover.after) & (rows.step >= handover.step)
    enough = min(rows.n @ old, rows.n @ new) >= MIN_COMPARED_PAIRS
    points, z = (compare(rows, old, new) if enough else None) or (None, None)
    return Change(
        at=to_datetime(handover.at_ms),
        what=handover.what,
        before=labels.names[handover.before],
        after=labels.names[handover.after],
        shift_points=points,
        z=z,
    )
