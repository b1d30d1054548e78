"""A log of forecasts and outcomes, in one file or two, as the rows that the stages work on."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from msgspec.structs import replace

from monitor.arrays import Array, Ints, Mask
from monitor.errors import UsageError
from monitor.files.database import Database
from monitor.files.rejects import Rejects
from monitor.files.roles import Roles, condition, is_export, wanted_names
from monitor.files.scan import Cells, Scan
from monitor.files.sources import STANDARD_INPUT, open_source
from monitor.records.columns import Coded, Column, coded
from monitor.records.fields import SIDES, Side
from monitor.records.rows import REASON, RowBuilder, Rows
from monitor.records.times import NO_TIME
from monitor.records.values import UNRESOLVED
from monitor.settings import ProbabilitySettings, Settings

Where = Mapping[str, Collection[object]]
# When a row without a usable time takes its turn. A forecast goes first and an outcome last, so none sees the future.
FIRST, LAST = -(2**62), 2**62
_UNTIMED_ROWS_PER_TURN = 1 << 13


@dataclass
class Chunk:
    """Records of one side, refused ones too. `picked` says which of the `cells` they came from."""

    side: Side
    built: Rows
    due: Ints  # when each takes its turn
    cells: Cells
    picked: Ints
    stream: int = 0  # which of several probability columns


class Log:
    """Use it in a `with` block, which removes its scratch files."""

    def __init__(
        self,
        log: object,
        settings: Settings,
        now_ms: int,
        outcomes: object = None,
        where: Where | None = None,
        needs_outcomes: bool = True,
    ) -> None:
        if all(isinstance(file, str | os.PathLike) and str(file) == STANDARD_INPUT for file in (log, outcomes)):
            raise UsageError("only one of the two files can be standard input")
        self.settings, self.now_ms = settings, now_ms
        # A scan has applied the scale and the labels already.
        self._builder = RowBuilder(replace(settings, probability=ProbabilitySettings()))
        self.database = Database()
        try:
            if outcomes is None:
                self.forecasts = self._scan(log, SIDES, ("probability", "outcome")[: 1 + needs_outcomes], where)
                self.outcomes = self.forecasts
            else:
                self.forecasts = self._scan(log, SIDES[:1], ("probability", "id"), where)
                self.outcomes = self._scan(outcomes, SIDES[1:], ("outcome", "id"), None)
        except BaseException:
            self.database.close()
            raise
        self.name, self.rejects = self.forecasts.source.name, Rejects()
        self.has_times = "time" in self.forecasts.roles.cells
        self._states_resolution = "resolved" in self.outcomes.roles.cells
        self.has_resolution_times = self.has_times and (self._states_resolution or settings.join.horizon is not None)
        self._where = where

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.database.close()

    def _scan(self, log: object, sides: Sequence[Side], needed: Collection[str], where: Where | None) -> Scan:
        source = open_source(self.database, log, wanted_names(self.settings))
        if is_export(source) and "question" in source.columns:
            self.settings = replace(self.settings, fields={"question": "question", **self.settings.fields})
        return Scan(source, Roles(source, self.settings, sides, needed), self.settings, condition(source, where or {}))

    def chunks(self, keep_keys: bool = False) -> Iterator[Chunk]:
        """Every record, in the files' order. It ends with an error if the log cannot mean what the settings say."""
        # The hash of a question picks the sample of episodes, and that of any key the join's sample.
        hash_as_worker = self.settings.join.sample < 1 or "question" in self.forecasts.roles.cells
        is_single = self.outcomes is self.forecasts
        needs_times = not is_single and (not self._states_resolution or self.outcomes.has_blank("resolved"))
        keys, times = [], []  # of the forecasts, for a file of outcomes that does not say when they were resolved
        for cells in self.forecasts.batches(keep_keys, hash_as_worker):
            chunks = list(self._forecast_chunks(cells))
            beside = [self._outcomes_beside(chunks)] if is_single and "outcome" in cells.columns else []
            for chunk in chunks:
                self.rejects.note(self.forecasts, cells.positions, chunk.built.reasons, chunk.stream)
                if needs_times:
                    keys.append(chunk.built.rows["key"][chunk.built.reasons == 0])
                    times.append(chunk.built.rows["time"][chunk.built.reasons == 0])
            yield from chunks + beside
        self.rejects.check(self.forecasts, filtered=bool(self._where))
        if not is_single:
            latest_times = _latest_times(keys, times)
            del keys, times
            for cells in self.outcomes.batches(keep_keys, hash_as_worker):
                built = self._outcome_rows(cells)
                due = self._resolve(built.rows, cells.positions, latest_times(built.rows["key"]))
                self.rejects.note(self.outcomes, cells.positions, built.reasons)
                yield Chunk("outcomes", built, due, cells, np.arange(len(due)))
            self.rejects.check(self.outcomes, may_be_empty=True)

    def _forecast_chunks(self, cells: Cells) -> Iterator[Chunk]:
        size = len(cells.positions)
        for place, (name, p) in enumerate(cells.probabilities.items()):
            columns = {**cells.columns, "probability": p}
            if name:
                columns["stream"] = _streams_of(name, cells.columns.get("stream"), size)
            built = self._builder.forecasts(columns, np.zeros(size, np.int64), self.now_ms)
            built.reasons[cells.malformed] = REASON[self.forecasts.source.malformed_means]
            due = built.rows["time"].copy() if self.has_times else self._turns(cells.positions)
            if self.has_times:
                built.refuse(~built.rows["stated"], "bad_time")
                due[~built.rows["stated"]] = FIRST
                due[(due > self.now_ms) & (built.reasons > 0)] = LAST
            else:
                built.rows["entity"] = 0  # or all of an entity's rows would be one episode
            yield Chunk("predictions", built, due, cells, np.arange(size), place)

    def _outcome_rows(self, cells: Cells) -> Rows:
        built = self._builder.outcomes(cells.columns, np.zeros(len(cells.positions), np.int64))
        built.reasons[cells.malformed] = REASON[self.outcomes.source.malformed_means]
        return built

    def _outcomes_beside(self, forecasts: list[Chunk]) -> Chunk:
        """The outcomes on the forecasts' own rows. A bad one refuses its row, which is then counted once."""
        cells = forecasts[0].cells
        built = self._outcome_rows(cells)
        resolved: Mask = built.rows["y"] != UNRESOLVED
        accepted = np.zeros(len(resolved), np.bool_)
        for chunk in forecasts:
            np.copyto(chunk.built.reasons, built.reasons, where=resolved & (chunk.built.reasons == 0))
            accepted |= chunk.built.reasons == 0
        picked = np.flatnonzero(resolved & accepted)
        if len(picked) < len(resolved):
            built = Rows(built.rows.take(picked), built.reasons[picked])
        due = self._resolve(built.rows, cells.positions[picked], forecasts[0].due[picked])
        return Chunk("outcomes", built, due, cells, picked)

    def _turns(self, positions: Ints) -> Ints:
        """Rows without times take turns by their place in the file, so that they are never all in memory."""
        return positions // _UNTIMED_ROWS_PER_TURN * self.settings.time.step

    def _resolve(self, outcomes: Array, positions: Ints, forecast_times: Ints) -> Ints:
        """Give a time to the outcomes that state none, and return when each takes its turn."""
        if not self.has_times:
            outcomes["time"], outcomes["stated"] = 0, False
            return self._turns(positions)
        horizon = self.settings.join.horizon
        unstated, unmatched = ~outcomes["stated"], forecast_times == NO_TIME
        np.copyto(outcomes["time"], forecast_times + (horizon or 0), where=unstated & ~unmatched)
        is_unknown = unstated & (unmatched | (horizon is None and self._states_resolution))
        return np.where(is_unknown | (outcomes["time"] > self.now_ms), LAST, outcomes["time"])


def _latest_times(keys: list[Array], times: list[Ints]) -> Callable[[Array], Ints]:
    """A look-up of when each key was last forecast, which gives NO_TIME for any other key."""
    known = np.concatenate([np.zeros(1, np.uint64), *keys])  # so that no key is below the first
    known_times = np.concatenate([[NO_TIME], *times])
    order = np.lexsort((known_times, known))
    known = known[order]
    known_times = known_times[order]

    def latest(wanted: Array) -> Ints:
        places = known.searchsorted(wanted, side="right") - 1
        return np.where(known[places] == wanted, known_times[places], NO_TIME)

    return latest


def _streams_of(column_name: str, streams: Column | None, size: int) -> Coded:
    if streams is None:
        return Coded(np.zeros(size, np.int64), [column_name])
    streams = coded(streams)
    return Coded(streams.codes, [f"{stream}/{column_name}" if stream else column_name for stream in streams.distinct])
