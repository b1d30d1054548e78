"""When the judge runs a round, and whether that round may give verdicts."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import NamedTuple


@dataclass(frozen=True)
class Timing:
    """In seconds, but for `rest_factor`."""

    quiet: float = 1  # with no input for this long, a round starts at once
    rest_factor: float = 19  # under steady input, the rest after a round is this many times its CPU time
    sweep: float = 60  # how often every stream is looked at, for what only time changes
    backlog_patience: float = 600  # how long verdicts wait for the rest of a backlog or a backfill
    disorder_patience: float = 30  # how long they wait while forecasts arrive out of order
    backfill_quiet: float = 4  # a backfill or disorder is over after this long, which is more than the join lingers
    held_report: float = 15  # how often the counts and some streams' scores are published while verdicts wait


class Round(NamedTuple):
    decides: bool  # otherwise it only publishes counts and scores
    sweeps: bool  # it looks at every stream, and not only at those that changed


class Schedule:
    """Tell it what arrives, and ask `next_round` whenever no round is running.

    Part of a backlog or a backfill can look like drift, so verdicts wait for the rest, up to a limit.
    `clock` gives seconds and never runs back.
    """

    def __init__(self, clock: Callable[[], float], timing: Timing) -> None:
        self.is_waiting = False  # for the rest of what is arriving, as of the last `next_round`
        self._clock = clock
        self._timing = timing
        self._has_news = True
        self._shards_behind: set[int] = set()
        self._round_cpu_seconds = 0.0
        self._input_at = self._backfill_at = self._disorder_at = self._swept_at = -inf
        self._round_at = self._decided_at = self._free_at = clock()

    def note_order(self) -> None:
        self._has_news = True

    def note_sums(self, shard: int, *, is_behind: bool, is_backfill: bool, is_out_of_order: bool) -> None:
        self._has_news = True
        self._input_at = self._clock()
        if is_backfill:
            self._backfill_at = self._input_at
        if is_out_of_order:
            self._disorder_at = self._input_at
        if is_behind:
            self._shards_behind.add(shard)
        else:
            self._shards_behind.discard(shard)

    def next_round(self, *, is_caught_up: bool, has_stale_pools: bool, awaits_replay: bool) -> Round | None:
        """The round to start now, if any. Call `end_round` when it is over."""
        now, timing = self._clock(), self._timing
        patience = self._patience(now, is_caught_up)
        self.is_waiting = patience > 0
        if not self.is_waiting:
            self._free_at = now
        sweeps = now - self._swept_at > timing.sweep
        if not (self._has_news or has_stale_pools or awaits_replay or sweeps):
            return None
        rest = 0 if awaits_replay else timing.rest_factor * self._round_cpu_seconds
        if now - self._input_at < timing.quiet and now - self._round_at < max(rest, timing.quiet):
            return None
        if now - max(self._decided_at, self._free_at) < patience:
            is_due = now - max(self._round_at, self._free_at) >= timing.held_report
            return Round(decides=False, sweeps=False) if is_due else None
        self._decided_at = now
        self._has_news = False
        if sweeps:
            self._swept_at = now
        return Round(decides=True, sweeps=sweeps)

    def end_round(self, cpu_seconds: float) -> None:
        self._round_at = self._clock()
        self._round_cpu_seconds = cpu_seconds

    def _patience(self, now: float, is_caught_up: bool) -> float:
        """How long verdicts may wait for the rest of what is arriving."""
        timing = self._timing
        if self._shards_behind or not is_caught_up or now - self._backfill_at < timing.backfill_quiet:
            return timing.backlog_patience
        return timing.disorder_patience if now - self._disorder_at < timing.backfill_quiet else 0
